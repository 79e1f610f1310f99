"""The forecast for any torch module."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ...arguments import horizons, non_negative, silent, whole_number
from ...backend.descent.rollouts import Rollouts, rounding_error
from ...backend.legacy import survey
from ...engine.from_torch.perceptron import as_perceptron
from ...engine.from_torch.rollouts import as_examples
from ...generators import Rows
from ...problem.inspection import open_problem
from ...problem.losses import LossLike
from ...problem.problem import Problem
from ...problem.tensors import flattened, tensors
from ...quantities import Floats
from ...torch_compat import interruptible
from ...training.loop import require_draws_fit
from ...training.optimizers import DEFAULT_LR, UpdateRule
from ..k_step_gain import UNRESOLVED, in_float64, measure_gains, spoilt_gains
from ..readiness import checked_batch_size
from .design import GENERAL, LEAST_PART, TINY, RolloutBudget, design, sort_key, usual_budget
from .estimate import Descent
from .result import Forecast
from .uncertainty import MOST_ROUNDS, Estimate, forecast_with_errors

MOST_LIGHT_BYTES = 2**23
"""A model with few parameters is not cheap to run if its activations are larger than this, as a convolution's are."""
MOST_ENGINE_BYTES = 2**27
"""On the engine, the forecast holds every example's activations at once."""
MOST_ROUNDING = 0.1
"""A larger relative error from float32 is never just added to the standard error."""
_NOT_MEASURED = Estimate(math.nan, math.nan, 0)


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
    """What `k_step_gain` would measure for plain SGD, at the price of a few gradients.

    It runs a few rollouts, fewer for a large model or a long horizon, and up to 8 times as many where the sign of the
    gain is in doubt. The result `f` has the gain `f[k]` and its standard error `f.stderr[k]`.

    Args:
        model: Any torch module. It is left as it was.
        data: A pair (inputs, labels), a dict with labels, a Dataset or a DataLoader.
        loss: The name of a loss, or a function of outputs and labels, as for `readiness`.
        steps: The horizons k.
        lr: SGD's step size.
        batch_size: SGD's mini-batch, drawn with replacement; None for full-batch descent.
        rollouts: Run exactly this many for each horizon. More give a smaller standard error.
        train: Whether to run the model in train mode.
        seed: Of the batches, and of any randomness in the model and the data.

    >>> model = nn.Linear(1, 1, bias=False).double()
    >>> _ = nn.init.zeros_(model.weight)
    >>> round(forecast(model, (torch.ones(1, 1), torch.ones(1)), "mse", steps=2, lr=0.25)[2], 6)
    0.9375
    """
    counts, batch_size, lr = horizons(steps), checked_batch_size(batch_size), non_negative("lr", lr)
    rollouts = None if rollouts is None else whole_number("rollouts", rollouts, most=10**6)
    with open_problem(model, data, loss, train=train, seed=seed) as task:
        return forecast_task(task, counts, lr, batch_size, seed, rollouts)


def forecast_task(
    task: Problem,
    steps: tuple[int, ...],
    lr: float,
    batch_size: int | None,
    seed: int,
    rollouts: int | None = None,
    most_rounds: int = MOST_ROUNDS,
) -> Forecast:
    require_draws_fit(steps[-1] * ((rollouts or TINY.least_rollouts) * batch_size if batch_size else 1))
    rule = UpdateRule(task.model, None, lr)
    if batch_size is None:
        # With no noise from batches to remove, descent itself is the answer.
        descent = measure_gains(task, rule, steps, None, rollouts or 4, seed)
        return Forecast(
            {k: Estimate(each.mean, each.stderr, len(each.values)) for k, each in descent.items()}, descent.notes
        )

    def estimates(descent: Descent, order: Rows, steps: tuple[int, ...], *, compiled: bool) -> dict[int, Estimate]:
        budget = _budget(task, rollouts, compiled=compiled)
        found = forecast_with_errors(
            descent,
            lambda steps, number: design(order, steps, batch_size, budget, seed, number),
            steps,
            lr,
            # Hooks may change a batch's gradient, and with it the first-order gain.
            unbiased=not task.coupling and rule.plain_lr is not None,
            most_rounds=1 if rollouts else most_rounds,
        )
        return {
            k: each._replace(stderr=math.hypot(each.stderr, rounding_error(task, each.gain, k)))
            for k, each in found.items()
        }

    with np.errstate(all="ignore"):
        if compiled := _on_engine(task, lr):
            return Forecast(estimates(*compiled, steps, compiled=True))
        order = _sorted_examples(task)

        def by_torch(task: Problem, rule: UpdateRule, steps: tuple[int, ...]) -> dict[int, Estimate]:
            return estimates(_TorchDescent(task, rule, seed), order, steps, compiled=False)

        found = {} if task.signed else by_torch(task, rule, steps)
        if task.signed:
            return Forecast(dict.fromkeys(steps, _NOT_MEASURED), (task.signed,))
        sizes = {k: float(np.fmax(abs(each.gain), each.stderr)) for k, each in found.items()}
        spoilt = []
        for k, error in spoilt_gains(task, rule, task.sample(batch_size, seed), sizes).items():
            # Float64 costs more than the whole forecast, and gains little where the rollouts' own error is the larger.
            if error <= MOST_ROUNDING and error * sizes[k] <= found[k].stderr:
                found[k] = found[k]._replace(stderr=math.hypot(found[k].stderr, error * sizes[k]))
            else:
                spoilt.append(k)
        precise = in_float64(task, rule, tuple(spoilt), by_torch)
    found |= {k: each or _NOT_MEASURED for k, each in precise.items()}
    return Forecast(found, (UNRESOLVED,) if None in precise.values() else ())


def _budget(task: Problem, rollouts: int | None, *, compiled: bool) -> RolloutBudget:
    light = compiled or min(task.size, TINY.judged) * task.traits.example_bytes <= MOST_LIGHT_BYTES
    budget = usual_budget(task.model.size, compiled=compiled) if light else GENERAL
    if rollouts:
        budget = RolloutBudget(rollouts, rollouts, 0, max(budget.judged, rollouts * LEAST_PART), budget.shared_out)
    return budget._replace(shared_out=False) if task.coupling else budget


def _on_engine(task: Problem, lr: float) -> tuple[Descent, Rows] | None:
    """Whenever the engine serves the model, compiled yet or not, so that the result is always the same."""
    perceptron = as_perceptron(task) if task.size * task.traits.example_bytes <= MOST_ENGINE_BYTES else None
    if perceptron is None:
        return None
    network, layers, inputs, labels = perceptron
    if (table := as_examples(network, inputs, labels)) is None:
        return None
    from ...engine.jobs import EngineDescent
    from .design import sorted_examples

    descent = EngineDescent(network, layers, table, network.with_bias_input(table.inputs, np.float32), lr)
    # The torch route names the cause of a loss that is not finite.
    return (descent, sorted_examples(network.loss, table, np.arange(task.size))) if descent.is_finite.all() else None


def _sorted_examples(task: Problem) -> Rows:
    """The examples by label, and then by input."""
    if task.objective.opaque or not task.examples.stacked:
        survey(task)
    if not task.examples.stacked:
        return np.arange(task.size)
    keys = []
    for inputs, labels in task.batches():
        # Checking the labels settles whether they weigh alike.
        parts = inputs, labels if task.objective.opaque else task.checked_labels(labels)
        keys.append([sort_key(tensors(part)[0].detach().to("cpu", torch.float32).numpy()) for part in parts])
    return np.lexsort(np.concatenate(keys, axis=1))


class _TorchDescent:
    def __init__(self, task: Problem, rule: UpdateRule, seed: int) -> None:
        self._task, self._rule, self._seed = task, rule, seed

    def gradient(self, rows: Rows) -> tuple[Floats, NDArray[Any]]:
        task = self._task
        loss, gradient = task.loss_and_gradient(task.model.weights, map(task.take, task.chunks(rows=rows)))
        task.settle_sign(loss)
        return np.array([loss]), flattened(gradient).cpu().numpy()[None]

    def falls(self, batches: Rows, steps: Sequence[int], rows: Rows) -> Floats:
        runs = Rollouts(self._task, self._rule, tuple(steps), self._seed, rows)
        return (runs.initial_loss - runs.losses(batches, len(batches), silent))[None]
