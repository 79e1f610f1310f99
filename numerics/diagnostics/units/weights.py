"""The size of the weights."""

from ...backend.tensors import squared_norm
from ..passes import Diagnostic, Passes


def weight_norm(passes: Passes) -> Diagnostic:
    passes.task.model.require_finite()
    return Diagnostic(squared_norm(passes.task.model.weights) ** 0.5, "L2 norm of the trainable parameters", 0)
