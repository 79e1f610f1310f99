import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import trainability as tr
from tests.paper_checks.study.tiny import TINY, outputs, stamps
from tests.stored.test_version_1 import STORED

HERE = {"workers": 1, "figures": False}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def seconds(folder):
    """No two trainings take the same time, so these tell a copied run from one that was trained again."""
    return load_file(folder / "runs/none-0.safetensors").get("cost/seconds")


def test_it_gives_what_training_again_would_and_resumes(finished, tmp_path):
    changes = {"lr": 1e-4, "runs": 2, "held_out_tasks": 2, "held_out_examples": 50}
    tr.bench("scr", out=tmp_path / "trained", **HERE, **TINY | changes)
    before, out = contents(finished), tmp_path / "measured"
    tr.bench("scr", out=out, from_dir=finished, **HERE, **changes)
    assert outputs(out) == outputs(tmp_path / "trained")
    for part in ("measurements/none-1-1", "runs/none-0"):
        (out / f"{part}.safetensors").unlink()
    kept = stamps(out, "runs", "measurements")
    tr.bench("scr", out=out, from_dir=finished, **HERE, **changes)
    assert kept.items() <= stamps(out, "runs", "measurements").items()
    assert outputs(out) == outputs(tmp_path / "trained")
    assert contents(finished) == before
    np.testing.assert_array_equal(seconds(out), seconds(finished))


def test_a_folder_of_format_1_gets_its_outcome_and_stays_as_it_is(tmp_path):
    old = shutil.copytree(STORED / "results", tmp_path / "old")
    before = contents(old)
    results = tr.bench("scr", out=tmp_path / "new", from_dir=old, **HERE)
    assert results.cells.outcome_loss.notna().all()
    np.testing.assert_allclose(results.cells.readiness, tr.load_results(old).cells.readiness, rtol=1e-6)
    assert contents(old) == before
    assert seconds(tmp_path / "new") is None


@pytest.mark.parametrize(
    "change",
    [{"train_lr": 0.5}, {"seed": 1}, {"runs": 4}, {"widths": 3}, {"slow_bits": 3}, {"remedies": "none,weight_decay"}],
)
def test_other_training_is_refused(reference, tmp_path, change):
    with pytest.raises(ValueError, match=f"would change the training.*{next(iter(change))} was"):
        tr.bench("scr", out=tmp_path / "new", from_dir=reference.folder, **HERE, **change)
    assert not (tmp_path / "new").exists()


def test_a_source_that_cannot_serve_is_named(finished, tmp_path):
    (finished / "runs/none-2.safetensors").write_bytes(b"cut")
    for testbed, out, source, message in [
        ("scr", tmp_path / "new", finished, r"none-2\.safetensors is missing or damaged"),
        ("scr", finished, finished, "a folder outside it"),
        ("scr", finished / "inner", finished, "a folder outside it"),
        ("pmnist", tmp_path / "new", finished, "are of scr, not pmnist"),
        ("scr", tmp_path / "new", tmp_path / "nothing", "no checkpoints"),
    ]:
        with pytest.raises(ValueError, match=message):
            tr.bench(testbed, out=out, from_dir=source, **HERE)


def test_one_remedy_of_several_can_be_taken(tmp_path):
    small = TINY | {"runs": 1, "held_out_tasks": 1, "measure": "gain"}
    both = tr.bench("scr", out=tmp_path / "a", remedies="none,shrink_perturb", shrink=0.5, **HERE, **small)
    one = tr.bench("scr", out=tmp_path / "b", from_dir=tmp_path / "a", remedies="none", **HERE)
    assert one.cells.equals(both.cells.query("remedy == 'none'"))
    with pytest.raises(ValueError, match=r"shrink was 0\.5, not 0\.3"):
        tr.bench("scr", out=tmp_path / "c", from_dir=tmp_path / "a", shrink=0.3, **HERE)


def test_only_the_chosen_quantities_are_measured(reference, tmp_path):
    few = {"runs": 1, "held_out_tasks": 1}
    cells = tr.bench("scr", out=tmp_path, from_dir=reference.folder, measure="smoothness", **few, **HERE).cells
    assert not {"outcome_loss", "probe", "forecast_1", "plain_rollouts_1", "hessian_rank"} & set(cells)
    assert cells.gain_10.equals(reference.cells.gain_10[: len(cells)])
    np.testing.assert_allclose(cells.relative_lr, 0.001 * cells.smoothness / cells.reliability, rtol=1e-3)
