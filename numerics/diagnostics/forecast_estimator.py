"""The forecast's estimator: the mean fall in loss over a few stratified rollouts, less their first-order noise.

To first order in η, k steps lower the loss by kη⟨g, ḡ⟩, where ḡ is the mean gradient at θ of the examples that they
drew. Its expectation, kη‖g‖², is known exactly, so the difference is a control variate. A `Design` says which examples
each rollout steps on and is evaluated on, and a `Descent` runs it. Nothing here sees a model.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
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
    found = _Round(descent, design, lr)
    rate = lr * ratio(*found.squared_gradient_and_loss())
    return {k: _gain(np.sum(groups, axis=0), k * rate) for k, groups in found.groups.items()}


def forecast_with_errors(
    descent: Descent, draw: Callable[..., Design], steps: tuple[int, ...], lr: float, most_rounds: int
) -> dict[int, Estimate]:
    """As `forecast_gains` for one checkpoint, with standard errors. A horizon gets rounds until its sign is clear.

    `draw` gives the design of a round from its horizons and its `number`.
    """
    groups, estimates = defaultdict[int, list[Floats]](list), {}
    for number in range(most_rounds):
        design = draw(steps, number=number)
        found = _Round(descent, design, lr, _JACKKNIFE_GROUPS)
        if number == 0:
            (squared, loss), variance = found.squared_gradient_and_loss(), found.gradient_variance
        for trial in design.trials:
            for k in trial.steps:
                groups[k] += found.groups[k]
                pooled, expected = np.array(groups[k]), k * lr * ratio(squared, loss)
                gain = _gain(pooled.sum(axis=0), expected).item()
                stderr = _jackknife(pooled, expected) * _missed(pooled, squared, variance)
                if len(trial.batches) == 1:
                    # All the rollouts share one sample of examples. Their falls are taken to vary by twice the mean.
                    stderr = math.hypot(stderr, 2 * gain * math.sqrt(1 / found.evaluated - 1 / found.examples))
                estimates[k] = Estimate(gain, stderr, (number + 1) * math.prod(trial.batches.shape[:2]))
        if not (steps := tuple(k for k in steps if abs(estimates[k].gain) < _SURE_SIGN * estimates[k].stderr)):
            break
    return estimates


class _Sums(NamedTuple):
    """Of the losses and the gradients of some examples, for each checkpoint."""

    loss: Any = 0
    gradient: Any = 0

    def plus(self, more: "_Sums") -> "_Sums":
        return _Sums(self.loss + more.loss, self.gradient + more.gradient)


class _Round:
    """Runs a design. Each evaluated example passes through the model once for its gradient, whatever the trials.

    Rollouts are grouped, and the evaluated examples cut, into at least `pieces` where there are as many.
    """

    def __init__(self, descent: Descent, design: Design, lr: float, pieces: int = 1) -> None:
        self._descent, self._rest, self._lr = descent, design.rest, lr
        self.groups = defaultdict[int, list[Floats]](list)
        """For each horizon, what is kept of each group of rollouts, as (5, checkpoints)."""
        slices, self._total, parts, squares = design.slices, _Sums(), [_Sums()] * len(design.trials), []
        for end, rows in enumerate(slices, start=1):
            cuts = min(math.ceil(pieces / len(slices)), len(rows)) if lr else 1
            for piece in (rows[offset::cuts] for offset in range(cuts)):
                sums = self._sums(piece)
                self._total, *parts = (each.plus(sums) for each in (self._total, *parts))
                squares.append(_inner(sums.gradient, sums.gradient) / len(piece))
            for index, (steps, batches) in enumerate(design.trials):
                span = len(slices) // len(batches)
                if end % span == 0:
                    evaluated, groups = np.concatenate(slices[end - span : end]), math.ceil(pieces / len(batches))
                    self._run(batches[end // span - 1], steps, evaluated, parts[index], groups)
                    parts[index] = _Sums()
        self.evaluated = sum(map(len, slices))
        self.examples = self.evaluated + len(design.rest)
        spread = sum(squares) - _inner(self._total.gradient, self._total.gradient) / self.evaluated
        self.gradient_variance = ratio(spread, len(squares) - 1)
        """E‖g_i − g‖², from how the gradient varies between the pieces; 0 if there was one."""

    def squared_gradient_and_loss(self) -> tuple[Floats, Floats]:
        """‖g‖² and L on all the data."""
        loss, gradient = self._total.plus(self._sums(self._rest)) if len(self._rest) else self._total
        gradient = gradient / self.examples
        return _inner(gradient, gradient), loss / self.examples

    def _sums(self, rows: Rows) -> _Sums:
        return _Sums(*(mean * len(rows) for mean in self._descent.gradient(rows)))

    def _run(self, batches: Rows, steps: tuple[int, ...], rows: Rows, sums: _Sums, groups: int) -> None:
        """Run the rollouts that are evaluated on these rows, whose `sums` are given, and keep them in groups."""
        falls = self._descent.falls(batches, steps, rows) * len(rows)
        for members in np.array_split(np.arange(len(batches)), min(groups, len(batches))):
            drawn = self._drawn_gradients(batches[members], steps)
            for k, fall in zip(steps, falls.take(members, axis=1).mean(axis=1).T, strict=True):
                mean = next(drawn) if self._lr else np.zeros_like(sums.gradient)
                shared = np.array([sums.loss, fall, k * self._lr * _inner(sums.gradient, mean)])
                draws = np.full_like(fall, batches[members, :k].size)
                self.groups[k].append(np.vstack([len(members) / len(batches) * shared, _inner(mean, mean), draws]))

    def _drawn_gradients(self, batches: Rows, steps: Sequence[int]) -> Iterator[Array]:
        """ḡ at each horizon, with each draw passed through the model once."""
        total: Any = 0
        for begin, end in pairwise((0, *steps)):
            total = total + self._descent.gradient(batches[:, begin:end].ravel())[1] * (end - begin)
            yield total / end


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


def _missed(groups: Floats, squared_gradient: Floats, gradient_variance: Floats) -> float:
    """A factor on the standard error, for rollouts that found ‖ḡ‖² smaller than its expectation.

    A trained model's large gradients come from a few examples. Rollouts that drew none of those agree with one another
    and are all wrong, about a second-order term that grows as ‖ḡ‖² does. That term is about four of their standard
    errors, so each multiple of it that is missing adds 4/1.96 to the factor.
    """
    expected = squared_gradient + gradient_variance / groups[:, _DRAWS]
    return 1 + 2 * max(0.0, ratio(expected.mean(), groups[:, _DRAWN_SQUARE].mean()).item() - 1)


def _inner(first: Array, second: Array) -> Floats:
    return (first * second).sum(axis=1, dtype=np.float64)
