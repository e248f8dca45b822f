"""The models that are timed, each made once in a cache folder."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / "build/bin/precision-diff"
CACHE = Path.home() / ".cache/precision-diff/bench"
DIT_SCRIPTS = ROOT / "tests/models"
DIT_GRAPHS = ROOT.parent / "shared/models"
DIT_SIZES = {"tiny": (16, 16, 32), "bench": (64, 64, 256), "medium": (256, 256, 768)}


@dataclass(frozen=True)
class Workload:
    model: Path
    inputs: Path


def dit(size: str, length: int) -> Workload:
    folder = CACHE / f"dit-{size}"
    model = folder / "dit.onnx"
    if not (folder / "dit_bf16.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        if DIT_GRAPHS.is_dir():
            shutil.copyfile(DIT_GRAPHS / folder.name / model.name, model)
            subprocess.run([sys.executable, DIT_SCRIPTS / "fill_weights.py", model], check=True)
        else:
            subprocess.run([sys.executable, DIT_SCRIPTS / "export_dit.py", size, folder], check=True)
        bake = ["bake-rope", str(model), "-o", str(folder / "dit_bf16.onnx"), "--max-length", "4160"]
        subprocess.run([BINARY, *bake], check=True, capture_output=True)
    channels, tokens, width = DIT_SIZES[size]
    noise = np.random.default_rng(0).standard_normal
    np.savez(
        folder / f"L{length}.npz",
        x=noise((1, channels, length), np.float32),
        t=np.full(1, 0.5, np.float32),
        t5_hidden=noise((1, tokens, width), np.float32),
        t5_mask=np.ones((1, tokens), np.float32),
        seconds_total=np.full(1, 30, np.float32),
        local_add_cond=noise((1, channels + 1, length), np.float32),
    )
    return Workload(model, folder / f"L{length}.npz")


def converted(source: Workload, precision: str) -> Workload:
    """The model with Q/DQ pairs, as a quantizer would hand it over."""
    model = source.model.with_name(f"{source.model.stem}_{precision}.onnx")
    if not model.exists():
        options = ["-o", str(model), "--precision", precision, "--calibration", str(source.inputs)]
        subprocess.run([BINARY, "convert", source.model, *options], check=True, capture_output=True)
    return Workload(model, source.inputs)


def amplified(source: Workload) -> Workload:
    """With inputs beyond the calibrated ranges, which an engine that drops Q/DQ pairs fails to clip."""
    inputs = source.inputs.with_suffix(".amplified.npz")
    np.savez(inputs, **{name: 4 * x if x.ndim > 2 else x for name, x in np.load(source.inputs).items()})
    return Workload(source.model, inputs)


def rounding_probe() -> Workload:
    """Holds no long sum, so that any faithful emulation gives the same bits."""
    model, inputs = CACHE / "rounding-probe.onnx", CACHE / "rounding-probe.npz"
    probe = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        probe (float[64, 64] x) => (float[64, 64] y) { a = Mul(x, x) b = Add(a, x) y = Mul(b, w) }
    """)
    x, w = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    probe.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(probe, model)
    np.savez(inputs, x=x)
    return Workload(model, inputs)


def minilm() -> Workload:
    from huggingface_hub import hf_hub_download

    model, inputs = CACHE / "minilm-clamped.onnx", CACHE / "minilm-clamped.npz"
    if not inputs.exists():
        # Its own mask constant turns every bf16 result into NaN.
        original = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        subprocess.run(
            [BINARY, "optimize", original, "-o", model, "--passes", "clamp-mask"], check=True, capture_output=True
        )
        ids = np.random.default_rng(0).integers(0, 30000, (1, 256))
        np.savez(inputs, input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
    return Workload(model, inputs)


def exported(name: str) -> Workload:
    model, inputs = CACHE / f"{name}.onnx", CACHE / f"{name}.npz"
    if inputs.exists():
        return Workload(model, inputs)
    import networks
    import torch
    from torchvision import models

    torch.manual_seed(0)
    torch.backends.mha.set_fastpath_enabled(False)
    image, ids = torch.randn(1, 3, 224, 224), torch.randint(networks.VOCABULARY, (1, 256))
    cache = [torch.randn(1, networks.KV_HEADS, 256, networks.HEAD_DIM) for _ in range(2 * networks.LAYERS)]
    recipes: dict[str, tuple[Callable[[], torch.nn.Module], list[torch.Tensor]]] = {
        "smollm2-prefill": (networks.SmolLm, [ids]),
        "smollm2-decode": (networks.SmolLm, [ids[:, :1], *cache]),
        "resnet-50": (models.resnet50, [image]),
        "mobilenet-v2": (models.mobilenet_v2, [image]),
        "vit-b16": (models.vit_b_16, [image]),
        "audio-decoder": (networks.audio_decoder, [torch.randn(1, 80, 200)]),
        "odd-transformer": (networks.odd_transformer, [torch.randn(3, 37, 75)]),
    }
    make, example = recipes[name]
    network, names = make(), [f"input{index}" for index in range(len(example))]
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0  # so that one pass gives real statistics, and activations keep a real scale
        for parameter in network.parameters():
            parameter += 0.01 * torch.randn_like(parameter)  # the exporter would merge those that are equal
        network(*example)
        torch.onnx.export(network.eval(), tuple(example), model, dynamo=False, opset_version=17, input_names=names)
    np.savez(inputs, **{name: tensor.numpy() for name, tensor in zip(names, example, strict=True)})
    return Workload(model, inputs)
