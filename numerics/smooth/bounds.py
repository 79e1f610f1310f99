"""The known bounds on the gain, with α = ηβ/R. The ledger proves each."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..quantities import Floats


def sharp(*, strength: float, reliability: float, smoothness: float, lr: float) -> float:
    """Ours: α(1 − α/2)·OR/β for every η > 0.

    >>> sharp(strength=4.0, reliability=1.0, smoothness=2.0, lr=0.5)
    1.0
    """
    alpha = lr * smoothness / reliability
    return alpha * (1 - alpha / 2) * strength * reliability / smoothness


def paper(*, strength: float, reliability: float, smoothness: float, lr: float) -> float | None:
    """The paper's, as it is reported: α(1 − α)·OR/β for 0 < η < R/β, and no claim about longer steps."""
    alpha = lr * smoothness / reliability
    return alpha * (1 - alpha) * strength * reliability / smoothness if alpha < 1 else None


def upper(*, strength: float, reliability: float, smoothness: float, lr: float) -> float:
    """Ours: G₁ is at most α(1 + α/2)·OR/β."""
    alpha = lr * smoothness / reliability
    return alpha * (1 + alpha / 2) * strength * reliability / smoothness


def k_step(*, least_readiness: float, smoothness: float, horizon: int, adaptive: bool) -> float | None:
    """Ours: 1 − (1 − ρ/(2β))^k, if OR ≥ ρ all along every run and each step takes η = R/β."""
    return 1 - (1 - least_readiness / (2 * smoothness)) ** horizon if adaptive else None


def preconditioned(
    *, loss: float, gradient: Floats, covariance: Floats, smoothness: float, lr: float, preconditioner: Floats
) -> float:
    """Ours: (η·gᵀPg − βη²·E‖Pĝ‖²/2)/L."""
    direction = preconditioner @ gradient
    second_moment = direction @ direction + np.sum(preconditioner @ covariance * preconditioner)
    return float(lr * gradient @ direction - smoothness * lr**2 * second_moment / 2) / loss


def heavy_ball(
    *, loss: float, gradient: Floats, covariance: Floats, smoothness: float, lr: float, momentum: float, buffer: Floats
) -> float:
    """Ours: (η·gᵀ(γv + g) − βη²·E‖γv + ĝ‖²/2)/L."""
    direction = momentum * buffer + gradient
    second_moment = direction @ direction + np.trace(covariance)
    return float(lr * gradient @ direction - smoothness * lr**2 * second_moment / 2) / loss


class NamedBound(NamedTuple):
    function: Callable[..., float | None]
    claim: str
    """The ledger's id of its proof."""
    upper: bool = False
    adaptive: bool = False


NAMED_BOUNDS = {
    "sharp": NamedBound(sharp, "readiness-bound-sharp"),
    "paper": NamedBound(paper, "readiness-bound"),
    "upper": NamedBound(upper, "readiness-upper-bound", upper=True),
    "k-step": NamedBound(k_step, "readiness-k-step", adaptive=True),
    "preconditioned": NamedBound(preconditioned, "readiness-preconditioned"),
    "momentum": NamedBound(heavy_ball, "momentum-one-step"),
}
