import json
from dataclasses import replace

import numpy as np
import pytest

import trainability as tr
from tests.paper_checks.study.planted import planted_study, write_folder
from tests.stored.test_version_1 import STORED

OUTCOMES = ("outcome_loss", "outcome_late_loss")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The online loss falls as the gain rises, and the late loss rises with it. The repeats order both wrongly."""
    study = planted_study(readiness_noise=0, remedies="none,shrink_perturb")
    gain = study.cells["gain_1"]
    repeated = np.where(np.arange(3)[:, None] == 0, gain, np.nan)
    more = {"outcome_loss": -gain, "outcome_late_loss": gain, "weight_norm": -gain, "mine": gain}
    more |= {"outcome_loss_repeat": repeated, "outcome_late_loss_repeat": -repeated}
    return tr.load_results(write_folder(tmp_path_factory.mktemp("planted"), replace(study, cells=study.cells | more)))


@pytest.mark.parametrize("score", ["accuracy", "across_remedies", "across_runs", "accuracy_of_task_means"])
@pytest.mark.parametrize("name", ["gain_10", "readiness", "weight_norm", "mine"])
def test_a_lower_loss_is_the_better_outcome(results, score, name):
    assert [getattr(results.outcome, score)[name][each].mean for each in OUTCOMES] == [1, 0]


def test_the_ceilings_come_from_the_repeats(results):
    for ceiling in (results.outcome.noise_ceiling, results.outcome.noise_ceiling_across_remedies):
        assert [(ceiling[each].mean, ceiling[each].runs) for each in OUTCOMES] == [(0, 5), (0, 5)]
    assert results.noise_ceiling_across_remedies[1].mean == 1


def test_a_target_is_no_diagnostic(results):
    assert not [
        name for name in [*results.accuracy, *results.outcome.accuracy, *results.unmeasured] if "outcome" in name
    ]


def test_the_outcome_is_in_every_output(results):
    summary = json.loads((results.folder / "summary.json").read_text(encoding="utf-8"))
    assert summary["outcome"]["accuracy"]["mine"]["outcome_loss"]["mean"] == 1
    texts = [(results.folder / name).read_text(encoding="utf-8") for name in ("tables.md", "report.html")]
    for text in [*texts, repr(results), results._repr_html_()]:
        assert "outcome_late_loss" in text
        assert "speak of the next few small steps" in text
    assert results.tables()["outcome_across_remedies"].rows[-1][0] == "(noise ceiling)"
    second = results.settings.remedies[1]
    assert {f"under_{second}", f"outcome_under_{second}"} <= results.tables().keys()


def test_the_frame_and_the_figure_hold_the_scores(results):
    for across in (False, True):
        frame = results.to_frame(across_remedies=across)
        assert frame.loc[("gain_1", "readiness"), ["mean", "noise_ceiling"]].tolist() == [1, 1]
        assert frame.loc[("outcome_late_loss", "gain_10"), ["mean", "runs"]].tolist() == [0, 5]
    panels = {axes.get_title(): axes for axes in results.plot().axes}
    targets = ("gain_10", *OUTCOMES)
    assert [*panels] == [f"{name}, {pairs}" for pairs in ("within runs", "across remedies") for name in targets]
    for title, axes in panels.items():
        row = [label.get_text() for label in axes.get_yticklabels()].index("mine")
        assert axes.lines[0].get_xdata()[row] == ("late" not in title)
    with pytest.raises(ValueError, match="figure3"):
        results.plot("figure9")


def test_an_old_folder_shows_the_outcome_as_not_measured():
    results = tr.load_results(STORED / "results")
    assert f"{results.outcome.accuracy['readiness']['outcome_loss']}" == "not measured"
    assert results.tables()["outcome"].rows == [["(noise ceiling)", "not measured", "not measured"]]
    assert results.to_frame().loc["outcome_loss", "mean"].isna().all()
    assert len(results.plot().axes) == 1
