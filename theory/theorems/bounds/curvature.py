"""Readiness does not see curvature: on one task, at every step size, it ties a solved step with an overshoot."""

from functools import cache

from ...checker.facts import EXP_OF_LOG, EXP_OF_SUM, POWER_AS_EXP, a, r
from ...checker.notation import equal, eta, gradient, log, named, number, power, scalars, x, z
from ...checker.proofs import Statement, Theorem
from ...checker.terms import Definition, Term
from ...proving import Proof

w, v = scalars("w v")
loss = Definition("L", (w, v), (v * w) ** 2, "the mse of f(x) = vwx on the one example x = 1, y = 0")
_for_w, _for_v = (gradient(loss, each)(w, v) for each in (w, v))
readiness = Definition(
    "OR", (w, v), (_for_w**2 + _for_v**2) / loss(w, v), "the readiness, since with one example ĝ = g and R = 1"
)
gain = Definition("G₁", (w, v), 1 - loss(w - eta * _for_w, v - eta * _for_v) / loss(w, v), "the one-step gain")

# At (5c, 5c) a step multiplies each weight by 1 − 25, and the loss is of degree 4 in the weights.
_overshoot = number(24)


def _tied_but_opposite(unit: Term) -> tuple[Term, ...]:
    """7² + 1² = 5² + 5², so the two checkpoints are equally far from 0."""
    uneven, even = (7 * unit, unit), (5 * unit, 5 * unit)
    return equal(readiness(*uneven), readiness(*even)), equal(gain(*uneven), 1), equal(gain(*even), 1 - _overshoot**4)


_unit_squared = 1 / (2 * eta)
_unit = named("c", power(_unit_squared, number(1, 2)), "the scale of both checkpoints")
AT_A_SCALE = Statement(
    "Two checkpoints, at the step size that suits their scale",
    (a**2 > 0, equal(eta, 1 / (2 * a**2))),
    _tied_but_opposite(a),
)
CURVATURE_BLINDNESS = Statement(
    "On one task, at any step size, two checkpoints of one readiness have gains of opposite sign",
    (eta > 0,),
    _tied_but_opposite(_unit),
)


@cache
def _at_a_scale() -> Theorem:
    proof, (tied, *gains) = Proof(), AT_A_SCALE.conclusions
    proof.have(tied)
    for line in gains:
        proof.have(line, substituting=AT_A_SCALE.assumptions[1:])
    return proof.of(AT_A_SCALE)


@cache
def curvature_blindness() -> Theorem:
    proof, half_log = Proof(), log(_unit_squared) / 2
    positive = proof.have(_unit_squared > 0, 1 / (2 * (eta > 0)))
    as_exp = proof.use(POWER_AS_EXP, {x: _unit_squared, r: number(1, 2)})
    halves = proof.use(EXP_OF_SUM, {x: half_log, z: half_log})
    whole = proof.use(EXP_OF_LOG, {x: _unit_squared})
    root = proof.have(equal(_unit**2, _unit_squared), whole - halves, substituting=[as_exp])
    not_zero = proof.have(_unit**2 > 0, root + positive)
    proof.apply(_at_a_scale(), {a: _unit}, given=[not_zero, eta * root / not_zero])
    return proof.of(CURVATURE_BLINDNESS)
