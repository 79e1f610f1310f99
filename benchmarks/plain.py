"""The loops that one would write in plain PyTorch, for the benchmarks to compare with."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class PlainLoop:
    inputs: Tensor
    labels: Tensor
    loss: Callable[[Tensor, Tensor], Tensor]

    def steps(self, model: nn.Module, optimizer: torch.optim.Optimizer, batches: Tensor) -> None:
        for batch in batches:
            optimizer.zero_grad()
            self.loss(model(self.inputs[batch]), self.labels[batch]).backward()
            optimizer.step()

    def rollout(self, model: nn.Module, batches: Tensor, horizons: Sequence[int], lr: float) -> None:
        """With the loss on all the data at each horizon."""
        learner = copy.deepcopy(model)
        optimizer = torch.optim.SGD(learner.parameters(), lr=lr)
        for stage in batches.tensor_split(horizons[:-1]):
            self.steps(learner, optimizer, stage)
            with torch.no_grad():
                self.loss(learner(self.inputs), self.labels).item()
