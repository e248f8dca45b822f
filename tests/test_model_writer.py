import shutil
import subprocess

import numpy as np
import onnx
import pytest
from conftest import BINARY, DIT, SHARED, needs_shared, parse_model, run_model
from onnx import TensorProto, helper, numpy_helper
from single_node import onnxruntime_outputs

X = np.linspace(-1, 1, 512, dtype=np.float32)
GRAPH = "g (float[512] x) => (float[512] y) { t = Add(x, a)  y = Mul(t, b) }"
UNKNOWN_FIELD = b"\xfa\x3f\x03new"  # field 1023


def resave(source, target, *edits, status=0):
    command = [BINARY.with_name("resave_model"), source, target, *map(str, edits)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def round_trip(folder, model, *edits):
    onnx.save(model, folder / "in.onnx")
    resave(folder / "in.onnx", folder / "out.onnx", *edits)
    return onnx.load(folder / "out.onnx")


def save_external(folder, a=X * 3):
    folder.mkdir()
    onnx.save(parse_model(GRAPH, a=a, b=X + 2), folder / "m.onnx", save_as_external_data=True, location="m.onnx.data")
    return folder / "m.onnx"


def assert_everyone_computes(path, expected):
    onnx.checker.check_model(path, full_check=True)
    for model in path, onnx.load(path):
        np.testing.assert_array_equal(onnxruntime_outputs(model, {"x": X})["y"], expected)
    scratch = path.parent.parent
    np.testing.assert_array_equal(run_model(path, {"x": X}, scratch)["y"], expected)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def in_name_order(model):
    model.graph.initializer.sort(key=lambda tensor: tensor.name)
    return model


@pytest.mark.parametrize("edits", [[], ["through-memory"]])
def test_everything_survives(tmp_path, edits):
    model = parse_model(
        """g (float[n, ?] x, bool on, seq(float[2]) many) => (float[n, 2] y, optional(float[1]) none)
           <float[2] typed = {1, 2}, string[1] words = {"a"}, float[n, 2] t> {
             t = LeakyRelu <alpha = 0.5> (x)
             none = Optional <type = float[1]> ()
             y = If(on) <then_branch = a () => (float[n, 2] p) { k = Constant <value = float {2}> ()  p = Mul(t, k) },
                         else_branch = b () => (float[n, 2] q) { q = Add(t, typed) }> }""",
        w=X,
    )
    graph = model.graph
    values, indices = numpy_helper.from_array(X[:2], "sparse"), numpy_helper.from_array(np.arange(2))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [9]))
    graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    branch = graph.node[2].attribute[0].g
    parts = [model, graph, graph.node[0], graph.input[0], graph.value_info[0], graph.initializer[0], branch.node[0]]
    for part in parts:
        helper.set_metadata_props(part, {"key": "value"})
    for part in [*parts, graph.node[0].attribute[0]]:
        part.doc_string = "kept"
        part.MergeFromString(UNKNOWN_FIELD)
    assert round_trip(tmp_path, model, *edits) == in_name_order(model)


@needs_shared
@pytest.mark.parametrize("name", ["llama_dyn18", "qwen3_dyn23_nbits4_asym", "sd3_ts17_fused"])
def test_exported_models_survive(tmp_path, name):
    model = onnx.load(SHARED / "zoo" / name / "model.onnx")
    written = round_trip(tmp_path, model)
    for each in model, written:
        each.graph.node.sort(key=lambda node: node.output[0])
    assert written == in_name_order(model)


def test_functions_are_written_inlined(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 21, "f" : 1]>
        g (float[512] x) => (float[512] y) { t = f.Leak <slope = 0.5> (x)  y = f.Leak <slope = 0.25> (t) }
        <domain: "f", opset_import: ["" : 21]>
        Leak <slope> (x) => (y) { [inner] t = LeakyRelu <alpha: float = @slope> (x)  y = Neg(t) }"""
    )
    written = round_trip(tmp_path, model)
    onnx.checker.check_model(written, full_check=True)
    np.testing.assert_array_equal(*(onnxruntime_outputs(m, {"x": X})["y"] for m in (model, written)))


@pytest.mark.parametrize("folder", ["a", "b"])
def test_untouched_weights_keep_their_sidecar(tmp_path, folder):
    source = save_external(tmp_path / "a")
    (tmp_path / "b").mkdir()
    for _ in range(2):
        resave(source, tmp_path / folder / "out.onnx", "add", "table")
    assert set(names_in(tmp_path / folder)) - {"m.onnx"} == {"m.onnx.data", "out.onnx"}
    for path in source, tmp_path / folder / "out.onnx":
        assert_everyone_computes(path, (X + X * 3) * (X + 2))


def test_another_models_sidecar_is_not_replaced(tmp_path):
    source, other = save_external(tmp_path / "a"), save_external(tmp_path / "b", a=X)
    resave(source, tmp_path / "b/out.onnx")
    assert_everyone_computes(other, (X + X) * (X + 2))
    assert_everyone_computes(tmp_path / "b/out.onnx", (X + X * 3) * (X + 2))


def test_a_large_sidecar_is_linked_with_a_warning(tmp_path):
    source = save_external(tmp_path / "a")
    with open(tmp_path / "a/m.onnx.data", "r+b") as file:
        file.truncate(1 << 30)
    (tmp_path / "b").mkdir()
    warning = resave(source, tmp_path / "b/out.onnx")
    assert (tmp_path / "b/m.onnx.data").is_symlink() == ("put a copy" in warning)  # or the file system cloned it
    np.testing.assert_array_equal(run_model(tmp_path / "b/out.onnx", {"x": X}, tmp_path)["y"], (X + X * 3) * (X + 2))


def test_replaced_weights_get_their_own_sidecar(tmp_path):
    source = save_external(tmp_path / "a")
    for _ in range(2):
        resave(source, tmp_path / "a/out.onnx", "negate", "a")
    assert names_in(tmp_path / "a") == ["m.onnx", "m.onnx.data", "out.onnx", "out.onnx.data"]
    assert_everyone_computes(tmp_path / "a/out.onnx", (X - X * 3) * (X + 2))
    assert_everyone_computes(source, (X + X * 3) * (X + 2))


@pytest.mark.parametrize("victim", ["m.onnx", "m.onnx.data", "alias.onnx"])
def test_inputs_are_never_replaced(tmp_path, victim):
    source = save_external(tmp_path / "a")
    (tmp_path / "a/alias.onnx").symlink_to(source)
    assert "an input of this job" in resave(source, tmp_path / "a" / victim, "negate", "a", status=2)
    assert_everyone_computes(source, (X + X * 3) * (X + 2))


def test_a_failure_leaves_what_was_there(tmp_path):
    shutil.copy(DIT / "dit.onnx", tmp_path)
    (tmp_path / "out.onnx").write_text("earlier")
    assert "is missing" in resave(tmp_path / "dit.onnx", tmp_path / "out.onnx", status=2)
    assert names_in(tmp_path) == ["dit.onnx", "out.onnx"] and (tmp_path / "out.onnx").read_text() == "earlier"


def test_in_memory_weights_move_inside(tmp_path):
    resave(save_external(tmp_path / "a"), tmp_path / "a/out.onnx", "through-memory")
    (tmp_path / "a/m.onnx.data").unlink()
    assert_everyone_computes(tmp_path / "a/out.onnx", (X + X * 3) * (X + 2))


@pytest.mark.parametrize("code, ir", [(TensorProto.FLOAT16, 3), (TensorProto.INT4, 10), (TensorProto.INT2, 13)])
def test_initializers_listed_as_inputs_follow_their_type(tmp_path, code, ir):
    values = np.float32([1, -2, 0, -1, 1])
    model = parse_model("g (float[1] x, float[5] w) => (float[1] y) { y = Neg(x) }", opset=8, w=values)
    model.ir_version = 3
    written = round_trip(tmp_path, model, "convert", "w", code)
    assert written.ir_version == ir
    assert written.graph.input[1] == helper.make_tensor_value_info("w", code, [5])
    assert numpy_helper.to_array(written.graph.initializer[0]).astype(np.float32).tolist() == values.tolist()
    assert round_trip(tmp_path, model, "add", "unlisted").ir_version == 4


def test_ir_version_follows_the_opset(tmp_path):
    model = parse_model("g (float[1] x) => (float[1] y) { y = Neg(x) }", opset=8)
    model.ir_version = 3
    for opset in range(8, 27):
        expected = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
        assert round_trip(tmp_path, model, "opset", opset).ir_version == expected
