"""The empirical neural tangent kernel: K_ij = ⟨∇f(x_i), ∇f(x_j)⟩, of size nC × nC for C outputs.

f is everything that the loss reads of the model's outputs. Where C is too large, a sketch takes the place of f: its
projections on a few random directions, the same for every example.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...arguments import silent
from ...backend.data.examples import unlabelled
from ...backend.inspection import open_task
from ...backend.losses.labels import IGNORED
from ...backend.losses.objective import NoLoss
from ...backend.per_example.gradients import PerExample
from ...backend.per_example.gram import MOST_ROWS, Gram, Unmeasurable, require_own_gradients
from ...backend.task import Task
from ...random_numbers.batches import Rows
from ...runtime.thread_state import interruptible
from .. import budget
from ..diagnosis import Diagnostic
from ..passes import Passes, shared
from ..table import Need
from .kernels import DEFAULT_EXAMPLES, affordable_examples, gram_rank, is_affordable, shared_loss_route

SCALAR_KERNEL_EXAMPLES = 512
LEAST_EXACT_EXAMPLES = 32
"""Rather than fall below this, the kernel is sketched."""
MOST_DIRECTIONS = 8


@interruptible
def entk_matrix(model: nn.Module, inputs: Any, *, dtype: torch.dtype | None = None) -> Tensor:
    """K in float64, computed in `dtype`, by default the model's. Row i·C + c is output c of example i.

    >>> entk_matrix(nn.Linear(2, 1, bias=False), torch.tensor([[1.0, 2.0], [3.0, 4.0]])).tolist()
    [[5.0, 11.0], [11.0, 25.0]]
    """
    with open_task(model, unlabelled(inputs), NoLoss(), dtype=dtype) as task:
        return entk(task).matrix(np.arange(task.size), silent, "eNTK")


def entk(task: Task) -> Gram:
    return Outputs(task, seed=0).kernel(None)


def entk_rank(passes: Passes) -> Diagnostic:
    outputs, directions, examples = planned_entk(passes)
    matrix = outputs.kernel(directions).matrix(
        passes.task.sample(examples, passes.options.seed), passes.progress, "eNTK"
    )
    if directions is None:
        return gram_rank(passes, matrix, examples, "the eNTK", "exact")
    what = f"the eNTK of {directions} random projection{'s' * (directions > 1)} of the outputs"
    return gram_rank(passes, matrix, examples, what, "sketch")


@shared
def planned_entk(passes: Passes) -> tuple["Outputs", int | None, int]:
    """The number of directions of the sketch, or None for the exact kernel, and the number of examples."""
    # On a large model, trying the routes takes as long as the kernel itself.
    is_large = budget.forward_work(passes) > budget.WORK_IN_A_SECOND / 100 and not passes.task.indivisible
    outputs = Outputs(passes.task, passes.options.seed, shared_loss_route(passes) if is_large else None)
    size = passes.task.size
    if asked := min(passes.options.kernel_examples or 0, size):
        too_many = outputs.count > MOST_ROWS // DEFAULT_EXAMPLES and asked > outputs.kernel(None).most_examples()
        directions = MOST_DIRECTIONS if too_many or not outputs.same_for_all else None
        outputs.kernel(directions).require_fit(asked)
        return outputs, directions, asked

    def fits(directions: int | None, examples: int) -> bool:
        return is_affordable(passes, outputs.kernel(directions), min(examples, size), Need.ENTK)

    if outputs.same_for_all and (outputs.count == 1 or fits(None, LEAST_EXACT_EXAMPLES)):
        directions, wanted = None, max(DEFAULT_EXAMPLES, SCALAR_KERNEL_EXAMPLES // outputs.count)
    else:
        most = min(MOST_DIRECTIONS, max(outputs.count - 1, 1))
        directions, wanted = budget.largest_affordable(most, 1, lambda k: fits(k, DEFAULT_EXAMPLES)), DEFAULT_EXAMPLES
    return outputs, directions, affordable_examples(passes, outputs.kernel(directions), wanted, Need.ENTK)


class Outputs:
    """The numbers whose gradients make the kernel. One per-example route serves every choice of them."""

    def __init__(self, task: Task, seed: int, like: PerExample | None = None) -> None:
        require_own_gradients(task.traits.model_coupling)
        self._task, self._seed = task, seed
        self._factors: dict[tuple[int, int, int], Tensor] = {}
        shapes = self._shapes(task.trial_rows[-1:])
        self.count = sum(map(math.prod, shapes))
        if not self.count:
            raise Unmeasurable("the loss reads none of the model's outputs")
        # The trial's first example is the smallest, and its last the largest.
        self.same_for_all = task.examples.stacked or shapes == self._shapes(task.trial_rows[:1])
        self._kernels: dict[int | None, Gram] = {}
        self._directions: int | None = 1
        self._route = PerExample(task, self._summed, like=like)

    @torch.no_grad()
    def _shapes(self, row: Rows) -> list[torch.Size]:
        return [each.shape for each in self._task.read_outputs(self._task.outputs(self._task.take(row).inputs))]

    def kernel(self, directions: int | None) -> Gram:
        """Of a sketch with so many directions, or with None of all the outputs. Only the latest can be computed."""
        self._directions = directions
        if directions not in self._kernels:
            self._kernels[directions] = Gram(self._task, self._route, directions or self.count)
        return self._kernels[directions]

    def _summed(self, outputs: Any, labels: Any) -> Tensor:
        parts = [_without_padding(each, labels) for each in self._task.read_outputs(outputs)]
        # Otherwise the outputs are those of one example, in whatever layout.
        parts = [each.sum(0) if self._task.traits.batch_first else each for each in parts]
        if self._directions is None:
            return torch.cat([each.flatten() for each in parts])
        return torch.stack([self._projected(index, each) for index, each in enumerate(parts)]).sum(0)

    def _projected(self, index: int, values: Tensor) -> Tensor:
        """Each direction is a product of one vector for each axis, so that it takes little memory."""
        count, values = self._directions, values.reshape(values.shape or (1,))
        projected = values @ self._factor(index, values.ndim - 1, values)[:, :count]
        for axis in reversed(range(values.ndim - 1)):
            projected = (projected * self._factor(index, axis, values)[:, :count]).sum(-2)
        return projected

    def _factor(self, index: int, axis: int, values: Tensor) -> Tensor:
        """Random signs. A shorter sequence gets the first of those that a longer one gets."""
        key = index, axis, values.shape[axis]
        if key not in self._factors:
            draws = np.random.default_rng([self._seed, index, axis]).random((key[2], MOST_DIRECTIONS))
            self._factors[key] = torch.tensor(np.sign(draws - 0.5), dtype=values.dtype, device=values.device)
        return self._factors[key]


def _without_padding(values: Tensor, labels: Any) -> Tensor:
    """The loss reads nothing at the positions of a sequence whose labels are ignored."""
    is_sequence = isinstance(labels, Tensor) and labels.ndim > 1 and labels.shape == values.shape[:-1]
    return values * (labels != IGNORED)[..., None] if is_sequence and not labels.is_floating_point() else values
