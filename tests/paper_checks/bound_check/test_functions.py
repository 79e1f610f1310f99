import math
import random

import numpy as np
import pytest
from hypothesis import assume

import trainability as tr


def sharp(*, strength, reliability, smoothness, lr):
    alpha = lr * smoothness / reliability
    return alpha * (1 - alpha / 2) * strength * reliability / smoothness


def inflated(**quantities):
    return 1.01 * sharp(**quantities)


def half_smoothness(*, smoothness, **others):
    return sharp(smoothness=smoothness / 2, **others)


def test_sharp_bound_holds_and_is_attained():
    result = tr.check_bound(examples=500)
    assert result.holds and result.counterexample is None
    assert (result.cases, result.skipped, len(result.families)) == (500, 0, 5)
    assert result.tightest.relative_slack < 1e-10


def test_papers_bound_holds_on_short_steps():
    result = tr.check_bound("paper", examples=200, seed=1)
    assert result.holds and 0 < result.skipped < 200
    assert result.tightest.relative_lr < 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("bound", [inflated, half_smoothness])
def test_false_neighbours_fall_on_the_smallest_problem(bound, seed):
    found = tr.check_bound(bound, examples=5, seed=seed).counterexample
    assert found.problem.inputs.shape == (1, 1)
    assert found.gain == pytest.approx(1) and found.bound > 1.009


@pytest.mark.parametrize("seed", range(3))
def test_a_bound_that_forgets_noise_falls_on_a_small_mini_batch(seed):
    result = tr.check_bound(lambda *, reliability, **rest: sharp(reliability=1.0, **rest), examples=200, seed=seed)
    assert result.counterexample.batch_size is not None and result.counterexample.reliability < 1
    assert result.counterexample.problem.inputs.shape == (2, 1)


def test_an_excess_of_one_in_a_billion_is_seen():
    assert not tr.check_bound(lambda **quantities: sharp(**quantities) + 1e-9, examples=20).holds


def test_equality_in_another_algebraic_form_is_never_refuted():
    def expanded(*, strength, reliability, smoothness, lr):
        return lr * strength - lr**2 * smoothness * strength / (2 * reliability)

    isotropic = tr.strategies.least_squares_problems(max_dimension=2, min_examples=2, max_condition=1)
    assert tr.check_bound(expanded, examples=400, steps=tr.strategies.sgd_steps(problems=isotropic)).holds


def test_every_reported_case_is_run_across_rounds():
    """Hypothesis is started afresh after 2,500 cases."""
    calls, shown = [], []

    def counting(**quantities):
        calls.append(quantities)
        return sharp(**quantities)

    result = tr.check_bound(counting, examples=2510, progress=lambda *state: shown.append(state))
    assert result.cases == len(calls) == 2510
    assert shown[-1] == ("cases", 2510, 2510)


@pytest.mark.parametrize("abstain", [lambda: None, lambda: -math.inf, lambda: assume(False)])
def test_a_bound_may_apply_to_some_steps_only(abstain):
    def descends(*, lr, smoothness, reliability):
        return 0 if lr <= 2 * reliability / smoothness else abstain()

    result = tr.check_bound(descends, examples=100)
    assert result.holds and result.cases == 100 and 0 < result.skipped < 100


@pytest.mark.parametrize(
    ("bound", "message"),
    [
        (lambda *, lr: 1 / 0, "failed at lr = 0.5, with ZeroDivisionError"),
        (lambda *, reliability: math.nan if reliability < 1 else None, "returned nan"),
        (lambda: "0", "not a real number"),
        (lambda *, lr: lr > 0, "returned True, which is not a real number"),
        (lambda: np.zeros(2), "not a real number"),
        (lambda: None, "made no claim in any of 50 cases"),
        (lambda *, eta: 0, "can take only .*eta"),
        ("shrap", "did you mean 'sharp'"),
        (3, "must be a function"),
    ],
)
def test_a_broken_bound_is_an_error_and_never_a_pass(bound, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tr.check_bound(bound, examples=50)


def test_a_bound_that_does_not_repeat_itself_is_still_refuted():
    answers = iter([2.0])
    assert tr.check_bound(lambda: next(answers, None), examples=5).counterexample.bound == 2


def test_the_seed_decides_the_result_and_global_generators_are_left_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()
    first, again, other = (tr.check_bound("paper", examples=60, seed=seed).to_dict() for seed in (3, 3, 4))
    assert first == again and first["tightest"] != other["tightest"]
    assert before == (random.getstate(), np.random.get_state()[1].tolist())
