"""What a user would write in plain PyTorch, for the benchmarks to compare with."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trainability.remedies import Learner, Remedy


def loss(outputs: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(outputs.flatten(0, -2), labels.flatten())


def fresh(model: nn.Module) -> nn.Module:
    return copy.deepcopy(model).apply(lambda module: getattr(module, "reset_parameters", int)())


@dataclass(frozen=True)
class PlainLoop:
    inputs: Tensor
    labels: Tensor

    def steps(self, model: nn.Module, optimizer: torch.optim.Optimizer, batches: Tensor) -> None:
        for batch in batches:
            optimizer.zero_grad()
            loss(model(self.inputs[batch]), self.labels[batch]).backward()
            optimizer.step()

    def rollout(self, model: nn.Module, batches: Tensor, horizons: Sequence[int], lr: float) -> None:
        """With the loss on all the data at each horizon."""
        learner = copy.deepcopy(model)
        learner.train(any(isinstance(each, nn.RNNBase) for each in model.modules()))  # cuDNN's need train mode.
        optimizer = torch.optim.SGD(learner.parameters(), lr=lr)
        for stage in batches.tensor_split(horizons[:-1]):
            self.steps(learner, optimizer, stage)
            with torch.no_grad():
                loss(learner(self.inputs), self.labels).item()


class PullBack(Remedy):
    """The manual's own remedy, which acts after every step."""

    rate: float = 0.01

    def start(self, learner: Learner) -> dict[str, Tensor]:
        return learner.copy_weights(learner.weights)

    def after_step(self, learner: Learner, state: dict[str, Tensor]) -> None:
        for name, weight in learner.weights.items():
            weight.lerp_(state[name], self.rate)
