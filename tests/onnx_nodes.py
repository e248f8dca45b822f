"""Runs the node tests of the installed onnx package through the command.

python tests/onnx_nodes.py [REGEX]   list the matching cases that do not pass
python tests/onnx_nodes.py --table   rewrite the operator table in docs/operators.md
"""

import json
import os
import re
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from conftest import ROOT, pdiff, read_tensors
from onnx.reference import ReferenceEvaluator

CASES = Path(onnx.__file__).parent / "backend/test/data/node"
MANUAL = ROOT / "docs/operators.md"
TABLE_START = "<!-- Written by `python tests/onnx_nodes.py --table`. -->\n"

# Their expected outputs are NumPy's draws, so only types and shapes can be compared.
RANDOM_OPS = {"Bernoulli", "RandomUniformLike"}


@dataclass
class Result:
    name: str
    op: str | None  # None where the case has several operators
    verdict: str  # passed, refused, random or wrong
    detail: str = ""


def is_numeric(model):
    types = [value.type for value in [*model.graph.input, *model.graph.output]]
    tensors = all(t.HasField("tensor_type") and t.tensor_type.elem_type != onnx.TensorProto.STRING for t in types)
    return tensors and all(node.domain in ("", "ai.onnx") for node in model.graph.node)


def as_saved(array):
    """In the type that `run` saves: NumPy has no narrow floats of its own, nor integers below a byte."""
    name = array.dtype.name
    if name in ("int4", "int2", "uint4", "uint2"):
        return array.astype(name[:-1] + "8")
    return array.astype(np.float32) if "float" in name and array.itemsize < 4 else array


def check_output(actual, expected, tolerance, random):
    # ONNX's own runner allows bfloat16 two units in the last place.
    rtol = max(tolerance["rtol"], 2**-6) if expected.dtype.name == "bfloat16" else tolerance["rtol"]
    expected = as_saved(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"got {actual.dtype} {actual.shape}"
    if random:
        return
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=tolerance["atol"])
    else:
        np.testing.assert_array_equal(actual, expected)


def expected_outputs(model, op, data):
    stored = read_tensors(data, "output")
    if op != "DFT":
        return stored
    # The stored spectra have float32 noise of 2e-7 where the true value is 0, which is above the tolerance.
    signal, *others = read_tensors(data, "input")
    feeds = dict(zip([value.name for value in model.graph.input], [signal.astype(np.float64), *others], strict=True))
    return [ReferenceEvaluator(model).run(None, feeds)[0].astype(stored[0].dtype)]


def run_case(folder):
    model = onnx.load(folder / "model.onnx")
    if not is_numeric(model):
        return None
    ops = {node.op_type for node in model.graph.node}
    op = model.graph.node[0].op_type if len(ops) == 1 and "_expanded" not in folder.name else None
    tolerance = {"rtol": 1e-3, "atol": 1e-7}
    if (folder / "data.json").exists():
        tolerance |= json.loads((folder / "data.json").read_text())
    for data in sorted(folder.glob("test_data_set_*")):
        with tempfile.TemporaryDirectory() as scratch:
            saved = Path(scratch) / "outputs.npz"
            inputs = ["--inputs", data] if model.graph.input else []
            run = pdiff("run", folder / "model.onnx", *inputs, "--outputs", saved, "--threads", 1, status=None)
            if run.returncode != 0:
                clear = run.returncode == 2 and run.stderr.count("\n") == 1 and not saved.exists()
                return Result(folder.name, op, "refused" if clear else "wrong", f"{run.returncode}: {run.stderr}")
            actual = dict(np.load(saved))
        try:
            for output, expected in zip(model.graph.output, expected_outputs(model, op, data), strict=True):
                check_output(actual[output.name], expected, tolerance, random=bool(ops & RANDOM_OPS))
        except AssertionError as difference:
            return Result(folder.name, op, "wrong", str(difference))
    return Result(folder.name, op, "random" if ops & RANDOM_OPS else "passed")


def run_cases(pattern=""):
    """The results of the cases that have only numeric tensors and default-domain operators."""
    folders = [folder for folder in sorted(CASES.iterdir()) if re.search(pattern, folder.name)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return [result for result in pool.map(run_case, folders) if result]


def summary(results):
    count = Counter(result.verdict for result in results)
    return (
        f"Of {len(results)} cases, {count['passed']} pass, {count['refused']} are refused, "
        f"{count['random']} draw random values and {count['wrong']} give a wrong answer."
    )


def manual_with_table(results):
    by_op = defaultdict(list)
    for result in results:
        by_op[result.op].append(result)
    several = by_op.pop(None)
    lines = [summary(results), "", "| Operator | Cases | Passed | Refused |", "|---|--:|--:|--:|"]
    for op, cases in [*sorted(by_op.items()), ("Several operators, as in expanded functions", several)]:
        count = Counter(case.verdict for case in cases)
        lines.append(f"| {op} | {len(cases)} | {count['passed']} | {count['refused']} |")
    return MANUAL.read_text().split(TABLE_START)[0] + TABLE_START + "\n" + "\n".join(lines) + "\n"


def main(argument=""):
    results = run_cases("" if argument == "--table" else argument)
    if argument == "--table":
        MANUAL.write_text(manual_with_table(results))
    for result in results:
        if result.verdict != "passed":
            detail = " ".join(result.detail.replace(str(CASES / result.name), "").split())
            print(result.verdict, result.name, detail[:300])
    print(summary(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
