"""Checkpoints that the user has trained and saved."""

import glob
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from ...arguments import Progress, silent, whole_number
from ...files.checkpoints import FOLDER_FILES, load_checkpoint
from ...files.storage import file_checksum
from ...remedies.remedy import Remedy
from ..continual import Checkpoint, Checkpoints, TrainedRun
from .states import in_state, model_state, stacked_states

SavedRun = dict[int, Path]
"""Each checkpoint's file or Hugging Face folder, by age."""
_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar")


def saved_runs(given: Any) -> list[SavedRun]:
    """From one run or a list of them. A run is a folder, a glob pattern, a list of files, or a dict of them by age."""
    is_one = not isinstance(given, list | tuple) or not given or any(map(_is_checkpoint, given))
    runs = [_saved_run(each) for each in ([given] if is_one else given)]
    for number, run in enumerate(runs):
        if len(run) < 2:
            raise ValueError(f"run {number} has {len(run)} checkpoints, and it takes at least 2 to rank them")
        if list(run) != list(runs[0]):
            raise ValueError(f"the runs must have checkpoints of equal ages, not {list(runs[0])} and {list(run)}")
    return runs


def checksums(run: SavedRun) -> list[str]:
    weights = [sorted(filter(_holds_weights, path.iterdir())) if path.is_dir() else [path] for path in run.values()]
    return [f"{age} {file_checksum(file)}" for age, files in zip(run, weights, strict=True) for file in files]


def _saved_run(given: Any) -> SavedRun:
    if isinstance(given, str | PathLike):
        pattern = Path(given).expanduser()
        matches = pattern.iterdir() if pattern.is_dir() else map(Path, glob.glob(str(pattern)))  # noqa: PTH207
        found = [each for each in matches if _is_checkpoint(each) and (_holds_weights(each) or each.is_dir())]
        given = sorted(found, key=_counting_order)
        if not given:
            raise ValueError(f"found no checkpoints at {pattern}: expected files that end in {', '.join(_SUFFIXES)}")
        if unnumbered := [each.name for each in given if not re.search(r"\d", str(each.relative_to(_root(given))))]:
            raise ValueError(f"{unnumbered[0]} has no number to order it by: list the files, or narrow the pattern")
    by_age = (
        given if isinstance(given, Mapping) else dict(enumerate(given)) if isinstance(given, Sequence) else {0: given}
    )
    for path in by_age.values():
        if not isinstance(path, str | PathLike):
            raise TypeError(f"a checkpoint must be the path of a file, got {type(path).__name__}: use torch.save")
        if not _is_checkpoint(path):
            raise ValueError(f"no such checkpoint: {path}")
    ages = sorted(whole_number("a checkpoint's age", age, least=0) for age in by_age)
    return {int(age): Path(by_age[age]).expanduser().absolute() for age in ages}


def _root(paths: list[Path]) -> Path:
    return next(parent for parent in paths[0].parents if all(each.is_relative_to(parent) for each in paths))


def _holds_weights(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def _is_checkpoint(given: Any) -> bool:
    if not isinstance(given, str | PathLike):
        return False
    path = Path(given).expanduser()
    return path.is_file() or any((path / name).is_file() for name in FOLDER_FILES)


def _counting_order(path: Path) -> list[Any]:
    """So that step9 comes before step10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(path))]


@dataclass(frozen=True)
class SavedCheckpoints:
    """A `Trainer` whose training is done."""

    model: Callable[[int], nn.Module]
    """Builds a run's model."""
    runs: list[SavedRun]
    runs_per_job: int = 1

    def module(self, checkpoint: Checkpoint) -> nn.Module:
        return in_state(self.model(0), checkpoint.model)

    def train(self, runs: Sequence[int], remedy: Remedy, progress: Progress = silent) -> list[TrainedRun]:
        return [TrainedRun(self._read(run), {}, {}) for run in runs]

    def _read(self, run: int) -> Checkpoints:
        model = self.model(run)
        states = [model_state(load_checkpoint(model, path)) for path in self.runs[run].values()]
        return Checkpoints(np.array(list(self.runs[run])), stacked_states(states))
