"""The families of smooth problems, each with its gradients and a proved bound β on the norm of its Hessian."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..quantities import Floats

LARGEST_TANH_CURVATURE = 4 / (3 * math.sqrt(3))


@dataclass(frozen=True, eq=False)
class Problem(ABC):
    """A mean loss L over the rows of `inputs` and `labels`, and the point θ, `parameters`, that a step starts from."""

    family: ClassVar[str]
    inputs: Floats
    labels: Floats
    parameters: Floats

    @abstractmethod
    def losses(self, points: Floats) -> Floats:
        """Each example's loss (last axis) at each parameter vector (last axis of `points`)."""

    def gradients(self, points: Floats | None = None) -> Floats:
        """Each example's gradient, one row each, at θ or at each of the `points`."""
        return self._gradients(self.parameters if points is None else points)

    @abstractmethod
    def _gradients(self, points: Floats) -> Floats: ...

    @abstractmethod
    def smoothness(self, radius: float) -> float:
        """A β with ‖∇²L‖ ≤ β at every point within `radius` of θ."""


class LinearProblem(Problem):
    """A loss ℓ of a linear model. Its Hessian is XᵀDX/n with D = ℓ″, so β = sup|ℓ″|·‖X‖²/n holds everywhere."""

    curvature: ClassVar[float]

    def smoothness(self, radius: float) -> float:
        return self.curvature * _mean_square_norm(self.inputs)

    def _residuals(self, points: Floats) -> Floats:
        return points @ self.inputs.T - self.labels


class LeastSquares(LinearProblem):
    """(θ·x − y)², for which β is the Hessian's largest eigenvalue itself."""

    family = "least_squares"
    curvature = 2.0

    def losses(self, points: Floats) -> Floats:
        return self._residuals(points) ** 2

    def _gradients(self, points: Floats) -> Floats:
        return 2 * self._residuals(points)[..., None] * self.inputs


class RobustRegression(LinearProblem):
    """log(1 + r²) with r = θ·x − y. It is not convex: ℓ″ = 2(1 − r²)/(1 + r²)² runs from −¼ to 2."""

    family = "robust_regression"
    curvature = 2.0

    def losses(self, points: Floats) -> Floats:
        return np.log1p(self._residuals(points) ** 2)

    def _gradients(self, points: Floats) -> Floats:
        residuals = self._residuals(points)
        return (2 * residuals / (1 + residuals**2))[..., None] * self.inputs


class LogisticRegression(LinearProblem):
    """log(1 + exp(−y θ·x)) with y = ±1. ℓ″ = p(1 − p) is at most ¼."""

    family = "logistic_regression"
    curvature = 0.25

    def losses(self, points: Floats) -> Floats:
        return np.logaddexp(0, -self.labels * (points @ self.inputs.T))

    def _gradients(self, points: Floats) -> Floats:
        return (np.expm1(-self.losses(points)) * self.labels)[..., None] * self.inputs


class SoftmaxRegression(LinearProblem):
    """Cross-entropy of the logits Wx, with one-hot labels and θ the rows of W.

    uᵀ(diag p − ppᵀ)u is the variance of u's entries under p, at most (max u − min u)²/4 ≤ ‖u‖²/2.
    """

    family = "softmax_regression"
    curvature = 0.5

    def losses(self, points: Floats) -> Floats:
        return np.logaddexp.reduce(self._margins(points), axis=-1)

    def _gradients(self, points: Floats) -> Floats:
        others = np.exp(self._margins(points) - self.losses(points)[..., None]) * (1 - self.labels)
        # The true class has p − 1, written as minus the other classes' share so that nothing cancels.
        slopes = others - self.labels * others.sum(axis=-1, keepdims=True)
        return _row_products(slopes, self.inputs)

    def _margins(self, points: Floats) -> Floats:
        """Each logit less that of the true class."""
        logits = _first_layer(points, self.inputs)
        return logits - (logits * self.labels).sum(axis=-1, keepdims=True)


class TanhNetwork(Problem):
    """(f(x) − y)² with f(x) = vᵀtanh(Wx), and θ the rows of W and then v. No β holds everywhere."""

    family = "tanh_network"

    def losses(self, points: Floats) -> Floats:
        return self._forward(points)[0] ** 2

    def _gradients(self, points: Floats) -> Floats:
        residuals, jacobian = self._linearised(points)
        return 2 * residuals[..., None] * jacobian

    def smoothness(self, radius: float) -> float:
        """From ∇²L = 2JᵀJ/n + 2·mean(r∇²f), with J and r carried across the ball by Taylor's theorem.

        Along a unit direction (A, a), f″ = 2Σ a_j tanh′·(A_j·x) + Σ v_j tanh″·(A_j·x)², and so
        ‖∇²f(x)‖ ≤ ‖x‖ + max|tanh″|·max|v_j|·‖x‖², which is `bend` below.
        """
        residuals, jacobian = self._linearised(self.parameters)
        lengths = np.linalg.norm(self.inputs, axis=1)
        largest_head = np.abs(self.parameters[-self.width :]).max() + radius
        bend = lengths + LARGEST_TANH_CURVATURE * largest_head * lengths**2
        slope = math.sqrt(_mean_square_norm(jacobian)) + radius * math.sqrt(np.mean(bend**2))
        misfit = np.abs(residuals) + radius * np.linalg.norm(jacobian, axis=1) + radius**2 * bend / 2
        return 2 * slope**2 + 2 * np.mean(misfit * bend)

    @property
    def width(self) -> int:
        return self.parameters.size // (self.inputs.shape[1] + 1)

    def _forward(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The residuals, the hidden layer and the head."""
        hidden, head = np.tanh(_first_layer(points[..., : -self.width], self.inputs)), points[..., None, -self.width :]
        return (hidden * head).sum(axis=-1) - self.labels, hidden, head

    def _linearised(self, points: Floats) -> tuple[Floats, Floats]:
        residuals, hidden, head = self._forward(points)
        return residuals, np.concatenate([_row_products(head * (1 - hidden**2), self.inputs), hidden], axis=-1)


def _first_layer(points: Floats, inputs: Floats) -> Floats:
    """XWᵀ for each W whose rows lie end to end on the last axis of `points`."""
    return inputs @ points.reshape(*points.shape[:-1], -1, inputs.shape[1]).swapaxes(-1, -2)


def _row_products(left: Floats, right: Floats) -> Floats:
    """The flattened outer product of each pair of rows."""
    return (left[..., None] * right[:, None, :]).reshape(*left.shape[:-1], -1)


def _mean_square_norm(matrix: Floats) -> float:
    """‖M‖²/n, in the spectral norm, for n rows."""
    return np.linalg.svd(matrix, compute_uv=False)[0] ** 2 / len(matrix)


def build(
    family: type[Problem],
    rng: np.random.Generator,
    *,
    examples: int,
    dimension: int,
    units: int,
    condition: float,
    noise: float,
    input_scale: float,
    output_scale: float,
    warm_up: int,
) -> Problem:
    """A random problem from a few settings, so that shrinking works on those and not on raw numbers.

    `units` counts the classes of a softmax or the hidden units of a network. The non-zero eigenvalues of XᵀX fall
    geometrically, by `condition` in all. The labels come from a random teacher, plus `noise`. The outputs at θ are of
    about `output_scale`, until `warm_up` full-batch steps bring θ near a minimum, where R is small.
    """
    left, _, right = np.linalg.svd(rng.standard_normal((examples, dimension)), full_matrices=False)
    inputs = input_scale * math.sqrt(examples) * left * condition ** np.linspace(0, -0.5, len(right)) @ right
    teacher, learner = rng.standard_normal((2, units, dimension)) / input_scale
    outputs, errors = inputs @ teacher.T, rng.normal(0, noise, (examples, units))
    scores, start = outputs + errors, output_scale * learner.ravel()
    if family is TanhNetwork:
        teacher_head, head = rng.standard_normal((2, units))
        labels, start = np.tanh(outputs) @ teacher_head + errors[:, 0], np.append(learner, output_scale * head)
    elif family is SoftmaxRegression:
        labels = np.eye(units)[scores.argmax(axis=1)]
    else:
        labels = np.copysign(1, scores[:, 0]) if family is LogisticRegression else scores[:, 0]
    problem = family(inputs, labels, start)
    for _ in range(warm_up):
        # Short of 1/β, which could land on the minimum, where the bounds say nothing.
        problem.parameters[:] -= 0.9 * problem.gradients().mean(axis=0) / problem.smoothness(0)
    return problem
