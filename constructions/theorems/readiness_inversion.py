"""Readiness and the gain both prefer a dead network to one of the same architecture that learns."""

from functools import cache

from trainability.theory.checker.notation import d, equal, eta, i, identity, k, n, number, ones, total, zero_like
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.checker.terms import Definition, substitute
from trainability.theory.proving import Proof
from trainability.theory.theorems.networks.definitions import BIASED, F, W, b, descent, iterate, realising, v, y
from trainability.theory.theorems.networks.zero_head import gradient_at_zero_head, realisable_features

from ..matrices.hypotheses import BALANCED_LABELS
from .dead import dead_layer, half_step, mean, mse, ready, variance

_at = (W, v, b, y)
_stepped = (old - eta * slope(*_at) for old, slope in zip(BIASED.parameters, mse.gradients, strict=True))
_next_loss = Definition("L⁺", _at, mse.loss(*_stepped, y), "the loss after one full-batch step", any_size=True)
_gain = Definition(
    "G₁", _at, (mse.loss(*_at) - _next_loss(*_at)) / mse.loss(*_at), "the gain of that step", any_size=True
)

_square = {d: n}
_dead, _later = ((*(substitute(each, _square) for each in iterate(BIASED, steps)), y) for steps in (0, k + 1))
_live = (realising(identity(n)), zero_like(y), number(0), y)
_chosen = (equal(_dead[0], -(ones(n) @ ones(n).T)), equal(_dead[1], 0), equal(_dead[2], 2))
_moves = tuple(substitute(line, _square) for line in descent(mse))
_half = equal(eta, number(1, 2))

INVERSION = Statement(
    "A dead network has the higher readiness and gain, and the higher loss",
    (*BALANCED_LABELS, n >= 4, _half, *_chosen, *_moves),
    (
        *(equal(ready.strength(*_dead), number(16, 5)), equal(_gain(*_dead), number(4, 5))),
        equal(mse.loss(*_later), 1),
        *(equal(ready.strength(*_live), 4 / n), equal(_gain(*_live), 1 - (1 - 1 / n) ** 2)),
        *(ready.strength(*_live) < ready.strength(*_dead), _gain(*_live) < _gain(*_dead), _next_loss(*_live) < 1),
    ),
)


@cache
def readiness_inversion() -> Theorem:
    proof, (signs, balance), large = Proof(), BALANCED_LABELS, n >= 4
    strong, gains, stays, weak, gains_less, *comparisons = INVERSION.conclusions
    length = proof.have(equal(y.T @ y, n), total(signs, i))
    centred = proof.have(equal(mean.body, 0), balance / n)
    unit = proof.have(equal(variance.body, 1), length / n, substituting=[centred])
    off = proof.have(_dead[0] < 0, ones(n) @ ones(n).T - _chosen[0])
    loss, *slopes = proof.apply(dead_layer(), {**_square, W: _dead[0], v: _dead[1], b: _dead[2]}, giving=range(4))
    known = [unit, centred, _chosen[2]]
    proof.have(strong, substituting=[loss, *slopes, *known])
    settled = proof.have(stays, proof.use(half_step(), _square, given=[unit + 1, _half, off, *_moves]) + unit)
    first_moves = [proof.at(move, {k: 0}) for move in _moves]
    reached = proof.have(equal(_next_loss(*_dead), 1), proof.at(settled, {k: 0}), substituting=first_moves)
    proof.have(gains, substituting=[reached, loss, *known])

    represented = proof.use(realisable_features(), {**_square, F: identity(n)}, given=[identity(n)])
    slopes = [*proof.apply(gradient_at_zero_head(BIASED, "mse"), {**_square, W: _live[0]}), represented, balance]
    before = proof.have(equal(mse.loss(*_live), 1), length / n)
    proof.have(weak, 4 * length / n**2, substituting=[before, *slopes])
    left = (1 - 1 / n) ** 2
    still = proof.have(equal(_live[0] - eta * slopes[0].args[0], _live[0]), substituting=slopes[:1])
    after = proof.have(equal(_next_loss(*_live), left), left * length / n, substituting=[still, *slopes, _half])
    proof.have(gains_less, substituting=[after, before])

    proof.have(comparisons[0], (16 * large + 44) / (5 * n), substituting=[strong, weak])
    proof.have(comparisons[1], (4 * large**2 + 22 * large + 29) / (5 * n**2), substituting=[gains, gains_less])
    proof.have(comparisons[2], (2 * large + 7) / n**2, substituting=[after])
    return proof.of(INVERSION)
