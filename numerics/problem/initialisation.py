"""Drawing a model's weights anew, with the initialisers that its modules have."""

import inspect
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from textwrap import shorten
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..generators import seeded
from ..torch_compat import RESET_METHODS
from .copying import Copier
from .model import ModelCopy
from .tensors import Weights

_OWN_SCHEMES = ("_init_weights", "init_weights", "_initialize_weights", "initialize_weights")


class NoInitialiser(ValueError):
    """The model does not say how its weights are drawn."""

    def __str__(self) -> str:
        return f"cannot re-initialise {self.args[0]}. Pass as `reference` a function that builds a fresh model"


class Initialiser:
    def __init__(self, model: ModelCopy, names: Collection[str]) -> None:
        """For the weights of these `names`. The model must be at its checkpoint."""
        self._model, self._names = model, names
        parameters = [(each, nn.Parameter(each.detach().clone())) for each in model.parameters.values()]
        self._module = Copier(parameters)(model.module)
        stated = {id(each) for owner in self._module.modules() if _states_scheme(owner) for each in owner.parameters()}
        self.unstated = [
            name for name, each in self._module.named_parameters() if name in names and id(each) not in stated
        ]
        """The weights for which only torch's default is known, which their author may well have overridden."""

    @torch.no_grad()
    def __call__(self, seed: int) -> Weights:
        """The new weights, and the buffers that changed with them, such as a batch norm's statistics.

        A weight that no initialiser sets, such as a bare parameter, is left out.
        """
        held = dict(self._module.named_parameters())
        wanted = [held[name] for name in self._names]
        modules = list(_inside_out(self._module, set(map(id, wanted))))
        with seeded(seed), _plain_weights(modules):
            # Whatever is still NaN afterwards was reached by no initialiser.
            for weight in wanted:
                weight.fill_(math.nan)
            for call in _initialisers(modules):
                call()
        held = dict(self._module.named_parameters())  # An initialiser may have replaced some.
        drawn = {name: held[name].detach().to(self._model.dtype) for name in self._names}
        if not (drawn := {name: weight for name, weight in drawn.items() if not weight.sum().isnan()}):
            raise NoInitialiser(f"{shorten(', '.join(self._names), 300)}: no module's reset_parameters() sets it")
        before = self._model.buffers()
        for name, buffer in self._module.named_buffers():
            if name in before and buffer.shape == before[name].shape and not torch.equal(buffer, before[name]):
                drawn[name] = buffer.to(before[name])
        return {name: each.to(self._model.device, copy=True) for name, each in drawn.items()}


def _inside_out(module: nn.Module, wanted: set[int]) -> Iterator[nn.Module]:
    """Each module after its children, as constructors finish. A part whose weights all stay is left out whole."""
    held = set(map(id, module.parameters()))
    if held & wanted or not held:
        for child in module.children():
            yield from _inside_out(child, wanted)
        yield module


def _initialisers(modules: list[nn.Module]) -> Iterator[Callable[[], Any]]:
    """torch's defaults first, then the schemes with which a model overrides them."""
    for module in modules:
        if reset := _method(module, RESET_METHODS, arguments=0):
            yield reset
    claimed: set[nn.Module] = set()
    for owner in modules:
        # This is the form that transformers' models have. Their `init_weights` would patch torch for every thread.
        if scheme := _method(owner, _OWN_SCHEMES, arguments=1):
            own = set(owner.modules()) - claimed
            yield from (partial(scheme, module) for module in modules if module in own)
            claimed |= own
        elif scheme := _method(owner, _OWN_SCHEMES, arguments=0):
            yield scheme
    configs: Any = next((owner.peft_config for owner in reversed(modules) if hasattr(owner, "peft_config")), {})
    for layer in filter(_is_adapter, modules):
        yield from (partial(_reset_adapter, layer, name, config) for name, config in configs.items())


def _is_adapter(module: nn.Module) -> bool:
    """Whether it is one of PEFT's layers."""
    return hasattr(type(module), "adapter_layer_names") and hasattr(type(module), "get_base_layer")


def _reset_adapter(layer: Any, name: str, config: Any) -> None:
    if config.peft_type == "IA3" and config.init_ia3_weights:
        layer.reset_ia3_parameters(name)
    elif config.peft_type == "LORA" and config.init_lora_weights in (True, False, "gaussian"):
        layer.reset_lora_parameters(name, config.init_lora_weights)
    else:
        raise NoInitialiser(f"the adapter {name}: only the usual initialisations of LoRA and IA³ are known")


def _states_scheme(module: nn.Module) -> bool:
    """Whether its author or its library, other than torch itself, says how all the weights within it are drawn."""
    methods = _method(module, RESET_METHODS, 0), _method(module, _OWN_SCHEMES, 0), _method(module, _OWN_SCHEMES, 1)
    return _is_adapter(module) or any(each and not each.__module__.startswith("torch.") for each in methods)


def _method(module: nn.Module, names: tuple[str, ...], arguments: int) -> Callable[..., Any] | None:
    """The first of these methods that needs exactly so many arguments."""
    for name in () if isinstance(module, torch.jit.ScriptModule) else names:
        if hasattr(type(module), name) and callable(method := getattr(module, name)):
            parameters = inspect.signature(method).parameters.values()
            needed = sum(each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
            if needed == arguments:
                return method
    return None


@contextmanager
def _plain_weights(modules: list[nn.Module]) -> Iterator[None]:
    """For weights that are computed from other parameters, as under weight norm, spectral norm and pruning.

    An initialiser would write to the computed tensor, which is then lost. So inside this block each is a plain tensor,
    and afterwards its sources are set to give its new value.
    """
    computed = [(module, name) for module in dict.fromkeys(modules) for name in _computed(module)]
    for module, name in computed:
        vars(module)[name] = torch.full_like(getattr(module, name), math.nan)
    # A parametrization is a property of a class that is made for the one module.
    kinds = {module: type(module) for module in modules if parametrize.is_parametrized(module)}
    for module in kinds:
        module.__class__ = parametrize.type_before_parametrizations(module)
    yield
    for module, kind in kinds.items():
        module.__class__ = kind
    for module, name in computed:
        if not vars(module)[name].isnan().any():
            _set_sources(module, name, vars(module)[name])


def _computed(module: nn.Module) -> list[str]:
    """The names of its weights that a parametrization computes, or a hook of torch's older utilities."""
    held = (name for name, value in vars(module).items() if isinstance(value, Tensor))
    hooked = [name for name in held if hasattr(module, f"{name}_orig") or hasattr(module, f"{name}_g")]
    return [*getattr(module, "parametrizations", ()), *hooked]


def _set_sources(module: Any, name: str, value: Tensor) -> None:
    if parametrize.is_parametrized(module, name):
        try:
            setattr(module, name, value)
        except RuntimeError:  # As in torch, a parametrization without an inverse takes the weight as its source.
            module.parametrizations[name].original.copy_(value)
    elif hasattr(module, f"{name}_orig"):
        getattr(module, f"{name}_orig").copy_(value)
    else:
        lengths = getattr(module, f"{name}_g")
        lengths.copy_(value.square().sum_to_size(lengths.shape).sqrt())
        getattr(module, f"{name}_v").copy_(value)
