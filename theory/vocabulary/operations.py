"""What can be said of letters, beyond + − * / ** @ .T and the comparisons."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..checker.facts import order, smoothness
from ..checker.language import calculus, notation, substitution
from ..checker.language.substitution import Definition, Symbol
from ..checker.language.terms import NO_AXIS, RELATIONS, SCALAR, Operand, Term, as_term, make, require
from .letters import checked_name, checked_size, primed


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
    return notation.identity(checked_size(size))


def sqrt(term: Operand) -> Term:
    """The square root of `term`: of a number that is not negative, or of a semidefinite matrix. Otherwise 0."""
    value = _value(term)
    return notation.root(value) if value.shape == SCALAR else _of_square(notation.matrix_root, value)


def inverse(term: Operand) -> Term:
    """The inverse of `term`, a scalar or a square matrix. It is 0 where there is none."""
    value = _value(term)
    return 1 / value if value.shape == SCALAR else _of_square(notation.matrix_inverse, value)


def below(lower: Operand, upper: Operand) -> Term:
    """The relation `lower` ⪯ `upper`: their difference is symmetric and semidefinite. A scalar c stands for cI."""
    sides = [_value(lower), _value(upper)]
    squares = [_square(side) for side in sides if side.shape != SCALAR]
    require(bool(squares), "below() compares matrices; for two scalars write a <= b")
    unit = notation.identity(squares[0].shape[0])
    special = {as_term(0): notation.zero_like(unit), as_term(1): unit}
    sides = [special.get(side, side * unit) if side.shape == SCALAR else side for side in sides]
    require(sides[0].shape == sides[1].shape, "below() needs two matrices of one size")
    return order.below(*sides) > 0


def definite(matrix: Term) -> Term:
    """The relation `matrix` ≻ 0: it is symmetric, and all its eigenvalues are positive."""
    return order.definite(_square(_value(matrix))) > 0


def expectation(term: Operand, over: Term | None = None) -> Term:
    """The mean of `term` over the outcome `over`, or by default over every outcome that it depends on."""
    value = _value(term)
    chosen = sorted(filter(_is_outcome, value.free), key=lambda index: index.data) if over is None else [over]
    require(all(map(_is_outcome, chosen)), "an expectation is over a letter from outcomes(), or sgd.batch")
    return notation.expectation(value, *chosen)


def for_all(letters: Term | Sequence[Term], relation: Term) -> Term:
    """The `relation`, at every value of these `letters`. They may have another meaning outside it."""
    bound = [letters] if isinstance(letters, Term) else list(letters)
    require(all(map(_is_letter, bound)), "for_all() ranges over plain scalars, vectors or matrices")
    # An inner for_all may have taken a letter's name, if the letter was substituted into it.
    taken, indices = {index.data for index in checked_relation(relation).free}, {}
    for letter in bound:
        taken.add(name := next(primed(letter.data.name, taken)))
        indices[letter] = notation.every(name, letter.shape)
    return substitution.substitute(relation, indices)


def loss(at: Term) -> Term:
    """The value at the vector `at` of L, an arbitrary differentiable function."""
    return smoothness.loss(_vector(at))


def gradient(function: Any, at: Term) -> Term:
    """The gradient of `function` at `at`. The function is `loss`, or one from `define(..., of=letter)`."""
    if function is loss:
        return make("symbol", *_vector(at).shape, at, data=smoothness.loss_gradient)
    is_defined = isinstance(function, Definition) and len(function.parameters) == 1
    require(is_defined, "gradient() takes a function and a point, as in gradient(loss, theta)")
    if function not in _GRADIENTS:
        _GRADIENTS.setdefault(function, calculus.gradient(function, *function.parameters))
    return _GRADIENTS[function](at)


_GRADIENTS: dict[Definition, Definition] = {}
"""Two gradients of one function would be two things of one name."""


def smooth(beta: Operand, start: Term, end: Term) -> Term:
    """The relation that the gradient of `loss` is `beta`-Lipschitz on the segment from `start` to `end`."""
    require(_value(beta).shape == SCALAR, "smooth() takes the constant first, then two points")
    require(_vector(start).shape == _vector(end).shape, "smooth() needs two points of one size")
    return smoothness.smooth(start, end, beta) > 0


def define(name: str, body: Operand, meaning: str = "", *, of: Term | None = None) -> Any:
    """A term that prints as its name, or a function that does.

    Args:
        name: How it prints.
        body: What it stands for.
        meaning: A few words, printed beside the definition.
        of: A letter of the body. With it, the result is a function of that letter.
    """
    value = _value(body)
    require(of is None or _is_letter(of), "a function is of a plain scalar, vector or matrix")
    if of is not None:
        return Definition(checked_name(name), (of,), value, meaning, any_size=False)
    random = tuple(sorted(value.free, key=lambda index: index.data))
    return Definition(checked_name(name), random, value, meaning)(*random)


def substitute(term: Term, values: Mapping[Term, Operand]) -> Term:
    """The `term` or relation, with each letter that is a key of `values` replaced."""
    require(all(isinstance(key, Term) for key in values), "the keys must be letters, not their names")
    return substitution.substitute(as_term(term), {key: _value(value) for key, value in values.items()})


def checked_relation(line: object) -> Term:
    if isinstance(line, bool):
        raise TypeError(
            f"got {line}, not a relation: Python has already decided a comparison of plain numbers, or an == or !=. "
            "Write equal(a, b) for a = b, and (a - b)**2 > 0 for a ≠ b"
        )
    if not (isinstance(line, Term) and line.op in RELATIONS):
        raise TypeError(f"expected a relation such as x >= 0, got {line!r}")
    compared = {part.op for side in line.args for part in side.subterms} & set(RELATIONS)
    require(not compared, "a relation cannot be used as a number; list several relations instead")
    numbers = [part for term in line.subterms if term.op not in ("symbol", "defined", "sum") for part in term.args]
    numbers += [term.args[0] for term in line.subterms if term.op == "sum"]
    require(not any(map(_is_outcome, numbers)), 'an outcome is no number; for a random one write scalars("X", of=B)')
    return line


def _value(term: Operand) -> Term:
    value = as_term(term)
    require(value.op not in RELATIONS, "expected a number, a vector or a matrix, got a relation")
    return value


def _is_letter(term: object) -> bool:
    return isinstance(term, Term) and term.op == "symbol" and not term.data.arity


def _is_outcome(term: object) -> bool:
    return isinstance(term, Term) and term.op == "index" and term.args[0].op == "outcomes"


def _vector(term: Term) -> Term:
    rows, columns = _value(term).shape
    require(rows is not NO_AXIS and columns is NO_AXIS, "the loss takes a column vector, as from vectors()")
    return term


def _square(term: Term) -> Term:
    require(term.shape[0] is term.shape[1] is not NO_AXIS, "expected a square matrix")
    return term


def _of_square(function: Symbol, matrix: Term) -> Term:
    return make("symbol", *_square(matrix).shape, matrix, data=function)
