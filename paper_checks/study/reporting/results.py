"""A finished results folder."""

from dataclasses import dataclass, fields
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainability.numerics.files.documents import parse, verified_checksums
from trainability.numerics.testbeds.tasks import DataSource
from trainability.paper_checks.study.reporting.tables import Table, describe, ranking_table, tables_of
from trainability.paper_checks.study.scoring.summary import Summary
from trainability.paper_checks.study.settings.flat import Settings
from trainability.paper_checks.study.storage.arrays import StudyArrays
from trainability.paper_checks.study.storage.csv_files import CELLS, SUBSAMPLING, TRAINING, CsvFiles
from trainability.paper_checks.study.storage.records import (
    EXPERIMENT,
    FORMAT,
    SUMMARY,
    Experiment,
    MetricReport,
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
    _csv_files: CsvFiles

    @property
    def settings(self) -> Settings:
        return self.experiment.settings

    @property
    def data(self) -> DataSource:
        return self.experiment.data

    @property
    def description(self) -> str:
        return describe(self.experiment)

    @cached_property
    def cells(self) -> "pd.DataFrame":
        """results.csv: a row for each remedy, run, task and checkpoint."""
        return self._csv_files.frame(CELLS)

    @cached_property
    def subsampled(self) -> "pd.DataFrame":
        """subsampling.csv: the diagnostics from fewer examples."""
        return self._csv_files.frame(SUBSAMPLING)

    @cached_property
    def training(self) -> "pd.DataFrame":
        """training.csv: a row for each remedy, run and training task."""
        return self._csv_files.frame(TRAINING)

    @cached_property
    def arrays(self) -> StudyArrays:
        """All three CSV files as arrays."""
        return self._csv_files.arrays()

    def tables(self) -> dict[str, Table]:
        return tables_of(self, self.settings, self.metrics)

    def __repr__(self) -> str:
        return f"{self.description}\n\n{ranking_table(self, self.settings).markdown()}"


def load_results(folder: str | PathLike[str]) -> Results:
    """Read a finished results folder of any release. A file that was cut short or edited is refused.

    Args:
        folder: The folder that `bench` wrote. Only summary.json and the CSV files are needed.
    """
    folder = Path(folder).expanduser().absolute()
    path = folder / SUMMARY
    if not path.is_file():
        if (folder / EXPERIMENT).is_file():
            raise ValueError(f"the experiment in {folder} is unfinished: run the same bench command again to resume it")
        raise ValueError(f"{folder} is not a results folder: it holds no {SUMMARY}")
    document = FORMAT.read(path)
    summary, experiment = parse(Summary, document, path), parse(Experiment, document, path)
    csv_files = CsvFiles(folder, experiment.settings, verified_checksums(document, path))
    csv_files.check()
    return Results(
        **{field.name: getattr(summary, field.name) for field in fields(Summary)},
        folder=folder,
        experiment=experiment,
        metrics=parse(dict[str, MetricReport], document.get("metrics"), path),
        summary=document,
        _csv_files=csv_files,
    )
