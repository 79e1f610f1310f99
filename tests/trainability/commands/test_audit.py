import json

import pytest

METRICS = """
def width(model, inputs, labels, loss):
    print("chatter")
    return model[0].out_features

def broken(model, inputs, labels, loss):
    raise RuntimeError("no luck")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, run_here):
    (tmp_path / "mine.py").write_text(METRICS)
    monkeypatch.chdir(tmp_path)
    return lambda arguments: run_here("audit", *arguments.split())


def test_a_fooled_metric_exits_1_and_its_witness_replays(run):
    status, printed, _ = run("mine.py:width --kind labels --out found --json")
    report = json.loads(printed)
    assert status == 1 and report["falsified"] and report["verdicts"]["labels"]["status"] == "falsified"
    status, printed, _ = run("mine.py:width --replay found --json")
    assert status == 1 and json.loads(printed)["witnesses"] == report["witnesses"]
    status, printed, _ = run("readiness --replay found/labels")
    assert status == 0 and "readiness is not fooled" in printed


def test_a_built_in_replays_without_being_named(run):
    assert run("readiness --kind curvature --out found")[0] == 1
    assert "curvature: readiness is fooled" in run("--replay found")[1]


def test_the_outcome_fells_readiness_and_its_witnesses_replay(run):
    status, printed, _ = run("readiness --target outcome --kind start --out found --json")
    (witness,) = json.loads(printed)["witnesses"]
    assert status == 1 and witness["target"] == "outcome"
    assert witness["final_losses"][1] == pytest.approx(1 + 8**2 * (1 - 2 * witness["lr"]) ** (2 * witness["steps"]))
    assert "start: readiness is fooled; final losses" in run("--replay found")[1]
    assert run("outcome --replay found")[0] == 0


def test_surviving_exits_0(run):
    status, printed, _ = run("readiness --kind labels --examples 0")
    assert status == 0 and "no counterexample in 21 cases" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("mine.py:broken --kind labels --examples 0", "broken raised RuntimeError: no luck"),
        ("mine.py:absent", "defines no function"),
        ("rank", "unknown metric"),
        ("loss --target outcom", "did you mean 'outcome'"),
        ("loss --kind start", "for the target gain, 'start'; choose from labels"),
        ("loss --replay . --kind labels", "name that kind's own folder"),
        ("", "name a metric"),
        ("loss --out mine.py", "is a file"),
        ("loss --replay .", "no saved witness"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(run, arguments, message):
    status, _, errors = run(arguments)
    assert status == 2 and message in errors and errors.count("\n") == 1
