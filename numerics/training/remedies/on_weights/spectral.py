"""Spectral regularisation (Lewandowski et al., 2025)."""

from typing import Any

from pydantic import Field

from ....settings import Rate
from ...learners.protocol import GradientLearner
from ..remedy import Remedy, RemedyState

_FIRST_ITERATIONS = 20


class Spectral(Remedy):
    """Train as if the loss had the term strength × Σ [(σ₁(W)² − 1)² + ‖b‖⁴ + ‖γ − 1‖²].

    W is each matrix, with a kernel flattened to one row for each channel, and σ₁ its largest singular value. b is each
    bias, and γ each gain of a normalisation. σ₁ follows W by one power iteration in each step.
    """

    strength: Rate = Field(0.001, description="Weight of the penalty of spectral.")

    grid = {"strength": (0.0001, 0.001, 0.01)}
    option_prefix = "spectral_"

    def start(self, learner: Any) -> RemedyState:
        vectors = {}
        for name, role in learner.roles.items():
            if role.kind == "matrix":
                matrix = learner.weights[name].flatten(1)
                vectors[name] = learner.noise(matrix[0])
                for _ in range(_FIRST_ITERATIONS):
                    _power_iteration(matrix, vectors[name])
        return {"vectors": vectors}

    def before_step(self, learner: GradientLearner, state: RemedyState) -> None:
        for name, weight in learner.weights.items():
            kind = learner.roles[name].kind
            if kind == "matrix":
                right = state["vectors"][name]
                left, sigma = _power_iteration(weight.flatten(1), right)
                slope = 4 * self.strength * sigma * (sigma**2 - 1)
                learner.add_to_gradient(name, (slope * left).outer(right).view(weight.shape))
            elif kind == "bias":
                learner.add_to_gradient(name, 4 * self.strength * weight.square().sum() * weight)
            elif kind == "gain":
                learner.add_to_gradient(name, 2 * self.strength * (weight - 1))


def _power_iteration(matrix: Any, right: Any) -> tuple[Any, Any]:
    """Improve the right singular vector in place, unless the matrix is zero. Return the left one, and σ₁."""
    left = matrix @ right
    left = (left / left.norm()).nan_to_num()
    image = left @ matrix
    sigma = image.norm()
    right.copy_((image / sigma).where(sigma > 0, right))
    return left, sigma
