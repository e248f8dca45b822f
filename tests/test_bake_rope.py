import shutil

import numpy as np
import onnx
import pytest
from conftest import DIT, SHARED, needs_shared, parse_model, pdiff, report, run_model, sqnr_db
from rewriting import floats, ints, numbers, onnxruntime_session, rewrite, save, stored_inputs

FREQUENCIES = (10000.0 ** -(np.arange(4) / 4)).astype(np.float32)
ROTATE = """
    cos = Cos(angle)  sin = Sin(angle)
    a, b = Split<axis=-1, num_outputs=2>(x)  minus_b = Neg(b)  turned = Concat<axis=-1>(minus_b, a)
    straight = Mul(x, cos)  across = Mul(turned, sin)  y = Add(straight, across)"""
COUNT = "shape = Shape(x)  n = Gather(shape, i1)  count = Range(i0, n, i1)  p = Cast<to=1>(count)"
OUTER = 'half = Einsum<equation="i,j->ij">(p, f)'
DOUBLE = "angle = Concat<axis=-1>(half, half)"


def rope_model(chain, inputs="", tail=ROTATE):
    """Rotates x by the `angle` that the chain forms."""
    return parse_model(
        f"g (float[B, T, 8] x {inputs}) => (float[B, T, 8] y) {{ {chain} {tail} }}",
        f=FREQUENCIES,
        g=FREQUENCIES**1.5,
        column=FREQUENCIES.reshape(1, 4, 1),
        **ints(i0=0, i1=1, i5=5, v0=[0], v1=[1], v2=[2], last=[-1], end=[2**62], ones=[1, 1], twice=[1, 1, 2]),
        **ints(flat=[0, 8]),
        **numbers(f0=0, f1=1, f3=3),
    )


def bake(model, folder, rows=2000, *args):
    return rewrite("bake-rope", model, folder, "--max-length", rows, *args)


def refusal(model, folder):
    result = pdiff("bake-rope", save(model, folder), "-o", folder / "out.onnx", "--max-length", 64, status=2)
    assert not (folder / "out.onnx").exists()
    return result.stderr


def tables(baked):
    return [onnx.numpy_helper.to_array(t) for t in baked.model.graph.initializer if t.name.startswith("rope_")]


COUNTED = {
    "einsum": f"{COUNT} {OUTER} {DOUBLE}",
    "mul": f"{COUNT} rows = Unsqueeze(p, v1)  half = Mul(rows, f) {DOUBLE}",
    "scaled positions": f'{COUNT} q = Div(p, f3)  half = Einsum<equation="j,i->ij">(f, q) {DOUBLE}',
    "float range": f"shape = Shape(x)  n = Gather(shape, i1)  m = Cast<to=1>(n)  p = Range(f0, m, f1) {OUTER} {DOUBLE}",
    "float64": f"""{COUNT} wide = Cast<to=11>(p)  rows = Unsqueeze(wide, v1)  h = Cast<to=11>(f)
        product = Mul(rows, h)  half = Cast<to=1>(product) {DOUBLE}""",
    "offset": f"""shape = Shape(x)  n = Gather(shape, i1)  m = Add(n, i5)  count = Range(i5, m, i1)
        p = Cast<to=1>(count) {OUTER} {DOUBLE}""",
    "batched matmul": f"""{COUNT} batch = Shape<end=1>(x)  target = Concat<axis=0>(batch, ones)
        each = Expand(column, target)  row = Unsqueeze(p, v0)  product = MatMul(each, row)
        half = Transpose<perm=[0, 2, 1]>(product) {DOUBLE}""",
    "interleaved": f"""{COUNT} {OUTER} pairs = Unsqueeze(half, v2)  tiled = Tile(pairs, twice)
        angle = Reshape(tiled, flat)""",
    "tail of a longer table": f"""shape = Shape(x)  n = Gather(shape, i1)  m = Add(n, i5)  count = Range(i0, m, i1)
        p = Cast<to=1>(count) {OUTER} all = Concat<axis=-1>(half, half)
        length = Unsqueeze(n, v0)  start = Neg(length)  angle = Slice(all, start, end, v0)""",
    "shape readers": f"""{COUNT} {OUTER} rows = Shape<end=1>(half)  also = Shape(p)  size = Max(rows, also)
        all = Concat<axis=-1>(half, half)  angle = Slice(all, v0, size, v0)""",
    "two axes": f"""{COUNT} {OUTER} late = Add(count, i5)  q = Cast<to=1>(late)
        other = Einsum<equation="i,j->ij">(q, g)  angle = Concat<axis=-1>(half, other)""",
}


@pytest.mark.parametrize("chain", COUNTED)
def test_counted_positions_bake_in_every_form(chain, tmp_path, rng):
    baked = bake(rope_model(COUNTED[chain]), tmp_path)
    assert not {"Sin", "Cos", "Einsum", "MatMul"} & set(baked.ops)
    assert not any(node.op_type == "Cast" and node.attribute[0].i == 1 for node in baked.model.graph.node)
    baked.assert_same(*({"x": floats(rng, b, t, 8)} for b, t in [(1, 1), (2, 7), (3, 1900)]))


def test_the_table_is_the_float64_function_of_the_float32_angle(tmp_path):
    angle = np.tile(np.arange(4096, dtype=np.float32)[:, None] * FREQUENCIES, 2).astype(np.float64)
    cos, sin = tables(bake(rope_model(COUNTED["einsum"]), tmp_path, 4096))
    np.testing.assert_array_equal(cos, np.cos(angle).astype(np.float32))
    np.testing.assert_array_equal(sin, np.sin(angle).astype(np.float32))


GIVEN = "p = Cast<to=1>(ids)  rows = Unsqueeze(p, last)  half = Mul(rows, f) " + DOUBLE


@pytest.mark.parametrize("type_name", ["int64", "int32"])
def test_positions_from_an_input_are_gathered(type_name, tmp_path, rng):
    baked = bake(rope_model(GIVEN, f", {type_name}[B, T] ids"), tmp_path)
    baked.assert_same({"x": floats(rng, 2, 9, 8), "ids": rng.integers(0, 2000, (2, 9)).astype(type_name)})
    for beyond in (2000, -1):
        feeds = {"x": floats(rng, 1, 1, 8), "ids": np.full((1, 1), beyond, type_name)}
        with pytest.raises(Exception, match="max_length_2000"):
            baked.run(feeds)
        with pytest.raises(AssertionError, match="max_length_2000"):
            run_model(baked.path, feeds, tmp_path)


def test_a_column_of_cast_positions_is_gathered(tmp_path, rng):
    chain = f"all = Cast<to=1>(ids)  p = Gather<axis=1>(all, i1) {OUTER} {DOUBLE}"
    baked = bake(rope_model(chain, ", int64[T, 3] ids"), tmp_path)
    assert "Cast" not in baked.ops
    baked.assert_same({"x": floats(rng, 2, 9, 8), "ids": rng.integers(0, 2000, (9, 3))})


@pytest.mark.parametrize("rows", [1, 16])
def test_running_past_the_table_names_the_limit(rows, tmp_path, rng):
    """One row would broadcast over any length."""
    baked = bake(rope_model(COUNTED["einsum"]), tmp_path, rows)
    optimized = rewrite("optimize", baked.path, tmp_path)
    for result in (baked, optimized):
        result.assert_same({"x": floats(rng, 2, rows, 8)})
        with pytest.raises(Exception, match=f"max_length_{rows}"):
            result.run({"x": floats(rng, 2, rows + 1, 8)})
        assert f"max_length_{rows}" in pdiff("run", result.path, "--dim", f"T={rows + 1}", status=2).stderr


def test_two_bases_get_two_pairs_and_a_scale_stays(tmp_path, rng):
    tail = f"""{ROTATE.replace("y =", "first =")}
        second = Einsum<equation="i,j->ij">(p, g)  whole = Concat<axis=-1>(second, second)
        c = Cos(whole)  s = Sin(whole)  again = Cos(angle)  scaled = Mul(c, f3)
        u = Mul(first, scaled)  v = Mul(turned, s)  w = Add(u, v)  y = Mul(w, again)"""
    baked = bake(rope_model(COUNTED["einsum"], tail=tail), tmp_path)
    assert len(tables(baked)) == 4
    baked.assert_same({"x": floats(rng, 2, 1500, 8)})


def test_a_lossy_round_trip_stays_in_the_table(tmp_path, rng):
    chain = f'{COUNT} narrow = Cast<to=16>(p)  q = Cast<to=1>(narrow)  half = Einsum<equation="i,j->ij">(q, f) {DOUBLE}'
    baked = bake(rope_model(chain), tmp_path, 4096)
    assert len(np.unique(tables(baked)[0], axis=0)) == 769
    assert "keep that rounding" in " ".join(baked.report["notes"])
    baked.assert_same({"x": floats(rng, 1, 4096, 8)})


def test_sites_in_a_branch_bake(tmp_path, rng):
    body = f"{COUNTED['einsum']} {ROTATE}".replace("y =", "rotated =")
    chain = f"""y = If(flag) <then_branch = t () => (float[B, T, 8] rotated) {{ {body} }},
                              else_branch = e () => (float[B, T, 8] kept) {{ kept = Identity(x) }}>"""
    baked = bake(rope_model(chain, ", bool flag", tail=""), tmp_path)
    assert "Cos" not in onnx.printer.to_text(baked.model.graph.node[0])
    baked.assert_same({"x": floats(rng, 2, 50, 8), "flag": np.array(True)})


def test_what_cannot_be_proved_is_refused(tmp_path):
    assert "float input 'p'" in refusal(rope_model(f"{OUTER} {DOUBLE}", ", float[T] p"), tmp_path)
    ratio = f"""{COUNT} {OUTER} all = Concat<axis=-1>(half, half)  keys = Size(k)
        tq = Cast<to=1>(n)  tk = Cast<to=1>(keys)  ratio = Div(tq, tk)  angle = Mul(ratio, all)"""
    assert "depends on both" in refusal(rope_model(ratio, ", float[K] k"), tmp_path)
    assert "Cos" not in bake(rope_model(ratio, ", float[T] k"), tmp_path).ops
    assert "no Sin or Cos" in refusal(rope_model("y = Relu(x)", tail=""), tmp_path)


@pytest.mark.parametrize("type_name", ["float", "int64"])
def test_timestep_features_are_left_alone(type_name, tmp_path, rng):
    features = """real = Cast<to=1>(t)  steps = Unsqueeze(real, v1)  phase = Mul(steps, f)
        c = Cos(phase)  s = Sin(phase)  both = Concat<axis=-1>(s, c)  shift = Unsqueeze(both, v1)"""
    inputs = f", {type_name}[B] t"
    assert "nothing to bake" in refusal(rope_model(features, inputs, "y = Add(x, shift)"), tmp_path)
    tail = ROTATE.replace("y =", "z =") + " y = Add(z, shift)"
    baked = bake(rope_model(COUNTED["einsum"] + " " + features, inputs, tail), tmp_path, 16)
    assert (baked.ops["Cos"], baked.ops["Sin"]) == (1, 1)


def test_the_dit_bakes_to_one_pair_of_tables(tmp_path):
    baked = bake(DIT / "dit.onnx", tmp_path, 4160, "--verify", "--dim", "L=1292")
    assert baked.report["verification"]["runs"][0]["outputs"][0]["sqnr_db"] > 110
    assert [table.shape for table in tables(baked)] == [(4160, 32)] * 2
    assert (baked.ops["Cos"], baked.ops["Range"], baked.ops["Einsum"]) == (2, 0, 0)
    assert (tmp_path / "dit.onnx.data").stat().st_size == (DIT / "dit.onnx.data").stat().st_size
    runs = report(DIT / "dit.onnx", baked.path, "--dim", "L=1292", "--tensors", "outputs")["runs"]
    assert runs[-1]["outputs"][0]["sqnr_db"] > runs[0]["outputs"][0]["sqnr_db"] + 13


def test_the_input_is_never_overwritten(tmp_path):
    shutil.copytree(DIT, tmp_path, dirs_exist_ok=True)
    for name in ("dit.onnx", "dit.onnx.data"):
        pdiff("bake-rope", tmp_path / "dit.onnx", "-o", tmp_path / name, "--max-length", 128, status=2)
        assert (tmp_path / name).read_bytes() == (DIT / name).read_bytes()


@needs_shared
@pytest.mark.parametrize("name", ["llama_ts17", "llama_dyn18", "llama_sdpa_dyn23_raw", "llama_kv_ts17", "lfm2_ts17"])
def test_the_zoo_bakes(name, tmp_path):
    baked = bake(SHARED / "zoo" / name / "model.onnx", tmp_path)
    assert not {"Sin", "Cos"} & set(baked.ops)
    baked.assert_same(*stored_inputs(SHARED / "zoo" / name))


@needs_shared
def test_quantizers_in_the_chain_go_with_it(tmp_path):
    folder = SHARED / "zoo/llama_ts17_qdq_fp8"
    baked = bake(folder / "model.onnx", tmp_path)
    assert "3 Q/DQ pairs" in " ".join(baked.report["notes"])
    quantized = tables(baked)
    for table, exact in zip(quantized, tables(bake(SHARED / "zoo/llama_ts17/model.onnx", tmp_path)), strict=True):
        np.testing.assert_array_equal(table, exact)
    feeds = stored_inputs(folder)[0]
    parent = onnxruntime_session(SHARED / "zoo/llama_ts17/model.onnx").run(None, feeds)[0]
    before = onnxruntime_session(folder / "model.onnx").run(None, feeds)[0]
    assert sqnr_db(parent, bake(folder / "model.onnx", tmp_path).run(feeds)[0]) > sqnr_db(parent, before)


@needs_shared
def test_flux_is_refused_for_its_float_positions(tmp_path):
    assert "float input 'txt_ids'" in refusal(SHARED / "zoo/flux_ts17/model.onnx", tmp_path)
