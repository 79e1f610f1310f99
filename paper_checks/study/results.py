"""A finished study: the files that hold it, which each call writes afresh, and the `Results` that reads them.

results.csv has a row for each remedy, run, held-out task and checkpoint, counted from 0. Its columns are `age` (the
tasks trained on), `gain_columns`, `OUTCOME_COLUMNS`, and each diagnostic and metric. subsampling.csv has the
diagnostics for each number of `examples` too, and training.csv the online scores on each training task. A gap is an
empty field, and infinity is `Infinity`; in JSON both are null. summary.json holds the `Experiment`, the `Summary`, and
checksums of itself and the CSV files. cost.json has the times, which are the only figures that the seed does not fix.
"""

import csv
import hashlib
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trainability.numerics.arguments import one_of
from trainability.numerics.files.storage import (
    Document,
    file_checksum,
    parse,
    replacing,
    verified_checksums,
    with_checksums,
    write_file,
)
from trainability.numerics.quantities import (
    EFFECTIVE_RANK_CONVENTION,
    ENERGY_RANK_CONVENTION,
    SCOPE_OF_READINESS,
    Columns,
)
from trainability.numerics.result import Result
from trainability.numerics.testbeds.tasks import DataSource

from ..report.pages import Picture, write_page
from .claims import EmpiricalClaim, claims_about
from .scores import StudyArrays, Summary, costs_of, long_table, outcome_not_measured, performance_of, ranking_scores
from .settings import Settings
from .store import EXPERIMENT, FORMAT, REPORT, Experiment, as_document
from .tables import MAIN_TABLES, Table, describe, escape, every_table, title_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SUMMARY, COST, TABLES = "summary.json", "cost.json", "tables.md"
CSV_FILES = CELLS, SUBSAMPLING, TRAINING = "results.csv", "subsampling.csv", "training.csv"
KEY_COLUMNS = ("examples", "remedy", "run", "task", "checkpoint")
CONVENTIONS = {
    "accuracy": "pairs of checkpoints whose gains differ: 1 if ordered as the gains are, 1/2 if tied, else 0",
    "gain": SCOPE_OF_READINESS,
    "outcome": "online loss of learning a held-out task with the run's optimiser, from a new state; lower is better",
    "performance": "scores over the last tenth of training; gap, difference, change and from_best are paired by run",
    "interval": "95% Student interval over runs, widened by half a pair for rankings; a jackknife for across_runs",
    "effective_rank": EFFECTIVE_RANK_CONVENTION,
    "energy_rank": ENERGY_RANK_CONVENTION,
}
_NEWER: Any = {"noise_ceiling_across_remedies": {}, "noise_ceiling_by_remedy": {}, "tuning": {}, "fresh_tuning": []}
CAPTIONS = {
    "performance.png": "What each remedy achieves over the last tenth of training, and its difference from no remedy.",
    "accuracy.png": "How well each diagnostic ranks the gain and the outcome.",
    "figure3.png": "Our version of the paper's Figure 3: gains, outcomes and diagnostics, over training.",
    "figure4.png": "Our version of the paper's Figure 4: ranking accuracy when the diagnostics see fewer examples.",
    "training.png": "The continual learner on its training tasks, beside a fresh network.",
}


@dataclass(frozen=True)
class CsvFiles:
    """A file may have been sorted or saved again since we wrote it, as long as every number is the same."""

    folder: Path
    settings: Settings
    checksums: Mapping[str, str]
    """Empty for format 1, in which only missing rows and a damaged end show."""

    def write(self, name: str, columns: Columns) -> str:
        """Returns the file's checksum."""
        with replacing(self.folder / name) as scratch, scratch.open("wb") as file:
            file.writelines(self._lines(name, columns))
        return file_checksum(self.folder / name)

    def frame(self, name: str) -> "DataFrame":
        self.check(name)
        return _read_csv(self.folder / name)

    def arrays(self) -> StudyArrays:
        cells, by_size, online = (self._as_columns(name, self.frame(name)) for name in CSV_FILES)
        sizes = enumerate(self.settings.subsample_sizes)
        subsampled = {size: {name: values[index] for name, values in by_size.items()} for index, size in sizes}
        return StudyArrays(self.settings, cells, subsampled, online)

    def check(self, name: str) -> None:
        path = self.folder / name
        if self.checksums.get(name) == file_checksum(path):
            return
        try:
            columns = self._as_columns(name, _read_csv(path))
            if name in self.checksums:
                if hashlib.sha256(b"".join(self._lines(name, columns))).hexdigest() != self.checksums[name]:
                    raise ValueError("its values do not match their checksum")
            elif b"\0" in (content := path.read_bytes()) or not content.endswith((b"\n", b"\r")):
                raise ValueError("it ends within a line, or holds zero bytes")
        except (ValueError, KeyError) as fault:
            cure = "Run the same command again to write it afresh"
            raise ValueError(f"{path} was altered or cut short: {fault!s:.200}. {cure}") from None

    def _keys(self, name: str) -> dict[str, Sequence[Any]]:
        """The values of each key. A file has a row for each combination, with the last key changing fastest."""
        settings = self.settings
        runs = {"remedy": settings.remedies, "run": range(settings.runs)}
        cells = runs | {"task": range(settings.held_out_tasks), "checkpoint": range(settings.checkpoint_count)}
        training = runs | {"task": range(settings.train_tasks)}
        return {CELLS: cells, SUBSAMPLING: {"examples": settings.subsample_sizes, **cells}, TRAINING: training}[name]

    def _as_columns(self, name: str, frame: "DataFrame") -> Columns:
        """With an axis for each key."""
        from pandas import MultiIndex

        keys = self._keys(name)
        rows, shape = MultiIndex.from_product(keys.values()), [*map(len, keys.values())]
        frame = frame.set_index([*keys])
        if len(frame) != len(rows):
            raise ValueError(f"it has {len(frame):,} rows, not one for each of {len(rows):,} {', '.join(keys)}")
        return {name: each.to_numpy(np.float64).reshape(shape) for name, each in frame.reindex(rows).items()}

    def _lines(self, name: str, columns: Columns) -> Iterator[bytes]:
        """Only the keys may need quoting, and this is several times faster than pandas or the csv module."""
        keys = self._keys(name)
        yield f"{','.join([*keys, *columns])}\n".encode()
        template = "".join(",{:.17g}" if column == "age" else ",{!r}" for column in columns)
        places = product(*(map(_quoted, each) for each in keys.values()))
        for place, *row in zip(places, *(map(float, each.flat) for each in columns.values()), strict=True):
            numbers = template.format(*row).replace("nan", "").replace("inf", "Infinity")
            yield f"{','.join(place)}{numbers}\n".encode()


def _read_csv(path: Path) -> "DataFrame":
    import pandas as pd

    # Before pandas 3.1, the default parser can miss a float's last digits.
    exact = {"float_precision": "round_trip"} if [*map(int, pd.__version__.split(".")[:2])] < [3, 1] else {}
    # By default a remedy called "NA" would be a missing value.
    return pd.read_csv(path, dtype={"remedy": str}, keep_default_na=False, na_values=[""], **exact).dropna(how="all")


def _quoted(field: Any) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerow([field])
    return text.getvalue()[:-1]


@dataclass(frozen=True, repr=False)
class Results(Result, Summary):
    """The scores of an experiment, such as `accuracy["readiness"][10].mean`. The CSV files load on first use."""

    folder: Path
    experiment: Experiment
    settings: Settings
    data: DataSource
    """The `name` of the data, and for images their `sha256`."""
    summary: dict[str, Any]
    """summary.json as it stands."""

    @property
    def description(self) -> str:
        return describe(self.experiment)

    @cached_property
    def cells(self) -> "DataFrame":
        """results.csv: a row for each remedy, run, task and checkpoint."""
        return self._csv_files.frame(CELLS)

    @cached_property
    def subsampled(self) -> "DataFrame":
        """subsampling.csv: the diagnostics from fewer examples."""
        return self._csv_files.frame(SUBSAMPLING)

    @cached_property
    def training(self) -> "DataFrame":
        """training.csv: a row for each remedy, run and training task."""
        return self._csv_files.frame(TRAINING)

    @cached_property
    def arrays(self) -> StudyArrays:
        """All three CSV files as arrays."""
        return self._csv_files.arrays()

    def tables(self) -> dict[str, Table]:
        """Every table of the report, by name."""
        return every_table(self, self.settings)

    def to_frame(self, *, across_remedies: bool = False) -> "DataFrame":
        """A row for each target and diagnostic: its accuracy's `mean`, `low`, `high` and `runs`, and `noise_ceiling`.

        Args:
            across_remedies: Score the pairs that differ in their remedy, not those within a run.
        """
        from pandas import DataFrame

        rows = [
            {"target": target, "diagnostic": name, **vars(score), "noise_ceiling": ceiling.mean}
            for target, (accuracy, ceiling) in long_table(self, across_remedies=across_remedies).items()
            for name, score in accuracy.items()
        ]
        if not rows:
            raise ValueError("nothing was ranked: that takes held-out tasks, and across remedies at least two remedies")
        return DataFrame(rows).set_index(["target", "diagnostic"])

    def plot(self, name: str | None = None) -> "Figure":
        """One of the folder's figures, drawn afresh.

        Args:
            name: "accuracy" against each target, "figure3" (over training), "figure4" (fewer examples),
                "training" or "performance" (of the remedies). By default, the first that these results have.
        """
        from .figures import drawings  # matplotlib is slow to import.

        known = drawings(self.experiment, self.arrays, self)
        if not known:
            raise ValueError("these results have nothing to draw: no held-out tasks, and no online scores")
        return known[next(iter(known)) if name is None else one_of("figure", name, known)]()

    @property
    def _csv_files(self) -> CsvFiles:
        return CsvFiles(self.folder, self.settings, self.summary.get("checksums", {}))

    def _headline(self) -> list[str]:
        return [self.description]

    def _rows(self) -> list[str]:
        return [f"\n{table.markdown()}" for table in self._main_tables()]

    def _tables(self) -> list[Any]:
        from pandas import DataFrame

        return [
            part
            for each in self._main_tables()
            for part in (each.title, DataFrame(each.rows, columns=each.header).set_index(each.header[0]), *each.notes)
        ]

    def _main_tables(self) -> list[Table]:
        return [table for name, table in self.tables().items() if re.fullmatch(MAIN_TABLES, name)]


def load_results(folder: str | PathLike[str]) -> Results:
    """Read a finished results folder of any release. A file that was cut short or edited is refused.

    Args:
        folder: What `bench` or `study` wrote. Only summary.json and the CSV files are needed, and none of your code.
    """
    folder = Path(folder).expanduser().absolute()
    path = folder / SUMMARY
    if not path.is_file():
        if (folder / EXPERIMENT).is_file():
            cure = "run the same bench command or study again to resume it"
            raise ValueError(f"the experiment in {folder} is unfinished: {cure}")
        raise ValueError(f"{folder} is not a results folder: it holds no {SUMMARY}")
    document = FORMAT.read(path)
    experiment = parse(Experiment, document, path)
    files = CsvFiles(folder, experiment.settings, verified_checksums(document, path))
    for name in CSV_FILES:
        if (folder / name).is_file():
            files.check(name)
    achieved = document.get("performance") or performance_of(experiment.settings, files.arrays().online)
    if (folder / COST).is_file():
        costs = parse(dict[str, Document], FORMAT.read(folder / COST).get("remedies"), folder / COST)
        achieved = {label: each | costs.get(label, {}) for label, each in achieved.items()}
    found = {"folder": folder, "experiment": experiment, "summary": document, "performance": achieved}
    # Earlier releases lacked the outcome and the `_NEWER` keys.
    outcome = outcome_not_measured(document.get("accuracy", ()))
    return parse(Results, _NEWER | {"outcome": outcome} | document | found, path)


def write_results(folder: Path, experiment: Experiment, study: StudyArrays, found: Document, figures: bool) -> Results:
    """Score the measurements, and write every file that a finished experiment is read from.

    `found` has the summary's `tuning`, `fresh_tuning` and `metrics`.
    """
    settings, ablation, drawn = study.settings, list(study.subsampled.values()), {}
    by_size = {name: np.stack([columns[name] for columns in ablation]) for name in next(iter(ablation), ())}
    contents = {CELLS: study.cells, SUBSAMPLING: by_size, TRAINING: study.online}
    checksums = {name: CsvFiles(folder, settings, {}).write(name, columns) for name, columns in contents.items()}
    FORMAT.write(folder / COST, as_document({"remedies": costs_of(settings.remedies, study.seconds)}))
    scores = ranking_scores(study) | found | {"performance": performance_of(settings, study.online)}
    document = as_document(experiment) | {"conventions": CONVENTIONS} | as_document(scores)
    # After the CSV files, because a folder with a summary counts as finished.
    FORMAT.write(folder / SUMMARY, with_checksums(document, checksums))

    results = load_results(folder)
    text = "\n\n".join([escape(results.description), *map(Table.markdown, results.tables().values())])
    write_file(folder / TABLES, f"{text}\n".encode())
    if figures:
        from .figures import figure_files  # matplotlib is slow to import.

        drawn = figure_files(experiment, study, results)
    for name, content in drawn.items():
        write_file(folder / name, content)
    claims, title = claims_about(study), title_of(experiment)
    write_page(folder / REPORT, "bench.html", name=title, results=results, claims=claims, pictures=pictures_of(drawn))
    return results


def pictures_of(figures: Mapping[str, bytes]) -> list[Picture]:
    """From the contents of a folder's figures, by file name."""
    return [Picture(caption, figures[name]) for name, caption in CAPTIONS.items() if name in figures]


def empirical_claims(folder: str | PathLike[str]) -> list[EmpiricalClaim]:
    """The claims about the folder's testbed, decided afresh from its CSV files."""
    results = load_results(folder)
    return claims_about(results.arrays, f"{results.description} ")
