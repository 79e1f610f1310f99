"""The Hessian of the loss: its rank, its largest eigenvalue, and the step size that this allows."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ..arguments import Progress, silent
from ..gradients.per_example import Gram
from ..problem.losses import require_loss_weight
from ..problem.problem import Problem
from ..problem.tensors import Weights, flattened, gradient, nodes, widen
from ..quantities import Floats, energy_rank
from ..routes import FORCED, Route, allows
from ..seeds import Rows
from .passes import Diagnostic, Passes, Unmeasurable, require_own_gradients, shared
from .ranks import KERNEL_EXAMPLES, affordable_examples, kernel_rank
from .readiness import budgeted_readiness, loss_gradients
from .table import Need

SMALL_MODEL = 1000
MOST_PARAMETERS = 10_000
BYTES_IN_A_SECOND = 2e8
SMOOTHNESS_EXAMPLES = 2048
SMOOTHNESS_STEPS = 40
SMOOTHNESS_TOLERANCE = 0.02
"""Lanczos stops once an eigenvalue is certain to lie this near, relatively. The estimate itself is then far nearer."""

Operator = Callable[[Tensor], Tensor]


def hessian_rank(passes: Passes) -> Diagnostic:
    """The energy rank of ∇²L for a small model, and otherwise of Σ g_i g_iᵀ, which stands in for it."""
    problem, options, size = passes.problem, passes.options, passes.problem.model.size
    # The exact Hessian reads each example's activations once for each parameter.
    in_a_second = BYTES_IN_A_SECOND / size / max(problem.traits.example_bytes, size / 2)
    is_small = size <= SMALL_MODEL and min(problem.size, KERNEL_EXAMPLES) <= 5 * in_a_second
    if options.hessian == "exact" or (options.hessian == "auto" and is_small):
        if problem.objective.custom:
            problem.survey()
        usual = min(max(KERNEL_EXAMPLES, int(in_a_second)), 10_000)
        rows = problem.sample(options.kernel_examples or usual, options.seed)
        try:
            hessian, route = exact_hessian(problem, rows, passes.progress)
        except Unmeasurable:
            if options.hessian == "exact":
                raise
        else:
            rank = float(energy_rank(hessian))
            return Diagnostic(rank, "99% energy rank of the exact Hessian", len(rows), route=route)
    require_own_gradients(problem.indivisible)
    # ⟨g_i, g_j⟩ has the same non-zero spectrum as Σ g_i g_iᵀ.
    kernel = Gram(gradients := loss_gradients(passes), gradients.scalars)
    require_own_gradients(problem.indivisible)
    examples = options.kernel_examples or affordable_examples(passes, kernel, KERNEL_EXAMPLES, Need.HESSIAN)
    what = "the Gram matrix of per-example gradients, an estimate"
    return kernel_rank(passes, kernel, examples, "Hessian", what, "gram")


@shared
def smoothness(passes: Passes) -> Diagnostic:
    """β, the largest |eigenvalue| of the Hessian at the checkpoint."""
    problem, model = passes.problem, passes.problem.model
    rows = problem.sample(SMOOTHNESS_EXAMPLES, passes.options.seed)
    chunks = list(problem.chunks(rows=rows))
    # One chunk's graph can be kept for every product.
    kept = [hessian_products(problem, rows)] if len(chunks) == 1 else None

    def product(direction: Tensor) -> Tensor:
        total, total_weight = torch.zeros_like(direction), 0.0
        for times, weight in kept or (hessian_products(problem, chunk) for chunk in chunks):
            total, total_weight = total.add_(times(direction), alpha=weight), total_weight + weight
        return total / require_loss_weight(total_weight)

    start = torch.randn(model.size, dtype=model.dtype, device=model.device, generator=model.generators.on(model.device))
    beta, *_ = lanczos(
        product,
        start,
        SMOOTHNESS_STEPS,
        SMOOTHNESS_TOLERANCE,
        lambda step, _: passes.progress("smoothness", step, SMOOTHNESS_STEPS),
    )
    problem.require_finite("the Hessian", beta)
    note = "an estimate: the bound needs β wherever a step can land, so for ReLU networks this is a heuristic"
    return Diagnostic(beta, "β, the largest |eigenvalue| of the Hessian here", len(rows), "estimate", notes=(note,))


def best_lr(passes: Passes) -> Diagnostic:
    """R/β, for the reliability R."""
    share, beta = budgeted_readiness(passes).reliability, smoothness(passes)
    if not (share and beta.value):
        raise Unmeasurable("the loss has no curvature here" if share else "the gradient is zero")
    convention = "R/β, the step size at which readiness guarantees most, an estimate"
    return Diagnostic(share / beta.value, convention, beta.examples, "estimate")


def relative_lr(passes: Passes) -> Diagnostic:
    """The user's step size over R/β."""
    lr, best = passes.options.lr or 0, best_lr(passes)
    verdict = "exceeds" if lr > 2 * best.value else "is within"
    note = f"lr = {lr:g} {verdict} 2R/β ≈ {2 * best.value:.3g}, where the guarantee of progress ends"
    return Diagnostic(lr / best.value, "lr over R/β, an estimate", best.examples, "estimate", notes=(note,))


def require_exact_fit(parameters: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise ValueError(
            f"an exact Hessian of {parameters:,} parameters does not fit (the limit is {MOST_PARAMETERS:,}): "
            "ask for hessian='gram', the estimate from per-example gradients"
        )


def exact_hessian(problem: Problem, rows: Rows, progress: Progress = silent) -> tuple[Tensor, Route]:
    """∇²L on these examples, in float64, and how its columns were computed."""
    basis = torch.eye(problem.model.size, dtype=problem.model.dtype, device=problem.model.device)
    hessian, total_weight, done = widen(torch.zeros_like(basis)), 0.0, 0
    route = Route("vmap") if allows("vmap") else Route("loop", FORCED)
    for chunk in problem.chunks(rows=rows):
        times, weight = hessian_products(problem, chunk)
        if route.name == "vmap":
            try:
                own = torch.vmap(times, chunk_size=max(1, problem.chunk_size() // len(chunk)))(basis)
            except Unmeasurable:
                route = Route("loop", "vmap cannot run the model's second derivative")
        if route.name == "loop":
            own = torch.stack(list(map(times, basis)))
        hessian, total_weight = hessian.add_(widen(own), alpha=weight), total_weight + weight
        progress("Hessian", done := done + len(chunk), len(rows))
    problem.require_finite("the Hessian", float(hessian.sum()))
    return (hessian + hessian.T) / (2 * require_loss_weight(total_weight)), route


def hessian_products(problem: Problem, rows: Rows) -> tuple[Operator, float]:
    """v ↦ ∇²L·v on these examples, and their loss weight."""
    with problem.twice_differentiable():
        loss, weight = problem.loss(problem.take(rows))
    return second_derivative(loss, problem.model.weights, problem.model.weights), weight


def second_derivative(value: Tensor, weights: Weights, variables: Weights) -> Operator:
    """v ↦ the gradient by `variables` of ⟨v, the value's gradient by `weights`⟩, on flat vectors."""
    slope = flattened(gradient(value, weights, create_graph=True))
    # `once_differentiable` cuts the graph, and leaves this node where it did. A model's own checkpointing cuts it too.
    if any(node.name().endswith(("::Error", "CheckpointFunctionBackward")) for node in nodes(slope)):
        raise Unmeasurable("the model has no second derivative")

    def times(direction: Tensor) -> Tensor:
        try:
            return flattened(gradient(slope, variables, grad_outputs=direction, retain_graph=True))
        except RuntimeError as error:
            raise Unmeasurable(f"the model has no second derivative ({error})") from error

    return times


def lanczos(
    product: Operator, start: Tensor, steps: int, tolerance: float, visit: Callable[[int, Tensor], object]
) -> tuple[float, Floats, bool]:
    """The largest |eigenvalue| of a symmetric operator, its eigenvector's coordinates, and whether it converged.

    It has converged once the residual is at most `tolerance` times the eigenvalue, whose own relative error is then
    about the square of that. Only three vectors are held, as each may be of a model's size. `visit` is shown each
    step's number and basis vector, and must keep those if the eigenvector is wanted.

    ARPACK restarts from a generator of its own when the spectrum has few distinct values, as a counterexample's has.
    Here the start alone decides which vector of a repeated eigenvalue comes out.

    >>> round(lanczos(torch.tensor([1.0, -3, 2]).mul, torch.ones(3), 9, 1e-3, lambda *_: None)[0], 4)
    3.0
    """
    vector = previous = start / start.norm()
    diagonal: list[float] = []
    lengths = [0.0]
    for step in range(1, steps + 1):
        visit(step, vector)
        residual = product(vector)
        diagonal.append(float(residual @ vector))
        residual -= diagonal[-1] * vector + lengths[-1] * previous
        if not math.isfinite(length := float(residual.norm())):
            return math.nan, np.full(step, math.nan), True
        values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(lengths[1:], -1))
        top = abs(values).argmax()
        value, coordinates = float(abs(values[top])), vectors[:, top]
        # Unless the space is exhausted, it takes a few steps at least: the start could lie near another eigenvector.
        if length <= 1e-6 * value or (step > 5 and length * abs(coordinates[-1]) <= tolerance * value):
            return value, coordinates, True
        vector, previous = residual / length, vector
        lengths.append(length)
    return value, coordinates, False
