"""The gain of one full-batch step from a zero head."""

from functools import cache

from ...checker.facts import LOG_ABOVE_ONE, SOFTPLUS_AT_ZERO, SOFTPLUS_BOUND
from ...checker.notation import equal, eta, i, log, n, squared_norm, total, x, z
from ...checker.proofs import Statement, Theorem
from ...proving import Proof
from .definitions import SHALLOW, F, W, features, first_gain, objective, output, v, y
from .zero_head import gradient_at_zero_head

UNIT_LABELS = equal(y[i] ** 2, 1)
_mse, _logistic = objective(SHALLOW, "mse").loss, objective(SHALLOW, "logistic").loss
new_w, new_v, mse_gain = first_gain("mse")
logistic_w, logistic_v, logistic_gain = first_gain("logistic")
_start, _rate, _pull = SHALLOW.at_zero_head(W), 2 * eta / n, F.T @ y

FIRST_STEP = Statement(
    "One mse step from a zero head",
    (UNIT_LABELS, equal(features(W), F)),
    (
        equal(mse_gain(W, eta, y), (2 * _rate * squared_norm(_pull) - _rate**2 * squared_norm(F @ _pull)) / n),
        mse_gain(W, eta, y) <= 1,
    ),
)


@cache
def first_step() -> Theorem:
    proof, represented = Proof(), FIRST_STEP.assumptions[1]
    before = proof.have(equal(_mse(*_start, y), 1), total(UNIT_LABELS, i) / n)
    for_w, for_v = proof.apply(gradient_at_zero_head(SHALLOW, "mse"))
    hidden = proof.have(equal(new_w(W, eta, y), W), substituting=[for_w])
    head = proof.have(equal(new_v(W, eta, y), _rate * _pull), substituting=[for_v, represented])
    residual = squared_norm(_rate * (F @ _pull) - y) / n
    left = proof.have(equal(mse_gain(W, eta, y), 1 - residual), substituting=[before, hidden, head, represented])
    proof.have(FIRST_STEP.conclusions[0], left - total(UNIT_LABELS, i) / n)
    proof.have(FIRST_STEP.conclusions[1], residual - left)
    return proof.of(FIRST_STEP)


DOUBLED_HEAD = Statement(
    "The logistic loss of twice a head, from the mse of that head",
    (UNIT_LABELS,),
    (_logistic(W, 2 * v, y) <= log(2) - (1 - _mse(W, v, y)) / 2,),
)


@cache
def _doubled_head() -> Theorem:
    proof, predicted = Proof(), output(SHALLOW)(W, v, i)
    parabola = proof.use(SOFTPLUS_BOUND, {z: 2 * y[i] * predicted})
    each = proof.have(
        parabola.args[0] <= log(2) - (1 - (predicted - y[i]) ** 2) / 2, parabola + (1 - predicted**2) * UNIT_LABELS / 2
    )
    proof.have(DOUBLED_HEAD.conclusions[0], total(each, i) / n)
    return proof.of(DOUBLED_HEAD)


LOGISTIC_STEP = Statement(
    "A logistic step of 8η gains at least what an mse step of η does, over 2 log 2",
    (UNIT_LABELS,),
    (logistic_gain(W, 8 * eta, y) >= mse_gain(W, eta, y) / (2 * log(2)),),
)


@cache
def logistic_step() -> Theorem:
    proof, head = Proof(), new_v(W, eta, y)
    at_zero, positive = proof.use(SOFTPLUS_AT_ZERO), proof.use(LOG_ABOVE_ONE, {x: 2}, given=[1])
    slopes = [line for loss in ("mse", "logistic") for line in proof.apply(gradient_at_zero_head(SHALLOW, loss))]
    known = [
        proof.have(equal(_logistic(*_start, y), log(2)), at_zero),
        proof.have(equal(_mse(*_start, y), 1), total(UNIT_LABELS, i) / n),
        proof.have(equal(new_w(W, eta, y), W), substituting=slopes[:1]),
        proof.have(equal(logistic_w(W, 8 * eta, y), W), substituting=slopes[2:3]),
        proof.have(equal(logistic_v(W, 8 * eta, y), 2 * head), substituting=slopes[1::2]),
    ]
    after = proof.use(_doubled_head(), {v: head})
    proof.have(LOGISTIC_STEP.conclusions[0], after / positive, substituting=known)
    return proof.of(LOGISTIC_STEP)
