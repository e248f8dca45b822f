"""`search`: every answer is held against the comparison that it promises."""

import json
import shlex
import signal
import subprocess
import time
from functools import partial

import numpy as np
import onnx
import pytest
from conftest import BINARY, DIT, SHARED, needs_shared, parse_model, pdiff, report

ZOO = SHARED / "zoo"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def least_sqnr(comparison):
    return min(output["sqnr_db"] for output in comparison["runs"][-1]["outputs"])


def keep(names):
    return [f"--keep-fp32={name}" for name in names]


def search(*args, status=0):
    """The report, once its own check command has given the same figure and verdict."""
    found = report("search", *args, "-o", "policy.json", status=status)
    assert least_sqnr(report(*shlex.split(found["check_command"])[1:], status=status)) == found["sqnr_db"]
    return found


def deep_model(rng, fault, depth=24, at=17, width=32):
    """Residual layers with nothing but their outputs for names. `fault` turns u into v in one of them."""
    weights = {"big": np.float32(300), "small": np.float32(1 / 8)}
    lines = []
    for i in range(depth):
        weights[f"w{i}"] = (rng.standard_normal((width, width)) / np.sqrt(width)).astype(np.float32)
        lines.append(f"m{i} = MatMul(h{i}, w{i})  {'u' if i == at else f't{i}'} = Tanh(m{i})")
        lines.append(f"{fault}  s{i} = Mul(v, small)" if i == at else f"s{i} = Mul(t{i}, small)")
        lines.append(f"h{i + 1} = Add(h{i}, s{i})")
    graph = f"g (float[n, {width}] h0) => (float[n, {width}] h{depth}) {{ {' '.join(lines)} }}"
    onnx.save(parse_model(graph, **weights), "deep.onnx")
    return "deep.onnx"


OVERFLOW = "a = Mul(u, big)  square = Mul(a, a)  b = Div(square, big)  v = Div(b, big)"
# No range is exceeded: the sum only loses the digits of u.
OFFSET = "a = Add(u, big)  v = Sub(a, big)"


def test_only_the_failing_nodes_island_is_kept(rng):
    found = search(deep_model(rng, OVERFLOW), "--precision", "fp16", "--min-sqnr", 50)
    assert found["keep_fp32"] == ["square", "b"]
    assert found["sensitivity"][0]["group"].startswith("overflow")
    # Two nodes, each with one operation for each of 32 values in a row.
    rows = report("deep.onnx")["dims"]["n"]
    assert found["cost"]["flops"] == 2 * rows * 32
    assert found["cost"]["bytes"] == 4 * (5 * rows * 32 + 1)


# Both squares overflow in fp16, but the output hardly depends on the faint one.
FAINT = "a = Mul({0}, big)  faint = Mul(a, a)  b = Div(a, faint)  c = Mul(b, {0})  {1} = Add({0}, c) "
LOUD = "e = Mul({0}, big)  loud = Mul(e, e)  f = Div(loud, big)  {1} = Div(f, big) "


def two_overflows(rng, first, second):
    graph = f"g (float[8, 32] x) => (float[8, 32] y) {{ {first.format('x', 'h')} {second.format('h', 'y')} }}"
    onnx.save(parse_model(graph, big=np.float32(300)), "two.onnx")
    np.savez("in.npz", x=rng.uniform(1, 2, (8, 32)).astype(np.float32))
    return ["two.onnx", "--precision", "fp16", "--inputs", "in.npz", "--min-sqnr", 30]


@pytest.mark.parametrize("order", [(FAINT, LOUD), (LOUD, FAINT)], ids=["found at once", "hidden at first"])
def test_an_overflow_is_cured_even_if_the_gate_forgives_it(rng, order):
    options = two_overflows(rng, *order)
    found = search(*options)
    assert {"faint", "loud"} <= set(found["keep_fp32"])
    assert not report(*options, *keep(found["keep_fp32"]))["runs"][-1]["findings"]


def test_an_overflow_that_is_left_is_named(rng):
    found = search(*two_overflows(rng, FAINT, LOUD), *keep(["loud", "f"]))
    assert any("still overflows at faint" in warning for warning in found["warnings"])


@pytest.mark.parametrize(("rng", "at"), [(1, 2), (2, 11), (3, 22)], indirect=["rng"])
def test_group_tests_find_a_node_wherever_it_lies(rng, at):
    model = deep_model(rng, OFFSET, at=at)
    found = search(model, "--precision", "fp16", "--min-sqnr", 52, "--dim", "n=64")
    assert "v" in found["keep_fp32"]
    assert set(found["keep_fp32"]) <= {"a", "v"}
    # Trials start from cached tensors, and the proof runs the whole graph.
    assert found["sqnr_db"] in [point["sqnr_db"] for point in found["curve"]]
    assert found["trials"] < 50


@pytest.mark.parametrize(("precision", "gate"), [("bf16", 48), ("u8", 36), ("fp8", 26), ("mxfp4", 30)])
def test_spread_error_is_ranked_and_every_trial_is_a_true_figure(rng, precision, gate):
    model = deep_model(rng, "v = Abs(u)", depth=8, at=3)
    options = ["--precision", precision, "--min-sqnr", gate, "--dim", "n=64"]
    found = search(model, *options, "--output-nodes", "nodes.txt")
    assert 0 < found["cost"]["share"] < 1
    with open("nodes.txt") as listed:
        names = listed.read().splitlines()
    assert names == found["keep_fp32"]
    assert least_sqnr(report(model, *options, *keep(names), status=0)) == found["sqnr_db"]
    curve = found["curve"]
    assert found["sqnr_db"] in [point["sqnr_db"] for point in curve]
    assert curve[0]["sqnr_db"] == found["initial_sqnr_db"] == least_sqnr(report(model, *options, status=1))
    for key in (lambda point: point["sqnr_db"] or np.inf, lambda point: point["cost"]["share"]):
        assert curve == sorted(curve, key=key)
    assert len(found["sensitivity"]) > 2


def test_narrow_weights_alone_are_searched_too(rng):
    model = deep_model(rng, "v = Mul(u, big)", depth=6, at=3)
    found = search(model, "--weights", "int4", "--min-sqnr", 26, "--dim", "n=64")
    assert "m3" in found["keep_fp32"]
    assert set(found["keep_fp32"]) < {f"m{i}" for i in range(6)}


def test_a_ladder_stops_at_the_rung_that_is_enough(rng):
    model = deep_model(rng, "v = Abs(u)", depth=6, at=3)
    found = search(model, "--ladder", "u8,u16,fp32", "--min-sqnr", 36, "--dim", "n=64")
    assert found["precision"] == "u8"
    assert found["widened"]["u16"]
    assert not found["keep_fp32"]


def test_the_answer_goes_into_a_pulsar2_config(rng, tmp_path):
    model = onnx.load(deep_model(rng, OFFSET, depth=3, at=1))
    for node in model.graph.node:
        node.name = f"/{node.output[0]}"
    onnx.save(model, "named.onnx")
    found = search("named.onnx", "--ladder", "u8,u16,fp32", "--min-sqnr", 38, "--output-pulsar2", "config.json")
    layers = json.loads((tmp_path / "config.json").read_text())["quant"]["layer_configs"]
    listed = {layer["data_type"]: layer.get("layer_names") for layer in layers}
    assert listed["U16"] == found["widened"]["u16"]
    assert listed.get("FP32", []) == found["keep_fp32"]


def test_a_gate_out_of_reach_gives_the_best_reached(rng):
    model = deep_model(rng, OFFSET, depth=4, at=1)
    found = search(model, "--precision", "bf16", "--min-sqnr", 90, status=1)
    assert found["sqnr_db"] == least_sqnr(report(model, "--precision", "bf16", "--keep-fp32", "*"))
    assert "not met" in pdiff("search", model, "--min-sqnr", 90, status=1).stdout


def test_a_model_within_the_gate_needs_nothing(rng):
    found = search(deep_model(rng, "v = Abs(u)"), "--precision", "fp16", "--min-cosine", 0.999)
    assert (found["keep_fp32"], found["trials"]) == ([], 0)


def test_a_name_that_selects_more_than_its_node_is_accounted_for(rng):
    model = onnx.load(deep_model(rng, OVERFLOW, depth=4, at=1))
    for node in model.graph.node:
        node.name = {"square": "Tanh", "b": "b\x1b[2J"}.get(node.output[0], "")
    onnx.save(model, "named.onnx")
    options = ["named.onnx", "--precision", "fp16", "--min-sqnr", 50]
    found = search(*options)
    assert {"Tanh", "t0", "t3"} <= set(found["keep_fp32"])
    assert least_sqnr(report(*options, *keep(found["keep_fp32"]))) == found["sqnr_db"]
    assert "\x1b" not in pdiff("search", *options).stdout


def test_a_fault_that_only_a_held_out_sample_shows_is_cured(rng, tmp_path):
    model = deep_model(rng, OVERFLOW, depth=2, at=0)
    (tmp_path / "in").mkdir()
    for i, size in enumerate([0.1, 0.1, 0.1, 10]):
        np.savez(f"in/{i}.npz", h0=size * rng.standard_normal((8, 32), np.float32))
    found = search(model, "--precision", "fp16", "--min-sqnr", 50, "--inputs", "in")
    assert found["keep_fp32"] == ["square", "b"]
    assert found["held_out"]["samples"] == 1
    assert found["held_out"]["sqnr_db"] >= 50
    assert any("joined the search" in line for line in found["assumptions"])


def test_a_rewrite_counts_only_where_its_model_is_written(tmp_path):
    options = [DIT / "dit.onnx", "--precision", "bf16", "--min-sqnr", 35, "--dim", "L=700"]
    islands = search(*options)
    assert islands["model"] == str(DIT / "dit.onnx")
    assert islands["keep_fp32"]
    assert islands["cost"]["flop_share"] < 0.01
    assert islands["trials"] <= 20
    assert not list(tmp_path.glob("*.onnx"))
    (offer,) = islands["rewrites"]
    words = shlex.split(offer["command"])
    pdiff(*words[1:])
    baked = words[words.index("-o") + 1]
    assert least_sqnr(report(options[0], baked, *options[1:])) == offer["sqnr_after_db"]

    rewritten = search(*options, "--output-model", "out.onnx")
    assert (rewritten["model"], rewritten["keep_fp32"]) == ("out.onnx", [])
    assert rewritten["sqnr_db"] == offer["sqnr_after_db"]


@needs_shared
def test_the_outlier_llama_keeps_no_weight_product():
    folder = ZOO / "llama_outlier_ts17"
    found = search(folder / "model.onnx", "--precision", "fp16", "--min-sqnr", 40, "--inputs", folder)
    assert found["held_out"]["sqnr_db"] >= 40
    assert all("norm/" in name for name in found["keep_fp32"])
    assert found["trials"] <= 20


@needs_shared
def test_a_mask_is_clamped_before_any_island():
    folder = ZOO / "llama_ts17"
    options = ["--precision", "u16", "--min-sqnr", 25, "--inputs", folder, "--output-model", "clamped.onnx"]
    found = search(folder / "model.onnx", *options)
    assert [rewrite["kind"] for rewrite in found["rewrites"]] == ["clamp-mask"]
    assert found["keep_fp32"] == []


def test_a_rewrite_is_kept_when_another_fault_hides_its_gain(rng):
    graph = """g (float[8, 32] x, bool[8, 1] visible) => (float[8, 32] y) {
        mask = Where(visible, zero, lowest)  scores = Add(x, mask)  p = Softmax(scores)
        a = Mul(x, big)  square = Mul(a, a)  b = Div(square, big)  y = Add(b, p) }"""
    weights = {"zero": np.float32(0), "lowest": np.finfo(np.float32).min, "big": np.float32(300)}
    onnx.save(parse_model(graph, **weights), "masked.onnx")
    np.savez("in.npz", x=rng.uniform(1, 2, (8, 32)).astype(np.float32), visible=np.arange(8)[:, None] > 0)
    found = search("masked.onnx", "--precision", "fp16", "--inputs", "in.npz", "--output-model", "out.onnx")
    (rewrite,) = found["rewrites"]
    assert (rewrite["kind"], rewrite["with_other_cures"]) == ("clamp-mask", True)
    assert rewrite["sqnr_after_db"] == found["sqnr_db"]
    assert found["keep_fp32"] == ["square", "b"]


def interrupt(*args, state):
    """Presses Ctrl-C once the search has saved some trials."""
    command = [BINARY, "search", *map(str, args)]
    # A shell's background jobs ignore Ctrl-C, and their children would inherit that.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=heed_ctrl_c) as process:
        while not state.exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT


def test_an_interrupted_search_resumes_and_trusts_nothing_stale(rng, tmp_path):
    model = deep_model(rng, "v = Abs(u)", depth=8, at=3, width=128)
    options = ["--min-sqnr", 48, "--dim", "n=4096", "--threads", 1]
    state = tmp_path / "deep.search-state.json"
    interrupt(model, *options, "--trials", 10_000, state=state)
    saved = state.read_text()
    assert json.loads(saved)["format_version"] == 1

    def resume(*more):
        state.write_text(saved)
        found = report("search", model, *options, "--trials", 8, *more)
        assert not state.exists()
        return found

    resumed = resume()
    fresh = report("search", model, *options, "--trials", 8)
    assert resumed["resumed_trials"] > 0 == fresh["resumed_trials"]
    for key in ("keep_fp32", "sqnr_db", "curve", "sensitivity"):
        assert resumed[key] == fresh[key]
    assert resume("--seed", 1)["resumed_trials"] == 0
    assert resume("--keep-fp32", "Tanh")["resumed_trials"] == 0
    deep_model(rng, "v = Abs(u)", depth=8, at=3, width=128)
    assert resume()["resumed_trials"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--precision fp32", "narrow --precision"),
        ("--ladder u16,u8", "no wider"),
        ("--precision bf16 --ladder u8,fp32", "no wider"),
        ("-o deep.onnx", "deep.onnx"),
        ("--output-model deep.onnx", "deep.onnx"),
        ("-o missing/policy.json", "missing/policy.json"),
        ("-o a.json --json a.json", "two results"),
        ("--output-pulsar2 config.json", "Pulsar2 has no bf16"),
        ("--state notes.txt", "not the state of a search"),
    ],
)
def test_trouble_is_named_before_the_search_and_nothing_is_lost(rng, tmp_path, options, message):
    model = deep_model(rng, OFFSET, depth=2, at=0)
    (tmp_path / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in pdiff("search", model, *options.split(), status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
