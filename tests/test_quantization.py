"""Policies, calibration and formats with scales, held against NumPy, ml_dtypes and onnxruntime's quantizer."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from conftest import DIT, SHARED, needs_shared, parse_model, pdiff, report, run_model
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import compute_scale_zp, get_qmin_qmax_for_qType

RNG = np.random.default_rng(0)
X = RNG.standard_normal((8, 80), np.float32) + np.float32(0.5)
W = RNG.standard_normal((80, 24), np.float32) * RNG.uniform(0.1, 2, 24).astype(np.float32)
FP8, FP4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn


def graph(body, x=X, outputs="float[] y", **weights):
    return parse_model(f"g (float[{','.join(map(str, x.shape))}] x) => ({outputs}) {{ {body} }}", **weights)


def emulated(folder, body, *options, x=X, **weights):
    return run_model(graph(body, x, **weights), {"x": x}, folder, *options)["y"]


def compared(folder, body, *options, x=X, **weights):
    """The report on every tensor of a graph."""
    onnx.save(graph(body, x, **weights), folder / "model.onnx")
    np.savez(folder / "x.npz", x=x)
    return report(folder / "model.onnx", "--inputs", folder / "x.npz", "--tensors", "all", *options)


def tensors(result):
    return {tensor["name"]: tensor for tensor in result["runs"][-1]["tensors"]}


def policy(folder, **content):
    (folder / "policy.json").write_text(json.dumps({"version": 1, **content}))
    return "--policy", folder / "policy.json"


def affine(x, low=0, high=255, like=None):
    like = x if like is None else like
    least, most = np.minimum(like.min(), 0), np.maximum(like.max(), 0)
    scale = np.float32(float(most - least) / (high - low))
    zero = np.rint(low - least / scale)
    return (np.clip(np.rint(x / scale) + zero, low, high) - zero) * scale


def symmetric(x, steps=127, axis=None):
    scale = np.abs(x).max(axis, keepdims=True) / np.float32(steps)
    return np.clip(np.rint(x / scale), -steps, steps) * scale


def saturated(x, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    return np.clip(x, -largest, largest).astype(dtype).astype(np.float32)


def scaled(x, dtype):
    scale = np.abs(x).max() / np.float32(ml_dtypes.finfo(dtype).max)
    return saturated(x / scale, dtype) * scale


def in_blocks(x, size, rounding):
    return np.concatenate([rounding(x[:, i : i + size]) for i in range(0, x.shape[1], size)], axis=1)


def mx(x, dtype):
    def block(values):
        exponent = np.frexp(np.abs(values).max(1, keepdims=True))[1] - np.frexp(float(ml_dtypes.finfo(dtype).max))[1]
        scale = np.ldexp(np.float32(1), exponent)
        return saturated(values / scale, dtype) * scale

    return in_blocks(x, 32, block)


def nvfp4(x):
    outer = np.abs(x).max() / np.float32(6 * 448)

    def block(values):
        scale = saturated(np.abs(values).max(1, keepdims=True) / np.float32(6) / outer, FP8) * outer
        return saturated(values / scale, FP4) * scale

    return in_blocks(x, 16, block)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("u8", affine),
        ("int8", lambda x: affine(x, -128, 127)),
        ("u16", lambda x: affine(x, 0, 65535)),
        ("u4", lambda x: affine(x, 0, 15)),
        ("s16", lambda x: symmetric(x, 32767)),
        ("int8:sym", symmetric),
        ("u8:sym", symmetric),
        ("int4", lambda x: symmetric(x, 7)),
        ("fp8", lambda x: scaled(x, FP8)),
        ("fp8-e5m2", lambda x: scaled(x, ml_dtypes.float8_e5m2)),
    ],
)
def test_formats_with_one_scale(name, expected, tmp_path):
    np.testing.assert_array_equal(emulated(tmp_path, "y = Identity(x)", "--precision", name), expected(X))


GROUPED = {
    "mxfp8": lambda x: mx(x, FP8),
    "mxfp8-e5m2": lambda x: mx(x, ml_dtypes.float8_e5m2),
    "mxfp4": lambda x: mx(x, FP4),
    "nvfp4": nvfp4,
    "int4:block32": lambda x: in_blocks(x, 32, lambda b: symmetric(b, 7, axis=1)),
    "u4:sym:block16": lambda x: in_blocks(x, 16, lambda b: symmetric(b, 7, axis=1)),
    "u4:block16": lambda x: in_blocks(x, 16, lambda b: np.stack([affine(row, 0, 15) for row in b])),
    "int8:sym:channel": lambda x: symmetric(x, axis=1),
}


@pytest.mark.parametrize("name", GROUPED)
def test_groups_lie_along_the_sum(name, tmp_path):
    """A product with the identity shows the other operand. The last block of 32 is short."""
    eye = np.eye(80, dtype=np.float32)
    actual = emulated(tmp_path, "y = MatMul(x, w)", "--precision", name, "--weights", "fp32", w=eye)
    np.testing.assert_array_equal(actual, GROUPED[name](X))
    for body, w in [
        ("y = MatMul(x, w)", W),
        ("y = Gemm<transB=1>(x, w)", W.T),
        ("v = Transpose(w) y = MatMul(x, v)", W.T),
    ]:
        np.testing.assert_array_equal(emulated(tmp_path, body, "--weights", name, x=eye, w=w), GROUPED[name](W.T).T)


@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4", "int4:block16", "u8", "fp8"])
def test_zeros_stay_zeros(name, tmp_path):
    assert not emulated(tmp_path, "y = MatMul(x, w)", "--precision", name, x=0 * X, w=0 * W).any()


@pytest.mark.parametrize("bias", ["int32", "fp32"])
def test_a_linear_layer_has_int8_weights_per_channel_and_the_chosen_bias(bias, tmp_path):
    b = RNG.standard_normal(24, np.float32)
    step = np.ptp(X) / 255 * np.abs(W).max(0) / 127
    expected = affine(X).astype(np.float64) @ symmetric(W, axis=0) + (
        np.rint(b / step) * step if bias == "int32" else b
    )
    actual = emulated(tmp_path, "y = Gemm(x, w, b)", "--precision", "u8", "--linear-only", "--bias", bias, w=W, b=b)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_an_infinite_weight_does_not_set_a_scale(tmp_path):
    w = np.tile(W, 3)
    expected = symmetric(w, axis=0)
    row = np.abs(w[:, 5]).argmin()
    w[row, 5], expected[row, 5] = np.inf, np.abs(expected[:, 5]).max()
    actual = emulated(tmp_path, "y = MatMul(x, w)", "--weights", "int8", x=np.eye(80, dtype=np.float32), w=w)
    np.testing.assert_array_equal(actual, expected)


def test_a_bias_beyond_int32_stays_float32(tmp_path):
    result = compared(tmp_path, "y = Gemm(x, w, b)", "--precision", "u8", w=W * 1e-9, b=np.ones(24, np.float32))
    assert result["verdict"] == "pass"
    assert "stays float32" in result["warnings"][0]


@pytest.mark.parametrize(("accumulator", "total"), [("fp32", 4096), ("fp16", 2048), ("bf16", 256)])
@pytest.mark.parametrize("op", ["MatMul", 'Einsum<equation="ik,kj->ij">'])
def test_accumulators(op, accumulator, total, tmp_path):
    ones = np.ones((1, 4096), np.float32)
    options = ["--precision", "fp16", "--accumulator", accumulator]
    assert emulated(tmp_path, f"y = {op}(x, w)", *options, x=ones, w=ones.T).item() == total


def test_an_exponent_is_not_quantized(tmp_path):
    actual = emulated(tmp_path, "y = Pow(x, e)", "--precision", "s16", e=np.float32(3))
    np.testing.assert_allclose(actual, X**3, atol=0.01)


CHAIN = "[first] a = Sin(x) [second] b = Cos(a) [third] c = Exp(b) [fourth] y = Add(c, a)"


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([{"names": "third", "activations": "u16"}], ["u8", "u16", "u8", "u8"]),
        ([{"names": "second", "activations": "u16"}], ["u8", "u8", "u8", "u8"]),
        ([{"op_types": ["Cos", "Add"], "activations": "u16"}], ["u16", "u8", "u16", "u16"]),
        ([{"from": "b", "to": "y", "activations": "fp32"}], ["u8", None, None, None]),
        (
            [{"match": "*", "activations": "s16"}, {"scopes": "third", "activations": "fp8"}],
            ["s16", "fp8", "s16", "s16"],
        ),
        ([{"names": "third", "output": "fp32"}], ["u8", "u8", "u8", "u8"]),
    ],
)
def test_a_tensor_takes_the_format_of_its_narrowest_reader(rules, expected, tmp_path):
    found = tensors(compared(tmp_path, CHAIN, *policy(tmp_path, activations="u8", rules=rules)))
    assert [found[name].get("format") for name in "abcy"] == expected


def test_patterns_are_found_by_structure(tmp_path):
    body = "s = Mul(x, x) m = ReduceMean(s, at) e = Add(m, eps) r = Sqrt(e) n = Div(x, r) o = Sin(n) y = Mul(o, o)"
    options = policy(tmp_path, activations="u8", rules=[{"patterns": "rmsnorm", "activations": "fp32"}])
    found = tensors(compared(tmp_path, body, *options, at=np.int64([-1]), eps=np.float32(1e-6)))
    assert [name for name, tensor in found.items() if "format" in tensor] == ["n", "o", "y"]


def test_a_vendors_scheme(tmp_path):
    scheme = {"full_symmetric_range": True, "symmetric_matmul_operands": True, "fuse_clamps": True}
    body = "a = Sin(x) t = Transpose(a) p = MatMul(a, t) r = Relu(p) y = Slice(r, zero, one)"
    options = policy(tmp_path, activations="u8", scheme=scheme)
    found = tensors(compared(tmp_path, body, *options, zero=np.int64([0]), one=np.int64([1])))
    assert (found["t"]["format"], found["t"]["zero_point"]) == ("int8:sym", 0)
    assert found["t"]["scale"] == pytest.approx(np.abs(np.sin(X)).max() / 127.5, rel=1e-6)
    assert "format" not in found["p"]
    assert found["y"]["scale"] == found["r"]["scale"]


def test_ranges_can_be_taken_with_quantized_weights(tmp_path):
    options = policy(tmp_path, activations="u8", weights="int4", scheme={"calibrate_with_quantized_weights": True})
    scale = tensors(compared(tmp_path, "y = MatMul(x, w)", *options, w=W))["y"]["scale"]
    assert scale == pytest.approx(np.ptp(X @ symmetric(W, 7, axis=0)) / 255, rel=1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"rules": [{"names": "frist", "activations": "u8"}]}, "did you mean 'first'"),
        ({"rules": [{"patterns": "rope", "activations": "u8"}]}, "'rope' matches no structure"),
        ({"rules": [{"patterns": "rms", "activations": "u8"}]}, "unknown pattern"),
        ({"rules": [{"from": "c", "to": "b", "activations": "u8"}]}, "'c' matches no tensor"),
        ({"rules": [{"activations": "u8"}]}, "rule 1: it selects nothing"),
        ({"activation": "u8"}, "did you mean 'activations'"),
        ({"activations": "u9"}, "unknown precision 'u9'"),
        ({"activations": 8}, "activations: type must be string"),
        ({"version": 2}, "2 is newer than 1"),
        ({"smoothing": {"strength": 2}}, "not between 0 and 1"),
    ],
)
def test_a_bad_policy_is_named(content, message, tmp_path):
    onnx.save(graph(CHAIN), tmp_path / "model.onnx")
    assert message in pdiff(tmp_path / "model.onnx", *policy(tmp_path, **content), status=2).stderr


def test_a_policy_may_have_comments_and_a_byte_order_mark(tmp_path):
    (tmp_path / "p.json").write_bytes(b'\xef\xbb\xbf{"version": 1, // for the NPU\r\n"activations": "U8"}')
    np.testing.assert_array_equal(emulated(tmp_path, "y = Identity(x)", "--policy", tmp_path / "p.json"), affine(X))


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def write_samples(folder, samples):
    folder.mkdir()
    for index, sample in enumerate(samples):
        np.savez(folder / f"{index}.npz", **sample)
    return folder


@pytest.mark.parametrize(
    ("name", "element", "is_symmetric"),
    [("u8", "UINT8", False), ("int8", "INT8", False), ("u16", "UINT16", False), ("s16", "INT16", True)],
)
def test_minmax_scales_equal_onnxruntimes(name, element, is_symmetric, tmp_path):
    """These operators give the same bits in both, so the scales must too."""
    model = graph("a = Mul(x, x) b = Sub(x, a) c = Relu(b) d = Div(a, w) y = Add(c, d)", w=X[0])
    onnx.save(model, tmp_path / "model.onnx")
    samples = [{"x": RNG.standard_normal(X.shape, np.float32)} for _ in range(5)]
    calibrator = quantization.create_calibrator(tmp_path / "model.onnx", None, str(tmp_path / "augmented.onnx"))
    calibrator.collect_data(Reader(samples))
    theirs = calibrator.compute_data()
    folder = write_samples(tmp_path / "samples", samples)
    ours = tensors(report(tmp_path / "model.onnx", "--precision", name, "--inputs", folder, "--tensors", "all"))
    codes = get_qmin_qmax_for_qType(getattr(onnx.TensorProto, element), symmetric=is_symmetric)
    for tensor in "abcdy":
        zero_point, scale = compute_scale_zp(*theirs[tensor].range_value, *codes, is_symmetric)
        assert (ours[tensor]["scale"], ours[tensor]["zero_point"]) == (scale.item(), zero_point.item())


TAILED = RNG.laplace(size=(200, 1000)).astype(np.float32)


def threshold(folder, name, *options, x=TAILED):
    steps = {"int8:sym": 127, "int4": 7}[name]
    return tensors(compared(folder, "y = Neg(x)", "--precision", name, *options, x=x))["y"]["scale"] * steps


def test_percentile(tmp_path):
    expected = np.percentile(np.abs(TAILED), 99.9)
    assert threshold(tmp_path, "int8:sym", "--percentile", 99.9) == pytest.approx(expected, rel=1 / 128)


@pytest.mark.parametrize(("name", "steps"), [("int8:sym", 127), ("int4", 7)])
def test_mse_finds_the_least_error(name, steps, tmp_path):
    def error(limit):
        return np.mean((np.clip(np.rint(TAILED / limit * steps), -steps, steps) * limit / steps - TAILED) ** 2)

    least = min(error(limit) for limit in np.linspace(2, np.abs(TAILED).max(), 60))
    assert error(threshold(tmp_path, name, "--calibration-method", "mse")) < 1.02 * least


def test_kl_finds_the_least_divergence(tmp_path):
    x = TAILED.copy()
    x[0, 0] = 60
    counts = np.histogram(np.abs(x), 2048)[0].astype(np.float64)

    def divergence(end):
        p, level = counts[:end].copy(), np.arange(end) * 128 // end
        q = (np.bincount(level, p) / np.maximum(np.bincount(level, p > 0), 1))[level] * (p > 0)
        p[-1] += counts[end:].sum()
        used = p > 0
        return np.sum(p[used] / p.sum() * np.log(p[used] / p.sum() / (q[used] / q.sum()))) if q[-1] else np.inf

    expected = min(range(128, 2049), key=divergence) * 60 / 2048
    assert threshold(tmp_path, "int8:sym", "--calibration-method", "KL", x=x) == pytest.approx(expected, rel=0.15)


def test_saved_ranges_merge_exactly_in_any_order(tmp_path):
    onnx.save(graph(CHAIN), tmp_path / "model.onnx")
    samples = [{"x": RNG.standard_normal(X.shape, np.float32)} for _ in range(4)]
    run = [tmp_path / "model.onnx", "--precision", "u8", "--calibration-method", "mse"]
    results = {}
    for name, part in {"all": samples, "early": samples[:1], "late": samples[:0:-1]}.items():
        folder = write_samples(tmp_path / name, part)
        results[name] = report(*run, "--calibration", folder, "--save-ranges", tmp_path / f"{name}.json")
    parts = ["--calibration", tmp_path / "late.json", "--calibration", tmp_path / "early.json"]
    merged = report(*run, *parts, "--save-ranges", tmp_path / "merged.json")
    assert (tmp_path / "merged.json").read_bytes() == (tmp_path / "all.json").read_bytes()
    assert tensors(merged) == tensors(results["all"]) != tensors(results["early"])

    onnx.save(graph("other = Sin(x) y = Cos(other)"), tmp_path / "model.onnx")
    assert "no tensor 'other'" in pdiff(*run, *parts, status=2).stderr


def test_the_report_says_what_was_calibrated_on_and_counts_clipping(tmp_path):
    same = compared(tmp_path, "y = Neg(x)", "--precision", "u8")
    assert "the very data" in " ".join(same["assumptions"])
    assert "generated sample" in " ".join(report(tmp_path / "model.onnx", "--precision", "u8")["assumptions"])
    other = ["--calibration", write_samples(tmp_path / "small", [{"x": X / 2}])]
    options = policy(tmp_path, rules=[{"op_types": "Neg", "output": "u16"}])
    apart = compared(tmp_path, "y = Neg(x)", *options, *other)
    assert "the very data" not in " ".join(apart["assumptions"])
    assert tensors(apart)["y"]["clipped"] == ((X.max() / 2 < X) | (X.min() / 2 > X)).sum()


@pytest.mark.parametrize("method", ["minmax", "percentile", "mse", "kl"])
@pytest.mark.parametrize("name", ["u16", "int8:sym", "fp8"])
def test_extreme_values_give_finite_scales(name, method, tmp_path):
    x = X.copy()
    x[0, :5] = [np.finfo(np.float32).min, np.finfo(np.float32).max, -np.inf, np.inf, np.nan]
    actual = emulated(tmp_path, "y = Neg(x)", "--precision", name, "--calibration-method", method, x=x)
    assert np.isfinite(actual[~np.isnan(x)]).all()


def test_smoothing_moves_outliers_into_the_weights(tmp_path):
    x = X * np.where(np.arange(80) % 20 == 0, 60, 1).astype(np.float32)
    factors = np.abs(x).max(0) ** 0.6 / np.abs(W).max(1) ** 0.4
    expected = affine(x / factors).astype(np.float64) @ symmetric(W * factors[:, None], axis=0)
    options = ["--precision", "u8", "--linear-only"]
    smoothed = emulated(tmp_path, "y = MatMul(x, w)", *options, "--smooth", 0.6, x=x, w=W)
    plain = emulated(tmp_path, "y = MatMul(x, w)", *options, x=x, w=W)
    np.testing.assert_allclose(smoothed, expected, atol=1e-3)
    assert np.linalg.norm(smoothed - x @ W) < np.linalg.norm(plain - x @ W) / 2


def test_a_layers_own_error_leaves_out_what_came_before(tmp_path):
    found = tensors(compared(tmp_path, "a = Mul(x, x) b = Sub(a, x) y = Mul(b, b)", "--precision", "u8", "--per-layer"))
    b = X * X - X
    own = affine(affine(b) ** 2, like=b * b)
    assert found["y"]["own"]["mse"] == pytest.approx(np.mean((own - b * b) ** 2), rel=1e-4)
    assert found["y"]["own"]["sqnr_db"] > found["y"]["sqnr_db"]
    assert found["a"]["own"]["sqnr_db"] == found["a"]["sqnr_db"]


def test_own_errors_include_products_that_run_fused(tmp_path):
    onnx.save(graph("p = MatMul(x, w) y = Add(p, b)", w=W, b=W[0]), tmp_path / "model.onnx")
    np.savez(tmp_path / "x.npz", x=X)
    found = tensors(report(tmp_path / "model.onnx", "--inputs", tmp_path / "x.npz", "--weights", "int8", "--per-layer"))
    assert found["p"]["own"]["mse"] == pytest.approx(np.mean((X @ symmetric(W, axis=0) - X @ W) ** 2), rel=1e-3)


@needs_shared
def test_a_mask_that_sets_a_scale_comes_with_what_clamping_it_gains(tmp_path):
    model, clamped = SHARED / "zoo/lfm2_ts17/model.onnx", tmp_path / "clamped.onnx"
    options = ["--precision", "u16", "--inputs", model.parent]
    pdiff("optimize", model, "-o", clamped, "--passes", "clamp-mask")
    runs = [report(model, *more, *options)["runs"][-1] for more in ([], [clamped], [clamped, "--weights", "s16"])]
    plain, unmasked, wide = (run["outputs"][0]["sqnr_db"] for run in runs)
    # What onnxruntime's quantize_static gives under the same three recipes.
    assert [plain, unmasked, wide] == pytest.approx([9.5, 31.8, 67.1], abs=0.5)
    assert f"from {plain:.1f} to {unmasked:.1f} dB, and to {wide:.1f} dB" in runs[0]["findings"][0]["message"]
    assert "goes from" not in pdiff(model, *options, "--no-gains", status=1).stdout


def choice(then, otherwise, result="y", name=""):
    """An If whose branches assign to OUT."""
    first, second = (
        f"g () => (float[] {result}{i}) {{ {body.replace('OUT', f'{result}{i}')} }}"
        for i, body in enumerate([then, otherwise])
    )
    return f"{name} {result} = If<then_branch = {first}, else_branch = {second}>(c)"


LAYER, MOVE = "OUT = MatMul(x, w)", "OUT = Identity(x)"
SCALED = ["--precision u16", "--precision fp8 --linear-only", "--weights int4", "--precision mxfp8"]


@pytest.mark.parametrize("command", ["", "run", "convert -o out.onnx"])
@pytest.mark.parametrize("options", SCALED)
@pytest.mark.parametrize("layer", [LAYER, choice(MOVE, LAYER, "z") + " OUT = Identity(z)"], ids=["flat", "nested"])
def test_a_subgraph_is_never_left_unquantized_in_silence(layer, options, command, tmp_path):
    onnx.save(graph(choice(MOVE, layer, name="[pick]"), w=W, c=np.bool_(False)), tmp_path / "model.onnx")
    outputs = ["--outputs", "out.npz"] if command == "run" else []
    message = pdiff(*command.split(), "model.onnx", *options.split(), *outputs, status=2, cwd=tmp_path).stderr
    assert "inside the If 'pick', which holds the MatMul" in message
    assert "--keep-fp32 'pick'" in message
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize("options", SCALED)
def test_a_subgraph_can_be_kept_in_float32(options, tmp_path):
    body = choice(LAYER, LAYER, name="[pick]")
    y = emulated(tmp_path, body, *options.split(), "--keep-fp32", "pick", w=W, c=np.bool_(True))
    np.testing.assert_allclose(y, X @ W, atol=1e-4)


def test_a_subgraph_that_only_moves_values_needs_no_scales(tmp_path):
    y = emulated(tmp_path, choice("OUT = Transpose(x)", MOVE), "--precision", "u8", c=np.bool_(True))
    np.testing.assert_array_equal(y, affine(X).T)


@pytest.mark.parametrize(("options", "gate"), [(["u16"], 14), (["u16", "--weights", "s16"], 26), (["mxfp8"], 14)])
def test_the_gate_follows_the_narrowest_format(options, gate):
    result = report(DIT / "dit_bf16.onnx", "--dim", "L=8", "--tensors", "outputs", "--precision", *options)
    assert result["gate"]["min_sqnr_db"] == gate
