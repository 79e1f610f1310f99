import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from itertools import count

import numpy as np
import psutil
import pytest
import sympy

from benchmarks.inequalities import inequalities
from trainability.proofs import (
    below,
    definite,
    equal,
    expectation,
    for_all,
    gradient,
    inverse,
    loss,
    matrices,
    norm,
    prove,
    scalars,
    sgd,
    sizes,
    smooth,
    sqrt,
    squared_norm,
    trace,
    vectors,
)
from trainability.theory.checker import deadline
from trainability.theory.checker.expansion import expand
from trainability.theory.checker.rules import check
from trainability.theory.evaluation import Evaluator
from trainability.theory.search import counterexamples, derivation
from trainability.theory.theorems import one_step

x, y, z, w, mu = scalars("x y z w μ")
n = sizes("n")
(u, v, t), (A, C) = vectors("u v t", n), matrices("A C", n)
X, Y = scalars("X Y", of=sgd.batch)
a, b = vectors("a b", sgd.p)
AMPLE = 120
SCHUR = x * (x - y) * (x - z) + y * (y - z) * (y - x) + z * (z - x) * (z - y)
POLYAK = [
    for_all([a, b], smooth(sgd.beta, a, b)),
    for_all(a, squared_norm(gradient(loss, a)) >= 2 * mu * loss(a)),
    sgd.beta > 0,
    mu > 0,
]
AFTER = loss(sgd.theta - sgd.g / sgd.beta)
FIRST_ORDER = sgd.eta * sgd.g.T @ (sgd.momentum * sgd.buffer + sgd.g) / loss(sgd.theta)


def stated(theorem, neighbour):
    """A bound of the ledger, with a false neighbour about its left side."""
    statement = theorem().statement
    return statement.conclusions, neighbour(statement.conclusions[0].args[0]), statement.assumptions


# A true conclusion, its false neighbour, and the assumptions of both.
PAIRS = {
    "linear": (x + 1 > 0, x - 1 > 0, [x > 0]),
    "a square": (x * x + y * y >= x * y, x * x + y * y > x * y, []),
    "a divisor": (x + 1 / x >= 2, x + 1 / x > 2, [x > 0]),
    "a negative divisor": (1 / (x - 1) < 0, 1 / (x - 1) < -1, [x < 1]),
    "a divisor that may be 0": (x / x <= 1, x / x >= 1, []),
    "by contradiction": (x > 0, x > 1, [x**3 > 0]),
    "an equation": (equal(x, 0), equal(x, 1), [equal(x * x + y * y, 0)]),
    "Motzkin": (x**4 * y**2 + x**2 * y**4 + 1 >= 3 * x**2 * y**2, x**4 * y**2 + x**2 * y**4 >= 3 * x**2 * y**2, []),
    "a multiplier that may be 0": (SCHUR >= 0, SCHUR > 0, [x >= 0, y >= 0, z >= 0]),
    "a size": (x / n <= x, x / n <= x / 2, [x >= 0]),
    "a large size": (1 / n <= Fraction(1, 50), 1 / n < Fraction(1, 50), [n >= 50]),
    "roots": (sqrt(x * y) <= (x + y) / 2, sqrt(x * y) <= (x + y) / 3, [x >= 0, y >= 0]),
    "Cauchy–Schwarz": ((u.T @ v) ** 2 <= squared_norm(u) * squared_norm(v), (u.T @ v) ** 2 <= squared_norm(u), []),
    "a triangle": (norm(u + v) <= norm(u) + norm(v), norm(u + v) >= norm(u) + norm(v), []),
    "a triangle of differences": (norm(u - v) <= norm(u - t) + norm(t - v), norm(u - v) <= norm(u - t), []),
    "Cauchy–Schwarz of sums": (
        ((u - t).T @ (v + t)) ** 2 <= squared_norm(u - t) * squared_norm(v + t),
        ((u - t).T @ (v + t)) ** 2 <= squared_norm(u - t) * squared_norm(v),
        [],
    ),
    "a variance": (expectation(X * X) >= expectation(X) ** 2, expectation(X * X) <= expectation(X) ** 2, []),
    "the order": (below(A + A, C + C), below(A @ A, C @ C), [below(0, A), below(A, C)]),
    "an inverse": (u.T @ inverse(A) @ u >= 0, u.T @ inverse(A) @ u >= u.T @ A @ u, [definite(A)]),
    "a matrix root": (equal(squared_norm(sqrt(A) @ u), u.T @ A @ u), below(sqrt(A), A), [below(0, A)]),
    "for all": (
        (1 - mu / sgd.beta) * loss(sgd.theta) >= AFTER,
        (1 - 2 * mu / sgd.beta) * loss(sgd.theta) >= AFTER,
        POLYAK,
    ),
    "reported": stated(one_step.reported_bound, lambda _: sgd.gain >= one_step.bound(1 - sgd.alpha / 3)),
    "sharp": (sgd.gain >= one_step.sharp_value, sgd.gain > one_step.sharp_value, one_step.ASSUMED),
    "upper": stated(one_step.upper_bound, lambda _: sgd.gain <= one_step.bound(1 + sgd.alpha / 3)),
    "ceiling": stated(one_step.strength_ceiling, lambda _: sgd.strength < 2 * sgd.beta),
    "preconditioned": stated(one_step.preconditioned_bound, lambda gain: gain >= 0),
    "momentum": stated(one_step.heavy_ball, lambda gain: gain >= FIRST_ORDER),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_truth_is_proved_and_its_neighbour_refuted(name):
    true, false, assumptions = PAIRS[name]
    proved, refuted = prove(true, assumptions, time_limit=AMPLE), prove(false, assumptions, time_limit=AMPLE)
    assert (proved.holds, refuted.holds) == (True, False), (proved, refuted)
    assert proved and not refuted
    check(replace(proved.theorem))
    assert proved.theorem.statement.assumptions == proved.proposition.assumptions
    assert proved.theorem.statement.conclusions == proved.proposition.conclusions


def test_seeded_inequalities_get_their_known_answers():
    for each in inequalities(20, seed=1):
        answer = prove(each.conclusion, each.assumptions, time_limit=AMPLE)
        assert answer.holds is each.is_true, each.kind
        if not each.is_true:
            evaluator = Evaluator({scalars(name): value for name, value in answer.counterexample.items()})
            assert evaluator.counterexample(each.conclusion)
            assert not any(map(evaluator.counterexample, each.assumptions))


def test_a_counterexample_is_a_real_loss_by_arithmetic_of_the_tests_own():
    claimed = sgd.gain >= sgd.eta * sgd.strength * (1 - sgd.eta * sgd.beta / 2)
    found = prove(claimed, one_step.ASSUMED).counterexample
    hessian, theta, eta, beta = found["∇²L"], found[sgd.theta], found["η"], found["β"]

    def value(at):
        return found["L(0)"] + found["∇L(0)"] @ at + at @ hessian @ at / 2

    slope = found["∇L(0)"] + hessian @ theta
    assert (found["ĝ"].mean(axis=0) == slope).all() and np.abs(np.linalg.eigvalsh(hessian.astype(float))).max() <= beta
    fall = value(theta) - sum(value(theta - eta * each) for each in found["ĝ"]) / found["B"]
    assert type(fall) is Fraction and fall < eta * (slope @ slope) * (1 - eta * beta / 2)


def test_a_counterexample_may_be_far_away_or_irrational():
    assert prove(x * x < 10**12 * x + 1, [x > 0]).counterexample[x] > 10**12
    assert prove(x > 5, [equal(x * x, 2)]).counterexample[x] in (sympy.sqrt(2), -sympy.sqrt(2))


def test_a_point_that_only_seems_to_refute_is_not_given(monkeypatch):
    monkeypatch.setattr(counterexamples._Problem, "shortfall", lambda _, points: -np.ones(points.shape[1]))
    assert prove(x * x >= 0, [x > 0]).holds


def test_a_wrong_certificate_proves_nothing(monkeypatch):
    monkeypatch.setattr(derivation, "expands_to", lambda *_: True)
    monkeypatch.setattr(derivation.Derivation, "directly", lambda self, line, _: self.have(line, y**2))
    answer = prove(x * x + y * y >= 0, time_limit=AMPLE)
    assert answer.holds is None and "rejected" in answer.reason


@pytest.mark.parametrize(
    "assumptions",
    [
        [x > 1, x < 0],
        [x * x + y * y < 2 * x * y],
        [squared_norm(u) < 0],
        [n < 1],
        [expectation(X * X) < expectation(X) ** 2],
        [for_all(a, loss(a) >= 1), loss(b) <= 0],
        [below(2, A), below(A, 1)],
        [x * (1 / x) > 1],
    ],
)
def test_contradictory_assumptions_are_reported_and_not_used(assumptions):
    answer = prove(assumptions[0], assumptions, time_limit=AMPLE)
    assert answer.holds is None and answer.contradictory and "contradictory" in answer.reason


def test_assumptions_that_nothing_is_found_to_meet_give_no_theorem():
    answer = prove(n > 1, [n > 1, n < 2], time_limit=2)
    assert answer.holds is None
    with pytest.raises(ValueError, match="no theorem"):
        _ = answer.latex


def test_an_undecided_answer_gives_the_remainder():
    """It is true of affine functions only, so there is neither a proof nor a counterexample in the family."""
    first, second, middle = (scalars("F", of=each) for each in (z, w, (z + w) / 2))
    answer = prove(first + second + x * x + y >= 2 * middle, [y >= 0], time_limit=AMPLE)
    assert answer.holds is None and not answer.contradictory and "remainder" in answer.reason
    assert middle in answer.remainder.subterms and y not in answer.remainder.subterms


def test_what_is_true_of_quadratics_only_is_refuted():
    trapezium = (gradient(loss, a) + gradient(loss, b)).T @ (b - a) / 2
    assert "Huber" in prove(loss(b) >= loss(a) + trapezium, time_limit=AMPLE).reason


def test_an_irrational_constant_reaches_z3():
    found = prove(y > sqrt(3), [equal(x * x, sqrt(2)), equal(y, x * x)], time_limit=AMPLE).counterexample
    assert sympy.simplify(found[y] - sympy.sqrt(2)) == 0


def doubled(count):
    point = sgd.theta
    for _ in range(count):
        point = point - gradient(loss, point)
    return point


def test_a_formula_that_doubles_with_each_step_is_never_written_whole():
    assert "State its steps as a sequence" in prove(loss(doubled(40)) <= loss(sgd.theta)).reason
    refuted = prove(loss(doubled(9)) <= loss(sgd.theta), time_limit=AMPLE)
    assert refuted.holds is False and len(refuted.reason) < 1500


def test_the_order_makes_only_the_difference_symmetric():
    assert prove(equal((C - A).T, C - A), below(A, C)).holds
    assert prove(equal(A.T, A), below(A, C)).holds is False
    assert prove(equal(A.T, A), below(0, A)).holds


def test_a_false_hint_is_not_assumed():
    answer = prove(x * x >= 0, via=[x > 0], time_limit=2)
    assert answer.holds is None and "the hint x > 0" in answer.reason


@pytest.mark.parametrize("conclusion", [(x + y + z + w + 1) ** 400 >= 0, (x + y + z + w) ** 12 + (x - y * z) ** 8 >= 0])
def test_the_limit_stops_it_and_leaves_nothing_running(conclusion):
    threads, children, start = threading.active_count(), psutil.Process().children(), time.process_time()
    assert prove(conclusion, time_limit=0.5).holds is not False
    assert time.process_time() - start < 5
    assert (threading.active_count(), psutil.Process().children()) == (threads, children)


def test_threads_get_the_answers_of_one_and_no_generator_moves():
    state = np.random.get_state()[1].copy()
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(
            lambda k: prove(x**4 + y**4 >= Fraction(k, 4) * x * x * y * y, time_limit=AMPLE), range(4, 12)
        )
        assert [answer.holds for answer in answers] == [True] * 5 + [False] * 3
    assert (np.random.get_state()[1] == state).all()


def test_a_proof_for_finitely_many_outcomes_says_so():
    assert "finitely many" in prove(expectation(X**4) >= 0).reason
    assert "finitely many" not in prove(expectation(X**2) >= 0).reason


def test_a_certificate_does_not_depend_on_which_letters_the_process_met_first():
    def proofs(mark, way):
        p, q, r = letters = scalars(f"p{mark} q{mark} r{mark}")
        for letter in letters[::way]:
            expand(letter)
        answers = [
            prove(p**4 + q**4 + r**4 >= p * q * r * (p + q + r), time_limit=AMPLE),
            prove((p + q) * (q + r) * (p + r) >= 8 * p * q * r, [p > 0, q > 0, r > 0], time_limit=AMPLE),
        ]
        return [answer.latex.replace(mark, "") for answer in answers]

    assert proofs("Q", 1) == proofs("W", -1)


def test_the_ledgers_searches_run_under_no_clock(monkeypatch):
    hours = count()
    monkeypatch.setattr(deadline, "monotonic", lambda: 3600.0 * next(hours))
    assert one_step.upper_bound.__wrapped__().statement.conclusions == one_step.upper_bound().statement.conclusions


def test_a_counterexample_meets_the_order_and_inverts_its_matrix():
    square = matrices("S", 3)
    found = prove(trace(inverse(square)) <= trace(square), [definite(square)]).counterexample["S"].astype(float)
    assert np.linalg.eigvalsh(found).min() > 0 and (found == found.T).all()
    assert np.linalg.inv(found).trace() > found.trace()


def test_an_assumption_about_all_values_is_met_at_all_of_them():
    found = prove(y * y <= 3, [for_all(x, x * x + y * x + 1 >= 0)]).counterexample[y]
    assert 3 < found**2 <= 4
    assert 1 < prove(y * y <= 1, [for_all(x, x * x + y * x + 1 > 0)]).counterexample[y] ** 2 < 4


def test_an_attempt_that_ran_out_of_time_is_mentioned(monkeypatch):
    def too_slow(*_):
        raise deadline.OutOfTime

    monkeypatch.setattr(derivation.Finder, "find", too_slow)
    answer = prove(x * x + y * y >= x * y)
    assert answer.holds is None and answer.reason.endswith("A longer time_limit may help.")
