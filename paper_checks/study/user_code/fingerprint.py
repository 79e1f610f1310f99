"""A hash of the user's code and the values that it reads. Comments, line numbers and unrelated code do not count."""

import dis
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from trainability.numerics.backend.model.copying.references import global_names, is_library, is_library_module

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, PurePath, Enum, np.generic)
_CHANGING_METHODS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "clear"}
_OPEN_PACKAGES = ("torch.nn", "torch.utils.data", "types", "argparse", "trainability")
"""Their objects are settings or data. What other libraries' objects hold may change as they are used."""
_DEEPEST = 60
_MOST_HASHED_BYTES = 2**25
"""Of a larger array, rows are taken at even steps."""


class Fingerprint:
    """Variables that the code itself writes to, such as counters and caches, are left out.

    >>> Fingerprint(partial(pow, 2)).hex == Fingerprint(partial(pow, 2)).hex != Fingerprint(partial(pow, 3)).hex
    True
    """

    def __init__(self, value: Any) -> None:
        self.modules: set[ModuleType] = set()
        """The user's own, in which the code was found."""
        self._digest, self._seen = hashlib.sha256(), {id(self): self}
        self._add(value, 0)
        self.hex = self._digest.hexdigest()

    def _add(self, value: Any, depth: int) -> None:
        if isinstance(value, _PLAIN):
            self._digest.update(repr(value).encode(errors="replace") + b"\0")
        elif isinstance(value, np.ndarray) and value.dtype != object:
            self._add(repr(value.shape), depth)
            rows = np.atleast_1d(value)[:: value.nbytes // _MOST_HASHED_BYTES + 1]
            self._digest.update(np.ascontiguousarray(rows).ravel().view(np.uint8).data)
        elif depth < _DEEPEST and (id(value) not in self._seen or isinstance(value, tuple)):
            self._seen[id(value)] = value
            for part in self._parts(value):
                self._add(part, depth + 1)

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, CodeType):
            return (part for step in dis.get_instructions(value) for part in (step.opname, step.argval))
        if isinstance(value, type):
            return self._of_class(value)
        if isinstance(value, MethodType | staticmethod | classmethod):
            return [value.__func__, getattr(value, "__self__", None)]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, set | frozenset):
            return sorted(repr(each) for each in value if isinstance(each, _PLAIN))
        if isinstance(value, dict):
            return [part for item in value.items() for part in item]
        if isinstance(value, list | tuple):
            return [len(value), *value]
        return self._of_object(value)

    def _of_function(self, function: FunctionType) -> Iterator[Any]:
        if is_library_module(function.__globals__):
            yield from (function.__module__, function.__qualname__, getattr(function, "__wrapped__", None))
            return
        self._note(function.__module__)
        code, names = function.__code__, global_names(function.__code__)
        yield from (code, function.__defaults__, function.__kwdefaults__)
        variables = {name: function.__globals__[name] for name in names.read if name in function.__globals__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # Not assigned yet.
                variables[name] = cell.cell_contents
        for name in sorted(variables.keys() - _written(code)):
            yield (held := variables[name])
            if isinstance(held, ModuleType) and not is_library_module(vars(held)):
                self._note(held.__name__)
                yield from (vars(held).get(attribute) for attribute in sorted(names.attributes))

    def _of_class(self, kind: type) -> Iterator[Any]:
        yield kind.__name__
        if not is_library(kind):
            self._note(kind.__module__)
            yield kind.__bases__
            for name, member in sorted(vars(kind).items()):
                if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
                    yield from (name, member)

    def _of_object(self, value: Any) -> Iterator[Any]:
        kind: type = type(value)
        yield kind
        if isinstance(value, ModuleType) or kind.__name__ == "builtin_function_or_method":
            yield value.__name__
        elif (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            rows = torch.atleast_1d(value.detach().to_dense())
            rows = rows[:: rows.nbytes // _MOST_HASHED_BYTES + 1].cpu().flatten().contiguous()
            yield from (tuple(value.shape), rows.view(torch.uint8).numpy())
        elif kind.__module__ == "torch" and kind.__name__ in ("dtype", "device"):
            yield str(value)
        elif not is_library(kind) or kind.__module__.startswith(_OPEN_PACKAGES):
            state: Mapping[str, Any] = getattr(value, "__dict__", {})
            # Hooks are numbered across the whole process.
            for name, each in state.items():
                yield list(each.values()) if name.endswith("_hooks") and isinstance(each, dict) else each
        elif "__wrapped__" in getattr(value, "__dict__", {}):
            yield value.__wrapped__

    def _note(self, name: str) -> None:
        if module := sys.modules.get(name):
            self.modules.add(module)


def _written(code: CodeType) -> set[str]:
    """The outer variables that this code assigns to, or whose contents it changes."""
    steps, found = list(dis.get_instructions(code)), set()
    # In `log["loss"] = 1` and `log.append(1)`, the change starts at the same line and column as the variable.
    changes = {step.positions[::2] for step in steps if step.positions and _changes(step)}
    for step in steps:
        reads = step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.positions and step.positions[::2] in changes
        if reads or step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            found.add(step.argval)
    return found.union(*(_written(each) for each in code.co_consts if isinstance(each, CodeType)))


def _changes(step: dis.Instruction) -> bool:
    calls = step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _CHANGING_METHODS
    return calls or step.opname in ("STORE_SUBSCR", "STORE_ATTR")
