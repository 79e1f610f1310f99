"""The private attributes of torch's modules that copying a model depends on."""

from collections import OrderedDict
from typing import Any

from torch import Tensor, nn

from ..hooks import Observer

_TABLES = [name for name, value in vars(nn.Module()).items() if isinstance(value, dict | set)]
_SPREAD = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def attributes(value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """An object's attributes, and apart from them new tables in place of a module's many empty ones."""
    try:
        held = object.__getattribute__(value, "__dict__").copy()
    except AttributeError:
        return {}, {}
    if not issubclass(type(value), nn.Module):
        return held, {}
    held.pop("_compiled_call_impl", None)
    for name in ("_forward_hooks", "_forward_pre_hooks"):
        if type(hooks := held.get(name)) is OrderedDict and Observer in map(type, hooks.values()):
            held[name] = OrderedDict(pair for pair in hooks.items() if type(pair[1]) is not Observer)
    if wrapped(value) is not None:
        for name in ("forward", "_forward", "dynamo_ctx"):
            held.pop(name, None)
    return held, {name: type(held.pop(name))() for name in _TABLES if name in held and not held[name]}


def slots(model: nn.Module) -> list[tuple[Any, str, Tensor]]:
    """Each table and name under which a module holds a parameter or a buffer; a shared tensor has several."""
    tables: list[Any] = [table for module in model.modules() for table in (module._parameters, module._buffers)]
    return [(table, name, tensor) for table in tables for name, tensor in table.items() if tensor is not None]


def own_references(model: nn.Module) -> list[Any]:
    """Where torch itself keeps the parameters and buffers, and keeps them up to date."""
    recurrent = [module for module in model.modules() if isinstance(module, nn.RNNBase)]
    return [
        *(table for table, _, _ in slots(model)),
        *(each for module in recurrent for each in (module._flat_weights, *module._flat_weight_refs)),
    ]


def wrapped(module: nn.Module) -> nn.Module | None:
    """The module inside, if this one only compiles it or spreads it over devices."""
    children = vars(module).get("_modules")
    return children.get("module" if isinstance(module, _SPREAD) else "_orig_mod") if type(children) is dict else None


def make_eager(copied: nn.Module) -> None:
    if (inner := wrapped(copied)) is not None:
        vars(copied)["forward"] = inner.__call__


def uncompiled(function: Any) -> Any:
    """The function that `torch.compile` made this one from, or None."""
    compiled = function.__globals__.get("__name__") == "torch._dynamo.eval_frame"
    return vars(function).get("_torchdynamo_orig_callable") if compiled else None
