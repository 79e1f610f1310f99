"""Optimization readiness: OR = S·R, with strength S = ‖g‖²/L and reliability R = ‖g‖²/E‖ĝ‖².

L is the loss, g its gradient, and ĝ the gradient of a mini-batch of m examples that are drawn with replacement.
"""

import math
from dataclasses import dataclass, field
from operator import mul
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..arguments import Progress, one_of, shown, whole_number
from ..gradients.per_example import CALL_WORK, PerExample, Scalars, is_safe, widened
from ..gradients.recorder import pop_gradients
from ..problem.data import Collated
from ..problem.inspection import open_problem
from ..problem.losses import LossLike, require_loss_weight
from ..problem.problem import NOT_A_MEAN, SIGNED, Problem
from ..problem.tensors import Weights, gradient, squared_norm, tensors, widen
from ..quantities import SCOPE_OF_READINESS, Floats, batch_second_moment, ratio, readiness_factors
from ..result import Result, fallback_remarks, frame
from ..routes import Route
from ..torch_compat import interruptible, is_transformed
from .passes import PAPER_BATCHES, DiagnoseOptions, Diagnostic, Passes, allowance, largest_affordable, shared
from .table import Need

if TYPE_CHECKING:
    from pandas import DataFrame

FALLBACK_BATCHES = 1024
WORK_FOR_A_WEIGHT = 100
"""Of writing one entry of a gradient and squaring it, which a small batch does not hide."""
LOG_STEP = 0.25
"""Of the trapezoid rule in log s. The integrands are analytic for |Im log s| < π/2, so its error is e^(−π²/step)."""
_VALUES = ("loss", "strength", "reliability", "readiness")


@dataclass(frozen=True, repr=False)
class Readiness(Result):
    """Readiness, its two factors, and how they were measured."""

    loss: float
    strength: float
    """NaN, like `readiness`, if the loss has no meaningful zero; `notes` then says so."""
    reliability: float
    readiness: float
    method: Literal["exact", "sampled"]
    """Whether E‖ĝ‖² comes from the closed form or from real mini-batches."""
    batch_size: int | None
    examples: int
    batches: int = 0
    """How many mini-batches were sampled."""
    stderr: float = 0.0
    """The standard error of `readiness` that the sampling causes."""
    notes: tuple[str, ...] = ()
    route: Route = field(default=Route("loop"), compare=False)
    """How the examples' gradients were computed, and why not faster."""

    def to_dict(self) -> dict[str, float]:
        """For a logger: what was measured, as plain floats."""
        return {name: value for name in _VALUES if not math.isnan(value := getattr(self, name))}

    def to_frame(self) -> "DataFrame":
        """The value of readiness, of its factors and of the loss."""
        return frame({name: [getattr(self, name)] for name in _VALUES}, "quantity", ["value"])

    def _rows(self) -> list[str]:
        known = self.to_dict()
        return [f"{name:<13}{format(known[name], '.5g') if name in known else 'not measured'}" for name in _VALUES]

    def _remarks(self) -> list[str]:
        how = f"Sampled from {self.batches:,} batches (± {self.stderr:.2g})" if self.batches else "Exact"
        summary = f"{how}, for {_batch(self)}, on {self.examples:,} examples."
        return [summary, *self.notes, *fallback_remarks(self.route), SCOPE_OF_READINESS]


@interruptible
def readiness(
    model: nn.Module,
    data: Any,
    loss: LossLike,
    batch_size: int | None = 4,
    *,
    method: Literal["exact", "sampled"] = "exact",
    batches: int | None = None,
    train: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> Readiness:
    """Optimization readiness: how much of its loss a model can remove in its next small steps of SGD.

    It is the strength ‖g‖²/L times the reliability ‖g‖²/E‖ĝ‖², for the loss L, its gradient g, and the gradient ĝ of a
    mini-batch of m examples drawn with replacement. The exact method uses E‖ĝ‖² = ‖g‖² + (mean‖g_i‖² − ‖g‖²)/m. Where
    examples weigh differently, as sentences do, it uses a formula of ours; ĝ is then slightly biased, so reliability
    can exceed 1. Where a batch's loss is no mean of its examples' losses, real mini-batches are sampled, and L and g
    are those of all the data as one batch, or past 2 GB of activations of the largest batches that fit.

    Args:
        model: Any torch module. It is left as it was.
        data: A pair (inputs, labels), a dict with labels, a Dataset or a DataLoader.
        loss: "mse", "logistic", "cross_entropy", "model" for the model's own, or a function of outputs and labels.
        batch_size: The size m of SGD's mini-batches. None is full-batch descent.
        method: "exact", or "sampled" for the paper's estimator, which averages over random mini-batches.
        batches: How many mini-batches to sample: by default 128, or 1,024 in place of the exact method.
        train: Whether to measure in train mode.
        seed: Seeds the sampled batches, and torch's randomness in the model and the data.
        progress: Called with a stage, the work done and the work in all.

    >>> import torch
    >>> model = nn.Linear(2, 1, bias=False)
    >>> _ = nn.init.zeros_(model.weight)
    >>> readiness(model, (torch.eye(2), torch.ones(2)), "mse", batch_size=1).to_dict()
    {'loss': 1.0, 'strength': 2.0, 'reliability': 0.5, 'readiness': 1.0}
    """
    batch_size = checked_batch_size(batch_size)
    exact = one_of("method", method, ("exact", "sampled")) == "exact"
    batches = None if batches is None else whole_number("batches", batches, least=2, most=10**7)
    with shown(progress) as progress, open_problem(model, data, loss, train=train, seed=seed) as problem:
        needs = Need.GRADIENT | Need.EXAMPLE_GRADIENTS if exact else Need.GRADIENT
        passes = Passes(problem, DiagnoseOptions(batch_size, seed=seed), needs, progress)
        return _readiness(passes, batch_size, batches or (FALLBACK_BATCHES if exact else PAPER_BATCHES), exact=exact)


def checked_batch_size(batch_size: int | None) -> int | None:
    return None if batch_size is None else whole_number("batch_size", batch_size, most=10**7)


def _readiness(passes: Passes, batch_size: int | None, batches: int = 0, *, exact: bool = True) -> Readiness:
    """From the closed form if it is wanted and it holds. Otherwise E‖ĝ‖² is a mean over so many real mini-batches."""
    problem, (loss, parts, second_moment) = passes.problem, gradient_moments(passes)
    squared, notes, route, relative_error = sum(parts.values()), problem.notes(), Route("loop"), 0.0
    if batch_size is None:
        second_moment, batches = squared, 0
    elif exact and second_moment is not None:
        route, batches = loss_gradients(passes).route, 0
    else:
        random = np.random.default_rng(passes.options.seed)
        draws = (problem.take(random.integers(problem.size, size=batch_size)) for _ in range(batches))
        squares = np.array([squared_norm(gradient(problem.loss(batch)[0], problem.model.weights)) for batch in draws])
        second_moment = squares.mean()
        relative_error = float(ratio(squares.std(ddof=1) / batches**0.5, second_moment))
    problem.require_finite("the gradient", squared, second_moment)
    strength, reliability, product = map(float, readiness_factors(loss, squared, second_moment))
    if problem.signed:
        strength, product, notes = math.nan, math.nan, (problem.signed, *notes)
    if batches and exact:
        notes = (f"{problem.indivisible}, so real mini-batches were sampled", *notes)
    stderr = product * relative_error if batches else 0.0
    values, size = (loss, strength, reliability, product), problem.size
    return Readiness(*values, "sampled" if batches else "exact", batch_size, size, batches, stderr, notes, route)


def _batch(found: Readiness) -> str:
    return f"batches of {found.batch_size:,}" if found.batch_size else "the full batch"


class Moments(NamedTuple):
    loss: float
    squares: dict[str, float]
    """Each weight's part of ‖g‖²."""
    second_moment: float | None = None
    """E‖ĝ‖², where that was asked for and the examples' own gradients settle it."""


@shared
def gradient_moments(passes: Passes) -> Moments:
    """L and g on all the data, and E‖ĝ‖² too if a diagnostic needs it."""
    problem = passes.problem
    wanted = Need.EXAMPLE_GRADIENTS in passes.needs and passes.options.batch_size
    found = _example_moments(passes) if wanted and not problem.indivisible else None
    if found is None:
        if problem.objective.custom and not problem.indivisible:
            problem.survey()
        loss, slope = problem.loss_and_gradient(problem.model.weights, problem.batches(passes.progress, "readiness"))
        found = Moments(loss, {name: squared_norm(part) for name, part in slope.items()})
    problem.settle_sign(found.loss)
    return found


def summed_loss(problem: Problem) -> Scalars:
    """The one scalar of an example is its loss times its loss weight."""

    def scalars(outputs: Any, labels: Any) -> Tensor:
        if any(map(is_transformed, tensors(labels))):
            # Inside vmap, a loss weight cannot be read as a number.
            with problem.model.redirect:
                loss = problem.objective.value(*problem.objective.checked(outputs, labels))
            return (loss * problem.objective.loss_weights(labels).sum())[None]
        problem.check_mean(outputs, labels)
        return mul(*problem.loss_of(outputs, labels))[None]

    return scalars


@shared
def loss_gradients(passes: Passes) -> PerExample:
    """The route to each example's gradient of the loss."""
    return PerExample(passes.problem, summed_loss(passes.problem))


def _example_moments(passes: Passes, *, wide: bool = False) -> Moments | None:
    """From one pass for the examples' gradients, in float64 if `wide`. None if the data turns out to couple them."""
    problem, examples, batch_size = passes.problem, loss_gradients(passes), passes.options.batch_size or 1
    model, objective, data, n = problem.model, problem.objective, problem.examples, problem.size
    # Examples that run alone do not show what a batch does to them, with its padding or its random numbers.
    alone = examples.route.name == "loop" or not data.stacked or (objective.custom and not problem.traits.batch_first)
    surveyed = problem.survey() if alone else None
    if problem.indivisible:
        return None

    # Unless examples are known to weigh differently, the pass over the labels that finds it out is saved.
    first = float(objective.loss_weights(problem.take(np.arange(1)).labels).sum())
    assumed_even = first and data.stacked and not objective.uneven
    loss_weights = np.full(n, first) if assumed_even else problem.loss_weights()
    total_weight = require_loss_weight(float(loss_weights.sum()))
    # The first mixture of the examples' gradients is g.
    mixtures = np.ones((n, 1))
    if uneven := np.ptp(loss_weights):
        own, columns = uneven_coefficients(loss_weights, batch_size, 1e-13 if model.dtype == torch.float64 else 1e-6)
        mixtures = np.hstack([mixtures, columns])
    # Examples of one shape run together if they lie side by side.
    rows = data.shape_of.argsort(kind="stable") if isinstance(data, Collated) else np.arange(n)
    scales = torch.tensor(mixtures[rows].T, dtype=model.dtype, device=model.device)
    scales, squares = widen(scales) if wide else scales, widen(scales.new_zeros(n))
    sums: Weights = {}
    loss, mixed, parts = 0.0, 0.0, {}

    for part, recorders in examples.chunks(examples.scalars, rows, list(model.weights)):
        if problem.indivisible:
            return None
        if assumed_even and objective.uneven:
            return _example_moments(passes)
        loss += float(sum(each.values for each in recorders)) / total_weight
        own_squares, own_scales = squares[part], scales[:, part]
        for name, weight in model.weights.items():
            if name not in sums:
                sums[name] = scales.new_zeros(len(scales), weight.numel())
            if factor := pop_gradients(recorders, name):
                own_squares += (widened(factor) if wide else factor).add_moments(sums[name], own_scales)
            if part.stop == n:
                # Only squares are kept, so data that fits in one chunk needs the sums of one weight at a time.
                of_g, *others = map(squared_norm, sums.pop(name))
                parts[name], mixed = of_g / total_weight**2, mixed + sum(others)
        passes.progress("readiness", part.stop, n)

    problem.require_finite("the loss", loss)
    if not is_safe(squares.sum(), scales.dtype):
        return _example_moments(passes, wide=True)
    if surveyed is not None and not problem.same_loss(surveyed, loss):
        problem.learn(loss_coupling=NOT_A_MEAN)
        return None
    if uneven:
        return Moments(loss, parts, own[rows] @ squares.cpu().numpy() + mixed)
    mean_square = float(squares.sum()) * n / total_weight**2
    return Moments(loss, parts, float(batch_second_moment(sum(parts.values()), mean_square, batch_size)))


def uneven_coefficients(loss_weights: Floats, m: int, precision: float) -> tuple[Floats, Floats]:
    """a and C such that E‖ĝ‖² = Σ_i a_i‖G_i‖² + Σ_k ‖Σ_i C_ik G_i‖², where examples weigh differently.

    Example i has the loss weight t_i, such as its number of tokens, and G_i is t_i times the gradient of its loss. A
    batch of m has ĝ = ΣG_i/T with T = Σt_i, or 0 if T = 0. Since 1/T² = ∫ s·e^(−sT) ds, with φ = mean e^(−st) over the
    n examples, E‖ĝ‖² = Σ_i a_i‖G_i‖² + Σ_ij b_ij⟨G_i, G_j⟩ for

        a_i = (m/n) ∫ s·e^(−st_i)·φ^(m−1) ds,    b_ij = (m(m − 1)/n²) ∫ s·e^(−s(t_i + t_j))·φ^(m−2) ds.

    C has a few columns, and what CCᵀ leaves out of b is at most `precision` times the result.

    >>> a, c = uneven_coefficients(np.array([2.0, 2.0]), 2, 1e-12)
    >>> a.round(12).tolist(), (c @ c.T)[0].round(12).tolist()
    ([0.0625, 0.0625], [0.03125, 0.03125])
    """
    t, index, counts = np.unique(loss_weights, return_inverse=True, return_counts=True)
    n, used = len(loss_weights), t > 0
    s = np.exp(np.arange(np.log(1e-9 / (m * t[-1])), np.log(50 / t[used][0]), LOG_STEP))
    exponents, measure = -np.outer(t, s), LOG_STEP * s**2
    log_phi = np.log1p(np.maximum(counts @ np.expm1(exponents) / n, 2**-53 - 1))
    # An example of no weight has no gradient, and its integrals would diverge.
    decay = np.exp(exponents) * used[:, None]
    a = m / n * decay @ (measure * np.exp((m - 1) * log_phi))
    root = decay * np.sqrt(m * (m - 1) / n**2 * measure * np.exp(max(m - 2, 0) * log_phi))
    # Scaled so, each squared singular value bounds its share of the result.
    _, sizes, directions = np.linalg.svd(root[used] * np.sqrt(counts[used] / a[used])[:, None], full_matrices=False)
    return a[index], (root @ directions[sizes**2 > precision].T)[index]


@shared
def budgeted_readiness(passes: Passes) -> Readiness:
    """Exact if it can be, and otherwise from as many mini-batches as `diagnose` can afford."""
    problem, batch_size, batches = passes.problem, passes.options.batch_size, FALLBACK_BATCHES
    if batch_size and gradient_moments(passes).second_moment is None:
        # Counting the work runs the model, which must not use up the batches' random numbers.
        with problem.model.seeded(0):
            work = 3 * batch_size * passes.forward_work
        work += problem.traits.operations * CALL_WORK + problem.model.size * WORK_FOR_A_WEIGHT
        allowed = allowance(passes, Need.EXAMPLE_GRADIENTS)
        batches = largest_affordable(batches, PAPER_BATCHES, lambda count: count * work <= allowed)
    return _readiness(passes, batch_size, batches)


def best_readiness(passes: Passes) -> Diagnostic:
    return _diagnostic(budgeted_readiness(passes), "readiness", "S·R")


def sampled_readiness(passes: Passes) -> Diagnostic:
    found = _readiness(passes, passes.options.batch_size, passes.options.batches, exact=False)
    return _diagnostic(found, "readiness", "S·R")


def reliability(passes: Passes) -> Diagnostic:
    return _diagnostic(budgeted_readiness(passes), "reliability", "‖g‖²/E‖ĝ‖²")


def strength(passes: Passes) -> Diagnostic:
    found = _readiness(passes, None)
    return Diagnostic(found.strength, "‖g‖²/L", found.examples, notes=found.notes)


def mean_loss(passes: Passes) -> Diagnostic:
    loss = gradient_moments(passes).loss
    return Diagnostic(loss, "mean over examples", passes.problem.size, notes=passes.problem.notes())


def _diagnostic(found: Readiness, name: str, formula: str) -> Diagnostic:
    value, how = getattr(found, name), f"from {found.batches:,} sampled" if found.batches else "exact"
    notes = tuple(note for note in found.notes if note != SIGNED or math.isnan(value))
    # Only E‖ĝ‖² is sampled, so readiness and reliability have the same relative error.
    stderr = value * found.stderr / found.readiness if found.batches and found.readiness > 0 else None
    convention = f"{formula} for {_batch(found)}, {how}"
    return Diagnostic(value, convention, found.examples, found.method, None, notes, stderr, found.route)
