"""Running a study into a folder: doing the tuning, training and measuring that the folder lacks, and scoring it all."""

import platform
import shutil
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import chain, product
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from trainability.numerics.diagnostics.table import DIAGNOSTICS
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.testbeds.tasks import DataSource, Location
from trainability.numerics.training.continual import State, TrainedRun
from trainability.numerics.training.engine_trainer import as_states

from .fingerprint import Fingerprint
from .results import KEY_COLUMNS, CsvFiles, Results, write_results
from .scores import OUTCOME_COLUMNS, MetricReport, StudyArrays, Trial, trials_of
from .settings import OPTIONS, Candidates, MeasuringSettings, Settings, candidates
from .setup import Setup
from .store import (
    EXPERIMENT,
    FORMAT,
    Arrays,
    Experiment,
    Folder,
    OwnRecord,
    Part,
    Place,
    format_1_part,
    group_of,
    grouped,
    read_part,
    remedy_records,
    run_part,
    whole_part,
    write_part,
)
from .tables import failure_note
from .workers import Job, Runner, Work

Metrics: TypeAlias = Callable[..., Any] | Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]] | None
_LIBRARIES = ("trainability", "numpy", "scipy", "numba", "torch")
_COMPATIBLE_SERIES = ("0.1", "0.2")
"""The series of releases whose tasks, training, batches and definitions are this one's."""
_TORCH_STEP_SECONDS = 7e-4


class MetricWarning(UserWarning):
    """A user's metric failed on some checkpoints."""


class Source(NamedTuple):
    """Another results folder, whose checkpoints are measured again. It is only read."""

    folder: Folder
    experiment: Experiment


def open_folders(out: Location, from_dir: Location | None, testbed: str) -> tuple[Folder, Source | None]:
    folder = Folder(Path(out).expanduser().absolute())
    folder.experiment()  # Refuses a folder in another use, before any work.
    if from_dir is None:
        return folder, None
    root = Path(from_dir).expanduser().absolute()
    if not (root / EXPERIMENT).is_file() or not (stored := Folder(root).experiment()):
        raise ValueError(f"{root} has no checkpoints to measure: it holds no {EXPERIMENT}")
    if folder.root.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"{root} is to stay as it is, so the results need a folder outside it")
    if stored.settings.testbed != testbed:
        raise ValueError(f"the checkpoints in {root} are of {stored.settings.testbed}, not {testbed}")
    return folder, Source(Folder(root), stored)


def remedies_of(settings: Settings, given: Mapping[str, Any], stored: Experiment | None) -> Candidates:
    """Each label's candidates: as they were given, or else as a folder records them, without the user's own."""
    if "remedies" in given or not stored:
        return candidates(settings, given.get("remedies"))
    ours = {label: each for label, each in stored.remedies.items() if label in settings.remedies and not each.code}
    return {label: [REMEDIES[each.name](**tried) for tried in each.candidates] for label, each in ours.items()}


def new_experiment(preset: str, setup: Setup, data: DataSource, own: OwnRecord | None = None) -> Experiment:
    versions = {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}
    return Experiment(
        preset, setup.settings, data, setup.hessian_method, setup.device, versions, remedy_records(setup.remedies), own
    )


@dataclass
class Study:
    """One call of `bench` or `study`."""

    folder: Folder
    setup: Setup
    wanted: Experiment
    runner: Runner
    estimate: Callable[[], tuple[float, float]] | None = None
    """Gives the seconds of one training job and of one measuring job. Without it, the jobs that finish tell."""
    check_tasks: Callable[[Folder, Experiment], None] = lambda folder, held: None
    """Refuses a folder whose runs were trained on other tasks, where its record cannot show that."""

    def run(self, source: Source | None, metrics: Metrics, *, figures: bool) -> Results:
        named = _named_metrics(metrics, self.setup.settings) if metrics else {}
        copied = self._check_source(source) if source else []
        with self.folder.claimed(self.wanted) as self.held:
            self._upgrade_format_1()
            self.check_tasks(self.folder, self.held)
            for key in copied:
                self._copy(source, key)
            trials = [job for trial in self.held.trials() for job in self._training_jobs(*trial, trial=True).values()]
            self._do("tuning", trials, "tune")
            tuning = self._tuning()
            self._do("training and measuring", self._main_jobs(tuning), "train and measure")
            for name, metric in named.items():
                self._measure_metric(name, metric)
            results = write_results(self.folder.root, self.held, *self._gather(), tuning, figures=figures)
        for name in named:
            if results.metrics[name].failures:
                warnings.warn(failure_note(name, results.metrics[name]), MetricWarning, stacklevel=3)
        return results

    def _do(self, label: str, jobs: list[Job], purpose: str) -> None:
        """Another device or series of releases may give other numbers, and one table must not mix them."""
        began, now = (".".join(each.versions["trainability"].split(".")[:2]) for each in (self.held, self.wanted))
        if jobs and (self.held.device != self.setup.device or began not in (now, *_COMPATIBLE_SERIES)):
            raise ValueError(
                f"this experiment began with trainability {began} on {self.held.device}, not {now} on "
                f"{self.setup.device}: resume it that way, or name a new folder"
            )
        self.runner.run(label, jobs, self.setup, self.setup.user_code, purpose if self.estimate else "")

    @cached_property
    def _seconds(self) -> tuple[float, float]:
        return self.estimate() if self.estimate else (1, 1)

    def _training_jobs(self, label: str, number: int, *, trial: bool) -> dict[tuple[int, ...], Job]:
        """For the runs that are missing, by the runs that each trains.

        Trials are numbered after the runs of the table, and so share no seed with them.
        """
        settings, file = self.setup.settings, self.folder.file
        files = {run: file("runs", label, run) for run in range(settings.runs)}
        if trial:
            files = {settings.runs + run: file("tuning", label, number, run) for run in range(settings.tuning_runs)}
        if not (missing := tuple(run for run in files if not whole_part(files[run]))):
            return {}
        if label not in self.setup.remedies:
            raise ValueError(f"{label} has training left to do, and is a remedy of your own: name the remedies again")
        remedy = self.setup.remedies[label][number]
        kind, seconds, at_once = "training", self._seconds[0], self.setup.trainer(remedy).runs_per_job
        if self.estimate and not self.setup.is_on_engine(remedy):
            kind, seconds = (
                "training through torch",
                _TORCH_STEP_SECONDS * settings.train_tasks * settings.train_examples,
            )
        seconds *= settings.trial_tasks / settings.train_tasks if trial else 1

        def job(runs: tuple[int, ...]) -> Job:
            def save(trained: list[TrainedRun]) -> None:
                for run, each in zip(runs, trained, strict=True):
                    write_part(files[run], run_part(each))

            return Job(kind, seconds, lambda: partial(Setup.train, runs=runs, label=label, number=number), save)

        return {runs: job(runs) for runs in (missing[at : at + at_once] for at in range(0, len(missing), at_once))}

    def _tuning(self) -> dict[str, list[Trial]]:
        losses: dict[str, list[list[np.ndarray]]] = {}
        for label, number in self.held.trials():
            files = (self.folder.file("tuning", label, number, run) for run in range(self.held.settings.tuning_runs))
            losses.setdefault(label, []).append([read_part(file).arrays["online/loss"] for file in files])
        return {label: trials_of(self.held.remedies[label].candidates, np.array(losses[label])) for label in losses}

    def _main_jobs(self, tuning: dict[str, list[Trial]]) -> list[Job]:
        """Training comes first, since its jobs are the long ones."""
        training = {}
        for label in self.held.settings.remedies:
            chosen = [each.chosen for each in tuning[label]].index(True) if label in tuning else 0
            jobs = self._training_jobs(label, chosen, trial=False)
            training |= {(label, run): job for runs, job in jobs.items() for run in runs}

        def measuring(place: Place, file: Path) -> Job:
            prepare = partial(self._work_at, place, Setup.measure)
            return Job(
                "measuring",
                self._seconds[1],
                prepare,
                lambda found: write_part(file, Part(found)),
                training.get(place[:2]),
            )

        files = {place: self.folder.file("measurements", *place) for place in self.held.places()}
        return [
            *dict.fromkeys(training.values()),
            *(measuring(*each) for each in files.items() if not whole_part(each[1])),
        ]

    def _work_at(self, place: Place, measure: Callable[..., Any], rows: list[int] | None = None) -> Work:
        label, run, task = place
        checkpoints = self.folder.checkpoints(label, run)
        return partial(measure, run=run, task=task, checkpoints=checkpoints.take(rows) if rows else checkpoints)

    def _measure_metric(self, name: str, metric: Callable[..., Any]) -> None:
        """Stored values stay only if the metric's code is the same, and three checkpoints give them again."""
        from .torch_measuring import measure_metric

        files = {place: self.folder.file(f"metrics/{name}", *place) for place in self.held.places()}
        stored = {place: part for place, file in files.items() if (part := whole_part(file))}
        runner, fingerprint = replace(self.runner, seeds_global_generators=True), Fingerprint(metric).hex
        shared = (self.setup, name, metric), [metric, *self.setup.user_code]
        if holds := {part.notes["fingerprint"] for part in stored.values()} == {fingerprint}:
            # No fingerprint sees a data file that the metric reads, or a library that was upgraded.
            place, rows = max(stored), [0, self.held.settings.checkpoint_count // 2, -1]
            again = runner.call(self._work_at(place, measure_metric, rows), *shared).arrays
            holds = all(np.allclose(again[key], stored[place].arrays[key][rows], 1e-6, 0, True) for key in again)
        if stored and not holds:
            shutil.rmtree(self.folder.root / "metrics" / name)

        def job(place: Place) -> Job:
            def save(part: Part) -> None:
                write_part(files[place], Part(part.arrays, {"fingerprint": fingerprint, **part.notes}))

            return Job("metric", 1, partial(self._work_at, place, measure_metric), save)

        runner.run(name, [job(place) for place in files if not (holds and place in stored)], *shared)

    def _gather(self) -> tuple[StudyArrays, dict[str, MetricReport]]:
        """Every stored measurement, and how each metric fared."""
        settings, places, file = self.held.settings, self.held.places(), self.folder.file
        shape = len(settings.remedies), settings.runs, settings.held_out_tasks, settings.checkpoint_count
        records = []
        for run in self.held.runs():
            arrays = read_part(file("runs", *run)).arrays
            records.append({key: array for key, array in arrays.items() if key.startswith(("online/", "cost/"))})
        training = _stacked(records, (*shape[:2], settings.train_tasks))
        parts = [read_part(file("measurements", *place)).arrays for place in places]
        measured = _stacked(parts, shape, self.setup.columns() if places else ())
        measured["cells/age"] = np.broadcast_to(arrays["tasks/age"].astype(np.float64), shape)
        reports = {}
        for name in self.folder.metric_names():
            try:
                values, notes = zip(*(read_part(file(f"metrics/{name}", *place)) for place in places), strict=True)
            except ValueError:
                note = (
                    f"the stored values of {name} are unfinished or damaged, so it is left out: name the metric again"
                )
                warnings.warn(note, stacklevel=4)
                continue
            measured |= (columns := _stacked(values, shape))
            gaps = np.isnan([*columns.values()])
            seconds = sum(float(each["seconds"]) for each in notes) / gaps[0].size
            failure = next((each["failure"] for each in notes if each["failure"]), None)
            reports[name] = MetricReport(seconds, gaps.size, int(gaps.sum()), failure)
        subsampled = {size: group_of(measured, size) for size in settings.subsample_sizes}
        online, seconds = group_of(training, "online"), training.get("cost/seconds")
        return StudyArrays(settings, group_of(measured, "cells"), subsampled, online, seconds), reports

    def _check_source(self, source: Source) -> list[tuple[Any, ...]]:
        """Refuse whatever would take other training, and list the parts to copy. Fewer runs or remedies take none."""
        theirs, ours = source.experiment.settings, self.wanted.settings
        free = {*MeasuringSettings.model_fields, "held_out_tasks", "held_out_examples", "held_out"}
        if ours.runs <= theirs.runs:
            free.add("runs")
        if set(ours.remedies) < set(theirs.remedies):
            free |= {"remedies", *OPTIONS}  # The remedies' records show any change in the options that still count.
        if differences := source.experiment.differences(self.wanted, "was", free):
            raise ValueError(f"that would change the training in {source.folder.root}: {'; '.join(differences)}")
        self.check_tasks(*source)
        self.wanted = replace(
            self.wanted, remedies={label: source.experiment.remedies[label] for label in ours.remedies}
        )
        keys: list[tuple[Any, ...]] = [("runs", *run) for run in self.wanted.runs()]
        keys += [("tuning", *trial, run) for trial, run in product(self.wanted.trials(), range(ours.tuning_runs))]
        for key in keys:
            self._part_of(source, key)
        return keys

    def _part_of(self, source: Any, key: tuple[Any, ...]) -> Part:
        path = source.folder.file(*key)
        if part := whole_part(path) or format_1_part(path, self._as_states):
            return part
        raise ValueError(f"{path} is missing or damaged: resume that folder first, or ask for fewer runs")

    def _copy(self, source: Any, key: tuple[Any, ...]) -> None:
        """So that the folder resumes, takes metrics and serves as a source without the other."""
        theirs, ours = self._part_of(source, key), whole_part(self.folder.file(*key))
        if not ours:
            write_part(self.folder.file(*key), theirs)
        elif len({Part(group_of(part.arrays, "model")).checksum() for part in (ours, theirs)}) > 1:
            raise self.folder.refusal(f"other checkpoints than those of {source.folder.root}")

    def _upgrade_format_1(self) -> None:
        """Rewrite each sound part, and experiment.json last, so that an interrupted upgrade carries on.

        A part that looks damaged gets no checksum, and so counts as missing.
        """
        settings, reported = self.held.settings, {}
        if FORMAT.read(self.folder.root / EXPERIMENT)["format_version"] != 1:
            return
        with suppress(ValueError, FileNotFoundError):
            study = CsvFiles(self.folder.root, settings, {}).arrays()
            reported = grouped({"cells": study.cells, **study.subsampled})
        kinds = ["measurements", *(f"metrics/{name}" for name in self.folder.metric_names())]
        for key in [*product(["runs"], self.held.runs()), *product(kinds, self.held.places())]:
            (kind, (label, *indices)), tiny = key, np.finfo(np.float64).tiny
            if part := format_1_part(path := self.folder.file(kind, label, *indices), self._as_states):
                at = settings.remedies.index(label), *indices
                # A value that has become zero since it was written to the CSV files shows damage.
                shared = part.arrays.keys() & reported.keys()
                if not any(
                    ((abs(part.arrays[name]) < tiny) > (abs(reported[name][at]) < tiny)).any() for name in shared
                ):
                    write_part(path, part)
        self.folder.record(self.held)

    def _as_states(self, vectors: np.ndarray) -> State:
        assert self.setup.engine, "format 1 holds only the testbeds' networks"
        return as_states(self.setup.engine.network, vectors)


def _stacked(parts: Sequence[Arrays], shape: tuple[int, ...], expected: Iterable[str] = ()) -> Arrays:
    """The parts' arrays, laid out in row-major order.

    One that some part lacks, as when it is newer than the folder, is NaN throughout: gaps would be scored as ties.
    """
    return {
        name: np.array([part[name] for part in parts], np.float64).reshape(shape)
        if all(name in part for part in parts)
        else np.full(shape, np.nan)
        for name in dict.fromkeys(chain(*parts, expected))
    }


def _named_metrics(given: Any, settings: Settings) -> dict[str, Callable[..., Any]]:
    """From one function, several, or a mapping of names to functions."""
    from ..user_metric import PLACE, declared_settings, metric_name  # These import torch.

    if not settings.held_out_tasks:
        raise ValueError("a metric is measured on held-out tasks, and this study has none")
    if isinstance(given, Mapping):
        named = list(given.items())
    else:
        functions = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        named = [(metric_name(function).strip("<>"), function) for function in functions]
    taken = {*DIAGNOSTICS, *KEY_COLUMNS, *OUTCOME_COLUMNS, "plain_rollouts", "gain"}
    for name, function in named:
        declared_settings(function, PLACE)
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"a metric's name must be a Python identifier, got {name!r}")
        if name in taken or any(name.startswith(f"gain_{k}_") or name.endswith(f"_{k}") for k in settings.steps):
            raise ValueError(f"the name {name!r} would clash with a built-in column or a horizon: rename the metric")
    # Names become folders, and some file systems ignore case.
    if len({name.casefold() for name, _ in named}) < len(named):
        raise ValueError(f"two metrics share a name: {', '.join(name for name, _ in named)}")
    return dict(named)
