"""Whether an object that meets some assumptions at the steps tried shows that they can be met at every step.

The evaluator tries a line about every k at a few steps only, and "k ≤ 2" passes those. So such an assumption counts
only if it defines a sequence from what comes before: the object can then be continued for ever by that definition.
Any other assumption about steps needs a horizon, below which every step is tried.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from .checker.language.substitution import Symbol
from .checker.language.terms import Term
from .evaluation import STEPS_TRIED, Evaluator


@dataclass(frozen=True)
class _Recursion:
    """The assumption s(k) = … or s(k + 1) = …, whose other arguments are distinct indices."""

    sequence: Symbol
    argument: int
    """Which of the term's arguments counts the steps."""
    index: Term
    ahead: int
    """0 for s(k), and 1 for s(k + 1)."""


def untried_assumption(assumptions: Iterable[Term], evaluator: Evaluator) -> Term | None:
    """The first assumption that might fail past the steps tried, however the evaluator's object is continued."""
    lines = list(dict.fromkeys(assumptions))
    for line in lines:
        if any(index.args[0].op == "everything" for index in line.free):
            return line
    recursions = {line: _recursion(line) for line in lines if _endless(line)}
    defined: dict[Symbol, _Recursion] = {}
    for line, recursion in recursions.items():
        if recursion is None or defined.setdefault(recursion.sequence, recursion) is not recursion:
            return line
    order = list(defined)

    def is_settled(use: Term, own: _Recursion | None) -> bool:
        """Whether this value of a defined sequence is one that was tried, or is defined before `own` needs it."""
        used = defined[use.data]
        steps = use.args[used.argument]
        if not _endless(steps):
            return evaluator.counterexample(steps < STEPS_TRIED + used.ahead) is None
        if own is None or (ahead := _ahead(steps, own.index)) is None:
            return False
        return (ahead, order.index(use.data)) < (own.ahead, order.index(own.sequence))

    for line in lines:
        own = recursions.get(line)
        uses = [
            term for term in (line.args[1] if own else line).subterms if term.op == "symbol" and term.data in defined
        ]
        if not all(is_settled(use, own) for use in uses):
            return line
    return None


def _endless(term: Term) -> list[Term]:
    return [index for index in term.free if index.args[0].op == "steps"]


def _ahead(steps: Term, index: Term) -> int | None:
    return 0 if steps is index else 1 if steps is index + 1 else None


def _recursion(line: Term) -> _Recursion | None:
    left, (index, *more) = line.args[0], _endless(line)
    if more or line.op != "=" or left.op != "symbol" or left.data.meaning:
        return None
    # A symbol's first two parts are its shape.
    for argument, steps in enumerate(left.args[2:], start=2):
        others = left.args[2:argument] + left.args[argument + 1 :]
        covers = len(set(others)) == len(others) and set(others) == line.free - {index}
        if covers and (ahead := _ahead(steps, index)) is not None:
            return _Recursion(left.data, argument, index, ahead)
    return None
