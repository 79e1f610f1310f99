"""Regression labels on which any checkpoint is stuck, and those on which its gradient is strongest.

With `mse` and N outputs in all, a residual r has strength S = (4/N)·rᵀKr/‖r‖². So the labels stall the checkpoint
when r lies in the null space of the eNTK K, and are strongest when r is its top eigenvector.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..arguments import Progress, shown
from ..diagnostics.curvature import Operator, lanczos, second_derivative
from ..diagnostics.passes import Unmeasurable, require_own_gradients
from ..diagnostics.ranks import entk
from ..diagnostics.splitting import first_alike
from ..gradients.per_example import MOST_ROWS
from ..problem.data import unlabelled
from ..problem.inspection import open_problem
from ..problem.losses import NoLoss
from ..problem.model import ModelError
from ..problem.problem import Problem
from ..problem.tensors import flattened, gradient
from ..routes import memory_limit
from ..seeds import Rows
from ..torch_compat import interruptible

MOST_OUTPUTS = 2**24
NULL = 1e-14
"""An eigenvalue this small, relative to ‖K‖, is zero to float64."""
KEPT_BYTES = 2**30
BASIS, RESTARTS = 64, 20


@dataclass(frozen=True, eq=False)
class FoundLabels:
    """The labels that `stalling_labels` or `strongest_labels` found."""

    labels: Tensor = field(repr=False)
    """Shaped like the model's outputs, at a mean squared error of 1. They are float32 unless the model is float64."""
    strength: float
    """S = ‖g‖²/L under `mse`, measured by a backward pass before the labels are rounded to float32."""
    exact: bool
    """Whether the gradient is zero, but for rounding."""
    note: str


@interruptible
def stalling_labels(model: nn.Module, inputs: Any, seed: int = 0, *, progress: Progress | None = None) -> FoundLabels:
    """Find regression labels on which the model has a mean squared error of 1, and yet no gradient.

    Equal inputs get equal labels. Where the eNTK of the distinct inputs has full rank there are no such labels: the
    result then holds the weakest ones, and `exact` is False. Either the trainable parameters or the outputs on
    distinct inputs must number at most 16,384. For the smaller number m, it takes time m³ and a few m × m matrices.

    Args:
        model: Any torch module whose output for an example does not depend on the rest of the batch. A copy runs in
            eval mode, and in float64 unless it casts to float32 itself. Frozen parameters do not count.
        inputs: A tensor, an array, or a tuple or dict of them.
        seed: The seed of the random choice among the labels that stall the model.
        progress: Called with a label, the work done and the work in all.

    >>> found = stalling_labels(nn.Linear(1, 1), torch.tensor([[0.0], [1.0], [2.0]]))
    >>> found.exact, found.strength < 1e-25
    (True, True)
    """
    with shown(progress) as progress, _linearised(model, inputs, seed) as jacobian:
        if min(jacobian.rows, jacobian.columns) > MOST_ROWS:
            raise ValueError(
                f"the outputs on distinct inputs, or else the trainable parameters, must number at most {MOST_ROWS:,}: "
                "pass fewer inputs, or freeze some layers"
            )
        if jacobian.rows > jacobian.columns:
            direction, null_level = _beyond_the_parameters(jacobian, progress), math.inf
        else:
            kernel, precision = jacobian.kernel(progress), torch.finfo(jacobian.problem.model.dtype).eps
            null_level = max(NULL, (100 * precision) ** 2) * float(kernel.norm())
            direction = _weakest(kernel, precision, jacobian.normal(jacobian.rows))
        labels, strength, eigenvalue = jacobian.labels(direction)
    if eigenvalue <= null_level:
        return FoundLabels(labels, strength, True, "the gradient is zero, but for rounding")
    return FoundLabels(labels, strength, False, "not exact: the eNTK has full rank, and this is its weakest direction")


@interruptible
def strongest_labels(model: nn.Module, inputs: Any, seed: int = 0, *, progress: Progress | None = None) -> FoundLabels:
    """Find the regression labels, at a mean squared error of 1, on which the model's gradient is largest.

    Their strength is 4λ/N, for N outputs and the eNTK's largest eigenvalue λ. Finding it takes some tens of passes over
    the data. There may be 2²⁴ outputs on distinct inputs, or 16,384 if the model has no second derivative.

    Args:
        model: As for `stalling_labels`.
        inputs: A tensor, an array, or a tuple or dict of them.
        seed: The seed of the iteration's random start.
        progress: Called with a label, the work done and the work in all.

    >>> round(strongest_labels(nn.Linear(1, 1, bias=False), torch.tensor([[1.0], [2.0]])).strength, 9)
    10.0
    """
    with shown(progress) as progress, _linearised(model, inputs, seed) as jacobian:
        start = jacobian.normal(jacobian.rows)
        try:
            direction = top_eigenvector(jacobian.kernel_products(), start)
        except Unmeasurable as reason:
            if jacobian.rows > MOST_ROWS:
                raise ValueError(f"{reason}, which limits it to {MOST_ROWS:,} outputs in all") from None
            direction = top_eigenvector(jacobian.kernel(progress).mv, start)
        labels, strength, _ = jacobian.labels(direction)
    return FoundLabels(labels, strength, strength == 0, "the strongest direction of the eNTK")


class Jacobian:
    """A = √w·J, with one row for each output of each distinct input, and w the number of times that the input occurs.

    A unit vector z stands for the residual z/√w on every copy of an input, whose gradient is along Aᵀz. The matrix is
    never formed, and all vectors are float64, on the CPU.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        require_own_gradients(problem.traits.model_coupling)
        self.problem, self._random = problem, np.random.default_rng(seed)
        self._each = self._outputs(problem.trial_rows)[0].numel()
        first = first_alike(problem, np.arange(problem.size))
        self._distinct, self._copy_of, counts = np.unique(first, return_inverse=True, return_counts=True)
        self._roots = torch.from_numpy(np.sqrt(counts).repeat(self._each))
        self.rows, self.columns = len(self._roots), problem.model.size
        if self.rows > MOST_OUTPUTS:
            raise ValueError(f"{self.rows:,} outputs on distinct inputs; the limit is {MOST_OUTPUTS:,}")

    def normal(self, size: int) -> Tensor:
        return torch.from_numpy(self._random.standard_normal(size))

    def kernel(self, progress: Progress) -> Tensor:
        """AAᵀ."""
        return entk(self.problem, self._distinct, progress).cpu().mul_(self._roots).mul_(self._roots[:, None])

    def pull(self, values: Tensor, start: int = 0, outputs: Sequence[Tensor] = ()) -> Tensor:
        """Aᵀz, for the z that holds `values` from row `start` on and is zero elsewhere.

        The model is run on each chunk of those rows, unless its `outputs` on them are given.
        """
        first, before = divmod(start, self._each)
        residual = values * self._roots[start : start + len(values)]
        residual = nn.functional.pad(residual, (before, -(before + len(values)) % self._each))
        chunks = self.problem.chunks(rows=self._distinct[first : first + len(residual) // self._each])
        total = values.new_zeros(self.columns)
        for each in outputs or map(self._outputs, chunks):
            value = each.flatten() @ residual[: each.numel()].to(each)
            total += flattened(gradient(value, self.problem.model.weights, retain_graph=True)).cpu()
            residual = residual[each.numel() :]
        return total

    def kernel_products(self) -> Operator:
        """z ↦ AAᵀz, where Av is the derivative of zᵀAv by z. The model must be twice differentiable."""
        problem, chunks = self.problem, list(self.problem.chunks(rows=self._distinct))

        def graph(rows: Rows) -> tuple[Tensor, Operator]:
            with problem.twice_differentiable():
                outputs = self._outputs(rows).flatten()
            z = torch.zeros_like(outputs, requires_grad=True)
            return outputs, second_derivative(outputs @ z, problem.model.weights, {"z": z})

        # If there is room for the graphs, each product is two backward passes.
        needed = 2 * len(self._distinct) * problem.traits.example_bytes + 16 * len(chunks) * self.columns
        kept = list(map(graph, chunks)) if needed <= memory_limit(KEPT_BYTES) else []

        def product(z: Tensor) -> Tensor:
            pulled = self.pull(z, outputs=[each for each, _ in kept])
            pushed = [times(pulled.to(outputs)).cpu() for outputs, times in kept or map(graph, chunks)]
            image = torch.cat(pushed) * self._roots
            # A layer that can be differentiated only once may drop out of the product without an error.
            if abs(z @ image - pulled @ pulled) > 1e-4 * image.norm():
                raise Unmeasurable("the model has no second derivative")
            return image

        return product

    def labels(self, direction: Tensor) -> tuple[Tensor, float, float]:
        """The labels that a direction z stands for, their strength, and zᵀAAᵀz/‖z‖²."""
        problem, direction = self.problem, direction / direction.norm()
        with torch.no_grad():
            outputs = torch.cat([self._outputs(rows).cpu() for rows in problem.chunks(rows=self._distinct)])
        count, eigenvalue = problem.size * self._each, float(self.pull(direction).square().sum())
        problem.require_finite("an output or its gradient", float(outputs.sum()), eigenvalue)
        labels = (outputs + (math.sqrt(count) * direction / self._roots).view_as(outputs))[self._copy_of]
        wide = any(each.dtype == torch.float64 for each in problem.model.originals.values())
        return (labels if wide else labels.float()).to(problem.model.device), 4 * eigenvalue / count, eigenvalue

    def _outputs(self, rows: Rows) -> Tensor:
        return self.problem.outputs(self.problem.take(rows).inputs)


@contextmanager
def _linearised(model: nn.Module, inputs: Any, seed: int) -> Iterator[Jacobian]:
    """In float64, unless the model casts to a type of its own."""
    if isinstance(inputs, torch.utils.data.Dataset | torch.utils.data.DataLoader):
        raise TypeError("inputs must be tensors or arrays, so that the labels can follow their order")
    given = model, unlabelled(inputs), NoLoss()
    with ExitStack() as stack:
        try:
            problem = stack.enter_context(open_problem(*given, seed=seed, dtype=torch.float64))
        except (ModelError, TypeError):
            problem = stack.enter_context(open_problem(*given, seed=seed))
        yield Jacobian(problem, seed)


def _beyond_the_parameters(jacobian: Jacobian, progress: Progress) -> Tensor:
    """A null vector, where there are more rows than parameters.

    Any P + 1 rows are dependent, and so are any P + 1 signed sums of rows. Summing them in groups first makes the
    work one pass over the data and one factorisation of about P × P, however many inputs there are.
    """
    parameters = jacobian.columns
    # With no groups to spare, the residual would gather on the few with the smallest gradients.
    count = min(jacobian.rows, parameters + parameters // 4 + 1)
    groups = jacobian.normal(jacobian.rows).sign().tensor_split(count)
    sums, start = groups[0].new_empty(parameters, count).T, 0
    for row, signs in zip(sums, groups, strict=True):
        row.copy_(jacobian.pull(signs, start))
        progress("gradients", start := start + len(signs), jacobian.rows)
    # The columns of Q past the first P are orthogonal to every column of the matrix, whatever its rank.
    mixture = nn.functional.pad(jacobian.normal(count - parameters), (parameters, 0))
    weights = torch.ormqr(*torch.geqrf(sums), mixture[:, None])
    return torch.cat(list(map(torch.mul, weights, groups)))


def _weakest(kernel: Tensor, precision: float, vector: Tensor) -> Tensor:
    """A null vector near the random `vector`, or else the bottom eigenvector. It overwrites the kernel."""
    ridge = 4 * precision
    kernel.div_(kernel.norm() or 1).diagonal().add_(ridge)
    while (factor := torch.linalg.cholesky_ex(kernel)).info:
        kernel.diagonal().add_(9 * ridge)
        ridge *= 10

    def solve(right: Tensor) -> Tensor:
        # `cholesky_solve` would copy the factor.
        half = torch.linalg.solve_triangular(factor.L, right[:, None], upper=False)
        return torch.linalg.solve_triangular(factor.L.T, half, upper=True)[:, 0]

    for _ in range(4):
        vector = nn.functional.normalize(solve(vector), dim=0, eps=0)
    return vector if vector @ kernel @ vector <= 2 * ridge else solve(top_eigenvector(solve, vector))


def top_eigenvector(product: Operator, start: Tensor) -> Tensor:
    """Of a positive semi-definite operator. Where the top of the spectrum is too crowded, the best vector found."""
    basis = start.new_empty(BASIS, len(start))
    for _ in range(RESTARTS):
        _, coordinates, converged = lanczos(product, start, BASIS, 1e-6, lambda step, each: basis[step - 1].copy_(each))
        start = torch.from_numpy(coordinates) @ basis[: len(coordinates)]
        if converged:
            break
    return start
