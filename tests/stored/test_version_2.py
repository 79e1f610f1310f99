"""What release 0.2.0 wrote still opens, whole, and resumes. The files in version-2 are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import trainability as tr
from tests.paper_checks.study.tiny import stamps
from tests.stored import user_code
from tests.stored.test_version_1 import columns

STORED = Path(__file__).parent / "version-2"
HERE = {"workers": 1, "figures": False}
TUNED = "shrink_perturb(shrink=[0.5, 0.9])"


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text(encoding="utf-8"))


def assert_same_numbers(folder, stored, without=()):
    for file in ("results.csv", "training.csv"):
        before, after = columns(stored / file), columns(folder / file)
        assert after.keys() >= before.keys() - set(without)
        for name in before.keys() - set(without):
            # Gains are differences of float32 losses, which another processor may round differently.
            np.testing.assert_allclose(after[name], before[name], rtol=1e-4, atol=2e-6, err_msg=name)


def test_a_counterexample():
    found = tr.load_counterexample(STORED / "counterexample")
    made = tr.counterexample("balanced", n=4, loss="logistic", depth=2, activation="tanh", seed=3)
    assert found.recipe == made.recipe
    model, data = (load_file(STORED / f"counterexample/{name}.safetensors") for name in ("model", "data"))
    loaded = dict(found.model.state_dict(), inputs=found.inputs, labels=found.labels)
    torch.testing.assert_close(loaded, model | data, rtol=0, atol=0)


def test_a_witness():
    witness = tr.load_witness(STORED / "witness")
    record = json.loads((STORED / "witness/witness.json").read_text(encoding="utf-8"))
    assert [case.gain for case in witness.cases] == record["gains"] == pytest.approx([0.9999, 0])
    assert [case.score for case in witness.cases] == record["scores"]
    assert [case.gain for case in witness.replay().cases] == pytest.approx(record["gains"])


@pytest.mark.parametrize(("name", "remedy"), [("results", TUNED), ("study", "Halve")])
def test_a_finished_folder(name, remedy):
    results, summary = tr.load_results(STORED / name), summary_of(STORED / name)
    for frame, file in ((results.cells, "results.csv"), (results.training, "training.csv")):
        for column, values in columns(STORED / name / file).items():
            np.testing.assert_array_equal(frame[column], values, err_msg=column)
    assert results.settings.model_dump(mode="json").items() >= summary["settings"].items()
    assert vars(results.accuracy["readiness"][2]) == summary["accuracy"]["readiness"]["2"]
    outcome = results.outcome.across_remedies["probe"]["outcome_loss"]
    assert vars(outcome) == summary["outcome"]["across_remedies"]["probe"]["outcome_loss"]
    for label, stored in summary["performance"].items():
        for key in "gap", "difference", "change":
            assert vars(getattr(results.performance[label], key)) == stored[key]
        assert results.performance[label].mean == stored["mean"]
    assert results.performance[remedy].seconds.mean > 0
    stored_tables = (STORED / name / "tables.md").read_text(encoding="utf-8")
    for table in "ranking", "outcome", "task_means":
        grid = [line for line in results.tables()[table].markdown().splitlines() if line.startswith("|")]
        assert len(grid) > 10 and all(line in stored_tables for line in grid)


def test_its_tuning_and_its_metric():
    results = tr.load_results(STORED / "results")
    assert [(each.settings["shrink"], each.settings["perturb"]) for each in results.tuning[TUNED]] == [
        (0.5, 0.2),
        (0.9, 0.2),
    ]
    assert sum(each.chosen for each in results.tuning[TUNED]) == 1
    assert (results.metrics["output_size"].calls, results.metrics["output_size"].failures) == (12, 0)


def test_a_finished_folder_is_scored_again_without_computing_anything(tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    before = stamps(folder, "")
    results = tr.bench("scr", out=folder, **HERE, **user_code.BENCH)
    assert stamps(folder, "") == before
    assert (folder / "results.csv").read_bytes() == (STORED / "results/results.csv").read_bytes()
    now, then = results.to_frame(), tr.load_results(STORED / "results").to_frame()
    np.testing.assert_allclose(*(each.drop(columns=["low", "high"]) for each in (now, then)), atol=1e-12)
    # That release gave two runs that agreed an interval of no width.
    assert not ((now.low > then.low) | (now.high < then.high) | (now.low == now.high)).any()


@pytest.mark.parametrize("given", [{}, user_code.BENCH | {"metrics": user_code.output_size}])
def test_an_unfinished_folder_resumes_with_the_same_numbers(tmp_path, given):
    folder = shutil.copytree(STORED / "unfinished", tmp_path / "unfinished")
    max(folder.glob("runs/*")).unlink()
    before = stamps(folder, "")
    tr.bench("scr", out=folder, **HERE, **given)
    assert before.items() <= stamps(folder, "").items()
    assert_same_numbers(folder, STORED / "results", without=() if given else ["output_size"])


def test_it_is_not_continued_under_a_rule_that_has_changed(tmp_path, monkeypatch):
    monkeypatch.setattr(tr.remedies.ShrinkPerturb, "between_tasks", lambda self, learner, state: None)
    folder = shutil.copytree(STORED / "unfinished", tmp_path / "unfinished")
    tr.bench("scr", out=folder, **HERE)  # Only measuring is left.
    assert_same_numbers(folder, STORED / "results", without=["output_size"])
    max(folder.glob("runs/*")).unlink()
    before = stamps(folder, "")
    with pytest.raises(ValueError, match=r"under shrink_perturb.* has changed, .* another release"):
        tr.bench("scr", out=folder, **HERE)
    assert stamps(folder, "") == before


def test_the_defaults_of_remedies_that_it_lacks_may_have_changed(tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    record = json.loads((folder / "experiment.json").read_text(encoding="utf-8"))
    record["settings"]["redo_every"] += 1
    (folder / "experiment.json").write_text(json.dumps(record), encoding="utf-8")
    tr.bench("scr", out=folder, **HERE, **user_code.BENCH)
    assert_same_numbers(folder, STORED / "results")


def test_a_study_whose_code_was_edited_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(user_code.Halve, "between_tasks", lambda self, learner, state: None)
    with pytest.raises(ValueError, match="under Halve has changed"):
        user_code.study(shutil.copytree(STORED / "study", tmp_path / "study"))


def test_a_study_knows_the_users_code_again_and_resumes(tmp_path):
    folder = shutil.copytree(STORED / "study", tmp_path / "study")
    for part in ("runs/Halve-1", "measurements/Halve-1-0"):
        (folder / f"{part}.safetensors").unlink()
    before = stamps(folder, "")
    user_code.study(folder)
    assert before.items() <= stamps(folder, "").items()
    assert_same_numbers(folder, STORED / "study")
