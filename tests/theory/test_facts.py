"""The facts are taken on trust, so at least each must be true wherever we try it."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from trainability.paper_checks.ledger import quadratics
from trainability.paper_checks.ledger.checkpoints import FUNCTIONS, every_start
from trainability.paper_checks.ledger.quadratics import adapted_runs, every_forecast
from trainability.theory.checker import facts
from trainability.theory.checker.symbols import K, d, m, n, omega, x, z
from trainability.theory.evaluation import Evaluator

GRID = [Fraction(each) for each in (-9, "-1/2", 0, "1/3", 1, "5/2", 12)]


def _spectra():
    generator = np.random.default_rng(0)
    left, right = (np.linalg.qr(generator.normal(size=(size, size)))[0] for size in (5, 4))
    for high, low, a in product((0, 1, 2), (0, 1, 2), (0.5, 1.0, 3.0)):
        values = np.array([a] * high + [1.0] * low + [0.0] * (4 - high - low))
        first, second = left[:, :high], left[:, high : high + low]
        matrices = {
            facts.M: left[:, :4] * values @ right,
            facts.P: first @ first.T,
            facts.Q: second @ second.T,
        }
        exactly_99 = np.interp(0.99 * (values**2).sum(), np.cumsum([0, *np.sort(values)[::-1] ** 2]), range(5))
        for r in (0.5, 1, 2.5, exactly_99):
            rest = {
                facts.a: a,
                facts.b: 1,
                facts.r: r,
                facts.null_vector: left[:, 4],
                facts.of_value: math.cos,
            }
            yield {n: 5, d: 4, **matrices, **rest}


def _products():
    generator = np.random.default_rng(0)
    for rank, width in product((0, 1, 3), (3, 5)):
        square, wide = (
            generator.normal(size=(3, rank)) @ generator.normal(size=(rank, 3)),
            generator.normal(size=(3, width)),
        )
        factors = {facts.P: square, facts.M: wide, facts.right_inverse: np.linalg.pinv(wide)}
        yield {n: 3, d: width, **factors}


def _smooth():
    for problem in quadratics.CONVEX, quadratics.SADDLE, quadratics.ROUND:
        for moved in product(GRID[:4], repeat=2):
            yield {**quadratics.one_step(problem, Fraction(1)).values, facts.moved: moved}


def _ordered():
    """Pairs of symmetric matrices, among them indefinite and singular ones, and one that is not. Then size 1."""
    squares = [np.array(each, dtype=float) for each in ([[2, 1], [1, 3]], [[1, 2], [2, 4]], [[9, 0], [0, 7]])]
    squares += [np.zeros((2, 2)), np.array([[-1.0, 0], [0, 1]]), np.array([[5.0, 1], [0, 5]])]

    def lowest(matrix):
        return np.linalg.eigvalsh(matrix.astype(float))[0] if np.abs(matrix - matrix.T).max() < 1e-12 else -math.inf

    def matrix_root(matrix):
        values, vectors = np.linalg.eigh(matrix.astype(float))
        return vectors * np.sqrt(values.clip(0)) @ vectors.T

    meanings = {
        facts.below: lambda lower, upper: int(lowest(upper - lower) > -1e-12),
        facts.definite: lambda matrix: int(lowest(matrix) > 1e-12),
        facts.matrix_inverse: lambda matrix: np.linalg.inv(matrix.astype(float)),
        facts.matrix_root: matrix_root,
    }
    for first, second, v, a in product(squares, squares, ([0, 0], [2, -1], [1, 3]), (-2, 0, 1)):
        yield {n: 2, facts.A: first, facts.B: second, facts.v: v, facts.a: a, **meanings}
    for first, second, v, a in product([np.array([[float(each)]]) for each in (-1, 0, 4)], *[(-2, 0, 1)] * 3):
        yield {n: 1, facts.A: first, facts.B: [[second]], facts.v: [v], facts.a: a, **meanings}


def _rollouts():
    for scale in 0, 1:
        functions = {facts.variable: lambda run: run**3, facts.of_run: lambda run, by=scale: [by * run, 0]}
        yield {**every_forecast(quadratics.CONVEX, 2).values, **functions}


def _unlisted(value):
    return int(value not in (-9, 1, 3, 12))


def _objects(fact):
    special = {
        facts.DESCENT: _smooth,
        facts.LIPSCHITZ: _smooth,
        **dict.fromkeys([facts.FORMS, facts.BY_FORMS, facts.DEFINITE, facts.STRICT_FORM, facts.BY_MARGIN], _ordered),
        **dict.fromkeys([facts.INVERSE, facts.ROOT], _ordered),
        facts.MARKOV: lambda: (
            {omega: 3, facts.variable: drawn.__getitem__, facts.a: a}
            for a in GRID
            for drawn in product(GRID[2:], repeat=3)
        ),
        facts.UNIFORM_DRAWS: lambda: [quadratics.every_batch(2).values],
        facts.SIGN_MOMENTS: lambda: [every_start(2, 2).values],
        facts.TWO_BLOCKS: lambda: ({n: a + b, facts.h: a, facts.rest: b} for a, b in product((1, 2, 3), repeat=2)),
        facts.STACKED: lambda: (
            {
                n: len(a + b),
                facts.h: len(a),
                facts.rest: len(b),
                facts.head: a,
                facts.tail: b,
                facts.of_value: _unlisted,
            }
            for a, b in product(([3], [-9, 12], [3, 12, 1]), repeat=2)
        ),
        facts.SIDE_BY_SIDE: lambda: ({d: a * b, facts.h: a, facts.repeats: b} for a, b in product((1, 2, 3), repeat=2)),
        facts.RANK_KEPT: _products,
        facts.SAME_MEAN: _rollouts,
        facts.SAME_RUNS: _rollouts,
        facts.FRESH_BATCH: lambda: [
            {
                **adapted_runs(3).values,
                facts.of_step: lambda at, batch: at[0, 0] ** 2 * (batch + at[1, 0]),
            }
        ],
        **dict.fromkeys(
            [
                facts.SPECTRUM,
                facts.LEADING_VALUES,
                facts.ENERGY_RANK,
                facts.RANK_NULLITY,
            ],
            _spectra,
        ),
    }
    return (
        special[fact]()
        if fact in special
        else ({x: p, z: q, facts.r: q, m: 3, K: 3} for p, q in product(GRID, repeat=2))
    )


@pytest.mark.parametrize("fact", facts.FACT_NAMES, ids=lambda fact: fact.title)
def test_a_fact_holds_wherever_its_premises_do(fact):
    evaluators = [Evaluator({**FUNCTIONS, **values}) for values in _objects(fact)]
    met = [each for each in evaluators if not any(map(each.counterexample, fact.assumptions))]
    assert met
    assert [found for each in met for found in map(each.counterexample, fact.conclusions) if found] == []
