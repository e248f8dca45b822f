"""Schedules comparisons on an executor. The C++ code measures and merges; see runtime/drift/shared_job.h."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from typing import Any

from . import _core
from ._command import Command, Model, Outcome, Stop, compare_command, is_path, is_paths, open_sample_options
from ._reports import Comparison, Sweep
from ._samples import Excerpt

PATH_OPTIONS = ("inputs", "calibration", "policy", "pulsar2", "save_ranges", "html", "device_outputs")


@dataclass(frozen=True)
class Task:
    """A stretch of the pass that follows the finished ones. An empty one counts its samples, or gets the report."""

    command: Command
    finished: tuple[bytes, ...] = ()
    first: int = 0
    end: int = 0
    version: str = field(default_factory=lambda: _core.__version__)

    def stretch(self, first: int, end: int) -> "Task":
        samples: dict[str, Any] = {name: Excerpt(whole, first, end) for name, whole in self.command.samples.items()}
        return replace(self, command=replace(self.command, samples=samples), first=first, end=end)


def perform(task: Task) -> Outcome | Stop:
    if task.version != _core.__version__:
        raise _core.Error(f"a worker has precision-diff {_core.__version__}, not {task.version}")
    return task.command.attempt((task.finished, task.first, task.end))


def in_order(executor: Executor, tasks: Iterable[tuple[str, Task]], most: int) -> Iterator[tuple[str, Outcome | Stop]]:
    """Unlike Executor.map, this holds a bounded number of tasks and results."""
    pending: deque[tuple[str, Future[Outcome | Stop]]] = deque()
    try:
        for label, task in tasks:
            pending.append((label, executor.submit(perform, task)))
            if len(pending) >= most:
                yield pending[0][0], pending[0][1].result()
                pending.popleft()
        while pending:
            yield pending[0][0], pending[0][1].result()
            pending.popleft()
    finally:
        for _, future in pending:
            future.cancel()


def share(jobs: dict[str, Task], executor: Executor, samples_per_task: int, most: int) -> dict[str, Outcome]:
    outcomes = {}
    while jobs:
        # A diagnosis may ask for any sample, and only this process has all of those in memory.
        local = [(label, perform(job)) for label, job in jobs.items() if job.command.samples]
        remote = in_order(executor, [(label, job) for label, job in jobs.items() if not job.command.samples], most)
        counts = {}
        for label, result in (*local, *remote):
            if isinstance(result, Stop):
                counts[label] = result.samples
            else:
                outcomes[label] = result
        stretches = (
            (label, job.stretch(first, min(first + samples_per_task, counts[label])))
            for label, job in jobs.items()
            for first in range(0, counts.get(label, 0), samples_per_task)
        )
        merged: dict[str, list[bytes]] = {label: [] for label in counts}
        for label, result in in_order(executor, stretches, most):
            assert isinstance(result, Stop)
            merged[label] = [_core.merge(merged[label] + result.parts)]
        jobs = {label: replace(jobs[label], finished=(*jobs[label].finished, *merged[label])) for label in counts}
    return outcomes


def anchored(value: Any) -> Any:
    """Workers may have another working folder."""
    if is_path(value):
        return os.path.join(os.getcwd(), value)
    return list(map(anchored, value)) if is_paths(value) else value


def sweep(
    reference: Model,
    policies: Iterable[str] | Mapping[str, Mapping[str, Any]],
    *,
    candidate: Model | None = None,
    executor: Executor | None = None,
    samples_per_task: int = 4,
    tasks_in_flight: int = 64,
    **options: Any,
) -> Sweep:
    """Compare under each policy: a precision, or a label with its own options. An executor shares out the samples."""
    if samples_per_task < 1 or tasks_in_flight < 1:
        raise ValueError("samples_per_task and tasks_in_flight must be at least 1")
    if not isinstance(policies, Mapping):
        policies = {name: {"precision": name} for name in ([policies] if isinstance(policies, str) else policies)}
    common = open_sample_options(options)
    jobs: dict[str, Task] = {}
    copies: dict[bytes, bytes] = {}  # one of a model in memory serves all policies
    for label, own in policies.items():
        chosen = common | dict(own)
        if executor is not None and any(chosen.get(keyword) for keyword in ("steps", "feed", "schedule")):
            raise _core.Error("the steps of a loop depend on each other, so they cannot go to an executor")
        paths = {
            keyword: anchored(value)
            for keyword, value in chosen.items()
            if keyword in PATH_OPTIONS or isinstance(value, os.PathLike)
        }
        command = compare_command(anchored(reference), anchored(candidate), chosen | paths)
        command.files = {name: copies.setdefault(data, data) for name, data in command.files.items()}
        jobs[label] = Task(command)
    if executor is None:
        return Sweep({label: Comparison(job.command.run()) for label, job in jobs.items()})
    outcomes = share(jobs, executor, samples_per_task, tasks_in_flight)
    return Sweep({label: Comparison(outcomes[label]) for label in jobs})
