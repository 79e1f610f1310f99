"""The two kinds of term that are known not to be negative: products of lines, and quadratic forms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction

from ...checker.certificates import ASSERTED, Sign
from ...checker.expansion import expand
from ...checker.language.substitution import Symbol, substitute
from ...checker.language.terms import SCALAR, Term, as_term
from . import laurent
from .laurent import Laurent, Powers
from .variables import Variables
from .words import universal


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
