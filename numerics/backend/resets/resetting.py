"""Replacing units, and clearing what an optimiser remembers of them."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, optim

from .entries import Entries, Index
from .incoming import Recentring, Revival
from .outgoing import Gate, Reader
from .wiring import Wiring

Tensors = Mapping[str, Tensor]
_COPIES_OF_THE_WEIGHT = ("ax", "z", "slow_buffer")
"""The state of averaged, schedule-free and look-ahead optimisers."""


@torch.no_grad()
def reset_units(
    wiring: Wiring,
    tensors: Tensors,
    units: Mapping[str, NDArray[np.intp]],
    random: np.random.Generator,
    *,
    means: Mapping[str, NDArray[Any]] | None = None,
    module_inputs: Mapping[str, Sequence[Tensor]] | None = None,
    in_eval_mode: Container[str] = (),
) -> dict[str, list[Index]]:
    """Reset these units of each layer in `tensors`, the parameters and buffers. Returns the entries that were set.

    The readers' biases take over the units' `means`. `module_inputs` are the latest inputs of the modules that
    `recentrings` and `revivals` name, without which the traced ones serve.
    The modules `in_eval_mode` normalise by their running statistics.
    """
    changed: dict[str, list[Index]] = defaultdict(list)
    chosen = {name: np.zeros(wiring.layers[name].count + 1, bool) for name in units if len(units[name])}

    latest = module_inputs or {}

    def fill(entries: Entries, name: str, values: Callable[[Index], Any] | None = None) -> None:
        if (index := entries.index(chosen[name])) is not None:
            tensor = tensors[entries.name]
            if entries.spread:
                drawn = random.uniform(-entries.spread, entries.spread, tensor[index].shape)
                tensor[index] = torch.from_numpy(drawn).to(tensor.dtype).to(tensor.device)
            else:
                tensor[index] = entries.value if values is None else values(index).to(tensor)
            changed[entries.name].append(index)

    def recentre(norm: Recentring, name: str) -> None:
        centres = torch.stack([*map(norm.means, latest.get(norm.module, ()))] or [norm.traced_means]).mean(0)
        if norm.offset is None:
            fill(norm.gain, name, lambda index: centres[index].sign())
        else:
            fill(norm.offset, name, lambda index: -centres[index])

    # In this order, a new unit's bias is not moved, and a weight between two reset units ends at 0.
    for name, mask in chosen.items():
        mask[units[name]], layer = True, wiring.layers[name]
        for reader in layer.readers if means is not None else ():
            _keep_mean(reader, tensors, mask, units[name], means[name])  # type: ignore[index]
        for gate in layer.gates:
            if gate.module in in_eval_mode:
                _keep_constant(gate, tensors, mask)
    for name in chosen:
        for entries in wiring.layers[name].incoming:
            fill(entries, name)
        for norm in wiring.layers[name].recentrings:
            recentre(norm, name)
    for name in chosen:
        layer = wiring.layers[name]
        for entries in (*(each.entries for each in layer.readers), *(e for gate in layer.gates for e in gate.running)):
            fill(entries, name)
    for name, mask in chosen.items():
        for revival in wiring.layers[name].revivals:
            _revive(revival, tensors[revival.weight.name], mask, latest.get(revival.module) or [revival.traced_input])
    return changed


def _revive(revival: Revival, weight: Tensor, chosen: NDArray[np.bool_], inputs: Sequence[Tensor]) -> None:
    if (index := revival.weight.index(chosen)) is not None:
        drawn = weight[index]
        peaks = torch.stack([revival.peaks(each, drawn) for each in inputs]).amax(0)
        silent = peaks.view([1 if size == 1 else -1 for size in revival.weight.owners.shape]) <= 0
        weight[index] = drawn.where(~silent, 0 - drawn)


def _keep_mean(reader: Reader, tensors: Tensors, chosen: NDArray[np.bool_], units: Any, means: NDArray[Any]) -> None:
    entries, bias = reader
    if bias is None or not tensors[bias.name].requires_grad or (index := entries.index(chosen)) is None:
        return
    by_unit, weight = np.zeros(len(chosen)), tensors[entries.name]
    by_unit[units] = means
    if sum(size > 1 for size in entries.owners.shape) > 1 or entries.owners.shape == bias.owners.shape:
        index = (...,)  # A grouped convolution.
    parts = weight[index] * torch.from_numpy(by_unit[entries.owners]).to(weight.dtype).to(weight.device)[index]
    tensors[bias.name].add_(parts.sum(bias.summed_axes))


def _keep_constant(gate: Gate, tensors: Tensors, chosen: NDArray[np.bool_]) -> None:
    """What a batch norm in eval mode makes of a dead unit."""
    if gate.offset is not None and gate.running and (index := gate.gain.index(chosen)) is not None:
        mean, variance, gain = (tensors[each.name][index] for each in (*gate.running, gate.gain))
        tensors[gate.offset.name][index] -= gain * mean / (variance + gate.epsilon).sqrt()


@torch.no_grad()
def clear_state(optimizer: optim.Optimizer, parameter: Tensor, index: Index = (...,)) -> None:
    """Make these entries new to the optimiser. The count of steps, which the whole parameter shares, stays."""
    if isinstance(optimizer, optim.LBFGS):
        optimizer.state.clear()  # Its history couples all the weights.
    for key, value in optimizer.state.get(parameter, {}).items():
        if not isinstance(value, Tensor) or value.shape != parameter.shape or key == "step":
            continue
        if key in _COPIES_OF_THE_WEIGHT:
            value[index] = parameter[index].to(value)
        elif key in ("step_size", "sum"):  # Rprop's and Adagrad's do not start at 0.
            group = next(each for each in optimizer.param_groups if any(own is parameter for own in each["params"]))
            value[index] = group["lr"] if key == "step_size" else group.get("initial_accumulator_value", 0)
        elif value.is_sparse:
            dense = value.to_dense()
            dense[index] = 0
            value.copy_(dense.to_sparse(value.sparse_dim()))
        else:
            value[index] = 0
