"""Hypothesis strategies for the smooth problems and for steps on them. Each shrinks to its smallest, cleanest case."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from trainability.numerics.arguments import non_negative, whole_number
from trainability.numerics.choices import SEEDS, choose, drawn_by
from trainability.numerics.smooth.problems import (
    LeastSquares,
    LogisticRegression,
    Problem,
    RobustRegression,
    SoftmaxRegression,
    TanhNetwork,
)
from trainability.numerics.smooth.recipes import ProblemRecipe, build
from trainability.numerics.smooth.step import MOST_BATCHES, Step, count_batches, take_step

_LARGEST_SIZE = 256
_INPUT_SCALES = (1.0, 0.1, 10.0, 0.01)
_OUTPUT_SCALES = (1.0, 0.1, 3.0, 0.001)
_WARM_UPS = (0, 1, 3)
_LANDMARK_STEPS = (1.0, 0.5, 2.0, 0.25, 1.5, 4.0, 0.1, 0.01)
_STEP_GRID = 512


class Bounds(TypedDict, total=False):
    """The keyword-only bounds of every problem strategy. The defaults are those of `_Ranges`."""

    min_dimension: int
    max_dimension: int
    min_examples: int
    max_examples: int
    max_condition: float
    max_noise: float


def least_squares_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Linear regression with (θ·x − y)². At condition number 1 and full rank the sharp bound is an equality."""
    return _problems(LeastSquares, [1], _Ranges(**bounds))


def logistic_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Logistic regression with labels ±1."""
    return _problems(LogisticRegression, [1], _Ranges(**bounds))


def softmax_problems(*, max_classes: int = 5, **bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Softmax regression with one-hot labels."""
    return _problems(SoftmaxRegression, _sizes("classes", 2, max_classes), _Ranges(**bounds))


def nonconvex_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Robust linear regression with log(1 + r²)."""
    return _problems(RobustRegression, [1], _Ranges(**bounds))


def network_problems(*, max_width: int = 4, **bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Regression with one hidden tanh layer. β is certified on a ball that holds every possible step."""
    return _problems(TanhNetwork, _sizes("width", 1, max_width), _Ranges(**bounds))


def smooth_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Problems of all five families."""
    families = (least_squares_problems, logistic_problems, softmax_problems, nonconvex_problems, network_problems)
    strategies = [family(**bounds) for family in families]
    return drawn_by(lambda draw: draw(choose(draw, strategies)))


def sgd_steps(
    *,
    problems: st.SearchStrategy[Problem] | None = None,
    max_batch_size: int = 4,
    min_step: float = 1e-3,
    max_step: float = 16.0,
) -> st.SearchStrategy[Step]:
    """One step, on the full batch or a mini-batch, with its S, R, β and exact G₁. The gradient is never zero.

    η lies between `min_step` and `max_step` times either R/β, the unit of the bounds, or 1/β.
    """
    if problems is not None and not isinstance(problems, st.SearchStrategy):
        raise TypeError(f"problems must be a strategy, such as smooth_problems(), got {problems!r}")
    source = smooth_problems() if problems is None else problems
    batch_sizes = [None, *_sizes("batch_size", 1, max_batch_size)]
    ladders = _step_ladders(non_negative("min_step", min_step), non_negative("max_step", max_step))

    def draw_step(draw: st.DrawFn) -> Step:
        # The choices of fixed length come first, so that shrinking the problem does not shift them.
        size, batch_size = choose(draw, choose(draw, ladders)), choose(draw, batch_sizes)
        over_reliability = batch_size is None or choose(draw, (True, False))
        problem = draw(source)
        if count_batches(len(problem.inputs), max_batch_size) > MOST_BATCHES:
            raise ValueError(
                f"{len(problem.inputs)} examples in batches of {max_batch_size} give more than {MOST_BATCHES:,} "
                "batches to enumerate; lower max_examples or max_batch_size"
            )
        step = take_step(problem, batch_size, size, over_reliability=over_reliability)
        assume(step.readiness > 0)
        return step

    return drawn_by(draw_step)


@dataclass(frozen=True, kw_only=True)
class _Ranges:
    min_dimension: int = 1
    max_dimension: int = 8
    min_examples: int = 1
    max_examples: int = 8
    max_condition: float = 1e6
    max_noise: float = 10.0


def _problems(family: type[Problem], units: Sequence[int], ranges: _Ranges) -> st.SearchStrategy[Problem]:
    if non_negative("max_condition", ranges.max_condition) < 1:
        raise ValueError(f"max_condition must be at least 1, got {ranges.max_condition}")
    noise = non_negative("max_noise", ranges.max_noise)
    options: dict[str, Sequence[Any]] = {
        "examples": _sizes("examples", ranges.min_examples, ranges.max_examples),
        "dimension": _sizes("dimension", ranges.min_dimension, ranges.max_dimension),
        "units": units,
        "condition": sorted({ranges.max_condition**power for power in (0, 1 / 12, 1 / 3, 1)}),
        "noise": sorted({0.0, noise / 100, noise / 10, noise}),
        "input_scale": _INPUT_SCALES,
        "output_scale": _OUTPUT_SCALES,
        "warm_up": _WARM_UPS,
        "seed": SEEDS,
    }
    return drawn_by(
        lambda draw: build(family, ProblemRecipe(**{name: choose(draw, each) for name, each in options.items()}))
    )


def _sizes(name: str, least: int, most: int) -> range:
    least = whole_number(f"min_{name}", least, most=_LARGEST_SIZE)
    return range(least, whole_number(f"max_{name}", most, least=least, most=_LARGEST_SIZE) + 1)


def _step_ladders(least: float, most: float) -> list[Sequence[float]]:
    """The round sizes at which bounds turn, and a fine geometric grid of the whole range, nearest to 1 first."""
    if not 0 < least <= most <= 1e6:
        raise ValueError(f"need 0 < min_step ≤ max_step ≤ 1e6, got {least} and {most}")
    grid = sorted(set(np.geomspace(least, most, _STEP_GRID).clip(least, most).tolist()), key=lambda x: abs(math.log(x)))
    landmarks = [size for size in _LANDMARK_STEPS if least <= size <= most]
    return [landmarks, grid] if landmarks else [grid]
