"""A user's loss, with what is known about it."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..tensors import tensors, widen
from .labels import BinaryCoding
from .masses import entries
from .named import NamedLoss, shaped_like

OUTPUT_KEYS = ("logits", "logit", "prediction", "predictions", "pred", "output", "outputs", "out")


def prediction(outputs: Any) -> Tensor:
    """The tensor that a standard loss applies to: the first of a tuple, the `logits` of a dict."""
    if isinstance(outputs, Tensor):
        return outputs
    if isinstance(outputs, tuple | list) and outputs:
        return prediction(outputs[0])
    fields = outputs if isinstance(outputs, Mapping) else getattr(outputs, "__dict__", {})
    key = next((key for key in OUTPUT_KEYS if key in fields), next(iter(fields)) if len(fields) == 1 else None)
    if key is None:
        raise ValueError(
            f"cannot tell which of the model's outputs ({', '.join(map(str, fields)) or type(outputs).__name__}) "
            "is its prediction: name it 'logits', or pass a loss function that picks it"
        )
    return prediction(fields[key])


class Objective:
    """Called with a batch's outputs and labels, gives their loss and its mass.

    The loss is a mean over some terms, such as tokens. A batch's mass is their number, or their total weight.
    """

    name: NamedLoss | None = None
    """Set if the loss is exactly the one of that name."""
    opaque = False
    """Whether only running the loss can tell that it is a mean."""
    needs_labels = True
    uneven: str | None = None
    """Why examples differ in mass, once any were seen to."""
    note: str | None = None
    """What a result should say about this loss."""
    beside_own_loss = False
    """Whether the model gives a loss of its own among its outputs."""

    def reads(self, outputs: Any) -> Any:
        """The part of the model's outputs that the loss is given."""
        if self.beside_own_loss and isinstance(outputs, tuple | list):
            outputs = [each for each in outputs if not isinstance(each, Tensor) or each.ndim]
        return prediction(outputs)

    def checked(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        """Outputs and labels in the form that `value` needs, or an error that says what is wrong with them."""
        raise NotImplementedError

    def value(self, outputs: Any, labels: Any) -> Tensor:
        raise NotImplementedError

    def masses(self, labels: Any) -> Tensor:
        """The mass of each row of these labels, as the data gives them, in float64."""
        return entries(tensors(labels)[0])

    def __call__(self, outputs: Any, labels: Any) -> tuple[Tensor, float]:
        loss, mass = self.value(*self.checked(outputs, labels)), float(self.masses(labels).sum())
        # A batch in which every label is ignored has no loss, where torch says 0/0.
        return (torch.zeros_like(loss) if self.opaque and not mass else loss), mass


def single(labels: Any) -> Tensor:
    if not isinstance(labels, Tensor):
        raise TypeError("this loss needs the labels as one tensor; for several, pass a loss function of your own")
    return labels


class Elementwise(Objective):
    name: NamedLoss

    def __init__(self, name: NamedLoss) -> None:
        self.name, self._binary = name, BinaryCoding()

    def checked(self, outputs: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
        labels = shaped_like(outputs, single(labels))
        return outputs, self._binary.positive(labels) * 2 - 1 if self.name is NamedLoss.LOGISTIC else labels

    def value(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.name.elementwise(widen(outputs), widen(labels)).mean()


class NoLoss(Objective):
    """Stands in where only the outputs matter."""

    needs_labels = False

    def checked(self, outputs: Tensor, labels: Any) -> tuple[Tensor, Any]:
        return outputs, labels

    def value(self, outputs: Tensor, labels: Any) -> Tensor:
        return outputs.mean()
