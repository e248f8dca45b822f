"""Q/DQ, and the sums of integers that must be exact."""

import ml_dtypes
import numpy as np
import pytest
from conftest import run_model
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from single_node import check, codes, floats, graph_model, pick, refusal, run_node, scales, seeds


@seeds(12)
def test_quantize_and_dequantize(rng, tmp_path):
    dtype, axis = pick(rng, np.uint8, np.int8, np.uint16, np.int16), pick(rng, 0, 1)
    shape, block = pick(rng, ((), None), ((12,), None), ((12, 12), 4), ((12, 12), 5))
    if block:
        shape = tuple(-(-size // block) if i == axis else size for i, size in enumerate(shape))
    parameters = [np.float32(2.0 ** rng.integers(-2, 2, shape)), codes(rng, dtype, *shape)]
    ties = np.float32(rng.integers(-600, 600, (12, 12)) / 4)
    check(tmp_path, "QuantizeLinear", [ties, *parameters], axis=axis, block_size=block)
    check(tmp_path, "DequantizeLinear", [codes(rng, dtype, 12, 12), *parameters], 0, axis=axis, block_size=block)


def test_a_square_weight_is_scaled_along_axis_1_by_default(rng, tmp_path):
    weight, scale = codes(rng, np.int8, 4, 4), scales(rng, 4)
    np.testing.assert_array_equal(run_node(tmp_path, "DequantizeLinear", [weight, scale]), weight * scale)
    assert "needs 1 or 4 values" in refusal(tmp_path, "DequantizeLinear", [weight, scale[:3]])


@pytest.mark.parametrize(("saturate", "expected"), [(1, [448, 448, 448, -448]), (0, [448, 448, np.nan, np.nan])])
def test_quantizing_beyond_fp8(saturate, expected, tmp_path):
    inputs = [np.float32([448, 464, 465, -1000]), np.float32(1), np.zeros((), ml_dtypes.float8_e4m3fn)]
    np.testing.assert_array_equal(run_node(tmp_path, "QuantizeLinear", inputs, saturate=saturate), expected)


def test_bf16_matmul_sums_in_float32(tmp_path):
    node = helper.make_node("MatMul", ["a", "b"], ["y"])
    arrays = {"a": np.array([[256, 1]], ml_dtypes.bfloat16), "b": np.ones((2, 1), ml_dtypes.bfloat16)}
    assert run_model(*graph_model([node], arrays, ["y"]), tmp_path)["y"].item() == 256


@pytest.mark.parametrize(
    ("op", "x_shape", "w_shape", "axis", "attributes", "sums"),
    [
        ("MatMul", (2, 3, 900), (900, 5), 1, {}, lambda x, w: x @ w),
        ("Gemm", (3, 900), (5, 900), 0, {"transB": 1}, lambda x, w: x @ w.T),
        (
            "Conv",
            (2, 300, 6),
            (5, 300, 3),
            0,
            {},
            lambda x, w: np.einsum("ncot,fct->nfo", sliding_window_view(x, 3, 2), w),
        ),
        ("Conv", (2, 5, 40), (5, 1, 30), 0, {"group": 5}, lambda x, w: (sliding_window_view(x, 30, 2) * w).sum(3)),
        (
            "ConvTranspose",
            (2, 900, 4),
            (900, 5, 2),
            1,
            {"strides": [2]},
            lambda x, w: np.einsum("nci,cft->nfit", x, w).reshape(2, 5, 8),
        ),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_dequantized_operands_give_the_exact_sum_scaled_once(
    op, x_shape, w_shape, axis, attributes, sums, dtype, rng, tmp_path
):
    x, w = codes(rng, dtype, *x_shape), codes(rng, np.int8, *w_shape)
    arrays = {"i0": x, "x_scale": scales(rng), "zero": dtype(7), "w": w, "w_scale": scales(rng, 5)}
    nodes = [
        helper.make_node("DequantizeLinear", ["i0", "x_scale", "zero"], ["a"]),
        helper.make_node("DequantizeLinear", ["w", "w_scale"], ["b"], axis=axis),
        helper.make_node(op, ["a", "b"], ["y"], **attributes),
    ]
    scale = (arrays["x_scale"] * arrays["w_scale"]).reshape((5, 1) if "Conv" in op else 5)
    expected = sums(x.astype(np.int64) - 7, w.astype(np.int64)).astype(np.float32) * scale
    np.testing.assert_array_equal(run_model(*graph_model(nodes, arrays, ["y"]), tmp_path)["y"], expected)


@seeds(6)
def test_integer_operators(rng, tmp_path):
    groups, reads = pick(rng, (1, 40), (2, 3), (6, 1))
    x, w = codes(rng, np.uint8, 2, groups * reads, 7, 6), codes(rng, np.uint8, 6, reads, 3, 3)
    window = {"group": groups, "pads": [1, 0, 1, 2], "strides": [pick(rng, 1, 2), 1]}
    zero, result = np.uint8(125), [np.float32(1), np.uint8(128)]
    check(tmp_path, "ConvInteger", [x, w, codes(rng, np.uint8), zero], **window)
    bias = np.int32(floats(rng, 6) * 9999)
    check(tmp_path, "QLinearConv", [x, scales(rng), zero, w, scales(rng, 6), zero, *result, bias], **window)
    a, b = codes(rng, np.uint8, 2, 3, 2000), codes(rng, np.uint8, 2000, 5)
    check(tmp_path, "MatMulInteger", [a, b, None, codes(rng, np.uint8, 5) // 9])
    check(tmp_path, "QLinearMatMul", [a, scales(rng), zero, b, scales(rng), zero, *result])
    check(tmp_path, "DynamicQuantizeLinear", [floats(rng, 3, 50) * pick(rng, 0, 1, 1)], 0, outputs=3)
