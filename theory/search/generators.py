"""The vectors, matrices and random numbers that some terms are linear combinations of.

The two kinds of term that are known not to be negative: products of lines, and quadratic forms.

What a certificate of one scalar goal is made of: terms that are zero, and forms that are not negative.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import combinations, combinations_with_replacement, product

from ..checker.deadline import in_time
from ..checker.expansion import atoms, constant, expand
from ..checker.notation import Gradient, identity, ones, squared_norm, table, total, trace
from ..checker.printing import is_property
from ..checker.proofs import ASSERTED, Sign, sign
from ..checker.terms import (
    BINDERS,
    NO_AXIS,
    RELATIONS,
    SCALAR,
    Rejected,
    Symbol,
    Term,
    as_term,
    is_size,
    make,
    substitute,
)
from ..vocabulary import primed
from . import variables as laurent
from .variables import Laurent, Powers, Variables

_MOST = 64


def walk(terms: Iterable[Term], *, into_calls: bool = False) -> list[Term]:
    """Every subterm once, each after its parts, in an order that is the same in every run."""
    found: dict[Term, None] = {}

    def meet(term: Term) -> None:
        if term not in found:
            if into_calls or not (term.op == "symbol" or isinstance(term.data, Gradient)):
                for part in term.parts:
                    meet(part)
            found[term] = None

    for term in terms:
        meet(term)
    return list(found)


def unused_names(stem: str, terms: Iterable[Term]) -> Iterator[str]:
    inside = {inner for term in terms for inner in term.subterms}
    taken = {term.data.name if term.op in ("symbol", "defined") else term.data for term in inside}
    return iter([primed(stem, taken)])


def ordered(indices: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(sorted(indices, key=lambda index: index.data))


def summable(term: Term) -> frozenset[Term]:
    return frozenset(index for index in term.free if is_size(index.args[0]) or index.args[0].op == "outcomes")


def universal(term: Term) -> frozenset[Term]:
    return frozenset(index for index in term.free if index.args[0].op == "everything")


def factors_of(term: Term) -> list[Term]:
    """Of a scalar that is written as a product, a power or a quotient."""
    if term.op == "defined" and term.body.op in ("times", "power", "inverse"):
        return factors_of(term.body)
    if term.op in ("times", "power", "inverse"):
        return [factor for part in term.args for factor in factors_of(part)]
    return [] if term.op == "number" else [term]


def transposed(term: Term) -> Term:
    if term.op == "product":
        return transposed(term.args[1]) @ transposed(term.args[0])
    return term.args[0] if term.op == "transpose" else term if term.op == "identity" else term.T


def joined(left: Term, right: Term) -> Term:
    return right if left.op == "identity" else left if right.op == "identity" else left @ right


def words_in(terms: Iterable[Term]) -> list[Term]:
    """The vectors among them are columns, and the scalars depend on an outcome or an index."""
    known: dict[Term, list[Term]] = {}
    for term in in_time(walk(terms)):
        known[term] = list(dict.fromkeys(_words(term, known)))[:_MOST]
    upright = (_upright(word) for each in known.values() for word in each)
    found = dict.fromkeys(end for word in upright for end in _ends(word))
    return [word for word in found if word.shape != SCALAR or summable(word)]


def length(term: Term) -> int:
    """The most sums over sizes that one of its factors has: 1 for Au, and 2 for uᵀAv."""
    sums = [factor.bound for factor in atoms(expand(term)) if factor.kind == "sum"]
    return max((sum(index.args[1] != constant(1) for index in bound) for bound in sums), default=0)


def _upright(word: Term) -> Term:
    return transposed(word) if word.shape[0] is NO_AXIS and word.shape != SCALAR else word


def _ends(word: Term) -> list[Term]:
    """For the vector ABu also Bu and u, however it is bracketed."""
    if word.op != "product" or word.shape[1] is not NO_AXIS or word.shape == SCALAR:
        return [word]
    left, right = word.args
    if left.op == "product":
        return _ends(left.args[0] @ (left.args[1] @ right))
    return [*_ends(right), word]


def _words(term: Term, known: dict[Term, list[Term]]) -> list[Term]:
    one = as_term(1)
    if term.op in RELATIONS or (term.op == "index" and term.shape == SCALAR) or (term.op == "filled" and not term.data):
        return []
    if term.shape == SCALAR and not summable(term):
        return [one]
    match term.op, term.args:
        case "defined", _ if not isinstance(term.data, Gradient):
            return known[term.body]
        case "plus", (left, right):
            return known[left] + known[right]
        case "times", (left, right) if term.shape != SCALAR or one in known[left] + known[right]:
            return [b if a is one else a if b is one else a * b for a in known[left] for b in known[right]]
        case (("times" | "power"), _):
            return [word for part in term.args for word in known[part]]
        case "transpose", (inner,):
            return [transposed(word) for word in known[inner]]
        case "product", (left, right):
            return [joined(a, b) for a in known[left] for b in known[right]]
        case "entry", (inner, row, column):
            return [make("entry", word, row, column) for word in known[inner]]
        case op, (body, index) if op in BINDERS:
            return [total(word, index) if index in word.free else word for word in known[body]]
    return [term]


@dataclass(frozen=True, eq=False)
class Generator:
    """The product of these factors, times the positive scale, is this polynomial."""

    factors: tuple[Term, ...]
    polynomial: Laurent
    scale: Powers = ()
    is_strict: bool = False
    products: dict[object, Laurent] = field(default_factory=dict)
    """With the entries of forms, as far as they were needed."""

    def __mul__(self, other: "Generator") -> "Generator":
        return Generator(
            self.factors + other.factors,
            laurent.product(self.polynomial, other.polynomial),
            laurent.times(self.scale, other.scale),
            self.is_strict and other.is_strict,
        )


UNIT = Generator((), laurent.ONE, is_strict=True)


@dataclass(frozen=True, eq=False)
class Form:
    """A quadratic function of combinations of these words, which is plainly not negative."""

    words: tuple[Term, ...]
    of: Callable[[Term], Term]
    variables: Variables | None
    _entries: dict[tuple[int, int], Laurent] = field(default_factory=dict)

    def entry(self, row: int, column: int) -> Laurent:
        if self.variables is None:
            return laurent.ONE
        if (key := (min(row, column), max(row, column))) not in self._entries:
            if row == column:
                self._entries[key] = self.variables.polynomial(self.of(self.words[row]))
            else:
                both, half = self.variables.polynomial(self.of(self.words[row] + self.words[column])), Fraction(1, 2)
                parts = [(half, both), (-half, self.entry(row, row)), (-half, self.entry(column, column))]
                self._entries[key] = laurent.combined(parts)
        return self._entries[key]


SQUARE = Form((as_term(1),), lambda combination: combination**2, None)


def is_quadratic_form(line: Term) -> bool:
    """Whether the line says that a quadratic form is not negative at any vector, by the parallelogram law."""
    index, *more = universal(line)
    if more or line.shape != SCALAR or ASSERTED[line.op] is not Sign.NOT_NEGATIVE:
        return False
    u, v = (Symbol(name, shape=index.shape)() for name in ("?u", "?v"))
    plus, minus, first, second = (substitute(line, {index: each}) for each in (u + v, u - v, u, v))
    return not expand(plus + minus - 2 * first - 2 * second)


_ONE = as_term(1)
_MOST_WORDS = 12


class Generators:
    """With `rich`, it also tries longer products of matrices, and the Cauchy–Schwarz inequality."""

    def __init__(self, goal: Term, known: Sequence[Term], variables: Variables, *, rich: bool) -> None:
        self._goal, self._known, self._variables, self._rich = goal, known, variables, rich
        self.instances: dict[Term, tuple[Term, dict[Term, Term]]] = {}
        """Each instance of a line about all vectors that a form has cited, with that line and the value."""
        self._general = [line for line in known if universal(line) and is_quadratic_form(line)]
        self._lines = [
            line
            for line in known
            if universal(line) <= goal.free and (not is_property(line.args[0]) or is_property(goal.args[0]))
        ]
        self._terms = [variables.rewritten(each) for each in (goal, *self._lines, *self._general)]
        self._picked = [index for index in ordered(goal.free) if is_size(index.args[0])]
        self._longest = max(map(length, self._terms))
        self._words = self._usable(words_in(self._terms))
        if rich:
            squares = [word for word in self._words if word.shape[1] is not NO_AXIS and word.op == "symbol"]
            longer = [a @ b for a in squares for b in self._short if b.shape == (a.shape[1], NO_AXIS)]
            self._words = self._usable(self._words + longer)
        self._name_variables()

    @property
    def _short(self) -> list[Term]:
        """The words whose squares are about as long as the products that the lines hold."""
        return [word for word in self._words if 2 * length(word) <= max(2, self._longest + 1) or word.op == "defined"]

    @cached_property
    def signed(self) -> list[Generator]:
        lines = [line for line in self._lines if line.op != "="]
        terms = [each for line in lines for each in self._as_scalars(line, signed=True)]
        if self._rich:
            random = [line for line in lines if line.shape == SCALAR and self._summed_over(line)]
            terms += [*(self._closed(a * b) for a, b in combinations(random, 2)), *self._cauchy_schwarz()]
        # A size is at least 1, since the matrix of ones has n² − n entries off its diagonal.
        sizes = [term for term in walk(self._terms) if term.op == "size" and self._is_used(term)]
        terms += [squared_norm(ones(size) @ ones(size).T - identity(size)) / size for size in sizes]
        return [each for each in self._distinct(terms) if not self._goes_without_saying(each)]

    def _goes_without_saying(self, generator: Generator) -> bool:
        """Whether it is a monomial whose sign follows from those of its variables."""
        (powers, coefficient), *more = generator.polynomial.items()
        variables = self._variables
        has_sign = not more and variables.is_named(powers) and variables.orientation(powers) * coefficient > 0
        return has_sign and variables.is_strict(powers) >= generator.is_strict

    @cached_property
    def zeros(self) -> list[Generator]:
        lines = [line for line in self._lines if line.op == "="]
        return self._distinct(each for line in lines for each in self._as_scalars(line, signed=False))

    @cached_property
    def forms(self) -> list[Form]:
        forms = []
        ranges = dict.fromkeys([(), *map(self._summed_over, self._words)])
        for over, shape in product(ranges, dict.fromkeys(word.shape for word in self._words)):
            words = [word for word in self._short if word.shape == shape and {*self._summed_over(word)} <= {*over}]
            if not any(self._summed_over(word) == over for word in words):
                continue
            if shape == SCALAR:
                pairs = [a * b for a, b in combinations_with_replacement(words, 2)] if self._rich else []
                words = [_ONE, *words, *pairs] if over else []
            chosen = tuple(words[:_MOST_WORDS])
            forms += [Form(chosen, of, self._variables) for of in self._quadratics(shape, over) if chosen]
        return forms

    def _quadratics(self, shape: tuple[Term, Term], over: tuple[Term, ...]) -> Iterator[Callable[[Term], Term]]:
        def square(term: Term) -> Term:
            return term**2 if shape == SCALAR else squared_norm(term)

        def at(line: Term, term: Term) -> Term:
            values = dict.fromkeys(universal(line), term)
            self.instances[instance := substitute(line, values)] = line, values
            return instance

        yield lambda term: _mean(square(term), over)
        for line in self._general:
            if all(index.shape == shape for index in universal(line)) and self._summed_over(line) in ((), over):
                yield lambda term, line=line: _mean(at(line, term), over)  # type: ignore[misc]
        for line in self._lines if self._rich and over else ():
            if line.op != "=" and line.shape == SCALAR and self._summed_over(line) == over:
                yield lambda term, line=line: total(line * square(term), *over)  # type: ignore[misc]

    def _cauchy_schwarz(self) -> Iterator[Term]:
        """‖uvᵀ − vuᵀ‖² is 2‖u‖²‖v‖² − 2(uᵀv)². For random vectors, the second factors take an independent outcome."""
        columns = [word for word in self._short if word.shape[1] is NO_AXIS]
        for u, v in combinations(columns[:8], 2):
            if u.shape == v.shape and (
                self._is_used(self._closed(u.T @ v)) or all(self._is_used(self._square(each)) for each in (u, v))
            ):
                over = self._summed_over(u + v)
                fresh = (next(unused_names(index.data, [*self._known, self._goal])) for index in over)
                copies = {index: make("index", *index.args, data=name) for index, name in zip(over, fresh, strict=True)}
                u2, v2 = (substitute(each, copies) for each in (u, v))
                yield total(squared_norm(u @ v2.T - v @ u2.T), *over, *copies.values())

    def _as_scalars(self, line: Term, *, signed: bool) -> Iterator[Term]:
        """The line multiplied by words on both sides, down to one number, and summed over its other indices."""
        if line.shape == SCALAR:
            yield from (line, self._closed(line))
            if not signed and (over := {*self._summed_over(line)}):
                factors = [word for word in self._words if word.shape == SCALAR and {*self._summed_over(word)} & over]
                yield from (self._closed(word * line) for word in factors)
            indices = [index for index in ordered(line.free) if is_size(index.args[0])]
            if len(indices) not in (1, 2):
                return
            line = table(line, *indices)
        rows, columns = line.shape
        for (left, row), (right, column) in in_time(product(self._sides(rows, signed), self._sides(columns, signed))):
            matrices = sum(side.op != "identity" and side.shape[1] is not NO_AXIS for side in (left, right))
            is_short = length(left) + length(right) <= max(2, self._longest)
            if (row is not column or row is NO_AXIS) and (self._rich or matrices < 2) and is_short:
                whole = line if rows is NO_AXIS else joined(transposed(left), line)
                whole = whole if columns is NO_AXIS else joined(whole, right)
                yield self._closed(whole if whole.shape == SCALAR else make("entry", whole, row, column))
        if columns is NO_AXIS and not signed:
            # The equation as it appears inside a longer word: E[Pĝ] = Pg, say.
            for matrix in (each for each in self._matrices(rows) if length(each) == 0):
                vectors = (each for each in self._short if each.shape == (matrix.shape[1], NO_AXIS))
                yield from (self._closed(each.T @ (transposed(matrix) @ line)) for each in vectors)
        if rows is columns:
            yield self._closed(trace(line))
        for word in [] if signed or columns is NO_AXIS else self._matrices(rows):
            if word.shape == line.shape:
                yield self._closed(trace(word.T @ line))

    def _sides(self, size: Term, signed: bool) -> list[tuple[Term, Term]]:
        """Vectors of this size: each a word, and the index that picks its column."""
        if size is NO_AXIS:
            return [(_ONE, NO_AXIS)]
        pool = [line for line in self._lines if line.op != "="] if signed else self._words
        vectors = [each for each in pool if each.shape == (size, NO_AXIS)][: 2 * _MOST_WORDS]
        matrices = [identity(size), *self._matrices(size, pool)]
        columns = [(each, index) for each in matrices for index in self._picked if index.args[0] is each.shape[1]]
        return [*columns, *((each, NO_AXIS) for each in (*vectors, ones(size)))]

    def _matrices(self, rows: Term, pool: Sequence[Term] | None = None) -> list[Term]:
        both = [
            each
            for word in (self._words if pool is None else pool)
            if NO_AXIS not in word.shape
            for each in (word, transposed(word))
        ]
        fitting = {expand(each): each for each in both if each.shape[0] is rows and each.op != "identity"}
        return list(fitting.values())[:_MOST_WORDS]

    def _name_variables(self) -> None:
        scalars = [term for term in walk(self._terms) if term.shape == SCALAR and term.op in _MAY_BE_VARIABLES]
        for word, row, column in product(self._words, *[[NO_AXIS, *self._picked]] * 2):
            if word.shape == tuple(each if each is NO_AXIS else each.args[0] for each in (row, column)) != SCALAR:
                scalars.append(make("entry", word, row, column))
        scalars += map(self._square, self._short)
        if self._rich:
            columns = [word for word in self._short if word.shape[1] is NO_AXIS is not word.shape[0]][:_MOST_WORDS]
            scalars += [self._closed(u.T @ v) for u, v in combinations(columns, 2) if u.shape == v.shape]
        for term in in_time(sorted(scalars, key=lambda each: each.op != "defined")):
            try:
                self._variables.name(term, sign(term, ()))
            except Rejected:
                continue
        for line in self._lines:
            for term in (line, 1 / line) if line.shape == SCALAR and line.op != "=" else ():
                self._variables.name(term, ASSERTED[line.op])

    def _is_used(self, term: Term) -> bool:
        return bool(laurent.variables_in(self._variables.polynomial(term)) & self._used)

    @cached_property
    def _used(self) -> set[int]:
        scalars = [each for each in (self._goal, *self._lines) if each.shape == SCALAR]
        return laurent.variables_in(powers for each in scalars for powers in self._variables.polynomial(each))

    def _distinct(self, terms: Iterable[Term]) -> list[Generator]:
        found: dict[frozenset[tuple[Powers, Fraction]], Generator] = {}
        for term in in_time(dict.fromkeys(terms)):
            polynomial, scale = self._variables.cleared(self._variables.polynomial(term))
            size = max((abs(Fraction(each)) for each in polynomial.values()), default=Fraction(1))
            key = frozenset((powers, Fraction(coefficient, size)) for powers, coefficient in polynomial.items())
            is_strict = sign(term, self._known) is Sign.POSITIVE
            if polynomial and (key not in found or is_strict > found[key].is_strict):
                found[key] = Generator((term,), polynomial, scale, is_strict)
        return list(found.values())

    def _usable(self, words: Iterable[Term]) -> list[Term]:
        found: dict[object, Term] = {}
        for word in in_time(sorted(words, key=lambda each: len(each.subterms))):
            if universal(word) <= self._goal.free:
                found.setdefault((word.shape, frozenset(self._variables.polynomial(word).items())), word)
        return list(found.values())

    def _square(self, word: Term) -> Term:
        return self._closed(word**2 if word.shape == SCALAR else squared_norm(word))

    def _summed_over(self, term: Term) -> tuple[Term, ...]:
        return ordered(summable(term) - self._goal.free)

    def _closed(self, term: Term) -> Term:
        return total(term, *self._summed_over(term))


_MAY_BE_VARIABLES = (
    "defined",
    "size",
    "index",
    "symbol",
    "inverse",
    "product",
    "trace",
    "squared norm",
    "entry",
    "sum",
)


def _mean(term: Term, over: tuple[Term, ...]) -> Term:
    """The sum over these indices, without an expectation that would change nothing."""
    return total(term, *(index for index in over if index in term.free or index.args[0].op != "outcomes"))
