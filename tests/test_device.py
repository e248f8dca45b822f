import os
import shlex
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from conftest import BINARY, parse_model, pdiff, report, sqnr_db

f32 = np.float32
SHAPE = (1, 3, 4, 5)
# A board that computes `y = 2 x` on float32 files, after running the Python statement in its last argument.
BOARD = """
import os, struct, subprocess, sys, time
source, target, mischief = sys.argv[1:]
data = open(source, "rb").read()
count = len(data) // 4
data = struct.pack(f"{count}f", *(2 * x for x in struct.unpack(f"{count}f", data)))
exec(mischief)
open(target, "wb").write(data)
"""


@pytest.fixture
def x(rng):
    return rng.standard_normal(SHAPE).astype(f32)


@pytest.fixture
def job(tmp_path, x, monkeypatch):
    """A model that doubles its input, and the option that feeds it."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    onnx.save(parse_model("g (float[1,3,4,5] x) => (float[1,3,4,5] y) {y = Add(x, x)}"), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=x)
    (tmp_path / "the board.py").write_text(BOARD)
    yield [tmp_path / "m.onnx", "--inputs", tmp_path / "in.npz"]
    assert not list((tmp_path / "scratch").iterdir())


def runner(folder, mischief="pass", source="{input0}", target="{outputs}/out-0.bin"):
    return ["--runner", shlex.join([sys.executable, "-S", str(folder / "the board.py"), source, target, mischief])]


def qdq_model(folder):
    graph = """g (float[1,3,4,5] x) => (float[1,3,4,5] y) {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) a = Add(d, d)
        r = QuantizeLinear(a, t, u) y = DequantizeLinear(r, t, u) }"""
    onnx.save(parse_model(graph, s=f32(0.015), z=np.int8(-3), t=f32(0.03), u=np.uint8(125)), folder / "qdq.onnx")
    return folder / "qdq.onnx"


def test_inspect_shows_quantization_parameters(tmp_path, job):
    result = report("inspect", qdq_model(tmp_path))
    assert result["inputs"][0]["quantization"] == {
        "type": "int8",
        "scale": [f32(0.015)],
        "zero_point": [-3],
        "axis": None,
    }
    assert "uint8, scale 0.03, zero point 125" in pdiff("inspect", tmp_path / "qdq.onnx").stdout
    assert report("inspect", job[0])["inputs"][0]["quantization"] is None


def test_inputs_as_raw_files(tmp_path, job, x):
    def written(model, dtype, *options):
        pdiff("write-inputs", model, *job[1:], "-o", tmp_path / "raw", *options)
        return np.fromfile(tmp_path / "raw/x.bin", dtype)

    np.testing.assert_array_equal(written(job[0], f32), x.ravel())
    np.testing.assert_array_equal(written(job[0], f32, "--channels-last"), x.transpose(0, 2, 3, 1).ravel())
    bits = x.astype(ml_dtypes.bfloat16).view(np.uint16).ravel()
    np.testing.assert_array_equal(written(job[0], np.uint16, "--precision", "bf16", "--quantized"), bits)
    codes = np.clip(np.rint(x / f32(0.015)) - 3, -128, 127)
    assert codes.min() == -128
    np.testing.assert_array_equal(written(qdq_model(tmp_path), np.int8, "--quantized"), codes.ravel())
    scale = f32((float(x.max()) - float(x.min())) / 65535)
    codes = np.clip(np.rint(x / scale) + np.rint(-x.min() / scale), 0, 65535)
    np.testing.assert_array_equal(written(job[0], np.uint16, "--precision", "u16", "--quantized"), codes.ravel())
    assert "--precision" in pdiff("write-inputs", *job, "-o", tmp_path / "raw", "--quantized", status=2).stderr


def test_declared_types_and_rank_five(tmp_path, rng):
    graph = "g (bfloat16[2,3,4,5,6] v, int64[3] n) => (bfloat16[2,3,4,5,6] y, int64[3] m) {y = Neg(v) m = Neg(n)}"
    onnx.save(parse_model(graph), tmp_path / "m.onnx")
    v, n = rng.standard_normal((2, 3, 4, 5, 6)).astype(ml_dtypes.bfloat16), np.array([1, 2**40 + 1, -3])
    np.savez(tmp_path / "in.npz", v=v.astype(f32), n=n)
    options = [tmp_path / "m.onnx", "--inputs", tmp_path / "in.npz", "--channels-last"]
    pdiff("write-inputs", *options, "-o", tmp_path)
    assert (tmp_path / "v.bin").read_bytes() == v.transpose(0, 1, 3, 4, 2).tobytes()
    assert (tmp_path / "n.bin").read_bytes() == n.tobytes()
    (tmp_path / "out-0.bin").write_bytes((-v).transpose(0, 1, 3, 4, 2).tobytes())
    (tmp_path / "out-1.bin").write_bytes((-n).tobytes())
    outputs = report(*options, "--device-outputs", tmp_path, status=0)["runs"][-1]["outputs"]
    assert [output["max_abs_error"] for output in outputs] == [0, 0]


@pytest.mark.parametrize(
    "names, files",
    [
        (["../up", "/a/b:0"], ["___up.bin", "_a_b_0.bin"]),
        (["a.b", "a/b"], None),
        (["x", "X"], None),
        (["é", "b"], ["_.bin", "b.bin"]),
    ],
)
def test_file_names_stay_inside_and_apart(tmp_path, names, files):
    model = parse_model("g (float[2] a, float[2] b) => (float[2] y) {y = Add(a, b)}")
    model.graph.node[0].input[:] = names
    for value, name in zip(model.graph.input, names, strict=True):
        value.name = name
    onnx.save(model, tmp_path / "m.onnx")
    result = pdiff("write-inputs", tmp_path / "m.onnx", "-o", tmp_path / "raw", status=0 if files else 2)
    assert sorted(path.name for path in tmp_path.rglob("*.bin")) == (files or [])
    assert files or "share the file name" in result.stderr


def test_device_is_held_against_reference_and_emulation(tmp_path, job, x):
    codes = np.clip(np.rint(x / f32(0.015)) - 3, -128, 127) + 128
    emulated = (codes - 125).astype(f32) * f32(0.03)
    codes[0, 1, 2, 3] += 1
    (tmp_path / "board").mkdir()
    codes.astype(np.uint8).transpose(0, 2, 3, 1).tofile(tmp_path / "board/y.bin")
    options = [job[0], qdq_model(tmp_path), *job[1:], "--device-outputs", tmp_path / "board", "--channels-last"]
    result = report(*options, "--quantized")
    actual = (codes - 125).astype(f32) * f32(0.03)
    assert [run["precision"] for run in result["runs"]] == ["as written", "device"]
    assert result["runs"][1]["outputs"][0]["sqnr_db"] == pytest.approx(sqnr_db(2 * x, actual))
    assert result["device"]["against_emulation"][0]["sqnr_db"] == pytest.approx(sqnr_db(emulated, actual))
    assert "The device against the emulation" in pdiff(*options, "--quantized", status=None).stdout
    assert "has 60 bytes" in pdiff(*options, status=2).stderr


def test_several_samples_and_stale_files(tmp_path, job):
    board = tmp_path / "board"
    pdiff("write-inputs", job[0], "--samples", 2, "-o", board)
    assert (board / "list.txt").read_text() == "0\n1\n"
    options = [job[0], "--samples", 2, "--device-outputs", board]
    assert "is missing" in pdiff(*options, status=2).stderr
    for sample in "01":
        (2 * np.fromfile(board / sample / "x.bin", f32)).tofile(board / sample / "y.bin")
    assert report(*options, status=0)["runs"][-1]["outputs"][0]["max_abs_error"] == 0
    assert "not the input of this comparison" in pdiff(*options, "--seed", 1, status=2).stderr
    np.zeros(SHAPE, f32).tofile(board / "1/y.bin")
    pdiff(*options, status=1)
    os.utime(board / "1/y.bin", (1, 1))
    assert "stale" in pdiff(*options, status=2).stderr
    (board / "0/out-0.bin").write_bytes(b"")
    assert "both" in pdiff(*options, status=2).stderr


def test_runner_reads_and_writes_the_files(tmp_path, job):
    result = report(job[0], "--samples", 3, *runner(tmp_path, "print('Everything is Fine')"), status=0)
    assert result["runs"][-1]["outputs"][0]["max_abs_error"] == 0
    assert 40 < result["device"]["against_emulation"][0]["sqnr_db"] < 70
    pdiff(*job, *runner(tmp_path, source="{inputs}/x.bin", target="{outputs}/y.bin"))
    pdiff(*job, *runner(tmp_path, "data = bytes(len(data))", source="{input_files}"), status=1)


def test_runner_has_no_shell(tmp_path, job):
    script = "import sys; open('words', 'w').write(repr(sys.argv[2:]))"
    command = f'{sys.executable} -c "{script}" {{outputs}} $HOME; `id` > "a b" \\* ""'
    assert "is missing" in pdiff(*job, "--runner", command, status=2, cwd=tmp_path).stderr
    assert (tmp_path / "words").read_text() == repr(["$HOME;", "`id`", ">", "a b", "*", ""])


@pytest.mark.parametrize(
    "mischief, message",
    [
        ("sys.exit('no board')", "status 1; it logged: no board"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
        ("print('I fine\\nE [executor] out of memory\\nI done')", "fault: E [executor] out of memory"),
        ("print('F: \\x1b[2J', end='', file=sys.stderr)", "fault: F: "),
        ("print('x' * 3_000_295 + 'Hard fault' + 'y' * 1000)", "Hard fault"),
        ("print('main.c: Assertion failed')", "Assertion"),
        ("data = data[:-4]", "has 236 bytes"),
        ("data = b''", "has 0 bytes"),
        ("sys.exit(0)", "is missing"),
    ],
)
def test_runner_failures(tmp_path, job, mischief, message):
    error = pdiff(*job, *runner(tmp_path, mischief), status=2).stderr
    assert message in error and error.count("\n") == 1 and len(error) < 700 and "\x1b" not in error


def test_an_earlier_samples_output_is_not_reused(tmp_path, job):
    once = f"os.path.exists({str(tmp_path / 'ran')!r}) and sys.exit(0); open({str(tmp_path / 'ran')!r}, 'w')"
    assert "is missing" in pdiff(job[0], "--samples", 2, *runner(tmp_path, once), status=2).stderr


@pytest.mark.parametrize(
    "command, message",
    [
        ("./absent {outputs}", "cannot start"),
        ("true", "needs {outputs}"),
        ("true '{outputs}", "quote"),
        ("true {outputs} {input1}", "placeholder"),
    ],
)
def test_bad_commands(job, command, message):
    assert message in pdiff(*job, "--runner", command, status=2).stderr


@pytest.mark.parametrize("ending", ["timeout", "interrupt"])
def test_the_whole_process_group_ends(tmp_path, job, ending):
    os.mkfifo(tmp_path / "alive")
    mischief = f"subprocess.Popen(['sleep', '600'], stdout=open({str(tmp_path / 'alive')!r}, 'w')); time.sleep(600)"
    timeout = "2" if ending == "timeout" else "600"
    command = [BINARY, *job, *runner(tmp_path, mischief), "--runner-timeout", timeout]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        with open(tmp_path / "alive") as alive:
            if ending == "interrupt":
                process.send_signal(signal.SIGTERM)
            assert alive.read() == ""  # returns once the last writer is gone
        assert ("stopped after 2 s" if ending == "timeout" else "interrupted") in process.communicate()[1]
    assert process.returncode == 2
