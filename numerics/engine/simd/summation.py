"""Adding small changes to weights without losing them to rounding."""

from typing import Any

from ..compiling import inlined
from ..layout import QUAD
from .vectors import quads


@inlined
def add_with_remainder(value: Any, change: Any) -> Any:
    """The rounded sum, and the part of the change that rounding left out of it (Kahan's summation)."""
    total = value + change
    return total, change - (total - value)


@inlined
def add_changes(values: Any, changes: Any, vectors: int) -> None:
    """`add_with_remainder` in place, on so many vectors."""
    for i in range(vectors // QUAD):
        quads(values)[i], quads(changes)[i] = add_with_remainder(quads(values)[i], quads(changes)[i])
    for i in range(vectors - vectors % QUAD, vectors):
        values[i], changes[i] = add_with_remainder(values[i], changes[i])
