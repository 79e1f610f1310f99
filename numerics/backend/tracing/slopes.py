"""The slope of a hidden unit: the derivative of its value by its pre-activation, as backpropagation takes it."""

from collections.abc import Container

import torch
from torch import Tensor

from .graph import Kind, Operation


def slopes(unit: Operation, units: Container[Operation]) -> Tensor:
    """|∂h/∂z| for each entry of a unit that is not recurrent, and the largest where it has several z, as a gate has.

    `units` are the operations of all the hidden layers.
    """
    if not (unit.is_pointwise and unit.activated):
        return torch.ones_like(unit.value)
    values: dict[Operation, Tensor] = {}
    pre_activations: list[Tensor] = []

    def replayed(operation: Operation) -> Tensor:
        if operation not in values:
            if operation.replay and (operation is unit or (operation not in units and _is_inside(operation))):
                values[operation] = operation.replay([replayed(each) for each in operation.carriers])
            else:
                values[operation] = operation.value.detach()
                if operation.value.is_floating_point():
                    pre_activations.append(values[operation].requires_grad_())
        return values[operation]

    with torch.enable_grad():
        result = replayed(unit)
        total = result.sum()
    largest = torch.zeros_like(result)
    if result.requires_grad:
        for part in torch.autograd.grad(total, pre_activations, materialize_grads=True):
            largest = torch.maximum(largest, _folded(part.detach().abs(), result))
    return largest


def is_plain_relu(unit: Operation) -> bool:
    """Whether its slope is simply 1 where it is active, and 0 elsewhere."""
    return unit.function == "relu" and not (unit.carriers[0].is_pointwise and _is_inside(unit.carriers[0]))


def _is_inside(operation: Operation) -> bool:
    """Whether this step belongs to the activation. A bias, a normalisation or a residual sum comes before it."""
    if operation.kind is Kind.NONLINEAR:
        return True
    if len(operation.carriers) > 1:
        return all(each.is_pointwise for each in operation.carriers if each.activated) and _has_one_source(operation)
    return operation.activated or not (operation.weights or len(operation.operands) > 1)


def _has_one_source(operation: Operation) -> bool:
    def source(step: Operation) -> Operation:
        while step.is_pointwise:
            step = step.carriers[0]
        return step

    return len(set(map(source, operation.carriers))) == 1


def _folded(slope: Tensor, like: Tensor) -> Tensor:
    """`glu` takes both of its factors in one tensor."""
    for axis, size in enumerate(like.shape):
        if slope.shape[axis] != size:
            return slope.unflatten(axis, (-1, size)).amax(axis)
    return slope
