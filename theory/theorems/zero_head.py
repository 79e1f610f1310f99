"""A network whose head is zero: its gradient, its eNTK, when descent cannot move it, and what its first step gains."""

from ..checker import facts
from ..checker.notation import equal, number, ones, squared_norm, table, total
from ..checker.symbols import eta, i, j, k, log, n, relu, x, z
from ..checker.terms import Term
from ..proving import apply, assume, conclude, finish, have, induction, theorem, use
from . import networks
from .networks import SHALLOW, UNIT_LABELS, F, Network, W, features, kernel, mean_loss, realising, v, y
from .scalars import relu_is_onto

_SLOPES = {"mse": number(2), "logistic": number(1, 2)}
"""ℓ′(0, y) is minus this times y."""


def _pulls(network: Network, hidden: Term) -> list[Term]:
    """Φᵀy, and with a bias also Σy. The gradient of each part of the head is proportional to its own."""
    return [network.features(hidden).T @ y, ones(n).T @ y][: len(network.parameters) - 1]


@theorem("The gradient at a zero head, for any loss ℓ with derivative ℓ′, with {network.name}")
def gradient_for_any_loss(network: Network) -> None:
    hidden = network.parameters[0]
    for_hidden, for_v, *_ = networks.loss_gradients(network, "any", network.at_zero_head(hidden))
    conclude(equal(for_hidden, 0), equal(for_v, network.features(hidden).T @ table(networks.any_slope(0, y[i]), i) / n))


@theorem("The {loss} gradient at a zero head, with {network.name}")
def gradient_at_zero_head(network: Network, loss: str) -> None:
    hidden = network.parameters[0]
    for_hidden, *for_head = networks.loss_gradients(network, loss, network.at_zero_head(hidden))
    conclude(
        equal(for_hidden, 0), *map(equal, for_head, (-(_SLOPES[loss] * pull / n) for pull in _pulls(network, hidden)))
    )

    if loss == "logistic":
        finish(*apply(facts.SOFTPLUS_AT_ZERO))


@theorem("The length of the {loss} gradient at a zero head, with {network.name}")
def gradient_length(network: Network, loss: str) -> None:
    """Each side is a sum of squares, so either vanishes exactly when the other does."""
    hidden = network.parameters[0]
    slopes = networks.loss_gradients(network, loss, network.at_zero_head(hidden))
    conclude(
        equal(
            networks.squared_length(slopes), (_SLOPES[loss] / n) ** 2 * networks.squared_length(_pulls(network, hidden))
        )
    )

    apply(gradient_at_zero_head(network, loss))


@theorem("Full-batch {loss} descent never moves, with {network.name}")
def stuck(network: Network, loss: str) -> None:
    start = network.after(0)[0]
    assume(*networks.descent_from_zero_head(network, loss), *(equal(pull, 0) for pull in _pulls(network, start)))
    *unmoved, _ = conclude(
        *map(equal, network.after(k), network.at_zero_head(start)), equal(networks.k_step_gain(network, loss)(k), 0)
    )

    apply(gradient_at_zero_head(network, loss), {network.parameters[0]: start})
    induction(k, unmoved)


@theorem("Features orthogonal to the labels have a positive {loss} loss and no gain, with {network.name}")
def no_gain(network: Network, loss: str) -> None:
    unmoved = stuck(network, loss).statement
    assume(squared_norm(y) > 0, *unmoved.assumptions)
    conclude(mean_loss(network, loss)(*network.after(0), y) > 0, unmoved.conclusions[-1])

    use(stuck(network, loss), giving=-1)
    if loss == "logistic":
        finish(use(facts.SOFTPLUS_AT_ZERO), use(facts.LOG_ABOVE_ONE, {x: 2}))


@theorem("The eNTK at a zero head, with {network.name}")
def entk_at_zero_head(network: Network) -> None:
    hidden, _, *bias = network.parameters
    gram = network.features(hidden) @ network.features(hidden).T
    conclude(equal(kernel(network)(*network.at_zero_head(hidden)), gram + ones(n) @ ones(n).T if bias else gram))


@theorem("Features that are not negative are realisable, with no pre-activation on the kink")
def realisable_features() -> None:
    weight = realising(F)[j, i]
    assume(F >= 0)
    _, off_kink = conclude(equal(features(realising(F)), F), weight**2 > 0)

    finish(*apply(relu_is_onto(), {x: F[i, j]}, giving=[equal(relu(weight), F[i, j]), off_kink]))


mse_gain, logistic_gain = networks.first_gain("mse"), networks.first_gain("logistic")
_mse, _logistic = mean_loss(SHALLOW, "mse"), mean_loss(SHALLOW, "logistic")
_start = SHALLOW.at_zero_head(W)
_new_w, _new_v = networks.stepped(SHALLOW, "mse", _start)


def _first_mse_step() -> None:
    """Show that the mse starts at 1, and that the first step leaves W as it is."""
    have(equal(_mse(*_start, y), 1), UNIT_LABELS)
    apply(gradient_at_zero_head(SHALLOW, "mse"))
    have(equal(_new_w, W))


@theorem("One mse step from a zero head")
def first_step() -> None:
    gained, rate, pull = mse_gain(W, eta, y), 2 * eta / n, F.T @ y
    assume(UNIT_LABELS, equal(features(W), F))
    conclude(equal(gained, (2 * rate * squared_norm(pull) - rate**2 * squared_norm(F @ pull)) / n), gained <= 1)

    _first_mse_step()


@theorem("The logistic loss of twice a head, from the mse of that head")
def _doubled_head() -> None:
    assume(UNIT_LABELS)
    conclude(_logistic(W, 2 * v, y) <= log(2) - (1 - _mse(W, v, y)) / 2)

    output = SHALLOW.output(W, v, i)
    parabola = use(facts.SOFTPLUS_BOUND, {z: 2 * y[i] * output})
    finish(total(parabola + (1 - output**2) * UNIT_LABELS / 2, i) / n)


@theorem("A logistic step of 8η gains at least what an mse step of η does, over 2 log 2")
def logistic_step() -> None:
    assume(UNIT_LABELS)
    conclude(logistic_gain(W, 8 * eta, y) >= mse_gain(W, eta, y) / (2 * log(2)))

    _first_mse_step()
    have(equal(_logistic(*_start, y), log(2)), use(facts.SOFTPLUS_AT_ZERO))
    apply(gradient_at_zero_head(SHALLOW, "logistic"))
    finish(use(_doubled_head(), {v: _new_v}) / use(facts.LOG_ABOVE_ONE, {x: 2}))
