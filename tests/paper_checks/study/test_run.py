import json

import numpy as np
import pytest
from filelock import FileLock

import trainability as tr
from tests.paper_checks.study.test_claims import OF_THE_PAPER
from tests.paper_checks.study.tiny import TINY, outputs, stamps
from trainability.paper_checks.study.bench import small_scr_run

HERE = {"workers": 1, "figures": False}


def test_the_files_hold_a_row_for_everything(reference):
    cells = reference.cells
    assert len(cells) == len(cells.groupby(["run", "checkpoint", "task"])) == 3 * 5 * 4
    assert (cells.age == 5 * cells.checkpoint).all()
    np.testing.assert_allclose(cells.readiness, cells.strength * cells.reliability)
    assert sorted(set(reference.subsampled.examples)) == [10, 100]
    assert len(reference.training) == 3 * 20
    assert {"readiness_sampled", "entk_rank", "hessian_rank", "loss", "age"} <= set(reference.accuracy)
    assert reference.summary["accuracy"]["readiness"]["10"]["mean"] == reference.accuracy["readiness"][10].mean
    assert len(tr.verify(OF_THE_PAPER, results=reference.folder)) == 3


def test_ctrl_c_loses_nothing(reference, tmp_path):
    def interrupt(label, done, total):
        if len(stamps(tmp_path, "measurements")) == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tr.bench("scr", out=tmp_path, progress=interrupt, **HERE, **TINY)
    with pytest.raises(ValueError, match="unfinished"):
        tr.load_results(tmp_path)
    saved, estimates = stamps(tmp_path, "runs", "measurements"), []
    tr.bench("scr", out=tmp_path, announce=estimates.append, **HERE, **TINY)
    assert outputs(tmp_path) == outputs(reference.folder)
    assert saved.items() <= stamps(tmp_path, "runs", "measurements").items()
    assert estimates[0].startswith("Estimated time to train and measure on 1 CPU core")


@pytest.mark.parametrize(
    "damage", [lambda old: old[:-8], lambda old: old[:-8] + bytes(8), lambda old: old[:-99] + b"?" + old[-98:]]
)
def test_damaged_parts_are_computed_again(reference, finished, damage):
    for part in ("runs/none-1.safetensors", "measurements/none-1-2.safetensors"):
        (finished / part).write_bytes(damage((finished / part).read_bytes()))
    (finished / "results.csv").unlink()
    tr.bench("scr", out=finished, **HERE)
    assert outputs(finished) == outputs(reference.folder)


@pytest.mark.parametrize(
    ("change", "message"), [({"seed": 1}, "seed was 0, not 1"), ({"runs": 2}, "runs was 3, not 2")]
)
def test_other_settings_are_refused(reference, finished, change, message):
    with pytest.raises(ValueError, match=message):
        tr.bench("scr", out=finished, **HERE, **TINY | change)
    assert outputs(finished) == outputs(reference.folder)


def test_another_device_may_read_a_folder_but_not_add_to_it(finished):
    assert tr.bench("scr", out=finished, device="cpu:0", **HERE).experiment.device == "cpu"
    (finished / "measurements/none-0-0.safetensors").unlink()
    with pytest.raises(ValueError, match="began on cpu, not cpu:0"):
        tr.bench("scr", out=finished, device="cpu:0", **HERE)


def test_a_later_format_is_not_continued(finished):
    record = json.loads((finished / "experiment.json").read_text())
    (finished / "experiment.json").write_text(json.dumps(record | {"format_version": record["format_version"] + 1}))
    with pytest.raises(ValueError, match="upgrade trainability"):
        tr.bench("scr", out=finished, **HERE)


def test_a_folder_in_other_use_is_left_alone(tmp_path, finished):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/results.csv").write_text("mine")
    with pytest.raises(ValueError, match="already holds something else"):
        tr.bench("scr", out=tmp_path / "thesis")
    assert [path.name for path in (tmp_path / "thesis").iterdir()] == ["results.csv"]
    with FileLock(finished / ".lock"), pytest.raises(ValueError, match="another bench command"):
        tr.bench("scr", out=finished)


@pytest.mark.parametrize(
    "bad",
    [
        {"preset": "fast"},
        {"workers": 0},
        {"device": "abacus"},
        {"device": "meta"},
        {"data_dir": "."},
        {"metrics": [len]},
        {"run": 2},
        {"scheduler": "no such://scheme"},
    ],
)
def test_bad_arguments_make_no_folder(tmp_path, bad):
    with pytest.raises((ValueError, TypeError)):
        tr.bench("scr", out=tmp_path / "new", **bad)
    assert not (tmp_path / "new").exists()


def test_remedies_share_their_start_and_leave_the_plain_runs_unchanged(reference, tmp_path):
    results = tr.bench("scr", out=tmp_path, remedies="none,weight_decay,shrink_perturb", **HERE, **TINY)
    assert results.accuracy == reference.accuracy
    assert results.across_remedies["readiness"][1].runs == 3
    norms = results.arrays.cells["weight_norm"]
    assert (norms[..., 0] == norms[0, ..., 0]).all()
    assert (norms[1:, ..., -1] != norms[0, ..., -1]).all()


def test_pmnist_runs_offline_on_the_sample_and_says_so(tmp_path, monkeypatch):
    monkeypatch.delenv("TRAINABILITY_MNIST_DIR", raising=False)
    sizes = TINY | {"runs": 1, "train_tasks": 5, "held_out_tasks": 1, "subsample_sizes": ""}
    results = tr.bench("pmnist", out=tmp_path, **HERE, **sizes)
    assert results.data.name == "the bundled sample of MNIST"
    assert "entk_rank" not in results.accuracy
    assert results.training.accuracy.between(0.1, 1).all()
    assert results.arrays.subsampled == {}


def test_the_small_run_is_marked_and_beats_chance():
    small = small_scr_run()
    assert "small run" in small.description
    assert 0.5 < small.accuracy["readiness"][1].low <= small.accuracy["readiness"][1].high <= 1
    assert {"effective_rank", "entk_rank"} <= set(small.accuracy)
