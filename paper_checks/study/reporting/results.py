"""A finished results folder."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainability.numerics import display
from trainability.numerics.arguments import one_of
from trainability.numerics.files.documents import parse, verified_checksums
from trainability.numerics.testbeds.tasks import DataSource
from trainability.paper_checks.study.reporting.tables import Table, describe, outcome_table, ranking_table, tables_of
from trainability.paper_checks.study.reporting.targets import as_frame, by_target
from trainability.paper_checks.study.scoring.outcomes import not_measured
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
    from matplotlib.figure import Figure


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

    def to_frame(self, *, across_remedies: bool = False) -> "pd.DataFrame":
        """A row for each target and diagnostic: its accuracy's `mean`, `low`, `high` and `runs`, and `noise_ceiling`.

        Args:
            across_remedies: Score the pairs that differ in their remedy, not those within a run.
        """
        if across_remedies and not self.across_remedies:
            raise ValueError("these results have only one remedy, so nothing is scored across remedies")
        return as_frame(by_target(self, across_remedies=across_remedies))

    def plot(self, name: str = "accuracy") -> "Figure":
        """One of the folder's figures, drawn afresh.

        Args:
            name: "accuracy" against each target, "figure3" (over training), "figure4" (fewer examples) or "training".
        """
        from trainability.paper_checks.study.reporting.figures import drawings  # matplotlib is slow to import.

        known = drawings(self.experiment, lambda: self.arrays, self)
        return known[one_of("figure", name, known)]()

    def __repr__(self) -> str:
        return "\n\n".join([self.description, *(table.markdown() for table in self._headline())])

    def _repr_html_(self) -> str:
        import pandas as pd

        parts: list[pd.DataFrame | str] = [self.description]
        for table in self._headline():
            parts += [table.title, pd.DataFrame(table.rows, columns=table.header).set_index("diagnostic"), *table.notes]
        return display.html(parts)

    def _headline(self) -> list[Table]:
        return [ranking_table(self, self.settings), outcome_table(self, self.settings)]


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
    # Release 0.1 had neither of these.
    later = {"outcome": not_measured(()), "noise_ceiling_across_remedies": {}}
    summary, experiment = parse(Summary, later | document, path), parse(Experiment, document, path)
    if "outcome" not in document:
        summary = replace(summary, outcome=not_measured(summary.accuracy))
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
