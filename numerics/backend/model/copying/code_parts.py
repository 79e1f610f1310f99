"""Taking functions and classes apart, and building like ones that see other variables."""

import builtins
import types
from contextlib import suppress
from typing import Any

from ....random_numbers.seeding import self_intercepting
from .drawing import drawing_methods, draws_from_python_or_numpy, may_draw_from_torch
from .parts import Copy, Parts
from .references import Globals, global_names, is_library, is_library_module
from .stand_ins import stand_in


class Compiled(Parts):
    """A compiled function is replaced by the plain one."""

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
    def __init__(self, function: types.FunctionType, code: "CodeIndex") -> None:
        self._function, self._scope = function, function.__globals__
        self._cells, self._attributes = function.__closure__ or (), vars(function).copy()
        variables = code.of_function(function)
        if variables:
            self._scope = code.scope(function)
        self.contents = [*self._cells, function.__defaults__, function.__kwdefaults__, *variables]
        self.contents += self._attributes.values()

    def must_change(self, copies: dict[int, Any]) -> bool:
        return may_draw_from_torch(self._function)

    def make(self, copied: Copy) -> Any:
        original, cells = self._function, tuple(map(copied, self._cells))
        self._copy = types.FunctionType(original.__code__, self._scope, original.__name__, None, cells)
        return self_intercepting(self._copy) if may_draw_from_torch(original) else self._copy

    def fill(self, shell: Any, copied: Copy) -> None:
        self._copy.__defaults__ = copied(self._function.__defaults__)
        self._copy.__kwdefaults__ = copied(self._function.__kwdefaults__)
        vars(shell).update({name: copied(value) for name, value in self._attributes.items()})


class Class(Parts):
    """Where its methods lead to an original, a copied instance gets a subclass with copies of those methods."""

    def __init__(self, cls: type, code: "CodeIndex") -> None:
        self._cls, self._bases = cls, [each for each in map(code.of_class, cls.__bases__) if each]
        # A library's class can know nothing of the model, but its forward pass and its draws may need a stand-in.
        names = {"forward", *drawing_methods(cls)} if is_library(cls) else set(vars(cls))
        names -= {"__init__", "__init_subclass__", "__new__"}
        self._members = {name: vars(cls)[name] for name in names if name in vars(cls)}
        self.contents = [*self._bases, *self._members.values()]

    def make(self, copied: Copy) -> Any:
        cls, bases = self._cls, [copied(each) for each in self._bases if copied(each) is not each]
        members = {name: copied(each) for name, each in self._members.items() if copied(each) is not each}
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__slots__": ()}
        return type(cls)(cls.__name__, (cls, *bases), members | names)


class CodeIndex:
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
            shared = (library and not draws_from_python_or_numpy(value)) or isinstance(value, types.ModuleType | type)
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
