"""Recognising the user's code and data again, so that a folder never mixes the results of two versions."""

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
from numpy.typing import ArrayLike

from trainability.numerics.quantities import Floats

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, PurePath, Enum, np.generic)
_CHANGING_METHODS = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "clear"}
_OPEN_PACKAGES = ("torch.nn", "torch.utils.data", "types", "argparse", "trainability")
"""Their objects are settings or data. What other libraries' objects hold may change as they are used."""
_ROUNDING = 1e-5
_DEEPEST = 60
_MOST_HASHED_BYTES = 2**25
"""Of a larger array, rows are taken at even steps."""


class Fingerprint:
    """A hash of the user's bytecode and of the values that it reads.

    Comments, line numbers and unrelated code do not count, nor do variables that the code itself writes to, such as
    counters and caches. Results folders store these hashes, so a change to what is hashed stops them from resuming.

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
        if _is_library(function.__globals__.get("__name__")):
            yield from (function.__module__, function.__qualname__, getattr(function, "__wrapped__", None))
            return
        self._note(function.__module__)
        code, blocks = function.__code__, list(_with_inner(function.__code__))
        yield from (code, function.__defaults__, function.__kwdefaults__)
        read = {step.argval for block in blocks for step in dis.get_instructions(block) if step.opname == "LOAD_GLOBAL"}
        variables = {name: function.__globals__[name] for name in read & function.__globals__.keys()}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # Not assigned yet.
                variables[name] = cell.cell_contents
        for name in sorted(set(variables).difference(*map(_written, blocks))):
            yield (held := variables[name])
            if isinstance(held, ModuleType) and not _is_library(held.__name__):
                self._note(held.__name__)
                yield from map(vars(held).get, sorted({each for block in blocks for each in block.co_names}))

    def _of_class(self, kind: type) -> Iterator[Any]:
        yield kind.__name__
        if not _is_library(kind.__module__):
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
        elif not _is_library(kind.__module__) or kind.__module__.startswith(_OPEN_PACKAGES):
            state: Mapping[str, Any] = getattr(value, "__dict__", {})
            # Hooks are numbered across the whole process.
            for name, each in state.items():
                yield list(each.values()) if name.endswith("_hooks") and isinstance(each, dict) else each
        elif "__wrapped__" in getattr(value, "__dict__", {}):
            yield value.__wrapped__

    def _note(self, name: str) -> None:
        if module := sys.modules.get(name):
            self.modules.add(module)


def _is_library(module: str | None) -> bool:
    from trainability.numerics.problem.copying import is_library  # This imports torch, which `bench` does without.

    return is_library(module)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    """This code, and the functions and comprehensions inside it."""
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _with_inner(each)


def _written(code: CodeType) -> Iterator[str]:
    """The outer variables that this code assigns to, or whose contents it changes."""
    steps = list(dis.get_instructions(code))
    # In `log["loss"] = 1` and `log.append(1)`, the change starts at the same line and column as the variable.
    changes = {step.positions[::2] for step in steps if step.positions and _changes(step)}
    for step in steps:
        reads = step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.positions and step.positions[::2] in changes
        if reads or step.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            yield step.argval


def _changes(step: dis.Instruction) -> bool:
    calls = step.opname in ("LOAD_METHOD", "LOAD_ATTR") and step.argval in _CHANGING_METHODS
    return calls or step.opname in ("STORE_SUBSCR", "STORE_ATTR")


def sketch(arrays: Iterable[np.ndarray], seed: int = 0) -> Floats:
    """Two numbers that tell some arrays from others: their product with a fixed random vector, and their norm.

    Unlike a hash, these allow for another machine's rounding.
    """
    random, product, squares = np.random.default_rng(seed), 0.0, 0.0
    for array in arrays:
        values = np.nan_to_num(array.astype(np.float64).ravel(), nan=1, posinf=2, neginf=3)
        product += (values * (random.random(len(values)) - 0.5)).sum()
        squares += np.square(values).sum()
    return np.array([product, np.sqrt(squares)])


def sketches_agree(first: ArrayLike, second: ArrayLike) -> bool:
    """For any number of sketches along the leading axes.

    >>> values = np.linspace(0, 1, 1000)
    >>> [sketches_agree(sketch([values]), sketch([each])) for each in (values.astype("float32"), values[::-1])]
    [True, False]
    """
    first, second = np.asarray(first), np.asarray(second)
    return first.shape == second.shape and bool((abs(first - second) <= _ROUNDING * first[..., 1:]).all())
