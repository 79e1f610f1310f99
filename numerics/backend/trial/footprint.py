"""Roughly, the memory of the tensors that a forward pass makes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...runtime.thread_state import viewed
from ..tensors import nbytes, tensors
from ..vmap_rules.batching import Batching
from ..vmap_rules.pooling import POOLS
from ..vmap_rules.recurrent import CELLS, LAYERS

_RECURRENT_INTERMEDIATES = 12
"""About how many gates and products a recurrent layer makes for each number that it gives out."""


class Footprint(Batching):
    def __init__(self) -> None:
        super().__init__(mapped=False)
        self.nbytes = self.operations = 0
        self.pools = False
        self.differentiates = False
        """Whether the pass takes a derivative itself, as a physics-informed network does by its input."""

    def count(self, tensor: Tensor) -> Tensor:
        if viewed(tensor) is tensor and not isinstance(tensor, nn.Parameter):
            self.nbytes, self.operations = self.nbytes + nbytes(tensor), self.operations + 1
        return tensor

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        self.differentiates |= func in (torch.autograd.grad, torch.autograd.backward, Tensor.backward)
        self.pools |= func in POOLS
        if func in LAYERS or func in CELLS:
            # The number of layers is the only whole number among the arguments.
            layers = next((each for each in args if type(each) is int), 1)
            self.nbytes += _RECURRENT_INTERMEDIATES * layers * nbytes(tensors(result)[0])
            self.operations += _RECURRENT_INTERMEDIATES * layers
        elif isinstance(result, Tensor) and not (args and result is args[0]):
            # A linear layer on a sequence gives a view of what it made.
            self.count(viewed(result) if func is functional.linear else result)
        return result
