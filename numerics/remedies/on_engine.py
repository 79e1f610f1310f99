"""A remedy on the engine's networks, each of which is a learner of its own."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.learners import CONTRIBUTION, VALUE, Constraints, Learners, Singles
from ..perceptrons import Layers, random_layer, random_layers, state_views
from .remedy import Arrays, LayerStatistics, Remedy, StepRule, Treatment, Units, WeightRole

_STATISTICS = {
    "mean": lambda record: record[:, VALUE],
    "size": lambda record: np.abs(record[:, VALUE]),
    "firing": lambda record: (record[:, VALUE] > 0).astype(np.float32),
    "contribution": lambda record: record[:, CONTRIBUTION],
}


class RemedySupervisor:
    """Pauses networks that learn side by side when a remedy is due. What it does to one never depends on the others.

    Args:
        remedy: The remedy.
        learners: The networks, before their first step.
        init: How new weights are drawn.
        randoms: A generator for each network.
    """

    def __init__(self, remedy: Remedy, learners: Learners, init: str, randoms: Sequence[np.random.Generator]) -> None:
        self._treatments = [
            Treatment(remedy, _EngineLearner(learners, index, init, remedy, random))
            for index, random in enumerate(randoms)
        ]
        rules = [each.rule for each in self._treatments]
        learners.constrain(rules[0].decay, _constraints(rules, learners.weights))
        self.acts_within_tasks = bool(remedy.reads) or any(each.due < math.inf for each in self._treatments)
        """If not, the engine needs no supervisor, and is free to reorder units."""

    def plan(self, most: int) -> tuple[int, bool]:
        unwatched = min(each.unwatched_steps for each in self._treatments)
        return int(min(unwatched or min(each.steps_left for each in self._treatments), most)), not unwatched

    def pause(self, steps: int, record: Singles | None) -> None:
        for index, treatment in enumerate(self._treatments):
            if record is not None:
                treatment.learner.records.append(record[index])
            treatment.advance(steps)

    def end_task(self) -> None:
        for treatment in self._treatments:
            treatment.end_task()


class _EngineLearner:
    """One of the engine's networks as a `Learner`. Its weights are views of the engine's memory."""

    batch_size = 1

    def __init__(self, learners: Learners, index: int, init: str, remedy: Remedy, random: np.random.Generator) -> None:
        self._learners, self._init, self._reads = learners, init, remedy.reads
        self._layers = [each[index] for each in learners.weights]
        self._moments = [each[:, index] for each in learners.moments]
        self.steps, self.tasks, self.random = 0, 0, random
        self.records: list[Singles] = []
        self.weights = _by_name(learners.weights, index)
        self.head, sizes = list(self.weights)[-2:], learners.network.sizes
        self.units = {str(2 * depth): width for depth, width in enumerate(sizes[1:-1]) if remedy.reads}
        self.roles = {
            name: WeightRole("bias" if place % 2 else "matrix", sizes[place // 2])
            for place, name in enumerate(self.weights)
        }

    def copy_weights(self, names: Collection[str]) -> dict[str, Any]:
        return {name: self.weights[name].copy() for name in names}

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        return _by_name(random_layers(self._learners.network, self._init, [self.random]), 0)

    def statistics(self) -> dict[str, LayerStatistics]:
        # Contiguous, so that numpy rounds alike however many networks were recorded together.
        record = np.ascontiguousarray(np.concatenate(self.records))
        found, start, examples = {}, 0, np.ones(len(record), np.int64)
        for layer, count in self.units.items():
            own = record[..., start : (start := start + count)]
            found[layer] = {name: _STATISTICS[name](own) for name in self._reads} | {"examples": examples}
        return found

    def forget_statistics(self) -> None:
        self.records = []

    def reset_units(self, units: Units, means: Mapping[str, NDArray[Any]] | None = None) -> None:
        chosen = [(depth, layer, units[layer]) for depth, layer in enumerate(self.units) if len(units.get(layer, ()))]
        weights, moments = self._layers, self._moments
        # In this order, a new unit's bias is not moved, and a weight between two reset units ends at 0.
        for depth, layer, numbers in chosen:
            if means:
                weights[depth + 1][-1] += means[layer].astype(np.float32) @ weights[depth + 1][numbers]
        for depth, _, numbers in chosen:
            weights[depth][:, numbers] = random_layer((len(weights[depth]), len(numbers)), self._init, self.random)
            moments[depth][..., numbers] = 0
        for depth, _, numbers in chosen:
            weights[depth + 1][numbers] = moments[depth + 1][:, numbers] = 0

    def reset_optimizer(self, names: Collection[str]) -> None:
        self._learners.settle_moments()
        for name in names:
            state_views(self._moments)[name][...] = 0  # The two moments stand for a stack of networks.


def _by_name(layers: Layers, index: int) -> dict[str, Singles]:
    return {name: stack[index] for name, stack in state_views(layers).items()}


def _constraints(rules: list[StepRule], layers: Layers) -> Constraints | None:
    """The pulls and bounds of these rules, which the networks share apart from their targets."""
    rule = rules[0]
    if not (rule.pull or rule.bounds):
        return None
    found = [[np.zeros(each.shape, np.float32) for each in layers] for _ in Constraints._fields]
    pulls, bounds, targets = map(state_views, found)
    for name in bounds:
        bounds[name][...] = rule.bounds.get(name, np.inf)
        if name in rule.targets:
            pulls[name][...], targets[name][...] = rule.pull, [each.targets[name] for each in rules]
    by_row = [[each[0, :, 0] for each in stack] for stack in found]
    return Constraints(by_row[0], by_row[1], found[2])
