"""What the tests of bake-rope and optimize share. onnxruntime runs both the original and the result."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from conftest import pdiff, read_tensors, sqnr_db


def onnxruntime_session(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options)


@dataclass
class Rewritten:
    source: Path
    path: Path
    report: dict

    @property
    def model(self):
        return onnx.load(self.path, load_external_data=False)

    @property
    def ops(self):
        return Counter(node.op_type for node in self.model.graph.node)

    @property
    def refusals(self):
        return " ".join(refusal["reason"] for refusal in self.report["refusals"])

    def run(self, feeds):
        return onnxruntime_session(self.path).run(None, feeds)

    def assert_same(self, *samples, decibels=110):
        before, after = onnxruntime_session(self.source), onnxruntime_session(self.path)
        for feeds in samples:
            for expected, actual in zip(before.run(None, feeds), after.run(None, feeds), strict=True):
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
                assert np.array_equal(expected, actual, equal_nan=True) or sqnr_db(expected, actual) > decibels


def save(model, folder):
    """The path of a model, which may have to be written first."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, folder / "source.onnx")
        return folder / "source.onnx"
    return model


def rewrite(command, model, folder, *args, check=True):
    source, path = save(model, folder), folder / f"{command}.onnx"
    result = Rewritten(source, path, json.loads(pdiff(command, source, "-o", path, *args, "--json", "-").stdout))
    if check:
        onnx.checker.check_model(path, full_check=True)
    return result


def stored_inputs(folder):
    names = [value.name for value in onnxruntime_session(folder / "model.onnx").get_inputs()]
    return [dict(zip(names, read_tensors(data, "input"), strict=True)) for data in sorted(folder.glob("test_data*"))]


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def ints(**values):
    return {name: np.array(value, np.int64) for name, value in values.items()}


def numbers(**values):
    return {name: np.array(value, np.float32) for name, value in values.items()}
