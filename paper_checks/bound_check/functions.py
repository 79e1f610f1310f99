"""A bound that is a function of a step's quantities, and the case that records what a bound promised for a step."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from hypothesis.errors import UnsatisfiedAssumption

from trainability.numerics.smooth.steps import Step

_MOMENTA = (0.9, 0.5, 0.99, 0.0)
_IMPLIED: dict[str, dict[str, Any]] = {
    "horizon": {"horizon": (1, 2, 3, 4)},
    "momentum": {"momentum": _MOMENTA},
    "buffer": {"momentum": _MOMENTA, "with_buffer": True},
    "preconditioner": {"preconditioner": "definite"},
}
USUAL_ARGUMENTS = ("strength", "reliability", "smoothness", "lr")
_OTHERS = ("readiness", "batch_size", "relative_lr", "least_readiness", "loss", "gradient", "covariance", "adaptive")
_ARGUMENTS = (*USUAL_ARGUMENTS, *_OTHERS, *_IMPLIED)


@dataclass(frozen=True, eq=False, repr=False)
class BoundCase(Step):
    """A step, and what the bound promised for it: `value`, then `relation`, then `bound`."""

    value: float
    relation: str
    bound: float

    @property
    def slack(self) -> float:
        """Negative where the promise is broken."""
        return slack_of(self.value - self.bound, self.relation)

    @property
    def refutes(self) -> bool:
        return self.slack <= -self.rounding if self.relation in "<>" else self.slack < -self.rounding

    @property
    def relative_slack(self) -> float:
        """How closely the value is known to meet the bound, as a share of the larger. Rounding counts against it."""
        return (abs(self.slack) + self.rounding) / (max(abs(self.value), abs(self.bound)) + self.rounding or 1)

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for JSON."""
        return {**super().to_dict(), "slack": self.slack}

    def __repr__(self) -> str:
        examples, dimension = self.problem.inputs.shape
        batch = f"batch of {self.batch_size}" if self.batch_size else "full batch"
        return (
            f"{self._comparison()} (slack {self.slack:.2g}, rounding {self.rounding:.1g})\n"
            f"  {self.problem.family}, n = {examples}, dimension {dimension}, {batch}\n  {_listed(self._settings())}"
        )

    def _comparison(self) -> str:
        return f"gain {self.gain:.9g} against {'a' if self.relation == '≥' else 'an upper'} bound of {self.bound:.9g}"

    def _settings(self) -> dict[str, Any]:
        """The usual quantities, and those in which the step is not one of plain SGD."""
        several = ("horizon", "least_readiness") if self.horizon > 1 else ()
        names = (*USUAL_ARGUMENTS, *several, "adaptive", "momentum", "buffer", "preconditioner")
        return {name: value for name in names if np.any(value := getattr(self, name)) or name in several}


def slack_of(gap: Any, relation: str) -> Any:
    """By how much a relation holds, from its left side less its right."""
    return -abs(gap) if relation == "=" else gap if relation in "≥>" else -gap


def varying(quantities: Iterable[str]) -> dict[str, Any]:
    """The options of `sgd_steps` under which these quantities vary."""
    return {option: value for name in quantities for option, value in _IMPLIED.get(name, {}).items()}


def arguments_of(bound: Callable[..., Any], name: str) -> list[str]:
    """The quantities that the bound names. `**kwargs` stands for the usual four."""
    signature = inspect.signature(bound)
    takes_all = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    arguments = [each for each in _ARGUMENTS if each in signature.parameters or (takes_all and each in USUAL_ARGUMENTS)]
    try:
        signature.bind(**dict.fromkeys(arguments))
    except TypeError as error:
        raise TypeError(f"{name} can take only {', '.join(_ARGUMENTS)}, by keyword: {error}") from None
    return arguments


class FunctionBound:
    def __init__(self, function: Callable[..., Any], name: str, upper: bool, **options: Any) -> None:
        self.function, self.name, self.upper = function, name, upper
        self.arguments = arguments_of(function, name)
        self.options = varying(self.arguments) | options

    def case(self, step: Step) -> BoundCase | None:
        """None where the bound claims nothing."""
        given = {name: _quantity(step, name) for name in self.arguments}
        try:
            value = self.function(**given)
        except UnsatisfiedAssumption:
            return None
        except (Exception, SystemExit) as error:
            raise self._complaint(f"raised {type(error).__name__} ({error})", given) from error
        number = value.item() if getattr(value, "ndim", None) == 0 else value
        if number is None:
            return None
        if isinstance(number, bool) or not isinstance(number, Real) or math.isnan(number):
            raise self._complaint(f"returned {number!r}, which is not a real number,", given)
        case = BoundCase(**vars(step), value=step.gain, bound=float(number), relation="≤" if self.upper else "≥")
        return None if case.slack == math.inf else case

    def nothing_checked(self, cases: int) -> str:
        return f"{self.name} made no claim in any of {cases:,} cases, so nothing was checked"

    def _complaint(self, event: str, given: Mapping[str, Any]) -> ValueError:
        return ValueError(f"{self.name} {event} at {_listed(given)}; return None where the bound claims nothing")


def _quantity(step: Step, name: str) -> Any:
    """A copy, which the bound may change. Where the step has no buffer or preconditioner, those are 0 and I."""
    value = getattr(step, name)
    if value is None and name != "batch_size":
        return (np.zeros if name == "buffer" else np.eye)(step.problem.parameters.size)
    return copy(value)


def _listed(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={np.asarray(value).tolist()!r}" for name, value in values.items())
