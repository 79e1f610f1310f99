"""Where each rollout by itself is SGD, the forecast's control variate has mean zero."""

from functools import cache

from ...checker.facts import (
    FRESH_BATCH,
    SAME_MEAN,
    SAME_RUNS,
    batch,
    batch_used,
    draws,
    followed,
    iterate,
    loss,
    moved,
    of_run,
    of_step,
    rollout,
    theta,
    variable,
)
from ...checker.notation import K, equal, eta, expectation, k_before, matrix, number, p, scalars, x
from ...checker.proofs import Statement, Theorem
from ...checker.terms import NO_AXIS, Operand, Symbol, Term
from ...proving import Proof
from ...sgd import g, g_hat, unbiased
from .definitions import estimate, gain_on, quadratic, signal
from .forecast import estimates, mean
from .forecast_weight import weight
from .many_steps import gain_at_horizon, sgd_runs

rollout_iterate = Symbol("θ′", 3, (p, NO_AXIS), meaning="θ′(k, t, D) is where rollout t stands after k steps")
gradient_sum = Symbol("Z", 3, (p, NO_AXIS), meaning="Z(k, t, D) sums the gradients at θ of rollout t's first k batches")


def _stands(steps: Operand) -> Term:
    return rollout_iterate(steps, rollout, draws)


def _summed(steps: Operand) -> Term:
    return gradient_sum(steps, rollout, draws)


_own_batch = batch_used(k_before, followed)
_, _START, _MOVE = _RUNS = sgd_runs(eta)
(_FAIR,) = SAME_MEAN.assumptions
ROLLOUTS_DESCEND = (
    equal(_stands(0), theta),
    equal(_stands(k_before + 1), _stands(k_before) - eta * estimate(_stands(k_before), _own_batch)),
)
_SUMS = equal(_summed(0), 0), equal(_summed(k_before + 1), _summed(k_before) + estimate(theta, _own_batch))

(fixed_weight,), hessian = scalars("w"), matrix("H", p, p)
AT_HORIZON = estimates(loss(_stands(K)), _summed(K), K * eta, draws)
any_quadratic = quadratic((moved - theta).T @ hessian @ (moved - theta) / 2, "any quadratic that is tangent to L at θ")
_first = estimate(theta, batch_used(0, followed))
ON_QUADRATIC = estimates(
    any_quadratic(theta - eta * _first), _first, eta, draws, suffix="_Q", where=", for one step on Q"
)
_missed_curvature = expectation(g_hat.T @ hessian @ g_hat, batch) - mean(_first.T @ hessian @ _first)

CONTROL_VARIATE = Statement(
    "Rollouts of SGD give the control variate mean zero, so that no fixed weight leaves a bias",
    (*_RUNS, unbiased, _FAIR, *ROLLOUTS_DESCEND, *_SUMS),
    (
        equal(
            AT_HORIZON.forecast,
            AT_HORIZON.plain + weight(AT_HORIZON.plain, AT_HORIZON.linear, AT_HORIZON.expected) * AT_HORIZON.variate,
        ),
        equal(expectation(AT_HORIZON.variate, draws), 0),
        equal(expectation(AT_HORIZON.plain + fixed_weight * AT_HORIZON.variate, draws), gain_at_horizon),
        equal(
            ON_QUADRATIC.plain + ON_QUADRATIC.variate - gain_on(any_quadratic),
            eta**2 / 2 * _missed_curvature / loss(theta),
        ),
    ),
)
AT_OWN_WEIGHT = (
    equal(expectation(AT_HORIZON.forecast, draws), gain_at_horizon),
    equal(ON_QUADRATIC.forecast - gain_on(any_quadratic), CONTROL_VARIATE.conclusions[-1].args[1]),
)
"""The last two conclusions with the forecast's own weight. Both are false in general."""


def _ends_as_its_run(proof: Proof) -> Term:
    """A rollout and the run whose batches it takes start alike and step alike, so they end alike."""
    own_start, own_move = ROLLOUTS_DESCEND

    def alike(steps: Term) -> Term:
        return equal(_stands(steps), iterate(steps, followed))

    def stepped(run: Term) -> Term:
        return iterate(k_before, run) - eta * estimate(iterate(k_before, run), batch_used(k_before, run))

    start = proof.use(SAME_RUNS, {of_run(x): iterate(0, x) - theta}, given=[_FAIR, _START])
    move = proof.use(
        SAME_RUNS,
        {of_run(x): iterate(k_before + 1, x) - stepped(x)},
        given=[_FAIR, _MOVE],
        giving=equal(iterate(k_before + 1, followed), stepped(followed)),
    )
    proof.have(alike(number(0)), own_start - start)
    onward = Proof()
    onward.have(alike(k_before + 1), substituting=[own_move, move, alike(k_before)])
    return proof.up_to_horizon(k_before, x, [alike(x)], onward)[0]


def _mean_pull(proof: Proof) -> Term:
    """Each batch of a rollout adds ‖∇L‖² to the mean of ∇Lᵀ Z."""
    empty, one_more = _SUMS

    def pull(steps: Term) -> Term:
        return equal(expectation(g.T @ _summed(steps), draws), steps * signal)

    as_a_run = proof.use(SAME_MEAN, {variable.data(x): g.T @ estimate(theta, batch_used(k_before, x))})
    as_a_batch = proof.use(FRESH_BATCH, {of_step(moved, x): g.T @ estimate(theta, x)})
    each = proof.have(equal(as_a_run.args[0], signal), as_a_run + as_a_batch + g.T @ unbiased)
    proof.have(pull(number(0)), substituting=[empty])
    onward = Proof()
    onward.have(pull(k_before + 1), pull(k_before) + each, substituting=[one_more])
    return proof.up_to_horizon(k_before, x, [pull(x)], onward)[0]


@cache
def control_variate() -> Theorem:
    proof, (own_weight, mean_zero, no_bias, at_full_weight) = Proof(), CONTROL_VARIATE.conclusions
    proof.have(own_weight)
    proof.have(mean_zero, -(eta * mean(_mean_pull(proof)) / loss(theta)))
    ends_alike = _ends_as_its_run(proof)
    same_loss = proof.use(SAME_MEAN, {variable.data(x): loss(iterate(K, x))})
    proof.have(no_bias, fixed_weight * mean_zero - mean(same_loss) / loss(theta), substituting=[ends_alike])
    proof.have(at_full_weight, -(eta * (g.T @ unbiased) / loss(theta)))
    return proof.of(CONTROL_VARIATE)
