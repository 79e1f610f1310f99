"""The facts are taken on trust, so at least each must be true wherever we try it."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from trainability.paper_checks.ledger.examples import networks as network_examples
from trainability.paper_checks.ledger.examples import smooth as smooth_examples
from trainability.paper_checks.ledger.meanings import FUNCTIONS
from trainability.theory.checker import facts
from trainability.theory.checker.language.notation import d, m, n, omega, x, z
from trainability.theory.evaluation import Evaluator

GRID = [Fraction(each) for each in (-9, "-1/2", 0, "1/3", 1, "5/2", 12)]


def _spectra():
    generator = np.random.default_rng(0)
    left, right = (np.linalg.qr(generator.normal(size=(size, size)))[0] for size in (5, 4))
    for high, low, a in product((0, 1, 2), (0, 1, 2), (0.5, 1.0, 3.0)):
        values = np.array([a] * high + [1.0] * low + [0.0] * (4 - high - low))
        first, second = left[:, :high], left[:, high : high + low]
        matrices = {facts.M: left[:, :4] * values @ right, facts.P: first @ first.T, facts.Q: second @ second.T}
        exactly_99 = np.interp(0.99 * (values**2).sum(), np.cumsum([0, *np.sort(values)[::-1] ** 2]), range(5))
        for r in (0.5, 1, 2.5, exactly_99):
            rest = {facts.a: a, facts.b: 1, facts.r: r, facts.null_vector: left[:, 4], facts.of_value: math.cos}
            yield {n: 5, d: 4, **matrices, **rest}


def _smooth():
    for problem in smooth_examples.CONVEX, smooth_examples.SADDLE, smooth_examples.ROUND:
        for moved in product(GRID[:4], repeat=2):
            yield {**smooth_examples.one_step(problem, Fraction(1)).values, facts.moved: moved}


def _objects(fact):
    special = {
        facts.DESCENT: _smooth,
        facts.MARKOV: lambda: (
            {omega: 3, facts.variable: drawn.__getitem__, facts.a: a}
            for a in GRID
            for drawn in product(GRID[2:], repeat=3)
        ),
        facts.UNIFORM_DRAWS: lambda: [smooth_examples.every_batch(smooth_examples.CONVEX).values],
        facts.SIGN_MOMENTS: lambda: [network_examples.every_start(2, 2).values],
        facts.FRESH_BATCH: lambda: [
            {**smooth_examples.every_run().values, facts.of_step: lambda at, batch: at[0, 0] ** 2 * (batch + at[1, 0])}
        ],
        **dict.fromkeys([facts.SPECTRUM, facts.LEADING_VALUES, facts.ENERGY_RANK, facts.RANK_NULLITY], _spectra),
    }
    return special[fact]() if fact in special else ({x: p, z: q, facts.r: q, m: 3} for p, q in product(GRID, repeat=2))


@pytest.mark.parametrize("fact", facts.FACT_NAMES, ids=lambda fact: fact.title)
def test_a_fact_holds_wherever_its_premises_do(fact):
    evaluators = [Evaluator({**FUNCTIONS, **values}) for values in _objects(fact)]
    met = [each for each in evaluators if not any(map(each.counterexample, fact.assumptions))]
    assert met
    assert [found for each in met for found in map(each.counterexample, fact.conclusions) if found] == []
