"""The update rule of a rollout: plain SGD, or a fresh copy of the user's optimiser."""

import copy
import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, optim

from trainability.numerics.backend.model.functional import FunctionalModel, Weights

DEFAULT_LR = 1e-3
OptimizerLike = optim.Optimizer | Callable[..., optim.Optimizer]
Gradient = Callable[[], tuple[Tensor, Weights]]
Step = Callable[[Gradient], None]

# These treat each number alone, so one of them can drive a whole stack of rollouts.
_ELEMENTWISE = (optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.RMSprop, optim.Adagrad, optim.Adadelta)


class UpdateRule:
    def __init__(self, model: FunctionalModel, optimizer: OptimizerLike | None, lr: float | None) -> None:
        if optimizer is not None and not isinstance(optimizer, optim.Optimizer) and not callable(optimizer):
            raise TypeError(
                f"optimizer must be a torch optimiser, its class or a function that makes one: {optimizer!r}"
            )
        self._model, self._optimizer, self._lr = model, optimizer, lr
        self.plain_lr = (DEFAULT_LR if lr is None else lr) if optimizer is None else None
        """The step size, if the rule is plain SGD."""
        self._template = None if optimizer is None else self._build(model.weights)
        self.stacks = optimizer is None or type(self._template) in _ELEMENTWISE
        _require_own_memory(model)

    def start(self, weights: Weights) -> Step:
        """A function that takes one step on these weights, which may have an extra first axis if `stacks`."""
        if self.plain_lr is not None:
            lr = self.plain_lr
            return lambda gradient: _descend(weights, gradient()[1], lr)
        # The user's function must not see stacked weights: it may well group them by their number of axes.
        assert self._template
        optimizer = self._copy(self._template, self._model.parameters, weights) if self.stacks else self._build(weights)

        def step(gradient: Gradient) -> None:
            def closure() -> Any:
                with torch.enable_grad():
                    loss, parts = gradient()
                for name, weight in weights.items():
                    weight.grad = parts[name].contiguous()
                return loss

            if isinstance(optimizer, optim.LBFGS):
                optimizer.step(closure)
            else:
                closure()
                optimizer.step()

        return step

    def _build(self, weights: Weights) -> optim.Optimizer:
        if isinstance(self._optimizer, optim.Optimizer):
            built = self._copy(self._optimizer, self._model.originals, weights)
        else:
            assert self._optimizer
            takes_lr = self._lr is not None and "lr" in inspect.signature(self._optimizer).parameters
            built = self._optimizer(list(weights.values()), **({"lr": self._lr} if takes_lr else {}))
        if not isinstance(built, optim.Optimizer):
            raise TypeError(f"the optimizer function must return a torch optimiser, got {type(built).__name__}")
        if isinstance(built, optim.SparseAdam):
            raise TypeError("SparseAdam cannot be followed, because a rollout's gradients are dense")
        ours = {id(each) for each in (self._model.parameters | weights).values()}
        for group in built.param_groups:
            if not all(id(parameter) in ours for parameter in group["params"]):
                raise ValueError("the optimiser must be over the model's parameters, or those given to its function")
            if self._lr is not None:
                group["lr"] = self._lr
        return built

    def _copy(self, optimizer: optim.Optimizer, originals: Weights, weights: Weights) -> optim.Optimizer:
        """With its groups and its state, such as Adam's moments, moved from `originals` over to `weights`."""
        stand_ins = self._model.parameters | weights
        memo: dict[int, Any] = {}
        for name, original in originals.items():
            memo[id(original)] = stand_ins[name]
            for key, value in optimizer.state.get(original, {}).items():
                if isinstance(value, Tensor) and value.shape == original.shape and key != "step":
                    memo[id(value)] = torch.empty_like(stand_ins[name]).copy_(value.detach())
        # A scheduler replaces `step` with one bound to the original, and hooks belong to the user's own training.
        attributes = {
            name: type(value)() if name.endswith("_hooks") else value
            for name, value in vars(optimizer).items()
            if name != "step"
        }
        twin = object.__new__(type(optimizer))
        vars(twin).update(copy.deepcopy(attributes, memo))
        return twin


def _require_own_memory(model: FunctionalModel) -> None:
    """Two parameters over one piece of memory move together, which their copies would not."""
    dense = {name: each for name, each in model.originals.items() if each.numel() and 0 not in each.stride()}
    spans = sorted((each.data_ptr(), each.nbytes, name) for name, each in dense.items())
    for (start, length, name), (following, _, other) in pairwise(spans):
        if following < start + length and (name in model.weights or other in model.weights):
            raise ValueError(f"{name} and {other} are two parameters over the same memory: tie them by using one twice")


@torch.no_grad()
def _descend(weights: Weights, gradient: Weights, lr: float) -> None:
    for name, weight in weights.items():
        weight.sub_(gradient[name], alpha=lr)
