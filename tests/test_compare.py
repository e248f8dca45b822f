"""The comparison: its runs, figures, gate and report."""

import os
import pty
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from conftest import BINARY, DIT, SHARED, needs_shared, parse_model, pdiff, report, run_model, sqnr_db

PAIR = (DIT / "dit.onnx", DIT / "dit_bf16.onnx")


def saved(folder, name, text, **weights):
    onnx.save(parse_model(text, **weights), folder / name)
    return folder / name


def tensor(run, name):
    return next(t for t in run["tensors"] if t["name"] == name)


def dit_inputs(length):
    rng = np.random.default_rng(1)
    shapes = {"x": (1, 16, length), "t5_hidden": (1, 16, 32), "local_add_cond": (1, 17, length)}
    fixed = {"t": np.float32([0.5]), "t5_mask": np.ones((1, 16), np.float32), "seconds_total": np.float32([30])}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()} | fixed


@pytest.mark.parametrize("model", PAIR, ids=lambda path: path.name)
def test_float32_matches_onnxruntime(model, tmp_path):
    feeds = dit_inputs(300)
    expected = ort.InferenceSession(model).run(None, feeds)[0]
    assert sqnr_db(expected, run_model(model, feeds, tmp_path)["velocity"]) > 100


@needs_shared
@pytest.mark.parametrize(("length", "precision"), [(64, "bf16"), (1292, "bf16"), (300, "fp16")])
def test_drift_matches_the_onnxruntime_oracle(length, precision, tmp_path):
    inputs = tmp_path / "inputs.npz"
    oracle = [sys.executable, SHARED / "oracle/ort_oracle.py", "drift", *PAIR, "--dim", f"L={length}"]
    text = subprocess.check_output([*oracle, "--format", precision, "--save-inputs", inputs], text=True)
    _, unbaked, _, baked = map(float, re.findall(r"(\S+) dB", text))
    runs = report(*PAIR, "--inputs", inputs, "--precision", precision)["runs"]
    assert runs[0]["outputs"][0]["sqnr_db"] == pytest.approx(unbaked, abs=0.5)
    assert runs[2]["outputs"][0]["sqnr_db"] == pytest.approx(baked, abs=0.5)


def test_bf16_breaks_the_unbaked_dit_and_not_the_baked_one():
    result = report(*PAIR, "--dim", "L=1292", status=0)
    runs = result["runs"]
    assert [(run["model"], run["precision"]) for run in runs] == [
        (str(PAIR[0]), "bf16"),
        (str(PAIR[1]), "fp32"),
        (str(PAIR[1]), "bf16"),
    ]
    unbaked, as_written, baked = (run["outputs"][0]["sqnr_db"] for run in runs)
    assert unbaked < 26 < 35 < baked < 110 < as_written
    cosines = [[t for t in run["tensors"] if t["op"] == "Cos" and "self_attn" in t["node"]] for run in runs]
    assert [len(found) for found in cosines] == [4, 4, 4]
    assert all(t["sqnr_db"] < 10 for t in cosines[0])
    assert all(t["partner"] == "rope_cos" and t["max_abs_error"] <= 2**-9 + 1e-6 for t in cosines[2])
    assert report(PAIR[0], "--dim", "L=1292", status=1)["verdict"] == "fail"


def test_figures_are_the_same_whatever_is_watched_and_on_any_threads():
    options = (["--tensors", "outputs"], ["--tensors", "all"], ["--threads", "1"], ["--isa", "portable"])
    expected = report(PAIR[0], "--dim", "L=70")["runs"][0]
    runs = [report(PAIR[0], "--dim", "L=70", *option)["runs"][0] for option in options]
    assert all(run["outputs"] == expected["outputs"] for run in runs)
    assert runs[2]["tensors"] == runs[3]["tensors"] == expected["tensors"]
    assert 0 == len(runs[0]["tensors"]) < len(expected["tensors"]) < len(runs[1]["tensors"])


def test_all_means_every_float_tensor():
    graph = onnx.shape_inference.infer_shapes(onnx.load(PAIR[0], load_external_data=False)).graph
    floats = {v.name for v in (*graph.value_info, *graph.output) if v.type.tensor_type.elem_type == 1}
    made = {name for node in graph.node if node.op_type != "Constant" for name in node.output}
    run = report(PAIR[0], "--dim", "L=20", "--tensors", "all")["runs"][0]
    assert {t["name"] for t in run["tensors"]} == floats & made


def test_statistics_match_numpy(tmp_path):
    x = np.random.default_rng(2).standard_normal((3, 700, 301), np.float32)
    model = saved(tmp_path, "m.onnx", "g (float[3,700,301] x) => (float[] y) { s = Mul(x, x) y = Neg(s) }")
    np.savez(tmp_path / "x.npz", x=x)
    narrow = x.astype(ml_dtypes.bfloat16)
    reference, candidate = (x * x).astype(np.float64), (narrow * narrow).astype(np.float64)
    square = tensor(report(model, "--inputs", tmp_path / "x.npz", "--tensors", "all")["runs"][0], "s")
    assert square["sqnr_db"] == pytest.approx(sqnr_db(reference, candidate), abs=1e-4)
    assert square["mse"] == pytest.approx(np.mean((reference - candidate) ** 2), rel=1e-5)
    assert square["max_abs_error"] == np.abs(reference - candidate).max()
    assert square["range"] == [candidate.min(), candidate.max()]
    cosine = np.vdot(reference, candidate) / np.linalg.norm(reference) / np.linalg.norm(candidate)
    assert 1 - square["cosine"] == pytest.approx(1 - cosine, rel=0.02)


def test_lost_values_are_counted_and_fail_any_gate(tmp_path):
    model = saved(tmp_path, "m.onnx", "g (float[5] x) => (float[5] y) { s = Mul(x, x) y = Sub(s, s) }")
    np.savez(tmp_path / "x.npz", x=np.float32([300, 400, 1e-4, 0, 1]))
    options = ["--inputs", tmp_path / "x.npz", "--precision", "fp16", "--tensors", "all", "--min-sqnr", "-5000"]
    run = report(model, *options, status=1)["runs"][0]
    assert [tensor(run, "s")[key] for key in ("nan", "infinite", "clipped", "flushed")] == [0, 2, 2, 1]
    assert run["outputs"][0]["nan"] == 2
    assert run["outputs"][0]["sqnr_db"] < 0


def test_saturated_values_are_counted_after_a_quantizer(tmp_path):
    plain = saved(tmp_path, "a.onnx", "g (float[4] x) => (float[4] y) { h = Neg(x) y = Abs(h) }")
    body = "h = Neg(x) q = QuantizeLinear(h, s, z) d = DequantizeLinear(q, s, z) y = Abs(d)"
    text = f"g (float[4] x) => (float[4] y) {{ {body} }}"
    quantized = saved(tmp_path, "b.onnx", text, s=np.float32(1), z=np.int8(0))
    np.savez(tmp_path / "x.npz", x=np.float32([200, -300, 0.25, 5]))
    result = report(plain, quantized, "--inputs", tmp_path / "x.npz", "--tensors", "all")
    (run,) = result["runs"]
    assert [tensor(run, "h")[key] for key in ("partner", "clipped", "flushed", "range")] == ["d", 2, 1, [-128, 127]]
    assert result["gate"]["min_sqnr_db"] == 14


def test_an_exact_match_has_no_sqnr():
    result = report(PAIR[0], PAIR[0], "--precision", "fp32", "--dim", "L=8", status=0)
    (run,) = result["runs"]
    assert (run["outputs"][0]["sqnr_db"], run["outputs"][0]["max_abs_error"]) == (None, 0)
    assert result["gate"]["min_sqnr_db"] == 80


@pytest.mark.parametrize(
    ("gate", "status"),
    [(["--min-sqnr", 20], 0), (["--min-sqnr", 60], 1), (["--min-cosine", 0.99], 0), (["--min-cosine", 1], 1)],
)
def test_the_gate_sets_the_exit_status(gate, status):
    assert report(PAIR[1], "--dim", "L=8", *gate, status=status)["verdict"] == ["pass", "fail"][status]


def disguised(path, folder):
    """Every inner name is now another tensor's, and a lossless Cast follows each MatMul."""
    model = onnx.load(path)
    graph = model.graph
    kept = {v.name for v in (*graph.input, *graph.output)}
    inner = [n for n in (*(t.name for t in graph.initializer), *(o for n in graph.node for o in n.output))]
    inner = [name for name in inner if name not in kept]
    names = dict(zip(inner, np.random.default_rng(3).permutation(inner).tolist(), strict=True))
    nodes = []
    for node in graph.node:
        node.name = ""
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        nodes.append(node)
        if node.op_type == "MatMul":
            nodes.append(onnx.helper.make_node("Cast", [f"raw{len(nodes)}"], node.output, to=1))
            node.output[0] = nodes[-1].input[0]
    for weight in graph.initializer:
        weight.name = names[weight.name]
    graph.CopyFrom(onnx.helper.make_graph(nodes, "g", graph.input, graph.output, graph.initializer))
    onnx.save(model, folder / "disguised.onnx")
    return folder / "disguised.onnx"


def test_a_renamed_graph_pairs_every_tensor(tmp_path):
    options = ["--precision", "fp32", "--tensors", "all", "--dim", "L=8"]
    (run,) = report(PAIR[0], disguised(PAIR[0], tmp_path), *options, status=0)["runs"]
    assert run["unpaired"] == 0
    assert len(run["tensors"]) > 500
    assert all(t["max_abs_error"] == 0 for t in run["tensors"])


def test_a_renamed_baked_graph_pairs_like_the_baked_one(tmp_path):
    options = ["--precision", "fp32", "--dim", "L=8"]
    (named,) = report(*PAIR, *options)["runs"]
    (renamed,) = report(PAIR[0], disguised(PAIR[1], tmp_path), *options)["runs"]
    drift = [{t["name"]: t["sqnr_db"] for t in run["tensors"]} for run in (named, renamed)]
    assert drift[0] == drift[1]


def test_tensors_are_never_paired_by_position(tmp_path):
    a = saved(tmp_path, "a.onnx", "g (float[9] x) => (float[9] y) { p = Sin(x) q = Exp(x) y = Add(p, q) }")
    b = saved(tmp_path, "b.onnx", "g (float[9] x) => (float[9] y) { u = Exp(x) v = Sin(x) y = Add(v, u) }")
    (run,) = report(a, b, "--precision", "fp32", "--tensors", "all")["runs"]
    assert {t["name"]: t["partner"] for t in run["tensors"]} == {"p": "v", "q": "u", "y": "y"}


def test_the_report_fits_one_screen_and_is_plain_in_a_pipe():
    result = pdiff(*PAIR, "--dim", "L=1292")
    lines = result.stdout.splitlines()
    assert lines[0].startswith("PASS")
    assert len(lines) <= 40
    assert "\x1b" not in result.stdout + result.stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour(no_color, coloured):
    leader, follower = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": no_color}
    with subprocess.Popen([BINARY, PAIR[1], "--dim", "L=8"], stdout=follower, env=environment):
        start = os.read(leader, 1 << 16)
    assert (b"\x1b[" in start) == coloured


def test_names_cannot_control_the_terminal(tmp_path):
    model = parse_model("g (float[9] x) => (float[9] y) { y = Exp(x) }")
    model.graph.node[0].name = "evil\x1b[2J\nPASS"
    onnx.save(model, tmp_path / "m.onnx")
    assert "evil\\x1b[2J\\x0aPASS" in pdiff(tmp_path / "m.onnx").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a model"),
        (["missing.onnx"], "missing.onnx"),
        ([PAIR[0], "--precision", "bf61"], "bf16"),
        ([PAIR[0], "--tensor", "all"], "--tensors"),
        ([PAIR[0], "--dim", "L"], "NAME=VALUE"),
        ([PAIR[0], "--dim", "L=ten"], "'ten'"),
        ([PAIR[0], "--keep-fp32", "Sofmax"], "Softmax"),
        ([PAIR[0], "--isa", "mmx"], "portable"),
        ([PAIR[0], "--dim", "L=4000", "--memory-limit", "1"], "memory limit"),
        ([PAIR[1], "--dim", "L=5000"], "4160"),
    ],
)
def test_trouble_is_one_line_and_status_2(arguments, cause):
    result = pdiff(*arguments, status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert cause in result.stderr


def test_unsupported_operators_are_listed_together(tmp_path):
    model = saved(tmp_path, "m.onnx", "g (float[1] x) => (float[1] y) { a = Frobnicate(x) y = Twiddle(a) }")
    assert "Frobnicate, Twiddle" in pdiff(model, status=2).stderr
    assert report("inspect", model)["unsupported"] == ["Frobnicate", "Twiddle"]


def test_inspect_describes_the_model():
    result = report("inspect", PAIR[0])
    assert result["inputs"][0] == {"name": "x", "type": "float32", "shape": [1, 16, "L"], "quantization": None}
    assert sum(result["operators"].values()) == len(onnx.load(PAIR[0], load_external_data=False).graph.node)


def test_bench_times_by_operator():
    result = report("bench", PAIR[0], "--dim", "L=8", "--passes", 3)
    assert result["passes"] == 3
    assert {row["op"]: row["kernels"] for row in result["operators"]}["Attention"] == 8
    assert 0 < sum(row["seconds"] for row in result["operators"]) <= result["seconds"]


def test_a_reference_of_nans_is_no_match(tmp_path):
    partly = saved(tmp_path, "a.onnx", "g (float[99] x) => (float[] y) { y = Log(x) }")
    assert "NaN in the reference" in " ".join(report(partly, "--range", "x=-1:1")["warnings"])
    assert "all NaN" in pdiff(partly, "--range", "x=-2:-1", status=2).stderr


def test_lost_values_have_no_finite_error(tmp_path):
    model = saved(tmp_path, "m.onnx", "g (float[9] x) => (float[9] y) { y = Exp(x) }")
    text = pdiff(model, "--precision", "fp16", "--set", "x=20", status=1).stdout
    assert "has 9 values that are NaN or infinite;" in " ".join(text.split())
    assert re.search(r"-inf dB +0.000000 +inf ", text)


def test_a_dead_narrow_tensor_does_not_lower_the_gate(tmp_path):
    a = saved(tmp_path, "a.onnx", "g (float[9] x) => (float[9] y) { y = Neg(x) }")
    b = saved(tmp_path, "b.onnx", "g (float[9] x) => (float[9] y) { y = Neg(x) u = Cast<to=10>(x) }")
    assert report(a, b, "--precision", "fp32")["gate"]["min_sqnr_db"] == 80


def test_a_scale_folded_into_a_weight_pairs_by_name(tmp_path):
    w, head = np.random.default_rng(4).standard_normal((9, 9), np.float32), "g (float[2,9] x) => (float[] y)"
    a = saved(tmp_path, "a.onnx", head + "{ p = MatMul(x, w) s = Mul(p, k) y = Relu(s) }", w=w, k=np.float32(4))
    b = saved(tmp_path, "b.onnx", head + "{ s = MatMul(x, w) y = Relu(s) }", w=4 * w)
    (run,) = report(a, b, "--precision", "fp32", "--tensors", "all")["runs"]
    assert {t["name"]: t["partner"] for t in run["tensors"]} == {"s": "s", "y": "y"}
