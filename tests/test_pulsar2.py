import base64
import io
import json
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import SHARED, needs_shared, parse_model, pdiff, read_tensors, report, run_model, sqnr_db

f32 = np.float32
EVERYWHERE = {"start_tensor_names": ["DEFAULT"], "end_tensor_names": ["DEFAULT"], "data_type": "U16"}


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def write_tar(path, members):
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def write_config(folder, samples, layers=(), top=None, **quant):
    """`samples` has a list of arrays for each input."""
    entries = []
    for name, arrays in samples.items():
        write_tar(folder / f"{name}.tar", {f"{i}.npy": npy(array) for i, array in enumerate(arrays)})
        entries.append({"tensor_name": name, "calibration_dataset": f"{name}.tar", "calibration_format": "Numpy"})
    config = {"quant": {"input_configs": entries, "layer_configs": list(layers), **quant}, **(top or {})}
    (folder / "config.json").write_text(json.dumps(config, indent=1))
    return folder / "config.json"


def save_named(model, path):
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    onnx.save(model, path)
    return path


def tensors_of(*args):
    return {tensor["name"]: tensor for tensor in report(*args, "--tensors", "all", "--no-gains")["runs"][-1]["tensors"]}


@pytest.fixture
def chain(tmp_path):
    graph = "g (float[4,16] x) => (float[4,16] y) {a = Sin(x) b = Cos(a) c = Sin(b) d = Exp(c) y = Sin(d)}"
    return save_named(parse_model(graph), tmp_path / "chain.onnx")


@pytest.fixture
def xs(rng):
    return {"x": list(rng.standard_normal((3, 4, 16)).astype(f32))}


def fake(x, seen, levels):
    low, high = min(float(np.min(seen)), 0), max(float(np.max(seen)), 0)
    scale = f32((high - low) / levels)
    zero = np.rint(-low / scale)
    return ((np.clip(np.rint(x / scale) + zero, 0, levels) - zero) * scale).astype(f32)


def signed(x, largest, half):
    scale = (largest.astype(np.float64) / half).astype(f32)
    return np.clip(np.rint(x / scale), -half - 0.5, half - 0.5) * scale


@pytest.mark.parametrize("layers, levels", [([], 255), ([EVERYWHERE], 65535)])
def test_measured_scale_rules(tmp_path, rng, layers, levels):
    a, b, w = (rng.standard_normal(shape).astype(f32) + f32(0.4) for shape in [(9, 16), (8, 5), (16, 8)])
    graph = "g (float[9,16] a, float[8,5] b) => (float[9,5] y) {h = MatMul(a, w) y = MatMul(h, b)}"
    config = write_config(tmp_path, {"a": [a], "b": [b]}, layers)
    y = run_model(parse_model(graph, w=w), {"a": a, "b": b}, tmp_path, "--pulsar2", config)["y"]
    stored = signed(w, np.abs(w).max(axis=0), 127.5)
    hidden = signed(fake(a, a, levels).astype(np.float64) @ stored, np.abs(a @ stored).max(), levels / 2)
    expected = fake(hidden @ signed(b, np.abs(b).max(), levels / 2), a @ stored @ b, levels)
    # A tie between float32 and float64 sums may fall either way.
    assert np.mean(np.abs(y - expected) < np.ptp(expected) / levels / 4) > 0.9
    assert np.abs(y - expected).max() < 1.5 * np.ptp(expected) / levels


def test_names_beat_types_and_types_beat_subgraphs(tmp_path, chain, xs):
    layers = [
        {"layer_name": "/c/Sin", "data_type": "S16"},
        {"op_types": ["Sin", "Pow"], "data_type": "U16"},
        {"start_tensor_names": "a", "end_tensor_names": ["d"], "data_type": "S8"},
    ]
    tensors = tensors_of(chain, "--pulsar2", write_config(tmp_path, xs, layers))
    # Each tensor takes the type of its reader.
    assert [tensors[name]["format"] for name in "abcd"] == ["int8:sym", "s16", "int8:sym", "u16"]


def test_conv_keeps_an_integer_input(tmp_path, rng):
    graph = "g (float[1,2,5,5] x) => (float[1,3,5,5] y) {a = Sin(x) y = Conv(a, w)}"
    model = save_named(parse_model(graph, w=rng.standard_normal((3, 2, 1, 1)).astype(f32)), tmp_path / "m.onnx")
    samples = {"x": [rng.standard_normal((1, 2, 5, 5)).astype(f32)]}

    def result(**settings):
        return report(
            model, "--pulsar2", write_config(tmp_path, samples, [EVERYWHERE, {"op_type": "Conv", **settings}])
        )

    plain, refused, exact = result(), result(data_type="FP32"), result(weight_data_type="FP32", output_data_type="FP32")
    assert refused["runs"][0]["outputs"] == plain["runs"][0]["outputs"]
    assert "a Conv refuses it" in refused["device"]["pulsar2"]["not_modelled"][0]
    assert plain["runs"][0]["outputs"][0]["sqnr_db"] < 65 and exact["runs"][0]["outputs"][0]["sqnr_db"] > 85


def test_a_fused_type_selects_its_parts(tmp_path, xs):
    graph = "g (float[4,16] x) => (float[4,16] y) {a = Sin(x) s = Sigmoid(a) m = Mul(a, s) y = Sin(m)}"
    model = save_named(parse_model(graph), tmp_path / "m.onnx")
    tensors = tensors_of(model, "--pulsar2", write_config(tmp_path, xs, [{"op_type": "Silu", "data_type": "U16"}]))
    assert [tensors[name].get("format") for name in "asm"] == ["u16", None, "u8"]


def test_configs_as_people_write_them(tmp_path, chain, xs):
    clean = report(chain, "--pulsar2", write_config(tmp_path, xs, [EVERYWHERE]))["runs"][0]["outputs"]
    (tmp_path / "a#b").mkdir()
    (tmp_path / "x.tar").rename(tmp_path / "a#b/x.tar")
    text = """\ufeff{ // 配置, "quoted
      "quant": { /* a block,
        with } inside */ "inputConfigs": {"tensor_name": "DEFAULT", # every input
          "calibration_dataset": "a#b//x.tar", "calibration_format": "Numpy", "calibration_size": "-1",},
        "layer_configs": [{"start_tensor_names": "DEFAULT", "end_tensor_names": ["DEFAULT",], "data_type": "U16"}, # x
        ], "enable_lsq": true, "enable_brecq": false, "novelty": {"say": "\\",]"},
      }, "output_dir": "out", }# the end"""
    (tmp_path / "config.json").write_bytes(text.replace("\n", "\r\n").encode())
    result = report(chain, "--pulsar2", tmp_path / "config.json")
    assert result["runs"][0]["outputs"] == clean
    listed = ["quant.enable_lsq = true", 'quant.novelty.say = "\\",]"', 'output_dir = "out"']
    assert result["device"]["pulsar2"]["not_modelled"] == listed
    (tmp_path / "config.json").rename(tmp_path / "a#b/config.json")
    text = pdiff(chain, "--pulsar2", "a#b/config.json", cwd=tmp_path).stdout
    assert "quant.enable_lsq" in text and "output_dir" in text


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('"U16"', '"U61"', "layer_configs[0].data_type cannot be 'U61'"),
        ('"U16"', '"U16", "data_type": "U8"', '"data_type" is given twice'),
        ('"U16"', "'U16'", "line"),
        ('"U16"', "[" * 1000, "nest"),
        ('"U16"', '"U16" /*', "never ends"),
        ('"U16"', '"U16", "layer_names": ["/a/Sinn"]', "did you mean '/a/Sin'"),
        ('"U16"', '"U16", "op_types": ["Sin", "Coss"]', "did you mean 'Cos'"),
        ('"U16"', '"U16", "op_type": "Conv"', "'Conv' matches no operator type"),
        ('"Numpy"', '"Numpy", "calibration_mean": [1], "calibration_std": [0]', "holds a zero"),
        ('"quant"', '"input_processors": {"tensor_name": "x", "mean": 1, "std": "a"}, "quant"', "takes numbers"),
        ('"x"', '"z"', "no input 'z'"),
        ("x.tar", "y.tar", "'y.tar' is neither"),
        ("Numpy", "NumpyObject", "np.savez"),
        ("Numpy", "Image", "calibration_format"),
        ('"quant"', '"input_shapes": "x:4x17", "quant"', "the model takes [4, 16]"),
        ('"quant"', '"model_type": "QuantONNX", "quant"', "no Q/DQ"),
        ('"quant"', '"qant"', "no Pulsar2 build config"),
    ],
)
def test_bad_configs(tmp_path, chain, xs, old, new, message):
    config = write_config(tmp_path, xs, [EVERYWHERE])
    config.write_text(config.read_text().replace(old, new))
    error = pdiff(chain, "--pulsar2", config, status=2).stderr
    assert message in error and "config.json" in error and error.count("\n") == 1


def test_archives_pair_by_name_and_are_not_extracted(tmp_path, rng):
    model = save_named(parse_model("g (float[n] a, float[n] b) => (float[n] y) {y = Sub(a, b)}"), tmp_path / "m.onnx")
    values = [rng.standard_normal(6).astype(f32) * 10**i for i in range(3)]
    config = write_config(tmp_path, {"a": values, "b": values}, top={"input_shapes": "a:6;b:6"})
    write_tar(tmp_path / "b.tar.gz", {f"../b/{i}.bin": (values[i] / 2).tobytes() for i in (2, 0, 1)})
    settings = json.loads(config.read_text())
    settings["quant"]["input_configs"][1] |= {
        "calibration_dataset": "b.tar.gz",
        "calibration_format": "Binary",
        "calibration_size": 2,
    }
    config.write_text(json.dumps(settings))
    result = report(model, "--pulsar2", config)
    seen = np.array(values[:2]) / 2
    assert result["samples"] == 2 and result["runs"][0]["outputs"][0]["reference_range"] == [seen.min(), seen.max()]
    assert any("flatters" in line for line in result["assumptions"]) and not (tmp_path.parent / "b").exists()
    assert not any("flatters" in line for line in report(model, "--pulsar2", config, "--range", "a=0:1")["assumptions"])
    write_tar(tmp_path / "b.tar.gz", {f"{i}.bin": values[0].tobytes() for i in (0, 5)})
    assert "equal file names" in pdiff(model, "--pulsar2", config, status=2).stderr


def png(pixels):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


# 8 x 8 pixels of the colour (200, 100, 50).
JPEG = base64.b64decode(
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQ"
    "EBAQEBAQH/2wBDAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQH/wAARCAAI"
    "AAgDASIAAhEBAxEB/8QAFQABAQAAAAAAAAAAAAAAAAAAAAb/xAAUEAEAAAAAAAAAAAAAAAAAAAAA/8QAFAEBAAAAAAAAAAAAAAAAAAAACf/EAB"
    "QRAQAAAAAAAAAAAAAAAAAAAAD/2gAMAwEAAhEDEQA/AJ8AV5sH/9k="
)
MEAN, STD = np.array([120, 110, 100], f32), np.array([60, 50, 40], f32)


def image_job(folder, name, data, **processor):
    model = save_named(parse_model("g (float[1,3,4,6] x) => (float[1,3,4,6] y) {y = Neg(x)}"), folder / "m.onnx")
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:
        archive.writestr(name, data)
    dataset = {
        "tensor_name": "x",
        "calibration_dataset": "images.zip",
        "calibration_mean": MEAN.tolist(),
        "calibration_std": STD.tolist(),
    }
    processors = [{"tensor_name": "DEFAULT", "src_dtype": "U8", "src_layout": "NHWC", **processor}]
    return [
        model,
        "--pulsar2",
        write_config(folder, {}, [EVERYWHERE], {"input_processors": processors}, input_configs=[dataset]),
    ]


@pytest.mark.parametrize("channels, order", [(3, "RGB"), (4, "BGR"), (1, "AutoColorSpace")])
def test_images_are_resized_ordered_and_normalized(tmp_path, rng, channels, order):
    pixels = rng.integers(0, 256, (8, 12, channels), np.uint8)
    job = image_job(tmp_path, "cat.PNG", png(pixels), tensor_format=order)
    rgb = np.broadcast_to(pixels[..., :3], (8, 12, 3)).reshape(4, 2, 6, 2, 3).mean(axis=(1, 3))
    levels = np.floor(rgb + 0.5)[..., :: 1 if order == "RGB" else -1]
    pdiff("write-inputs", *job, "-o", tmp_path)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "x.bin", np.uint8), levels.ravel())
    pdiff("run", *job, "--outputs", tmp_path / "y.npz")
    np.testing.assert_allclose(
        -np.load(tmp_path / "y.npz")["y"][0].transpose(1, 2, 0), (levels - MEAN) / STD, atol=2e-4
    )


def test_jpeg_and_damaged_images(tmp_path):
    pdiff("write-inputs", *image_job(tmp_path, "a.jpg", JPEG), "-o", tmp_path)
    np.testing.assert_allclose(np.fromfile(tmp_path / "x.bin", np.uint8).reshape(-1, 3), [[50, 100, 200]] * 24, atol=2)
    for name, data in [("a.jpg", JPEG[:-8]), ("a.jpg", b""), ("a.png", png(np.zeros((9, 9, 3), np.uint8))[:45])]:
        assert f"images.zip: {name}" in pdiff(*image_job(tmp_path, name, data), status=2).stderr


def test_an_input_processor_rounds_float_inputs(tmp_path, rng):
    pixels = np.array([0, 255] * 36, np.uint8).reshape(4, 6, 3)
    model, *options = image_job(tmp_path, "a.png", png(pixels))
    x = rng.uniform(-3, 3, (1, 3, 4, 6)).astype(f32)
    levels = np.clip(np.rint(x.transpose(0, 2, 3, 1) * STD + MEAN), 0, 255)
    y = run_model(model, {"x": x}, tmp_path, *options)["y"]
    np.testing.assert_allclose(-y.transpose(0, 2, 3, 1), (levels - MEAN) / STD, atol=2e-4)


@pytest.mark.parametrize("method", ["PerLayer", "EndToEnd"])
def test_the_vendors_table(tmp_path, chain, xs, method):
    config = write_config(tmp_path, xs, precision_analysis=True, precision_analysis_method=method)
    text = pdiff(chain, "--pulsar2", config, "--tensors", "all").stdout
    rows = [line.split() for line in text.split(f"Precision analysis, {method}")[1].splitlines()[1:7]]
    assert rows[0][-3:] == ["QDType", "Cosin", "MSE"]
    tensors = tensors_of(chain, "--pulsar2", config)
    for row in rows[1:]:
        figures = tensors[row[2]]["own"] if method == "PerLayer" else tensors[row[2]]
        assert row[-3:] == ["U8", f"{figures['cosine']:.5f}", f"{figures['mse']:.5f}"]


def zoo_samples(name):
    folder = SHARED / "zoo" / name
    inputs = [value.name for value in onnx.load(folder / "model.onnx").graph.input]
    first = read_tensors(folder / "test_data_set_0", "input")
    return folder / "model.onnx", {name: [array] for name, array in zip(inputs, first, strict=True)}


@needs_shared
@pytest.mark.parametrize(
    "name, islands",
    [("lfm2_ts17", ["Pow", "ReduceMean", "Sqrt", "Div"]), ("siglip_vision_ts17", ["LayerNormalization"])],
)
def test_gains_are_those_of_separate_builds(tmp_path, name, islands):
    model, samples = zoo_samples(name)

    def build(float_layers, smoothing, *options):
        layers = [EVERYWHERE] + [{"op_types": islands, "data_type": "FP32"}] * float_layers
        config = write_config(tmp_path, samples, layers, enable_smooth_quant=smoothing, conv_bias_data_type="FP32")
        return report(model, "--pulsar2", config, *options)

    *buildable, exact_weights = build(True, True)["device"]["pulsar2"]["variations"]
    text = pdiff(model, "--pulsar2", tmp_path / "config.json", status=None).stdout
    assert "they gain" in text and "it gains" in text and len(buildable) == 4
    for row in buildable:
        outputs = build(row["float_layers"], row["smoothing"], "--no-gains")["runs"][0]["outputs"]
        assert row["sqnr_db"] == min(output["sqnr_db"] for output in outputs)
    assert ("The attention mask sets a scale" in text) == (name == "lfm2_ts17")
    if name == "lfm2_ts17":
        assert buildable[-1]["sqnr_db"] < 15 and buildable[-1]["clamped_mask_sqnr_db"] > 30
        assert exact_weights["clamped_mask_sqnr_db"] > 60


@needs_shared
@pytest.mark.parametrize("config", sorted((SHARED / "pulsar2").glob("*.json")), ids=lambda path: path.stem)
def test_public_configs(tmp_path, config):
    """Each runs on a graph that has the inputs and layers that it names."""
    lines = [line.split("#")[0].split("//")[0] for line in config.read_text().splitlines()]
    names = [
        word for line in lines for word in line.split('"')[1::2] if word.startswith("/") and "workspace" not in word
    ]
    inputs = {line.split('"')[3] for line in lines if '"tensor_name"' in line} - {"DEFAULT"} or {"x"}
    first, shape = min(inputs), "float[1,3,224,224]" if "magnetar" in config.name else "float[1,3,4,4]"
    body = f"c = Conv({first}, w) m = MatMul(c, c) t0 = Gather(m, zero) "
    body += " ".join(f"t{i + 1} = Sin(t{i})" for i in range(len(names)))
    body += (
        f" q = QuantizeLinear(t{len(names)}, s) y = DequantizeLinear(q, s)"
        if "qat" in config.name
        else f" y = Neg(t{len(names)})"
    )
    graph = f"g ({', '.join(f'{shape} {name}' for name in inputs)}) => ({shape} y) {{{body}}}"
    model = parse_model(
        graph.replace("input)", "x)").replace("(input,", "(x,"),
        w=np.ones((3, 3, 1, 1), f32),
        zero=np.array([0]),
        s=f32(0.01),
    )
    if first == "input":
        model.graph.input[0].name = model.graph.node[0].input[0] = first
    for node, name in zip(model.graph.node[3:], names, strict=False):
        node.name = name
    onnx.save(model, tmp_path / "m.onnx")
    pdiff("write-inputs", tmp_path / "m.onnx", "-o", tmp_path / "samples")
    result = report(tmp_path / "m.onnx", "--pulsar2", config, "--calibration", tmp_path / "samples", "--no-gains")
    listed = " ".join(result["device"]["pulsar2"]["not_modelled"])
    expected = {
        "kokoro": "disable_auto_refine_scale",
        "magnetar": 'weight_data_type = "U16"',
        "whisper": "transformer_opt_level = 1",
    }
    assert "npu_mode" in listed and expected.get(config.stem.split("_")[0], "") in listed


@needs_shared
def test_export_of_one_graph(tmp_path):
    model, samples = zoo_samples("lfm2_ts17")
    feeds = {name: arrays[0] for name, arrays in samples.items()}
    np.savez(tmp_path / "in.npz", **feeds)
    out = tmp_path / "npu"
    pdiff(
        "export-pulsar2",
        model,
        "-o",
        out,
        "--calibration",
        tmp_path / "in.npz",
        "--keep-fp32",
        "rmsnorm",
        "--clamp-mask",
    )
    written = onnx.load(out / "model.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert all(
        dim.dim_value
        for value in [*written.graph.input, *written.graph.output]
        for dim in value.type.tensor_type.shape.dim
    )
    ops = {node.name: node.op_type for node in written.graph.node}
    assert "Shape" not in ops.values()
    outputs = [onnxruntime.InferenceSession(path).run(None, feeds)[0] for path in (model, out / "model.onnx")]
    assert sqnr_db(*outputs) > 100
    quant = json.loads((out / "config.json").read_text())["quant"]
    everywhere, islands = quant["layer_configs"]
    assert everywhere == EVERYWHERE and islands["data_type"] == "FP32"
    assert [ops[name] for name in islands["layer_names"]].count("ReduceMean") == 7
    for entry in quant["input_configs"]:
        with tarfile.open(out / entry["calibration_dataset"]) as tar:
            (array,) = [np.load(io.BytesIO(tar.extractfile(member).read())) for member in tar]
        np.testing.assert_array_equal(array, feeds[entry["tensor_name"]], strict=True)
    (summary,) = json.loads((out / "summary.json").read_text())["graphs"]
    again = report(model, out / "model.onnx", "--pulsar2", out / "config.json", "--no-gains")
    assert summary["outputs"][0]["sqnr_db"] == again["runs"][-1]["outputs"][0]["sqnr_db"] > 30


def test_export_of_a_folder(tmp_path, rng):
    for name, op, axis in [("encoder", "Exp", "n"), ("decoder", "Sin", "m")]:
        (tmp_path / "samples" / name).mkdir(parents=True)
        onnx.save(
            parse_model(f"g (float[{axis},4] x) => (float[{axis},4] y) {{a = {op}(x) y = Cos(a)}}"),
            tmp_path / f"{name}.onnx",
        )
        for i in range(3):
            np.save(tmp_path / "samples" / name / f"{i}.npy", rng.standard_normal((5, 4)).astype(f32))
    command = ["export-pulsar2", tmp_path, "-o", tmp_path / "npu", "--keep-fp32", "Exp"]
    assert "generated" in pdiff(*command, "--dim", "n=7").stdout
    pdiff(*command, "--calibration", tmp_path / "samples", "--smooth", 0.6)
    graphs = json.loads((tmp_path / "npu/summary.json").read_text())["graphs"]
    assert [(g["float_layers"], g["samples"], g["inputs"]) for g in graphs] == [
        ([], 3, {"x": [5, 4]}),
        (["a"], 3, {"x": [5, 4]}),
    ]
    assert json.loads((tmp_path / "npu/encoder/config.json").read_text())["quant"]["smooth_quant_strength"] == 0.6
    assert "no graph has" in pdiff(*command, "--dim", "k=7", status=2).stderr
    assert "Pulsar2 has no bf16" in pdiff(*command, "--precision", "bf16", status=2).stderr
    np.save(tmp_path / "samples/decoder/3.npy", np.zeros((6, 4), f32))
    assert "static" in pdiff(*command, "--calibration", tmp_path / "samples", status=2).stderr
