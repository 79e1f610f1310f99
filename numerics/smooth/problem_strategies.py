"""Hypothesis strategies for the smooth problems. Each shrinks to its smallest, cleanest case."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from hypothesis import strategies as st

from ..arguments import non_negative, whole_number
from ..random_numbers.choices import SEEDS, choose, drawn_by
from .problems import LeastSquares, LogisticRegression, Problem, RobustRegression, SoftmaxRegression, TanhNetwork
from .recipes import ProblemRecipe, build

_LARGEST_SIZE = 256
_INPUT_SCALES = (1.0, 0.1, 10.0, 0.01)
_OUTPUT_SCALES = (1.0, 0.1, 3.0, 0.001)
_WARM_UPS = (0, 1, 3)


class Bounds(TypedDict, total=False):
    """The keyword-only bounds of every problem strategy. The defaults are those of `_Ranges`."""

    min_dimension: int
    max_dimension: int
    min_examples: int
    max_examples: int
    max_condition: float
    max_noise: float


def least_squares_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Linear regression with (θ·x − y)². At condition number 1 and full rank the sharp bound is an equality.

    Args:
        **bounds: The sizes to draw from, as `tr.strategies` lists them.
    """
    return _problems(LeastSquares, [1], _Ranges(**bounds))


def logistic_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Logistic regression with labels ±1.

    Args:
        **bounds: The sizes to draw from, as `tr.strategies` lists them.
    """
    return _problems(LogisticRegression, [1], _Ranges(**bounds))


def softmax_problems(*, max_classes: int = 5, **bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Softmax regression with one-hot labels.

    Args:
        max_classes: The most classes.
        **bounds: The sizes to draw from, as `tr.strategies` lists them.
    """
    return _problems(SoftmaxRegression, sizes("classes", 2, max_classes), _Ranges(**bounds))


def nonconvex_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Robust linear regression with log(1 + r²).

    Args:
        **bounds: The sizes to draw from, as `tr.strategies` lists them.
    """
    return _problems(RobustRegression, [1], _Ranges(**bounds))


def network_problems(*, max_width: int = 4, **bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Regression with one hidden tanh layer. β is certified on a ball that holds every possible step.

    Args:
        max_width: The most hidden units.
        **bounds: The sizes to draw from, as `tr.strategies` lists them.
    """
    return _problems(TanhNetwork, sizes("width", 1, max_width), _Ranges(**bounds))


def smooth_problems(**bounds: Unpack[Bounds]) -> st.SearchStrategy[Problem]:
    """Problems of all five families.

    Args:
        **bounds: The sizes to draw from, as `tr.strategies` lists them.
    """
    families = (least_squares_problems, logistic_problems, softmax_problems, nonconvex_problems, network_problems)
    strategies = [family(**bounds) for family in families]
    return drawn_by(lambda draw: draw(choose(draw, strategies)))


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
        "examples": sizes("examples", ranges.min_examples, ranges.max_examples),
        "dimension": sizes("dimension", ranges.min_dimension, ranges.max_dimension),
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


def sizes(name: str, least: int, most: int) -> range:
    least = whole_number(f"min_{name}", least, most=_LARGEST_SIZE)
    return range(least, whole_number(f"max_{name}", most, least=least, most=_LARGEST_SIZE) + 1)
