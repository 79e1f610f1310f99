"""Explicit recurrences in the place of assumptions on sequences of numbers, so that an object can run by them."""

from collections.abc import Sequence
from contextlib import suppress

from ..checker.expansion import expand
from ..checker.notation import equal
from ..checker.proofs import Statement
from ..checker.symbols import root
from ..checker.terms import Rejected, Term, rewrite
from ..evaluation import definitions
from ..vocabulary import at
from .derivation import checked
from .rates import RateProver
from .sequences import is_of_numbers, offset, tidied, values_in


def made_explicit(assumptions: Sequence[Term]) -> Sequence[Term]:
    """Lines that imply the assumptions, by a checked proof, and of which fewer must be tried at every step.

    From t(k + 1)² − t(k + 1) = t(k)² and t(k) ≥ 1 they are the larger root as a recurrence, and t(0) ≥ 1.
    """
    numbers = [line for line in assumptions if is_of_numbers(line) and line.free == {*line.free_over("steps")[:1]}]
    stepwise = sorted((line for line in numbers if line.free), key=lambda line: line.op != "=")
    rules = [rule.line for rule in definitions([*stepwise, *(each for line in stepwise for each in _solved(line))])]
    if not rules or not (implied := [line for line in stepwise if line not in rules]):
        return assumptions
    starts = [at(line, 0) for line in implied if line.op != "="]
    given = (*rules, *(line for line in numbers if not line.free), *starts)
    prover = RateProver(given, implied, *implied[0].free)
    if all(prover.show(line, ()) for line in implied):
        with suppress(Rejected):
            checked(prover.derivation.theorem(Statement("A recurrence", given, tuple(implied))))
            return [*(line for line in assumptions if line not in numbers), *given]
    return assumptions


def _solved(line: Term) -> list[Term]:
    """The line as an equation, solved for its latest value as if it were at most quadratic in that."""
    line = tidied(line)
    if len({*(values := values_in([line])).values()}) < 2:
        return []
    latest = max(values, key=lambda each: offset(values[each]))
    below, c, above = (rewrite(line.body, equal(latest, each)) for each in (-1, 0, 1))
    a, b = above + below - 2 * c, (above - below) / 2
    return [equal(latest, root((b / a) ** 2 - 2 * c / a) - b / a if expand(a) else -c / b)]
