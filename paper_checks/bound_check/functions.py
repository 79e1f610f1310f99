"""A bound that is a function of a step's quantities."""

import inspect
import math
from collections.abc import Callable
from copy import copy
from numbers import Real
from typing import Any

import numpy as np
from hypothesis.errors import UnsatisfiedAssumption

from trainability.numerics.smooth.steps import Step, plain

from .cases import VARIED, BoundCase, BoundTest, listed, varying

USUAL_ARGUMENTS = ("strength", "reliability", "smoothness", "lr")
_OTHERS = ("readiness", "batch_size", "relative_lr", "least_readiness", "loss", "gradient", "covariance", "adaptive")
_ARGUMENTS = (*USUAL_ARGUMENTS, *_OTHERS, *VARIED)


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


def function_test(function: Callable[..., Any], name: str, upper: bool, **options: Any) -> BoundTest:
    arguments, relation = arguments_of(function, name), "≤" if upper else "≥"

    def case(step: Step) -> BoundCase | str:
        letters = plain(given := {each: _quantity(step, each) for each in arguments})
        try:
            promised = np.asarray(function(**given)).tolist()
            if promised in (None, math.inf if upper else -math.inf):
                return "a number from the bound"
            if isinstance(promised, bool) or not isinstance(promised, Real) or math.isnan(promised):
                raise TypeError(f"it returned {promised!r}, which is not a real number")
        except UnsatisfiedAssumption:
            return "what the bound assumes"
        except (Exception, SystemExit) as error:
            raise ValueError(
                f"{name} failed at {listed(letters)}, with {error!r}; return None where the bound claims nothing"
            ) from error
        sides: Any = {"value": step.gain, "relation": relation, "bound": float(promised)}
        return BoundCase(**vars(step), **sides, conclusion=f"gain {relation} bound", letters=letters)

    return BoundTest(name, varying(arguments) | options, case)


def _quantity(step: Step, name: str) -> Any:
    """A copy, which the bound may change. Where the step has no buffer or preconditioner, those are 0 and I."""
    value = getattr(step, name)
    if value is None and name != "batch_size":
        return (np.zeros if name == "buffer" else np.eye)(step.problem.parameters.size)
    return copy(value)
