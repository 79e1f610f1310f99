"""A `StepRule` on a torch model."""

import torch

from ..protocol import StepRule
from .learner import TorchLearner


def add_pull(rule: StepRule, learner: TorchLearner) -> None:
    for name, target in rule.targets.items() if rule.pull else ():
        learner.add_to_gradient(name, (learner.weights[name] - target).mul_(rule.pull))


def decay(rule: StepRule, learner: TorchLearner) -> None:
    """As in AdamW, a weight without a gradient does not decay."""
    for name, weight in learner.weights.items() if rule.decay else ():
        if weight.grad is not None:
            weight.mul_(1 - rule.decay * learner.step_size(name))


@torch.no_grad()
def clamp(rule: StepRule, learner: TorchLearner) -> None:
    for name, bound in rule.bounds.items():
        learner.weights[name].clamp_(-bound, bound)
