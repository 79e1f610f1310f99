"""The operations on vectors, and on the processor's state, that arithmetic does not cover."""

import platform
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from ..compiling import BYTE_POINTER, declare_function, intrinsic, stack_slot
from ..layout import LANES
from .vectors import FLOAT, INT, Vector, call_llvm, elementwise, shuffle

# Other processors compute with denormal numbers at full speed.
_SLOW_DENORMALS = platform.machine().lower() in {"x86_64", "amd64"}
_FLUSH_AND_READ_AS_ZERO = 0x8040


def _llvm_function(name: str) -> Any:
    @intrinsic
    def function(typing: Any, vector: Any) -> Any:
        return elementwise(lambda builder, x: call_llvm(builder, name, x), vector)

    return function


sqrt, absolute, nearest_integer = map(_llvm_function, ("sqrt", "fabs", "rint"))


@intrinsic
def if_positive(typing: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
    def build(builder: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", test, test.type(None)), chosen, otherwise)

    return elementwise(build, test, chosen, otherwise)


@intrinsic
def at_least(typing: Any, vector: Any, bound: Any) -> Any:
    """NaN stays NaN."""
    return elementwise(lambda builder, x, low: builder.select(builder.fcmp_ordered(">", low, x), low, x), vector, bound)


@intrinsic
def clamp(typing: Any, vector: Any, bound: Any) -> Any:
    """To ± bound. NaN stays NaN."""

    def build(builder: Any, x: Any, high: Any) -> Any:
        low = builder.fneg(high)
        x = builder.select(builder.fcmp_ordered(">", low, x), low, x)
        return builder.select(builder.fcmp_ordered("<", high, x), high, x)

    return elementwise(build, vector, bound)


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """For whole exponents up to 127; −127 gives 0."""

    def build(builder: Any, exponent: Any) -> Any:
        # Adding 2²³ leaves the biased exponent in the low bits.
        biased = builder.fadd(exponent, exponent.type(2.0**23 + 127))
        integers = ir.VectorType(INT, exponent.type.count)
        return builder.bitcast(builder.shl(builder.bitcast(biased, integers), integers(23)), exponent.type)

    return elementwise(build, exponent)


@intrinsic
def binary_exponent(typing: Any, vector: Any) -> Any:
    """⌊log₂ x⌋ for positive x."""

    def build(builder: Any, x: Any) -> Any:
        integers = ir.VectorType(INT, x.type.count)
        biased = builder.lshr(builder.bitcast(x, integers), integers(23))
        return builder.sitofp(builder.sub(biased, integers(127)), x.type)

    return elementwise(build, vector)


@intrinsic
def binary_floor(typing: Any, vector: Any) -> Any:
    """The largest power of two that is at most |x|, and 0 for 0."""

    def build(builder: Any, x: Any) -> Any:
        integers = ir.VectorType(INT, x.type.count)
        return builder.bitcast(builder.and_(builder.bitcast(x, integers), integers(0x7F800000)), x.type)

    return elementwise(build, vector)


@intrinsic
def largest_size(typing: Any, vector: Any) -> Any:
    """The largest |x|, or NaN if there is one: as integers, sizes keep their order and NaN comes last."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(call_llvm(builder, "fabs", values[0]), ir.VectorType(INT, vector.width))
        name = f"llvm.vector.reduce.umax.v{vector.width}i32"
        function = declare_function(builder.module, ir.FunctionType(INT, [bits.type]), name)
        return builder.bitcast(builder.call(function, [bits]), FLOAT)

    return types.float32(vector), generate


@intrinsic
def sum_examples(typing: Any, quad: Any) -> Any:
    """The sum of a quad's four examples, in each lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = [shuffle(builder, values[0], list(range(i, i + LANES))) for i in range(0, quad.width, LANES)]
        return reduce(lambda total, part: builder.fadd(total, part, flags=("contract",)), parts)

    return Vector(LANES)(quad), generate


@intrinsic
def nonzero_bits(typing: Any, vector: Any) -> Any:
    """An integer with a bit for each entry that is not zero. NaN is not zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = builder.fcmp_unordered("!=", values[0], values[0].type(None))
        return builder.zext(builder.bitcast(mask, ir.IntType(vector.width)), ir.IntType(64))

    return types.int64(vector), generate


@intrinsic
def prefetch(typing: Any, pointer: Any) -> Any:
    """Start loading what it points to into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [BYTE_POINTER, INT, INT, INT])
        function = declare_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(values[0], BYTE_POINTER), INT(0), INT(2), INT(1)])
        return context.get_dummy_value()

    return types.none(pointer), generate


def _access_float_mode(builder: Any, instruction: str, mode: Any) -> Any:
    slot = stack_slot(builder, mode)
    if _SLOW_DENORMALS:
        signature = ir.FunctionType(ir.VoidType(), [BYTE_POINTER])
        function = declare_function(builder.module, signature, f"llvm.x86.sse.{instruction}")
        builder.call(function, [builder.bitcast(slot, BYTE_POINTER)])
    return builder.load(slot)


@intrinsic
def flush_denormals(typing: Any) -> Any:
    """Treat numbers below 1e-38 as 0 in this thread, and return the mode to restore."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mode = _access_float_mode(builder, "stmxcsr", INT(0))
        _access_float_mode(builder, "ldmxcsr", builder.or_(mode, INT(_FLUSH_AND_READ_AS_ZERO)))
        return mode

    return types.int32(), generate


@intrinsic
def restore_float_mode(typing: Any, mode: Any) -> Any:
    return types.int32(mode), lambda context, builder, _, values: _access_float_mode(builder, "ldmxcsr", values[0])
