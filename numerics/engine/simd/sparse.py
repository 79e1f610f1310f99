"""A sparse vector times a dense matrix, the product that the steps of wide networks are made of."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ..compiling import byte_array, counted_loop, helper, inlined, intrinsic, stack_slot
from ..layout import LANES
from .vectors import FLOAT, INT, repeat, shuffle, start_address, vector_address

# AVX2 has 16 registers, and the product needs a few besides its sums.
_SUMS_IN_REGISTERS = 13
_SET_BITS = np.array([sorted(range(LANES), key=lambda bit: not mask >> bit & 1) for mask in range(2**LANES)], np.uint8)


@intrinsic
def integers(typing: Any, array: Any) -> Any:
    """A pointer into an int32 array."""
    return types.CPointer(types.int32)(array), lambda context, builder, _, values: start_address(
        context, builder, values[0], array
    )


@intrinsic
def _append_nonzero(typing: Any, indices: Any, count: Any, vector: Any, first_index: Any) -> Any:
    """Store the indices of the vector's non-zero entries from indices[count] on, without a branch; the new count."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        indices, count, vector, first_index = values
        mask = builder.bitcast(builder.fcmp_unordered("!=", vector, vector.type(None)), ir.IntType(LANES))
        mask = builder.zext(mask, count.type)
        table = context.insert_unique_const(builder.module, "set_bits", byte_array(_SET_BITS.tobytes()))
        rows = builder.bitcast(table, ir.VectorType(ir.IntType(8), LANES).as_pointer())
        kind = ir.VectorType(INT, LANES)
        first = shuffle(
            builder, builder.insert_element(kind(None), builder.trunc(first_index, INT), INT(0)), [0] * LANES
        )
        found = builder.add(first, builder.zext(builder.load(builder.gep(rows, [mask]), align=1), kind))
        builder.store(found, builder.bitcast(builder.gep(indices, [count]), kind.as_pointer()), align=4)
        return builder.add(count, builder.ctpop(mask))

    return types.int64(indices, types.int64, vector, types.int64), generate


@inlined
def list_nonzero(values: Any, vectors: int, indices: Any) -> int:
    """List where the values are not zero, and return how many are. Up to a vector past that count is overwritten."""
    count = 0
    for i in range(vectors):
        count = _append_nonzero(indices, count, values[i], i * LANES)
    return count


def _add_rows_in_registers(builder: Any, vectors: int, values: Any) -> None:
    result, _, start, matrix, stride, factors, indices, count = values

    def addresses(pointer: Any) -> list[Any]:
        return [builder.gep(vector_address(builder, pointer, LANES), [INT(i)]) for i in range(vectors)]

    sums = [stack_slot(builder, builder.load(address, align=4)) for address in addresses(start)]
    with counted_loop(builder, count) as loop:
        index = builder.zext(builder.load(builder.gep(indices, [loop.index])), count.type)
        factor = repeat(builder, builder.load(builder.gep(factors, [index])), LANES)
        row = builder.gep(vector_address(builder, matrix, LANES), [builder.mul(index, stride)])
        for total, address in zip(sums, addresses(row), strict=True):
            product = builder.fmul(factor, builder.load(address, align=4), flags=("contract",))
            builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
    for total, address in zip(sums, addresses(result), strict=True):
        builder.store(builder.load(total), address, align=4)


@intrinsic
def _add_short_rows(
    typing: Any, result: Any, vectors: Any, start: Any, matrix: Any, stride: Any, factors: Any, indices: Any, count: Any
) -> Any:
    """One loop for each length of row, as the sums stay in registers only if their number is fixed."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        done = builder.append_basic_block()
        switch = builder.switch(values[1], done)
        for length in range(1, _SUMS_IN_REGISTERS + 1):
            block = builder.append_basic_block()
            switch.add_case(values[1].type(length), block)
            builder.position_at_end(block)
            _add_rows_in_registers(builder, length, values)
            builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    return types.none(result, types.int64, start, matrix, types.int64, factors, indices, types.int64), generate


@helper
def add_rows(
    result: Any, vectors: int, start: Any, matrix: Any, stride: int, factors: Any, indices: Any, count: int
) -> None:
    """result = start + Σ factors[i]·(row i of the matrix), over the first `count` indices i.

    Rows are `vectors` long and `stride` vectors apart.
    """
    for done in range(0, vectors, _SUMS_IN_REGISTERS):
        length = min(_SUMS_IN_REGISTERS, vectors - done)
        _add_short_rows(result + done, length, start + done, matrix + done, stride, factors, indices, count)


@intrinsic
def sum_lanes(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = values[0]
        while (half := total.type.count // 2) > 0:
            halves = (shuffle(builder, total, list(range(start, start + half))) for start in (0, half))
            total = builder.fadd(*halves)
        return builder.bitcast(total, FLOAT)

    return types.float32(vector), generate
