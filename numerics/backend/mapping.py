"""Running a model under `torch.vmap`, with other weights for each part of a batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .data.batch import Batch
from .model.functional import Weights
from .task import Mode, Task
from .tensors import tensors, with_tensors


def mapped_outputs(
    task: Task,
    stack: Weights,
    batch: Batch,
    count: int,
    mode: Callable[[Weights], Mode],
    finish: Callable[[Any, Any], Tensor] | None = None,
) -> Any:
    """The outputs where each of `count` equal parts of the batch is given alone to its own slice of the weights.

    With `finish`, it is what that makes of each part's outputs and labels. The parts are joined on the first axis.
    """
    template = []

    def forward(weights: Weights, leaves: list[Tensor]) -> list[Tensor]:
        (inputs, labels), under = with_tensors(batch, leaves), mode(weights)
        with task.model.using(weights):
            outputs = task.outputs(inputs, under=under)
            with under:
                template.append(finish(outputs, labels)[None] if finish else outputs)
        return tensors(template[0])

    mapped = torch.vmap(forward)(stack, [leaf.unflatten(0, (count, -1)) for leaf in tensors(batch)])
    return with_tensors(template[0], [each.flatten(0, 1) for each in mapped])
