"""How far an ONNX model drifts in a narrower number format, and where.

Keyword arguments are the command's options, with underscores: `--min-sqnr 40` is `min_sqnr=40`.
"""

import io
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._command import REPORT, Command, Model, Path, compare_command, model_command
from ._core import Error, __version__
from ._reports import RESULT, Comparison, Report, Rewrite, Search, Sweep
from ._sweep import sweep

__all__ = [
    "Comparison",
    "Error",
    "Report",
    "Rewrite",
    "Search",
    "Sweep",
    "__version__",
    "assert_close",
    "bake_rope",
    "compare",
    "convert",
    "optimize",
    "round_to",
    "run",
    "search",
    "sweep",
]


def compare(reference: Model, candidate: Model | None = None, **options: Any) -> Comparison:
    """Hold a model in a narrow format, or a variant of it, against the model as written."""
    return Comparison(compare_command(reference, candidate, options).run())


def assert_close(reference: Model, candidate: Model | None = None, **options: Any) -> None:
    """Raise AssertionError with the report if `compare` misses its gate."""
    __tracebackhide__ = True
    report = compare(reference, candidate, **options)
    if not report.passed:
        raise AssertionError(str(report))


def run(model: Model, inputs: Any = None, **options: Any) -> dict[str, NDArray[Any]]:
    """The outputs by name. Narrow floats come back as float32."""
    outcome = model_command("run", model, {"outputs": RESULT}, options | {"inputs": inputs}).run()
    return dict(np.load(io.BytesIO(outcome.results[RESULT])))


def _write(name: str, model: Model, output: Path | None, options: dict[str, Any]) -> Command:
    if output is None:
        return model_command(name, model, {"json": REPORT, "output": RESULT}, options)
    return model_command(name, model, {"json": REPORT}, options | {"output": output})


def search(model: Model, output: Path | None = None, **options: Any) -> Search:
    """Find the cheapest nodes to keep wider so that the model meets the gate. `output` saves the policy."""
    return Search(_write("search", model, output, options).run(), output)


def bake_rope(model: Model, output: Path | None = None, *, max_length: int, **options: Any) -> Rewrite:
    """Replace RoPE's angles by cos and sin tables for `max_length` positions."""
    return Rewrite(_write("bake-rope", model, output, options | {"max_length": max_length}).run(), output)


def optimize(model: Model, output: Path | None = None, **options: Any) -> Rewrite:
    """Simplify a graph and fuse it into standard operators."""
    return Rewrite(_write("optimize", model, output, options).run(), output)


def convert(model: Model, output: Path | None = None, **options: Any) -> Rewrite:
    """Make the model in bf16 or fp16, or with Q/DQ pairs, as it is emulated."""
    return Rewrite(_write("convert", model, output, options).run(), output)


def round_to(
    values: ArrayLike, format: str, *, scale: float | None = None, zero_point: int = 0, saturate: bool = False
) -> NDArray[np.float32]:
    """The values, taken as float32, rounded to a format with ties to even. With a scale, a Q/DQ pair."""
    source = np.require(np.asarray(values), np.float32, ["C", "A"])
    result = np.empty_like(source)
    _core.round_values(source, result, format, scale, zero_point, saturate)
    return result
