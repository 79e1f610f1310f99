"""Many combinations of the same tiles, made a block at a time so that each value loaded is used several times."""

from typing import Any

from ..compiling import helper
from ..layout import PAIR, TILE
from .vectors import pairs, shifted

BLOCK = 6
"""Six pairs of sums, a pair of values and a factor take 15 of AVX2's 16 registers."""
_PARTS = TILE // PAIR


@helper
def add_combinations(
    results: Any, rows: Any, row_count: int, factors: Any, strides: Any, basis: Any, entries: Any, entry_count: int
) -> None:
    """Add Σ factor(row, entry)·basis[entry] to results[row], for the rows and entries listed. Both hold tiles.

    The factor of a row and an entry lies at row·strides[0] + entry·strides[1].
    """
    sums, values, (by_row, by_entry), last = pairs(results), pairs(basis), strides, row_count - 1
    for first in range(0, row_count, BLOCK):
        # A short last block repeats its last row, which is then stored more than once.
        a, b, c = rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)]
        d, e, f = rows[min(first + 3, last)], rows[min(first + 4, last)], rows[min(first + 5, last)]
        for part in range(_PARTS):
            own = sums + part
            sum_a, sum_b, sum_c = own[a * _PARTS], own[b * _PARTS], own[c * _PARTS]
            sum_d, sum_e, sum_f = own[d * _PARTS], own[e * _PARTS], own[f * _PARTS]
            for position in range(entry_count):
                entry = entries[position]
                value, column = values[entry * _PARTS + part], shifted(factors, entry * by_entry)
                sum_a += column[a * by_row] * value
                sum_b += column[b * by_row] * value
                sum_c += column[c * by_row] * value
                sum_d += column[d * by_row] * value
                sum_e += column[e * by_row] * value
                sum_f += column[f * by_row] * value
            own[a * _PARTS], own[b * _PARTS], own[c * _PARTS] = sum_a, sum_b, sum_c
            own[d * _PARTS], own[e * _PARTS], own[f * _PARTS] = sum_d, sum_e, sum_f
