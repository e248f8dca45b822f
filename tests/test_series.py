"""--sweep and --steps, against loops written here around onnxruntime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import DIT, SHARED, needs_shared, parse_model, pdiff, read_tensors, report, sqnr_db

LLAMA = SHARED / "zoo/llama_kv_ts17"
CACHE = ["--feed", "present.*=past_key_values.*"]


def session(model):
    return onnxruntime.InferenceSession(str(model), providers=["CPUExecutionProvider"])


def perturbed(path, destination, rng):
    """A copy with noisy weights: a second model whose drift onnxruntime computes as well as we do."""
    model = onnx.load(path)
    for weight in model.graph.initializer:
        values = onnx.numpy_helper.to_array(weight)
        if values.dtype == np.float32 and values.ndim == 2:
            noisy = values * rng.normal(1, 0.02, values.shape).astype(np.float32)
            weight.CopyFrom(onnx.numpy_helper.from_array(noisy, weight.name))
    onnx.save(model, destination)
    return destination


def check(entry, reference, candidate):
    assert entry["sqnr_db"] == pytest.approx(sqnr_db(reference, candidate), abs=0.02)
    ratio = np.std(candidate, dtype=np.float64) / np.std(reference, dtype=np.float64)
    assert entry["std_ratio"] == pytest.approx(ratio, abs=1e-5)


def test_a_sweep_gives_each_size_the_figures_of_its_own_comparison():
    models = [DIT / "dit.onnx", DIT / "dit_bf16.onnx"]
    swept = report(*models, "--sweep", "L=16,700,64", status=0)
    assert [point["size"] for point in swept["sweep"]] == [16, 700, 64]
    for point in swept["sweep"]:
        alone = report(*models, "--dim", f"L={point['size']}")
        assert [run["sqnr_db"] for run in point["runs"]] == [run["outputs"][0]["sqnr_db"] for run in alone["runs"]]


def test_a_sweep_fails_at_its_worst_size_and_shows_why():
    text = pdiff(DIT / "dit.onnx", "--sweep", "L=16,1292,32", "--min-sqnr", 30, status=1).stdout
    assert "at L=1292" in text.splitlines()[0]
    assert any(line.split()[:1] == ["1292"] and "large-angle" in line for line in text.splitlines())


@pytest.mark.parametrize(
    ("options", "times", "scale"),
    [
        (["t=1:0"], [1, 0.75, 0.5, 0.25, 0], 1),
        (["t=0.9,0.8,0.5,0.1"], [0.9, 0.8, 0.5, 0.1, 0], 1),
        (["t=4,3,1,0.5,0.25", "--time-scale", 4], [4, 3, 1, 0.5, 0.25], 4),
    ],
)
def test_euler_steps_match_a_sampler_around_onnxruntime(tmp_path, rng, options, times, scale):
    models = [DIT / "dit.onnx", perturbed(DIT / "dit.onnx", tmp_path / "noisy.onnx", rng)]
    sessions = [session(model) for model in models]
    shapes = {i.name: [24 if size == "L" else size for size in i.shape] for i in sessions[0].get_inputs()}
    feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items() if name != "t"}
    feeds["t5_mask"][:] = 1
    np.savez(tmp_path / "in.npz", **feeds)
    loop = ["--steps", 4, "--feed", "velocity=x", "--euler", "--schedule", *options]
    steps = report(*models, "--precision", "fp32", "--inputs", tmp_path / "in.npz", *loop)["steps"]

    states = [feeds["x"], feeds["x"]]
    for step, now, then in zip(steps, times[:-1], times[1:], strict=True):
        slopes = [
            s.run(None, feeds | {"x": x, "t": np.float32([now])})[0] for s, x in zip(sessions, states, strict=True)
        ]
        states = [x + np.float32((then - now) / scale) * v for x, v in zip(states, slopes, strict=True)]
        check(step["runs"][0]["outputs"][0], *slopes)
        check(step["runs"][0]["states"][0], *states)


@needs_shared
@pytest.mark.parametrize("data", ["test_data_set_0", "test_data_set_1"])
def test_a_cache_grows_as_in_greedy_decoding_around_onnxruntime(tmp_path, rng, data):
    models = [LLAMA / "model.onnx", perturbed(LLAMA / "model.onnx", tmp_path / "noisy.onnx", rng)]
    sessions = [session(model) for model in models]
    names = [i.name for i in sessions[0].get_inputs()]
    ids, mask, positions, *cache = read_tensors(LLAMA / data, "input")
    steps = report(*models, "--precision", "fp32", "--inputs", LLAMA / data, "--steps", 12, *CACHE)["steps"]
    assert len(steps) == 12

    caches = [cache, cache]
    for step in steps:
        feeds = [dict(zip(names, [ids, mask, positions, *own], strict=True)) for own in caches]
        outputs = [s.run(None, feed) for s, feed in zip(sessions, feeds, strict=True)]
        for entry, *pair in zip(step["runs"][0]["outputs"], *outputs, strict=True):
            check(entry, *pair)
        caches = [own[1:] for own in outputs]
        ids = outputs[0][0][:, -1:].argmax(-1)
        mask = np.concatenate([mask, np.ones_like(ids)], 1)
        positions = positions[:, -1:] + 1


@needs_shared
def test_without_a_cache_the_sequence_grows(tmp_path, rng):
    folder = SHARED / "zoo/llama_ts17"
    models = [folder / "model.onnx", perturbed(folder / "model.onnx", tmp_path / "noisy.onnx", rng)]
    ids, mask = read_tensors(folder / "test_data_set_0", "input")
    loop = ["--steps", 3, "--feed", "logits=input_ids", "--inputs", folder / "test_data_set_0"]
    for step in report(*models, "--precision", "fp32", *loop)["steps"]:
        logits = [session(model).run(None, {"input_ids": ids, "attention_mask": mask})[0] for model in models]
        check(step["runs"][0]["outputs"][0], *logits)
        ids = np.concatenate([ids, logits[0][:, -1:].argmax(-1)], 1)
        mask = np.concatenate([mask, np.ones_like(ids[:, :1])], 1)


@pytest.fixture
def accumulator(tmp_path):
    graph = "g (float[64] total, float[64] x) => (float[64] next) { next = Add(total, x) }"
    onnx.save(parse_model(graph), tmp_path / "sum.onnx")
    return tmp_path / "sum.onnx"


def test_rounding_compounds_and_samples_loop_apart(accumulator, tmp_path, rng):
    def bf16(values):
        return values.astype(ml_dtypes.bfloat16).astype(np.float32)

    x = rng.uniform(1, 2, (2, 64)).astype(np.float32)
    (tmp_path / "in").mkdir()
    for i in range(2):
        np.savez(tmp_path / f"in/{i}.npz", total=x[i], x=x[i])
    result = report(accumulator, "--inputs", tmp_path / "in", "--steps", 600, "--feed", "next=total", status=1)
    exact, narrow = x, bf16(x)
    for step in result["steps"]:
        exact, narrow = exact + x, bf16(narrow + bf16(x))
        check(step["runs"][0]["outputs"][0], exact, narrow)
    assert result["steps"][0]["runs"][0]["verdict"] == "pass"
    assert result["runs"][0]["outputs"][0]["sqnr_db"] == result["steps"][-1]["runs"][0]["sqnr_db"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--steps 3", "needs --feed"),
        ("--feed next=total", "need --steps"),
        ("--steps 3 --feed nxt=total", "did you mean 'next'"),
        ("--steps 3 --feed next=total --feed next=total", "fed twice"),
        ("--steps 3 --feed p.*=q.*", "no output matches"),
        ("--steps 3 --feed next=total --euler", "--schedule"),
        ("--steps 3 --feed next=total --schedule x=1,2", "3 or 4 values"),
        ("--steps 3 --feed next=total --euler --schedule x=1000:0", "--time-scale"),
        ("--steps 3 --feed next=total --schedule x=1:0 --set x=1", "follows --schedule"),
        ("--sweep L=4,8", "no free axis 'L'"),
        ("--sweep L=4,x", "not a whole number"),
        ("--sweep L=4 --inputs somewhere", "does not go with --inputs"),
        ("--sweep L=4 --steps 2", "not both"),
    ],
)
def test_options_that_do_not_fit_are_named(accumulator, options, message):
    assert message in pdiff(accumulator, *options.split(), status=2).stderr
