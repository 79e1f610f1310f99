"""The diagnostics that speak of the next few small steps: readiness and its factors, step sizes and the forecast."""

import math

from ..backend.per_example.gram import Unmeasurable
from ..backend.task import SIGNED
from . import budget
from .curvature.hessian import gradient_watch
from .curvature.smoothness import smoothness
from .diagnosis import Diagnostic
from .forecast.any_model import forecast_task
from .moments import Moments, moments
from .passes import Passes, shared
from .ranks.kernels import shared_loss_route
from .readiness import FALLBACK_BATCHES, PAPER_BATCHES, Readiness, best_readiness, sampled_readiness
from .table import Need


def readiness(passes: Passes) -> Diagnostic:
    return _factor(_readiness(passes), _readiness(passes).readiness, "S·R")


def readiness_sampled(passes: Passes) -> Diagnostic:
    options = passes.options
    found = sampled_readiness(passes.task, gradient_moments(passes), options.batch_size, options.seed, PAPER_BATCHES)
    return _factor(found, found.readiness, "S·R")


def reliability(passes: Passes) -> Diagnostic:
    return _factor(_readiness(passes), _readiness(passes).reliability, "‖g‖²/E‖ĝ‖²")


def strength(passes: Passes) -> Diagnostic:
    found = best_readiness(passes.task, gradient_moments(passes), None, passes.options.seed)
    return Diagnostic(found.strength, "‖g‖²/L", passes.task.size, notes=found.notes)


def loss(passes: Passes) -> Diagnostic:
    return Diagnostic(gradient_moments(passes).loss, "mean over examples", passes.task.size, notes=passes.task.notes())


def best_lr(passes: Passes) -> Diagnostic:
    share, beta = _readiness(passes).reliability, smoothness(passes)
    if not (share and beta.value):
        raise Unmeasurable("the loss has no curvature here" if share else "the gradient is zero")
    convention = "R/β, the step size at which readiness guarantees most, an estimate"
    return Diagnostic(share / beta.value, convention, beta.examples, "estimate")


def relative_lr(passes: Passes) -> Diagnostic:
    lr, best = passes.options.lr or 0, best_lr(passes)
    verdict = "exceeds" if lr > 2 * best.value else "is within"
    note = f"lr = {lr:g} {verdict} 2R/β ≈ {2 * best.value:.3g}, where the guarantee of progress ends"
    return Diagnostic(lr / best.value, "lr over R/β, an estimate", best.examples, "estimate", notes=(note,))


def forecast(passes: Passes) -> Diagnostic:
    options = passes.options
    gains = forecast_task(passes.task, (options.steps,), options.lr or 0, options.batch_size, options.seed)
    k = options.steps
    convention = f"gain after {k:,} steps of SGD of size {options.lr:g}, an estimate ± its standard error"
    notes = (*gains.remarks(k), *gains.notes)
    return Diagnostic(gains[k], convention, passes.task.size, "estimate", notes=notes, stderr=gains.stderr[k])


@shared
def gradient_moments(passes: Passes) -> Moments:
    batch_size = passes.options.batch_size if Need.EXAMPLE_GRADIENTS in passes.needs else None
    if batch_size is None or passes.task.indivisible:
        return moments(passes.task, None, passes.progress)
    route = shared_loss_route(passes)
    return moments(passes.task, batch_size, passes.progress, route, gradient_watch(passes))


@shared
def _readiness(passes: Passes) -> Readiness:
    found, batch_size, batches = gradient_moments(passes), passes.options.batch_size, None
    if batch_size and found.second_moment is None:
        # Counting the work runs the model, which must not use up the batches' random numbers.
        with passes.task.model.seeded(0):
            each = budget.batch_gradient_work(passes, batch_size)
        allowed = budget.allowance(passes, Need.EXAMPLE_GRADIENTS)
        batches = budget.largest_affordable(FALLBACK_BATCHES, PAPER_BATCHES, lambda count: count * each <= allowed)
    return best_readiness(passes.task, found, batch_size, passes.options.seed, batches)


def _factor(found: Readiness, value: float, formula: str) -> Diagnostic:
    batch = "the full batch" if found.batch_size is None else f"batches of {found.batch_size}"
    how = "exact" if found.method == "exact" else f"from {found.batches:,} sampled"
    notes = tuple(note for note in found.notes if note != SIGNED or math.isnan(value))
    # Only E‖ĝ‖² is sampled, so readiness and reliability have the same relative error.
    stderr = value * found.stderr / found.readiness if found.method == "sampled" and found.readiness > 0 else None
    convention = f"{formula} for {batch}, {how}"
    return Diagnostic(value, convention, found.examples, found.method, notes=notes, stderr=stderr)
