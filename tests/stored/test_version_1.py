"""What release 0.1.0 wrote still opens, whole. The files beside this one are never written again."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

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


def test_a_results_folder():
    results = tr.load_results(STORED / "results")
    for name, values in columns(STORED / "results/results.csv").items():
        np.testing.assert_array_equal(results.cells[name], values, err_msg=name)
    summary = json.loads((STORED / "results/summary.json").read_text(encoding="utf-8"))
    for name in ("readiness", "output_size"):
        assert results.accuracy[name][10].mean == summary["accuracy"][name]["10"]["mean"]


def test_an_unfinished_results_folder_resumes_with_the_same_numbers(tmp_path):
    folder = shutil.copytree(STORED / "results", tmp_path / "results")
    (folder / "measurements/none-1-0.safetensors").unlink()
    tr.bench("scr", out=folder, workers=1, figures=False)
    for file in ("results.csv", "subsampling.csv", "training.csv"):
        before, after = columns(STORED / "results" / file), columns(folder / file)
        for name, values in before.items():
            # Gains are differences of float32 losses, which another processor may round differently.
            np.testing.assert_allclose(after[name], values, rtol=1e-5, atol=1e-6, err_msg=name)
