import math

import numpy as np
import pytest
import sympy

from trainability.constructions.families import FAMILIES, RANGES, STUCK_FAMILIES, deep_balanced
from trainability.numerics.quantities import effective_rank, energy_rank

SIZES = {"balanced": [4, 6, 10, 86, 98, 186, 198], "twins": [2, 6, 200, 202], "silent": [2, 3, 101, 102]}
CASES = [(family, n) for family, sizes in SIZES.items() for n in sizes]


@pytest.mark.parametrize("family", STUCK_FAMILIES)
@pytest.mark.parametrize(("repeats", "seed"), [(1, None), (5, None), (3, 7)])
def test_features_are_exactly_orthogonal_to_the_labels(family, repeats, seed):
    built = FAMILIES[family].instance(6, repeats * FAMILIES[family].own_width(6), seed)
    features = built.features.exact()
    assert (features >= 0).all()
    assert built.labels.any()
    assert not (features.T @ built.labels.astype(object)).any()
    assert sympy.Matrix(features).rank() == FAMILIES[family].ranks(6).rank


@pytest.mark.parametrize(("family", "n"), CASES)
def test_closed_forms_hold_also_where_99_percent_is_a_tie(family, n):
    features = FAMILIES[family].instance(n, 2 * FAMILIES[family].own_width(n), seed=n).features.exact().astype(float)
    expected = FAMILIES[family].ranks(n)
    assert math.isclose(effective_rank(features), expected.effective_rank, rel_tol=1e-9)
    assert (energy_rank(features), energy_rank(features @ features.T)) == (expected.energy_rank, expected.entk_rank)


def test_balanced_is_its_formula():
    built = FAMILIES["balanced"].instance(6)
    labels = sympy.Matrix(built.labels)
    assert sympy.Matrix(built.features.exact()) == sympy.eye(6) + (sympy.ones(6) - labels * labels.T) / 6


@pytest.mark.parametrize("family", STUCK_FAMILIES)
def test_a_seed_picks_a_member_and_the_same_one_each_time(family):
    first, again, other = (FAMILIES[family].instance(16, seed=seed) for seed in (0, 0, 1))
    assert np.array_equal(first.features.pattern, again.features.pattern)
    assert np.array_equal(first.labels, again.labels)
    assert not np.array_equal(first.features.pattern, other.features.pattern)


@pytest.mark.parametrize("activation", RANGES)
def test_the_deep_last_layer_is_exactly_orthogonal_to_the_labels(activation):
    last = deep_balanced(6, 3, activation, width=24, seed=2).last
    assert not (last.features.exact().T @ last.labels.astype(object)).any()
    assert abs(RANGES[activation].offset) * 100 <= 1
