"""The entries of a parameter or a buffer that belong to each unit of a layer."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..tracing.unit_axes import shares_memory

Index = tuple[Any, ...]


class Unsafe(Exception):
    """Says why a layer's units cannot be reset without changing what the rest of the model computes."""


@dataclass(frozen=True, eq=False)
class Entries:
    name: str
    owners: NDArray[np.int64]
    """Each entry's unit, or −1. It has length 1 along the axes where that does not change."""
    value: float = 0.0
    spread: float = 0.0
    """A reset draws them uniformly from value ± spread."""

    def index(self, chosen: NDArray[np.bool_]) -> Index | None:
        """Of the chosen units' entries, if they have any. `chosen` has a last entry, False, which −1 finds."""
        places = np.nonzero(chosen[self.owners])
        if not len(places[0]):
            return None
        pairs = zip(places, self.owners.shape, strict=True)
        return tuple(torch.from_numpy(each.copy()) if size > 1 else slice(None) for each, size in pairs)

    @property
    def summed_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.owners.shape) if size == 1]


class Held:
    """The traced model's parameters and buffers, to which the graph's fixed arguments lead back."""

    def __init__(self, model: nn.Module) -> None:
        self.parameters: dict[str, Tensor] = dict(model.named_parameters())
        self._all = self.parameters | dict(model.named_buffers())
        self._names = {id(tensor): name for name, tensor in self._all.items()}

    def name(self, view: Tensor) -> str:
        """Of the tensor that this is, perhaps transposed or with more axes."""
        if id(view) in self._names:
            return self._names[id(view)]
        for name, tensor in self._all.items():
            if tensor.numel() == view.numel() and shares_memory(tensor, view) and tensor.data_ptr() == view.data_ptr():
                return name
        raise Unsafe("a weight of theirs is computed from others, as under weight norm, or is part of a larger one")

    def entries(self, view: Tensor, owners: Tensor, value: float = 0.0, spread: float = 0.0) -> Entries:
        """`owners` has the view's axes."""
        name = self.name(view)
        tensor = self._all[name]
        varying = {(size, step) for size, step in zip(owners.shape, view.stride(), strict=True) if size > 1}
        shape = [
            size if (size, step) in varying else 1 for size, step in zip(tensor.shape, tensor.stride(), strict=True)
        ]
        if np.prod(shape) != owners.numel():
            raise Unsafe(f"{name} is reshaped before it is used")
        return Entries(name, owners.numpy().reshape(shape).copy(), value, spread)
