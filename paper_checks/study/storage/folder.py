"""A results folder while it is being filled: whose it is, and the finished parts that it holds."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from filelock import FileLock, Timeout

from trainability.numerics.files.storage import PARTIAL_SUFFIX, parse, require_empty
from trainability.numerics.measuring.measurements import Measurements
from trainability.numerics.training.continual import Checkpoints, TrainedRun

from ...report.pages import checked_destination
from ..settings.flat import Settings
from .parts import read_part, write_part
from .records import EXPERIMENT, FORMAT, Experiment, as_document

REPORT = "report.html"
_LONGEST_NAME = 120


class Place(NamedTuple):
    """One run on one of its held-out tasks."""

    remedy: str
    run: int
    task: int


def places(settings: Settings) -> list[Place]:
    tasks = range(settings.held_out_tasks)
    return [Place(remedy, run, task) for remedy in settings.remedies for run in range(settings.runs) for task in tasks]


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def metrics(self) -> Path:
        return self.root / "metrics"

    def run_file(self, remedy: str, run: int) -> Path:
        return self.root / "runs" / _file_name(remedy, run)

    def measurement_file(self, place: Place) -> Path:
        return self.root / "measurements" / _file_name(*place)

    def metric_file(self, name: str, place: Place) -> Path:
        return self.metrics / name / _file_name(*place)

    def trial_file(self, remedy: str, candidate: int, run: int) -> Path:
        return self.root / "tuning" / _file_name(remedy, candidate, run)

    def write_run(self, remedy: str, run: int, trained: TrainedRun) -> None:
        write_trained(self.run_file(remedy, run), trained)

    def read_run(self, remedy: str, run: int) -> TrainedRun:
        return read_trained(self.run_file(remedy, run))

    def write_measurements(self, place: Place, measured: Measurements) -> None:
        groups = {"cells": measured.cells} | {str(size): columns for size, columns in measured.subsampled.items()}
        write_part(self.measurement_file(place), groups)

    def read_measurements(self, place: Place) -> Measurements:
        groups = read_part(self.measurement_file(place)).groups
        return Measurements(groups["cells"], {int(size): groups[size] for size in groups if size.isdecimal()})

    def experiment(self) -> Experiment | None:
        """What the folder holds: None if nothing yet. A folder in any other use is refused."""
        path = self.root / EXPERIMENT
        if path.is_file():
            return parse(Experiment, FORMAT.read(path), path)
        require_empty(self.root)
        return None

    @contextmanager
    def claimed(self, wanted: Experiment) -> Iterator[Experiment]:
        """Hold the folder against other commands, and yield the experiment as it was first recorded."""
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            # The system drops this lock when its holder dies, so a killed command leaves nothing to clean up.
            lock = FileLock(self.root / ".lock").acquire(timeout=0)
        except Timeout:
            raise ValueError(f"another bench command is working in {self.root}: wait for it to end") from None
        with lock:
            first = self.experiment()
            held = self._binding(first, wanted) if first else wanted
            if differences := _differences(held, wanted):
                raise ValueError(f"{self.root} holds another experiment ({'; '.join(differences)}): name a new folder")
            if held != first:
                FORMAT.write(self.root / EXPERIMENT, as_document(held))
            checked_destination(self.root / REPORT)
            for leftover in self.root.rglob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield held

    def _binding(self, held: Experiment, wanted: Experiment) -> Experiment:
        """The user's code may still change if nothing that is stored came from it, as after it has crashed."""
        stored = {path.name for folder in ("runs", "tuning", "measurements") for path in self.root.glob(f"{folder}/*")}
        if held.own and wanted.own and not stored:
            return wanted
        unused = {
            label: wanted.remedies[label]
            for label, record in held.remedies.items()
            if record.code
            and label in wanted.remedies
            and not any(name.startswith(_stem(label) + "-") for name in stored)
        }
        return replace(held, remedies=held.remedies | unused)


def write_trained(path: Path, trained: TrainedRun) -> None:
    stack, sketches = trained.checkpoints, {} if trained.sketches is None else {"sketches": trained.sketches}
    groups = {"tasks": {"age": stack.ages, **sketches}, "model": stack.model, "optimizer": stack.optimizer}
    write_part(path, groups | {"online": trained.online, "cost": trained.cost})


def read_trained(path: Path) -> TrainedRun:
    groups = defaultdict(dict, read_part(path).groups)
    checkpoints = Checkpoints(groups["tasks"]["age"], groups["model"], groups["optimizer"])
    return TrainedRun(checkpoints, groups["online"], groups["cost"], groups["tasks"].get("sketches"))


def _file_name(remedy: str, *indices: int) -> str:
    return "-".join([_stem(remedy), *map(str, indices)]) + ".safetensors"


def _stem(remedy: str) -> str:
    name = quote(remedy, safe="")
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 17]}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name


def _differences(held: Experiment, wanted: Experiment) -> list[str]:
    theirs, ours = held.settings.model_dump(mode="json"), wanted.settings.model_dump(mode="json")
    differences = [f"{name} is {theirs[name]}, not {ours[name]}" for name in ours if theirs[name] != ours[name]]
    # Other settings, such as the seed, change what the user's functions give, and are then the cause to name.
    return differences if differences and held.own else differences + held.differences_in_code(wanted)
