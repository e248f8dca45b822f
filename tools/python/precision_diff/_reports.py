import html
import json
import math
import pathlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ._command import REPORT, Outcome, Path

if TYPE_CHECKING:
    import onnx
    import pandas

RESULT = "<result>"


def decibels(value: float | None) -> float:
    """JSON has null for an exact match."""
    return math.inf if value is None else value


def flatten(entry: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in entry.items():
        if isinstance(value, Mapping):
            row |= flatten(value, f"{prefix}{key}_")
        else:
            row[prefix + key] = decibels(value) if key == "sqnr_db" else value
    return row


def dataframe(rows: list[dict[str, Any]]) -> "pandas.DataFrame":
    import pandas

    return pandas.DataFrame([flatten(row) for row in rows])


def preformatted(text: str) -> str:
    """The classes keep a notebook from reading a name between dollar signs as a formula."""
    return f'<pre class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</pre>'


class Report(Mapping[str, Any]):
    """The command's JSON report as a mapping. It prints as the terminal's report."""

    def __init__(self, outcome: Outcome) -> None:
        self.passed = outcome.passed
        self._text = outcome.text
        self._results = outcome.results
        self._json: dict[str, Any] = json.loads(self.to_json())

    def __getitem__(self, key: str) -> Any:
        return self._json[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._json)

    def __len__(self) -> int:
        return len(self._json)

    def __bool__(self) -> bool:
        """The verdict, so that `assert compare(...)` can fail."""
        return self.passed

    def __repr__(self) -> str:
        return self._text.rstrip()

    def _repr_html_(self) -> str:
        return preformatted(repr(self))

    def to_json(self) -> str:
        return self._results[REPORT].decode()


class Comparison(Report):
    @property
    def sqnr_db(self) -> float:
        """Of the worst output of the last run, which the verdict is about. Ids count only if there is nothing else."""
        outputs = self["runs"][-1]["outputs"]
        numbers = [output for output in outputs if not output.get("labels")]
        return min(decibels(output["sqnr_db"]) for output in numbers or outputs)

    @property
    def findings(self) -> list[dict[str, Any]]:
        """Of the last run, the most harmful first."""
        return list(self["runs"][-1]["findings"])

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each compared tensor of each run, with the outputs last."""
        rows = []
        for run in self["runs"]:
            outputs = {output["name"] for output in run["outputs"]}
            tensors = [tensor for tensor in run["tensors"] if tensor["name"] not in outputs] + run["outputs"]
            labels = {"model": run["model"], "precision": run["precision"]}
            rows += [labels | tensor | {"is_output": tensor["name"] in outputs} for tensor in tensors]
        return dataframe(rows)


class _WithResult(Report):
    def __init__(self, outcome: Outcome, output: Path | None) -> None:
        super().__init__(outcome)
        self._output = None if output is None else pathlib.Path(output).absolute()


class Search(_WithResult):
    @property
    def policy(self) -> dict[str, Any]:
        """The answer, for the `policy` option."""
        return dict(json.loads(self._output.read_bytes() if self._output else self._results[RESULT]))

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each group of nodes, with its sensitivity."""
        return dataframe(self["sensitivity"])


class Rewrite(_WithResult):
    @property
    def model(self) -> "onnx.ModelProto":
        import onnx

        return onnx.load(self._output) if self._output else onnx.load_from_string(self._results[RESULT])

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each rule that applied."""
        return dataframe(self["rules"])


class Sweep(dict[str, Comparison]):
    """The comparison of each policy, by its label."""

    def __repr__(self) -> str:
        labels = [label if label.isprintable() else repr(label) for label in self]
        width = max(map(len, labels), default=0)
        return "\n".join(
            f"{label:<{width}}  {report['verdict'].upper()}  {report.sqnr_db:6.1f} dB"
            for label, report in zip(labels, self.values(), strict=True)
        )

    def _repr_html_(self) -> str:
        return preformatted(repr(self))

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each output under each policy."""
        return dataframe(
            [
                {"policy": label, "passed": report.passed} | output
                for label, report in self.items()
                for output in report["runs"][-1]["outputs"]
            ]
        )
