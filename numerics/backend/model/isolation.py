"""Borrowing a user's model, and giving it back exactly as it was."""

import sys
import warnings
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from trainability.numerics.arguments import whole_number
from trainability.numerics.backend.model.functional import FunctionalModel
from trainability.numerics.seeding import seeded

_CONTAINERS = (dict, OrderedDict, defaultdict, set, list, deque)


@contextmanager
def borrowed(
    model: nn.Module, *, train: bool = False, seed: int = 0, dtype: torch.dtype | None = None
) -> Iterator[FunctionalModel]:
    """The model, running on copies of its weights and buffers, in eval mode unless `train`.

    The model's own tensors are never computed with, so their values, gradients, hooks and any graph that the caller
    is about to differentiate stay untouched. The modules themselves are used, not copied, because closures and hooks
    that refer to them would not follow a copy.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    whole_number("seed", seed, least=0)
    model = _unwrapped(model)
    device = next(model.parameters(), torch.empty(0)).device
    if device.type == "meta":
        raise ValueError("the model is on the meta device, so it has no weights to measure")
    with _plain_torch(model, device), seeded(seed, device), ExitStack() as undo:
        for module in model.modules():
            _restore_later(module, undo)
        yield FunctionalModel(model, train=train, dtype=dtype)


def _unwrapped(model: nn.Module) -> nn.Module:
    """Without the wrappers that compile a model or spread it over devices: they keep state of their own."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    compiled = model._modules["_orig_mod"] if "_orig_mod" in model._modules else None  # noqa: SIM401
    return model if compiled is None else _unwrapped(compiled)


@contextmanager
def _plain_torch(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Gradients on, and off whatever would lower the precision or compute one thing with them and another without."""
    with ExitStack() as undo:
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        undo.enter_context(torch.autocast(device.type, enabled=False))
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        undo.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "There is a performance drop")
        if "torch._dynamo" in sys.modules:
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        if device.type == "cuda":
            # cuDNN refuses to differentiate a recurrent layer in eval mode.
            recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
            undo.enter_context(torch.backends.cudnn.flags(enabled=not recurrent, allow_tf32=False))
        yield


def _restore_later(module: nn.Module, undo: ExitStack) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        # A scripted module keeps these outside its __dict__.
        undo.callback(setattr, module, "training", module.training)
        tables: list[Any] = [module._parameters, module._buffers]
        for table in tables:
            for name, tensor in table.items():
                undo.callback(table.__setitem__, name, tensor)
        return
    attributes = vars(module)
    containers = [attributes, *(value for value in attributes.values() if type(value) in _CONTAINERS)]
    undo.callback(_refill, [(container, container.copy()) for container in containers])


def _refill(snapshots: list[tuple[Any, Any]]) -> None:
    for container, contents in snapshots:
        container.clear()
        (container.extend if isinstance(container, list | deque) else container.update)(contents)
