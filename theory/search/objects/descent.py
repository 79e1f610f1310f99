"""Local minima under constraints, in floating point."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

_STARTS, _STEP, _REACH = 8, 1e-6, 1e8


def local_minima(values_at: Callable[[Any], list[Any]], unknowns: int, constraints: int) -> Iterator[list[float]]:
    """The first values must stay above 0, and the least of the others is brought down, from several seeded starts.

    `values_at` takes points as columns, and returns a row for each value.
    """
    from scipy.optimize import minimize

    offsets = _STEP * np.hstack([np.zeros((unknowns, 1)), np.eye(unknowns), -np.eye(unknowns)])

    @lru_cache(maxsize=1)
    def evaluated(point: tuple[float, ...]) -> tuple[Any, Any]:
        """The constraints and then the aim, with their slopes. Huge values are damped, which moves no minimum."""
        with np.errstate(all="ignore"):
            rows = np.arcsinh(np.array(values_at(np.array(point)[:, None] + offsets))).clip(-1e3, 1e3)
            aim = rows[constraints:].min(axis=0) if len(rows) > constraints else np.zeros(offsets.shape[1])
            rows = np.nan_to_num(np.vstack([rows[:constraints], aim]))
        return rows[:, 0], (rows[:, 1 : unknowns + 1] - rows[:, unknowns + 1 :]) / (2 * _STEP)

    generator = np.random.default_rng(0)
    for number in range(_STARTS):
        # A margin keeps the point inside the constraints when it is rounded.
        margin = (1e-2, 1e-4, 1e-6)[number % 3]
        inside = {
            "type": "ineq",
            "fun": lambda at, margin=margin: evaluated(tuple(at))[0][:-1] - margin,
            "jac": lambda at: evaluated(tuple(at))[1][:-1].copy(),
        }
        found = minimize(
            lambda at: evaluated(tuple(at))[0][-1],
            generator.normal(size=unknowns) * (1, 4)[number % 2],
            jac=lambda at: evaluated(tuple(at))[1][-1].copy(),
            method="SLSQP",
            constraints=[inside] if constraints else [],
            options={"maxiter": 120, "ftol": 1e-11},
        )
        if np.isfinite(found.x).all():
            yield found.x.clip(-_REACH, _REACH).tolist()
