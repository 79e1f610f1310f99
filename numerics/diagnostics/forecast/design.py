"""Which examples each of the forecast's rollouts steps on, and which it is judged on. Nothing here sees a model."""

from collections.abc import Sequence
from itertools import groupby
from math import lcm
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...generators import Rows
from ...perceptrons import ExampleTable

TINY_PARAMETERS = 2000
LEAST_PART = 256
"""The fewest examples that a rollout is judged on."""


class RolloutBudget(NamedTuple):
    """What the forecast spends. These numbers set its cost, and appear in no formula."""

    rollouts: int
    least_rollouts: int
    steps: int
    """A horizon gets fewer rollouts, down to the least, if they would take more steps than this in all."""
    judged: int
    """The most examples that the loss after a rollout is taken on."""
    shared_out: bool
    """Whether each rollout gets its own part of those."""

    def rollouts_for(self, steps: int) -> int:
        return _largest_divisor(self.rollouts, max(self.steps // steps, self.least_rollouts))


TINY = RolloutBudget(rollouts=72, least_rollouts=24, steps=240, judged=16_384, shared_out=False)
COMPILED = RolloutBudget(rollouts=12, least_rollouts=12, steps=0, judged=4096, shared_out=True)
GENERAL = RolloutBudget(rollouts=12, least_rollouts=2, steps=40, judged=2560, shared_out=True)


def usual_budget(parameters: int, *, compiled: bool) -> RolloutBudget:
    return TINY if parameters <= TINY_PARAMETERS else COMPILED if compiled else GENERAL


class RolloutGroup(NamedTuple):
    """Rollouts that share their horizons."""

    steps: tuple[int, ...]
    batches: Rows
    """(parts, rollouts judged on each part, steps, batch size)"""


class Design(NamedTuple):
    trials: list[RolloutGroup]
    slices: list[Rows]
    """The judged examples, cut so that each trial's parts are equally many neighbouring slices."""
    rest: Rows
    """The other examples, which count towards the gradient alone."""


def sort_key(values: NDArray[Any]) -> NDArray[np.float64]:
    """One number for each row, equal for equal rows: a fixed projection."""
    rows = values.reshape(len(values), -1)
    return (rows @ np.cos(np.arange(rows.shape[1]), dtype=np.result_type(rows, np.float32))).astype(np.float64)


def design(
    order: Rows, steps: Sequence[int], batch_size: int, budget: RolloutBudget, seed: int, number: int = 0
) -> Design:
    """`order` lists the examples with similar ones side by side, so that evenly spaced ones stand for them all.

    Designs of different `number` are independent.
    """
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
    size = min(len(order), budget.judged)
    judged = (np.arange(size) * len(order) + random.integers(len(order))) // size
    trials = []
    for count, horizons in groupby(steps, budget.rollouts_for):
        own, parts = tuple(horizons), _largest_divisor(count, size // LEAST_PART if budget.shared_out else 1)
        draws = order[latin_hypercube(random, count, own[-1] * batch_size, len(order))]
        trials.append(RolloutGroup(own, draws.reshape(parts, -1, own[-1], batch_size)))
    count = lcm(*(len(trial.batches) for trial in trials))
    slices = [np.sort(order[judged[offset::count]]) for offset in range(count)]
    return Design(trials, slices, np.sort(np.delete(order, judged)))


def latin_hypercube(random: np.random.Generator, rollouts: int, draws: int, size: int) -> Rows:
    """(rollouts, draws) positions below `size`.

    Each rollout's draws are uniform and independent, as SGD's are. But each draw, across the rollouts, falls once in
    each of as many equal strata, so that the noise of the strata cancels in the mean.
    """
    strata = random.permuted(np.tile(np.arange(rollouts), (draws, 1)), axis=1).T
    return (strata * size + random.integers(size, size=strata.shape)) // rollouts


def _largest_divisor(number: int, most: int) -> int:
    return max(each for each in range(1, max(min(number, most), 1) + 1) if number % each == 0)


def sorted_examples(loss: str, table: ExampleTable, picks: Rows) -> Rows:
    """The examples, which are rows of the table, by label and then by input."""
    labels = table.targets.argmax(axis=1) if loss == "cross_entropy" else sort_key(table.targets)
    return picks[np.lexsort((sort_key(table.inputs)[picks], labels[picks]))]
