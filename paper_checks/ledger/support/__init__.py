"""What stands behind each claim: its theorems, the objects that each is evaluated on, and any measurements in torch."""

from trainability.paper_checks.ledger.support import bounds, networks
from trainability.paper_checks.ledger.support.parts import Support

__all__ = ["SUPPORT", "Support"]

SUPPORT = {**networks.SUPPORT, **bounds.SUPPORT}
