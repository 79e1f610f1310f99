"""Measuring a copy of the user's model, under settings that only this thread sees."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from ...arguments import whole_number
from ...random_numbers.seeding import intercept, seeded
from ...runtime.function_transforms import no_fallback_warnings
from .copying import internals
from .functional import FunctionalModel
from .kernels import plain_kernels
from .precision import full_precision


@contextmanager
def private_copy(
    model: nn.Module,
    *,
    train: bool = False,
    seed: int = 0,
    dtype: torch.dtype | None = None,
    earlier: FunctionalModel | None = None,
) -> Iterator[FunctionalModel]:
    """A copy of the model, in eval mode unless `train`, with gradients on, full precision and private generators.

    The model is only read, so nothing has to be undone, and another thread may go on using it. It may have trained
    since an `earlier` copy was made, whose weights and buffers are then taken.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    whole_number("seed", seed, least=0)
    while (inner := internals.wrapped(model)) is not None:
        model = inner
    device = next(model.parameters(), torch.empty(0)).device
    if device.type == "meta":
        raise ValueError("the model is on the meta device, so it has no weights to measure")
    with ExitStack() as settings:
        if torch.is_inference_mode_enabled():
            settings.enter_context(torch.inference_mode(False))
        settings.enter_context(torch.enable_grad())
        settings.enter_context(no_fallback_warnings())
        if torch.is_autocast_enabled(device.type):
            settings.enter_context(torch.autocast(device.type, enabled=False))
        generators = settings.enter_context(seeded(seed, intercept=False))
        functional = FunctionalModel(model, generators, train=train, dtype=dtype, earlier=earlier)
        settings.enter_context(full_precision(device))
        for mode in plain_kernels(functional.module, device):
            settings.enter_context(mode)
        intercept(True)
        yield functional
