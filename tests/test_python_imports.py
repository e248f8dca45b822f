"""Each of these modules brings its own protobuf. `./dev wheel` runs this on the wheel too."""

import importlib.util
import itertools
import os
import subprocess
import sys

import pytest
from conftest import DIT

pytest.importorskip("precision_diff", reason="needs PDIFF_BUILD_PYTHON", exc_type=ModuleNotFoundError)

MODULES = [name for name in ("precision_diff", "onnx", "onnxruntime", "torch") if importlib.util.find_spec(name)]
JOB = """
model = onnx.load(sys.argv[1])
onnx.checker.check_model(model)
baked = precision_diff.bake_rope(model, max_length=128).model
assert onnxruntime.InferenceSession(baked.SerializeToString()).get_outputs()[0].name == "velocity"
print(precision_diff.compare(model, baked, precision="bf16", dim={"L": 16}).passed)
"""


@pytest.mark.parametrize("order", [", ".join(order) for order in itertools.permutations(MODULES)])
def test_modules_work_together_in_any_order_of_import(order):
    command = [sys.executable, "-c", f"import sys, {order}{JOB}", DIT / "dit.onnx"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    in_conda = os.path.isdir(f"{sys.base_prefix}/conda-meta")
    if in_conda and order.startswith("onnxruntime") and "GLIBCXX" in result.stderr:
        pytest.xfail("PyPI's onnxruntime loads the system's libstdc++, which is too old for conda's libraries")
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr
