from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

__version__: str

class Error(Exception): ...

def run_command(
    words: Sequence[bytes],
    files: dict[str, bytes],
    samples: Mapping[str, object],
    results: Sequence[str],
    task: tuple[Sequence[bytes], int, int] | None,
    /,
) -> tuple[Any, ...]: ...
def merge(parts: Sequence[bytes], /) -> bytes: ...
def options_of(command: str, /) -> dict[str, Literal["flag", "single", "repeated"]]: ...
def round_values(
    source: NDArray[np.float32],
    target: NDArray[np.float32],
    format: str,
    scale: float | None,
    zero_point: int,
    saturate: bool,
    /,
) -> None: ...
