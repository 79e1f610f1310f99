"""The page of a results folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...report.pages import Picture, write_page
from ..storage.arrays import StudyArrays
from ..storage.records import Experiment
from .claims import judge
from .tables import Table, describe

CAPTIONS = {
    "performance.png": "What each remedy achieves over the last tenth of training, and its difference from no remedy.",
    "accuracy.png": "How well each diagnostic ranks the gain and the outcome. Dashed lines are the noise ceilings.",
    "figure3.png": "Our version of the paper's Figure 3: gains, outcomes and diagnostics, over training.",
    "figure4.png": "Our version of the paper's Figure 4: ranking accuracy when the diagnostics see fewer examples.",
    "training.png": "The continual learner on its training tasks, beside a fresh network.",
}


def write_bench_page(
    path: Path, experiment: Experiment, study: StudyArrays, tables: Sequence[Table], figures: Mapping[str, bytes]
) -> None:
    place = experiment.data.name if experiment.own else study.settings.title
    write_page(
        path,
        "bench.html",
        heading=f"{'Ranking checkpoints' if study.settings.held_out_tasks else 'Comparing remedies'} on {place}",
        description=describe(experiment),
        experiment=experiment,
        claims=judge(study, experiment.data.name),
        tables=tables,
        pictures=pictures_of(figures),
    )


def pictures_of(figures: Mapping[str, bytes]) -> list[Picture]:
    """From the contents of a folder's figures, by file name."""
    return [Picture(caption, figures[name]) for name, caption in CAPTIONS.items() if name in figures]
