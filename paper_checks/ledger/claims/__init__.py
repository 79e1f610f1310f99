"""The ledger: each claim in words, by topic. Its theorems and examples load only when it is checked."""

from . import bounds, networks
from .claim import Claim

__all__ = ["CLAIMS", "Claim"]

CLAIMS = {claim.id: claim for claim in [*networks.CLAIMS, *bounds.CLAIMS]}
