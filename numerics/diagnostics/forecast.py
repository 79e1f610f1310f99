"""The forecast of any torch module's k-step gain, from a few rollouts that are arranged to have little noise."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from ..arguments import horizons, non_negative, whole_number
from ..engine.from_torch import as_engine_input, refusal
from ..perceptrons import Array
from ..problem.inspection import open_problem
from ..problem.losses import LossLike
from ..problem.problem import Problem
from ..problem.tensors import flattened, tensors
from ..quantities import SCOPE_OF_READINESS, Floats
from ..result import Result, fallback_remarks, frame, gains_figure, with_error
from ..routes import Route
from ..seeds import Rows
from ..torch_compat import interruptible
from ..training.loop import require_draws_fit
from ..training.optimizers import DEFAULT_LR, UpdateRule
from .forecast_estimator import TINY, Descent, Estimate, design, forecast_with_errors, sort_key, usual_budget
from .k_step_gain import EPSILON, TOLERANCE, UNRESOLVED, in_float64, measure_gains, rollout_losses, spoilt_gains
from .readiness import checked_batch_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

MOST_ROUNDS = 8
_MOST_LIGHT_BYTES = 2**23
"""A model with few parameters is not cheap to run if its activations are larger than this, as a convolution's are."""
_MOST_ENGINE_BYTES = 2**27
"""On the engine, the forecast holds every example's activations at once."""
_MOST_ROUNDING = 0.1
"""A larger relative error from float32 is never just added to the standard error."""
_NOT_MEASURED = Estimate(math.nan, math.nan, 0)


class Forecast(Result, dict[int, float]):
    """The gain for each number of steps: −inf where descent diverges, and NaN where `notes` says why.

    `stderr[k]` is its standard error, so that ±1.96 of it is a 95% interval, and `rollouts[k]` how many were run.
    `route` says how they were run.
    """

    def __init__(self, estimates: Mapping[int, Estimate], route: Route, notes: tuple[str, ...] = ()) -> None:
        super().__init__({k: each.gain for k, each in estimates.items()})
        self.stderr = {k: each.stderr for k, each in estimates.items()}
        self.rollouts = {k: each.rollouts for k, each in estimates.items()}
        self.route, self.notes = route, notes

    def to_dict(self) -> dict[str, float]:
        """The gains, for a logger."""
        return {f"forecast_{steps}": gain for steps, gain in self.items()}

    def remarks(self, steps: int) -> tuple[str, ...]:
        """What a reader should know of the gain after so many `steps`."""
        if self[steps] == -math.inf:
            return ("descent diverges",)
        return ("the sign is in doubt",) if abs(self[steps]) < 1.96 * self.stderr[steps] else ()

    def to_frame(self) -> "DataFrame":
        """A row for each number of steps."""
        rows = {k: (gain, self.stderr[k], self.rollouts[k], "; ".join(self.remarks(k))) for k, gain in self.items()}
        return frame(rows, "steps", ["gain", "stderr", "rollouts", "remarks"])

    def plot(self) -> "Figure":
        """The gains against the steps, with 95% intervals."""
        return gains_figure(self, self.stderr)

    def _headline(self) -> list[str]:
        return ["Gain after k steps, ± its standard error"]

    def _rows(self) -> list[str]:
        shown = {
            k: "not measured" if math.isnan(gain) else with_error(gain, self.stderr[k]) for k, gain in self.items()
        }
        return ["; ".join([f"k = {k}: {shown[k]}", *self.remarks(k)]) for k in self]

    def _remarks(self) -> list[str]:
        return [*self.notes, *fallback_remarks(self.route), SCOPE_OF_READINESS]


@interruptible
def forecast(
    model: nn.Module,
    data: Any,
    loss: LossLike,
    steps: int | Iterable[int] = (1, 10, 100),
    lr: float = DEFAULT_LR,
    batch_size: int | None = 4,
    *,
    rollouts: int | None = None,
    train: bool = False,
    seed: int = 0,
) -> Forecast:
    """Estimate what `k_step_gain` would measure for plain SGD, at the price of a few passes over the data.

    It runs a few rollouts, fewer for a large model or for many steps, and up to 8 times as many where the sign of the
    gain is in doubt. The result `f` has the gain `f[k]` and its standard error `f.stderr[k]`. The method is ours.

    It usually misses what few rollouts meet, such as a rare divergence, and so does its standard error. Full-batch
    descent, batch statistics and a loss that is not a mean get no shortcut, and cost several times as much.

    Args:
        model: Any torch module. It is left as it was.
        data: A pair (inputs, labels), a dict with labels, a Dataset or a DataLoader.
        loss: The name of a loss, or a function of outputs and labels, as for `readiness`.
        steps: The numbers of steps k.
        lr: SGD's step size.
        batch_size: SGD's mini-batch, drawn with replacement; None for full-batch descent.
        rollouts: Run exactly this many for each k. More give a smaller standard error.
        train: Whether to run the model in train mode.
        seed: Of the batches, and of any randomness in the model and the data.

    >>> model = nn.Linear(1, 1, bias=False).double()
    >>> _ = nn.init.zeros_(model.weight)
    >>> round(forecast(model, (torch.ones(1, 1), torch.ones(1)), "mse", steps=2, lr=0.25)[2], 6)
    0.9375
    """
    counts, batch_size, lr = horizons(steps), checked_batch_size(batch_size), non_negative("lr", lr)
    rollouts = None if rollouts is None else whole_number("rollouts", rollouts, most=10**6)
    with open_problem(model, data, loss, train=train, seed=seed) as problem:
        return forecast_problem(problem, counts, lr, batch_size, seed, rollouts)


@np.errstate(all="ignore")
def forecast_problem(
    problem: Problem,
    steps: tuple[int, ...],
    lr: float,
    batch_size: int | None,
    seed: int,
    rollouts: int | None = None,
    most_rounds: int = MOST_ROUNDS,
) -> Forecast:
    """`forecast` on a problem that is already open."""
    require_draws_fit(steps[-1] * ((rollouts or TINY.least_rollouts) * batch_size if batch_size else 1))
    rule = UpdateRule(problem.model, None, lr, zero_unused=True)
    if batch_size is None:
        # With no noise from batches to remove, descent itself is the answer.
        gains = measure_gains(problem, rule, steps, None, rollouts or 4, seed)
        exact = {k: Estimate(each.mean, each.stderr, len(each.values)) for k, each in gains.items()}
        return Forecast(exact, gains.route, gains.notes)

    # The rollouts depend on whether the engine could run them, not on whether it does, so that the routes agree.
    activations = problem.size * problem.traits.example_bytes
    given = as_engine_input(problem) if activations <= _MOST_ENGINE_BYTES else "its activations take over 128 MB"
    compiled, order = not isinstance(given, str), _sorted_examples(problem)
    light = compiled or min(problem.size, TINY.evaluated) * problem.traits.example_bytes <= _MOST_LIGHT_BYTES
    budget = usual_budget(problem.model.size, compiled=compiled, light=light)
    budget = budget.with_exactly(rollouts) if rollouts else budget
    budget = budget._replace(shared_out=budget.shared_out and not problem.coupling)
    # Hooks may change a batch's gradient, and with it the first-order gain.
    variate_lr = 0 if problem.coupling else rule.plain_lr or 0
    draw = partial(design, order, batch_size=batch_size, budget=budget, seed=seed)

    def estimates(descent: Descent, steps: tuple[int, ...]) -> dict[int, Estimate]:
        found = forecast_with_errors(descent, draw, steps, variate_lr, 1 if rollouts else most_rounds)
        # All the rollouts share what rounding may leave in a gain that is not measured again.
        spacing = EPSILON * (problem.model.dtype == torch.float32)
        return {k: _widened(each, min(k * spacing, abs(each.gain) * TOLERANCE / 2)) for k, each in found.items()}

    reason = given if isinstance(given, str) else refusal(activations)
    if not (isinstance(given, str) or reason):
        from ..engine.jobs import EngineDescent  # numba is slow to import.

        on_engine = EngineDescent(*given, lr)
        if on_engine.is_finite.all():  # Otherwise torch names the cause.
            return Forecast(estimates(on_engine, steps), Route("engine"))

    descent = _TorchDescent(problem, rule, seed)
    found = {} if problem.signed else estimates(descent, steps)
    route = Route(descent.route.name, descent.route.reason or (reason if problem.traits.perceptron else ""))
    if problem.signed:
        return Forecast(dict.fromkeys(steps, _NOT_MEASURED), route, (problem.signed,))
    sizes, spoilt = {k: float(np.fmax(abs(each.gain), each.stderr)) for k, each in found.items()}, []
    for k, error in spoilt_gains(problem, rule, problem.sample(batch_size, seed), sizes).items():
        # Float64 costs more than the whole forecast, and gains little where the rollouts' own error is the larger.
        if error <= _MOST_ROUNDING and error * sizes[k] <= found[k].stderr:
            found[k] = _widened(found[k], error * sizes[k])
        else:
            spoilt.append(k)
    precise = in_float64(
        problem, rule, tuple(spoilt), lambda problem, rule, steps: estimates(_TorchDescent(problem, rule, seed), steps)
    )
    found |= {k: each or _NOT_MEASURED for k, each in precise.items()}
    return Forecast(found, route, (UNRESOLVED,) if None in precise.values() else ())


def _widened(estimate: Estimate, error: float) -> Estimate:
    return estimate._replace(stderr=math.hypot(estimate.stderr, error))


def _sorted_examples(problem: Problem) -> Rows:
    """The examples by label, and then by input."""
    custom = problem.objective.custom
    if custom or not problem.examples.stacked:
        problem.survey()
    if not problem.examples.stacked:
        return np.arange(problem.size)
    keys = []
    for inputs, labels in problem.batches():
        # Checking the labels settles whether they weigh alike.
        parts = inputs, labels if custom else problem.checked_labels(labels)
        keys.append([sort_key(tensors(part)[0].detach().cpu().float().numpy()) for part in parts])
    return np.lexsort(np.concatenate(keys, axis=1))


class _TorchDescent:
    """One checkpoint's `Descent` through torch. `route` is that of its latest rollouts."""

    def __init__(self, problem: Problem, rule: UpdateRule, seed: int) -> None:
        self._problem, self._rule, self._seed, self.route = problem, rule, seed, Route("loop")

    def gradient(self, rows: Rows) -> tuple[Floats, Array]:
        problem = self._problem
        loss, gradient = problem.loss_and_gradient(problem.model.weights, map(problem.take, problem.chunks(rows=rows)))
        problem.settle_sign(loss)
        return np.array([loss]), flattened(gradient).cpu().numpy()[None]

    def falls(self, batches: Rows, steps: Sequence[int], rows: Rows) -> Floats:
        initial, finals, self.route = rollout_losses(self._problem, self._rule, batches, tuple(steps), self._seed, rows)
        return (initial - finals)[None]
