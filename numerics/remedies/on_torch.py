"""A remedy on a torch model: attached to its optimiser's steps, or applied once to a snapshot of its tensors."""

import math
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn, optim

from ..arguments import whole_number
from ..problem.initialisation import Initialiser
from ..problem.model import private_copy
from ..problem.tensors import map_tensors
from ..torch_compat import interruptible, unwrapped_model, unwrapped_optimizer
from ..units.resetting import Index, clear_state, reset_units
from ..units.trace import Graph, head_weights, hidden_layers, trace
from ..units.wiring import Wiring, find_wiring
from .remedy import Arrays, LayerStatistics, Remedy, Statistic, Treatment, Units, WeightRole
from .watching import Watcher, gather_statistics

_FORMAT = 1
_ARRAY = "numpy array"
"""In a saved state, the key under which a tensor stands for an array."""


class Attached:
    """What `Remedy.attach` returns. In a `with` statement, it is removed at the end."""

    @interruptible
    def __init__(self, remedy: Remedy, model: nn.Module, optimizer: optim.Optimizer, inputs: Any, seed: int) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
        if not isinstance(optimizer := unwrapped_optimizer(optimizer), optim.Optimizer):
            raise TypeError(f"optimizer must be the torch optimiser that trains the model, got {optimizer!r}")
        self.remedy, self._is_attached = remedy, True
        self._learner = _TorchLearner(unwrapped_model(model), optimizer, inputs, whole_number("seed", seed, least=0))
        with ExitStack() as hooks, torch.no_grad():
            if remedy.reads:
                _refuse_hidden_units(model)
                self._learner.watch_units(remedy.reads, hooks)
            self._treatment = _TorchTreatment(remedy, self._learner)
            hooks.enter_context(optimizer.register_step_pre_hook(self._treatment.before_step))
            hooks.enter_context(optimizer.register_step_post_hook(self._treatment.after_step))
            self._hooks = hooks.pop_all()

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
        lines += [f"  {name}: {count:,} units, {self.resets[name]:,} resets" for name, count in self.units.items()]
        return "\n".join(lines + [f"  {name}: left alone, as {reason}" for name, reason in self.left_alone.items()])

    def end_task(self) -> None:
        """Say that a task has ended, which is when some remedies act."""
        if not self._is_attached:
            raise RuntimeError("this remedy has been removed")
        with torch.no_grad():
            self._treatment.end_task()
        self._treatment.prepare()

    def remove(self) -> None:
        """Take its hooks off the model and the optimiser. The weights stay as they are."""
        self._is_attached = False
        self._hooks.close()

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
        return self._description() | _packed(progress)

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Go on from the `saved` result of `state_dict`, for the same remedy on a model of the same shape."""
        if not isinstance(saved, Mapping) or "remedy" not in saved:
            raise ValueError("this is no state of a remedy: pass what attached.state_dict() gave")
        for key, own in self._description().items():
            if saved.get(key) != own:
                shown = "" if key in ("weights", "units") else f": {saved.get(key)}, not {own}"
                raise ValueError(f"the saved state differs from this remedy in its {key}{shown}")
        learner, treatment = self._learner, self._treatment
        device = next(iter(learner.weights.values())).device
        treatment.state = _unpacked(saved["state"], device, treatment.state)
        learner.steps, learner.tasks, treatment.last_call, treatment.due = saved["counts"]
        learner.random.bit_generator.state = saved["random"]
        learner.resets, learner.first_scales = dict(saved["resets"]), dict(saved["first_scales"])
        for name, watcher in learner.watchers.items():
            watcher.steps, watcher.current = _unpacked(saved["statistics"][name], device), []
        with torch.no_grad():
            treatment.rule = self.remedy.step_rule(learner, treatment.state)
        treatment.prepare()

    def _description(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "remedy": type(self.remedy).__name__,
            "settings": self.remedy.model_dump(),
            "weights": {name: list(each.shape) for name, each in self._learner.weights.items()},
            "units": self.units,
        }


def _refuse_hidden_units(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.parallel.DistributedDataParallel) and module.process_group.size() > 1:
            raise ValueError("units cannot be reset under DistributedDataParallel: each process would choose others")
        if isinstance(module, torch.jit.ScriptModule):
            raise TypeError("hooks cannot see the units of TorchScript: attach to the model before it is scripted")


def _packed(value: Any) -> Any:
    """A copy as plain data, which `torch.load` reads with `weights_only=True`."""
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


class _TorchTreatment(Treatment):
    """Its methods are the optimiser's hooks."""

    def __init__(self, remedy: Remedy, learner: "_TorchLearner") -> None:
        super().__init__(remedy, learner)
        self._reads_gradients = self.rule.pull or remedy.overrides("before_step")
        if self._reads_gradients and learner.optimizer.defaults.get("line_search_fn"):
            raise ValueError(f"a line search cannot follow {type(remedy).__name__}: use line_search_fn=None")
        # A measurement's rollouts copy the optimiser's hooks, and so this object. A copy sees no units, and is silent.
        self._in_step, self._may_warn = False, remedy.reads and id(self)
        self.prepare()

    def prepare(self) -> None:
        """Tell the watchers what is needed of the next step."""
        watching, is_last = not self.unwatched_steps, self.steps_left <= 1
        for watcher in self.learner.watchers.values():
            watcher.watching, watcher.keeps_inputs, watcher.inputs = watching, is_last, {}

    def before_step(self, optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # An optimiser that calls its parent class's step runs the hooks twice.
        if self._in_step:
            return None
        # A GradScaler leaves it to a fused optimiser to skip a step whose gradients overflowed.
        self._in_step = not getattr(optimizer, "found_inf", False)
        if not (self._in_step and (self._reads_gradients or self.rule.decay)):
            return None
        closure, decay = kwargs.get("closure", (*args, None)[1]), self.rule.decay
        if closure is None:
            return self._use_gradients(optimizer, decay)

        def followed() -> Any:
            nonlocal decay
            self._in_step = False  # In case the closure fails.
            loss = closure()
            self._in_step = True
            self._use_gradients(optimizer, decay)
            decay = 0  # L-BFGS takes several gradients in one step.
            return loss

        return ((args[0], followed, *args[2:]), kwargs) if args[1:] else (args, kwargs | {"closure": followed})

    @torch.no_grad()
    def _use_gradients(self, optimizer: Any, decay: float) -> None:
        learner, rule = self.learner, self.rule
        # A GradScaler also leaves the unscaling to a fused optimiser, but a penalty needs the true gradients.
        if self._reads_gradients and (scale := getattr(optimizer, "grad_scale", None)) is not None:
            for parameter in (each for group in optimizer.param_groups for each in group["params"]):
                if parameter.grad is not None:
                    parameter.grad /= scale.to(parameter.device)
            optimizer.grad_scale = None
        for name, target in rule.targets.items() if rule.pull else ():
            learner.add_to_gradient(name, (learner.weights[name] - target).mul_(rule.pull))
        self.remedy.before_step(learner, self.state)
        for name, weight in learner.weights.items() if decay else ():
            if weight.grad is not None:  # As in AdamW.
                weight.mul_(1 - decay * learner.step_size(name))

    @torch.no_grad()
    def after_step(self, *_: Any) -> None:
        if not self._in_step:
            return
        self._in_step, watchers = False, self.learner.watchers.values()
        for name, bound in self.rule.bounds.items():
            self.learner.weights[name].clamp_(-bound, bound)
        for watcher in watchers:
            watcher.end_step()
        if self._may_warn == id(self) and self.steps_left <= 1:
            self._may_warn = 0
            if not any(each.steps for each in watchers):
                warnings.warn(
                    f"{type(self.remedy).__name__} has seen no backward pass through the hidden units, so it resets "
                    "none. Call the model as model(inputs), and outside torch.func's transforms",
                    stacklevel=4,
                )
        self.advance(1)
        self.prepare()


class _TorchLearner:
    """Any torch model and optimiser as a `GradientLearner`."""

    batch_size: int | None = None

    def __init__(self, model: nn.Module, optimizer: optim.Optimizer, inputs: Any, seed: int) -> None:
        self.model, self.optimizer, self._inputs = model, optimizer, inputs
        self.steps, self.tasks, self.random = 0, 0, np.random.default_rng(seed)
        places = {each: place for place, group in enumerate(optimizer.param_groups) for each in group["params"]}
        self._parameters = dict(model.named_parameters())
        self.weights = {name: each for name, each in self._parameters.items() if each.requires_grad and each in places}
        if not self.weights:
            raise ValueError("the optimiser trains none of this model's parameters")
        self._groups = {name: places[each] for name, each in self.weights.items()}
        self.roles, self._modules = {}, dict(model.named_modules())
        self.first_scales: dict[str, list[float]] = {}
        """Each weight's spread and mean, for drawing one that no module's initialiser sets, such as a class token."""
        for name, weight in self.weights.items():
            if nn.parameter.is_lazy(weight):
                raise ValueError(f"{name} is not initialised yet: run the model on one batch first")
            path, _, own = name.rpartition(".")
            self.roles[name] = _role(self._modules[path], own, weight)
            scales = torch.std_mean(weight.detach(), correction=0) if weight.numel() else (0, 0)
            self.first_scales[name] = list(map(float, scales))
        self.wiring = Wiring({}, {})
        self.units: dict[str, int] = {}
        self.resets: dict[str, int] = {}
        self.watchers: dict[str, Watcher] = {}

    def watch_units(self, reads: Collection[Statistic], hooks: ExitStack) -> None:
        """Find the units that can be reset, and hook the model for their statistics."""
        with self._traced("the hidden units") as (graph, copy):
            self.wiring, hidden = find_wiring(graph, copy, self.weights), hidden_layers(graph)
        for name, layer in self.wiring.layers.items():
            self.units[name], self.resets[name] = layer.units, 0
            self.watchers[name] = Watcher(layer, hidden[name].calls[0], reads, self.weights)
            self.watchers[name].install(self.model, graph, hidden[name].calls, hooks)
        if not self.units:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.wiring.left_alone.items())
            raise ValueError(f"no hidden unit of this model can be reset safely{reasons or ': it has no hidden layer'}")

    @contextmanager
    def _traced(self, wanted: str) -> Iterator[tuple[Graph, nn.Module]]:
        """The graph of one pass through a private copy of the model, and that copy."""
        inputs = self._inputs
        if inputs is None:
            raise TypeError(f"this remedy needs a batch of inputs to find {wanted}: pass one to attach()")

        def forward() -> Any:
            with copy.following_aliases():
                outputs = run(copy.module)
            # A Hugging Face model also returns its caches, which are no heads.
            return getattr(outputs, "logits", outputs) if isinstance(outputs, dict) else outputs

        with private_copy(self.model) as copy:
            if callable(inputs) and not hasattr(inputs, "keys"):
                run = copy.follow(inputs)
            else:
                inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
                inputs = inputs if isinstance(inputs, Tensor | tuple | list | dict) else (inputs,)
                run = copy.caller(map_tensors(lambda each: each.detach().to(copy.device), inputs), copy.dtype)
            try:
                graph = trace(copy.module, forward)
            except (RuntimeError, TypeError, IndexError) as error:
                raise ValueError(f"the model failed on attach's inputs, which take no labels: {error}") from error
            yield graph, copy.module

    @cached_property
    def head(self) -> list[str]:
        with self._traced("the head") as (graph, _):
            names = [name for name in head_weights(graph) if name in self.weights]
        if not any(self.weights[name].ndim > 1 for name in names):
            raise ValueError("the model has no head of its own: its last weights are frozen, or tied to earlier ones")
        return names

    @property
    def gradients(self) -> Arrays:
        return {name: each.grad.to_dense() for name, each in self.weights.items() if each.grad is not None}

    def add_to_gradient(self, name: str, addition: Tensor) -> None:
        if (gradient := self.weights[name].grad) is not None:
            gradient += addition.to_sparse(gradient.sparse_dim()) if gradient.is_sparse else addition

    def step_size(self, name: str) -> float:
        return float(self.optimizer.param_groups[self._groups[name]]["lr"])

    def noise(self, like: Tensor) -> Tensor:
        return like.new_empty(like.shape).normal_(generator=torch.Generator(like.device).manual_seed(self._seed()))

    def _seed(self) -> int:
        return int(self.random.integers(2**62))

    def copy_weights(self, names: Collection[str]) -> dict[str, Any]:
        return {name: self.weights[name].detach().clone() for name in names}

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        def alike(name: str) -> Tensor:
            spread, mean = self.first_scales[name]
            return self.noise(self.weights[name]) * spread + mean

        with private_copy(self.model) as copy:
            fresh = Initialiser(copy, names)(self._seed(), alike)
        return {name: fresh[name].to(self.weights[name]) for name in names}

    def statistics(self) -> dict[str, LayerStatistics]:
        return gather_statistics(self.watchers)

    def forget_statistics(self) -> None:
        for watcher in self.watchers.values():
            watcher.steps = []

    def reset_units(self, units: Units, means: Mapping[str, NDArray[Any]] | None = None) -> None:
        if not (units := {name: chosen for name, chosen in units.items() if len(chosen)}):
            return
        tensors = self._parameters | dict(self.model.named_buffers())
        in_eval_mode = [name for name, module in self._modules.items() if not module.training]
        inputs: dict[str, list[Tensor]] = {}
        for name, chosen in units.items():
            self.resets[name] += len(chosen)
            inputs |= self.watchers[name].inputs
        for name, index in reset_units(self.wiring, tensors, units, self.random, means, inputs, in_eval_mode):
            clear_state(self.optimizer, tensors[name], index)

    def reset_optimizer(self, names: Collection[str]) -> None:
        for name in names:
            clear_state(self.optimizer, self.weights[name])


def _role(module: nn.Module, name: str, parameter: Tensor) -> WeightRole:
    """The role of a parameter that this module holds under this name."""
    kinds = {getattr(module, "original_name", ""), *(each.__name__ for each in type(module).__mro__)}
    if any(each.endswith(("Norm", "Norm1d", "Norm2d", "Norm3d")) for each in kinds):
        return WeightRole("offset" if name in ("bias", "beta") else "gain")
    # Class tokens and positions have a first axis of length 1.
    is_token = parameter.ndim > 2 and len(parameter) == 1 and name != "weight"
    weight = dict(module.named_parameters(recurse=False)).get(name.replace("bias", "weight"))
    if is_token or weight is None or weight.ndim < 2 or kinds & {"Embedding", "EmbeddingBag", "ParametrizationList"}:
        return WeightRole("other")
    # Hugging Face's Conv1D is a linear layer with a transposed weight.
    fan_in = len(weight) if "Conv1D" in kinds else math.prod(weight.shape[1:])
    return WeightRole("matrix" if weight is parameter else "bias", fan_in)


@dataclass
class Snapshot:
    """Copies of a model's tensors as a learner, to which a remedy is applied once."""

    tensors: Mapping[str, Tensor]
    """The parameters and buffers, which are changed in place."""
    trained: Collection[str]
    random: np.random.Generator
    fresh: Any
    """The weights of a new initialisation, if the remedy needs them."""
    head: Collection[str]
    wiring: Wiring
    sizes: Mapping[str, NDArray[Any]]
    """For each layer of the wiring, the mean or the sum of each unit's |h|."""
    _cleared: list[tuple[str, Index]] = field(default_factory=list)

    @torch.no_grad()
    def apply(self: Any, remedy: Remedy) -> dict[str, Tensor]:
        """Let the remedy act as between tasks, or as after a step if it resets units.

        Returns, for some weights, a mask of the entries to pass to `clear_state`.
        """
        self.weights = {name: self.tensors[name] for name in self.trained}
        (remedy.after_step if remedy.reads else remedy.between_tasks)(self, remedy.start(self))
        masks: dict[str, Tensor] = {}
        for name, index in self._cleared:
            if name in self.weights:
                masks.setdefault(name, torch.zeros_like(self.weights[name], dtype=torch.bool))[index] = True
        return masks

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        return self.fresh

    def statistics(self) -> dict[str, LayerStatistics]:
        return {name: {"size": sizes[None], "examples": np.ones(1)} for name, sizes in self.sizes.items()}

    def reset_units(self, units: Units) -> None:
        self._cleared += reset_units(self.wiring, self.tensors, units, self.random)

    def reset_optimizer(self, names: Collection[str]) -> None:
        self._cleared += [(name, ...) for name in names]
