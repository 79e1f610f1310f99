"""The losses that go by name."""

from enum import StrEnum

import torch
from torch import Tensor
from torch.nn import functional

from ...arguments import one_of


class NamedLoss(StrEnum):
    """A loss's name, which is also the loss: `NamedLoss("mse")(outputs, labels)` is the mean over examples.

    `mse` is (f − y)², with no ½. `logistic` is log(1 + exp(−yf)), with y = ±1 or 0/1.
    """

    MSE = "mse"
    LOGISTIC = "logistic"
    CROSS_ENTROPY = "cross_entropy"

    @classmethod
    def _missing_(cls, value: object) -> "NamedLoss":
        return cls(one_of("loss", value, [each.value for each in cls]))

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self is NamedLoss.CROSS_ENTROPY:
            return functional.cross_entropy(outputs, labels)
        return self.elementwise(outputs, shaped_like(outputs, labels)).mean()

    def elementwise(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self is NamedLoss.MSE:
            return (outputs - labels).square()
        if self is NamedLoss.LOGISTIC:
            return -functional.logsigmoid(torch.where(labels > 0, outputs, -outputs))
        return functional.cross_entropy(outputs, labels, reduction="none")


def differ_by_unit_axes(first: torch.Size, second: torch.Size) -> bool:
    return [size for size in first if size != 1] == [size for size in second if size != 1]


def shaped_like(outputs: Tensor, labels: Tensor) -> Tensor:
    """The labels in the outputs' shape, so that (n,) never broadcasts against (n, 1)."""
    if not differ_by_unit_axes(outputs.shape, labels.shape):
        raise ValueError(
            f"the model gives each example an output of shape {tuple(outputs.shape[1:])}, "
            f"but its label has shape {tuple(labels.shape[1:])}"
        )
    return labels.reshape(outputs.shape)
