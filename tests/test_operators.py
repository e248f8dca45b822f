"""The general operators, beyond ONNX's node tests: other types, older opsets, random shapes and malformed nodes."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import parse_model, pdiff, run_model
from onnx import TensorProto, helper, numpy_helper

INT64_MIN, INT64_MAX = np.iinfo(np.int64).min, np.iinfo(np.int64).max
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def floats(*values):
    return np.array(values, np.float32)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


class Nodes:
    """Independent nodes in one model. Arrays become graph inputs, and lists and numbers int64 initializers."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.feeds, self.stored, self.expected = opset, [], {}, [], {}

    def add(self, op, *inputs, outputs=1, expect=None, **attributes):
        label = f"{op}_{len(self.nodes)}"
        names = ["" if value is None else f"{label}_in{i}" for i, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if isinstance(value, np.ndarray | np.generic):
                self.feeds[name] = np.asarray(value)
            elif name:
                self.stored.append(numpy_helper.from_array(np.array(value, np.int64), name))
        self.nodes.append(helper.make_node(op, names, [f"{label}_{i}" for i in range(outputs)], label, **attributes))
        if expect is not None:
            self.expected[f"{label}_0"] = np.asarray(expect)
        return self

    def model(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for node in self.nodes for name in node.output]
        graph = helper.make_graph(self.nodes, "nodes", inputs, outputs, self.stored)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def check(self, folder, rtol=0, atol=0):
        """Against the stated expectations or, where there are none, against onnxruntime."""
        actual = run_model(self.model(), self.feeds, folder)
        for name, expected in (self.expected or onnxruntime_outputs(self.model(), self.feeds)).items():
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual[name], expected, rtol, atol, err_msg=name, strict=True)
            else:
                np.testing.assert_array_equal(actual[name], expected, err_msg=name, strict=True)


def onnxruntime_outputs(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip([output.name for output in model.graph.output], session.run(None, feeds), strict=True))


def refusal(model, feeds, folder):
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **feeds)
    inputs = ["--inputs", folder / "inputs.npz"] if feeds else []
    message = pdiff("run", folder / "model.onnx", *inputs, "--outputs", folder / "outputs.npz", status=2).stderr
    assert message.count("\n") == 1
    assert "model.onnx" in message
    assert not (folder / "outputs.npz").exists()
    return message


def random_tensor(rng, dtype, shape=None):
    shape = rng.integers(1, 6, rng.integers(1, 5)) if shape is None else shape
    return np.asarray(4 * rng.standard_normal(shape)).astype(dtype)


def broadcast_partner(rng, shape):
    return [size if rng.random() < 0.6 else 1 for size in shape[rng.integers(len(shape) + 1) :]]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_keep_every_bit(dtype, tmp_path):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 1, limits.max - 1, -1 if limits.min else 2], dtype)
    a = np.concatenate([edges, rng.integers(limits.min, limits.max, 20, dtype) | 1])[:, None]
    b = a[a != 0]
    nodes = Nodes(28)
    for op, function in {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Min": np.minimum,
        "Max": np.maximum,
        "Less": np.less,
        "GreaterOrEqual": np.greater_equal,
        "Equal": np.equal,
        "BitwiseXor": np.bitwise_xor,
        "Mod": np.mod,
    }.items():
        nodes.add(op, a, b, expect=function(a, b))
    with np.errstate(over="ignore"):
        nodes.add("Div", a, b, expect=(a - np.fmod(a, b)) // b)
    nodes.add("Mod", a, b, fmod=1, expect=np.fmod(a, b))
    powers = np.arange(70, dtype=dtype)
    nodes.add("Pow", a, powers, expect=a**powers)
    nodes.add("BitShift", a, powers, direction="LEFT", expect=a << powers)
    nodes.add("BitShift", a, powers, direction="RIGHT", expect=a >> powers)
    nodes.add("Abs", a, expect=np.abs(a)).add("Sign", a, expect=np.sign(a))
    nodes.add("ReduceSum", a, keepdims=0, expect=a.sum(dtype=dtype))
    nodes.add("ReduceMax", a[:0], keepdims=0, expect=dtype(limits.min))
    nodes.add("CumSum", a, 0, expect=a.cumsum(0, dtype))
    nodes.add("TopK", b, [len(b)], outputs=2, expect=np.sort(b)[::-1])
    nodes.check(tmp_path)


def test_float64_keeps_its_precision(tmp_path):
    x = np.random.default_rng(0).uniform(0.01, 0.99, (3, 50))
    nodes = Nodes(29)
    for op in ["Exp", "Log", "Sin", "Cos", "Tan", "Tanh", "Sinh", "Asin", "Atanh", "Sqrt", "Expm1", "Log1p"]:
        nodes.add(op, x, expect=getattr(np, op.lower())(x))
    nodes.add("Pow", x, x[0], expect=x ** x[0])
    nodes.add("Softmax", x, axis=0, expect=np.exp(x) / np.exp(x).sum(0))
    nodes.add("Elu", -x * 1e-9, expect=np.expm1(-x * 1e-9))
    nodes.add("SwiGLU", x, x, expect=x * x / (1 + np.exp(-x)))
    nodes.add("LogCumSumExp", 1000 * x, axis=1, expect=np.logaddexp.accumulate(1000 * x, 1))
    nodes.add("Det", x[:, :3], expect=np.linalg.det(x[:, :3]))
    nodes.check(tmp_path, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_random_data_movement_matches_onnxruntime(dtype, tmp_path):
    rng, nodes = np.random.default_rng(1), Nodes()
    for _ in range(25):
        x = random_tensor(rng, dtype)
        axis = int(rng.integers(-x.ndim, x.ndim))
        size = x.shape[axis]
        start, end = rng.choice([INT64_MIN, -7, -2, -1, 0, 1, 3, 7], 2).tolist()
        nodes.add("Slice", x, [start], [end], [axis], [int(rng.choice([-9, -2, -1, 1, 2, 9]))])
        nodes.add("Pad", x, [int(rng.integers(1 - size, 3)), 2], dtype(7), [axis])
        for mode in ("reflect", "edge", "wrap"):
            nodes.add("Pad", x, rng.integers(0, size, 2).tolist(), None, [axis], mode=mode)
        nodes.add("Tile", x, rng.integers(0, 3, x.ndim).tolist())
        nodes.add("Transpose", x, perm=rng.permutation(x.ndim).tolist())
        other = random_tensor(rng, dtype, broadcast_partner(rng, x.shape))
        nodes.add("Sub", other, x).add("Greater", x, other).add("Where", np.asarray(other > 0), x, other)
        indices = rng.integers(-size, size, [rng.integers(1, n + 1) for n in x.shape])
        nodes.add("GatherElements", x, indices, axis=axis).add("Gather", x, indices, axis=axis)
        updates = random_tensor(rng, dtype, indices.shape)
        nodes.add("ScatterElements", x, indices, updates, axis=axis, reduction="max")
        tuples = np.stack([rng.integers(-n, n, 3) for n in x.shape[: rng.integers(1, x.ndim + 1)]], -1)
        nodes.add("GatherND", x, tuples)
        nodes.add("TopK", x, [int(rng.integers(1, size + 1))], outputs=2, axis=axis, largest=int(rng.integers(2)))
        nodes.add("CumSum", x, axis, exclusive=int(rng.integers(2)), reverse=int(rng.integers(2)))
        nodes.add("Compress", x, rng.random(size) < 0.5, axis=axis)
        if x.ndim > 1:
            nodes.add("Trilu", x, int(rng.integers(-6, 6)), upper=int(rng.integers(2)))
    nodes.check(tmp_path)


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_each_opset_has_its_own_semantics(opset, tmp_path):
    rng, nodes = np.random.default_rng(opset), Nodes(opset)

    def with_list(op, since, x, name, values, **more):
        nodes.add(op, x, values, **more) if opset >= since else nodes.add(op, x, **{name: values}, **more)

    for _ in range(15):
        x = random_tensor(rng, np.float32)
        axis = int(rng.integers(-x.ndim, x.ndim))
        axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)].tolist()
        for op in ("Softmax", "LogSoftmax", "Hardmax", "ArgMin", "Flatten"):
            nodes.add(op, x, axis=axis)
        for kind in ("Sum", "Mean", "Max", "L1", "L2", "LogSumExp", "SumSquare"):
            with_list(f"Reduce{kind}", 13 if kind == "Sum" else 18, x, "axes", axes, keepdims=int(rng.integers(2)))
        with_list("Unsqueeze", 13, x, "axes", axes)
        with_list("Split", 13, x, "split", [1, x.shape[axis] - 1], axis=axis, outputs=2)
        nodes.add("Unique", x.round(), outputs=4, axis=axis, sorted=int(rng.integers(2))).add("NonZero", x.round())
    nodes.check(tmp_path, rtol=1e-5, atol=1e-5)


def test_extreme_indices_clamp(tmp_path):
    x, nodes = np.arange(6, dtype=np.float32), Nodes()
    for start, end, step in [(INT64_MAX, INT64_MIN, INT64_MIN), (0, INT64_MAX, INT64_MAX), (-1, INT64_MIN, -1)]:
        nodes.add("Slice", x, [start], [end], [0], [step], expect=x[start:end:step])
    nodes.add("Range", INT64_MIN, INT64_MAX, INT64_MAX, expect=[INT64_MIN, -1, INT64_MAX - 1])
    nodes.add("Trilu", ones(2, 2), INT64_MIN, expect=ones(2, 2))
    nodes.add("Pad", x[:3], [7, 7], mode="reflect", expect=np.pad(x[:3], 7, "reflect"))
    nodes.check(tmp_path)


@pytest.mark.parametrize("length", [1, 2, 7, 20, 64, 400, 1009])
def test_fourier_transforms_match_numpy(length, tmp_path):
    x = np.random.default_rng(length).standard_normal((2, length, 2))
    z, real = x[..., 0] + 1j * x[..., 1], x[..., :1]

    def parts(spectrum):
        return np.stack([spectrum.real, spectrum.imag], -1)

    nodes = Nodes()
    nodes.add("DFT", x, expect=parts(np.fft.fft(z))).add("DFT", x, inverse=1, expect=parts(np.fft.ifft(z)))
    nodes.add("DFT", real, length + 3, onesided=1, expect=parts(np.fft.rfft(z.real, length + 3)))
    nodes.add("DFT", x, length, onesided=1, inverse=1, expect=np.fft.irfft(z, length)[..., None])
    window = np.hanning(length // 2 + 1)
    frames = np.lib.stride_tricks.sliding_window_view(z.real, len(window), 1)[:, ::3]
    nodes.add("STFT", real, 3, window, expect=parts(np.fft.rfft(frames * window)))
    nodes.check(tmp_path, atol=1e-11)


def test_the_newest_operators_follow_their_specification(tmp_path):
    codes, nodes = np.uint8([[1, 2, 3], [31, 0, 16]]), Nodes(29)
    nodes.add("Pack", codes, bits=5, expect=np.uint8([[65, 12], [31, 64]]))
    nodes.add("Pack", codes[0], bits=5, output_type=TensorProto.UINT32, expect=np.uint32([3137]))
    nodes.add("Pack", np.uint8([0, 1, 2, 0, 1, 1, 2]), radix=3, group_size=5, expect=np.uint8([102, 7]))
    nodes.add("Unpack", np.uint8([[65, 31], [12, 64]]), 3, bits=5, axis=0, expect=codes.T)
    nodes.add("Unpack", np.uint8([102, 7]), 7, radix=3, group_size=5, expect=np.uint8([0, 1, 2, 0, 1, 1, 2]))
    nodes.add("ScatterND", [-1, 5], np.int32([[0], [0]]), [-2, -4], reduction="mean", expect=[-3, 5])
    nodes.add("HammingWindow", 9, periodic=0, expect=np.float32(np.hamming(9)))
    nodes.add("Mod", floats(-7, 7, 1), floats(3, -3, -np.inf), expect=floats(2, -2, -np.inf))
    image = np.arange(8).reshape(1, 2, 2, 2)
    nodes.add("SpaceToDepth", image, blocksize=2, mode="CRD", expect=image.reshape(1, 8, 1, 1))
    nodes.check(tmp_path, atol=1e-7)


def round_trip(values, to, folder, **attributes):
    nodes = Nodes().add("Cast", values, to=to, **attributes)
    model = nodes.model()
    model.graph.node.append(helper.make_node("Cast", ["Cast_0_0"], ["y"], to=TensorProto.FLOAT))
    model.graph.output[0].name = "y"
    return run_model(model, nodes.feeds, folder)["y"]


def test_a_cast_to_fp16_and_back_is_kept(tmp_path):
    assert round_trip(floats(1e-12, 123456.7), TensorProto.FLOAT16, tmp_path).tolist() == [0, np.inf]


def test_a_cast_to_bf16_rounds_and_keeps_nan(tmp_path):
    values = np.append(floats(3.14), np.uint32(0x7F800001).view(np.float32))
    np.testing.assert_array_equal(round_trip(values, TensorProto.BFLOAT16, tmp_path), [3.140625, np.nan])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("saturate", "expected"), [(1, [448, 448, 448, -448]), (0, [448, 448, np.nan, np.nan])])
def test_a_cast_to_fp8_saturates_on_request(dtype, saturate, expected, tmp_path):
    values = np.array([448, 464, 465, -1000], dtype)
    np.testing.assert_array_equal(round_trip(values, TensorProto.FLOAT8E4M3FN, tmp_path, saturate=saturate), expected)


def test_a_cast_from_float64_rounds_once(tmp_path):
    assert round_trip(np.array([1 + 2**-11 + 2**-40]), TensorProto.FLOAT16, tmp_path) == [1 + 2**-10]


def test_fp16_overflows_between_nodes_but_sums_in_float32(tmp_path):
    model = parse_model("""g (float16[1] x, float16[4096] v) => (float16[1] y, float16[1] s) {
        square = Mul(x, x)
        y = Div(square, x)
        s = ReduceSum(v)
    }""")
    outputs = run_model(model, {"x": np.float16([300]), "v": ones(4096, dtype=np.float16)}, tmp_path)
    assert (outputs["y"], outputs["s"]) == (np.inf, 4096)


def test_a_bf16_matmul_sums_in_float32(tmp_path):
    model = parse_model("g (bfloat16[1,256] a, bfloat16[256,1] b) => (bfloat16[1,1] y) { y = MatMul(a, b) }")
    feeds = {"a": ones(1, 256, dtype=ml_dtypes.bfloat16), "b": ones(256, 1, dtype=ml_dtypes.bfloat16)}
    assert run_model(model, feeds, tmp_path)["y"] == 256


def test_a_range_keeps_its_length_in_bf16(tmp_path):
    model = parse_model("g (float n) => (float[N] y) <float zero = {0}, float one = {1}> { y = Range(zero, n, one) }")
    positions = run_model(model, {"n": np.float32(1291)}, tmp_path, "--precision", "bf16")["y"]
    np.testing.assert_array_equal(positions, np.arange(1291.0).astype(ml_dtypes.bfloat16).astype(np.float32))


NOISE = """g (float[20000] x) => (float[20000] {0}, float[20000] {1}, float[20000] u, float[20000] b, int32[1,20000] m)
    <float[1,2] logits = {{0, 1.0986123}}> {{
    {0} = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
    {1} = RandomNormalLike<mean = 1.0, scale = 2.0>(x)
    u = RandomUniform<shape = [20000], low = 2.0, high = 4.0>()
    b = Bernoulli(x)
    m = Multinomial<sample_size = 20000>(logits)
}}"""


def test_random_nodes_differ_from_each_other_but_not_between_runs(tmp_path):
    feeds = {"x": 0.25 * ones(20000)}
    first = run_model(parse_model(NOISE.format("p", "q")), feeds, tmp_path)
    renamed = run_model(parse_model(NOISE.format("r", "s")), feeds, tmp_path, "--threads", 1)
    np.testing.assert_array_equal([first["p"], first["q"]], [renamed["r"], renamed["s"]])
    assert abs(np.corrcoef(first["p"], first["q"])[0, 1]) < 0.03
    assert [first[name].mean() for name in "pubm"] == pytest.approx([1, 3, 0.25, 0.75], abs=0.04)
    assert first["p"].std() == pytest.approx(2, abs=0.04)
    assert 2 <= first["u"].min() < first["u"].max() <= 4


LOOP = """g (int64 trips, float[2] x, float limit) => (float[2] last, float[N,2] steps) <bool go = {1}> {
    factor = Sqrt(limit)
    last, steps = Loop(trips, go, x) <body = b (int64 i, bool c, float[2] v) => (bool more, float[2] w, float[2] s) {
        k = Cast<to = 1>(i)
        early = Less(k, factor)
        w = If(early) <then_branch = t () => (float[2] a) { a = Add(v, k) },
                       else_branch = e () => (float[2] m) { m = Mul(v, factor) }>
        top = ReduceMax<keepdims = 0>(w)
        more = Less(top, limit)
        s = Neg(w)
    }>
}"""


@pytest.mark.parametrize("trips", [0, 1, 5, INT64_MAX])
def test_a_loop_with_a_branch_matches_onnxruntime(trips, tmp_path):
    feeds = {"trips": np.array(trips), "x": floats(1, 2), "limit": np.array(400, np.float32)}
    np.testing.assert_equal(
        run_model(parse_model(LOOP), feeds, tmp_path), onnxruntime_outputs(parse_model(LOOP), feeds)
    )


def test_a_scan_follows_its_axes_and_directions(tmp_path):
    model = parse_model("""g (float[2,3] start, float[2,4,3] x) => (float[2,3] last, float[2,3,4] y) {
        last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2,3] total, float[2,3] next) => (float[2,3] sum, float[2,3] out) {
                sum = Sub(next, total)
                out = Mul(sum, start)
            }>
    }""")
    rng = np.random.default_rng(0)
    feeds = {"start": random_tensor(rng, np.float32, (2, 3)), "x": random_tensor(rng, np.float32, (2, 4, 3))}
    np.testing.assert_equal(run_model(model, feeds, tmp_path), onnxruntime_outputs(model, feeds))


@pytest.mark.parametrize("condition", ['""', "go"])
def test_an_endless_loop_is_refused(condition, tmp_path):
    model = parse_model(f"""g (float x) => (float y) <bool go = {{1}}> {{
        y = Loop("", {condition}, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {{
            d = Identity(c)
            w = Identity(v)
        }}>
    }}""")
    assert "limit of 100000 iterations" in refusal(model, {"x": np.float32(1)}, tmp_path)


def test_nested_loops_share_the_limit(tmp_path):
    model = parse_model("""g (float x) => (float y) <int64 n = {50000}> {
        y = Loop(n, "", x) <body = outer (int64 i, bool c, float v) => (bool c, float w) {
            w = Loop(n, "", v) <body = inner (int64 j, bool d, float u) => (bool d, float t) { t = Neg(u) }>
        }>
    }""")
    assert "limit of 100000 iterations" in refusal(model, {"x": np.float32(1)}, tmp_path)


X = ones(2, 3)
MALFORMED = [
    ("Add", [X, ones(4)], {}, "[4]"),
    ("Add", [X, ones(3, dtype=np.int64)], {}, "different types"),
    ("Add", [X], {}, "input 1 is missing"),
    ("Div", [np.int32([1]), np.int32([0])], {}, "division by zero"),
    ("Mod", [np.uint64([1]), np.uint64([0])], {}, "division by zero"),
    ("Sqrt", [np.int32([4])], {}, "float type"),
    ("And", [X, X], {}, "boolean"),
    ("Where", [X, X, X], {}, "boolean"),
    ("BitwiseOr", [X, X], {}, "integer type"),
    ("Clip", [X, ones(3)], {}, "scalar"),
    ("Gelu", [X], {"approximate": "fast"}, "'fast'"),
    ("Softmax", [X], {"axis": 2}, "axis 2"),
    ("Cast", [X], {}, "'to'"),
    ("BitCast", [X], {"to": TensorProto.INT64}, "width"),
    ("Reshape", [X, [4, -1]], {}, "cannot reshape [2, 3] to [4, -1]"),
    ("Reshape", [X, [-1, -1]], {}, "cannot reshape"),
    ("Reshape", [X, [2**62, 4, -1]], {}, "too many"),
    ("Expand", [X, [2**40, 2**40, 1, 1]], {}, "too many"),
    ("ConstantOfShape", [[-1]], {}, "negative"),
    ("Tile", [X, [1, INT64_MAX]], {}, "overflows"),
    ("Squeeze", [X, [0]], {}, "cannot squeeze"),
    ("Unsqueeze", [X, [1, 1]], {}, "twice"),
    ("Transpose", [X], {"perm": [0]}, "permutation"),
    ("Concat", [X, ones(2, 4)], {"axis": 0}, "[2, 4]"),
    ("Split", [X, [1, INT64_MAX]], {"outputs": 2}, "cannot split"),
    ("Split", [X], {"axis": 1, "outputs": 2}, "cannot split"),
    ("Slice", [X, [0], [1], [0], [0]], {}, "step is 0"),
    ("Slice", [X, [0, 0], [1]], {}, "differ in length"),
    ("Pad", [X, [0, INT64_MAX, 0, 1]], {}, "overflows"),
    ("Pad", [X, [0, -4, 0, 0]], {}, "cannot pad"),
    ("Pad", [ones(0), [1, 1]], {"mode": "edge"}, "empty axis"),
    ("DepthToSpace", [ones(1, 6, 2, 2)], {"blocksize": 2}, "do not fit"),
    ("Range", [0, 5, 0], {}, "step is 0"),
    ("Range", [np.float32(0), np.float32(np.nan), np.float32(1)], {}, "finite"),
    ("Range", [INT64_MIN, INT64_MAX, 1], {}, "too large"),
    ("ReduceSum", [X, [5]], {}, "axis 5"),
    ("ArgMax", [ones(0, 2)], {}, "empty"),
    ("Gather", [X, np.array([2])], {}, "index 2"),
    ("GatherElements", [X, np.array([[-3]])], {}, "index -3"),
    ("GatherElements", [X, np.zeros((1, 4), np.int64)], {}, "do not fit"),
    ("GatherND", [X, np.array([[1, 3]])], {}, "index 3"),
    ("ScatterND", [X, np.array([[2]]), ones(1, 3)], {}, "index 2"),
    ("ScatterND", [X, np.array([[1]]), ones(1, 4)], {}, "updates"),
    ("TensorScatter", [ones(1, 4, 2), ones(1, 2, 2), np.array([3])], {}, "do not fit"),
    ("ReverseSequence", [X, np.array([1, 2, 3])], {}, "length of 3"),
    ("Compress", [X, ones(3, dtype=bool)], {"axis": 0}, "index 2"),
    ("TopK", [X, [4]], {"outputs": 2}, "cannot take 4"),
    ("OneHot", [np.array([0]), 0, floats(0, 1)], {}, "depth"),
    ("Det", [X], {}, "square"),
    ("DFT", [ones(1, 4, 3)], {}, "size 1 or 2"),
    ("STFT", [ones(1, 8, 1), 0, ones(4)], {}, "step of 0"),
    ("MelWeightMatrix", [8, 16, 8000, np.float32(0), np.float32(80000)], {}, "sample rate"),
    ("Dropout", [X, np.float32(0.5), np.True_], {}, "training"),
]


@pytest.mark.parametrize(("op", "inputs", "attributes", "cause"), MALFORMED, ids=[case[0] for case in MALFORMED])
def test_a_malformed_node_is_refused_by_name(op, inputs, attributes, cause, tmp_path):
    nodes = Nodes(26).add(op, *inputs, **attributes)
    message = refusal(nodes.model(), nodes.feeds, tmp_path)
    assert f"{op}_0" in message
    assert cause in message
