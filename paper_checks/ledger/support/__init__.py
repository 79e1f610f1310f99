"""What stands behind each claim: its theorems, the objects that each is evaluated on, and any measurements in torch."""

from . import bounds, networks
from .parts import Support

__all__ = ["SUPPORT", "Support"]

SUPPORT = {**networks.SUPPORT, **bounds.SUPPORT}
