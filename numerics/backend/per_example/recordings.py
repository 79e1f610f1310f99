"""What the passes over some examples recorded, as each weight's factored gradients."""

from dataclasses import dataclass

import torch
from torch import Tensor

from . import joining
from .factors import Factor
from .layer_recorder import Use

SAFE_SQUARES = (1e-20, 1e30)
"""Outside this range, squaring in float32 may have lost terms."""


@dataclass
class Recording:
    examples: int
    values: Tensor
    uses: dict[str, list[Use]]


class ExampleGradients:
    """The gradients of some scalars, for each of some examples."""

    def __init__(self, recordings: list[Recording]) -> None:
        self.recordings = recordings
        self.values = torch.stack([each.values for each in recordings]).sum(0)
        self.examples = sum(each.examples for each in recordings)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.recordings for name in each.uses))

    def factor(self, name: str) -> Factor:
        scalars = len(self.values)
        parts = [
            joining.add([use.factor(_stacked(use.signals, scalars)) for use in each.uses[name]])
            if name in each.uses
            else None
            for each in self.recordings
        ]
        present = next(part for part in parts if part)
        return joining.stack(
            [
                part or joining.zeros_like(present, each.examples)
                for part, each in zip(parts, self.recordings, strict=True)
            ]
        )

    def pop(self, name: str) -> Factor:
        """One weight's factor, whose recordings are freed."""
        factor = self.factor(name)
        for each in self.recordings:
            each.uses.pop(name, None)
        return factor

    def moments(self, name: str) -> tuple[float, Tensor]:
        """Σ‖g_i‖² and Σg_i for one weight."""
        return safe_moments(self.factor(name))


def safe_moments(factor: Factor) -> tuple[float, Tensor]:
    squares, total = factor.moments()
    if total.dtype != torch.float64 and not SAFE_SQUARES[0] < squares < SAFE_SQUARES[1]:
        squares, _ = factor.widened().moments()
    return float(squares), total


def _stacked(signals: dict[int, Tensor], scalars: int) -> Tensor:
    some = next(iter(signals.values()))
    if scalars == 1:
        return some[:, None]
    return torch.stack([signals[index] if index in signals else torch.zeros_like(some) for index in range(scalars)], 1)
