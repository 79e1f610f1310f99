"""A results folder while it is being filled: the experiment that it holds, and its finished parts.

experiment.json is the `Experiment`. A part is one safetensors file with a `sha256` in its metadata, so a job is done
exactly if its part is whole. In the parts' names, LABEL is a remedy's label as `_stem` writes it.

- runs/LABEL-RUN: `tasks/age`, and `model/KEY` for each entry of the state dict, stacked over the checkpoints;
  `optimizer/KEY` of the last one; `online/NAME`, `cost/seconds` and `tasks/sketches` by training task; `first/moves`.
- tuning/LABEL-CHOICE-RUN: the same without the weights, for each of a `RemedyRecord`'s `choices`.
- measurements/LABEL-RUN-TASK and metrics/NAME/LABEL-RUN-TASK: `cells/COLUMN` and `EXAMPLES/COLUMN` by checkpoint.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import numpy as np
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from trainability.numerics.files.storage import PARTIAL_SUFFIX, JsonFormat, parse, require_empty, write_file
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.testbeds.tasks import DataSource, Location
from trainability.numerics.training.continual import Checkpoints, TrainedRun

from ..report.pages import checked_destination
from .fingerprint import sketches_agree, source_digest
from .settings import OPTIONS, Candidates, Settings, candidates, plain_settings, remedy_name

FORMAT = JsonFormat(version=3, indent=1)
"""Any release that reads a folder may continue it. One that changes a job's numbers must raise the version and refuse
older folders; the tests that resume tests/stored will say so."""
EXPERIMENT, REPORT = "experiment.json", "report.html"
_LONGEST_NAME = 120

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class RemedyRecord:
    name: str
    """Its name in the table of remedies, or else its class's."""
    candidates: list[dict[str, Any]]
    """Its settings: several, if it is tuned."""
    code: str | None
    """The digest of the source of a user's own."""
    lrs: list[float] = field(default_factory=list)
    """The step sizes that each candidate is tried with, if those are tuned."""

    @property
    def choices(self) -> list[tuple[int, float | None]]:
        """Each candidate's number with each step size. If there are several, each has a trial."""
        lrs: list[Any] = self.lrs or [None]
        return [*product(range(len(self.candidates)), lrs)]


@dataclass(frozen=True)
class OwnRecord:
    """What is kept of the user's own model and tasks."""

    model: str
    parameters: int
    training: Literal["ours", "function", "saved"]
    optimizer: str
    code: dict[str, str]
    """A digest of the source of each argument that must stay as it is."""
    sketches: dict[str, list[list[float]]]


@dataclass(frozen=True)
class Experiment:
    """What a folder was asked for, and what computed it. A reader ignores keys that it does not know."""

    preset: str
    settings: Settings
    data: DataSource
    hessian_method: str
    device: str
    versions: dict[str, str]
    remedies: dict[str, RemedyRecord] = field(default_factory=dict)
    """By label."""
    own: OwnRecord | None = None
    is_old: bool = True
    """Whether it began before format 3: with other rules for some remedies, and with digests of bytecode."""

    def differences(self, other: "Experiment", ignored: set[str]) -> Iterator[str]:
        """In words. The settings come first, since one such as the seed changes what the user's functions give."""
        # Defaults change between releases, also those of remedies that the experiment does not have.
        names = {each.name for each in self.remedies.values()}
        ignored = ignored | {option for option, (kind, _) in OPTIONS.items() if remedy_name(kind) not in names}
        ours, theirs = (each.settings.model_dump(mode="json", exclude=ignored) for each in (self, other))
        if found := [f"{name} was {ours[name]}, not {theirs[name]}" for name in ours if ours[name] != theirs[name]]:
            yield "; ".join(found)
        if self.data.sha256 != other.data.sha256:
            yield f"it used other images, {self.data.name}"
        for label, record in self.remedies.items():
            now = other.remedies.get(label, record)
            # A remedy may have gained settings since.
            shared = [{name: each.get(name) for name in record.candidates[0]} for each in now.candidates]
            if shared != record.candidates:
                yield f"the remedy {label} had other settings"
            if now.code != record.code and not self.is_old:
                yield f"the remedy {label} had other code"
        if self.own and other.own:
            for name, digest in self.own.code.items():
                if other.own.code.get(name) != digest and not self.is_old:
                    yield f"{name} was edited"
            for name, sketches in self.own.sketches.items():
                if name not in ignored and not sketches_agree(sketches, other.own.sketches.get(name, [])):
                    yield f"{name} gives other values"


def remedy_records(remedies: Candidates, lrs: Mapping[str, list[float]]) -> dict[str, RemedyRecord]:
    records = {}
    for label, tried in remedies.items():
        kind = type(tried[0])
        # The record has only plain settings, and a list of tasks at which to act, say, must count too.
        nested = json.dumps([*map(dict, tried)], skipkeys=True, default=lambda _: None)
        code = None if kind in REMEDIES.values() else source_digest(tried, nested)
        records[label] = RemedyRecord(remedy_name(kind), [*map(plain_settings, tried)], code, lrs.get(label, []))
    return records


def as_document(record: Any) -> Any:
    """The record as plain JSON values. A number that is not finite becomes null."""
    return json.loads(TypeAdapter(type(record)).dump_json(record))


class Part(NamedTuple):
    arrays: Arrays
    """Each is named GROUP/NAME."""
    notes: Mapping[str, str] = {}

    def checksum(self) -> str:
        layout = {key: [array.dtype.str, array.shape] for key, array in self.arrays.items()}
        digest = hashlib.sha256(json.dumps([layout, self.notes], sort_keys=True).encode())
        for key in sorted(self.arrays):
            digest.update(self.arrays[key].data)
        return digest.hexdigest()


def grouped(groups: Mapping[Any, Mapping[str, np.ndarray]]) -> Arrays:
    """The arrays of all the groups, each named GROUP/NAME."""
    return {f"{group}/{name}": array for group, arrays in groups.items() for name, array in arrays.items()}


def group_of(arrays: Arrays, group: str | int) -> Arrays:
    return {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{group}/")}


def run_part(run: TrainedRun) -> Part:
    stack, sketches = run.checkpoints, {} if run.sketches is None else {"sketches": run.sketches}
    groups = {"tasks": {"age": stack.ages, **sketches}, "model": stack.model, "optimizer": stack.optimizer}
    first = {} if run.first_moves is None else {"moves": run.first_moves}
    return Part(grouped(groups | {"online": run.online, "cost": run.cost, "first": first}))


def write_part(path: Path, part: Part) -> None:
    """Safetensors sorts its keys, so their order goes in a note."""
    arrays = {key: np.ascontiguousarray(array) for key, array in part.arrays.items()}
    notes = {"order": json.dumps(list(arrays)), **part.notes}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, save(arrays, notes | {"sha256": Part(arrays, notes).checksum()}))


def whole_part(path: Path) -> Part | None:
    """None if the part is missing, cut short or changed."""
    arrays, notes = read_unchecked(path)
    if notes.pop("sha256", None) != Part(arrays, notes).checksum():
        return None
    return Part({key: arrays[key] for key in json.loads(notes.pop("order"))}, notes)


def read_part(path: Path) -> Part:
    if part := whole_part(path):
        return part
    raise ValueError(f"{path} is missing or damaged: run its command again to compute it afresh")


def read_unchecked(path: Path) -> tuple[Arrays, dict[str, str]]:
    try:
        with safe_open(path, "numpy") as file:
            return {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (FileNotFoundError, SafetensorError):
        return {}, {}


@dataclass(frozen=True)
class Folder:
    root: Path

    def file(self, kind: str, label: str, *indices: int) -> Path:
        """A part's path. `kind` is runs, tuning, measurements or metrics/NAME."""
        return self.root / kind / f"{'-'.join(map(str, [_stem(label), *indices]))}.safetensors"

    def run_files(self, experiment: Experiment) -> dict[str, dict[int, Path]]:
        """By label, and then by run."""
        runs = range(experiment.settings.runs)
        return {label: {run: self.file("runs", label, run) for run in runs} for label in experiment.settings.remedies}

    def trial_files(self, experiment: Experiment) -> dict[tuple[str, int], dict[int, Path]]:
        """By label and choice, and then by run. These are numbered on from the table's, and so share no seed."""
        first, count = experiment.settings.runs, experiment.settings.tuning_runs
        return {
            (label, number): {first + run: self.file("tuning", label, number, run) for run in range(count)}
            for label, record in experiment.remedies.items()
            for number in range(len(record.choices))
            if len(record.choices) > 1
        }

    def task_files(self, experiment: Experiment, kind: str) -> dict[tuple[str, int, int], Path]:
        """By label, run and held-out task."""
        settings = experiment.settings
        places = product(settings.remedies, range(settings.runs), range(settings.held_out_tasks))
        return {place: self.file(kind, *place) for place in places}

    def metric_names(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("metrics/*/") if path.name.isidentifier())

    def checkpoints(self, label: str, run: int) -> Checkpoints:
        arrays = read_part(self.file("runs", label, run)).arrays
        return Checkpoints(arrays["tasks/age"], group_of(arrays, "model"))

    def experiment(self) -> Experiment | None:
        """What the folder holds: None if nothing yet. A folder in any other use is refused."""
        path = self.root / EXPERIMENT
        if not path.is_file():
            require_empty(self.root)
            return None
        held = parse(Experiment, FORMAT.read(path), path)
        # Release 0.1 kept only the remedies' names.
        return replace(held, remedies=held.remedies or remedy_records(candidates(held.settings), {}))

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
            held = self._with_mended_code(first, wanted) if first else wanted
            if difference := next(held.differences(wanted, set()), None):
                raise self.refusal(difference)
            if held != first:
                self.record(held)
            checked_destination(self.root / REPORT)
            for leftover in self.root.rglob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield held

    def record(self, experiment: Experiment) -> None:
        FORMAT.write(self.root / EXPERIMENT, as_document(experiment))

    def refusal(self, cause: str) -> ValueError:
        return ValueError(f"{self.root} holds another experiment ({cause}): name a new folder")

    def _with_mended_code(self, held: Experiment, wanted: Experiment) -> Experiment:
        """The user's code may still change if nothing that is stored came from it, as after it has crashed."""
        if held.own and wanted.own and not any(self.root.glob("*/*.safetensors")):
            return wanted
        unused = {
            label: record
            for label, record in wanted.remedies.items()
            if record.code and label in held.remedies and not any(self.root.glob(f"*/{_stem(label)}-*"))
        }
        return replace(held, remedies=held.remedies | unused)


def open_folders(out: Location, from_dir: Location | None, testbed: str) -> tuple[Folder, Folder | None]:
    """The results folder, and any other whose checkpoints are measured again. That one is only read."""
    folder = Folder(Path(out).expanduser().absolute())
    folder.experiment()  # Refuses a folder in another use, before any work.
    if from_dir is None:
        return folder, None
    source = Folder(root := Path(from_dir).expanduser().absolute())
    if not (root / EXPERIMENT).is_file() or not (stored := source.experiment()):
        raise ValueError(f"{root} has no checkpoints to measure: it holds no {EXPERIMENT}")
    if folder.root.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"{root} is to stay as it is, so the results need a folder outside it")
    if stored.settings.testbed != testbed:
        raise ValueError(f"the checkpoints in {root} are of {stored.settings.testbed}, not {testbed}")
    return folder, source


def _stem(label: str) -> str:
    name = quote(label, safe="")
    if len(name) > _LONGEST_NAME:
        name = f"{name[: _LONGEST_NAME - 17]}~{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name
