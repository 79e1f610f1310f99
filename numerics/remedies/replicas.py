"""The processes that train one model under `DistributedDataParallel`, and what a remedy sends between them."""

import math
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ..torch_compat import Observer, running_replicator, takes_uneven_inputs


def has_peers() -> bool:
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


class Replicas:
    """A step is shared if the model ran under a wrapper since the step before. Without a `group`, it is not.

    A model that never runs under one may be this process's own, or its gradients may be averaged by hand. Only a
    message could tell which, and the others might never answer it. So its units are not reset, unless it is known to
    be `private`.
    """

    def __init__(self, private: bool = False) -> None:
        self.group: Any = None
        """That of the latest step. Clearing it makes the next step's group a new one."""
        self._wrapper: Any = None
        self._hooks, self._unwrapped_steps_left = ExitStack(), math.inf if private else 1
        """One step may pass before the hooks are on."""

    def install(self, model: nn.Module, hooks: ExitStack) -> None:
        """Watch for wrappers around the model, or around any of its parts."""
        self.group = None
        hooks.enter_context(self._hooks)
        for module in model.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                self._hooks.enter_context(module.register_forward_pre_hook(Observer(self._note)))

    def _note(self, module: nn.Module, _: Any) -> None:
        wrapper = module if isinstance(module, DistributedDataParallel) else running_replicator()
        if wrapper is not None:
            self._wrapper, self._unwrapped_steps_left = wrapper, math.inf

    def begin_step(self, resets_units: bool) -> bool:
        """Find the step's group, and return whether it has a new one."""
        if not has_peers():
            self._hooks.close()  # A model with hooks runs more slowly, and cannot be scripted.
            return False
        wrapper, self._wrapper, before = self._wrapper, None, self.group
        self.group = None if wrapper is None else wrapper.process_group
        self._unwrapped_steps_left -= 1
        if resets_units and (takes_uneven_inputs(wrapper) if self.group else self._unwrapped_steps_left < 0):
            raise ValueError(
                "each process would reset other units, since the gradients may be averaged by hand or under Join. Wrap "
                "the model in DistributedDataParallel, and give each process the same number of batches. If a process "
                "trains a model of its own, give the wrapper a process_group that holds only that process"
            )
        return self.group not in (before, None)

    def first(self, value: Any) -> Any:
        """The first process's value."""
        held = [value]
        if self.group:
            distributed.broadcast_object_list(held, group=self.group, group_src=0)
        return held[0]

    def copy_first(self, tensor: Tensor, index: Any = ...) -> None:
        """Set these entries to those of the first process."""
        if self.group:
            entries = tensor[index].contiguous()
            distributed.broadcast(entries, group=self.group, group_src=0)
            tensor[index] = entries

    def joined(self, own: list[Any]) -> list[Any]:
        """The lists of all the processes, one after another."""
        if not self.group:
            return own
        lists: list[Any] = [None] * self.group.size()
        distributed.all_gather_object(lists, own, self.group)
        return [each for part in lists for each in part]

    def summed(self, vector: Tensor) -> Tensor:
        """Sum it over the processes, in place."""
        distributed.all_reduce(vector, group=self.group)
        return vector
