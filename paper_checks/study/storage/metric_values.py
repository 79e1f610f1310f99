"""The stored values of users' metrics. Reading them needs neither the metrics' code nor torch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainability.numerics.testbeds.interface import Columns
from trainability.numerics.testbeds.settings import Settings
from trainability.paper_checks.study.execution.jobs import places
from trainability.paper_checks.study.storage.arrays import stacked
from trainability.paper_checks.study.storage.folder import (
    Folder,
    Place,
    is_whole,
    read_groups,
    read_notes,
    write_groups,
)
from trainability.paper_checks.study.storage.records import MetricReport


class MetricValues(NamedTuple):
    """One metric on the checkpoints of one run and held-out task."""

    columns: Columns
    seconds: float
    first_failure: str | None


def values_file(folder: Folder, name: str, place: Place) -> Path:
    return folder.metrics / name / place.file_name


def save_values(folder: Folder, name: str, fingerprint: str | None, place: Place, values: MetricValues) -> None:
    notes = {"fingerprint": fingerprint or "", "seconds": repr(values.seconds), "failure": values.first_failure or ""}
    write_groups(values_file(folder, name, place), {"cells": values.columns}, notes)


def read_values(path: Path) -> MetricValues:
    notes = read_notes(path)
    return MetricValues(read_groups(path)["cells"], float(notes["seconds"]), notes["failure"] or None)


def fingerprint_of(path: Path) -> str:
    return read_notes(path)["fingerprint"]


def finished_metrics(folder: Folder, settings: Settings) -> tuple[Columns, dict[str, MetricReport]]:
    """The columns and the report of each metric that has run on every checkpoint, now or earlier."""
    columns: Columns = {}
    reports = {}
    for name in sorted(path.name for path in folder.metrics.glob("*") if path.name.isidentifier() and path.is_dir()):
        files = [values_file(folder, name, place) for place in places(settings)]
        if not all(map(is_whole, files)):
            continue
        parts = [read_values(file) for file in files]
        own = stacked([part.columns for part in parts], len(settings.remedies), settings.runs, settings.held_out_tasks)
        values = np.array(list(own.values()))
        reports[name] = MetricReport(
            seconds_per_checkpoint=sum(part.seconds for part in parts) / values[0].size,
            calls=values.size,
            failures=int(np.isnan(values).sum()),
            first_failure=next((part.first_failure for part in parts if part.first_failure), None),
        )
        columns |= own
    return columns, reports
