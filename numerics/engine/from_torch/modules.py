"""The torch modules that correspond to the engine's networks."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...activations import ACTIVATIONS
from ...perceptrons import LOSSES, Architecture, Layers
from ...torch_compat import is_intercepted
from ..learners import OptimizerSettings

ACTIVATION_MODULES: dict[str, type[nn.Module]] = {
    name: getattr(nn, function.torch_module) for name, function in ACTIVATIONS.items()
}


def build_module(network: Architecture, parameters: NDArray[np.float32]) -> nn.Sequential:
    """A float32 network with its own copy of the parameters. It draws no random numbers."""
    modules: list[nn.Module] = []
    for below, above in pairwise(network.sizes):
        modules += [nn.Linear(below, above, device="meta"), ACTIVATION_MODULES[network.activation]()]
    module = nn.Sequential(*modules[:-1])
    shapes = {name: parameter.shape for name, parameter in module.named_parameters()}
    parts = torch.tensor(parameters, dtype=torch.float32).split([shape.numel() for shape in shapes.values()])
    state = {name: part.reshape(shape).clone() for (name, shape), part in zip(shapes.items(), parts, strict=True)}
    module.load_state_dict(state, assign=True)
    return module


def build_optimizer(settings: OptimizerSettings, parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    kind = torch.optim.AdamW if settings.adam else torch.optim.SGD
    return kind(parameters, lr=settings.lr, weight_decay=settings.weight_decay)


def recognise(model: nn.Module, input_axes: int, loss: str) -> tuple[Architecture, Layers] | None:
    """The network that our copy of a module is certain to compute and to train as, or None.

    That takes `nn.Sequential`s of float32 linear layers on the CPU with one kind of activation between them, perhaps
    after `nn.Flatten`. Types must be exact, as a subclass can do anything.
    """
    if loss not in LOSSES or is_intercepted(model):
        return None
    steps = [module for module in _steps(model) if not _does_nothing(module)]
    if steps and type(steps[0]) is nn.Flatten and (steps[0].start_dim, steps[0].end_dim) == (1, -1):
        steps = steps[1:]
    elif input_axes != 2:
        return None
    linears = [module for module in steps[::2] if type(module) is nn.Linear]
    activation, *others = {_activation_name(module) for module in steps[1::2]} or {None}
    if activation is None or others or len(steps) != 2 * len(linears) - 1 or not _are_plain(linears):
        return None
    layers = [_layer(linear) for linear in linears]
    sizes = (layers[0].shape[1] - 1, *(layer.shape[2] for layer in layers))
    network = Architecture(sizes, activation, loss, tuple(float(linear.bias is not None) for linear in linears))
    return (network, layers) if min(sizes) > 0 and [layer.shape[1:] for layer in layers] == network.shapes else None


def is_plain_tensor(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided


def _steps(module: nn.Module) -> Iterator[nn.Module]:
    if type(module) is nn.Sequential:
        for child in module:
            yield from _steps(child)
    else:
        yield module


def _does_nothing(module: nn.Module) -> bool:
    return type(module) is nn.Identity or (type(module) is nn.Dropout and not (module.training and module.p))


def _activation_name(module: nn.Module) -> str | None:
    """Only with the default settings, apart from `inplace`."""
    name = next((name for name, kind in ACTIVATION_MODULES.items() if type(module) is kind), None)
    if name is None:
        return None
    default = ACTIVATION_MODULES[name]()
    settings = set(getattr(default, "__constants__", ())) - {"inplace"}
    return name if all(getattr(module, each) == getattr(default, each) for each in settings) else None


def _are_plain(linears: list[nn.Linear]) -> bool:
    """Whether every weight is an ordinary float32 parameter that trains, and is used once."""
    weights = [weight for linear in linears for weight in (linear.weight, linear.bias) if weight is not None]
    return (
        all(type(weight) is nn.Parameter and is_plain_tensor(weight) for weight in weights)
        and all(weight.dtype == torch.float32 and weight.requires_grad for weight in weights)
        and all(linear.bias is None or linear.bias.shape == linear.weight.shape[:1] for linear in linears)
        and len(set(map(id, weights))) == len(weights)
    )


def _layer(linear: nn.Linear) -> NDArray[np.float32]:
    weight = linear.weight.detach().numpy()
    bias = np.zeros(len(weight), np.float32) if linear.bias is None else linear.bias.detach().numpy()
    return np.vstack([weight.T, bias])[None]
