"""Regression labels on which any checkpoint is stuck, and those on which its gradient is strongest.

With `mse` and N outputs in all, a residual r has strength S = (4/N)·rᵀKr/‖r‖². So the labels stall the checkpoint
when r lies in the null space of the eNTK K, and are strongest when r is its top eigenvector.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..arguments import Progress, silent
from ..backend.data.examples import unlabelled
from ..backend.inspection import open_task
from ..backend.losses.objective import NoLoss
from ..backend.model.functional import ModelError
from ..backend.per_example.gram import MOST_ROWS
from ..random_numbers.seeding import generators_in_use
from ..runtime.thread_state import interruptible
from .jacobian import Jacobian
from .lanczos import top_eigenvector

MOST_OUTPUTS = 2**24
SMALL_KERNEL = 512
"""Up to this many rows, forming K is quicker than multiplying by it through the model."""
NULL = 1e-14
"""An eigenvalue this small beside ‖K‖ is zero to float64."""


@dataclass(frozen=True, eq=False, repr=False)
class FoundLabels:
    """The labels that `stalling_labels` or `strongest_labels` found."""

    labels: Tensor
    """Shaped like the model's outputs, and a mean squared error of 1 away from them."""
    strength: float
    """S = ‖g‖²/L under `mse`, measured by a backward pass."""
    exact: bool
    """Whether the gradient is zero, but for rounding."""
    note: str

    def __repr__(self) -> str:
        return (
            f"FoundLabels(shape={tuple(self.labels.shape)}, strength={self.strength:.3g}, exact={self.exact}): "
            f"{self.note}"
        )


@interruptible
def stalling_labels(model: nn.Module, inputs: Any, seed: int = 0, *, progress: Progress = silent) -> FoundLabels:
    """Labels a unit mean squared error from the model's outputs, on which it has no gradient.

    Equal inputs get equal labels. Where the eNTK of the distinct inputs has full rank there are no such labels: the
    result then holds the weakest ones, and `exact` is False. Either the trainable parameters or the outputs on
    distinct inputs must number at most 16,384.

    Args:
        model: Any torch module. It is run in eval mode, and left as it was.
        inputs: A tensor, an array, or a tuple or dict of them.
        seed: Of all that is random.
        progress: Called with a label, the work done and the work in all.

    >>> found = stalling_labels(nn.Linear(1, 1), torch.tensor([[0.0], [1.0], [2.0]]))
    >>> found.exact, found.strength < 1e-25
    (True, True)
    """
    with _linearised(model, inputs, seed) as jacobian:
        if min(jacobian.rows, jacobian.columns) > MOST_ROWS:
            raise ValueError(
                f"{jacobian.rows:,} outputs on distinct inputs and {jacobian.columns:,} trainable parameters: one of "
                f"the two must be at most {MOST_ROWS:,}, so pass fewer inputs or freeze some layers"
            )
        if jacobian.rows > jacobian.columns:
            direction, null_level = _beyond_the_parameters(jacobian, progress), math.inf
        else:
            kernel, precision = jacobian.kernel(progress), torch.finfo(jacobian.task.model.dtype).eps
            null_level = max(NULL, (100 * precision) ** 2) * float(kernel.norm())
            direction = _weakest(kernel, precision)
        labels, strength, eigenvalue = _along(jacobian, direction)
    if eigenvalue <= null_level:
        return FoundLabels(labels, strength, True, "the gradient is zero, but for rounding")
    return FoundLabels(labels, strength, False, "not exact: the eNTK has full rank, and this is its weakest direction")


@interruptible
def strongest_labels(model: nn.Module, inputs: Any, seed: int = 0, *, progress: Progress = silent) -> FoundLabels:
    """Labels a unit mean squared error from the model's outputs, with the greatest strength: S = 4λ_max(K)/N.

    Args:
        model: Any torch module. It is run in eval mode, and left as it was.
        inputs: A tensor, an array, or a tuple or dict of them.
        seed: Of all that is random.
        progress: Called with a label, the work done and the work in all.

    >>> round(strongest_labels(nn.Linear(1, 1, bias=False), torch.tensor([[1.0], [2.0]])).strength, 9)
    10.0
    """
    with _linearised(model, inputs, seed) as jacobian:
        labels, strength, _ = _along(jacobian, _strongest(jacobian, progress))
    return FoundLabels(labels, strength, strength == 0, "the strongest direction of the eNTK")


@contextmanager
def _linearised(model: nn.Module, inputs: Any, seed: int) -> Iterator[Jacobian]:
    """In float64, unless the model casts to a type of its own."""
    if isinstance(inputs, torch.utils.data.Dataset | torch.utils.data.DataLoader):
        raise TypeError("inputs must be tensors or arrays, so that the labels can follow their order")
    with ExitStack() as stack:
        try:
            task = stack.enter_context(open_task(model, unlabelled(inputs), NoLoss(), seed=seed, dtype=torch.float64))
        except (ModelError, TypeError):
            task = stack.enter_context(open_task(model, unlabelled(inputs), NoLoss(), seed=seed))
        jacobian = Jacobian(task)
        if jacobian.rows > MOST_OUTPUTS:
            raise ValueError(f"{jacobian.rows:,} outputs on distinct inputs; the limit is {MOST_OUTPUTS:,}")
        yield jacobian


def _along(jacobian: Jacobian, direction: Tensor) -> tuple[Tensor, float, float]:
    """The labels that a direction z stands for, their strength, and zᵀAAᵀz/‖z‖²."""
    task, direction = jacobian.task, direction / direction.norm()
    outputs, count = jacobian.outputs(), task.size * jacobian.outputs_each
    eigenvalue = float(jacobian.pull(direction).square().sum())
    task.require_finite("an output or its gradient", float(outputs.sum()), eigenvalue)
    labels = outputs + (math.sqrt(count) * direction / jacobian.root_counts).view_as(outputs)
    wide = any(each.dtype == torch.float64 for each in task.model.originals.values())
    labels = labels[jacobian.copy_of].to(task.model.device, torch.float64 if wide else torch.float32)
    return labels, 4 * eigenvalue / count, eigenvalue


def _beyond_the_parameters(jacobian: Jacobian, progress: Progress) -> Tensor:
    """A null vector, where there are more rows than parameters.

    Any P + 1 rows are dependent, and so are any P + 1 signed sums of rows. Summing them in groups first makes the
    work one pass over the data and one factorisation of about P × P, however many inputs there are.
    """
    parameters = jacobian.columns
    # With no groups to spare, the residual would gather on the few with the smallest gradients.
    count = min(jacobian.rows, parameters + parameters // 4 + 1)
    groups = _normal(jacobian.rows).sign().tensor_split(count)
    sums, start = groups[0].new_empty(parameters, count).T, 0
    for index, signs in enumerate(groups):
        sums[index] = jacobian.pull(signs, start)
        start += len(signs)
        progress("gradients", start, jacobian.rows)
    # The columns of Q past the first P are orthogonal to every column of the matrix, whatever its rank.
    mixture = torch.cat([sums.new_zeros(parameters), _normal(count - parameters)])
    weights = torch.ormqr(*torch.geqrf(sums), mixture[:, None])
    return torch.cat([weight * signs for weight, signs in zip(weights, groups, strict=True)])


def _weakest(kernel: Tensor, precision: float) -> Tensor:
    """A random null vector, or else the bottom eigenvector, from one Cholesky factorisation. Overwrites the kernel."""
    size, vector = float(kernel.norm()), _normal(len(kernel))
    if not size:
        return vector
    ridge = 4 * precision
    kernel.div_(size).diagonal().add_(ridge)
    while (factor := torch.linalg.cholesky_ex(kernel)).info:
        kernel.diagonal().add_(9 * ridge)
        ridge *= 10

    def solve(right: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(factor.L, right[:, None], upper=False)
        return torch.linalg.solve_triangular(factor.L.T, half, upper=True)[:, 0]

    for _ in range(4):
        vector = solve(vector / vector.norm())
    vector /= vector.norm()
    return vector if vector @ kernel @ vector <= 2 * ridge else solve(top_eigenvector(solve, vector))


def _strongest(jacobian: Jacobian, progress: Progress) -> Tensor:
    def through_the_model(vector: Tensor) -> Tensor:
        pulled = jacobian.pull(vector)
        image = jacobian.push(pulled)
        # A layer that can be differentiated only once may drop out of the product without an error.
        if not math.isclose(vector @ image, pulled @ pulled, rel_tol=1e-4, abs_tol=1e-9 * float(image.norm())):
            raise RuntimeError("Av does not match Aᵀz")
        return image

    start = _normal(jacobian.rows)
    if jacobian.rows > SMALL_KERNEL:
        with suppress(RuntimeError):
            jacobian.keep_graphs()
            return top_eigenvector(through_the_model, start)
    if jacobian.rows > MOST_ROWS:
        jacobian.task.require_finite("an output", float(jacobian.outputs().sum()))
        raise ValueError(f"the model has no second derivative, which limits it to {MOST_ROWS:,} outputs in all")
    return top_eigenvector(jacobian.kernel(progress).mv, start)


def _normal(size: int) -> Tensor:
    generators = generators_in_use()
    assert generators, "the task sets them up"
    return torch.randn(size, dtype=torch.float64, device="cpu", generator=generators.on(torch.device("cpu")))
