"""Changes to our own copy of an optimiser."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, optim

_COUNTERS = ("step", "mu_product", "eta", "mu")


def moments_of(optimizer: Any, weight: Tensor) -> list[Tensor]:
    """The state that has a number for each entry of the weight."""
    state = optimizer.state.get(weight, {})
    return [
        each
        for key, each in state.items()
        if torch.is_tensor(each) and each.shape == weight.shape and key not in _COUNTERS
    ]


def clear(optimizer: optim.Optimizer) -> None:
    if isinstance(optimizer, optim.Adagrad):  # Its constructor makes the state, and its steps do not.
        for state in optimizer.state.values():
            state["step"].zero_()
            state["sum"].fill_(optimizer.defaults["initial_accumulator_value"])
        return
    optimizer.state.clear()
    for inner in vars(optimizer).values():
        if isinstance(inner, optim.Optimizer):
            clear(inner)


def paced(optimizer: optim.Optimizer, factors: Sequence[float], beta1: Callable[[float], float]) -> Iterator[None]:
    """Each `next` sets the optimiser for its next step."""
    sizes = [(group, group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None]
    for group in (group for group in optimizer.param_groups if "betas" in group):
        group["betas"] = (beta1(float(group["betas"][0])), *group["betas"][1:])
    for factor in factors:
        for group, lr in sizes:
            group["lr"] = lr * factor
        yield


def fuse(optimizer: optim.Optimizer) -> None:
    """On a CPU, torch's fused Adam takes the same step several times faster than its default."""
    for group in optimizer.param_groups if type(optimizer) in (optim.Adam, optim.AdamW) else ():
        plain = not (group["capturable"] or group["differentiable"])
        if plain and all(each.is_cpu and _is_dense(each) for each in group["params"]):
            group.update(fused=True, foreach=False)


def _is_dense(weight: Tensor) -> bool:
    return weight.is_contiguous() or weight.is_contiguous(memory_format=torch.channels_last)
