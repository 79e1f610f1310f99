"""A network with no unit that fires can only learn a constant, yet a bad start gives it a high gain and readiness."""

from functools import cache

from trainability.theory.checker.facts import BELOW_KINK, UNIFORM_DRAWS, draw, draw2
from trainability.theory.checker.notation import (
    Gradient,
    equal,
    eta,
    i,
    i2,
    identity,
    j,
    k,
    m,
    n,
    named,
    number,
    ones,
    scalars,
    squared_norm,
    table,
    total,
    x,
)
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import Symbol, Term
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import (
    BIASED,
    W,
    b,
    descent,
    features,
    gain,
    iterate,
    objective,
    v,
    y,
)
from trainability.theory.theorems.networks.readiness import readiness_of

mse, ready = objective(BIASED, "mse"), readiness_of(BIASED)
mean = named("μ", ones(n).T @ y / n, "the labels' mean")
variance = named("Var", squared_norm(y - mean * ones(n)) / n, "the labels' variance σ²")
_at = (W, v, b, y)


def _only_in_the_bias(gradients: tuple[Gradient, ...], arguments: tuple[Term, ...], slope: Term) -> tuple[Term, ...]:
    for_w, for_v, for_b = (each(*arguments) for each in gradients)
    return equal(for_w, 0), equal(for_v, 0), equal(for_b, slope)


DEAD_LAYER = Statement(
    "Where no unit fires, only the bias has a gradient",
    (W < 0,),
    (
        equal(mse.loss(*_at), variance + (b - mean) ** 2),
        *_only_in_the_bias(mse.gradients, _at, 2 * (b - mean)),
        *_only_in_the_bias(ready.example_gradients, (*_at, i), 2 * (b - y[i])),
    ),
)


@cache
def dead_layer() -> Theorem:
    proof, (loss, for_w, for_v, for_b, own_w, own_v, own_b) = Proof(), DEAD_LAYER.conclusions
    blocked, off = proof.apply(BELOW_KINK, {x: W[j, i]}, given=[(W < 0)[j, i]])
    silent = [proof.have(equal(features(W), 0), table(blocked, i, j))]
    for line in loss, for_v, for_b, own_v, own_b:
        proof.have(line, substituting=silent)
    pull = 2 * (b - y[i]) * v[j] * off
    proof.have(for_w, table(pull, j, i) / n, substituting=silent)
    proof.have(own_w, table(pull * identity(n)[i, i2], j, i2), substituting=silent)
    return proof.of(DEAD_LAYER)


start, now = iterate(BIASED, 0), iterate(BIASED, k)
DEAD_START = (start[0] < 0, *descent(mse))
ONLY_THE_BIAS = Statement(
    "Where no unit fires, descent moves only the bias",
    DEAD_START,
    (
        equal(iterate(BIASED, k + 1)[2], now[2] - 2 * eta * (now[2] - mean)),
        equal(mse.loss(*now, y), variance + (now[2] - mean) ** 2),
    ),
)


@cache
def only_the_bias() -> Theorem:
    proof, onward, (_, *moves, bias_moves) = Proof(), Proof(), DEAD_START
    loss, *slopes, for_b = proof.apply(dead_layer(), {W: start[0], v: start[1], b: now[2]}, giving=range(4))
    unmoved = [equal(later, first) for later, first in zip(now[:2], start[:2], strict=True)]
    for first, move, slope in zip(start[:2], moves, slopes, strict=True):
        proof.have(equal(first, first))
        onward.have(equal(move.args[0], first), move - eta * slope, substituting=unmoved)
    proof.induction(k, unmoved, onward)
    proof.have(ONLY_THE_BIAS.conclusions[0], bias_moves - eta * for_b, substituting=unmoved)
    proof.have(ONLY_THE_BIAS.conclusions[1], loss, substituting=unmoved)
    return proof.of(ONLY_THE_BIAS)


_spread, _noise = scalars("s s′")


def _readiness_bounds(readiness: Term, offset: Term, spread: Term, noise: Term) -> tuple[Term, Term]:
    return readiness <= 4, readiness >= 4 - 4 * spread / (spread + offset**2) - 4 * noise / (offset**2 + noise)


NEAR_FOUR = Statement(
    "Two shares that tend to 1",
    (_spread > 0, _noise > 0),
    _readiness_bounds(4 * x**2 / (_spread + x**2) * (x**2 / (x**2 + _noise)), x, _spread, _noise),
)


@cache
def _near_four() -> Theorem:
    proof, (spread, noise) = Proof(), NEAR_FOUR.assumptions
    loss, moment = proof.have(_spread + x**2 > 0, spread + x**2), proof.have(x**2 + _noise > 0, noise + x**2)
    proof.have(NEAR_FOUR.conclusions[0], 4 * spread / loss + 4 * x**2 / loss * noise / moment)
    proof.have(NEAR_FOUR.conclusions[1], 4 * spread / loss * noise / moment)
    return proof.of(NEAR_FOUR)


offset = named("δ", start[2] - mean, "how far the bias starts from the labels' mean")
decay = Symbol("decay", 1)
_share = offset**2 / (variance + offset**2)
BAD_START = Statement(
    "A dead network's readiness and gain, where decay(k) is (1 − 2η)^k",
    (
        *(variance > 0, *UNIFORM_DRAWS.assumptions, *DEAD_START),
        *(equal(decay(0), 1), equal(decay(k + 1), (1 - 2 * eta) * decay(k))),
    ),
    (
        equal(ready.strength(*start, y), 4 * _share),
        equal(ready.reliability(*start, y), offset**2 / (offset**2 + variance / m)),
        *_readiness_bounds(ready.readiness(*start, y), offset, variance, variance / m),
        equal(gain(mse), (1 - decay(k) ** 2) * _share),
        mse.loss(*now, y) >= variance,
    ),
)


@cache
def bad_start() -> Theorem:
    proof, (varies, *_, first_decay, next_decay) = Proof(), BAD_START.assumptions
    strength, reliability, *bounds, gained, floor = BAD_START.conclusions
    loss, *slopes = proof.apply(dead_layer(), dict(zip(BIASED.parameters, start, strict=True)))
    proof.have(variance + offset**2 > 0, varies + offset**2)
    proof.have(strength, substituting=[loss, *slopes[:3]])
    pairs = proof.use(UNIFORM_DRAWS, giving=1) * (start[2] - y[i]) * (start[2] - y[i2])
    moment = proof.have(
        equal(ready.second_moment(*start, y), 4 * (offset**2 + variance / m)),
        4 * total(pairs, draw, draw2, i, i2) / m**2,
        substituting=slopes[3:],
    )
    proof.have(offset**2 + variance / m > 0, offset**2 + varies / m)
    proof.have(moment.args[1] > 0, 4 * (offset**2 + varies / m))
    proof.have(reliability, substituting=[moment, *slopes[:3]])
    near = proof.apply(_near_four(), {x: offset, _spread: variance, _noise: variance / m}, given=[varies, varies / m])
    for line, by in zip(bounds, near, strict=True):
        proof.have(line, by, substituting=[strength, reliability])

    bias_moves, later_loss = proof.apply(only_the_bias())
    proof.have(equal(start[2], mean + decay(0) * offset), -(first_decay * offset))
    bias, onward = equal(now[2], mean + decay(k) * offset), Proof()
    onward.have(
        equal(bias_moves.args[0], mean + decay(k + 1) * offset), bias_moves + (1 - 2 * eta) * bias - next_decay * offset
    )
    proof.induction(k, [bias], onward)
    proof.have(gained, substituting=[loss, later_loss, bias])
    proof.have(floor, later_loss + (now[2] - mean) ** 2)
    return proof.of(BAD_START)


HALF_STEP = Statement(
    "At η = 1/2, one step takes a dead network as far as it will ever go",
    (variance > 0, equal(eta, number(1, 2)), *DEAD_START),
    (
        equal(mse.loss(*iterate(BIASED, k + 1), y), variance),
        equal(gain(mse).data(k + 1), 1 - variance / (variance + offset**2)),
    ),
)


@cache
def half_step() -> Theorem:
    proof, (varies, half, *_), (settled, gained) = Proof(), HALF_STEP.assumptions, HALF_STEP.conclusions
    bias_moves, loss = proof.apply(only_the_bias())
    proof.have(settled, substituting=[proof.at(loss, {k: k + 1}), bias_moves, half])
    proof.have(variance + offset**2 > 0, varies + offset**2)
    proof.have(gained, substituting=[settled, proof.at(loss, {k: 0})])
    return proof.of(HALF_STEP)
