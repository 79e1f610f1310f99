"""Utility-based perturbed gradient descent (Elsayed and Mahmood, 2024)."""

from typing import Any

from pydantic import Field

from ....settings import Rate
from ...learners.protocol import GradientLearner, Learner
from ..remedy import Remedy, RemedyState


class UPGD(Remedy):
    """Useful weights are protected from the step, and the others are perturbed.

    Each weight's utility is U ← decay × U + (1 − decay)(−gθ). With M the network's largest U, its protection after t
    steps is Ū = sigmoid(U/(1 − decayᵗ)/M). Then θ ← (1 − α × weight_decay)θ + (Δ − αξ)(1 − Ū), where Δ is the
    optimiser's own update, α its step size, and ξ ~ N(0, noise²). The paper's rule is this with SGD, where Δ = −αg.
    """

    decay: Rate = Field(0.9, lt=1, description="How much of its utility a weight keeps in each step of upgd.")
    noise: Rate = Field(0.001, description="Standard deviation of the noise that upgd adds to the gradient.")
    weight_decay: Rate = Field(0.0, description="Decoupled weight decay of upgd.")

    grid = {"noise": (0.001, 0.01, 0.1)}
    option_prefix = "upgd_"

    def start(self, learner: Learner) -> RemedyState:
        utility = {name: weight.new_zeros(weight.shape) for name, weight in learner.weights.items()}
        return {"utility": utility, "counts": dict.fromkeys(utility, 0), "before": {}}

    def before_step(self, learner: GradientLearner, state: RemedyState) -> None:
        if state["before"]:  # LBFGS takes several gradients in one step.
            return
        gradients = learner.gradients
        state["before"] = learner.copy_weights(gradients)
        for name, gradient in gradients.items():
            state["utility"][name].mul_(self.decay).addcmul_(gradient, learner.weights[name], value=self.decay - 1)
            state["counts"][name] += 1

    def after_step(self, learner: Any, state: RemedyState) -> None:
        before, state["before"] = state["before"], {}
        # The paper assumes a positive M. A negative one would protect the least useful weights, so take its size.
        largest = abs(max((float(state["utility"][name].max()) for name in before), default=0)) or 1
        for name, old in before.items():
            weight, step_size = learner.weights[name], learner.step_size(name)
            exposure = (state["utility"][name] / (-largest * (1 - self.decay ** state["counts"][name]))).sigmoid_()
            weight.sub_(old).sub_(learner.noise(weight), alpha=step_size * self.noise).mul_(exposure)
            weight.add_(old, alpha=1 - step_size * self.weight_decay)
