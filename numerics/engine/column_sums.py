"""Sums over a matrix's rows in one pass and without a temporary, for the statistics of a torch model's units."""

from typing import Any

from .compiling import inlined, kernel
from .layout import PAIR
from .simd.instructions import absolute, if_positive
from .simd.vectors import pairs, shifted, singles

TERMS = ("mean", "size", "firing")
"""What may be summed: the values, their sizes, or 1 for each that is positive."""
_ROWS_AT_ONCE = 8


@inlined
def _term(values: Any, term: int) -> Any:
    return values if term == 0 else absolute(values) if term == 1 else if_positive(values, 1.0, 0.0)


@kernel
def add_rows_to(sums: Any, flat: Any, term: int) -> None:
    """`flat` is a float32 matrix whose rows are as long as `sums`. `term` is a place in `TERMS`."""
    width = len(sums)
    rows = len(flat) // width
    for first in range(0, rows, _ROWS_AT_ONCE):
        start, count = shifted(singles(flat), first * width), min(_ROWS_AT_ONCE, rows - first)
        for column in range(width // PAIR):
            total = pairs(sums)[column]
            for row in range(count):
                total += _term(pairs(shifted(start, row * width))[column], term)
            pairs(sums)[column] = total
        for column in range(width - width % PAIR, width):
            rest = 0.0
            for row in range(count):
                value = start[row * width + column]
                rest += value if term == 0 else abs(value) if term == 1 else 1.0 if value > 0 else 0.0
            sums[column] += rest
