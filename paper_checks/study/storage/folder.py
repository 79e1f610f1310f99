"""A results folder while it is being filled: whose it is, and the finished parts that it holds."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from trainability.numerics.files.atomic import PARTIAL_SUFFIX, write_file
from trainability.numerics.files.documents import parse
from trainability.numerics.files.folders import require_empty
from trainability.numerics.testbeds.settings import Remedy
from trainability.paper_checks.report.destination import checked_destination
from trainability.paper_checks.study.storage.records import (
    EXPERIMENT,
    Experiment,
    as_document,
    read_document,
    write_document,
)

REPORT = "report.html"
Arrays = Mapping[str, np.ndarray]


class Place(NamedTuple):
    """One run on one of its held-out tasks."""

    remedy: Remedy
    run: int
    task: int

    @property
    def file_name(self) -> str:
        return f"{self.remedy}-{self.run}-{self.task}.safetensors"


@dataclass(frozen=True)
class Folder:
    root: Path

    def run_file(self, remedy: Remedy, run: int) -> Path:
        return self.root / "runs" / f"{remedy}-{run}.safetensors"

    def measurement_file(self, place: Place) -> Path:
        return self.root / "measurements" / place.file_name

    @property
    def metrics(self) -> Path:
        return self.root / "metrics"

    def experiment(self) -> Experiment | None:
        """What the folder holds: None if nothing yet. A folder in any other use is refused."""
        path = self.root / EXPERIMENT
        if path.is_file():
            return parse(Experiment, read_document(path), path)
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
            held = self.experiment()
            if held is None:
                write_document(self.root / EXPERIMENT, as_document(wanted))
            elif differences := _differences(held, wanted):
                raise ValueError(f"{self.root} holds another experiment ({'; '.join(differences)}): name a new folder")
            checked_destination(self.root / REPORT)
            for leftover in self.root.rglob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield held or wanted

    def forget_metric(self, name: str) -> None:
        if (self.metrics / name).exists():
            shutil.rmtree(self.metrics / name)


def _differences(held: Experiment, wanted: Experiment) -> list[str]:
    theirs, ours = held.settings.model_dump(mode="json"), wanted.settings.model_dump(mode="json")
    differences = [f"{name} is {theirs[name]}, not {ours[name]}" for name in ours if theirs[name] != ours[name]]
    if held.data.sha256 != wanted.data.sha256:
        differences.append(f"it used other images, {held.data.name}")
    return differences


def is_whole(path: Path) -> bool:
    """False too for a part that a copy or a full disk cut short, which is then computed again."""
    try:
        with safe_open(path, "numpy"):
            return True
    except (FileNotFoundError, SafetensorError):
        return False


def read_notes(path: Path) -> dict[str, str]:
    with safe_open(path, "numpy") as part:
        return part.metadata() or {}


def read_array(path: Path, name: str) -> np.ndarray:
    with safe_open(path, "numpy") as part:
        return part.get_tensor(name)


def write_groups(path: Path, groups: Mapping[str, Arrays], notes: Mapping[str, str] | None = None) -> None:
    """A part, whose arrays are named GROUP/NAME. Safetensors sorts its keys, so their order goes in a note."""
    arrays = {
        f"{group}/{name}": np.ascontiguousarray(array)
        for group, columns in groups.items()
        for name, array in columns.items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, save(arrays, {"order": " ".join(arrays), **(notes or {})}))


def read_groups(path: Path, *, skip: str = "") -> dict[str, dict[str, np.ndarray]]:
    groups: dict[str, dict[str, np.ndarray]] = {}
    with safe_open(path, "numpy") as part:
        for key in part.metadata()["order"].split():
            group, name = key.split("/")
            if group != skip:
                groups.setdefault(group, {})[name] = part.get_tensor(key)
    return groups
