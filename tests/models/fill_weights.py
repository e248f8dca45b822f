#!/usr/bin/env python3
"""Write the seeded random weights that a DiT graph's external-data sidecar should hold.

cp -r --no-preserve=mode dit-bench SCRATCH && fill_weights.py SCRATCH/dit.onnx
"""

import sys
import zlib
from pathlib import Path

import numpy as np
import onnx


def draw(name: str, dims: list[int]) -> np.ndarray:
    noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(dims, np.float32)
    if name.endswith(("q_norm.gamma", "k_norm.gamma")):
        return 1.5 + 0.1 * noise  # peaked attention, as in a trained model
    if name.endswith("gamma"):
        return 1 + 0.1 * noise
    if name.endswith("weight"):
        return noise * np.float32(dims[1] ** -0.5)
    return noise if name.endswith("memory_tokens") else 0.1 * noise


def fill_weights(model_path: Path) -> None:
    model = onnx.load(model_path, load_external_data=False)
    with open(model_path.with_name("dit.onnx.data"), "wb") as sidecar:
        for tensor in model.graph.initializer:
            where = {entry.key: entry.value for entry in tensor.external_data}
            if where:
                sidecar.seek(int(where["offset"]))
                draw(tensor.name, list(tensor.dims)).tofile(sidecar)


if __name__ == "__main__":
    fill_weights(Path(sys.argv[1]))
