"""What the certificate of a scalar goal is made of: terms that are zero, and terms and forms that are not negative.

The lines at hand may be about vectors and matrices, or hold at every outcome. They are brought down to single numbers
by multiplying them with *words*: the vectors, matrices and random numbers that the statement's terms are linear
combinations of, such as u, Au and ĝ in ‖u − Au + 2ĝ‖².
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, cached_property, partial
from itertools import combinations, combinations_with_replacement
from itertools import product as choices

from ..checker.deadline import in_time
from ..checker.expansion import atoms, constant, expand
from ..checker.notation import identity, matrix, ones, squared_norm, table, total, trace
from ..checker.printing import is_property
from ..checker.proofs import ASSERTED, Sign, sign
from ..checker.symbols import Gradient
from ..checker.terms import NO_AXIS, RELATIONS, SCALAR, Term, as_term, make, substitute, walk
from ..vocabulary import primed
from .variables import ONE, Laurent, Powers, Variables, combined, product, times

_ONE = as_term(1)
_MOST_WORDS, _MOST_IN_A_TERM = 12, 64
_NO_VARIABLES = ("number", "plus", "times", "power", "transpose", *RELATIONS)


@dataclass(frozen=True, eq=False)
class Generator:
    """The product of these factors, times the positive scale, is this polynomial."""

    factors: tuple[Term, ...]
    polynomial: Laurent
    scale: Powers
    is_strict: bool

    def __mul__(self, other: "Generator") -> "Generator":
        polynomial, scale = product(self.polynomial, other.polynomial), times(self.scale, other.scale)
        return Generator(self.factors + other.factors, polynomial, scale, self.is_strict and other.is_strict)


class Form:
    """A quadratic function of combinations of some words, which is plainly not negative."""

    def __init__(self, words: list[Term], of: Callable[[Term], Term], polynomial: Callable[[Term], Laurent]) -> None:
        self.words, self.of, self._polynomial = words, of, polynomial
        self.entry = cache(self._entry)

    def _entry(self, row: int, column: int) -> Laurent:
        """An entry of the form's matrix, by the polarisation identity."""
        if row == column:
            return self._polynomial(self.of(self.words[row]))
        first, second = sorted((row, column))
        both, half = self._polynomial(self.of(self.words[first] + self.words[second])), Fraction(1, 2)
        return combined([(half, both), (-half, self.entry(row, row)), (-half, self.entry(column, column))])


def _square(term: Term) -> Term:
    return term**2 if term.shape == SCALAR else squared_norm(term)


UNIT = Generator((), ONE, (), is_strict=True)
SQUARE = Form([_ONE], _square, lambda _: ONE)


class Generators:
    """The generators for one goal. With `rich`, they include longer words and the Cauchy–Schwarz inequality."""

    def __init__(self, goal: Term, known: Sequence[Term], variables: Variables, rich: bool) -> None:
        self._goal, self._known, self._variables, self._rich = goal, known, variables, rich
        self.instances: dict[Term, tuple[Term, dict[Term, Term]]] = {}
        """Each instance of a line about all vectors that a form has cited, with that line and the value."""
        self._general = list(filter(is_quadratic_form, known))
        in_scope = [line for line in known if universal(line) <= goal.free]
        self._lines = [line for line in in_scope if is_property(goal.args[0]) or not is_property(line.args[0])]
        self._inequalities = [line for line in self._lines if line.op != "="]
        self._terms = list(map(variables.rewritten, (goal, *self._lines, *self._general)))
        self._longest = max(2, *map(_length, self._terms))
        self._words = self._usable(words_in(self._terms))
        if rich:
            letters = [word for word in self._words if word.shape[1] is not NO_AXIS and word.op == "symbol"]
            self._words = self._usable(self._words + [a @ b for a in letters for b in columns(self._short, a.shape[1])])
        self._name_variables()

    @property
    def _short(self) -> list[Term]:
        """The words whose squares are about as long as the products that the lines hold."""
        return [word for word in self._words if 2 * _length(word) <= self._longest + 1 or word.op == "defined"]

    @cached_property
    def signed(self) -> list[Generator]:
        """The generators that are not negative, but for monomials whose signs follow from their variables'."""
        terms = [each for line in self._inequalities for each in self._as_scalars(line)]
        if self._rich:
            random = [line for line in self._inequalities if line.shape == SCALAR and self._summed_over(line)]
            terms += [*(self._closed(a * b) for a, b in combinations(random, 2)), *self._cauchy_schwarz()]
        # A size is at least 1, since the matrix of ones has n² − n entries off its diagonal.
        sizes = [term for term in outside_calls(self._terms) if term.op == "size"]
        terms += [squared_norm(ones(size) @ ones(size).T - identity(size)) / size for size in sizes]
        return [each for each in self._distinct(terms) if not self._goes_without_saying(each)]

    @cached_property
    def norms(self) -> list[Generator]:
        """The squared norms that are written down."""
        return self._distinct(self._closed(term) for term in outside_calls(self._terms) if term.op == "squared norm")

    @cached_property
    def zeros(self) -> list[Generator]:
        return self._distinct(each for line in self._lines if line.op == "=" for each in self._as_scalars(line))

    @cached_property
    def forms(self) -> list[Form]:
        """For the words of each shape: their mean square, and each known quadratic form."""
        forms = []
        ranges = dict.fromkeys(map(self._summed_over, self._words))
        for over, shape in choices(ranges, dict.fromkeys(word.shape for word in self._words)):
            words = [word for word in self._short if word.shape == shape and {*self._summed_over(word)} <= {*over}]
            if over in map(self._summed_over, words) and (over or shape != SCALAR):
                if shape == SCALAR:
                    words = [_ONE, *words, *(a * b for a, b in combinations_with_replacement(words, 2) if self._rich)]
                for of in self._quadratics(shape, over):
                    forms.append(Form(words[:_MOST_WORDS], partial(_mean, over, of), self._variables.polynomial))
        return forms

    def _quadratics(self, shape: tuple[Term, Term], over: tuple[Term, ...]) -> Iterator[Callable[[Term], Term]]:
        yield _square
        for line in self._general:
            if all(index.shape == shape for index in universal(line)) and self._summed_over(line) in ((), over):
                yield partial(self._instance, line)

    def _instance(self, line: Term, vector: Term) -> Term:
        values = dict.fromkeys(universal(line), vector)
        self.instances[instance := substitute(line, values)] = line, values
        return instance

    def _cauchy_schwarz(self) -> Iterator[Term]:
        """‖uvᵀ − vuᵀ‖² is 2‖u‖²‖v‖² − 2(uᵀv)². For random vectors, the second factors take an independent outcome."""
        normed = [term.args[0] for term in outside_calls(self._terms[:1]) if term.op == "squared norm"]
        written = [(u, v) for u, v in combinations(normed[:4], 2) if u.shape == v.shape and u.shape[1] is NO_AXIS]
        for u, v in dict.fromkeys([*self._pairs(), *written]):
            lines = [*self._known, self._goal]
            copies = {index: new_index(index.name, index.args[0], lines) for index in self._summed_over(u + v)}
            yield self._closed(squared_norm(u @ substitute(v, copies).T - v @ substitute(u, copies).T))

    def _pairs(self) -> list[tuple[Term, Term]]:
        vectors = [word for word in self._short if word.shape[1] is NO_AXIS][:_MOST_WORDS]
        return [(u, v) for u, v in combinations(vectors, 2) if u.shape == v.shape]

    def _as_scalars(self, line: Term) -> Iterator[Term]:
        """The line multiplied on both sides down to one number, and summed over its other indices.

        An equation may be multiplied by any word, and an inequality only by other inequalities.
        """
        is_equation = line.op == "="
        pool = self._words if is_equation else self._inequalities
        if line.shape == SCALAR:
            yield from (line, self._closed(line))
            for word in pool if is_equation else ():
                if word.shape == SCALAR and {*self._summed_over(word)} & {*self._summed_over(line)}:
                    yield self._closed(word * line)
            if len(indices := line.free_over("size")) not in (1, 2):
                return
            line = table(line, *indices)
        height, width = line.shape
        for (left, row), (right, column) in in_time(choices(self._sides(height, pool), self._sides(width, pool))):
            matrices = sum(side.op != "identity" and side.shape[1] is not NO_AXIS for side in (left, right))
            is_short = _length(left) + _length(right) <= self._longest
            if (row is not column or row is NO_AXIS) and (self._rich or matrices < 2) and is_short:
                whole = _joined(_joined(_transposed(left), line), right)
                yield self._closed(whole if whole.shape == SCALAR else whole[row, column])
        if height is width:
            yield self._closed(trace(line))
        for word in _matrices(pool, height):
            if is_equation and word.shape == line.shape:
                yield self._closed(trace(word.T @ line))

    def _sides(self, size: Term, pool: Sequence[Term]) -> list[tuple[Term, Term]]:
        """Vectors of this size: each a word, and the index of the goal that picks its column."""
        if size is NO_AXIS:
            return [(_ONE, NO_AXIS)]
        words = [identity(size), *_matrices(pool, size), *columns(pool, size)[: 2 * _MOST_WORDS], ones(size)]
        return [(each, index) for each in words for index in self._picking(each.shape[1])]

    def _picking(self, axis: Term) -> list[Term]:
        """The indices of the goal that can pick a place along this axis."""
        return [axis] if axis is NO_AXIS else [index for index in self._goal.free_over("size") if index.args[0] is axis]

    def _name_variables(self) -> None:
        """Give each variable a term, by preference a defined name, and cite a line for its sign if there is one."""
        scalars = [term for term in outside_calls(self._terms) if term.shape == SCALAR and term.op not in _NO_VARIABLES]
        arrays = [word for word in self._words if word.shape != SCALAR]
        scalars += [word[row, column] for word in arrays for row, column in choices(*map(self._picking, word.shape))]
        scalars += [self._closed(_square(word)) for word in self._short]
        for term in in_time(sorted(scalars, key=lambda each: each.op != "defined")):
            self._variables.name(term, sign(term, ()))
        if self._rich:
            self.name_inner_products()
        for line in self._inequalities:
            for term in (line, 1 / line) if line.shape == SCALAR else ():
                self._variables.name(term, ASSERTED[line.op])

    def name_inner_products(self) -> None:
        for u, v in in_time(self._pairs()):
            self._variables.name(self._closed(u.T @ v), Sign.UNKNOWN)

    def _goes_without_saying(self, generator: Generator) -> bool:
        (powers, coefficient), *more = generator.polynomial.items()
        variables = self._variables
        has_sign = not more and variables.is_named(powers) and variables.orientation(powers) * coefficient > 0
        return has_sign and variables.is_strict(powers) >= generator.is_strict

    def _distinct(self, terms: Iterable[Term]) -> list[Generator]:
        """The terms as generators, but for those that are multiples of others."""
        found: dict[object, Generator] = {}
        for term in in_time(dict.fromkeys(terms)):
            polynomial, scale = self._variables.cleared(term)
            size = max(map(abs, polynomial.values()), default=1)
            key = frozenset((powers, Fraction(coefficient, size)) for powers, coefficient in polynomial.items())
            is_strict = sign(term, self._known) is Sign.POSITIVE
            if polynomial and (key not in found or is_strict > found[key].is_strict):
                found[key] = Generator((term,), polynomial, scale, is_strict)
        return list(found.values())

    def _usable(self, words: Iterable[Term]) -> list[Term]:
        """The shortest way to write each word that the goal could hold."""
        found: dict[object, Term] = {}
        for word in in_time(sorted(words, key=lambda each: len(each.subterms))):
            if universal(word) <= self._goal.free:
                found.setdefault((word.shape, frozenset(self._variables.polynomial(word).items())), word)
        return list(found.values())

    def _summed_over(self, term: Term) -> tuple[Term, ...]:
        return tuple(index for index in summable(term) if index not in self._goal.free)

    def _closed(self, term: Term) -> Term:
        """The term, summed over the indices that the goal lacks."""
        return total(term, *self._summed_over(term))


def _mean(over: tuple[Term, ...], function: Callable[[Term], Term], argument: Term) -> Term:
    """The sum of the function's value over these indices, without an expectation that would change nothing."""
    term = function(argument)
    return total(term, *(index for index in over if index in term.free or index.over == "size"))


def is_quadratic_form(line: Term) -> bool:
    """Whether the line says that a quadratic form is not negative at any vector, by the parallelogram law."""
    if len(universal(line)) != 1 or line.shape != SCALAR or ASSERTED[line.op] is not Sign.NOT_NEGATIVE:
        return False
    (index,) = universal(line)
    u, v = matrix("?u", *index.shape), matrix("?v", *index.shape)
    plus, minus, first, second = (substitute(line, {index: each}) for each in (u + v, u - v, u, v))
    return not expand(plus + minus - 2 * first - 2 * second)


def outside_calls(terms: Iterable[Term]) -> list[Term]:
    """The subterms, but for those inside a function's arguments."""
    return walk(terms, lambda term: () if term.op == "symbol" or isinstance(term.data, Gradient) else term.parts)


def new_index(name: str, domain: Term, terms: Iterable[Term]) -> Term:
    """An index over this range, whose name has as many primes as keep it apart from those in the terms."""
    return make("index", domain, data=primed(name, {term.name for term in walk(terms)}))


def summable(term: Term) -> tuple[Term, ...]:
    return term.free_over("size", "outcomes")


def universal(term: Term) -> frozenset[Term]:
    return frozenset(term.free_over("everything"))


def columns(terms: Iterable[Term], size: Term) -> list[Term]:
    return [term for term in terms if term.shape == (size, NO_AXIS)]


def words_in(terms: Iterable[Term]) -> list[Term]:
    """The words of these terms. The vectors among them are columns, and the scalars depend on an index."""
    known: dict[Term, list[Term]] = {}
    for term in in_time(outside_calls(terms)):
        known[term] = list(dict.fromkeys(_words(term, known)))[:_MOST_IN_A_TERM]
    found = dict.fromkeys(end for words in known.values() for word in words for end in _ends(word))
    return [word for word in found if word.shape != SCALAR or summable(word)]


def _words(term: Term, known: dict[Term, list[Term]]) -> list[Term]:
    is_place = term.over not in (None, "steps") and term.shape == SCALAR
    if term.op in RELATIONS or is_place or (term.op == "filled" and not term.data):
        return []
    if term.shape == SCALAR and not summable(term):
        return [_ONE]
    match term.op, term.args:
        case "defined", _ if not isinstance(term.data, Gradient):
            return known[term.body]
        case "times", (left, right) if term.shape != SCALAR or _ONE in known[left] + known[right]:
            return [b if a is _ONE else a if b is _ONE else a * b for a in known[left] for b in known[right]]
        case "plus" | "times" | "power", parts:
            return [word for part in parts for word in known[part]]
        case "transpose", (inner,):
            return list(map(_transposed, known[inner]))
        case "product", (left, right):
            return [_joined(a, b) for a in known[left] for b in known[right]]
        case "entry", (inner, row, column):
            return [word[row, column] for word in known[inner]]
        case "sum", (body, index):
            return [total(word, index) if index in word.free else word for word in known[body]]
    return [term]


def _ends(word: Term) -> list[Term]:
    """The word, upright. For the vector ABu also Bu and u, however it is bracketed."""
    if word.shape[0] is NO_AXIS:
        return [word] if word.shape == SCALAR else _ends(_transposed(word))
    if word.op != "product" or word.shape[1] is not NO_AXIS:
        return [word]
    left, right = word.args
    return _ends(left.args[0] @ (left.args[1] @ right)) if left.op == "product" else [*_ends(right), word]


def _length(term: Term) -> int:
    """The most sums over sizes that one of its factors has: 1 for Au, and 2 for uᵀAv."""
    sums = (sum(index.args[1] != constant(1) for index in factor.bound) for factor in atoms(expand(term)))
    return max(sums, default=0)


def _matrices(words: Iterable[Term], rows: Term) -> list[Term]:
    """The matrices with so many rows among the words and their transposes."""
    both = [each for word in words if NO_AXIS not in word.shape for each in (word, _transposed(word))]
    distinct = {expand(each): each for each in both if each.shape[0] is rows and each.op != "identity"}
    return list(distinct.values())[:_MOST_WORDS]


def _transposed(term: Term) -> Term:
    if term.op == "product":
        return _transposed(term.args[1]) @ _transposed(term.args[0])
    return term.args[0] if term.op == "transpose" else term if term.op in ("identity", "number") else term.T


def _joined(left: Term, right: Term) -> Term:
    """The matrix product, without a factor that is the identity."""
    if left.op == "identity" or left is _ONE:
        return right
    return left if right.op == "identity" or right is _ONE else left @ right
