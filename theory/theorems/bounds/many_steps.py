"""The sharp bound, repeated over k steps whose size adapts to R/β."""

from functools import cache

from trainability.theory.checker.facts.elementary import POWER_STEPS, r
from trainability.theory.checker.facts.probability import FRESH_BATCH, batch_used, iterate, of_step
from trainability.theory.checker.facts.smoothness import beta, loss, smooth, theta
from trainability.theory.checker.language.notation import (
    equal,
    eta,
    expectation,
    k,
    named,
    number,
    omega,
    power,
    scalars,
    x,
)
from trainability.theory.checker.language.substitution import Definition, substitute
from trainability.theory.checker.language.terms import Term
from trainability.theory.checker.proofs import Statement, Theorem
from trainability.theory.proving import Proof
from trainability.theory.theorems.bounds.readiness import (
    SMOOTH,
    estimate,
    peak,
    positive_readiness,
    reached,
    sharp_bound,
)

(rho,) = scalars("ρ")
_adapted = {eta: SMOOTH.reliability / beta}
_contraction = named("q", 1 - rho / (2 * beta))
_later_loss = substitute(SMOOTH.later_loss, _adapted)

ONE_STEP = Statement(
    "One adapted step shrinks the expected loss by the factor q",
    (*SMOOTH.standing, substitute(smooth(theta, reached, beta), _adapted) > 0, SMOOTH.readiness >= rho),
    (_later_loss <= _contraction * SMOOTH.loss,),
)


@cache
def _one_step() -> Theorem:
    proof, (_, _, has_loss, curved, smoothly, ready) = Proof(), ONE_STEP.assumptions
    reliable, _ = positive_readiness(proof, SMOOTH)
    sharp = proof.use(sharp_bound(), _adapted, given=[*SMOOTH.standing, reliable / curved, smoothly])
    best = proof.use(peak(), _adapted, given=[*SMOOTH.standing, 0])
    proof.have(ONE_STEP.conclusions[0], has_loss * (sharp + best + ready / (2 * curved)))
    return proof.of(ONE_STEP)


def _mean_loss(steps: Term) -> Term:
    return expectation(loss(iterate(steps, omega)), omega)


_along_the_run = {theta: iterate(k, omega)}
_stepped = theta - SMOOTH.reliability / beta * estimate(theta, x)
gain = Definition("G", (k,), (loss(theta) - _mean_loss(k)) / loss(theta), "the k-step gain from θ")(k)

MANY_STEPS = Statement(
    "Readiness along every run bounds the k-step gain",
    (
        *FRESH_BATCH.assumptions,
        equal(iterate(0, omega), theta),
        equal(iterate(k + 1, omega), substitute(_stepped, _along_the_run | {x: batch_used(k, omega)})),
        *(substitute(assumption, _along_the_run) for assumption in ONE_STEP.assumptions),
    ),
    (gain >= 1 - power(_contraction, k),),
)


@cache
def k_step_bound() -> Theorem:
    proof, (_, start, move, _, _, has_loss, *_) = Proof(), MANY_STEPS.assumptions
    each_run = proof.use(_one_step(), _along_the_run)
    averaged_first = proof.use(FRESH_BATCH, {of_step(theta, x): loss(_stepped)})
    shrinks = proof.have(
        _mean_loss(k + 1) <= _contraction * _mean_loss(k),
        expectation(each_run, omega) - averaged_first,
        substituting=[move],
    )
    now = proof.have(_mean_loss(k) > 0, expectation(has_loss, omega))
    contracts = proof.have(_contraction > 0, (shrinks + proof.at(now, {k: k + 1})) / now)
    empty, one_more = proof.apply(POWER_STEPS, {x: _contraction, r: k})

    def decayed(steps: Term) -> Term:
        return _mean_loss(steps) <= power(_contraction, steps) * loss(theta)

    proof.have(decayed(number(0)), substituting=[start, empty])
    onward = Proof()
    onward.have(decayed(k + 1), shrinks + contracts * decayed(k), substituting=[one_more])
    proof.induction(k, [decayed(k)], onward)
    at_start = proof.have(loss(theta) > 0, proof.at(has_loss, {k: 0}), substituting=[start])
    proof.have(MANY_STEPS.conclusions[0], decayed(k) / at_start)
    return proof.of(MANY_STEPS)
