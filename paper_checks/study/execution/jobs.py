"""The tuning, training and measuring that a folder still lacks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from trainability.numerics.arguments import Progress
from trainability.numerics.measuring.measurements import Measurements
from trainability.numerics.training.continual import Checkpoints, TrainedRun

from ..scheduling.schedule import Job
from ..scheduling.time_left import Cost
from ..scheduling.workers import Work, here
from ..storage.folder import Folder, Place, write_trained
from ..storage.parts import is_whole
from ..user_code.shipping import unpacked
from .setup import Setup

_TORCH_STEP_SECONDS = 7e-4


@dataclass(frozen=True)
class MissingWork:
    """Its jobs carry `sent`: the setup itself, or the bytes in which it travels to workers."""

    folder: Folder
    setup: Setup

    def trials(self, sent: Setup | bytes) -> list[Job]:
        """Their runs are numbered after those of the table, and so share no seed with them."""
        settings, jobs = self.setup.settings, []
        for label, candidates in self.setup.remedies.items():
            for number in range(len(candidates)) if len(candidates) > 1 else ():
                files = {
                    settings.runs + run: self.folder.trial_file(label, number, run)
                    for run in range(settings.tuning_runs)
                }
                jobs += self._training(sent, label, number, files, trial=True)
        return jobs

    def jobs(self, sent: Setup | bytes, chosen: Mapping[str, int]) -> list[Job]:
        """Training comes first, since its jobs are the long ones. `chosen` has each tuned remedy's candidate."""
        training, measuring = [], []
        for label in self.setup.settings.remedies:
            files = {run: self.folder.run_file(label, run) for run in range(self.setup.settings.runs)}
            trained = [run for run, file in files.items() if is_whole(file)]
            untrained = {run: file for run, file in files.items() if run not in trained}
            training += self._training(sent, label, chosen.get(label, 0), untrained, trial=False)
            measuring += self._measuring(sent, label, trained)
        return training + measuring

    @cached_property
    def _seconds(self) -> tuple[float, float]:
        estimate = self.setup.estimate_seconds
        return here(estimate) if estimate else (1.0, 1.0)

    def _training(
        self, sent: Setup | bytes, label: str, number: int, files: Mapping[int, Path], *, trial: bool
    ) -> list[Job]:
        if not (missing := [run for run, file in files.items() if not is_whole(file)]):
            return []
        settings, trainer = self.setup.settings, self.setup.trainer_for(self.setup.remedy(label, number))
        cost = Cost("training", self._seconds[0])
        if trainer is not self.setup.trainer:
            cost = Cost("training through torch", _TORCH_STEP_SECONDS * settings.train_tasks * settings.train_examples)
        cost = cost._replace(seconds=cost.seconds * (settings.trial_tasks / settings.train_tasks if trial else 1))

        def job(runs: Sequence[int]) -> Job:
            def prepare(progress: Progress) -> Work:
                return partial(_train, sent, label, number, runs, trial, progress)

            def save(trained: list[TrainedRun]) -> None:
                for run, each in zip(runs, trained, strict=True):
                    write_trained(files[run], each)

            return Job(cost, prepare, save, then=() if trial else self._measuring(sent, label, runs))

        return [job(missing[at : at + trainer.runs_per_job]) for at in range(0, len(missing), trainer.runs_per_job)]

    def _measuring(self, sent: Setup | bytes, label: str, runs: Sequence[int]) -> list[Job]:
        def prepare(place: Place, progress: Progress) -> Work:
            return partial(_measure, sent, place, self.folder.read_run(place.remedy, place.run).checkpoints)

        wanted = [Place(label, run, task) for run in runs for task in range(self.setup.settings.held_out_tasks)]
        return [
            Job(
                Cost("measuring", self._seconds[1]),
                partial(prepare, place),
                partial(self.folder.write_measurements, place),
            )
            for place in wanted
            if not is_whole(self.folder.measurement_file(place))
        ]


def _train(
    sent: Setup | bytes, label: str, number: int, runs: Sequence[int], trial: bool, progress: Progress
) -> list[TrainedRun]:
    setup: Setup = unpacked(sent)
    remedy = setup.remedy(label, number)
    if not trial:
        return setup.trainer_for(remedy).train(runs, remedy, progress)
    trained = setup.trial_trainer(remedy).train(runs, remedy, progress)
    if "loss" not in trained[0].online:
        raise ValueError("tuning goes by the online loss, so train must return it")
    return [replace(each, checkpoints=Checkpoints(each.checkpoints.ages, {})) for each in trained]


def _measure(sent: Setup | bytes, place: Place, checkpoints: Checkpoints) -> Measurements:
    setup: Setup = unpacked(sent)
    return setup.measure(place.run, place.task, checkpoints)
