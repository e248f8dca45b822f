"""Neural operators on seeded random attributes, against onnxruntime, NumPy or ONNX's reference."""

import numpy as np
import onnx
import pytest
from conftest import read_tensors, run_model
from onnx.reference import ReferenceEvaluator
from onnx_nodes import CASES
from single_node import assert_outputs, check, floats, ints, node_model, pick, refusal, run_node, seeds


def window(rng, rank, dilated=True):
    """A spatial shape, and attributes of a window that fits in it."""
    kernel = ints(rng, 1, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": ints(rng, 1, 3, rank)}
    attributes["auto_pad"] = pick(rng, None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    if attributes["auto_pad"] is None:
        attributes["pads"] = [int(rng.integers(k)) for k in kernel * 2]
        attributes["dilations"] = ints(rng, 1, 2, rank) if dilated else None
    else:
        # With a stride beyond the kernel onnxruntime pads by a negative amount.
        attributes["strides"] = np.minimum(attributes["strides"], kernel).tolist()
    return ints(rng, 5, {1: 1300, 2: 20, 3: 8}[rank], rank), attributes


@seeds(30)
def test_conv(rng, tmp_path):
    size, attributes = window(rng, pick(rng, 1, 2, 2, 3))
    groups, reads, filters = pick(rng, 1, 3), pick(rng, 1, 1, 5), pick(rng, 1, 2, 9)
    x, w = floats(rng, 2, groups * reads, *size), floats(rng, groups * filters, reads, *attributes["kernel_shape"])
    check(tmp_path, "Conv", [x, w, pick(rng, None, floats(rng, len(w)))], group=groups, **attributes)


@seeds(20)
def test_conv_transpose(rng, tmp_path):
    size, attributes = window(rng, pick(rng, 1, 2, 3))
    groups, reads, filters = pick(rng, 1, 3), pick(rng, 1, 4), pick(rng, 1, 5)
    if attributes["auto_pad"] is None:
        attributes["output_padding"] = [int(rng.integers(stride)) for stride in attributes["strides"]]
    x, w = floats(rng, 2, groups * reads, *size), floats(rng, groups * reads, filters, *attributes["kernel_shape"])
    check(tmp_path, "ConvTranspose", [x, w, floats(rng, groups * filters)], group=groups, **attributes)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_float64_convolutions_keep_their_precision(op, rng, tmp_path):
    inputs = [rng.standard_normal(shape) for shape in [(2, 3, 7, 6), (3, 3, 3, 2), (3,)]]
    model, feeds = node_model(op, inputs, strides=[2, 1], pads=[1, 0, 1, 1])
    assert_outputs(run_model(model, feeds, tmp_path), {"o0": ReferenceEvaluator(model).run(None, feeds)[0]}, 1e-14)


@seeds(12)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pool(op, rng, tmp_path):
    size, attributes = window(rng, pick(rng, 1, 2, 3))
    if attributes["auto_pad"] is None:
        attributes["ceil_mode"] = pick(rng, 0, 1)
    attributes |= {
        "MaxPool": {"outputs": 2, "storage_order": pick(rng, 0, 1)},
        "AveragePool": {"count_include_pad": pick(rng, 0, 1)},
        "LpPool": {"p": pick(rng, 1, 2, 3)},
    }[op]
    check(tmp_path, op, [floats(rng, 2, 3, *size)], **attributes)


def test_max_pool_passes_nan_on(tmp_path):
    x = np.float32([[[np.nan, 1, 2, np.nan, 3, 4]]])
    np.testing.assert_array_equal(
        run_node(tmp_path, "MaxPool", [x], kernel_shape=[2], strides=[2]), [[[np.nan, np.nan, 4]]]
    )


@seeds(40)
def test_resize(rng, tmp_path):
    mode = pick(rng, "nearest", "linear", "cubic")
    mapping = pick(rng, "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric")
    attributes = {"mode": mode, "coordinate_transformation_mode": mapping}
    if mode == "nearest":
        attributes["nearest_mode"] = pick(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    elif mapping == "half_pixel":
        attributes |= {"antialias": 1, "exclude_outside": 1}
    x = floats(rng, 2, 3, *ints(rng, 4, 17, 2))
    # Given scales, onnxruntime departs from ONNX: it truncates align_corners' length, and its float32 misses the
    # coordinates that half_pixel_symmetric puts exactly on a pixel.
    if mapping == "align_corners" or (mode, mapping) == ("nearest", "half_pixel_symmetric") or pick(rng, True, False):
        target = [None, np.int64([2, 3, *ints(rng, 2, 30, 2)])]
    else:
        target = [np.float32([1, 1, pick(rng, 0.5, 0.6, 1.5, 2, 3), pick(rng, 0.7, 1.25, 2, 4)])]
    check(tmp_path, "Resize", [x, None, *target], **attributes)


@seeds(12)
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent(op, gates, rng, tmp_path):
    direction = pick(rng, "forward", "reverse", "bidirectional")
    ways, steps, batch, size = 1 + (direction == "bidirectional"), 6, pick(rng, 1, 3), pick(rng, 3, 20)

    def optional(*shape):
        return pick(rng, None, floats(rng, *shape) / 2)

    inputs = [
        floats(rng, steps, batch, 5),
        floats(rng, ways, gates * size, 5),
        floats(rng, ways, gates * size, size) / 5,
    ]
    inputs += [
        optional(ways, 2 * gates * size),
        pick(rng, None, np.int32(ints(rng, 1, steps, batch))),
        optional(ways, batch, size),
    ]
    attributes = {"direction": direction, "hidden_size": size, "clip": pick(rng, None, 0.8)}
    if op == "GRU":
        attributes["linear_before_reset"] = pick(rng, 0, 1)
    if op == "LSTM":
        inputs += [optional(ways, batch, size), optional(ways, 3 * size)]
        attributes["input_forget"] = pick(rng, 0, 1)
        if pick(rng, True, False):
            attributes["activations"] = ["HardSigmoid", "Softsign", "LeakyRelu"] * ways
            attributes |= {"activation_alpha": [0.3, 0.1] * ways, "activation_beta": [0.4] * ways}
    check(tmp_path, op, inputs, outputs=3 if op == "LSTM" else 2, **attributes)


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding_mode, align_corners, rng, tmp_path):
    inputs = [floats(rng, 2, 3, 6, 7), floats(rng, 2, 9, 11, 2)]
    check(tmp_path, "GridSample", inputs, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@seeds(4)
def test_roi_align(rng, tmp_path):
    corners = np.sort(rng.uniform(-4, 30, (5, 2, 2)), axis=1).reshape(5, 4).astype(np.float32)
    inputs = [floats(rng, 2, 3, 12, 13), corners, np.int64(ints(rng, 0, 1, 5))]
    check(
        tmp_path,
        "RoiAlign",
        inputs,
        opset=16,
        output_height=3,
        output_width=2,
        spatial_scale=0.5,
        sampling_ratio=pick(rng, 0, 2),
    )


def test_deform_conv(rng, tmp_path):
    inputs = [
        floats(rng, 2, 4, 7, 6),
        floats(rng, 6, 2, 3, 2),
        floats(rng, 2, 24, 4, 5),
        floats(rng, 6),
        floats(rng, 2, 12, 4, 5),
    ]
    check(tmp_path, "DeformConv", inputs, group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 1, 0])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i,j->ji", [(3,), (4,)]),
        ("iij,jk,kl->li", [(3, 3, 4), (4, 5), (5, 2)]),
        ("abc,cd->d", [(2, 3, 4), (4, 5)]),
        ("ij,ij->", [(3, 1), (3, 4)]),
        ("Ba", [(2, 3)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_einsum(equation, shapes, dtype, rng, tmp_path):
    operands = [rng.integers(-9, 9, shape).astype(dtype) for shape in shapes]
    actual = run_node(tmp_path, "Einsum", operands, equation=equation)
    np.testing.assert_array_equal(actual, np.einsum(equation, *operands), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
@pytest.mark.parametrize("shapes", [[(4,), (2, 4, 3)], [(2, 1, 3, 4), (5, 4, 2)], [(3, 4), (4,)], [(3, 0), (0, 2)]])
def test_matmul(shapes, dtype, rng, tmp_path):
    a, b = (rng.integers(0, 1000 if dtype == np.float32 else 2**24, shape).astype(dtype) for shape in shapes)
    np.testing.assert_array_equal(run_node(tmp_path, "MatMul", [a, b]), a @ b, strict=True)


@pytest.mark.parametrize(("accumulator", "total"), [(None, 4096), ("fp16", 2048), ("bf16", 256)])
@pytest.mark.parametrize(("op", "a", "b"), [("MatMul", (1, 4096), (4096, 1)), ("Conv", (1, 1, 4096), (1, 1, 4096))])
def test_a_narrow_accumulator_stalls(op, a, b, accumulator, total, tmp_path):
    ones = [np.ones(a, np.float32), np.ones(b, np.float32)]
    assert run_node(tmp_path, op, ones, **{"pdiff.accumulator": accumulator}).item() == total


def zeros(*shape):
    return np.zeros(shape, np.float32)


def test_gemm_takes_any_rank_from_opset_29(rng, tmp_path):
    a, b, c = floats(rng, 2, 4, 3), floats(rng, 5, 4), floats(rng, 5)
    actual = run_node(tmp_path, "Gemm", [a, b, c], opset=29, transA=1, transB=1, beta=2.0)
    np.testing.assert_allclose(actual, a.swapaxes(1, 2) @ b.T + 2 * c, atol=1e-5)


def test_grouped_matmul(rng, tmp_path):
    x, weights, groups, bias = floats(rng, 5, 4), floats(rng, 6, 3, 4), rng.integers(0, 6, (5, 2)), floats(rng, 6, 3)
    actual = run_node(tmp_path, "GroupedMatMul", [x, weights, groups, bias], opset=29, transB=1)
    np.testing.assert_allclose(actual, np.einsum("mk,msnk->msn", x, weights[groups]) + bias[groups], atol=1e-5)


def test_dilated_causal_conv_carries_its_state(rng, tmp_path):
    x, w, past = floats(rng, 2, 3, 5), floats(rng, 3, 1, 2), floats(rng, 2, 3, 2)
    actual = run_model(*node_model("CausalConvWithState", [x, w, None, past], 2, 29, dilation=2), tmp_path)
    assert_outputs(actual, {"o0": np.concatenate([past, x[..., :3]], 2) * w[..., 0] + x * w[..., 1], "o1": x[..., 3:]})


def test_linear_attention_with_more_value_heads(rng, tmp_path):
    q, k, v = floats(rng, 2, 5, 2, 4), floats(rng, 2, 5, 2, 4), floats(rng, 2, 5, 6, 3)
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "v_num_heads": 6}
    inputs = [x.reshape(2, 5, -1) for x in (q, k, v)]
    actual = run_model(*node_model("LinearAttention", inputs, 3, 29, update_rule="linear", **heads), tmp_path)
    states = np.cumsum(k.repeat(3, 2)[..., None] * v[..., None, :], 1)
    y = np.einsum("bthk,bthkv->bthv", q.repeat(3, 2) / 2, states).reshape(2, 5, -1)
    assert_outputs(actual, {"o0": y, "o1": states[:, -1], "o2": states})


@pytest.mark.parametrize("case", sorted(p.name for p in CASES.glob("test_flexattention*") if "expanded" not in p.name))
def test_flex_attention(case, tmp_path):
    """These node tests lie outside the default domain."""
    model, data = onnx.load(CASES / case / "model.onnx"), CASES / case / "test_data_set_0"
    feeds = dict(zip([value.name for value in model.graph.input], read_tensors(data, "input"), strict=True))
    (actual,), (expected,) = run_model(model, feeds, tmp_path).values(), read_tensors(data, "output")
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


def test_attention_window_and_rows_that_see_nothing(rng, tmp_path):
    q, k, v, lengths = floats(rng, 2, 2, 5, 4), floats(rng, 2, 1, 7, 4), floats(rng, 2, 1, 7, 3), np.int64([3, 7])
    actual = run_node(
        tmp_path, "Attention", [q, k, v, None, None, None, lengths], opset=25, left_window_size=2, right_window_size=1
    )
    ends, keys = lengths.reshape(2, 1, 1, 1), np.arange(7)
    ahead = keys - (np.arange(5)[:, None] + ends - 5)
    weights = np.exp(q @ k.swapaxes(2, 3) / 2) * ((ahead >= -2) & (ahead <= 1) & (keys < ends))
    np.testing.assert_allclose(actual, weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-30), atol=1e-5)
    assert not actual[0, :, 0].any()


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "cause"),
    [
        ("MatMul", [zeros(2, 3), zeros(4, 2)], {}, "[2, 3] and [4, 2]"),
        ("Gemm", [zeros(1, 3), zeros(3, 2), zeros(4, 2)], {}, "does not broadcast"),
        ("Einsum", [zeros(2, 3)], {"equation": "ijk->i"}, "does not fit"),
        ("Conv", [zeros(1, 2, 5), zeros(8, 2, 3), zeros(32)], {}, "bias"),
        ("Conv", [zeros(1, 2, 5), zeros(8, 3, 3)], {}, "2 channels"),
        ("Conv", [zeros(1, 2, 5), zeros(8, 2, 9)], {}, "does not fit"),
        ("Conv", [zeros(1, 2, 5), zeros(8, 2, 3)], {"strides": [0]}, "strides"),
        ("Conv", [zeros(1, 2, 5), zeros(8, 2, 3)], {"pads": [2**62, 2**62]}, "pads"),
        ("Conv", [zeros(1, 2, 5), zeros(8, 2, 3)], {"auto_pad": "SAME"}, "auto_pad"),
        ("ConvTranspose", [zeros(1, 2, 5), zeros(3, 2, 3)], {}, "2 channels"),
        ("MaxPool", [zeros(1, 2, 5, 5)], {"kernel_shape": [2]}, "kernel_shape"),
        ("MaxUnpool", [zeros(1, 1, 2), np.int64([[[0, 9]]])], {"kernel_shape": [2]}, "out of range"),
        ("Resize", [zeros(1, 4), None, np.float32([1, np.nan])], {}, "scale"),
        ("Resize", [zeros(1, 4), None, np.float32([1, 2])], {"mode": "area"}, "mode"),
        ("RoiAlign", [zeros(1, 1, 4, 4), zeros(1, 4), np.int64([1])], {}, "batch index"),
        ("LayerNormalization", [zeros(2, 4), zeros(3)], {}, "scale"),
        ("BatchNormalization", [zeros(2, 4), zeros(4), zeros(4), zeros(4), zeros(3)], {}, "input 4"),
        ("RNN", [zeros(2, 1, 3), zeros(1, 4, 3), zeros(1, 4, 4), None, np.int32([3])], {}, "length 3"),
        ("LSTM", [zeros(2, 1, 3), zeros(1, 4, 3), zeros(1, 4, 4)], {}, "W must have shape"),
        ("Attention", [zeros(1, 3, 2, 4), zeros(1, 2, 2, 4), zeros(1, 2, 2, 4)], {"opset": 23}, "heads"),
    ],
)
def test_malformed_nodes_are_refused(op, inputs, attributes, cause, tmp_path):
    assert cause in refusal(tmp_path, op, inputs, **attributes)
