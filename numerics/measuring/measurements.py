"""What a measurer returns, and which diagnostics it must measure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..diagnostics.table import DIAGNOSTICS, DiagnosticRow, Need
from ..quantities import Columns, Floats
from ..training.continual import Checkpoints
from .settings import Quantity

# A diagnostic belongs to the first of these whose needs it shares, or else it comes with the gain.
_COSTLY: dict[Quantity, Need] = {
    "smoothness": Need.SMOOTHNESS,
    "probe": Need.LEARNING,
    "forecast": Need.LR,
    "ranks": Need.REPRESENTATION | Need.ENTK | Need.HESSIAN | Need.UNITS,
}


@dataclass(frozen=True)
class Measurements:
    """Each column has a value for each checkpoint, and NaN where it cannot be measured."""

    cells: Columns
    """The `gain_columns` and `plain_rollouts_k` of each k, the `outcome_columns`, and the `measured_diagnostics`."""
    subsampled: dict[int, Columns]
    """Each diagnostic that `is_subsampled`, for each of the ablation's sizes that the task can supply."""

    def __or__(self, more: "Measurements") -> "Measurements":
        subsampled = {size: columns | more.subsampled.get(size, {}) for size, columns in self.subsampled.items()}
        return Measurements(self.cells | more.cells, subsampled)


class Measurer(Protocol):
    """Picklable. A checkpoint's values depend on the settings and the indices alone, however the work is split."""

    def measure(self, run: int, task: int, checkpoints: Checkpoints) -> Measurements: ...


def measured_diagnostics(loss: str, quantities: Collection[Quantity]) -> list[DiagnosticRow]:
    """The table's rows for these quantities, but for `age` and, as in the paper, a classifier's eNTK."""
    left_out = Need.TRAINING_RUN | (Need(0) if loss == "mse" else Need.ENTK)
    wanted = {"gain", *quantities}
    return [row for row in DIAGNOSTICS.values() if not row.needs & left_out and _quantity_of(row) in wanted]


def _quantity_of(row: DiagnosticRow) -> Quantity:
    return next((quantity for quantity, needs in _COSTLY.items() if row.needs & needs), "gain")


def columns_of(row: DiagnosticRow, steps: Sequence[int]) -> list[str]:
    """A forecast has a column for each horizon."""
    return [f"{row.name}_{k}" for k in steps] if _quantity_of(row) == "forecast" else [row.name]


def is_subsampled(row: DiagnosticRow) -> bool:
    """Whether the ablation measures it from fewer examples too."""
    return _quantity_of(row) in ("gain", "ranks")


def gain_columns(k: int, gains: Floats) -> Columns:
    """Summarise gains of shape (checkpoints, rollouts), which are −∞ where a rollout diverged."""
    gains, half = np.ascontiguousarray(gains), gains.shape[1] // 2
    return {
        f"gain_{k}": gains.mean(axis=1),
        f"gain_{k}_stderr": gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1]),
        f"gain_{k}_half_a": gains[:, :half].mean(axis=1),
        f"gain_{k}_half_b": gains[:, half:].mean(axis=1),
        f"gain_{k}_diverged": (~np.isfinite(gains)).sum(axis=1).astype(np.float64),
    }


def joined_columns(parts: Sequence[Columns]) -> Columns:
    return {name: np.hstack([part[name] for part in parts]) for name in parts[0]}
