"""What a remedy needs of the engine's training: rules within each step, records of the units, and pauses."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .layout import Singles
from .network import Layers

RECORDED = VALUE, CONTRIBUTION = range(2)
"""For each hidden unit: its value h in a step, and |h| times the mean size of its outgoing weights after the step."""


class Constraints(NamedTuple):
    """In each step a weight's gradient gains pull × (weight − target), and it ends within ± bound."""

    pulls: list[Singles]
    """For each layer, a number for each row."""
    bounds: list[Singles]
    targets: Layers


class Supervisor(Protocol):
    def plan(self, most: int) -> tuple[int, bool]:
        """How many steps to take before the next pause, and whether to record them."""

    def pause(self, steps: int, record: Singles | None) -> None:
        """`record` is (networks, steps, RECORDED, the hidden units of all layers). The networks may be changed here."""


def stretches(steps: int, supervisor: Supervisor | None) -> Iterator[tuple[int, int, bool]]:
    """The start and the end of each run of steps between two pauses, and whether it is recorded."""
    start = 0
    while start < steps:
        count, recorded = supervisor.plan(steps - start) if supervisor else (steps, False)
        yield start, start + count, recorded
        start += count


def new_record(steps: int, *shape: int) -> Singles:
    return np.zeros((steps, len(RECORDED), *shape), np.float32)
