"""Which pairs of checkpoints a score takes. Each rule compares signed values with a target that is better if higher."""

from collections.abc import Callable

import numpy as np

from trainability.numerics.intervals import Interval, jackknife_interval, mean_of_known
from trainability.numerics.quantities import Floats

from .ranking import accuracy_interval, count_pairs

JACKKNIFE_GROUPS = 20
Rule = Callable[[Floats, Floats], Interval]
"""From arrays with the axes (run, task, checkpoint), after a first axis of remedies for the `across` rules."""


def within_tasks(values: Floats, targets: Floats) -> Interval:
    return accuracy_interval(mean_of_known(count_pairs(values, targets).accuracy(), axis=1))


def without_ties(values: Floats, targets: Floats) -> Interval:
    return accuracy_interval(mean_of_known(count_pairs(values, targets).accuracy_without_ties(), axis=1))


def of_task_means(values: Floats, targets: Floats) -> Interval:
    return accuracy_interval(count_pairs(mean_of_known(values, axis=1), mean_of_known(targets, axis=1)).accuracy())


def across_remedies(values: Floats, targets: Floats) -> Interval:
    accuracy = count_pairs(np.moveaxis(values, 0, -1), np.moveaxis(targets, 0, -1)).accuracy()
    return accuracy_interval(mean_of_known(accuracy, axis=(1, 2)))


def across_runs(values: Floats, targets: Floats) -> Interval:
    """Each run has held-out tasks of its own, so only means over tasks compare. Pairs share runs: hence a jackknife."""
    values, targets = mean_of_known(values, axis=2).T, mean_of_known(targets, axis=2).T
    ages, runs, _ = targets.shape

    def accuracy(kept: np.ndarray) -> float:
        if not len(kept):
            return np.nan
        counts = count_pairs(values[:, kept].reshape(ages, -1), targets[:, kept].reshape(ages, -1))
        return float(mean_of_known(counts.accuracy()))

    everyone = np.arange(runs)
    groups = np.array_split(everyone, min(runs, JACKKNIFE_GROUPS))
    left_out = [accuracy(np.delete(everyone, group)) for group in groups]
    return jackknife_interval(accuracy(everyone), left_out, runs).within(0, 1)
