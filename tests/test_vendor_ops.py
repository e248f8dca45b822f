"""onnxruntime's and other vendors' operators."""

import ml_dtypes
import numpy as np
import pytest
from conftest import run_model
from onnx import helper
from single_node import (
    assert_outputs,
    check,
    codes,
    floats,
    graph_model,
    ints,
    node_model,
    onnxruntime_outputs,
    pick,
    refusal,
    run_node,
    scales,
    seeds,
)

MS = "com.microsoft::"


@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        (MS + "Gelu", [(3, 8)], {}),
        (MS + "BiasGelu", [(3, 8), (8,)], {}),
        (MS + "FastGelu", [(3, 8), (8,)], {}),
        (MS + "QuickGelu", [(3, 8)], {}),
        (MS + "FusedMatMul", [(2, 4, 3), (2, 5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        (MS + "FusedMatMul", [(3, 2, 6, 4), (4, 2, 6, 5)], {"transBatchA": 1, "transBatchB": 1}),
        (MS + "FusedGemm", [(3, 4), (4, 5), (5,)], {"activation": "LeakyRelu", "activation_alpha": 0.3}),
        (MS + "FusedConv", [(1, 2, 5, 5), (3, 2, 3, 3), (3,), (1, 3, 3, 3)], {"activation": "Relu"}),
        (MS + "FusedConv", [(1, 2, 5, 5), (3, 2, 3, 3)], {"activation": "Clip", "activation_params": [0.0, 2.0]}),
        ("SimplifiedLayerNormalization", [(2, 3, 8), (8,)], {"outputs": 2}),
        ("LayerNormalization", [(2, 3, 8), (2, 1, 8), (2, 1, 8)], {}),
        (MS + "SkipLayerNormalization", [(2, 3, 8), (3, 8), (8,), (8,), (8,)], {"outputs": ["y", "", "", "sum"]}),
        (
            MS + "SkipSimplifiedLayerNormalization",
            [(2, 3, 8), (2, 3, 8), (8,), (8,)],
            {"outputs": ["y", "", "", "sum"]},
        ),
        (MS + "MultiHeadAttention", [(2, 3, 8), (2, 2, 5, 4), (2, 2, 5, 4)], {"num_heads": 2}),
    ],
)
def test_fused_float_operators(op, shapes, attributes, rng, tmp_path):
    check(tmp_path, op, [floats(rng, *shape) for shape in shapes], **attributes)


def test_operators_that_onnxruntime_has_only_for_gpus(rng, tmp_path):
    x, a, b = floats(rng, 2, 3, 5, 4), floats(rng, 4), floats(rng, 4)
    groups = x.reshape(2, 15, 2, 2)
    y = ((groups - groups.mean((1, 3), keepdims=True)) / groups.std((1, 3), keepdims=True)).reshape(x.shape) * a + b
    actual = run_node(tmp_path, MS + "GroupNorm", [x, a, b], groups=2, activation=1, epsilon=0.0)
    np.testing.assert_allclose(actual, y / (1 + np.exp(-y)), atol=1e-5)
    np.testing.assert_array_equal(run_node(tmp_path, MS + "BiasAdd", [x[0], a, x[1]]), x[0] + a + x[1])
    gate = run_node(tmp_path, "Gelu", [(x[0] + a)[..., 2:]])
    np.testing.assert_array_equal(run_node(tmp_path, MS + "BiasSplitGelu", [x[0], a]), (x[0] + a)[..., :2] * gate)


@seeds(3)
def test_embed_layer_normalization(rng, tmp_path):
    ids, segments, positions = (rng.integers(0, high, (2, 5), np.int32) for high in (9, 2, 7))
    tables = [floats(rng, rows, 8) for rows in (9, 7, 2)]
    mask = np.int32(np.arange(5) < [[3], [5]])
    inputs = [ids, segments, *tables, floats(rng, 8), floats(rng, 8), mask, pick(rng, None, positions)]
    check(tmp_path, MS + "EmbedLayerNormalization", inputs, outputs=3)


def padding_mask(rng, queries, keys):
    flags = np.int32(rng.random((2, queries, keys)) < 0.7)
    flags[..., 0] = 1
    return pick(rng, None, np.int32(ints(rng, 1, keys, 2)), flags[:, 0], flags)


@seeds(10)
def test_multi_head_attention(rng, tmp_path):
    past = pick(rng, 0, 4)
    inputs = [floats(rng, 2, 3, 8), floats(rng, 2, 3, 8), floats(rng, 2, 3, 8), pick(rng, None, floats(rng, 24))]
    inputs += [padding_mask(rng, 3, past + 3), pick(rng, None, floats(rng, 1, 2, 3, past + 3))]
    inputs += [floats(rng, 2, 2, past, 4) for _ in range(2 if past else 0)]
    attributes = {"num_heads": 2, "unidirectional": pick(rng, 0, 1), "scale": pick(rng, None, 0.3)}
    check(tmp_path, MS + "MultiHeadAttention", inputs, outputs=3 if past else 1, **attributes)


@seeds(10)
def test_attention(rng, tmp_path):
    past = pick(rng, None, floats(rng, 2, 2, 2, 4, 4))
    widths = [8, 8, pick(rng, 8, 12) if past is None else 8]
    mask = pick(rng, padding_mask(rng, 3, 3 if past is None else 7), np.int32([3, 2, 0, 0]))
    inputs = [floats(rng, 2, 3, 6), floats(rng, 6, sum(widths)) / 2, floats(rng, sum(widths)), mask, past]
    attributes = {"num_heads": 2, "unidirectional": pick(rng, 0, 1), "qkv_hidden_sizes": widths}
    check(tmp_path, MS + "Attention", inputs, outputs=1 if past is None else 2, **attributes)


def test_quantized_attention(rng, tmp_path):
    inputs = [
        codes(rng, np.uint8, 2, 3, 8),
        codes(rng, np.uint8, 8, 24),
        floats(rng, 24),
        scales(rng),
        scales(rng, 24) / 8,
    ]
    check(
        tmp_path, MS + "QAttention", [*inputs, np.int32([2, 3]), np.uint8(120), codes(rng, np.uint8, 24)], num_heads=2
    )


@seeds(16)
def test_group_query_attention(rng, tmp_path):
    new, lengths = pick(rng, (5, [5, 5]), (1, [7, 4]), (1, [6, 6]), (3, [8]))
    batch, total = len(lengths), max(lengths)
    qkv = [floats(rng, batch, new, heads * 16) for heads in (4, 2, 2)]
    inputs = pick(rng, qkv, [np.concatenate(qkv, 2), None, None])
    inputs += [floats(rng, batch, 2, total - new, 16) if total > new else None for _ in range(2)]
    rotary = pick(rng, 0, 1)
    inputs += [np.int32(lengths) - 1, np.int32(total), *[floats(rng, 9, 8) if rotary else None for _ in range(2)]]
    inputs += [None, pick(rng, None, floats(rng, 1, 4, new, total)), pick(rng, None, floats(rng, 4))]
    attributes = {"do_rotary": rotary, "rotary_interleaved": pick(rng, 0, 1), "local_window_size": pick(rng, -1, 3)}
    attributes |= {"softcap": pick(rng, 0.0, 2.0), "smooth_softmax": pick(rng, 0, 1)}
    check(tmp_path, MS + "GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


@seeds(8)
def test_rotary_embedding(rng, tmp_path):
    x, partial = pick(rng, floats(rng, 2, 3, 16), floats(rng, 2, 2, 3, 8)), pick(rng, 0, 4)
    positions = pick(rng, np.int64([2]), rng.integers(0, 9, (2, 3)))
    tables = [floats(rng, 9, 2 if partial else 4) for _ in range(2)]
    attributes = {"interleaved": pick(rng, 0, 1), "rotary_embedding_dim": partial, "num_heads": 2 if partial else 0}
    check(tmp_path, MS + "RotaryEmbedding", [x, positions, *tables], **attributes)


@seeds(12)
def test_matmul_nbits(rng, tmp_path):
    bits, block, k, n = pick(rng, 2, 4, 4, 8), pick(rng, 16, 32, 128), pick(rng, 40, 256, 1100), pick(rng, 5, 70)
    blocks = -(-k // block)
    zero_points = pick(
        rng, None, codes(rng, np.uint8, n, -(-blocks * bits // 8)), floats(rng, n, blocks) if bits == 4 else None
    )
    inputs = [floats(rng, *pick(rng, (1,), (2, 9)), k), codes(rng, np.uint8, n, blocks, block * bits // 8)]
    inputs += [scales(rng, n, blocks), zero_points, None, pick(rng, None, floats(rng, n))]
    check(tmp_path, MS + "MatMulNBits", inputs, K=k, N=n, bits=bits, block_size=block)


def test_matmul_nbits_quantizes_activations_at_accuracy_level_4(rng, tmp_path):
    a, b, scale = floats(rng, 3, 64), codes(rng, np.uint8, 5, 2, 16), scales(rng, 5, 2)
    step = np.abs(a.reshape(3, 2, 32)).max(2).repeat(32, 1) / 127
    weights = ((np.stack([b & 15, b >> 4], 3).reshape(5, 2, 32) - 8.0) * scale[..., None]).reshape(5, 64)
    actual = run_node(tmp_path, MS + "MatMulNBits", [a, b, scale], K=64, N=5, block_size=32, accuracy_level=4)
    np.testing.assert_allclose(actual, np.rint(a / step) * step @ weights.T, atol=1e-5)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_gather_block_quantized(bits, asymmetric, rng, tmp_path):
    inputs = [codes(rng, np.uint8, 7, 6 * bits), rng.integers(-7, 7, (2, 3)), scales(rng, 7, 3)]
    inputs += [codes(rng, np.uint8, 7, -(-3 * bits // 8))] if asymmetric else []
    check(tmp_path, MS + "GatherBlockQuantized", inputs, bits=bits, block_size=16)


@seeds(4)
def test_integer_products(rng, tmp_path):
    a, b, bias = codes(rng, np.uint8, 5, 40), codes(rng, np.uint8, 40, 6), floats(rng, 6)
    columns = pick(rng, (), (6,))
    b_scale, b_zero = scales(rng, *columns), codes(rng, np.uint8, *columns)
    check(tmp_path, MS + "MatMulIntegerToFloat", [a, b, scales(rng), b_scale, np.uint8(9), b_zero, bias])
    check(tmp_path, MS + "DynamicQuantizeMatMul", [floats(rng, 2, 3, 40), b, b_scale, b_zero, bias])
    gemm = [a, scales(rng), np.uint8(120), b.T, b_scale, b_zero, np.int32(bias * 999)]
    check(tmp_path, MS + "QGemm", gemm, transB=1, alpha=0.5)
    check(tmp_path, MS + "QGemm", [*gemm, np.float32(0.5), np.uint8(100)], transB=1)


@seeds(4)
def test_dynamic_quantize_lstm(rng, tmp_path):
    ways, columns = pick(rng, 1, 2), pick(rng, (), (24,))
    inputs = [floats(rng, 4, 1, 5), codes(rng, np.int8, ways, 5, 24) // 2, codes(rng, np.int8, ways, 6, 24) // 2]
    inputs += [floats(rng, ways, 48), None, None, None, None]
    inputs += [scales(rng, ways, *columns), np.zeros((ways, *columns), np.int8)] * 2
    direction = "forward" if ways == 1 else "bidirectional"
    check(tmp_path, MS + "DynamicQuantizeLSTM", inputs, outputs=3, hidden_size=6, direction=direction)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_operators(dtype, rng, tmp_path):
    def operand(*shape):
        return [codes(rng, dtype, *shape), scales(rng), codes(rng, dtype) // 2]

    x, y, result = operand(2, 3, 4, 4), operand(2, 3, 4, 4), operand()[1:]
    probabilities = [np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
    for op, inputs, attributes in [
        ("Add", x + operand(4) + result, {}),
        ("Mul", x + y + result, {}),
        ("Sigmoid", x + result, {}),
        ("LeakyRelu", x + result, {"alpha": 0.2}),
        ("Where", [x[0] > 9, *x, *y, *result], {}),
        ("GlobalAveragePool", x + result, {"channels_last": 1}),
        ("AveragePool", x + result, {"kernel_shape": [2, 2]}),
        ("Concat", result + x + y, {"axis": 1}),
    ]:
        # onnxruntime orders the multiplications differently, which moves values near a tie.
        check(tmp_path, MS + "QLinear" + op, inputs, steps=1, **attributes)
    model, feeds = node_model(MS + "QLinearSoftmax", x + probabilities, axis=-1)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", 13))
    assert_outputs(run_model(model, feeds, tmp_path), onnxruntime_outputs(model, feeds), steps=1)


@pytest.mark.parametrize(
    ("domain", "prefix", "dtype", "limit"),
    [
        ("trt", "TRT_FP8", ml_dtypes.float8_e4m3fn, 448),
        ("trt", "", ml_dtypes.float8_e4m3fn, 448),
        ("com.amd.quark", "Extended", ml_dtypes.bfloat16, np.inf),
    ],
)
def test_vendor_quantize_pairs(domain, prefix, dtype, limit, rng, tmp_path):
    x, scale = floats(rng, 4, 50) * 100, np.float32(0.3)
    parameters = ["scale"] if prefix == "TRT_FP8" else ["scale", "zero"]
    nodes = [
        helper.make_node(prefix + "QuantizeLinear", ["i0", *parameters], ["q"], domain=domain),
        helper.make_node(prefix + "DequantizeLinear", ["q", *parameters], ["y"], domain=domain),
    ]
    actual = run_model(*graph_model(nodes, {"i0": x, "scale": scale, "zero": np.zeros(1, dtype)}, ["y"]), tmp_path)
    np.testing.assert_array_equal(
        actual["y"], np.clip(x / scale, -limit, limit).astype(dtype).astype(np.float32) * scale
    )


def test_nvfp4_weights(rng, tmp_path):
    data = floats(rng, 6, 32).astype(ml_dtypes.float4_e2m1fn)
    block_scales = rng.uniform(1, 400, (6, 2)).astype(ml_dtypes.float8_e4m3fn)
    nodes = [
        helper.make_node("DequantizeLinear", ["block_scales", "i0"], ["scales"]),
        helper.make_node("DequantizeLinear", ["data", "scales"], ["y"], axis=-1, block_size=16),
    ]
    arrays = {"i0": np.float32(0.01), "data": data, "block_scales": block_scales}
    expected = data.astype(np.float32) * (block_scales.astype(np.float32) * arrays["i0"]).repeat(16, 1)
    np.testing.assert_array_equal(run_model(*graph_model(nodes, arrays, ["y"], 23), tmp_path)["y"], expected)


def test_what_is_not_implemented_is_refused(rng, tmp_path):
    inputs = [floats(rng, 1, 32), codes(rng, np.uint8, 2, 1, 16), scales(rng, 2)]
    sizes = {"K": 32, "N": 2, "block_size": 32}
    assert "g_idx" in refusal(tmp_path, MS + "MatMulNBits", [*inputs, None, np.zeros(32, np.int32)], **sizes)
    assert "must hold 3 x 16" in refusal(tmp_path, MS + "MatMulNBits", inputs, **sizes | {"N": 3})
    assert "do_rotary" in refusal(
        tmp_path, MS + "Attention", [floats(rng, 1, 2, 4), floats(rng, 4, 12)], num_heads=1, do_rotary=1
    )
