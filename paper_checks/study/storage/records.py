"""The JSON files of a results folder."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from trainability.numerics.files.documents import JsonFormat
from trainability.numerics.testbeds.tasks import DataSource
from trainability.paper_checks.study.settings.flat import Settings

FORMAT = JsonFormat(version=2, indent=1)
EXPERIMENT, SUMMARY = "experiment.json", "summary.json"


@dataclass(frozen=True)
class Experiment:
    """What a folder was asked for, and what computed it. A reader ignores keys that it does not know."""

    preset: str
    settings: Settings
    data: DataSource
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
