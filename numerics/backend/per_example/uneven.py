"""E‖ĝ‖² where examples differ in mass, as sentences do by their numbers of tokens.

Example i has the mass t_i, and G_i is t_i times the gradient of its loss. A batch of m has ĝ = ΣG_i/T with T = Σt_i, or
0 if T = 0. Since 1/T² = ∫ s·e^(−sT) ds, with φ = mean e^(−st) over the n examples,

    E‖ĝ‖² = Σ_i a_i‖G_i‖² + Σ_ij b_ij⟨G_i, G_j⟩,
    a_i = (m/n) ∫ s·e^(−st_i)·φ^(m−1) ds,    b_ij = (m(m − 1)/n²) ∫ s·e^(−s(t_i + t_j))·φ^(m−2) ds.

To within rounding, b = CCᵀ for a C of a few columns, so the double sum is that of a few weighted sums of gradients.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from ...random_numbers.batches import Rows
from ..model.functional import Weights
from ..tensors import squared_norm, tensors, widen
from .factors import Factor
from .recordings import SAFE_SQUARES

STEP = 0.25
"""In log s. The integrands are analytic for |Im log s| < π/2, so the trapezoid rule's error is e^(−π²/STEP)."""
MOST_GRAM_EXAMPLES = 32
"""So few examples' inner products cost less than the weighted sums."""


def coefficients(masses: NDArray[np.float64], m: int, precision: float) -> tuple[NDArray[np.float64], ...]:
    """a and C. What C leaves out of b is at most `precision` times the result.

    >>> a, c = coefficients(np.array([2.0, 2.0]), 2, 1e-12)
    >>> a.round(12).tolist(), (c @ c.T)[0].round(12).tolist()
    ([0.0625, 0.0625], [0.03125, 0.03125])
    """
    t, index, counts = np.unique(masses, return_inverse=True, return_counts=True)
    n = len(masses)
    s = np.exp(np.arange(np.log(1e-9 / (m * t[-1])), np.log(50 / t[t > 0][0]), STEP))
    log_phi = np.log1p(np.maximum(counts @ np.expm1(-np.outer(t, s)) / n, 2**-53 - 1))
    # An example of no mass has no gradient, and its integrals would diverge.
    decay, measure = np.exp(-np.outer(t, s)) * (t > 0)[:, None], STEP * s**2
    a = m / n * decay @ (measure * np.exp((m - 1) * log_phi))
    root = decay * np.sqrt(m * (m - 1) / n**2 * measure * np.exp(max(m - 2, 0) * log_phi))
    # Scaled so, each squared singular value bounds its share of the result.
    _, sizes, directions = np.linalg.svd(root[t > 0] * np.sqrt(counts[t > 0] / a[t > 0])[:, None], full_matrices=False)
    return a[index], (root @ directions[sizes**2 > precision].T)[index]


class UnevenMoment:
    """Takes the examples' gradients, one weight and one chunk at a time."""

    def __init__(self, masses: NDArray[np.float64], batch_size: int, weights: Weights) -> None:
        precision = 1e-13 if next(iter(weights.values())).dtype == torch.float64 else 1e-6
        self._a, self._c = map(torch.from_numpy, coefficients(masses, batch_size, precision))
        self._settled = 0.0
        self._sums: dict[str, list[torch.Tensor]] = {}

    def add(self, name: str, factor: Factor, rows: Rows) -> None:
        a, c = self._a[rows], self._c[rows]
        if len(rows) == len(self._a) <= MOST_GRAM_EXAMPLES:
            self._settled += float((_gram(factor, len(rows)) * (a.diag() + c @ c.T)).sum())
            return
        self._settled += _squares(factor.scaled((a / self._a.max()).sqrt())) * float(self._a.max())
        for column, scales in enumerate(c.T):
            total, sums = factor.scaled(scales).total(), self._sums.setdefault(name, [])
            sums[column : column + 1] = [sums[column].add_(total) if column < len(sums) else total]

    def value(self) -> float:
        return self._settled + squared_norm(self._sums)


def _squares(factor: Factor) -> float:
    squares = float(factor.squares())
    return squares if SAFE_SQUARES[0] < squares < SAFE_SQUARES[1] else float(factor.widened().squares())


def _gram(factor: Factor, examples: int, *, wide: bool = False) -> torch.Tensor:
    upper = next(part for part in tensors(factor) if part.is_floating_point()).new_zeros(examples, examples)
    factor.add_gram(upper)
    if wide or SAFE_SQUARES[0] < upper.trace() < SAFE_SQUARES[1]:
        return widen(upper.triu() + upper.triu(1).T).cpu()
    return _gram(factor.widened(), examples, wide=True)
