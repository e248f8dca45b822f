"""Times calibrating and comparing a model in int8 against onnxruntime's quantize_static plus qdq_loss_debug.

python bench/quantization_peer.py dit-bench/dit.onnx --dim L=256 --samples 8

Each side runs in a process of its own on the same samples, and compares every quantized tensor.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization
from onnxruntime.quantization import qdq_loss_debug

BINARY = Path(__file__).resolve().parent.parent / "build/bin/precision-diff"


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, folder: Path) -> None:
        self.files = iter(sorted(folder.glob("*.npz")))

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        file = next(self.files, None)
        return dict(np.load(file)) if file else None


def write_samples(model: Path, dims: dict[str, int], count: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    inputs = onnx.load(model, load_external_data=False).graph.input
    shapes = {i.name: [d.dim_value or dims.get(d.dim_param, 1) for d in i.type.tensor_type.shape.dim] for i in inputs}
    for index in range(count):
        arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        np.savez(folder / f"{index}.npz", allow_pickle=False, **arrays)


def run_onnxruntime(model: Path, work: Path, threads: int) -> None:
    quantized = work / "int8.onnx"
    quantization.quantize_static(model, quantized, Reader(work / "samples"), per_channel=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    activations = []
    for source in (quantized, model):
        qdq_loss_debug.modify_model_output_intermediate_tensors(source, work / "watched.onnx")
        activations.append(qdq_loss_debug.collect_activations(work / "watched.onnx", Reader(work / "samples"), options))
    errors = qdq_loss_debug.compute_activation_error(qdq_loss_debug.create_activation_matching(*activations))
    print(f"onnxruntime compared {len(errors)} tensors")


def measure(command: list[str | Path], statuses: tuple[int, ...]) -> tuple[float, float]:
    """Seconds and peak resident MiB."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if os.waitstatus_to_exitcode(status) not in statuses:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model with float32 inputs")
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=N", help="other free axes are 1")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peer-in", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer_in:
        run_onnxruntime(args.model, args.peer_in, args.threads)
        return
    with tempfile.TemporaryDirectory() as work:
        samples = Path(work) / "samples"
        samples.mkdir()
        write_samples(args.model, {n: int(v) for n, v in (d.split("=") for d in args.dim)}, args.samples, samples)
        common = [args.model, "--threads", str(args.threads)]
        ours = measure([BINARY, *common, "--precision", "int8", "--inputs", samples, "--tensors", "all"], (0, 1))
        peer = measure([sys.executable, __file__, *common, "--peer-in", work], (0,))
    for name, (seconds, mib) in {"precision-diff": ours, "onnxruntime": peer}.items():
        print(f"{name:15} {seconds:7.2f} s {mib:7.0f} MiB")
    print(f"{peer[0] / ours[0]:.1f}x as fast, in 1/{peer[1] / ours[1]:.1f} of the memory")


if __name__ == "__main__":
    main()
