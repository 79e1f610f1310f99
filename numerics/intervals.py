"""Confidence intervals over independent runs."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator

CONFIDENCE = 0.95
# JSON has no NaN, so files hold null in its place.
NumberOrNull = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]


@dataclass(frozen=True)
class Interval:
    """A mean and its 95% interval. Whatever too few runs leave unknown is NaN."""

    mean: NumberOrNull
    low: NumberOrNull
    high: NumberOrNull
    runs: int

    def within(self, least: float, most: float) -> "Interval":
        """The interval cut to the range that the quantity can take."""
        low, high = np.clip([self.low, self.high], least, most).tolist()
        return replace(self, low=low, high=high)

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        if math.isnan(self.mean):
            return "not measured"
        bounds = "no interval" if math.isnan(self.low) else f"{self.low:{spec}}, {self.high:{spec}}"
        return f"{self.mean:{spec}} [{bounds}]"


def t_interval(values: ArrayLike, among: int = 1, grain: float = 0) -> Interval:
    """The mean of one value for each run, with Student's interval. Runs without a finite value are left out.

    For one picked from `among` candidates, Bonferroni's rule widens it so that all of theirs hold together.
    Values that come in steps of `grain`, as shares of a few pairs do, can agree by chance. So the variance of rounding
    to such a step, at its largest, is added to theirs.

    >>> f"{t_interval([1, 2, 3])}"
    '2.000 [-0.484, 4.484]'
    """
    sample = np.asarray(values, dtype=np.float64)
    sample = sample[np.isfinite(sample)]
    if len(sample) < 2:
        return Interval(float(mean_of_known(sample)), math.nan, math.nan, len(sample))
    error = math.hypot(sample.std(ddof=1), grain / 2) / math.sqrt(len(sample))
    mean, margin = sample.mean(), t_margin(error, len(sample), among)
    return Interval(float(mean), float(mean - margin), float(mean + margin), len(sample))


def t_margin(standard_error: ArrayLike, count: ArrayLike, among: int = 1) -> np.ndarray:
    from scipy.special import stdtrit  # Slow to import, and stored intervals do not need it.

    return stdtrit(np.subtract(count, 1), 1 - (1 - CONFIDENCE) / (2 * among)) * np.asarray(standard_error)


def mean_of_known(values: np.ndarray, axis: int | tuple[int, ...] | None = None) -> np.ndarray:
    """The mean of the values that are not NaN; NaN, without numpy's warning, where there is none."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=axis) / (~np.isnan(values)).sum(axis=axis)
