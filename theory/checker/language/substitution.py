"""Symbols, definitions, and the two ways to put one term in the place of another."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache

from .caching import remembered
from .terms import BINDERS, SCALAR, Operand, Shape, Term, is_size, is_whole, make, require


@dataclass(frozen=True)
class Symbol:
    """An arbitrary value, or an arbitrary function of its arguments' values."""

    name: str
    arity: int = 0
    shape: Shape = field(default=SCALAR, compare=False)
    meaning: str = ""
    """A symbol that has a meaning, such as log, is not arbitrary: facts speak of it, and nothing may replace it."""
    derivative: "Symbol | None" = None
    """With respect to the first argument."""

    def __call__(self, *arguments: Operand) -> Term:
        return make("symbol", *self.shape, *arguments, data=self)


@dataclass(frozen=True, eq=False)
class Definition:
    """A name for a term. It adds nothing to what can be proved."""

    name: str
    parameters: tuple[Term, ...]
    body: Term
    meaning: str = ""
    any_size: bool = True
    """Whether the parameters' sizes are parameters too, wherever the body mentions them, as n is in a mean."""

    def __post_init__(self) -> None:
        require(self.body.free <= set(self.parameters), f"{self.name} hides an index that is not among its parameters")
        require(len(set(self.parameters)) == len(self.parameters), f"{self.name} has a parameter twice")
        # An argument replaces its letter at every shape, and a gradient would see only one of them.
        letters = {each.data for each in self.parameters if each.op == "symbol"}
        used = {each for each in self.body.subterms if each.op == "symbol" and each.data in letters}
        require(used <= set(self.parameters), f"{self.name} uses the letter of a parameter at another shape")

    def __call__(self, *arguments: Operand) -> Term:
        return make("defined", *arguments, data=self)

    def applied(self, arguments: tuple[Term, ...]) -> Term:
        """The body at these arguments. They may have other sizes than the parameters, except for `fixed_sizes`."""
        require(self.takes(arguments), f"{self.name} depends on the size of its parameter, so it takes no other size")
        return substitute(self.body, _matched(self.parameters, arguments) | self._resized(arguments))

    def takes(self, arguments: tuple[Term, ...]) -> bool:
        return self.fixed_sizes.isdisjoint(self._resized(arguments))

    @remembered
    def fixed_sizes(self) -> frozenset[Term]:
        """The sizes that the body mentions apart from its parameters. A reader takes each for one fixed number."""
        mentioned = (part for term in self.body.subterms - set(self.parameters) for part in term.parts)
        return frozenset() if self.any_size else frozenset(filter(is_size, (self.body, *mentioned)))

    def _resized(self, arguments: tuple[Term, ...]) -> dict[Term, Term]:
        pairs = _matched(self.parameters, arguments).items()
        axes = (axis for parameter, argument in pairs for axis in zip(parameter.shape, argument.shape, strict=True))
        return {old: new for old, new in axes if old is not new}


def substitute(term: Term, values: Mapping[Term, Term], *, for_all: Iterable[Term] = ()) -> Term:
    """Replace sizes, free indices and arbitrary symbols, all at once. The key f(x) replaces the function f.

    Refuses to let a sum, a table or an index of `for_all` capture an index that belongs to a value.
    """
    for key, value in values.items():
        replaceable = key.op == "index" or (key.op == "symbol" and not key.data.meaning)
        require(replaceable or (key.op == "size" and is_size(value)), "only an arbitrary letter can be replaced")
    patterns = {key.data: key for key in values if key.op == "symbol"}

    @cache
    def visit(part: Term) -> Term:
        if part.op in BINDERS:
            bound = part.args[1:]
            return make(part.op, under(part.args[0], bound), *map(resized, bound))
        if part.op == "size":
            return values.get(part, part)
        if part.op == "index" and part in values:
            require(_in_range(values[part], visit(part.args[0])), "an index is given a value outside its range")
            return values[part]
        rebuilt = _rebuilt(part, visit)
        if part.op != "symbol" or part.data not in patterns:
            return rebuilt
        pattern = patterns[part.data]
        result = substitute(values[pattern], _matched(pattern.args[2:], rebuilt.args[2:]))
        require(result.shape == rebuilt.shape, f"{part.data.name} is given a value of another shape")
        return result

    def resized(index: Term) -> Term:
        return _rebuilt(index, visit)

    def under(body: Term, bound: tuple[Term, ...]) -> Term:
        indices = [index for index in bound if index.op == "index"]
        arriving = {new for index in body.free - set(indices) for new in visit(index).free}
        for key in {patterns[part.data] for part in body.subterms if part.op == "symbol" and part.data in patterns}:
            arriving |= values[key].free - set(key.args)
        require(len(set(map(resized, indices)) - arriving) == len(indices), "the substitution would capture an index")
        if not any(index in values for index in indices):
            return visit(body)
        return substitute(body, {key: value for key, value in values.items() if key not in indices})

    return under(term, tuple(for_all)) if values else term


def rewrite(term: Term, equation: Term) -> Term:
    """Put the equation's right side wherever its left side stands. It holds for all indices, so also under sums."""
    require(equation.op == "=", "only an equation can be substituted")
    old, new = equation.args
    require(bool(old.args) and old.op != "index", "an index, a size or a number cannot be rewritten")

    @cache
    def visit(part: Term) -> Term:
        if old not in part.subterms:
            return part
        return new if part is old else _rebuilt(part, visit)

    return visit(term)


def _rebuilt(term: Term, visit: Callable[[Term], Term]) -> Term:
    """The term with its parts visited. A defined name stays only where it still stands for the result."""
    args = tuple(map(visit, term.args))
    if term.op == "defined" and not (term.data.takes(args) and term.data(*args).body is visit(term.body)):
        return visit(term.body)
    return make(term.op, *args, data=term.data)


def _matched(parameters: tuple[Term, ...], arguments: tuple[Term, ...]) -> dict[Term, Term]:
    require(len(parameters) == len(arguments), "the number of arguments is wrong")
    plain = all(each.op == "index" or (each.op == "symbol" and not each.data.arity) for each in parameters)
    require(plain, "a parameter must be a plain letter")
    return dict(zip(parameters, arguments, strict=True))


def _in_range(value: Term, domain: Term) -> bool:
    """Another index of the same range will do; for a step also 0, and with no horizon also 1, 2 …, k + 1 and n − 1."""
    if domain.op == "everything":
        return value.shape == domain.args
    if value.op == "index":
        return value.args[0] is domain
    if domain.op == "horizon":
        return value.op == "number" and value.data == 0
    if domain.op != "steps":
        return False
    if value.op == "plus" and is_size(value.args[0]) and value is value.args[0] - 1:
        return True
    return is_whole(value, 0) or (value.op == "plus" and all(_in_range(part, domain) for part in value.args))
