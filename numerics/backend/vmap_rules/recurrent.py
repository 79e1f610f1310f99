"""torch's recurrent kernels, which vmap cannot map, written out step by step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

State = tuple[Tensor, ...]
Step = Callable[[Tensor, Tensor, State], State]
"""The next state, from the input's and the hidden state's contributions to the gates and the last state."""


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
CELLS: dict[Any, Step] = {
    torch.lstm_cell: _lstm,
    torch.gru_cell: _gru,
    torch.rnn_tanh_cell: _tanh,
    torch.rnn_relu_cell: _relu,
}


def unrolled(kernel: Any, inputs: Tensor, initial: Tensor | Sequence[Tensor], *rest: Any) -> Any:
    state = (initial,) if isinstance(initial, Tensor) else tuple(initial)
    if kernel in LAYERS:
        return _layers(LAYERS[kernel], inputs, state, *rest)
    input_weight, hidden_weight, input_bias, hidden_bias = rest
    from_input = functional.linear(inputs, input_weight, input_bias)
    state = CELLS[kernel](from_input, functional.linear(state[0], hidden_weight, hidden_bias), state)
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
