"""The Hessian of the loss: whole where the model is small, and through per-example gradients where it is not."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from ... import quantities as spectra
from ...arguments import Progress
from ...backend.autograd_graph import gradient, nodes
from ...backend.inspection import survey
from ...backend.losses.masses import require_mass
from ...backend.per_example.gram import Gram, KeptGradients, Unmeasurable, require_own_gradients
from ...backend.task import Task
from ...backend.tensors import flattened, widen
from ...random_numbers.batches import Rows
from .. import budget
from ..diagnosis import Diagnostic
from ..moments import Watch
from ..passes import Passes, shared
from ..ranks.kernels import DEFAULT_EXAMPLES, affordable_examples, gram_rank, shared_loss_route
from ..table import Need

SMALL_MODEL = 1000
BYTES_IN_A_SECOND = 2e8
MOST_PARAMETERS = 10_000
MOST_KEPT_BYTES = 2**30 + 2**28


def is_small(task: Task) -> bool:
    """Whether an exact Hessian takes only seconds."""
    return (
        task.model.size <= SMALL_MODEL and min(task.size, DEFAULT_EXAMPLES) * _bytes_read(task) <= 5 * BYTES_IN_A_SECOND
    )


def default_examples(task: Task) -> int:
    return min(max(DEFAULT_EXAMPLES, int(BYTES_IN_A_SECOND / _bytes_read(task))), 10_000)


def _bytes_read(task: Task) -> float:
    """For one example: a pass through the activations for each parameter."""
    return task.model.size * max(task.traits.example_bytes, task.model.size / 2)


def require_exact_fit(parameters: int) -> None:
    if parameters > MOST_PARAMETERS:
        raise ValueError(
            f"an exact Hessian of {parameters:,} parameters does not fit (the limit is {MOST_PARAMETERS:,}): "
            "ask for hessian='gram', the estimate from per-example gradients"
        )


def exact_hessian(task: Task, rows: Rows, progress: Progress) -> Tensor:
    """∇²L on these examples, in float64."""
    size = task.model.size
    require_exact_fit(size)
    hessian, mass, done = widen(torch.zeros(size, size, device=task.model.device)), 0.0, 0
    basis = torch.eye(size, dtype=task.model.dtype, device=task.model.device)
    for chunk in task.chunks(rows=rows):
        times, chunk_mass = hessian_products(task, chunk)
        try:
            own = torch.vmap(times, chunk_size=max(1, task.chunk_size() // len(chunk)))(basis)
        except Unmeasurable:
            own = torch.stack([times(direction) for direction in basis])
        hessian, mass = hessian.add_(widen(own), alpha=chunk_mass), mass + chunk_mass
        progress("Hessian", done := done + len(chunk), len(rows))
    task.require_finite("the Hessian", float(hessian.sum()))
    return (hessian + hessian.T) / (2 * require_mass(mass))


def hessian_products(task: Task, rows: Rows) -> tuple[Callable[[Tensor], Tensor], float]:
    """v ↦ ∇²L·v on these examples, for flat vectors, and the weight of their loss."""
    weights = task.model.weights
    with task.twice_differentiable():
        loss, mass = task.loss(task.take(rows))
    slope = flattened(gradient(loss, weights, create_graph=True))
    # `once_differentiable` cuts the graph, and leaves this node where it did.
    if any(node.name().endswith("::Error") for node in nodes(slope)):
        raise Unmeasurable("the model has no second derivative")

    def times(direction: Tensor) -> Tensor:
        try:
            return flattened(gradient(slope, weights, grad_outputs=direction, retain_graph=True))
        except RuntimeError as error:
            raise Unmeasurable(f"the model has no second derivative ({error})") from error

    return times, mass


def hessian_rank(passes: Passes) -> Diagnostic:
    task, options = passes.task, passes.options
    if _tries_exact(passes):
        if task.objective.opaque:
            survey(task)
        rows = task.sample(options.kernel_examples or default_examples(task), options.seed)
        try:
            rank = spectra.energy_rank(exact_hessian(task, rows, passes.progress))
            return Diagnostic(float(rank), "99% energy rank of the exact Hessian", len(rows))
        except Unmeasurable:
            if options.hessian == "exact":
                raise
    what = "the Gram matrix of per-example gradients, an estimate"
    kernel, rows, kept = _planned_gram(passes)
    # The pass for readiness may have found that the examples depend on each other.
    require_own_gradients(task.indivisible)
    matrix = kept.matrix() if kept else None
    matrix = kernel.matrix(rows, passes.progress, "Hessian") if matrix is None else matrix
    return gram_rank(passes, matrix, len(rows), what, "gram")


def gradient_watch(passes: Passes) -> Watch | None:
    """Keeps, from the pass for readiness, the gradients that the Gram matrix will need."""
    with suppress(Unmeasurable):
        if Need.HESSIAN in passes.needs and not _tries_exact(passes) and (kept := _planned_gram(passes)[2]):
            return kept.watch
    return None


def _tries_exact(passes: Passes) -> bool:
    return passes.options.hessian == "exact" or (passes.options.hessian == "auto" and is_small(passes.task))


@shared
def _planned_gram(passes: Passes) -> tuple[Gram, Rows, KeptGradients | None]:
    """⟨g_i, g_j⟩ has the non-zero spectrum of Σ g_i g_iᵀ, which stands in for the Hessian."""
    task = passes.task
    require_own_gradients(task.indivisible)
    kernel, allowance = Gram(task, shared_loss_route(passes), 1), budget.allowance(passes, Need.HESSIAN)

    def can_be_kept(count: int) -> bool:
        return kernel.factor_bytes(count) <= MOST_KEPT_BYTES

    examples = passes.options.kernel_examples or max(
        affordable_examples(passes, kernel, DEFAULT_EXAMPLES, Need.HESSIAN),
        budget.largest_affordable(
            min(DEFAULT_EXAMPLES, task.size),
            1,
            lambda count: can_be_kept(count) and kernel.product_work(count) <= allowance,
        ),
    )
    rows = task.sample(examples, passes.options.seed)
    kernel.require_fit(len(rows))
    return kernel, rows, KeptGradients(task, rows) if can_be_kept(len(rows)) else None
