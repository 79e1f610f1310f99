"""The update rule of a rollout: plain SGD or a fresh copy of the user's optimiser, with the hooks of their training."""

import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, optim

from trainability.numerics.backend.model.copying.copier import Copier, State
from trainability.numerics.backend.model.functional import FunctionalModel, Weights
from trainability.numerics.backend.model.hooks import GradientHooks, has_step_hooks
from trainability.numerics.seeding import intercepting

DEFAULT_LR = 1e-3
OptimizerLike = optim.Optimizer | Callable[..., optim.Optimizer]
Gradient = Callable[[], tuple[Tensor, Weights]]
Step = Callable[[Gradient], None]

# These treat each number alone, so one of them can drive a whole stack of rollouts.
_ELEMENTWISE = (optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.RMSprop, optim.Adagrad, optim.Adadelta)
# Lightning's, Fabric's and Accelerate's. They add loss scaling and gradient accumulation, but no rule of their own.
_WRAPPERS = {"LightningOptimizer", "_FabricOptimizer", "AcceleratedOptimizer"}


class _Training(NamedTuple):
    """Copied as one, since a hook may refer to the optimiser."""

    optimizer: optim.Optimizer | None
    hooks: dict[str, GradientHooks]


class UpdateRule:
    def __init__(self, model: FunctionalModel, optimizer: OptimizerLike | None, lr: float | None) -> None:
        """`optimizer` is a live one, a class, a function from parameters to one, or None for plain SGD."""
        self._model, self._lr = model, DEFAULT_LR if lr is None else lr
        self._given = optimizer, lr
        with intercepting(optimizer is not None and not isinstance(optimizer, optim.Optimizer | type)):
            live = _unwrapped(_live(model, optimizer, lr))
        self._template: _Training = model.follow_training(_Training(live, model.gradient_hooks()))
        own, hooks = self._template
        if own is not None:
            _require_usable(own, model)
            _set_step(own, lr)
        self.stacks = not hooks and (own is None or (type(own) in _ELEMENTWISE and not _has_hooks(own)))
        """Whether one step can move many rollouts, whose weights are stacked along a first axis."""
        self.plain_lr = self._lr if own is None and not hooks else None
        """The step size, if the rule is plain SGD and nothing else."""
        _require_own_memory(model)

    def on(self, model: FunctionalModel) -> "UpdateRule":
        """The same rule for another copy of the model."""
        return UpdateRule(model, *self._given)

    def start(self, weights: Weights) -> Step:
        """A function that takes one step on these weights, which may have an extra first axis if `stacks`.

        Hooks may read the weights from the model, which must therefore be using them during a step.
        """
        if self.plain_lr is not None:
            return lambda gradient: _descend(weights, gradient()[1], self._lr)
        optimizer, hooks = self._fresh_training(weights)

        def step(gradient: Gradient) -> None:
            def closure() -> Any:
                with torch.enable_grad():
                    loss, parts = gradient()
                _accumulate(weights, parts, hooks)
                return loss

            if isinstance(optimizer, optim.LBFGS):
                with intercepting(self._model.draws or _has_hooks(optimizer)):
                    optimizer.step(closure)
                return
            closure()
            if optimizer is None:
                _descend(
                    weights, {name: each.grad for name, each in weights.items() if each.grad is not None}, self._lr
                )
                return
            # The user's own code may add noise.
            with intercepting(not self.stacks):
                optimizer.step()

        return step

    def adds_noise(self) -> bool:
        """Whether a hook or the optimiser draws random numbers, judged by a first step on copies."""
        if self.stacks:
            return False
        weights = {name: each.detach().clone().requires_grad_() for name, each in self._model.weights.items()}
        with self._model.using(weights), self._model.seeded(0) as generators:
            self.start(weights)(lambda: (torch.ones(()), {name: torch.ones_like(weights[name]) for name in weights}))
        return generators.draws > 0

    def _fresh_training(self, weights: Weights) -> _Training:
        """With the optimiser's state, such as Adam's moments, and whatever the hooks keep."""
        parameters, optimizer = self._model.parameters, self._template.optimizer
        pairs = [(parameters[name], each) for name, each in (parameters | weights).items()]
        state = optimizer.state if optimizer is not None else {}
        for parameter, weight in list(pairs):
            for key, value in state.get(parameter, {}).items():
                if isinstance(value, Tensor) and value.shape == parameter.shape and key != "step":
                    pairs.append((value, torch.empty_like(weight).copy_(value)))
        return Copier(pairs, shared=self._model.as_written.modules(), state=State.ALL)(self._template)


def _live(model: FunctionalModel, optimizer: OptimizerLike | None, lr: float | None) -> optim.Optimizer | None:
    if optimizer is None or isinstance(optimizer, optim.Optimizer):
        return optimizer
    if not callable(optimizer):
        raise TypeError(f"optimizer must be a torch optimiser, its class or a function that makes one: {optimizer!r}")
    takes_lr = lr is not None and "lr" in inspect.signature(optimizer).parameters
    built = model.follow(optimizer)(list(model.weights.values()), **({"lr": lr} if takes_lr else {}))
    if not isinstance(built, optim.Optimizer):
        raise TypeError(f"the optimizer function must return a torch optimiser, got {type(built).__name__}")
    return built


def _unwrapped(optimizer: Any) -> optim.Optimizer | None:
    while _WRAPPERS & {each.__name__ for each in type(optimizer).__mro__}:
        optimizer = optimizer.optimizer
    return optimizer


def _has_hooks(optimizer: optim.Optimizer) -> bool:
    """A `step` that was replaced counts as one, unless a scheduler did it, only to note the call."""
    replaced = "step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched")
    return replaced or has_step_hooks(optimizer)


def _require_usable(optimizer: optim.Optimizer, model: FunctionalModel) -> None:
    if isinstance(optimizer, optim.SparseAdam):
        raise TypeError("SparseAdam cannot be followed, because a rollout's gradients are dense")
    ours = set(map(id, model.parameters.values()))
    if not all(id(parameter) in ours for group in optimizer.param_groups for parameter in group["params"]):
        raise ValueError("the optimiser must be over the model's parameters, or those given to its function")


def _set_step(optimizer: optim.Optimizer, lr: float | None) -> None:
    training = [group for group in optimizer.param_groups if any(each.requires_grad for each in group["params"])]
    if not training:
        raise ValueError("the optimiser has none of the model's trainable parameters")
    if lr is not None:
        for group in training:
            group["lr"] = lr
    elif all(group.get("lr") == 0 for group in training):
        raise ValueError(
            "the optimiser's step size is now 0, as at the start of a warm-up or the end of a schedule, "
            "so nothing would train: give lr"
        )


def _require_own_memory(model: FunctionalModel) -> None:
    """Two parameters over one piece of memory move together, which their copies would not."""
    dense = {name: each for name, each in model.originals.items() if each.numel() and 0 not in each.stride()}
    spans = sorted((each.data_ptr(), each.nbytes, name) for name, each in dense.items())
    for (start, length, name), (following, _, other) in pairwise(spans):
        if following < start + length and (name in model.weights or other in model.weights):
            raise ValueError(f"{name} and {other} are two parameters over the same memory: tie them by using one twice")


@torch.no_grad()
def _accumulate(weights: Weights, gradient: Weights, hooks: dict[str, GradientHooks]) -> None:
    """Set each `.grad` as a backward pass would. Hooks see the whole mini-batch's gradient, not a chunk's."""
    if not hooks:
        for name, weight in weights.items():
            weight.grad = gradient[name].contiguous()
        return
    for weight in weights.values():
        weight.grad = None
    with intercepting(True):
        for name, weight in reversed(weights.items()):
            # Autograd may give two weights one tensor, and a hook may write to it.
            part, (on_gradient, after_accumulation) = gradient[name].clone(), hooks.get(name, ([], []))
            for hook in on_gradient:
                part = part if (changed := hook(part)) is None else changed
            weight.grad = part.to(weight.dtype).contiguous()
            for hook in after_accumulation:
                hook(weight)


@torch.no_grad()
def _descend(weights: Weights, gradient: Weights, lr: float) -> None:
    for name, part in gradient.items():
        weights[name].sub_(part, alpha=lr)
