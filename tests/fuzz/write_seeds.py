"""Writes a small valid file of each kind, for the fuzzers to start from."""

import io
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
main (float[n, 2] x, bool c) => (float[n, 2] y) <float[2] w = {1, 2}> {
  a = local.Scale <by = 3.0> (x)
  y = If (c) <then_branch = t () => (float[n, 2] p) { p = Add(a, w) },
              else_branch = e () => (float[n, 2] q) { q = local.Scale(a) }>
}
<domain: "local", opset_import: ["" : 21]>
Scale <by: float = 2.0> (v) => (r) { k = Constant <value_float: float = @by> ()  r = Mul(v, k) }
"""


def tensors():
    for code in helper.get_all_tensor_dtypes():
        if code != TensorProto.STRING:
            array = np.ones((2, 3)).astype(helper.tensor_dtype_to_np_dtype(code))
            yield numpy_helper.from_array(array, "raw")
            yield helper.make_tensor("typed", code, array.shape, array)


def models():
    for tensor in tensors():
        model = onnx.parser.parse_model(MODEL)
        model.graph.initializer.append(tensor)
        values, indices = numpy_helper.from_array(np.ones(2, "f"), "sparse"), numpy_helper.from_array(np.arange(2))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 2]))
        helper.set_metadata_props(model.graph.node[0], {"pkg.torch.onnx.name_scopes": "['', 'layers.0.mlp', 'mul']"})
        yield model.SerializeToString()


def saved(save, array):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


def save_tar(file, array):
    content = saved(np.save, array)
    member = tarfile.TarInfo("x.npy")
    member.size = len(content)
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))


def tensor_files():
    for dtype in ("<f4", ">f8", "<i8", "<u2", "?", "V1", "V2"):
        for order in "CF":
            array = np.zeros((2, 3, 2), dtype, order)
            yield b"\0\1" + saved(np.save, array)
            yield from (b"\1\7" + saved(save, array) for save in (np.savez, np.savez_compressed, save_tar))
    yield from (b"\2\1" + tensor.SerializeToString() for tensor in tensors())
    yield b"\3\1" + bytes(32)


for name, seeds in (("model", models()), ("tensors", tensor_files())):
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (folder / f"seed-{index}").write_bytes(seed)
