import json
from functools import partial

import pytest

import trainability as tr
from tests.trainability.commands.processes import imported, run_apart

BOUNDS = """
def hopeful(*, strength, lr):
    print("chatter")
    return lr * strength

from trainability.proofs import Proposition, sgd

always_gains = Proposition(sgd.gain >= 0, assuming=sgd.eta > 0)

def built(least=0):
    return always_gains

def broken(*, lr):
    return float("nan")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "mine.py").write_text(BOUNDS)
    return partial(run_apart, "check-bound", cwd=tmp_path)


def test_command_matches_the_function_and_loads_no_torch(run):
    done = run("--examples", "80", "--seed", "2", "--json", list_imports=True)
    assert done.returncode == 0
    assert json.loads(done.stdout) == tr.check_bound(examples=80, seed=2).to_dict()
    assert "hypothesis" in imported(done) and "torch" not in imported(done)


def test_a_refuted_bound_exits_1_and_leaves_no_files(run, tmp_path):
    done = run("--bound", "mine.py:hopeful")
    assert done.returncode == 1
    assert "hopeful: refuted" in done.stdout and "chatter" not in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]


def test_it_takes_a_statement_and_the_options_of_the_steps(run):
    done = run("--bound", "mine.py:built", "--json")
    assert done.stdout == run("--bound", "mine.py:always_gains", "--json").stdout
    assert done.returncode == 1 and json.loads(done.stdout)["counterexample"]["conclusion"].endswith("≥ 0")
    options = "--upper --horizon 3 --momentum 0.5 --preconditioner diagonal --json"
    case = json.loads(run("--bound", "mine.py:hopeful", *options.split()).stdout)["counterexample"]
    assert (case["horizon"], case["momentum"], case["relation"]) == (3, 0.5, "≤") and case["gain"] > case["bound"]
    assert case["preconditioner"]


@pytest.mark.parametrize("arguments", [("--bound", "mine.py:broken"), ("--bound", "mine.py"), ("--examples", "0")])
def test_bad_input_is_one_line_and_exit_2(run, arguments):
    done = run(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
