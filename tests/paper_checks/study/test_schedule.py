"""The order of jobs and the time left, on a clock that only the jobs move."""

import pytest

from trainability.paper_checks.study.scheduling import schedule
from trainability.paper_checks.study.scheduling.schedule import Job, duration, run_jobs
from trainability.paper_checks.study.scheduling.time_left import Cost, RunningJob, TimeLeft
from trainability.paper_checks.study.scheduling.workers import THIS_PROCESS


class Rehearsal:
    def __init__(self):
        self.now, self.saved, self.reports, self.times = 0.0, [], [], []

    def job(self, name, estimate, *then, kind="any", takes=None, parts=0):
        def prepare(progress):
            def work():
                for part in range(max(parts, 1)):
                    self.now += (takes or estimate) / max(parts, 1)
                    if parts:
                        progress(name, part + 1, parts)
                return name

            return work

        return Job(Cost(kind, estimate), prepare, self.saved.append, then)

    def run(self, jobs):
        def record(label, done, total):
            self.reports.append((done, total))
            self.times.append(self.now)

        run_jobs(jobs, THIS_PROCESS, "label", record)

    def predicted_ends(self):
        """As a command works them out, from each report after the first."""
        return [now * total / done for now, (done, total) in zip(self.times, self.reports, strict=True) if done]


@pytest.fixture
def rehearsal(monkeypatch):
    rehearsal = Rehearsal()
    monkeypatch.setattr(schedule, "perf_counter", lambda: rehearsal.now)
    return rehearsal


def test_followers_wait_and_progress_reaches_the_whole(rehearsal):
    jobs = [rehearsal.job("a", 6, rehearsal.job("after a", 1)), rehearsal.job("b", 1)]
    rehearsal.run(jobs)
    assert rehearsal.saved == ["a", "b", "after a"]
    assert rehearsal.reports == [(0, 8), (6, 8), (7, 8), (8, 8)]
    assert (duration(jobs, 1), duration(jobs, 100)) == (8, 7)


def test_one_finished_job_puts_the_estimates_of_its_kind_right(rehearsal):
    measuring = [rehearsal.job("measure", 30, kind="measuring", takes=10) for _ in range(3)]
    rehearsal.run([rehearsal.job("train", 100, *measuring, kind="training")])
    assert rehearsal.predicted_ends() == pytest.approx([190, 130, 130, 130])


def test_a_long_job_in_this_process_reports_as_it_goes(rehearsal):
    rehearsal.run([rehearsal.job("train", 900, takes=300, parts=3)])
    assert rehearsal.times == [0, 100, 200, 300, 300]
    assert rehearsal.predicted_ends() == pytest.approx([300] * 4)


@pytest.mark.parametrize(("spent", "share"), [(0, 0), (5, 0.25), (1000, 0.45)])
def test_a_silent_job_advances_with_the_clock_and_is_never_done_by_it(spent, share):
    cost = Cost("any", 10)
    assert TimeLeft([cost, cost]).share_done([RunningJob(cost, spent)]) == pytest.approx(share)
