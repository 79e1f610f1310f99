"""A borrowed model as a function of its trainable weights."""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from trainability.numerics.backend.model.aliases import Redirect
from trainability.numerics.backend.tensors import all_finite, nbytes

Weights = dict[str, Tensor]


class ModelError(ValueError, RuntimeError):
    """The model or the loss cannot be run on this data."""


class FunctionalModel:
    """Made by `isolation.borrowed`, which undoes the swaps made here."""

    def __init__(self, module: nn.Module, *, train: bool, dtype: torch.dtype | None) -> None:
        self.module = self.as_written = module
        """`module` is what runs: the user's own, or a plainer one that computes the same."""
        self.originals: Weights = dict(module.named_parameters())
        self._check_parameters()
        self.device = next(iter(self.originals.values())).device
        # Sums of half-precision numbers keep three digits, so such a model is measured in float32.
        wide = any(parameter.dtype == torch.float64 for parameter in self.originals.values())
        self.dtype = dtype or (torch.float64 if wide else torch.float32)

        self._parameter_slots = _slots(module, "_parameters", self.originals)
        self._current: Weights = {}
        self.parameters: Weights = {
            name: nn.Parameter(self._copy(parameter), parameter.requires_grad)
            for name, parameter in self.originals.items()
        }
        self.use(self.parameters)
        buffers: Weights = dict(module.named_buffers())
        self._buffer_slots = _slots(module, "_buffers", buffers)
        self._initial_buffers = {name: self._copy(buffer) for name, buffer in buffers.items()}
        self._install_buffers(self._initial_buffers)
        self._copy_plain_tensors()
        module.train(train)

        self.weights: Weights = {name: each for name, each in self.parameters.items() if each.requires_grad}
        self.size = sum(weight.numel() for weight in self.weights.values())
        if not self.weights:
            raise ValueError("the model has no trainable parameters: all have requires_grad=False")
        self.nbytes = nbytes(self.parameters)
        self._redirect: Redirect | None = Redirect(self.originals, self._current, self.dtype)
        self._unpacks: bool | None = None

    def _check_parameters(self) -> None:
        if not self.originals:
            raise ValueError("the model has no parameters")
        for name, parameter in self.originals.items():
            if nn.parameter.is_lazy(parameter):
                raise ValueError(f"{name} is not initialised yet: run the model on one batch first")
            if parameter.is_complex():
                raise TypeError(f"{name} is complex; only real parameters can be measured")

    def require_finite(self) -> None:
        for name, parameter in self.parameters.items():
            if not all_finite(parameter):
                raise ValueError(f"the model's {name} holds NaN or infinity")

    def _copy(self, tensor: Tensor) -> Tensor:
        return tensor.detach().to(self.dtype if tensor.is_floating_point() else tensor.dtype, copy=True)

    def _copy_plain_tensors(self) -> None:
        """Tensors that are neither parameters nor buffers, such as running statistics, may be changed in place too."""
        for attributes in map(vars, self.module.modules()):
            plain = {key: each for key, each in attributes.items() if type(each) is Tensor and not each.requires_grad}
            attributes.update({key: self._copy(each) for key, each in plain.items()})

    def use(self, weights: Weights) -> None:
        """Make the modules compute with these tensors from now on."""
        self._current.update(weights)
        for name, weight in weights.items():
            if attributes := vars(self.originals[name]):
                vars(weight).update(attributes)
        for table, attribute, name in self._parameter_slots:
            table[attribute] = self._current[name]

    @contextmanager
    def using(self, weights: Weights) -> Iterator[None]:
        before = {name: self._current[name] for name in weights}
        self.use(weights)
        try:
            yield
        finally:
            self.use(before)

    def replace_module(self, equivalent: nn.Module) -> None:
        """From now on run this module, which holds the same parameters, in the model's place."""
        self._parameter_slots += _slots(equivalent, "_parameters", self.parameters)
        self.module = equivalent

    @contextmanager
    def running_as_written(self) -> Iterator[None]:
        usual, self.module = self.module, self.as_written
        try:
            yield
        finally:
            self.module = usual

    def buffers(self) -> Weights:
        return {name: table[attribute] for table, attribute, name in self._buffer_slots}

    def reset_buffers(self, values: Weights | None = None) -> None:
        """Give the modules fresh copies of these buffers, by default the checkpoint's."""
        self._install_buffers((values or self._initial_buffers) | self._regrown())

    def _install_buffers(self, values: Weights) -> None:
        fresh = {name: buffer.detach().clone() for name, buffer in values.items()}
        for table, attribute, name in self._buffer_slots:
            table[attribute] = fresh[name]

    def _regrown(self) -> Weights:
        """Buffers that changed their shape. They are caches, whose size the model may have noted elsewhere."""
        return {name: now for name, now in self.buffers().items() if now.shape != self._initial_buffers[name].shape}

    def buffers_moved(self) -> bool:
        before = self._initial_buffers | self._regrown()
        return not all(torch.equal(now, before[name]) for name, now in self.buffers().items())

    def following_aliases(self) -> AbstractContextManager[Any]:
        """A context in which a reference to an original parameter, as from a plain list, finds the tensor in use."""
        return self._redirect or nullcontext()

    def stop_looking_for_aliases(self) -> None:
        """Unless some were found: looking slows every operation."""
        if self._redirect and not self._redirect.found:
            self._redirect = None

    def __call__(self, inputs: Any) -> Any:
        """Call the model, spreading a tuple or dict over its arguments if they fit."""
        positional, named = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
        if self._unpacks is None:
            self._unpacks = not isinstance(inputs, Tensor) and _fits(self.module, positional, named)
        with self.following_aliases():
            return self.module(*positional, **named) if self._unpacks else self.module(inputs)


def _slots(model: nn.Module, kind: str, named: Weights) -> list[tuple[Any, str, str]]:
    """Each place where a module holds one of these tensors; a shared tensor has several."""
    names = {id(tensor): name for name, tensor in named.items()}
    tables = [getattr(module, kind) for module in model.modules()]
    return [(table, key, names[id(tensor)]) for table in tables for key, tensor in table.items() if tensor is not None]


def _fits(module: nn.Module, positional: Any, named: dict[str, Any]) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return len(module.forward.schema.arguments) > 2  # type: ignore[attr-defined]
    try:
        inspect.signature(module.forward).bind(*positional, **named)
    except TypeError:
        return False
    return True
