"""Runs small integer graphs through Arm's TOSA reference model, lowered as ExecuTorch lowers them.

tosa-tools pins an older ml_dtypes than onnx needs, so this runs in an environment of its own:
`python tosa_reference.py JOB.npz RESULT.npy`.
"""

import math
import sys

import numpy as np
import tosa_reference_model as reference
import tosa_serializer as ts

TYPES = {8: ts.DType.INT8, 16: ts.DType.INT16, 32: ts.DType.INT32, 48: ts.DType.INT48}


def multiplier_and_shift(scale, bits):
    mantissa, exponent = math.frexp(scale)
    multiplier = round(mantissa * 2**bits)
    if multiplier == 2**bits:
        multiplier, exponent = multiplier // 2, exponent + 1
    return multiplier, bits - exponent


class Graph:
    def __init__(self):
        self.graph = ts.TosaSerializer("", targetMajor=1, targetMinor=0, targetDraft=False)
        self.feeds = []
        self.bits = {}

    def named(self, tensor, bits):
        self.bits[tensor.name] = bits
        return tensor

    def constant(self, values, bits):
        values = np.atleast_1d(values).astype(f"int{64 if bits == 48 else bits}")
        return self.named(self.graph.addConst(list(values.shape), TYPES[bits], values), bits)

    def input(self, codes, bits):
        tensor = self.named(self.graph.addIntermediate(list(codes.shape), TYPES[bits]), bits)
        self.graph.addInputTensor(tensor)
        self.feeds.append(np.ascontiguousarray(codes, f"int{bits}"))
        return tensor

    def apply(self, op, inputs, shape, bits, *settings):
        attribute = ts.TosaSerializerAttribute()
        getattr(attribute, op + "Attribute")(*settings)
        result = self.named(self.graph.addIntermediate(list(shape), TYPES[bits]), bits)
        self.graph.addOperator(getattr(ts.Op, op.upper()), [x.name for x in inputs], [result.name], attribute)
        return result

    def rescale(self, x, scales, bits, zero_in=0, zero_out=0):
        wide = self.bits[x.name] == 48
        pairs = np.array([multiplier_and_shift(float(s), 15 if wide else 31) for s in np.atleast_1d(scales)])
        operands = [
            x,
            self.constant(pairs[:, 0], 16 if wide else 32),
            self.constant(pairs[:, 1], 8),
            self.constant(zero_in, self.bits[x.name]),
            self.constant(zero_out, bits),
        ]
        settings = (not wide, ts.RoundingMode.SINGLE_ROUND, len(pairs) > 1, False, False)
        return self.apply("Rescale", operands, x.shape, bits, *settings)

    def run(self, result):
        self.graph.addOutputTensor(result)
        outputs, status = reference.run(self.graph.serialize(), self.feeds)
        assert status == reference.GraphStatus.TOSA_VALID, status
        return outputs[0]


def lower(job):
    graph, op, bits = Graph(), str(job["op"]), int(job["bits"])
    sums = 32 if bits == 8 else 48
    a = graph.input(job["a"], bits)
    if op == "Table":
        result = graph.apply("Table", [a, graph.constant(job["table"], bits)], a.shape, 8 if bits == 8 else 32)
        return graph.run(result if bits == 8 else graph.rescale(result, 2.0**-7, bits))

    a_scale, b_scale = (job[key].astype(np.float64) for key in ("a_scale", "b_scale"))
    scale = a_scale * b_scale
    if op == "Conv2d":
        operands = [a, graph.constant(job["b"], 8), graph.constant(job["bias"], sums)]
        operands += [graph.constant(job["a_zero"], bits), graph.constant(0, 8)]
        settings = (job["pad"].tolist(), job["stride"].tolist(), [1, 1], False, TYPES[sums])
        result = graph.apply(op, operands, job["shape"], sums, *settings)
    elif op == "MatMul":
        operands = [a, graph.input(job["b"], bits), *(graph.constant(job[key], bits) for key in ("a_zero", "b_zero"))]
        result = graph.apply(op, operands, job["shape"], sums)
    else:
        common = 2 * max(a_scale, b_scale) / 2 ** (20 if bits == 8 else 12)
        operands = [
            graph.rescale(x, 1 if op == "Mul" else own / common, 32, zero_in=job[zero])
            for x, own, zero in ((a, a_scale, "a_zero"), (graph.input(job["b"], bits), b_scale, "b_zero"))
        ]
        result = graph.apply(op, operands + ([graph.constant(0, 8)] if op == "Mul" else []), job["shape"], 32)
        scale = scale if op == "Mul" else common
    return graph.run(graph.rescale(result, scale / float(job["y_scale"]), bits, zero_out=job["y_zero"]))


if __name__ == "__main__":
    np.save(sys.argv[2], lower(np.load(sys.argv[1])))
