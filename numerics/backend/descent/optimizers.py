"""The update rule of a rollout: plain SGD or a fresh copy of the user's optimiser, with the hooks of their training."""

import copy
import inspect
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, optim

from ...random_numbers.seeding import intercepting, self_intercepting
from ..model.copying.copier import Copier, State
from ..model.functional import FunctionalModel, Weights
from ..model.hooks import GradientHooks, has_step_hooks, wrap_step_hooks
from .applying import accumulate, descend
from .optimizer_state import clear, fuse, moments_of, paced

DEFAULT_LR = 1e-3
OptimizerLike = optim.Optimizer | Callable[..., optim.Optimizer]
Gradient = Callable[[], tuple[Tensor, Weights]]
Step = Callable[[Gradient], None]

# These treat each number alone, so one of them can drive a whole stack of rollouts.
_ELEMENTWISE = (
    optim.SGD,
    optim.Adam,
    optim.AdamW,
    optim.Adamax,
    optim.NAdam,
    optim.RAdam,
    optim.RMSprop,
    optim.Adagrad,
    optim.Adadelta,
)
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
        self._pacing: tuple[Sequence[float], Callable[[float], float]] | None = None
        with intercepting(optimizer is not None and not isinstance(optimizer, optim.Optimizer | type)):
            live = unwrapped(_live(model, model.weights, optimizer, lr))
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
        rule = copy.copy(self)
        rule._model, rule._template = model, model.follow_training(self._template, self._model)
        return rule

    def paced(self, factors: Sequence[float], beta1: Callable[[float], float]) -> "UpdateRule":
        """The same optimiser, with each step's size multiplied by its factor, and a new β₁ if it has one."""
        paced = copy.copy(self)
        paced._pacing = factors, beta1
        return paced

    @property
    def has_state(self) -> bool:
        """Whether the optimiser is a live one that has taken steps."""
        return isinstance(self._given[0], optim.Optimizer) and bool(getattr(self._template.optimizer, "state", None))

    @property
    def trained(self) -> list[str]:
        """The names of the weights that a step moves."""
        optimizer, hooks = self._template
        if optimizer is None:
            return list(self._model.weights)
        held = {id(each) for group in optimizer.param_groups for each in group["params"]}
        return [name for name, weight in self._model.weights.items() if id(weight) in held or name in hooks]

    @property
    def description(self) -> str:
        """Such as "Adam at step size 0.001"."""
        optimizer = self._template.optimizer
        groups = [{"lr": self._lr}] if optimizer is None else optimizer.param_groups
        sizes = dict.fromkeys(f"{float(group['lr']):.3g}" for group in groups if group.get("lr") is not None)
        name = "SGD" if optimizer is None else type(optimizer).__name__
        return f"{name} at step size {' and '.join(sizes)}" if sizes else name

    def start(self, weights: Weights, *, keeps_state: bool = True, forgotten: Weights | None = None) -> Step:
        """A function that takes one step on these weights, which may have an extra first axis if `stacks`.

        The optimiser starts with no state unless it `keeps_state`, and with zeros where the masks in `forgotten` hold.
        Hooks may read the weights from the model, which must therefore be using them, here and during a step.
        """
        if self.plain_lr is not None:
            return lambda gradient: descend(weights, gradient()[1], self._lr)
        optimizer, hooks = self._fresh_training(weights)
        if optimizer is not None:
            optimizer = optimizer if keeps_state else self._without_state(optimizer, weights)
            for name, mask in (forgotten or {}).items():
                for moment in moments_of(optimizer, weights[name]):
                    moment.masked_fill_(mask, 0)
            fuse(optimizer)
        # The user's own code may add noise. Where that code is only hooks, torch's step need not be slowed for it.
        watched = not self.stacks and not (optimizer is None or _watch_hooks_alone(optimizer))
        settings = paced(optimizer, *self._pacing) if optimizer is not None and self._pacing else iter(())

        def step(gradient: Gradient) -> None:
            next(settings, None)

            def closure() -> Any:
                with torch.enable_grad():
                    loss, parts = gradient()
                accumulate(weights, parts, hooks)
                return loss

            if isinstance(optimizer, optim.LBFGS):
                with intercepting(self._model.draws or _has_hooks(optimizer)):
                    optimizer.step(closure)
                return
            closure()
            if optimizer is None:
                descend(weights, {name: each.grad for name, each in weights.items() if each.grad is not None}, self._lr)
                return
            with intercepting(watched):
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
        for parameter, weight in list(pairs) if optimizer is not None else ():
            pairs += [(each, torch.empty_like(weight).copy_(each)) for each in moments_of(optimizer, parameter)]
        return Copier(pairs, shared=self._model.as_written.modules(), state=State.ALL)(self._template)

    def _without_state(self, optimizer: optim.Optimizer, weights: Weights) -> optim.Optimizer:
        given, lr = self._given
        if isinstance(given, optim.Optimizer):
            clear(optimizer)
        elif not self.stacks:
            # Built anew, since it may note the weights that it starts from.
            with intercepting(True):
                optimizer = unwrapped(_live(self._model, weights, given, lr)) or optimizer
            _set_step(optimizer, lr)
        return optimizer


def _live(
    model: FunctionalModel, weights: Weights, optimizer: OptimizerLike | None, lr: float | None
) -> optim.Optimizer | None:
    if optimizer is None or isinstance(optimizer, optim.Optimizer):
        return optimizer
    if not callable(optimizer):
        raise TypeError(f"optimizer must be a torch optimiser, its class or a function that makes one: {optimizer!r}")
    takes_lr = lr is not None and "lr" in inspect.signature(optimizer).parameters
    built = model.follow(optimizer)(list(weights.values()), **({"lr": lr} if takes_lr else {}))
    if not isinstance(built, optim.Optimizer):
        raise TypeError(f"the optimizer function must return a torch optimiser, got {type(built).__name__}")
    return built


def unwrapped(optimizer: Any) -> optim.Optimizer | None:
    while _WRAPPERS & {each.__name__ for each in type(optimizer).__mro__}:
        optimizer = optimizer.optimizer
    return optimizer


def _has_own_step(optimizer: optim.Optimizer) -> bool:
    """Whether its `step` was replaced, and not by a scheduler, which only notes the call."""
    return "step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched")


def _has_hooks(optimizer: optim.Optimizer) -> bool:
    return _has_own_step(optimizer) or has_step_hooks(optimizer)


def _watch_hooks_alone(optimizer: optim.Optimizer) -> bool:
    """Give each hook an interception of its own, if nothing else in a step can draw random numbers."""
    is_torchs = type(optimizer).__module__.startswith("torch.optim.") and not _has_own_step(optimizer)
    return is_torchs and wrap_step_hooks(optimizer, self_intercepting)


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
