"""From what the caller asked for to an experiment and its testbed. Nothing here writes to the folder."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from trainability.numerics.testbeds.interface import Images, Testbed
from trainability.numerics.testbeds.mnist.source import identify, load_images
from trainability.numerics.testbeds.settings import Settings
from trainability.paper_checks.study.settings.presets import read_config, settings_of
from trainability.paper_checks.study.storage.records import Data, Experiment

Location = str | PathLike[str]
DEFAULT_PRESET = "quick"
_LIBRARIES = ("trainability", "numpy", "scipy", "numba", "torch")


def choose_settings(
    testbed: str, preset: str | None, config: Location | None, changes: Mapping[str, Any], held: Experiment | None
) -> tuple[str, Settings]:
    """The preset's name and the settings. A call that names none at all carries on with the folder's own."""
    if held and held.settings.testbed == testbed and preset is None and config is None and not changes:
        return held.preset, held.settings
    chosen = read_config(Path(config).expanduser()) if config is not None else {}
    in_file = chosen.pop("preset", DEFAULT_PRESET)
    preset = in_file if preset is None else preset
    return preset, settings_of(testbed, preset, chosen | dict(changes))


def choose_images(settings: Settings, preset: str, data_dir: Location | None) -> Images | None:
    if settings.testbed == "pmnist":
        return load_images(data_dir, sample_suffices=preset == "quick")
    if data_dir is not None:
        raise ValueError("data_dir is for pmnist: scr generates its own data")
    return None


def new_experiment(preset: str, testbed: Testbed, images: Images | None, device: str) -> Experiment:
    data = Data(*identify(images)) if images else Data("generated data")
    versions = {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}
    return Experiment(preset, testbed.settings, data, testbed.hessian_method, device, versions)


def check_can_resume(held: Experiment, wanted: Experiment) -> None:
    """Another device or series of releases may give other numbers, and one table must not mix them."""
    began, now = (f"trainability {_series(each)} on {each.device}" for each in (held, wanted))
    if began != now:
        raise ValueError(f"this experiment began with {began}, not {now}: resume it that way, or name a new folder")


def _series(experiment: Experiment) -> str:
    """A release that changes only the last part of the version leaves the benchmarks' numbers as they were."""
    return ".".join(experiment.versions["trainability"].split(".")[:2])
