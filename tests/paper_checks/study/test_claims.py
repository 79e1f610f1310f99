import numpy as np
import pytest

from tests.paper_checks.study.planted import HUMP, planted_study, write_folder
from trainability.paper_checks.study.reporting.claims import empirical_claims, judge

YES, NO, OPEN = "reproduced", "not reproduced", "inconclusive"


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
def test_verdicts_follow_the_planted_truth(plant, verdicts):
    assert [claim.verdict for claim in judge(planted_study(**plant), "planted data")] == verdicts


def test_noise_alone_decides_nothing():
    flat = [planted_study(curve=np.ones(40), seed=seed) for seed in range(20)]
    assert [judge(study, "planted data")[2].verdict for study in flat] == [OPEN] * 20


def test_verdicts_come_from_the_measurements_in_the_folder(tmp_path):
    write_folder(tmp_path, planted_study())
    claim = empirical_claims(tmp_path)[0]
    assert (claim.id, claim.origin, claim.verdict) == ("scr-readiness-ranks-best", "paper", YES)
    study = planted_study()
    study.cells["readiness_sampled"] *= -1
    write_folder(tmp_path, study)
    claim = empirical_claims(tmp_path)[0]
    assert claim.verdict == NO
    assert "lead over effective_rank" in claim.evidence
