"""A user's loss, with what is known about it."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from trainability.numerics.backend.losses.labels import IGNORED, BinaryCoding, class_axis, class_labels
from trainability.numerics.backend.losses.named import NamedLoss, shaped_like
from trainability.numerics.backend.tensors import tensors, widen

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
    """Called with a batch's outputs and labels, gives their loss."""

    name: NamedLoss | None = None
    """Set if the loss is exactly the one of that name."""
    opaque = False
    """Whether only running the loss can tell that it is a mean over examples."""
    uneven: str | None = None
    """Why examples carry unequal weight, once any were seen to."""

    def reads(self, outputs: Any) -> Any:
        """The part of the model's outputs that the loss looks at."""
        return prediction(outputs)

    def checked(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        """Outputs and labels in the form that `value` needs, or an error that says what is wrong with them."""
        raise NotImplementedError

    def value(self, outputs: Any, labels: Any) -> Tensor:
        raise NotImplementedError

    def mass(self, labels: Any) -> float:
        """The weight of these checked labels in a mean over a larger batch."""
        return len(tensors(labels)[0])

    def __call__(self, outputs: Any, labels: Any) -> tuple[Tensor, float]:
        outputs, labels = self.checked(outputs, labels)
        return self.value(outputs, labels), self.mass(labels)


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

    def checked(self, outputs: Tensor, labels: Any) -> tuple[Tensor, Any]:
        return outputs, labels

    def value(self, outputs: Tensor, labels: Any) -> Tensor:
        return outputs.mean()


class Classification(Objective):
    def __init__(self, module: nn.CrossEntropyLoss | nn.NLLLoss | None) -> None:
        self._by_name, self._binary = module is None, BinaryCoding()
        self._ignored = IGNORED if module is None else module.ignore_index
        self._weight = None if module is None or module.weight is None else widen(module.weight.detach())
        smoothing = getattr(module, "label_smoothing", 0.0)
        self._options: dict[str, Any] = {"label_smoothing": smoothing} if smoothing else {}
        self._function = functional.nll_loss if isinstance(module, nn.NLLLoss) else functional.cross_entropy
        if self._function is functional.cross_entropy and self._weight is None and not smoothing:
            self.name = NamedLoss.CROSS_ENTROPY
        if self._weight is not None and len(self._weight.unique()) > 1:
            self.uneven = "the loss has class weights"

    def checked(self, outputs: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
        outputs = outputs.movedim(class_axis(outputs, single(labels), guess=self._by_name), 1)
        labels = class_labels(outputs, labels, self._binary, self._ignored)
        if not self.uneven and (labels == self._ignored).any():
            self.uneven = "some labels are ignored"
        return outputs, labels

    def value(self, outputs: Tensor, labels: Tensor) -> Tensor:
        outputs = widen(outputs)
        weight = None if self._weight is None else self._weight.to(outputs.device)
        labels = widen(labels) if labels.is_floating_point() else labels.to(outputs.device)
        mean = self._function(outputs, labels, weight, ignore_index=self._ignored, **self._options)
        # A batch in which every label is ignored has no loss, where torch says 0/0.
        return outputs.sum() * 0 if self.uneven and not self.mass(labels) else mean

    def mass(self, labels: Tensor) -> float:
        if labels.is_floating_point():
            return len(labels)
        counted = labels[labels != self._ignored]
        if self._weight is None:
            return len(counted) / labels[0].numel()
        weights = self._weight[counted.to(self._weight.device)] / self._weight.max()
        return float(weights.sum()) / labels[0].numel()
