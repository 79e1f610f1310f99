"""A hypothesis search that depends on its seed alone, counts its cases and writes no file.

Hypothesis mixes into its integers and floats the literals that it finds in whichever local modules are loaded, and
caches them in a folder of the working directory. It does neither for booleans, so every choice here is made of those.

`hypothesis.find` reseeds the global generators of Python and numpy before every case, which other threads would
notice. So its engine, which is private, is run directly.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from typing import Any, TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, settings
from hypothesis import strategies as st
from hypothesis.control import BuildContext
from hypothesis.errors import Flaky, UnsatisfiedAssumption
from hypothesis.internal.conjecture.data import ConjectureData
from hypothesis.internal.conjecture.engine import ConjectureRunner
from hypothesis.internal.conjecture.shrinker import sort_key
from hypothesis.internal.escalation import InterestingOrigin
from hypothesis.strategies import SearchStrategy

T = TypeVar("T")

_COIN = st.booleans()
SEEDS = range(2**8)
ROUND = 2500
"""Hypothesis remembers every case of a run, so a long search is made of runs of this many."""
_SETTINGS = settings(
    phases=(Phase.generate, Phase.shrink),
    database=None,
    deadline=None,
    derandomize=False,
    backend="hypothesis",
    suppress_health_check=list(HealthCheck),
    report_multiple_bugs=False,
    verbosity=Verbosity.quiet,
)
"""Spelled out, so that the user's own hypothesis profile changes nothing."""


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


def search(cases: SearchStrategy[Any], examine: Callable[[Any], T | None], *, examples: int, seed: int) -> T | None:
    """What `examine` makes of the simplest case in which it finds something. None if it finds nothing in `examples`."""
    simplest: tuple[Any, T] | None = None
    tried = wanted = 0

    def run_case(data: ConjectureData) -> None:
        nonlocal simplest, tried
        try:
            with BuildContext(data, wrapped_test=examine):
                finding = examine(data.draw(cases))
        except UnsatisfiedAssumption:
            data.mark_invalid()
        tried += 1
        if finding is not None:
            if simplest is None or sort_key(data.nodes) <= simplest[0]:
                simplest = sort_key(data.nodes), finding
            data.mark_interesting(InterestingOrigin.from_exception(Exception()))

    cases.validate()
    random = Random(seed)
    # A run that stops short has found something, or has used up the strategy.
    while not simplest and wanted <= tried < examples:
        wanted = min(tried + ROUND, examples)
        own = settings(_SETTINGS, max_examples=wanted - tried)
        # Hypothesis replays a find before it shrinks it. One that does not repeat (Flaky) was still made.
        with suppress(Flaky):
            ConjectureRunner(run_case, settings=own, random=Random(random.getrandbits(64))).run()
    return simplest[1] if simplest else None
