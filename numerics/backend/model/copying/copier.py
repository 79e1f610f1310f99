"""Copying a model together with everything that refers to it.

`copy.deepcopy` shares functions, so a hook or a loss that names the model would still reach the original. It also
copies too much, and fails on a lock or a file. Here a module is copied with its state, anything else is copied only
if it leads to something that is, and the rest is shared. The originals are only read.
"""

import copy
import random
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from enum import Enum, auto
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ...tensors import nbytes
from . import internals
from .code_parts import Cell, CodeIndex, Compiled, Function, Variable
from .parts import TAKE_APART, InstanceParts, Parts, scripted_parts
from .references import layout_of
from .stand_ins import stand_in

MOST_ARRAY_BYTES = 2**26
"""A larger numpy array is taken to be data, and is shared."""

LEAST_DATA = 100
"""A longer container that no module holds is shared, unless its first items lead to the model."""

_ATOMS = {type(None), bool, int, float, str, bytes, torch.dtype, torch.device, torch.Size}
_DATA = (Dataset, DataLoader)
_GENERATORS = {torch.Generator, random.Random, np.random.Generator, np.random.RandomState}


class State(Enum):
    """What is copied for its own sake, and not because it leads to a copy or to a stand-in."""

    NONE = auto()
    MODULES = auto()
    """Modules with what they hold, but not their parameters; and random generators."""
    ALL = auto()
    """All that can be written to, except datasets: also optimisers, parameters and the variables of functions."""


class Copier:
    def __init__(
        self,
        replacements: Iterable[tuple[Any, Any]] = (),
        *,
        state: State = State.MODULES,
        shared: Iterable[Any] = (),
        private: Iterable[Any] = (),
    ) -> None:
        """Each of `replacements` is an original and what takes its place.

        What is in `shared` is never copied, and what is in `private` always is, though not for that reason its parts.
        """
        self._private = {id(each): each for each in private}
        pairs = list(replacements)
        self._copies = {id(original): replacement for original, replacement in pairs}
        # Held, so that no other object takes the id of one.
        self._seen = {id(each): each for each in (*(original for original, _ in pairs), *shared)}
        self._state, self._code = state, CodeIndex()
        self._parts: dict[int, Parts] = {}
        self._unfilled: list[tuple[Parts, Any]] = []
        self.referrers: dict[int, list[Any]] = defaultdict(list)
        """By an object's id, those that hold it."""
        self._keyed: list[Any] = []

    def __call__(self, root: Any, copy_tensor: Callable[[Tensor], Tensor] = Tensor.clone) -> Any:
        """The root, or a copy of it, in which nothing leads to an original. Later calls reuse the copies made."""
        found, changed = self._explore(root, copy_tensor)
        while changed:
            if (key := changed.pop()) in found and key not in self._copies:
                self._parts[key] = found.pop(key)
            changed += [id(each) for each in self.referrers.get(key, ()) if id(each) in found]
        result = self._copy(root)
        for key in list(self._parts):
            self._copy(self._seen[key])
        # Objects come before containers, whose keys may be hashed by their attributes.
        filling, self._unfilled = self._unfilled, []
        for parts, shell in filling:
            parts.fill(shell, self._copy)
        for parts, shell in filling:
            parts.fill_items(shell, self._copy, self._copies)
        tensors = {id(each) for each in self._copies.values() if issubclass(type(each), Tensor)}
        for _, shell in filling:
            if issubclass(type(shell), nn.Module):
                internals.make_eager(shell)
            elif type(shell) in (dict, OrderedDict, defaultdict, set) and not tensors.isdisjoint(map(_identity, shell)):
                self._keyed.append(shell)
        return result

    def rekey(self, old: dict[str, Tensor], new: dict[str, Tensor]) -> None:
        """In the copied dicts and sets that are keyed by tensors or by their ids, put the new ones for the old."""
        if not self._keyed:
            return
        by_id = {id(old[name]): new[name] for name in new}

        def new_key(key: Any) -> Any:
            tensor = by_id.get(_identity(key))
            return key if tensor is None else id(tensor) if type(key) is int else tensor

        for table in self._keyed:
            keys = list(map(new_key, table))
            contents = keys if isinstance(table, set) else dict(zip(keys, table.values(), strict=True))
            table.clear()
            table.update(contents)

    def pairs(self) -> list[tuple[Any, Any]]:
        """Each original that has been copied or replaced, with what takes its place."""
        return [(self._seen[key], each) for key, each in self._copies.items()]

    def _explore(self, root: Any, copy_tensor: Callable[[Tensor], Tensor]) -> tuple[dict[int, Parts], list[int]]:
        """The parts of each object that is new to us, and the ids of those that must change whatever they hold."""
        found: dict[int, Parts] = {}
        changed: list[int] = []
        everything = self._state is State.ALL
        earlier, owned_before = set(self._seen), set()
        waiting = [(root, everything)]
        while waiting:
            value, owned = waiting.pop()
            key, cls = id(value), type(value)
            if key in earlier or key in self._copies:
                changed += [key] if key in self._copies else []
                continue
            first = key not in self._seen
            if key in owned_before or not (first or owned):
                continue
            private = key in self._private
            long = cls in (list, tuple, dict) and len(value) > LEAST_DATA
            if long and not (owned or private) and self._is_data(value):
                continue
            self._seen[key] = value
            own = owned or (private and (cls is not Tensor or nbytes(value) <= MOST_ARRAY_BYTES))
            if (replacement := self._replacement(value, own, copy_tensor)) is not value:
                self._copies[key] = replacement
                changed.append(key)
                continue
            parts = parts_of(value, self._code) if first else found.get(key)
            if parts is None or issubclass(cls, _DATA if everything else optim.Optimizer):
                continue
            found[key] = parts
            # What a module holds in containers and in the user's own classes is its state.
            is_module = issubclass(cls, nn.Module) and self._state is not State.NONE
            owns = everything or is_module or (owned and parts.holds_state)
            if owns:
                owned_before.add(key)
            if owns or private or parts.must_change(self._copies):
                changed.append(key)
            for part in parts.contents:
                if type(part) not in _ATOMS:
                    self.referrers[id(part)].append(value)
                    waiting.append((part, owns))
            if isinstance(value, Variable):
                for writer in value.writers:
                    self.referrers[id(writer)].append(value)
        return found, changed

    def _is_data(self, value: Any, depth: int = 3) -> bool:
        """Judged by the first items, since a dataset may hold millions."""
        if id(value) in self._copies or (type(value) is int and value in self._copies) or callable(value):
            return False
        if depth and type(value) in (list, tuple, dict):
            first = list(islice(value.items() if type(value) is dict else value, 8))
            return all(self._is_data(each, depth - 1) for each in first)
        return True

    def _replacement(self, value: Any, owned: bool, copy_tensor: Callable[[Tensor], Tensor]) -> Any:
        """For what has no parts to follow."""
        cls = type(value)
        if cls in _GENERATORS and self._state is not State.NONE:
            return copy.deepcopy(value)
        if owned and cls is Tensor and not value.requires_grad:
            return copy_tensor(value)
        if self._state is State.ALL and cls in (Tensor, nn.Parameter):
            twin = value.detach().clone()
            return nn.Parameter(twin, value.requires_grad) if cls is nn.Parameter else twin
        if owned and cls is np.ndarray and value.nbytes <= MOST_ARRAY_BYTES:
            return value.copy()
        return stand_in(value)

    def _copy(self, value: Any) -> Any:
        key = id(value)
        if key in self._parts:
            parts = self._parts.pop(key)
            self._copies[key] = parts.make(self._copy)
            self._unfilled.append((parts, self._copies[key]))
        return self._copies.get(key, value)


def parts_of(value: Any, code: CodeIndex) -> Parts | None:
    """None for what can only be shared, such as a file, a lock or an array."""
    cls: Any = type(value)
    if issubclass(cls, Parts):
        return value
    if issubclass(cls, DataLoader) and value.num_workers and isinstance(value.dataset, IterableDataset):
        return None  # Its workers are other processes, and could not be sent a copied class or function.
    if issubclass(cls, torch.jit.ScriptModule):
        return scripted_parts(value)
    if cls is types.FunctionType and (uncompiled := internals.uncompiled(value)):
        return Compiled([uncompiled], lambda function: function)
    if cls is types.FunctionType:
        return Function(value, code)
    if cls is types.CellType:
        return Cell(value)
    if cls in TAKE_APART:
        return TAKE_APART[cls](value)
    return InstanceParts(value, code.of_class(cls)) if layout_of(cls) else None


def _identity(key: Any) -> int:
    return key if type(key) is int else id(key)
