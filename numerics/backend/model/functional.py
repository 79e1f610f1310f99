"""A copy of a model as a function of its trainable weights."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ...random_numbers.seeding import PrivateGenerators, intercept, seeded, self_intercepting
from ..tensors import all_finite, map_tensors, nbytes
from .aliases import Redirect
from .copying import internals
from .copying.copier import Copier, State
from .copying.hook_state import hook_state
from .hooks import GradientHooks, gradient_hooks
from .kernels import NoFastPath, has_fast_path

Weights = dict[str, Tensor]
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)


class ModelError(ValueError, RuntimeError):
    """The model or the loss cannot be run on this data."""


class FunctionalModel:
    """Made by `isolation.private_copy`. Its modules and tensors are copies, which may be changed and hooked freely."""

    def __init__(
        self,
        original: nn.Module,
        generators: PrivateGenerators,
        *,
        train: bool,
        dtype: torch.dtype | None,
        earlier: "FunctionalModel | None" = None,
    ) -> None:
        self.originals: Weights = dict(original.named_parameters())
        self._check_parameters()
        self.device = next(iter(self.originals.values())).device
        # Sums of half-precision numbers keep three digits, so such a model is measured in float32.
        wide = any(parameter.dtype == torch.float64 for parameter in self.originals.values())
        self.dtype = dtype or (torch.float64 if wide else torch.float32)
        self._intercepts = True
        self.generators, self.draws = generators, True
        """Private random generators, and whether the model, the loss or the data may draw from them."""

        self.parameters: Weights = {
            name: nn.Parameter(self._copy(parameter), parameter.requires_grad)
            for name, parameter in (earlier.parameters if earlier else self.originals).items()
        }
        self.weights: Weights = {name: each for name, each in self.parameters.items() if each.requires_grad}
        self.size = sum(weight.numel() for weight in self.weights.values())
        if not self.weights:
            raise ValueError("the model has no trainable parameters: all have requires_grad=False")
        self.nbytes = nbytes(self.parameters)
        buffers: Weights = dict(original.named_buffers())
        values = buffers | (earlier._initial_buffers if earlier else {})
        self._initial_buffers: Weights = {name: self._copy(values[name]) for name in buffers}
        originals, copies = self.originals | buffers, self.parameters | self._initial_buffers
        self._pairs = [(originals[name], copies[name]) for name in originals]
        self._copier = Copier(self._pairs, private=hook_state(original))
        self.module = self.as_written = self._copier(original, self._copy)
        """`module` is what runs: the copy of the user's, or a plainer one that computes the same."""
        self._own_references = {id(each) for each in internals.own_references(original)}
        self._attributes = {name: self.follow(vars(each).copy()) for name, each in self.originals.items() if vars(each)}

        found = _slots(self.module, copies)
        self._parameter_slots = [slot for slot in found if slot[-1] in self.parameters]
        self._buffer_slots = [slot for slot in found if slot[-1] not in self.parameters]
        self._current = self.parameters.copy()
        self.use(self.parameters)
        self._install_buffers(self._initial_buffers)
        self.module.train(train)
        for module in self.module.modules() if train else ():
            if type(module) in _DROPOUTS and module.p:
                vars(module)["forward"] = self_intercepting(module.forward)

        slots = {name: (table, key) for table, key, name in found}
        by_id = [{id(named[name]): slot for name, slot in slots.items()} for named in (originals, copies)]
        widened = {each.dtype for each in self.originals.values() if each.is_floating_point()} - {self.dtype}
        self._redirect = Redirect(by_id[0], by_id[1], widened, self.dtype)
        self._mode: AbstractContextManager[Any] = self._redirect
        self._unpacks: bool | None = None

    def follow(self, value: Any) -> Any:
        """A loss, a dataset, a layer or any other object of the user's, made to refer to the copy of the model."""
        return self._copier(value)

    def follow_training(self, value: Any, earlier: "FunctionalModel | None" = None) -> Any:
        """As `follow`, for optimisers and their hooks. They write to what they hold, so all of that is copied.

        The value refers to the user's model, or to an `earlier` copy of it.
        """
        own, pairs = [*self.as_written.modules(), *self.parameters.values()], self._copier.pairs()
        if earlier:
            theirs = {id(original): each for original, each in earlier._copier.pairs()}
            pairs = [(theirs[id(original)], each) for original, each in pairs if id(original) in theirs]
        return Copier(pairs, shared=own, state=State.ALL)(value)

    def gradient_hooks(self) -> dict[str, GradientHooks]:
        """For each weight that has any. They are still the user's own: pass them to `follow_training`."""
        hooks = {name: gradient_hooks(self.originals[name], weight) for name, weight in self.weights.items()}
        return {name: each for name, each in hooks.items() if any(each)}

    def seeded(self, seed: int) -> AbstractContextManager[PrivateGenerators]:
        return seeded(seed, intercept=self._intercepts)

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

    def use(self, weights: Weights) -> None:
        """Make the modules compute with these tensors from now on."""
        self._copier.rekey(self._current, weights)
        self._current.update(weights)
        for name, weight in weights.items():
            if attributes := self._attributes.get(name):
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
        self._parameter_slots += _slots(equivalent, self.parameters)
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
        """A context in which a direct reference to a parameter, as from a plain list, finds the tensor in use."""
        return self._mode

    def start_trial(self) -> None:
        """From here to `end_trial`, the data, the model and the loss must each run once."""
        self.generators.draws = self.generators.intercepted = 0

    def end_trial(self) -> None:
        """Stop looking for aliases and for random draws, unless there are some: looking slows every operation."""
        holders = {id(each) for original, _ in self._pairs for each in self._copier.referrers[id(original)]}
        if not self._redirect.found and holders <= self._own_references:
            self._mode = NoFastPath() if has_fast_path(self.module) else nullcontext()
        self.draws, self._intercepts = self.generators.draws > 0, self.generators.intercepted > 0
        intercept(self._intercepts)

    def keep_intercepting(self) -> None:
        """For data that the trial did not see, and that draws random numbers."""
        self.draws = self._intercepts = True
        intercept(True)

    def caller(self, inputs: Any, dtype: torch.dtype) -> Callable[[nn.Module], Any]:
        """A function that calls a model of this kind, whose weights have this dtype, on the inputs."""
        unpacks = not isinstance(inputs, Tensor) and self._unpacks

        def call(module: nn.Module) -> Any:
            own = map_tensors(lambda each: each.to(dtype if each.is_floating_point() else None, copy=True), inputs)
            return module(own) if not unpacks else module(**own) if isinstance(own, dict) else module(*own)

        return call

    def __call__(self, inputs: Any) -> Any:
        """Call the model, spreading a tuple or dict over its arguments if they fit."""
        positional, named = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
        if self._unpacks is None or isinstance(inputs, Tensor):
            self._unpacks = None if isinstance(inputs, Tensor) else _fits(self.module, positional, named)
        with self.following_aliases():
            return self.module(*positional, **named) if self._unpacks else self.module(inputs)


def _slots(model: nn.Module, named: Weights) -> list[tuple[Any, str, str]]:
    """The table and the key of each place where a module holds one of these tensors, and the tensor's name."""
    names = {id(tensor): name for name, tensor in named.items()}
    return [(table, key, names[id(tensor)]) for table, key, tensor in internals.slots(model) if id(tensor) in names]


def _fits(module: nn.Module, positional: Any, named: dict[str, Any]) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return len(module.forward.schema.arguments) > 2  # type: ignore[attr-defined]
    try:
        inspect.signature(module.forward).bind(*positional, **named)
    except TypeError:
        return False
    return True
