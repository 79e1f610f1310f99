"""Running some of torch's functions in another way that computes the same.

One mode applies tables. `MAPPED` lets `torch.vmap` run the layers that it would refuse, get wrong or run slowly.
`UNFUSED_ATTENTION` avoids the fused kernels of attention, for which torch's own switch would apply to every thread.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ..torch_compat import unfused_attention

Table = Mapping[Any, Callable[..., Any]]
"""For some of torch's functions, a replacement with the same arguments. By returning None it leaves a call alone."""
State = tuple[Tensor, ...]
Step = Callable[[Tensor, Tensor, State], State]
"""A recurrent layer's next state, from the input's and the hidden state's parts of the gates, and the last state."""

_LOOKS_INSIDE = hasattr(torch.overrides, "redispatch_function")
"""Whether this version of torch lets a mode see the calls within `multi_head_attention_forward`."""


class Rewrites(TorchFunctionMode):
    """Applies tables in turn, also to the linear maps inside multi-head attention and rewritten recurrent layers."""

    def __init__(self, *tables: Table) -> None:
        super().__init__()
        self._tables = tables

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward and _LOOKS_INSIDE:
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        for table in self._tables:
            if (rewrite := table.get(func)) is unrolled:
                with self:
                    return unrolled(func, *args, **kwargs)
            if rewrite and (result := rewrite(*args, **kwargs)) is not None:
                return result
        return func(*args, **kwargs)


class Branches(RuntimeError):
    """The mapped parts take different branches of the model. Its argument holds the rows at which the way changes."""

    def __str__(self) -> str:
        return "the model takes different branches on different examples"


def on_whole_batch(function: Callable[..., Tensor], *operands: Tensor | None) -> Tensor:
    """From inside vmap, call `function` once on all that is mapped: each operand gains the mapped axis as its first.

    If no operand is mapped, that axis has length 1 and the result has no gradient.
    """
    return _WholeBatch.apply(function, *operands)


class _WholeBatch(torch.autograd.Function):
    @staticmethod
    def forward(function: Callable[..., Tensor], *operands: Any) -> Tensor:
        return function(*(each if each is None else each[None] for each in operands))[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Any, function: Callable[..., Tensor], *operands: Any) -> tuple[Tensor, int]:
        def mapped_first(tensor: Tensor, axis: int | None) -> Tensor:
            return tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor.movedim(axis, 0)

        pairs = zip(operands, axes[1:], strict=True)
        return function(*(each if each is None else mapped_first(each, axis) for each, axis in pairs)), 0


def _common_truth(condition: Tensor) -> bool | None:
    """vmap refuses `if tensor:`, although it can go on wherever all the parts agree."""
    if condition.numel() != 1:
        return None
    truths: list[bool] = []

    def read(conditions: Tensor) -> Tensor:
        truths.extend(conditions.flatten().bool().tolist())
        return conditions.clone()

    on_whole_batch(read, condition)
    if len(set(truths)) > 1:
        raise Branches(np.flatnonzero(np.diff(truths)) + 1)
    return truths[0]


def _mapped_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """vmap would copy a mapped weight for each position of a sequence."""
    if weight.ndim != 2 or input.ndim < 2:
        return None
    outputs = input.flatten(0, -2).mm(weight.T).unflatten(0, input.shape[:-1])
    return outputs if bias is None else outputs + bias


def embedding(
    look_up: Callable[..., Any], input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any
) -> Tensor | None:
    """An embedding from a plain `look_up` of rows. vmap over tables would spare the first table's padding row alone."""
    if options.get("max_norm") is not None or options.get("scale_grad_by_freq"):
        raise NotImplementedError("an embedding has max_norm or scale_grad_by_freq")
    rows = look_up(input, weight)
    if rows is None or padding_idx is None:
        return rows
    return torch.where((input == padding_idx % len(weight))[..., None], rows.detach(), rows)


def _mapped_look_up(input: Tensor, weight: Tensor) -> Tensor:
    """vmap lays the tables end to end, where an index past one would silently land in the next."""
    return functional.embedding(torch.where((input >= 0) & (input < len(weight)), input, -(2**30)), weight)


def _mapped_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor | None:
    """vmap would call the fused kernel once for each part."""
    if not query.ndim == key.ndim == value.ndim == 4 or not len(query) == len(key) == len(value):
        return None

    def attend(*operands: Tensor) -> Tensor:
        q, k, v, mask = (each if each is None else each.flatten(0, 1) for each in operands)
        attended = functional.scaled_dot_product_attention(q, k, v, mask, *args, **kwargs)
        return attended.unflatten(0, operands[0].shape[:2])

    mask = None if attn_mask is None else attn_mask[(None,) * (4 - attn_mask.ndim)].expand(len(query), -1, -1, -1)
    return on_whole_batch(attend, query, key, value, mask)


def _unfused_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.where(attn_mask, query.new_zeros(()), -torch.inf)
    return unfused_attention(query, key, value, attn_mask, *args, **kwargs)


def _attention_with_weights(*args: Any, **kwargs: Any) -> Any:
    """For versions of torch that cannot look inside. They use no fused kernel when asked for the weights."""
    kwargs["need_weights"] = True
    return functional.multi_head_attention_forward(*args, **kwargs)


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    write, keep, candidate, show = (from_input + from_hidden).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    inputs, hiddens = from_input.chunk(3, -1), from_hidden.chunk(3, -1)
    reset, keep = (inputs[0] + hiddens[0]).sigmoid(), (inputs[1] + hiddens[1]).sigmoid()
    candidate = (inputs[2] + reset * hiddens[2]).tanh()
    return (candidate + keep * (state[0] - candidate),)


def _tanh(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return ((from_input + from_hidden).tanh(),)


def _relu(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    return ((from_input + from_hidden).relu(),)


LAYERS: dict[Any, Step] = {torch.lstm: _lstm, torch.gru: _gru, torch.rnn_tanh: _tanh, torch.rnn_relu: _relu}
CELLS: dict[Any, Step] = {getattr(torch, f"{kernel.__name__}_cell"): step for kernel, step in LAYERS.items()}
RECURRENT = LAYERS | CELLS


def unrolled(kernel: Any, inputs: Tensor, initial: Tensor | Sequence[Tensor], *rest: Any) -> Any:
    """One of torch's recurrent kernels, written out step by step."""
    state = (initial,) if isinstance(initial, Tensor) else tuple(initial)
    if kernel in LAYERS:
        return _layers(LAYERS[kernel], inputs, state, *rest)
    _, state = _scan(CELLS[kernel], inputs[None], state, rest, backwards=0)
    return state if len(state) > 1 else state[0]


def _layers(step: Step, inputs: Tensor, initial: State, weights: Sequence[Tensor], *options: Any) -> State:
    biased, layers, dropout, training, bidirectional, batch_first = options
    each = 4 if biased else 2
    if isinstance(weights, Tensor) or len(weights) != each * len(initial[0]):
        raise NotImplementedError("packed sequences and projected states cannot be mapped")
    # Both have an entry for each direction of each layer.
    states, groups = zip(*initial, strict=True), zip(*[iter(weights)] * each, strict=True)
    sequence, finals = inputs.transpose(0, int(batch_first)), list[State]()
    for layer in range(layers):
        sequence = functional.dropout(sequence, dropout, training and layer > 0)
        scans = (_scan(step, sequence, next(states), next(groups), way) for way in range(1 + bidirectional))
        outputs, ends = zip(*scans, strict=True)
        sequence = torch.cat(outputs, -1)
        finals += ends
    return sequence.transpose(0, int(batch_first)), *map(torch.stack, zip(*finals, strict=True))


def _scan(step: Step, sequence: Tensor, state: State, weights: State, backwards: int) -> tuple[Tensor, State]:
    from_inputs, hidden = functional.linear(sequence, *weights[0::2]).unbind(), []
    for from_input in reversed(from_inputs) if backwards else from_inputs:
        state = step(from_input, functional.linear(state[0], *weights[1::2]), state)
        hidden.append(state[0])
    return torch.stack(hidden[::-1] if backwards else hidden), state


def _max_pool(input: Tensor, kernel_size: Any, stride: Any = None, **options: Any) -> Tensor | None:
    """Small square windows as maxima of strided views, which a CPU takes several times faster than torch's pooling."""
    is_plain = options == {"padding": 0, "dilation": 1, "ceil_mode": False, "return_indices": False}
    if not (is_plain and kernel_size in (2, 3) and stride in (None, 1, 2, 3)):
        return None
    for axis in -2, -1:
        input = reduce(torch.maximum, input.unfold(axis, kernel_size, stride or kernel_size).unbind(-1))
    return input


MAPPED: Table = {
    functional.linear: _mapped_linear,
    functional.embedding: partial(embedding, _mapped_look_up),
    functional.scaled_dot_product_attention: _mapped_attention,
    Tensor.__bool__: _common_truth,
    **dict.fromkeys(RECURRENT, unrolled),
}
UNFUSED_ATTENTION: Table = {
    functional.scaled_dot_product_attention: _unfused_attention,
    functional.multi_head_attention_forward: _attention_with_weights,
}
"""The fused kernels of attention have no second derivative, and on a GPU their dropout takes no generator."""
WITHOUT_GRADIENTS: Table = {functional.max_pool2d: _max_pool}
"""For the passes over all the data that only give a loss, in which pooling would take much of the time."""
