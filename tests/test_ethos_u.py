import math
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import ROOT, parse_model, pdiff, report, run_model, sqnr_db

TOSA_PYTHON = Path(os.environ.get("PDIFF_TOSA_PYTHON", ROOT / ".venv-tosa/bin/python"))
needs_tosa = pytest.mark.skipif(not TOSA_PYTHON.exists(), reason="needs the reference model: ./dev test-tosa")
both_widths = pytest.mark.parametrize("bits", [8, 16])
f32 = np.float32


class Case:
    """A float graph under the profile, with the scales that `convert` writes for it."""

    def __init__(self, folder, bits, graph, feeds, **weights):
        self.folder, self.bits = folder, bits
        options = ["--profile", "ethos-u", "--precision", "int8" if bits == 8 else "s16"]
        self.y = run_model(parse_model(graph, **weights), feeds, folder, *options)["y"]
        qdq = folder / "qdq.onnx"
        pdiff("convert", folder / "model.onnx", "-o", qdq, "--calibration", folder / "inputs.npz", *options)
        # A file that is already quantized gets the same arithmetic.
        np.testing.assert_array_equal(run_model(qdq, feeds, folder, "--profile", "ethos-u")["y"], self.y)
        self.plain = run_model(qdq, feeds, folder)["y"]
        edges = report("inspect", qdq)
        self.grids = {edge["name"]: edge["quantization"] for edge in edges["inputs"] + edges["outputs"]}
        self.job = {"bits": bits}
        for name, grid in self.grids.items():
            self.job |= {f"{name}_scale": f32(grid["scale"][0]), f"{name}_zero": grid["zero_point"][0]}
        self.job |= {name: self.quantized(name, value) for name, value in feeds.items()}

    def quantized(self, name, value):
        codes = np.rint(value / self.job[f"{name}_scale"]) + self.job[f"{name}_zero"]
        return np.clip(codes, -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1).astype(np.int64)

    def reference(self, op, **changes):
        np.savez(self.folder / "job.npz", **{"op": op, "shape": self.y.shape, **self.job, **changes})
        script = ROOT / "tests/tosa_reference.py"
        subprocess.run([TOSA_PYTHON, script, self.folder / "job.npz", self.folder / "codes.npy"], check=True)
        return np.load(self.folder / "codes.npy")

    def convolved(self, image, filters, bias, shape, pad=(0, 0, 0, 0), stride=(1, 1)):
        """`image` is NHWC and `filters` OHWI."""
        scales = (np.abs(filters).max(axis=(1, 2, 3)).astype(np.float64) / 127).astype(f32)
        codes = np.rint(filters / scales[:, None, None, None])
        bias = np.rint(bias.astype(np.float64) / (scales * self.job["a_scale"]))
        return self.reference(
            "Conv2d", a=image, b=codes, b_scale=scales, bias=bias, shape=shape, pad=pad, stride=stride
        )

    def assert_equals(self, codes):
        expected = (codes.astype(np.int32) - self.job["y_zero"]).astype(f32) * self.job["y_scale"]
        assert len(np.unique(codes)) > 40
        np.testing.assert_array_equal(self.y, expected.reshape(self.y.shape))


def normal(rng, *shape, mean=0.0):
    return (rng.standard_normal(shape) + mean).astype(f32)


@needs_tosa
@both_widths
def test_matmul_of_activations(tmp_path, rng, bits):
    feeds = {"a": normal(rng, 2, 33, 300, mean=0.5), "b": normal(rng, 2, 300, 47, mean=0.3)}
    case = Case(
        tmp_path, bits, "g (float[2,33,300] a, float[2,300,47] b) => (float[2,33,47] y) {y = MatMul(a, b)}", feeds
    )
    case.assert_equals(case.reference("MatMul"))
    assert bits == 8 or np.any(case.y != case.plain)


@needs_tosa
@both_widths
@pytest.mark.parametrize("body", ["s = MatMul(a, w) y = Add(c, s)", "y = Gemm(a, w, c)", "y = Gemm<transB=1>(a, t, c)"])
def test_linear_layer_adds_its_bias_in_the_accumulator(tmp_path, rng, bits, body):
    w, c = normal(rng, 70, 24) * rng.uniform(0.1, 1, 24).astype(f32), normal(rng, 24)
    graph = f"g (float[50,70] a) => (float[50,24] y) {{{body}}}"
    case = Case(tmp_path, bits, graph, {"a": normal(rng, 50, 70, mean=0.5)}, w=w, t=w.T.copy(), c=c)
    case.assert_equals(case.convolved(case.job["a"][:, None, None], w.T[:, None, None], c, (50, 1, 1, 24)))


@needs_tosa
@both_widths
@pytest.mark.parametrize("relu", [False, True])
def test_conv(tmp_path, rng, bits, relu):
    w, c = normal(rng, 8, 5, 3, 3) * rng.uniform(0.1, 1, (8, 1, 1, 1)).astype(f32), normal(rng, 8)
    conv = "Conv<pads=[1,1,1,1], strides=[2,1]>(a, w, c)"
    body = f"s = {conv} y = Relu(s)" if relu else f"y = {conv}"
    graph = f"g (float[2,5,17,12] a) => (float[2,8,9,12] y) {{{body}}}"
    case = Case(tmp_path, bits, graph, {"a": normal(rng, 2, 5, 17, 12, mean=1)}, w=w, c=c)
    image, filters = case.job["a"].transpose(0, 2, 3, 1), w.transpose(0, 2, 3, 1)
    codes = case.convolved(image, filters, c, (2, 9, 12, 8), (1, 1, 1, 1), (2, 1)).transpose(0, 3, 1, 2)
    case.assert_equals(np.maximum(codes, case.job["y_zero"]) if relu else codes)


@needs_tosa
@both_widths
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
def test_elementwise_with_broadcasting(tmp_path, rng, bits, op):
    feeds = {"a": normal(rng, 60, 200, mean=1), "b": normal(rng, 1, 200, mean=-0.5) * f32(0.3)}
    case = Case(tmp_path, bits, f"g (float[60,200] a, float[1,200] b) => (float[60,200] y) {{y = {op}(a, b)}}", feeds)
    case.assert_equals(case.reference(op))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "y = Sigmoid(a)": sigmoid,
    "y = Tanh(a)": np.tanh,
    "s = Sigmoid(a) y = Mul(a, s)": lambda x: x * sigmoid(x),
    "y = Gelu(a)": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
}


@needs_tosa
@both_widths
@pytest.mark.parametrize("body", ACTIVATIONS)
def test_table(tmp_path, bits, body):
    every_code = np.linspace(-4.7, 4.1, 2**16, dtype=f32).reshape(256, 256)
    case = Case(tmp_path, bits, f"g (float[256,256] a) => (float[256,256] y) {{{body}}}", {"a": every_code})
    points = np.arange(-128, 128) - case.job["a_zero"] if bits == 8 else np.arange(-32768, 32769, 128)
    points = points.astype(f32) * case.job["a_scale"]
    # The last bit of a float32 function can move an entry across a tie, so the table is filled from our own.
    values = run_model(parse_model(f"g (float[n] a) => (float[n] y) {{{body}}}"), {"a": points}, tmp_path)["y"]
    np.testing.assert_allclose(values, ACTIVATIONS[body](points.astype(np.float64)), rtol=1e-6, atol=1e-6)
    case.assert_equals(case.reference("Table", table=np.maximum(case.quantized("y", values), -32767)))
    assert bits == 8 or np.any(case.y != case.plain)


def test_rescale_sends_ties_up_where_onnx_sends_them_to_even(tmp_path):
    model = parse_model(
        """g (float[8,1] a) => (float[8,1] y) {
            q = QuantizeLinear(a, one, zero) x = DequantizeLinear(q, one, zero) w = DequantizeLinear(codes, one, zero)
            s = MatMul(x, w) r = QuantizeLinear(s, two, zero) y = DequantizeLinear(r, two, zero) }""",
        one=f32(1),
        two=f32(2),
        zero=np.int8(0),
        codes=np.ones((1, 1), np.int8),
    )
    feeds = {"a": np.array([[-5, -3, -1, 0, 1, 3, 5, 127]], f32).T}
    assert run_model(model, feeds, tmp_path)["y"].ravel().tolist() == [-4, -4, 0, 0, 0, 4, 4, 128]
    assert run_model(model, feeds, tmp_path, "--profile", "ethos-u")["y"].ravel().tolist() == [
        -4,
        -2,
        0,
        0,
        2,
        4,
        6,
        128,
    ]


def test_report_lists_what_is_left_to_plain_emulation(tmp_path, rng):
    graph = """g (float[9,16] a) => (float[16,9] y) {
        m = MatMul(a, w) b = Add(m, c) t = Tanh(b) s = Softmax(t) r = Transpose(s) y = Add(r, r) }"""
    model = parse_model(graph, w=normal(rng, 16, 16) / 4, c=normal(rng, 16))
    feeds = {"a": normal(rng, 9, 16)}
    exact = run_model(model, feeds, tmp_path)["y"]
    options = [tmp_path / "model.onnx", "--profile", "ethos-u", "--inputs", tmp_path / "inputs.npz"]
    result = report(*options, "--per-layer", status=0)
    assert result["device"]["left_to_qdq"] == {"Softmax": 1}
    emulated = run_model(model, feeds, tmp_path, "--profile", "ethos-u")["y"]
    assert result["runs"][0]["outputs"][0]["sqnr_db"] == pytest.approx(sqnr_db(exact, emulated))
    assert "Left to plain Q/DQ emulation  Softmax 1" in pdiff(*options).stdout
    assert "int8 or s16" in pdiff(*options, "--precision", "u16", status=2).stderr
    assert "ethos-u" in pdiff(options[0], "--profile", "ethos", status=2).stderr


def test_an_island_is_not_lowered(tmp_path, rng):
    onnx.save(parse_model("g (float[64] a) => (float[64] y) {y = Tanh(a)}"), tmp_path / "tanh.onnx")
    feeds = {"a": normal(rng, 64)}
    kept = run_model(tmp_path / "tanh.onnx", feeds, tmp_path, "--profile", "ethos-u", "--keep-fp32", "Tanh")["y"]
    np.testing.assert_allclose(kept, np.tanh(feeds["a"]), rtol=1e-6)
