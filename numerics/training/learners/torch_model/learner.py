"""Any torch model and optimiser as a `GradientLearner`."""

from collections.abc import Collection, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn, optim
from torch.utils.hooks import RemovableHandle

from ....backend.model.hooks import Observer
from ....backend.model.isolation import private_copy
from ....backend.model.roles import roles
from ....backend.resets.resetting import clear_state, reset_units
from ....backend.resets.wiring import Wiring, head_weights
from ....backend.tracing.hidden_layers import hidden_layers
from ....problem.initialisation import Initialiser
from ..protocol import Arrays, LayerStatistics, Statistic, Units
from .hook_sites import HookSite, find_hook_site, is_one_step
from .survey import required_wiring, traced
from .watcher import Watcher


class TorchLearner:
    batch_size: int | None = None

    def __init__(
        self, model: nn.Module, optimizer: optim.Optimizer, inputs: Any, reads: Collection[Statistic], seed: int
    ) -> None:
        self.model, self.optimizer, self._inputs = model, optimizer, inputs
        self.steps, self.tasks, self.random = 0, 0, np.random.default_rng(seed)
        groups = {id(each): place for place, group in enumerate(optimizer.param_groups) for each in group["params"]}
        self._parameters = parameters = dict(model.named_parameters())
        self.weights = {name: each for name, each in parameters.items() if each.requires_grad and id(each) in groups}
        if not self.weights:
            raise ValueError("the optimiser trains none of this model's parameters")
        if lazy := [name for name, each in self.weights.items() if nn.parameter.is_lazy(each)]:
            raise ValueError(f"{lazy[0]} is not initialised yet: run the model on one batch first")
        self._groups = {name: groups[id(each)] for name, each in self.weights.items()}
        self.roles = {name: role for name, role in roles(model).items() if name in self.weights}
        self.first_scales = {name: _spread_and_mean(each.detach()) for name, each in self.weights.items()}
        """For drawing a weight that no module's initialiser sets, such as a class token."""
        self.resets: dict[str, int] = {}
        self.wiring, self.watchers, self._sites = Wiring({}, {}), dict[str, Watcher](), dict[str, HookSite]()
        self._handles, self._input_handles = list[RemovableHandle](), list[RemovableHandle]()
        self._watched = True, False
        self._input_modules: list[tuple[str, Watcher]] = []
        if reads:
            self._find_units(reads)
        self.units = {name: layer.count for name, layer in self.wiring.layers.items()}

    def _find_units(self, reads: Collection[Statistic]) -> None:
        with traced(self.model, self._inputs, "the hidden units") as (graph, copy):
            self.wiring, hidden = required_wiring(graph, copy, self.weights), hidden_layers(graph)
            for name, layer in self.wiring.layers.items():
                self._sites[name] = site = find_hook_site(graph, hidden[name].calls)
                self.watchers[name] = Watcher(layer, hidden[name].calls[0], site, reads, self.weights)
                self.resets[name] = 0
                looked_at = [each.module for each in layer.recentrings] + [each.module for each in layer.revivals]
                self._input_modules += [(each, self.watchers[name]) for each in looked_at if is_one_step(graph, each)]

    def install(self) -> None:
        self._handles = [
            handle for name, site in self._sites.items() for handle in site.install(self.model, self.watchers[name].see)
        ]

    def uninstall(self) -> None:
        self.watch(False, False)
        while self._handles:
            self._handles.pop().remove()

    def watch(self, statistics: bool, inputs: bool) -> None:
        """What is needed of the next step. A reset looks at some modules' inputs, which only then are hooked."""
        if not inputs and (statistics, inputs) == self._watched:
            return
        self._watched = statistics, inputs
        for watcher in self.watchers.values():
            watcher.watching = statistics
            watcher.inputs.clear()
        while self._input_handles and not inputs:
            self._input_handles.pop().remove()
        if inputs and not self._input_handles:
            self._input_handles = [
                self.model.get_submodule(module).register_forward_hook(Observer(partial(watcher.see_input, module)))
                for module, watcher in self._input_modules
            ]

    @cached_property
    def head(self) -> list[str]:
        with traced(self.model, self._inputs, "the head") as (graph, _):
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
        generator = torch.Generator(like.device).manual_seed(int(self.random.integers(2**62)))
        return like.new_empty(like.shape).normal_(generator=generator)

    def copy_weights(self, names: Collection[str]) -> dict[str, Any]:
        return {name: self.weights[name].detach().clone() for name in names}

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        def alike(name: str) -> Tensor:
            spread, mean = self.first_scales[name]
            return self.noise(self.weights[name]) * spread + mean

        with private_copy(self.model) as copy:
            fresh = Initialiser(copy, names)(int(self.random.integers(2**62)), alike)
        return {name: fresh[name].to(self.weights[name]) for name in names}

    def statistics(self) -> dict[str, LayerStatistics]:
        return {name: found for name, each in self.watchers.items() if (found := each.statistics()) is not None}

    def forget_statistics(self) -> None:
        for watcher in self.watchers.values():
            watcher.steps = []

    def reset_units(self, units: Units, means: Mapping[str, NDArray[Any]] | None = None) -> None:
        units = {name: chosen for name, chosen in units.items() if len(chosen)}
        if not units:
            return
        tensors = self._parameters | dict(self.model.named_buffers())
        gates = [gate.module for name in units for gate in self.wiring.layers[name].gates]
        frozen = [module for module in gates if not self.model.get_submodule(module).training]
        inputs = {module: watcher.inputs.get(module, ()) for module, watcher in self._input_modules}
        changed = reset_units(
            self.wiring, tensors, units, self.random, means=means, module_inputs=inputs, in_eval_mode=frozen
        )
        for name, indices in changed.items():
            for index in indices:
                clear_state(self.optimizer, tensors[name], index)
        for name, chosen in units.items():
            self.resets[name] += len(chosen)

    def reset_optimizer(self, names: Collection[str]) -> None:
        for name in names:
            clear_state(self.optimizer, self.weights[name])


def _spread_and_mean(weight: Tensor) -> list[float]:
    return [float(each) for each in torch.std_mean(weight, correction=0)] if weight.numel() else [0, 0]
