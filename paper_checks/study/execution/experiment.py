"""The record of a new experiment, and whether this release may add to an old one."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.remedies.rules import REMEDIES

from ..settings.flat import Settings
from ..settings.remedy_choices import RemedyChoice, built_in_choices, plain_settings
from ..storage.records import Experiment, OwnRecord, RemedyRecord
from ..user_code.fingerprint import Fingerprint
from .setup import Setup

_LIBRARIES = ("trainability", "numpy", "scipy", "numba", "torch")
_COMPATIBLE_SERIES = ("0.1",)
"""Earlier series whose tasks, training, batches and definitions are this one's."""


def new_experiment(preset: str, setup: Setup, device: str, own: OwnRecord | None = None) -> Experiment:
    versions = {"python": platform.python_version()} | {library: version(library) for library in _LIBRARIES}
    remedies = _records(setup.remedies)
    return Experiment(preset, setup.settings, setup.data, setup.hessian_method, device, versions, remedies, own)


def remedies_of(settings: Settings, given: Mapping[str, Any], stored: Experiment | None) -> dict[str, list[Remedy]]:
    """Each label's candidates: as they were given, or else as a folder records them, without the user's own."""
    if "remedies" in given or not (stored and stored.remedies):
        return settings.candidates(given.get("remedies"))
    records = {label: record for label, record in stored.remedies.items() if label in settings.remedies}
    return settings.candidates(built_in_choices(label for label in settings.remedies if label not in records)) | {
        label: [REMEDIES[record.name](**each) for each in record.candidates]
        for label, record in records.items()
        if record.code is None
    }


def _records(remedies: Mapping[str, list[Remedy]]) -> dict[str, RemedyRecord]:
    records = {}
    for label, candidates in remedies.items():
        choice = RemedyChoice(type(candidates[0]))
        code = Fingerprint(candidates).hex if choice.is_own else None
        records[label] = RemedyRecord(choice.name, [plain_settings(each) for each in candidates], code)
    return records


def check_can_resume(held: Experiment, wanted: Experiment) -> None:
    """Another device or series of releases may give other numbers, and one table must not mix them."""
    if held.device != wanted.device or _series(held) not in (_series(wanted), *_COMPATIBLE_SERIES):
        began, now = (f"trainability {_series(each)} on {each.device}" for each in (held, wanted))
        raise ValueError(f"this experiment began with {began}, not {now}: resume it that way, or name a new folder")


def _series(experiment: Experiment) -> str:
    """A release that changes only the last part of the version leaves the benchmarks' numbers as they were."""
    return ".".join(experiment.versions["trainability"].split(".")[:2])
