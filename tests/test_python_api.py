import _thread
import json
import sys
import threading
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import DIT, parse_model, report, sqnr_db

pd = pytest.importorskip("precision_diff", reason="needs PDIFF_BUILD_PYTHON", exc_type=ModuleNotFoundError)

WEIGHT = np.random.default_rng(1).standard_normal((16, 8), np.float32)
LAYER = parse_model("g (float[n, 16] x) => (float[n, 8] y) { h = MatMul(x, w)\n y = Tanh(h) }", w=WEIGHT)
IDENTITY = parse_model("g (float[n] x) => (float[n] y) { y = Identity(x) }")


def batches(count, rows=4):
    return ({"x": np.random.default_rng(i).standard_normal((rows, 16), np.float32)} for i in range(count))


def figures(comparison):
    return [(run["outputs"], run["tensors"], run["findings"]) for run in comparison["runs"]]


def test_compare_gives_the_commands_report():
    options = ["--dim", "L=1292", "--set", "t=0.5", "--keep-fp32", "softmax", "--keep-fp32", "rmsnorm", "--per-layer"]
    result = pd.compare(
        DIT / "dit.onnx", dim={"L": 1292}, set={"t": 0.5}, keep_fp32=["softmax", "rmsnorm"], per_layer=True, seed=None
    )
    assert figures(result) == figures(report(DIT / "dit.onnx", *options))
    assert not result and not result.passed and result["verdict"] == "fail"
    assert "bake-rope" in result.findings[0]["command"]
    assert json.loads(result.to_json()) == dict(result)


def test_samples_in_memory_equal_those_in_files(tmp_path):
    for index, sample in enumerate(batches(5)):
        np.savez(tmp_path / f"{index}.npz", **sample)
    expected = figures(pd.compare(LAYER, precision="int8", inputs=tmp_path))
    arrays = [sample["x"] for sample in batches(5)]
    for inputs in batches(5), list(batches(5)), arrays, [(x,) for x in arrays]:
        result = pd.compare(LAYER, precision="int8", inputs=inputs, calibration=inputs)
        assert figures(result) == expected
        assert "flatters" in str(result)
    assert figures(pd.compare(LAYER, precision="int8", inputs=batches(10**9), samples=5)) == expected


def test_run_matches_onnxruntime_and_the_reports_figure():
    (sample,) = batches(1)
    (expected,) = onnxruntime.InferenceSession(LAYER.SerializeToString()).run(None, sample)
    np.testing.assert_allclose(pd.run(LAYER, sample)["y"], expected, atol=1e-5)
    drifted = pd.run(LAYER, sample, precision="bf16")["y"]
    assert pd.compare(LAYER, inputs=sample).sqnr_db == pytest.approx(sqnr_db(expected, drifted), abs=0.01)


@pytest.mark.parametrize(
    "dtype",
    [">f4", "f2", "f8", "i8", "u1", "?", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz]
    + [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn, ml_dtypes.int4, ml_dtypes.uint4],
)
def test_arrays_of_any_type_and_layout(dtype):
    values = np.array([-4, 0, 1, 2, 3, 6]).astype(dtype)
    for x in values, values[::-2], values[:0]:
        np.testing.assert_array_equal(pd.run(IDENTITY, {"x": x})["y"], x.astype(np.float32))


def test_arrays_are_lent_unchanged_and_given_back(rng):
    x = rng.standard_normal(1 << 22, np.float32)
    before, references = x.copy(), sys.getrefcount(x)
    model = parse_model("g (float[n] x) => (float y) { y = ReduceMax<keepdims = 0>(x) }")
    tracemalloc.start()
    assert pd.run(model, x, memory_limit=4)["y"] == x.max()
    assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4
    tracemalloc.stop()
    pd.compare(IDENTITY, inputs=x)
    np.testing.assert_array_equal(x, before)
    assert sys.getrefcount(x) == references


def test_an_iterators_samples_are_not_kept():
    alive = []

    def samples():
        for sample in batches(50):
            assert sum(array() is not None for array in alive) <= 1
            alive.append(weakref.ref(sample["x"]))
            yield sample

    assert pd.compare(LAYER, inputs=samples())["samples"] == 50


class Dataset:
    def __init__(self, count, get):
        self.count, self.get = count, get

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.get(index)


def test_a_dataset_may_raise_or_run_a_model():
    with pytest.raises(ZeroDivisionError):
        pd.compare(IDENTITY, inputs=Dataset(3, lambda index: np.float32([1 / (2 - index)])))
    nested = Dataset(2, lambda index: pd.run(LAYER, seed=index, threads=1)["y"].ravel())
    assert pd.compare(IDENTITY, inputs=nested)["samples"] == 2


@pytest.mark.parametrize("function", ["compare", "run"])
def test_another_thread_runs_meanwhile_and_can_interrupt(function):
    endless = {"compare": {"samples": 10**6}, "run": {"samples": 10**4}}[function]
    timer = threading.Timer(0.3, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        getattr(pd, function)(DIT / "dit.onnx", dim={"L": 1024}, **endless)
    assert pd.compare(LAYER).passed


def test_a_call_leaves_no_setting_behind(tmp_path):
    machine = pd.compare(LAYER)["machine"]
    assert pd.compare(LAYER, threads=1, isa="portable", memory_limit=1)["machine"] == {"isa": "portable", "threads": 1}
    assert pd.compare(LAYER, dim={"n": 100_000})["machine"] == machine
    path = tmp_path / "narrow.onnx"
    for precision in "bf16", "fp16":
        pd.convert(LAYER, path, precision=precision)
        pd.assert_close(LAYER, path)
    with pytest.raises(pd.Error, match="input of this job"):
        pd.optimize(path, path)


def test_passes_work_in_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="is a guess"):
        baked = pd.bake_rope(DIT / "dit.onnx", max_length=1400, verify=True)
    assert baked.passed and baked["verification"]["verdict"] == "pass"
    small = pd.optimize(baked.model, passes=["simplify", "fuse"])
    assert small["nodes_after"] < small["nodes_before"] and len(small.to_dataframe()) > 0
    pd.assert_close(DIT / "dit.onnx", small.model, dim={"L": 1292})

    quantized = pd.convert(LAYER, precision="int8", calibration=batches(3)).model
    onnx.checker.check_model(quantized, full_check=True)
    emulated = pd.run(LAYER, precision="int8", calibration=batches(3))
    np.testing.assert_allclose(pd.run(quantized)["y"], emulated["y"], atol=1e-6)
    assert not list(tmp_path.iterdir())


def test_a_search_gives_a_policy_that_passes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse_model("g (float[n] x) => (float[n] y) { s = Mul(x, x)\n r = Sqrt(s)\n y = Add(r, x) }")
    inputs = np.linspace(1, 1000, 64, dtype=np.float32)
    assert not pd.compare(model, precision="fp16", inputs=inputs)
    found = pd.search(model, precision="fp16", inputs=inputs)
    assert found.passed and found["keep_fp32"] and len(found.to_dataframe()) > 0
    pd.assert_close(model, policy=found.policy, inputs=inputs)
    assert not list(tmp_path.iterdir())


def test_assert_close_fails_with_the_report():
    with pytest.raises(AssertionError, match="FAIL.*90"):
        pd.assert_close(LAYER, min_sqnr=90)


def test_reports_as_a_table_and_a_page():
    model = parse_model("g (float[n] x) => (float[n] y) { y = Exp(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "<img src=x>"
    result = pd.compare(model, model)
    assert "<img" not in result._repr_html_() and "&lt;img src=x&gt;" in result._repr_html_()
    table = result.to_dataframe()
    assert list(table.precision) == ["bf16", "fp32", "bf16"] and table.is_output.all()
    assert list(table.sqnr_db) == [result.sqnr_db, np.inf, result.sqnr_db]


@pytest.mark.parametrize(
    ("arguments", "options", "kind", "message"),
    [
        ([LAYER], {"precison": "bf16"}, TypeError, "did you mean 'precision'"),
        ([LAYER], {"per_layer": "no"}, TypeError, "True or False"),
        ([3], {}, TypeError, "path or an onnx.ModelProto"),
        (["run"], {}, pd.Error, "No such file"),
        ([LAYER], {"precision": "bf17"}, pd.Error, "bf17"),
        ([LAYER], {"precision": ""}, pd.Error, "empty"),
        ([LAYER], {"inputs": []}, pd.Error, "no sample"),
        ([LAYER], {"inputs": {"x": np.ones(3)}}, pd.Error, "sample 0: array 'x': the shape is"),
        ([LAYER], {"inputs": {"x": "text"}}, pd.Error, "has the type"),
        ([onnx.load(DIT / "dit.onnx", load_external_data=False)], {}, pd.Error, "loaded from its file"),
    ],
)
def test_mistakes_are_named(arguments, options, kind, message):
    with pytest.raises(kind, match=message):
        pd.compare(*arguments, **options)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("bf16", ml_dtypes.bfloat16), ("fp16", np.float16), ("fp32", np.float32)]
    + [("fp8", ml_dtypes.float8_e4m3fn), ("fp8-e5m2", ml_dtypes.float8_e5m2)],
)
def test_round_to_floats(name, dtype, rng):
    x = rng.integers(0, 1 << 32, (300, 301), np.uint32).view(np.float32).T
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(pd.round_to(x, name), x.astype(dtype).astype(np.float32))


def test_round_to_with_a_scale(rng):
    x = 40 * rng.standard_normal(1000, np.float32)
    expected = (np.clip(np.rint(x / 0.25) + 100, 0, 255) - 100) * 0.25
    np.testing.assert_array_equal(pd.round_to(x, "u8", scale=0.25, zero_point=100), expected)
    assert pd.round_to(1e6, "fp8", scale=2, saturate=True) == 896
    for name, options in ("int8", {}), ("mxfp4", {}), ("u8", {"scale": 0}), ("u8", {"scale": 1, "zero_point": -1}):
        with pytest.raises(pd.Error):
            pd.round_to(x, name, **options)


def test_assert_close_takes_tolerances():
    x = np.float32([1.001, 100.1])
    pd.assert_close(IDENTITY, inputs=x, rtol=2**-8)
    pd.assert_close(IDENTITY, inputs=x, atol={"": 0, "y": 0.01}, max_mismatch=0.5)
    with pytest.raises(AssertionError, match="1 of 2 values"):
        pd.assert_close(IDENTITY, inputs=x, atol=0.01)
    with pytest.raises(pd.Error, match="no output 'yy'"):
        pd.assert_close(IDENTITY, inputs=x, atol={"yy": 1})
