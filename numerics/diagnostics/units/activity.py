"""How active each hidden unit is: its mean |h| over the data."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainability.numerics import quantities
from trainability.numerics.backend.model.hidden_layers import HiddenLayers, unit_sums
from trainability.numerics.backend.per_example.gram import Unmeasurable
from trainability.numerics.backend.task import Task
from trainability.numerics.backend.tensors import widen
from trainability.numerics.diagnostics.diagnosis import Diagnostic
from trainability.numerics.diagnostics.passes import Passes, shared
from trainability.numerics.progress import Progress


@torch.no_grad()
def mean_activity(task: Task, progress: Progress) -> dict[str, NDArray[np.float64]]:
    """For each hidden layer, by name, over all the data."""
    sums: dict[str, Tensor] = {}
    terms: dict[str, int] = {}
    for batch in task.batches(progress, "activity"):
        layers = HiddenLayers(batch.inputs)
        with layers.watching(task.model.module):
            outputs = task.outputs(batch.inputs)
        origin = layers.origin(outputs)
        found = [layer for index, layer in enumerate(layers.activity) if origin.hidden >> index & 1]
        if not found and origin.head_input is not None:
            found = [("last hidden layer", *unit_sums(origin.head_input, origin.channels_first))]
        for name, total, count in found:
            if name in sums and sums[name].shape != total.shape:
                raise Unmeasurable(f"the number of units of {name} changes from batch to batch")
            sums[name], terms[name] = widen(total) + sums.get(name, 0), count + terms.get(name, 0)
    if not sums:
        raise Unmeasurable("the model has no hidden layer that can be watched")
    task.require_finite("a hidden unit", *(float(total.sum()) for total in sums.values()))
    return {name: total.cpu().numpy() / max(terms[name], 1) for name, total in sums.items()}


def active_fraction(passes: Passes) -> Diagnostic:
    activity = np.concatenate(_activity(passes))
    convention = f"share of the {len(activity):,} hidden units that are non-zero on some input"
    return Diagnostic(float(quantities.active_fraction(activity)), convention, passes.task.size)


def dormant_fraction(passes: Passes) -> Diagnostic:
    threshold = passes.options.dormant_threshold
    dormant = np.concatenate([quantities.dormant_units(layer, threshold) for layer in _activity(passes)])
    convention = f"share of the {len(dormant):,} hidden units whose mean |h| is at most {threshold:g} of their layer's"
    return Diagnostic(float(dormant.mean()), convention, passes.task.size)


@shared
def _activity(passes: Passes) -> list[NDArray[np.float64]]:
    return list(mean_activity(passes.task, passes.progress).values())
