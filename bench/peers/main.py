"""Time precision-diff and its peers in turn, on the same threads, and print a Markdown table of the ratios."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from workloads import BINARY, CACHE, Workload, amplified, converted, dit, exported, minilm, rounding_probe

THREADS = os.cpu_count() or 1
ENGINES = ("onnxruntime", "openvino")
NETWORKS = ("smollm2-prefill", "smollm2-decode", "resnet-50", "mobilenet-v2", "vit-b16", "audio-decoder")


@dataclass(frozen=True)
class Finished:
    seconds: float
    mebibytes: float
    report: Any


@dataclass(frozen=True)
class Row:
    title: str
    ours: float
    peers: dict[str, float]
    target: float | None
    unit: str = "s"
    target_peer: str | None = None  # the fastest, unless it is named

    def best_with(self, other: "Row") -> "Row":
        peers = {name: min(value, other.peers.get(name, value)) for name, value in self.peers.items()}
        return replace(self, ours=min(self.ours, other.ours), peers=peers)

    def amount(self, value: float) -> str:
        if self.unit != "s":
            return f"{value:.0f} {self.unit}"
        return f"{value:.3g} s" if value >= 1 else f"{value * 1e3:.3g} ms"

    def __str__(self) -> str:
        best = min(self.peers, key=lambda name: self.peers[name])
        ratio = self.peers[best] / self.ours
        verdict = ""
        if self.target is not None:
            rival = self.target_peer if self.target_peer in self.peers else best
            judged = self.peers[rival] / self.ours
            verdict = f"{self.target:g}x" + (" missed" if judged < self.target else "")
            verdict += "" if rival == best else f" ({judged:.2f}x {rival})"
        peers = ", ".join(f"{name} {self.amount(value)}" for name, value in self.peers.items())
        return f"| {self.title} | {self.amount(self.ours)} | {peers} | {ratio:.2f}x | {verdict} |"


def finish(*command: object) -> Finished:
    start = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True)
    assert process.stdout is not None
    text = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in ((0, 1) if command[0] == BINARY else (0,)):
        raise subprocess.SubprocessError(f"{command} failed")
    resident = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Finished(seconds, resident, json.loads(text) if text.startswith("{") else None)


def ours(work: Workload, *command: object) -> Finished:
    return finish(BINARY, *command, "--inputs", work.inputs, "--threads", THREADS)


def peer(engine: str, job: str, work: Workload, *options: object) -> Finished:
    script = Path(__file__).with_name("engines.py")
    return finish(sys.executable, script, engine, job, work.model, work.inputs, "--threads", THREADS, *options)


def first_output(work: Workload, precision: str, folder: str) -> Any:
    ours(work, "run", work.model, "--precision", precision, "--outputs", f"{folder}/ours.npz")
    return next(iter(np.load(f"{folder}/ours.npz").values())).astype(np.float64)


@cache
def rounds_faithfully(engine: str, precision: str) -> bool:
    """An engine that skips roundings, or rounds another way, can drift as much as we do. Its bits give it away."""
    work = rounding_probe()
    with tempfile.TemporaryDirectory() as folder:
        peer(engine, "pass", work, "--precision", precision, "--output", f"{folder}/peer.npy")
        return np.array_equal(np.load(f"{folder}/peer.npy"), first_output(work, precision, folder))


def time_pass(
    title: str, work: Workload, precision: str, target: float, parent: Workload | None = None
) -> Iterator[Row]:
    """A peer whose drift from float32 differs from ours by over 3 dB computes something else, and gets its own row."""
    seconds = ours(work, "bench", work.model, "--precision", precision, "--json", "-").report["seconds"]
    faithful: dict[str, float] = {}
    others: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        emulated = precision != "fp32" or parent is not None
        check = amplified(work) if parent else work
        exact = first_output(Workload((parent or work).model, check.inputs), "fp32", folder) if emulated else None
        error = np.linalg.norm(first_output(check, precision, folder) - exact) if emulated else 1.0
        options = ("--precision", precision, "--output", f"{folder}/peer.npy", "--check-inputs", check.inputs)
        for engine in ENGINES:
            try:
                result = peer(engine, "pass", work, *options)
            except subprocess.SubprocessError:
                print(f"{engine} cannot run {title}", file=sys.stderr)
                continue
            output = np.load(f"{folder}/peer.npy")
            agrees = not emulated or 0.7 < np.linalg.norm(output - exact) / error < 1.42
            agrees = agrees and (precision == "fp32" or rounds_faithfully(engine, precision))
            (faithful if agrees else others)[engine] = result.report["seconds"]
    if faithful:
        yield Row(title, seconds, faithful, target)
    if others:
        yield Row(f"{title}, against other arithmetic", seconds, others, None)


def compare_every_tensor(title: str) -> Iterator[Row]:
    work = dit("bench", 1292)
    own = ours(work, work.model, "--tensors", "all", "--json", "-")
    other = peer("onnxruntime", "compare", work, "--precision", "bf16")
    yield Row(title, own.seconds, {"onnxruntime": other.report["seconds"]}, 5)
    yield Row(f"{title}, memory", own.mebibytes, {"onnxruntime": other.mebibytes}, 10, "MiB")


def cost_of_watching(title: str) -> Iterator[Row]:
    work = dit("bench", 1292)
    pair = (work.model, work.model.with_name("dit_bf16.onnx"))
    scopes = [(ours(work, *pair), ours(work, *pair, "--tensors", "outputs")) for _ in range(3)]
    watched, unwatched = (statistics.median(run.seconds for run in runs) for runs in zip(*scopes, strict=True))
    yield Row(title, watched, {"unwatched": unwatched}, 0.87)


def medium_memory(title: str) -> Iterator[Row]:
    work = dit("medium", 4096)
    resident = ours(work, work.model, work.model.with_name("dit_bf16.onnx")).mebibytes
    yield Row(title, resident, {"limit": 3072}, 1, "MiB")


def first_result(title: str, work: Workload, target: float) -> Iterator[Row]:
    """Ours is the whole process. A peer's leaves out starting Python and importing it."""
    seconds = statistics.median(ours(work, "run", work.model).seconds for _ in range(3))
    yield Row(title, seconds, {engine: peer(engine, "first", work).report["seconds"] for engine in ENGINES}, target)


def medium_load(title: str) -> Iterator[Row]:
    work = dit("medium", 1)
    report = ours(work, "bench", work.model, "--passes", 1, "--json", "-").report
    seconds = report["loading_seconds"] + report["planning_seconds"]
    yield Row(title, seconds, {engine: peer(engine, "load", work).report["seconds"] for engine in ENGINES}, 5)


def single_kernels(_: str) -> Iterator[Row]:
    from kernels import all_kernels

    for kernel in all_kernels():
        yield Row(kernel.title, kernel.our_seconds(), kernel.peer_seconds(THREADS), kernel.target)


def all_jobs() -> dict[str, Callable[[str], Iterator[Row]]]:
    def passes(make: Callable[[], Workload], precision: str, target: float) -> Callable[[str], Iterator[Row]]:
        return lambda title: time_pass(title, make(), precision, target)

    def first(make: Callable[[], Workload], target: float) -> Callable[[str], Iterator[Row]]:
        return lambda title: first_result(title, make(), target)

    def against_onnxruntime(job: Callable[[str], Iterator[Row]]) -> Callable[[str], Iterator[Row]]:
        return lambda title: (replace(row, target_peer="onnxruntime") for row in job(title))

    def quantized(precision: str, target: float) -> Callable[[str], Iterator[Row]]:
        return lambda title: time_pass(
            title, converted(dit("bench", 1292), precision), "fp32", target, dit("bench", 1292)
        )

    jobs: dict[str, Callable[[str], Iterator[Row]]] = {"dit-bench, compare every tensor": compare_every_tensor}
    for precision, target in (("bf16", 2), ("fp16", 2), ("fp32", 1.2)):
        for length in (1292, 4096):
            jobs[f"dit-bench, L={length}, {precision}"] = passes(partial(dit, "bench", length), precision, target)
    jobs |= {"dit-bench, fp8 Q/DQ": quantized("fp8", 3), "dit-bench, U16 Q/DQ": quantized("u16", 2)}
    jobs |= {"dit-bench pair, default comparison": cost_of_watching}
    jobs["dit-tiny, first result"] = first(partial(dit, "tiny", 8), 2)
    jobs["kernels"] = single_kernels
    networks = {"minilm": minilm} | {name: partial(exported, name) for name in (*NETWORKS, "odd-transformer")}
    for name, make in networks.items():
        jobs[f"{name}, fp32"] = against_onnxruntime(passes(make, "fp32", 0.91))
        jobs[f"{name}, bf16"] = against_onnxruntime(passes(make, "bf16", 1.5))
        jobs[f"{name}, first result"] = against_onnxruntime(first(make, 0.91))
    jobs["dit-medium, load and plan"] = medium_load
    jobs["dit-medium, L=1292, fp32"] = passes(partial(dit, "medium", 1292), "fp32", 1.05)
    jobs["dit-medium pair, L=4096, memory"] = medium_memory
    return jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="^(?!dit-medium)", help="a regex of rows; dit-medium's are opt-in")
    parser.add_argument("--rounds", type=int, default=3, help="how often each row runs; everyone keeps their best time")
    args = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    print("| Work | Ours | Peers | Ratio to the fastest | Target |\n|---|--:|---|--:|---|", flush=True)
    for title, job in all_jobs().items():
        if re.search(args.only, title):
            best: dict[str, Row] = {}
            for row in (row for _ in range(args.rounds) for row in job(title)):
                best[row.title] = row.best_with(best.get(row.title, row))
            for row in best.values():
                print(row, flush=True)


if __name__ == "__main__":
    main()
