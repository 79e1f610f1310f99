"""Taking each kind of object apart, and building a like one from other parts.

The parts are read once, by calls that another thread cannot interrupt, so the original is free to change meanwhile.
"""

import builtins
import copy
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from trainability.numerics.backend.model.copying import internals
from trainability.numerics.backend.model.copying.references import (
    Globals,
    global_names,
    is_library,
    is_library_module,
    layout_of,
)
from trainability.numerics.backend.model.copying.stand_ins import stand_in

MOST_ITEMS = 10_000
"""A longer container is taken to hold data, and its items are not looked at."""

Copy = Callable[[Any], Any]


class Parts:
    holds_state = False

    def __init__(self, contents: Iterable[Any], build: Callable[..., Any]) -> None:
        """An object that is built from its contents in one call. The subclasses are filled in afterwards."""
        self.contents, self._build = list(contents), build

    def must_change(self, copies: dict[int, Any]) -> bool:
        """Even if none of its contents does."""
        return False

    def make(self, copied: Copy) -> Any:
        return self._build(*map(copied, self.contents))

    def fill(self, shell: Any, copied: Copy) -> None:
        pass

    def fill_items(self, shell: Any, copied: Copy, copies: dict[int, Any]) -> None:
        pass


class Instance(Parts):
    def __init__(self, value: Any, code: "Variables") -> None:
        cls = self._cls = type(value)
        self._base, slots = layout_of(cls) or (object, ())
        self._class = code.of_class(cls)
        self.holds_state = self._base is not object or not is_library(cls)
        self._attributes, self._fresh = internals.attributes(value)
        self._slots = {}
        for slot in slots:
            with suppress(AttributeError):
                self._slots[slot] = slot.__get__(value)
        self._options = [value.default_factory] if self._base is defaultdict else []
        self._options += [(), value.maxlen] if self._base is deque else []
        self._keys: list[Any] = []
        self._items: list[Any] = []
        if issubclass(self._base, dict):
            pairs = list(self._base.items(value))
            self._keys, self._items = [key for key, _ in pairs], [item for _, item in pairs]
        elif self._base not in (object, types.SimpleNamespace):
            self._items = list(self._base.__iter__(value))
        items = self._keys + self._items if len(self._items) <= MOST_ITEMS else []
        self.contents = [self._class, *self._attributes.values(), *self._slots.values(), *items]

    def must_change(self, copies: dict[int, Any]) -> bool:
        return any(type(key) is int and key in copies for key in (self._keys or self._items)[:1])

    def make(self, copied: Copy) -> Any:
        cls = self._cls if copied(self._class) is self._class else copied(self._class)
        if self._base in (tuple, frozenset):
            return self._base.__new__(cls, map(copied, self._items))
        shell = self._base.__new__(cls)
        if self._options:
            self._base.__init__(shell, *self._options)
        return shell

    def fill(self, shell: Any, copied: Copy) -> None:
        if self._attributes:
            vars(shell).update({name: copied(value) for name, value in self._attributes.items()}, **self._fresh)
        for slot, value in self._slots.items():
            slot.__set__(shell, copied(value))

    def fill_items(self, shell: Any, copied: Copy, copies: dict[int, Any]) -> None:
        def new_key(key: Any) -> Any:
            """Some code keys its tables by id(parameter)."""
            return id(copies[key]) if type(key) is int and key in copies else copied(key)

        if self._base in (dict, OrderedDict, defaultdict):
            for key, item in zip(self._keys, self._items, strict=True):
                self._base.__setitem__(shell, new_key(key), copied(item))
        elif self._base in (list, deque):
            self._base.extend(shell, map(copied, self._items))
        elif self._base is set:
            set.update(shell, map(new_key, self._items))


class Compiled(Parts):
    """A compiled function gives way to the plain one."""

    def must_change(self, copies: dict[int, Any]) -> bool:
        return True


class Cell(Parts):
    def __init__(self, cell: types.CellType) -> None:
        self.contents = []
        with suppress(ValueError):  # Not assigned yet.
            self.contents = [cell.cell_contents]

    def make(self, copied: Copy) -> Any:
        return types.CellType()

    def fill(self, shell: Any, copied: Copy) -> None:
        shell.cell_contents = copied(self.contents[0])


class Variable(Parts):
    """A global variable. Once a copied function writes to it, every function that reads it must be copied too."""

    def __init__(self, scope: Globals, name: str) -> None:
        self._scope, self._name = scope, name
        self.contents = [scope.original[name]] if name in scope.original else []
        self.writers: list[Any] = []

    def make(self, copied: Copy) -> Any:
        return None

    def fill(self, shell: Any, copied: Copy) -> None:
        if self.contents:
            self._scope[self._name] = copied(self.contents[0])


class Function(Parts):
    def __init__(self, function: types.FunctionType, code: "Variables") -> None:
        self._function, self._scope = function, function.__globals__
        self._cells, self._attributes = function.__closure__ or (), vars(function).copy()
        variables = code.of_function(function)
        if variables:
            self._scope = code.scope(function)
        self.contents = [*self._cells, function.__defaults__, function.__kwdefaults__, *variables]
        self.contents += self._attributes.values()

    def make(self, copied: Copy) -> Any:
        original = self._function
        return types.FunctionType(
            original.__code__, self._scope, original.__name__, None, tuple(map(copied, self._cells))
        )

    def fill(self, shell: Any, copied: Copy) -> None:
        shell.__defaults__ = copied(self._function.__defaults__)
        shell.__kwdefaults__ = copied(self._function.__kwdefaults__)
        vars(shell).update({name: copied(value) for name, value in self._attributes.items()})


class Class(Parts):
    """Where its methods lead to an original, a copied instance gets a subclass with copies of those methods."""

    def __init__(self, cls: type, code: "Variables") -> None:
        self._cls, self._bases = cls, [each for each in map(code.of_class, cls.__bases__) if each]
        # A library's class can know nothing of the model, but its forward pass may need a stand-in.
        names = ["forward"] if is_library(cls) else vars(cls).keys() - {"__init__", "__init_subclass__", "__new__"}
        self._members = {name: vars(cls)[name] for name in names if name in vars(cls)}
        self.contents = [*self._bases, *self._members.values()]

    def make(self, copied: Copy) -> Any:
        cls, bases = self._cls, [copied(each) for each in self._bases if copied(each) is not each]
        members = {name: copied(each) for name, each in self._members.items() if copied(each) is not each}
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__slots__": ()}
        return type(cls)(cls.__name__, (cls, *bases), members | names)


class Variables:
    """One node for each global variable and each class, so that all who use it see the same copy."""

    def __init__(self) -> None:
        self._scopes: dict[int, Globals] = {}
        self._variables: dict[tuple[int, str], Variable] = {}
        self._classes: dict[type, Class | None] = {}

    def scope(self, function: types.FunctionType) -> Globals:
        if id(function.__globals__) not in self._scopes:
            self._scopes[id(function.__globals__)] = Globals(function.__globals__)
        return self._scopes[id(function.__globals__)]

    def of_function(self, function: types.FunctionType) -> list[Variable]:
        scope, variables = function.__globals__, []
        if str(scope.get("__name__")).startswith(("torch.", "trainability.")):
            return []
        names, library = global_names(function.__code__), is_library_module(scope)
        for name in names.read | names.written:
            value = scope[name] if name in scope else None  # noqa: SIM401
            replaced = stand_in(value, names.attributes) is not value
            shared = library or isinstance(value, types.ModuleType | type)
            if replaced or not (shared or (name not in scope and hasattr(builtins, name))):
                if (id(scope), name) not in self._variables:
                    self._variables[id(scope), name] = Variable(self.scope(function), name)
                variables.append(self._variables[id(scope), name])
                variables[-1].writers += [function] if name in names.written else []
        return variables

    def of_class(self, cls: type) -> Class | None:
        if cls not in self._classes:
            known = str(cls.__module__).startswith(("builtins", "collections", "torch.", "trainability."))
            self._classes[cls] = None if known else Class(cls, self)
        return self._classes[cls]


def parts_of(value: Any, code: Variables) -> Parts | None:
    """None for what can only be shared, such as a file, a lock or an array."""
    cls = type(value)
    if issubclass(cls, Parts):
        return value
    if issubclass(cls, DataLoader) and value.num_workers and isinstance(value.dataset, IterableDataset):
        return None  # Its workers are other processes, and could not be sent a copied class or function.
    if issubclass(cls, torch.jit.ScriptModule):
        return Parts([tensor for _, _, tensor in internals.slots(value)], partial(_scripted, value))
    if cls is types.FunctionType and (uncompiled := internals.uncompiled(value)):
        return Compiled([uncompiled], lambda function: function)
    if cls is types.FunctionType:
        return Function(value, code)
    if cls in _TAKE_APART:
        return _TAKE_APART[cls](value)
    return Instance(value, code) if layout_of(cls) else None


def _scripted(module: torch.jit.ScriptModule, *tensors: Any) -> torch.jit.ScriptModule:
    with torch.no_grad():
        twin = copy.deepcopy(module)
    for (table, name, _), tensor in zip(internals.slots(twin), tensors, strict=True):
        table[name] = tensor
    return twin


def _partial(call: partial[Any]) -> Parts:
    count, names = len(call.args), list(call.keywords)

    def build(function: Any, *values: Any) -> Any:
        return partial(function, *values[:count], **dict(zip(names, values[count:], strict=True)))

    return Parts([call.func, *call.args, *call.keywords.values()], build)


def _builtin_method(method: Any) -> Parts:
    """Such as `outputs.append`, or a function of a module written in C."""
    owners = [] if isinstance(method.__self__, types.ModuleType) else [method.__self__]
    return Parts(owners, lambda owner: getattr(owner, method.__name__))


_TAKE_APART: dict[type, Callable[[Any], Parts]] = {
    types.CellType: Cell,
    partial: _partial,
    types.MethodType: lambda method: Parts([method.__func__, method.__self__], types.MethodType),
    types.BuiltinMethodType: _builtin_method,
    weakref.ref: lambda reference: Parts([reference()], weakref.ref),
    staticmethod: lambda method: Parts([method.__func__], staticmethod),
    classmethod: lambda method: Parts([method.__func__], classmethod),
    property: lambda each: Parts([each.fget, each.fset, each.fdel], property),
}
