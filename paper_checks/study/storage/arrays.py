"""Every measurement of a study, as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from trainability.numerics.measuring.measurements import columns_of, is_subsampled, measured_diagnostics
from trainability.numerics.measuring.outcome import OUTCOME_COLUMNS
from trainability.numerics.quantities import Columns

from ..settings.flat import Settings
from .folder import Folder, places


@dataclass(frozen=True)
class StudyArrays:
    settings: Settings
    cells: Columns
    """Gains, outcomes and diagnostics, with the axes (remedy, run, task, checkpoint)."""
    subsampled: dict[int, Columns]
    """The diagnostics from fewer examples, with the same axes."""
    online: Columns
    """The record of the training, with the axes (remedy, run, training task)."""
    seconds: np.ndarray | None = None
    """With the same axes. The CSV files do not hold them."""

    @property
    def ages(self) -> np.ndarray:
        return self.cells["age"][0, 0, 0]


def gather(folder: Folder, settings: Settings, loss: str) -> StudyArrays:
    """From a folder's finished parts. A quantity that is newer than the folder is not measured."""
    shape = len(settings.remedies), settings.runs, settings.held_out_tasks
    online, seconds = [], []
    for remedy, run in product(settings.remedies, range(settings.runs)):
        trained = folder.read_run(remedy, run)
        online.append(trained.online)
        seconds.append(trained.cost.get("seconds", np.full(settings.train_tasks, np.nan)))
    ages = trained.checkpoints.ages.astype(np.float64)
    age = np.broadcast_to(ages, (*shape, len(ages)))
    training = stacked(online, *shape[:2]), np.reshape(seconds, (*shape[:2], -1))
    if not settings.held_out_tasks:
        return StudyArrays(settings, {"age": age}, {}, *training)
    parts = [folder.read_measurements(place) for place in places(settings)]
    cells = stacked([part.cells for part in parts], *shape)
    subsampled = {size: stacked([part.subsampled[size] for part in parts], *shape) for size in parts[0].subsampled}
    for row in measured_diagnostics(loss, settings.measure):
        for columns in [cells, *subsampled.values()] if is_subsampled(row) else [cells]:
            for name in columns_of(row, settings.steps):
                columns.setdefault(name, np.full((*shape, len(ages)), np.nan))
    for name in OUTCOME_COLUMNS if "outcome" in settings.measure else ():
        cells.setdefault(name, np.full((*shape, len(ages)), np.nan))
    return StudyArrays(settings, cells | {"age": age}, subsampled, *training)


def of_remedy(columns: Columns, index: int = 0) -> Columns:
    """The columns of one remedy. The first, which is `none` unless that was left out, gives the headline figures."""
    return {name: values[index] for name, values in columns.items()}


def stacked(parts: Sequence[Mapping[str, np.ndarray]], *shape: int) -> Columns:
    """The parts' columns, laid out in row-major order along new leading axes.

    A column that some part lacks is NaN throughout, since its gaps would be scored as ties.

    >>> stacked([{"old": np.ones(1)}, {"old": np.ones(1), "new": np.ones(1)}], 2)["new"].tolist()
    [[nan], [nan]]
    """
    columns = {}
    for name, one in {name: values for part in parts for name, values in part.items()}.items():
        everywhere = all(name in part for part in parts)
        values = [part[name] for part in parts] if everywhere else np.full((len(parts), len(one)), np.nan)
        columns[name] = np.array(values, dtype=np.float64).reshape(*shape, -1)
    return columns
