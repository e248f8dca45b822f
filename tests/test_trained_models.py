"""Trained models from Hugging Face against onnxruntime. Set PDIFF_TRAINED_MODELS=1 to download and run them."""

import os

import numpy as np
import onnx
import pytest
from conftest import run_model, sqnr_db
from single_node import onnxruntime_outputs

pytestmark = pytest.mark.skipif(not os.environ.get("PDIFF_TRAINED_MODELS"), reason="set PDIFF_TRAINED_MODELS=1")

MINILM = "Xenova/all-MiniLM-L6-v2"


def download(repository, file):
    from huggingface_hub import errors, hf_hub_download

    try:
        return hf_hub_download(repository, file)
    except (errors.EntryNotFoundError, errors.HfHubHTTPError):
        pytest.skip(f"{repository} does not serve {file}")


def agreement(model, feeds, folder):
    """The lowest SQNR of any output."""
    actual, expected = run_model(model, feeds, folder), onnxruntime_outputs(model, feeds)
    assert {name: y.shape for name, y in actual.items()} == {name: y.shape for name, y in expected.items()}
    return min(sqnr_db(expected[name], actual[name]) for name in expected)


def sentences(rng):
    ids = rng.integers(1000, 20000, (2, 48))
    return {"input_ids": ids, "attention_mask": np.int64(np.arange(48) < [[48], [30]]), "token_type_ids": 0 * ids}


def test_minilm(rng, tmp_path):
    assert agreement(download(MINILM, "onnx/model.onnx"), sentences(rng), tmp_path) > 100


def test_minilm_fp16(rng, tmp_path):
    # onnxruntime computes much of it in float32, so only fp16's own drift is left.
    assert agreement(download(MINILM, "onnx/model_fp16.onnx"), sentences(rng), tmp_path) > 40


def test_minilm_quantized(rng, tmp_path):
    # One flipped rounding spreads, so compare each one's drift from the float32 model.
    feeds, model = sentences(rng), download(MINILM, "onnx/model_quantized.onnx")
    (parent,) = onnxruntime_outputs(download(MINILM, "onnx/model.onnx"), feeds).values()
    (actual,), (expected,) = run_model(model, feeds, tmp_path).values(), onnxruntime_outputs(model, feeds).values()
    assert sqnr_db(parent, actual) == pytest.approx(sqnr_db(parent, expected), abs=0.5)


def test_piper(rng, tmp_path):
    model = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    without_noise = np.float32([0, 1, 0])
    feeds = {"input": rng.integers(1, 100, (1, 40)), "input_lengths": np.int64([40]), "scales": without_noise}
    assert agreement(model, feeds, tmp_path) > 70


def test_kokoro(rng, tmp_path):
    """In two halves. Between them it takes the phase of STFT bins that hold only rounding noise."""
    model = onnx.load(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    style = (rng.standard_normal((1, 256)) / 10).astype(np.float32)
    feeds = {"input_ids": np.int64([[0, *rng.integers(43, 69, 14), 0]]), "style": style, "speed": np.float32([1])}
    (stft,) = (node for node in model.graph.node if node.op_type == "STFT")
    (angles,) = (node.input[0] for node in model.graph.node if node.name.endswith("l_sin_gen/Sin"))
    spectrum = stft.output[0]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (angles, spectrum))
    actual, expected = run_model(model, feeds, tmp_path), onnxruntime_outputs(model, feeds)
    assert sqnr_db(expected[angles], actual[angles]) > 100
    # Its source is the sine of thousands of radians.
    assert sqnr_db(expected[spectrum], actual[spectrum]) > 40

    stft.CopyFrom(
        onnx.helper.make_node("Constant", [], [spectrum], value=onnx.numpy_helper.from_array(expected[spectrum]))
    )
    assert sqnr_db(expected["waveform"], run_model(model, feeds, tmp_path)["waveform"]) > 80


def test_smollm2(rng, tmp_path):
    model = download("HuggingFaceTB/SmolLM2-135M-Instruct", "onnx/model.onnx")
    feeds = {"input_ids": rng.integers(0, 40000, (1, 16)), "attention_mask": np.ones((1, 16), np.int64)}
    feeds["position_ids"] = np.arange(16)[None]
    names = [value.name for value in onnx.load(model).graph.input]
    assert (
        agreement(model, {name: feeds.get(name, np.zeros((1, 3, 0, 64), np.float32)) for name in names}, tmp_path) > 80
    )
