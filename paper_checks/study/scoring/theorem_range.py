"""Readiness's accuracy by α = ηβ/R, the rollout's step over the largest that the paper's bound allows."""

import numpy as np

from trainability.numerics.intervals import mean_of_known
from trainability.numerics.quantities import Columns, Floats

from .paper import READINESS
from .ranking import PairCounts, count_pairs

ALPHA = "relative_lr"


def accuracy_between(cells: Columns, k: int, low: float, high: float) -> tuple[Floats, Floats]:
    """For each run, the accuracy on the pairs whose larger α lies in [low, high), and the number of those pairs.

    The columns have the axes (run, task, checkpoint). A checkpoint whose α is unknown is in no pair.
    """

    def both_below(limit: float) -> PairCounts:
        return count_pairs(cells[READINESS], np.where(cells[ALPHA] < limit, cells[f"gain_{k}"], np.nan))

    counts = PairCounts(*np.subtract(both_below(high), both_below(low)))
    return mean_of_known(counts.accuracy(), axis=1), counts.pairs.sum(axis=1)
