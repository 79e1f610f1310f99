"""The statistics of a torch model's hidden units, gathered by hooks from the passes that the model is trained on.

Sums stay on their device until a remedy asks for them, so that a step does not wait.
"""

import math
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..problem.tensors import Weights, tensors
from ..torch_compat import Observer, backward_pass, lasting_node, open_transforms, viewed
from ..units.operations import Operation, by_unit
from ..units.trace import Graph
from ..units.wiring import Entries, WiredLayer
from .remedy import LayerStatistics, Statistic
from .replicas import Replicas

_NEVER_NEGATIVE = "relu", "relu6", "sigmoid", "softplus"
_OF_VALUES: dict[str, Any] = {"firing": lambda h: h > 0, "mean": lambda h: h, "size": abs}


class _Side:
    """The weights on one side of a layer's units, of which each unit may own several rows or columns."""

    def __init__(self, entries: list[Entries], weights: Weights) -> None:
        self.weights = [(weights[each.name], each.summed_axes) for each in entries]
        self.owners = np.concatenate([each.owners.ravel() for each in entries]) + 1
        heights = [np.full(e.owners.size, weights[e.name].numel() / e.owners.size) for e in entries]
        self._counts = np.bincount(self.owners, np.concatenate(heights))[1:]

    def means(self, sums: NDArray[Any]) -> NDArray[Any]:
        """Each unit's mean in each step, from the sums by row or by column."""
        return np.array([np.bincount(self.owners, step)[1:] for step in sums]) / self._counts


class Watcher:
    """Watches one hidden layer. A pass counts once it is backpropagated, so evaluation never does, in any mode."""

    values: list[Tensor]

    def __init__(
        self, layer: WiredLayer, unit: Operation, reads: Collection[Statistic], weights: Weights, earlier: Any
    ) -> None:
        """It takes over what an `earlier` watcher of the layer has seen, if their sums are laid out alike."""
        self._layer, self._axes, self._reads = layer, unit.unit_axes or (), reads
        self._size = "mean" if unit.function in _NEVER_NEGATIVE else "size"
        wanted = {*reads, *(("size", "outgoing") if "contribution" in reads else ())}
        self._terms = sorted({self._size if each == "size" else each for each in wanted & _OF_VALUES.keys()})
        trained = [each for each in layer.incoming if each.name in weights]
        self.incoming = trained[0].name
        self._weight = weight = weights[self.incoming]
        # Behind a layer norm, a unit's only own weight is its gain.
        matrices = [each for each in trained if each.spread] or trained[:1]
        sides = {"outgoing": layer.outgoing, "incoming": matrices, "gradient": matrices}
        self._sides = {key: _Side(sides[key], weights) for key in sides if key in wanted}
        self.layout = layer.units, weight.device, [len(each.owners) for each in self._sides.values()]
        dtype = torch.promote_types(weight.dtype, torch.float32)
        self._blank = weight.new_zeros(2 + len(self._terms) * layer.units, dtype=dtype)
        self.watching, self.keeps_inputs, self._backward_pass = True, False, -1
        self.steps: list[Tensor] = []
        """For each step, what `current` was, and then each side's sums of |w| or of |g|."""
        self.forget_passes()
        if earlier and earlier.layout == self.layout:
            self.steps, self.current, self.values = earlier.steps, earlier.current, earlier.values

    def forget_passes(self) -> None:
        self.current = self._blank
        """Of the step under way: the numbers of examples and of their positions, and then each term's sums by unit."""
        self.values = []
        """If they are read, the units' values in each pass of this step."""
        self.inputs: dict[str, list[Tensor]] = {}
        """The inputs of the modules that a reset looks at, in the last two passes of this step."""

    def install(self, model: nn.Module, graph: Graph, calls: list[Operation], hooks: ExitStack) -> bool:
        """Hook the model for the units of these `calls`, and where a reset needs an input. The graph is of its copy.

        Returns whether the units can be seen.
        """

        def hook(name: str, *call: Any, before: bool = False, **options: bool) -> None:
            module = model.get_submodule(name)
            register: Any = module.register_forward_pre_hook if before else module.register_forward_hook
            hooks.enter_context(register(Observer(untraced, *call), **options))

        unit, inputs, outputs = calls[0], graph.module_inputs, graph.module_outputs
        if names := _showing(outputs, calls):
            hook(names[0], self._see, None)
        elif _is_function_of_one(unit) and (names := _showing(outputs, [each.operands[0] for each in calls])):
            hook(names[0], self._see, partial(_activate, unit.func, unit.args[1:], unit.kwargs))
        elif names := _showing(inputs, calls):
            hook(names[0], self._see, None, before=True)
        elif unit.func:
            # The calls are counted from the last use of the units' weight, in the innermost module that runs both.
            start = [each for each in graph.operations if self.incoming in each.weights and each.number < unit.number]
            count = graph.functions[start[-1].number : unit.number].count(unit.func)
            counter = _CallCounter(self._weight, start[-1].func, unit.func, count, self._see)
            around = max(filter(start[-1].is_in, filter(unit.is_in, outputs)), key=len, default="")
            hook(around, counter.switch, True, before=True)
            hook(around, counter.switch, False, prepend=True, always_call=True)
            hooks.callback(counter.switch, False)  # A Ctrl-C skips that hook.
        else:
            return False
        for name in (each.refit.module for each in self._layer.incoming if each.refit):
            # Only if the module is a single operation is its input that of the weights.
            if [each.operands for each in outputs.get(name, [])] == [[each] for each in inputs.get(name, [])] != []:
                hook(name, self._see_input, name)
        return True

    def _see(self, activation: Callable[[Tensor], Tensor] | None, *passed: Any) -> None:
        """Sum the units, from the last of what a hook is passed, and count them if they are backpropagated."""
        for value in tensors(passed[-1])[:1] if self.watching else ():
            if _may_train(value):
                units = activation(value.detach()) if activation else value.detach()
                others, counts = _layout(units.shape, self._axes)
                sums = [self._summed(_OF_VALUES[term](units), others) for term in self._terms]
                row = torch.cat([counts.to(units.device, non_blocking=True), *sums])
                held = [by_unit(units, self._axes).flatten(0, -2).clone()] if "values" in self._reads else []
                lasting_node(value).register_prehook(partial(self._add, row, held))

    def _summed(self, values: Tensor, axes: tuple[int, ...]) -> Tensor:
        # Without any axes, torch would sum everything.
        return (values.sum(axes, dtype=self._blank.dtype) if axes else values).flatten()

    def _add(self, row: Tensor, values: list[Tensor], _: Any) -> None:
        earlier, self._backward_pass = self._backward_pass, backward_pass()
        # Without a gradient, the earlier passes were discarded by zero_grad(), or were not for the weights.
        if earlier != self._backward_pass and self._weight.grad is None:
            self.forget_passes()
        # The blank stays behind if the model is moved to another device.
        self.current, self.values = row if self.current is self._blank else self.current + row, self.values + values

    def _see_input(self, name: str, _: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> None:
        if self.keeps_inputs and inputs and _may_train(output):
            lasting_node(output).register_prehook(partial(self._keep_input, name, [inputs[0].detach()]))

    def _keep_input(self, name: str, held: list[Tensor], _: Any) -> None:
        self.inputs[name] = self.inputs.get(name, [])[-1:] + held
        held.clear()  # The node may outlive the step.

    def end_step(self) -> None:
        if self.current is not self._blank:
            sums = [
                self._summed(abs(_gradient(weight) if key == "gradient" else weight.detach()), axes)
                for key, side in self._sides.items()
                for weight, axes in side.weights
            ]
            self.steps.append(_joined([self.current, *sums]))

    def statistics(self, sums: NDArray[Any], replicas: Replicas) -> LayerStatistics:
        """From the `steps` end to end. A step whose values overflowed is left out."""
        sums = sums.reshape(len(self.steps), -1)
        sums = sums[np.isfinite(sums).all(1) & (sums[:, 1] > 0)]
        if not len(sums):
            return {}
        found, start = {"examples": sums[:, 0].astype(np.int64)}, 2
        for term in self._terms:
            found[term] = sums[:, start : (start := start + self._layer.units)] / sums[:, 1:2]
        for key, side in self._sides.items():
            found[key] = side.means(sums[:, start : (start := start + len(side.owners))])
        found["size"] = found.get(self._size, 0)
        found["contribution"] = found["size"] * found.get("outgoing", 0)
        if "values" in self._reads:
            none = self._blank.new_empty(0, self._layer.units)  # Between tasks, no pass is under way.
            own = [each.cpu().to(none.dtype).numpy() for each in self.values or [none]]
            found["values"] = np.concatenate(replicas.joined(own))[None]
        return {name: found[name] for name in (*self._reads, "examples")}


def pool(watchers: Collection[Watcher], replicas: Replicas) -> None:
    """Make each watcher's `current` step that of all the processes together."""
    for watcher, total in zip(watchers, _at_once(replicas.summed, [each.current for each in watchers]), strict=True):
        watcher.current = total.to(watcher.current.device)


def gather_statistics(watchers: Mapping[str, Watcher], replicas: Replicas) -> dict[str, LayerStatistics]:
    """The statistics of the layers that have any."""
    sums = {name: _joined(each.steps) for name, each in watchers.items() if each.steps}
    fetched = zip(sums, _at_once(Tensor.cpu, [*sums.values()]) if sums else (), strict=True)
    return {name: found for name, own in fetched if (found := watchers[name].statistics(own.numpy(), replicas))}


def _at_once(send: Callable[[Tensor], Tensor], vectors: list[Tensor]) -> Sequence[Tensor]:
    """What `send` makes of each vector. It is called once, so there is one message or one wait for the device."""
    return send(_joined(vectors)).split(list(map(len, vectors)))


def _joined(vectors: list[Tensor]) -> Tensor:
    """A model may be spread over several devices."""
    return torch.cat([each.to(vectors[0].device) for each in vectors])


def _gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad.detach()


@lru_cache(256)
def _layout(shape: torch.Size, unit_axes: tuple[int, ...]) -> tuple[tuple[int, ...], Tensor]:
    """The other axes of some units' values, and the numbers of their examples and of their positions in all."""
    others = tuple(axis for axis in range(-len(shape), 0) if axis not in unit_axes)
    sizes = [shape[axis] for axis in others] or [1]
    return others, torch.tensor([sizes[0], math.prod(sizes)], dtype=torch.float32, device="cpu")


def _may_train(value: Tensor) -> bool:
    """A pass within one of torch.func's transforms cannot be followed."""
    return value.requires_grad and value.numel() > 0 and not open_transforms()


def untraced(function: Callable[..., None], *arguments: Any) -> None:
    """Call it outside `torch.compile`, which traces a model's hooks."""
    (torch.compiler.disable(function) if torch.compiler.is_compiling() else function)(*arguments)


def _showing(by_module: dict[str, list[Operation]], values: list[Operation]) -> list[str]:
    """The modules that have these values and no others."""
    return [name for name, seen in by_module.items() if set(seen) == set(values)]


def _is_function_of_one(unit: Operation) -> bool:
    """Whether its first argument alone decides it. `rrelu` would draw again."""
    return len(tensors(unit.args[:1])) == len(tensors((unit.args, unit.kwargs))) == 1 and unit.function != "rrelu"


def _activate(func: Callable[..., Tensor], args: Any, kwargs: Any, values: Tensor) -> Tensor:
    with torch.inference_mode():  # So that no `_CallCounter` counts it.
        return func(values.clone(), *args, **kwargs)  # It may act in place.


class _CallCounter(TorchFunctionMode, threading.local):
    """Lets `see` the result of the `count`th call of `function` after each call of `start` that takes the weight."""

    def __init__(self, weight: Tensor, start: Any, function: Any, count: int, see: Callable[..., None]) -> None:
        self._weight, self._start, self._function, self._count, self._see = weight, start, function, count, see
        self._left, self._is_on = 0, False

    def switch(self, on: bool, *_: Any) -> None:
        if on != self._is_on:
            self.__enter__() if on else self.__exit__(None, None, None)
        self._left, self._is_on = 0, on

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in (self._start, self._function):
            untraced(self._note, func, (args, kwargs), result)
        return result

    def _note(self, func: Callable[..., Any], arguments: Any, result: Tensor) -> None:
        if func == self._start and self._weight in set(map(viewed, tensors(arguments))):
            self._left = self._count
        elif func == self._function and not torch.is_inference_mode_enabled():
            self._left -= 1
            if not self._left:
                self._see(None, result)
