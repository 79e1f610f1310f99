"""A network's strength, reliability and optimization readiness under mse, from its own gradients."""

from dataclasses import dataclass
from functools import cache

from ...checker.facts import batch, draw, drawn
from ...checker.notation import Gradient, expectation, gradient, i, m, total
from ...checker.terms import Definition
from .definitions import NetworkFormula, example_loss, objective, squared_length, y


@dataclass(frozen=True, eq=False)
class ReadinessFormulas:
    """Each takes the network's parameters, then the labels."""

    example_gradients: tuple[Gradient, ...]
    """One for each parameter. They take the example last."""
    second_moment: Definition
    strength: Definition
    reliability: Definition
    readiness: Definition


@cache
def readiness_of(network: NetworkFormula) -> ReadinessFormulas:
    at, mse = (*network.parameters, y), objective(network, "mse")
    own_loss = Definition("ℓ", (*at, i), example_loss(network, "mse"), "the mse of example i alone", any_size=True)
    own_gradients = tuple(gradient(own_loss, each) for each in network.parameters)
    estimate = (total(drawn[draw, i] * slope(*at, i), draw, i) / m for slope in own_gradients)
    signal = squared_length(slope(*at) for slope in mse.gradients)
    moment = Definition(
        "V", at, expectation(squared_length(estimate), batch), "E‖ĝ‖², for the gradient ĝ of a batch of m examples"
    )
    strength = Definition(
        "S", at, signal / mse.loss(*at), "the strength, which at full batch is the readiness too", any_size=True
    )
    reliability = Definition("R", at, signal / moment(*at), "the reliability")
    readiness = Definition("OR", at, strength(*at) * reliability(*at), "the optimization readiness")
    return ReadinessFormulas(own_gradients, moment, strength, reliability, readiness)
