"""Which predictions are right, where the loss or the labels show that the task has classes."""

from typing import Any

from torch import Tensor

from .classification import Classification
from .custom import BinaryCrossEntropy
from .labels import IGNORED
from .named import NamedLoss
from .objective import Objective


def hits(objective: Objective, outputs: Any, labels: Any, read: list[Tensor]) -> Tensor | None:
    """For each label that counts, whether it is predicted. `read` holds the outputs that the loss depends on."""
    if isinstance(objective, Classification):
        outputs, labels = objective.checked(outputs, labels)
        classes = labels.argmax(1) if labels.shape == outputs.shape else labels
        return (outputs.argmax(1) == classes)[classes != objective.ignored]
    if isinstance(objective, BinaryCrossEntropy):
        outputs, labels = objective.checked(outputs, labels)
        return (outputs > objective.threshold) == (labels > 0.5)
    if objective.name is NamedLoss.LOGISTIC:
        outputs, labels = objective.checked(outputs, labels)
        return (outputs > 0) == (labels > 0)
    # A loss that can only be run may shift a sequence's labels, so only one class for each example is trusted.
    if objective.opaque and len(read) == 1 and isinstance(labels, Tensor) and not labels.is_floating_point():
        (scores,) = read
        if scores.ndim == 2 and scores.shape[1] > 1 and labels.shape == scores.shape[:1]:
            return (scores.argmax(1) == labels)[labels != IGNORED]
    return None
