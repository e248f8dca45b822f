"""Turns a call into a command line. The command's own declarations say which options there are."""

import difflib
import functools
import json
import os
import threading
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeGuard

from . import _core
from ._samples import Indexed, open_samples


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Path: TypeAlias = str | os.PathLike[str]
Model: TypeAlias = Path | ModelProto

REPORT = "<report>"

_options_of = functools.cache(_core.options_of)
# A command takes every core, and its machine options hold for the whole process.
_one_at_a_time = threading.RLock()


class Outcome(NamedTuple):
    passed: bool
    text: str
    warnings: list[str]
    results: dict[str, bytes]


class Stop(NamedTuple):
    """Where a shared job stopped: the samples of that pass, and what it measured of them."""

    samples: int
    parts: list[bytes]


def is_path(value: object) -> TypeGuard[Path]:
    return isinstance(value, str | os.PathLike)


def is_paths(value: object) -> bool:
    return is_path(value) or (isinstance(value, list | tuple) and bool(value) and all(map(is_path, value)))


def open_sample_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The same options, with any iterator of samples made fit to be read many times."""
    opened = dict(options)
    for keyword, most in (("inputs", options.get("samples")), ("calibration", None)):
        value = options.get(keyword)
        if value is not None and not is_paths(value):
            is_inputs = keyword == "calibration" and value is options.get("inputs")
            opened[keyword] = opened["inputs"] if is_inputs else open_samples(value, most)
    return opened


def spell(value: Any) -> str:
    if is_path(value):
        return os.fspath(value)
    return ",".join(map(spell, value)) if is_several(value) else str(value)


def is_several(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0


def spell_entry(name: object, value: Any) -> str:
    is_interval = isinstance(value, tuple) and len(value) == 2
    return f"{name}={':'.join(map(spell, value)) if is_interval else spell(value)}"


@dataclass
class Command:
    """A command line, and the data that the names in angle brackets stand for."""

    name: str
    words: list[str] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)
    samples: dict[str, Indexed] = field(default_factory=dict)
    results: list[str] = field(default_factory=list)

    def add_model(self, role: str, model: Model) -> None:
        if is_path(model):
            path = os.fspath(model)
            looks_like_a_word = path.startswith("-") or path.replace("-", "_").isidentifier()
            self.words.append(f"./{path}" if looks_like_a_word else path)
        elif hasattr(model, "SerializeToString"):
            self.files[f"<{role}>"] = model.SerializeToString()
            self.words.append(f"<{role}>")
        else:
            raise TypeError(f"the {role} must be a path or an onnx.ModelProto, not {type(model).__name__}")

    def add_result(self, option: str, name: str) -> None:
        self.results.append(name)
        self.words.append(f"--{option}={name}")

    def add_options(self, options: Mapping[str, Any]) -> None:
        taken = {word.partition("=")[0] for word in self.words}
        kinds = {name.replace("-", "_"): k for name, k in _options_of(self.name).items() if f"--{name}" not in taken}
        for keyword, value in open_sample_options(options).items():
            if keyword not in kinds:
                hint = "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(keyword, kinds, 1))
                raise TypeError(f"{self.name or 'compare'} has no option {keyword!r}{hint}")
            option = "--" + keyword.replace("_", "-")
            if value is None:
                continue
            if kinds[keyword] == "flag":
                if value not in (True, False):
                    raise TypeError(f"{keyword} is True or False, not {value!r}")
                self.words += [option] if value else []
                continue
            for text in self._values(keyword, value, kinds[keyword] == "repeated"):
                if not text:
                    raise _core.Error(f"{keyword} is empty")
                self.words.append(f"{option}={text}")

    def _values(self, keyword: str, value: Any, repeats: bool) -> list[str]:
        if keyword in ("inputs", "calibration") and not is_paths(value):
            name = next((name for name, known in self.samples.items() if known is value), f"<{keyword}>")
            self.samples[name] = value
            return [name]
        if isinstance(value, Mapping) and keyword == "policy":
            self.files["<policy>"] = json.dumps(value).encode()
            return ["<policy>"]
        if isinstance(value, Mapping):
            return [spell_entry(*entry) for entry in value.items()]
        return list(map(spell, value)) if repeats and is_several(value) else [spell(value)]

    def attempt(self, task: tuple[Sequence[bytes], int, int] | None) -> Outcome | Stop:
        words = [os.fsencode(word) for word in ("precision-diff", *self.name.split(), *self.words)]
        if any(b"\0" in word for word in words):
            raise _core.Error("a name or path holds a null character")
        with _one_at_a_time:
            result = _core.run_command(words, self.files, self.samples, self.results, task)
        return Stop(*result) if len(result) == len(Stop._fields) else Outcome(*result)

    def run(self) -> Outcome:
        outcome = self.attempt(None)
        assert isinstance(outcome, Outcome)
        for warning in outcome.warnings:
            warnings.warn(warning, stacklevel=3)
        return outcome


def compare_command(reference: Model, candidate: Model | None, options: Mapping[str, Any]) -> Command:
    command = Command("")
    command.add_model("reference", reference)
    if candidate is not None:
        command.add_model("candidate", candidate)
    command.add_result("json", REPORT)
    command.add_options(options)
    return command


def model_command(name: str, model: Model, results: Mapping[str, str], options: Mapping[str, Any]) -> Command:
    command = Command(name)
    command.add_model("model", model)
    for option, result in results.items():
        command.add_result(option, result)
    command.add_options(options)
    return command
