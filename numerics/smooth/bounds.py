"""The known bounds on the gain, with α = ηβ/R and so α·OR/β = ηS. The ledger proves each."""

from collections.abc import Callable

import numpy as np

from ..quantities import Floats


def sharp(*, strength: float, reliability: float, smoothness: float, lr: float) -> float:
    """Ours: α(1 − α/2)·OR/β for every η > 0.

    >>> sharp(strength=4.0, reliability=1.0, smoothness=2.0, lr=0.5)
    1.0
    """
    return lr * strength * (1 - lr * smoothness / reliability / 2)


def paper(*, strength: float, reliability: float, smoothness: float, lr: float) -> float | None:
    """The paper's, as it is reported: α(1 − α)·OR/β for 0 < η < R/β, and no claim about longer steps."""
    alpha = lr * smoothness / reliability
    return lr * strength * (1 - alpha) if alpha < 1 else None


def upper(*, strength: float, reliability: float, smoothness: float, lr: float) -> float:
    """Ours: G₁ is at most α(1 + α/2)·OR/β."""
    return lr * strength * (1 + lr * smoothness / reliability / 2)


def k_step(*, least_readiness: float, smoothness: float, horizon: int, adaptive: bool) -> float | None:
    """Ours: 1 − (1 − ρ/(2β))^k, if OR ≥ ρ all along every run and each step takes η = R/β."""
    return 1 - (1 - least_readiness / (2 * smoothness)) ** horizon if adaptive else None


def preconditioned(
    *, loss: float, gradient: Floats, covariance: Floats, smoothness: float, lr: float, preconditioner: Floats
) -> float:
    """Ours: (η·gᵀPg − βη²·E‖Pĝ‖²/2)/L."""
    variance = np.sum(preconditioner @ covariance * preconditioner)
    return _descent(gradient, smoothness, lr, preconditioner @ gradient, variance) / loss


def heavy_ball(
    *, loss: float, gradient: Floats, covariance: Floats, smoothness: float, lr: float, momentum: float, buffer: Floats
) -> float:
    """Ours: (η·gᵀ(γv + g) − βη²·E‖γv + ĝ‖²/2)/L."""
    return _descent(gradient, smoothness, lr, momentum * buffer + gradient, covariance.trace()) / loss


def _descent(gradient: Floats, smoothness: float, lr: float, mean: Floats, variance: float) -> float:
    """The least expected fall of the loss, in a step against a random direction of this mean and total variance."""
    return float(lr * gradient @ mean - smoothness * lr**2 * (mean @ mean + variance) / 2)


NAMED_BOUNDS: dict[str, Callable[..., float | None]] = {
    "sharp": sharp,
    "paper": paper,
    "upper": upper,
    "k-step": k_step,
    "preconditioned": preconditioned,
    "momentum": heavy_ball,
}
NAMES_OF_CLAIMS = {
    "readiness-bound-sharp": "sharp",
    "readiness-bound": "paper",
    "readiness-upper-bound": "upper",
    "readiness-k-step": "k-step",
    "readiness-preconditioned": "preconditioned",
    "momentum-one-step": "momentum",
}
"""By the ledger's id of its proof."""
