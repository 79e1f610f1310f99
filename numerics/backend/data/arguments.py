"""A batch as the arguments of the model's `forward`, with the labels among them if it takes labels."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ..tensors import is_graph
from .batch import LABEL_KEYS, Splitter


class Arguments:
    def __init__(self, model: nn.Module, splitter: Splitter, *, own_loss: bool) -> None:
        """`own_loss` says that the model computes the loss, and so needs the labels under whatever name."""
        self._splitter, self._own_loss = splitter, own_loss
        parameters = _parameters(model)
        self._names = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self._required = [each.name for each in parameters if each.name in self._names and each.default is each.empty]
        self._forwards = any(each.kind is Parameter.VAR_KEYWORD for each in parameters) and any(
            each.name == "labels" for module in model.modules() for each in _parameters(module)
        )
        self.offers_labels = True
        self.gave_labels = False

    def __call__(self, inputs: Any, make_labels: Callable[[], Any]) -> Any:
        """What the model is called with: a tensor, a tuple or list of arguments, or a dict of named ones."""
        inputs, key = self._spread(inputs), self._splitter.input_key
        if key in self._names[1:] and isinstance(inputs, Tensor):
            inputs = {key: inputs}
        keyword = self._label_keyword(inputs) if self.offers_labels and self._splitter.labelled else None
        self.gave_labels = keyword is not None
        if keyword is None:
            return inputs
        labels = make_labels()
        if isinstance(inputs, dict):
            return inputs | {keyword: labels}
        if isinstance(inputs, Tensor) and key and len(self._names) < (1 if self._forwards else 2):
            # The model takes the whole dict, or only passes its keywords on.
            return {key: inputs, keyword: labels}
        positional = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs)
        if len(positional) > len(self._names):
            return (*positional, labels) if self._own_loss else self._without_labels(inputs)
        return dict(zip(self._names, positional, strict=False)) | {keyword: labels}

    @property
    def can_withhold_labels(self) -> bool:
        return self.gave_labels and not self._own_loss and "labels" not in self._required

    def _without_labels(self, inputs: Any) -> Any:
        self.gave_labels = False
        return inputs

    def _spread(self, inputs: Any) -> Any:
        """An object, such as a batch of graphs, is one argument, unless `forward` asks for its attributes."""
        if isinstance(inputs, Tensor | dict | list | tuple) and not isinstance(inputs, PackedSequence):
            return inputs
        held = inputs.keys() if is_graph(inputs) else dir(inputs)
        if len(self._required) > 1 and set(self._required) <= set(held):
            return {name: getattr(inputs, name) for name in self._names if name in held}
        return (inputs,)

    def _label_keyword(self, inputs: Any) -> str | None:
        given = (
            list(inputs) if isinstance(inputs, dict) else self._names[: 1 if torch.is_tensor(inputs) else len(inputs)]
        )
        free = [name for name in self._names if name not in given]
        if "labels" in given:
            return None
        if "labels" in free or self._forwards:
            return "labels"
        if not self._own_loss:
            return None
        if self._splitter.label_key and len(self._names) < 2:
            return self._splitter.label_key
        return next((name for name in free if name in LABEL_KEYS or name in self._required), None)


def _parameters(module: nn.Module) -> list[Parameter]:
    return (
        []
        if isinstance(module, torch.jit.ScriptModule)
        else list(inspect.signature(module.forward).parameters.values())
    )
