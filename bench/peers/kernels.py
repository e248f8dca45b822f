"""Single kernels at the medium DiT's sizes: ours from the microbenchmarks, the peers' in this process."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx.parser
import onnxruntime as ort
import torch
import torch.nn.functional as F
from engines import median_seconds
from workloads import BINARY

TOKENS, WIDTH, HEADS = 1356, 1536, 24
SIZE, GEMM = f"{TOKENS}x{WIDTH}", f"m:{TOKENS}/n:{WIDTH}/k:{WIDTH}/transposed:0"


@dataclass(frozen=True)
class Kernel:
    title: str
    target: float
    benchmark: str
    onnx_nodes: str
    x: torch.Tensor
    in_torch: Callable[[], object] | None = None
    constants: dict[str, torch.Tensor] = field(default_factory=dict)

    def our_seconds(self) -> float:
        options = [f"--benchmark_filter=^{self.benchmark}/real_time", "--benchmark_format=json"]
        options += ["--benchmark_repetitions=5", "--benchmark_min_time=0.2"]
        result = subprocess.run([BINARY.with_name("kernel_bench"), *options], check=True, capture_output=True)
        median: dict[str, Any] = next(
            row for row in json.loads(result.stdout)["benchmarks"] if row.get("aggregate_name") == "median"
        )
        return float(median["real_time"]) * {"ns": 1e-9, "us": 1e-6, "ms": 1e-3}[median["time_unit"]]

    def onnxruntime_seconds(self, threads: int) -> float:
        header = '<ir_version: 11, opset_import: ["": 23]>'
        model = onnx.parser.parse_model(
            f"{header} g (float{list(self.x.shape)} x) => (float[] y) {{ {self.onnx_nodes} }}"
        )
        model.graph.initializer.extend(onnx.numpy_helper.from_array(v.numpy(), k) for k, v in self.constants.items())
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        session = ort.InferenceSession(model.SerializeToString(), options)
        binding = session.io_binding()
        binding.bind_cpu_input("x", self.x.numpy())
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(np.empty(self.x.shape, np.float32)))
        return median_seconds(lambda: session.run_with_iobinding(binding))

    def peer_seconds(self, threads: int) -> dict[str, float]:
        torch.set_num_threads(threads)
        seconds = {"onnxruntime": self.onnxruntime_seconds(threads)}
        return seconds | ({"torch": median_seconds(self.in_torch)} if self.in_torch else {})


def all_kernels() -> list[Kernel]:
    x, q = torch.randn(TOKENS, WIDTH), torch.randn(1, HEADS, TOKENS, WIDTH // HEADS)
    w, gain, table = torch.randn(WIDTH, WIDTH), torch.randn(WIDTH), torch.randn(1, TOKENS, 16)
    scale = {"s": torch.tensor(0.01)}
    casts = "n = Cast<to={}>(x) y = Cast<to=1>(n)"
    pair = "q = QuantizeLinear<output_dtype={}>(x, s) {} = DequantizeLinear(q, s)"
    return [
        Kernel("bf16 rounding", 2, f"round/bf16_uncounted/{SIZE}", casts.format(16), x, lambda: x.bfloat16().float()),
        Kernel("fp16 rounding", 2, f"round/fp16_uncounted/{SIZE}", casts.format(10), x, lambda: x.half().float()),
        Kernel(
            "U16 Q/DQ",
            3,
            f"qdq/u16_uncounted/{SIZE}",
            pair.format(4, "y"),
            x,
            lambda: torch.fake_quantize_per_tensor_affine(x, 0.01, 0, 0, 65535),
            scale,
        ),
        Kernel(
            "fp8 Q/DQ",
            20,
            f"qdq/fp8/{SIZE}",
            pair.format(17, "y"),
            x,
            lambda: (x / 0.01).to(torch.float8_e4m3fn).float() * 0.01,
            scale,
        ),
        Kernel(
            "RMSNorm",
            3,
            f"rms_norm/{SIZE}",
            "y = RMSNormalization(x, g)",
            x,
            lambda: F.rms_norm(x, (WIDTH,), gain),
            {"g": gain},
        ),
        Kernel(
            "RoPE",
            2,
            f"rope/halves/{SIZE}",
            "y = RotaryEmbedding<rotary_embedding_dim=32>(x, t, t)",
            q,
            None,
            {"t": table},
        ),
        Kernel(
            "Attention",
            1.15,
            f"attention/heads:{HEADS}/queries:{TOKENS}/keys:{TOKENS}",
            "y = Attention(x, x, x)",
            q,
            lambda: F.scaled_dot_product_attention(q, q, q),
        ),
        Kernel("Float32 GEMM", 1, f"gemm/float32/{GEMM}", "y = MatMul(x, w)", x, lambda: x @ w, {"w": w}),
        Kernel(
            "Exact U16 x S8 GEMM",
            1.3,
            f"gemm/u16_s8/{GEMM}",
            pair.format(4, "a") + " b = DequantizeLinear(w, s) y = MatMul(a, b)",
            x,
            None,
            scale | {"w": (w * 30).to(torch.int8)},
        ),
    ]
