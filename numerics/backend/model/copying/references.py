"""What a Python object refers to: its attributes and items, or for a function its closure and its global variables."""

import dis
import enum
import sys
import sysconfig
import types
from collections import OrderedDict, defaultdict, deque
from functools import lru_cache
from site import getsitepackages, getusersitepackages
from typing import Any, NamedTuple

_CONTAINERS = (OrderedDict, defaultdict, dict, list, deque, set, tuple, frozenset)
_PLAIN_STANDARD_MODULES = ("builtins", "collections", "types", "argparse")
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), getusersitepackages(), *getsitepackages())


class Layout(NamedTuple):
    """How the instances of a class hold their state."""

    base: Any
    """`object`, `SimpleNamespace`, or the built-in container that the class derives from."""
    slots: tuple[Any, ...]


class GlobalNames(NamedTuple):
    read: frozenset[str]
    written: frozenset[str]
    attributes: frozenset[str]


class Globals(dict[str, Any]):
    """A module's global variables with some replaced. The others are looked up anew each time, as they may change."""

    def __init__(self, original: dict[str, Any]) -> None:
        super().__init__({name: value for name, value in original.copy().items() if name.startswith("__")})
        self.original = original

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.original

    def __missing__(self, name: str) -> Any:
        return self.original[name]


@lru_cache(1024)
def layout_of(cls: type) -> Layout | None:
    """None where the instances cannot be rebuilt from their attributes and items."""
    package = str(cls.__module__).partition(".")[0]
    # A copy of a queue or a logger would be cut off from its threads, and a finaliser would close what it shares.
    standard = package in sys.stdlib_module_names and package not in _PLAIN_STANDARD_MODULES and is_library(cls)
    standard |= any(each.__module__ in ("threading", "queue", "logging") for each in cls.__mro__)
    if standard or cls is object or hasattr(cls, "__del__") or issubclass(cls, enum.Enum | type):
        return None
    base = next((each for each in (*_CONTAINERS, types.SimpleNamespace) if issubclass(cls, each)), object)
    try:
        base.__new__(cls)
    except TypeError:  # It has state in C.
        return None
    members = [each for owner in cls.__mro__ if "__slots__" in vars(owner) for each in vars(owner).values()]
    return Layout(base, tuple(each for each in members if isinstance(each, types.MemberDescriptorType)))


@lru_cache(1024)
def is_library(cls: type) -> bool:
    return is_library_module(getattr(sys.modules.get(cls.__module__), "__dict__", {}))


def is_library_module(variables: dict[str, Any]) -> bool:
    """Whether these are the globals of installed code, which does not keep a user's model in them."""
    name, file = str(variables.get("__name__")), str(variables.get("__file__"))
    return name in sys.builtin_module_names or name.startswith("trainability.") or file.startswith(_LIBRARY_FOLDERS)


@lru_cache(4096)
def global_names(code: types.CodeType) -> GlobalNames:
    """Of this code and of the functions and comprehensions inside it."""
    steps = list(dis.get_instructions(code))
    own = GlobalNames(
        frozenset(each.argval for each in steps if each.opname == "LOAD_GLOBAL"),
        frozenset(each.argval for each in steps if each.opname == "STORE_GLOBAL"),
        frozenset(code.co_names),
    )
    inner = [global_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return GlobalNames(*(frozenset().union(*names) for names in zip(own, *inner, strict=True)))
