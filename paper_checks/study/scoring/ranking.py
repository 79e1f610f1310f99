"""Pairwise ranking accuracy: how often a diagnostic orders two checkpoints as their gains do."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trainability.numerics.diagnostics.table import DIAGNOSTICS
from trainability.numerics.intervals import Interval, mean_of_known, t_interval
from trainability.numerics.measuring.outcome import OUTCOMES, REPEATS
from trainability.numerics.quantities import Floats

Scores = dict[str, dict[int, Interval]]
"""An interval for each diagnostic and horizon."""
_OF_OUTCOMES = {*OUTCOMES, *REPEATS.values()}


class PairCounts(NamedTuple):
    """Of the pairs whose gains differ, how many a diagnostic orders rightly and how many wrongly."""

    pairs: Floats
    right: Floats
    wrong: Floats

    def accuracy(self) -> Floats:
        """A right pair scores 1, a tie ½ and a wrong pair 0. NaN where no gains differ."""
        with np.errstate(invalid="ignore"):
            return (self.pairs + self.right - self.wrong) / (2 * self.pairs)

    def accuracy_without_ties(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.right / (self.right + self.wrong)


def count_pairs(values: Floats, gains: Floats) -> PairCounts:
    """Compare all pairs along the last axis.

    A pair with an unknown gain is left out. A pair with an unknown value is a tie, so that a diagnostic gains
    nothing by abstaining; but a diagnostic with no value at all gets no score.

    >>> float(count_pairs(np.array([1.0, 1.0, 2.0]), np.array([0.1, 0.2, 0.3])).accuracy())
    0.8333333333333334
    """
    from .pair_kernel import count_pairs_in_rows

    shape = gains.shape[:-1]
    if np.isnan(values).all():
        return PairCounts(*np.zeros((3, *shape)))
    # Always fresh, writable rows, so that one compiled version serves every caller.
    rows = [np.array(each, dtype=np.float64, order="C").reshape(-1, gains.shape[-1]) for each in (values, gains)]
    counts = np.empty((3, len(rows[0])))
    count_pairs_in_rows(rows[0], rows[1], counts)
    return PairCounts(*counts.reshape(3, *shape))


def diagnostic_columns(columns: Mapping[str, object], steps: Sequence[int]) -> dict[str, dict[int, str]]:
    """The column that each diagnostic uses at each horizon. Columns NAME_k, one for every k, are the diagnostic NAME.

    The gains and the outcomes are targets, and so are not among them.

    >>> diagnostic_columns(dict.fromkeys(["gain_1", "gain_9", "loss", "forecast_1", "forecast_9"]), [1, 9])
    {'loss': {1: 'loss', 9: 'loss'}, 'forecast': {1: 'forecast_1', 9: 'forecast_9'}}
    """
    found = {}
    for column in columns:
        stem, _, suffix = column.rpartition("_")
        by_horizon = {k: f"{stem}_{k}" for k in steps}
        if column in _OF_OUTCOMES or any(column == f"gain_{k}" or column.startswith(f"gain_{k}_") for k in steps):
            continue
        if suffix.isdecimal() and column in by_horizon.values() and set(by_horizon.values()) <= set(columns):
            found[stem] = by_horizon
        else:
            found[column] = dict.fromkeys(steps, column)
    return found


def predictions(columns: Mapping[str, Floats], steps: Sequence[int]) -> Iterator[tuple[str, int, Floats]]:
    """Each diagnostic's name, horizon and values, signed so that a higher value predicts a higher gain."""
    for name, by_horizon in diagnostic_columns(columns, steps).items():
        for k, column in by_horizon.items():
            yield name, k, columns[column] * (DIAGNOSTICS[name].sign if name in DIAGNOSTICS else 1)


def run_accuracies(
    diagnostics: Mapping[str, Floats], gains: Mapping[str, Floats], steps: Sequence[int]
) -> dict[str, dict[int, Floats]]:
    """Each run's accuracy, averaged over its tasks, from columns with the axes (run, task, checkpoint)."""
    accuracies: dict[str, dict[int, Floats]] = {}
    for name, k, values in predictions(diagnostics, steps):
        accuracies.setdefault(name, {})[k] = mean_of_known(count_pairs(values, gains[f"gain_{k}"]).accuracy(), axis=1)
    return accuracies


def accuracy_interval(by_run: Floats) -> Interval:
    return t_interval(by_run).within(0, 1)


def scores(accuracies: Mapping[str, Mapping[int, Floats]]) -> Scores:
    return {name: {k: accuracy_interval(runs) for k, runs in row.items()} for name, row in accuracies.items()}
