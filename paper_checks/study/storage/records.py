"""The JSON files of a results folder."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter

from trainability.numerics.files.storage import JsonFormat
from trainability.numerics.sketches import sketches_agree
from trainability.numerics.testbeds.tasks import DataSource

from ..settings.flat import Settings

FORMAT = JsonFormat(version=2, indent=1)
EXPERIMENT, SUMMARY, COST = "experiment.json", "summary.json", "cost.json"
HELD_OUT = "held_out"
TrainedBy = Literal["ours", "function", "saved"]


@dataclass(frozen=True)
class RemedyRecord:
    name: str
    """Its name in the table of remedies, or else its class's."""
    candidates: list[dict[str, Any]]
    """Its settings: several, if it is tuned."""
    code: str | None
    """The fingerprint of a user's own."""


@dataclass(frozen=True)
class OwnRecord:
    """What is kept of the user's own model and tasks."""

    model: str
    parameters: int
    training: TrainedBy
    optimizer: str
    code: dict[str, str]
    """A fingerprint for each argument that must stay as it is."""
    tasks_code: str
    """This may change, as long as the data does not."""
    sketches: dict[str, list[list[float]]]


@dataclass(frozen=True)
class Experiment:
    """What a folder was asked for, and what computed it. A reader ignores keys that it does not know."""

    preset: str
    settings: Settings
    data: DataSource
    hessian_method: str
    device: str
    versions: dict[str, str]
    remedies: dict[str, RemedyRecord] = field(default_factory=dict)
    """By label."""
    own: OwnRecord | None = None

    def differences_in_code(self, other: "Experiment", *, held_out: bool = True) -> list[str]:
        """In what the settings do not show: the data, the remedies and the user's functions."""
        found = [f"it used other images, {self.data.name}"] if self.data.sha256 != other.data.sha256 else []
        for label, ours in self.remedies.items():
            if other.remedies.get(label, ours) != ours:
                same = ours.candidates == other.remedies[label].candidates
                found.append(f"the remedy {label} had other {'code' if same else 'settings'}")
        if self.own and other.own:
            found += [f"{name} was edited" for name, each in self.own.code.items() if other.own.code.get(name) != each]
            sketches = {name: each for name, each in self.own.sketches.items() if held_out or name != HELD_OUT}
            changed = [
                name for name in sketches if not sketches_agree(sketches[name], other.own.sketches.get(name, []))
            ]
            found += [f"{name} gives other values" for name in changed]
        return found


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
