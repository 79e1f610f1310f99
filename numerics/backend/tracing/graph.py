"""The record of one forward pass."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

from torch import Tensor

from .unit_axes import Axes

if TYPE_CHECKING:
    from .classification import Call


class Kind(Enum):
    WEIGHTED = auto()
    """It makes new units from weights: a linear layer, a convolution, an embedding, attention."""
    RECURRENT = auto()
    """One layer of a recurrent kernel, which is its weights and its activation at once."""
    AFFINE = auto()
    """Entry by entry, and linear: a sum, a scaling, a cast."""
    NONLINEAR = auto()
    """Entry by entry, and not linear: an activation, or a product of two layers."""
    MAXOUT = auto()
    """The largest of several pre-activations."""
    OTHER = auto()
    """An input, a reshape, pooling, a normalisation and the like."""


@dataclass(eq=False, repr=False)
class Operation:
    """One tensor that depends on the data, and how it was made."""

    kind: Kind
    function: str
    module: str
    """The name of the innermost module that was running."""
    value: Tensor
    """As it was made, even if the model has since overwritten it."""
    operands: list["Operation"] = field(default_factory=list)
    carriers: list["Operation"] = field(default_factory=list)
    """The operands whose units go into it. A mask, or a norm that it is divided by, is not among them."""
    weights: tuple[str, ...] = ()
    """The names of the parameters that it uses, directly or through tensors that were computed from them."""
    unit_axes: Axes = None
    depth: int = 0
    """The most layers of weights on a path from the inputs."""
    activated: bool = False
    """Whether a nonlinearity has acted since the last weights."""
    call: "Call | None" = None
    """The function and its arguments."""
    position: int = 0
    """Which of the call's results it is."""
    earlier_calls: int = 0
    """Of the same function, since its module began."""
    replay: Callable[[Sequence[Tensor]], Tensor] | None = None
    """If it acts entry by entry: its value as a function of its carriers' values."""
    multiplications: float = 0
    """Roughly how many it takes, if it is a product."""

    @property
    def has_weights(self) -> bool:
        return self.kind in (Kind.WEIGHTED, Kind.RECURRENT)

    @property
    def is_pointwise(self) -> bool:
        return self.kind in (Kind.AFFINE, Kind.NONLINEAR)

    @property
    def units(self) -> int:
        return math.prod(self.value.shape[axis] for axis in self.unit_axes or ())


@dataclass(frozen=True)
class Graph:
    operations: list[Operation]
    """Those that the outputs depend on, each after its operands."""
    outputs: list[Operation]
    module_outputs: dict[str, list[Operation]]
    """What each module gave, for each of its calls."""
    module_inputs: dict[str, list[Operation | None]]
    """Likewise its first argument, or None if that was not seen to be made."""


def nearest(
    starts: Iterable[Operation],
    neighbours: Callable[[Operation], Iterable[Operation]],
    is_end: Callable[[Operation], bool],
) -> list[Operation]:
    """The first end on each path from the starts."""
    ends, seen, pending = [], set(), list(starts)
    while pending:
        operation = pending.pop()
        if operation not in seen:
            seen.add(operation)
            if is_end(operation):
                ends.append(operation)
            else:
                pending += neighbours(operation)
    return ends
