"""Taking each kind of object apart, and building a like one from other parts.

The parts are read once, by calls that another thread cannot interrupt, so the original is free to change meanwhile.
"""

import copy
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from . import internals
from .references import Layout, is_library, layout_of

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


class InstanceParts(Parts):
    def __init__(self, value: Any, class_parts: Parts | None) -> None:
        cls: Any = type(value)
        self._cls = cls
        self._base, slots = layout_of(cls) or Layout(object, ())
        self._class = class_parts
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


def scripted_parts(module: torch.jit.ScriptModule) -> Parts:
    return Parts([tensor for _, _, tensor in internals.slots(module)], partial(_scripted, module))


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
    if isinstance(method.__self__, types.ModuleType | None):
        return Parts([], lambda: method)
    return Parts([method.__self__], lambda owner: getattr(owner, method.__name__))


TAKE_APART: dict[type, Callable[[Any], Parts]] = {
    partial: _partial,
    types.MethodType: lambda method: Parts([method.__func__, method.__self__], types.MethodType),
    types.BuiltinMethodType: _builtin_method,
    weakref.ref: lambda reference: Parts([reference()], lambda to: reference if to is None else weakref.ref(to)),
    staticmethod: lambda method: Parts([method.__func__], staticmethod),
    classmethod: lambda method: Parts([method.__func__], classmethod),
    property: lambda each: Parts([each.fget, each.fset, each.fdel], property),
}
