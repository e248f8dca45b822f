import os

import numpy as np
import onnx
import pytest
from conftest import DIT, parse_model, pdiff, report, run_model
from onnx import TensorProto, helper, numpy_helper
from single_node import onnxruntime_outputs

X = np.array([1, -2, 3, -4], np.float32)
W = np.array([10, 20, 30, 40], np.float32)
HEADER = '<ir_version: 10, opset_import: ["" : 21, "f" : 1]> '
FUNCTION = '<domain: "f", opset_import: ["" : 21, "f" : 1]> '
SIGNATURE = "g (float[4] x) => (float[4] y) "


def refusal(folder, model):
    """The one line with which `run` refuses a ModelProto, a file's bytes or a path."""
    path = model if isinstance(model, os.PathLike) else folder / "bad.onnx"
    if path is not model:
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    message = pdiff("run", path, "--outputs", folder / "never.npz", status=2).stderr
    assert message.count("\n") == 1 and path.name in message
    assert not (folder / "never.npz").exists()
    return message


def adds_weight():
    return parse_model(SIGNATURE + "{ y = Add(x, w) }", w=W)


def save_external(path, location, offset=0):
    """Saves the model alone; the test puts the sidecar in place."""
    model = adds_weight()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset, W.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


def assert_adds_weight(path, folder):
    np.testing.assert_array_equal(run_model(path, {"x": X}, folder)["y"], X + W)


def test_every_encoding_of_every_type(tmp_path):
    model = parse_model("g () => () {}", opset=25)
    expected = {}
    for code in helper.get_all_tensor_dtypes() - {TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128}:
        dtype = helper.tensor_dtype_to_np_dtype(code)
        unsigned = "uint" in dtype.name or "e8m0" in dtype.name
        array = np.array([1, 2, 1, 1, 2, 2, 1] if unsigned else [1, -2, 0, -1, 1, -2, 1]).astype(dtype)
        for tensor in (
            numpy_helper.from_array(array, f"raw{code}"),
            helper.make_tensor(f"typed{code}", code, [7], array),
        ):
            model.graph.initializer.append(tensor)
            model.graph.output.append(helper.make_tensor_value_info(tensor.name, code, [7]))
            expected[tensor.name] = array.astype(np.float64).tolist()
    assert {name: array.tolist() for name, array in run_model(model, {}, tmp_path).items()} == expected


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_initializer(tmp_path, indices):
    model = parse_model("g () => (float[2, 2] y) { y = Neg(w) }")
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 2])
    model.graph.sparse_initializer.append(sparse)
    assert run_model(model, {}, tmp_path)["y"].tolist() == [[0, -5], [-7, 0]]
    model.graph.sparse_initializer[0].dims[:] = [1, 2]
    assert "out of range" in refusal(tmp_path, model)


@pytest.mark.parametrize("rng", range(3), indirect=True)
def test_nodes_in_any_order(tmp_path, rng):
    model = parse_model(
        SIGNATURE
        + """{ a = Neg(x)  b = Mul(a, w)  c = Sub(b, a)
               y = If(on) <then_branch = t () => (float[4] p) { q = Abs(c)  p = Add(q, b) },
                           else_branch = e () => (float[4] r) { r = Neg(a) }> }""",
        w=W,
        on=True,
    )
    expected = onnxruntime_outputs(model, {"x": X})["y"]
    for graph in model.graph.node[3].attribute[0].g, model.graph:
        nodes = [graph.node.pop() for _ in range(len(graph.node))]
        graph.node.extend(nodes[i] for i in rng.permutation(len(nodes)))
    np.testing.assert_array_equal(run_model(model, {"x": X}, tmp_path)["y"], expected)


@pytest.mark.parametrize(
    "body, cause",
    [
        ("a = Add(x, b)  b = Neg(a)  y = Abs(b)", "'a' (Add): it lies on a cycle"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", "'ghost', which nothing defines"),
        ("y = Neg(x)  y = Abs(x)", "'y' is defined twice"),
        ("z = Neg(x)", "nothing computes the output 'y'"),
    ],
)
def test_broken_structure(tmp_path, body, cause):
    assert cause in refusal(tmp_path, parse_model(f"{SIGNATURE}{{ {body} }}"))


@pytest.mark.parametrize(
    "dims, cause", [([5], "holds 16 bytes"), ([-4], "negative"), ([2**40, 2**40], "too many"), ([1] * 40, "rank 40")]
)
def test_weight_with_a_wrong_shape(tmp_path, dims, cause):
    model = adds_weight()
    model.graph.initializer[0].dims[:] = dims
    message = refusal(tmp_path, model)
    assert "initializer 'w'" in message and cause in message


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"<!DOCTYPE html>", "web page"),
        (b"PK\3\4rest", "PyTorch"),
        ((DIT / "dit.onnx").read_bytes()[:50_000], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_not_a_model(tmp_path, content, cause):
    assert cause in refusal(tmp_path, content)


def test_no_prefix_of_a_model_runs(tmp_path):
    content = adds_weight().SerializeToString()
    for size in [*range(1, len(content), 9), *range(len(content) - 7, len(content))]:
        assert "truncated" in refusal(tmp_path, content[:size])


def test_values_that_are_not_numeric_tensors_still_load(tmp_path):
    model = parse_model(
        """g (string[2] s, seq(float[2]) many) => (string[2] t, int64 n) <string[1] end = {"!"}> {
             t = StringConcat(s, end)  n = SequenceLength(many) }"""
    )
    message = refusal(tmp_path, model)
    assert "StringConcat" in message and "SequenceLength" in message


def test_local_functions(tmp_path):
    model = onnx.parser.parse_model(
        f"""{HEADER}{SIGNATURE}{{ t = f.Twice <by = 3.0> (x)  u = f.Scale(t)  y = f.Bound(u, , top) }}
        {FUNCTION} Scale <by: float = 0.5> (x) => (y) {{ t = Constant <value_float: float = @by> ()  y = Mul(x, t) }}
        {FUNCTION} Twice <by> (x) => (y) {{
          t = f.Scale <by: float = @by> (x)
          on = Constant <value = bool {{1}}> ()
          y = If(on) <then_branch = a () => (float[4] p) {{ p = f.Scale <by: float = @by> (t) }},
                      else_branch = b () => (float[4] q) {{ q = Neg(t) }}> }}
        {FUNCTION} Bound (x, low, high) => (y) {{ y = Clip(x, low, high) }}"""
    )
    model.graph.initializer.append(numpy_helper.from_array(np.float32(10), "top"))
    np.testing.assert_array_equal(run_model(model, {"x": X}, tmp_path)["y"], np.minimum(X * 4.5, 10))


def test_function_overloads_and_returned_inputs(tmp_path):
    model = onnx.parser.parse_model(
        f"""{HEADER}{SIGNATURE}{{ a, same = f.Do(x)  b = f.Do(x)  y = Sum(a, b, same) }}
        {FUNCTION} Do (x) => (y, x) {{ y = Abs(x) }}
        {FUNCTION} Do (x) => (y) {{ y = Mul(x, x) }}"""
    )
    model.functions[1].overload = model.graph.node[1].overload = "square"
    np.testing.assert_array_equal(run_model(model, {"x": X}, tmp_path)["y"], abs(X) + X * X + X)


@pytest.mark.parametrize(
    "levels, body, last, cause",
    [
        (3, "y = f.F{0}(x)", "f.F0", "calls itself"),
        (40, "y = f.F{0}(x)", "Neg", "limit of 32"),
        (30, "t = f.F{0}(x)  y = f.F{0}(t)", "Neg", "limit of 1000000 nodes"),
    ],
)
def test_function_limits(tmp_path, levels, body, last, cause):
    bodies = [*(body.format(i + 1) for i in range(levels)), f"y = {last}(x)"]
    functions = "".join(f"{FUNCTION} F{i} (x) => (y) {{ {text} }}" for i, text in enumerate(bodies))
    assert cause in refusal(tmp_path, onnx.parser.parse_model(f"{HEADER}{SIGNATURE}{{ y = f.F0(x) }} {functions}"))


def test_subgraph_nesting_limit(tmp_path):
    model = parse_model(SIGNATURE + "{}", on=True)
    graph = model.graph
    for level in range(40):
        node = graph.node.add(op_type="If", input=["on"], output=[graph.output[0].name])
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name=f"y{level}")
    assert "limit of 32" in refusal(tmp_path, model)


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
def test_module_paths_select_islands(tmp_path, exporter):
    model = parse_model(SIGNATURE + "{ y = Exp(x) }")
    node = model.graph.node[0]
    if exporter == "torchscript":
        node.name = "/layers.0/mlp/Exp"
    else:
        helper.set_metadata_props(node, {"pkg.torch.onnx.name_scopes": "['', 'layers.0', 'layers.0.mlp', 'exp']"})
    feeds = {"x": X * np.float32(3.37)}

    def output(*options):
        return run_model(model, feeds, tmp_path, "--precision", "bf16", *options)["y"].tolist()

    assert output("--keep-fp32", "layers.0/mlp") == output("--keep-fp32", "Exp") != output()


@pytest.mark.parametrize("offset", [0, 3, 2**32 + 64])
def test_sidecar_offsets(tmp_path, offset):
    with open(tmp_path / "weights", "wb") as file:
        file.seek(offset)
        file.write(W.tobytes())
    assert_adds_weight(save_external(tmp_path / "m.onnx", "weights", offset), tmp_path)


def test_missing_short_or_unfetched_sidecar(tmp_path):
    path = save_external(tmp_path / "m.onnx", "weights")
    assert "'weights' is missing" in refusal(tmp_path, path)
    (tmp_path / "weights").write_bytes(W.tobytes()[:-1])
    assert "15 of 16 bytes" in refusal(tmp_path, path)
    (tmp_path / "weights").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in refusal(tmp_path, path)


def test_sidecar_outside_the_folder(tmp_path):
    outside = tmp_path / "w.onnx.data"
    outside.write_bytes(W.tobytes())
    for location, cause in (str(outside), "absolute"), ("../w.onnx.data", "climbs"), ("a/../../w.onnx.data", "climbs"):
        assert cause in refusal(tmp_path, save_external(tmp_path / "inner/m.onnx", location))


def test_model_and_sidecar_linked_into_a_blob_store(tmp_path):
    save_external(tmp_path / "blobs/1f", "weights")
    (tmp_path / "blobs/2e").write_bytes(W.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/m.onnx").symlink_to("../blobs/1f")
    (tmp_path / "snapshot/weights").symlink_to("../blobs/2e")
    assert_adds_weight(tmp_path / "snapshot/m.onnx", tmp_path)


@pytest.mark.parametrize("target", ["w.onnx.data", "w.onnx_data", "notes.txt"])
def test_link_to_another_folder(tmp_path, target):
    other = save_external(tmp_path / "a/m.onnx", target)
    (tmp_path / "a" / target).write_bytes(W.tobytes())
    path = save_external(tmp_path / "ab/m.onnx", "m.onnx.data")
    (tmp_path / "ab/m.onnx.data").symlink_to(tmp_path / "a" / target)
    if target == "notes.txt":
        assert "outside the models' folders" in refusal(tmp_path, path)
    else:
        assert_adds_weight(path, tmp_path)
    assert report(other, path, "--precision", "fp32")["runs"][-1]["outputs"][0]["max_abs_error"] == 0


@pytest.mark.parametrize("victim", ["m.onnx", "weights", "in.npz"])
def test_an_input_is_never_overwritten(tmp_path, victim):
    path = save_external(tmp_path / "m.onnx", "weights")
    (tmp_path / "weights").write_bytes(W.tobytes())
    np.savez(tmp_path / "in.npz", x=X)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    result = pdiff("run", path, "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / victim, status=2)
    assert "an input of this job" in result.stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("padding", range(4))
def test_large_weights_inside_the_file_at_any_alignment(tmp_path, rng, padding):
    a, b = rng.standard_normal((2, 5000, 4), np.float32)
    model = parse_model(
        "g (float[4] x) => (float[5000, 4] y) { t = Mul(x, a) u = Add(t, w) y = Sub(u, b) }", a=a, w=W, b=b
    )
    model.producer_name = "p" * (padding + 1)
    model.graph.initializer[0].doc_string = "a field after the data"
    path = tmp_path / "large.onnx"
    onnx.save(model, path)
    np.testing.assert_array_equal(run_model(path, {"x": X}, tmp_path)["y"], X * a + W - b)

    pdiff("optimize", path, "-o", tmp_path / "same.onnx")
    written = {tensor.name: tensor for tensor in onnx.load(tmp_path / "same.onnx").graph.initializer}
    assert written == {tensor.name: tensor for tensor in model.graph.initializer}
    assert "truncated" in refusal(tmp_path, path.read_bytes()[: 30000 + 30000 * padding])
