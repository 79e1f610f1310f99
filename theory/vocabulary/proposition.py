"""A statement that is yet to be tested or proved."""

from collections.abc import Iterable

from ..checker.language.notation import every
from ..checker.language.printing import written
from ..checker.language.substitution import substitute
from ..checker.language.terms import Term
from ..checker.proofs import Statement
from .letters import primed
from .operations import checked_relation

Relations = Term | Iterable[Term]


class Proposition:
    """Whatever the letters are, if all the assumptions hold then so do all the conclusions.

    Args:
        conclusion: One relation, or several.
        assuming: The assumptions.
        via: Relations to prove first, in order, where the search needs a hint. They are not assumed.
        title: A few words that name it.
        idea: Why it is true, for a reader.
    """

    def __init__(
        self, conclusion: Relations, assuming: Relations = (), *, via: Relations = (), title: str = "", idea: str = ""
    ) -> None:
        parts = [_relations(each) for each in (conclusion, assuming, via)]
        if not parts[0]:
            raise ValueError("a proposition needs a conclusion")
        if not (isinstance(title, str) and isinstance(idea, str)):
            raise TypeError("the title and the idea must be strings")
        terms = {term for lines in parts for line in lines for term in line.subterms}
        taken = {term.data.name for term in terms if term.op in ("symbol", "defined") and not _takes_arguments(term)}
        self.conclusions, self.assumptions, self.via = (tuple(_apart(line, taken) for line in each) for each in parts)
        self.title, self.idea = title, idea

    @property
    def statement(self) -> Statement:
        return Statement(self.title or "The proposition", self.assumptions, self.conclusions)

    def __str__(self) -> str:
        assumed, concluded = (
            "; ".join(written(line).text for line in lines) for lines in (self.assumptions, self.conclusions)
        )
        return f"If {assumed}, then {concluded}." if assumed else f"{concluded}."

    def __repr__(self) -> str:
        return f"<Proposition: {self}>"


def _relations(given: Relations) -> tuple[Term, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, Term | str)
    return tuple(dict.fromkeys(map(checked_relation, given if is_list else [given])))


def _takes_arguments(term: Term) -> bool:
    return bool(term.args if term.op == "defined" else term.data.arity)


def _apart(line: Term, taken: set[str]) -> Term:
    """The line, with primes on each letter of a for_all whose name also has a meaning outside it."""
    bound = sorted((index for index in line.free if index.args[0].op == "everything"), key=lambda index: index.data)
    used, renamed = taken | {index.data for index in bound}, {}
    for index in bound:
        if index.data in taken:
            name = next(primed(index.data, used))
            used.add(name)
            renamed[index] = every(name, index.shape)
    return substitute(line, renamed)
