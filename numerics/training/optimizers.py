"""What `optimizer=` means, and the steps of a private copy of that optimiser, with the hooks of the user's training."""

import copy
import inspect
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, optim
from torch.optim.adam import adam

from ..arguments import one_of
from ..generators import generators_in_use, intercepting, self_intercepting
from ..problem.copying import Copier
from ..problem.model import ModelCopy
from ..problem.tensors import Weights
from ..torch_compat import GradientHooks, has_step_hooks, unwrapped_optimizer
from ..units.resetting import is_per_entry

DEFAULT_LR = 1e-3
OPTIMIZERS = {"adam": optim.Adam, "adamw": optim.AdamW, "sgd": optim.SGD, "rmsprop": optim.RMSprop}
OptimizerLike = str | optim.Optimizer | Callable[..., optim.Optimizer]

_NOT_THE_MODELS = "the optimiser must be over the model's parameters, or those given to its function"
_ADAM_DEFAULTS: dict[str, Any] = {"eps": 1e-8, "weight_decay": 0, "amsgrad": False, "maximize": False}
_ELEMENTWISE = (
    optim.SGD,
    optim.Adam,
    optim.AdamW,
    optim.RMSprop,
    optim.Adamax,
    optim.NAdam,
    optim.RAdam,
    optim.Adagrad,
    optim.Adadelta,
)
"""These treat each number alone, so one of them can drive a whole stack of copies."""


def build_optimizer(optimizer: OptimizerLike, parameters: Iterable[Tensor], lr: float | None = None) -> optim.Optimizer:
    """The optimiser that a name, a class or a function makes of these parameters. It is given `lr` if it takes one."""
    if isinstance(optimizer, str):
        optimizer = OPTIMIZERS[one_of("optimizer", optimizer.lower(), OPTIMIZERS)]
    if not callable(optimizer):
        raise TypeError(
            f"optimizer must be a name, a torch optimiser's class or a function that makes one: {optimizer!r}"
        )
    takes_lr = lr is not None and "lr" in inspect.signature(optimizer).parameters
    built = optimizer(list(parameters), **({"lr": lr} if takes_lr else {}))
    if not isinstance(built, optim.Optimizer):
        raise TypeError(f"the optimizer function must return a torch optimiser, got {type(built).__name__}")
    return built


class SGD:
    """θ ← θ − lr·g. A process's first torch optimiser imports torch's compiler, which is slow."""

    def __init__(self, weights: Weights) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": list(weights.values()), "lr": DEFAULT_LR}]
        self.state: dict[Tensor, Any] = {}

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None:
                weight.sub_(weight.grad, alpha=group["lr"])


class Adam(SGD):
    """torch's Adam at its default settings, likewise without the compiler."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.param_groups[0]["betas"] = 0.9, 0.999
        self._fused = _can_fuse(weights.values()) or None

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        moved = [weight for weight in group["params"] if weight.grad is not None]
        for weight in set(moved) - self.state.keys():
            self.state[weight] = torch.zeros_like(weight), torch.zeros_like(weight), torch.zeros((), device="cpu")
        means, squares, counts = ([self.state[weight][part] for weight in moved] for part in range(3))
        settings = {"lr": group["lr"], "beta1": group["betas"][0], "beta2": group["betas"][1]} | _ADAM_DEFAULTS
        adam(moved, [weight.grad for weight in moved], means, squares, [], counts, fused=self._fused, **settings)


class UpdateRule:
    """How a model trains: an optimiser, and the hooks on it and on the weights. `start` applies it to other weights."""

    def __init__(
        self,
        model: ModelCopy,
        optimizer: OptimizerLike | None,
        lr: float | None,
        *,
        zero_unused: bool = False,
        lean: bool = False,
    ) -> None:
        """`optimizer` is a live one, what `build_optimizer` takes, or None for plain SGD. `lr` replaces its step size.

        A step skips a weight that the loss does not use, or with `zero_unused` gives it a gradient of zero. With
        `lean`, the stepper's optimiser need not be a real one of torch's.
        """
        _require_own_memory(model)
        self._lean = lean
        self._model, self._lr, self._zero_unused = model, lr, zero_unused
        # Copied as one, since a hook may refer to the optimiser.
        self._template = model.follow_training((unwrapped_optimizer(optimizer), model.gradient_hooks()))
        given, hooks = self._template
        built = self._optimizer(given, model.weights)
        held = _held(built)
        if held.isdisjoint(map(id, model.weights.values())):
            raise ValueError(_NOT_THE_MODELS)
        self.foreign = len(held - set(map(id, model.parameters.values())))
        """How many of a live optimiser's parameters are not the model's, such as a critic's. They do not train."""
        sizes = dict.fromkeys(
            f"{float(group['lr']):.3g}" for group in built.param_groups if group.get("lr") is not None
        )

        self.description = type(built).__name__ + (f" at step size {' and '.join(sizes)}" if sizes else "")
        """Such as "Adam at step size 0.001"."""
        self.trained = [name for name, weight in model.weights.items() if id(weight) in held or name in hooks]
        """The names of the weights that a step moves."""
        self.has_state = built is given and bool(built.state)
        """Whether the optimiser is a live one that has taken steps."""
        self.plain_lr: float | None = None if given or hooks else built.param_groups[0]["lr"]
        """The step size, if the rule is plain SGD and nothing else."""
        self.unstackable = ""
        """Why one step cannot move many copies whose weights are stacked along a first axis, if it cannot."""
        is_torchs = not isinstance(built, SGD)
        if hooks or (is_torchs and has_step_hooks(built)):
            self.unstackable = "the weights or the optimiser have hooks"
        elif is_torchs and type(built) not in _ELEMENTWISE:
            self.unstackable = f"{type(built).__name__} is not known to treat each number alone"
        elif is_torchs:
            # A function may sort the weights by their shapes, so it must not be given a stack.
            self._template = built, hooks

    def on(self, model: ModelCopy) -> "UpdateRule":
        """The same rule for another copy of the model."""
        rule = copy.copy(self)
        rule._model, rule._template = model, model.follow_training(self._template, self._model)
        return rule

    def start(self, weights: Weights, *, keeps_state: bool = True) -> "Stepper":
        """A copy of the optimiser and of all that the hooks hold, over these weights, which the model must be using.

        The weights may be stacked, unless the rule is `unstackable`. A live optimiser's state comes along if it
        `keeps_state`.
        """
        parameters = self._model.parameters
        pairs = [(parameters[name], each) for name, each in (parameters | weights).items()]
        given, hooks = Copier(pairs, shared=self._model.module.modules(), everything=True)(self._template)
        optimizer = self._optimizer(given, weights)
        if self.has_state and not keeps_state:
            _forget_all(optimizer)
        for name, weight in weights.items():
            state = optimizer.state.get(weight, {})
            for key, value in state.items():
                if is_per_entry(key, value, parameters[name]):
                    # A moment takes its weight's precision, its layout, and a row for each copy in a stack.
                    state[key] = torch.empty_like(weight).copy_(value.to_dense())
        _fuse(optimizer)
        return Stepper(weights, optimizer, hooks, self._zero_unused)

    def _optimizer(self, given: OptimizerLike | None, weights: Weights) -> Any:
        optimizer: Any = Adam(weights) if self._lean and given in ("adam", optim.Adam) else given or SGD(weights)
        if not isinstance(optimizer, optim.Optimizer | SGD):
            with intercepting(not isinstance(optimizer, str | type)):
                optimizer = unwrapped_optimizer(build_optimizer(optimizer, weights.values(), self._lr))
            # Only a live optimiser is copied with all that it holds, so any other tensor here is the user's own.
            if not _held(optimizer) <= set(map(id, (self._model.parameters | weights).values())):
                raise ValueError(_NOT_THE_MODELS)
        if isinstance(optimizer, optim.SparseAdam):
            raise TypeError("SparseAdam cannot be followed, because a rollout's gradients are dense")
        _set_step_size(optimizer, self._lr)
        return optimizer


class Stepper:
    """Some weights with their optimiser, which takes steps as the user's own loop would."""

    def __init__(self, weights: Weights, optimizer: Any, hooks: dict[str, GradientHooks], zero_unused: bool) -> None:
        self.weights, self.optimizer = weights, optimizer
        # A hook may take the step itself, and then remove the gradient.
        self._zeroed = weights.keys() - hooks.keys() if zero_unused else ()
        # Keeping random draws private slows every operation, so it is done only around the user's own code.
        from_torch = type(optimizer).__module__.startswith("torch.optim.")
        may_draw = has_step_hooks(optimizer) if from_torch else not isinstance(optimizer, SGD)
        self._private_draws = partial(intercepting, True) if may_draw else nullcontext
        self._backward_draws = True
        """Until a backward pass has been seen to make none."""
        for name, (on_gradient, after_accumulation) in hooks.items():
            for hook in on_gradient:
                weights[name].register_hook(self_intercepting(hook))
            for hook in after_accumulation:
                weights[name].register_post_accumulate_grad_hook(self_intercepting(hook))

    def step(self, batch_loss: Callable[[], Tensor]) -> Tensor:
        """Take one step down this loss, and return its value before the step. A stack has a loss for each copy.

        `batch_loss` may instead set each weight's `.grad` itself, and return a loss without a graph.
        """
        if isinstance(self.optimizer, optim.LBFGS):
            with self._private_draws():
                return self.optimizer.step(partial(self._backward, batch_loss))
        loss = self._backward(batch_loss)
        with self._private_draws():
            self.optimizer.step()
        return loss

    def _backward(self, batch_loss: Callable[[], Tensor]) -> Tensor:
        for weight in self.weights.values():
            weight.grad = None
        loss = batch_loss()
        if loss.requires_grad:
            generators: Any = generators_in_use()
            draws = generators.draws
            with intercepting(self._backward_draws):
                # Giving `backward` a gradient in place of the sum would make torch import sympy, which is large.
                loss.sum().backward(inputs=list(self.weights.values()))
            self._backward_draws = generators.draws > draws
        for name, weight in self.weights.items():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight) if name in self._zeroed else None
            elif weight.grad.is_sparse:
                weight.grad = weight.grad.to_dense()
        return loss.detach()


def _set_step_size(optimizer: optim.Optimizer, lr: float | None) -> None:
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


def _forget_all(optimizer: optim.Optimizer) -> None:
    optimizer.state.clear()
    if isinstance(optimizer, optim.Adagrad):  # In older versions of torch, only its constructor makes the state.
        optimizer.state = optim.Adagrad(optimizer.param_groups, **optimizer.defaults).state
    for inner in vars(optimizer).values():
        if isinstance(inner, optim.Optimizer):
            _forget_all(inner)


def _can_fuse(weights: Iterable[Tensor]) -> bool:
    return all(weight.is_cpu and weight.is_contiguous() and weight.is_floating_point() for weight in weights)


def _fuse(optimizer: optim.Optimizer) -> None:
    """On a CPU, torch's fused Adam takes the same step several times faster. It reads each weight as flat memory."""
    for group in optimizer.param_groups if type(optimizer) in (optim.Adam, optim.AdamW) else ():
        is_plain = not (group["capturable"] or group["differentiable"])
        if is_plain and _can_fuse(group["params"]):
            group.update(fused=True, foreach=False)


def _held(optimizer: optim.Optimizer) -> set[int]:
    return {id(each) for group in optimizer.param_groups for each in group["params"]}


def _require_own_memory(model: ModelCopy) -> None:
    """Two parameters over one piece of memory move together, which their copies would not."""
    dense = {name: each for name, each in model.originals.items() if each.numel() and 0 not in each.stride()}
    spans = sorted((each.data_ptr(), each.nbytes, name) for name, each in dense.items())
    for (start, length, name), (following, _, other) in pairwise(spans):
        if following < start + length and (name in model.weights or other in model.weights):
            raise ValueError(f"{name} and {other} are two parameters over the same memory: tie them by using one twice")
