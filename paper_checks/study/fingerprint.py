"""Recognising the user's code and data again, so that a folder never mixes the results of two versions."""

import ast
import gc
import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trainability.numerics.quantities import Floats

_OPEN_PACKAGES = ("builtins", "collections", "functools", "torch.nn", "torch.utils.data", "trainability")
"""Their objects may hold the user's functions. Other libraries' objects are not looked into."""
_PLAIN = (int, float, str)
_ROUNDING = 1e-5


def source_digest(value: Any, also: str = "") -> str:
    """A hash of the source text of the user's functions that the value is, holds or names, without comments.

    It sees neither into the objects and files that they read, nor code that has no file. So a study also trains again
    and compares.
    """
    texts = sorted({text for each in _users_code(value) if isinstance(each, FunctionType) for text in _source(each)})
    name = value if isinstance(value, str) else getattr(value, "__qualname__", type(value).__qualname__)
    return hashlib.sha256(repr([texts or name, also]).encode()).hexdigest()


def users_modules(value: Any) -> set[ModuleType]:
    """The modules in which the user's functions and classes behind the value are defined."""
    found = (each if isinstance(each, ModuleType) else sys.modules.get(each.__module__) for each in _users_code(value))
    return set(filter(None, found))


def _users_code(value: Any) -> Iterator[Any]:
    """The user's functions, classes and modules that can be reached from the value."""
    pending, seen = [value], set()
    while pending:
        each = pending.pop()
        if not gc.is_tracked(each) or id(each) in seen:
            continue
        seen.add(id(each))
        if not isinstance(each, FunctionType | type | ModuleType):
            is_open = type(each).__module__.startswith(_OPEN_PACKAGES) or not _is_library(type(each).__module__)
            pending += gc.get_referents(each) if is_open else ()
        elif isinstance(each, FunctionType) and _is_library(each.__globals__.get("__name__")):
            pending.append(getattr(each, "__wrapped__", None))
        elif isinstance(each, FunctionType):
            yield each
            named = _named(each)
            modules = [of for of in named.values() if isinstance(of, ModuleType) and not _is_library(of.__name__)]
            pending += [*named.values(), *(vars(of).get(name) for of in modules for name in named), each.__defaults__]
        elif not _is_library(each.__module__ if isinstance(each, type) else each.__name__):
            yield each
            pending += [*each.__bases__, *vars(each).values()] if isinstance(each, type) else ()


def _named(function: FunctionType) -> dict[str, Any]:
    """The values of the globals that it names and of its closure. An attribute that it names has None."""
    cells = zip(function.__code__.co_freevars, map(gc.get_referents, function.__closure__ or ()), strict=True)
    values = {name: function.__globals__.get(name) for name in _names(function.__code__)}
    return values | {name: each for name, held in cells for each in held}


def _names(code: CodeType) -> list[str]:
    """The globals and attributes that this code names, with the functions and comprehensions inside it."""
    return [*code.co_names, *(name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))]


def _source(function: FunctionType) -> Iterator[str]:
    """Its text in a standard layout, without its name and docstring, and the numbers and text that it names."""
    with suppress(OSError, SyntaxError):
        for node in ast.walk(ast.parse("".join(inspect.findsource(function.__code__)[0]))):
            first: Any = [*getattr(node, "decorator_list", ()), node][0]
            if isinstance(node, ast.FunctionDef | ast.Lambda) and first.lineno == function.__code__.co_firstlineno:
                if isinstance(node, ast.FunctionDef):
                    node.name, node.body = "_", node.body[ast.get_docstring(node) is not None :]
                yield ast.unparse(node) + repr(sorted(_constants(function, node).items()))


def _constants(function: FunctionType, source: ast.AST) -> dict[str, Any]:
    """A variable that the function assigns to, such as a counter, is none."""
    names = [each for each in ast.walk(source) if isinstance(each, ast.Name)]
    read = {each.id for each in names} - {each.id for each in names if isinstance(each.ctx, ast.Store)}
    return {name: each for name, each in _named(function).items() if name in read and isinstance(each, _PLAIN)}


def _is_library(module: str | None) -> bool:
    from trainability.numerics.problem.copying import is_library  # This imports torch, which `bench` does without.

    return is_library(module)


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
