"""Replacing units, and clearing what an optimiser remembers of them."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, optim

from .wiring import Entries, Gate, Refit, WiredLayer, Wiring

Tensors = Mapping[str, Tensor]
Index = Any
"""Whatever selects some entries of a tensor, such as a mask."""

_COPIES_OF_THE_WEIGHT = "ax", "z", "slow_buffer"
"""The state of averaged, schedule-free and look-ahead optimisers."""
_COUNTERS = "step", "mu_product", "eta", "mu"
"""These belong to the whole parameter, though they have the shape of one that is a single number."""


@torch.no_grad()
def reset_units(
    wiring: Wiring,
    tensors: Tensors,
    units: Mapping[str, NDArray[np.intp]],
    random: np.random.Generator,
    scales: Mapping[str, float],
    means: Mapping[str, NDArray[Any]] | None = None,
    latest_inputs: Mapping[str, Sequence[Tensor]] = {},
    in_eval_mode: Container[str] = (),
) -> list[tuple[str, Index]]:
    """Redraw the incoming weights of these units of each layer, and zero their outgoing ones. Returns what was set.

    Args:
        wiring: The model's.
        tensors: Its parameters and buffers, which are changed in place.
        units: For each layer, the numbers of the units to reset.
        random: Draws the new weights, uniformly.
        scales: For each matrix, the root mean square of its new weights.
        means: For each of those units, a value that the next layer's bias takes over.
        latest_inputs: For the modules that a `Refit` names, some inputs to use in place of the traced one.
        in_eval_mode: The modules that normalise by their running statistics.
    """
    incoming, outgoing = [], []
    cut: dict[str, NDArray[np.bool_]] = {}
    for name, layer in wiring.layers.items():
        # Each ends with one more place, which an owner of −1 finds.
        chosen, by_unit = np.zeros(layer.units + 1, bool), np.zeros(layer.units + 1)
        if name in units:
            chosen[units[name]], by_unit[units[name]] = True, means[name] if means else 0
        chosen[_stranded(layer, cut, tensors)] = True
        if not chosen.any():
            continue
        incoming += _select(layer.incoming, chosen)
        outgoing += (own := _select(layer.outgoing, chosen))
        for entries, index in own:
            cut[entries.name] = chosen[entries.owners]
            if means and entries.bias:
                _keep_mean(entries, index, *entries.bias, by_unit, tensors)
            if (gate := entries.gate) and "mean" in gate.names:
                _reset_gate(gate, index, tensors, gate.module in in_eval_mode)
    # In this order, a weight between two new units is drawn. At 0, the later unit might have no input to learn from.
    for entries, index in outgoing + incoming:
        tensor = tensors[entries.name]
        bound = entries.spread and (math.sqrt(3) * scales.get(entries.name, 0) or entries.spread)
        tensor[index] = _like(tensor, random.uniform(-bound, bound, tensor[index].shape)) if bound else entries.value
    for entries, index in incoming:
        if refit := entries.refit:
            _make_fire(entries, index, refit, latest_inputs.get(refit.module) or [refit.traced_input], tensors)
    return [(entries.name, index) for entries, index in incoming + outgoing]


def _stranded(layer: WiredLayer, cut: Mapping[str, NDArray[np.bool_]], tensors: Tensors) -> NDArray[np.int64]:
    """The units that would be dead once the `cut` entries are 0, as a channel of a depthwise convolution may be.

    No gradient would pass through them to the new units that they read, so they are reset too.
    """
    matrix, *others = layer.incoming
    if not (layer.is_rectified and matrix.name in cut) or any(each.spread for each in others):
        return np.zeros(0, int)
    is_cut = cut[matrix.name].all(matrix.summed_axes, keepdims=True)
    stranded = np.where(is_cut, matrix.owners, -1)
    for offset in layer.offsets[-1:] if is_cut.any() else ():
        stranded = np.setdiff1d(stranded, offset.owners[(tensors[offset.name] > 0).cpu().numpy()])
    return stranded[stranded >= 0]


def _select(found: Sequence[Entries], chosen: NDArray[np.bool_]) -> list[tuple[Entries, Index]]:
    """Those of the entries that the chosen units have a part in, each with the index of that part."""
    selected = []
    for entries in found:
        places = np.nonzero(chosen[entries.owners])
        if len(places[0]):
            axes = zip(places, entries.owners.shape, strict=True)
            index = tuple(torch.from_numpy(each.copy()) if size > 1 else slice(None) for each, size in axes)
            selected.append((entries, index))
    return selected


def _like(tensor: Tensor, values: NDArray[Any]) -> Tensor:
    return torch.from_numpy(values).to(tensor.dtype).to(tensor.device)


def _keep_mean(weight: Entries, index: Index, bias: str, axes: Any, means: NDArray[Any], tensors: Tensors) -> None:
    """Add to a bias what these outgoing weights make of the units' means."""
    if len({*weight.summed_axes, *axes}) < weight.owners.ndim:
        index = ...  # In a grouped convolution, the rows belong to different units too.
    tensor = tensors[weight.name]
    tensors[bias].add_((tensor[index] * _like(tensor, means[weight.owners])[index]).sum(axes))


def _reset_gate(gate: Gate, index: Index, tensors: Tensors, is_in_eval_mode: bool) -> None:
    """Reset a batch norm's running statistics. In eval mode, its offset takes over what it made of a dead unit."""
    gain, *offset, mean, variance = (tensors[name] for name in gate.names.values())
    if offset and is_in_eval_mode:
        offset[0][index] -= (gain * mean / (variance + gate.epsilon).sqrt())[index]
    mean[index], variance[index] = 0, 1


def _make_fire(entries: Entries, index: Index, refit: Refit, inputs: Sequence[Tensor], tensors: Tensors) -> None:
    """Adjust new entries, so that their units fire for some of the inputs.

    Weights that never give a positive value are negated, unless a single example is all there is to tell by. Behind a
    normalisation over units, new weights would change the other units too. So there the offset centres the unit, or
    without an offset the gain takes the sign of its mean.
    """
    tensor = tensors[entries.name]
    if entries.spread and any(each.numel() * entries.owners.size <= tensor.numel() for each in inputs):
        return
    # Inputs that were all 0 came from dead units, and those that take their place are positive on average.
    inputs = [each + ~each.any() for each in inputs]
    values = torch.cat([refit.run(each.to(tensor), tensors) for each in inputs]).to(tensor)
    peak, mean = (each.view(entries.owners.shape)[index] for each in (values.amax(0), values.mean(0)))
    if entries.spread:
        tensor[index] = tensor[index].where(peak > 0, 0 - tensor[index])
    else:
        tensor[index] = mean.sign() if entries.value else -mean


def is_per_entry(key: str, value: Any, parameter: Tensor) -> bool:
    """Whether this item of an optimiser's state has a number for each of the parameter's entries, as a moment does."""
    return isinstance(value, Tensor) and value.shape == parameter.shape and key not in _COUNTERS


@torch.no_grad()
def clear_state(optimizer: optim.Optimizer, parameter: Tensor, index: Index = ...) -> None:
    """Make these entries of the parameter new to the optimiser. Its count of steps, which all entries share, stays."""
    if isinstance(optimizer, optim.LBFGS):
        optimizer.state.clear()  # Its history couples all the weights.
    for key, value in optimizer.state.get(parameter, {}).items():
        if not is_per_entry(key, value, parameter):
            continue
        if key in _COPIES_OF_THE_WEIGHT:
            value[index] = parameter[index].to(value)
        elif key in ("step_size", "sum"):  # Rprop's and Adagrad's do not start at 0.
            group = next(each for each in optimizer.param_groups if parameter in set(each["params"]))
            value[index] = group["lr"] if key == "step_size" else group.get("initial_accumulator_value", 0)
        elif value.is_sparse:  # Only an embedding's is, which is never reset in part.
            value.zero_()
        else:
            value[index] = 0
