"""Every measurement of an experiment, as arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trainability.numerics.testbeds.interface import Columns
from trainability.numerics.testbeds.settings import Settings


@dataclass(frozen=True)
class Study:
    settings: Settings
    cells: Columns
    """Gains and diagnostics, with the axes (remedy, run, task, checkpoint)."""
    subsampled: dict[int, Columns]
    """The diagnostics from fewer examples, with the same axes."""
    online: Columns
    """The record of the training, with the axes (remedy, run, training task)."""

    @property
    def ages(self) -> np.ndarray:
        return self.cells["age"][0, 0, 0]


def of_remedy(columns: Columns, index: int = 0) -> Columns:
    """The columns of one remedy. The first, which is `none` unless that was left out, gives the headline figures."""
    return {name: values[index] for name, values in columns.items()}


def stacked(parts: Sequence[Mapping[str, np.ndarray]], *shape: int) -> Columns:
    """Parts that hold the same columns, laid out in row-major order along new leading axes."""
    return {name: np.array([part[name] for part in parts], dtype=np.float64).reshape(*shape, -1) for name in parts[0]}
