"""A lower bound on the effective rank of a spectrum that is flat but for one value."""

from functools import cache

from ...checker.facts import EXP_ABOVE_CUBIC, EXP_INCREASES, M
from ...checker.notation import equal, log, number, x, z
from ...checker.proofs import Statement, Theorem
from ...proving import Proof
from .ranks import EFFECTIVE, effective_rank, effective_rank_of_two_levels, high, mu, t
from .scalars import log_at_most

NEARLY_FLAT = Statement(
    "One singular value of up to about twice the rest costs little effective rank",
    (*EFFECTIVE.assumptions, equal(high, 1), mu <= number(201, 100), t >= number(7, 2)),
    (effective_rank(M) >= 9 * t / 10 - number(7, 8),),
)


@cache
def nearly_flat() -> Theorem:
    """The effective rank is t·exp(−μ·log μ/t). Bound μ·log μ by 3/2, and exp below by its cubic."""
    proof, (once, small, large), (line,) = Proof(), NEARLY_FLAT.assumptions[-3:], NEARLY_FLAT.conclusions
    closed_form, most = proof.use(effective_rank_of_two_levels()), number(3, 2)
    log_small = log_at_most(proof, mu > 0, small, number(5, 7))
    cost = proof.have(
        high * mu * log(mu) <= most, (mu > 0) * log_small + 5 * small / 7 + number(9, 140), substituting=[once]
    )
    increases = proof.use(EXP_INCREASES, {x: -(most / t), z: -(high * mu * log(mu) / t)}, given=[cost / (t > 0)])
    cubic = proof.use(EXP_ABOVE_CUBIC, {x: -(most / t)})
    # In powers of t − 7/2, what is left has positive coefficients.
    left = (8 * large**3 + 34 * large**2 + 34 * large + number(1, 2)) / 80 / (t > 0) ** 2
    margin = proof.have(t * cubic.args[1] >= line.args[1], left)
    proof.have(line, closed_form + (t > 0) * (increases + cubic) + margin)
    return proof.of(NEARLY_FLAT)
