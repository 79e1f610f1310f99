from itertools import combinations

import numpy as np
import pytest

import trainability as tr
from tests.paper_checks.study.planted import HUMP, planted_study, write_folder
from trainability.paper_checks.study.claims import accuracy_between, claims_about

YES, NO, OPEN = True, False, None
OF_THE_PAPER = ["scr-readiness-ranks-best", "scr-readiness-best-on-little-data", "scr-gains-rise-then-fall"]


@pytest.mark.parametrize(
    ("plant", "verdicts"),
    [
        ({}, [YES, YES, YES]),
        ({"readiness_noise": 1.0, "rival_noise": 0.01}, [NO, NO, YES]),
        ({"readiness_noise": 0.0, "rival_noise": 0.0}, [OPEN, OPEN, YES]),
        ({"curve": np.sort(HUMP)}, [YES, YES, NO]),
        ({"curve": np.sort(HUMP)[::-1]}, [YES, YES, NO]),
        ({"runs": 1}, [OPEN, OPEN, OPEN]),
        ({"remedies": "weight_decay"}, [OPEN, OPEN, OPEN]),
    ],
)
def test_verdicts_follow_the_planted_truth(tmp_path, plant, verdicts):
    claims = tr.verify(OF_THE_PAPER, results=write_folder(tmp_path, planted_study(**plant)))
    assert [claim.holds for claim in claims] == verdicts


def test_noise_alone_decides_nothing():
    flat = [planted_study(curve=np.ones(40), seed=seed) for seed in range(20)]
    assert [claims_about(study)[2].verdict for study in flat] == ["inconclusive"] * 20


def test_verdicts_come_from_the_measurements_in_the_folder(tmp_path):
    write_folder(tmp_path, planted_study())
    [claim] = tr.verify(OF_THE_PAPER[0], results=tmp_path)
    assert (claim.origin, claim.holds) == ("paper", YES)
    study = planted_study()
    study.cells["readiness_sampled"] *= -1
    write_folder(tmp_path, study)
    [claim] = tr.verify(OF_THE_PAPER[0], results=tmp_path)
    assert claim.holds is NO
    assert "lead over effective_rank" in claim.evidence[0].description


@pytest.mark.parametrize(("low", "high"), [(0, 1), (0.5, 2), (1, np.inf)])
def test_each_pair_counts_by_its_larger_alpha(low, high):
    alpha, readiness, gain = np.random.default_rng(0).lognormal(size=(3, 2, 1, 20))
    alpha[..., 3] = np.nan
    accuracy, pairs = accuracy_between(
        {"relative_lr": alpha[None], "readiness_sampled": readiness[None], "gain_1": gain[None]}, 1, low, high
    )
    for run, (a, r, g) in enumerate(zip(alpha[:, 0], readiness[:, 0], gain[:, 0], strict=True)):
        chosen = [(i, j) for i, j in combinations(range(20), 2) if low <= np.maximum(a[i], a[j]) < high]
        assert pairs[run] == len(chosen)
        assert accuracy[run] == pytest.approx(np.mean([(r[i] > r[j]) == (g[i] > g[j]) for i, j in chosen]))


@pytest.mark.parametrize(("alphas", "verdict"), [((0.1, 10), YES), ((10, 0.1), NO), ((10, 10), OPEN)])
def test_the_claim_follows_where_readiness_is_right(tmp_path, alphas, verdict):
    study = planted_study(curve=np.linspace(0.1, 0.9, 8))
    study.cells["readiness_sampled"][..., 4:] *= -1
    study.cells["relative_lr"] = np.broadcast_to(np.repeat(alphas, 4), study.cells["gain_1"].shape)
    [claim] = tr.verify("scr-readiness-ranks-within-range", results=write_folder(tmp_path, study))
    assert (claim.origin, claim.holds) == ("ours", verdict)
