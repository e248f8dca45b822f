"""Copy a repaired wheel into a folder, with the licences of the Debian packages whose code it holds."""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from auditwheel.wheeltools import InWheel

# Their code is compiled in, so no shared library stands for them.
HEADER_ONLY = ["libcli11-dev", "libeigen3-dev", "libxsimd-dev", "nlohmann-json3-dev"]
PREAMBLE = """\
This wheel holds code of the packages below, each under the licence in the file of its name. The texts that those
files look for in /usr/share/common-licenses are in common-licenses here. The shared libraries lie in
precision_diff.libs, where you may replace them. Only their names and search paths were changed.
Each line gives the command that fetches a package's source on the distribution that built the wheel.

"""


def package_of(library: Path) -> str:
    """Fails for a library that no package installed, whose licence is unknown."""
    original = re.sub(r"-[0-9a-f]{8}\.so", ".so", library.name)
    return subprocess.check_output(["dpkg-query", "--search", f"*/lib/*-linux-gnu/{original}"], text=True).split(":")[0]


def add_licences(folder: Path, packages: list[str]) -> None:
    shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")
    for package in packages:
        shutil.copy(Path("/usr/share/doc", package, "copyright"), folder / package)
    line = "${Package}: apt-get source ${source:Package}=${source:Version}\n"
    sources = subprocess.check_output(["dpkg-query", "--show", "--showformat", line, *packages], text=True)
    (folder / "README").write_text(PREAMBLE + sources)


def main(wheel: Path, destination: Path) -> None:
    pybind11 = next(file for file in metadata.files("pybind11") or [] if file.name == "LICENSE")
    with InWheel(wheel, destination / wheel.name) as root:
        (info,) = root.glob("*.dist-info")
        folder = info / "licenses/bundled"
        add_licences(folder, sorted({package_of(library) for library in root.glob("*.libs/*")}) + HEADER_ONLY)
        (folder / "pybind11").write_text(pybind11.read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
