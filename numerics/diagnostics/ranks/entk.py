"""The empirical neural tangent kernel: K_ij = ⟨∇f(x_i), ∇f(x_j)⟩, of size nC × nC for C outputs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainability.numerics.backend.data.examples import unlabelled
from trainability.numerics.backend.inspection import open_task
from trainability.numerics.backend.losses.objective import NoLoss, prediction
from trainability.numerics.backend.per_example.gradients import PerExample
from trainability.numerics.backend.per_example.gram import DEFAULT_EXAMPLES, Gram, Unmeasurable, require_own_gradients
from trainability.numerics.backend.task import Task
from trainability.numerics.diagnostics.diagnosis import Diagnostic
from trainability.numerics.diagnostics.passes import Passes, shared
from trainability.numerics.diagnostics.ranks.kernels import gram_rank
from trainability.numerics.progress import silent
from trainability.numerics.thread_state import interruptible

SCALAR_KERNEL_EXAMPLES = 512


@interruptible
def entk_matrix(model: nn.Module, inputs: Any, *, dtype: torch.dtype | None = None) -> Tensor:
    """K in float64, computed in `dtype`, by default the model's. Row i·C + c is output c of example i.

    >>> entk_matrix(nn.Linear(2, 1, bias=False), torch.tensor([[1.0, 2.0], [3.0, 4.0]])).tolist()
    [[5.0, 11.0], [11.0, 25.0]]
    """
    with open_task(model, unlabelled(inputs), NoLoss(), dtype=dtype) as task:
        return entk(task).matrix(np.arange(task.size), silent, "eNTK")


def entk(task: Task) -> Gram:
    require_own_gradients(task.traits.model_coupling)
    return Gram(task, PerExample(task, _summed_outputs), output_count(task))


@torch.no_grad()
def output_count(task: Task) -> int:
    outputs = task.outputs(task.take(task.trial_rows).inputs)
    try:
        outputs = prediction(outputs)
    except ValueError as error:
        raise Unmeasurable("the model has several outputs, and none is named 'logits'") from error
    if outputs.shape[:1] != task.trial_rows.shape:
        raise Unmeasurable("the model's outputs do not have one row for each example")
    return outputs[0].numel()


def _summed_outputs(outputs: Any, labels: Any) -> Tensor:
    return prediction(outputs).sum(0).flatten()


def entk_rank(passes: Passes) -> Diagnostic:
    kernel = shared_entk(passes)
    default = max(DEFAULT_EXAMPLES, SCALAR_KERNEL_EXAMPLES // kernel.scalars)
    return gram_rank(passes, kernel, default, "eNTK", "the eNTK", "exact")


@shared
def shared_entk(passes: Passes) -> Gram:
    return entk(passes.task)
