"""The networks and losses that the theorems speak of, and the quantities that are defined from them."""

from collections.abc import Iterable, Sequence
from functools import cache, partial, reduce
from operator import add

from ..checker.facts import batch, draw, drawn
from ..checker.notation import equal, expectation, matrix, ones, scalars, squared_norm, table, total, trace, zero_like
from ..checker.symbols import Gradient, d, eta, gradient, i, i2, j, k, m, n, p, relu, softplus, x
from ..checker.terms import NO_AXIS, Definition, Operand, Symbol, Term, substitute
from .scalars import relu_preimage

W, v, y, F, theta = matrix("W", d, n), matrix("v", d), matrix("y", n), matrix("Ψ", n, d), matrix("θ", p)
(b,) = scalars("b")
UNIT_LABELS = equal(y[i] ** 2, 1)
at_any_size = partial(Definition, any_size=True)
"""A definition whose sizes, such as the n of a mean, are those of its arguments."""

features = at_any_size(
    "Φ", (W,), table(relu(W[j, i]), i, j), "the representation, whose row i is relu(W e_i), for the input e_i"
)
realising = at_any_size(
    "realise", (F,), table(substitute(relu_preimage, {x: F[i, j]}), j, i), "Ψᵀ, with −1 wherever Ψ is not positive"
)
inputs, weights = matrix("X", n, p), matrix("U", d, p)
input_features = Definition("Φ_X", (weights,), features(weights @ inputs.T), "the representation of the rows of X")
any_features = Symbol("Φ", 1, (n, d), derivative=Symbol("∂Φ", 2, (n, d)))
any_slope = Symbol("ℓ′", 2)
any_loss = Symbol("ℓ", 2, derivative=any_slope)


class Network:
    """The outputs Φv of some features Φ of the hidden weights, with or without an output bias."""

    def __init__(self, name: str, features: Definition | Symbol, hidden: Term, *bias: Term) -> None:
        self.name, self.features, self.parameters = name, features, (hidden, v, *bias)
        outputs = features(hidden) @ v + b * ones(n) if bias else features(hidden) @ v
        self.output = at_any_size("f", (*self.parameters, i), outputs[i], "the output on example i")
        self.sequences = [Symbol(each.name, 1, each.shape) for each in self.parameters]
        """Each parameter as a function of the number of steps."""

    def at_zero_head(self, hidden: Term) -> tuple[Term, ...]:
        return (hidden, *map(zero_like, self.parameters[1:]))

    def after(self, steps: Operand) -> list[Term]:
        return [each(steps) for each in self.sequences]


SHALLOW = Network("one ReLU layer on one-hot inputs", features, W)
BIASED = Network("one ReLU layer on one-hot inputs, and an output bias", features, W, b)
ON_INPUTS = Network("one ReLU layer on any inputs", input_features, weights)
BIASED_ON_INPUTS = Network("one ReLU layer on any inputs, and an output bias", input_features, weights, b)
DEEP = Network("any differentiable hidden layers", any_features, theta)


def _example_loss(network: Network, name: str) -> Term:
    output, label = network.output(*network.parameters, i), y[i]
    return {"mse": (output - label) ** 2, "logistic": softplus(-(label * output)), "any": any_loss(output, label)}[name]


@cache
def mean_loss(network: Network, name: str) -> Definition:
    """A function of the parameters and the labels. `name` is "mse", "logistic", or "any" for any ℓ(output, label)."""
    mean = total(_example_loss(network, name), i) / n
    return at_any_size("L" if name == "any" else f"L_{name}", (*network.parameters, y), mean, "the mean loss")


@cache
def gradients(network: Network, function: Definition) -> list[Gradient]:
    """The function's gradient in each of the network's parameters."""
    return [gradient(function, each) for each in network.parameters]


def loss_gradients(network: Network, name: str, at: Sequence[Term]) -> list[Term]:
    """The mean loss's gradient in each parameter, at these values of the parameters."""
    return [each(*at, y) for each in gradients(network, mean_loss(network, name))]


@cache
def kernel(network: Network) -> Definition:
    """The eNTK, whose entry i, i′ is the inner product of the gradients of the outputs on examples i and i′."""
    at = network.parameters
    products = (_inner(slope(*at, i), slope(*at, i2)) for slope in gradients(network, network.output))
    return Definition("K", at, table(reduce(add, products), i, i2), "the eNTK")


def _inner(left: Term, right: Term) -> Term:
    if left.shape[1] is not NO_AXIS:
        return trace(left.T @ right)
    return left * right if left.shape[0] is NO_AXIS else left.T @ right


def squared_length(parts: Iterable[Term]) -> Term:
    """The squared norm of a vector that comes in parts, as a gradient does."""
    return reduce(add, map(squared_norm, parts))


def stepped(network: Network, loss: str, at: Sequence[Term]) -> list[Term]:
    """The parameters after a full-batch step of size η from these."""
    return [old - eta * slope for old, slope in zip(at, loss_gradients(network, loss, at), strict=True)]


def descent(network: Network, loss: str) -> list[Term]:
    """The assumptions that each parameter takes full-batch steps."""
    return list(map(equal, network.after(k + 1), stepped(network, loss, network.after(k))))


def descent_from_zero_head(network: Network, loss: str) -> list[Term]:
    return [*(equal(head, 0) for head in network.after(0)[1:]), *descent(network, loss)]


@cache
def k_step_gain(network: Network, loss: str) -> Definition:
    before, after = (mean_loss(network, loss)(*network.after(steps), y) for steps in (0, k))
    return Definition("G", (k,), (before - after) / before, "the k-step gain")


def first_gain(loss: str) -> Definition:
    """The gain of one full-batch step from a zero head, as a function of W, η and y."""
    start = SHALLOW.at_zero_head(W)
    before, after = (mean_loss(SHALLOW, loss)(*each, y) for each in (start, stepped(SHALLOW, loss, start)))
    return at_any_size(f"G₁_{loss}", (W, eta, y), (before - after) / before, "the one-step gain")


class ReadinessFormulas:
    """A network's readiness under mse, from its own gradients. Each takes the parameters, then the labels."""

    def __init__(self, network: Network) -> None:
        at = (*network.parameters, y)
        own = at_any_size("ℓ", (*at, i), _example_loss(network, "mse"), "the mse of example i alone")
        self.example_gradients = gradients(network, own)
        estimate = (total(drawn[draw, i] * slope(*at, i), draw, i) / m for slope in self.example_gradients)
        signal = squared_length(loss_gradients(network, "mse", network.parameters))
        self.second_moment = Definition(
            "V", at, expectation(squared_length(estimate), batch), "E‖ĝ‖², for the gradient ĝ of a batch of m examples"
        )
        self.strength = at_any_size(
            "S", at, signal / mean_loss(network, "mse")(*at), "the strength, which at full batch is the readiness too"
        )
        self.reliability = Definition("R", at, signal / self.second_moment(*at), "the reliability")
        self.readiness = Definition("OR", at, self.strength(*at) * self.reliability(*at), "the optimization readiness")
