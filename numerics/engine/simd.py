"""Vectors of float32 as a numba type, so that a kernel reads like scalar code and runs in SIMD registers.

Layer sizes are known only at run time, where LLVM's own vectoriser keeps nothing in registers across short loops.
LLVM lowers these vectors to whatever the processor has. `singles`, `lanes`, `pairs`, `quads` and `tiles` point into a
float32 array and index it by 1, 8, 16, 32 and 64 values, and `integers` reads it as int32. `pointer + n` moves by n
elements. Nothing checks bounds. In arithmetic a number or a narrower vector is repeated to fill the wider one.
"""

import math
import operator
import platform
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, lower_cast, models, register_model, type_callable
from numpy.typing import NDArray

from ..perceptrons import LANES
from .compiling import declare_function, stack_slot

PAIR = 2 * LANES
"""Values in two vectors."""
QUAD = 4
"""Vectors in one quad."""
TILE = 64
"""Values in one tile."""

_CACHE_LINE = 64
_FLOAT, _INT, _LONG, _BYTES = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
# Other processors compute with denormal numbers at full speed.
_SLOW_DENORMALS = platform.machine().lower() in {"x86_64", "amd64"}
_FLUSH_AND_READ_AS_ZERO = 0x8040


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
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.width))


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Pointer) -> None:
        super().__init__(manager, kind, manager.lookup(kind.element).get_value_type().as_pointer())


def _shuffle(builder: Any, vector: Any, order: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(order))(list(order)))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    signature = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(declare_function(builder.module, signature, f"llvm.{name}"), arguments)


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(_INT, vector.type.count))


@lower_cast(types.Number, Vector)
@lower_cast(Vector, Vector)
def _repeat(context: Any, builder: Any, source: Any, target: Vector, value: Any) -> Any:
    if not isinstance(source, Vector):
        single = context.cast(builder, value, source, types.float32)
        value = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), single, _INT(0))
    return _shuffle(builder, value, [i % value.type.count for i in range(target.width)])


def _widest(*kinds: Any) -> Any:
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
    operator.isub: "fsub",
    operator.mul: "fmul",
    operator.imul: "fmul",
    operator.truediv: "fdiv",
}.items():
    type_callable(_function)(lambda context: lambda left, right: _widest(left, right))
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
lanes, pairs, quads, tiles = (_view_as(Vector(width)) for width in (LANES, PAIR, QUAD * LANES, TILE))


def _operation(build: Callable[..., Any], result: Any = None) -> Any:
    """An operation for kernels, from a function that takes LLVM's builder and the operands, and writes its code.

    Without the type of its `result` it is elementwise: the operands are widened to one type, which is the result's.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *(builder.extract_value(values[0], i) for i in range(len(signature.args[0]))))

    def define(typing: Any, *kinds: Any) -> Any:
        kinds = kinds if result else (_widest(*kinds),) * len(kinds)
        return (result or kinds[0])(types.StarArgTuple(kinds)), generate

    return intrinsic(define)


def _returning(result: Any) -> Any:
    return partial(_operation, result=result)


def _elementwise_call(name: str, builder: Any, x: Any) -> Any:
    return _call(builder, f"{name}.v{x.type.count}f32", x.type, x)


sqrt, absolute, nearest_integer = (_operation(partial(_elementwise_call, name)) for name in ("sqrt", "fabs", "rint"))


@_operation
def if_positive(builder: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, test.type(None)), chosen, otherwise)


@_operation
def at_least(builder: Any, x: Any, bound: Any) -> Any:
    """NaN stays NaN."""
    return builder.select(builder.fcmp_ordered(">", bound, x), bound, x)


@_operation
def at_most(builder: Any, x: Any, bound: Any) -> Any:
    """NaN stays NaN."""
    return builder.select(builder.fcmp_ordered("<", bound, x), bound, x)


@_operation
def as_integers(builder: Any, x: Any) -> Any:
    """Whole numbers as the bits of int32, to be stored where `integers` will read them."""
    return builder.bitcast(builder.fptosi(x, _bits(builder, x).type), x.type)


@_operation
def power_of_two(builder: Any, exponent: Any) -> Any:
    """For whole exponents up to 127; −127 gives 0."""
    # Adding 2²³ leaves the biased exponent in the low bits.
    bits = _bits(builder, builder.fadd(exponent, exponent.type(2.0**23 + 127)))
    return builder.bitcast(builder.shl(bits, bits.type(23)), exponent.type)


@_operation
def binary_exponent(builder: Any, x: Any) -> Any:
    """⌊log₂ x⌋ for positive x."""
    bits = _bits(builder, x)
    return builder.sitofp(builder.sub(builder.lshr(bits, bits.type(23)), bits.type(127)), x.type)


@_operation
def binary_floor(builder: Any, x: Any) -> Any:
    """The largest power of two that is at most |x|, and 0 for 0."""
    bits = _bits(builder, x)
    return builder.bitcast(builder.and_(bits, bits.type(0x7F800000)), x.type)


@_returning(types.float32)
def largest_size(builder: Any, x: Any) -> Any:
    """The largest |x|, or NaN if there is one: as integers, sizes keep their order and NaN comes last."""
    bits = _bits(builder, _elementwise_call("fabs", builder, x))
    return builder.bitcast(_call(builder, f"vector.reduce.umax.v{x.type.count}i32", _INT, bits), _FLOAT)


@_returning(types.float32)
def sum_lanes(builder: Any, x: Any) -> Any:
    while half := x.type.count // 2:
        x = builder.fadd(_shuffle(builder, x, range(half)), _shuffle(builder, x, range(half, 2 * half)))
    return builder.bitcast(x, _FLOAT)


@_returning(Vector(LANES))
def sum_examples(builder: Any, quad: Any) -> Any:
    """The sum of a quad's four vectors."""
    parts = (_shuffle(builder, quad, range(start, start + LANES)) for start in range(0, QUAD * LANES, LANES))
    return reduce(partial(builder.fadd, flags=("contract",)), parts)


@_returning(types.int64)
def nonzero_bits(builder: Any, x: Any) -> Any:
    """An integer with a bit for each entry that is not zero. NaN is not zero."""
    mask = builder.fcmp_unordered("!=", x, x.type(None))
    return builder.zext(builder.bitcast(mask, ir.IntType(x.type.count)), _LONG)


@_returning(types.int64)
def count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@_returning(types.none)
def prefetch(builder: Any, pointer: Any) -> None:
    """Start loading what it points to into the cache."""
    _call(builder, "prefetch.p0", ir.VoidType(), builder.bitcast(pointer, _BYTES), _INT(0), _INT(2), _INT(1))


def _access_float_mode(instruction: str, builder: Any, mode: Any) -> Any:
    slot = stack_slot(builder, mode)
    if _SLOW_DENORMALS:
        _call(builder, f"x86.sse.{instruction}", ir.VoidType(), builder.bitcast(slot, _BYTES))
    return builder.load(slot)


@_returning(types.int32)
def flush_denormals(builder: Any) -> Any:
    """Treat numbers below 1e-38 as 0 in this thread, and return the mode to restore."""
    mode = _access_float_mode("stmxcsr", builder, _INT(0))
    _access_float_mode("ldmxcsr", builder, builder.or_(mode, _INT(_FLUSH_AND_READ_AS_ZERO)))
    return mode


restore_float_mode = _operation(partial(_access_float_mode, "ldmxcsr"), types.int32)
