"""Pairwise ranking accuracy for anyone's arrays."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from trainability.numerics.arguments import one_of
from trainability.numerics.intervals import Interval
from trainability.numerics.quantities import Floats

from . import rules

MOST_PAIRS = 10**11
_TIES = {"half": rules.within_tasks, "drop": rules.without_ties}


def ranking_accuracy(values: ArrayLike, targets: ArrayLike, *, ties: Literal["half", "drop"] = "half") -> Interval:
    """How often `values` orders two checkpoints as `targets` does, over the pairs whose targets differ.

    Scores are averaged over tasks and then over runs. The result has `mean`, and with several runs the 95% interval
    `low`, `high`. Chance is 0.5. With no pair to score, `mean` is NaN.

    Args:
        values: The diagnostic, higher for better. Its shape is (checkpoints), (runs, checkpoints) or
            (runs, tasks, checkpoints). A NaN ties with everything.
        targets: What it should predict, higher for better, in the same shape: a gain, or minus a loss. Pairs with a
            NaN are left out.
        ties: "half" scores ½ for a pair that the values tie, and "drop" leaves it out.

    >>> round(ranking_accuracy([1, 3, 2], [0.1, 0.2, 0.3]).mean, 3)
    0.667
    """
    rule, values, targets = (
        _TIES[one_of("tie rule", ties, _TIES)],
        _numbers("values", values),
        _numbers("targets", targets),
    )
    if values.shape != targets.shape or not 1 <= values.ndim <= 3:
        wanted = "(checkpoints), (runs, checkpoints) or (runs, tasks, checkpoints)"
        raise ValueError(f"values and targets must share a shape, {wanted}, not {values.shape} and {targets.shape}")
    if values.shape[-1] < 2 or not values.size:
        raise ValueError(
            f"it takes two checkpoints along the last axis to make a pair, and the shape is {values.shape}"
        )
    if values.size * values.shape[-1] // 2 > MOST_PAIRS:
        raise ValueError(f"that makes more than {MOST_PAIRS:,} pairs: score fewer checkpoints")
    shape = len(values) if values.ndim > 1 else 1, -1, values.shape[-1]
    return rule(values.reshape(shape), targets.reshape(shape))


def _numbers(name: str, given: ArrayLike) -> Floats:
    plain = given.tolist() if hasattr(given, "detach") else given  # type: ignore[union-attr]
    try:
        return np.asarray(plain, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, with as many checkpoints in each run: {error}") from None
