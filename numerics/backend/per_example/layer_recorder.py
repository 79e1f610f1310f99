"""Recording what goes into a layer and what gradient comes back, in place of forming its weight's gradient.

A recorded layer computes with the weight detached. Whatever else the model does with that weight, such as tying it or
normalising it, still reaches the weight through autograd, so the two together are the whole gradient.
"""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ...runtime.function_transforms import is_transformed, on_whole_batch
from ..model.functional import Weights
from ..vmap_rules.batching import Batching
from .factors import Dense, Factor, Lookup, Outer
from .patches import patches


@dataclass
class Use:
    """One use of a weight, by a batch of examples."""

    factor: Callable[[Tensor], Factor]
    """The gradients, given the signals stacked on axis 1. Patches are cut only then: they are large."""
    kept_bytes: int = 0
    signals: dict[int, Tensor] = field(default_factory=dict)
    """The gradient at the layer's output, for each differentiated scalar that reached it."""


class LayerRecorder(Batching):
    """Inside vmap over examples if `mapped`, else around a batch of `rows` that a rowwise model keeps apart."""

    def __init__(self, weights: Weights, *, mapped: bool, rows: int = 1) -> None:
        super().__init__(mapped=mapped)
        self._weights, self._rows = weights, rows
        self._names: dict[int, str] = {}
        self.uses: dict[str, list[Use]] = {}
        self.anchor = torch.zeros((), requires_grad=True)
        """Differentiating with respect to this makes every layer record."""
        self.scalar: int | None = None
        """Which scalar is being differentiated."""

    def watching(self, stand_ins: Weights) -> "LayerRecorder":
        """Name the tensors that the model will use for its weights."""
        self._names = {id(tensor): name for name, tensor in stand_ins.items()}
        return self

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rule = _RULES.get(func)
        recorded = rule(self, func, *args, **(kwargs or {})) if rule and torch.is_grad_enabled() else None
        return super().__torch_function__(func, types, args, kwargs) if recorded is None else recorded

    def _addmm(
        self, func: Any, input: Tensor, mat1: Tensor, mat2: Tensor, *others: Any, **options: Any
    ) -> Tensor | None:
        """A linear layer that stores its weight transposed, as GPT-2's do."""
        if others or options or id(input) not in self._names:
            return None
        return self._linear(lambda rows, weight, bias: func(bias, rows, weight), mat1, mat2, input, transposed=True)

    def _linear(
        self, func: Any, input: Tensor, weight: Tensor, bias: Tensor | None = None, *, transposed: bool = False
    ) -> Tensor | None:
        if id(weight) not in self._names or weight.ndim != 2 or (bias is not None and bias.ndim != 1):
            return None

        def run(inputs: Tensor) -> Tensor:
            count, rows = len(inputs), inputs.reshape(-1, inputs.shape[-1])
            by_position = partial(_by_position, count=count)
            kept = rows.detach().unflatten(0, (count, 1, -1))
            outputs = self._record(
                func(rows, self._plain(weight), self._plain(bias)),
                rows,
                (weight, lambda signals: Outer(kept, by_position(signals)[:, :, None], transposed=transposed)),
                (bias, lambda signals: _summed(by_position(signals))),
            )
            return outputs.view(*inputs.shape[:-1], -1)

        return self._on_examples(run, input)

    def _convolution(
        self,
        func: Any,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        if id(weight) not in self._names:
            return None
        kernel = weight.shape[2:]

        def run(inputs: Tensor) -> Tensor:
            count, images = len(inputs), inputs.reshape(-1, *inputs.shape[-len(kernel) - 1 :])
            kept = images.detach()

            def by_position(signals: Tensor) -> Tensor:
                return signals.flatten(3).unflatten(0, (count, -1)).permute(0, 2, 1, 4, 3).flatten(2, 3)

            def factor(signals: Tensor) -> Outer:
                cut = patches(kept, groups, kernel, stride, padding, dilation)
                grouped = by_position(signals).unflatten(3, (groups, -1)).transpose(2, 3)
                return Outer(cut.unflatten(0, (count, -1)).transpose(1, 2).flatten(2, 3), grouped, math.prod(kernel))

            outputs = func(images, self._plain(weight), self._plain(bias), stride, padding, dilation, groups)
            outputs = self._record(outputs, images, (weight, factor), (bias, lambda each: _summed(by_position(each))))
            return outputs.view(*inputs.shape[: -len(kernel) - 1], *outputs.shape[1:])

        return self._on_examples(run, input)

    def _embedding(
        self, func: Any, input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any
    ) -> Tensor | None:
        if id(weight) not in self._names or options.get("max_norm") is not None or options.get("scale_grad_by_freq"):
            return None
        table = self._weights[self._names[id(weight)]].detach()

        def run(inputs: Tensor) -> Tensor:
            indices = inputs.reshape(len(inputs), -1).to(torch.int64, copy=True)

            def factor(signals: Tensor) -> Lookup:
                signals = _by_position(signals, len(indices))
                if padding_idx is not None:
                    signals = signals * (indices != padding_idx % len(table))[:, None, :, None]
                return Lookup(indices, signals, len(table))

            return self._record(func(indices.flatten(), table), indices, (weight, factor)).view(*inputs.shape, -1)

        return self._on_examples(run, input)

    def _batch_norm(
        self,
        func: Any,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor | None:
        """With stored statistics it only scales and shifts. vmap's own rule would move the examples' axis each time."""
        given = [running_mean, running_var, self._plain(weight), self._plain(bias)]
        constants = [each for each in given if each is not None and not (is_transformed(each) or each.requires_grad)]
        if training or not self.mapped or len(constants) < 4 or any(each.dtype != input.dtype for each in constants):
            return None
        mean, variance, gain, shift = (each.view(-1, *[1] * (input.ndim - 2)) for each in constants)
        inverse, axes = (variance + eps).rsqrt(), (1, *range(3, input.ndim + 1))

        def run(inputs: Tensor) -> Tensor:
            outputs = (inputs * (gain * inverse)).add_(shift - mean * gain * inverse)
            if id(weight) not in self._names and id(bias) not in self._names:
                return outputs
            kept, of_weight, of_bias = inputs.detach(), self._use(weight), self._use(bias)

            def keep(scalar: int, signal: Tensor) -> None:
                of_weight[scalar] = (kept - mean).mul_(signal).sum(axes) * inverse.flatten()
                of_bias[scalar] = signal.sum(axes)

            return _Listen.apply(outputs, self.anchor, kept, weakref.proxy(self), keep)

        return self._on_examples(run, input)

    def _use(self, tensor: Tensor | None) -> dict[int, Tensor]:
        """Where to put the examples' own gradients for this tensor, for each scalar."""
        use = Use(Dense)
        if id(tensor) in self._names:
            self.uses.setdefault(self._names[id(tensor)], []).append(use)
        return use.signals

    def _on_examples(self, run: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor | None:
        """The examples' axis is the one that vmap maps, so it is known whatever the model does with its own axes."""
        if not inputs.numel():
            return None
        if self.mapped:
            return on_whole_batch(run, inputs)
        return run(inputs) if self._rows > 1 else run(inputs[None]).squeeze(0)

    def _plain(self, tensor: Any) -> Any:
        return self._weights[self._names[id(tensor)]].detach() if id(tensor) in self._names else tensor

    def _record(
        self, outputs: Tensor, inputs: Tensor, *uses: tuple[Tensor | None, Callable[[Tensor], Factor]]
    ) -> Tensor:
        signals: dict[int, Tensor] = {}
        for (tensor, factor), kept_bytes in zip(uses, (inputs.numel() * inputs.element_size(), 0), strict=False):
            if id(tensor) in self._names:
                self.uses.setdefault(self._names[id(tensor)], []).append(Use(factor, kept_bytes, signals))
        return _Listen.apply(outputs, self.anchor, inputs.detach(), weakref.proxy(self), signals.__setitem__)


_RULES: dict[Any, Callable[..., Tensor | None]] = {
    functional.linear: LayerRecorder._linear,
    torch.addmm: LayerRecorder._addmm,
    functional.conv1d: LayerRecorder._convolution,
    functional.conv2d: LayerRecorder._convolution,
    functional.conv3d: LayerRecorder._convolution,
    functional.batch_norm: LayerRecorder._batch_norm,
    functional.embedding: LayerRecorder._embedding,
}


class _Listen(torch.autograd.Function):
    """The identity, in place, which shows `keep` the gradient that passes through it."""

    @staticmethod
    def forward(
        ctx: Any, outputs: Tensor, anchor: Tensor, inputs: Tensor, recorder: LayerRecorder, keep: Any
    ) -> Tensor:
        ctx.mark_dirty(outputs)
        ctx.save_for_backward(inputs)
        ctx.recorder, ctx.keep = recorder, keep
        return outputs

    @staticmethod
    def backward(ctx: Any, signal: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.recorder.scalar is None:
            raise NotImplementedError("the model differentiates itself, which a recorded layer does not allow")
        # Unpacking raises if the layer's inputs have been overwritten since.
        (_,) = ctx.saved_tensors
        ctx.keep(ctx.recorder.scalar, signal)
        return signal, None, None, None, None


def _by_position(signals: Tensor, count: int) -> Tensor:
    """(b·t, c, q) as (b, c, t, q)."""
    return signals.unflatten(0, (count, -1)).transpose(1, 2)


def _summed(signals: Tensor) -> Dense:
    return Dense(signals[:, :, 0] if signals.shape[2] == 1 else signals.sum(2))
