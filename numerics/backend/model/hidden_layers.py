"""Finding a model's hidden layers by following its data from the inputs to the prediction."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import or_
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from trainability.numerics.backend.tensors import tensors

_POINTWISE = """relu relu6 leaky_relu prelu rrelu elu selu celu gelu silu mish glu softplus softsign tanh hardtanh sin
    sigmoid expit log_sigmoid hardsigmoid hardswish softshrink hardshrink tanhshrink threshold"""
_RECURRENT = frozenset(kind + cell for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for cell in ("", "_cell"))
ACTIVATIONS = _RECURRENT.union(_POINTWISE.split())
_CONVOLUTIONS = frozenset(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3))
_PRODUCTS = _CONVOLUTIONS | {"linear", "matmul", "rmatmul", "mm", "mv", "addmm", "einsum", "tensordot"}
_CHANNELS_FIRST = _CONVOLUTIONS | {"batch_norm", "group_norm", "instance_norm"}
_REORDERINGS = frozenset({"permute", "transpose", "swapaxes", "movedim"})
_OTHER_LAYERS = frozenset({"embedding", "embedding_bag", "multi_head_attention_forward", "bilinear"})


@dataclass(frozen=True)
class Origin:
    """How a tensor came from the inputs. Sets of activations are bit masks over `HiddenLayers.activity`."""

    products: int = 0
    """How many products with a weight the model had taken, up to the last that this tensor depends on."""
    head_input: Tensor | None = None
    """What that product was applied to, unless that was the model's raw input."""
    raw: bool = True
    """Whether no layer lies between the inputs and this tensor."""
    channels_first: bool = False
    """Whether its units lie on axis 1, as after a convolution, and not on the last."""
    scaled: Tensor | None = None
    """What was just multiplied by a weight, entry by entry. A sum would make that a product."""
    activations: int = 0
    hidden: int = 0
    """The activations that have since gone into a product, as a final sigmoid has not."""


class HiddenLayers(TorchFunctionMode):
    """Around one forward pass. Functions are watched, not modules, so that it does not matter how they are called."""

    def __init__(self, inputs: Any) -> None:
        super().__init__()
        self._origins = WeakTensorKeyDictionary({tensor: Origin() for tensor in tensors(inputs)})
        self._products = 0
        self._modules = [""]
        self._calls: Counter[str] = Counter()
        self.activity: list[tuple[str, Tensor, int]] = []
        """For each activation that ran: its name, Σ|h| for each unit, and the number of terms in that sum."""

    def origin(self, outputs: Any) -> Origin:
        found = [self._origins[tensor] for tensor in tensors(outputs) if tensor in self._origins]
        # Of two branches that are added, the head is the one with layers beneath it, not a skip from the inputs.
        head = max(found, key=lambda origin: (origin.head_input is not None, origin.products), default=Origin())
        return replace(
            head,
            scaled=None,
            raw=all(origin.raw for origin in found),
            activations=reduce(or_, (origin.activations for origin in found), 0),
            hidden=reduce(or_, (origin.hidden for origin in found), 0),
        )

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        """Names an activation after its module, so that it keeps its name if a branch is skipped for some inputs."""
        with ExitStack() as undo:
            for name, module in model.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    undo.enter_context(module.register_forward_pre_hook(partial(self._enter, name)))
                    undo.enter_context(module.register_forward_hook(self._leave))
            with self:
                yield

    def _enter(self, name: str, *_: Any) -> None:
        self._modules.append(name)

    def _leave(self, *_: Any) -> None:
        self._modules.pop()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").strip("_").removeprefix("special_")
        made = tensors(args[0] if name == "setitem" else result)
        operands = tensors((args, kwargs)) if made else []
        from_data = [tensor for tensor in operands if tensor in self._origins]
        # These take only a shape, a dtype or a device from the data.
        borrows = name.endswith("_like") or name.startswith("new_")
        borrows |= name in ("to", "type_as", "expand_as", "view_as") and args[0] not in self._origins
        if not from_data or borrows:
            return result
        origin = self._after(name, from_data, len(operands) > len(from_data), made[0], (args, kwargs))
        for tensor in made:
            self._origins[tensor] = origin
        return result

    def _after(self, name: str, data: list[Tensor], weighted: bool, made: Tensor, call: tuple[Any, Any]) -> Origin:
        origin, first = self.origin(data), self._origins[data[0]]
        if name in _PRODUCTS and weighted and len(data) == 1:
            return self._product(origin, data[0], name in _CONVOLUTIONS)
        if name == "sum" and first.scaled is not None:
            return self._product(origin, first.scaled, False)
        if name in ("mul", "rmul") and weighted and len(data) == 1:
            return replace(origin, scaled=data[0])
        if name == "mul" and len(data) == 2 and (gates := self._gates(*data)):
            # An activation written out, such as x·sigmoid(x): the product is the unit, and not its gate.
            return self._activation(replace(origin, activations=origin.activations & ~gates), name, made)
        if name in ACTIVATIONS or (name in ("clamp", "clamp_min", "clip") and not origin.raw and _is_relu(*call)):
            return self._activation(replace(origin, channels_first=False) if name in _RECURRENT else origin, name, made)
        if name in _OTHER_LAYERS:
            return replace(origin, raw=False, channels_first=False)
        if name in _REORDERINGS and made.ndim > 2:
            return replace(origin, channels_first=_units_end_up_first(data[0], made, origin.channels_first))
        return replace(origin, channels_first=True) if name in _CHANNELS_FIRST else origin

    def _product(self, origin: Origin, operand: Tensor, channels_first: bool) -> Origin:
        self._products += 1
        head_input = None if origin.raw else operand
        return Origin(self._products, head_input, False, channels_first, None, origin.activations, origin.activations)

    def _gates(self, left: Tensor, right: Tensor) -> int:
        """The activations in two factors that come from the same layer."""
        first, second = self._origins[left], self._origins[right]
        alike = first.products == second.products > 0 and left.shape == right.shape
        return (first.activations | second.activations) & ~(first.hidden | second.hidden) if alike else 0

    def _activation(self, origin: Origin, function: str, values: Tensor) -> Origin:
        place = f"{self._modules[-1]}:{function}"
        self._calls[place] += 1
        name = place if self._calls[place] == 1 else f"{place}#{self._calls[place]}"
        self.activity.append((name, *unit_sums(values, origin.channels_first)))
        return replace(origin, raw=False, activations=origin.activations | 1 << len(self.activity) - 1)


def unit_sums(values: Tensor, channels_first: bool) -> tuple[Tensor, int]:
    """Σ|h| for each unit, and how many terms that has. A convolution's unit is a channel, as in ReDo."""
    values = values if values.ndim > 1 else values.reshape(1, -1)
    axis = 1 if channels_first else values.ndim - 1
    others = [each for each in range(values.ndim) if each != axis]
    return values.abs().sum(others), values.numel() // max(values.shape[axis], 1)


def _units_end_up_first(before: Tensor, after: Tensor, channels_first: bool) -> bool:
    """A reordered axis keeps its size and its stride."""
    axis = 1 if channels_first else -1
    return (after.shape[1], after.stride(1)) == (before.shape[axis], before.stride(axis))


def _is_relu(args: Any, kwargs: Any) -> bool:
    least = args[1] if len(args) > 1 else (kwargs or {}).get("min")
    return isinstance(least, int | float) and least == 0
