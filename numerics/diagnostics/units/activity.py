"""The shares of hidden units that are active, dormant and frozen, over all the data."""

import numpy as np
from torch.jit import ScriptModule

from ... import quantities
from ..forward_pass import forward_pass
from ..passes import Diagnostic, Passes, Unmeasurable


def active_fraction(passes: Passes) -> Diagnostic:
    activity = np.concatenate([layer.mean_activity for layer in forward_pass(passes).units.layers().values()])
    convention = f"{_share_of(passes, len(activity))} that are non-zero on some input"
    return Diagnostic(float(quantities.active_fraction(activity)), convention, passes.task.size)


def dormant_fraction(passes: Passes) -> Diagnostic:
    threshold, layers = passes.options.dormant_threshold, forward_pass(passes).units.layers().values()
    dormant = np.concatenate([quantities.dormant_units(layer.mean_activity, threshold) for layer in layers])
    convention = f"{_share_of(passes, len(dormant))} whose mean |h| is at most {threshold:g} of their layer's"
    return Diagnostic(float(dormant.mean()), convention, passes.task.size)


def frozen_fraction(passes: Passes) -> Diagnostic:
    layers = {name: layer.frozen for name, layer in forward_pass(passes).units.layers().items()}
    if unknown := [name for name, frozen in layers.items() if frozen is None]:
        raise Unmeasurable(
            f"the outputs of layer {unknown[0]} are projections of its cells, with no slope of their own"
        )
    frozen = np.concatenate([each for each in layers.values() if each is not None])
    convention = f"{_share_of(passes, len(frozen))} whose slope is below {quantities.FROZEN_SLOPE:g} on every input"
    return Diagnostic(float(frozen.mean()), convention, passes.task.size)


def _share_of(passes: Passes, units: int) -> str:
    scripted = any(isinstance(each, ScriptModule) for each in passes.task.model.as_written.modules())
    return (
        f"share of the {units:,} hidden units"
        + " outside TorchScript" * scripted
        + ("" if passes.layer is None else f" of layer {passes.layer}")
    )
