"""Copying a model together with whatever refers to it.

`copy.deepcopy` shares functions, so a hook or a loss that names the model would still reach the original, and it fails
on a lock or a file. Here an object is pickled and unpickled in memory. Functions go by value, with their closures and
the global variables that they name. Tensors, and all that is shared, go around the pickle by their `persistent_id`.
"""

import copy
import enum
import io
import pickle
import random
import sys
import sysconfig
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from site import getsitepackages, getusersitepackages
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn, optim
from torch.utils.data import DataLoader, Dataset

from ..torch_compat import eager_attributes, tensor_slots, uncompiled

MOST_ARRAY_BYTES = 2**26
"""A larger array or tensor is taken to be data, and is shared."""
MOST_ITEMS, MOST_DATASET_ITEMS = 10_000, 100
"""A longer container, in a model and in a dataset, is taken to hold data. It is copied, but its items are shared."""

_ATOMS = {type(None), bool, int, float, str}
_CONTAINERS = (dict, list, set, deque, tuple, frozenset)
_PICKLED = (*_CONTAINERS, partial, MethodType, CellType, SimpleNamespace)
_GENERATORS = {torch.Generator, random.Random, np.random.Generator, np.random.RandomState}
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), getusersitepackages(), *getsitepackages())


class Copier(cloudpickle.Pickler):
    """Makes copies in which nothing leads to an original. Later calls reuse the copies that earlier ones made.

    Classes, Python modules, libraries' functions, and objects such as files, locks and queues are shared, as are the
    datasets that a model or a loss holds. The originals are only read.
    """

    def __init__(
        self, pairs: Iterable[tuple[Any, Any]] = (), *, shared: Iterable[Any] = (), everything: bool = False
    ) -> None:
        """Each of `pairs` is an original and what takes its place. What is in `shared` is never copied.

        Optimisers, parameters that are in no pair, and large tensors are copied only for `everything`.
        """
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._everything = everything
        # The originals are held, so that no other object takes the id of one.
        self._copies = {id(pair[0]): pair for pair in (*pairs, *((each, each) for each in shared))}

    def __call__(self, value: Any, copy_tensor: Callable[[Tensor], Tensor] = Tensor.clone) -> Any:
        """A copy of the value. Unless `everything` is copied, one that leads to no module or copy is left as it is."""
        self._copy_tensor, self._must_copy = copy_tensor, self._everything
        self._is_data = isinstance(value, Dataset | DataLoader)
        self._set_aside: dict[int, tuple[Any, Callable[[Any], Any]]] = {}
        self.clear_memo()
        self._file.seek(0)
        try:
            self.dump(value)
        except (pickle.PicklingError, TypeError, RecursionError) as error:
            raise TypeError(f"the {type(value).__name__} holds something that cannot be copied: {error}") from error
        if not self._must_copy:
            return value
        self._file.seek(0)
        loader: Any = _Loader(self._file)
        loader.persistent_load = self._load
        result, loaded = loader.load(), loader.memo.copy()
        for key, (index, original) in self.memo.copy().items():
            if not isinstance(original, str | tuple):
                self._copies[key] = original, loaded[index]
        return result

    def pairs(self) -> list[tuple[Any, Any]]:
        """Each original that has been copied or replaced, with what takes its place."""
        return [(original, each) for original, each in self._copies.values() if each is not original]

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in _ATOMS and not (type(value) is int and value in self._copies):
            return None
        if id(value) in self._copies:
            self._must_copy |= self._copies[id(value)][1] is not value
        elif make := self._maker(value):
            self._set_aside[id(value)] = value, make
        else:
            return None
        return id(value)

    def _load(self, key: int) -> Any:
        if key not in self._copies:
            value, make = self._set_aside[key]
            self._copies[key] = value, make(value)
        return self._copies[key][1]

    def _maker(self, value: Any) -> Callable[[Any], Any] | None:
        """What makes the value's copy, or None if it is to be pickled."""
        kind: Any = type(value)
        if issubclass(kind, _PICKLED):
            # A module has a dozen empty tables of hooks, and pickling them would take most of the time.
            if kind is OrderedDict and not value:
                return OrderedDict
            most = MOST_DATASET_ITEMS if self._is_data else MOST_ITEMS
            return copy.copy if kind in _CONTAINERS and len(value) > most else None
        if kind is FunctionType:
            return _same if _is_library_function(value) else None
        if issubclass(kind, nn.Module):
            self._must_copy |= not self._is_data
            return self._scripted if issubclass(kind, torch.jit.ScriptModule) else None
        if kind is Tensor or kind is nn.Parameter:
            if self._everything:
                return _detached
            is_state = kind is Tensor and not value.requires_grad and value.numel() * value.itemsize <= MOST_ARRAY_BYTES
            return self._copy_tensor if is_state else _same
        if kind in _GENERATORS or (kind is np.ndarray and value.nbytes <= MOST_ARRAY_BYTES):
            return copy.deepcopy
        if kind is int:  # Some code keys its tables by id(parameter).
            self._must_copy = True
            return lambda key: id(self._copies[key][1])
        if kind is BuiltinMethodType:  # Such as `outputs.append`.
            return _same if isinstance(value.__self__, ModuleType | type | None) else None
        if kind is weakref.ref:
            return _same if value() is None else None
        if issubclass(kind, Dataset | DataLoader) and not self._is_data:
            return _same
        return None if _is_plain(kind) and (self._everything or not issubclass(kind, optim.Optimizer)) else _same

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            if original := uncompiled(value):
                return _same, (original,)
            # cloudpickle would give each function new cells, where a hook and a loss may share theirs.
            make, (*arguments, _), *state = self._dynamic_function_reduce(value)
            return make, (*arguments, value.__closure__), *state
        if kind is CellType:
            contents = [] if value == CellType() else [value.cell_contents]
            return CellType, (), contents, None, None, _fill_cell
        if kind is weakref.ref:
            return weakref.ref, (value(),)
        if issubclass(kind, (*_PICKLED, BuiltinMethodType)):
            return NotImplemented
        # A class's own way of pickling may drop hooks, refuse, or open files, so its attributes are copied instead.
        state = object.__getstate__(value)
        attributes, slots = state if isinstance(state, tuple) else (state, {})
        attributes = eager_attributes(value) if issubclass(kind, nn.Module) else dict(attributes or {})
        return object.__new__, (kind,), (attributes, slots), None, None, _fill_object

    def _scripted(self, module: torch.jit.ScriptModule) -> torch.jit.ScriptModule:
        with torch.no_grad():
            twin = copy.deepcopy(module)
        for (table, name, _), (_, _, tensor) in zip(tensor_slots(twin), tensor_slots(module), strict=True):
            if id(tensor) in self._copies:
                table[name] = self._load(id(tensor))
        return twin


class _Loader(pickle.Unpickler):
    """Unlike its base, it can be given a `persistent_load`."""


@lru_cache(1024)
def is_library(module: str | None) -> bool:
    """Whether the Python module of this name is installed code, which does not keep a user's model in its globals."""
    name, file = str(module), getattr(sys.modules.get(str(module)), "__file__", None)
    return (
        name in sys.builtin_module_names or name.startswith("trainability.") or str(file).startswith(_LIBRARY_FOLDERS)
    )


def _is_library_function(function: FunctionType) -> bool:
    """Whether a library defines it once and for all, and did not make it around some object."""
    if not is_library(function.__module__) or uncompiled(function):
        return False
    return not function.__closure__ or vars(sys.modules[function.__module__]).get(function.__name__) is function


@lru_cache(1024)
def _is_plain(kind: type) -> bool:
    """Whether an instance is nothing but its attributes, so that a copy of them is a second, independent instance."""
    # A copy of a queue or a logger would be cut off from its threads, and a finaliser would close what it shares.
    bases = {str(base.__module__).partition(".")[0] for base in kind.__mro__ if is_library(base.__module__)}
    is_standard = (bases - {"builtins", "abc", "typing", "collections", "argparse"}) & sys.stdlib_module_names
    if is_standard or kind is object or hasattr(kind, "__del__") or issubclass(kind, enum.Enum):
        return False
    try:
        object.__new__(kind)
    except TypeError:  # It has state in C.
        return False
    return True


def _same(value: Any) -> Any:
    return value


def _detached(tensor: Tensor) -> Tensor:
    twin = tensor.detach().clone()
    return nn.Parameter(twin, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else twin


def _fill_cell(cell: CellType, contents: list[Any]) -> None:
    if contents:
        (cell.cell_contents,) = contents


def _fill_object(value: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, slots = state
    if attributes:
        vars(value).update(attributes)
    for name, each in slots.items():
        object.__setattr__(value, name, each)
