import trainability as tr
from tests.trainability.commands.processes import run_apart


def test_it_saves_what_the_function_builds(run_here, tmp_path):
    options = {"n": 6, "loss": "logistic", "width": 12, "seed": 2, "depth": 3, "activation": "tanh"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert run_here("counterexample", "balanced", *flags, "--out", tmp_path)[0] == 0
    assert tr.load_counterexample(tmp_path).recipe == tr.counterexample("balanced", **options).recipe


def test_it_prints_the_closed_forms(run_here, tmp_path):
    _, printed, _ = run_here("counterexample", "balanced", "--out", tmp_path)
    assert "rank 15, effective rank 14.6721, energy rank 15, eNTK rank 15" in printed


def test_what_it_prints_of_dead_is_true_of_what_it_saves(run_here, tmp_path):
    _, printed, _ = run_here("counterexample", "dead", "--n", 6, "--out", tmp_path)
    c = tr.load_counterexample(tmp_path)
    ready = tr.readiness(c.model, c.data, c.loss, batch_size=None).readiness
    gain = tr.k_step_gain(c.model, c.data, c.loss, steps=1, lr=0.5, batch_size=None)[1].mean
    assert f"readiness {ready:g}, and one step of 0.5 gains {gain:g}." in " ".join(printed.split())


def test_bad_input_gets_one_line_and_writes_nothing(tmp_path):
    done = run_apart("counterexample", "balanced", "--n", 7, "--out", tmp_path / "new")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "error: balanced needs an even n of at least 4, got 7\n"
    assert not any(tmp_path.iterdir())
