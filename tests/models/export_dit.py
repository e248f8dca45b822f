#!/usr/bin/env python3
"""Export an audio diffusion transformer shaped like Stable Audio 3 medium, with random weights.

The graph keeps what makes that model hard: a RoPE angle computed at run time from the sequence
length, 64 prepended tokens, differential attention, partial rotary dims and adaLN gates.
Needs torch and onnx. The exports beside this file came from torch 2.10.

    export_dit.py SIZE OUT_DIR        SIZE is tiny, bench or medium
"""

import argparse
import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from fill_weights import fill_weights
from torch import Tensor, nn

HEAD_DIM, ROTARY_DIM, PREFIX_TOKENS = 64, 32, 64


@dataclass(frozen=True)
class Size:
    width: int
    depth: int
    channels: int
    text_tokens: int
    text_width: int


SIZES = {
    "tiny": Size(64, 2, 16, 16, 32),
    "bench": Size(512, 4, 64, 64, 256),
    "medium": Size(1536, 24, 256, 256, 768),
}


def mlp(n_in: int, n_hidden: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(n_in, n_hidden), nn.SiLU(), nn.Linear(n_hidden, n_out))


def to_heads(x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], x.shape[1], -1, HEAD_DIM).transpose(1, 2)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.gamma


class Angles(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        exponents = torch.arange(0, ROTARY_DIM, 2).float() / ROTARY_DIM
        self.register_buffer("inv_freq", 1.0 / 10000**exponents)

    def table(self, length: int) -> Tensor:
        half = torch.einsum("i,j->ij", torch.arange(length).float() / 1.0, self.inv_freq)
        return torch.cat((half, half), -1)


def rotate(x: Tensor, angle: Tensor) -> Tensor:
    width = angle.shape[-1]
    angle = angle.float()[-x.shape[3] :, :]
    head, tail = x[..., :width], x[..., width:]
    first, second = head.reshape(*head.shape[:-1], 2, -1).unbind(-2)
    turned = torch.cat((-second, first), -1)
    return torch.cat((head * angle.cos() + turned * angle.sin(), tail), -1)


class DifferentialAttention(nn.Module):
    def __init__(self, width: int, cross: bool) -> None:
        super().__init__()
        if cross:
            self.to_q = nn.Linear(width, 2 * width, bias=False)
            self.to_kv = nn.Linear(width, 3 * width, bias=False)
        else:
            self.to_qkv = nn.Linear(width, 5 * width, bias=False)
        self.q_norm, self.k_norm = RMSNorm(HEAD_DIM), RMSNorm(HEAD_DIM)
        self.to_out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, context: Tensor | None, angle: Tensor | None) -> Tensor:
        if context is None:
            q1, k1, v, q2, k2 = map(to_heads, self.to_qkv(x).chunk(5, -1))
        else:
            q1, q2 = map(to_heads, self.to_q(x).chunk(2, -1))
            k1, k2, v = map(to_heads, self.to_kv(context).chunk(3, -1))
        q, k = self.q_norm(torch.stack((q1, q2), 1)), self.k_norm(torch.stack((k1, k2), 1))
        if angle is not None:
            angle = angle.float()
            q, k = rotate(q, angle), rotate(k, q.shape[3] / k.shape[3] * angle)
        (q1, q2), (k1, k2) = q.unbind(1), k.unbind(1)
        out = F.scaled_dot_product_attention(q1, k1, v) - F.scaled_dot_product_attention(q2, k2, v)
        return self.to_out(out.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width = size.width
        self.modulation = nn.Parameter(torch.zeros(6 * width))
        self.pre_norm, self.cross_norm, self.ff_norm = (RMSNorm(width) for _ in range(3))
        self.self_attn = DifferentialAttention(width, cross=False)
        self.cross_attn = DifferentialAttention(width, cross=True)
        self.to_local = mlp(size.channels + 1, width, width)
        self.ff_in, self.ff_out = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, text: Tensor, cond: Tensor, local: Tensor, angle: Tensor) -> Tensor:
        scale, shift, gate, ff_scale, ff_shift, ff_gate = (self.modulation + cond)[:, None].chunk(6, -1)
        attended = self.self_attn(self.pre_norm(x) * (1 + scale) + shift, None, angle)
        x = x + attended * torch.sigmoid(1 - gate)
        x = x + self.cross_attn(self.cross_norm(x), text, None)
        x = x + F.pad(self.to_local(local), (0, 0, PREFIX_TOKENS, 0))
        value, switch = self.ff_in(self.ff_norm(x) * (1 + ff_scale) + ff_shift).chunk(2, -1)
        return x + self.ff_out(value * F.silu(switch)) * torch.sigmoid(1 - ff_gate)


class Transformer(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.project_in = nn.Linear(size.channels, size.width, bias=False)
        self.project_out = nn.Linear(size.width, size.channels, bias=False)
        self.memory_tokens = nn.Parameter(torch.randn(PREFIX_TOKENS, size.width))
        self.to_modulation = mlp(size.width, size.width, 6 * size.width)
        self.rotary_pos_emb = Angles()
        self.layers = nn.ModuleList(Block(size) for _ in range(size.depth))

    def forward(self, x: Tensor, text: Tensor, cond: Tensor, local: Tensor) -> Tensor:
        x = torch.cat((self.memory_tokens.expand(x.shape[0], -1, -1), self.project_in(x)), 1)
        angle, cond = self.rotary_pos_emb.table(x.shape[1]), self.to_modulation(cond)
        for layer in self.layers:
            x = layer(x, text, cond, local, angle)
        return self.project_out(x[:, PREFIX_TOKENS:])


class FourierFeatures(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("freqs", 2 * math.pi * torch.logspace(-1, 0, 16))

    def forward(self, value: Tensor) -> Tensor:
        phase = value[:, None] * self.freqs
        return torch.cat((phase.cos(), phase.sin()), -1)


class DiT(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.timestep_features, self.seconds_features = FourierFeatures(), FourierFeatures()
        self.to_timestep, self.to_seconds = (mlp(32, size.width, size.width) for _ in range(2))
        self.to_text = mlp(size.text_width, size.width, size.width)
        self.pre_conv, self.post_conv = (nn.Conv1d(size.channels, size.channels, 1) for _ in range(2))
        self.transformer = Transformer(size)

    def forward(self, x: Tensor, t: Tensor, text: Tensor, mask: Tensor, seconds: Tensor, local: Tensor) -> Tensor:
        cond = self.to_timestep(self.timestep_features(t))
        cond = cond + self.to_seconds(self.seconds_features(seconds / 384))
        x = (x + self.pre_conv(x)).transpose(1, 2)
        y = self.transformer(x, self.to_text(text * mask[..., None]), cond, local.transpose(1, 2))
        y = y.transpose(1, 2)
        return y + self.post_conv(y)


def export(size: Size, out: Path) -> None:
    inputs = {
        "x": torch.randn(1, size.channels, 8),
        "t": torch.rand(1),
        "t5_hidden": torch.randn(1, size.text_tokens, size.text_width),
        "t5_mask": torch.ones(1, size.text_tokens),
        "seconds_total": torch.tensor([30.0]),
        "local_add_cond": torch.randn(1, size.channels + 1, 8),
    }
    model = DiT(size).eval()
    for parameter in model.parameters():  # the exporter merges initializers that are equal
        if parameter.dim() == 1:
            nn.init.normal_(parameter)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            f"{scratch}/dit.onnx",
            dynamo=False,
            opset_version=17,
            do_constant_folding=False,
            input_names=list(inputs),
            output_names=["velocity"],
            dynamic_axes={name: {2: "L"} for name in ("x", "local_add_cond", "velocity")},
        )
        graph = onnx.load(f"{scratch}/dit.onnx", load_external_data=False)
    offset = 0
    for tensor in graph.graph.initializer:
        if tensor.name.endswith("freqs") or tensor.name.endswith("inv_freq"):
            tensor.CopyFrom(onnx.numpy_helper.from_array(model.get_buffer(tensor.name).numpy(), tensor.name))
            continue
        length = 4 * math.prod(tensor.dims)
        tensor.ClearField("raw_data")
        tensor.ClearField("external_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", "dit.onnx.data"), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))
        offset += length
    out.mkdir(parents=True, exist_ok=True)
    (out / "dit.onnx").write_bytes(graph.SerializeToString())
    fill_weights(out / "dit.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    export(SIZES[args.size], args.out)
