"""Tolerances, integer outputs, and the Markdown summary."""

import json
import shlex

import numpy as np
import onnx
import pytest
from conftest import DIT, parse_model, pdiff, report, run_model, sqnr_db
from markdown_it import MarkdownIt

f32 = np.float32
TWO = "g (float[n] x) => (float[n] y, float[n] z) { y = Neg(x) z = Abs(x) }"
IDS = "g (float[n, 999] x) => (int64[n] ids, float[n, 999] y) { ids = ArgMax<axis=1, keepdims=0>(x) y = Neg(x) }"


def job(folder, graph, *samples, **weights):
    """A model and the option that feeds it."""
    onnx.save(parse_model(graph, **weights) if isinstance(graph, str) else graph, folder / "m.onnx")
    (folder / "in").mkdir(exist_ok=True)
    for index, x in enumerate(samples):
        np.savez(folder / f"in/{index}.npz", x=x)
    return [folder / "m.onnx", "--inputs", folder / "in"]


def outputs(*args, status=None):
    return {output["name"]: output for output in report(*args, status=status)["runs"][-1]["outputs"]}


def misses(reference, own, atol=1e-5, rtol=1e-5):
    reference, own = np.float64(reference), np.float64(own)
    return int((~np.isclose(own, reference, 0, atol) & ~np.isclose(own, reference, rtol, 0)).sum())


def near_ties(rows, ties):
    """Scores whose winner, in the first rows, wins by less than bf16 can hold."""
    x = np.zeros((rows, 999), f32)
    x[:, 998] = 1.001
    x[:ties, 997] = 1
    return x


@pytest.mark.parametrize("rng", range(3), indirect=True)
def test_mismatches_are_counted_as_numpy_does(tmp_path, rng):
    samples = [rng.standard_normal(n, f32) * 3 for n in (700, 33)]
    x = np.concatenate(samples)
    atol, rtol = rng.uniform(1e-5, 4e-4, 2)
    args = [*job(tmp_path, TWO, *samples), "--precision", "fp16"]
    for options, bounds in [
        (["--atol", atol], {"atol": atol}),
        (["--rel-tol", rtol], {"rtol": rtol}),
        (["--abs-tol", atol, "--rtol", rtol], {"atol": atol, "rtol": rtol}),
    ]:
        expected = misses(x, x.astype(np.float16), **bounds)
        assert 0 < expected < x.size
        assert outputs(*args, *options, status=1)["y"]["mismatches"] == expected


def test_the_bounds_are_alternatives_and_relative_to_the_reference(tmp_path):
    a = job(tmp_path, "g (float[1] x) => (float[1] y) { y = Identity(x) }", f32([2]))
    onnx.save(parse_model("g (float[1] x) => (float[1] y) { y = Add(x, x) }"), tmp_path / "b.onnx")
    pair = [a[0], tmp_path / "b.onnx", *a[1:], "--precision", "fp32"]
    pdiff(*pair, "--atol", 2)
    pdiff(*pair, "--rtol", 1)
    pdiff(*pair, "--atol", 1.9, "--rtol", 0.9, status=1)
    pdiff(*pair, "--atol", 2, "--min-sqnr", 1, status=1)


@pytest.mark.parametrize("spelling", ["0.1 z:1e-7", "z=1e-7 --atol 0.1", ":0.1 z:1 z:1e-7"])
def test_tolerances_by_output(tmp_path, rng, spelling):
    args = [*job(tmp_path, TWO, rng.standard_normal(99, f32)), "--atol", *spelling.split()]
    y, z = outputs(*args, status=1).values()
    assert [(o["atol"], o["rtol"], o["verdict"]) for o in (y, z)] == [(0.1, 1e-5, "pass"), (1e-7, 1e-5, "fail")]
    assert f"{z['mismatches']} of 99" in pdiff(*args, status=1).stdout.splitlines()[0]


def test_a_name_may_hold_a_colon(tmp_path):
    model = parse_model("g (float[9] x) => (float[9] y) { y = Neg(x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "out:0"
    assert outputs(*job(tmp_path, model, np.ones(9, f32)), "--atol", "out:0:0.5")["out:0"]["atol"] == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--atol velocty:1", "--atol: there is no output 'velocty'; did you mean 'velocity'?"),
        ("--rtol=-1", "--rtol: expected a finite number from 0"),
        ("--atol 1 b.onnx", "put 'b.onnx' before it"),
        ("--atol 1 --max-mismatch 2", "such as 0.02 or 2%"),
        ("--max-mismatch 2%", "needs --atol or --rtol"),
        ("--markdown - --json -", "cannot both go"),
    ],
)
def test_bad_options_are_named(options, message):
    assert message in pdiff(DIT / "dit.onnx", *options.split(), status=2).stderr


def test_no_share_of_mismatches_excuses_an_overflow(tmp_path):
    args = job(tmp_path, TWO, f32([1, 2, 1e6, np.nan]))
    assert outputs(*args, "--precision", "fp16", "--atol", 1, "--max-mismatch", 1, status=1)["y"]["mismatches"] == 1


def test_ids_must_be_equal(tmp_path):
    args = job(tmp_path, IDS, near_ties(60, 29), near_ties(40, 0))
    ids = outputs(*args, status=1)["ids"]
    assert (ids["labels"], ids["mismatches"], ids["verdict"]) == (True, 29, "fail")
    assert ids["sqnr_db"] > 60
    assert "'ids' differs in 29 of 100 values" in pdiff(*args, status=1).stdout
    for options in ["--min-sqnr 10", "--atol 5 --rtol 0.1", "--max-mismatch 28%"]:
        pdiff(*args, *options.split(), status=1)
    for options in ["--max-mismatch 0.29", "--max-mismatch ids:29%", "--atol 0.1 ids:1"]:
        pdiff(*args, *options.split())


@pytest.mark.parametrize(
    ("kind", "nodes", "is_label"),
    [
        ("bool", "y = Greater(x, s)", True),
        ("uint8", "b = Greater(x, s) y = Cast<to=2>(b)", True),
        ("uint8", "a = ArgMax(x) f = Cast<to=1>(a) y = Cast<to=2>(f)", True),
        ("int64", "r = Round(x) y = Cast<to=7>(r)", True),
        ("uint8", "r = Abs(x) c = Cast<to=2>(r) y = Transpose(c)", False),
        ("uint8", "q = QuantizeLinear(x, s) y = Transpose(q)", False),
    ],
)
def test_which_integers_are_labels(tmp_path, rng, kind, nodes, is_label):
    graph = f"g (float[9,9] x) => ({kind}[] y) {{ {nodes} }}"
    args = job(tmp_path, graph, rng.standard_normal((9, 9), f32), s=f32(0.1))
    assert outputs(*args)["y"].get("labels", False) == is_label


def test_large_ids_are_told_apart(tmp_path):
    graph = "g (int64[1] x) => (int64[1] y) { y = Add(x, k) }"
    a = job(tmp_path, graph, np.int64([2**60]), k=np.int64(0))
    onnx.save(parse_model(graph, k=np.int64(1)), tmp_path / "b.onnx")
    assert "differs in 1 of 1" in pdiff(a[0], tmp_path / "b.onnx", *a[1:], status=1).stdout


def test_a_zero_point_is_no_signal(tmp_path, rng):
    x = rng.standard_normal(999, f32)
    graph = "g (float[n] x) => (uint8[n] y) { h = Mul(x, k) y = QuantizeLinear(h, s, z) }"
    a = job(tmp_path, graph, x, k=f32(1), s=f32(0.25), z=np.uint8(128))
    onnx.save(parse_model(graph, k=f32(2), s=f32(0.25), z=np.uint8(128)), tmp_path / "b.onnx")
    y = outputs(a[0], tmp_path / "b.onnx", *a[1:], status=1)["y"]
    assert y["sqnr_db"] == pytest.approx(sqnr_db(np.round(4 * x), np.round(8 * x)))
    assert y["reference_range"] == [128 + np.round(4 * x).min(), 128 + np.round(4 * x).max()]


def test_sweeps_and_steps_use_the_tolerance(tmp_path, rng):
    x = rng.standard_normal(99, f32)
    args = [*job(tmp_path, TWO, x), "--precision", "fp16", "--rtol", 1e-4]
    steps = report(*args, "--steps", 2, "--feed", "y=x", status=1)["steps"]
    expected = misses(x, x.astype(np.float16), rtol=1e-4)
    assert [step["runs"][0]["outputs"][0]["mismatches"] for step in steps] == [expected] * 2
    sweep = report(args[0], *args[3:], "--sweep", "n=50,99", status=1)["sweep"]
    alone = outputs(args[0], *args[3:], "--dim", "n=50")["y"]
    assert sweep[0]["runs"][0]["outputs"][0]["mismatches"] == alone["mismatches"] > 0


def test_a_device_is_held_to_the_gate(tmp_path):
    args = job(tmp_path, "g (float[2,999] x) => (int64[2] y) { y = ArgMax<axis=1, keepdims=0>(x) }", near_ties(2, 0))
    (tmp_path / "board").mkdir()
    np.int64([998, 997]).tofile(tmp_path / "board/y.bin")
    assert outputs(*args, "--device-outputs", tmp_path / "board", status=1)["y"]["mismatches"] == 1


def test_a_gate_makes_convert_verify(tmp_path, rng):
    model, *inputs = job(tmp_path, TWO, rng.standard_normal(99, f32))
    convert = ["convert", model, *inputs, "-o", tmp_path / "half.onnx", "--precision", "fp16"]
    assert "Verified" in pdiff(*convert, "--rtol", 2**-11).stdout
    assert "DIFFERS" in pdiff(*convert, "--rtol", 2**-13, status=1).stdout


def test_a_search_meets_a_tolerance(tmp_path):
    args = [DIT / "dit_bf16.onnx", "--dim", "L=16"]
    atol = outputs(*args)["velocity"]["max_abs_error"] / 2
    found = report("search", *args, "--atol", atol, "--trials", 16, "--state", tmp_path / "state", status=0)
    assert found["keep_fp32"]
    assert "--atol" in found["check_command"]
    assert outputs(*shlex.split(found["check_command"])[1:], status=0)["velocity"]["max_abs_error"] <= atol


def test_a_search_keeps_ids(tmp_path):
    graph = "g (float[n,999] x) => (int64[n] y) { h = Relu(x) y = ArgMax<axis=1, keepdims=0>(h) }"
    model, *inputs = job(tmp_path, graph, near_ties(9, 1))
    pdiff("search", model, *inputs, "-o", tmp_path / "policy.json", cwd=tmp_path)
    assert set(run_model(model, {"x": near_ties(9, 1)}, tmp_path, "--policy", tmp_path / "policy.json")["y"]) == {998}


def test_a_policy_may_have_trailing_commas(tmp_path):
    (tmp_path / "p.json").write_text('\ufeff{"version": 1, # the first\n "activations": "fp16",\n}')
    assert report(DIT / "dit.onnx", "--dim", "L=8", "--policy", tmp_path / "p.json")["runs"][0]["precision"] == "fp16"


def rendered(markdown):
    """All tokens, the inline ones too."""
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    return [token for block in blocks for token in [block, *(block.children or [])]]


def test_the_summary_has_the_verdict_the_figures_and_the_cure(tmp_path):
    args = [DIT / "dit.onnx", "--sweep", "L=16,1292", "--min-sqnr", 30]
    pdiff(*args, "--markdown", tmp_path / "s.md", "--json", tmp_path / "r.json", status=1)
    (run,) = json.loads((tmp_path / "r.json").read_text())["runs"]
    tokens = rendered((tmp_path / "s.md").read_text())
    texts = [token.content for token in tokens if token.type == "text"]
    assert {"FAIL", "large-angle", "1292", f"{run['outputs'][0]['sqnr_db']:.1f} dB"} <= set(texts)
    assert sum(token.type == "table_open" for token in tokens) == 3
    (commands,) = [token.content.splitlines() for token in tokens if token.type == "fence"]
    assert commands == [run["findings"][0]["command"], run["findings"][0]["check_command"]]


@pytest.mark.parametrize(
    "name", ["</details><img/src=x>", "a|b\\|c", "`x``", "[a](b)**c**~~d~~$e$", "@user#1:smile:www.a.org", "```"]
)
def test_names_stay_text_in_the_summary(tmp_path, name):
    model = parse_model("g (float[2,9] x) => (float[2,9] y) { y = Exp(x) }")
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    args = job(tmp_path, model, np.full((2, 9), 20, f32))
    tokens = rendered(pdiff(*args, "--precision", "fp16", "--markdown", "-", status=1).stdout)
    assert sum(token.type == "code_inline" and token.content == name.rstrip(":") for token in tokens) >= 3
    assert sum(token.type == "html_block" for token in tokens) == 2
    assert not {token.type for token in tokens} & {"html_inline", "link_open", "image", "s_open", "em_open"}
    assert not set("".join(token.content for token in tokens if token.type == "text")) & set("@#<|`$*[~")
