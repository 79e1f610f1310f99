"""Taking another folder's checkpoints, to measure them under other settings. That folder is only read."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from trainability.numerics.measuring.settings import MeasuringSettings
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.training.continual import State, TrainedRun

from ..storage.folder import Folder, read_trained, write_trained
from ..storage.format_1 import old_run
from ..storage.parts import DamagedPart, is_whole
from ..storage.records import EXPERIMENT, Experiment, RemedyRecord

_LEAVE_TRAINING_ALONE = {*MeasuringSettings.model_fields, "held_out_tasks", "held_out_examples"} - {"seed"}


@dataclass(frozen=True)
class StoredRuns:
    folder: Folder
    experiment: Experiment

    @classmethod
    def open(cls, root: Path, testbed: str, out: Folder) -> "StoredRuns":
        if not (root / EXPERIMENT).is_file() or not (experiment := Folder(root).experiment()):
            raise ValueError(f"{root} has no checkpoints to measure: it holds no {EXPERIMENT}")
        if out.root.resolve().is_relative_to(root.resolve()):
            raise ValueError(f"{root} is to stay as it is, so the results need a folder outside it")
        if experiment.settings.testbed != testbed:
            raise ValueError(f"the checkpoints in {root} are of {experiment.settings.testbed}, not {testbed}")
        return cls(Folder(root), experiment)

    def check(self, wanted: Experiment, as_states: Callable[[np.ndarray], State]) -> None:
        """Refuse whatever would take other training. Fewer runs or remedies take none."""
        theirs, ours = self.experiment.settings, wanted.settings
        # Where a folder records its remedies, those records show any change in their options.
        kept = () if self.experiment.remedies else ours.remedies
        unused = [name for label, kind in REMEDIES.items() if label not in kept for name in kind.options()]
        free = {*_LEAVE_TRAINING_ALONE, *unused}
        free |= {"runs"} if ours.runs <= theirs.runs else set()
        free |= {"remedies"} if set(ours.remedies) <= set(theirs.remedies) else set()
        before, now = (each.model_dump(mode="json", exclude=free) for each in (theirs, ours))
        differences = [f"{name} was {before[name]}, not {now[name]}" for name in now if before[name] != now[name]]
        differences += self.experiment.differences_in_code(wanted, held_out=False)
        if differences:
            raise ValueError(f"that would change the training in {self.folder.root}: {'; '.join(differences)}")
        for remedy in ours.remedies:
            for run in range(ours.runs):
                self._read(remedy, run, as_states)

    def remedies(self, wanted: Experiment) -> dict[str, RemedyRecord]:
        """The records of the wanted remedies, among them the user's own that were not named again."""
        records = wanted.remedies | self.experiment.remedies
        return {label: records[label] for label in wanted.settings.remedies}

    def copy_to(self, out: Folder, wanted: Experiment, as_states: Callable[[np.ndarray], State]) -> None:
        """So that `out` resumes, takes metrics and serves as a source without this folder."""
        for remedy in wanted.settings.remedies:
            tried = len(wanted.remedies[remedy].candidates)
            for trial in product(range(tried if tried > 1 else 0), range(wanted.settings.tuning_runs)):
                write_trained(out.trial_file(remedy, *trial), read_trained(self.folder.trial_file(remedy, *trial)))
            for run in range(wanted.settings.runs):
                stored = self._read(remedy, run, as_states)
                if not is_whole(out.run_file(remedy, run)):
                    out.write_run(remedy, run, stored)
                elif not _have_same_weights(out.read_run(remedy, run), stored):
                    raise ValueError(f"{out.root} holds other checkpoints than {self.folder.root}: name a new folder")

    def _read(self, remedy: str, run: int, as_states: Callable[[np.ndarray], State]) -> TrainedRun:
        path = self.folder.run_file(remedy, run)
        try:
            return self.folder.read_run(remedy, run)
        except DamagedPart:
            if old := old_run(path, as_states):
                return old
        raise ValueError(f"{path} is missing or damaged: resume that folder first, or ask for fewer runs")


def _have_same_weights(first: TrainedRun, second: TrainedRun) -> bool:
    pairs = zip(first.checkpoints.model.values(), second.checkpoints.model.values(), strict=True)
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
