import json
import re

import numpy as np
import onnx
import pytest
from conftest import SHARED, needs_shared, pdiff, read_tensors

pytestmark = needs_shared

ZOO = SHARED / "zoo"
MALFORMED = "resnet_dyn18_raw_onnxscript"
OVERFLOWS = "llama_outlier_ts17_fp16"
DATA_SETS = [path for path in sorted(ZOO.glob("*/test_data_set_*")) if path.parent.name != MALFORMED]


def distance(actual, expected):
    """The largest relative L2 error among the outputs."""
    errors = []
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        errors.append(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    return np.max(errors)


def run(data, folder):
    model = data.parent / "model.onnx"
    pdiff("run", model, "--inputs", data, "--outputs", folder / "outputs.npz")
    outputs = np.load(folder / "outputs.npz")
    return [outputs[output.name] for output in onnx.load(model, load_external_data=False).graph.output]


@pytest.mark.parametrize("data", DATA_SETS, ids=lambda path: f"{path.parent.name}-{path.name[-1]}")
def test_model(data, tmp_path):
    name = data.parent.name
    actual, expected = run(data, tmp_path), read_tensors(data, "output")
    if not re.search("_(bf16|fp16|qdq|dynamic_int8)", name):
        assert distance(actual, expected) < 1e-4
        return

    # One flipped rounding spreads, so two correct runs agree only in how far they lie from the float32 model.
    parent = json.loads((data.parent / "info.json").read_text()).get("parent", name.removesuffix("_bf16"))
    exact = read_tensors(ZOO / parent / data.name, "output")
    ours, theirs = distance(actual, exact), distance(expected, exact)
    if name == OVERFLOWS:
        assert ours == pytest.approx(0.89, abs=0.1)
    elif name.endswith("_fp16"):
        # onnxruntime rounds only the weights, inputs and outputs of these.
        assert theirs * 0.75 < ours < theirs * 2.5
    elif name.endswith("_bf16"):
        # PyTorch keeps float32 inside its fused operators.
        assert ours == pytest.approx(theirs, rel=0.25)
    else:
        assert ours == pytest.approx(theirs, rel=0.05)


def test_the_malformed_model_is_refused(tmp_path):
    folder = ZOO / MALFORMED
    saved = tmp_path / "outputs.npz"
    result = pdiff("run", folder / "model.onnx", "--inputs", folder / "test_data_set_0", "--outputs", saved, status=2)
    assert "node_Conv_48" in result.stderr
    assert not saved.exists()
