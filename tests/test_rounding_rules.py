"""Where an emulated precision rounds, held against the same arithmetic in NumPy."""

import ml_dtypes
import numpy as np
import pytest
from conftest import parse_model, run_model

RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((2, 4, 64), np.float32)


def r(x, dtype=ml_dtypes.bfloat16):
    return np.asarray(x, np.float32).astype(dtype).astype(np.float32)


def emulated(folder, body, *options, outputs="float[] y", **weights):
    model = parse_model(f"g (float[4,64] x) => ({outputs}) {{ {body} }}", **weights)
    return run_model(model, {"x": X}, folder, *(options or ("--precision", "bf16")))


CHAIN = "v = Transpose(w) [first] a = Mul(x, x) [second] b = Mul(a, v) [third] c = Add(b, x) y = Mul(c, b)"


@pytest.mark.parametrize(("name", "dtype"), [("bf16", ml_dtypes.bfloat16), ("fp16", np.float16)])
def test_inputs_weights_and_every_output_are_rounded(name, dtype, tmp_path):
    x, w = X.astype(dtype), W.astype(dtype)
    b = x * x * w
    actual = emulated(tmp_path, CHAIN, "--precision", name, w=W.T)["y"]
    np.testing.assert_array_equal(actual, ((b + x) * b).astype(np.float32))


def test_an_island_keeps_what_only_it_reads_and_rounds_what_leaves(tmp_path):
    x = r(X)
    b = x * x * W
    options = ["--precision", "bf16", "--keep-fp32", "second", "--keep-fp32", "third"]
    np.testing.assert_array_equal(emulated(tmp_path, CHAIN, *options, w=W.T)["y"], r(r(b + x) * r(b)))


@pytest.mark.parametrize("pattern", ["Mul", "layers.1", "/model/layers.1/norm", "layers.1.norm", "*1/n*", "M?l"])
def test_selectors_match_whole_parts(pattern, tmp_path):
    body = '["/model/layers.1/norm/square"] a = Mul(x, x) ["/model/layers.10/Neg"] y = Add(a, w)'
    actual = emulated(tmp_path, body, "--precision", "bf16", "--keep-fp32", pattern, w=W)["y"]
    np.testing.assert_array_equal(actual, r(r(X * X) + r(W)))


def test_a_cast_to_float32_is_overridden_unless_kept(tmp_path):
    body = "p = Cast<to=1>(i) a = Mul(p, f) b = Sub(a, p) y = Mul(x, b)"
    i, f = np.arange(3000, 3064), W[0]
    p = i.astype(np.float32)
    overridden = emulated(tmp_path, body, i=i, f=f)["y"]
    kept = emulated(tmp_path, body, "--precision", "bf16", "--keep-casts", i=i, f=f)["y"]
    np.testing.assert_array_equal(overridden, r(r(X) * r(r(r(p) * r(f)) - r(p))))
    np.testing.assert_array_equal(kept, r(r(X) * r(p * f - p)))


def test_floats_that_only_compute_a_shape_stay_exact(tmp_path):
    body = "n = Size(x) f = Cast<to=1>(n) g = Add(f, one) m = Cast<to=7>(g) s = Unsqueeze(m, at) y = ConstantOfShape(s)"
    assert emulated(tmp_path, body, one=np.float32(1), at=np.int64([0]))["y"].shape == (257,)


def test_floats_that_choose_an_index_are_rounded(tmp_path):
    body = "a = Add(x, big) i = ArgMax<axis=1, keepdims=0>(a) y = Gather(table, i)"
    actual = emulated(tmp_path, body, big=np.float32(512), table=np.arange(64, dtype=np.float32))["y"]
    np.testing.assert_array_equal(actual, r(r(X) + 512).argmax(1))
    assert (actual != X.argmax(1)).any()


def test_float64_and_integers_keep_their_types(tmp_path):
    body = "d = Cast<to=11>(x) y = Mul(d, w) k = Add(n, n)"
    actual = emulated(tmp_path, body, outputs="double[] y, int64[] k", w=W.astype(np.float64), n=np.int64([1001]))
    np.testing.assert_array_equal(actual["y"], r(X).astype(np.float64) * W)
    assert actual["k"].tolist() == [2002]


def test_subgraphs_are_rounded_too(tmp_path):
    branch = "g () => (float[] {0}) {{ s{0} = Mul(x, w) {0} = Add(s{0}, x) }}"
    body = f"y = If<then_branch = {branch.format('a')}, else_branch = {branch.format('b')}>(c)"
    np.testing.assert_array_equal(emulated(tmp_path, body, w=W, c=np.bool_(True))["y"], r(r(r(X) * r(W)) + r(X)))


def test_a_linear_layer_in_a_subgraph_may_have_its_weight_outside(tmp_path):
    branch = "g () => (float[] {0}) {{ {0} = MatMul(x, w) }}"
    body = f"y = If<then_branch = {branch.format('a')}, else_branch = {branch.format('b')}>(c)"
    w = np.eye(X.shape[-1], dtype=np.float32) * np.float32(1.1)
    actual = emulated(tmp_path, body, "--precision", "bf16", "--linear-only", w=w, c=np.bool_(True))["y"]
    np.testing.assert_array_equal(actual, r(X) @ r(w))


def test_declared_types_round_as_written(tmp_path):
    body = "h = Cast<to=10>(x) a = Mul(h, w) b = Add(a, h) y = Cast<to=1>(b)"
    x, w = X.astype(np.float16), W.astype(np.float16)
    np.testing.assert_array_equal(emulated(tmp_path, body, "--threads", 1, w=w)["y"], x * w + x)


def test_a_size_stays_exact_through_a_comparison_and_as_data(tmp_path):
    size = "n = Size(x) f = Cast<to=1>(n) g = Add(f, one) l = Less(g, cap) h = Where(l, g, cap) y = Cast<to=7>(h)"
    assert emulated(tmp_path, size, outputs="int64[] y", one=np.float32(1), cap=np.float32(999))["y"] == 257


def test_an_index_and_its_fraction_come_from_the_same_rounded_value(tmp_path):
    body = "q = Mul(x, k) i = Cast<to=7>(q) a = Gather(table, i) y = Sub(q, a)"
    q, table = r(r(X) * 30), np.roll(np.arange(-128, 128, dtype=np.float32), 128)
    np.testing.assert_array_equal(emulated(tmp_path, body, k=np.float32(30), table=table)["y"], r(q - np.trunc(q)))


def test_an_island_in_a_subgraph_reads_outer_tensors_exact(tmp_path):
    branch = "g () => (float[] {0}) {{ {0} = Mul(x, w) }}"
    body = f"y = If<then_branch = {branch.format('a')}, else_branch = {branch.format('b')}>(c)"
    actual = emulated(tmp_path, body, "--precision", "bf16", "--keep-fp32", "Mul", w=W, c=np.bool_(True))["y"]
    np.testing.assert_array_equal(actual, r(X * W))
