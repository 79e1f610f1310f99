"""A network with no unit that fires can only learn a constant, yet a bad start gives it a high gain and readiness."""

from trainability.theory.checker import facts
from trainability.theory.checker.facts import draw, draw2
from trainability.theory.checker.notation import equal, identity, named, number, ones, squared_norm, total, zero_like
from trainability.theory.checker.symbols import d, eta, i, i2, j, k, m, n, x
from trainability.theory.checker.terms import substitute
from trainability.theory.proving import apply, assume, conclude, finish, have, induction, instance, theorem, use
from trainability.theory.theorems import networks
from trainability.theory.theorems.networks import BIASED, UNIT_LABELS, F, W, b, realising, v, y
from trainability.theory.theorems.zero_head import gradient_at_zero_head, realisable_features

from .blocks import BALANCED_LABELS

_mse, _formulas = networks.mean_loss(BIASED, "mse"), networks.ReadinessFormulas(BIASED)
_at, _start, _now = (W, v, b, y), BIASED.after(0), BIASED.after(k)
_mean = named("μ", ones(n).T @ y / n, "the labels' mean")
variance = named("Var", squared_norm(y - _mean * ones(n)) / n, "the labels' variance σ²")
offset = named("δ", _start[2] - _mean, "how far the bias starts from the labels' mean")
decay, _zero = (1 - 2 * eta) ** k, number(0)
_DEAD_START = (_start[0] < 0, *networks.descent(BIASED, "mse"))


@theorem("Where no unit fires, only the bias has a gradient")
def _dead_layer() -> None:
    assume(W < 0)
    conclude(
        equal(_mse(*_at), variance + (b - _mean) ** 2),
        *map(equal, networks.loss_gradients(BIASED, "mse", BIASED.parameters), (_zero, _zero, 2 * (b - _mean))),
        *map(equal, (slope(*_at, i) for slope in _formulas.example_gradients), (_zero, _zero, 2 * (b - y[i]))),
    )

    apply(facts.BELOW_KINK, {x: W[j, i]})


@theorem("Where no unit fires, descent moves only the bias")
def _only_the_bias() -> None:
    bias = _now[2]
    assume(*_DEAD_START)
    conclude(equal(BIASED.after(k + 1)[2], bias - 2 * eta * (bias - _mean)))
    conclude(equal(_mse(*_now, y), variance + (bias - _mean) ** 2))

    apply(_dead_layer(), {W: _start[0], v: _start[1], b: bias})
    induction(k, list(map(equal, _now[:2], _start)))


@theorem("A dead network's readiness and gain")
def bad_start() -> None:
    at, noise, square = (*_start, y), variance / m, offset**2
    share, readiness = square / (variance + square), _formulas.readiness(*at)
    assume(variance > 0, *facts.UNIFORM_DRAWS.assumptions, *_DEAD_START)
    conclude(
        equal(_formulas.strength(*at), 4 * share),
        equal(_formulas.reliability(*at), square / (square + noise)),
        readiness <= 4,
        readiness >= 4 - 4 * variance / (variance + square) - 4 * noise / (square + noise),
        equal(networks.k_step_gain(BIASED, "mse")(k), (1 - decay**2) * share),
        _mse(*_now, y) >= variance,
    )

    apply(_dead_layer(), dict(zip(BIASED.parameters, _start, strict=True)))
    pairs = use(facts.UNIFORM_DRAWS, giving=1) * (_start[2] - y[i]) * (_start[2] - y[i2])
    have(equal(_formulas.second_moment(*at), 4 * (square + noise)), 4 * total(pairs, draw, draw2, i, i2) / m**2)
    # S/4 and R fall short of 1 by these.
    weak, noisy = (variance > 0) / have(variance + square > 0), (variance > 0) / m / have(square + noise > 0)
    have(4 * (square + noise) > 0)

    apply(_only_the_bias())
    apply(facts.POWER_STEPS, {x: 1 - 2 * eta})
    induction(k, [equal(_now[2], _mean + decay * offset)])
    finish(4 * weak + 4 * square / (variance + square > 0) * noisy, 4 * weak * noisy, (_now[2] - _mean) ** 2)


@theorem("At η = 1/2, one step takes a dead network as far as it will ever go")
def half_step() -> None:
    assume(variance > 0, equal(eta, number(1, 2)), *_DEAD_START)
    conclude(
        equal(_mse(*BIASED.after(k + 1), y), variance),
        equal(networks.k_step_gain(BIASED, "mse")(k + 1), 1 - variance / (variance + offset**2)),
    )

    _, loss = apply(_only_the_bias())
    have(variance + offset**2 > 0)
    instance(loss, {k: k + 1})
    instance(loss, {k: 0})


_next_loss = networks.at_any_size(
    "L⁺", _at, _mse(*networks.stepped(BIASED, "mse", BIASED.parameters), y), "the loss after one full-batch step"
)
_gain = networks.at_any_size("G₁", _at, (_mse(*_at) - _next_loss(*_at)) / _mse(*_at), "the gain of that step")


@theorem("A dead network has the higher readiness and gain, and the higher loss")
def readiness_inversion() -> None:
    """The live network has the same architecture, the features I and a zero head."""
    square, strength, left = {d: n}, _formulas.strength, (1 - 1 / n) ** 2
    dead, later, moves = (
        [substitute(each, square) for each in terms]
        for terms in ([*_start, y], [*BIASED.after(k + 1), y], _DEAD_START[1:])
    )
    live = (realising(identity(n)), zero_like(y), _zero, y)
    *_, large, _ = assume(*BALANCED_LABELS, n >= 4, equal(eta, number(1, 2)))
    assume(*map(equal, dead, (-(ones(n) @ ones(n).T), _zero, number(2))), *moves)
    conclude(equal(strength(*dead), number(16, 5)), equal(_gain(*dead), number(4, 5)), equal(_mse(*later), 1))
    weak, gains_less = conclude(equal(strength(*live), 4 / n), equal(_gain(*live), 1 - left))
    conclude(strength(*live) < strength(*dead), _gain(*live) < _gain(*dead), _next_loss(*live) < 1)

    have(equal(variance.body, 1), UNIT_LABELS)
    apply(_dead_layer(), square | dict(zip(_at, dead, strict=True)))
    use(half_step(), square)

    for_w, *_ = apply(gradient_at_zero_head(BIASED, "mse"), square | {W: live[0]})
    have(equal(live[0] - eta * for_w.args[0], live[0]))
    have(equal(_mse(*live), 1))
    use(realisable_features(), square | {F: identity(n)})
    for line in weak, equal(_next_loss(*live), left), gains_less:
        have(line)
    finish((2 * large + 7) / n**2)
