"""The sharp bound, repeated up to a horizon K with steps whose size adapts to R/β."""

from functools import cache

from ...checker.facts import FRESH_BATCH, POWER_STEPS, batch, batch_used, beta, iterate, loss, of_step, theta
from ...checker.notation import K, equal, eta, expectation, k_before, named, number, omega, power, scalars, x
from ...checker.proofs import Statement, Theorem
from ...checker.terms import Term, substitute
from ...proving import Proof
from ...sgd import readiness, reliability
from .definitions import HAS_LOSS, SMOOTH_STEP, STANDING, estimate, reached
from .one_step import positive_readiness, sharp_bound


def mean_loss(steps: Term) -> Term:
    return expectation(loss(iterate(steps, omega)), omega)


gain_at_horizon = named("G_K", (loss(theta) - mean_loss(K)) / loss(theta), "the gain of K steps from θ")


def sgd_runs(step_size: Term) -> tuple[Term, ...]:
    """Each run starts at θ and steps along ĝ on a fresh batch. The step size may depend on the iterate, written θ."""
    move = substitute(
        theta - step_size * estimate(theta, x), {theta: iterate(k_before, omega), x: batch_used(k_before, omega)}
    )
    return *FRESH_BATCH.assumptions, equal(iterate(0, omega), theta), equal(iterate(k_before + 1, omega), move)


(rho,) = scalars("ρ")
contraction = named("q", 1 - rho / (2 * beta), "the share of the loss that a step may leave")
_best_size = reliability / beta
_adapted, _along_the_run = {eta: _best_size}, {theta: iterate(k_before, omega)}

ADAPTED_STEP = Statement(
    "One step of size R/β shrinks the expected loss by the factor q",
    (*STANDING, substitute(SMOOTH_STEP, _adapted), readiness >= rho),
    (expectation(loss(substitute(reached, _adapted)), batch) <= contraction * loss(theta),),
)
MANY_STEPS = Statement(
    "Readiness along every run, up to a horizon K, bounds the gain of K steps",
    (
        *sgd_runs(_best_size),
        loss(iterate(k_before + 1, omega)) >= 0,
        *(substitute(assumption, _along_the_run) for assumption in ADAPTED_STEP.assumptions),
    ),
    (gain_at_horizon >= 1 - power(contraction, K),),
)


@cache
def _adapted_step() -> Theorem:
    proof, (*_, curved, smoothly, ready) = Proof(), ADAPTED_STEP.assumptions
    reliable, _ = positive_readiness(proof)
    sharp = proof.use(sharp_bound(), _adapted, given=[*STANDING, reliable / curved, smoothly])
    proof.have(ADAPTED_STEP.conclusions[0], HAS_LOSS * (sharp + ready / (2 * curved)))
    return proof.of(ADAPTED_STEP)


@cache
def k_step_bound() -> Theorem:
    proof, (_, start, move, not_negative, *_) = Proof(), MANY_STEPS.assumptions
    has_loss, k = substitute(HAS_LOSS, _along_the_run), k_before
    each_run = proof.use(_adapted_step(), _along_the_run)
    averaged_first = proof.use(FRESH_BATCH, {of_step(theta, x): loss(theta - _best_size * estimate(theta, x))})
    shrinks = proof.have(
        mean_loss(k + 1) <= contraction * mean_loss(k),
        expectation(each_run, omega) - averaged_first,
        substituting=[move],
    )
    now = proof.have(mean_loss(k) > 0, expectation(has_loss, omega))
    contracts = proof.have(contraction >= 0, (shrinks + expectation(not_negative, omega)) / now)
    empty, one_more = proof.apply(POWER_STEPS, {x: contraction})

    def decayed(steps: Term) -> Term:
        return mean_loss(steps) <= power(contraction, steps) * loss(theta)

    proof.have(decayed(number(0)), substituting=[start, empty])
    onward = Proof()
    onward.have(decayed(k + 1), shrinks + contracts * decayed(k), substituting=[one_more])
    (at_horizon,) = proof.up_to_horizon(k, x, [decayed(x)], onward)
    at_start = proof.have(HAS_LOSS, proof.at(has_loss, {k: 0}), substituting=[start])
    proof.have(MANY_STEPS.conclusions[0], at_horizon / at_start)
    return proof.of(MANY_STEPS)
