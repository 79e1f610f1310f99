"""The files that a finished experiment is read from."""

from collections.abc import Mapping
from pathlib import Path

from trainability.numerics.files.storage import with_checksums, write_file
from trainability.numerics.quantities import EFFECTIVE_RANK_CONVENTION, ENERGY_RANK_CONVENTION, SCOPE_OF_READINESS

from ..scoring.performance import performance_of
from ..scoring.summary import Summary
from ..scoring.tuning import Trial
from ..storage.arrays import StudyArrays
from ..storage.csv_files import write_csv_files
from ..storage.folder import REPORT
from ..storage.records import COST, FORMAT, SUMMARY, Experiment, MetricReport, as_document
from .page import write_bench_page
from .remedy_tables import every_table
from .tables import describe, escape

TABLES = "tables.md"
CONVENTIONS = {
    "accuracy": "pairs of checkpoints whose gains differ: 1 if ordered as the gains are, 1/2 if tied, else 0",
    "gain": SCOPE_OF_READINESS,
    "outcome": "online loss of learning a held-out task with the run's optimiser, from a new state; lower is better",
    "performance": "online scores over the last tenth of training; gap, difference and change are paired by run",
    "interval": "95% Student interval over runs; a jackknife over runs for across_runs",
    "effective_rank": EFFECTIVE_RANK_CONVENTION,
    "energy_rank": ENERGY_RANK_CONVENTION,
}


def write_outputs(
    folder: Path,
    experiment: Experiment,
    study: StudyArrays,
    summary: Summary,
    metrics: Mapping[str, MetricReport],
    tuning: Mapping[str, list[Trial]],
    *,
    figures: bool,
) -> None:
    checksums, performance = write_csv_files(folder, study), performance_of(study)
    tables = list(every_table(summary, performance, tuning, metrics, study.settings).values())
    paragraphs = [escape(describe(experiment)), *(table.markdown() for table in tables)]
    write_file(folder / TABLES, ("\n\n".join(paragraphs) + "\n").encode())
    achieved = {label: as_document(each) for label, each in performance.items()}
    # Times stand apart, so that the summary depends on the seed alone.
    cost = {label: {name: each.pop(name) for name in ("seconds", "relative_cost")} for label, each in achieved.items()}
    FORMAT.write(folder / COST, {"remedies": cost})
    document = as_document(experiment) | {"conventions": CONVENTIONS} | as_document(summary)
    document |= {
        "performance": achieved,
        "tuning": {label: [*map(as_document, trials)] for label, trials in tuning.items()},
        "metrics": {name: as_document(report) for name, report in metrics.items()},
    }
    # After the CSV files, because a folder with a summary counts as finished.
    FORMAT.write(folder / SUMMARY, with_checksums(document, checksums))
    drawn = {}
    if figures:
        from .figures import figure_files  # matplotlib is slow to import.

        drawn = figure_files(experiment, study, summary)
    for name, content in drawn.items():
        write_file(folder / name, content)
    write_bench_page(folder / REPORT, experiment, study, tables, drawn)
