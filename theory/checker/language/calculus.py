"""The chain rule. A gradient in a statement is computed here from its function, never written down by a proof."""

from dataclasses import dataclass, field
from functools import reduce
from operator import add

from trainability.theory.checker.language.notation import identity, indices, number, table, total, zero_like
from trainability.theory.checker.language.substitution import Definition
from trainability.theory.checker.language.terms import NO_AXIS, SCALAR, Rejected, Term, make, require


@dataclass(frozen=True, eq=False)
class Gradient(Definition):
    """A definition whose body is the work of the chain rule."""

    of: Definition = field(kw_only=True)


def gradient(function: Definition, variable: Term) -> Gradient:
    """The gradient of a scalar function in one of its parameters, as a function of the same parameters."""
    require(function.body.shape == SCALAR and variable in function.parameters, "a gradient needs a scalar function")
    name = variable.data.name
    return Gradient(
        f"∇_{name} {function.name}",
        function.parameters,
        _all_partials(function.body, variable),
        f"the gradient of {function.name} in {name}",
        of=function,
    )


def _all_partials(term: Term, variable: Term) -> Term:
    if variable.shape == SCALAR:
        return _derivative(term, variable, number(1))
    axes = [
        (axis, *indices(f"∂{side} ∂{side}′", axis)) for side, axis in enumerate(variable.shape) if axis is not NO_AXIS
    ]
    unit = reduce(Term.__mul__, (identity(axis)[wanted, place] for axis, wanted, place in axes))
    direction = table(unit, *(place for _, _, place in axes))
    return table(_derivative(term, variable, direction), *(wanted for _, wanted, _ in axes))


def _derivative(term: Term, variable: Term, direction: Term) -> Term:
    """The rate at which the term changes as the variable moves in this direction."""

    def rate(part: Term) -> Term:
        return _derivative(part, variable, direction)

    if term is variable:
        return direction
    if variable not in term.subterms:
        return zero_like(term)
    match term.op, term.args:
        case "defined", _:
            return rate(term.body)
        case "plus", _:
            return reduce(add, (rate(part) for part in term.args if variable in part.subterms))
        case "times" | "product", (left, right):
            first = [make(term.op, rate(left), right)] if variable in left.subterms else []
            second = [make(term.op, left, rate(right))] if variable in right.subterms else []
            return reduce(add, first + second)
        case "transpose" | "entry" | "table" | "sum", (inner, *where):
            return make(term.op, rate(inner), *where)
        case "power", (base,) if term.data == 2:
            return 2 * base * rate(base)
        case "squared norm", (inner,):
            return 2 * make("trace", inner.T @ rate(inner))
        case "symbol", (_, _, first_argument, *others) if term.data.derivative:
            require(all(variable not in other.subterms for other in others), "only a first argument may vary")
            if first_argument.shape == SCALAR:
                return term.data.derivative(first_argument, *others) * rate(first_argument)
            (entry,) = indices("∂", first_argument.shape[0])
            return total(term.data.derivative(first_argument, *others, entry) * rate(first_argument)[entry], entry)
    raise Rejected(f"there is no rule for the derivative of a {term.op}")
