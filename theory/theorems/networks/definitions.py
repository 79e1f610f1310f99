"""The networks and losses that the theorems speak of, and the quantities defined from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, reduce
from operator import add

from ...checker.notation import (
    Gradient,
    d,
    equal,
    eta,
    gradient,
    i,
    i2,
    j,
    k,
    matrix,
    n,
    ones,
    p,
    relu,
    scalars,
    softplus,
    squared_norm,
    step,
    table,
    total,
    trace,
    x,
    zero_like,
)
from ...checker.terms import NO_AXIS, Definition, Symbol, Term, substitute

W, v, y, F, theta = matrix("W", d, n), matrix("v", d), matrix("y", n), matrix("Ψ", n, d), matrix("θ", p)
(b,) = scalars("b")

features = Definition(
    "Φ",
    (W,),
    table(relu(W[j, i]), i, j),
    "the representation, whose row i is relu(W e_i), for the input e_i",
    any_size=True,
)
any_features = Symbol("Φ", 1, (n, d), derivative=Symbol("∂Φ", 2, (n, d)))
any_loss = Symbol("ℓ", 2, derivative=Symbol("ℓ′", 2))
realising = Definition(
    "realise",
    (F,),
    table(step(F[i, j]) * F[i, j] - (1 - step(F[i, j])), j, i),
    "Ψᵀ, with −1 wherever Ψ is not positive",
    any_size=True,
)


@dataclass(frozen=True, eq=False)
class NetworkFormula:
    name: str
    hidden: Term
    head: tuple[Term, ...]
    features: Definition | Symbol
    outputs: Term

    @property
    def parameters(self) -> tuple[Term, ...]:
        return (self.hidden, *self.head)

    def at_zero_head(self, hidden: Term) -> tuple[Term, ...]:
        return (hidden, *map(zero_like, self.head))


SHALLOW = NetworkFormula("one ReLU layer", W, (v,), features, features(W) @ v)
BIASED = NetworkFormula("one ReLU layer and an output bias", W, (v, b), features, features(W) @ v + b * ones(n))
DEEP = NetworkFormula("any differentiable hidden layers", theta, (v,), any_features, any_features(theta) @ v)


@cache
def output(network: NetworkFormula) -> Definition:
    return Definition("f", (*network.parameters, i), network.outputs[i], "the output on example i", any_size=True)


def example_loss(network: NetworkFormula, loss: str) -> Term:
    predicted, label = output(network)(*network.parameters, i), y[i]
    by_name = {"mse": (predicted - label) ** 2, "logistic": softplus(-(label * predicted))}
    return (by_name | {"any": any_loss(predicted, label)})[loss]


@dataclass(frozen=True, eq=False)
class NetworkLoss:
    """A network under a loss. The loss and its gradients take the network's parameters, then the labels."""

    network: NetworkFormula
    loss: Definition
    gradients: tuple[Gradient, ...]


@cache
def objective(network: NetworkFormula, loss: str) -> NetworkLoss:
    """`loss` is "mse", "logistic", or "any" for an arbitrary differentiable ℓ(output, label)."""
    mean = total(example_loss(network, loss), i) / n
    defined = Definition(
        "L" if loss == "any" else f"L_{loss}", (*network.parameters, y), mean, "the mean loss", any_size=True
    )
    return NetworkLoss(network, defined, tuple(gradient(defined, each) for each in network.parameters))


@cache
def kernel(network: NetworkFormula) -> Definition:
    slopes = [gradient(output(network), each) for each in network.parameters]
    first, *rest = (_inner(slope(*network.parameters, i), slope(*network.parameters, i2)) for slope in slopes)
    return Definition("K", network.parameters, table(sum(rest, first), i, i2), "the eNTK")


def _inner(left: Term, right: Term) -> Term:
    if left.shape[1] is not NO_AXIS:
        return trace(left.T @ right)
    return left * right if left.shape[0] is NO_AXIS else left.T @ right


def squared_length(parts: Iterable[Term]) -> Term:
    """Of a vector that comes in parts, as a gradient does."""
    return reduce(add, map(squared_norm, parts))


def sequence(parameter: Term) -> Symbol:
    """The parameter's value after each number of steps."""
    return Symbol(parameter.data.name, 1, parameter.shape)


def iterate(network: NetworkFormula, steps: Term | int) -> tuple[Term, ...]:
    return tuple(sequence(each)(steps) for each in network.parameters)


def descent(objective: NetworkLoss) -> tuple[Term, ...]:
    """Each parameter takes full-batch steps of size η."""
    now, after = iterate(objective.network, k), iterate(objective.network, k + 1)
    moves = zip(after, now, objective.gradients, strict=True)
    return tuple(equal(new, old - eta * slope(*now, y)) for new, old, slope in moves)


def descent_from_zero_head(objective: NetworkLoss) -> tuple[Term, ...]:
    return (*(equal(head, 0) for head in iterate(objective.network, 0)[1:]), *descent(objective))


@cache
def gain(objective: NetworkLoss) -> Term:
    before, after = (objective.loss(*iterate(objective.network, steps), y) for steps in (0, k))
    return Definition("G", (k,), (before - after) / before, "the k-step gain")(k)


@dataclass(frozen=True, eq=False)
class LogisticRun:
    """Logistic descent from the hidden weights at which mse descent starts. Its weights and gain bear a prime."""

    primed: dict[Term, Term]
    same_start: Term
    descent: tuple[Term, ...]
    initial_loss: Term
    gain: Term


def primed_sequence(parameter: Term) -> Symbol:
    return Symbol(f"{parameter.data.name}′", 1, parameter.shape)


def logistic_beside_mse(network: NetworkFormula) -> LogisticRun:
    """So that one statement can speak of both losses."""
    logistic, start = objective(network, "logistic"), [primed_sequence(each)(0) for each in network.parameters]
    primed = {sequence(each)(x): primed_sequence(each)(x) for each in network.parameters}
    return LogisticRun(
        primed,
        equal(start[0], iterate(network, 0)[0]),
        tuple(substitute(line, primed) for line in descent_from_zero_head(logistic)),
        logistic.loss(*start, y),
        Definition("G′", (k,), substitute(gain(logistic).body, primed), "the gain under the logistic loss")(k),
    )


@cache
def first_gain(loss: str) -> tuple[Definition, Definition, Definition]:
    """W, v and the gain after one full-batch step from a zero head, each a function of W, η and y."""
    shallow = objective(SHALLOW, loss)
    start = SHALLOW.at_zero_head(W)
    new_w, new_v = (
        Definition(
            f"{name}⁺_{loss}", (W, eta, y), old - eta * slope(*start, y), f"{name} after one step", any_size=True
        )
        for name, old, slope in zip("Wv", start, shallow.gradients, strict=True)
    )
    before, after = shallow.loss(*start, y), shallow.loss(new_w(W, eta, y), new_v(W, eta, y), y)
    return (
        new_w,
        new_v,
        Definition(f"G₁_{loss}", (W, eta, y), (before - after) / before, "the one-step gain", any_size=True),
    )
