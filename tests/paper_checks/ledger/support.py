"""The ledger's claims taken apart, and put together with other theorems."""

from dataclasses import replace
from functools import cache

from trainability.paper_checks.ledger.claims import CLAIMS, Part
from trainability.paper_checks.ledger.verify import judge


@cache
def parts_of(claim):
    return [each for each in CLAIMS[claim].support() if isinstance(each, Part)]


def judged_with(claim, *parts):
    return judge(replace(CLAIMS[claim], support=lambda: parts))


def stating(theorem, **fields):
    return replace(theorem, statement=replace(theorem.statement, **fields))
