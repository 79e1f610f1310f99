"""Vectors of float32 as a numba type, so that a kernel reads like scalar code and runs in SIMD registers.

Layer sizes are known only at run time, where LLVM's own vectoriser keeps nothing in registers across short loops.
LLVM lowers these vectors to whatever the processor has. `singles`, `lanes`, `quads` and `tiles` point into a
float32 array and index it by 1, 8, 32 and 64 values, and `integers` reads it as int32. `pointer + n` moves by n
elements. Nothing checks bounds. In arithmetic a number or a narrower vector is repeated to fill the wider one.
"""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable
from numpy.typing import NDArray

from ..perceptrons import LANES

QUAD = 4
"""Vectors in one quad."""
TILE = 64
"""Values in one tile."""

_CACHE_LINE = 64
FLOAT, INT = ir.FloatType(), ir.IntType(32)


def aligned_zeros(*shape: int) -> NDArray[np.float32]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + _CACHE_LINE // 4, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE // 4
    return memory[start : start + size].reshape(shape)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


class Pointer(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"PointerTo{element}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.width))


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Pointer) -> None:
        super().__init__(manager, kind, manager.lookup(kind.element).get_value_type().as_pointer())


def shuffle(builder: Any, vector: Any, order: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT, len(order))(list(order)))


@lower_cast(types.Number, Vector)
@lower_cast(Vector, Vector)
def _repeat(context: Any, builder: Any, source: Any, target: Vector, value: Any) -> Any:
    if not isinstance(source, Vector):
        single = context.cast(builder, value, source, types.float32)
        value = builder.insert_element(ir.VectorType(FLOAT, 1)(None), single, INT(0))
    return shuffle(builder, value, [i % value.type.count for i in range(target.width)])


def widest(*kinds: Any) -> Any:
    """The type of arithmetic on operands of these types, or None if it is not on vectors."""
    if not all(isinstance(kind, Vector | types.Number) for kind in kinds):
        return None
    return max((kind for kind in kinds if isinstance(kind, Vector)), key=lambda kind: kind.width, default=None)


def _arithmetic(instruction: str, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A product may fuse with a sum. Nothing else is reordered, and NaN keeps its meaning."""
    operands = (
        context.cast(builder, *each, signature.return_type) for each in zip(values, signature.args, strict=True)
    )
    return getattr(builder, instruction)(*operands, flags=("contract",))


for _function, _instruction in {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.imul: "fmul",
    operator.truediv: "fdiv",
}.items():
    type_callable(_function)(lambda context: lambda left, right: widest(left, right))
    for _kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(_function, *_kinds)(partial(_arithmetic, _instruction))


@type_callable(operator.add)
@type_callable(operator.iadd)
def _type_move(context: Any) -> Any:
    return lambda pointer, count: pointer if isinstance(pointer, Pointer) else None


@lower_builtin(operator.add, Pointer, types.Integer)
@lower_builtin(operator.iadd, Pointer, types.Integer)
def _move(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [values[1]], inbounds=True)


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda pointer, index: pointer.element if isinstance(pointer, Pointer) else None


@lower_builtin(operator.getitem, Pointer, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_move(context, builder, signature, values), align=4)


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda pointer, index, value: types.none if isinstance(pointer, Pointer) else None


@lower_builtin(operator.setitem, Pointer, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    pointer, _, kind = signature.args
    value = context.cast(builder, values[2], kind, pointer.element)
    builder.store(value, _move(context, builder, signature, values), align=4)


def _view_as(element: Any) -> Any:
    """An operation that points to the start of an array, or to where another pointer does."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (source,), (kind,) = values, signature.args
        start = source if isinstance(kind, Pointer) else context.make_array(kind)(context, builder, source).data
        return builder.bitcast(start, context.get_value_type(signature.return_type))

    return intrinsic(lambda typing, source: (Pointer(element)(source), generate))


singles, integers = _view_as(types.float32), _view_as(types.int32)
lanes, quads, tiles = (_view_as(Vector(width)) for width in (LANES, QUAD * LANES, TILE))
