"""The training and measuring that a folder still lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from trainability.numerics.progress import Progress
from trainability.numerics.training.checkpoints import TrainedRun
from trainability.paper_checks.study.execution.schedule import Job
from trainability.paper_checks.study.execution.setup import Setup
from trainability.paper_checks.study.execution.time_left import Cost
from trainability.paper_checks.study.execution.workers import Work, on_one_thread
from trainability.paper_checks.study.storage.folder import Folder, Place
from trainability.paper_checks.study.storage.parts import is_whole


@dataclass(frozen=True)
class MissingWork:
    folder: Folder
    setup: Setup

    def jobs(self) -> list[Job]:
        """Training comes first, since its jobs are the long ones and the rest wait for them."""
        settings, size = self.setup.settings, self.setup.trainer.runs_per_job
        training, measuring = [], []
        for remedy in settings.remedies:
            untrained = [run for run in range(settings.runs) if not is_whole(self.folder.run_file(remedy, run))]
            training += [self._training(remedy, untrained[at : at + size]) for at in range(0, len(untrained), size)]
            measuring += self._measuring(remedy, sorted(set(range(settings.runs)) - set(untrained)))
        return training + measuring

    @cached_property
    def _costs(self) -> tuple[Cost, Cost]:
        estimate = self.setup.estimate_seconds
        training, measuring = on_one_thread(estimate) if estimate else (1.0, 1.0)
        return Cost("training", training), Cost("measuring", measuring)

    def _training(self, remedy: str, runs: Sequence[int]) -> Job:
        def prepare(progress: Progress) -> Work:
            return partial(self.setup.trainer.train, runs, self.setup.settings.remedy(remedy), progress)

        def save(trained: list[TrainedRun]) -> None:
            for run, each in zip(runs, trained, strict=True):
                self.folder.write_run(remedy, run, each)

        return Job(self._costs[0], prepare, save, then=self._measuring(remedy, runs))

    def _measuring(self, remedy: str, runs: Sequence[int]) -> list[Job]:
        wanted = [Place(remedy, run, task) for run in runs for task in range(self.setup.settings.held_out_tasks)]
        return [
            Job(self._costs[1], partial(self._prepare_measuring, place), partial(self.folder.write_measurements, place))
            for place in wanted
            if not is_whole(self.folder.measurement_file(place))
        ]

    def _prepare_measuring(self, place: Place, progress: Progress) -> Work:
        checkpoints = self.folder.read_run(place.remedy, place.run).checkpoints
        return partial(self.setup.measurer.measure, place.run, place.task, checkpoints)
