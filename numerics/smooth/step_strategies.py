"""The hypothesis strategy for steps on the smooth problems. It shrinks to one full-batch step of size 1/β."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from ..arguments import non_negative, one_of, whole_number
from ..random_numbers.choices import choose, drawn_by
from .methods import BUFFERS, PRECONDITIONERS
from .problem_strategies import sizes, smooth_problems
from .problems import Problem
from .runs import Method, count_batches
from .step import Step, take_step

MOST_BATCHES = 100_000
MOST_HORIZON = 12
_USUAL_SEQUENCES = 2**MOST_HORIZON
"""Over several steps, batches and the default problems are kept small enough for this many sequences."""
_MOST_PRECONDITIONED = 1024
_LARGEST_ROUNDING = 1e-4
_NORMS = (1.0, 4.0, 0.25, 1.0)
_LANDMARK_STEPS = (1.0, 0.5, 2.0, 0.25, 1.5, 4.0, 0.1, 0.01)
_STEP_GRID = 512


def sgd_steps(
    *,
    problems: st.SearchStrategy[Problem] | None = None,
    max_batch_size: int = 4,
    min_step: float = 1e-3,
    max_step: float = 16.0,
    horizon: int | Iterable[int] = 1,
    momentum: float | Iterable[float] = 0.0,
    with_buffer: bool = False,
    preconditioner: str | None = None,
    adaptive: bool = False,
) -> st.SearchStrategy[Step]:
    """Steps of v ← γv + ĝ and θ ← θ − ηPv, with their S, R, β and exact gain. The first gradient is never zero.

    Args:
        problems: A strategy for the problems; by default all five families.
        max_batch_size: The largest mini-batch. The full batch is drawn too.
        min_step: η is at least this times either R/β, the unit of the bounds, or 1/β.
        max_step: And at most this times the same.
        horizon: The number of steps, up to 12, or several to choose from.
        momentum: γ, from 0 to 1, or several to choose from.
        with_buffer: Whether v may start as something other than 0.
        preconditioner: The matrices P: "diagonal" and positive, "definite" and symmetric, or "any". By default P = I.
        adaptive: Whether each step takes η = R/β at its own iterate, in place of a drawn η.
    """
    if problems is not None and not isinstance(problems, st.SearchStrategy):
        raise TypeError(f"problems must be a strategy, such as smooth_problems(), got {problems!r}")
    horizons = _options("horizon", horizon, lambda name, each: whole_number(name, each, most=MOST_HORIZON))
    momenta = _options("momentum", momentum, non_negative)
    if max(momenta) > 1:
        raise ValueError(f"momentum must be at most 1, got {max(momenta)}")
    matrices = PRECONDITIONERS[one_of("preconditioner", preconditioner, PRECONDITIONERS)] if preconditioner else ()
    sources = {steps: problems_for(steps) if problems is None else problems for steps in horizons}
    batch_sizes = [None, *sizes("batch_size", 1, max_batch_size)]
    ladders = _step_ladders(non_negative("min_step", min_step), non_negative("max_step", max_step))

    def draw_step(draw: st.DrawFn) -> Step:
        # The choices of fixed length come first, so that shrinking the problem does not shift them.
        size = 1.0 if adaptive else choose(draw, choose(draw, ladders))
        batch_size = choose(draw, batch_sizes)
        over_reliability = batch_size is None or adaptive or choose(draw, (True, False))
        method = Method(horizon=choose(draw, horizons), momentum=choose(draw, momenta), adaptive=adaptive)
        buffer = (choose(draw, BUFFERS), choose(draw, _NORMS)) if with_buffer else None
        matrix = (choose(draw, matrices), choose(draw, _NORMS)) if matrices else None
        problem = draw(sources[method.horizon])
        batch_size = _enumerable(len(problem.inputs), batch_size, max_batch_size, method.horizon)
        if buffer or matrix:
            method = _equipped(method, problem, buffer, matrix)
        step = take_step(problem, batch_size, size, over_reliability=over_reliability, method=method)
        assume(step.readiness > 0 and math.isfinite(step.gain))
        assume(method.horizon == 1 or step.rounding <= _LARGEST_ROUNDING * (1 + abs(step.gain)))
        return step

    return drawn_by(draw_step)


def problems_for(horizon: int) -> st.SearchStrategy[Problem]:
    """Problems with few enough examples that this many draws of one can be enumerated quickly."""
    return smooth_problems(max_examples=max(each for each in range(1, 9) if each**horizon <= _USUAL_SEQUENCES))


def _options(name: str, given: Any, checked: Callable[[str, Any], Any]) -> list[Any]:
    options = [checked(name, each) for each in (given if isinstance(given, Iterable) else [given])]
    if not options:
        raise ValueError(f"{name} is empty")
    return options


def _enumerable(examples: int, batch_size: int | None, max_batch_size: int, horizon: int) -> int | None:
    """The batch size, lowered if several steps would otherwise have too many sequences."""
    if horizon == 1 and count_batches(examples, max_batch_size) > MOST_BATCHES:
        raise ValueError(
            f"{examples} examples in batches of {max_batch_size} give more than {MOST_BATCHES:,} "
            "batches to enumerate; lower max_examples or max_batch_size"
        )
    if examples**horizon > MOST_BATCHES:
        raise ValueError(
            f"{horizon} steps on {examples} examples give more than {MOST_BATCHES:,} sequences of batches to "
            "enumerate; lower max_examples or horizon"
        )
    while (
        horizon > 1
        and batch_size
        and batch_size > 1
        and count_batches(examples, batch_size) ** horizon > _USUAL_SEQUENCES
    ):
        batch_size -= 1
    return batch_size


def _equipped(method: Method, problem: Problem, buffer: Any, matrix: Any) -> Method:
    """`buffer` and `matrix` are each None, or a builder and a scale."""
    gradients, rng = problem.gradients(), np.random.default_rng(problem.parameters[:4].copy().view(np.uint32))
    if buffer:
        method = replace(method, buffer=buffer[1] * buffer[0](gradients, rng))
    if matrix:
        if problem.parameters.size > _MOST_PRECONDITIONED:
            raise ValueError(f"a preconditioner takes problems of at most {_MOST_PRECONDITIONED:,} parameters")
        built = matrix[0](gradients, rng)
        method = replace(method, preconditioner=matrix[1] * built / np.linalg.norm(built, 2))
    return method


def _step_ladders(least: float, most: float) -> list[Sequence[float]]:
    """The round sizes at which bounds turn, and a fine geometric grid of the whole range, nearest to 1 first."""
    if not 0 < least <= most <= 1e6:
        raise ValueError(f"need 0 < min_step ≤ max_step ≤ 1e6, got {least} and {most}")
    grid = sorted(set(np.geomspace(least, most, _STEP_GRID).clip(least, most).tolist()), key=lambda x: abs(math.log(x)))
    landmarks = [size for size in _LANDMARK_STEPS if least <= size <= most]
    return [landmarks, grid] if landmarks else [grid]
