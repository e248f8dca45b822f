import io
import shutil
import tarfile
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from conftest import parse_model, pdiff, report, run_model
from onnx import numpy_helper

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5
IDS = np.array([[3, 1, 2]])
TWO_INPUTS = "g (float[n, 3, k] x, int64[b, s] ids) => (float[n, 3, k] y, int64[b, s] z) { y = Neg(x)  z = Neg(ids) }"


def one_input(declared="float[n, 3, k]"):
    return f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"


def run(folder, graph, inputs, *options, status=0):
    """The outputs, or with status 2 the one-line message."""
    onnx.save(parse_model(graph) if isinstance(graph, str) else graph, folder / "m.onnx")
    files = ["--inputs", folder / inputs, "--outputs", folder / "out.npz"]
    result = pdiff("run", folder / "m.onnx", *files, *options, status=status)
    if status == 0:
        return dict(np.load(folder / "out.npz"))
    assert result.stderr.count("\n") == 1 and not (folder / "out.npz").exists()
    return result.stderr


def assert_both_arrive(outputs):
    np.testing.assert_array_equal(outputs["y"], -X, strict=True)
    np.testing.assert_array_equal(outputs["z"], -IDS, strict=True)


def put(path, array, name=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".pb":
        onnx.save_tensor(numpy_helper.from_array(array, name), path)
    elif path.suffix == ".npy":
        np.save(path, array)
    else:
        array.tofile(path)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "x, ids",
    [
        (np.asfortranarray(X), IDS.astype(np.int32)),
        (X.astype(">f4"), IDS.astype(">i2")),
        (np.asfortranarray(X.astype(">f8")), IDS.astype(np.float64)),
        (X.astype(ml_dtypes.bfloat16), IDS.astype(np.uint8)),
        (X.astype(np.float16), IDS.astype(np.uint64)),
        (X.astype(np.int64), IDS),
    ],
)
def test_other_orders_and_types(tmp_path, save, x, ids):
    save(tmp_path / "s.npz", ids=ids, x=x, prompt="unused", settings=np.array({"also": "unused"}))
    assert_both_arrive(run(tmp_path, TWO_INPUTS, "s.npz"))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(tmp_path, version):
    with open(tmp_path / "any name.npy", "wb") as file:
        np.lib.format.write_array(file, X, version)
    np.testing.assert_array_equal(run(tmp_path, one_input(), "any name.npy")["y"], X)


@pytest.mark.parametrize("name, view", [("x.npy", "V2"), ("x.npy", "u2"), ("x.pb", "u2"), ("x.bin", "u2")])
def test_bf16_codes(tmp_path, name, view):
    put(tmp_path / name, X.astype(ml_dtypes.bfloat16).view(view))
    np.testing.assert_array_equal(run(tmp_path, one_input("bfloat16[2, 3, k]"), name)["y"], X)


@pytest.mark.parametrize(
    "declared, array, cause",
    [
        ("int64[n]", np.array([1, 2.5]), "2.5 does not fit int64"),
        ("int64[n]", np.array([np.nan]), "nan does not fit"),
        ("int64[n]", np.array([2.0**63]), "does not fit"),
        ("int32[n]", np.array([2**31]), "2147483648 does not fit int32"),
        ("uint8[n]", np.array([-1]), "-1 does not fit uint8"),
        ("bool[n]", np.array([0, 2]), "2 does not fit bool"),
        ("float[n]", np.array([1e300]), "does not fit float32"),
        ("float[n]", np.array([2**24 + 1]), "16777217 does not fit"),
        ("float[n]", np.ones(2, np.uint16), "numbers or the bits"),
        ("float[n]", np.array([{"x": 1}]), "pickled"),
        ("float[n]", np.array(["a"]), "'U1' is not supported"),
        ("float[n, 3]", np.ones((3, 2)), "[3, 2], but 'x' takes [n, 3]"),
        ("float[n, 3]", np.ones(3), "[3], but 'x' takes [n, 3]"),
    ],
)
def test_refused_arrays(tmp_path, declared, array, cause):
    put(tmp_path / "x.npy", array)
    message = run(tmp_path, one_input(declared), "x.npy", status=2)
    assert "x.npy" in message and cause in message


@pytest.mark.parametrize("name", ["x.npy", "x.pb", "x.npz", "x.tar.gz"])
def test_truncated_files(tmp_path, rng, name):
    array = rng.standard_normal((20, 3, 40)).astype(np.float32)
    put(tmp_path / "whole/x.npy", array)
    put(tmp_path / "x.npy", array)
    put(tmp_path / "x.pb", array)
    np.savez(tmp_path / "x.npz", x=array)
    shutil.make_archive(tmp_path / "x", "gztar", tmp_path / "whole")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:5000])
    message = run(tmp_path, one_input(), name, status=2)
    assert name in message and "truncated" in message.lower()


def test_damaged_npz_fails_its_checksum(tmp_path):
    np.savez(tmp_path / "x.npz", x=X)
    content = (tmp_path / "x.npz").read_bytes()
    (tmp_path / "x.npz").write_bytes(content.replace(X.tobytes(), (X + 1).tobytes()))
    assert "CRC" in run(tmp_path, one_input(), "x.npz", status=2)


@pytest.mark.parametrize(
    "x, ids",
    [
        ("x.npy", "ids.npy"),
        ("X.pb", "ids.bin"),
        ("test_data_set_0/input_0.pb", "test_data_set_0/input_1.pb"),
        ("a/b/arr_0.npy", "a/b/arr_1.npy"),
        ("x/first.npy", "ids/first.npy"),
    ],
)
@pytest.mark.parametrize("packing", [None, "tar", "gztar", "zip"])
def test_layouts(tmp_path, x, ids, packing):
    data = tmp_path / "data"
    put(data / x, X)
    put(data / ids, IDS)
    put((data / x).with_name("output_0.pb"), -X)
    for litter in f"__MACOSX/{x}", "._x.npy", ".DS_Store", "README.txt":
        (data / litter).parent.mkdir(parents=True, exist_ok=True)
        (data / litter).write_bytes(b"\0\5\26\7")
    path = shutil.make_archive(data, packing, tmp_path, "data") if packing else data
    assert_both_arrive(run(tmp_path, TWO_INPUTS, path))


def test_names_inside_pb_files_beat_their_numbers(tmp_path):
    put(tmp_path / "s/input_0.pb", IDS, "ids")
    put(tmp_path / "s/input_1.pb", X, "x")
    assert_both_arrive(run(tmp_path, TWO_INPUTS, "s"))


def test_numbered_files_count_from_zero_whatever_the_inputs_are_called(tmp_path):
    put(tmp_path / "s/input_0.pb", X)
    put(tmp_path / "s/input_1.pb", IDS)
    assert_both_arrive(run(tmp_path, TWO_INPUTS.replace("ids", "input_2").replace("x", "input_1"), "s"))


def test_names_with_punctuation_and_accents(tmp_path):
    model = parse_model(one_input())
    model.graph.input[0].name = model.graph.node[0].input[0] = "/entrée/x:0"
    model.graph.output[0].name = model.graph.node[0].output[0] = "/层.0/y:0"
    np.savez(tmp_path / "s.npz", **{"/entrée/x:0": X, "other": X + 1})
    put(tmp_path / "s/_entrée_x_0.npy", X)
    put(tmp_path / "s/other.npy", X + 1)
    for inputs in "s.npz", "s":
        np.testing.assert_array_equal(run(tmp_path, model, inputs)["/层.0/y:0"], X)


def test_raw_bytes_take_the_declared_shape(tmp_path):
    put(tmp_path / "x.bin", X)
    assert run(tmp_path, one_input(), "x.bin")["y"].shape == (1, 3, 8)
    np.testing.assert_array_equal(run(tmp_path, one_input(), "x.bin", "--dim", "n=2")["y"], X)
    (tmp_path / "out.npz").unlink()
    assert "96 bytes" in run(tmp_path, one_input("float[5, k]"), "x.bin", status=2)
    assert "--dim h=N" in run(tmp_path, one_input("float[1, h, w]"), "x.bin", status=2)


def test_a_missing_input_needs_set(tmp_path):
    np.savez(tmp_path / "s.npz", x=X, labels=IDS)
    assert "'ids' is missing (it holds 'x' and 'labels')" in run(tmp_path, TWO_INPUTS, "s.npz", status=2)
    np.savez(tmp_path / "only.npz", ids=IDS)
    assert "'x' is missing" in run(tmp_path, TWO_INPUTS, "only.npz", "--set", "ids=1", status=2)
    outputs = run(tmp_path, TWO_INPUTS.replace("b, s", "n, k"), "s.npz", "--set", "ids=7")
    np.testing.assert_array_equal(outputs["z"], np.full((2, 4), -7))


def test_samples_come_in_natural_order(tmp_path):
    for number in 10, 2, 9:
        put(tmp_path / f"s/clip{number}.npy", X * number)
    np.testing.assert_array_equal(run(tmp_path, one_input(), "s", "--samples", 1)["y"], X * 2)
    assert report(tmp_path / "m.onnx", "--inputs", tmp_path / "s")["samples"] == 3
    assert report(tmp_path / "m.onnx", "--inputs", tmp_path / "s", "--samples", 2)["samples"] == 2


def test_archive_members_never_reach_the_disk(tmp_path):
    content = io.BytesIO()
    np.save(content, X)
    (tmp_path / "in").mkdir()
    with zipfile.ZipFile(tmp_path / "in/s.zip", "w") as archive:
        archive.writestr("../x.npy", content.getvalue())
    np.testing.assert_array_equal(run(tmp_path, one_input(), "in/s.zip")["y"], X)
    assert not list(tmp_path.rglob("x.npy"))


def test_archive_past_the_size_limit(tmp_path):
    member = tarfile.TarInfo("x.npy")
    member.size = 17 << 30
    (tmp_path / "s.tar").write_bytes(member.tobuf(tarfile.GNU_FORMAT) + bytes(10240))
    assert "limit of 16 GiB" in run(tmp_path, one_input(), "s.tar", status=2)


def test_nothing_to_read(tmp_path):
    (tmp_path / "empty").mkdir()
    assert "no sample" in run(tmp_path, one_input(), "empty", status=2)
    assert "No such file" in run(tmp_path, one_input(), "absent", status=2)


def test_outputs_of_any_shape_load_in_numpy(tmp_path):
    weights = {"scalar": np.float64(3), "empty": np.zeros((0, 3), np.int8), "flags": np.array([True, False])}
    outputs = run_model(
        parse_model("g () => (double scalar, int8[0, 3] empty, bool[2] flags) {}", **weights), {}, tmp_path
    )
    for name, array in weights.items():
        np.testing.assert_array_equal(outputs[name], array, strict=True)


SUM = "g ({}) => (float[n] y) {{ f = Cast <to = 1> ({})  y = Sub({}, f) }}"


@pytest.mark.parametrize(
    "inputs, ids, x", [("int32[n] ids, float[n] x", "ids", "x"), ("int64[4] tokens, float[4] h", "tokens", "h")]
)
def test_two_models_get_the_same_data(tmp_path, inputs, ids, x):
    onnx.save(parse_model(SUM.format("float[n] x, int64[n] ids", "ids", "x")), tmp_path / "a.onnx")
    onnx.save(parse_model(SUM.format(inputs, ids, x)), tmp_path / "b.onnx")
    result = report(tmp_path / "a.onnx", tmp_path / "b.onnx", "--precision", "fp32")
    assert result["runs"][-1]["outputs"][0]["max_abs_error"] == 0


def test_inputs_of_another_meaning_are_not_paired(tmp_path):
    for name in "attention_mask", "position_ids":
        onnx.save(parse_model(SUM.format(f"float[n] x, int64[n] {name}", name, "x")), tmp_path / f"{name}.onnx")
    result = pdiff(tmp_path / "attention_mask.onnx", tmp_path / "position_ids.onnx", status=2)
    assert "'position_ids' has no clear partner" in result.stderr
