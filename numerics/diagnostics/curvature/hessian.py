"""The Hessian of the loss: whole where the model is small, and through per-example gradients where it is not."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from trainability.numerics import spectra
from trainability.numerics.backend.autograd_graph import nodes
from trainability.numerics.backend.inspection import survey
from trainability.numerics.backend.per_example.gradients import PerExample, summed_loss
from trainability.numerics.backend.per_example.gram import Gram, Unmeasurable, require_own_gradients
from trainability.numerics.backend.task import Task, gradient, require_mass
from trainability.numerics.backend.tensors import flattened, widen
from trainability.numerics.batches import Rows
from trainability.numerics.diagnostics.diagnosis import Diagnostic
from trainability.numerics.diagnostics.passes import Passes
from trainability.numerics.diagnostics.ranks.kernels import DEFAULT_EXAMPLES, affordable_examples, gram_rank
from trainability.numerics.diagnostics.table import Need
from trainability.numerics.progress import Progress

SMALL_MODEL = 1000
BYTES_IN_A_SECOND = 2e8
MOST_PARAMETERS = 10_000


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


def gradient_gram(task: Task) -> Gram:
    """⟨g_i, g_j⟩, whose non-zero spectrum is that of Σ g_i g_iᵀ, which stands in for the Hessian."""
    require_own_gradients(task.indivisible)
    return Gram(task, PerExample(task, partial(summed_loss, task), of_loss=True), 1)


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
    if options.hessian == "exact" or (options.hessian == "auto" and is_small(task)):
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
    kernel = gradient_gram(task)
    examples = options.kernel_examples or affordable_examples(passes, kernel, DEFAULT_EXAMPLES, Need.HESSIAN)
    return gram_rank(passes, kernel, examples, "Hessian", what, "gram")
