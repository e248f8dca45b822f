"""Run every linter on the files given, or on all that git knows. `./dev lint` installs them and calls this."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "precision-diff" / "clang-tidy"


def output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def passes(*command: str) -> bool:
    return subprocess.run(command, check=False).returncode == 0


def tidy(source: str, compile_command: str, settings: str) -> bool:
    """clang-tidy takes many seconds a file, so a pass is remembered by a hash of all that it read."""
    words = shlex.split(compile_command)
    flags = words[: words.index("-o")]
    headers = output_of(*flags, "-MM", source).replace("\\\n", " ").split()[1:]
    text = settings + " ".join(flags) + "".join(Path(header).read_text() for header in headers)
    stamp = PASSED / hashlib.sha256(text.replace(str(Path.cwd()), "").encode()).hexdigest()
    if stamp.exists():
        return True
    # Left alone, clang would read the system's standard library, which may be older than the compiler's.
    gcc = Path(output_of(flags[0], "-print-libgcc-file-name")).parent
    extra = [f"--gcc-install-dir={gcc}", "-Wno-unknown-warning-option", "-Wno-unused-command-line-argument"]
    command = ["clang-tidy", "--quiet", source, "--", *flags[1:], *extra]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def lint_cpp(files: list[str]) -> bool:
    PASSED.mkdir(parents=True, exist_ok=True)
    settings = Path(".clang-tidy").read_text() + output_of("clang-tidy", "--version")
    wanted = {str(Path(name).resolve()) for name in files}
    entries = json.loads(Path("build/compile_commands.json").read_text())
    commands = {entry["file"]: entry["command"] for entry in entries if entry["file"] in wanted}
    formatted = passes("clang-format", "--dry-run", "--Werror", *files)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return all(list(pool.map(lambda name: tidy(name, commands[name], settings), commands))) and formatted


def lint_python(files: list[str]) -> bool:
    module = (sys.executable, "-m")
    typed = [name for name in files if not name.startswith("tests/")]
    checks = [passes(*module, "ruff", "check", "-q", *files), passes(*module, "ruff", "format", "--check", *files)]
    return all(checks) and (not typed or passes(*module, "mypy", *typed))


def main() -> int:
    files = sys.argv[1:] or output_of("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    cpp = [name for name in files if name.endswith((".h", ".cpp")) and Path(name).exists()]
    python = [name for name in files if name.endswith(".py") and Path(name).exists()]
    results = [not python or lint_python(python), not cpp or lint_cpp(cpp)]
    print("lint passed" if all(results) else "lint failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
