"""The moments behind readiness: L, g, and E‖ĝ‖² for mini-batches drawn with replacement."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arguments import Progress, silent
from ..backend.data.collated import Collated
from ..backend.inspection import survey
from ..backend.losses.masses import require_mass
from ..backend.model.functional import Weights
from ..backend.per_example.factors import Factor
from ..backend.per_example.gradients import PerExample, summed_loss
from ..backend.per_example.recordings import safe_moments
from ..backend.per_example.uneven import UnevenMoment
from ..backend.task import ONE_BATCH_BYTES, Task
from ..backend.tensors import squared_norm
from ..backend.trial.additivity import NOT_A_MEAN, same_loss, vet_loss
from ..backend.trial.sign import step_below_zero
from ..quantities import batch_second_moment
from ..random_numbers.batches import Rows


@dataclass(frozen=True)
class Moments:
    loss: float
    gradient: Weights
    squared_gradient: float
    second_moment: float | None = None
    """E‖ĝ‖², where that was asked for and the examples' own gradients settle it."""


Watch = Callable[[str, Factor, Rows], None]
"""Is shown a weight's name, and its gradients for these examples."""


def loss_route(task: Task) -> PerExample:
    """To each example's gradient of the loss."""

    def vetted_loss(outputs: Any, labels: Any) -> Tensor:
        vet_loss(task, outputs, labels)
        return summed_loss(task, outputs, labels)

    return PerExample(task, vetted_loss, of_loss=True)


def moments(
    task: Task,
    batch_size: int | None,
    progress: Progress = silent,
    route: PerExample | None = None,
    watch: Watch | None = None,
) -> Moments:
    """With E‖ĝ‖² for this batch size, if it is not None. `route` and `watch` let others share that pass."""
    found = None
    if batch_size and not task.indivisible:
        found = _example_moments(task, batch_size, progress, route or loss_route(task), watch)
    if found is None:
        if task.objective.opaque and not task.indivisible:
            survey(task)
        loss, gradient = task.loss_and_gradient(task.model.weights, task.batches(progress, "readiness"))
        found = Moments(loss, gradient, squared_norm(gradient))
    task.settle_sign(found.loss)
    if task.objective.opaque and not task.signed:
        step_below_zero(task, found.loss, found.gradient)
    return found


def _example_moments(
    task: Task, batch_size: int, progress: Progress, route: PerExample, watch: Watch | None
) -> Moments | None:
    """None if the data turns out to couple its examples."""
    examples = task.examples
    # Unless examples are known to differ in mass, the pass that finds it out is saved.
    first_mass = float(task.objective.masses(task.take(np.arange(1)).labels).sum())
    assumed_even = examples.stacked and not task.objective.uneven and first_mass > 0
    masses = np.full(task.size, first_mass) if assumed_even else task.masses()
    mass = require_mass(float(masses.sum()))
    uneven = UnevenMoment(masses, batch_size, task.model.weights) if masses.min() < masses.max() else None
    if uneven:
        task.objective.uneven = task.objective.uneven or "examples differ in their numbers of labels"
        # Each chunk is added to several sums of the model's size, so few large chunks are faster.
        route.allow(min(ONE_BATCH_BYTES, 16 * task.model.nbytes))
    # Examples of one shape, side by side, run together.
    rows = examples.shape_of.argsort(kind="stable") if isinstance(examples, Collated) else np.arange(task.size)
    loss, squares, done = 0.0, 0.0, 0
    summed: Weights = {}
    for chunk in route.over(rows):
        if task.indivisible:
            return None
        if assumed_even and task.objective.uneven:
            return _example_moments(task, batch_size, progress, route, watch)
        own_rows = rows[done : (done := done + chunk.examples)]
        loss += chunk.values.item()
        for name in chunk.names:
            factor = chunk.pop(name)
            if watch:
                watch(name, factor, own_rows)
            if uneven:
                uneven.add(name, factor, own_rows)
            own_squares, total = (0.0, factor.total()) if uneven else safe_moments(factor)
            squares, summed[name] = squares + own_squares, summed[name].add_(total) if name in summed else total
        progress("readiness", done, task.size)
    loss /= mass
    task.require_finite("the loss", loss)
    # Examples that were run alone have not shown what a batch, with its padding, does to them.
    saw_batches = examples.stacked and (not task.objective.opaque or (route.is_batched and task.traits.batch_first))
    if not (saw_batches or task.indivisible or same_loss(task, survey(task, vet=task.traits.batch_first), loss)):
        task.traits.loss_coupling = task.traits.loss_coupling or NOT_A_MEAN
    if task.indivisible:
        return None
    task.settle_sign(loss, mass)
    gradient = {
        name: summed[name].div_(mass).view(weight.shape) if name in summed else torch.zeros_like(weight)
        for name, weight in task.model.weights.items()
    }
    squared = squared_norm(gradient)
    mean_square = squares / masses.max() ** 2 / task.size
    second_moment = uneven.value() if uneven else float(batch_second_moment(squared, mean_square, batch_size))
    return Moments(loss, gradient, squared, second_moment)
