"""A diagnostic, a remedy and a testbed are each added in one place."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import trainability as tr
from tests.paper_checks.study.tiny import TINY
from trainability.numerics.diagnostics.diagnose import diagnose_problem
from trainability.numerics.diagnostics.table import DIAGNOSTICS, DiagnosticRow, Need

HERE = {"workers": 1, "figures": False}
FEW = TINY | {"runs": 2, "train_tasks": 10, "held_out_tasks": 1, "subsample_sizes": 10}

# The settings are put together on import, so these rows are added first, in a process of their own.
MORE_ROWS = """
import dataclasses, sys
from trainability.numerics.remedies.rules import REMEDIES, Remedy

class Scale(Remedy):
    factor: float = 1.0

    on_engine = True

    def between_tasks(self, learner, state):
        for weight in learner.weights.values():
            weight *= self.factor

REMEDIES["scale"] = Scale

from trainability.paper_checks.study.settings import TESTBEDS
TESTBEDS["mine"] = dataclasses.replace(TESTBEDS["scr"], title="My tasks")

from trainability.commands.main import main
main()
"""


@pytest.fixture
def new_rows(monkeypatch):
    """Two diagnostics that the engine knows nothing of."""

    def same_as(name):
        return lambda passes: diagnose_problem(passes.problem, [DIAGNOSTICS[name]], passes.options)[name]

    norm = DiagnosticRow("norm_again", 1, Need.WEIGHTS, function=same_as("weight_norm"))
    ahead = DiagnosticRow("loss_ahead", 1, Need.GRADIENT | Need.LR, function=same_as("loss"))
    for row in (norm, ahead):
        monkeypatch.setitem(DIAGNOSTICS, row.name, row)


def test_a_new_row_reaches_the_files_and_the_scores_with_its_sign(new_rows, tmp_path):
    results = tr.bench("scr", out=tmp_path, **HERE, **FEW)
    for rows in (results.cells, results.subsampled):
        np.testing.assert_allclose(rows.norm_again, rows.weight_norm, rtol=1e-6)
    np.testing.assert_allclose(results.cells.loss_ahead_10, results.cells.loss, rtol=1e-5)
    assert results.accuracy["norm_again"][1].mean == pytest.approx(1 - results.accuracy["weight_norm"][1].mean)
    assert results.accuracy["loss_ahead"] == results.accuracy["loss"]


@pytest.mark.parametrize("unfinished", [False, True])
def test_a_folder_older_than_a_row_has_it_not_measured(reference, finished, new_rows, unfinished):
    if unfinished:
        (finished / "measurements/none-1-2.safetensors").unlink()
    results = tr.bench("scr", out=finished, **HERE)
    assert f"{results.accuracy['norm_again'][1]}" == f"{results.subsampling[10]['norm_again'][1]}" == "not measured"
    assert results.cells.loss_ahead_1.isna().all()
    assert results.accuracy["readiness"] == reference.accuracy["readiness"]


def test_a_new_remedy_and_testbed_reach_the_command(tmp_path):
    options = [word for name, value in FEW.items() for word in (f"--{name.replace('_', '-')}", str(value))]
    command = "bench", "mine", "--remedies", "none,scale", "--factor", "0", "--optimizer", "sgd", "--no-figures"
    subprocess.run(
        [sys.executable, "-c", MORE_ROWS, *command, "--workers", "1", "--out", tmp_path, *options], check=True
    )
    rows = pd.read_csv(tmp_path / "results.csv").query("age > 0")
    assert rows.groupby("remedy").active_fraction.max().gt(0).to_dict() == {"none": True, "scale": False}
    assert (tmp_path / "tables.md").read_text(encoding="utf-8").startswith("My tasks")
