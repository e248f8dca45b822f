"""Builds a model of one node, and holds the command's results against onnxruntime's."""

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import pdiff, run_model
from onnx import helper, numpy_helper


def seeds(count):
    """Runs a test once for each seed, with that seed's generator as `rng`."""
    return pytest.mark.parametrize("rng", range(count), indirect=True)


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def codes(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def scales(rng, *shape):
    return np.asarray(rng.uniform(0.01, 0.03, shape), np.float32)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def ints(rng, low, high, count):
    return rng.integers(low, high, count, endpoint=True).tolist()


def graph_model(nodes, arrays, outputs, opset=22, fed=("i0",)):
    """The model and its feeds. Arrays that are not fed become initializers."""
    feeds = {name: array for name, array in arrays.items() if name in fed}
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in arrays.items() if name not in fed],
    )
    opsets = [helper.make_opsetid(domain, 1 if domain else opset) for domain in {"", *(n.domain for n in nodes)}]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def node_model(op, inputs, outputs=1, opset=22, **attributes):
    """`op` may be "domain::Name". An input or an attribute that is None is left out."""
    domain, _, name = op.rpartition("::")
    names = ["" if array is None else f"i{i}" for i, array in enumerate(inputs)]
    results = [f"o{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(name, names, results, "tested", domain=domain, **attributes)
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    return graph_model([node], arrays, [name for name in results if name], opset)


def onnxruntime_outputs(model, feeds):
    """Without its graph optimizations, which change the arithmetic. The model is a path or a ModelProto."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    # Otherwise u8 x s8 products saturate at 16 bits on AVX2.
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def assert_outputs(actual, expected, tolerance=2e-5, steps=0):
    """Floats may differ by `tolerance` of the largest value, and integers by `steps`."""
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape)
        bound = tolerance * np.abs(wanted).max(initial=1e-3) if wanted.dtype.kind == "f" else steps
        np.testing.assert_allclose(actual[name].astype(np.float64), wanted, rtol=0, atol=bound, err_msg=name)


def check(folder, op, inputs, tolerance=2e-5, steps=0, **options):
    model, feeds = node_model(op, inputs, **options)
    assert_outputs(run_model(model, feeds, folder), onnxruntime_outputs(model, feeds), tolerance, steps)


def run_node(folder, op, inputs, **options):
    return run_model(*node_model(op, inputs, **options), folder)["o0"]


def refusal(folder, op, inputs, **options):
    """The one line with which the command refuses the node."""
    model, feeds = node_model(op, inputs, **options)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **feeds)
    files = ["--inputs", folder / "inputs.npz", "--outputs", folder / "outputs.npz"]
    message = pdiff("run", folder / "model.onnx", *files, status=2).stderr
    assert message.count("\n") == 1 and "'tested'" in message
    return message
