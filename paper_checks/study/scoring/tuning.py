"""Choosing each remedy's settings from its trials."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trainability.numerics.intervals import Interval, t_interval

from ..storage.folder import Folder, read_trained
from ..storage.records import Experiment
from .performance import UNKNOWN, late_loss


@dataclass(frozen=True)
class Trial:
    """One setting of a remedy, on the tuning runs."""

    settings: dict[str, Any]
    loss: Interval
    """The online loss over the last tenth. Not measured if any run diverged."""
    chosen: bool


def trials_of(folder: Folder, experiment: Experiment) -> dict[str, list[Trial]]:
    """For each remedy that had several candidates. The lowest mean loss is chosen."""
    found, runs = {}, range(experiment.settings.tuning_runs)
    for label, record in experiment.remedies.items():
        if len(record.candidates) > 1:
            files = [
                [folder.trial_file(label, number, run) for run in runs] for number in range(len(record.candidates))
            ]
            losses = np.array([[late_loss(read_trained(file).online) for file in row] for row in files])
            best = losses.mean(axis=1).argmin()
            found[label] = [
                Trial(settings, t_interval(row) if np.isfinite(row).all() else UNKNOWN, bool(number == best))
                for number, (settings, row) in enumerate(zip(record.candidates, losses, strict=True))
            ]
    return found
