"""The loss that a model computes itself, and making a named loss agree with it."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from .classification import Classification
from .custom import Custom
from .objective import Objective


def own_loss(outputs: Any) -> Tensor | None:
    """The output named `loss`, or else the first that is a single number."""
    if isinstance(outputs, Tensor | tuple | list) and not hasattr(outputs, "loss"):
        parts = [outputs] if isinstance(outputs, Tensor) else outputs
        return next((each for each in parts if isinstance(each, Tensor) and not each.ndim), None)
    found = outputs.get("loss") if isinstance(outputs, Mapping) else getattr(outputs, "loss", None)
    return found if isinstance(found, Tensor) else None


class ModelLoss(Custom):
    def __init__(self, note: str | None = None) -> None:
        super().__init__(_required_own_loss)
        self.note = note

    def checked(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        return outputs, labels


def _required_own_loss(outputs: Any, labels: Any) -> Tensor:
    if (loss := own_loss(outputs)) is None:
        raise ValueError("with loss='model', the model must return its loss: as a single number, or named 'loss'")
    return loss


def agreeing(objective: Objective, outputs: Any, labels: Any) -> Objective:
    """The objective for a model that was given the labels, and gave these outputs."""
    own = own_loss(outputs)
    objective.beside_own_loss = own is not None
    if own is None or not isinstance(objective, Classification):
        return objective
    try:
        logits = objective.reads(outputs)
    except ValueError:
        if not objective.by_name:
            raise
        return ModelLoss("the model gives only its own loss, so that was measured")
    if isinstance(labels, Tensor) and labels.ndim > 1 and labels.shape == logits.shape[:-1]:
        objective.axis, objective.shifted = -1, _shifts(own.mean(), logits, labels)
    theirs = own.mean().item()
    if objective.by_name and not math.isclose(objective(logits, labels)[0].item(), theirs, rel_tol=1e-5, abs_tol=1e-6):
        return ModelLoss("the model's own loss is not the plain cross-entropy of its logits, and was measured")
    return objective


def _shifts(own: Tensor, logits: Tensor, labels: Tensor) -> bool:
    """Whether the model's loss scores each position on the next label, and not on its own."""

    def of_labels(values: Tensor, scored: Tensor) -> Tensor:
        counted = (scored >= 0) & (scored < values.shape[-1])
        return values[..., : scored.shape[-1], :].gather(-1, (scored * counted).long()[..., None])[..., 0][counted]

    choices, slope = (labels, labels[..., 1:]), None
    if own.requires_grad and logits.requires_grad:
        (slope,) = torch.autograd.grad(own, logits, retain_graph=True, allow_unused=True)
    if slope is not None and slope.any():
        # The gradient is negative at the class that the model takes for right, even where all logits are equal.
        same, following = (of_labels(slope, each).sum() for each in choices)
    else:
        same, following = ((of_labels(logits.log_softmax(-1), each).mean() + own).abs() for each in choices)
    return bool(following < same)
