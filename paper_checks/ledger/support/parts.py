"""The parts of one claim's support."""

from collections.abc import Callable
from dataclasses import dataclass, field

from trainability.theory.checker.proofs import Theorem
from trainability.theory.evaluation import Example

from ..results import Evidence


@dataclass(frozen=True)
class Support:
    parts: dict[Theorem, list[Example]]
    measurements: Callable[[], list[Evidence]] = list
    says: dict[Theorem, str] = field(default_factory=dict)
    """Which of the claim's words each theorem states. A claim of several theorems is `proved` only if each has this."""


def single(theorem: Theorem, *examples: Example) -> Support:
    return Support({theorem: list(examples)})
