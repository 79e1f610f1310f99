"""Running a study into a folder: doing the tuning, training and measuring that the folder lacks, and scoring it all."""

import shutil
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from trainability.numerics.arguments import Progress
from trainability.numerics.diagnostics.table import DIAGNOSTICS
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.training.continual import TrainedRun

from .fingerprint import source_digest
from .format_1 import format_1_reader
from .results import KEY_COLUMNS, Results, write_results
from .scores import OUTCOME_COLUMNS, MetricReport, StudyArrays, Trial, better, gain_columns, trials_of
from .settings import Candidates, MeasuringSettings, Settings, candidates
from .setup import Setup
from .store import Arrays, Experiment, Folder, Part, group_of, read_part, run_part, whole_part, write_part
from .tables import failure_note
from .workers import Job, Runner, Work

Metrics: TypeAlias = Callable[..., Any] | Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]] | None
_ROUNDING, _NOISE = 1e-4, 30
"""Training that is done again may differ by this share, or by this many times as much as it does from itself."""


class MetricWarning(UserWarning):
    """A user's metric failed on some checkpoints."""


def remedies_of(settings: Settings, given: Mapping[str, Any], stored: Experiment | None) -> Candidates:
    """Each label's candidates: as they were given, or else as a folder records them, without the user's own."""
    if "remedies" in given or not stored:
        return candidates(settings, given.get("remedies"))
    ours = {label: each for label, each in stored.remedies.items() if label in settings.remedies and not each.code}
    return {label: [REMEDIES[each.name](**tried) for tried in each.candidates] for label, each in ours.items()}


@dataclass
class Study:
    """One call of `bench` or `study`."""

    folder: Folder
    setup: Setup
    wanted: Experiment
    runner: Runner
    estimate: Callable[[], tuple[float, float]] | None = None
    """Gives the seconds of one training job and of one measuring job. Without it, all jobs count alike."""
    check_tasks: Callable[[Folder, Experiment], None] = lambda folder, held: None
    """Refuses a folder whose runs were trained on other tasks, where its record cannot show that."""
    held: Experiment = field(init=False)
    """The experiment as the folder records it. It may have begun with another release, or name more remedies."""
    takes_runs: bool = field(init=False)
    """Whether the runs come from another folder, and so need not be what this call would train."""
    fresh_lr: float | None = None
    """The step size that tuning chose for the fresh networks. Without one, they take the run's."""

    def run(self, source: Folder | None, metrics: Metrics, *, figures: bool) -> Results:
        named = _named_metrics(metrics, self.setup.settings) if metrics else {}
        copies, self.takes_runs = self._check_source(source) if source else {}, bool(source)
        with self.folder.claimed(self.wanted) as self.held:
            self._upgrade_format_1()
            self.check_tasks(self.folder, self.held)
            for file, original in copies.items():
                self._copy(file, original())
            tuning, of_fresh = self._tune()
            self.fresh_lr = next((each.settings["train_lr"] for each in of_fresh if each.chosen), None)
            self._train_and_measure(tuning)
            for name, metric in named.items():
                self._measure_metric(name, metric)
            study, reports = self._gather()
            found = {"tuning": tuning, "fresh_tuning": of_fresh, "metrics": reports}
            results = write_results(self.folder.root, self.held, study, found, figures)
        for name in named:
            if reports[name].failures:
                warnings.warn(failure_note(name, reports[name]), MetricWarning, stacklevel=3)
        return results

    def _do(self, label: str, jobs: list[Job], purpose: str) -> None:
        """Another device may give other numbers, and one table must not mix them."""
        if jobs and self.held.device != self.setup.device:
            raise self.folder.refusal(f"it began on {self.held.device}, not {self.setup.device}")
        self.runner.run(label, jobs, self.setup, self.setup.user_code, purpose if self.estimate else "")

    @cached_property
    def _seconds(self) -> tuple[float, float]:
        return self.estimate() if self.estimate else (1, 1)

    def _training(self, label: str, choice: int, runs: list[int], tasks: int) -> partial:
        number, lr = self.held.remedies[label].choices[choice]
        # The first remedy's trials also try each step size on fresh networks.
        tries_fresh = label == self.held.settings.remedies[0] and not number
        fresh_lr = (lr if tries_fresh else None) if tasks else self.fresh_lr or lr
        return partial(Setup.train, runs=runs, label=label, number=number, lr=lr, fresh_lr=fresh_lr, tasks=tasks)

    def _training_jobs(self, label: str, choice: int, files: dict[int, Path], tasks: int = 0) -> dict[int, Job]:
        """For each of these runs whose file is missing, the job that trains it, or a trial of so many `tasks`."""
        if not (tasks and choice):  # One trial stands for a remedy's others.
            self._check_training(label, choice, files, tasks)
        settings, missing = self.setup.settings, [run for run in files if not whole_part(files[run])]
        if not missing:
            return {}
        if label not in self.setup.remedies:
            raise ValueError(f"{label} has training left to do, and is a remedy of your own: name the remedies again")
        seconds = self._seconds[0] * (tasks / settings.train_tasks or 1)

        def save(runs: list[int], trained: list[TrainedRun]) -> None:
            for run, each in zip(runs, trained, strict=True):
                if tasks and settings.tune_by not in each.online and not np.isnan(each.online.get("loss", 0)).any():
                    has = ", ".join(each.online) or "no scores, since train returns none"
                    raise ValueError(f"tuning goes by {settings.tune_by} (tune_by), but these runs have {has}")
                write_part(files[run], run_part(each))

        jobs: dict[int, Job] = {}
        # A remedy in torch may draw from the global generators, which are seeded for each job.
        at_once = 1 if self.setup.remedies[label][0].needs_torch else self.setup.trainer.runs_per_job
        for runs in (missing[at : at + at_once] for at in range(0, len(missing), at_once)):
            prepare = partial(self._training, label, choice, runs, tasks)
            jobs |= dict.fromkeys(runs, Job(seconds, prepare, partial(save, runs)))
        return jobs

    def _check_training(self, label: str, choice: int, files: dict[int, Path], tasks: int = 0) -> None:
        """Train a stored run's first task again, and refuse the folder if that ends otherwise.

        No reading of the user's code sees all that it depends on. An old folder has no record of its first task, so a
        whole run is trained again. Where a remedy has training left there, all its stored runs are, since its rule may
        have changed in a case that only some of them meet.
        """
        is_users = self.setup.own or self.held.remedies[label].code
        runs = self.folder.run_files(self.held)[label].values()
        continues_old = self.held.is_old and label != "none" and not all(map(whole_part, runs))
        if self.takes_runs or label not in self.setup.remedies or not (is_users or continues_old):
            return

        def trained(run: int) -> Arrays:
            work = self._training(label, choice, [run], tasks)
            work = work if self.held.is_old else partial(work, tasks=1, fresh_lr=None)
            return run_part(self.runner.call(work, self.setup, self.setup.user_code)[0]).arrays

        stored = ((run, part.arrays) for run, file in files.items() if (part := whole_part(file)))
        for run, before in islice(stored, None if self.setup.saved or continues_old else 1):
            if _agree(before, again := trained(run), again):
                continue
            if not _agree(before, again, trained(run)):
                what = "the checkpoints have" if self.setup.saved else f"training under {label} has"
                raise self.folder.refusal(f"{what} changed, through code, what it reads, or another release or machine")
            warnings.warn("your training does not repeat, so an edit of what it reads may go unseen", stacklevel=6)

    def _tune(self) -> tuple[dict[str, list[Trial]], list[Trial]]:
        """Try each choice of the remedies that have several. Returns their trials, and those of a fresh network."""
        settings, trials, tuning, of_fresh = self.held.settings, self.folder.trial_files(self.held), {}, []
        jobs = [self._training_jobs(*choice, files, settings.trial_tasks).values() for choice, files in trials.items()]
        self._do("tuning", [*chain(*jobs)], "tune")
        for label in (label for label, choice in trials if not choice):
            record = self.held.remedies[label]
            tried = [record.candidates[number] | ({"train_lr": lr} if lr else {}) for number, lr in record.choices]
            parts = [_record(file) for choice in range(len(tried)) for file in trials[label, choice].values()]
            tuning[label] = self._judged(tried, parts, "online/")
            if record.lrs and f"online/fresh_{settings.tune_by}" in parts[0].arrays:
                tried = [{"train_lr": lr} for lr in record.lrs]
                of_fresh = self._judged(tried, parts[: len(tried) * settings.tuning_runs], "online/fresh_")
        return tuning, of_fresh

    def _judged(self, tried: list[dict[str, Any]], parts: list[Part], prefix: str) -> list[Trial]:
        settings = self.held.settings
        loss, score = f"{prefix}loss", prefix + settings.tune_by
        online = _stacked(parts, (len(tried), settings.tuning_runs, settings.trial_tasks), [loss, score])
        return trials_of(tried, online[loss], online[score], better(settings.tune_by))

    def _train_and_measure(self, tuning: dict[str, list[Trial]]) -> None:
        """Training comes first, since its jobs are the long ones."""
        training: dict[str, dict[int, Job]] = {}
        jobs: list[Job] = []
        for label, files in self.folder.run_files(self.held).items():
            chosen = [each.chosen for each in tuning[label]].index(True) if label in tuning else 0
            training[label] = self._training_jobs(label, chosen, files)
            jobs += training[label].values()
        for (label, run, task), file in self.folder.task_files(self.held, "measurements").items():
            if not whole_part(file):
                prepare, after = partial(self._work_at, _measurements, label, run, task), training[label].get(run)
                jobs.append(Job(self._seconds[1], prepare, partial(write_part, file), after))
        self._do("training and measuring", jobs, "train and measure")

    def _work_at(self, measure: Callable[..., Part], label: str, run: int, task: int, *rows: int) -> Work:
        """The measuring of a run's checkpoints, or of those in `rows`, on one held-out task."""
        checkpoints = self.folder.checkpoints(label, run)
        return partial(measure, run=run, task=task, checkpoints=checkpoints.take([*rows]) if rows else checkpoints)

    def _measure_metric(self, name: str, metric: Callable[..., Any]) -> None:
        """Stored values stay only if the metric's code is the same, and three checkpoints give them again."""
        from .torch_measuring import measure_metric

        files = self.folder.task_files(self.held, f"metrics/{name}")
        stored = {place: part for place, file in files.items() if (part := whole_part(file))}
        fingerprint = source_digest(metric)
        shared, code = (self.setup, name, metric, fingerprint), [metric, *self.setup.user_code]

        def repeats(place: tuple[str, int, int]) -> bool:
            """Its source does not show what the metric reads, or a library that was upgraded."""
            before, rows = stored[place].arrays, [0, self.held.settings.checkpoint_count // 2, -1]
            again = self.runner.call(self._work_at(measure_metric, *place, *rows), shared, code).arrays
            return all(np.allclose(again[key], before[key][rows], rtol=1e-6, atol=0, equal_nan=True) for key in again)

        edited = any(each.notes["fingerprint"] != fingerprint for each in stored.values())
        if stored and (edited or not repeats(max(stored))):
            shutil.rmtree(self.folder.root / "metrics" / name)
            stored = {}
        jobs = [
            Job(1, partial(self._work_at, measure_metric, *place), partial(write_part, file))
            for place, file in files.items()
            if place not in stored
        ]
        self.runner.run(name, jobs, shared, code)

    def _gather(self) -> tuple[StudyArrays, dict[str, MetricReport]]:
        """Every stored measurement, and how each metric fared."""
        settings, folder, reports = self.held.settings, self.folder, {}
        shape = len(settings.remedies), settings.runs, settings.held_out_tasks, settings.checkpoint_count
        runs = [_record(file) for files in folder.run_files(self.held).values() for file in files.values()]
        training = _stacked(runs, (*shape[:2], settings.train_tasks))
        parts = [*map(read_part, folder.task_files(self.held, "measurements").values())]
        measured = _stacked(parts, shape, self.setup.columns() if parts else ())
        measured["cells/age"] = np.broadcast_to(folder.checkpoints(settings.remedies[0], 0).ages.astype(float), shape)
        for name in folder.metric_names():
            try:
                parts = [*map(read_part, folder.task_files(self.held, f"metrics/{name}").values())]
            except ValueError:
                cause = f"the stored values of {name} are unfinished or damaged"
                warnings.warn(f"{cause}, so it is left out: name the metric again", stacklevel=4)
                continue
            measured |= (columns := _stacked(parts, shape))
            gaps = np.isnan([*columns.values()])
            seconds = sum(float(each.notes["seconds"]) for each in parts) / gaps[0].size
            failure = next(filter(None, (each.notes["failure"] for each in parts)), None)
            reports[name] = MetricReport(seconds, gaps.size, int(gaps.sum()), failure)
        subsampled = {size: group_of(measured, size) for size in settings.subsample_sizes}
        online, seconds = group_of(training, "online"), training.get("cost/seconds")
        return StudyArrays(settings, group_of(measured, "cells"), subsampled, online, seconds), reports

    def _check_source(self, source: Folder) -> Mapping[Path, Callable[[], Any]]:
        """Refuse whatever would take other training. Returns how to read each of our runs and trials from there."""
        stored: Any = source.experiment()
        theirs, ours = stored.settings, self.wanted.settings
        free = {*MeasuringSettings.model_fields, "held_out_tasks", "held_out_examples", "held_out"}
        if ours.runs <= theirs.runs:
            free.add("runs")
        if set(ours.remedies) < set(theirs.remedies):
            free.add("remedies")
        if difference := next(stored.differences(self.wanted, free), None):
            raise ValueError(f"that would change the training in {source.root}: {difference}")
        self.check_tasks(source, stored)
        records = {label: stored.remedies[label] for label in ours.remedies}
        self.wanted = replace(self.wanted, remedies=records, is_old=stored.is_old)
        read, copies = format_1_reader(source.root, theirs, self.setup.engine) or whole_part, {}
        for files in *source.run_files(self.wanted).values(), *source.trial_files(self.wanted).values():
            for file in files.values():
                if not read(file):
                    raise ValueError(f"{file} is missing or damaged: resume that folder first, or ask for fewer runs")
                copies[self.folder.root / file.relative_to(source.root)] = partial(read, file)
        return copies

    def _copy(self, file: Path, theirs: Part) -> None:
        """So that the folder resumes, takes metrics and serves as a source without the other."""
        if not (ours := whole_part(file)):
            write_part(file, theirs)
        elif len({Part(group_of(part.arrays, "model")).checksum() for part in (ours, theirs)}) > 1:
            raise self.folder.refusal(f"other checkpoints in {file.name} than those to be measured")

    def _upgrade_format_1(self) -> None:
        """experiment.json comes last, so that an interrupted upgrade carries on. A damaged part counts as missing."""
        if read := format_1_reader(self.folder.root, self.held.settings, self.setup.engine):
            for path in self.folder.root.rglob("*.safetensors"):
                if part := read(path):
                    write_part(path, part)
            self.folder.record(self.held)


def _agree(stored: Arrays, again: Arrays, once_more: Arrays) -> bool:
    """Whether a stored run began as a new one did, within rounding and the difference between two new ones."""
    for name in stored.keys() & again.keys():
        if name.startswith(("online/", "first/", "model/", "tasks/age")):
            old, new, other = (np.nan_to_num(1.0 * each[name], False, 1, 2, 3) for each in (stored, again, once_more))
            allowed = max(_ROUNDING * np.linalg.norm(new), _NOISE * np.linalg.norm(new - other))
            if old[: len(new)].shape != new.shape or np.linalg.norm(old[: len(new)] - new) > allowed:
                return False
    return True


def _measurements(setup: Setup, progress: Progress, **place: Any) -> Part:
    return Part(setup.measure(**place))


def _record(file: Path) -> Part:
    """A run's online scores and times. The weights of all the runs might not fit in memory."""
    return Part({key: array for key, array in read_part(file).arrays.items() if key.startswith(("online/", "cost/"))})


def _stacked(parts: Sequence[Part], shape: tuple[int, ...], expected: Iterable[str] = ()) -> Arrays:
    """The parts' arrays, laid out in row-major order.

    One that some part lacks, as when it is newer than the folder, is NaN throughout: gaps would be scored as ties.
    """
    found = [part.arrays for part in parts]
    return {
        name: np.array([each[name] for each in found], np.float64).reshape(shape)
        if all(name in each for each in found)
        else np.full(shape, np.nan)
        for name in dict.fromkeys(chain(*found, expected))
    }


def _named_metrics(given: Any, settings: Settings) -> dict[str, Callable[..., Any]]:
    """From one function, several, or a mapping of names to functions."""
    from ..user_metric import PLACE, declared_settings, metric_name  # These import torch.

    if not settings.held_out_tasks:
        raise ValueError("a metric is measured on held-out tasks, and this study has none")
    given = [given] if callable(given) else given
    named = [*given.items()] if isinstance(given, Mapping) else [(metric_name(of).strip("<>"), of) for of in given]
    taken = {*DIAGNOSTICS, *KEY_COLUMNS, *OUTCOME_COLUMNS, *gain_columns(settings.steps), "plain_rollouts", "gain"}
    for name, function in named:
        declared_settings(function, PLACE)
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"a metric's name must be a Python identifier, got {name!r}")
        if name in taken or any(name.endswith(f"_{k}") for k in settings.steps):
            raise ValueError(f"the name {name!r} would clash with a built-in column or a horizon: rename the metric")
    # Names become folders, and some file systems ignore case.
    if len({name.casefold() for name, _ in named}) < len(named):
        raise ValueError(f"two metrics share a name: {', '.join(name for name, _ in named)}")
    return dict(named)
