"""A small ReLU network written out weight by weight, and differentiated by sympy.

The theorems speak of matrices of any size. This is the same network with nothing abstracted, to compare them with.
"""

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import sympy
from numpy.typing import NDArray

Array = NDArray[Any]

LOSSES: dict[str, Callable[[Any, Any], Any]] = {
    "mse": lambda output, label: (output - label) ** 2,
    "logistic": lambda output, label: sympy.log(1 + sympy.exp(-label * output)),
    # It stands in for a loss of which nothing is assumed.
    "any": lambda output, label: (output - label) ** 4 + 3 * output,
}


class UnitStep(sympy.Function):
    @classmethod
    def eval(cls, argument: Any) -> Any:
        return sympy.Integer(bool(argument > 0)) if argument.is_Number else None


class Relu(sympy.Function):
    @classmethod
    def eval(cls, argument: Any) -> Any:
        return max(argument, sympy.S.Zero) if argument.is_Number else None

    def fdiff(self, argindex: int = 1) -> Any:
        return UnitStep(self.args[0])


def flattened(*parts: Any) -> Array:
    return np.concatenate([np.asarray(part, dtype=object).ravel() for part in parts])


class SymbolicNetwork:
    """On the inputs e_1 … e_n. A `point` lists each layer's weights row by row, then the head, then any bias."""

    def __init__(self, n: int, widths: tuple[int, ...], bias: bool) -> None:
        layers = [sympy.symarray(f"W{depth}", shape[::-1]) for depth, shape in enumerate(pairwise((n, *widths)))]
        head, offset = sympy.symarray("v", widths[-1]), sympy.symarray("b", int(bias))
        self._labels = sympy.symarray("y", n)
        self._parameters = flattened(*layers, head, offset)
        self._features = np.eye(n, dtype=object)
        for weights in layers:
            self._features = np.vectorize(Relu, otypes=[object])(self._features @ weights.T)
        self._outputs = self._features @ head + offset.sum()
        self._losses = {name: sum(map(loss, self._outputs, self._labels)) / n for name, loss in LOSSES.items()}
        self._gradients: dict[str, Array] = {}

    def features(self, point: Array) -> Array:
        return self._at(self._features, point)

    def outputs(self, point: Array) -> Array:
        return self._at(self._outputs, point)

    def loss(self, name: str, point: Array, labels: Array) -> Any:
        return self._at(self._losses[name], point, labels).item()

    def gradient(self, name: str, point: Array, labels: Array) -> Array:
        if name not in self._gradients:
            self._gradients[name] = self._derivatives([self._losses[name]])[0]
        return self._at(self._gradients[name], point, labels)

    def output_jacobian(self, point: Array) -> Array:
        """Examples by parameters."""
        return self._at(self._output_slopes, point)

    @cached_property
    def _output_slopes(self) -> Array:
        return self._derivatives(self._outputs)

    def _derivatives(self, expressions: Iterable[Any]) -> Array:
        return np.array([[each.diff(weight) for weight in self._parameters] for each in expressions], dtype=object)

    def _at(self, expressions: Any, point: Array, labels: Array | tuple[()] = ()) -> Array:
        """A point may stop before the head, and the labels may be left out, if the expressions do not need them."""
        given = [
            *zip(self._parameters, flattened(point), strict=False),
            *zip(self._labels, flattened(labels), strict=False),
        ]
        values = {symbol: sympy.Rational(value) for symbol, value in given}

        def value(expression: Any) -> Fraction | float:
            number = expression.xreplace(values)
            return Fraction(number.p, number.q) if number.is_Rational else float(number)

        return np.vectorize(value, otypes=[object])(expressions)


@cache
def symbolic_network(n: int, widths: tuple[int, ...], bias: bool = False) -> SymbolicNetwork:
    return SymbolicNetwork(n, widths, bias)
