"""The k-step gain: G_k = (L(θ) − E L(θ_k))/L(θ), after k steps of descent."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from ..arguments import Progress, horizons, non_negative, shown, silent, whole_number
from ..engine.from_torch import engine_losses
from ..problem.inspection import open_problem
from ..problem.losses import LossLike, require_loss_weight
from ..problem.problem import Problem
from ..problem.tensors import Weights, identical, map_tensors
from ..quantities import SCOPE_OF_READINESS, Floats, relative_gain
from ..result import Result, fallback_remarks, frame, gains_figure, with_error
from ..routes import Route
from ..seeds import Rows, draw_batches
from ..torch_compat import interruptible
from ..training.loop import Start, require_draws_fit, train, with_gradient
from ..training.optimizers import OptimizerLike, UpdateRule
from .readiness import checked_batch_size

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

UNRESOLVED = "a gain is too small for float32 to resolve, and the model does not run in float64"
TOLERANCE = 0.01
"""The relative error from rounding above which a gain is measured again and, if it cannot be, is withheld."""
EPSILON = 2.0**-23
_SURE_GAIN = 0.01
"""A gain of so much for each step is too large for rounding to spoil."""

Found = TypeVar("Found")


@dataclass(frozen=True, repr=False)
class Gain:
    """The gain after one number of steps. If any rollout diverged, `mean` is −inf and `stderr` is NaN.

    Both are NaN if the loss has no meaningful zero. `fall` is still given.
    """

    mean: float
    stderr: float
    diverged: int
    """How many rollouts diverged."""
    values: NDArray[np.float64] = field(repr=False, compare=False)
    """Each rollout's gain; −inf where its loss is not finite."""
    fall: float = math.nan
    """How far the loss falls on average, in its own units."""

    def _shown(self) -> str:
        if self.diverged:
            return f"{self.diverged} of {len(self.values)} rollouts diverged"
        if math.isnan(self.mean):
            return f"not measured; the loss falls by {self.fall:.4g}"
        return with_error(self.mean, self.stderr)

    def __repr__(self) -> str:
        return f"Gain {self._shown()}\n{SCOPE_OF_READINESS}"


@dataclass(frozen=True, repr=False)
class Gains(Result, Mapping[int, Gain]):
    """What `k_step_gain` found: a `Gain` for each number of steps."""

    by_steps: dict[int, Gain]
    loss: float
    """The loss before any step."""
    examples: int
    notes: tuple[str, ...] = ()
    route: Route = field(default=Route("loop"), compare=False)
    """How the rollouts were run."""

    def __getitem__(self, steps: int) -> Gain:
        return self.by_steps[steps]

    def __iter__(self) -> Iterator[int]:
        return iter(self.by_steps)

    def __len__(self) -> int:
        return len(self.by_steps)

    def to_dict(self) -> dict[str, float]:
        """For a logger. Where the gain is not measured, the fall of the loss stands in its place."""
        values: dict[str, float] = {}
        for steps, gain in self.items():
            relative = {f"gain_{steps}": gain.mean, f"gain_{steps}_stderr": gain.stderr}
            values |= {f"fall_{steps}": gain.fall} if math.isnan(gain.mean) else relative
            values[f"gain_{steps}_diverged"] = float(gain.diverged)
        return values

    def to_frame(self) -> "DataFrame":
        """A row for each number of steps."""
        rows = {k: (each.mean, each.stderr, each.fall, each.diverged) for k, each in self.items()}
        return frame(rows, "steps", ["gain", "stderr", "fall", "diverged"])

    def plot(self) -> "Figure":
        """The gains against the steps, with 95% intervals."""
        return gains_figure({k: each.mean for k, each in self.items()}, {k: each.stderr for k, each in self.items()})

    def _headline(self) -> list[str]:
        return ["Gain after k steps, ± its standard error"]

    def _rows(self) -> list[str]:
        return [f"k = {k}: {each._shown()}" for k, each in self.items()]

    def _remarks(self) -> list[str]:
        start = f"From a loss of {self.loss:.5g} on {self.examples:,} examples."
        return [start, *self.notes, *fallback_remarks(self.route), SCOPE_OF_READINESS]


@interruptible
def k_step_gain(
    model: nn.Module,
    data: Any,
    loss: LossLike,
    steps: int | Iterable[int] = (1, 10, 100),
    lr: float | None = None,
    batch_size: int | None = 4,
    rollouts: int = 128,
    seed: int = 0,
    *,
    optimizer: OptimizerLike | None = None,
    train: bool = False,
    progress: Progress | None = None,
) -> Gains:
    """Measure the gain: the share of the loss on `data` that some steps of SGD remove, on average over rollouts.

    A rollout trains a copy of the model by plain SGD of step `lr` (default 0.001), on mini-batches drawn with
    replacement. `batch_size=None` is full-batch descent. Batches depend on the seed alone, not on the model.

    Args:
        model: Any torch module. It is left as it was.
        data: A pair (inputs, labels), a dict with labels, a Dataset or a DataLoader.
        loss: "mse", "logistic", "cross_entropy", "model" for the model's own, or a function of outputs and labels.
        steps: The numbers of steps after which the gain is measured, all on the same rollouts.
        lr: The step size. With an `optimizer`, the default is that optimiser's own.
        batch_size: The mini-batch of each step.
        rollouts: How many independent runs the mean is over.
        seed: Of the batches, and of any randomness in the model and the data.
        optimizer: What takes the steps, in place of plain SGD: "adam", "adamw", "sgd", "rmsprop", a class, a function
            from parameters to an optimiser, or a live one, whose state is copied.
        train: Whether to run the model in train mode.
        progress: Called with a stage, the work done and the work in all. By default a terminal or a notebook shows a
            line once the work has taken two seconds.

    >>> model = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.zeros_(model.weight)
    >>> k_step_gain(model, (torch.ones(1, 1), torch.ones(1)), "mse", steps=1, lr=0.25)[1].mean
    0.75
    """
    counts, batch_size = horizons(steps), checked_batch_size(batch_size)
    rollouts = whole_number("rollouts", rollouts, most=10**6)
    lr = None if lr is None else non_negative("lr", lr)
    require_draws_fit(counts[-1] * (1 if batch_size is None else rollouts * batch_size))
    with shown(progress) as report, open_problem(model, data, loss, train=train, seed=seed) as problem:
        rule = UpdateRule(problem.model, optimizer, lr, zero_unused=True)
        return measure_gains(problem, rule, counts, batch_size, rollouts, seed, report)


def measure_gains(
    problem: Problem,
    rule: UpdateRule,
    steps: tuple[int, ...],
    batch_size: int | None,
    rollouts: int,
    seed: int,
    progress: Progress = silent,
) -> Gains:
    """`k_step_gain` on a problem that is already open."""
    problem.cache()
    problem.survey()
    certain = batch_size is None and not problem.traits.random and not _adds_noise(problem, rule)
    if batch_size is None:
        batches = np.broadcast_to(np.arange(problem.size), (1 if certain else rollouts, steps[-1], problem.size))
    else:
        batches = draw_batches(problem.size, rollouts, steps[-1], batch_size, seed)

    def summaries(steps: tuple[int, ...], initial: float, finals: Floats, route: Route) -> Gains:
        by_steps = {k: _summary(initial, column, certain) for k, column in zip(steps, finals.T, strict=True)}
        return Gains(by_steps, initial, problem.size, problem.notes(), route)

    def through_torch(opened: Problem, rule: UpdateRule, steps: tuple[int, ...]) -> Gains:
        return summaries(steps, *rollout_losses(opened, rule, batches, steps, seed, progress=progress))

    compiled = engine_losses(problem, None if batch_size is None else batches, steps, rule.plain_lr)
    if not isinstance(compiled, str):
        return summaries(steps, *compiled, Route("engine"))
    found = through_torch(problem, rule, steps)
    if problem.signed:
        again = dict.fromkeys(steps)
    else:
        sizes = {k: float(np.abs(gain.values).mean()) for k, gain in found.items()}
        again = in_float64(
            problem, rule, tuple(spoilt_gains(problem, rule, batches[0, 0].copy(), sizes)), through_torch
        )
    withheld = partial(replace, mean=math.nan, stderr=math.nan, values=np.full(len(batches), np.nan))
    return replace(
        found,
        by_steps=found.by_steps | {k: precise or withheld(found[k]) for k, precise in again.items()},
        notes=(problem.signed or UNRESOLVED, *found.notes) if None in again.values() else found.notes,
        route=Route("perceptron", compiled) if found.route.name == "perceptron" else found.route,
    )


def rollout_losses(
    problem: Problem,
    rule: UpdateRule,
    batches: Rows,
    steps: tuple[int, ...],
    seed: int,
    rows: Rows | None = None,
    progress: Progress = silent,
) -> tuple[float, Floats, Route]:
    """The loss on `rows`, by default all, before and during rollouts through torch on these batches.

    The later losses are (rollouts, horizons), and are not finite where a rollout diverged.
    """
    initial, count = _loss(problem, seed, rows), len(batches)

    def loss_reached(rollout: int, taken: int, weights: Weights) -> float:
        if all(torch.equal(weights[name], start) for name, start in problem.model.weights.items()):
            return initial
        try:
            loss = _loss(problem, seed, rows)
        except ValueError:  # A distribution refuses the parameters that diverged weights give it.
            return math.nan
        problem.note_loss(loss, initial)
        return loss

    starts = [Start(seed=int(np.random.SeedSequence([seed, each]).generate_state(1)[0])) for each in range(count)]
    _, losses, route = train(
        problem, starts, batches[:, : steps[-1]], rule, steps, loss_reached, rollouts=True, progress=progress
    )
    return initial, np.array([[losses.get((each, k), math.nan) for k in steps] for each in range(count)]), route


@torch.no_grad()
def _loss(problem: Problem, seed: int, rows: Rows | None) -> float:
    """Always under the same dropout masks and augmentations, which then cancel in the gain."""
    total, total_weight = 0.0, 0.0
    with problem.model.seeded(seed):
        for inputs, labels in map(problem.take, problem.chunks(rows=rows)):
            outputs = problem.outputs(inputs)
            if any(each.isnan().any() for each in problem.read_outputs(outputs)):
                return math.nan
            loss, weight = problem.loss_of(outputs, labels)
            total, total_weight = total + loss.item() * weight, total_weight + weight
    return total / require_loss_weight(total_weight)


def _summary(initial: float, finals: Floats, certain: bool) -> Gain:
    finite = np.isfinite(finals)
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.where(finite, relative_gain(initial, finals), -np.inf)
        if not finite.all():
            return Gain(-math.inf, math.nan, int((~finite).sum()), values, -math.inf)
        spread = values.std(ddof=1) if len(values) > 1 else 0.0 if certain else math.nan
        stderr, fall = spread / len(values) ** 0.5, (initial - finals).mean()
        return Gain(float(values.mean()), float(stderr), 0, values, float(fall))


def _adds_noise(problem: Problem, rule: UpdateRule) -> bool:
    """Whether a hook or the optimiser is random, as far as a first step shows."""
    ones = map_tensors(torch.ones_like, problem.model.weights)
    return bool(rule.unstackable) and not identical(*(_stepped(problem, rule, 1, ones, seed) for seed in (0, 1)))


def _stepped(problem: Problem, rule: UpdateRule, loss: float, gradient: Weights, seed: int = 0) -> Weights:
    """The weights after one step from the checkpoint, at this loss and gradient."""
    weights = {name: weight.detach().clone().requires_grad_() for name, weight in problem.model.weights.items()}
    with problem.model.using(weights), problem.model.seeded(seed):
        rule.start(weights).step(lambda: with_gradient(weights, map_tensors(torch.clone, gradient), loss))
    return map_tensors(torch.detach, weights)


def spoilt_gains(problem: Problem, rule: UpdateRule, batch: Rows, sizes: Mapping[int, float]) -> dict[int, float]:
    """The horizons whose gains of these `sizes` float32 may have spoilt, each with its relative error.

    Two things add to the error: the share of a step's first-order gain that rounding the weights loses, and the noise
    in L. Both are estimated from one step on a typical `batch`.
    """
    small = {k: size for k, size in sizes.items() if size < k * _SURE_GAIN}
    if not small or problem.model.dtype != torch.float32 or rule.plain_lr == 0:
        return {}
    with problem.model.seeded(0):
        loss, gradient = problem.loss_and_gradient(problem.model.weights, map(problem.take, problem.chunks(rows=batch)))
    sums = np.zeros(4)
    for name, weight in _stepped(problem, rule, loss, gradient).items():
        start, slope = problem.model.weights[name].detach(), gradient[name]
        fall, barely_moved = slope * (start - weight), (start - weight).abs() <= EPSILON * start.abs()
        sums += [each.sum().item() for each in (fall, fall * barely_moved, slope.square(), (slope * start).square())]
    made, by_last_digit, squared_gradient, sensitivity = sums.tolist()
    # Only plain SGD says how far it meant to go. For any other rule, moves of one last digit stand for those lost.
    intended = made + by_last_digit if rule.plain_lr is None else rule.plain_lr * squared_gradient
    lost = abs(1 - made / intended) if intended else 0.0
    noise = EPSILON * (1 + (math.sqrt(sensitivity * min(1, len(batch) / problem.size)) / abs(loss) if loss else 0))
    errors = {k: lost + (noise / size if size else math.inf) for k, size in small.items()}
    return {k: error for k, error in errors.items() if error > TOLERANCE}


def in_float64(
    problem: Problem,
    rule: UpdateRule,
    steps: tuple[int, ...],
    measure: Callable[[Problem, UpdateRule, tuple[int, ...]], Mapping[int, Found]],
) -> dict[int, Found | None]:
    """`measure` in float64, or None for each horizon if the model does not run in it."""
    if not steps:
        return {}
    try:
        with problem.reopen(data=problem, dtype=torch.float64) as precise:
            precise.survey()
            return dict(measure(precise, rule.on(precise.model), steps))
    except (RuntimeError, TypeError):  # A kernel or a device without float64.
        return dict.fromkeys(steps)
