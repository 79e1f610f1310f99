"""Beside each claim stands a false one. Its proof is rejected, and a real object shows that it is false."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from trainability.constructions.matrices.existence import HALVES, MEMBERS, explicitly
from trainability.constructions.matrices.explicit import filled_in
from trainability.constructions.matrices.hypotheses import BALANCED, BALANCED_LABELS, other_labels
from trainability.constructions.theorems import any_data, any_depth, comparisons, dead, random_start, stuck
from trainability.constructions.theorems.readiness_inversion import readiness_inversion
from trainability.numerics.diagnostics import forecast_estimator as estimate
from trainability.paper_checks.ledger.claims import CLAIMS
from trainability.paper_checks.ledger.examples import forecast as rollouts
from trainability.paper_checks.ledger.examples import networks, smooth
from trainability.paper_checks.ledger.examples.any_data import on_inputs
from trainability.paper_checks.ledger.examples.deep import deep_model
from trainability.paper_checks.ledger.examples.random_starts import every_start
from trainability.paper_checks.ledger.examples.runs import adapted_runs
from trainability.paper_checks.ledger.judge import failure, judge
from trainability.paper_checks.ledger.support import SUPPORT, Support
from trainability.theory import sgd
from trainability.theory.checker import facts as smoothness
from trainability.theory.checker.notation import d, k, n, number, ones
from trainability.theory.checker.proofs import Theorem
from trainability.theory.checker.rules import check
from trainability.theory.checker.terms import Rejected, make
from trainability.theory.evaluation import Evaluator, Example
from trainability.theory.theorems.bounds import (
    control_variate,
    curvature,
    definitions,
    forecast,
    many_steps,
    momentum,
    one_step,
    preconditioned,
    second_moment,
)
from trainability.theory.theorems.networks import null_gradient, zero_head
from trainability.theory.theorems.networks.definitions import SHALLOW, F, W, y
from trainability.theory.theorems.networks.ranks import s
from trainability.theory.theorems.searched import searched


def concluding(theorem, position, change):
    """The same proof, with another right side for one conclusion wherever that line stands."""
    old = theorem.statement.conclusions[position]
    new = make(old.op, old.args[0], change(old.args[1]))

    def changed(lines):
        return tuple(new if line is old else line for line in lines)

    statement = replace(theorem.statement, conclusions=changed(theorem.statement.conclusions))
    return Theorem(statement, tuple(replace(step, lines=changed(step.lines)) for step in theorem.steps))


def without(theorem, dropped):
    kept = tuple(line for line in theorem.statement.assumptions if line is not dropped)
    assert len(kept) < len(theorem.statement.assumptions)
    return replace(theorem, statement=replace(theorem.statement, assumptions=kept))


def changed(example, values):
    """None takes a measurement away."""
    return Example(
        example.description, {key: each for key, each in {**example.values, **values}.items() if each is not None}
    )


def flipped_label(loss):
    checkpoint, labels = networks.member("balanced", 4), networks.exact([1, 1, 1, -1])
    start = networks.zero_head(SHALLOW, checkpoint.values[W])
    return changed(checkpoint, {y: labels, **networks.descent(SHALLOW, loss, start, labels)})


def balanced(general):
    return explicitly(general, MEMBERS["balanced"])


def on_round(alpha):
    return smooth.one_step(smooth.ROUND, Fraction(alpha))


NEIGHBOURS = {
    "zero-head-gradient": lambda: (
        without(zero_head.stuck(SHALLOW, "mse"), zero_head.stuck_statement(SHALLOW, "mse").assumptions[-1]),
        flipped_label("mse"),
    ),
    "zero-head-entk": lambda: (
        concluding(zero_head.entk_at_zero_head(), 1, lambda kernel: kernel - ones(n) @ ones(n).T),
        networks.arbitrary_checkpoint(),
    ),
    "realisable-features": lambda: (
        without(zero_head.realisable_features(), F >= 0),
        changed(networks.arbitrary_checkpoint(), {F: networks.exact([[1, -2], [0, 3]])}),
    ),
    "regression-counterexample": lambda: (
        concluding(balanced(stuck.counterexample(BALANCED, "mse")), 3, lambda rank: rank + 1),
        networks.member("balanced", 4, 1, "mse"),
    ),
    "classification-counterexample": lambda: (
        concluding(balanced(stuck.counterexample(BALANCED, "logistic")), 7, lambda _: n - 1),
        networks.member("balanced", 4, 1, "logistic"),
    ),
    "random-init-progress": lambda: (
        without(explicitly(random_start.wide(), HALVES), d >= 18 * n),
        every_start(2, 2),
    ),
    "label-blindness": lambda: (
        without(comparisons.label_blindness(), comparisons.LABEL_BLINDNESS.assumptions[-1]),
        changed(networks.two_tasks(), {other_labels: networks.exact([-1, -1, 1, 1])}),
    ),
    "rank-inversion": lambda: (
        concluding(explicitly(comparisons.rank_inversion(), HALVES), 2, lambda _: number(1)),
        networks.two_tasks(),
    ),
    "rank-ceiling": lambda: (
        concluding(null_gradient.singular_kernel(), 0, lambda rank: rank - 1),
        networks.whole_model(stuck=True),
    ),
    "deep-counterexample": lambda: (
        concluding(any_depth.any_depth(), 1, lambda _: number(95, 100) * (n - 1)),
        deep_model("tanh", 2),
    ),
    "stuck-on-any-data": lambda: (concluding(any_data.any_data(), 3, lambda _: n), on_inputs(mixed=True)),
    "batch-second-moment": lambda: (
        concluding(second_moment.batch_second_moment(), 1, lambda moment: moment + moment.args[1] / n),
        smooth.every_batch(smooth.CONVEX),
    ),
    "readiness-bound": lambda: (
        without(one_step.reported_bound(), definitions.SMOOTH_STEP),
        changed(on_round("1/2"), {smoothness.beta: Fraction(1, 2)}),
    ),
    "readiness-bound-sharp": lambda: (
        concluding(one_step.sharp_and_tight(), 0, lambda bound: number(101, 100) * bound),
        on_round(1),
    ),
    "readiness-upper-bound": lambda: (
        concluding(one_step.upper_bound(), 0, lambda _: one_step.sharp_value),
        smooth.one_step(smooth.SADDLE, Fraction(1)),
    ),
    "strength-ceiling": lambda: (concluding(one_step.strength_ceiling(), 0, lambda _: smoothness.beta), on_round(1)),
    "readiness-preconditioned": lambda: (
        concluding(searched(preconditioned.ANY_STEP), 0, lambda bound: number(101, 100) * bound),
        smooth.preconditioned(smooth.ROUND, Fraction(1)),
    ),
    "momentum-one-step": lambda: (
        concluding(searched(momentum.HEAVY_BALL), 0, lambda bound: bound + momentum.noise / 10**4),
        smooth.with_momentum(smooth.ROUND),
    ),
    "readiness-k-step": lambda: (
        without(many_steps.k_step_bound(), many_steps.MANY_STEPS.assumptions[-1]),
        changed(adapted_runs(smooth.LEAST_SQUARES, 3), {many_steps.rho: Fraction(59, 10)}),
    ),
    "readiness-curvature-blind": lambda: (
        concluding(curvature.curvature_blindness(), 2, lambda _: number(1)),
        smooth.two_weights(Fraction(1)),
    ),
    "readiness-saddle": lambda: (
        without(stuck.no_readiness(), BALANCED_LABELS[1]),
        networks.with_every_batch(changed(flipped_label("mse"), {BALANCED.widen: np.eye(4, dtype=object), s: 1}), 1),
    ),
    "gain-rewards-a-bad-start": lambda: (
        concluding(
            dead.bad_start(), 4, lambda _: (1 - dead.decay(k)) * dead.offset**2 / (dead.variance + dead.offset**2)
        ),
        networks.with_every_batch(networks.uneven_dead_network(Fraction(1, 4)), 2),
    ),
    "readiness-inversion": lambda: (
        concluding(explicitly(readiness_inversion(), HALVES), 7, lambda _: number(1, 2)),
        networks.dead_family(4),
    ),
    "forecast-control-variate": lambda: (
        without(control_variate.control_variate(), control_variate.ROLLOUTS_DESCEND[1]),
        changed(
            rollouts.every_forecast(smooth.CONVEX, 2),
            {
                control_variate.rollout_iterate: lambda *_: smooth.CONVEX.start,
                control_variate.AT_HORIZON.forecast: None,
            },
        ),
    ),
    "forecast-one-step": lambda: (
        concluding(forecast.second_order_error(), 1, lambda bound: bound / 100),
        rollouts.one_forecast(smooth.CONVEX, Fraction(5)),
    ),
}
UNBALANCED_FEATURES = networks.exact([[2, 0, 0, 1], [0, 2, 0, 1], [0, 0, 2, 1], [1, 1, 1, 2]]) * Fraction(1, 2)


@pytest.mark.parametrize("claim", CLAIMS)
def test_a_false_neighbour_is_rejected_and_has_a_witness(claim):
    neighbour, example = NEIGHBOURS[claim]()
    with pytest.raises(Rejected):
        check(neighbour)
    evaluator = Evaluator(example.values)
    assert failure(neighbour.statement.assumptions, evaluator, example) is None
    assert "the left side is" in failure(neighbour.statement.conclusions, evaluator, example)


def test_the_ledger_reports_both_the_rejection_and_the_witness():
    neighbour, example = NEIGHBOURS["readiness-bound-sharp"]()
    result = judge(CLAIMS["readiness-bound-sharp"], Support({neighbour: [example]}))
    rejected, refuted = result.evidence
    assert result.holds is False
    assert "step 7: its certificate leaves a remainder" in rejected.description
    assert "fails on a quadratic with Hessian 2I" in refuted.description


def test_contradictory_assumptions_prove_nothing():
    sound = one_step.strength_ceiling()
    vacuous = replace(
        sound, statement=replace(sound.statement, assumptions=(*sound.statement.assumptions, smoothness.beta < 0))
    )
    for examples in [], [on_round(1)]:
        result = judge(CLAIMS["strength-ceiling"], Support({vacuous: examples}))
        assert [each.holds for each in result.evidence] == [True, False]
        assert result.holds is False


def test_a_proof_about_letters_that_do_not_fit_the_object_fails():
    features = filled_in(BALANCED.features, MEMBERS["balanced"])
    wrong_object = changed(networks.member("balanced", 4), {features: lambda: UNBALANCED_FEATURES})
    result = judge(CLAIMS["rank-ceiling"], Support({balanced(stuck.reaches_ceiling(BALANCED)): [wrong_object]}))
    assert result.holds is False
    assert "F is defined as" in result.evidence[1].description


def test_plain_rollouts_miss_the_forecasts_second_order_bound():
    example, bounds = rollouts.one_forecast(smooth.CONVEX, Fraction(1, 100)), forecast.SECOND_ORDER.conclusions[:2]
    plain = [make(line.op, forecast.ONE_STEP.plain - sgd.gain, line.args[1]) for line in bounds]
    assert failure(bounds, Evaluator(example.values), example) is None
    assert "the left side is" in failure(plain, Evaluator(example.values), example)


@pytest.mark.parametrize("claim", ["forecast-control-variate", "forecast-one-step"])
def test_an_estimator_with_another_weight_fails_the_claims(claim, monkeypatch):
    monkeypatch.setattr(estimate, "corrected", lambda gain, linear, expected: gain + expected - linear)
    result = judge(CLAIMS[claim], SUPPORT[claim]())
    assert result.holds is False
    assert "F is defined as" in result.evidence[1].description
