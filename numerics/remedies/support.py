"""What a remedy cannot be attached to: sharded weights, optimisers that would undo it, and too little precision."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn, optim

from ..generators import seeded
from ..units.resetting import is_per_entry

_SHARDED = {"FullyShardedDataParallel", "FSDPModule", "FlatParameter", "DTensor", "ShardedTensor"}
_TRIAL_SHAPE, _TRIAL_STEPS = (64, 64), 24
"""Smaller weights are spared quantised state, and in fewer steps a look-ahead might not look back."""


def class_names(value: Any) -> set[str]:
    return {each.__name__ for each in type(value).__mro__}


def require_whole_weights(model: nn.Module) -> None:
    for each in (*model.modules(), *model.parameters()):
        # FSDP and DeepSpeed mark the plain parameters that they shard.
        if _SHARDED & class_names(each) or {"_fsdp_flattened", "ds_id"} & vars(each).keys():
            raise TypeError(
                "a remedy cannot act on sharded weights, as under FSDP, tensor parallelism or ZeRO, since no process "
                "has a whole unit: use DistributedDataParallel"
            )


def require_precision(weights: Mapping[str, Tensor], remedy: str) -> None:
    """For a remedy that moves the weights a little at a time."""
    for name, weight in weights.items():
        if weight.itemsize < 4:
            raise TypeError(
                f"{name} is in {weight.dtype}, which would round the small changes of {remedy} away: keep the weights "
                "in float32, and use autocast"
            )


def require_visible_decay(optimizer: optim.Optimizer, decay: float) -> None:
    for group in optimizer.param_groups:
        # A scheduler notes the step size that it will warm up to.
        share = decay * max(float(group.get(key) or 0) for key in ("lr", "initial_lr", "max_lr"))
        if 0 < share < 2**-24 and any(each.dtype is torch.float32 for each in group["params"]):
            raise ValueError(f"step size × decay is {share:.2g}, which torch.float32 would round away: raise one")


def require_plain_steps(optimizer: optim.Optimizer) -> None:
    """torch's own optimisers are supported. Any other must pass a trial, which a new one of its class takes."""
    if any(isinstance(each, optim.Optimizer) for each in vars(optimizer).values()):
        fault = "it steps through another optimiser, as SAM and ZeRO do"
    elif type(optimizer).step.__module__.startswith("torch.optim."):
        return
    else:
        fault = "a new one could not be built from its settings and stepped, to try it"
        with suppress(Exception), seeded(0), torch.no_grad():
            fault = _trial(optimizer)
    if fault:
        raise TypeError(f"a remedy cannot act through {type(optimizer).__name__}: {fault}. Use one of torch.optim's")


def _trial(optimizer: Any) -> str:
    """Move a weight between two steps, and see whether it stays there. Returns what went wrong, if anything did."""
    kind, first = type(optimizer), optimizer.param_groups[0]
    weight = nn.Parameter(torch.ones(_TRIAL_SHAPE, device=first["params"][0].device))
    settings, (_, *accepted) = vars(optimizer) | first, inspect.signature(kind).parameters
    twin = kind([weight], **{key: settings[key] for key in settings.keys() & accepted})
    twin.param_groups[0]["lr"] = first.get("lr") and 1e-4
    for step in range(_TRIAL_STEPS):
        weight.add_(step == 1).grad = torch.full_like(weight, (-1) ** step)
        twin.step()
    if not (weight - 2).abs().max() < 0.25:
        return "it would undo changes to the weights, as schedule-free optimisers and MADGRAD do"
    state = [each for key, each in twin.state[weight].items() if is_per_entry(key, each, weight)]
    return "" if all(each.is_floating_point() for each in state) else "its state is quantised, so cannot be cleared"
