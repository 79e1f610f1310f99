"""Models that can be seen, from their types alone, to treat each row of a batch by itself and to leave it unchanged."""

from itertools import takewhile

from torch import nn

from .hooks import is_intercepted

_ROWWISE = {nn.Sequential, nn.Identity, nn.Linear, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid}


def is_rowwise(model: nn.Module) -> bool:
    """Types must be exact, as a subclass can do anything."""
    modules = list(model.modules())
    on_inputs = takewhile(lambda module: type(module) is not nn.Linear, modules)
    overwrites = any(getattr(module, "inplace", False) for module in on_inputs)
    return not overwrites and not is_intercepted(model) and all(map(_keeps_rows_apart, modules))


def _keeps_rows_apart(module: nn.Module) -> bool:
    if type(module) is nn.Flatten:
        return module.start_dim > 0
    return not module.training if type(module) is nn.Dropout else type(module) in _ROWWISE
