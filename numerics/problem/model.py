"""A private copy of a user's model, as a function of its weights, and how a batch becomes its arguments."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.overrides import TorchFunctionMode

from ..arguments import whole_number
from ..generators import PrivateGenerators, generators_in_use, intercept, seeded, self_intercepting
from ..torch_compat import (
    GradientHooks,
    full_precision,
    gradient_hooks,
    is_intercepted,
    no_checkpointing,
    no_cudnn,
    no_vmap_warnings,
    tensor_slots,
    unwrapped_model,
)
from .copying import Copier
from .data import LABEL_KEYS, OpenData, Splitter, open_data
from .rewrites import UNFUSED_ATTENTION, Rewrites
from .tensors import Weights, all_finite, is_graph, map_tensors, nbytes

_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout)
_MODE_ATTRIBUTES = {"p", "dropout", "running_mean", "lower"}
"""Those of torch's layers that have one of these compute something else in train mode."""
_CASTS = {Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16, Tensor.float: torch.float32}


class ModelError(ValueError, RuntimeError):
    """The model or the loss cannot be run on this data."""


@contextmanager
def private_copy(
    model: nn.Module,
    *,
    train: bool = False,
    seed: int = 0,
    dtype: torch.dtype | None = None,
    earlier: "ModelCopy | None" = None,
) -> Iterator["ModelCopy"]:
    """A copy of the model, in eval mode unless `train`, with gradients on, full precision and private generators.

    The model is only read, so another thread may go on using it. It may have trained since an `earlier` copy was made,
    whose weights and buffers are then taken.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    whole_number("seed", seed, least=0)
    with ExitStack() as settings:
        if torch.is_inference_mode_enabled():
            settings.enter_context(torch.inference_mode(False))
        settings.enter_context(torch.enable_grad())
        generators = settings.enter_context(seeded(seed, intercept=False))
        copy = ModelCopy(unwrapped_model(model), generators, train, dtype, earlier)
        device = copy.device
        # Backward passes must run on this thread, where the interception is.
        settings.enter_context(torch.autograd.set_multithreading_enabled(False))
        for block in no_vmap_warnings(), no_checkpointing(), *full_precision(device):
            settings.enter_context(block)
        if torch.is_autocast_enabled(device.type):
            settings.enter_context(torch.autocast(device.type, enabled=False))
        if train and device.type != "cpu":
            settings.enter_context(Rewrites(UNFUSED_ATTENTION))
        if device.type == "cuda" and any(isinstance(module, nn.RNNBase) for module in model.modules()):
            settings.enter_context(no_cudnn())
        intercept(True)
        yield copy


class ModelCopy:
    """Made by `private_copy`. Its modules and tensors are copies, which may be changed and hooked freely."""

    def __init__(
        self, original: nn.Module, generators: PrivateGenerators, train: bool, dtype: Any, earlier: "ModelCopy | None"
    ) -> None:
        self.originals: Weights = dict(original.named_parameters())
        _require_measurable(self.originals)
        self.device = next(iter(self.originals.values())).device
        dtypes = {each.dtype for each in self.originals.values() if each.is_floating_point()}
        # Sums of half-precision numbers keep three digits, so such a model is measured in float32.
        self.dtype = dtype or (torch.float64 if torch.float64 in dtypes else torch.float32)
        self.generators, copy = generators, partial(_copied, self.dtype)
        self._intercepts = False
        """Whether anything but the dropout of torch's own layers has been seen to draw random numbers."""

        self.parameters: Weights = {
            name: nn.Parameter(copy(parameter), parameter.requires_grad)
            for name, parameter in (earlier.parameters if earlier else self.originals).items()
        }
        self.weights: Weights = {name: each for name, each in self.parameters.items() if each.requires_grad}
        """The parameters that train."""
        self.size, self.nbytes = sum(weight.numel() for weight in self.weights.values()), nbytes(self.parameters)
        buffers: Weights = dict(original.named_buffers())
        values = buffers | (earlier._initial_buffers if earlier else {})
        self._initial_buffers: Weights = {name: copy(values[name]) for name in buffers}
        originals, self._in_use = self.originals | buffers, self.parameters | self._initial_buffers
        self._copier = Copier((originals[name], each) for name, each in self._in_use.items())
        self.module: nn.Module = self._copier(original, copy)
        self._attributes = self.follow({name: vars(each).copy() for name, each in self.originals.items() if vars(each)})

        names = {id(each): name for name, each in self._in_use.items()}
        self._slots = [(table, key, names[id(each)]) for table, key, each in tensor_slots(self.module)]
        users = {id(each): name for name, each in originals.items()}
        self.redirect = Redirect(original, users, self._in_use, dtypes - {self.dtype}, self.dtype)
        """A context in which a direct reference to a parameter, as from a plain list, finds the tensor in use.

        Like any mode, it keeps a transformer off its path without gradients, which would change padded positions.
        """
        self.reading_data = Redirect(original, users, self._in_use, set(), self.dtype)
        """A context that refuses data which runs the user's own modules, and leaves the data's dtypes alone."""
        self._unpacks: bool | None = None
        """The first batch settles it, since a list of one example would fit any `forward`."""
        self.use(self.parameters)
        self.reset_buffers()
        self.module.train(train)
        for module in self.module.modules() if train else ():
            if (type(module) in _DROPOUTS and module.p) or (type(module) is nn.MultiheadAttention and module.dropout):
                vars(module)["forward"] = self_intercepting(module.forward)

    def follow(self, value: Any) -> Any:
        """A loss, a layer or any other object of the user's, made to refer to the copy of the model."""
        copied, ours = self._copier(value), set(map(id, self._in_use.values()))
        tables = (each for _, each in self._copier.pairs() if isinstance(each, dict | set))
        self._keyed_tables = [each for each in tables if not ours.isdisjoint(map(_identity, each))]
        return copied

    def open(self, data: Any, needs_labels: bool) -> OpenData:
        """As `open_data`. A dataset or a loader that holds the model is given the copy, and keeps its own tensors."""
        if isinstance(data, tuple | list | dict | OpenData):
            return open_data(data, needs_labels)
        with self.reading_data:
            return open_data(self._copier(data, Tensor.detach), needs_labels)

    def follow_training(self, value: Any, earlier: "ModelCopy | None" = None) -> Any:
        """As `follow`, for optimisers and their hooks. They write to what they hold, so all of that is copied.

        The value refers to the user's model, or to an `earlier` copy of it.
        """
        pairs = self._copier.pairs()
        if earlier:
            theirs = {id(original): each for original, each in earlier._copier.pairs()}
            pairs = [(theirs[id(original)], each) for original, each in pairs if id(original) in theirs]
        return Copier(pairs, shared=[*self.module.modules(), *self.parameters.values()], everything=True)(value)

    def gradient_hooks(self) -> dict[str, GradientHooks]:
        """For each weight that has any. They are still the user's own: pass them to `follow_training`."""
        hooks = {name: gradient_hooks(self.originals[name], weight) for name, weight in self.weights.items()}
        return {name: each for name, each in hooks.items() if any(each)}

    def require_finite(self) -> None:
        for name, parameter in self.parameters.items():
            if not all_finite(parameter):
                raise ValueError(f"the model's {name} holds NaN or infinity")

    def use(self, weights: Weights) -> None:
        """Make the modules compute with these weights or buffers from now on."""
        for table in self._keyed_tables:
            _rekey(table, {id(self._in_use[name]): weight for name, weight in weights.items()})
        self._in_use.update(weights)
        for name in self._attributes.keys() & weights.keys():
            vars(weights[name]).update(self._attributes[name])
        for table, key, name in self._slots:
            if name in weights:
                table[key] = weights[name]

    @contextmanager
    def using(self, weights: Weights) -> Iterator[None]:
        before = {name: self._in_use[name] for name in weights}
        try:
            self.use(weights)
            yield
        finally:
            self.use(before)

    def buffers(self) -> Weights:
        return {name: table[key] for table, key, name in self._slots if name in self._initial_buffers}

    def reset_buffers(self, values: Weights | None = None) -> None:
        """Give the modules fresh copies of these buffers, by default the checkpoint's."""
        self.use({name: each.detach().clone() for name, each in self._resettable(values).items()})

    @contextmanager
    def using_buffers(self, values: Weights) -> Iterator[None]:
        """Copies of the buffers, with these in place of some. Whatever moves them meanwhile is undone."""
        before = self.buffers()
        try:
            self.reset_buffers(before | values)
            yield
        finally:
            self.reset_buffers(before)

    def buffers_moved(self) -> bool:
        before = self._resettable()
        return not all(torch.equal(now, before[name]) for name, now in self.buffers().items())

    def _resettable(self, values: Weights | None = None) -> Weights:
        """A buffer that changed its shape is kept. It is a cache, whose size the model may have noted elsewhere."""
        regrown = {name: now for name, now in self.buffers().items() if now.shape != self._initial_buffers[name].shape}
        return (values or self._initial_buffers) | regrown

    def seeded(self, seed: int) -> AbstractContextManager[PrivateGenerators]:
        """As `generators.seeded`, intercepting only where something has been seen to draw."""
        return seeded(seed, intercept=self._intercepts)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Look for random draws. If there are none, stop intercepting afterwards, since it slows every operation."""
        generators = generators_in_use() or self.generators
        before = generators.intercepted
        intercept(True)
        yield
        self._intercepts |= generators.intercepted > before
        intercept(self._intercepts)

    def caller(self, inputs: Any, dtype: torch.dtype) -> Callable[[nn.Module], Any]:
        """A function that calls a model of this kind, whose weights have this dtype, on the inputs."""
        return lambda module: self._call(module, map_tensors(partial(_copied, dtype), inputs))

    def __call__(self, inputs: Any) -> Any:
        """Call the model, spreading a tuple or dict over its arguments if they fit."""
        with self.redirect:
            return self._call(self.module, inputs)

    def _call(self, module: nn.Module, inputs: Any) -> Any:
        if isinstance(inputs, Tensor):
            self._unpacks = None
            return module(inputs)
        positional, named = ((), inputs) if isinstance(inputs, dict) else (inputs, {})
        if self._unpacks is None:
            self._unpacks = _fits(self.module, positional, named)
        return module(*positional, **named) if self._unpacks else module(inputs)


def _copied(dtype: torch.dtype, tensor: Tensor) -> Tensor:
    return tensor.detach().to(dtype if tensor.is_floating_point() else None, copy=True)


def _require_measurable(parameters: Weights) -> None:
    for name, parameter in parameters.items():
        if parameter.is_meta:
            raise ValueError("the model is on the meta device, so it has no weights to measure")
        if nn.parameter.is_lazy(parameter):
            raise ValueError(f"{name} is not initialised yet: run the model on one batch first")
        if parameter.is_complex():
            raise TypeError(f"{name} is complex; only real parameters can be measured")
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise ValueError("the model has no trainable parameters: it has no parameters, or all are frozen")


def _fits(module: nn.Module, positional: Any, named: dict[str, Any]) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return len(module.forward.schema.arguments) > 2  # type: ignore[attr-defined]
    try:
        inspect.signature(module.forward).bind(*positional, **named)
    except TypeError:
        return False
    return True


def _identity(key: Any) -> int:
    return key if type(key) is int else id(key)


def _rekey(table: Any, new: dict[int, Tensor]) -> None:
    """In a dict or a set that is keyed by tensors or by their ids, put a `new` tensor for the one of each id."""

    def new_key(key: Any) -> Any:
        tensor = new.get(_identity(key))
        return key if tensor is None else id(tensor) if type(key) is int else tensor

    keys = list(map(new_key, table))
    contents = keys if isinstance(table, set) else dict(zip(keys, table.values(), strict=True))
    table.clear()
    table.update(contents)


class Redirect(TorchFunctionMode):
    """Points direct references to a model's tensors, and to their dtypes, at the tensors and the dtype now in use."""

    def __init__(
        self, model: nn.Module, originals: dict[int, str], in_use: Weights, widened: set[Any], dtype: torch.dtype
    ) -> None:
        """`originals` names the tensors of the user's `model` by their ids. `in_use` changes with the copy's tensors.

        The dtypes in `widened` become `dtype`.
        """
        super().__init__()
        self.originals, self._in_use, self._widened, self._dtype = originals, in_use, widened, dtype
        self._names = originals | {id(each): name for name, each in in_use.items()}
        self._model, self._reached = model, set[nn.Module]()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if _CASTS.get(func) in self._widened:
            func, args = Tensor.to, (args[0], _CASTS[func])
        redirected = self._redirect(args)
        if self._widened and _writes(func) and args and id(args[0]) not in self._names:
            redirected = (args[0], *redirected[1:])
        if self._reached:
            self._refuse_users_modules(bool(kwargs and kwargs.get("training")))
        result = func(*redirected, **{key: self._redirect(value) for key, value in (kwargs or {}).items()})
        # Such as a first state from `torch.zeros`, which has the default dtype.
        return result if args and result is args[0] else self._widen(result)

    def _refuse_users_modules(self, in_train_mode: bool) -> None:
        """They may run in another mode than the copy, or write to themselves."""
        for frame, _ in walk_stack(None):
            module = frame.f_locals.get("self") if in_train_mode or frame.f_code.co_name == "forward" else None
            if isinstance(module, nn.Module) and module in self._reached and not _is_pure(module):
                raise ValueError(
                    f"your own {type(module).__name__} is run, and not its copy, since a method or a Python module "
                    "reaches it through a global variable: keep the model in an attribute or a closure"
                )

    def _widen(self, value: Any) -> Any:
        is_tensor = type(value) is Tensor
        if (is_tensor or type(value) is torch.dtype) and (value.dtype if is_tensor else value) in self._widened:
            return value.to(self._dtype) if is_tensor else self._dtype
        return value

    def _redirect(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._redirect, value))
        if id(value) in self._names:
            if id(value) in self.originals:
                self._reached = self._reached or set(self._model.modules())
            return self._in_use[self._names[id(value)]]
        return self._widen(value) if self._widened else value


def _is_pure(module: nn.Module) -> bool:
    """Whether it is made of torch's own layers that compute the same in either mode, and has no hooks."""
    return not is_intercepted(module) and all(
        type(each).__module__.startswith("torch.nn.") and _MODE_ATTRIBUTES.isdisjoint(dir(each))
        for each in module.modules()
    )


def _writes(function: Callable[..., Any]) -> bool:
    """Whether it may work in place on its first argument, as `add_`, `__iadd__` and `__setitem__` do."""
    name = getattr(function, "__name__", "")
    return name.startswith(("__i", "__set")) or (name.endswith("_") and not name.endswith("__"))


class Arguments:
    """Makes a batch into the arguments of the model's `forward`, with the labels among them if it takes labels."""

    def __init__(self, model: nn.Module, splitter: Splitter, *, own_loss: bool) -> None:
        """`own_loss` says that the model computes the loss, and so needs the labels under whatever name."""
        self._splitter, self._own_loss = splitter, own_loss
        parameters = _parameters(model)
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        self._names = [each.name for each in named]
        self._required = [each.name for each in named if each.default is each.empty]
        self._forwards = any(each.kind is each.VAR_KEYWORD for each in parameters) and any(
            each.name == "labels" for module in model.modules() for each in _parameters(module)
        )
        self.gave_labels = False
        """Whether the last arguments held the labels."""

    def __call__(self, inputs: Any, make_labels: Callable[[], Any] | None) -> Any:
        """What the model is called with: a tensor, a tuple or list of arguments, or a dict of named ones."""
        inputs, key = self._spread(inputs), self._splitter.input_key
        if key in self._names[1:] and isinstance(inputs, Tensor):
            inputs = {key: inputs}
        keyword = self._label_keyword(inputs) if make_labels else None
        self.gave_labels = keyword is not None
        if not (keyword and make_labels):
            return inputs
        labels = {keyword: make_labels()}
        if isinstance(inputs, dict):
            return inputs | labels
        if isinstance(inputs, Tensor) and key and len(self._names) < (1 if self._forwards else 2):
            return {key: inputs} | labels  # The model takes the whole dict, or only passes its keywords on.
        positional = (inputs,) if isinstance(inputs, Tensor) else inputs
        if len(positional) <= len(self._names):
            return dict(zip(self._names, positional, strict=False)) | labels
        self.gave_labels = self._own_loss
        return (*positional, labels[keyword]) if self._own_loss else inputs

    def _spread(self, inputs: Any) -> Any:
        """An object, such as a batch of graphs, is one argument, unless `forward` asks for its attributes."""
        if isinstance(inputs, Tensor | dict | list | tuple) and not isinstance(inputs, PackedSequence):
            return inputs
        held = inputs.keys() if is_graph(inputs) else dir(inputs)
        if len(self._required) > 1 and set(self._required) <= set(held):
            return {name: getattr(inputs, name) for name in self._names if name in held}
        return (inputs,)

    def _label_keyword(self, inputs: Any) -> str | None:
        given = inputs if isinstance(inputs, dict) else self._names[: 1 if torch.is_tensor(inputs) else len(inputs)]
        if "labels" in given:
            return None
        if "labels" in self._names or self._forwards:
            return "labels"
        if not self._own_loss:
            return None
        if self._splitter.label_key and len(self._names) < 2:
            return self._splitter.label_key
        wanted = {*LABEL_KEYS, *self._required}.difference(given)
        return next((name for name in self._names if name in wanted), None)


def _parameters(module: nn.Module) -> list[inspect.Parameter]:
    is_scripted = isinstance(module, torch.jit.ScriptModule)
    return [] if is_scripted else list(inspect.signature(module.forward).parameters.values())
