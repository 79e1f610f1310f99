"""The order of jobs, the estimate and the time left, on clocks that only the work moves."""

import numpy as np
import pytest

from tests.numerics.testbeds.small import small_setup
from trainability.numerics.diagnostics.perceptron_stack import PerceptronStack
from trainability.numerics.training.engine_trainer import _Trainee
from trainability.paper_checks.study import workers
from trainability.paper_checks.study.bench import estimated_seconds
from trainability.paper_checks.study.workers import Job, Runner


class Rehearsal:
    def __init__(self):
        self.now, self.saved, self.shares, self.times, self.announced = 0.0, [], [], [], []

    def job(self, name, estimate, after=None, *, kind="any", takes=None, parts=0):
        def work(shared, progress):
            for part in range(max(parts, 1)):
                self.now += (takes or estimate) / max(parts, 1)
                if parts:
                    progress(name, part + 1, parts)
            return name

        return Job(kind, estimate, lambda: work, self.saved.append, after)

    def run(self, jobs):
        def record(label, done, total):
            self.shares.append(done / total)
            self.times.append(self.now)

        Runner(1, None, "cpu", record, self.announced.append).run("label", jobs, None, [pytest], "work")

    def predicted_ends(self):
        """As a command works them out, from each report after the first."""
        return [now / share for now, share in zip(self.times, self.shares, strict=True) if share]


@pytest.fixture
def rehearsal(monkeypatch):
    rehearsal = Rehearsal()
    monkeypatch.setattr(workers, "perf_counter", lambda: rehearsal.now)
    return rehearsal


def test_a_job_waits_for_the_one_that_it_needs_and_progress_reaches_the_whole(rehearsal):
    first = rehearsal.job("a", 6)
    rehearsal.run([rehearsal.job("after a", 1, first), first, rehearsal.job("b", 1)])
    assert rehearsal.saved == ["a", "after a", "b"]
    assert rehearsal.shares == [0, 6 / 8, 7 / 8, 1]
    assert rehearsal.announced == ["Estimated time to work on 1 CPU core: 0:00:08"]


def test_one_finished_job_puts_the_estimates_of_its_kind_right(rehearsal):
    measuring = [rehearsal.job("measure", 30, kind="measuring", takes=10) for _ in range(3)]
    rehearsal.run([rehearsal.job("train", 100, kind="training"), *measuring])
    assert rehearsal.predicted_ends() == pytest.approx([190, 130, 130, 130])


def test_a_long_job_in_this_process_reports_as_it_goes(rehearsal):
    rehearsal.run([rehearsal.job("train", 900, takes=300, parts=3)])
    assert rehearsal.times == [0, 100, 200, 300, 300]
    assert rehearsal.predicted_ends() == pytest.approx([300] * 4)


@pytest.mark.parametrize(("spent", "share"), [(5, 0.25), (1000, 0.45)])
def test_a_silent_job_advances_with_the_clock_and_is_never_done_by_it(rehearsal, spent, share):
    def work(shared, progress):
        rehearsal.now += spent
        progress("", 0, 1)

    rehearsal.run([Job("any", 10, lambda: work, print), rehearsal.job("next", 10)])
    assert rehearsal.shares[:2] == [0, pytest.approx(share)]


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
