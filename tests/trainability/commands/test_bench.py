import json
from functools import partial

import pytest

import trainability as tr
from tests.paper_checks.report.page import Page
from tests.paper_checks.study.tiny import TINY
from tests.trainability.commands.processes import imported, run_apart

OPTIONS = [word for name, value in TINY.items() for word in (f"--{name.replace('_', '-')}", str(value))]
METRICS = """
from bench_helper import SCALE

def scaled(model, inputs, labels, loss):
    print("chatter")
    return SCALE * loss(model(inputs), labels)

def broken(model, inputs, labels, loss):
    raise KeyError("[bold]oops")
"""
PICKLED_BY_NAME = """
import functools

@functools.cache
def seven():
    return 7

def memo(model, inputs, labels, loss):
    return seven()
"""


@pytest.fixture
def bench(run_here):
    return partial(run_here, "bench")


def test_prints_our_table_beside_the_papers_and_draws_the_figures(bench, tmp_path):
    status, out, err = bench("scr", "--out", tmp_path, "--workers", 1, *OPTIONS)
    assert status == 0
    assert f"{tr.load_results(tmp_path).accuracy['readiness'][10]}" in out
    assert "0.987" in out
    assert "Estimated time" in err
    for name in ("accuracy", "figure3", "figure4", "training"):
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (tmp_path / f"{name}.png").read_bytes() in Page(tmp_path / "report.html").pictures


def test_metrics_from_a_file_run_in_workers_and_stdout_stays_json(bench, tmp_path):
    (tmp_path / "bench_helper.py").write_text("SCALE = 2")
    (tmp_path / "mine.py").write_text(METRICS)
    folder = ("scr", "--out", tmp_path / "out", "--no-figures")
    assert bench(*folder, "--workers", 1, *OPTIONS)[0] == 0
    status, out, _ = bench(*folder, "--workers", 2, "--metric", f"{tmp_path}/mine.py:scaled", "--json")
    assert status == 0
    assert json.loads(out)["accuracy"]["scaled"] == json.loads(out)["accuracy"]["loss"]
    status, out, err = bench(*folder, "--workers", 1, "--metric", f"{tmp_path}/mine.py:broken")
    assert status == 2
    assert "not measured" in out
    assert "broken raised KeyError: '[bold]oops'" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mnist"], "did you mean 'pmnist'"),
        (["scr", "--widths", "5,x"], "widths cannot be 'x'"),
        (["scr", "--rolouts", "4"], "--rollouts"),
        (["scr", "--config", "absent.toml"], "absent.toml"),
        (["scr", "--metric", "absent.py:f"], "no such file"),
        (["pmnist", "--data-dir", "absent"], "no such data folder"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(bench, tmp_path, arguments, message):
    status, out, err = bench(*arguments, "--out", tmp_path / "out")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not (tmp_path / "out").exists()


def test_a_metric_that_workers_cannot_import_runs_here(bench, tmp_path):
    (tmp_path / "memo.py").write_text(PICKLED_BY_NAME)
    metric = ("--metric", f"{tmp_path}/memo.py:memo")
    assert bench("scr", "--out", tmp_path / "out", "--no-figures", "--workers", 2, *metric, *OPTIONS)[0] == 0
    assert set(tr.load_results(tmp_path / "out").cells.memo) == {7}


def test_help_lists_every_setting_and_loads_nothing_heavy():
    shown = run_apart("bench", "--help", list_imports=True)
    assert shown.returncode == 0
    names = tr.Settings.model_fields.keys() - {"testbed", "train_batch_size", "epochs"}
    assert all(f"--{name.replace('_', '-')} " in shown.stdout for name in names)
    assert "typer" in imported(shown)
    assert not imported(shown) & {"torch", "numba", "pandas", "matplotlib"}
