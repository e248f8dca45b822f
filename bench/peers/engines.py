"""Times one job in one peer, in a process of its own, and prints the result as JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, version_converter

Arrays = list[np.ndarray[Any, Any]]
Session = Callable[[dict[str, Any]], Arrays]
NARROW = {"bf16": TensorProto.BFLOAT16, "fp16": TensorProto.FLOAT16}
FIRST_BF16_OPSET = 13


def median_seconds(run: Callable[[], object]) -> float:
    """As `precision-diff bench` does: a warm-up, then at least three passes and about a second."""
    run()
    seconds: list[float] = []
    while len(seconds) < 3 or (len(seconds) < 200 and sum(seconds) < 1):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def rewrite(path: Path, precision: str, every_tensor: bool) -> Path:
    """A peer can emulate a format only through a Cast down and up after each float tensor."""
    model = onnx.load(path, load_external_data=False)
    if next(opset.version for opset in model.opset_import if not opset.domain) < FIRST_BF16_OPSET:
        model = version_converter.convert_version(model, FIRST_BF16_OPSET)
    graph, typed = model.graph, onnx.shape_inference.infer_shapes(model).graph
    floats = {v.name for v in (*typed.input, *typed.value_info, *typed.output) if v.type.tensor_type.elem_type == 1}
    floats |= {weight.name for weight in graph.initializer if weight.data_type == TensorProto.FLOAT}
    if every_tensor:
        inner = floats - {output.name for output in graph.output}
        names = [name for node in graph.node if node.op_type != "Constant" for name in node.output if name in inner]
        graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names)
    if precision in NARROW:
        nodes, rounded = [], {}

        def add_casts(name: str) -> None:
            if name in floats:
                rounded[name] = f"{name}:up"
                nodes.append(helper.make_node("Cast", [name], [f"{name}:down"], to=NARROW[precision]))
                nodes.append(helper.make_node("Cast", [f"{name}:down"], [rounded[name]], to=TensorProto.FLOAT))

        for source in (*graph.input, *graph.initializer):
            add_casts(source.name)
        for node in graph.node:
            node.input[:] = [rounded.get(name, name) for name in node.input]
            nodes.append(node)
            for name in node.output:
                add_casts(name)
        for output in graph.output:
            output.name = rounded.get(output.name, output.name)
        graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    result = path.with_suffix(".peer.onnx")
    result.write_bytes(model.SerializeToString())
    return result


def onnxruntime_opener(threads: int) -> Callable[[Path], Session]:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3

    def open_session(path: Path) -> Session:
        session = ort.InferenceSession(path, options)
        return lambda feeds: session.run(None, feeds)

    return open_session


def openvino_opener(threads: int) -> Callable[[Path], Session]:
    import openvino

    def open_session(path: Path) -> Session:
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda feeds: list(request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple())

    return open_session


def compare_all(reference: Arrays, candidate: Arrays) -> None:
    with np.errstate(all="ignore"):
        for expected, actual in zip(reference, candidate, strict=True):
            a, b = expected.ravel(), actual.ravel()
            if (error := a - b).size:
                _ = a @ a, b @ b, a @ b, error @ error, error.max(), error.min()


OPENERS = {"onnxruntime": onnxruntime_opener, "openvino": openvino_opener}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=OPENERS)
    parser.add_argument("job", choices=["pass", "load", "first", "compare"])
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--output", type=Path, help="where a pass saves its first output, to check that it is faithful")
    parser.add_argument("--check-inputs", type=Path, help="the inputs for that output")
    args = parser.parse_args()
    feeds, open_session = dict(np.load(args.inputs)), OPENERS[args.engine](args.threads)

    start = time.perf_counter()
    if args.job == "pass":
        session = open_session(rewrite(args.model, args.precision, False) if args.precision in NARROW else args.model)
        seconds = median_seconds(lambda: session(feeds))
        np.save(args.output, session(dict(np.load(args.check_inputs or args.inputs)))[0])
    else:
        if args.job == "compare":
            reference = open_session(rewrite(args.model, "fp32", True))(feeds)
            compare_all(reference, open_session(rewrite(args.model, args.precision, True))(feeds))
        else:
            session = open_session(args.model)
            if args.job == "first":
                session(feeds)
        seconds = time.perf_counter() - start
    args.model.with_suffix(".peer.onnx").unlink(missing_ok=True)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
