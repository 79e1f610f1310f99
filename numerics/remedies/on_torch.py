"""A remedy that is attached to the steps of a torch optimiser.

Its saved state is plain data, which `torch.load` reads with `weights_only=True`. A numpy array is stored as a tensor in
a dict with the one key "numpy array". Format 2 has the keys of `Attached._description` and of
`_TorchTreatment.progress`. Format 1 is that of release 0.2.0.
"""

import math
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from ..arguments import whole_number
from ..problem.tensors import flattened, map_tensors
from ..torch_compat import interruptible, step_hooks, unwrapped_model, unwrapped_optimizer
from .remedy import Remedy, Treatment
from .replicas import Replicas
from .support import require_plain_steps, require_precision, require_visible_decay
from .torch_learner import TorchLearner
from .watching import pool

_FORMAT = 2
_ARRAY = "numpy array"
_IDLE = "it has never acted: it found nothing to change, saw no backward pass, or waits for more steps or end_task()"


class Attached:
    """What `Remedy.attach` returns. In a `with` statement, it is removed at the end."""

    @interruptible
    def __init__(
        self, remedy: Remedy, model: nn.Module, optimizer: optim.Optimizer, inputs: Any, seed: int, fresh: Any
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
        if not isinstance(optimizer := unwrapped_optimizer(optimizer), optim.Optimizer):
            raise TypeError(f"optimizer must be the torch optimiser that trains the model, got {optimizer!r}")
        if fresh is not None and (isinstance(fresh, nn.Module) or not callable(fresh)):
            raise TypeError(f"fresh must be a function that builds a new model, got a {type(fresh).__name__}")
        require_plain_steps(optimizer)
        self.remedy, self._is_attached = remedy, True
        seed = whole_number("seed", seed, least=0)
        learner = self._learner = TorchLearner(unwrapped_model(model), optimizer, inputs, fresh, seed)
        with ExitStack() as hooks, torch.no_grad():
            hooks.enter_context(learner.hooks)
            learner.look(remedy.reads)
            if model is not learner.model:
                learner.replicas.install(model, hooks)
            treatment = self._treatment = _TorchTreatment(remedy, learner)
            require_visible_decay(optimizer, treatment.rule.decay)
            hooks.enter_context(optimizer.register_step_pre_hook(treatment.before_step))
            hooks.enter_context(optimizer.register_step_post_hook(treatment.after_step))
            self._hooks, learner.is_attaching = hooks.pop_all(), False

    @property
    def steps(self) -> int:
        """The optimiser's steps since it was attached."""
        return self._learner.steps

    @property
    def units(self) -> dict[str, int]:
        """For each hidden layer whose units it may reset, their number."""
        return self._learner.units.copy()

    @property
    def left_alone(self) -> dict[str, str]:
        """For each of the other hidden layers, why its units cannot be reset safely."""
        return self._learner.wiring.left_alone.copy()

    @property
    def resets(self) -> dict[str, int]:
        """For each layer of `units`, how many it has reset."""
        return self._learner.resets.copy()

    def __repr__(self) -> str:
        lines = [f"{self.remedy!r}, {'attached' if self._is_attached else 'removed'} after {self.steps:,} steps"]
        lines += [f"  {_IDLE}"] * self._treatment.is_idle
        lines += [f"  {name}: {units:,} units, {self.resets[name]:,} resets" for name, units in self.units.items()]
        return "\n".join(lines + [f"  {name}: left alone, as {reason}" for name, reason in self.left_alone.items()])

    def end_task(self) -> None:
        """Say that a task has ended, which is when some remedies act. Every replica of the model must do so."""
        if not self._is_attached:
            raise RuntimeError("this remedy has been removed")
        self._treatment.end_task()

    def mirror(self, source: nn.Module, target: nn.Module) -> None:
        """From now on, copy whatever is reset in `source`, the model or a part of it, to its `target` network."""
        ours, theirs = (unwrapped_model(each).state_dict(keep_vars=True) for each in (source, target))
        if {name: each.shape for name, each in ours.items()} != {name: each.shape for name, each in theirs.items()}:
            raise ValueError("the target must have the same parameters and buffers as the source")
        self._learner.mirrors |= {each: theirs[name] for name, each in ours.items()}

    def remove(self) -> None:
        """Take its hooks off the model and the optimiser, and warn if it has never acted. The weights stay."""
        was_attached, self._is_attached = self._is_attached, False
        self._hooks.close()
        if was_attached and self._treatment.is_idle:
            warnings.warn(f"{self.remedy!r} is removed after {self.steps:,} steps, and {_IDLE}", stacklevel=2)

    def __reduce__(self) -> tuple[Any, ...]:
        """A model may hold this as an attribute. In its copies, which have no remedy, the attribute is None."""
        return type(None), ()

    def __enter__(self) -> "Attached":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._is_attached &= error is None  # After an error, a warning would only distract.
        self.remove()

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that it needs to go on exactly as it would have. Save it with the model and the optimiser."""
        # Under DistributedDataParallel one process may save alone, but the replicas must all look at the same time.
        if self._is_attached and not self._learner.replicas.group:
            self._treatment.look_again()
        return self._description() | self._treatment.progress()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from the `saved` result of `state_dict`, for the same remedy on a model of the same shape."""
        if not isinstance(saved, Mapping) or "remedy" not in saved:
            raise ValueError("this is no state of a remedy: pass what attached.state_dict() gave")
        if saved.get("format") == 1:
            saved = _from_format_1(saved, self.remedy)
        if self._is_attached:
            self._treatment.look_again()
        for key, own in self._description().items():
            if saved.get(key) != own:
                shown = "" if key == "weights" else f": {saved.get(key)}, not {own}"
                raise ValueError(f"the saved state differs from this remedy in its {key}{shown}")
        self._treatment.restore(saved)
        self._learner.replicas.group = None
        self._treatment.prepare()

    def _description(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "remedy": type(self.remedy).__name__,
            "settings": self.remedy.model_dump(),
            "weights": {name: list(each.shape) for name, each in self._learner.weights.items()},
        }


@contextmanager
def acting(optimizer: Any, *, afresh: bool, seed: int) -> Iterator[None]:
    """Within this block, the remedies on a measurement's copy of an optimiser watch and reset its copy of the model.

    `afresh` starts them as if they had just been attached to the weights that are now in use.
    """
    with ExitStack() as hooks:
        for hook in step_hooks(optimizer):
            if isinstance(treatment := getattr(hook, "__self__", None), _TorchTreatment):
                treatment.adopt(optimizer, hooks.enter_context(ExitStack()), afresh, seed)
        yield


def _from_format_1(saved: Mapping[str, Any], remedy: Remedy) -> dict[str, Any]:
    """That had fewer settings, and kept each step's statistics in parts, of which the first two were numbers."""
    statistics = {
        name: [flattened([torch.tensor(step[:2], device="cpu"), map_tensors(Tensor.cpu, step)]) for step in steps]
        for name, steps in saved["statistics"].items()
    }
    settings = type(remedy).model_construct(**saved["settings"]).model_dump()
    return {**saved, "format": _FORMAT, "settings": settings, "statistics": statistics, "has_acted": True}


def _packed(value: Any) -> Any:
    """A copy as plain data."""
    if isinstance(value, dict):
        return {key: _packed(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_packed, value))
    if isinstance(value, np.ndarray):
        return {_ARRAY: torch.from_numpy(value.copy())}
    if isinstance(value, np.generic):
        return value.item()
    return value.detach().clone() if isinstance(value, Tensor) else value


def _unpacked(value: Any, device: torch.device, like: Any = None) -> Any:
    """The inverse of `_packed`. A tensor goes to the device of its counterpart in `like`, if it has one."""
    if isinstance(value, dict) and _ARRAY in value:
        return value[_ARRAY].cpu().numpy().copy()
    if isinstance(value, dict):
        return {key: _unpacked(each, device, isinstance(like, dict) and like.get(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_unpacked(each, device) for each in value)
    return value.to(getattr(like, "device", device), copy=True) if isinstance(value, Tensor) else value


def _merged(old: Any, new: Any, replaced: Collection[str] = ()) -> Any:
    """The `old` state of a remedy, with the `new` one's entries for the names that it lacks or that were `replaced`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return old
    kept = old.keys() - replaced
    return old | {key: _merged(old[key], each, replaced) if key in kept else each for key, each in new.items()}


class _TorchTreatment(Treatment):
    """`before_step` and `after_step` are the optimiser's hooks."""

    def __init__(self, remedy: Remedy, learner: TorchLearner) -> None:
        super().__init__(remedy, learner)
        self._reads_gradients = self.rule.pull or remedy.overrides("before_step")
        if self._reads_gradients and learner.optimizer.defaults.get("line_search_fn"):
            raise ValueError(f"a line search cannot follow {type(remedy).__name__}: use line_search_fn=None")
        self._in_step, self._address = False, hex(id(self))
        """A measurement copies the optimiser's hooks, and so this object. A copy, which lies elsewhere, only changes
        the weights: it neither hooks a model nor sends to other processes, unless it is adopted."""
        self._check_precision()
        self.prepare()

    @property
    def is_idle(self) -> bool:
        """Whether it is known never to have changed a weight or a gradient."""
        kind, learner = type(self.remedy), self.learner
        # A user's remedy may write through `.data`, which torch does not count.
        is_users = not (kind.__module__.startswith("trainability.") or self.remedy.reads)
        return not (learner.has_acted or kind is Remedy or (is_users and (self.last_call or learner.tasks)))

    def _check_precision(self) -> None:
        if self._reads_gradients or self.rule.decay or (self.due < math.inf and not self.remedy.reads):
            require_precision(self.learner.weights, type(self.remedy).__name__)

    def look_again(self) -> None:
        """Follow any weights that have been frozen, thawed, replaced or added."""
        if self.learner.outline() != self.learner.last_outline:
            self._look()

    @torch.no_grad()
    def _look(self) -> None:
        learner = self.learner
        replaced = learner.look(self.remedy.reads)
        self.state = _merged(self.state, self.remedy.start(learner) or {}, replaced)
        self.rule = self.remedy.step_rule(learner, self.state)
        self._check_precision()
        self.prepare(clears=False)

    @torch.no_grad()
    def adopt(self, optimizer: optim.Optimizer, hooks: ExitStack, afresh: bool, seed: int) -> None:
        """Make this copy the remedy of a copy of the optimiser, until the `hooks` are closed."""
        learner = self.learner
        learner.optimizer, learner.hooks, learner.replicas = optimizer, hooks, Replicas(private=True)
        learner.random, learner.forms = np.random.default_rng(seed), {}  # Its weights stand for the model's.
        if afresh:
            learner.restart(seed)
        self._look()
        if afresh:
            _TorchTreatment.__init__(self, self.remedy, learner)
        self._in_step, self._address = False, hex(id(self))
        self.prepare()

    def progress(self) -> dict[str, Any]:
        learner = self.learner
        progress = {
            "state": self.state,
            "counts": [learner.steps, learner.tasks, self.last_call, self.due],
            "random": learner.random.bit_generator.state,
            "resets": learner.resets,
            "first_scales": learner.first_scales,
            "statistics": {name: each.steps for name, each in learner.watchers.items()},
            "has_acted": learner.has_acted,
        }
        return _packed(progress)

    @torch.no_grad()
    def restore(self, progress: Mapping[str, Any]) -> None:
        learner = self.learner
        device = next(learner.model.parameters()).device
        # Version 0.2.0 did not see the layers that run only in train mode.
        unseen = {name: self.state[name] for name in learner.units if name in self.state}
        self.state = unseen | _unpacked(progress["state"], device, self.state)
        learner.steps, learner.tasks, self.last_call, self.due = progress["counts"]
        learner.random.bit_generator.state, learner.has_acted = progress["random"], progress["has_acted"]
        learner.resets |= progress["resets"]
        learner.first_scales |= progress["first_scales"]
        for name, watcher in learner.watchers.items():
            watcher.steps = [each.to(watcher.current) for each in progress["statistics"].get(name, [])]
        self.rule = self.remedy.step_rule(learner, self.state)

    def prepare(self, clears: bool = True) -> None:
        """Tell the watchers what is needed of the next step, and make them forget any passes since the last."""
        watching, is_last = not self.unwatched_steps, self.steps_left <= 1
        for watcher in self.learner.watchers.values():
            watcher.watching, watcher.keeps_inputs = watching, is_last
            if clears:
                watcher.forget_passes()

    def end_task(self) -> None:
        self.look_again()
        self.learner.let_act(super().end_task)
        self.prepare(clears=False)

    def before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # An optimiser that calls its parent class's step runs the hooks twice.
        # And a GradScaler leaves it to a fused optimiser to skip a step whose gradients overflowed.
        if self._in_step or getattr(optimizer, "found_inf", False):
            return None
        if self._address == hex(id(self)):
            self.look_again()
        else:
            self.learner.replicas = Replicas()
        closure, calls = kwargs.get("closure", (*args, None)[1]), count()
        if closure is None:
            return self._gradients_are_ready(is_first=True)

        def followed() -> Any:
            self._in_step = False  # In case the closure fails.
            loss = closure()
            self._gradients_are_ready(is_first=not next(calls))  # L-BFGS takes several gradients in one step.
            return loss

        self._in_step = True
        return args[:1], kwargs | {"closure": followed}

    def _gradients_are_ready(self, is_first: bool) -> None:
        if is_first and self.learner.replicas.begin_step(resets_units=bool(self.learner.units)):
            self._agree()
        self._in_step = True
        if self._reads_gradients or self.rule.decay:
            self.learner.has_acted = True
            self.learner.let_act(self._use_gradients, self.rule.decay * is_first)

    def _use_gradients(self, decay: float) -> None:
        learner, rule, optimizer = self.learner, self.rule, self.learner.optimizer
        # A GradScaler also leaves the unscaling to a fused optimiser, but a penalty needs the true gradients.
        if self._reads_gradients and (scale := getattr(optimizer, "grad_scale", None)) is not None:
            for parameter in learner.places:
                if parameter.grad is not None:
                    parameter.grad /= scale.to(parameter.device)
            optimizer.grad_scale = None
        for name, weight in learner.weights.items() if rule.pull else ():
            if name in rule.targets:
                learner.add_to_gradient(name, (weight - rule.targets[name]).mul_(rule.pull))
        self.remedy.before_step(learner, self.state)
        for name, weight in learner.weights.items() if decay else ():
            if weight.grad is not None:  # As in AdamW.
                weight.mul_(1 - decay * learner.step_size(name))

    def _clamp(self) -> None:
        for name, weight in self.learner.weights.items():
            if (bound := self.rule.bounds.get(name)) is not None:
                weight.clamp_(-bound, bound)

    @torch.no_grad()
    def _agree(self) -> None:
        """Give each replica the first one's state. Theirs differ if they were attached before they were wrapped."""
        learner = self.learner
        self.restore(learner.replicas.first(map_tensors(Tensor.cpu, self.progress())))
        vars(learner).pop("scale_free", None)
        for weight in learner.weights.values() if learner.has_acted else ():  # They may have acted apart already.
            learner.replicas.copy_first(weight)

    def after_step(self, *_: Any) -> None:
        if not self._in_step:
            return
        learner, self._in_step = self.learner, False
        watchers = learner.watchers.values()
        if self.rule.bounds:
            learner.let_act(self._clamp)
        if learner.replicas.group and watchers and not self.unwatched_steps:
            pool(watchers, learner.replicas)
        for watcher in watchers:
            watcher.end_step()
        learner.let_act(self.advance, 1) if self.steps_left <= 1 else self.advance(1)
        self.prepare()
