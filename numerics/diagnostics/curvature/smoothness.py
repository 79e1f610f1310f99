"""The local smoothness β: the largest |eigenvalue| of the Hessian at the checkpoint, by Lanczos's method."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ...arguments import Progress
from ...backend.losses.masses import require_mass
from ...backend.task import Task
from ...random_numbers.batches import Rows
from ..diagnosis import Diagnostic
from ..passes import Passes, shared
from .hessian import hessian_products

DEFAULT_EXAMPLES = 2048
MOST_ITERATIONS = 40
TOLERANCE = 0.02
"""It stops once an eigenvalue is certain to lie this near, relatively. The estimate itself is then far nearer."""


def local_smoothness(task: Task, rows: Rows, progress: Progress) -> float:
    chunks = list(task.chunks(rows=rows))
    # One chunk's graph can be kept for every product.
    kept = [hessian_products(task, chunks[0])] if len(chunks) == 1 else None

    def product(direction: Tensor) -> Tensor:
        total, mass = torch.zeros_like(direction), 0.0
        for times, own_mass in kept or (hessian_products(task, chunk) for chunk in chunks):
            total, mass = total.add_(times(direction), alpha=own_mass), mass + own_mass
        return total / require_mass(mass)

    model = task.model
    start = torch.randn(model.size, dtype=model.dtype, device=model.device, generator=model.generators.on(model.device))
    largest = _largest_eigenvalue(product, start, progress)
    task.require_finite("the Hessian", largest)
    return largest


def _largest_eigenvalue(product: Callable[[Tensor], Tensor], start: Tensor, progress: Progress) -> float:
    """Three vectors at a time: a basis, which only an eigenvector would need, is too large for a real model."""
    vector, previous = start / start.norm(), torch.zeros_like(start)
    diagonal: list[float] = []
    beside: list[float] = [0.0]
    for iteration in range(1, MOST_ITERATIONS + 1):
        residual = product(vector)
        diagonal.append(float(residual @ vector))
        residual -= diagonal[-1] * vector + beside[-1] * previous
        beside.append(float(residual.norm()))
        if not np.isfinite(beside[-1]):
            return np.nan
        values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
        top = np.abs(values).argmax()
        exhausted = beside[-1] <= 1e-6 * abs(values[top])
        # A few steps at least: the start could lie near another eigenvector.
        if exhausted or (iteration > 5 and beside[-1] * abs(vectors[-1, top]) <= TOLERANCE * abs(values[top])):
            break
        vector, previous = residual / beside[-1], vector
        progress("smoothness", iteration, MOST_ITERATIONS)
    return float(abs(values[top]))


@shared
def smoothness(passes: Passes) -> Diagnostic:
    rows = passes.task.sample(DEFAULT_EXAMPLES, passes.options.seed)
    beta = local_smoothness(passes.task, rows, passes.progress)
    note = "an estimate: the bound needs β wherever a step can land, so for ReLU networks this is a heuristic"
    return Diagnostic(beta, "β, the largest |eigenvalue| of the Hessian here", len(rows), "estimate", notes=(note,))
