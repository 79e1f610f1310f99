"""An object that was found, as a user sees it."""

from fractions import Fraction
from typing import Any

import numpy as np

from ...checker.language.terms import Term


class Assignment(dict[str, Any]):
    """Exact values, by each letter's name or by the letter itself.

    A number is a `Fraction`, or a sympy number where it has to be irrational. A vector or a matrix is a NumPy array of
    those, and a random letter has a first axis over its equally likely outcomes. The loss is the quadratic that has
    the entries "L(0)", "∇L(0)" and "∇²L".
    """

    def __missing__(self, letter: object) -> Any:
        if isinstance(letter, Term) and letter.op in ("symbol", "size", "index"):
            return self[letter.data.name if letter.op == "symbol" else letter.data]
        raise KeyError(letter)

    def __str__(self) -> str:
        return ", ".join(f"{name} = {_shown(value)}" for name, value in self.items()) or "no letters"


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"[{', '.join(map(_shown, value))}]"
    return str(value).replace("-", "−") if isinstance(value, int | Fraction) else str(value)
