"""A remedy on the engine's networks, each of which is a learner of its own."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.jobs import start_learners
from ..engine.learners import Learners, OptimizerSettings, Singles
from ..engine.stepwise import OF_WEIGHTS, StepwiseLearners
from ..perceptrons import Architecture, Layers, random_layer, random_layers, state_views
from .remedy import Arrays, LayerStatistics, Remedy, Treatment, Units, WeightRole

_OF_VALUES: dict[str, Any] = {"mean": np.asarray, "size": np.abs, "firing": lambda values: values > 0}


def learners_for(
    remedy: Remedy, network: Architecture, optimizer: OptimizerSettings, layers: Layers, batch_size: int
) -> Learners:
    """The fastest kind that offers all that the remedy needs."""
    if batch_size > 1 or remedy.needs_torch or set(remedy.reads) & OF_WEIGHTS.keys() - {"contribution"}:
        return StepwiseLearners(network, optimizer, layers, batch_size, remedy.reads)
    return start_learners(network, optimizer, layers)


@contextmanager
def running(remedy: Remedy, seeds: np.random.Generator) -> Iterator[None]:
    """The block in which a remedy is called. Only if it needs torch is that loaded, and every generator seeded."""
    if not remedy.needs_torch:
        yield
        return
    import torch

    from ..generators import globally_seeded
    from ..torch_compat import one_thread

    # Inference mode speeds up small operations, but a penalty may need autograd.
    mode = torch.no_grad if remedy.overrides("before_step") else torch.inference_mode
    with one_thread(), globally_seeded(int(seeds.integers(2**62))), mode():
        yield


class RemedySupervisor:
    """Pauses networks that learn side by side when a remedy is due. What it does to one never depends on the others.

    Args:
        remedy: The remedy.
        learners: The networks, before their first step.
        init: How new weights are drawn.
        randoms: A generator for each network.
    """

    def __init__(self, remedy: Remedy, learners: Any, init: str, randoms: Sequence[np.random.Generator]) -> None:
        self._reads_gradients = remedy.overrides("before_step")
        if self._reads_gradients:
            learners.before_step = self._before_step
        kind = _TensorLearner if remedy.needs_torch else _EngineLearner
        self._treatments = [
            Treatment(remedy, kind(learners, index, init, remedy, random)) for index, random in enumerate(randoms)
        ]
        rules = [each.rule for each in self._treatments]
        learners.optimizer = learners.optimizer._replace(weight_decay=rules[0].decay)
        pulled, bounded = any(rule.pull for rule in rules), any(rule.bounds for rule in rules)
        if pulled or bounded:
            pulls, bounds, targets = learners.constrain(pulled, bounded)
            for (index, rule), name in product(enumerate(rules), bounds):
                bounds[name][index] = rule.bounds.get(name, np.inf)
                if name in rule.targets:
                    pulls[name][index], targets[name][index] = rule.pull, rule.targets[name]
        is_ever_due = any(each.due < math.inf for each in self._treatments)
        self.acts_within_tasks = bool(remedy.reads) or self._reads_gradients or is_ever_due
        """If not, the engine needs no supervisor, and is free to reorder units."""

    def plan(self, most: int) -> tuple[int, bool]:
        unwatched, most = min(each.unwatched_steps for each in self._treatments), 1 if self._reads_gradients else most
        return int(min(unwatched or min(each.steps_left for each in self._treatments), most)), not unwatched

    def pause(self, steps: int, record: Singles | None) -> None:
        for index, treatment in enumerate(self._treatments):
            if record is not None:
                treatment.learner.records.append(record[index])
            treatment.advance(steps)
            treatment.learner.take_back()

    def _before_step(self) -> None:
        for treatment in self._treatments:
            treatment.remedy.before_step(treatment.learner, treatment.state)
            treatment.learner.take_back()

    def end_task(self) -> None:
        for treatment in self._treatments:
            treatment.end_task()
            treatment.learner.take_back()


def _member(stacks: Arrays, index: int) -> dict[str, Any]:
    return {name: stack[index] for name, stack in stacks.items()}


class _EngineLearner:
    """One of the engine's networks as a `Learner`. Its weights are views of the engine's memory."""

    scale_free = ()

    def __init__(self, learners: Any, index: int, init: str, remedy: Remedy, random: np.random.Generator) -> None:
        self._learners, self._init, self._reads = learners, init, remedy.reads
        self._parts = [_member(part, index) for part in learners.by_name]
        """The weights and Adam's two moments."""
        self.weights = self._parts[0]
        self.steps, self.tasks, self.random, self.batch_size = 0, 0, random, learners.batch_size
        self.records: list[Singles] = []
        self.head, sizes = list(self.weights)[-2:], learners.network.sizes
        self.units = {str(2 * depth): width for depth, width in enumerate(sizes[1:-1]) if remedy.reads}
        self.roles: dict[str, WeightRole] = {}
        for depth, fan_in in enumerate(sizes[:-1]):
            self.roles[matrix := f"{2 * depth}.weight"] = WeightRole("matrix", fan_in)
            self.roles[f"{2 * depth}.bias"] = WeightRole("bias", fan_in, matrix)

    def take_back(self) -> None:
        """An array cannot leave the engine's memory, as a tensor can."""

    def copy_weights(self, names: Collection[str]) -> dict[str, Any]:
        # A matrix may be a transposed view. Arithmetic with a copy in the other order would be several times slower.
        return {name: self.weights[name].copy(order="K") for name in names}

    def initial_weights(self, names: Collection[str]) -> dict[str, Any]:
        return self.copy_weights(names)

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        return _member(state_views(random_layers(self._learners.network, self._init, [self.random])), 0)

    def statistics(self) -> dict[str, LayerStatistics]:
        if not self.records:
            return {}
        # Contiguous, so that numpy rounds alike however many networks were recorded together.
        record = np.ascontiguousarray(np.concatenate(self.records))
        size, found, start = self.batch_size, {}, 0
        known = dict(zip(OF_WEIGHTS, record[:, size:].swapaxes(0, 1), strict=False), values=record[:, :size])
        for name in _OF_VALUES.keys() & self._reads:
            known[name] = _OF_VALUES[name](known["values"]).sum(axis=1, dtype=np.float32) / size
        examples = np.full(len(record), size)
        for layer, count in self.units.items():
            own = slice(start, start := start + count)
            found[layer] = {name: known[name][..., own] for name in self._reads} | {"examples": examples}
        return found

    def forget_statistics(self) -> None:
        self.records = []

    def reset_units(self, units: Units, means: Mapping[str, NDArray[Any]] | None = None) -> None:
        # From the inputs on, so that a new unit's bias is not moved, and a weight between two new units is drawn.
        for layer in self.units:
            if not len(numbers := units.get(layer, ())):
                continue
            weights, incoming, above = self._parts[0], f"{layer}.weight", int(layer) + 2
            if means:
                weights[f"{above}.bias"] += np.float32(means[layer]) @ weights[f"{above}.weight"].T[numbers]
            for part in self._parts:
                part[f"{above}.weight"][:, numbers] = part[incoming][numbers] = part[f"{layer}.bias"][numbers] = 0
            shape = self.roles[incoming].fan_in + 1, len(numbers)
            weights[incoming][numbers] = random_layer(shape, self._init, self.random)[:-1].T

    def reset_optimizer(self, names: Collection[str]) -> None:
        for moment, name in product(self._parts[1:], names):
            moment[name][...] = 0


class _TensorLearner(_EngineLearner):
    """The same as a `GradientLearner`, whose views of the engine's memory are contiguous torch tensors."""

    def __init__(self, learners: Any, index: int, *others: Any) -> None:
        super().__init__(learners, index, *others)
        self.weights = _as_tensors(self.weights)
        self._views = [(each, each.data_ptr(), each.detach()) for each in self.weights.values()]
        self._gradients = _as_tensors(_member(learners.gradients, index)) if learners.before_step else {}
        for name, gradient in self._gradients.items():
            self.weights[name].requires_grad_().grad = gradient.detach()  # As in a model.

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        return _as_tensors(super().fresh_weights(names))

    def take_back(self) -> None:
        """Return to the engine's memory whatever `weight.data = …` or `weight.grad = …` has moved out of it."""
        for weight, address, view in self._views:
            if weight.data_ptr() != address:
                weight.data = view.copy_(weight)
        for name, view in self._gradients.items():
            if (weight := self.weights[name]).grad.data_ptr() != view.data_ptr():
                weight.grad = view.copy_(weight.grad).detach()

    def copy_weights(self, names: Collection[str]) -> dict[str, Any]:
        return {name: self.weights[name].clone() for name in names}

    @property
    def gradients(self) -> Arrays:
        if not self._gradients:
            raise ValueError("in bench, only a remedy that defines before_step is given the gradients")
        return {name: each.grad for name, each in self.weights.items()}

    def add_to_gradient(self, name: str, addition: Any) -> None:
        self.weights[name].grad.add_(addition)

    def step_size(self, name: str) -> float:
        return self._learners.optimizer.lr

    def noise(self, like: Any) -> Any:
        from .torch_learner import generator_for

        return like.new_empty(like.shape).normal_(generator=generator_for(like, self.random))


def _as_tensors(arrays: Arrays) -> dict[str, Any]:
    import torch

    return {name: torch.from_numpy(each).contiguous() for name, each in arrays.items()}
