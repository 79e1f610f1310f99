"""Cross-entropy, with class weights, ignored labels, and the shift of a causal language model."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from ..tensors import widen
from .labels import IGNORED, BinaryCoding, class_axis, class_labels
from .masses import entries, row_sums
from .named import NamedLoss
from .objective import Objective, single

MOST_WIDENED_CLASSES = 4096
"""Over more classes, as in a vocabulary, a softmax in float64 would cost as much as the model."""


class Classification(Objective):
    def __init__(self, module: nn.CrossEntropyLoss | nn.NLLLoss | None) -> None:
        self.by_name, self._binary = module is None, BinaryCoding()
        self.ignored = IGNORED if module is None else module.ignore_index
        self._weight = None if module is None or module.weight is None else widen(module.weight.detach())
        smoothing = getattr(module, "label_smoothing", 0.0)
        self._options: dict[str, Any] = {"label_smoothing": smoothing} if smoothing else {}
        self._function = functional.nll_loss if isinstance(module, nn.NLLLoss) else functional.cross_entropy
        self._probabilities = False
        self.axis: int | None = None
        """Where the outputs hold their classes. The first batch settles it, as a later one's shape may not tell."""
        self.shifted = False
        """Whether position t is scored on the label at t + 1."""
        if self._function is functional.cross_entropy and self._weight is None and not smoothing:
            self.name = NamedLoss.CROSS_ENTROPY
        if self._weight is not None and len(self._weight.unique()) > 1:
            self.uneven = "the loss has class weights"

    def checked(self, outputs: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
        self.axis = self.axis or class_axis(outputs, single(labels), guess=self.by_name)
        outputs = outputs.movedim(self.axis, 1)
        self._probabilities = labels.shape == outputs.shape
        if not self.uneven and (self._scored(labels) == self.ignored).any():
            self.uneven = "some labels are ignored"
        if self.shifted:
            labels = functional.pad(self._scored(labels), (0, 1), value=self.ignored)
        return outputs, class_labels(outputs, labels, self._binary, self.ignored)

    def value(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self.axis == -1 and not self._probabilities:
            # The softmax is several times faster over neighbouring numbers.
            outputs, labels = outputs.movedim(1, -1).flatten(0, -2), labels.flatten()
        outputs = widen(outputs) if outputs.shape[1] <= MOST_WIDENED_CLASSES else outputs
        weight = None if self._weight is None else self._weight.to(outputs)
        labels = labels.to(outputs) if self._probabilities else labels.to(outputs.device)
        terms = self._function(outputs, labels, weight, ignore_index=self.ignored, reduction="none", **self._options)
        mass = terms.numel() if self._probabilities else float(self._weights_of(labels).sum())
        return widen(terms).sum() / (mass or 1)

    def masses(self, labels: Tensor) -> Tensor:
        return entries(labels[:, 0]) if self._probabilities else row_sums(self._weights_of(self._scored(labels).long()))

    def _scored(self, labels: Tensor) -> Tensor:
        return labels[..., 1:] if self.shifted else labels

    def _weights_of(self, classes: Tensor) -> Tensor:
        if self._weight is None:
            return classes != self.ignored
        classes = classes.to(self._weight.device)
        return self._weight[classes.clamp(0, len(self._weight) - 1)] * (classes != self.ignored)
