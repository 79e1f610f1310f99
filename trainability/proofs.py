"""State a bound, and get a checked proof or a counterexample.

>>> x, y = scalars("x y")
>>> print(Proposition(x + y > 0, assuming=[x > 0, y >= 0]))
If x > 0; y ≥ 0, then x + y > 0.
"""

from trainability.theory.checker.language.terms import Term
from trainability.theory.vocabulary import sgd
from trainability.theory.vocabulary.letters import matrices, outcomes, scalars, sizes, vectors
from trainability.theory.vocabulary.operations import (
    below,
    define,
    definite,
    equal,
    expectation,
    for_all,
    gradient,
    identity,
    inverse,
    loss,
    norm,
    smooth,
    sqrt,
    squared_norm,
    substitute,
    trace,
)
from trainability.theory.vocabulary.proposition import Proposition

__all__ = [
    "Proposition",
    "Term",
    "below",
    "define",
    "definite",
    "equal",
    "expectation",
    "for_all",
    "gradient",
    "identity",
    "inverse",
    "loss",
    "matrices",
    "norm",
    "outcomes",
    "scalars",
    "sgd",
    "sizes",
    "smooth",
    "sqrt",
    "squared_norm",
    "substitute",
    "trace",
    "vectors",
]
