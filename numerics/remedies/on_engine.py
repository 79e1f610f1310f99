"""The engine's networks as learners, each under a treatment of its own."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..engine.learners import CONTRIBUTION, VALUE, Constraints, Learners, Singles
from ..perceptrons import Architecture, Layers, random_layer, random_layers
from ..training.continual import TrainingSettings
from .remedy import Arrays, LayerStatistics, Remedy, StepRule, Treatment, Units, WeightRole

_STATISTICS = {
    "mean": lambda record: record[:, VALUE],
    "size": lambda record: np.abs(record[:, VALUE]),
    "firing": lambda record: (record[:, VALUE] > 0).astype(np.float32),
    "contribution": lambda record: record[:, CONTRIBUTION],
}


class EngineTreatments:
    """Supervises networks that learn side by side. What a remedy does to one never depends on the others."""

    def __init__(
        self,
        remedy: Remedy,
        learners: Learners,
        network: Architecture,
        settings: TrainingSettings,
        randoms: Sequence[np.random.Generator],
    ) -> None:
        self._copy = _Copy(learners)
        self._learners = [
            _EngineLearner(self._copy, index, network, settings, remedy, random) for index, random in enumerate(randoms)
        ]
        self._treatments = [Treatment(remedy, learner) for learner in self._learners]
        rules = [each.rule for each in self._treatments]
        self._copy.write_back()
        learners.constrain(rules[0].decay, _constraints(rules, network))
        self.supervisor = self if remedy.reads or any(each.due < math.inf for each in self._treatments) else None
        """None if the remedy never acts within a task, which leaves the engine free to reorder units."""

    def plan(self, most: int) -> tuple[int, bool]:
        unwatched = min(each.unwatched_steps for each in self._treatments)
        steps = unwatched or min(each.due - each.learner.steps for each in self._treatments)
        return int(min(steps, most)), not unwatched

    def pause(self, steps: int, record: Singles | None) -> None:
        for index, (learner, treatment) in enumerate(zip(self._learners, self._treatments, strict=True)):
            if record is not None:
                learner.records.append(record[index])
            treatment.advance(steps)
        self._copy.write_back()

    def end_task(self) -> None:
        for treatment in self._treatments:
            treatment.end_task()
        self._copy.write_back()


class _Copy:
    """The weights of all the networks, taken from the engine only if a remedy asks for them."""

    def __init__(self, learners: Learners) -> None:
        self.learners = learners
        self._layers: Layers | None = None

    def layers(self) -> Layers:
        self._layers = self._layers or self.learners.layers()
        return self._layers

    def write_back(self) -> None:
        if self._layers is not None:
            self.learners.set_layers(self._layers)
        self._layers = None


class _EngineLearner:
    batch_size: int | None = 1

    def __init__(
        self,
        copy: _Copy,
        index: int,
        network: Architecture,
        settings: TrainingSettings,
        remedy: Remedy,
        random: np.random.Generator,
    ) -> None:
        self._copy, self._index, self._network, self._reads = copy, index, network, remedy.reads
        self._init, self._has_moments = settings.init, settings.optimizer == "adam"
        self.steps, self.tasks, self.random = 0, 0, random
        self.records: list[Singles] = []
        self.units = {str(2 * depth): width for depth, width in enumerate(network.sizes[1:-1]) if remedy.reads}
        self.roles = {
            name: WeightRole("bias" if name.endswith("bias") else "matrix", network.sizes[depth])
            for name, (depth, _) in _places(network).items()
        }
        self.head = list(self.roles)[-2:]

    @property
    def weights(self) -> Arrays:
        return _by_name(self._network, self._copy.layers(), self._index)

    def copy_weights(self, names: Collection[str]) -> dict[str, Any]:
        return {name: weight.copy() for name, weight in self.weights.items() if name in names}

    def fresh_weights(self, names: Collection[str]) -> Arrays:
        return _by_name(self._network, random_layers(self._network, self._init, [self.random]), 0)

    def statistics(self) -> dict[str, LayerStatistics]:
        record = np.concatenate(self.records) if len(self.records) > 1 else self.records[0]
        # Contiguous, so that numpy rounds alike however many networks were recorded together.
        record, examples = np.ascontiguousarray(record), np.ones(len(record), np.int64)
        values, start = {name: _STATISTICS[name](record) for name in self._reads}, 0
        found: dict[str, LayerStatistics] = {}
        for layer, count in self.units.items():
            found[layer] = {name: each[:, start : start + count] for name, each in values.items()}
            found[layer]["examples"], start = examples, start + count
        return found

    def forget_statistics(self) -> None:
        self.records = []

    def reset_units(self, units: Units, means: Mapping[str, NDArray[Any]] | None = None) -> None:
        chosen = [(depth, layer) for depth, layer in enumerate(self.units) if len(units.get(layer, ()))]
        if not chosen:
            return
        self._copy.write_back()
        arrays = self._copy.learners.arrays(self._index)
        # In this order, a new unit's bias is not moved, and a weight between two reset units ends at 0.
        for depth, layer in chosen if means is not None else ():
            outgoing = arrays[depth + 1][0]
            outgoing[-1] += means[layer].astype(np.float32) @ outgoing[units[layer]]  # type: ignore[index]
        for depth, layer in chosen:
            incoming, moments = arrays[depth]
            drawn = random_layer((len(incoming), len(units[layer])), self._init, self.random)
            for unit, column in zip(units[layer], drawn.T, strict=True):
                incoming[:, unit] = column
                if self._has_moments:
                    moments[:, :, unit] = 0
        for depth, layer in chosen:
            outgoing, moments = arrays[depth + 1]
            for unit in units[layer]:
                outgoing[unit] = moments[:, unit] = 0

    def reset_optimizer(self, names: Collection[str]) -> None:
        state = self._copy.learners.optimizer_state()
        for moments in (state.first_moments, state.second_moments):
            for name in names:
                _by_name(self._network, moments, self._index)[name][...] = 0
        self._copy.learners.set_optimizer_state(state)


def _places(network: Architecture) -> dict[str, tuple[int, slice | int]]:
    """For each of `nn.Sequential`'s names, the layer and its rows."""
    parts: dict[str, slice | int] = {"weight": slice(-1), "bias": -1}
    return {f"{2 * depth}.{part}": (depth, parts[part]) for depth in range(len(network.shapes)) for part in parts}


def _by_name(network: Architecture, layers: Layers, index: int) -> dict[str, Singles]:
    return {name: layers[depth][index, rows].T for name, (depth, rows) in _places(network).items()}


def _constraints(rules: list[StepRule], network: Architecture) -> Constraints | None:
    """The networks share their rule, apart from its targets."""
    rule = rules[0]
    if not (rule.pull or rule.bounds):
        return None
    pulls, bounds = ([np.full(rows, value, np.float32) for rows, _ in network.shapes] for value in (0, np.inf))
    targets: Layers = [np.zeros((len(rules), *shape), np.float32) for shape in network.shapes]
    for name, (depth, rows) in _places(network).items():
        bounds[depth][rows] = rule.bounds.get(name, np.inf)
        if name in rule.targets:
            pulls[depth][rows] = rule.pull
            targets[depth][:, rows] = [each.targets[name].T for each in rules]
    return Constraints(pulls, bounds, targets)
