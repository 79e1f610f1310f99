"""Bringing a folder of format 1 up to date. Its parts had no checksums, and held each checkpoint as one vector."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from trainability.numerics.training.continual import Checkpoints, State, TrainedRun

from .arrays import StudyArrays
from .csv_files import CsvFiles
from .folder import Folder, Place, places
from .parts import Arrays, DamagedPart, Part, grouped, read_unchecked, write_part
from .records import EXPERIMENT, FORMAT, Experiment, as_document


def upgrade(folder: Folder, held: Experiment, as_states: Callable[[np.ndarray], State]) -> None:
    """Rewrite each sound part, and experiment.json last, so that an interrupted upgrade carries on.

    A part that looks damaged gets no checksum, and so counts as missing.
    """
    if FORMAT.read(folder.root / EXPERIMENT)["format_version"] != 1:
        return
    try:
        reported = CsvFiles(folder.root, held.settings, {}).arrays()
    except (ValueError, FileNotFoundError):
        reported = None
    metrics = [path.name for path in folder.metrics.glob("*/")]
    for place in places(held.settings):
        if place.task == 0 and (run := old_run(folder.run_file(place.remedy, place.run), as_states)):
            folder.write_run(place.remedy, place.run, run)
        files = {folder.measurement_file(place): "cells/weight_norm"}
        for path, last in (files | {folder.metric_file(name, place): "" for name in metrics}).items():
            if (part := _old_part(path, last)) and not (reported and _has_new_zeros(part.groups, reported, place)):
                write_part(path, *part)
    FORMAT.write(folder.root / EXPERIMENT, as_document(held))


def old_run(path: Path, as_states: Callable[[np.ndarray], State]) -> TrainedRun | None:
    """None unless the file is a sound run of format 1."""
    if not (part := _old_part(path, last="weights/checkpoints")):
        return None
    checkpoints = Checkpoints(part.groups["tasks"]["age"], as_states(part.groups["weights"]["checkpoints"]))
    return TrainedRun(checkpoints, part.groups["online"], {})


def _old_part(path: Path, last: str) -> Part | None:
    """`last` names the array at the file's end, whose final value is all but never zero unless a crash zeroed it."""
    try:
        arrays, notes = read_unchecked(path)
    except DamagedPart:
        return None
    order = notes.pop("order", "").split()
    if "sha256" in notes or set(order) != set(arrays) or (last and arrays[last].flat[-1].tobytes().endswith(b"\0")):
        return None
    return Part(grouped(arrays, order), notes)


def _has_new_zeros(groups: Mapping[str, Arrays], reported: StudyArrays, place: Place) -> bool:
    """Whether a value has become zero since it was written to the CSV files."""
    index = reported.settings.remedies.index(place.remedy), place.run, place.task
    copies = {"cells": reported.cells} | {str(size): columns for size, columns in reported.subsampled.items()}
    tiny = np.finfo(np.float64).tiny
    return any(
        ((abs(values) < tiny) & ~(abs(copies[group][name][index]) < tiny)).any()
        for group, columns in groups.items()
        for name, values in columns.items()
        if name in copies[group]
    )
