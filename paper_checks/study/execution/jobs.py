"""The training and measuring that a folder still lacks, and the study that its finished parts make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from trainability.numerics.progress import Progress
from trainability.numerics.testbeds.interface import Checkpoints, Measurements, Testbed, TrainedRun
from trainability.numerics.testbeds.settings import Remedy, Settings
from trainability.paper_checks.study.execution.schedule import Job
from trainability.paper_checks.study.execution.time_left import Cost
from trainability.paper_checks.study.execution.workers import Work, on_one_thread
from trainability.paper_checks.study.storage.arrays import Study, stacked
from trainability.paper_checks.study.storage.folder import (
    Folder,
    Place,
    is_whole,
    read_array,
    read_groups,
    write_groups,
)


def places(settings: Settings) -> list[Place]:
    tasks = range(settings.held_out_tasks)
    return [Place(remedy, run, task) for remedy in settings.remedies for run in range(settings.runs) for task in tasks]


def read_checkpoints(folder: Folder, place: Place) -> Checkpoints:
    return read_array(folder.run_file(place.remedy, place.run), "weights/checkpoints")


def is_finished(folder: Folder, settings: Settings) -> bool:
    return all(
        is_whole(folder.measurement_file(place)) and is_whole(folder.run_file(place.remedy, place.run))
        for place in places(settings)
    )


@dataclass(frozen=True)
class Plan:
    folder: Folder
    testbed: Testbed
    device: str

    def missing_jobs(self) -> list[Job]:
        """Training comes first, since its jobs are the long ones and the rest wait for them."""
        settings, size = self.testbed.settings, self.testbed.runs_per_job
        training, measuring = [], []
        for remedy in settings.remedies:
            untrained = [run for run in range(settings.runs) if not is_whole(self.folder.run_file(remedy, run))]
            training += [self._training(remedy, untrained[at : at + size]) for at in range(0, len(untrained), size)]
            measuring += self._measuring(remedy, sorted(set(range(settings.runs)) - set(untrained)))
        return training + measuring

    @cached_property
    def _costs(self) -> tuple[Cost, Cost]:
        training, measuring = on_one_thread(self.testbed.estimate_seconds)
        return Cost("training", training), Cost("measuring", measuring)

    def _training(self, remedy: Remedy, runs: Sequence[int]) -> Job:
        def save(trained: list[TrainedRun]) -> None:
            for run, each in zip(runs, trained, strict=True):
                weights, tasks = {"checkpoints": each.checkpoints}, {"age": each.ages}
                path = self.folder.run_file(remedy, run)
                write_groups(path, {"weights": weights, "tasks": tasks, "online": each.online})

        def prepare(progress: Progress) -> Work:
            return partial(self.testbed.train, runs, remedy, progress)

        return Job(self._costs[0], prepare, save, then=self._measuring(remedy, runs))

    def _measuring(self, remedy: Remedy, runs: Sequence[int]) -> list[Job]:
        wanted = [Place(remedy, run, task) for run in runs for task in range(self.testbed.settings.held_out_tasks)]
        return [
            Job(self._costs[1], partial(self._prepare_measuring, place), partial(self._save_measured, place))
            for place in wanted
            if not is_whole(self.folder.measurement_file(place))
        ]

    def _prepare_measuring(self, place: Place, progress: Progress) -> Work:
        return partial(self.testbed.measure, place.run, place.task, read_checkpoints(self.folder, place), self.device)

    def _save_measured(self, place: Place, measured: Measurements) -> None:
        groups = {"cells": measured.cells} | {str(size): columns for size, columns in measured.subsampled.items()}
        write_groups(self.folder.measurement_file(place), groups)


def gather(folder: Folder, settings: Settings) -> Study:
    shape = len(settings.remedies), settings.runs, settings.held_out_tasks
    runs = [
        read_groups(folder.run_file(remedy, run), skip="weights")
        for remedy in settings.remedies
        for run in range(settings.runs)
    ]
    parts = [read_groups(folder.measurement_file(place)) for place in places(settings)]
    groups = {group: stacked([part[group] for part in parts], *shape) for group in parts[0]}
    cells, ages = groups.pop("cells"), runs[0]["tasks"]["age"].astype(np.float64)
    return Study(
        settings,
        cells | {"age": np.broadcast_to(ages, (*shape, len(ages)))},
        {int(size): columns for size, columns in groups.items()},
        stacked([run["online"] for run in runs], *shape[:2]),
    )
