import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("PDIFF_BINARY", ROOT / "build/bin/precision-diff"))
SHARED = ROOT.parent / "shared"
DIT = ROOT / "tests/models/dit-tiny"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the models in ../shared")


@pytest.fixture
def rng(request):
    """A seeded generator. Parametrize it indirectly to try several seeds."""
    return np.random.default_rng(getattr(request, "param", 0))


def pdiff(*args, status=0, cwd=None):
    """Run the command and check its exit status, unless that is None."""
    result = subprocess.run([BINARY, *map(str, args)], capture_output=True, text=True, check=False, cwd=cwd)
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def report(*args, status=None):
    """The JSON report of a command that must not end in trouble."""
    result = pdiff(*args, "--json", "-", status=status)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)


def parse_model(graph, opset=21, **weights):
    """A model from a graph in ONNX's text form, with arrays as its initializers."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return model


def run_model(model, feeds, folder, *args):
    """The outputs of `run`, by name. The model is a path or a ModelProto."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, folder / "model.onnx")
        model = folder / "model.onnx"
    np.savez(folder / "inputs.npz", **feeds)
    inputs = ["--inputs", folder / "inputs.npz"] if feeds else []
    pdiff("run", model, *inputs, "--outputs", folder / "outputs.npz", *args)
    return dict(np.load(folder / "outputs.npz"))


def read_tensors(folder, prefix):
    """The arrays of `prefix_0.pb`, `prefix_1.pb` and so on, as ONNX lays out its test data."""
    count = len(list(folder.glob(f"{prefix}_*.pb")))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(folder / f"{prefix}_{i}.pb")) for i in range(count)]


def sqnr_db(reference, candidate):
    reference, candidate = np.asarray(reference, np.float64), np.asarray(candidate, np.float64)
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(np.sum(reference**2) / np.sum((reference - candidate) ** 2)))
