"""`convert` writes valid ONNX that gives the emulation's bits, and its drift in onnxruntime."""

import numpy as np
import onnx
import pytest
from conftest import DIT, SHARED, needs_shared, parse_model, pdiff, report, run_model, sqnr_db
from rewriting import onnxruntime_session, stored_inputs

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 64), np.float32)


def dit_inputs(length):
    inputs = onnx.load(DIT / "dit.onnx", load_external_data=False).graph.input
    return {
        i.name: RNG.random([d.dim_value or length for d in i.type.tensor_type.shape.dim], np.float32) for i in inputs
    }


def converted(model, feeds, folder, *options, own=()):
    """The written model's path, once it is found valid and to give the emulation's bits."""
    emulation = run_model(model, feeds, folder, *options)
    source = folder / "model.onnx" if isinstance(model, onnx.ModelProto) else model
    pdiff("convert", source, "-o", folder / "out.onnx", "--inputs", folder / "inputs.npz", *options, *own)
    onnx.checker.check_model(folder / "out.onnx", full_check=True)
    written = run_model(folder / "out.onnx", feeds, folder)
    assert list(written) == list(emulation)
    for name, values in emulation.items():
        assert written[name].tobytes() == values.tobytes(), name
    return folder / "out.onnx"


def in_onnxruntime(path, feeds):
    return onnxruntime_session(path).run(None, feeds)[0]


def check_drift(model, feeds, folder, *options):
    path = converted(model, feeds, folder, *options)
    reference = in_onnxruntime(model, feeds)
    ours = next(iter(run_model(path, feeds, folder).values()))
    assert sqnr_db(reference, in_onnxruntime(path, feeds)) == pytest.approx(sqnr_db(reference, ours), abs=0.5)


@pytest.mark.parametrize(
    "options",
    [
        "bf16",
        "fp16",
        "bf16 --keep-fp32 rmsnorm --keep-fp32 Sin",
        "bf16 --keep-casts",
        "bf16 --weights int4:block32",
        "mxfp4",
        "nvfp4",
    ],
)
def test_the_dit_keeps_its_bits(options, tmp_path):
    path = converted(DIT / "dit.onnx", dit_inputs(8), tmp_path, "--precision", *options.split())
    assert set(tmp_path.glob("*.data")) <= {path.with_suffix(".onnx.data")}
    assert sum(file.stat().st_size for file in tmp_path.glob("*.data")) < 0.6 * (DIT / "dit.onnx.data").stat().st_size


@pytest.mark.parametrize("options", ["u16", "int8", "fp8", "fp8 --linear-only", "int8 --smooth 0.5", "mxfp8"])
def test_onnxruntime_sees_the_same_drift_in_the_dit(options, tmp_path):
    check_drift(DIT / "dit_bf16.onnx", dit_inputs(64), tmp_path, "--precision", *options.split())


def drifts_over_samples(model, precision, folder, count=32):
    """The first output's SQNR here and in onnxruntime, over shuffles of the stored inputs.

    onnxruntime sums in float32, so now and then a value beside a tie rounds the other way, and that spreads. One
    sample of a small output then says little.
    """
    stored, rng = stored_inputs(model.parent)[0], np.random.default_rng(0)
    samples = [
        {k: v if "mask" in k else rng.permutation(v.ravel()).reshape(v.shape) for k, v in stored.items()}
        for _ in range(count)
    ]
    (folder / "samples").mkdir()
    for index, feeds in enumerate(samples):
        np.savez(folder / "samples" / f"{index}.npz", **feeds)
    options = ["--precision", precision, "--calibration", folder / "samples"]
    path = converted(model, stored, folder, *options)
    ours = report(model, *options, "--inputs", folder / "samples", "--tensors", "outputs", "--no-gains")
    sessions = [onnxruntime_session(file) for file in (model, path)]
    theirs = sqnr_db(*([session.run(None, feeds)[0] for feeds in samples] for session in sessions))
    return ours["runs"][-1]["outputs"][0]["sqnr_db"], theirs


@needs_shared
@pytest.mark.parametrize("precision", ["u16", "int8", "fp8"])
@pytest.mark.parametrize("name", ["lfm2_ts17", "siglip_vision_dyn21", "vae_decoder_ts14", "resnet_ts17"])
def test_onnxruntime_sees_the_same_drift_in_the_zoo(name, precision, tmp_path):
    ours, theirs = drifts_over_samples(SHARED / "zoo" / name / "model.onnx", precision, tmp_path)
    assert theirs == pytest.approx(ours, abs=0.5)


def test_types_are_declared_and_islands_and_unfit_operators_get_casts(tmp_path):
    body = """a = Sin(x) m = ReduceMean<axes=[1]>(a) p, q = Split<axis=1>(a) [island] b = Mul(p, w) c = Celu(b)
              d = Sum(c, p, q) y = Mul(d, m)"""
    model = parse_model(f"g (float[4,64] x) => (float[4,32] y) {{ {body} }}", 13, w=X[0, :32])
    model.doc_string = "kept"
    model.graph.node[0].doc_string = "kept too"
    written = onnx.load(converted(model, {"x": X}, tmp_path, "--precision", "bf16", "--keep-fp32", "island"))
    graph = onnx.shape_inference.infer_shapes(written).graph
    types = {v.name: v.type.tensor_type.elem_type for v in [*graph.input, *graph.value_info, *graph.output]}
    wide = [n.op_type for n in graph.node if n.op_type != "Cast" and types[n.output[0]] != onnx.TensorProto.BFLOAT16]
    assert wide == ["Mul", "Celu"]
    assert types["x"] == types["y"] == onnx.TensorProto.BFLOAT16
    assert written.opset_import[0].version == 22
    assert (written.doc_string, graph.node[0].doc_string) == ("kept", "kept too")


@pytest.mark.parametrize("precision", ["bf16", "fp16", "u8"])
def test_an_old_model_that_lists_its_weights_as_inputs(precision, tmp_path):
    body = "a = MatMul(x, w) b = Clip<min=-3.0, max=3.0>(a) y = Softmax(b)"
    model = parse_model(f"g (float[4,64] x, float[64,4] w) => (float[4,4] y) {{ {body} }}", 9, w=X.T)
    model.ir_version = 3
    converted(model, {"x": X}, tmp_path, "--precision", precision)


def test_inputs_and_outputs_can_stay_float32(tmp_path):
    model = parse_model("g (float[4,64] x) => (float[4,64] y, float[4,64] z) { y = Add(x, x) z = Mul(y, x) }")
    path = converted(model, {"x": X}, tmp_path, "--precision", "fp16", own=["--keep-io-types"])
    graph = onnx.load(path).graph
    assert {v.name: v.type.tensor_type.elem_type for v in [*graph.input, *graph.output]} == dict.fromkeys("xyz", 1)


BRANCH = "g () => (float[4,64] {0}) {{ s{0} = Mul(h, w) {0} = Add(s{0}, x) }}"


@pytest.mark.parametrize("precision", ["bf16", "fp16", "u8"])
@pytest.mark.parametrize(
    "body",
    [
        f"h = Sin(x) y = If<then_branch = {BRANCH.format('a')}, else_branch = {BRANCH.format('b')}>(c)",
        "h = Cast<to=10>(x) k = CastLike(w, h) a = Mul(h, k) y = Cast<to=1>(a)",
        "d = Cast<to=11>(x) e = Exp(d) f = Cast<to=1>(e) y = Where(c, f, w)",
        "a = Exp(x) s = Shape(a) o = ConstantOfShape(s) t = Constant<value_float=0.1>() y = Sum(a, o, t)",
    ],
)
def test_subgraphs_and_mixed_types(body, precision, tmp_path):
    model = parse_model(f"g (float[4,64] x) => (float[4,64] y) {{ {body} }}", w=X[::-1], c=np.bool_(True))
    island = ["--keep-fp32", "If"] if precision == "u8" and "If" in body else []
    converted(model, {"x": X}, tmp_path, "--precision", precision, *island)


def test_a_default_that_the_checker_cannot_expand_is_written_out(tmp_path):
    model = parse_model("g (float[2,2,8,8] x) => (float[2,2,8,8] y) { y = MeanVarianceNormalization(x) }", 9)
    converted(model, {"x": X.reshape(2, 2, 8, 8)}, tmp_path, "--precision", "u8")


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "nothing to convert"), (["--precision", "fp16", "--accumulator", "fp16"], "narrow accumulator")],
)
def test_what_cannot_be_written_is_refused(options, message, tmp_path):
    assert message in pdiff("convert", DIT / "dit.onnx", "-o", tmp_path / "out.onnx", *options, status=2).stderr
    assert not list(tmp_path.iterdir())
