"""A user's inputs and labels as float64 arrays, checked for what `stuck_network` needs."""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import solve_triangular

from ..backend.losses.named import NamedLoss
from ..quantities import Floats
from .storage import MOST_NUMBERS

MOST_EXAMPLES = 3072
"""As many CIFAR images as can be independent. Time grows as the cube of their number."""
_NEEDED = "the construction needs linearly independent inputs"


class IndependentInputs:
    """Inputs X, one flattened example to a row, factored so that XW = Z can be solved for any Z."""

    def __init__(self, inputs: Any) -> None:
        given = _array("inputs", inputs)
        self.rows = _finite("inputs", _checked_size(given).reshape(len(given), -1))
        _require_distinct(self.rows)
        # The units of a feature and the length of an input say nothing about independence, so both are evened out.
        self._row_scales = _largest(self.rows, axis=1)
        self._column_scales = _largest(self.rows / self._row_scales, axis=0)
        self._basis, self._triangle = np.linalg.qr((self.rows / self._row_scales / self._column_scales).T)
        values = np.linalg.svd(self._triangle, compute_uv=False)
        # Inputs in a narrower float that are dependent but for their own rounding count as dependent.
        precision = 2.0**-23 if given.dtype.kind == "f" and given.itemsize < 8 else 2.0**-52 * max(self.rows.shape)
        if (rank := int((values > precision * values[0]).sum())) < len(values):
            raise ValueError(f"{_NEEDED}, but to within rounding these {len(values):,} have rank {rank:,}")
        self.condition = float(values[0] / values[-1])
        self.size_ratio = float(self._row_scales.max() / self._row_scales.min())

    def weights_for(self, wanted: Floats) -> Floats:
        """W, units by features, with XWᵀ = `wanted`."""
        scaled = self._basis @ solve_triangular(
            self._triangle, wanted / self._row_scales, trans="T", check_finite=False
        )
        return scaled.T / self._column_scales


class CheckedLabels(NamedTuple):
    values: Floats
    """As the network is trained on them."""
    direction: Floats
    """Divided by the largest, so that their squares neither overflow nor vanish."""


def checked_labels(labels: Any, loss: NamedLoss) -> CheckedLabels:
    given = _array("labels", labels)
    if given.size != len(given):
        raise ValueError(f"the network has one output, so each label must be one number; got the shape {given.shape}")
    values = _finite("labels", given.reshape(-1))
    if loss is NamedLoss.LOGISTIC:
        if not any(np.isin(values, pair).all() for pair in ((-1, 1), (0, 1))):
            raise ValueError("under the logistic loss the labels must be ±1, or else 0 and 1")
        values = np.where(values > 0, 1.0, -1.0)
    if not values.any():
        raise ValueError("the labels are all 0, so a zero head already fits them: there is no loss to be stuck at")
    if len(values) < 2:
        raise ValueError("one example is too few: rank n − 1 would leave the network no features")
    if values.min() >= 0 or values.max() <= 0:
        _require_one_label(values, loss)
    return CheckedLabels(values, values / np.abs(values).max())


def _require_one_label(values: Floats, loss: NamedLoss) -> None:
    """With labels of one sign, Φ ≥ 0 and Φᵀy = 0 make Φ zero on each example whose label is not."""
    if loss is NamedLoss.LOGISTIC:
        raise ValueError(
            "the labels are all of one class, so any ReLU unit that fires gives the head a gradient and no such "
            "network exists: the labels need both signs"
        )
    if (count := np.count_nonzero(values)) > 1:
        raise ValueError(
            f"no label is {'negative' if values.min() >= 0 else 'positive'}, so a zero head is stuck only if no ReLU "
            f"unit fires on the {count:,} examples whose label is not 0, which leaves a rank of at most "
            f"{len(values) - count:,}: the labels need both signs. Subtract their mean, or for two classes use the "
            "logistic loss"
        )


def _array(name: str, value: Any) -> np.ndarray:
    if isinstance(value, list | tuple) and any(isinstance(each, torch.Tensor) for each in value):
        value = [_array(name, each[None])[0] for each in map(torch.as_tensor, value)]
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).to_dense().numpy(force=True)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"the {name} must all have one shape") from None
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise TypeError(f"{name} must be a tensor, an array or a list of real numbers, got {type(value).__name__}")
    if array.size == 0:
        raise ValueError(f"there are no {name}")
    return array


def _checked_size(given: np.ndarray) -> np.ndarray:
    count, dimension = len(given), given[0].size
    if count > dimension:
        raise ValueError(f"{_NEEDED}, and at most {dimension:,} of this dimension can be; got {count:,}")
    if count > MOST_EXAMPLES or 2 * given.size > MOST_NUMBERS:
        raise ValueError(
            f"{count:,} inputs of dimension {dimension:,} are too many; the limits are {MOST_EXAMPLES:,} inputs, and "
            f"{MOST_NUMBERS // 2:,} numbers in all"
        )
    return given


def _finite(name: str, array: np.ndarray) -> Floats:
    if not np.isfinite(array).all():
        raise ValueError(f"the {name} hold NaN or infinity, first at example {np.argwhere(~np.isfinite(array))[0, 0]}")
    return np.array(array, dtype=np.float64, order="C")


def _require_distinct(rows: Floats) -> None:
    """Names the two commonest causes of dependence."""
    seen: dict[int, int] = {}
    for number, row in enumerate(rows):
        if not row.any():
            raise ValueError(f"{_NEEDED}, but input {number} is zero")
        first = seen.setdefault(hash(row.tobytes()), number)
        if first != number and np.array_equal(rows[first], row):
            raise ValueError(f"{_NEEDED}, but inputs {first} and {number} are equal")


def _largest(matrix: Floats, axis: int) -> Floats:
    largest = np.abs(matrix).max(axis=axis, keepdims=True)
    return np.where(largest > 0, largest, 1)
