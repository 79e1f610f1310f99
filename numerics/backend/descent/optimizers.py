"""The update rule of a rollout: plain SGD or a fresh copy of the user's optimiser, with the hooks of their training."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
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
            return lambda gradient: _descend(weights, gradient()[1], self._lr)
        optimizer, hooks = self._fresh_training(weights)
        if optimizer is not None:
            optimizer = optimizer if keeps_state else self._without_state(optimizer, weights)
            for name, mask in (forgotten or {}).items():
                for moment in _moments(optimizer, weights[name]):
                    moment.masked_fill_(mask, 0)
            _fuse(optimizer)
        settings = _paced(optimizer, *self._pacing) if optimizer is not None and self._pacing else iter(())

        def step(gradient: Gradient) -> None:
            next(settings, None)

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
        for parameter, weight in list(pairs) if optimizer is not None else ():
            pairs += [(each, torch.empty_like(weight).copy_(each)) for each in _moments(optimizer, parameter)]
        return Copier(pairs, shared=self._model.as_written.modules(), state=State.ALL)(self._template)

    def _without_state(self, optimizer: optim.Optimizer, weights: Weights) -> optim.Optimizer:
        given, lr = self._given
        if isinstance(given, optim.Optimizer):
            _clear(optimizer)
        elif not self.stacks:
            # Built anew, since it may note the weights that it starts from.
            with intercepting(True):
                optimizer = unwrapped(_live(self._model, weights, given, lr)) or optimizer
            _set_step(optimizer, lr)
        return optimizer


def _moments(optimizer: Any, weight: Tensor) -> list[Tensor]:
    """The state that has a number for each entry of the weight."""
    state = optimizer.state.get(weight, {})
    return [
        each for key, each in state.items() if torch.is_tensor(each) and each.shape == weight.shape and key != "step"
    ]


def _clear(optimizer: optim.Optimizer) -> None:
    if isinstance(optimizer, optim.Adagrad):  # Its constructor makes the state, and its steps do not.
        for state in optimizer.state.values():
            state["step"].zero_()
            state["sum"].fill_(optimizer.defaults["initial_accumulator_value"])
        return
    optimizer.state.clear()
    for inner in vars(optimizer).values():
        if isinstance(inner, optim.Optimizer):
            _clear(inner)


def _paced(optimizer: optim.Optimizer, factors: Sequence[float], beta1: Callable[[float], float]) -> Iterator[None]:
    """Each `next` sets the optimiser for its next step."""
    sizes = [(group, group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None]
    for group in (group for group in optimizer.param_groups if "betas" in group):
        group["betas"] = (beta1(float(group["betas"][0])), *group["betas"][1:])
    for factor in factors:
        for group, lr in sizes:
            group["lr"] = lr * factor
        yield


def _fuse(optimizer: optim.Optimizer) -> None:
    """On a CPU, torch's fused Adam takes the same step several times faster than its default."""
    for group in optimizer.param_groups if type(optimizer) in (optim.Adam, optim.AdamW) else ():
        plain = not (group["capturable"] or group["differentiable"])
        if plain and all(each.is_cpu and _is_dense(each) for each in group["params"]):
            group.update(fused=True, foreach=False)


def _is_dense(weight: Tensor) -> bool:
    return weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last)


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
            weight.grad = _laid_out_like(weight, gradient[name]) if name in gradient else None
        return
    for weight in weights.values():
        weight.grad = None
    with intercepting(True):
        for name, weight in reversed([each for each in weights.items() if each[0] in gradient]):
            # Autograd may give two weights one tensor, and a hook may write to it.
            part, (on_gradient, after_accumulation) = gradient[name].clone(), hooks.get(name, ([], []))
            for hook in on_gradient:
                part = part if (changed := hook(part)) is None else changed
            weight.grad = _laid_out_like(weight, part.to(weight.dtype))
            for hook in after_accumulation:
                hook(weight)


def _laid_out_like(weight: Tensor, part: Tensor) -> Tensor:
    """A fused optimiser reads both as flat memory."""
    return part if part.stride() == weight.stride() else torch.empty_like(weight).copy_(part)


@torch.no_grad()
def _descend(weights: Weights, gradient: Weights, lr: float) -> None:
    for name, part in gradient.items():
        weights[name].sub_(part, alpha=lr)
