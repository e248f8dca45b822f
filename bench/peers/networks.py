"""Real-sized networks with random weights, for those that have no published ONNX file."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, LAYERS, HEADS, KV_HEADS, HEAD_DIM, HIDDEN, VOCABULARY = 576, 30, 9, 3, 64, 1536, 49152
FREQUENCIES = (1e5 ** -(torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)).repeat(2)


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))


def rotate(x: Tensor, angle: Tensor) -> Tensor:
    return x * angle.cos() + torch.cat((-x[..., HEAD_DIM // 2 :], x[..., : HEAD_DIM // 2]), -1) * angle.sin()


class DecoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_gain, self.mlp_gain = (nn.Parameter(torch.rand(WIDTH) + 0.5) for _ in range(2))
        self.q, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(WIDTH, KV_HEADS * HEAD_DIM, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor, angle: Tensor, mask: Tensor, past: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        normed = rms_norm(x, self.attention_gain)
        q, k, v = (p(normed).reshape(1, x.shape[1], -1, HEAD_DIM).transpose(1, 2) for p in (self.q, self.k, self.v))
        q, k = rotate(q, angle), rotate(k, angle)
        if past:
            k, v = torch.cat((past[0], k), 2), torch.cat((past[1], v), 2)
        keys, values = (t[:, :, None].expand(-1, -1, HEADS // KV_HEADS, -1, -1).flatten(1, 2) for t in (k, v))
        weights = (q @ keys.transpose(2, 3) * HEAD_DIM**-0.5 + mask).softmax(-1)
        x = x + self.out((weights @ values).transpose(1, 2).flatten(2))
        normed = rms_norm(x, self.mlp_gain)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed)), k, v


class SmolLm(nn.Module):
    """The architecture and sizes of SmolLM2-135M."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(DecoderLayer() for _ in range(LAYERS))
        self.gain = nn.Parameter(torch.rand(WIDTH) + 0.5)

    def forward(self, ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        start = past[0].shape[2] if past else 0
        keys = torch.arange(start + ids.shape[1])
        angle = keys[start:, None].float() * FREQUENCIES
        mask = (keys[None] > keys[start:, None]).float() * -1e4
        x, present = self.embedding(ids), []
        for index, layer in enumerate(self.layers):
            x, *cache = layer(x, angle, mask, past[2 * index : 2 * index + 2])
            present += cache
        return F.linear(rms_norm(x, self.gain), self.embedding.weight), *present


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def audio_decoder() -> nn.Module:
    """A HiFi-GAN-like vocoder: 80 mel bands in, 256 samples a frame out."""
    layers: list[nn.Module] = [nn.Conv1d(80, 256, 7, padding=3)]
    for width, stride in ((128, 8), (64, 8), (32, 4)):
        layers += [nn.LeakyReLU(0.1), nn.ConvTranspose1d(2 * width, width, 2 * stride, stride, stride // 2)]
        for size, dilation in ((3, 1), (5, 2), (7, 3)):
            convolution = nn.Conv1d(width, width, size, dilation=dilation, padding=dilation * (size // 2))
            layers.append(Residual(nn.LeakyReLU(0.1), convolution))
    return nn.Sequential(*layers, nn.LeakyReLU(0.1), nn.Conv1d(32, 1, 7, padding=3), nn.Tanh())


def odd_transformer() -> nn.Module:
    """Small, with no size a multiple of any tile."""
    layer = nn.TransformerEncoderLayer(75, 3, 211, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
