"""The JSON files of a results folder."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from trainability.numerics.files.documents import JsonFormat
from trainability.numerics.testbeds.settings import Settings

_FORMAT = JsonFormat(version=1, indent=1)
read_document, write_document = _FORMAT.read, _FORMAT.write
EXPERIMENT, SUMMARY = "experiment.json", "summary.json"


@dataclass(frozen=True)
class Data:
    name: str
    sha256: str | None = None
    """Of the images and labels, however they were stored. None for generated data."""


@dataclass(frozen=True)
class Experiment:
    preset: str
    settings: Settings
    data: Data
    hessian_method: str
    device: str
    versions: dict[str, str]


@dataclass(frozen=True)
class MetricReport:
    """How a user's metric fared."""

    seconds_per_checkpoint: float
    """On one held-out task and one core, for all horizons together."""
    calls: int
    failures: int
    first_failure: str | None


def as_document(record: Any) -> Any:
    """The record as plain JSON values. A number that is not finite becomes null."""
    return json.loads(TypeAdapter(type(record)).dump_json(record))
