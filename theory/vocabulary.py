"""The words of `trainability.proofs`: letters, what can be said of them, and propositions.

Nothing here is trusted. Each word only checks a user's arguments, and builds a term of the checker's language. One name
gives one letter, and several names, parted by spaces or commas, give a tuple.
"""

import unicodedata
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from .checker import facts, notation, symbols, terms
from .checker.printing import asserted, written
from .checker.proofs import Statement
from .checker.terms import NO_AXIS, RELATIONS, SCALAR, Definition, Operand, Shape, Symbol, Term, as_term, require


def sizes(names: str) -> Any:
    """Whole numbers of at least 1, such as a dimension or a batch size.

    Args:
        names: One name, or several.
    """
    return _one_or_all(map(notation.size, _split(names)))


def scalars(names: str, *, of: Term | Sequence[Term] = ()) -> Any:
    """Real numbers.

    Args:
        names: One name, or several.
        of: What each depends on, in any way. With an outcome it is a random variable, and with a step a sequence.
    """
    return _letters(names, SCALAR, of)


def vectors(names: str, size: Term | int, *, of: Term | Sequence[Term] = ()) -> Any:
    """Real column vectors.

    Args:
        names: One name, or several.
        size: Their number of entries.
        of: What each depends on, in any way. With an outcome it is a random vector, and with a step a sequence.
    """
    return _letters(names, (_checked_size(size), NO_AXIS), of)


def matrices(names: str, rows: Term | int, columns: Term | int | None = None, *, of: Term | Sequence[Term] = ()) -> Any:
    """Real matrices, not assumed to be symmetric.

    Args:
        names: One name, or several.
        rows: Their number of rows.
        columns: Their number of columns; as many as the rows by default.
        of: What each depends on, in any way. With an outcome it is a random matrix, and with a step a sequence.
    """
    return _letters(names, (_checked_size(rows), _checked_size(rows if columns is None else columns)), of)


def outcomes(names: str) -> Any:
    """Independent sources of randomness. A relation that mentions one holds at each of its outcomes.

    Args:
        names: One name, or several.
    """
    return _one_or_all(notation.outcome(name, f"outcomes of {name}") for name in _split(names))


def steps(names: str) -> Any:
    """Counters 0, 1, 2 …, to use as indices of sequences, as numbers and as exponents.

    A relation that mentions one holds at each of its values.

    Args:
        names: One name, or several.
    """
    return _one_or_all(terms.make("index", terms.make("steps"), data=name) for name in _split(names))


def at(term: Term, step: Term | int) -> Term:
    """The `term` or relation at another `step`: if x is x_k, then at(x, k + 1) is the next and at(x, 0) the first."""
    counters = as_term(term).free_over("steps")
    require(len(counters) == 1, 'at() needs a term that depends on one step, as vectors("x", p, of=k) does')
    require(
        terms.is_step(as_term(step)),
        "a step is a sum or product of k and 0, 1, 2 …; k − 1 is none at k = 0, so write k + 1 and k for k and k − 1",
    )
    return terms.substitute(term, {counters[0]: as_term(step)})


def _checked_size(size: Term | int) -> Term:
    if not ((type(size) is int or isinstance(size, Term)) and terms.is_size(as_term(size))):
        raise ValueError(f"a size must come from sizes(), or be an int of at least 1; got {size!r}")
    return as_term(size)


def _checked_name(name: str) -> str:
    if len(found := _split(name)) > 1:
        raise ValueError(f"expected one name, got {name!r}")
    return found[0]


def primed(name: str, taken: Container[str]) -> str:
    """The name, with as few primes as make it differ from those taken."""
    return primed(name + "′", taken) if name in taken else name


def _letters(names: str, shape: Shape, of: Term | Sequence[Term]) -> Any:
    arguments = [of] if isinstance(of, Term) else list(of)
    return _one_or_all(Symbol(name, len(arguments), shape)(*arguments) for name in _split(names))


def _split(names: str) -> list[str]:
    if not isinstance(names, str):
        raise TypeError(f'names must be one string, such as "x y"; got {names!r}')
    found = unicodedata.normalize("NFC", names).replace(",", " ").split()
    if not found or len(set(found)) < len(found):
        raise ValueError(f'expected different names, such as "x y"; got {names!r}')
    for name in found:
        is_word = all(each.isalnum() or each in "_′'" or unicodedata.combining(each) for each in name)
        if not (name[0].isalpha() and is_word and name.count("_") < 2 and name[-1] != "_"):
            raise ValueError(f"a name is a letter, then letters, digits or primes, and one _ at most; got {name!r}")
    return found


def _one_or_all(letters: Iterable[Term]) -> Term | tuple[Term, ...]:
    made = tuple(letters)
    return made[0] if len(made) == 1 else made


def equal(left: Operand, right: Operand) -> Term:
    """The relation `left` = `right`, entry by entry. Python's == cannot build it."""
    return notation.equal(_value(left), _value(right))


def squared_norm(term: Operand) -> Term:
    """The sum of the squares of the entries of `term`."""
    return notation.squared_norm(_value(term))


def norm(term: Operand) -> Term:
    """The square root of the `squared_norm` of `term`. For a scalar, its absolute value."""
    return sqrt(squared_norm(term))


def trace(matrix: Term) -> Term:
    """The sum of the diagonal of `matrix`."""
    return notation.trace(_value(matrix))


def identity(size: Term | int) -> Term:
    """The identity matrix with `size` rows."""
    return notation.identity(_checked_size(size))


def sqrt(term: Operand) -> Term:
    """The square root of `term`: of a number that is not negative, or of a semidefinite matrix. Otherwise 0."""
    value = _value(term)
    return symbols.root(value) if value.shape == SCALAR else _of_square(facts.matrix_root, value)


def inverse(term: Operand) -> Term:
    """The inverse of `term`, a scalar or a square matrix. It is 0 where there is none."""
    value = _value(term)
    return 1 / value if value.shape == SCALAR else _of_square(facts.matrix_inverse, value)


def below(lower: Operand, upper: Operand) -> Term:
    """The relation `lower` ⪯ `upper`: their difference is symmetric and semidefinite. A scalar c stands for cI."""
    sides = [_value(lower), _value(upper)]
    squares = [_square(side) for side in sides if side.shape != SCALAR]
    require(bool(squares), "below() compares matrices; for two scalars write a <= b")
    unit = notation.identity(squares[0].shape[0])
    special = {as_term(0): notation.zero_like(unit), as_term(1): unit}
    sides = [special.get(side, side * unit) if side.shape == SCALAR else side for side in sides]
    require(sides[0].shape == sides[1].shape, "below() needs two matrices of one size")
    return facts.below(*sides) > 0


def definite(matrix: Term) -> Term:
    """The relation `matrix` ≻ 0: it is symmetric, and all its eigenvalues are positive."""
    return facts.definite(_square(_value(matrix))) > 0


def expectation(term: Operand, over: Term | None = None) -> Term:
    """The mean of `term` over the outcome `over`, or by default over every outcome that it depends on."""
    value = _value(term)
    if over is None:
        return notation.expectation(value, *value.free_over("outcomes"))
    require(_is_outcome(over), "an expectation is over a letter from outcomes(), or sgd.batch")
    return notation.expectation(value, over)


def for_all(letters: Term | Sequence[Term], relation: Term) -> Term:
    """The `relation`, at every value of these `letters`. They may have another meaning outside it."""
    bound = [letters] if isinstance(letters, Term) else list(letters)
    require(all(map(_is_letter, bound)), "for_all() ranges over plain scalars, vectors or matrices")
    # An inner for_all may have taken a letter's name, if the letter was substituted into it.
    return _for_all(bound, _checked_relation(relation), set())


def _for_all(letters: Iterable[Term], line: Term, taken: set[str]) -> Term:
    """The line at every value of the letters, under names that are not taken, nor those of its free indices."""
    taken, indices = taken | {index.name for index in line.free}, {}
    for letter in letters:
        taken.add(name := primed(letter.name, taken))
        indices[letter] = notation.every(name, letter.shape)
    return terms.substitute(line, indices)


def loss(at: Term) -> Term:
    """The value at the vector `at` of L, an arbitrary differentiable function."""
    return facts.loss(_vector(at))


def gradient(function: Any, at: Term) -> Term:
    """The gradient of `function` at `at`. The function is `loss`, or one from `define(..., of=letter)`."""
    if function is loss:
        return terms.make("symbol", *_vector(at).shape, at, data=facts.loss_gradient)
    is_defined = isinstance(function, Definition) and len(function.parameters) == 1
    require(is_defined, "gradient() takes a function and a point, as in gradient(loss, theta)")
    return _gradient(function, *function.parameters)(at)


_gradient = terms.interned(symbols.gradient)
"""Two gradients of one function would be two things of one name."""


def smooth(beta: Operand, start: Term | None = None, end: Term | None = None) -> Term:
    """The relation that the gradient of `loss` is `beta`-Lipschitz: from `start` to `end`, or else everywhere."""
    is_paired = (start is None) == (end is None)
    require(is_paired and _value(beta).shape == SCALAR, "smooth() takes the constant first, then two points or none")
    if start is None or end is None:
        return _SMOOTH(beta) > 0
    require(_vector(start).shape == _vector(end).shape, "smooth() needs two points of one size")
    return facts.smooth(start, end, beta) > 0


def convex(mu: Operand = 0) -> Term:
    """The relation that `loss` is convex, or `mu`-strongly convex.

    A proposition spells it out: for all u and v, L(v) ≥ L(u) + ∇L(u)ᵀ(v − u) + μ‖v − u‖²/2.
    """
    require(_value(mu).shape == SCALAR, "convex() takes the constant of strong convexity, or nothing")
    return _CONVEX(mu) > 0


def above_tangent(mu: Term, start: Term, end: Term) -> Term:
    """The definition of μ-strong convexity, at two points."""
    tangent = loss(start) + gradient(loss, start).T @ (end - start)
    return loss(end) >= (tangent if mu is as_term(0) else tangent + mu * squared_norm(end - start) / 2)


_SMOOTH = Symbol("smooth_everywhere", 1, meaning="∇L is {0}-Lipschitz")
_CONVEX = Symbol("convex", 1, meaning="L is {0}-strongly convex")
_AT_TWO_POINTS: dict[Symbol, Callable[..., Term]] = {_SMOOTH: smooth, _CONVEX: above_tangent}
"""These stand in until a proposition tells the size of the loss's argument. The checker never meets them."""
OF_THE_LOSS = (facts.loss, facts.loss_gradient, facts.smooth)


def define(name: str, body: Operand, meaning: str = "", *, of: Term | None = None) -> Any:
    """A term that prints as its name, or a function that does.

    Args:
        name: How it prints.
        body: What it stands for.
        meaning: A few words, printed beside the definition.
        of: A letter of the body. With it, the result is a function of that letter, which `gradient` differentiates if
            it is a polynomial. It takes a vector of another size only if the body mentions that size nowhere else.
    """
    value = _value(body)
    require(of is None or _is_letter(of), "a function is of a plain scalar, vector or matrix")
    if of is not None:
        return Definition(_checked_name(name), (of,), value, meaning)
    random = value.free_over()
    return Definition(_checked_name(name), random, value, meaning)(*random)


def substitute(term: Term, values: Mapping[Term, Operand]) -> Term:
    """The `term` or relation, with each letter that is a key of `values` replaced."""
    require(all(isinstance(key, Term) for key in values), "the keys must be letters, not their names")
    return terms.substitute(as_term(term), {key: _value(value) for key, value in values.items()})


def _checked_relation(line: object) -> Term:
    if isinstance(line, bool):
        raise TypeError(
            f"got {line}, not a relation: Python has already decided a comparison of plain numbers, or an == or !=. "
            "Write equal(a, b) for a = b, and (a - b)**2 > 0 for a ≠ b"
        )
    if not (isinstance(line, Term) and line.op in RELATIONS):
        raise TypeError(f"expected a relation such as x >= 0, got {line!r}")
    for term in line.subterms - {line}:
        require(term.op not in RELATIONS, "a relation cannot be used as a number; list several relations instead")
    for term in line.subterms:
        numbers = () if term.is_arbitrary else term.args[:1] if term.op == "sum" else term.parts
        require(not any(map(_is_outcome, numbers)), 'an outcome is no number; write scalars("X", of=B) for one')
    return line


def _value(term: Operand) -> Term:
    value = as_term(term)
    require(value.op not in RELATIONS, "expected a number, a vector or a matrix, got a relation")
    return value


def _is_letter(term: object) -> bool:
    return isinstance(term, Term) and term.is_letter


def _is_outcome(term: object) -> bool:
    return isinstance(term, Term) and term.over == "outcomes"


def _vector(term: Term) -> Term:
    rows, columns = _value(term).shape
    require(rows is not NO_AXIS and columns is NO_AXIS, "the loss takes a column vector, as from vectors()")
    return term


def _square(term: Term) -> Term:
    require(term.shape[0] is term.shape[1] is not NO_AXIS, "expected a square matrix")
    return term


def _of_square(function: Symbol, matrix: Term) -> Term:
    return terms.make("symbol", *_square(matrix).shape, matrix, data=function)


Relations = Term | Iterable[Term]


class Proposition:
    """Whatever the letters are, if all the assumptions hold then so do all the conclusions.

    Args:
        conclusion: One relation, or several.
        assuming: The assumptions.
        via: Relations to prove first, in order, where the search needs a hint. They are not assumed. A potential V
            stands for `at(V, k + 1) <= V`.
        induction: The letter from `steps` on which the proof may use induction.
        title: A few words that name it.
        idea: Why it is true, for a reader.
    """

    def __init__(
        self,
        conclusion: Relations,
        assuming: Relations = (),
        *,
        via: Relations = (),
        induction: Term | None = None,
        title: str = "",
        idea: str = "",
    ) -> None:
        if induction is not None and not (isinstance(induction, Term) and induction.over == "steps"):
            raise TypeError(f"induction must be a letter from steps(), got {induction!r}")
        listed = _listed(conclusion), _listed(assuming), map(_as_hint, _listed(via))
        parts = [list(map(_checked_relation, each)) for each in listed]
        if not parts[0]:
            raise ValueError("a proposition needs a conclusion")
        if not (isinstance(title, str) and isinstance(idea, str)):
            raise TypeError("the title and the idea must be strings")
        inside = terms.walk(chain(*parts))
        taken = {term.name for term in inside if term.is_letter or (term.op == "defined" and not term.args)}
        taken |= {term.name for term in inside if term.op in ("size", "index") and term.over != "everything"}
        shapes = dict.fromkeys(term.arguments[0].shape for term in inside if term.data in OF_THE_LOSS)
        self.conclusions, self.assumptions, self.via = (
            tuple(dict.fromkeys(_apart(line, taken) for given in each for line in _spelled_out(given, shapes)))
            for each in parts
        )
        self.induction, self.title, self.idea = induction, title, idea

    @property
    def statement(self) -> Statement:
        return Statement(self.title or "The proposition", self.assumptions, self.conclusions)

    def __str__(self) -> str:
        assumed = "; ".join(written(line).text for line in self.assumptions)
        concluded = "; ".join(written(line).text for line in self.conclusions)
        return f"If {assumed}, then {concluded}." if assumed else f"{concluded}."

    def __repr__(self) -> str:
        return f"<Proposition: {self}>"


def _listed(given: Relations) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, Term | str) else [given]


def _as_hint(given: object) -> object:
    if isinstance(given, Term) and given.op not in RELATIONS and (counters := given.free_over("steps")):
        return at(given, counters[0] + 1) <= given
    return given


def _spelled_out(line: Term, shapes: Collection[Shape]) -> list[Term]:
    """What convex(μ) or smooth(β) says of all pairs of points of each shape. Any other line stays as it is."""
    if (claim := asserted(line)) is None or claim.data not in _AT_TWO_POINTS:
        return [line]
    require(bool(shapes), "convex() and smooth() speak of the loss, which no other line mentions")
    pairs = ([notation.every(name + "′" * count, shape) for name in "uv"] for count, shape in enumerate(shapes))
    return [_AT_TWO_POINTS[claim.data](*claim.arguments, *pair) for pair in pairs]


def _apart(line: Term, taken: set[str]) -> Term:
    """The line, with primes on each letter of a for_all whose name also has a meaning outside it."""
    return _for_all([index for index in line.free_over("everything") if index.name in taken], line, taken)
