"""A bound that is a function of a step's quantities."""

import inspect
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from hypothesis.errors import UnsatisfiedAssumption

from trainability.numerics.smooth.steps import Step

from .results import USUAL_ARGUMENTS, BoundCase, listed

_IMPLIED: dict[str, dict[str, Any]] = {
    "horizon": {"horizon": (1, 2, 3, 4)},
    "momentum": {"momentum": (0.9, 0.5, 0.99, 0.0)},
    "buffer": {"momentum": (0.9, 0.5, 0.99, 0.0), "with_buffer": True},
    "preconditioner": {"preconditioner": "definite"},
}
"""A bound that names one of these is tried on steps in which it varies."""
_ARGUMENTS = (
    *USUAL_ARGUMENTS,
    *("readiness", "batch_size", "relative_lr", "least_readiness", "loss", "gradient", "covariance", "adaptive"),
    *_IMPLIED,
)


def varying(argument: str) -> dict[str, Any]:
    """The options of `sgd_steps` under which this quantity varies."""
    return _IMPLIED.get(argument, {})


class FunctionBound:
    def __init__(self, function: Callable[..., Any], name: str, upper: bool, adaptive: bool = False) -> None:
        self.function, self.name, self.relation = function, name, "≤" if upper else "≥"
        self.arguments = _arguments_of(function, name)
        self.options = {key: value for each in self.arguments for key, value in varying(each).items()}
        self.options["adaptive"] = adaptive

    def case(self, step: Step) -> BoundCase | None:
        """None where the bound claims nothing."""
        try:
            value = self.function(**{name: _lent(step, name) for name in self.arguments})
        except UnsatisfiedAssumption:
            return None
        except (Exception, SystemExit) as error:
            raise ValueError(self._complaint(f"raised {type(error).__name__} ({error})", step)) from error
        if value is None:
            return None
        number = value.item() if hasattr(value, "item") and np.ndim(value) == 0 else value
        if isinstance(number, bool) or not isinstance(number, Real) or math.isnan(number):
            raise ValueError(self._complaint(f"returned {number!r}, which is not a real number,", step))
        if number == (-math.inf if self.relation == "≥" else math.inf):
            return None
        return BoundCase(**vars(step), bound=float(number), relation=self.relation)

    def nothing_checked(self, cases: int) -> str:
        return f"{self.name} made no claim in any of {cases:,} cases, so nothing was checked"

    def _complaint(self, event: str, step: Step) -> str:
        call = listed({name: getattr(step, name) for name in self.arguments})
        return f"{self.name} {event} at {call}; return None where the bound claims nothing"


def _lent(step: Step, name: str) -> Any:
    """A copy of the quantity. Where the step has no buffer or preconditioner, those are 0 and I."""
    value, size = getattr(step, name), step.problem.parameters.size
    if value is None and name != "batch_size":
        return np.zeros(size) if name == "buffer" else np.eye(size)
    return value.copy() if isinstance(value, np.ndarray) else value


def _arguments_of(bound: Callable[..., Any], name: str) -> list[str]:
    """The quantities that the bound names. `**kwargs` stands for the usual four."""
    signature = inspect.signature(bound)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    arguments = [each for each in _ARGUMENTS if each in signature.parameters or (takes_all and each in USUAL_ARGUMENTS)]
    try:
        signature.bind(**dict.fromkeys(arguments))
    except TypeError as error:
        raise TypeError(f"{name} can take only {', '.join(_ARGUMENTS)}, by keyword: {error}") from None
    return arguments
