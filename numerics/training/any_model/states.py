"""A torch model's and optimiser's state as numpy arrays, and back."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..continual import State


def model_state(model: nn.Module) -> State:
    """Its dense tensors. Whatever else a state dict holds is taken to be the same whenever the model is built."""
    return {name: _array(each) for name, each in model.state_dict().items() if _is_dense(each)}


def optimizer_state(model: nn.Module, optimizer: torch.optim.Optimizer) -> State:
    return {
        f"{name}.{key}": _array(value)
        for name, weight in model.named_parameters()
        for key, value in optimizer.state.get(weight, {}).items()
        if _is_dense(value)
    }


def stacked_states(states: Sequence[State]) -> State:
    first = states[0]
    for state in states:
        changed = first.keys() ^ state.keys() or [name for name in first if first[name].shape != state[name].shape]
        if changed:
            raise ValueError(f"the checkpoints of a run must have the same tensors, but {min(changed)} changes shape")
    return {name: np.stack([state[name] for state in states]) for name in first}


def in_state(model: nn.Module, state: State) -> nn.Module:
    """The same model, with these weights and buffers, in eval mode."""
    model.load_state_dict(model.state_dict() | {name: torch.tensor(array) for name, array in state.items()})
    return model.eval()


def _is_dense(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided


def _array(tensor: Tensor) -> np.ndarray:
    """numpy has no bfloat16, and float32 holds it exactly."""
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.detach().to("cpu", torch.float32 if narrow else tensor.dtype, copy=True).numpy()
