"""A loss that can only be run, not looked into."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..tensors import map_tensors, tensors, widen
from .labels import BinaryCoding
from .masses import Masses, rows
from .named import differ_by_unit_axes, shaped_like
from .objective import Objective, prediction, single

Reshape = Callable[[Tensor, Tensor], Tensor]


class Custom(Objective):
    opaque = True

    def __init__(self, function: Callable[[Any, Any], Tensor]) -> None:
        self._function = function
        self._from_torch = (getattr(function, "__module__", None) or "").startswith("torch.")
        self._needs_indices = (
            isinstance(function, nn.MultiLabelMarginLoss) or function is nn.functional.multilabel_margin_loss
        )
        self._reshape: Reshape | None = None
        self.needs_labels = self._from_torch
        self.labelled = True
        """If not, the function gets None for labels."""
        self.counts: Masses = rows
        """What the loss is a mean over, as far as trying it has shown."""

    def masses(self, labels: Any) -> Tensor:
        return self.counts(labels)

    def reads(self, outputs: Any) -> Any:
        return super().reads(outputs) if self._from_torch else outputs

    def checked(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        main: Tensor | None
        try:
            main = prediction(outputs)
        except ValueError:
            main = next(iter(tensors(outputs)), None)
        if main is None or not isinstance(labels, Tensor) or not self.labelled:
            return outputs, labels
        # Whole numbers, one for each output, are a regression's targets and not classes.
        targets = (
            isinstance(outputs, Tensor)
            and outputs.ndim > 0
            and labels.numel() == main.numel()
            and labels.dtype != torch.bool
            and not self._needs_indices
        )
        if main.is_floating_point() and (labels.is_floating_point() or targets):
            labels = labels.to(main.dtype)
        if self._reshape is None:
            self._reshape = self._reshape_that_fits(outputs, main, labels)
        return outputs, self._reshape(main, labels)

    def _reshape_that_fits(self, outputs: Any, main: Tensor, labels: Tensor) -> Reshape:
        """The loss may squeeze the outputs itself, so only running it shows which shape does not broadcast."""
        shapes = {main.shape, labels.shape, labels.squeeze().shape}
        if differ_by_unit_axes(main.shape, labels.shape) and len(shapes) > 1:
            for reshape in (_as_given, shaped_like, _squeezed):
                with suppress(ValueError, RuntimeError), _NoBroadcast(shapes):
                    self._function(
                        map_tensors(lambda each: each.detach().clone(), outputs), reshape(main, labels).clone()
                    )
                    return reshape
        return _as_given

    def value(self, outputs: Any, labels: Any) -> Tensor:
        loss = self._function(outputs, map_tensors(torch.clone, labels) if self.labelled else None)
        if not isinstance(loss, Tensor):
            raise TypeError(f"the loss must return a tensor, got {type(loss).__name__}")
        return widen(loss).mean()


def _as_given(outputs: Tensor, labels: Tensor) -> Tensor:
    return labels


def _squeezed(outputs: Tensor, labels: Tensor) -> Tensor:
    return labels.squeeze(tuple(range(1, labels.ndim)))


class BinaryCrossEntropy(Custom):
    def __init__(self, module: Callable[[Any, Any], Tensor]) -> None:
        super().__init__(module)
        self._binary = BinaryCoding()
        self.threshold = 0.5 if isinstance(module, nn.BCELoss) else 0.0
        """The output above which the class is predicted."""

    def checked(self, outputs: Tensor, labels: Any) -> tuple[Tensor, Tensor]:
        labels = shaped_like(outputs, single(labels)).to(outputs.dtype)
        hard = (labels <= 0) | (labels >= 1)
        return outputs, labels.masked_scatter(hard, self._binary.positive(labels[hard]).to(labels.dtype))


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
