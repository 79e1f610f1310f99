from itertools import combinations

import numpy as np
import pytest
from scipy import stats

import trainability as tr
from tests.paper_checks.study.planted import planted_study, scored
from trainability.numerics.intervals import t_interval


def naive_accuracy(values, gains):
    marks = []
    for i, j in combinations(range(len(gains)), 2):
        if np.isnan([gains[i], gains[j]]).any() or gains[i] == gains[j]:
            continue
        if np.isnan([values[i], values[j]]).any() or values[i] == values[j]:
            marks.append(0.5)
        else:
            marks.append(float((values[i] > values[j]) == (gains[i] > gains[j])))
    return np.mean(marks) if marks else np.nan


@pytest.mark.parametrize("checkpoints", [2, 7, 40])
def test_accuracy_matches_a_naive_loop_with_ties_gaps_and_infinities(checkpoints):
    rng = np.random.default_rng(checkpoints)
    values, gains = rng.choice([np.nan, -np.inf, 0, 1, 1 + 1e-15, 2, np.inf], size=(2, 3, 4, checkpoints))
    expected = [[naive_accuracy(*pair) for pair in zip(*rows, strict=True)] for rows in zip(values, gains, strict=True)]
    found = [
        [tr.ranking_accuracy(*pair).mean for pair in zip(*rows, strict=True)]
        for rows in zip(values, gains, strict=True)
    ]
    known = ~np.isnan(values).all(axis=2)
    np.testing.assert_allclose(found, np.where(known, expected, np.nan), rtol=1e-14)


def test_a_constant_scores_a_half_but_no_values_score_nothing():
    gains = np.arange(5.0)
    assert tr.ranking_accuracy(np.ones(5), gains).mean == 0.5
    assert np.isnan(tr.ranking_accuracy(np.ones(5), gains, ties="drop").mean)
    assert np.isnan(tr.ranking_accuracy(np.full(5, np.nan), gains).mean)


def test_intervals_match_scipy():
    sample = np.random.default_rng(0).normal(size=7)
    expected = stats.ttest_1samp(sample, 0).confidence_interval()
    interval = t_interval([*sample, np.nan])
    assert (interval.low, interval.high, interval.runs) == pytest.approx((*expected, 7))
    assert t_interval(sample, among=5).low == pytest.approx(stats.ttest_1samp(sample, 0).confidence_interval(0.99).low)
    assert f"{t_interval([0.5])}" == "0.500 [no interval]"
    assert f"{t_interval([np.nan])}" == "not measured"


def test_the_interval_across_runs_is_a_jackknife(tmp_path):
    study = planted_study(runs=7)
    rank, gain = (study.cells[name][0].mean(axis=1) for name in ("effective_rank", "gain_1"))

    def without(runs):
        return np.mean([*map(naive_accuracy, np.delete(rank, runs, 0).T, np.delete(gain, runs, 0).T)])

    pseudo_values = [7 * without([]) - 6 * without([run]) for run in range(7)]
    margin = stats.t.ppf(0.975, 6) * np.hypot(stats.sem(pseudo_values), 0.5 / 21)  # Seven runs make 21 pairs.
    found = scored(tmp_path, study).across_runs["effective_rank"][1]
    assert (found.low, found.high, found.runs) == pytest.approx((without([]) - margin, without([]) + margin, 7))


def test_each_summary_rule_matches_a_naive_loop(tmp_path):
    study = planted_study(remedies="none,weight_decay", readiness_noise=0.1, runs=3)
    summary, runs = scored(tmp_path, study), range(3)
    rank, gain, readiness = (study.cells[name] for name in ("effective_rank", "gain_10", "readiness"))

    def by_run(values, remedy=0):
        return np.array([np.mean(list(map(naive_accuracy, values[remedy, r], gain[remedy, r]))) for r in runs])

    def equal_age(run, task, age):
        return naive_accuracy(rank[:, run, task, age], gain[:, run, task, age])

    def across_runs(age):
        return naive_accuracy(rank[..., age].mean(2).ravel(), gain[..., age].mean(2).ravel())

    expected = {
        "accuracy": by_run(rank),
        "difference_from_readiness": by_run(rank) - by_run(readiness),
        "accuracy_of_task_means": [naive_accuracy(rank[0, r].mean(0), gain[0, r].mean(0)) for r in runs],
        "across_remedies": [equal_age(*index) for index in np.ndindex(3, 3, 8)],
        "across_runs": [across_runs(age) for age in range(8)],
    }
    for rule, values in expected.items():
        assert getattr(summary, rule)["effective_rank"][10].mean == pytest.approx(np.mean(values)), rule
    lead = t_interval(expected["difference_from_readiness"], grain=1 / 28)  # Eight checkpoints make 28 pairs.
    assert vars(summary.difference_from_readiness["effective_rank"][10]) == pytest.approx(vars(lead))
    assert summary.accuracy_by_remedy["weight_decay"]["effective_rank"][1].mean == pytest.approx(by_run(rank, 1).mean())
    assert summary.subsampling[10]["effective_rank"][1] == summary.accuracy["effective_rank"][1]
    assert summary.noise_ceiling[1].mean == 1


def test_signs_are_fixed_and_each_horizon_uses_its_own_column(tmp_path):
    study = planted_study()
    gain = study.cells["gain_1"]
    study.cells.update(weight_norm=gain, forecast_1=gain, forecast_10=-gain)
    accuracy = scored(tmp_path, study).accuracy
    assert [accuracy["weight_norm"][1].mean, accuracy["forecast"][1].mean, accuracy["forecast"][10].mean] == [0, 1, 0]
    assert not any(name.startswith("gain") for name in accuracy)


def test_a_name_that_only_looks_like_a_horizon_stays_whole(tmp_path):
    study, names = planted_study(), {"top_1", "top_5", "gain_probe"}
    study.cells.update(dict.fromkeys(names, study.cells["gain_1"]))
    assert names <= scored(tmp_path, study).accuracy.keys()
