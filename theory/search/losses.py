"""The assumptions that speak of the loss at all points, however they are written, and a loss that meets them."""

from collections.abc import Sequence
from itertools import permutations
from itertools import product as choices

from ..checker import facts
from ..checker.expansion import expand
from ..checker.notation import equal, table, total
from ..checker.printing import asserted
from ..checker.proofs import ASSERTED, Sign
from ..checker.terms import RANGES, SCALAR, Symbol, Term, as_term, make, rewrite, walk
from ..vocabulary import above_tangent, norm

_LEAST, _THRESHOLD, _LOW, _HIGH = (Symbol(name)() for name in ("L(0)", "Huber δ", "Huber μ", "Huber β"))


def arguments(line: Term, function: Symbol) -> tuple[Term, ...]:
    """The arguments of this property, if the line asserts it, and otherwise none."""
    claim = asserted(line)
    return claim.arguments if claim is not None and claim.data == function else ()


def smoothness(line: Term) -> tuple[Term, ...]:
    """The two letters and β, if the line says that the loss is β-smooth everywhere."""
    found = arguments(line, facts.smooth)
    return found if len(line.free) == 2 and line.free == set(found[:2]) and not found[2].free else ()


def convexity(line: Term) -> tuple[Term, ...]:
    """The two letters and μ, if the line says that the loss is μ-strongly convex."""
    points = line.free_over()
    if len(points) == 2 and ASSERTED[line.op] is Sign.NOT_NEGATIVE and {*map(facts.loss, points)} <= line.subterms:
        parts = [each for each in walk([as_term(0), *line.args]) if each.op not in RANGES]
        constants = [each for each in parts if each.shape == SCALAR and not each.free]
        for mu, (start, end) in choices([*constants, *(2 * each for each in constants)], permutations(points)):
            if start.shape == end.shape and expand(line) == expand(above_tangent(mu, start, end)):
                return start, end, mu
    return ()


def on_huber(conclusions: Sequence[Term], assumptions: Sequence[Term]) -> list[Term]:
    """The conclusions for a Huber loss, and then lines about its constants that imply the assumptions.

    L(u) = L(0) + Σᵢ μuᵢ²/2 + (β − μ)h(uᵢ), where h(t) is t²/2 up to |t| = δ and goes on in straight lines. So its
    curvature is β near 0 and μ beyond δ, and it is least at 0.
    """
    lines = [*conclusions, *map(_implied_by, assumptions), _THRESHOLD >= 0, _LOW >= 0, _HIGH >= _LOW]
    for call in reversed(walk(lines)):  # The outermost come first.
        if call.data in (facts.loss, facts.loss_gradient):
            lines = [rewrite(line, equal(call, _written_out(call))) for line in lines]
    return lines


def _implied_by(line: Term) -> Term:
    """For smoothness, convexity or a lower bound on the loss everywhere, a line that implies it. Else the line."""
    if (found := arguments(line, facts.smooth)) and not found[2].free:
        return equal(_HIGH, found[2])
    if found := convexity(line):
        return equal(_LOW, found[2])
    greater, lesser = line.sides
    is_bound = greater.data == facts.loss and greater.free and not lesser.free
    return lesser <= _LEAST if is_bound and ASSERTED[line.op] is Sign.NOT_NEGATIVE else line


def _written_out(call: Term) -> Term:
    (point,) = call.arguments
    place = make("index", point.shape[0], data="?i")
    entry = point[place]
    clipped = (norm(entry + _THRESHOLD) - norm(entry - _THRESHOLD)) / 2
    if call.data == facts.loss_gradient:
        return table(_LOW * entry + (_HIGH - _LOW) * clipped, place)
    return _LEAST + total(_LOW * entry**2 + (_HIGH - _LOW) * clipped * (2 * entry - clipped), place) / 2
