"""The order of jobs, their progress, and the estimate of their time on a clock that only the work moves."""

import numpy as np
import pytest

from tests.numerics.testbeds.small import small_setup
from trainability.numerics.diagnostics.perceptron_stack import PerceptronStack
from trainability.numerics.training.engine_trainer import _Trainee
from trainability.paper_checks.study.bench import estimated_seconds
from trainability.paper_checks.study.workers import Job, Runner


def test_progress_counts_estimated_seconds_also_within_a_job():
    saved, shares, announced = [], [], []

    def in_thirds(shared, progress):
        for part in 1, 2:
            progress("training", part, 3)
        return "a"

    first = Job(6, lambda: in_thirds, saved.append)
    jobs = [first, first, Job(2, lambda: lambda *_: "after a", saved.append, first)]
    runner = Runner(1, None, "cpu", lambda label, done, total: shares.append(done / total), announced.append)
    runner.run("label", jobs, None, [], "work")
    assert saved == ["a", "after a"]
    assert shares == [0, 2 / 8, 4 / 8, 6 / 8, 6 / 8, 1]
    assert announced == ["Estimated time to work on 1 CPU core: 0:00:08"]


def test_a_job_waits_for_the_one_that_it_needs_while_another_goes_ahead():
    saved, prepared = [], []

    def job(name, after=None):
        return Job(1, lambda: prepared.append((name, [*saved])) or (lambda *_: name), saved.append, after)

    first = job("a")
    Runner(2, None, "cpu").run("label", [first, job("after a", first), job("b")], None, [])
    assert prepared[:2] == [("a", []), ("b", [])]
    assert "a" in prepared[2][1]
    assert sorted(saved) == ["a", "after a", "b"]


@pytest.mark.parametrize(("name", "sizes"), [("scr", {"rollouts": 300}), ("pmnist", {"rollouts": 20})])
def test_the_estimate_matches_a_clock_that_counts_steps(monkeypatch, name, sizes):
    setup, steps = small_setup(name, train_tasks=140, train_examples=5, **sizes).setup, [0]

    def count_in(kind, method, cost):
        def counted(*arguments):
            steps.append(cost(found := work(*arguments)))
            return found

        work = getattr(kind, method)
        monkeypatch.setattr(kind, method, counted)

    monkeypatch.setattr("time.thread_time", lambda: sum(steps))
    count_in(_Trainee, "learn", lambda scores: 5)
    count_in(PerceptronStack, "gains", lambda gains: gains[1].size)
    estimates, start = estimated_seconds(setup), sum(steps)
    checkpoints, middle = setup.train(runs=[0], label="none")[0].checkpoints, sum(steps)
    setup.measure(run=0, task=0, checkpoints=checkpoints)
    np.testing.assert_allclose(estimates, [middle - start, sum(steps) - middle], rtol=0.01)


def test_the_estimate_is_positive_on_a_clock_too_coarse_for_its_trials(monkeypatch):
    monkeypatch.setattr("time.thread_time", lambda: 0.0)
    assert min(estimated_seconds(small_setup("scr").setup)) > 0
