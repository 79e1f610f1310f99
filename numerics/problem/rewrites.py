"""Running some of torch's functions in another way that computes the same.

One mode applies a table. `MAPPED` lets `torch.vmap` run the layers that it would refuse, get wrong or run slowly.
`UNFUSED_ATTENTION` avoids the fused kernels of attention, for which torch's own switch would apply to every thread.

No mode sees gradient checkpointing, so it is replaced where it is named. It only saves memory, as our chunks do, and
it would run a block again in the backward pass, with other random draws and perhaps with other weights in use.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import product
from traceback import walk_stack, walk_tb
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from ..torch_compat import unfused_attention

Table = Mapping[Any, Callable[..., Any]]
"""For some of torch's functions, a replacement with the same arguments. By returning None it leaves a call alone."""
State = tuple[Tensor, ...]
Step = Callable[[Tensor, Tensor, State], State]
"""A recurrent layer's next state, from the input's and the hidden state's parts of the gates, and the last state."""

CHECKPOINTING = "gradient checkpointing"
"""What the error says by which a trial pass stops at a checkpoint."""
_CHECKPOINT_OPTIONS = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")
_LOOKS_INSIDE = hasattr(torch.overrides, "redispatch_function")
"""Whether this version of torch lets a mode see the calls within `multi_head_attention_forward`."""


class Rewrites(TorchFunctionMode):
    """Applies a table, also to the linear maps inside multi-head attention and inside rewritten recurrent layers."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        self._table = table

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.multi_head_attention_forward and _LOOKS_INSIDE:
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        rewrite = self._table.get(func)
        if rewrite is unrolled:
            with self:
                return unrolled(func, *args, **kwargs)
        result = rewrite(*args, **kwargs) if rewrite else None
        return func(*args, **kwargs) if result is None else result


class Branches(RuntimeError):
    """The mapped parts take different branches of the model. Those between neighbouring `edges` go the same way."""

    def __init__(self, edges: list[int]) -> None:
        super().__init__("the model takes different branches on different examples")
        self.edges = edges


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
    if changes := [row for row in range(1, len(truths)) if truths[row] != truths[row - 1]]:
        raise Branches([0, *changes, len(truths)])
    return truths[0]


def _mapped_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """vmap would copy a mapped weight for each position of a sequence."""
    if weight.ndim != 2 or input.ndim < 2:
        return None
    outputs = input.flatten(0, -2).mm(weight.T).unflatten(0, input.shape[:-1])
    return outputs if bias is None else outputs + bias


def _mapped_embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any) -> Tensor:
    """vmap over tables would spare the padding row of the first table alone."""
    if options.get("max_norm") is not None or options.get("scale_grad_by_freq"):
        raise NotImplementedError("an embedding with max_norm or scale_grad_by_freq cannot be mapped")
    # Tables are laid end to end, where an index past one would silently land in the next.
    rows = functional.embedding(torch.where((input >= 0) & (input < len(weight)), input, -(2**30)), weight)
    if padding_idx is None:
        return rows
    return torch.where((input == padding_idx % len(weight))[..., None], rows.detach(), rows)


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
    _, state = _scan(CELLS[kernel], inputs[None], state, rest, backwards=False)
    return state if len(state) > 1 else state[0]


def _layers(step: Step, inputs: Tensor, initial: State, weights: Sequence[Tensor], *options: Any) -> State:
    biased, layers, dropout, training, bidirectional, batch_first = options
    directions, each = 1 + bidirectional, 4 if biased else 2
    if isinstance(weights, Tensor) or len(weights) != layers * directions * each:
        raise NotImplementedError("packed sequences and projected states cannot be mapped")
    sequence, finals = inputs.transpose(0, 1) if batch_first else inputs, []
    for layer in range(layers):
        sequence, outputs = functional.dropout(sequence, dropout, training and layer > 0), []
        for index in range(layer * directions, (layer + 1) * directions):
            state, own = tuple(part[index] for part in initial), weights[index * each : (index + 1) * each]
            output, state = _scan(step, sequence, state, own, backwards=index % directions == 1)
            outputs.append(output)
            finals.append(state)
        sequence = torch.cat(outputs, -1)
    return sequence.transpose(0, 1) if batch_first else sequence, *map(torch.stack, zip(*finals, strict=True))


def _scan(
    step: Step, sequence: Tensor, state: State, weights: Sequence[Tensor], *, backwards: bool
) -> tuple[Tensor, State]:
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


def plain_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """In place of `checkpoint`."""
    return function(*args, **{name: value for name, value in kwargs.items() if name not in _CHECKPOINT_OPTIONS})


def _plain_sequence(functions: Iterable[Callable[..., Any]], segments: int, input: Any, *_: Any, **__: Any) -> Any:
    return reduce(lambda value, function: function(value), functions, input)


def _stand_in(value: Any) -> Any:
    """What a global variable is to a method that runs without checkpointing, however it spells torch's functions."""
    if isinstance(value, ModuleType) and value in (torch, torch.utils, torch.utils.checkpoint):
        view = ModuleType(value.__name__)
        vars(view)["__getattr__"] = lambda name: _stand_in(getattr(value, name))
        return view
    return plain_call if value is checkpoint else _plain_sequence if value is checkpoint_sequential else value


def skip_checkpointing(model: nn.Module, error: Exception) -> bool:
    """Make the methods that this error passed through call their blocks plainly, and say whether there were any.

    Each module of the model gets such a method as an attribute of its own, so its class stays as it is.
    """
    running, found = {frame.f_code for frame, _ in walk_tb(error.__traceback__)}, False
    for module, code in product(model.modules(), running):
        method: Any = getattr(module, code.co_name, None)
        is_running = isinstance(method, MethodType) and getattr(method, "__code__", None) is code
        if is_running and code.co_name not in vars(module) and not method.__module__.startswith("torch."):
            names = {name: _stand_in(value) for name, value in method.__globals__.copy().items()}
            function = FunctionType(code, names, None, method.__defaults__, method.__closure__)
            function.__kwdefaults__, found = method.__kwdefaults__, True
            vars(module)[code.co_name] = MethodType(function, method.__self__)
    return found


def refuse_reentrant_checkpointing() -> None:
    """Raise an error if a reentrant checkpoint is running. It leaves no mark on the graph if its input is the data."""
    frames = () if torch.is_grad_enabled() else walk_stack(None)
    if any(frame.f_code.co_qualname == "CheckpointFunction.forward" for frame, _ in frames):
        raise ValueError(
            f"reentrant {CHECKPOINTING} can be measured only where a module's own method calls it: "
            "set use_reentrant=False, or turn it off"
        )


MAPPED: Table = {
    functional.linear: _mapped_linear,
    functional.embedding: _mapped_embedding,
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
"""For the passes over all the data that only give a loss, in which pooling would take half of the time."""
