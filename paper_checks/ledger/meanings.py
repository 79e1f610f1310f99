"""What the theorems' fixed symbols and definitions come to on real objects. The ranks are the product's own."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from trainability.constructions.symbolic_network import LOSSES, Array, SymbolicNetwork, flattened, symbolic_network
from trainability.numerics import quantities as spectra
from trainability.theory.checker import facts as blocks
from trainability.theory.checker import notation
from trainability.theory.evaluation import Values
from trainability.theory.theorems.networks import ranks
from trainability.theory.theorems.networks.definitions import (
    BIASED,
    SHALLOW,
    NetworkFormula,
    any_loss,
    features,
    kernel,
    objective,
)


def _floats(matrix: Array) -> Array:
    return matrix.astype(np.float64)


def _identity(size: Fraction) -> Array:
    return np.eye(int(size), dtype=object)


def _singular(matrix: Array, position: int) -> float:
    values = spectra.singular_values(_floats(matrix))
    return float(values[position]) if position < len(values) else 0.0


def _leading(matrix: Array, count: Fraction) -> float:
    held = np.cumsum([0, *spectra.singular_values(_floats(matrix)) ** 2])
    return float(np.interp(float(count), np.arange(len(held)), held))


FUNCTIONS: Values = {
    notation.exp: math.exp,
    # The entropy takes 0·log 0, which is 0 whatever log 0 is.
    notation.log: lambda x: math.log(x) if x > 0 else 0,
    notation.power: lambda base, exponent: base**exponent,
    notation.ceiling: math.ceil,
    notation.step: lambda x: int(x > 0),
    notation.relu: lambda x: max(x, 0),
    notation.root: lambda x: math.sqrt(max(x, 0)),
    notation.sigmoid: lambda x: 1 / (1 + math.exp(-x)) if x else Fraction(1, 2),
    notation.softplus: lambda x: math.log1p(math.exp(x)),
    notation.singular: _singular,
    notation.leading: _leading,
    notation.rank: lambda matrix: np.linalg.matrix_rank(_floats(matrix)),
    notation.energy_rank: lambda matrix: spectra.energy_rank(_floats(matrix)),
    blocks.TOP: lambda rows, columns: _identity(rows)[:, : int(columns)],
    blocks.BOTTOM: lambda rows, columns: _identity(rows)[:, -int(columns) :],
    blocks.COPIES: lambda rows, columns: np.tile(_identity(rows), int(columns // rows)),
    ranks.effective_rank: lambda matrix: spectra.effective_rank(_floats(matrix)),
}


def _written_out(network: NetworkFormula, weights: Array) -> SymbolicNetwork:
    width, n = weights.shape
    return symbolic_network(n, (width,), network is BIASED)


def _loss(network: NetworkFormula, name: str, *arguments: Any) -> Any:
    *parameters, labels = arguments
    return _written_out(network, parameters[0]).loss(name, flattened(*parameters), labels)


def gradient_part(network: NetworkFormula, name: str, part: int, *arguments: Any) -> Array:
    """sympy's gradient in one parameter of a shallow network, at these parameters and labels."""
    *parameters, labels = arguments
    whole = _written_out(network, parameters[0]).gradient(name, flattened(*parameters), labels)
    ends = np.cumsum([np.size(each) for each in parameters])
    return np.split(whole, ends)[part].reshape(np.shape(parameters[part]))


def _kernel(network: NetworkFormula, *parameters: Any) -> Array:
    jacobian = _written_out(network, parameters[0]).output_jacobian(flattened(*parameters))
    return jacobian @ jacobian.T


def _measurements() -> Values:
    measured: dict[Any, Callable[..., Any]] = {
        features: lambda weights: _written_out(SHALLOW, weights).features(weights),
        any_loss: LOSSES["any"],
        any_loss.derivative: lambda output, label: 4 * (output - label) ** 3 + 3,
    }
    for network in SHALLOW, BIASED:
        measured[kernel(network)] = partial(_kernel, network)
        for name in LOSSES:
            measured[objective(network, name).loss] = partial(_loss, network, name)
            for part, gradient in enumerate(objective(network, name).gradients):
                measured[gradient] = partial(gradient_part, network, name, part)
    return measured


NETWORK: Values = {**FUNCTIONS, **_measurements()}
"""With these, each loss, gradient and eNTK in a line is compared with the network that sympy differentiates."""
