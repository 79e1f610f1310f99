"""One entry of the ledger."""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Claim:
    id: str
    origin: str
    credit: str
    statement: str
    _: KW_ONLY
    meaning: str
    """A few words, for the table of all claims."""
    idea: str
    """Why it is true, in a few sentences. A reader sees this first."""
    measured_only: bool = False
    """Part of the statement has no theorem, so the claim is `tested` at best."""
