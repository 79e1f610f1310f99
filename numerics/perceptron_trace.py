"""Recognising a multilayer perceptron from the torch functions that one forward pass calls.

It does not matter how the model is written. Looking at a tensor's values would be one more call, so a pass that makes
only a perceptron's calls takes the same path on any data.
"""

import random
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .activations import ACTIVATIONS
from .torch_compat import is_intercepted

_ENTRYWISE = {*ACTIVATIONS, "elu"}
_RESHAPES = {"flatten", "reshape", "view", "squeeze"}
_SIZES = Tensor.size, Tensor.dim, Tensor.__len__, Tensor.shape.__get__, Tensor.ndim.__get__  # type: ignore[attr-defined]


class Perceptron(NamedTuple):
    """A chain of linear layers, activations and reshapes. It keeps a batch's rows apart, and leaves them unchanged."""

    layers: list[tuple[str, str | None]]
    """The names of each linear layer's weight and bias, from the inputs on."""
    activation: str | None
    """The row of `ACTIVATIONS` for σ, if the model is exactly W_k σ(… σ(W_1 x + b_1) …) + b_k on flattened inputs.

    Then k ≥ 2, and `layers` names each trainable parameter once and no other. For any other chain this is None.
    """


def read_perceptron(model: nn.Module, inputs: Any) -> Perceptron | None:
    """The perceptron that `model(inputs)` computes, or None. The pass stops before any call that no perceptron makes.

    Gradients must be on. `inputs` is a batch of several examples.
    """
    if not isinstance(inputs, Tensor) or inputs.ndim < 2 or is_intercepted(model):
        return None
    parameters, before = dict(model.named_parameters()), _python_state(model)
    chain, outputs = _Chain(inputs, {each: name for name, each in parameters.items()}), inputs
    with suppress(_Broken), chain:
        outputs = model(inputs)
    if outputs is not chain.latest or not chain.layers or _python_state(model) != before:
        return None
    activation = chain.steps[1] if len(chain.layers) > 1 else None
    used = sorted(name for layer in chain.layers for name in layer if name)
    is_plain = (
        activation in ACTIVATIONS
        and chain.steps == ["linear", activation] * (len(chain.layers) - 1) + ["linear"]
        and outputs.ndim <= 2
        and used == sorted(name for name, each in parameters.items() if each.requires_grad)
    )
    return Perceptron(chain.layers, activation if is_plain else None)


def _python_state(model: nn.Module) -> list[Any]:
    """What could send the next pass another way: a counter that a pass moves, or a draw of a random number."""
    own = [module for module in model.modules() if not type(module).__module__.startswith("torch.nn.")]
    held = [each for module in own for each in vars(module).values()]
    return held and [
        random.getstate(),
        np.random.get_state()[2],  # type: ignore[index]
        *(each for each in held if isinstance(each, int | float | str)),
        # A generator of the model's own may have been used, so it never compares equal.
        *(object() for each in held if isinstance(each, random.Random | np.random.Generator | np.random.RandomState)),
    ]


class _Broken(BaseException):
    """Ends the pass. It is no `Exception`, which the model might catch."""


class _Chain(TorchFunctionMode):
    """Follows a pass for as long as each call takes the result of the one before."""

    def __init__(self, inputs: Tensor, names: dict[Any, str]) -> None:
        super().__init__()
        self._names = names
        self.latest: Tensor | None = inputs
        self.layers: list[tuple[str, str | None]] = []
        self.steps: list[str | None] = []
        """The name of each linear layer or activation, or None for one that is not of the usual form."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _SIZES or self.latest is None:  # Once it is broken, the model may still have to clean up.
            return func(*args, **kwargs)
        source, self.latest = self.latest, None
        if not (args and args[0] is source and torch.is_grad_enabled()):
            raise _Broken
        self._note(getattr(func, "__name__", ""), *args, **kwargs)
        result = func(*args, **kwargs)
        if result.shape[:1] != source.shape[:1] or result.dtype != source.dtype:
            raise _Broken
        self.latest = result
        return result

    def _note(self, function: str, source: Tensor, /, *args: Any, inplace: bool = False, **settings: Any) -> None:
        """Take note of a call before it is made, or end the pass."""
        name, overwrites_inputs = function.rstrip("_"), (inplace or function.endswith("_")) and not self.layers
        if name == "linear" and not settings and {None, *self._names} >= {*args} and source.ndim >= args[0].ndim == 2:
            weight, bias = args[0], (*args, None)[1]
            self.layers.append((self._names[weight], self._names.get(bias)))
            is_usual = source.ndim == 2 and (bias is None or bias.shape == weight.shape[:1])
            self.steps.append(name if is_usual else None)
        elif name in _ENTRYWISE and not overwrites_inputs and "out" not in settings:
            is_usual = name in ACTIVATIONS and not args and settings.items() <= ACTIVATIONS[name].settings.items()
            self.steps.append(name if is_usual else None)
        elif function not in _RESHAPES and not (function == "dropout" and 0 in map(settings.get, ("training", "p"))):
            raise _Broken
