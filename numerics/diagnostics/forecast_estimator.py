"""The forecast's estimator: the mean fall in loss over a few stratified rollouts, less their first-order noise.

Three things cancel most of the noise. The rollouts together draw evenly from the examples, sorted by label and input.
Each rollout's loss is taken on its own part of a sample, so that all of them cost one pass. And to first order in η,
k steps lower the loss by kη⟨g, ḡ⟩, where ḡ is the mean gradient at θ of the examples that they drew. Its expectation,
kη‖g‖², is known exactly, so the difference is a control variate. Its weight depends on the draws, which leaves a bias.

The claims `forecast-one-step` and `forecast-control-variate` say what is proved. Nothing bounds the error beyond one
step, across a ReLU's kink, or where the rollouts are evaluated on different parts.

A `Design` says which examples each rollout steps on and is evaluated on, and a `Descent` runs it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..intervals import t_margin
from ..perceptrons import Array, ExampleTable
from ..quantities import Floats, ratio
from ..seeds import Rows

TINY_PARAMETERS = 2000
_LEAST_PART = 256
"""The fewest examples that a rollout is evaluated on."""
_SURE_SIGN = 3
"""Standard errors from zero. More than 1.96, as stopping at the first lucky round would spoil the interval."""
_JACKKNIFE_GROUPS = 12

_LOSS, _FALL, _LINEAR, _DRAWN_SQUARE, _DRAWS = range(5)
"""What is kept of a group of rollouts at a horizon. The loss, its fall and that fall to first order are sums over the
group's share of the evaluated examples. Then come ‖ḡ‖² and the number of examples in ḡ."""


class RolloutBudget(NamedTuple):
    """What a round of the forecast spends. These numbers set its cost, and appear in no formula."""

    rollouts: int
    least_rollouts: int
    steps: int
    """A horizon gets fewer rollouts, down to the least, if they would take more steps than this in all."""
    evaluated: int
    """The most examples that the loss after a rollout is taken on."""
    shared_out: bool
    """Whether each rollout gets its own part of those."""

    def rollouts_for(self, steps: int) -> int:
        return _largest_divisor(self.rollouts, max(self.steps // steps, self.least_rollouts))

    def with_exactly(self, rollouts: int) -> "RolloutBudget":
        return RolloutBudget(rollouts, rollouts, 0, max(self.evaluated, rollouts * _LEAST_PART), self.shared_out)


TINY = RolloutBudget(rollouts=72, least_rollouts=24, steps=240, evaluated=16_384, shared_out=False)
COMPILED = RolloutBudget(rollouts=12, least_rollouts=12, steps=0, evaluated=4096, shared_out=True)
GENERAL = RolloutBudget(rollouts=12, least_rollouts=2, steps=40, evaluated=2560, shared_out=True)


def usual_budget(parameters: int, *, compiled: bool, light: bool = True) -> RolloutBudget:
    """For a model that the engine can run or not, and whose activations are `light` or not."""
    return TINY if light and parameters <= TINY_PARAMETERS else COMPILED if compiled else GENERAL


class RolloutGroup(NamedTuple):
    """Rollouts that share their horizons."""

    steps: tuple[int, ...]
    batches: Rows
    """(parts, rollouts evaluated on each part, steps, batch size)"""


class Design(NamedTuple):
    trials: list[RolloutGroup]
    slices: list[Rows]
    """The evaluated examples, cut so that each trial's parts are equally many neighbouring slices."""
    rest: Rows
    """The other examples, which count towards the gradient alone."""


class Descent(Protocol):
    """Some checkpoints on one task. Rows may repeat."""

    def gradient(self, rows: Rows) -> tuple[Floats, Array]:
        """The mean loss on these rows, as (checkpoints,), and its gradient, as (checkpoints, parameters)."""

    def falls(self, batches: Rows, steps: Sequence[int], rows: Rows) -> Floats:
        """How far each rollout lowers the loss on these rows, as (checkpoints, rollouts, horizons)."""


class Estimate(NamedTuple):
    gain: float
    stderr: float
    rollouts: int


def sort_key(values: Array) -> Floats:
    """One number for each row, equal for equal rows: a fixed projection."""
    rows = values.reshape(len(values), -1)
    return (rows @ np.cos(np.arange(rows.shape[1]), dtype=np.result_type(rows, np.float32))).astype(np.float64)


def sorted_examples(loss: str, table: ExampleTable, picks: Rows) -> Rows:
    """The examples, which are rows of the table, by label and then by input."""
    labels = table.targets.argmax(axis=1) if loss == "cross_entropy" else sort_key(table.targets)
    return picks[np.lexsort((sort_key(table.inputs)[picks], labels[picks]))]


def design(
    order: Rows, steps: Sequence[int], batch_size: int, budget: RolloutBudget, seed: int, number: int = 0
) -> Design:
    """Draw one round of rollouts. Rounds of different `number` are independent.

    `order` lists the examples with similar ones side by side, so that evenly spaced ones stand for them all.
    """
    random = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
    size = min(len(order), budget.evaluated)
    evaluated = (np.arange(size) * len(order) + random.integers(len(order))) // size
    trials = []
    for count, horizons in groupby(steps, budget.rollouts_for):
        own, parts = tuple(horizons), _largest_divisor(count, size // _LEAST_PART if budget.shared_out else 1)
        draws = order[latin_hypercube(random, count, own[-1] * batch_size, len(order))]
        trials.append(RolloutGroup(own, draws.reshape(parts, -1, own[-1], batch_size)))
    count = math.lcm(*(len(trial.batches) for trial in trials))
    slices = [np.sort(order[evaluated[offset::count]]) for offset in range(count)]
    return Design(trials, slices, np.sort(np.delete(order, evaluated)))


def latin_hypercube(random: np.random.Generator, rollouts: int, draws: int, size: int) -> Rows:
    """(rollouts, draws) positions below `size`.

    Each rollout's draws are uniform and independent, as SGD's are. But each draw, across the rollouts, falls once in
    each of as many equal strata, so that the noise of the strata cancels in the mean.
    """
    strata = random.permuted(np.tile(np.arange(rollouts), (draws, 1)), axis=1).T
    return (strata * size + random.integers(size, size=strata.shape)) // rollouts


def _largest_divisor(number: int, most: int) -> int:
    return max((each for each in range(1, min(number, most) + 1) if number % each == 0), default=1)


def forecast_gains(descent: Descent, design: Design, lr: float) -> dict[int, Floats]:
    """For each horizon, each checkpoint's gain from one round.

    `lr` is the η of the control variate. Where a batch's gradient does not have mean g, 0 leaves the variate out.
    """
    found = _run_round(descent, design, lr, 1)
    return {k: _gain(np.sum(groups, axis=0), k * found.rate) for k, groups in found.groups.items()}


def forecast_with_errors(
    descent: Descent, draw: Callable[..., Design], steps: tuple[int, ...], lr: float, most_rounds: int
) -> dict[int, Estimate]:
    """As `forecast_gains` for one checkpoint, with standard errors. A horizon gets rounds until its sign is clear.

    `draw` gives the design of a round from its horizons and its `number`.
    """
    design, estimates = draw(steps), {}
    found, evaluated = _run_round(descent, design, lr, _JACKKNIFE_GROUPS), sum(map(len, design.slices))
    sampling = math.sqrt(1 / evaluated - 1 / (evaluated + len(design.rest)))
    for rounds in range(1, most_rounds + 1):
        for own, batches in design.trials:
            for k in own:
                groups = np.array(found.groups[k])
                gain = _gain(groups.sum(axis=0), k * found.rate).item()
                stderr = _jackknife(groups, k * found.rate) * _missed(groups, found)
                if len(batches) == 1:
                    # All the rollouts share one sample of examples. Their falls are taken to vary by twice the mean.
                    stderr = math.hypot(stderr, 2 * gain * sampling)
                estimates[k] = Estimate(gain, stderr, rounds * math.prod(batches.shape[:2]))
        steps = tuple(k for k in steps if abs(estimates[k].gain) < _SURE_SIGN * estimates[k].stderr)
        if not steps or rounds == most_rounds:
            break
        design = draw(steps, number=rounds)._replace(rest=design.rest[:0])  # The first round has found ‖g‖².
        for k, more in _run_round(descent, design, lr, _JACKKNIFE_GROUPS).groups.items():
            found.groups[k] += more
    return estimates


class _Round(NamedTuple):
    groups: dict[int, list[Floats]]
    """For each horizon, what is kept of each group of rollouts, as (5, checkpoints)."""
    rate: Floats
    """η‖g‖²/L, the first-order gain of one step."""
    squared_gradient: Floats
    gradient_variance: Floats
    """E‖g_i − g‖², from how the gradient varies between pieces of the evaluated examples; 0 if there was one."""


def _run_round(descent: Descent, design: Design, lr: float, pieces: int) -> _Round:
    """Rollouts are grouped, and the evaluated examples cut, into at least `pieces` where there are as many.

    Each evaluated example passes through the model once for its gradient, whatever the trials. So a part's sums of
    losses and of gradients are differences of running totals.
    """
    slices, groups, squares = design.slices, defaultdict(list), []
    loss: Any = 0
    gradient: Any = 0
    before = [(loss, gradient)] * len(design.trials)

    def add(rows: Rows) -> Floats:
        nonlocal loss, gradient
        mean_loss, mean = descent.gradient(rows)
        loss, gradient = loss + len(rows) * mean_loss, gradient + len(rows) * mean
        return len(rows) * _squared(mean)

    for end, rows in enumerate(slices, start=1):
        cuts = min(math.ceil(pieces / len(slices)), len(rows)) if lr else 1
        squares += [add(rows[offset::cuts]) for offset in range(cuts)]
        for index, (steps, parts) in enumerate(design.trials):
            if end % (span := len(slices) // len(parts)):
                continue
            batches, evaluated = parts[end // span - 1], np.concatenate(slices[end - span : end])
            own_loss, own_gradient = loss - before[index][0], gradient - before[index][1]
            falls, before[index] = descent.falls(batches, steps, evaluated) * len(evaluated), (loss, gradient)
            for members in np.array_split(np.arange(len(batches)), min(math.ceil(pieces / len(parts)), len(batches))):
                drawn, mean_falls = 0 * gradient, falls.take(members, axis=1).mean(axis=1).T  # `drawn` is kḡ.
                for (begin, k), fall in zip(pairwise((0, *steps)), mean_falls, strict=True):
                    if lr:
                        drawn += descent.gradient(batches[members, begin:k].ravel())[1] * (k - begin)
                    linear = lr * (own_gradient * drawn).sum(axis=1, dtype=np.float64)
                    shared = len(members) / len(batches) * np.array([own_loss, fall, linear])
                    draws = np.full_like(fall, batches[members, :k].size)
                    groups[k].append(np.vstack([shared, _squared(drawn / k), draws]))
    count = sum(map(len, slices))
    variance = ratio(sum(squares) - _squared(gradient) / count, len(squares) - 1)
    if len(design.rest):
        add(design.rest)
    count += len(design.rest)
    squared = _squared(gradient / count)
    return _Round(groups, lr * ratio(squared, loss / count), squared, variance)


def _gain(totals: Floats, expected: Floats) -> Floats:
    """The gain, from the sums over groups and the first-order gain's expectation."""
    gain = corrected(ratio(totals[_FALL], totals[_LOSS]), ratio(totals[_LINEAR], totals[_LOSS]), expected)
    return np.where(np.isfinite(totals[_FALL]), np.minimum(gain, 1), -np.inf)


def corrected(gain: Floats, linear: Floats, expected: Floats) -> Floats:
    """The gain, with the control variate trusted as far as the first-order term explains it.

    Once descent has used up the initial gradient, the correction would only add noise.
    """
    error = expected - linear
    unexplained = ratio(np.abs(linear - gain), expected + np.abs(error))
    return gain + np.clip(1 - unexplained, 0, 1) ** 2 * error


def _jackknife(groups: Floats, expected: Floats) -> float:
    """The standard error from leaving out each group in turn, widened so that 1.96 of it is a 95% interval."""
    count = len(groups)
    if count < 2:
        return math.nan
    without = _gain((groups.sum(axis=0) - groups).swapaxes(0, 1), expected)
    deviations = without - without.mean()
    # Edgeworth's expansion moves an interval's end by ¾ of skewness/√count, and a few groups show about half of it.
    skewness = ratio(abs(np.mean(deviations**3)), deviations.std() ** 3)
    return float(t_margin(np.sqrt(count - 1) * deviations.std(), count) / 1.96 * (1 + 1.5 * skewness / np.sqrt(count)))


def _missed(groups: Floats, found: _Round) -> float:
    """A factor on the standard error, for rollouts that found ‖ḡ‖² smaller than its expectation.

    A trained model's large gradients come from a few examples. Rollouts that drew none of those agree with one another
    and are all wrong, about a second-order term that grows as ‖ḡ‖² does. That term is about four of their standard
    errors, so each multiple of it that is missing adds 4/1.96 to the factor.
    """
    expected = found.squared_gradient + found.gradient_variance / groups[:, _DRAWS]
    return 1 + 2 * max(0.0, ratio(expected.mean(), groups[:, _DRAWN_SQUARE].mean()).item() - 1)


def _squared(vectors: Array) -> Floats:
    return np.square(vectors).sum(axis=1, dtype=np.float64)
