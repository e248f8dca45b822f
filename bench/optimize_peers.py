"""Holds `precision-diff optimize` against onnxslim and onnxsim: nodes left, and time from file to file.

Usage: python bench/optimize_peers.py MODEL.onnx... (needs `pip install onnxslim onnxsim`)

Each tool is timed as a whole command. Nodes are counted with subgraphs and without Constant nodes.
Exits 1 if a peer leaves fewer.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx

Tool = Callable[[Path, Path], None]


@dataclass
class Result:
    nodes: int
    seconds: float


def count_nodes(graph: onnx.GraphProto) -> int:
    inner = sum(count_nodes(a.g) for node in graph.node for a in node.attribute if a.HasField("g"))
    return inner + sum(node.op_type != "Constant" for node in graph.node)


def nodes_in(path: Path) -> int:
    return count_nodes(onnx.load(path, load_external_data=False).graph)


def command(*words: str | Path) -> Tool:
    """A tool that takes the model and the result as its last two arguments, or the result after -o."""

    def run(source: Path, target: Path) -> None:
        subprocess.run(
            [*words, target, source] if words[-1] == "-o" else [*words, source, target], check=True, capture_output=True
        )

    return run


def peers(in_process: bool) -> dict[str, Tool]:
    if not in_process:
        return {name: command(sys.executable, "-m", name) for name in ("onnxslim", "onnxsim")}
    onnxslim = importlib.import_module("onnxslim")
    onnxsim = importlib.import_module("onnxsim")
    return {
        "onnxslim": lambda source, target: onnx.save(onnxslim.slim(onnx.load(source)), target),
        "onnxsim": lambda source, target: onnx.save(onnxsim.simplify(onnx.load(source))[0], target),
    }


def measure(tool: Tool, source: Path, repeats: int) -> Result | None:
    """The best of several runs, or None if the tool refuses the model."""
    seconds = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder) / "result.onnx"
            start = time.perf_counter()
            try:
                tool(source, target)
            except Exception:  # each peer fails in ways of its own
                return None
            seconds.append(time.perf_counter() - start)
            nodes = nodes_in(target)
    return Result(nodes, min(seconds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--binary", type=Path, default=Path(__file__).parent.parent / "build/bin/precision-diff")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--passes", default="simplify,fuse")
    parser.add_argument("--in-process", action="store_true", help="leave out the peers' start and imports")
    arguments = parser.parse_args()
    tools = {"ours": command(arguments.binary, "optimize", "--passes", arguments.passes, "-o")}
    tools |= peers(arguments.in_process)

    print("| Model | Nodes | " + " | ".join(f"{name} | ms" for name in tools) + " | Time of the faster peer / ours |")
    print("|---" * (3 + 2 * len(tools)) + "|")
    behind = False
    for model in arguments.models:
        ours, *others = results = [measure(tool, model, arguments.repeats) for tool in tools.values()]
        finished = [peer for peer in others if peer]
        cells = [f"{result.nodes} | {result.seconds * 1000:.0f}" if result else "refused | " for result in results]
        ratio = f"{min(peer.seconds for peer in finished) / ours.seconds:.1f}" if ours and finished else ""
        behind |= ours is not None and any(peer.nodes < ours.nodes for peer in finished)
        print(f"| {model.parent.name} | {nodes_in(model)} | {' | '.join(cells)} | {ratio} |", flush=True)
    return int(behind)


if __name__ == "__main__":
    sys.exit(main())
