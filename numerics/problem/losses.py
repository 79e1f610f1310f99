"""A user's loss as an `Objective`: a named one, a function of their own, or the one that their model computes.

A loss is a mean over some terms, such as examples or tokens. The loss weight of a batch is the number of its terms, or
their total class weight, so the loss of all the data is the mean of its batches' losses under those weights.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..arguments import one_of
from .tensors import gradient, map_tensors, tensors, widen

LossLike = str | Callable[[Any, Any], Tensor]
LossWeights = Callable[[Any], Tensor]
"""From labels, the loss weight of each of their rows."""

IGNORED = -100
OUTPUT_KEYS = ("logits", "logit", "prediction", "predictions", "pred", "output", "outputs", "out")
_INTERMEDIATES = ("past_key_values", "hidden_states", "attentions")
"""What a Hugging Face model gives beside its outputs."""
MOST_WIDENED_CLASSES = 4096
"""Over more classes, as in a vocabulary, a softmax in float64 would cost as much as the model."""
_MODULES: dict[Any, Callable[[], nn.Module]] = {
    functional.mse_loss: nn.MSELoss,
    functional.cross_entropy: nn.CrossEntropyLoss,
    functional.nll_loss: nn.NLLLoss,
    functional.soft_margin_loss: nn.SoftMarginLoss,
    functional.binary_cross_entropy: nn.BCELoss,
    functional.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
}


class NamedLoss(StrEnum):
    """A loss's name, which is also the loss: `NamedLoss("mse")(outputs, labels)` is the mean over examples.

    `mse` is (f − y)², with no ½. `logistic` is log(1 + exp(−yf)), with y = ±1 or 0/1.
    """

    MSE = "mse"
    LOGISTIC = "logistic"
    CROSS_ENTROPY = "cross_entropy"

    @classmethod
    def _missing_(cls, value: object) -> "NamedLoss":
        return cls(one_of("loss", value, list(map(str, cls))))

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self is NamedLoss.CROSS_ENTROPY:
            return functional.cross_entropy(outputs, labels)
        return self.elementwise(outputs, _shaped_like(outputs, labels)).mean()

    def elementwise(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self is NamedLoss.MSE:
            return (outputs - labels).square()
        if self is NamedLoss.LOGISTIC:
            return -functional.logsigmoid(torch.where(labels > 0, outputs, -outputs))
        return functional.cross_entropy(outputs, labels, reduction="none")


class Objective:
    """Called with a batch's outputs and labels, it gives their loss and its loss weight."""

    name: NamedLoss | None = None
    """Set if the loss is exactly the one of that name."""
    custom = False
    """Whether only running the loss can tell that it is a mean."""
    needs_labels = True
    labelled = True
    """If the data has no labels, a custom loss gets None for them."""
    weighting: LossWeights
    """What a custom loss is a mean over, as far as trying it has shown."""
    uneven: str | None = None
    """Why examples differ in their loss weights, once any were seen to."""
    note: str | None = None
    """What a result should say about this loss."""
    skips_own_loss = False
    """Whether the model gives a loss of its own among its outputs, which is not its prediction."""

    def reads(self, outputs: Any) -> Any:
        """The part of the model's outputs that the loss is given."""
        if self.skips_own_loss and isinstance(outputs, tuple | list):
            outputs = [each for each in outputs if not isinstance(each, Tensor) or each.ndim]
        return _prediction(outputs)

    def checked(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        """Outputs and labels in the form that `value` needs, or an error that says what is wrong with them."""
        return outputs, labels

    def value(self, outputs: Any, labels: Any) -> Tensor:
        raise NotImplementedError

    def loss_weights(self, labels: Any) -> Tensor:
        """The loss weight of each row of these labels, as the data gives them, in float64."""
        return _entries(tensors(labels)[0])

    def note_loss_weights(self, weights: Any) -> None:
        """Record it if these examples differ in their loss weights."""
        if np.ptp(weights):
            self.uneven = self.uneven or "examples differ in their numbers of labels"

    def __call__(self, outputs: Any, labels: Any) -> tuple[Tensor, float]:
        loss, weight = self.value(*self.checked(outputs, labels)), float(self.loss_weights(labels).sum())
        # A batch in which every label is ignored has no loss, where torch says 0/0.
        return (torch.zeros_like(loss) if self.custom and not weight else loss), weight


def make_objective(loss: LossLike) -> Objective:
    """Recognise the loss that a user passes."""
    if isinstance(loss, str):
        if one_of("loss", loss, [*map(str, NamedLoss), "model"]) == "model":
            return ModelLoss()
        return Classification(None) if loss == NamedLoss.CROSS_ENTROPY else Elementwise(NamedLoss(loss))
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(f"loss must be a name or a function of outputs and labels, such as nn.MSELoss(), got {loss!r}")
    module: Any = next((kind() for function, kind in _MODULES.items() if function is loss), loss)
    if getattr(module, "reduction", None) == "sum":
        raise ValueError("the loss must be a mean over examples, not a sum: use reduction='mean'")
    if type(module) in (nn.MSELoss, nn.SoftMarginLoss):
        return Elementwise(NamedLoss.MSE if type(module) is nn.MSELoss else NamedLoss.LOGISTIC)
    if type(module) in (nn.CrossEntropyLoss, nn.NLLLoss) and module.reduction == "mean":
        # With smoothing, a class of weight zero adds to the loss but not to its loss weight.
        is_mean = not getattr(module, "label_smoothing", 0) or module.weight is None or module.weight.all()
        return Classification(module) if is_mean else Custom(module)
    return BinaryCrossEntropy(module) if type(module) in (nn.BCELoss, nn.BCEWithLogitsLoss) else Custom(module)


def all_outputs(outputs: Any, labels: Any) -> Tensor:
    """Stands in for a loss, so that opening a problem finds every output that depends on the weights."""
    if isinstance(outputs, Mapping):
        outputs = [each for key, each in outputs.items() if not str(key).endswith(_INTERMEDIATES)]
    found = [each.square().mean() for each in tensors(outputs) if each.ndim and each.is_floating_point()]
    if not found:
        raise ValueError("without a loss, the model's outputs are needed, but it gives only a single number")
    return torch.stack(found).mean()


class NoLoss(Objective):
    """Stands in where only the outputs matter."""

    needs_labels = False

    def value(self, outputs: Tensor, labels: Any) -> Tensor:
        return outputs.mean()


class Elementwise(Objective):
    """The squared error or the logistic loss, with a label for each output."""

    name: NamedLoss

    def __init__(self, name: NamedLoss) -> None:
        self.name, self._binary = name, _BinaryCoding()

    def checked(self, outputs: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
        labels = _shaped_like(outputs, _single(labels))
        return outputs, self._binary.positive(labels) * 2 - 1 if self.name is NamedLoss.LOGISTIC else labels

    def value(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.name.elementwise(widen(outputs), widen(labels)).mean()


class Classification(Objective):
    """Cross-entropy, with class weights, ignored labels, and the shift of a causal language model."""

    axis: int | None = None
    """Where the outputs hold their classes. The first batch settles it, as a later one's shape may not tell."""
    shifted = False
    """Whether position t is scored on the label at t + 1."""
    _probabilities = False
    _weight: Tensor | None = None

    def __init__(self, module: nn.CrossEntropyLoss | nn.NLLLoss | None) -> None:
        """`module` is None for the loss that was asked for by name."""
        self.by_name, self._binary, module = module is None, _BinaryCoding(), module or nn.CrossEntropyLoss()
        self.ignored, smoothing = module.ignore_index, getattr(module, "label_smoothing", 0.0)
        self._function: Callable[..., Tensor] = partial(functional.cross_entropy, label_smoothing=smoothing)
        if isinstance(module, nn.NLLLoss):
            self._function = functional.nll_loss
        elif module.weight is None and not smoothing:
            self.name = NamedLoss.CROSS_ENTROPY
        if module.weight is not None:
            self._weight = widen(module.weight.detach())
            if len(self._weight.unique()) > 1:
                self.uneven = "the loss has class weights"

    def checked(self, outputs: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
        self.axis = self.axis or self._class_axis(outputs, _single(labels))
        outputs = outputs.movedim(self.axis, 1)
        self._probabilities = labels.shape == outputs.shape
        if self._probabilities:
            if (labels < 0).any() or ((labels.sum(1) - 1).abs() > 0.01).any():
                raise ValueError("labels with one column for each class must be probabilities that sum to 1")
            return outputs, labels.to(outputs.dtype)
        if not self.uneven and (self._scored(labels) == self.ignored).any():
            self.uneven = "some labels are ignored"
        if self.shifted:
            labels = functional.pad(self._scored(labels), (0, 1), value=self.ignored)
        return outputs, self._class_numbers(outputs, labels)

    def value(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self.axis == -1:
            # The softmax is several times faster over neighbouring numbers.
            outputs, labels = outputs.movedim(1, -1).flatten(0, -2), labels.flatten()
        outputs = widen(outputs) if outputs.shape[1] <= MOST_WIDENED_CLASSES else outputs
        weight = None if self._weight is None else self._weight.to(outputs)
        labels = labels.to(outputs if self._probabilities else outputs.device)
        terms = widen(self._function(outputs, labels, weight, ignore_index=self.ignored, reduction="none"))
        if self._probabilities:
            return terms.mean()
        total = self._class_weights(labels).sum().to(terms.device)
        return terms.sum() / (total + (total == 0))

    def loss_weights(self, labels: Tensor) -> Tensor:
        if self._probabilities:
            return _entries(labels[:, 0])
        return _row_sums(self._class_weights(self._scored(labels).long()))

    def _scored(self, labels: Tensor) -> Tensor:
        return labels[..., 1:] if self.shifted else labels

    def _class_weights(self, classes: Tensor) -> Tensor:
        if self._weight is None:
            return classes != self.ignored
        classes = classes.to(self._weight.device)
        return self._weight[classes.clamp(0, len(self._weight) - 1)] * (classes != self.ignored)

    def _class_axis(self, outputs: Tensor, labels: Tensor) -> int:
        """1, as torch has it, or else the last axis, as a sequence model has it."""
        if outputs.ndim < 2 or outputs.shape[1:] == (1,):
            raise ValueError("cross-entropy needs two or more outputs for each example; for one, use loss='logistic'")
        if outputs.ndim == 2 or outputs.shape == labels.shape:
            return 1
        second, last = (_same_axes(shape, labels.shape[1:]) for shape in (outputs.shape[2:], outputs.shape[1:-1]))
        if second and last and self.by_name:
            raise ValueError(
                f"outputs of shape {tuple(outputs.shape[1:])} could hold their classes on either axis: "
                "pass a loss function that says which"
            )
        return -1 if last and not second else 1

    def _class_numbers(self, outputs: Tensor, labels: Tensor) -> Tensor:
        count, classes, *positions = outputs.shape
        if not _same_axes((count, *positions), labels.shape):
            raise ValueError(
                f"outputs of shape {tuple(outputs.shape[1:])} need one class number for each example, "
                f"but each label has shape {tuple(labels.shape[1:])}"
            )
        if labels.is_floating_point() and labels.frac().any():
            raise ValueError("class labels must be whole numbers; for regression, use loss='mse'")
        numbers = labels.reshape(count, *positions).long()
        counted = numbers != self.ignored
        if classes == 2:
            numbers = numbers.masked_scatter(counted, self._binary.positive(numbers[counted]).long())
        if len(wrong := numbers[counted & ((numbers < 0) | (numbers >= classes))]):
            raise ValueError(f"label {wrong[0].item()} is out of range: the model has classes 0 to {classes - 1}")
        return numbers


class Custom(Objective):
    """A loss that can only be run, not looked into."""

    custom = True
    _reshape: Callable[[Tensor, Tensor], Tensor] | None = None

    def __init__(self, function: Callable[[Any, Any], Tensor]) -> None:
        self._function = function
        self.needs_labels = str(getattr(function, "__module__", None)).startswith("torch.")
        self.weighting = one_for_each_row

    def loss_weights(self, labels: Any) -> Tensor:
        return self.weighting(labels)

    def reads(self, outputs: Any) -> Any:
        # Only torch's own losses are known to need labels, and they take one tensor.
        return super().reads(outputs) if self.needs_labels else outputs

    def checked(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        main = next(iter(tensors(outputs)), None)
        with suppress(ValueError):
            main = _prediction(outputs)
        if main is None or not isinstance(labels, Tensor) or not self.labelled:
            return outputs, labels
        # Whole numbers, one for each output, are a regression's targets and not classes.
        are_targets = main is outputs and main.ndim and labels.numel() == main.numel() and labels.dtype != torch.bool
        are_indices = (
            isinstance(self._function, nn.MultiLabelMarginLoss) or self._function is functional.multilabel_margin_loss
        )
        if main.is_floating_point() and (labels.is_floating_point() or (are_targets and not are_indices)):
            labels = labels.to(main.dtype)
        self._reshape = self._reshape or self._reshape_that_fits(outputs, main, labels)
        return outputs, self._reshape(main, labels)

    def _reshape_that_fits(self, outputs: Any, main: Tensor, labels: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """The loss may squeeze the outputs itself, so only running it shows which shape does not broadcast."""
        ways = (lambda _, each: each), _shaped_like, (lambda _, each: each.squeeze(tuple(range(1, each.ndim))))
        shapes = {main.shape, labels.shape, labels.squeeze().shape}
        for reshape in ways if _same_axes(main.shape, labels.shape) and len(shapes) > 1 else ():
            with suppress(ValueError, RuntimeError), _NoBroadcast(shapes):
                self._function(*map_tensors(lambda each: each.detach().clone(), (outputs, reshape(main, labels))))
                return reshape
        return ways[0]

    def value(self, outputs: Any, labels: Any) -> Tensor:
        loss = self._function(outputs, map_tensors(torch.clone, labels) if self.labelled else None)
        if not isinstance(loss, Tensor):
            raise TypeError(f"the loss must return a tensor, got {type(loss).__name__}")
        return widen(loss).mean()


class _NoBroadcast(TorchFunctionMode):
    """Raises where a tensor shaped like the outputs is broadcast against one shaped like the labels."""

    def __init__(self, shapes: set[torch.Size]) -> None:
        super().__init__()
        self._shapes = shapes

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        meet = len(self._shapes & {tensor.shape for tensor in tensors((args, kwargs))}) > 1
        # torch's own losses reduce before we could see the shape.
        if meet and func.__name__.endswith(("_loss", "_div")):
            raise ValueError
        result = func(*args, **(kwargs or {}))
        if meet and isinstance(result, Tensor) and result.numel() > max(shape.numel() for shape in self._shapes):
            raise ValueError
        return result


class BinaryCrossEntropy(Custom):
    """torch's two binary losses, with labels in either coding."""

    def __init__(self, module: Callable[[Any, Any], Tensor]) -> None:
        super().__init__(module)
        self._binary = _BinaryCoding()
        self.threshold = 0.5 if isinstance(module, nn.BCELoss) else 0.0
        """The output above which the class is predicted."""

    def checked(self, outputs: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
        labels = _shaped_like(outputs, _single(labels)).to(outputs.dtype)
        hard = (labels <= 0) | (labels >= 1)
        return outputs, labels.masked_scatter(hard, self._binary.positive(labels[hard]).to(labels.dtype))


class ModelLoss(Custom):
    """The loss that the model computes itself."""

    def __init__(self, note: str | None = None) -> None:
        super().__init__(_required_own_loss)
        self.note = note

    checked = Objective.checked


def own_loss(outputs: Any) -> Tensor | None:
    """The output named `loss`, or else the first that is a single number."""
    named = outputs.get("loss") if isinstance(outputs, Mapping) else getattr(outputs, "loss", None)
    if isinstance(named, Tensor):
        return named
    parts = outputs if isinstance(outputs, tuple | list) else [outputs]
    return next((each for each in parts if isinstance(each, Tensor) and not each.ndim), None)


def _required_own_loss(outputs: Any, labels: Any) -> Tensor:
    if (loss := own_loss(outputs)) is None:
        raise ValueError("with loss='model', the model must return its loss: as a single number, or named 'loss'")
    return loss


def agreeing(objective: Objective, outputs: Any, labels: Any) -> Objective:
    """The objective, made to agree with the loss of a model that was given these labels and gave these outputs."""
    own = own_loss(outputs)
    objective.skips_own_loss = own is not None
    if own is None or not isinstance(objective, Classification):
        return objective
    by_name = objective.by_name
    with suppress(ValueError) if by_name else nullcontext():
        logits, own = objective.reads(outputs), own.mean()
        if isinstance(labels, Tensor) and labels.ndim > 1 and labels.shape == logits.shape[:-1]:
            objective.axis, objective.shifted = -1, _shifts(own, logits, labels)
        if not by_name or math.isclose(objective(logits, labels)[0].item(), own.item(), rel_tol=1e-5, abs_tol=1e-6):
            return objective
    return ModelLoss("the model's own loss is not the plain cross-entropy of its logits, and was measured")


def _shifts(own: Tensor, logits: Tensor, labels: Tensor) -> bool:
    """Whether the model's loss scores each position on the next label, and not on its own.

    Its gradient is negative at the class that it takes for right, even where all the logits are equal. If it has no
    gradient by these logits, the labels whose cross-entropy is nearer to it are taken.
    """
    slope = gradient(own, {"logits": logits} if logits.requires_grad else {}, retain_graph=True).get("logits")

    def misfit(scored: Tensor) -> Tensor:
        counted = (scored >= 0) & (scored < logits.shape[-1])
        values = slope if (has_slope := slope is not None and slope.any()) else logits.log_softmax(-1)
        picked = values.gather(-1, (scored * counted).long()[..., None])[..., 0][counted]
        return picked.sum() if has_slope else (picked.mean() + own).abs()

    return bool(misfit(labels[..., 1:]) < misfit(labels))


def hits(objective: Objective, outputs: Any, labels: Any, read: list[Tensor]) -> Tensor | None:
    """For each label that counts, whether it is predicted, or None if there are no classes.

    `read` holds the outputs that the loss depends on.
    """
    if isinstance(objective, Classification):
        outputs, labels = objective.checked(outputs, labels)
        classes = labels.argmax(1) if labels.shape == outputs.shape else labels
        return (outputs.argmax(1) == classes)[classes != objective.ignored]
    if isinstance(objective, BinaryCrossEntropy) or objective.name is NamedLoss.LOGISTIC:
        outputs, labels = objective.checked(outputs, labels)
        return (outputs > getattr(objective, "threshold", 0)) == (labels > 0.5)
    # A custom loss may shift a sequence's labels, so only one class for each example is trusted.
    if objective.custom and len(read) == 1 and isinstance(labels, Tensor) and not labels.is_floating_point():
        (scores,) = read
        if scores.ndim == 2 and scores.shape[1] > 1 and labels.shape == scores.shape[:1]:
            return (scores.argmax(1) == labels)[labels != IGNORED]
    return None


def require_loss_weight(weight: float) -> float:
    if not weight:
        raise ValueError("every label is ignored, so there is no loss")
    return weight


def one_for_each_row(labels: Any) -> Tensor:
    """The loss weights of a plain mean over examples."""
    found = tensors(labels)
    return torch.ones(found[0].shape[:1] or 1 if found else len(labels), dtype=torch.float64, device="cpu")


def usual_weightings(labels: Any) -> list[LossWeights]:
    """What a custom loss may be a mean over, the likeliest first: rows, items, or labels that are not padding."""

    def count(index: int, padding: float, start: int, labels: Any) -> Tensor:
        return _row_sums(tensors(labels)[index][..., start:] != padding)

    ways: list[LossWeights] = [one_for_each_row]
    if isinstance(labels, list | tuple):
        ways.append(lambda labels: one_for_each_row([None] * len(labels)))
    for index, each in enumerate(tensors(labels)[:4]):
        commonest = [int(each.cpu().flatten().long().mode().values)] if each.ndim > 1 and each.numel() else []
        ways += [partial(count, index, padding, start) for padding in (IGNORED, 0, *commonest) for start in (0, 1)]
        ways.append(lambda labels, index=index: one_for_each_row(tensors(labels)[index]))  # type: ignore[misc]
    return ways


def _row_sums(values: Tensor) -> Tensor:
    return widen(values).flatten(1).sum(1) if values.ndim > 1 else widen(values).flatten()


def _entries(labels: Tensor) -> Tensor:
    return one_for_each_row(labels) * labels.shape[1:].numel()


def _prediction(outputs: Any) -> Tensor:
    """The tensor that a standard loss applies to: the first of a tuple, the `logits` of a dict."""
    if isinstance(outputs, Tensor):
        return outputs
    if isinstance(outputs, tuple | list) and outputs:
        return _prediction(outputs[0])
    fields = outputs if isinstance(outputs, Mapping) else getattr(outputs, "__dict__", {})
    key = next((key for key in OUTPUT_KEYS if key in fields), next(iter(fields)) if len(fields) == 1 else None)
    if key is None:
        raise ValueError(
            f"cannot tell which of the model's outputs ({', '.join(map(str, fields)) or type(outputs).__name__}) "
            "is its prediction: name it 'logits', or pass a loss function that picks it"
        )
    return _prediction(fields[key])


def _single(labels: Any) -> Tensor:
    if not isinstance(labels, Tensor):
        raise TypeError("this loss needs the labels as one tensor; for several, pass a loss function of your own")
    return labels


def _same_axes(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether two shapes differ only by axes of length 1."""
    return [size for size in first if size != 1] == [size for size in second if size != 1]


def _shaped_like(outputs: Tensor, labels: Tensor) -> Tensor:
    """The labels in the outputs' shape, so that (n,) never broadcasts against (n, 1)."""
    if not _same_axes(outputs.shape, labels.shape):
        raise ValueError(
            f"the model gives each example an output of shape {tuple(outputs.shape[1:])}, "
            f"but its label has shape {tuple(labels.shape[1:])}"
        )
    return labels.reshape(outputs.shape)


class _BinaryCoding:
    """Accepts 0/1 or ±1, and remembers which, so that a mixture is caught even across batches."""

    def __init__(self) -> None:
        self._seen: set[float] = set()

    def positive(self, labels: Tensor) -> Tensor:
        self._seen.update(labels.unique().tolist())
        if not (self._seen <= {0, 1} or self._seen <= {-1, 1}):
            raise ValueError(f"binary labels must be 0/1 or -1/+1, but these include {sorted(self._seen)[:5]}")
        return labels > 0
