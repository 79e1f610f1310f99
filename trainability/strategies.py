"""Hypothesis strategies for smooth problems whose β is certified, and for SGD steps on them with their exact gain.

Every problem strategy takes the keyword-only bounds `min_dimension=1`, `max_dimension=8`, `min_examples=1`,
`max_examples=8`, `max_condition=1e6` (of XᵀX) and `max_noise=10` (on the labels). Sizes go up to 256.
"""

from trainability.numerics.smooth.problems import Problem
from trainability.numerics.smooth.steps import Step
from trainability.numerics.smooth.strategies import (
    least_squares_problems,
    logistic_problems,
    network_problems,
    nonconvex_problems,
    sgd_steps,
    smooth_problems,
    softmax_problems,
)

__all__ = [
    "Problem",
    "Step",
    "least_squares_problems",
    "logistic_problems",
    "network_problems",
    "nonconvex_problems",
    "sgd_steps",
    "smooth_problems",
    "softmax_problems",
]
