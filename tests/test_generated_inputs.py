import numpy as np
import onnx
import pytest
from conftest import DIT, SHARED, needs_shared, parse_model, pdiff, report, run_model


def zeros(*shape):
    return np.zeros(shape, np.float32)


def generated(folder, inputs, body, *options, **weights):
    """The inputs that `run` makes for a graph whose body computes `y`."""
    model = parse_model(f"g ({inputs}) => (y) {{ {body} }}", **weights)
    model.graph.output.extend(model.graph.input)
    return run_model(model, {}, folder, *options)


def test_ids_are_in_range_and_vary(tmp_path):
    values = generated(tmp_path, "int64[b, s] a", "i = Cast <to = 6> (a)  y = Gather(table, i)", table=zeros(10, 2))
    assert values["a"].shape == (1, 512)
    assert set(values["a"].flat) == set(range(10))
    np.savez(tmp_path / "bad.npz", a=[[3, 10]])
    message = pdiff(tmp_path / "model.onnx", "--inputs", tmp_path / "bad.npz", status=2).stderr
    assert "Gather" in message and "10" in message


def test_ids_fit_a_quantized_table_after_an_offset(tmp_path):
    body = "table = DequantizeLinear(codes, scale)  i = Add(a, two)  y = Gather(table, i)"
    values = generated(tmp_path, "int64[1, s] a", body, codes=np.zeros((7, 2), np.int8), scale=np.float32(1), two=2)
    assert set(values["a"].flat) == set(range(5))


def test_masks_are_found_by_dataflow(tmp_path):
    body = "f = Cast <to = 1> (a)  off = Sub(one, f)  h = Mul(x, off)  y = Where(b, low, h)"
    inputs = "float[1, s] x, int64[1, s] a, bool[1, s] b"
    values = generated(tmp_path, inputs, body, one=np.float32(1), low=np.float32(-1e9))
    assert values["a"].all() and not values["b"].any()
    assert abs(values["x"].mean()) < 0.2 and abs(values["x"].std() - 1) < 0.2


POSITIONS = "n = Shape <start = 1> (x)  m = Squeeze(n)  "


@pytest.mark.parametrize(
    "body, length",
    [
        ("e = Add(n, prefix)  p = Slice(table, start, e)  h = Concat <axis = 1> (cls, x)  y = Add(h, p)", 97),
        ("r = Range(zero, m, one)  p = Gather(table, r)  y = Add(x, p)", 100),
        ("r = Range(zero, m, one)  i = Add(r, prefix)  p = Gather(table, i)  y = Add(x, p)", 97),
        ("e = Add(m, three)  r = Range(zero, e, one)  y = Gather(table, r)", 97),
    ],
)
def test_a_table_limits_the_sequence(tmp_path, body, length):
    weights = {"table": zeros(100), "prefix": [3], "start": [0], "cls": zeros(1, 3), "zero": 0, "one": 1, "three": 3}
    assert generated(tmp_path, "float[b, s] x", POSITIONS + body, **weights)["x"].shape == (1, length)


@pytest.mark.parametrize("rows, tokens", [(4096, "s"), (100, "s"), (4096, "1")])
def test_key_value_cache(tmp_path, rows, tokens):
    inputs = f"int64[b, {tokens}] ids, int64[b, t] mask, int64[b, {tokens}] position_ids, float[b, p, 2] past"
    body = """e = Gather(words, ids)  q = Gather(places, position_ids)  k = Add(e, q)  all = Concat <axis = 1> (past, k)
              f = Cast <to = 1> (mask)  y = MatMul(f, all)"""
    values = generated(tmp_path, inputs, body, words=zeros(9, 2), places=zeros(rows, 2))
    past, total = values["past"].shape[1], values["mask"].shape[1]
    assert past > 0 and min(rows, 512) <= total <= rows and values["mask"].all()
    assert values["position_ids"].tolist() == [list(range(past, total))]


@pytest.mark.parametrize(
    "declared, kernel, shape",
    [
        ("float[b, c, h, w]", (2, 3, 1, 1), (1, 3, 224, 224)),
        ("float[?, ?, ?, ?]", (2, 4, 1, 1), (1, 4, 32, 32)),
        ("float[b, 1, n]", (2, 1, 9), (1, 1, 16000)),
        ("float[b, 80, n]", (2, 80, 3), (1, 80, 512)),
    ],
)
def test_images_and_audio(tmp_path, declared, kernel, shape):
    assert generated(tmp_path, f"{declared} x", "y = Conv(x, kernel)", kernel=zeros(*kernel))["x"].shape == shape


def test_an_image_size_that_a_weight_demands(tmp_path):
    values = generated(tmp_path, "float[b, 3, h, w] x", "y = Add(x, places)", places=zeros(384, 384))
    assert values["x"].shape == (1, 3, 384, 384)


def test_axes_named_by_a_formula(tmp_path):
    model = parse_model("g (float[1, s] a, float[1, t] b) => (float[1, s] a, float[1, t] b) {}")
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "2*(s//4) + 1"
    assert run_model(model, {}, tmp_path, "--dim", "s=10")["b"].shape == (1, 5)


@pytest.mark.parametrize("gain, low, high", [(1, 100, 1000), (1000, 0.1, 1)])
def test_a_timestep_is_not_near_zero_and_asks_for_a_value(tmp_path, gain, low, high):
    values = generated(tmp_path, "float[b] t", "a = Mul(t, rates)  y = Sin(a)", rates=np.float32([gain, gain / 9]))
    assert low < values["t"].item() < high
    assert any("--set t=" in warning for warning in report(tmp_path / "model.onnx")["warnings"])
    assert not any("--set" in warning for warning in report(tmp_path / "model.onnx", "--set", "t=3")["warnings"])


def test_options(tmp_path):
    def values(*options):
        return generated(tmp_path, "float[b, ?] x, int32[n] k, float t", "y = Neg(x)", *options)

    chosen = values("--dim", "b=2", "--dim", "x.1=99", "--set", "t=0.25", "--range", "x=3:4", "--range", "k=-2:2")
    assert chosen["x"].shape == (2, 99) and 3 <= chosen["x"].min() < 3.1 and 3.9 < chosen["x"].max() <= 4
    assert chosen["t"] == 0.25 and set(chosen["k"]) == {-2, -1, 0, 1, 2}
    assert values("--seed", 1)["x"].tolist() == values("--seed", 1)["x"].tolist() != values("--seed", 2)["x"].tolist()


@pytest.mark.parametrize(
    "option, value, cause",
    [
        ("--dim", "sequnce=4", "did you mean 'sequence'?"),
        ("--set", "Input_Ids=1", "did you mean 'input_ids'?"),
        ("--range", "q=0:1", "there is only 'input_ids'"),
        ("--set", "input_ids=0.5", "0.5 does not fit int64"),
        ("--range", "input_ids=0.2:0.8", "no whole number"),
        ("--dim", f"sequence={2**40}", "memory limit"),
        ("--dim", f"sequence={2**62}", "too many elements"),
    ],
)
def test_bad_options(tmp_path, option, value, cause):
    model = parse_model("g (int64[1, sequence] input_ids) => (y) { y = Neg(input_ids) }")
    onnx.save(model, tmp_path / "m.onnx")
    assert cause in pdiff(tmp_path / "m.onnx", option, value, status=2).stderr


def test_the_dit_pair_needs_no_options():
    result = report(DIT / "dit.onnx", DIT / "dit_bf16.onnx")
    assert result["dims"] == {"L": 512}
    assert any("--set t=" in warning for warning in result["warnings"])


@needs_shared
@pytest.mark.parametrize("name", ["bert_ts17_fused", "flux_ts17", "gpt2_dyn18", "llama_kv_ts17", "lstm_ts14"])
def test_exported_models_need_no_options(tmp_path, name):
    outputs = run_model(SHARED / "zoo" / name / "model.onnx", {}, tmp_path)
    assert all(np.isfinite(array).all() and array.std() > 0 for array in outputs.values())
