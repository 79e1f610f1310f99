"""The files that a finished experiment is read from."""

from collections.abc import Mapping
from pathlib import Path

from trainability.numerics.files.atomic import write_file
from trainability.numerics.files.documents import with_checksums
from trainability.numerics.quantities import SCOPE_OF_READINESS
from trainability.numerics.spectra import EFFECTIVE_RANK_CONVENTION, ENERGY_RANK_CONVENTION
from trainability.paper_checks.report.bench_page import write_bench_page
from trainability.paper_checks.study.reporting.tables import describe, escape, tables_of
from trainability.paper_checks.study.scoring.summary import Summary
from trainability.paper_checks.study.storage.arrays import StudyArrays
from trainability.paper_checks.study.storage.csv_files import write_csv_files
from trainability.paper_checks.study.storage.folder import REPORT
from trainability.paper_checks.study.storage.records import (
    FORMAT,
    SUMMARY,
    Experiment,
    MetricReport,
    as_document,
)

TABLES = "tables.md"
CONVENTIONS = {
    "accuracy": "pairs of checkpoints whose gains differ: 1 if ordered as the gains are, 1/2 if tied, else 0",
    "gain": SCOPE_OF_READINESS,
    "outcome": "online loss of learning a held-out task with the run's optimiser, from a new state; lower is better",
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
    *,
    figures: bool,
) -> None:
    checksums = write_csv_files(folder, study)
    tables = list(tables_of(summary, study.settings, metrics).values())
    paragraphs = [escape(describe(experiment)), *(table.markdown() for table in tables)]
    write_file(folder / TABLES, ("\n\n".join(paragraphs) + "\n").encode())
    reports = {name: as_document(report) for name, report in metrics.items()}
    document = as_document(experiment) | {"conventions": CONVENTIONS} | as_document(summary) | {"metrics": reports}
    # After the CSV files, because a folder with a summary counts as finished.
    FORMAT.write(folder / SUMMARY, with_checksums(document, checksums))
    drawn = _write_figures(folder, experiment, study, summary) if figures else {}
    write_bench_page(folder / REPORT, experiment, study, tables, drawn)


def _write_figures(folder: Path, experiment: Experiment, study: StudyArrays, summary: Summary) -> dict[str, bytes]:
    from trainability.paper_checks.study.reporting.figures import figure_files  # matplotlib is slow to import.

    files = figure_files(experiment, study, summary)
    for name, content in files.items():
        write_file(folder / name, content)
    return files
