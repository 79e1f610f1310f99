"""A torch model and its optimiser as a remedy sees them."""

import math
import re
from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn, optim

from ..generators import seeded
from ..problem.copying import Copier
from ..problem.model import private_copy
from ..problem.tensors import flattened, gradient, map_tensors
from ..torch_compat import Observer, gradient_hooks, is_batch_norm, part_tables, unwrapped_model, writes_to
from ..units.resetting import Index, clear_state, reset_units
from ..units.trace import Graph, head_weights, hidden_layers, trace
from ..units.wiring import Wiring, find_wiring
from .remedy import Arrays, LayerStatistics, Statistic, Units, WeightRole
from .replicas import Replicas, has_peers
from .support import class_names, require_whole_weights
from .watching import Watcher, gather_statistics, untraced

_PROBES, _MOST_RADIAL_SLOPE = 6, 0.05
"""Random functions of the outputs, and how much of their slope may lie along a matrix whose scale does not matter.
A normalisation's ε leaves a little."""


class TorchLearner:
    """Any torch model and optimiser as a `GradientLearner`. What it knows of them is as of its last `look`."""

    batch_size: int | None = None
    weights: dict[str, Any]
    _fixed: dict[str, Index]
    """The entries that never get a gradient: an embedding's padding row, and whatever a hook masks."""

    def __init__(self, model: nn.Module, optimizer: optim.Optimizer, inputs: Any, fresh: Any, seed: int) -> None:
        self.model, self.optimizer, self._inputs, self._fresh = model, optimizer, inputs, fresh
        self.hooks, self.replicas = ExitStack(), Replicas()
        self.mirrors: dict[Tensor, Tensor] = {}
        """For some of the model's tensors, the same one in a target network."""
        self.is_attaching = True
        """Finding nothing to act on is an error only at first. Later, the weights may be frozen for a while."""
        self.restart(seed)

    def restart(self, seed: int) -> None:
        self.steps, self.tasks, self.random, self.has_acted = 0, 0, np.random.default_rng(seed), False
        self.first_scales: dict[str, list[float]] = {}
        """The standard deviation and the mean of each initial weight."""
        self.resets: dict[str, int] = {}
        self.watchers: dict[str, Watcher] = {}
        self.forms: dict[str, Any] = {}
        """The identity, shape, dtype and device of each weight that has trained, and of each layer's incoming one."""

    def outline(self) -> list[Any]:
        """If this differs from `last_outline`, it must look again. It is asked for in every step."""
        groups = [group["params"] for group in self.optimizer.param_groups]
        trained = [[each.requires_grad and (id(each), each.nbytes) for each in group] for group in groups]
        return [trained, [id(part) for table in self._tables for part in table.values()], has_peers()]

    def look(self, reads: Collection[Statistic]) -> set[str]:
        """Find the weights that train, and watch the units if any statistics are read.

        Returns the names of the weights and layers that have been replaced or resized since an earlier look.
        """
        require_whole_weights(self.model)
        self.hooks.close()
        self.replicas.install(self.model, self.hooks)
        self._find_weights()
        self._find_masks()
        self.wiring, earlier, self.watchers = Wiring({}, {}), self.watchers, {}
        if reads and self.weights:
            self._watch_units(reads, earlier)
        self.units = {name: layer.units for name, layer in self.wiring.layers.items()}
        self.resets = dict.fromkeys(self.units, 0) | self.resets
        forms = {name: (id(each), each.shape, each.dtype, each.device) for name, each in self.weights.items()}
        forms |= {name: forms[each.incoming] for name, each in self.watchers.items()}
        replaced = {name for name, form in forms.items() if self.forms.get(name, form) != form}
        if new := [name for name in self.weights if name in replaced or name not in self.first_scales]:
            initial = self.weights | self._from_factory(new)
            self.first_scales |= {name: _scales(initial[name]) for name in new}
        for cached in "head", "scale_free":
            vars(self).pop(cached, None)
        self.forms, self._tables = self.forms | forms, part_tables(self.model)
        self.last_outline = self.outline()
        return replaced

    def _find_weights(self) -> None:
        self.places = {each: i for i, group in enumerate(self.optimizer.param_groups) for each in group["params"]}
        """For each of the optimiser's parameters, the number of its group."""
        self.weights, self.roles, self._fixed, modules = {}, {}, {}, dict(self.model.named_modules())
        for name, weight in self.model.named_parameters():
            if nn.parameter.is_lazy(weight):
                raise ValueError(f"{name} is not initialised yet: run the model on one batch first")
            if weight.requires_grad and weight in self.places:
                module = modules[name.rpartition(".")[0]]
                self.weights[name], self.roles[name] = weight, _role(module, name, weight)
                if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.padding_idx is not None:
                    self._fixed[name] = module.padding_idx
        if self.is_attaching and not self.weights:
            raise ValueError("the optimiser trains none of this model's parameters")

    @seeded(0)
    def _find_masks(self) -> None:
        """Pass a gradient of ones through copies of each weight's hooks. The hooks themselves might keep it."""
        hooks = {name: own for name, each in self.weights.items() if (own := gradient_hooks(each).on_gradient)}
        for name, own in Copier(everything=True)(hooks).items():
            passed = torch.ones_like(self.weights[name])
            if name in self._fixed:
                passed[self._fixed[name]] = 0
            for hook in own:
                passed = passed if (changed := hook(passed)) is None else changed
            if not passed.all():
                self._fixed[name] = (passed == 0).nonzero(as_tuple=True)

    @torch.no_grad()
    def let_act(self, act: Callable[..., None], *arguments: Any) -> None:
        """Call a function that may change the weights, and note whether it does. The fixed entries stay as they are."""
        before = self.has_acted or list(map(writes_to, self.weights.values()))
        held = {name: self.weights[name][index].clone() for name, index in self._fixed.items()}
        act(*arguments)
        self.has_acted = self.has_acted or before != list(map(writes_to, self.weights.values()))
        for name, index in self._fixed.items():
            self.weights[name][index] = held[name]

    def _watch_units(self, reads: Collection[Statistic], earlier: dict[str, Watcher]) -> None:
        if any(isinstance(module, torch.jit.ScriptModule) for module in self.model.modules()):
            raise TypeError("hooks cannot see the units of TorchScript: attach to the model before it is scripted")
        with self._running("the hidden units") as (copy, run):
            graph = _in_both_modes(copy, run)
            self.wiring = layers, left_alone = find_wiring(graph, copy, self.weights.keys() - self._fixed)
        for name, hidden in hidden_layers(graph).items():
            if name not in layers:
                continue
            watcher = Watcher(layers[name], hidden.calls[0], reads, self.weights, earlier.get(name))
            if watcher.install(self.model, graph, hidden.calls, self.hooks):
                self.watchers[name] = watcher
            else:
                del layers[name]
                left_alone[name] = "no hook can see their autograd Function: call it from a module of its own"
        if self.is_attaching and not layers:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in left_alone.items())
            raise ValueError(f"no hidden unit of this model can be reset safely{reasons or ': it has no hidden layer'}")

    @contextmanager
    def _running(self, wanted: str) -> Iterator[tuple[nn.Module, Callable[[], Any]]]:
        """A private copy of the model, and a function that runs it on the inputs."""
        if (inputs := self._inputs) is None:
            raise TypeError(f"this remedy needs a batch of inputs to find {wanted}: pass one to attach()")

        def run() -> Any:
            try:
                with copy.redirect:
                    outputs = call(copy.module)
            except (RuntimeError, TypeError, IndexError, AssertionError) as error:
                mode = "train" if copy.module.training else "eval"
                raise ValueError(
                    f"in {mode} mode the model failed on attach's inputs, which take no labels: {error}. "
                    "They may also be a function that runs the model"
                ) from error
            # A Hugging Face model also returns its caches, which are no heads.
            return getattr(outputs, "logits", outputs) if isinstance(outputs, dict) else outputs

        with private_copy(self.model) as copy:
            if callable(inputs) and not hasattr(inputs, "keys"):
                call = copy.follow(inputs)
            else:
                inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
                inputs = inputs if isinstance(inputs, Tensor | tuple | list | dict) else (inputs,)
                call = copy.caller(map_tensors(lambda each: each.detach().to(copy.device), inputs), copy.dtype)
            yield copy.module, run

    @cached_property
    def head(self) -> list[str]:
        if not self.weights:
            return []
        with self._running("the head") as (copy, run):
            names = [name for name in head_weights(_in_both_modes(copy, run)) if name in self.weights]
        if self.is_attaching and not any(self.weights[name].ndim > 1 for name in names):
            raise ValueError("the model has no head of its own: its last weights are frozen, or tied to earlier ones")
        return names

    @cached_property
    def scale_free(self) -> list[str]:
        """The outputs ignore the scale of a matrix W and its bias b just if ⟨∇W, W⟩ + ⟨∇b, b⟩ = 0 for each of them."""
        if self._inputs is None:
            keep = Observer(untraced, self._keep_inputs)
            self._first_pass = self.hooks.enter_context(self.model.register_forward_pre_hook(keep, with_kwargs=True))
        matrices = {name: role.matrix or name for name, role in self.roles.items() if role.fan_in}
        if self._inputs is None or not matrices:
            return []
        with self._running("the normalisations") as (copy, run):
            for each in copy.train().parameters():
                if not each.any():  # A head or a gain that starts at 0 would hide all that is before it.
                    each.data.normal_(0, 0.1)
            held: dict[str, Tensor] = {name: copy.get_parameter(name) for name in matrices}
            outputs = flattened(run())
            margins: Any = Counter()  # How far each matrix's squared slope along itself is below what is allowed.
            for _ in range(_PROBES):
                radial: Any = Counter()
                for name, slope in gradient(outputs @ torch.randn_like(outputs), held, retain_graph=True).items():
                    terms = held[name].detach() * slope
                    radial[matrices[name]] += float(terms.sum())
                    margins[name] += float(_MOST_RADIAL_SLOPE * terms.norm()) ** 2
                margins.subtract({name: each**2 for name, each in radial.items()})
        return self.replicas.first([name for name in radial if margins[name] > 0])

    def _keep_inputs(self, _: nn.Module, *given: Any) -> None:
        """Take the first batch that the model is run on as the `inputs`."""
        args, kwargs = map_tensors(lambda each: each.detach().clone(), given)
        self._inputs = lambda model: model(*args, **kwargs)
        self._first_pass.remove()
        vars(self).pop("scale_free", None)

    @property
    def gradients(self) -> Arrays:
        return {name: each.grad.to_dense() for name, each in self.weights.items() if each.grad is not None}

    def add_to_gradient(self, name: str, addition: Tensor) -> None:
        if name in self._fixed:
            addition = addition.clone()
            addition[self._fixed[name]] = 0
        if (own := self.weights[name].grad) is not None:
            own += addition.to_sparse(own.sparse_dim()) if own.is_sparse else addition

    def step_size(self, name: str) -> float:
        if (size := self.optimizer.param_groups[self.places[self.weights[name]]].get("lr")) is None:
            raise ValueError(f"this remedy needs a step size, and {type(self.optimizer).__name__} has no lr")
        return float(size)

    def noise(self, like: Tensor) -> Tensor:
        return torch.empty_like(like).normal_(generator=generator_for(like, self.random))

    def copy_weights(self, names: Collection[str]) -> dict[str, Any]:
        return {name: self.weights[name].detach().clone() for name in names}

    def initial_weights(self, names: Collection[str]) -> dict[str, Any]:
        return self.copy_weights(names) | self._from_factory(names)

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        built = self._from_factory(names)
        for each in built.values():  # The factory may draw from generators other than torch's.
            self.replicas.copy_first(each)
        return {name: built[name] if name in built else self._drawn(name) for name in names}

    def _drawn(self, name: str) -> Tensor:
        """Uniform numbers with the mean and the spread that the weight started with."""
        weight, (spread, mean) = self.weights[name], self.first_scales[name]
        if abs(mean) * math.sqrt(weight.numel()) < 4 * spread:  # Such a mean is chance.
            spread, mean = math.hypot(spread, mean), 0
        bound, generator = math.sqrt(3) * spread, generator_for(weight, self.random)
        return torch.empty_like(weight).uniform_(mean - bound, mean + bound, generator=generator)

    def _from_factory(self, names: Collection[str]) -> dict[str, Tensor]:
        """These weights of a `fresh()` model. It may lack those that were added or resized after `attach`."""
        if self._fresh is None:
            return {}
        with seeded(int(self.random.integers(2**62))), torch.enable_grad():
            model = self._fresh()
        if not isinstance(model, nn.Module):
            raise TypeError(f"fresh must return a torch.nn.Module, got {type(model).__name__}")
        built, found = dict(unwrapped_model(model).named_parameters(remove_duplicate=False)), {}
        for name in names:
            if name in built and built[name].shape == self.weights[name].shape:
                found[name] = built[name].detach().to(self.weights[name], copy=True)
            elif self.is_attaching:
                raise ValueError(f"fresh must build the same architecture, but its model has no {name} of that shape")
        return found

    def statistics(self) -> dict[str, LayerStatistics]:
        return gather_statistics(self.watchers, self.replicas)

    def forget_statistics(self) -> None:
        for watcher in self.watchers.values():
            watcher.steps = []

    def reset_units(self, units: Units, means: Mapping[str, NDArray[Any]] | None = None) -> None:
        if not (units := {name: chosen for name, chosen in units.items() if len(chosen)}):
            return
        for name, chosen in units.items():
            self.resets[name] += len(chosen)
        held = dict(chain(self.model.named_parameters(), self.model.named_buffers()))
        in_eval_mode = [name for name, module in self.model.named_modules() if not module.training]
        scales = {name: math.hypot(*each) for name, each in self.first_scales.items()}
        inputs = ChainMap(*(each.inputs for each in self.watchers.values()))
        for name, index in reset_units(self.wiring, held, units, self.random, scales, means, inputs, in_eval_mode):
            self.replicas.copy_first(held[name], index)  # Each process has fitted the new units to its own batch.
            self._renew(held[name], index)

    def reset_optimizer(self, names: Collection[str]) -> None:
        for name in names:
            self._renew(self.weights[name], ...)

    def _renew(self, tensor: Tensor, index: Index) -> None:
        clear_state(self.optimizer, tensor, index)
        if tensor in self.mirrors:
            self.mirrors[tensor][index] = tensor[index].to(self.mirrors[tensor])


def generator_for(like: Tensor, random: np.random.Generator) -> torch.Generator:
    return torch.Generator(like.device).manual_seed(int(random.integers(2**62)))


def _scales(weight: Tensor) -> list[float]:
    wide = weight.to(torch.promote_types(weight.dtype, torch.float32))
    return list(map(float, torch.std_mean(wide, correction=0))) if weight.numel() else [0, 0]


def _in_both_modes(model: nn.Module, run: Callable[[], Any]) -> Graph:
    """One graph of a pass in train mode and one in eval mode, since either may run a head that the other does not."""

    def run_in(train: bool) -> Any:
        for module in model.train(train).modules():
            # These are wired alike in both modes, and a batch norm in train mode would refuse a single example.
            if is_batch_norm(module) or type(module).__module__.startswith("torch.nn."):
                module.training = False
        return run()

    return trace(model, lambda: [run_in(True), run_in(False)])


def _role(module: nn.Module, name: str, parameter: Tensor) -> WeightRole:
    """The role of the parameter that has this full name, and that this module holds."""
    kinds, own = {getattr(module, "original_name", ""), *class_names(module)}, name.rpartition(".")[2]
    if any(re.search(r"Norm(\dd)?$", each) for each in kinds):
        return WeightRole("offset" if own in ("bias", "beta") else "gain")
    weight = dict(module.named_parameters(recurse=False)).get(matrix := own.replace("bias", "weight"))
    if weight is None or weight.ndim < 2 or kinds & {"Embedding", "EmbeddingBag", "ParametrizationList"}:
        return WeightRole("other")
    # Class tokens and positions have a first axis of length 1, and a stack of experts has three axes.
    if (weight.ndim == 3 or (weight.ndim > 3 and len(weight) == 1)) and not hasattr(module, "kernel_size"):
        return WeightRole("other")
    # Hugging Face's Conv1D is a linear layer with a transposed weight.
    fan_in = len(weight) if "Conv1D" in kinds else math.prod(weight.shape[1:])
    if weight is parameter:
        return WeightRole("matrix", fan_in)
    return WeightRole("bias", fan_in, name.removesuffix(own) + matrix)
