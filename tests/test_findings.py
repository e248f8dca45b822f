"""Findings: each kind on a small graph and on real exports, with its command pasted into a shell."""

import json
import os
import subprocess

import ml_dtypes
import numpy as np
import onnx
import pytest
from conftest import BINARY, DIT, SHARED, needs_shared, parse_model, pdiff, report

ZOO = SHARED / "zoo"
LOWEST = np.finfo(np.float32).min
RMS_NORM = """g (float[N,8] x) => (float[N,8] y) {
    s = Pow(x, two) m = ReduceMean(s, last) e = Add(m, epsilon) r = Sqrt(e) y = Div(x, r) }"""
MASKED_SOFTMAX = (
    "g (float[2,8] x, bool[2,8] keep) => (float[2,8] y) { m = Where(keep, zero, hidden) s = Add(x, m) y = Softmax(s) }"
)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(text, path="model.onnx", **weights):
    """Each node is named by its operator and its output, as "Pow_s"."""
    model = parse_model(text, **{k: np.float32(v) if isinstance(v, float) else v for k, v in weights.items()})
    for node in model.graph.node:
        node.name = f"{node.op_type}_{node.output[0]}"
    onnx.save(model, path)
    return path


def inputs(path="inputs.npz", **arrays):
    np.savez(path, **{k: v.astype(np.float32) if v.dtype == np.float64 else v for k, v in arrays.items()})
    return ["--inputs", path]


def rms_norm(epsilon=1e-6):
    return save(RMS_NORM, two=2.0, last=[-1], epsilon=epsilon)


def with_quantizer(text, tensor, low, high, codes=np.uint8, **weights):
    """The plain model, and a copy with a Q/DQ pair for that range after one tensor."""
    scale = np.float32((high - low) / np.iinfo(codes).max)
    pair = f" q = QuantizeLinear(raw, scale, point) {tensor} = DequantizeLinear(q, scale, point)"
    start = text.index(f" {tensor} = ")
    end = text.index(")", start) + 1
    quantized = text[:start] + text[start:end].replace(tensor, "raw", 1) + pair + text[end:]
    return save(text, **weights), save(quantized, "qdq.onnx", scale=scale, point=codes(round(-low / scale)), **weights)


def candidate(*args, status=None):
    return report(*args, status=status)["runs"][-1]


def sqnr(run):
    return min(999 if output["sqnr_db"] is None else output["sqnr_db"] for output in run["outputs"])


def kinds(findings):
    return [finding["kind"] for finding in findings]


def paste(finding):
    """The candidate's run after the finding's commands have gone through a shell."""
    command, check = finding["command"], finding["check_command"]
    script = f"{command} >&2 && {check} --json -" if check else f"{command} --json -"
    path = os.environ | {"PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(["bash", "-c", script], env=path, capture_output=True, text=True, check=False)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)["runs"][-1]


def zoo(name, parent=None):
    return [*([ZOO / parent / "model.onnx"] if parent else []), ZOO / name / "model.onnx", "--inputs", ZOO / name]


def test_baking_cures_the_dit():
    unbaked, _, baked = report(DIT / "dit.onnx", DIT / "dit_bf16.onnx", "--dim", "L=1292")["runs"]
    first = unbaked["findings"][0]
    assert (first["kind"], first["op"], first["scope"]) == ("large-angle", "Cos", "transformer/layers.0/self_attn")
    assert first["message"].startswith("angle reaches 1355 rad, where bf16 steps by 8; 6 of 16 frequency pairs")
    assert "run `precision-diff bake-rope" in first["message"]
    assert len(first["also_at"]) == 7
    assert baked["findings"] == []
    assert sqnr(paste(first)) >= sqnr(unbaked) + 13
    island = [word for node in first["keep_fp32"] for word in ("--keep-fp32", node)]
    assert sqnr(candidate(DIT / "dit.onnx", "--dim", "L=1292", *island)) >= sqnr(unbaked) + 13


def test_findings_do_not_depend_on_what_is_compared_or_on_the_machine():
    options = ([], ["--tensors", "outputs"], ["--tensors", "all"], ["--threads", "1"], ["--isa", "portable"])
    found = [candidate(DIT / "dit.onnx", "--dim", "L=500", *option)["findings"] for option in options]
    assert found[0]
    assert all(findings == found[0] for findings in found)


def test_lost_frequencies_match_numpy():
    frequencies = (10000 ** -(np.arange(16) / 16)).astype(np.float32)
    text = """g (int64[4096,1] p) => (float[4096,16] y) { f = Cast<to=1>(p) a = Mul(f, w) y = Cos(a) }"""
    positions = np.arange(4096).reshape(-1, 1)
    run = candidate(save(text, w=frequencies), *inputs(p=positions), status=1)
    narrow = positions.astype(ml_dtypes.bfloat16)
    assert len(np.unique(narrow)) == 769
    error = (narrow * frequencies.astype(ml_dtypes.bfloat16)).astype(np.float64) - positions * frequencies
    lost = np.sum(np.abs(np.angle(np.exp(1j * error))).max(axis=0) >= 0.5)
    (finding,) = run["findings"]
    assert f"4095 rad, where bf16 steps by 16; {lost} of 16" in finding["evidence"]
    assert paste(finding)["outputs"][0]["max_abs_error"] <= 2**-9 + 2e-4  # the reference's angle is float32


def test_timestep_angles_are_kept_in_float32():
    text = "g (float[1] t) => (float[64] y, float[1] n) { a = Mul(t, w) y = Sin(a) n = Neg(t) }"
    run = candidate(save(text, w=np.geomspace(1, 1e-4, 64, dtype=np.float32)), "--set", "t=937.3")
    (finding,) = run["findings"]
    assert "--keep-fp32" in finding["command"]
    assert "--set t=937.3" in finding["command"]
    assert sqnr(run) < 20 < 45 < sqnr(paste(finding))


def test_overflow_behind_a_finite_output():
    run = candidate(rms_norm(), *inputs(x=np.full((1, 8), 300.0)), "--precision", "fp16", status=1)
    (finding,) = run["findings"]
    assert run["outputs"][0]["range"] == [0, 0]
    assert (finding["kind"], finding["node"]) == ("overflow", "Pow_s")
    assert "90000" in finding["evidence"]
    assert sqnr(paste(finding)) > 60


def test_one_destroyed_row_fails_the_verdict(rng):
    x = rng.standard_normal((4096, 8))
    x[77, 3] = 300
    result = report(rms_norm(), *inputs(x=x), "--precision", "fp16", status=1)
    assert sqnr(result["runs"][0]) > result["gate"]["min_sqnr_db"]
    assert result["runs"][0]["findings"][0]["destroys_output"]


def test_the_finding_names_the_sample_that_overflows(rng):
    os.mkdir("samples")
    inputs("samples/a.npz", x=rng.standard_normal((3, 8)))
    inputs("samples/b.npz", x=400 * rng.standard_normal((5, 8)))
    arguments = [rms_norm(), "--inputs", "samples", "--precision", "fp16"]
    (finding,) = candidate(*arguments)["findings"]
    assert finding["sample"] == 1
    assert finding["sample_name"].startswith("b")
    assert f"in sample '{finding['sample_name']}'" in pdiff(*arguments, status=1).stdout


def test_an_overflow_that_is_absorbed_is_a_note():
    text = "g (float[64] x) => (float[64] y) { n = Neg(x) e = Exp(n) d = Add(e, one) y = Div(one, d) }"
    run = candidate(save(text, one=1.0), *inputs(x=np.linspace(-20, 20, 64)), "--precision", "fp16", status=0)
    assert (kinds(run["findings"]), kinds(run["notes"])) == ([], ["overflow"])


def test_an_overflow_of_values_that_arrive_wrong_is_not_reported(rng):
    model = save("g (float[999] x) => (float[999] y) { s = Sin(x) d = Div(c, s) y = Atan(d) }", c=3e4)
    run = candidate(model, *inputs(x=rng.uniform(5e3, 9e3, 999)), "--precision", "fp16", "--tensors", "all")
    assert next(tensor for tensor in run["tensors"] if tensor["name"] == "d")["clipped"] > 0
    assert kinds(run["findings"]) == ["large-angle"]


def test_an_output_beyond_the_format_needs_another_format():
    model = save("g (float[8] x) => (float[8] y) { y = Mul(x, x) }")
    (finding,) = candidate(model, *inputs(x=np.full(8, 300.0)), "--precision", "fp16")["findings"]
    assert paste(finding)["precision"] == "bf16"


def test_a_finding_says_which_cast_was_overridden():
    text = RMS_NORM.replace("s = Pow(x,", "w = Cast<to=1>(x) s = Pow(w,").replace("Div(x,", "Div(w,")
    arguments = [save(text, two=2.0, last=[-1], epsilon=1e-6), *inputs(x=np.full((1, 8), 300.0)), "--precision", "fp16"]
    (finding,) = candidate(*arguments)["findings"]
    assert finding["overridden_cast"] == "Cast_w"
    assert "--keep-casts" in finding["message"]
    assert candidate(*arguments, "--keep-casts", status=0)["findings"] == []


def test_a_lost_epsilon_is_a_note_until_a_row_is_zero(rng):
    x = rng.standard_normal((4, 8))
    arguments = [rms_norm(1e-12), *inputs(x=x), "--precision", "fp16"]
    run = candidate(*arguments, status=0)
    assert (kinds(run["findings"]), kinds(run["notes"])) == ([], ["underflow"])
    x[2] = 0
    inputs(x=x)
    run = candidate(*arguments, status=1)
    (finding,) = run["findings"]
    assert (finding["kind"], finding["node"], run["notes"]) == ("underflow", "Add_e", [])
    assert "epsilon 1e-12" in finding["evidence"]
    assert sqnr(paste(finding)) > 55


def test_a_tensor_below_the_format_underflows(rng):
    text = "g (float[64] x) => (float[64] y) { a = Mul(x, c) b = Mul(a, c) d = Div(b, c) y = Div(d, c) }"
    (finding,) = candidate(save(text, c=1e-4), *inputs(x=rng.standard_normal(64)), "--precision", "fp16")["findings"]
    assert (finding["kind"], finding["node"]) == ("underflow", "Mul_b")
    assert sqnr(paste(finding)) > 50


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_mask_of_lowest_is_a_note_until_it_hides_a_whole_row(precision, rng):
    keep = np.arange(16).reshape(2, 8) % 8 < 5
    x = rng.standard_normal((2, 8))
    arguments = [save(MASKED_SOFTMAX, zero=0.0, hidden=LOWEST), *inputs(x=x, keep=keep), "--precision", precision]
    run = candidate(*arguments, "--tensors", "all", status=0)
    assert (kinds(run["findings"]), kinds(run["notes"])) == ([], ["mask-constant"])
    scores = next(tensor for tensor in run["tensors"] if tensor["name"] == "s")
    assert 45 < scores["sqnr_db"] < 85  # of the scores that are not hidden
    keep[1] = False
    inputs(x=x, keep=keep)
    run = candidate(*arguments, status=1)
    (finding,) = run["findings"]
    assert (finding["kind"], finding["node"], run["outputs"][0]["nan"]) == ("mask-constant", "hidden", 8)
    assert sqnr(paste(finding)) > 40


def test_a_mask_that_multiplies_zero_by_infinity(rng):
    text = """g (float[2,8] x, float[2,8] keep) => (float[2,8] y) {
        h = Sub(one, keep) m = Mul(h, c) s = Add(x, m) y = Softmax(s) }"""
    feeds = inputs(x=rng.standard_normal((2, 8)), keep=np.ones((2, 8)))
    (finding,) = candidate(save(text, one=1.0, c=LOWEST), *feeds)["findings"]
    assert (finding["kind"], finding["node"]) == ("mask-constant", "c")
    assert "Mul_m" in finding["evidence"]
    assert sqnr(paste(finding)) > 40


def test_a_mask_that_comes_with_the_inputs(rng):
    model = save("g (float[2,8] x, float[2,8] mask) => (float[2,8] y) { s = Add(x, mask) y = Softmax(s) }")
    mask = np.where(np.arange(16).reshape(2, 8) < 5, 0, LOWEST)
    x = rng.standard_normal((2, 8))
    (finding,) = candidate(model, *inputs(x=x, mask=mask), status=1)["findings"]
    assert (finding["kind"], finding["node"]) == ("mask-constant", "mask")
    assert sqnr(paste(finding)) > 40
    assert candidate(model, *inputs(x=x, mask=mask[[0, 0]]), status=0)["findings"] == []


@pytest.mark.parametrize("hidden", [-65535.0, -100.0])
def test_a_mask_that_sets_the_scale(hidden, rng):
    models = with_quantizer(MASKED_SOFTMAX, "s", hidden - 10, 10, np.uint16, zero=0.0, hidden=hidden)
    feeds = inputs(x=rng.uniform(-10, 10, (2, 8)), keep=np.arange(16).reshape(2, 8) % 8 < 6)
    declared, emulated = candidate(*models, *feeds), candidate(models[0], *feeds, "--precision", "u16")
    for run in (declared, emulated):
        assert kinds(run["findings"]) == ["range-outlier"] * (hidden < -100)
        for finding in run["findings"]:
            assert "mask constant 'hidden' (-65535)" in finding["evidence"]
            assert "u16 steps by 1 " in finding["evidence"]
            assert sqnr(paste(finding)) > 50


def test_a_few_channels_that_set_the_scale(rng):
    x = rng.standard_normal((64, 32))
    x[:, 5] *= 200
    weights = rng.standard_normal((32, 16), np.float32)
    weights[5] = 0
    text = "g (float[64,32] x) => (float[64,16] y) { h = Neg(x) y = MatMul(h, w) }"
    models = with_quantizer(text, "h", -np.abs(x).max(), np.abs(x).max(), w=weights)
    (finding,) = candidate(*models, *inputs(x=x), status=1)["findings"]
    assert finding["kind"] == "range-outlier"
    assert "1 of 32 channels along axis 1 (the largest is 5)" in finding["evidence"]
    (finding,) = candidate(models[0], *inputs(x=x), "--precision", "u8", status=1)["findings"]
    assert sqnr(paste(finding)) > 30


def test_clipping_by_a_range_from_other_data(rng):
    text = "g (float[64,32] x) => (float[64,32] y) { h = Neg(x) y = Abs(h) }"
    models = with_quantizer(text, "h", -1, 1)
    inputs("small.npz", x=rng.uniform(-1, 1, (64, 32)))
    feeds = inputs(x=rng.uniform(-4, 4, (64, 32)))
    for arguments in (models, [models[0], "--precision", "u8", "--calibration", "small.npz"]):
        (finding,) = candidate(*arguments, *feeds, status=1)["findings"]
        assert finding["kind"] == "clipping"
        assert sqnr(paste(finding)) > 35


def test_a_range_that_stands_in_for_a_relu_does_not_clip(rng):
    plain = save("g (float[64,32] x) => (float[64,32] y) { h = Neg(x) y = Relu(h) }", "plain.onnx")
    _, quantized = with_quantizer("g (float[64,32] x) => (float[64,32] y) { y = Neg(x) }", "y", 0, 4)
    run = candidate(plain, quantized, *inputs(x=rng.uniform(-4, 4, (64, 32))), "--min-sqnr", 90)
    assert run["findings"] == []


@pytest.mark.parametrize("boxes", [1, 100])
def test_scores_that_share_a_scale_with_boxes_fail_the_verdict(boxes, rng):
    text = "g (float[N,4] boxes, float[N,1] scores) => (float[N,5] y) { y = Concat<axis=1>(boxes, scores) }"
    models = with_quantizer(text, "y", 0, 640)
    feeds = inputs(boxes=rng.uniform(300, 640, (boxes, 4)), scores=rng.uniform(0.2, 1, (boxes, 1)))
    for arguments in (models, [models[0], "--precision", "u8"]):
        run = candidate(*arguments, *feeds, status=1)
        (finding,) = run["findings"]
        assert sqnr(run) > 50
        assert (finding["kind"], finding["destroys_output"]) == ("collapsed-channel", True)
        assert "'scores'" in finding["evidence"]
        assert paste(finding)["findings"] == []


def test_a_channel_of_an_output_that_is_flushed(rng):
    model = save("g (float[64,3] x) => (float[64,3] y) { y = Neg(x) }")
    run = candidate(
        model, *inputs(x=rng.standard_normal((64, 3)) * [1e-4, 1e-4, 3e-9]), "--precision", "fp16", status=1
    )
    assert kinds(run["findings"]) == ["collapsed-channel"]
    assert paste(run["findings"][0])["findings"] == []


@pytest.mark.parametrize(
    "body",
    ["m = ReduceMean(x, last) y = Sub(x, m)", "y = LayerNormalization(x, ones)"],
    ids=["decomposed", "fused"],
)
def test_a_large_mean_cancels(body, rng):
    model = save(f"g (float[16,64] x) => (float[16,64] y) {{ {body} }}", last=[-1], ones=np.ones(64, np.float32))
    (finding,) = candidate(model, *inputs(x=300 + rng.standard_normal((16, 64))), status=1)["findings"]
    assert (finding["kind"], finding["tensor"]) == ("cancellation", "y")
    assert sqnr(paste(finding)) > 45


def test_a_variance_by_squares_cancels(rng):
    text = """g (float[16,64] x) => (float[16,1] y) {
        s = Mul(x, x) a = ReduceMean(s, last) m = ReduceMean(x, last) b = Mul(m, m) v = Sub(a, b) y = Sqrt(v) }"""
    (finding,) = candidate(save(text, last=[-1]), *inputs(x=30 + rng.standard_normal((16, 64))), status=1)["findings"]
    assert (finding["kind"], finding["node"]) == ("cancellation", "Sub_v")
    assert sqnr(paste(finding)) > 45


def test_drift_does_not_start_at_a_tensor_without_consequence(rng):
    text = """g (float[999] x) => (float[999] y) {
        a = Add(x, one) b = Sub(a, one) noise = Sub(b, x) c = Add(x, noise) d = Mul(c, k) y = Exp(d) }"""
    arguments = [save(text, one=1.0, k=10.0), *inputs(x=rng.uniform(2, 3, 999)), "--tensors", "all"]
    assert "drift starts  at Exp_y" in pdiff(*arguments, status=1).stdout


@pytest.mark.parametrize("name", ["it's $(touch hacked) `touch hacked`; *", "-x", "two\nlines\x1b[2J", "[a]"])
def test_names_in_a_command_stay_text(name):
    model = onnx.load(rms_norm())
    model.graph.node[0].name = name
    onnx.save(model, "a b's.onnx")
    (finding,) = candidate("a b's.onnx", *inputs(x=np.full((1, 8), 300.0)), "--precision", "fp16")["findings"]
    assert finding["node"] == name
    assert finding["command"].isprintable()
    assert sqnr(paste(finding)) > 60
    assert not os.path.exists("hacked")


def test_the_terminal_shows_the_command_as_it_was_invoked():
    text = pdiff(DIT / "dit.onnx", "--dim", "L=600", status=None).stdout
    assert f"run   {BINARY} bake-rope" in text
    assert len(text.splitlines()) <= 40


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "bert_ts14",
        "bert_ts17",
        "bert_sdpa_dyn23",
        "gpt2_ts14",
        "gpt2_dyn18",
        "siglip_vision_ts17",
        "siglip_vision_dyn21",
        "siglip_vision_dyn23",
        "resnet_ts17",
        "resnet_dyn18_raw",
        "vae_decoder_ts14",
        "oobleck_decoder_ts17",
        "lstm_ts14",
    ],
)
def test_sound_models_have_no_findings(name):
    assert candidate(*zoo(name), status=0)["findings"] == []
    assert candidate(*zoo(name), "--min-sqnr", 60, status=1)["findings"] == []  # now examined in full


@needs_shared
@pytest.mark.parametrize("name", ["llama_ts17", "llama_dyn18", "sd3_ts17", "sd3_dyn23", "flux_ts17"])
def test_exports_with_large_angles(name, rng):
    arguments = zoo(name)
    if name.startswith("llama"):
        ids = rng.integers(0, 128, (1, 512))
        arguments[-2:] = inputs(input_ids=ids, attention_mask=np.ones_like(ids))
    run = candidate(*arguments)
    first = run["findings"][0]
    assert first["kind"] == "large-angle"
    assert first["scope"].removesuffix("_1").endswith(("rotary_emb", "time_proj"))
    assert ("bake-rope" in first["command"]) == name.startswith("llama")
    assert sqnr(paste(first)) > sqnr(run) + 8


@needs_shared
def test_the_outlier_llama_overflows_in_its_second_layer():
    (finding,) = candidate(*zoo("llama_outlier_ts17_fp16", "llama_outlier_ts17"), status=1)["findings"]
    assert finding["kind"] == "overflow"
    assert finding["node"].endswith("layers.1/input_layernorm/Pow")
    assert not any("MatMul" in node for node in finding["keep_fp32"])
    assert sqnr(paste(finding)) > 35


@needs_shared
def test_the_quantized_llama_is_ruined_by_its_mask():
    run = candidate(*zoo("llama_ts17_qdq_u16_contrib", "llama_ts17"), status=1)
    first = run["findings"][0]
    assert (first["kind"], first["node"]) == ("range-outlier", "/model/model/Where_1")
    assert "mask" in first["evidence"]
    assert "5.19e+33" in first["evidence"]
    assert sqnr(paste(first)) > sqnr(run) + 20


def test_a_norm_that_scales_up_small_rows_is_named(rng):
    text = RMS_NORM.replace("float[N,8] x", "float[N,16] pairs").replace("s = Pow", "x = MatMul(pairs, w) s = Pow")
    model = save(text, two=2.0, last=[-1], epsilon=1e-6, w=np.float32(np.vstack([np.eye(8), -np.eye(8)])))
    offsets, rows = rng.normal(0, 100, (16, 8)), rng.normal(0, [[1000]] * 8 + [[1]] * 8, (16, 8))
    (finding,) = candidate(model, *inputs(pairs=np.hstack([offsets + rows, offsets])), status=1)["findings"]
    assert (finding["kind"], finding["node"]) == ("amplification", "Div_y")
    sizes = np.sqrt((rows**2).mean(1))
    stated = [float(word.rstrip(";")) for word in finding["evidence"].split()[10:13:2]]
    assert stated == pytest.approx([sizes.min(), sizes.max()], rel=0.01)
    assert finding["command"] == "precision-diff search model.onnx --precision bf16 --inputs inputs.npz"


def test_a_failure_without_a_finding_leads_through_a_search_to_a_file():
    model = save("g (float[64,8] x) => (float[64,8] y) { a = Tanh(x) b = Exp(a) c = Sqrt(b) y = Exp(c) }")
    search = next(line for line in pdiff(model, "--min-sqnr", 54, status=1).stdout.splitlines() if " search " in line)
    found = pdiff(*search.split()[1:], "-o", "policy.json").stdout
    convert = next(line for line in found.splitlines() if line.startswith("  convert"))
    assert "Verified" in pdiff(*convert.split()[2:]).stdout
    assert sqnr(candidate(model, "model_mixed.onnx")) >= 54
    assert " search " not in pdiff(model, "--min-sqnr", 54, "--steps", 2, "--feed", "y=x", status=1).stdout
