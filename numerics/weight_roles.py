"""What part a parameter plays in its layer."""

from typing import Literal, NamedTuple


class WeightRole(NamedTuple):
    """What part a parameter plays in its layer."""

    kind: Literal["matrix", "bias", "gain", "offset", "other"]
    """A layer's matrix or kernel and its bias, or a normalisation's gain and offset. An embedding is `other`."""
    fan_in: int = 0
    """For a matrix and its bias, the inputs to one unit."""
