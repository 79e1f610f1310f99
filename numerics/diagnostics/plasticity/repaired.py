"""The one-off repairs, each as a starting point made from the checkpoint and one fresh draw of its weights."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...backend.model.functional import Weights
from ...backend.resets.resetting import reset_units
from ...backend.resets.wiring import find_wiring, head_weights
from ...backend.tracing.graph import Graph
from ...backend.tracing.hidden_layers import hidden_layers
from ...backend.tracing.recorder import trace
from ...backend.tracing.unit_axes import by_unit
from ...quantities import dormant_units
from ...random_numbers.batches import Rows
from ...random_numbers.randomness import Purpose, generator
from ...training.copies.runs import Start, holding
from .experiment import PairedTraining

Repair = Callable[[Weights, int], Start]
"""From a fresh draw and the number of the repeat."""

SHRINK, PERTURB = 0.4, 0.1
ACTIVITY_EXAMPLES = 512


class NotNeeded(Exception):
    """The repair would change nothing."""


class Impossible(Exception):
    """The repair cannot be made on this model."""


class Repairs:
    """Each public method gives a repair, and a note on it."""

    def __init__(self, experiment: PairedTraining) -> None:
        self._experiment, self._task, self._model = experiment, experiment.task, experiment.task.model
        self._weights = {name: self._model.weights[name].detach() for name in experiment.rule.trained}

    def reset_dormant(self) -> tuple[Repair, str]:
        wiring = find_wiring(self._trial, self._model.as_written, self._weights)
        dormant = {name: np.flatnonzero(dormant_units(each)) for name, each in self._activity().items()}
        chosen = {name: units for name, units in dormant.items() if len(units) and name in wiring.layers}
        skipped = [
            f"{name} is left alone: {why}" for name, why in wiring.left_alone.items() if len(dormant.get(name, ()))
        ]
        if not chosen:
            raise Impossible("; ".join(skipped)) if skipped else NotNeeded("no unit is dormant")

        def repair(fresh: Weights, repeat: int) -> Start:
            held = self._model.parameters | self._model.buffers()
            tensors = {name: each.detach().clone() for name, each in held.items()}
            random = generator(self._experiment.budget.seed, Purpose.REMEDY, repeat)
            masks = {}
            for name, places in reset_units(wiring, tensors, chosen, random).items():
                masks[name] = torch.zeros_like(tensors[name], dtype=torch.bool)
                for place in places:
                    masks[name][place] = True
            return Start(tensors, forgotten={name: mask for name, mask in masks.items() if name in self._weights})

        return repair, "; ".join([f"{sum(map(len, chosen.values())):,} units", *skipped])

    def shrink_perturb(self) -> tuple[Repair, str]:
        def repair(fresh: Weights, repeat: int) -> Start:
            return Start({name: SHRINK * each + PERTURB * fresh[name] for name, each in self._weights.items()})

        return repair, f"{SHRINK} × the weights + {PERTURB} × fresh ones"

    def restore_norms(self) -> tuple[Repair, str]:
        def rescaled(weight: Tensor, fresh: Tensor) -> Tensor:
            return weight * (fresh.norm() / weight.norm()) if fresh.any() and weight.any() else weight

        return lambda fresh, _: Start({name: rescaled(each, fresh[name]) for name, each in self._weights.items()}), ""

    def reset_head(self) -> tuple[Repair, str]:
        names = [name for name in head_weights(self._trial) if name in self._weights]
        if not names:
            raise Impossible("the model has no head of its own that trains")
        masks = {name: torch.ones_like(self._weights[name], dtype=torch.bool) for name in names}
        return lambda fresh, _: Start({name: fresh[name] for name in names}, forgotten=masks), ", ".join(names)

    def reset_optimizer(self) -> tuple[Repair, str]:
        if not self._experiment.rule.has_state:
            raise NotNeeded("the optimiser has no state")
        return lambda fresh, _: Start(keeps_state=False), ""

    def fresh(self) -> tuple[Repair, str]:
        return lambda fresh, _: Start(fresh, keeps_state=False), ""

    @cached_property
    def _trial(self) -> Graph:
        return self._graph(self._task.trial_rows)

    def _graph(self, rows: Rows) -> Graph:
        task, inputs = self._task, self._task.take(rows).inputs
        with holding(task.model, {}):
            return trace(task.model.as_written, lambda: task.read_outputs(task.outputs(inputs)))

    def _activity(self) -> dict[str, np.ndarray]:
        """For each hidden unit, Σ|h| over some of the new task's training examples."""
        task = self._task
        totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1))
        most = max(2, int(task.chunk_bytes() // task.traits.example_bytes))
        for rows in task.chunks(most, self._experiment.training_rows(ACTIVITY_EXAMPLES)):
            for name, layer in hidden_layers(self._graph(rows)).items():
                for unit in layer.calls:
                    values = by_unit(unit.value.detach(), unit.unit_axes).abs()
                    totals[name] = totals[name] + values.reshape(-1, values.shape[-1]).sum(0).cpu().numpy()
        return totals


REPAIRS: dict[str, Callable[[Repairs], tuple[Repair, str]]] = {
    "reset_dormant": Repairs.reset_dormant,
    "shrink_perturb": Repairs.shrink_perturb,
    "restore_norms": Repairs.restore_norms,
    "reset_head": Repairs.reset_head,
    "reset_optimizer": Repairs.reset_optimizer,
    "fresh": Repairs.fresh,
}
NEED_FRESH_WEIGHTS = {"shrink_perturb", "restore_norms", "reset_head", "fresh"}
