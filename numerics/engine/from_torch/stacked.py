"""Mini-batch gradients of a stack of perceptrons, from batched matrix products. Nothing has to be compiled."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...backend.losses.named import NamedLoss
from ...backend.model.functional import Weights
from ...backend.model.sequential import as_chain
from ...backend.task import Task
from ...random_numbers.batches import Rows
from .modules import ACTIVATION_MODULES
from .perceptron import Perceptron, as_perceptron

_aten = torch.ops.aten
_BACKWARD: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "relu": lambda delta, z, h: _aten.threshold_backward.default(delta, z, 0),
    "leaky_relu": lambda delta, z, h: _aten.leaky_relu_backward.default(delta, z, 0.01, False),
    "tanh": lambda delta, z, h: _aten.tanh_backward.default(delta, h),
    "sigmoid": lambda delta, z, h: _aten.sigmoid_backward.default(delta, h),
    "gelu": lambda delta, z, h: _aten.gelu_backward.default(delta, z),
    "silu": lambda delta, z, h: _aten.silu_backward.default(delta, z),
}
"""From the derivative by an activation h, that by its pre-activation z."""


def stacked_perceptron(task: Task) -> "StackedPerceptron | None":
    """None unless the task's model is certain to train as one of the engine's networks."""
    model, traits = task.model, task.traits
    if traits.random or traits.stateful or not task.objective.name or not task.examples.stacked:
        return None
    inputs, usual = task.take(task.trial_rows).inputs, model.module
    if not isinstance(inputs, Tensor):
        return None
    chain = usual if traits.rowwise else as_chain(model, inputs)
    if chain is None:
        return None
    model.module = chain
    try:
        perceptron = as_perceptron(task)
    finally:
        model.module = usual
    if perceptron is None or perceptron.network.activation not in _BACKWARD:
        return None
    names = {id(weight): name for name, weight in model.weights.items()}
    linears = [each for each in chain.modules() if isinstance(each, nn.Linear)]
    layers = [(names[id(each.weight)], names.get(id(each.bias))) for each in linears]
    used = {name for layer in layers for name in layer if name}
    return StackedPerceptron(perceptron, layers) if used == set(model.weights) else None


class StackedPerceptron:
    def __init__(self, perceptron: Perceptron, layers: list[tuple[str, str | None]]) -> None:
        """`layers` holds the names of each layer's weight and bias."""
        network, _, inputs, labels = perceptron
        self._layers, self._loss = layers, NamedLoss(network.loss)
        self._activation, self._backward = (
            ACTIVATION_MODULES[network.activation]().forward,
            _BACKWARD[network.activation],
        )
        self._inputs = inputs.flatten(1)
        classes = self._loss is NamedLoss.CROSS_ENTROPY
        self._targets = labels.reshape(len(inputs), -1).to(torch.int64 if classes else inputs.dtype)

    @torch.no_grad()
    def __call__(self, weights: Weights, rows: Rows) -> tuple[Tensor, Weights]:
        """Each copy's loss on its row of `rows`, and the gradients. Activations are (copies, units, examples)."""
        picks = torch.from_numpy(rows.ravel())
        values, sums = [self._inputs.index_select(0, picks).view(*rows.shape, -1).mT], list[Tensor]()
        for weight, bias in self._layers:
            if sums:
                values.append(self._activation(sums[-1]))
            product = torch.bmm(weights[weight], values[-1])
            sums.append(product.add_(weights[bias].unsqueeze(2)) if bias else product)
        losses, delta = self._losses(sums.pop(), self._targets.index_select(0, picks).view(*rows.shape, -1).mT)
        parts = {}
        for weight, bias in reversed(self._layers):
            below = values.pop()
            parts[weight] = torch.bmm(delta, below.mT)
            if bias:
                parts[bias] = delta.sum(2)
            if sums:
                delta = self._backward(torch.bmm(weights[weight].mT, delta), sums.pop(), below)
        return losses, parts

    def _losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each copy's mean loss, and its derivative by the outputs."""
        share = 1 / targets.shape[1:].numel()
        if self._loss is NamedLoss.CROSS_ENTROPY:
            logarithms = outputs.log_softmax(1)
            terms = logarithms.gather(1, targets).neg_()
            slopes = logarithms.exp_().scatter_add_(1, targets, torch.full_like(terms, -1))
        elif self._loss is NamedLoss.LOGISTIC:
            wrongness = -targets * outputs
            terms, slopes = functional.softplus(wrongness), wrongness.sigmoid().mul_(-targets)
        else:
            errors = outputs - targets
            terms, slopes = errors.square(), errors.mul_(2)
        return terms.mean((1, 2)), slopes.mul_(share)
