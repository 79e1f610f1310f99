"""The stored values of users' metrics. Reading them needs neither the metrics' code nor torch."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainability.numerics.quantities import Columns

from ..settings.flat import Settings
from .arrays import stacked
from .folder import Folder, places
from .parts import DamagedPart, read_part, write_part
from .records import MetricReport


class MetricValues(NamedTuple):
    """One metric on the checkpoints of one run and held-out task."""

    columns: Columns
    seconds: float
    first_failure: str | None
    fingerprint: str | None = None
    """Of the metric's code."""


def write_values(path: Path, fingerprint: str | None, values: MetricValues) -> None:
    notes = {"fingerprint": fingerprint or "", "seconds": repr(values.seconds), "failure": values.first_failure or ""}
    write_part(path, {"cells": values.columns}, notes)


def read_values(path: Path) -> MetricValues:
    groups, notes = read_part(path)
    return MetricValues(groups["cells"], float(notes["seconds"]), notes["failure"] or None, notes["fingerprint"])


def finished_metrics(folder: Folder, settings: Settings) -> tuple[Columns, dict[str, MetricReport], list[str]]:
    """The columns and reports of the metrics that have values for every checkpoint, and the others' names."""
    columns: Columns = {}
    reports, unfinished = {}, []
    for name in sorted(path.name for path in folder.metrics.glob("*/") if path.name.isidentifier()):
        try:
            parts = [read_values(folder.metric_file(name, place)) for place in places(settings)]
        except DamagedPart:
            unfinished.append(name)
            continue
        own = stacked([part.columns for part in parts], len(settings.remedies), settings.runs, settings.held_out_tasks)
        values = np.array(list(own.values()))
        reports[name] = MetricReport(
            seconds_per_checkpoint=sum(part.seconds for part in parts) / values[0].size,
            calls=values.size,
            failures=int(np.isnan(values).sum()),
            first_failure=next((part.first_failure for part in parts if part.first_failure), None),
        )
        columns |= own
    return columns, reports, unfinished
