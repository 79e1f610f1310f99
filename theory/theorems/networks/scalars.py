"""Small lemmas on real numbers."""

from functools import cache

from ...checker.facts import ABOVE_KINK, BELOW_KINK, EXP_ABOVE_CUBIC, EXP_OF_LOG, EXP_OF_SUM, LOG_INCREASES, a
from ...checker.notation import equal, exp, log, named, step, x, z
from ...checker.proofs import Statement, Theorem
from ...checker.terms import Definition, Term, as_term
from ...proving import Proof

sqrt = Definition("sqrt", (x,), exp(log(x) / 2), "the square root")
SQUARE_ROOT = Statement("A positive number has a square root", (x > 0,), (equal(sqrt(x) ** 2, x), sqrt(x) > 0))


@cache
def square_root() -> Theorem:
    proof, (squares, positive) = Proof(), SQUARE_ROOT.conclusions
    halves, quarters = (proof.use(EXP_OF_SUM, {x: log(x) / parts, z: log(x) / parts}) for parts in (2, 4))
    proof.have(squares, proof.use(EXP_OF_LOG) - halves)
    not_negative = proof.have(sqrt(x) >= 0, quarters + exp(log(x) / 4) ** 2)
    zero = Proof()
    zero.have(positive, not_negative + (x > 0) + squares + not_negative * (sqrt(x) <= 0))
    proof.cases(sqrt(x), [positive], Proof(), zero)
    return proof.of(SQUARE_ROOT)


STEP_INCREASES = Statement("A positive x forces a positive z", (a > 0, a * x <= z), (step(x) <= step(z),))


@cache
def step_increases() -> Theorem:
    (scale, ordered), (line,) = STEP_INCREASES.assumptions, STEP_INCREASES.conclusions
    both_on, off, z_on, z_off, proof = Proof(), Proof(), Proof(), Proof(), Proof()
    follows = both_on.use(ABOVE_KINK, {x: z}, given=[ordered + scale * (x > 0)], giving=1)
    both_on.have(line, follows - both_on.use(ABOVE_KINK, giving=1))
    is_off = off.use(BELOW_KINK, giving=1)
    z_on.have(line, 1 + z_on.use(ABOVE_KINK, {x: z}, giving=1) - is_off)
    z_off.have(line, z_off.use(BELOW_KINK, {x: z}, giving=1) - is_off)
    off.cases(z, [line], z_on, z_off)
    proof.cases(x, [line], both_on, off)
    return proof.of(STEP_INCREASES)


def log_at_most(proof: Proof, positive: Term, bounded: Term, most: Term) -> Term:
    """Show log x ≤ `most`, a number, from the lines x > 0 and x ≤ a number that exp(`most`) is above."""
    value, ceiling = bounded.args
    cubic = proof.use(EXP_ABOVE_CUBIC, {x: most})
    spare = as_term(1 + most.data + most.data**2 / 2 + most.data**3 / 6 - ceiling.data)
    margin = named("margin", spare, f"how far the cubic below exp is above {ceiling.data}, at {most.data}")
    reached = proof.have(exp(most) >= ceiling, cubic + margin)
    return proof.use(LOG_INCREASES, {x: value, z: most}, given=[positive, reached + bounded])
