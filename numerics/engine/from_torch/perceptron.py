"""A task as the compiled engine takes it."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...perceptrons import Architecture, Layers
from ...problem.losses import NamedLoss
from ...problem.problem import Problem
from ...problem.tensors import nbytes
from .modules import recognise

MOST_BYTES = 2**28
"""The engine holds all the inputs at once."""


class Perceptron(NamedTuple):
    network: Architecture
    layers: Layers
    inputs: Tensor
    labels: Tensor


def as_perceptron(task: Problem) -> Perceptron | None:
    """With its labels checked, if the model is a plain multilayer perceptron under a named loss."""
    loss, inputs = task.objective.name, task.take(task.trial_rows).inputs
    if (
        loss is None
        or not task.examples.stacked
        or not isinstance(inputs, Tensor)
        or task.size * nbytes(inputs[0]) > MOST_BYTES
    ):
        return None
    if task.model.gradient_hooks():
        return None
    recognised = recognise(task.model.module, inputs.ndim, str(loss))
    if recognised is None:
        return None
    inputs, labels = task.take(np.arange(task.size))
    labels = task.checked_labels(labels)
    soft_labels = loss is NamedLoss.CROSS_ENTROPY and labels.ndim > 1
    return None if task.coupling or soft_labels else Perceptron(*recognised, inputs, labels)
