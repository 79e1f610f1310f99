"""A finished results folder."""

from dataclasses import dataclass, fields
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainability.numerics.files.documents import parse
from trainability.numerics.testbeds.settings import Settings
from trainability.paper_checks.study.reporting.tables import Table, describe, ranking_table, tables_of
from trainability.paper_checks.study.scoring.summary import Summary
from trainability.paper_checks.study.storage import csv_files as sheets
from trainability.paper_checks.study.storage.arrays import Study
from trainability.paper_checks.study.storage.records import (
    EXPERIMENT,
    SUMMARY,
    Data,
    Experiment,
    MetricReport,
    read_document,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Results(Summary):
    """The scores of an experiment, such as `accuracy["readiness"][10].mean`. The CSV files load on first use."""

    folder: Path
    experiment: Experiment
    metrics: dict[str, MetricReport]
    summary: dict[str, Any]
    """summary.json as it stands."""

    @property
    def settings(self) -> Settings:
        return self.experiment.settings

    @property
    def data(self) -> Data:
        return self.experiment.data

    @property
    def description(self) -> str:
        return describe(self.experiment)

    @cached_property
    def cells(self) -> "pd.DataFrame":
        """results.csv: a row for each remedy, run, task and checkpoint."""
        return sheets.read_sheet(self.folder / sheets.CELLS)

    @cached_property
    def subsampled(self) -> "pd.DataFrame":
        """subsampling.csv: the diagnostics from fewer examples."""
        return sheets.read_sheet(self.folder / sheets.SUBSAMPLING)

    @cached_property
    def training(self) -> "pd.DataFrame":
        """training.csv: a row for each remedy, run and training task."""
        return sheets.read_sheet(self.folder / sheets.TRAINING)

    @cached_property
    def study(self) -> Study:
        """All three CSV files as arrays."""
        return sheets.read_study(self.folder, self.settings)

    def tables(self) -> dict[str, Table]:
        return tables_of(self, self.settings, self.metrics)

    def __repr__(self) -> str:
        return f"{self.description}\n\n{ranking_table(self, self.settings).markdown()}"


def load_results(folder: str | PathLike[str]) -> Results:
    """Read the folder that `bench` wrote."""
    folder = Path(folder).expanduser().absolute()
    path = folder / SUMMARY
    if not path.is_file():
        if (folder / EXPERIMENT).is_file():
            raise ValueError(f"the experiment in {folder} is unfinished: run the same bench command again to resume it")
        raise ValueError(f"{folder} is not a results folder: it holds no {SUMMARY}")
    document = read_document(path)
    summary = parse(Summary, document, path)
    return Results(
        **{field.name: getattr(summary, field.name) for field in fields(Summary)},
        folder=folder,
        experiment=parse(Experiment, document, path),
        metrics=parse(dict[str, MetricReport], document.get("metrics"), path),
        summary=document,
    )
