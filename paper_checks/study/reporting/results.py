"""A finished results folder."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trainability.numerics import result as display
from trainability.numerics.arguments import one_of
from trainability.numerics.files.storage import parse, verified_checksums
from trainability.numerics.intervals import Interval
from trainability.numerics.testbeds.tasks import DataSource

from ..scoring.outcomes import not_measured
from ..scoring.performance import Performance, performance_of
from ..scoring.summary import Summary
from ..scoring.tuning import Trial
from ..settings.flat import Settings
from ..storage.arrays import StudyArrays
from ..storage.csv_files import CELLS, SUBSAMPLING, TRAINING, CsvFiles
from ..storage.records import COST, EXPERIMENT, FORMAT, SUMMARY, Experiment, MetricReport
from .remedy_tables import every_table
from .tables import Table, describe
from .targets import as_frame, by_target

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Results(Summary):
    """The scores of an experiment, such as `accuracy["readiness"][10].mean`. The CSV files load on first use."""

    folder: Path
    experiment: Experiment
    metrics: dict[str, MetricReport]
    """How each of your own metrics fared."""
    tuning: dict[str, list[Trial]]
    """For each remedy that was tuned, the settings that it tried."""
    summary: dict[str, Any]
    """summary.json as it stands."""
    _csv_files: CsvFiles
    _performance: dict[str, Performance]
    """Empty if the summary is older than this score."""

    @property
    def settings(self) -> Settings:
        return self.experiment.settings

    @property
    def data(self) -> DataSource:
        """The `name` of the data, and for images their `sha256`."""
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

    @property
    def performance(self) -> dict[str, Performance]:
        """By remedy, the online loss over the last tenth of training, with the accuracy, comparisons and the cost."""
        return self._performance or performance_of(self.arrays)

    def tables(self) -> dict[str, Table]:
        """Every table of the report, by name."""
        return every_table(self, self.performance, self.tuning, self.metrics, self.settings)

    def to_frame(self, *, across_remedies: bool = False) -> "pd.DataFrame":
        """A row for each target and diagnostic: its accuracy's `mean`, `low`, `high` and `runs`, and `noise_ceiling`.

        Args:
            across_remedies: Score the pairs that differ in their remedy, not those within a run.
        """
        if not self.settings.held_out_tasks:
            raise ValueError("these results have no held-out tasks, so nothing was ranked: see performance")
        if across_remedies and not self.across_remedies:
            raise ValueError("these results have only one remedy, so nothing is scored across remedies")
        return as_frame(by_target(self, across_remedies=across_remedies))

    def plot(self, name: str | None = None) -> "Figure":
        """One of the folder's figures, drawn afresh.

        Args:
            name: "accuracy" against each target, "figure3" (over training), "figure4" (fewer examples),
                "training" or "performance" (of the remedies). By default, the first that these results have.
        """
        from .figures import drawings  # matplotlib is slow to import.

        known = drawings(self.experiment, lambda: self.arrays, self)
        return known[next(iter(known)) if name is None else one_of("figure", name, known)]()

    def __repr__(self) -> str:
        return "\n\n".join([self.description, *(table.markdown() for table in self._headline())])

    def _repr_html_(self) -> str:
        import pandas as pd

        parts: list[pd.DataFrame | str] = [self.description]
        for table in self._headline():
            parts += [
                table.title,
                pd.DataFrame(table.rows, columns=table.header).set_index(table.header[0]),
                *table.notes,
            ]
        return display.html(parts)

    def _headline(self) -> list[Table]:
        shown = ("ranking", "outcome", "performance", "performance_accuracy")
        return [table for name, table in self.tables().items() if name in shown]


@dataclass(frozen=True)
class _Cost:
    seconds: Interval
    relative_cost: Interval


def load_results(folder: str | PathLike[str]) -> Results:
    """Read a finished results folder of any release. A file that was cut short or edited is refused.

    Args:
        folder: What `bench` or `study` wrote. Only summary.json and the CSV files are needed, and none of your code.
    """
    folder = Path(folder).expanduser().absolute()
    path = folder / SUMMARY
    if not path.is_file():
        if (folder / EXPERIMENT).is_file():
            raise ValueError(
                f"the experiment in {folder} is unfinished: run the same bench command or study again to resume it"
            )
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
        tuning=parse(dict[str, list[Trial]], document.get("tuning", {}), path),
        summary=document,
        _csv_files=csv_files,
        _performance=_with_cost(parse(dict[str, Performance], document.get("performance", {}), path), folder / COST),
    )


def _with_cost(performance: dict[str, Performance], path: Path) -> dict[str, Performance]:
    cost = parse(dict[str, _Cost], FORMAT.read(path).get("remedies"), path) if performance and path.is_file() else {}
    return {label: replace(each, **vars(cost[label])) if label in cost else each for label, each in performance.items()}
