"""The record of a new experiment, and whether this release may add to an old one."""

import platform
from importlib.metadata import version

from trainability.paper_checks.study.execution.setup import Setup
from trainability.paper_checks.study.storage.records import Experiment

_LIBRARIES = ("trainability", "numpy", "scipy", "numba", "torch")
_COMPATIBLE_SERIES = ("0.1",)
"""Earlier series whose tasks, training, batches and definitions are this one's."""


def new_experiment(preset: str, setup: Setup, device: str) -> Experiment:
    versions = {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}
    return Experiment(preset, setup.settings, setup.stream.data, setup.hessian_method, device, versions)


def check_can_resume(held: Experiment, wanted: Experiment) -> None:
    """Another device or series of releases may give other numbers, and one table must not mix them."""
    if held.device != wanted.device or _series(held) not in (_series(wanted), *_COMPATIBLE_SERIES):
        began, now = (f"trainability {_series(each)} on {each.device}" for each in (held, wanted))
        raise ValueError(f"this experiment began with {began}, not {now}: resume it that way, or name a new folder")


def _series(experiment: Experiment) -> str:
    """A release that changes only the last part of the version leaves the benchmarks' numbers as they were."""
    return ".".join(experiment.versions["trainability"].split(".")[:2])
