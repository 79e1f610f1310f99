"""What `trainability verify` prints for a person."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from textwrap import fill
from typing import TYPE_CHECKING

import typer

from trainability.paper_checks.ledger.results import GRADES, VERDICTS, ClaimResult
from trainability.theory.checker.writeup import HOW_TO_READ, Line, WrittenStatement

if TYPE_CHECKING:
    from trainability.paper_checks.study.tables import Table

_MOST_PROOFS = 2
"""A claim of more theorems is easier to take in from their statements alone."""


def print_ledger(claims: Sequence[ClaimResult], small_run: "Table") -> None:
    """A row for each claim, what there is to add of any, and then the small experiment."""
    header = ("claim", "origin", "grade", "result", "Coq" * any(claim.in_coq for claim in claims), "meaning")
    _print_table(header, ((c.id, c.origin, c.grade, VERDICTS[c.holds], str(c.in_coq or ""), c.meaning) for c in claims))
    _print(f"{claim.id}: {each.description}" for claim in claims for each in claim.evidence if not each.holds)
    _print({f"Narrower: {sentence}": None for claim in claims if claim.in_coq for sentence in claim.in_coq.narrower})
    held = f"{sum(claim.holds is True for claim in claims)} of {len(claims)} claims hold."
    _print([f"{held} `trainability verify CLAIM` explains one of them.", "", *small_run.notes, "", small_run.title])
    _print_table(small_run.header, small_run.rows)


def print_claim(claim: ClaimResult, *, with_lemmas: bool) -> None:
    """The claim's idea, statement, theorems and evidence."""
    verdict = f"{claim.id}: {VERDICTS[claim.holds]}; grade {claim.grade} ({GRADES[claim.grade]})"
    _print([verdict, f"Origin: {claim.origin}" + (f" ({claim.credit})" if claim.credit != claim.origin else "")])
    if claim.idea:
        _print(["", "IDEA", claim.idea])
    _print(["", "STATEMENT", claim.statement])
    if claim.theorems:
        _print(_mathematics(claim, with_lemmas))
    evidence = (f"  {VERDICTS[each.holds]}: {each.description}" for each in claim.evidence)
    _print(["", "EVIDENCE", *evidence, "", verdict, ""])


def _mathematics(claim: ClaimResult, with_lemmas: bool) -> Iterator[str]:
    yield from ("", HOW_TO_READ)
    with_proofs = with_lemmas or len(claim.theorems) <= _MOST_PROOFS
    for kind, statements in ("THEOREM", claim.theorems), ("LEMMA", claim.lemmas if with_lemmas else ()):
        for number, statement in enumerate(statements, start=1):
            yield from _stated(f"{kind} {number}.", statement)
            if with_proofs:
                yield from _proof(statement)
    yield from ("", "FACTS THAT OUR CHECKER TAKES WITHOUT PROOF" + ("" if claim.facts else ": none"))
    yield from (f"  {fact.name}. {fact.description}" for fact in claim.facts)
    if with_lemmas:
        yield from (line for fact in claim.facts for form in fact.statements for line in _stated("FACT:", form))
    else:
        yield from ("", f"LEMMAS: {len(claim.lemmas)}. `--lemmas` prints every proof, lemma and fact in full.")


def _stated(label: str, statement: WrittenStatement) -> Iterator[str]:
    yield from ("", f"{label} {statement.title}")
    if statement.says:
        yield f"  Its part of the claim: {statement.says}"
    yield f"  Letters: {'; '.join(statement.letters)}."
    yield from _definitions(statement, in_statement=True)
    if statement.assumptions:
        yield from ("  Assume", *map(_numbered, statement.assumptions))
    yield from ("  Then", *(f"         {conclusion}" for conclusion in statement.conclusions))


def _proof(statement: WrittenStatement) -> Iterator[str]:
    yield from ("  Proof", *_definitions(statement, in_statement=False))
    for line in statement.steps:
        yield from (_numbered(line), " " * (13 + 4 * line.depth) + line.explained(str, str))
    yield f"  The statement is {', '.join(f'#{number}' for number in statement.concluded_in)}. ∎"


def _definitions(statement: WrittenStatement, *, in_statement: bool) -> Iterator[str]:
    for each in statement.definitions:
        if each.in_statement == in_statement:
            yield f"    where {each.formula}" + (each.meaning and f": {each.meaning}")


def _numbered(line: Line) -> str:
    return f"#{line.number}".rjust(7 + 4 * line.depth) + f"  {line.formula}"


def _print(lines: Iterable[str]) -> None:
    """Wrap each line to the terminal. One that is indented or numbered hangs, so that its start stands out."""
    width = min(max(shutil.get_terminal_size((120, 0)).columns, 60), 120)
    for line in lines:
        indent = len(line) - len(re.sub(r"^ +(#\d+ +)?", "", line))
        hanging = " " * (indent and indent + 2)
        typer.echo(fill(line, width, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False))


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    typer.echo("".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines))
