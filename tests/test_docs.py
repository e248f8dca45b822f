"""Runs the `sh` and `python` blocks of the README and the manual, each page in a scratch folder.

A block that cannot run here opens with "```sh no-run". One whose first line is a comment with only a path is that file.
"""

import json
import os
import re
import shutil
import subprocess
import tarfile
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
import pytest
from conftest import BINARY, DIT, ROOT, parse_model, pdiff, report, sqnr_db

BUILD = BINARY.parent.parent
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
# Drift beyond the gate is a result like any other.
PRELUDE = 'set -euo pipefail; precision-diff() { command precision-diff "$@" || (($? == 1)); }\n'

ATTENTION = """g (float[1, 8, 16] x, float[1, 8] attention_mask) => (float[1, 8, 16] logits) {
    squares = Pow(x, two) mean = ReduceMean(squares, last) padded = Add(mean, epsilon) size = Sqrt(padded)
    unit = Div(x, size) normal = Mul(unit, gain)
    q = MatMul(normal, wq) k = MatMul(normal, wk) v = MatMul(normal, wv) kt = Transpose<perm=[0, 2, 1]>(k)
    scores = MatMul(q, kt) hidden = Sub(one, attention_mask) bias = Mul(hidden, lowest) masked = Add(scores, bias)
    shares = Softmax(masked) logits = MatMul(shares, v) }"""
SAMPLER = """g (float[1, 8, 16] hidden_states, float[1] timestep) => (float[1, 8, 16] sample) {
    h = MatMul(hidden_states, wq) time = Div(timestep, thousand) sample = Add(h, time) }"""
DECODER = """g (int64[1, T] input_ids) => (float[1, T, 16] logits) {
    h = Gather(wq, input_ids) logits = MatMul(h, wk) }"""
CACHED_DECODER = """g (int64[1, T] input_ids, float[1, past, 16] "past_key_values.0.key")
        => (float[1, T, 16] logits, float[1, total, 16] "present.0.key") {
    h = Gather(wq, input_ids) "present.0.key" = Concat<axis=1>("past_key_values.0.key", h)
    kt = Transpose<perm=[0, 2, 1]>("present.0.key") scores = MatMul(h, kt) shares = Softmax(scores)
    logits = MatMul(shares, "present.0.key") }"""


class Block(NamedTuple):
    language: str
    text: str


def blocks_of(page):
    fences = re.findall(r"^ *```(.*?)\n(.*?)^ *```$", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    return [Block(*fence) for fence in fences]


def shell(script, folder, home):
    environment = os.environ | {"HOME": str(home), "PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"}
    command = ["bash", "-c", PRELUDE + script]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, script + result.stdout + result.stderr
    return result.stdout


def follow(blocks, folder, home):
    """Does as the blocks say in the working folder, and returns what the shell printed."""
    printed, names = "", {}
    for language, text in blocks:
        if path := re.match(r"(?:#|//) ([\w/]+\.\w+)\n", text):
            (folder / path[1]).parent.mkdir(exist_ok=True)
            (folder / path[1]).write_text(text)
        elif language == "sh":
            printed += shell(text, folder, home)
        elif language == "python":
            pytest.importorskip("precision_diff", reason="needs PDIFF_BUILD_PYTHON", exc_type=ModuleNotFoundError)
            exec(text, names)
    return printed


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the manual takes its reader to have."""
    folder = tmp_path_factory.mktemp("manual")
    shutil.copytree(DIT, folder, dirs_exist_ok=True)
    shutil.copytree(DIT, folder / DIT.relative_to(ROOT))
    rng = np.random.default_rng(0)
    stored = {name: rng.standard_normal((16, 16), np.float32) / 4 for name in ("wq", "wk", "wv")}
    numbers = {"one": 1, "two": 2, "thousand": 1000, "epsilon": 1e-6, "lowest": -3e38, "gain": rng.normal(1, 0.1, 16)}
    stored |= {name: np.float32(value) for name, value in numbers.items()} | {"last": np.int64([-1])}
    graphs = {"model": ATTENTION, "float": ATTENTION, "sd3": SAMPLER}
    for name, graph in (graphs | {"llama": CACHED_DECODER, "llama_without_cache": DECODER}).items():
        model = parse_model(graph, **{key: value for key, value in stored.items() if key in graph})
        for node in model.graph.node:
            node.name = f"/{node.output[0]}/{node.op_type}"
        onnx.save(model, folder / f"{name}.onnx")

    mask = np.float32([[1] * 6 + [0] * 2])
    for name in "samples", "calib", "test":
        (folder / name).mkdir()
        for index in range(3):
            np.savez(folder / f"{name}/{index}.npz", x=rng.standard_normal((1, 8, 16), np.float32), attention_mask=mask)
    for name in "model_int8.onnx", "qdq.onnx":
        pdiff("convert", "model.onnx", "-o", name, "--precision", "int8", "--calibration", "calib", cwd=folder)

    inputs = []
    for name, array in np.load(folder / "calib/0.npz").items():
        np.save(folder / f"{name}.npy", array)
        with tarfile.open(folder / f"{name}.tar", "w") as tar:
            tar.add(folder / f"{name}.npy", "0.npy")
        inputs.append({"tensor_name": name, "calibration_dataset": f"{name}.tar", "calibration_format": "Numpy"})
    (folder / "config.json").write_text(json.dumps({"quant": {"input_configs": inputs}}))
    return folder


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    folder = shutil.copytree(files, tmp_path / "work")
    monkeypatch.chdir(folder)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if page != "docs/cpp.md"])
def test_a_pages_commands_run(page, folder):
    blocks = blocks_of(page)
    assert not [text for language, text in blocks if not language and text.startswith("precision-diff")], "add `sh`"
    follow(blocks, folder, folder)


def test_the_readme_shows_the_demos_real_report(folder):
    def without_times(text):
        return re.sub(r"[\d.]+ [mµu]?s$", "", text, flags=re.MULTILINE).split()

    (demo,) = (text for _, text in blocks_of("README.md") if text.startswith("$ "))
    command, shown = demo.removeprefix("$ ").split("\n", 1)
    words = without_times(shown)
    assert without_times(shell(command, folder, folder))[: len(words)] == words


def test_programs_build_against_an_install_that_was_moved(folder, tmp_path):
    if "PDIFF_SANITIZE:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("the programs link no sanitizer")
    install, *programs = blocks_of("docs/cpp.md")
    (folder / "build").symlink_to(BUILD)
    follow([install], folder, tmp_path / "first")
    home = (tmp_path / "first").rename(tmp_path / "home")
    prefix = home / "pdiff"
    assert [path.name for path in (prefix / "include").iterdir()] == ["pdiff"]
    assert not [path for path in prefix.rglob("*.cmake") if str(ROOT) in path.read_text()]
    for header in prefix.rglob("*.h"):
        for name in re.findall(r'#include "(.*)"', header.read_text()):
            assert (prefix / "include/pdiff" / name).is_file(), header
    printed = follow(programs, folder, home)

    positions = np.arange(4096, dtype=np.float32)
    for bits, dtype in (10, np.float16), (7, ml_dtypes.bfloat16), (2, ml_dtypes.float8_e5m2):
        rounded = positions.astype(dtype).astype(np.float32)
        error = np.abs(rounded - positions).max()
        assert f"{bits} mantissa bits: {sqnr_db(positions, rounded):.2f} dB, off by up to {error:g}\n" in printed

    run = report(DIT / "dit.onnx", "--dim", "L=1292")["runs"][0]
    assert shell("drift/build/drift dit.onnx || echo $?", folder, home).splitlines() == [
        f"velocity: {run['outputs'][0]['sqnr_db']:g} dB",
        f"large-angle at {run['findings'][0]['node']}",
        "1",
    ]
    assert shell("drift/build/drift absent.onnx || echo $?", folder, home) == "2\n"
    assert shell("~/pdiff/bin/precision-diff dit_bf16.onnx", folder, home).startswith("PASS")

    # Without ONNX and protobuf there are still the kernels, and asking for the runtime says what is missing.
    without = "-DCMAKE_DISABLE_FIND_PACKAGE_Protobuf=ON -DCMAKE_DISABLE_FIND_PACKAGE_ONNX=ON"
    lists = folder / "rounding/CMakeLists.txt"
    lists.write_text(lists.read_text().replace(" COMPONENTS kernels", ""))
    shell(f"cmake -S rounding -B bare -DCMAKE_PREFIX_PATH=~/pdiff {without}", folder, home)
    refusal = shell(f"! cmake drift/build {without} 2>&1", folder, home)
    assert "not found: Protobuf ONNX" in " ".join(refusal.split())
