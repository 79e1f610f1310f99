"""Rewriting a multilayer perceptron that has its own `forward` as the `nn.Sequential` that the fast routes know."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...problem.model import ModelCopy
from ...torch_compat import is_intercepted

_ACTIVATIONS: dict[Any, Callable[..., nn.Module]] = {
    **dict.fromkeys([functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_], nn.ReLU),
    **dict.fromkeys([torch.tanh, Tensor.tanh], nn.Tanh),
    **dict.fromkeys([torch.sigmoid, Tensor.sigmoid], nn.Sigmoid),
    functional.leaky_relu: nn.LeakyReLU,
    functional.elu: nn.ELU,
    functional.gelu: nn.GELU,
    functional.silu: nn.SiLU,
}
_RESHAPES = (torch.flatten, torch.reshape, Tensor.flatten, Tensor.reshape, Tensor.view)
_SQUEEZES = (torch.squeeze, Tensor.squeeze)
_SIZES = (Tensor.size, Tensor.dim, Tensor.__len__, Tensor.shape.__get__, Tensor.ndim.__get__)  # type: ignore[attr-defined]


def as_chain(model: ModelCopy, inputs: Tensor) -> nn.Sequential | None:
    """The same function of the same parameters, up to a final squeeze, or None.

    Each operation of a forward pass must be a linear layer, an activation or a flattening of the last one's result.
    Any look at a tensor's values would be another operation, so no other data could take another path.
    """
    if is_intercepted(model.module):
        return None
    before = _plain_attributes(model.module)
    with _Chain(inputs, model) as chain:
        outputs = model(inputs)
    faithful = not chain.broken and outputs is chain.latest and _plain_attributes(model.module) == before
    return nn.Sequential(*chain.layers).eval() if faithful else None


def _plain_attributes(model: nn.Module) -> list[Any]:
    """A counter that the forward pass moves could send the next pass another way."""
    return [each for module in model.modules() for each in vars(module).values() if isinstance(each, int | float | str)]


class _Chain(TorchFunctionMode):
    def __init__(self, inputs: Tensor, model: ModelCopy) -> None:
        super().__init__()
        self.latest = inputs
        self.layers: list[nn.Module] = []
        self._parameters = {id(each) for each in model.parameters.values()}
        self.broken = self._squeezed = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in _SIZES and not self.broken:
            follows = args and args[0] is self.latest and not self._squeezed and torch.is_grad_enabled()
            layer = self._layer(func, args[1:], kwargs or {}, result) if follows else None
            if layer is None:
                self.broken = True
            else:
                self.layers.append(layer)
                self.latest = result
        return result

    def _layer(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> nn.Module | None:
        if func is functional.linear and not kwargs:
            return self._linear(*args)
        if func in _ACTIVATIONS and "out" not in kwargs:
            return _ACTIVATIONS[func](*args, **{key: value for key, value in kwargs.items() if key != "inplace"})
        if func is functional.dropout and result is self.latest and not kwargs["training"]:
            return nn.Identity()
        if func in _RESHAPES and result.dtype == self.latest.dtype and result.shape == self.latest.flatten(1).shape:
            return nn.Flatten()
        if func in _SQUEEZES and self.latest.shape[1:] == (1,):
            self._squeezed = True
            return nn.Identity()
        return None

    def _linear(self, weight: Any, bias: Any = None) -> nn.Linear | None:
        if id(weight) not in self._parameters or weight.ndim != 2 or not (bias is None or id(bias) in self._parameters):
            return None
        layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
        layer.weight, layer.bias = weight, bias
        return layer
