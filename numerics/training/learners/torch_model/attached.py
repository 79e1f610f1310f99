"""A remedy that acts within a torch optimiser's steps."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn, optim

from ....arguments import whole_number
from ....backend.descent.optimizers import unwrapped
from ....backend.model.copying import internals
from ....runtime.thread_state import interruptible
from ...remedies.remedy import Remedy
from ..treatment import Treatment
from . import step_rules
from .learner import TorchLearner
from .saving import packed, unpacked

_FORMAT = 1


class Attached:
    """What `Remedy.attach` returns. In a `with` statement, it is removed at the end."""

    @interruptible
    def __init__(self, remedy: Remedy, model: nn.Module, optimizer: optim.Optimizer, inputs: Any, seed: int) -> None:
        self.remedy = remedy
        model, optimizer = _plain_model(model, remedy), _plain_optimizer(optimizer)
        self._learner = TorchLearner(model, optimizer, inputs, remedy.reads, whole_number("seed", seed, least=0))
        with torch.no_grad():
            self._treatment = Treatment(remedy, self._learner)
            self._rule = remedy.step_rule(self._learner, self._treatment.state)
        self._reads_gradients = bool(self._rule.pull) or remedy.overrides("before_step")
        if self._reads_gradients and optimizer.defaults.get("line_search_fn"):
            raise ValueError(f"a line search cannot follow {type(remedy).__name__}: use line_search_fn=None")
        self._in_step, self._has_seen, self._identity = False, not remedy.reads, id(self)
        self._handles = [
            optimizer.register_step_pre_hook(self._before_step),
            optimizer.register_step_post_hook(self._after_step),
        ]
        self._learner.install()
        self._watch()

    @property
    def steps(self) -> int:
        """The optimiser's steps since it was attached."""
        return self._learner.steps

    @property
    def units(self) -> dict[str, int]:
        """For each hidden layer whose units it may reset, their number."""
        return dict(self._learner.units)

    @property
    def left_alone(self) -> dict[str, str]:
        """For each of the other hidden layers, why its units cannot be reset safely."""
        return dict(self._learner.wiring.left_alone)

    @property
    def resets(self) -> dict[str, int]:
        """For each layer of `units`, how many it has reset."""
        return dict(self._learner.resets)

    def __repr__(self) -> str:
        lines = [f"{self.remedy!r}, {'attached' if self._handles else 'removed'} after {self.steps:,} steps"]
        lines += [f"  {name}: {count:,} units, {self.resets[name]:,} resets" for name, count in self.units.items()]
        return "\n".join(lines + [f"  {name}: left alone, as {reason}" for name, reason in self.left_alone.items()])

    def end_task(self) -> None:
        """Say that a task has ended, which is when some remedies act."""
        if not self._handles:
            raise RuntimeError("this remedy has been removed")
        with torch.no_grad():
            self._treatment.end_task()
        self._watch()

    def remove(self) -> None:
        """Take its hooks off the model and the optimiser. The weights stay as they are."""
        while self._handles:
            self._handles.pop().remove()
        self._learner.uninstall()

    def __reduce__(self) -> tuple[Any, ...]:
        """A model may hold this as an attribute. In its copies, which have no remedy, the attribute is None."""
        return type(None), ()

    def __enter__(self) -> "Attached":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that it needs to go on exactly as it would have. Save it with the model and the optimiser."""
        learner, treatment = self._learner, self._treatment
        progress = {
            "state": treatment.state,
            "counts": [learner.steps, learner.tasks, treatment.last_call, treatment.due],
            "random": learner.random.bit_generator.state,
            "resets": learner.resets,
            "first_scales": learner.first_scales,
            "statistics": {name: each.steps for name, each in learner.watchers.items()},
        }
        return self._description() | packed(progress)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from the `saved` result of `state_dict`, for the same remedy on a model of the same shape."""
        if not isinstance(saved, Mapping) or "remedy" not in saved:
            raise ValueError("this is no state of a remedy: pass what attached.state_dict() gave")
        for key, own in self._description().items():
            if saved.get(key) != own:
                shown = f": {saved.get(key)}, not {own}" if key not in ("weights", "units") else ""
                raise ValueError(f"the saved state differs from this remedy in its {key}{shown}")
        learner, treatment = self._learner, self._treatment
        device = next(iter(learner.weights.values())).device
        treatment.state = unpacked(saved["state"], device, treatment.state)
        learner.steps, learner.tasks, treatment.last_call, treatment.due = saved["counts"]
        learner.random.bit_generator.state, learner.resets = saved["random"], dict(saved["resets"])
        learner.first_scales = dict(saved["first_scales"])
        for name, watcher in learner.watchers.items():
            watcher.steps, watcher.current = unpacked(saved["statistics"][name], device), None
        with torch.no_grad():
            self._rule = self.remedy.step_rule(learner, treatment.state)
        self._watch()

    def _description(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "remedy": type(self.remedy).__name__,
            "settings": self.remedy.model_dump(),
            "weights": {name: list(each.shape) for name, each in self._learner.weights.items()},
            "units": self.units,
        }

    @property
    def _is_live(self) -> bool:
        """A measurement's rollouts copy the optimiser's hooks, and so this object, but not the model's hooks."""
        return bool(self._handles) and id(self) == self._identity

    def _watch(self) -> None:
        if self._learner.watchers and self._is_live:
            self._learner.watch(not self._treatment.unwatched_steps, self.steps + 1 >= self._treatment.due)

    def _before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # An optimiser that calls its parent class's step runs the hooks twice.
        if self._in_step:
            return None
        # A GradScaler leaves it to a fused optimiser to skip a step whose gradients overflowed.
        self._in_step = not getattr(optimizer, "found_inf", False)
        if not (self._in_step and (self._reads_gradients or self._rule.decay)):
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if closure is None:
            return self._use_gradients(optimizer, first=True)
        wrapped = self._around(closure, optimizer)
        return ((args[0], wrapped, *args[2:]), kwargs) if len(args) > 1 else (args, kwargs | {"closure": wrapped})

    def _around(self, closure: Callable[[], Any], optimizer: Any) -> Callable[[], Any]:
        calls = 0

        def wrapped() -> Any:
            nonlocal calls
            self._in_step, calls = False, calls + 1
            loss = closure()
            self._in_step = True
            self._use_gradients(optimizer, first=calls == 1)
            return loss

        return wrapped

    @torch.no_grad()
    def _use_gradients(self, optimizer: Any, *, first: bool) -> None:
        if self._reads_gradients and (scale := getattr(optimizer, "grad_scale", None)) is not None:
            for parameter in (each for group in optimizer.param_groups for each in group["params"]):
                if parameter.grad is not None:
                    parameter.grad /= scale.to(parameter.device)
            optimizer.grad_scale = None
        step_rules.add_pull(self._rule, self._learner)
        self.remedy.before_step(self._learner, self._treatment.state)
        if first:
            step_rules.decay(self._rule, self._learner)

    def _after_step(self, *_: Any) -> None:
        if not self._in_step:
            return
        self._in_step, learner = False, self._learner
        if self._rule.bounds:
            step_rules.clamp(self._rule, learner)
        for watcher in learner.watchers.values():
            watcher.end_step()
        if learner.steps + 1 < self._treatment.due:
            self._treatment.advance(1)
        else:
            if not self._has_seen:
                self._check_seen()
            with torch.no_grad():
                self._treatment.advance(1)
        self._watch()

    def _check_seen(self) -> None:
        self._has_seen = True
        if self._is_live and not any(each.steps for each in self._learner.watchers.values()):
            warnings.warn(
                f"{type(self.remedy).__name__} has seen no backward pass through the hidden units, so it resets none. "
                "Call the model as model(inputs), and outside torch.func's transforms",
                stacklevel=5,
            )


def _plain_model(model: nn.Module, remedy: Remedy) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    while (inner := internals.wrapped(model)) is not None:
        spread = isinstance(model, nn.parallel.DistributedDataParallel) and model.process_group.size() > 1
        if remedy.reads and spread:
            raise ValueError("units cannot be reset under DistributedDataParallel: each process would choose others")
        model = inner
    if remedy.reads and any(isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
        raise TypeError("hooks cannot see the units of TorchScript: attach to the model before it is scripted")
    return model


def _plain_optimizer(optimizer: Any) -> optim.Optimizer:
    inner = unwrapped(optimizer)
    if not isinstance(inner, optim.Optimizer):
        raise TypeError(f"optimizer must be the torch optimiser that trains the model, got {optimizer!r}")
    return inner
