"""One operation of a forward pass: what kind it is, and along which axes of its value the units lie.

A linear layer's units lie on its last axis, and a convolution's are its channels. The other axes hold examples and
positions. No activation is listed here: a function is tried, to see whether it acts entry by entry and is linear.
"""

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..problem.tensors import map_tensors, tensors
from ..torch_compat import is_transformed

Kind = Literal["weighted", "recurrent", "affine", "nonlinear", "maxout", "other"]
"""
weighted: It makes new units from weights, as a linear layer, a convolution, an embedding or attention does.
recurrent: One layer of a recurrent kernel, which is its weights and its activation at once.
affine: It acts entry by entry and is linear, as a sum, a scaling or a cast is.
nonlinear: It acts entry by entry and is not linear, as an activation or a product of two layers is.
maxout: The largest of several pre-activations.
other: An input, a reshape, pooling, a normalisation and the like.
"""
Axes = tuple[int, ...] | None
"""Counted from the end, so that broadcasting keeps them. None where there are no units, as in attention scores."""
Node = TypeVar("Node")
Verdicts = dict[str, Kind]
"""The kinds that trials have found, by function and arguments."""

_MATRIX_PRODUCTS = {"matmul", "rmatmul", "mm", "bmm", "mv", "addmm", "baddbmm"}
_LAYERS = {"linear", "einsum", "tensordot", "bilinear", "embedding", "embedding_bag"} | _MATRIX_PRODUCTS - {"baddbmm"}
_ATTENTION, _ATTENTION_LAYER = "scaled_dot_product_attention", "multi_head_attention_forward"
_JOINS = {"cat", "concat", "concatenate", "stack", "setitem", "add", "radd", "sub", "mul", "where", _ATTENTION}
"""These may take a parameter, such as a class token or an attention bias, and are still no layer."""
_RESHAPES = {"reshape", "reshape_as", "flatten", "unflatten"}
_REDUCTIONS = {"sum", "mean", "max", "min", "amax", "amin", "prod", "std", "var", "logsumexp", "median"}
_MAXIMA = {"max", "amax", "max_pool1d", "adaptive_max_pool1d"}
_NEVER_POINTWISE = "normalize", "setitem", _ATTENTION_LAYER
_UNTRIED: Verdicts = {
    "dropout": "affine",
    "dropout1d": "affine",
    "dropout2d": "affine",
    "rrelu": "nonlinear",
    "glu": "nonlinear",
}
"""A trial would misjudge these, since they draw random numbers or halve their argument."""
_ENOUGH_ENTRIES = 64
"""A trial on fewer could miss a kink by chance, so it is repeated."""


@dataclass(eq=False, repr=False)
class Operation:
    """One tensor that depends on the data, and the call that made it."""

    function: str
    """The name of the torch function, without underscores at its ends."""
    module: str
    """The name of the innermost module that was running."""
    value: Tensor
    """As it was made, even if the model has since overwritten it."""
    operands: list["Operation"]
    carriers: list["Operation"]
    """The operands whose units go into it. A mask, or a norm that it is divided by, is not among them."""
    kind: Kind = "other"
    unit_axes: Axes = None
    weights: tuple[str, ...] = ()
    """The names of the parameters that it uses, directly or through tensors that were computed from them."""
    depth: int = 0
    """The most layers of weights on a path from the inputs."""
    activated: bool = False
    """Whether a nonlinearity has acted since the last weights."""
    multiplications: float = 0
    """Roughly how many it takes, if it is a product."""
    replay: Any = None
    """If it acts entry by entry, the function from a list of its carriers' values to its value."""

    func: Any = None
    """None for an input, and for code whose calls cannot be seen."""
    args: Any = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    data: Sequence[tuple[Tensor, "Operation"]] = ()
    """The arguments that depend on the data, each with the operation that made it."""
    fixed: Sequence[tuple[Tensor, tuple[str, ...]]] = ()
    """The other tensors among the arguments, each with the names of the parameters that it was computed from."""
    writes: bool = False
    """Whether the call overwrites one of its arguments."""
    position: int = 0
    """Which of the call's results it is."""
    number: int = 0
    """How many calls the pass had made, with this one."""

    def is_in(self, module: str) -> bool:
        """Whether it ran in this module, or in one of its parts."""
        return f"{self.module}.".startswith(f"{module}.")

    @property
    def has_weights(self) -> bool:
        return self.kind in ("weighted", "recurrent")

    @property
    def is_pointwise(self) -> bool:
        return self.kind in ("affine", "nonlinear")

    @property
    def units(self) -> int:
        return math.prod(self.value.shape[axis] for axis in self.unit_axes or ())

    def rerun(self, substitute: Callable[[Tensor], Tensor]) -> Any:
        """Make the call again, with `substitute(tensor)` in place of each tensor. It overwrites nothing."""
        args, kwargs = map_tensors(substitute, (self.args, self.kwargs))
        if self.writes:
            args, kwargs = map_tensors(Tensor.clone, (args, kwargs))
        result = self.func(*args, **kwargs)
        return args[0] if result is None else result


def reachable(starts: Iterable[Node], links: Callable[[Node], Any], is_end: Callable[[Node], Any]) -> list[Node]:
    """The nodes on the paths from the starts, up to the first that `is_end`. `links(node)` lists the next ones."""
    found, pending = dict[Node, None](), list(starts)
    while pending:
        if (node := pending.pop()) not in found:
            found[node] = None
            pending += () if is_end(node) else links(node)
    return list(found)


def nearest(starts: Iterable[Node], links: Callable[[Node], Any], is_end: Callable[[Node], Any]) -> list[Node]:
    """The first node that `is_end` on each path from the starts."""
    return list(filter(is_end, reachable(starts, links, is_end)))


def by_unit(values: Tensor, axes: Axes) -> Tensor:
    """The same values with the units on one last axis, after at least one other."""
    moved = values.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes)) if axes else values[..., None]
    return torch.atleast_2d(moved)


def memory(tensor: Tensor) -> int:
    """The address of its storage, or 0 for a kind of tensor that has none."""
    none = tensor.is_nested or tensor.layout != torch.strided or is_transformed(tensor)
    return 0 if none else tensor.untyped_storage().data_ptr()


@torch.no_grad()
def classify(made: Operation, verdicts: Verdicts) -> None:
    """Fill in the kind, the carriers and the axes of an operation, from its call."""
    name, result, first = made.function, made.value, made.operands[0]
    # A constant matrix on the left, such as a graph's, only mixes positions.
    factors = [each for each, names in made.fixed if names or name not in _MATRIX_PRODUCTS or each is made.args[-1]]
    weight = max(factors, key=lambda each: (each.ndim, each.numel()), default=None)
    learned = [(tensor, source) for tensor, source in made.data if source.depth]
    if weight is not None and (name in _LAYERS or name.startswith("conv")):
        _as_weighted(made, weight)
    elif name == "sum" and _is_scaling(first) and not _moved_axes(made, first.value, (-1,)):
        # A layer that is written as (h * v).sum(-1).
        made.kind, made.weights, made.unit_axes = "weighted", first.weights, ()
        made.operands = made.carriers = first.operands
    elif _as_pointwise(made, learned, verdicts):
        return
    elif weight is not None and weight.ndim > 1 and made.weights and _makes_units(made):
        _as_weighted(made, weight)
    elif learned and name in _MATRIX_PRODUCTS:
        # A product of data with data keeps the units of its right factor, unless it sums over them.
        right, source = learned[-1]
        if right is made.args[-1] and -1 in (axes := source.unit_axes or ()) and result.ndim >= -min(axes):
            made.unit_axes = axes
        made.multiplications = result.numel() * first.value.shape[-1]
    elif learned:
        tensor, source = min(learned, key=lambda pair: pair[1].unit_axes is None)
        made.unit_axes = source.unit_axes and _moved_axes(made, tensor, source.unit_axes)
        if name == _ATTENTION:
            made.multiplications = 2 * result.numel() * made.data[-1][0].shape[-2]
        if _is_maxout(made, source):
            made.kind = "maxout"


def _is_scaling(operation: Operation) -> bool:
    return operation.function in ("mul", "rmul") and bool(operation.weights) and len(operation.operands) == 1


def _makes_units(made: Operation) -> bool:
    reshapes = all(tensor.shape != made.value.shape for tensor, _ in made.data)
    return made.function == _ATTENTION_LAYER or (reshapes and made.function not in _JOINS)


def _is_maxout(made: Operation, source: Operation) -> bool:
    """A maximum over positions is pooling. One over units, or over a stack of different layers, makes a unit."""
    if made.function not in _MAXIMA or source.activated or not (made.unit_axes and made.value.is_floating_point()):
        return False
    stacks_layers = source.function == "stack" and len({each.weights for each in source.operands}) > 1
    return stacks_layers or made.units < source.units


def _as_weighted(made: Operation, weight: Tensor) -> None:
    name, args, result = made.function, made.args, made.value
    made.kind, made.unit_axes = "weighted", (-1,)
    if name.startswith("conv"):
        made.unit_axes = (1 - weight.ndim,)
    elif name == "einsum" and "->" in args[0]:
        terms, output = args[0].replace(" ", "").split("->")
        factors = zip(terms.split(","), args[1] if isinstance(args[1], list | tuple) else args[1:], strict=True)
        others = "".join(term for term, factor in factors if factor is not weight)
        made.unit_axes = tuple(index for index, letter in enumerate(output, -len(output)) if letter not in others)
    elif result.ndim == 0 or weight.ndim == 1:
        made.unit_axes = ()
    elif name in _MATRIX_PRODUCTS and result.ndim > 1 and (weight is args[-1]) == (name == "rmatmul"):
        made.unit_axes = (-2,)
    if name not in ("embedding", "embedding_bag", "getitem"):
        made.multiplications = result.numel() / max(made.units, 1) * sum(each.numel() for each, _ in made.fixed)


def _as_pointwise(made: Operation, learned: list[tuple[Tensor, Operation]], verdicts: Verdicts) -> bool:
    """Mark the operation as affine or nonlinear, if it acts entry by entry. Returns whether it does."""
    name, result = made.function, made.value
    carriers = {
        source: tensor
        for tensor, source in learned
        if (tensor.shape == result.shape or name == "glu") and source.unit_axes is not None and _is_dense(source.value)
    }
    if not (carriers and result.numel()) or name.endswith("_norm") or name in _NEVER_POINTWISE:
        return False
    # The operation will hold `replay`, and a cycle would keep the whole pass alive until a full collection.
    varied, own = list(carriers.values()), weakref.proxy(made)

    def replay(values: Sequence[Tensor]) -> Tensor:
        given = dict(zip(varied, values, strict=True))
        return own.rerun(lambda each: given.get(each, each.detach()))

    kind: Kind
    if not made.writes and memory(varied[0]) == memory(result):
        kind = "affine" if varied[0].stride() == result.stride() else "other"
    else:
        form = map_tensors(lambda each: (each in set(varied), each.dtype, each.ndim), (made.args, made.kwargs))
        key = f"{name} {len(varied)} {form}"
        kind = _UNTRIED.get(name) or verdicts.get(key) or _tried_kind(replay, varied)
        if result.numel() >= _ENOUGH_ENTRIES:
            verdicts[key] = kind
    if kind != "other":
        made.kind, made.replay, made.carriers = kind, replay, list(carriers)
        made.unit_axes = max((each.unit_axes or () for each in carriers), key=len)
    return made.is_pointwise


def _is_dense(tensor: Tensor) -> bool:
    """Whether it is neither sparse nor a smaller tensor that was expanded."""
    return memory(tensor) > 0 and 0 not in tensor.squeeze().stride()


def _tried_kind(replay: Callable[..., Tensor], values: list[Tensor]) -> Kind:
    """Try the function on random points a and b.

    It acts entry by entry if any mix of the entries of a and b gives the same mix of f(a) and f(b). It is also affine
    if f((a + b)/2) = (f(a) + f(b))/2.
    """
    floats = [each.is_floating_point() for each in values]
    if not any(floats):
        return "affine" if isinstance(replay(values), Tensor) else "other"
    # A choice by a condition on the units, as in where(z > 0, z, 0), is linear only for a fixed condition.
    is_affine, random = all(floats), np.random.default_rng(0)

    def drawn(like: Tensor) -> Tensor:
        return torch.as_tensor(16 * random.random(like.shape, np.float32) - 8, device=like.device)

    def points(like: Tensor) -> tuple[Tensor, ...]:
        a, b = (drawn(like).to(like.dtype) if like.is_floating_point() else like for _ in range(2))
        return a, b, a.where(chosen, b), ((a + b) / 2).to(a.dtype)

    for _ in range(max(1, _ENOUGH_ENTRIES // values[0].numel())):
        chosen = drawn(values[0]) < 0
        try:
            results = list(map(replay, zip(*map(points, values), strict=True)))
        except (RuntimeError, ValueError):  # It takes only some values, as a Cholesky factorisation does.
            return "other"
        if not isinstance(results[0], Tensor) or results[0].is_complex():
            return "other"
        # A cast to half precision rounds, and is still no activation.
        roundings = (8 * torch.finfo(each.dtype).eps for each in values + results if each.is_floating_point())
        tolerance = max(1e-4, *roundings)
        at_first, at_second, at_mixed, at_middle = map(Tensor.float, results)
        if not at_mixed.allclose(at_first.where(chosen, at_second), tolerance, tolerance, equal_nan=True):
            return "other"
        is_affine &= at_middle.allclose(at_first / 2 + at_second / 2, tolerance, tolerance, equal_nan=True)
    return "affine" if is_affine else "nonlinear"


def _moved_axes(made: Operation, before: Tensor, axes: tuple[int, ...]) -> Axes:
    """Where the units of the argument `before` are in the value of an operation without weights."""
    name, result = made.function, made.value
    is_view = memory(before) == memory(result) != 0 and result is not before
    if is_view or name in _RESHAPES:
        # An axis spans the distances from its stride to stride × size, however it is split, merged or moved.
        old, new = (each if is_view else torch.empty(each.shape, device="meta") for each in (before, result))
        spans = [(old.stride(axis), old.stride(axis) * old.size(axis)) for axis in axes if old.size(axis) > 1]
        return tuple(
            axis
            for axis, (size, stride) in enumerate(zip(new.shape, new.stride(), strict=True), -new.ndim)
            if size > 1 and any(stride < high and low < stride * size for low, high in spans)
        )
    if name == "stack" or (name in _REDUCTIONS and result.shape != before.shape):
        # In a trial on small tensors, the axes of units are those of a length that no other axis can have.
        length = 4 if len(made.data) + len(made.fixed) == 3 else 3
        shape = [length if axis in axes else 2 for axis in range(-before.ndim, 0)]
        tried = tensors(made.rerun(lambda each: each.new_ones(shape)))[0]
        return tuple(axis for axis in range(-tried.ndim, 0) if tried.size(axis) == length) or None
    if name in ("norm", "linalg_norm", "linalg_vector_norm"):
        return None
    if result.ndim == before.ndim or result.shape[axes[0] :] == before.shape[axes[0] :]:
        return axes
    return (-1,) if result.ndim else None
