"""Printing an estimate to the digits that are known."""

import math


def with_error(value: float, stderr: float) -> str:
    """The value up to the first digit of its standard error, or the second where the first is 1.

    >>> with_error(0.012345, 0.0007), with_error(0.012345, 0.0012), with_error(-3.21e-8, 4e-9), with_error(0.75, 0)
    ('0.0123 ± 0.0007', '0.0123 ± 0.0012', '(-3.2 ± 0.4)e-08', '0.75')
    """
    if stderr == 0 or not math.isfinite(value):
        return f"{value:.5g}"
    if not math.isfinite(stderr):
        return f"{value:.1g} ± unknown"
    last = math.floor(math.log10(stderr / 2 * (1 + 1e-9)))
    first = math.floor(math.log10(max(abs(value), stderr)))
    if first >= -4 and last <= 0:
        return f"{value:z.{-last}f} ± {stderr:.{-last}f}"
    return f"({value / 10.0**first:z.{first - last}f} ± {stderr / 10.0**first:.{first - last}f})e{first:+03d}"
