"""What release 0.1.0 wrote still opens, whole. The files beside this one are never written again."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import trainability as tr

STORED = Path(__file__).parent / "version-1"


def columns(path):
    with path.open(encoding="utf-8", newline="") as file:
        names, *rows = csv.reader(file)
    table = dict(zip(names, zip(*rows, strict=True), strict=True))
    del table["remedy"]
    return {name: np.array([cell or "nan" for cell in cells], float) for name, cells in table.items()}


def test_a_counterexample():
    found = tr.load_counterexample(STORED / "counterexample")
    assert (
        found.recipe == tr.counterexample("balanced", n=4, loss="logistic", depth=2, activation="tanh", seed=3).recipe
    )
    stored = load_file(STORED / "counterexample/model.safetensors") | load_file(
        STORED / "counterexample/data.safetensors"
    )
    loaded = dict(found.model.state_dict(), inputs=found.inputs, labels=found.labels)
    torch.testing.assert_close(loaded, stored, rtol=0, atol=0)


def test_a_witness():
    witness = tr.load_witness(STORED / "witness")
    assert [(case.gain, case.score) for case in witness.cases] == [(0.9999, 2.828427124746191), (0, 2.828427124746191)]
    assert [case.gain for case in witness.replay().cases] == pytest.approx([0.9999, 0])


@pytest.mark.parametrize("size", ["n", "width", "depth"])
def test_a_counterexample_of_other_sizes_than_its_record_is_refused(tmp_path, size):
    record = shutil.copytree(STORED / "counterexample", tmp_path / "copy") / "counterexample.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {size: 8}))
    with pytest.raises(ValueError, match="do not match the n, width and depth"):
        tr.load_counterexample(record.parent)


@pytest.mark.parametrize(
    ("load", "name", "key"),
    [(tr.load_counterexample, "counterexample/data", "inputs"), (tr.load_witness, "witness/witness", "first.inputs")],
)
def test_data_that_does_not_fit_the_weights_is_refused(tmp_path, load, name, key):
    file = shutil.copytree(STORED, tmp_path / "copy") / f"{name}.safetensors"
    save_file(load_file(STORED / f"{name}.safetensors") | {key: torch.eye(11).double()}, file)
    with pytest.raises(ValueError, match="do not fit each other"):
        load(file.parent)


def test_a_results_folder():
    results = tr.load_results(STORED / "results")
    for name, values in columns(STORED / "results/results.csv").items():
        np.testing.assert_array_equal(results.cells[name], values, err_msg=name)
    summary = json.loads((STORED / "results/summary.json").read_text(encoding="utf-8"))
    for name in ("readiness", "output_size"):
        assert results.accuracy[name][10].mean == summary["accuracy"][name]["10"]["mean"]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STORED / "results", tmp_path / "results")


def resume(folder, without=(), **options):
    """Run bench on the folder, and compare every column that 0.1.0 wrote."""
    results = tr.bench("scr", out=folder, workers=1, figures=False, **options)
    for file in ("results.csv", "subsampling.csv", "training.csv"):
        before, after = columns(STORED / "results" / file), columns(folder / file)
        for name in before.keys() - set(without):
            # Gains are differences of float32 losses, which another processor may round differently.
            np.testing.assert_allclose(after[name], before[name], rtol=1e-5, atol=1e-6, err_msg=name)
    return results


def unfinish(folder):
    for path in [*folder.glob("*.csv"), folder / "summary.json"]:
        path.unlink()


def zero_the_end(path, count):
    path.write_bytes(path.read_bytes()[:-count] + bytes(count))


def test_a_finished_folder_is_upgraded_without_computing_anything(folder):
    results = resume(folder, announce=pytest.fail)
    assert (results.summary["format_version"], f"{results.accuracy['frozen_fraction'][1]}") == (3, "not measured")
    for name, values in columns(STORED / "results/results.csv").items():
        np.testing.assert_array_equal(columns(folder / "results.csv")[name], values, err_msg=name)
    old, new = (load_file(root / "runs/none-1.safetensors") for root in (STORED / "results", folder))
    parts = [new[f"model/{layer}.{kind}"].flatten(1) for layer in (0, 2, 4) for kind in ("weight", "bias")]
    assert torch.equal(torch.cat(parts, dim=1), old["weights/checkpoints"])


def test_an_interrupted_upgrade_carries_on(folder):
    resume(folder)
    for name in ("experiment.json", "runs/none-1.safetensors", "metrics/output_size/none-1-0.safetensors"):
        shutil.copy(STORED / "results" / name, folder / name)
    resume(folder, announce=pytest.fail)


@pytest.mark.parametrize("lacks", [["measurements/none-1-0"], ["measurements/none-1-0", "runs/none-1"]])
def test_an_unfinished_folder_resumes_with_the_same_numbers(folder, lacks):
    unfinish(folder)
    for part in lacks:
        (folder / f"{part}.safetensors").unlink()
    resume(folder)


@pytest.mark.parametrize("installed", ["0.3.0", "1.4.2"])
def test_it_resumes_under_any_release_that_reads_its_format(folder, monkeypatch, installed):
    monkeypatch.setattr("trainability.paper_checks.study.setup.version", lambda name: installed)
    unfinish(folder)
    (folder / "measurements/none-1-0.safetensors").unlink()
    resume(folder)


@pytest.mark.parametrize("count", [3, 200])
@pytest.mark.parametrize("part", ["measurements/none-1-0", "runs/none-1"])
def test_a_part_with_a_zeroed_end_is_computed_again(folder, part, count):
    unfinish(folder)
    if part.startswith("runs"):
        (folder / "measurements/none-1-0.safetensors").unlink()
    zero_the_end(folder / f"{part}.safetensors", count)
    resume(folder)


@pytest.mark.parametrize("zeroed", [slice(-3, None), slice(-400, -300), slice(-1708, -1692), slice(-1748, -1724)])
def test_a_damaged_run_is_no_source_and_is_trained_again(folder, tmp_path, zeroed):
    """The slices are in its last weights, its middle weights, its online losses and its ages."""
    content = bytearray((path := folder / "runs/none-1.safetensors").read_bytes())
    content[zeroed] = bytes(len(content[zeroed]))
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"none-1\.safetensors is missing or damaged"):
        tr.bench("scr", out=tmp_path / "new", from_dir=folder, workers=1, figures=False)
    resume(folder)
    assert "cost/seconds" in load_file(path)
    assert "cost/seconds" not in load_file(folder / "runs/none-0.safetensors")


def test_zeros_that_the_csv_files_contradict_are_not_kept(folder):
    path = folder / "measurements/none-0-0.safetensors"
    path.write_bytes(path.read_bytes()[:-300] + bytes(100) + path.read_bytes()[-200:])
    zero_the_end(folder / "metrics/output_size/none-0-0.safetensors", 8)
    with pytest.warns(UserWarning, match="output_size are unfinished or damaged"):
        assert "output_size" not in resume(folder, without=["output_size"]).accuracy


@pytest.mark.parametrize("cut", [lambda old: old[:-5], lambda old: old[:-5] + bytes(5), lambda old: old[:1000]])
def test_a_cut_csv_file_is_refused(folder, cut):
    (folder / "results.csv").write_bytes(cut((folder / "results.csv").read_bytes()))
    with pytest.raises(ValueError, match="cut short"):
        tr.load_results(folder)
