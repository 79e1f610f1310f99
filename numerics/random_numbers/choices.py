"""Hypothesis strategies whose draws depend on the seed alone.

Hypothesis mixes into its integers and floats the literals that it finds in whichever local modules are loaded, and
caches them in a folder of the working directory. It does neither for booleans, so every choice here is made of those.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from hypothesis import strategies as st

T = TypeVar("T")

_COIN = st.booleans()
SEEDS = range(2**8)


def choose(draw: st.DrawFn, options: Sequence[T]) -> T:
    """One of the options, by halving them. It shrinks towards the first."""
    low, high = 0, len(options)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if draw(_COIN) else (low, middle)
    return options[low]


@st.composite
def drawn_by(draw: st.DrawFn, function: Callable[[st.DrawFn], T]) -> T:
    """The strategy of what `function(draw)` returns. The caller can so check its arguments before any draw."""
    return function(draw)
