"""Beside each claim stands a false one. Its proof is rejected, and a real object shows that it is false."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from tests.paper_checks.ledger.support import judged_with, stating
from trainability.constructions.any_data import any_data
from trainability.constructions.any_depth import LAYERS, any_depth
from trainability.constructions.blocks import BALANCED_LABELS, HALVES, explicitly, other_labels
from trainability.constructions.comparisons import label_blindness, rank_inversion, wide
from trainability.constructions.dead import bad_start, decay, offset, readiness_inversion, variance
from trainability.constructions.stuck import BALANCED, counterexample, no_readiness, reaches_ceiling
from trainability.numerics.diagnostics import forecast_estimator
from trainability.paper_checks.ledger import quadratics
from trainability.paper_checks.ledger.checkpoints import (
    MEASURED,
    STEP_SIZE,
    arbitrary_checkpoint,
    dead_family,
    every_start,
    exact,
    member,
    on_inputs,
    two_tasks,
    uneven_dead_network,
    whole_model,
    with_every_batch,
    zero_head,
)
from trainability.paper_checks.ledger.claims import CLAIMS, Part
from trainability.paper_checks.ledger.in_torch import deep_model
from trainability.paper_checks.ledger.quadratics import (
    CONVEX,
    ROUND,
    SADDLE,
    START,
    adapted_runs,
    every_batch,
    every_forecast,
    one_forecast,
    one_step,
    preconditioned,
    two_weights,
    with_momentum,
)
from trainability.paper_checks.ledger.verify import failure, judge
from trainability.theory import sgd
from trainability.theory.checker.facts import beta
from trainability.theory.checker.notation import expectation, number, ones, squared_norm
from trainability.theory.checker.proofs import Theorem
from trainability.theory.checker.rules import check
from trainability.theory.checker.symbols import d, n
from trainability.theory.checker.terms import Rejected, make
from trainability.theory.evaluation import STEPS_TRIED, Evaluator, Example
from trainability.theory.theorems.many_steps import (
    AT_HORIZON,
    ONE_STEP,
    control_variate,
    k_step_bound,
    rho,
    rollout_iterate,
    second_order_error,
)
from trainability.theory.theorems.networks import BIASED_ON_INPUTS, SHALLOW, F, gradients, mean_loss, y
from trainability.theory.theorems.one_step import (
    SMOOTH_STEP,
    batch_moments,
    curvature_blindness,
    heavy_ball,
    preconditioned_bound,
    reported_bound,
    sharp_bound,
    sharp_value,
    strength_ceiling,
    upper_bound,
)
from trainability.theory.theorems.ranks import s, singular_kernel
from trainability.theory.theorems.zero_head import entk_at_zero_head, realisable_features, stuck


def concluding(theorem, position, change):
    """The same proof, with another right side for one conclusion wherever that line stands."""
    old = theorem.statement.conclusions[position]
    new = make(old.op, old.args[0], change(old.args[1]))

    def changed(lines):
        return tuple(new if line is old else line for line in lines)

    statement = replace(theorem.statement, conclusions=changed(theorem.statement.conclusions))
    return Theorem(statement, tuple(replace(step, lines=changed(step.lines)) for step in theorem.steps))


def without(theorem, dropped):
    """The same proof without one assumption, which may be given by its position."""
    dropped = theorem.statement.assumptions[dropped] if isinstance(dropped, int) else dropped
    kept = tuple(line for line in theorem.statement.assumptions if line is not dropped)
    assert len(kept) < len(theorem.statement.assumptions)
    return stating(theorem, assumptions=kept)


def changed(example, values):
    """None takes a measurement away."""
    return Example(
        example.description, {key: each for key, each in {**example.values, **values}.items() if each is not None}
    )


def flipped_label():
    """`balanced` with one label changed, and the path of its mse descent."""
    checkpoint, labels = member("balanced", 4), exact([1, 1, 1, -1])
    path = [zero_head(checkpoint.values[F])]
    for _ in range(STEPS_TRIED):
        slopes = [MEASURED[each](*path[-1], labels) for each in gradients(SHALLOW, mean_loss(SHALLOW, "mse"))]
        path.append([at - STEP_SIZE * slope.reshape(at.shape) for at, slope in zip(path[-1], slopes, strict=True)])
    weights, head = SHALLOW.sequences
    return changed(checkpoint, {y: labels, weights: lambda k: path[int(k)][0], head: lambda k: path[int(k)][1]})


def balanced(general):
    return explicitly(general, BALANCED.members)


def on_round(alpha):
    return one_step(ROUND, alpha)


NEIGHBOURS = {
    "zero-head-gradient": lambda: (
        without(stuck(SHALLOW, "mse"), -1),
        flipped_label(),
    ),
    "zero-head-entk": lambda: (
        concluding(entk_at_zero_head(BIASED_ON_INPUTS), 0, lambda kernel: kernel - ones(n) @ ones(n).T),
        arbitrary_checkpoint(),
    ),
    "realisable-features": lambda: (
        without(realisable_features(), F >= 0),
        changed(arbitrary_checkpoint(), {F: exact([[1, -2], [0, 3], [1, 1]])}),
    ),
    "regression-counterexample": lambda: (
        concluding(balanced(counterexample(BALANCED, "mse")), 3, lambda rank: rank + 1),
        member("balanced", 4),
    ),
    "classification-counterexample": lambda: (
        concluding(balanced(counterexample(BALANCED, "logistic")), 7, lambda _: n - 1),
        member("balanced", 4),
    ),
    "random-init-progress": lambda: (
        without(explicitly(wide(), HALVES), d >= 18 * n),
        every_start(2, 2),
    ),
    "label-blindness": lambda: (
        without(label_blindness(), -1),
        changed(two_tasks(), {other_labels: exact([-1, -1, 1, 1])}),
    ),
    "rank-inversion": lambda: (
        concluding(explicitly(rank_inversion(), HALVES), 2, lambda _: number(1)),
        two_tasks(),
    ),
    "rank-ceiling": lambda: (
        concluding(singular_kernel(), 0, lambda rank: rank - 1),
        whole_model(stuck=True),
    ),
    "deep-counterexample": lambda: (
        concluding(explicitly(any_depth("logistic"), LAYERS), 1, lambda _: number(95, 100) * (n - 1)),
        deep_model("tanh", 2),
    ),
    "stuck-on-any-data": lambda: (concluding(any_data("mse"), 3, lambda _: n), on_inputs()),
    "batch-second-moment": lambda: (
        concluding(batch_moments(), 1, lambda moment: moment + moment.args[1] / n),
        every_batch(2),
    ),
    "readiness-bound": lambda: (
        without(reported_bound(), SMOOTH_STEP),
        changed(on_round("1/2"), {beta: Fraction(1, 2)}),
    ),
    "readiness-bound-sharp": lambda: (
        concluding(sharp_bound(), 0, lambda bound: number(101, 100) * bound),
        on_round(1),
    ),
    "readiness-upper-bound": lambda: (
        concluding(upper_bound(), 0, lambda _: sharp_value),
        one_step(SADDLE, Fraction(1)),
    ),
    "strength-ceiling": lambda: (concluding(strength_ceiling(), 0, lambda _: beta), on_round(1)),
    "readiness-preconditioned": lambda: (
        concluding(preconditioned_bound(), 0, lambda bound: number(101, 100) * bound),
        preconditioned(ROUND, Fraction(1, 10)),
    ),
    "momentum-one-step": lambda: (
        concluding(
            heavy_ball(), 0, lambda bound: bound + expectation(squared_norm(sgd.g_hat - sgd.g), sgd.batch) / 10**4
        ),
        with_momentum(ROUND),
    ),
    "readiness-k-step": lambda: (
        without(k_step_bound(), -1),
        changed(adapted_runs(3), {rho: Fraction(59, 10)}),
    ),
    "readiness-curvature-blind": lambda: (
        concluding(curvature_blindness(), 2, lambda _: number(1)),
        two_weights(Fraction(1)),
    ),
    "readiness-saddle": lambda: (
        without(no_readiness(), BALANCED_LABELS[1]),
        with_every_batch(changed(flipped_label(), {BALANCED.widening.matrix: np.eye(4, dtype=object), s: 1}), 1),
    ),
    "gain-rewards-a-bad-start": lambda: (
        concluding(bad_start(), 4, lambda _: (1 - decay) * offset**2 / (variance + offset**2)),
        with_every_batch(uneven_dead_network(Fraction(1, 4)), 2),
    ),
    "readiness-inversion": lambda: (
        concluding(explicitly(readiness_inversion(), HALVES), 7, lambda _: number(1, 2)),
        dead_family(4),
    ),
    "forecast-control-variate": lambda: (
        without(control_variate(), -3),
        changed(
            every_forecast(CONVEX, 2),
            {
                rollout_iterate: lambda *_: START,
                AT_HORIZON.forecast: None,
            },
        ),
    ),
    "forecast-one-step": lambda: (
        concluding(second_order_error(), 1, lambda bound: bound / 100),
        one_forecast(CONVEX, Fraction(5)),
    ),
}
UNBALANCED_FEATURES = exact([[2, 0, 0, 1], [0, 2, 0, 1], [0, 0, 2, 1], [1, 1, 1, 2]]) * Fraction(1, 2)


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
    result = judged_with("readiness-bound-sharp", Part(neighbour, [example]))
    rejected, refuted = result.evidence
    assert result.holds is False
    step = next(
        k for k, each in enumerate(neighbour.steps, start=1) if neighbour.statement.conclusions[0] in each.lines
    )
    assert f"step {step}: its certificate leaves a remainder" in rejected.description
    assert "fails on a quadratic with Hessian 2I" in refuted.description


def test_contradictory_assumptions_prove_nothing():
    sound = strength_ceiling()
    vacuous = replace(sound, statement=replace(sound.statement, assumptions=(*sound.statement.assumptions, beta < 0)))
    for examples in [], [on_round(1)]:
        result = judged_with("strength-ceiling", Part(vacuous, examples))
        assert [each.holds for each in result.evidence] == [True, False]
        assert result.holds is False


def test_a_proof_about_letters_that_do_not_fit_the_object_fails():
    features = BALANCED.members.fill(BALANCED.features)[0]
    wrong_object = changed(member("balanced", 4), {features: lambda: UNBALANCED_FEATURES})
    result = judged_with("rank-ceiling", Part(balanced(reaches_ceiling(BALANCED)), [wrong_object]))
    assert result.holds is False
    assert "F is defined as" in result.evidence[1].description


def test_plain_rollouts_miss_the_forecasts_second_order_bound():
    example, bounds = one_forecast(CONVEX, Fraction(1, 100)), second_order_error().statement.conclusions[:2]
    plain = [make(line.op, ONE_STEP.plain - sgd.gain, line.args[1]) for line in bounds]
    assert failure(bounds, Evaluator(example.values), example) is None
    assert "the left side is" in failure(plain, Evaluator(example.values), example)


@pytest.mark.parametrize("claim", ["forecast-control-variate", "forecast-one-step"])
@pytest.mark.parametrize("compared", ["corrected", "F"])
def test_an_estimator_with_another_weight_fails_the_claims(claim, compared, monkeypatch):
    """The weighting is compared by itself, and again as part of the whole estimator."""
    if compared == "F":
        sound = forecast_estimator.corrected
        monkeypatch.setattr(quadratics, "_corrected", lambda *parts: sound(*np.array(parts, float)))
    monkeypatch.setattr(forecast_estimator, "corrected", lambda gain, linear, expected: gain + expected - linear)
    result = judge(CLAIMS[claim])
    assert result.holds is False
    assert f"{compared} is defined as" in result.evidence[1].description
