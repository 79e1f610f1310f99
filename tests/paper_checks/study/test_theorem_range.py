from itertools import combinations

import numpy as np
import pytest

from tests.paper_checks.study.planted import planted_study
from trainability.paper_checks.study.reporting.claims import judge
from trainability.paper_checks.study.scoring.theorem_range import accuracy_between


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0.5, 2), (1, np.inf)])
def test_each_pair_counts_by_its_larger_alpha(low, high):
    alpha, readiness, gain = np.random.default_rng(0).lognormal(size=(3, 2, 1, 20))
    alpha[..., 3] = np.nan
    accuracy, pairs = accuracy_between(
        {"relative_lr": alpha, "readiness_sampled": readiness, "gain_1": gain}, 1, low, high
    )
    for run, (a, r, g) in enumerate(zip(alpha[:, 0], readiness[:, 0], gain[:, 0], strict=True)):
        chosen = [(i, j) for i, j in combinations(range(20), 2) if low <= np.maximum(a[i], a[j]) < high]
        assert pairs[run] == len(chosen)
        assert accuracy[run] == pytest.approx(np.mean([(r[i] > r[j]) == (g[i] > g[j]) for i, j in chosen]))


@pytest.mark.parametrize(
    ("alphas", "verdict"), [((0.1, 10), "reproduced"), ((10, 0.1), "not reproduced"), ((10, 10), "inconclusive")]
)
def test_the_claim_follows_where_readiness_is_right(alphas, verdict):
    study = planted_study(curve=np.linspace(0.1, 0.9, 8))
    study.cells["readiness_sampled"][..., 4:] *= -1
    study.cells["relative_lr"] = np.broadcast_to(np.repeat(alphas, 4), study.cells["gain_1"].shape)
    claim = judge(study, "planted data")[-1]
    assert (claim.id, claim.origin, claim.verdict) == ("scr-readiness-ranks-within-range", "ours", verdict)
