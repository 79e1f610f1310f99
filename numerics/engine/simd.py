"""What kernels can do with vectors besides arithmetic. Each operation is written as a few of LLVM's instructions."""

import platform
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..perceptrons import LANES
from .compiling import declare_function, inlined, stack_slot
from .vectors import FLOAT, INT, QUAD, Vector, lanes, shuffle, widest

# Other processors compute with denormal numbers at full speed.
_SLOW_DENORMALS = platform.machine().lower() in {"x86_64", "amd64"}
_FLUSH_AND_READ_AS_ZERO = 0x8040
_SET_BITS = np.array(
    [sorted(range(LANES), key=lambda bit: not mask >> bit & 1) for mask in range(2**LANES)], np.float32
)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    signature = ir.FunctionType(result, [each.type for each in arguments])
    return builder.call(declare_function(builder.module, signature, f"llvm.{name}"), arguments)


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(INT, vector.type.count))


def _operation(build: Callable[..., Any], result: Any = None) -> Any:
    """An operation for kernels, from a function that takes LLVM's builder and the operands, and writes its code.

    Without the type of its `result` it is elementwise: the operands are widened to one type, which is the result's.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *(builder.extract_value(values[0], i) for i in range(len(signature.args[0]))))

    def define(typing: Any, *kinds: Any) -> Any:
        kinds = kinds if result else (widest(*kinds),) * len(kinds)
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


def _bounded(comparison: str, builder: Any, x: Any, bound: Any) -> Any:
    """NaN stays NaN."""
    return builder.select(builder.fcmp_ordered(comparison, bound, x), bound, x)


at_least, at_most = (_operation(partial(_bounded, comparison)) for comparison in "><")


@_operation
def _as_integers(builder: Any, x: Any) -> Any:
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


@_returning(types.float32)
def sum_lanes(builder: Any, x: Any) -> Any:
    while half := x.type.count // 2:
        x = builder.fadd(shuffle(builder, x, range(half)), shuffle(builder, x, range(half, 2 * half)))
    return builder.bitcast(x, FLOAT)


@_returning(Vector(LANES))
def sum_examples(builder: Any, quad: Any) -> Any:
    """The sum of a quad's four vectors."""
    parts = (shuffle(builder, quad, range(start, start + LANES)) for start in range(0, QUAD * LANES, LANES))
    return reduce(partial(builder.fadd, flags=("contract",)), parts)


@_returning(types.int64)
def nonzero_bits(builder: Any, x: Any) -> Any:
    """An integer with a bit for each entry that is not zero. NaN is not zero."""
    mask = builder.fcmp_unordered("!=", x, x.type(None))
    return builder.zext(builder.bitcast(mask, ir.IntType(x.type.count)), ir.IntType(64))


@_returning(types.int64)
def _count_bits(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@inlined
def list_nonzero(values: Any, vectors: int, indices: Any) -> int:
    """List where the values are not zero, and return how many are. Up to a vector past that count is overwritten."""
    count = 0
    for i in range(vectors):
        mask = nonzero_bits(values[i])
        lanes(indices + count)[0] = _as_integers(lanes(_SET_BITS)[mask] + i * LANES)
        count += _count_bits(mask)
    return count


def _access_float_mode(instruction: str, builder: Any, mode: Any) -> Any:
    slot = stack_slot(builder, mode)
    if _SLOW_DENORMALS:
        _call(builder, f"x86.sse.{instruction}", ir.VoidType(), builder.bitcast(slot, ir.IntType(8).as_pointer()))
    return builder.load(slot)


@_returning(types.int32)
def flush_denormals(builder: Any) -> Any:
    """Treat numbers below 1e-38 as 0 in this thread, and return the mode to restore."""
    mode = _access_float_mode("stmxcsr", builder, INT(0))
    _access_float_mode("ldmxcsr", builder, builder.or_(mode, INT(_FLUSH_AND_READ_AS_ZERO)))
    return mode


restore_float_mode = _operation(partial(_access_float_mode, "ldmxcsr"), types.int32)
