"""Telling whether a function acts entry by entry, and whether it is linear, by trying it. No activation is listed."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...random_numbers.seeding import intercepting, self_intercepting
from ..tensors import map_tensors
from .graph import Kind

ENOUGH_ENTRIES = 64
"""On fewer, a trial could miss a kink by chance, so it is repeated."""

Replay = Callable[[Sequence[Tensor]], Tensor]


def replayer(func: Callable[..., Any], args: Any, kwargs: dict[str, Any], varied: list[Tensor], writes: bool) -> Replay:
    """The call as a function of the `varied` arguments, which overwrites nothing."""

    @self_intercepting
    def replay(values: Sequence[Tensor]) -> Tensor:
        given = {id(tensor): value for tensor, value in zip(varied, values, strict=True)}

        def argument(tensor: Tensor) -> Tensor:
            value = given[id(tensor)] if id(tensor) in given else tensor.detach()
            return value.clone() if writes else value

        named = {key: each for key, each in kwargs.items() if key != "out"}
        return func(*map_tensors(argument, args), **map_tensors(argument, named))

    return replay


def tried_kind(replay: Replay, values: list[Tensor]) -> Kind:
    if not any(each.is_floating_point() for each in values):
        return Kind.AFFINE if isinstance(replay(values), Tensor) else Kind.OTHER
    generator = torch.Generator().manual_seed(0)
    try:
        kinds = {_trial(replay, values, generator) for _ in range(max(1, ENOUGH_ENTRIES // values[0].numel()))}
    except (RuntimeError, ValueError):  # It takes only some values, as a Cholesky factorisation does.
        return Kind.OTHER
    if Kind.OTHER in kinds:
        return Kind.OTHER
    # A choice by a condition on the units, as in where(z > 0, z, 0), is linear only for a fixed condition.
    chooses = not all(each.is_floating_point() for each in values)
    return Kind.NONLINEAR if chooses or Kind.NONLINEAR in kinds else Kind.AFFINE


def _trial(replay: Replay, values: list[Tensor], generator: torch.Generator) -> Kind:
    def uniform(like: Tensor) -> Tensor:
        # This runs inside the model's pass, where it must not count as the model's own draw.
        with intercepting(False):
            return torch.rand(like.shape, generator=generator).to(like.device)

    first, second = (
        [(16 * uniform(each) - 8).to(each.dtype) if each.is_floating_point() else each for each in values]
        for _ in range(2)
    )
    chosen = uniform(values[0]) < 0.5
    mixed = [torch.where(chosen, a, b) for a, b in zip(first, second, strict=True)]
    middle = [(a + b) / 2 if a.is_floating_point() else a for a, b in zip(first, second, strict=True)]
    results = [replay(each) for each in (first, second, mixed, middle)]
    if not isinstance(results[0], Tensor) or results[0].is_complex():
        return Kind.OTHER
    # A cast to half precision rounds, and is still no activation.
    rounding = max(torch.finfo(each.dtype).eps for each in (*values, results[0]) if each.is_floating_point())
    at_first, at_second, at_mixed, at_middle = (each.float() for each in results)

    def close(a: Tensor, b: Tensor) -> bool:
        tolerance = max(1e-4, 8 * rounding)
        return torch.allclose(a, b, tolerance, tolerance, equal_nan=True)

    if not close(at_mixed, torch.where(chosen, at_first, at_second)):
        return Kind.OTHER
    return Kind.AFFINE if close(at_middle, at_first / 2 + at_second / 2) else Kind.NONLINEAR
