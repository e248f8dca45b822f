import json
import os

import numpy as np
import onnx
import pytest
from conftest import DIT, SHARED, needs_shared, parse_model, pdiff, run_model, sqnr_db
from onnx.reference import ReferenceEvaluator
from rewriting import floats, ints, numbers, rewrite, save, stored_inputs

LOWEST = np.finfo(np.float32).min
CONSTANTS = {
    **ints(i0=0, i1=1, v0=[0], v1=[1], v2=[2], v4=[4], last=[-1], end=[2**62]),
    **numbers(zero=0, half=0.5, one=1, two=2, three=3, eps=1e-5, minus_half=-0.5, lowest=LOWEST),
    **numbers(root2=np.sqrt(2), by_root2=np.sqrt(0.5), slope=np.sqrt(2 / np.pi), cubic=0.044715),
    "w": np.linspace(0.5, 2, 8, dtype=np.float32),
}


def model_of(body, inputs="float[B, T, 8] x", outputs="float[B, T, 8] y", opset=18, **weights):
    return parse_model(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **CONSTANTS, **weights)


def optimize(model, folder, *args, **options):
    return rewrite("optimize", model, folder, *args, **options)


def samples_for(model, rng):
    """Floats for every input, with the free sizes all 1 and then all different."""
    for sizes in ({}, {"B": 2, "T": 5, "S": 7}):
        shapes = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
        yield {k: floats(rng, *(d.dim_value or sizes.get(d.dim_param, 1) for d in dims)) for k, dims in shapes.items()}


def assert_becomes(model, ops, folder, rng, *args):
    result = optimize(model, folder, *args)
    assert sorted(result.ops.elements()) == sorted(ops.split())
    result.assert_same(*samples_for(model, rng))
    return result


MEAN = "m = ReduceMean(s, last)  e = Add(m, eps)"
CENTER = f"c = ReduceMean(x, last)  d = Sub(x, c)  s = Pow(d, two) {MEAN} r = Sqrt(e)"
CUBIC = "k = Mul(cubic, c)  s = Add(x, k)  a = Mul(s, slope)  t = Tanh(a)  g = Add(one, t)"
FUSED = {
    "RMSNormalization": [
        f"s = Pow(x, two) {MEAN} r = Sqrt(e)  n = Div(x, r)  y = Mul(w, n)",
        f"s = Mul(x, x) {MEAN} r = Sqrt(e)  i = Reciprocal(r)  n = Mul(i, x)  y = Mul(n, w)",
        f"s = Pow(x, two) {MEAN} i = Pow(e, minus_half)  y = Mul(x, i)",
        f"s = Pow(x, two) {MEAN} i = Reciprocal(e)  r = Sqrt(i)  y = Mul(x, r)",
    ],
    "LayerNormalization": [
        f"{CENTER} n = Div(d, r)  z = Mul(n, w)  y = Add(z, w)",
        f"{CENTER} again = Sub(x, c)  y = Div(again, r)",
    ],
    "Gelu": [
        "a = Div(x, root2)  t = Erf(a)  g = Add(t, one)  p = Mul(x, g)  y = Mul(p, half)",
        "a = Mul(x, by_root2)  t = Erf(a)  g = Add(t, one)  h = Mul(half, x)  y = Mul(h, g)",
        "a = Div(x, root2)  t = Erf(a)  h = Mul(t, half)  g = Add(h, half)  y = Mul(g, x)",
        f"c = Pow(x, three) {CUBIC} h = Mul(g, half)  y = Mul(x, h)",
        f"q = Mul(x, x)  c = Mul(q, x) {CUBIC} p = Mul(x, g)  y = Div(p, two)",
        "k = Mul(x, cubic)  q = Mul(k, x)  s = Add(q, one)  u = Mul(x, slope)  a = Mul(u, s)  t = Tanh(a)"
        " g = Add(t, one)  h = Mul(x, half)  y = Mul(h, g)",
    ],
    "Softmax": ["m = ReduceMax(x, v1)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, v1)  y = Div(e, s)"],
}


@pytest.mark.parametrize(("op", "body"), [(op, body) for op, bodies in FUSED.items() for body in bodies])
def test_each_form_fuses_to_one_operator(op, body, tmp_path, rng):
    assert_becomes(model_of(body), op, tmp_path, rng)


def test_adaptive_scale_and_shift_fuse_but_a_residual_does_not(tmp_path, rng):
    inputs = "float[B, T, 8] x, float[B, 1, 8] scale, float[B, 1, 8] shift"
    body = f"{CENTER} n = Div(d, r)  z = Mul(n, scale)"
    assert_becomes(model_of(body + " y = Add(z, shift)", inputs), "LayerNormalization", tmp_path, rng)
    assert_becomes(model_of(body + " y = Add(z, x)", inputs), "LayerNormalization Add", tmp_path, rng)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a = Div(x, rough)  t = Erf(a)  g = Add(t, one)  p = Mul(x, g)  y = Mul(p, half)", "constants differ"),
        ("s = Pow(x, two)  m = ReduceMean(s, v1)  e = Add(m, eps)  r = Sqrt(e)  y = Div(x, r)", "last axes"),
        (f"s = Pow(x, two) {MEAN} h = Cast<to=10>(e)  b = Cast<to=1>(h)  r = Sqrt(b)  y = Div(x, r)", "rounds inside"),
        ("h = Cast<to=10>(x)  y = Cast<to=1>(h)", "round trip"),
        ("h = Cast<to=10>(w)  b = Cast<to=1>(h)  y = Mul(x, b)", "round trip"),
    ],
)
def test_a_near_match_is_refused_with_its_reason(body, reason, tmp_path, rng):
    model = model_of(body, **numbers(rough=1.4142))
    result = assert_becomes(model, " ".join(node.op_type for node in model.graph.node), tmp_path, rng)
    assert reason in result.refusals


def test_the_opset_is_raised_only_as_needed_and_allowed(tmp_path):
    model = model_of(FUSED["RMSNormalization"][0].replace("y =", "u =") + " z = Gelu(u)  y = Relu(z)", opset=20)
    assert optimize(model, tmp_path).model.opset_import[0].version == 23
    capped = optimize(model, tmp_path, "--opset", 22)
    assert capped.model.opset_import[0].version == 20
    assert "needs opset 23" in capped.refusals


def test_old_nodes_keep_their_meaning_at_the_raised_opset(tmp_path, rng):
    body = """s = Pow(x, two)  m = ReduceMean<axes=[-1]>(s)  r = Sqrt(m)  n = Div(x, r)
        c = Clip<min=-0.5>(n)  p = Pad<pads=[0, 0, 1, 0, 0, 1], value=2.0>(c)  f = Softmax(p)
        cut = Slice<starts=[1], ends=[9], axes=[2]>(f)  a, b = Split<axis=2>(cut)  top, i = TopK<k=1>(a)
        sum = ReduceSum<axes=[2], keepdims=0>(b)  u = Unsqueeze<axes=[2]>(sum)  v = Add(top, u)  y = Mul(v, cut)"""
    model = model_of(body, opset=9)
    result = optimize(model, tmp_path)
    assert result.ops["RMSNormalization"] == 1
    result.assert_same(*samples_for(model, rng))


QKV = "float[B, 2, T, 8] q, float[B, 2, S, 8] k, float[B, 2, S, 8] v"
SCORES = "kt = Transpose<perm=[0, 1, 3, 2]>(k)  raw = MatMul(q, kt)  s = Div(raw, three)"
ATTEND = "p = Softmax<axis=-1>(z)  y = MatMul(p, v)"


@pytest.mark.parametrize("shape", ["B, 1, 1, S", "B, 2, T, S", "T, S", "2, T, S", "S", "1, 1, T, 1"])
@pytest.mark.parametrize(
    "masking",
    [
        "z = Add(m, s)",
        "c = Less(m, zero)  h = Where(c, lowest, zero)  z = Add(s, h)",
        "c = Less(m, zero)  z = Where(c, lowest, s)",
    ],
)
def test_attention_fuses_with_any_mask_even_one_that_hides_whole_rows(shape, masking, tmp_path, rng):
    model = model_of(f"{SCORES} {masking} {ATTEND}", f"{QKV}, float[{shape}] m", "float[B, 2, T, 8] y")
    result = optimize(model, tmp_path)
    assert (result.ops["Attention"], result.ops["MatMul"]) == (1, 0)
    hidden = [{**feeds, "m": -np.abs(feeds["m"])} for feeds in samples_for(model, rng)]
    result.assert_same(*samples_for(model, rng), *hidden)


def test_attention_without_heads_fuses(tmp_path, rng):
    body = f"kt = Transpose<perm=[0, 2, 1]>(v)  s = MatMul(x, kt)  z = Add(s, m) {ATTEND}"
    assert_becomes(
        model_of(body, "float[B, T, 8] x, float[B, S, 8] v, float[B, T, S] m"), "Mul Unsqueeze Attention", tmp_path, rng
    )


@pytest.mark.parametrize(
    ("body", "inputs", "outputs", "reason"),
    [
        ("z = Identity(s)", QKV, ", float[B, 2, T, S] p", "read elsewhere"),
        ("z = Identity(s)", QKV.replace("[B, 2, S", "[1, 2, S"), "", "batch sizes"),
        ("c = Less(raw, zero)  z = Where(c, two, s)", QKV, "", "moderate"),
        ("u = Add(s, m)  z = Mul(u, two)", QKV + ", float[T, S] m", "", "after its mask"),
    ],
)
def test_attention_that_the_operator_cannot_express_stays(body, inputs, outputs, reason, tmp_path, rng):
    model = model_of(f"{SCORES} {body} {ATTEND}", inputs, "float[B, 2, T, 8] y" + outputs)
    result = optimize(model, tmp_path)
    assert reason in result.refusals
    result.assert_same(*samples_for(model, rng))


HALVES = "a, b = Split<axis=-1, num_outputs=2>(x)"
EVEN_ODD = "a = Slice(x, v0, end, last, v2)  b = Slice(x, v1, end, last, v2)"
TURN = "n = Neg(b)  turned = Concat<axis=-1>(n, a)  u = Mul(x, cos)  t = Mul(sin, turned)  y = Add(t, u)"
BY_PAIRS = "ac = Mul(a, c)  bs = Mul(b, s)  as = Mul(s, a)  bc = Mul(b, c)  re = Sub(ac, bs)  im = Add(as, bc)"
ROTATIONS = [
    f"{HALVES} cos = Concat<axis=-1>(c, c)  sin = Concat<axis=-1>(s, s) {TURN}",
    f"{HALVES} {BY_PAIRS} y = Concat<axis=-1>(re, im)",
    f"""{EVEN_ODD} {BY_PAIRS} r = Unsqueeze(re, last)  i = Unsqueeze(im, last)  both = Concat<axis=-1>(r, i)
        shape = Shape(x)  y = Reshape(both, shape)""",
]


@pytest.mark.parametrize("body", ROTATIONS)
@pytest.mark.parametrize(
    ("x", "table"),
    [("B, 3, T", "T"), ("B, 3, T", "B, 1, T"), ("B, T, 3", "1, T, 1"), ("B, T", "T"), ("B, 2, 3, T", "1, T")],
)
def test_rotations_fuse_in_every_layout(body, x, table, tmp_path, rng):
    model = model_of(body, f"float[{x}, 8] x, float[{table}, 4] c, float[{table}, 4] s", f"float[{x}, 8] y")
    result = optimize(model, tmp_path)
    assert (result.ops["RotaryEmbedding"], result.ops["Mul"]) == (1, 0)
    result.assert_same(*samples_for(model, rng))


def test_tables_whose_halves_may_differ_are_not_fused(tmp_path, rng):
    model = model_of(f"{HALVES} {TURN}", "float[B, T, 8] x, float[T, 8] cos, float[T, 8] sin")
    assert "same angle" in assert_becomes(model, "Split Neg Concat Mul Mul Add", tmp_path, rng).refusals


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("a = Transpose<perm=[1, 2, 0]>(x)  b = Transpose<perm=[2, 0, 1]>(a)  y = Relu(b)", "Relu"),
        ("a = Cast<to=11>(x)  b = Cast<to=1>(a)  c = Mul(b, one)  dead = Exp(c)  y = Relu(c)", "Relu"),
        ("a = Add(x, w)  b = Add(w, x)  y = Mul(a, b)", "Add Mul"),
        ("a = Mul(x, one)  y = Add(a, zero)", "Identity"),
        ("a = MatMul(x, matrix)  b = Mul(w, a)  y = Div(b, three)", "MatMul"),
        ("a = MatMul(x, matrix)  b = Mul(a, w)  c = MatMul(x, matrix)  y = Add(b, c)", "MatMul MatMul Add"),
        ("s = Shape(x)  a = Unsqueeze(x, v0)  b = Relu(a)  y = Reshape(b, s)", "Shape Unsqueeze Relu Reshape"),
        (
            """n = Shape<start=2>(x)  wide = Greater(n, v4)  z = If(wide) <
            then_branch = t () => (float[B, T, 8] a) { a = Relu(x) },
            else_branch = e () => (float[B, T, 8] b) { b = Neg(x) }>  s = Shape(z)  y = Reshape(z, s)""",
            "Relu",
        ),
    ],
)
def test_simplifications(body, ops, tmp_path, rng):
    model = model_of(body, matrix=floats(rng, 8, 8))
    result = optimize(model, tmp_path)
    assert sum(result.ops.values()) <= len(ops.split())
    result.assert_same(*samples_for(model, rng))


def test_twins_of_a_layer_that_took_a_bias_stay_apart(tmp_path, rng):
    body = "a = Gemm(x, matrix)  b = Add(a, w)  r = Relu(x)  s = Identity(x)  c = Gemm(s, matrix)  y = Mul(b, c)"
    model = model_of(body, "float[B, 8] x", "float[B, 8] y", matrix=floats(rng, 8, 8))
    optimize(model, tmp_path).assert_same(*samples_for(model, rng))


@pytest.mark.parametrize(
    ("layer", "weight", "shape"),
    [("Conv<group=2>(x, k, w)", (8, 4, 1), "B, 8, T"), ("ConvTranspose(x, k)", (8, 8, 1), "B, 8, T")]
    + [("Gemm<transB=1, alpha=2.0>(x, k, w)", (8, 8), "B, 8"), ("MatMul(x, k)", (8, 8), "B, 8")],
)
def test_batch_normalization_folds_into_weights(layer, weight, shape, tmp_path, rng):
    weights = {"k": floats(rng, *weight), "shift": floats(rng, 8), "mean": floats(rng, 8)}
    model = model_of(
        f"a = {layer}  y = BatchNormalization(a, w, shift, mean, w)",
        f"float[{shape}] x",
        f"float[{shape}] y",
        **weights,
    )
    assert_becomes(model, model.graph.node[0].op_type.replace("MatMul", "Gemm"), tmp_path, rng)


def test_random_nodes_quantizers_and_large_constants_stay(tmp_path):
    body = """a = RandomNormal<shape=[8]>()  b = RandomNormal<shape=[8]>()  q = QuantizeLinear(w, half)
        d = DequantizeLinear(q, half)  e = Neg(d)  big = Expand(w, size)  y = Sum(a, b, e, big, x)"""
    model = model_of(body, "float[1, 4096, 8] x", "float[1, 4096, 8] y", **ints(size=[1, 4096, 8]))
    assert len(optimize(model, tmp_path).model.graph.node) == len(model.graph.node)


def test_a_subgraph_is_optimized_and_keeps_what_it_captures(tmp_path, rng):
    inner = FUSED["Gelu"][0].replace("x", "same").replace("y =", "out =")
    body = f"""same = Identity(x)  total = ReduceSum<keepdims=0>(x)  flag = Less(total, zero)  y = If(flag) <
        then_branch = t () => (float[B, T, 8] out) {{ {inner} }},
        else_branch = e () => (float[B, T, 8] kept) {{ kept = Mul(same, one) }}>"""
    result = optimize(model_of(body), tmp_path)
    assert result.report["fused"] == {"Gelu": 1}
    x = floats(rng, 2, 3, 8)
    result.assert_same({"x": x}, {"x": -x})


MERGED = """h = Neg(x)  y = If(cached) <
    then_branch = t () => (float[B, T, 8] y) { [step] late = Mul(h, w)  y = Exp(late) },
    else_branch = e () => (float[B, T, 8] y) {
        [step] late = Add(h, w)  [sum] total = ReduceSum<keepdims=0>(late)  flag = Less(total, zero)  y = If(flag) <
            then_branch = a () => (float[B, T, 8] p) { p = Sin(late) },
            else_branch = b () => (float[B, T, 8] q) { q = Cos(late) }> }>
    late = Abs(y)  z = Add(late, x)"""


@pytest.mark.parametrize("cached", [0, 1])
def test_freezing_an_input_leaves_one_branch_with_its_names(cached, tmp_path, rng):
    model = model_of(MERGED, "float[B, T, 8] x, bool[1] cached", "float[B, T, 8] z")
    result = optimize(model, tmp_path, "--freeze", f"cached={cached}", "--verify")
    assert [value.name for value in result.model.graph.input] == ["x"]
    nodes = {node.name: node for node in result.model.graph.node}
    assert nodes["step"].op_type == ("Mul" if cached else "Add")
    assert cached or nodes["sum"].output == ["total"]
    for x in (floats(rng, 2, 3, 8) + 9, floats(rng, 2, 3, 8) - 9):
        expected = ReferenceEvaluator(model).run(None, {"x": x, "cached": np.array([cached], bool)})[0]
        assert sqnr_db(expected, result.run({"x": x})[0]) > 110


@pytest.mark.parametrize(
    ("frozen", "message"), [("cache=1", "no input"), ("cached=2", "cannot hold"), ("x=0", "with --dim")]
)
def test_what_cannot_be_frozen_is_refused(frozen, message, tmp_path):
    source = save(model_of(MERGED, "float[B, T, 8] x, bool[1] cached", "float[B, T, 8] z"), tmp_path)
    assert message in pdiff("optimize", source, "-o", tmp_path / "out.onnx", "--freeze", frozen, status=2).stderr


def is_valid(model, feeds):
    """onnxruntime accepts a -1 beside an empty axis, which ONNX leaves undefined."""
    try:
        ReferenceEvaluator(model).run(None, feeds)
    except (ValueError, TypeError):
        return False
    return True


class RandomGraph:
    """Chains of layout operators whose arguments are computed from shapes, as exporters write them."""

    def __init__(self, rng):
        self.rng, self.lines, self.constants = rng, [], {}

    def add(self, text):
        self.lines.append(f"t{len(self.lines)} = {text}")
        return f"t{len(self.lines) - 1}"

    def ints(self, *values):
        self.constants[name := f"c{len(self.constants)}"] = np.array(values, np.int64)
        return name

    def dim(self, x, axis):
        return self.add(f"Gather({self.add(f'Shape({x})')}, {self.ints(axis)})")

    def bound(self, x, rank):
        size, number = self.dim(x, self.rng.integers(rank)), self.ints(self.rng.integers(1, 4))
        forms = [f"Neg({size})", f"Div({size}, {number})", f"Sub({size}, {number})", f"Min({size}, {number})"]
        forms += [f"Identity({name})" for name in (size, number, self.ints(2**62))] + [f"Neg({number})"]
        return self.add(self.rng.choice(forms))

    def step(self, x, rank):
        rng, axis = self.rng, self.rng.integers(rank)
        match rng.integers(8):
            case 0:
                return self.add(f"Transpose<perm={rng.permutation(rank).tolist()}>({x})"), rank
            case 1 if rank < 5:
                return self.add(f"Unsqueeze({x}, {self.ints(axis)})"), rank + 1
            case 2:
                start = self.bound(x, rank) if rng.integers(2) else self.ints(0)
                end = self.bound(x, rank) if rng.integers(2) else self.ints(2**62)
                step = self.ints(rng.choice([1, 1, 2]))
                return self.add(f"Slice({x}, {start}, {end}, {self.ints(axis)}, {step})"), rank
            case 3:
                sizes = [self.dim(x, a) for a in rng.permutation(rank)]
                if rng.integers(2):
                    sizes[axis] = self.ints(-1)
                return self.add(
                    f"Reshape<allowzero=1>({x}, {self.add(f'Concat<axis=0>({chr(44).join(sizes)})')})"
                ), rank
            case 4:
                return self.add(f"Concat<axis={axis}>({x}, {self.add(f'Neg({x})')})"), rank
            case 5:
                return self.add(f"Flatten<axis={axis}>({x})"), 2
            case 6:
                return self.add(f"Mul({x}, {self.add(f'CastLike({self.bound(x, rank)}, {x})')})"), rank
            case _:
                return self.add(f"Expand({x}, {self.add(f'Shape({x})')})"), rank


@pytest.mark.parametrize("rng", range(int(os.environ.get("PDIFF_RANDOM_GRAPHS", 30))), indirect=True)
def test_random_shape_arithmetic_holds_at_every_size(tmp_path, rng):
    graph, x, rank = RandomGraph(rng), "x", 3
    for _ in range(6):
        x, rank = graph.step(x, rank)
    outputs = f"float[{', '.join('?' * rank)}] {x}, int64[{rank}] {graph.add(f'Shape({x})')}"
    model = model_of(" ".join(graph.lines), "float[B, T, 4] x", outputs, **graph.constants)
    shapes = [(1, 1), (1, 4), (2, 3), (3, 2), (4, 4), (5, 7), (0, 3), (2, 0)]
    samples = [feeds for feeds in ({"x": floats(rng, *shape, 4)} for shape in shapes) if is_valid(model, feeds)]
    if not samples:
        pytest.skip("this graph runs at no size")
    optimize(model, tmp_path).assert_same(*samples)


def test_dims_become_static(tmp_path):
    result = optimize(DIT / "dit.onnx", tmp_path, "--dim", "L=32", "--verify")
    assert [d.dim_value for d in result.model.graph.output[0].type.tensor_type.shape.dim] == [1, 16, 32]
    assert not {"Shape", "Range"} & set(result.ops)
    assert result.report["verification"]["verdict"] == "pass"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--dim", "N=3"], "there are L"),
        (["--passes", "fold"], "unknown pass 'fold'"),
        (["--mask-value", "5"], "negative"),
    ],
)
def test_bad_options_write_nothing(args, message, tmp_path):
    assert message in pdiff("optimize", DIT / "dit.onnx", "-o", tmp_path / "out.onnx", *args, status=2).stderr
    assert not list(tmp_path.iterdir())


def test_names_and_metadata_are_kept_and_dot_files_escape_them(tmp_path):
    model = model_of(FUSED["Gelu"][0].replace("y =", "z =") + " y = Relu(z)")
    model.graph.node[-1].name, model.graph.node[-1].doc_string = 'a"];\\', "said"
    onnx.helper.set_model_props(model, {"licence": "MIT"})
    result = optimize(model, tmp_path, "--dump-dot", tmp_path / "dot").model
    assert result.metadata_props == model.metadata_props
    assert (result.graph.node[0].output, result.graph.node[1]) == (["z"], model.graph.node[-1])
    assert sorted(path.name for path in (tmp_path / "dot").iterdir()) == ["0-input.dot", "1-simplify.dot", "2-fuse.dot"]
    assert r'Relu\na\"];\\"]' in (tmp_path / "dot/2-fuse.dot").read_text()


MASKS = [
    "c = Less(m, zero)  h = Where(c, lowest, zero)  z = Add(s, h)",
    "c = Less(m, zero)  z = Where(c, lowest, s)",
    "c = Less(m, zero)  f = Cast<to=1>(c)  h = Mul(f, lowest)  z = Add(s, h)",
    "c = Less(m, zero)  f = Cast<to=1>(c)  h = Mul(f, billion)  z = Sub(s, h)",
    "n = Shape(m)  f = ConstantOfShape<value=float[1] {-1e30}>(n)  h = Trilu(f, i1)  z = Add(s, h)",
    "c = Less(m, zero)  h = Where(c, lowest, zero)  e = Equal(h, lowest)  z = Where(e, h, s)",
]


@pytest.mark.parametrize("masking", MASKS)
def test_a_clamped_mask_hides_the_same_scores(masking, tmp_path, rng):
    model = model_of(
        f"{SCORES} {masking} {ATTEND}", f"{QKV}, float[T, S] m", "float[B, 2, T, 8] y", **numbers(billion=1e9)
    )
    result = optimize(model, tmp_path, "--passes", "clamp-mask")
    stored = [
        *result.model.graph.initializer,
        *(a.t for n in result.model.graph.node for a in n.attribute if a.HasField("t")),
    ]
    assert max(np.abs(onnx.numpy_helper.to_array(t)).max() for t in stored) == 100
    feeds = list(samples_for(model, rng))[-1]
    feeds["m"][:, 0] = 1
    result.assert_same(feeds)
    assert "mask" not in json.dumps(optimize(model, tmp_path).report["rules"])


def test_verify_fails_where_a_mask_value_is_too_small(tmp_path):
    source = save(model_of(f"{SCORES} {MASKS[0]} {ATTEND}", f"{QKV}, float[T, S] m", "float[B, 2, T, 8] y"), tmp_path)
    args = ["optimize", source, "-o", tmp_path / "out.onnx", "--passes", "clamp-mask", "--verify", "--dim", "S=64"]
    assert "Verified" in pdiff(*args, "--precision", "fp16").stdout
    assert "DIFFERS" in pdiff(*args, "--mask-value=-2", status=1).stdout


ZOO = sorted(path.name for path in SHARED.glob("zoo/*") if not path.name.endswith(("16", "onnxscript")))


@needs_shared
@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_keeps_its_outputs(name, tmp_path):
    folder = SHARED / "zoo" / name
    result = optimize(folder / "model.onnx", tmp_path, check=not name.endswith("fused"))
    result.assert_same(*stored_inputs(folder), decibels=100)
    if name in ("sd3_ts17", "sd3_ts17_slim", "sd3_dyn23", "flux_ts17"):
        assert not {"ReduceMean", "Tanh", "Erf", "Softmax", "Neg"} & set(result.ops)


@needs_shared
def test_a_malformed_model_is_refused(tmp_path):
    source = SHARED / "zoo/resnet_dyn18_raw_onnxscript/model.onnx"
    assert "node_Conv_48" in pdiff("optimize", source, "-o", tmp_path / "out.onnx", status=2).stderr


def test_fused_rounding_is_that_of_the_fused_operators(tmp_path, rng):
    """With the inner nodes exact, a region rounds as the one operator for it does."""
    norm = FUSED["RMSNormalization"][0].replace("y =", "u =")
    gelu = "a = Div(u, root2)  t = Erf(a)  g = Add(t, one)  h = Mul(u, g)  y = Mul(h, half)"
    fused = optimize(model_of(f"{norm} {gelu}"), tmp_path)
    feeds = {"x": floats(rng, 4, 64, 8)}
    expected = run_model(fused.path, feeds, tmp_path, "--precision", "bf16")["y"]
    for rounding, agrees in [("fused", True), ("every", False)]:
        actual = run_model(fused.source, feeds, tmp_path, "--precision", "bf16", "--rounding", rounding)["y"]
        assert (np.mean(actual == expected) > 0.99) == agrees


@needs_shared
@pytest.mark.parametrize("name", ["llama_ts17", "flux_ts17", "gpt2_ts14"])
def test_fused_rounding_drifts_as_the_optimized_model_does(name, tmp_path):
    folder = SHARED / "zoo" / name
    feeds = stored_inputs(folder)[0]
    optimized = optimize(folder / "model.onnx", tmp_path, "--passes", "fuse").path
    options = ["--precision", "bf16", "--rounding", "fused"]  # for both, as SiLU has no operator
    expected = run_model(optimized, feeds, tmp_path, *options)
    actual = run_model(folder / "model.onnx", feeds, tmp_path, *options)
    assert all(sqnr_db(expected[output], actual[output]) > 60 for output in expected)
