"""What kind of operation a call of a torch function is, and where its units are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..tensors import map_tensors
from . import pointwise, unit_axes
from .graph import Kind, Operation

_LAYERS = frozenset({"linear", "einsum", "tensordot", "bilinear", "embedding", "embedding_bag"})
_PRODUCTS = _LAYERS | unit_axes.MATRIX_PRODUCTS - {"baddbmm"}
_JOINS = frozenset({"cat", "concat", "concatenate", "stack", "setitem", "add", "radd", "sub", "mul", "where"})
_WITHOUT_NEW_UNITS = _JOINS | {"scaled_dot_product_attention"}
"""These may take a parameter, such as a class token or an attention bias, and are still no layer."""
_MAXIMA = frozenset({"max", "amax", "max_pool1d", "adaptive_max_pool1d"})
_RANDOM = {"rrelu": Kind.NONLINEAR, "dropout": Kind.AFFINE, "dropout1d": Kind.AFFINE, "dropout2d": Kind.AFFINE}

Verdicts = dict[str, Kind]
"""The kinds that trials have found, by function and arguments."""


@dataclass(frozen=True)
class Call:
    func: Callable[..., Any]
    name: str
    args: Any
    kwargs: dict[str, Any]
    writes: bool
    """Whether it overwrites one of its arguments."""
    data: list[tuple[Tensor, Operation]]
    """The arguments that depend on the data."""
    fixed: list[tuple[Tensor, tuple[str, ...]]]
    """The others, each with the names of the parameters that it was computed from."""


def classify(call: Call, made: Operation, verdicts: Verdicts) -> None:
    """Fill in the kind, the carriers and the axes of an operation that this call made."""
    learned = [(tensor, each) for tensor, each in call.data if each.depth]
    weight = _weight(call)
    if weight is not None and (call.name in _PRODUCTS or call.name.startswith("conv")):
        return _as_weighted(call, made, weight)
    if _is_weighted_sum(call):
        made.kind, made.weights, made.unit_axes = Kind.WEIGHTED, made.operands[0].weights, ()
        made.operands = made.carriers = made.operands[0].operands
        return None
    if _as_pointwise(call, made, learned, verdicts):
        return None
    if weight is not None and weight.ndim > 1 and made.weights and _makes_units(call, made):
        return _as_weighted(call, made, weight)
    if not learned:
        return None
    tensor, source = next((pair for pair in learned if pair[1].unit_axes is not None), learned[0])
    if call.name in unit_axes.MATRIX_PRODUCTS:
        return _as_mixing(call, made, learned)
    made.unit_axes = unit_axes.after(call.name, call.args, call.kwargs, tensor, source.unit_axes, made.value)
    if call.name == "scaled_dot_product_attention":
        made.multiplications = 2 * made.value.numel() * call.data[-1][0].shape[-2]
    if _is_maxout(call, made, source):
        made.kind = Kind.MAXOUT
    return None


def _weight(call: Call) -> Tensor | None:
    """The argument that multiplies the data. A fixed matrix on the left, such as a graph's, only mixes positions."""
    mixes = call.name in unit_axes.MATRIX_PRODUCTS
    found = [tensor for tensor, names in call.fixed if names or not mixes or tensor is call.args[-1]]
    return max(found, key=lambda each: (each.ndim, each.numel()), default=None)


def _as_weighted(call: Call, made: Operation, weight: Tensor) -> None:
    made.kind, made.unit_axes = Kind.WEIGHTED, unit_axes.of_weighted(call.name, call.args, weight, made.value)
    if call.name not in ("embedding", "embedding_bag", "getitem"):
        made.multiplications = made.value.numel() / max(made.units, 1) * sum(each.numel() for each, _ in call.fixed)


def _is_weighted_sum(call: Call) -> bool:
    """A layer written as (h * v).sum(-1)."""
    tensor, product = call.data[0]
    is_scaling = product.function in ("mul", "rmul") and bool(product.weights) and len(product.operands) == 1
    return is_scaling and call.name == "sum" and -1 in unit_axes.reduced_axes(call.args, call.kwargs, tensor)


def _makes_units(call: Call, made: Operation) -> bool:
    if call.name == "multi_head_attention_forward":
        return True
    keeps_shape = any(tensor.shape == made.value.shape for tensor, _ in call.data)
    return not keeps_shape and call.name not in _WITHOUT_NEW_UNITS


def _as_mixing(call: Call, made: Operation, learned: list[tuple[Tensor, Operation]]) -> None:
    """A product of data with data keeps the units of its right factor, unless it sums over them."""
    right = next((each for tensor, each in learned if tensor is call.args[-1]), None)
    if right is not None and right.unit_axes and -1 in right.unit_axes and made.value.ndim >= -min(right.unit_axes):
        made.unit_axes = right.unit_axes
    made.multiplications = made.value.numel() * call.data[0][0].shape[-1]


def _as_pointwise(call: Call, made: Operation, learned: list[tuple[Tensor, Operation]], verdicts: Verdicts) -> bool:
    result, halves = made.value, call.name == "glu"
    full = {
        each: tensor
        for tensor, each in learned
        if (halves or tensor.shape == result.shape) and each.unit_axes is not None and _is_dense(each.value)
    }
    is_norm = call.name.endswith("_norm") or call.name in ("normalize", "setitem", "multi_head_attention_forward")
    if not full or is_norm or not result.numel():
        return False
    varied = list(full.values())
    replay = pointwise.replayer(call.func, call.args, call.kwargs, varied, call.writes)
    if not call.writes and unit_axes.shares_memory(varied[0], result):
        kind = Kind.AFFINE if varied[0].stride() == result.stride() else Kind.OTHER
    elif halves or call.name in _RANDOM:
        kind = _RANDOM.get(call.name, Kind.NONLINEAR)
    else:
        ids = set(map(id, varied))
        shape = map_tensors(lambda each: (id(each) in ids, each.dtype, each.ndim), (call.args, call.kwargs))
        kind = verdicts.get(key := f"{call.name} {len(varied)} {shape}") or pointwise.tried_kind(replay, varied)
        if result.numel() >= pointwise.ENOUGH_ENTRIES:
            verdicts[key] = kind
    if kind is Kind.OTHER:
        return False
    made.kind, made.replay, made.carriers = kind, replay, list(full)
    made.unit_axes = max((each.unit_axes or () for each in full), key=len)
    return True


def _is_dense(tensor: Tensor) -> bool:
    """Whether it is neither sparse nor a smaller tensor that was expanded."""
    return bool(unit_axes.memory(tensor)) and all(
        stride or size == 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )


def _is_maxout(call: Call, made: Operation, source: Operation) -> bool:
    """A maximum over positions is pooling. One over units, or over a stack of different layers, makes a unit."""
    if call.name not in _MAXIMA or source.activated or not made.unit_axes or not made.value.is_floating_point():
        return False
    return made.units < source.units or (
        source.function == "stack" and len({each.weights for each in source.operands}) > 1
    )
