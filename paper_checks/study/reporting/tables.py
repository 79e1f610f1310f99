"""The scores as tables of text, ready for a terminal, a Markdown file or a page."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from trainability.numerics.intervals import Interval
from trainability.numerics.measuring.outcome import OUTCOMES
from trainability.numerics.quantities import SCOPE_OF_READINESS

from ..scoring.outcomes import ByOutcome, OutcomeScores
from ..scoring.paper import TABLE_2
from ..scoring.ranking import Scores
from ..scoring.summary import Summary
from ..settings.flat import OWN, Settings
from ..storage.records import Experiment, MetricReport

Key = TypeVar("Key", int, str)


@dataclass(frozen=True)
class Table:
    """One table of a report, with its cells as text."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: tuple[str, ...] = ()

    def markdown(self) -> str:
        """With its columns aligned, so that it also reads as plain text."""
        lines = [[escape(cell) for cell in line] for line in [self.header, *self.rows]]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        grid = "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        return "\n\n".join([f"{escape(self.title)}:", grid, *map(escape, self.notes)])


def escape(text: str) -> str:
    """Text that Markdown shows as it is. An underscore within a word needs nothing."""
    return re.sub(r"[\\`*|<]|\](?=\()|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def describe(experiment: Experiment) -> str:
    settings, own = experiment.settings, experiment.own
    examples = f" of {settings.train_examples:,} examples" if settings.train_examples else ""
    training = f"{settings.train_tasks:,} training tasks{examples}, a checkpoint every {settings.checkpoint_every}"
    measuring = (
        f", {settings.held_out_tasks} × {settings.held_out_examples:,} held-out examples, "
        f"{settings.rollouts} rollouts at step {settings.lr:g}"
    )
    learning = f"{settings.optimizer} step {settings.train_lr:g}, {settings.init} weights"
    if own:
        learning = "your optimiser" if own.optimizer == "function" else f"{own.optimizer} step {settings.train_lr:g}"
        learning += f", batches of {settings.train_batch_size}" + f", {settings.epochs:,} epochs" * (
            settings.epochs > 1
        )
        if own.training != "ours":
            learning += " for the outcome"
            training = (
                f"{settings.checkpoint_count:,} saved checkpoints"
                if own.training == "saved"
                else f"{training}, trained by your function"
            )
    return (
        f"{title_of(experiment)}, seed {settings.seed}: {settings.runs} × {training}"
        f"{measuring * bool(settings.held_out_tasks)}; {learning}, remedies: {', '.join(settings.remedies)}."
    )


def title_of(experiment: Experiment) -> str:
    own = experiment.own
    what = f"{own.model} ({own.parameters:,} parameters)" if own else experiment.settings.title
    return f"{what} on {experiment.data.name}"


def tables_of(summary: Summary, settings: Settings, metrics: Mapping[str, MetricReport]) -> dict[str, Table]:
    """Every table that has rows, under a short name."""
    if not settings.held_out_tasks:
        return {}
    tables = {
        "ranking": ranking_table(summary, settings),
        "outcome": outcome_table(summary, settings),
        "paper": _paper_table(summary, settings),
        "metrics": _metrics_table(summary, settings, metrics),
        "difference": _by_horizon(
            "Accuracy less that of readiness, paired by run", summary.difference_from_readiness, settings, "+.3f"
        ),
        "task_means": _by_horizon("Accuracy after averaging over tasks", summary.accuracy_of_task_means, settings),
        "without_ties": _by_horizon("Accuracy with tied pairs left out", summary.accuracy_without_ties, settings),
        "subsampling": _subsampling_table(summary, settings),
        "across_runs": _by_horizon("Accuracy across runs and remedies at equal age", summary.across_runs, settings),
        "across_remedies": _by_horizon(
            "Accuracy across remedies at equal age",
            _with_ceiling(summary.across_remedies, summary.noise_ceiling_across_remedies),
            settings,
        ),
        **_more_outcome_tables(summary.outcome, settings),
    }
    for remedy in settings.remedies[1:]:
        tables[f"under_{remedy}" if remedy in tables else remedy] = _by_horizon(
            f"Accuracy under {remedy}", summary.accuracy_by_remedy[remedy], settings
        )
    return {name: table for name, table in tables.items() if table.rows}


def ranking_table(summary: Summary, settings: Settings) -> Table:
    rows = [
        [name, *_cells(row), " / ".join(_short(each.mean) for each in summary.accuracy_of_task_means[name].values())]
        for name, row in summary.accuracy.items()
    ]
    rows.append(["(noise ceiling)", *_cells(summary.noise_ceiling), ""])
    notes = ["Chance is 0.5. The noise ceiling is one half of the rollouts ranking the other, so it errs low."]
    notes.append(SCOPE_OF_READINESS)
    if summary.unmeasured:
        gaps = ", ".join(f"{column} {count:,}" for column, count in summary.unmeasured.items())
        notes.append(
            f"Rows without a value: {gaps}. Pairs lacking a gain are left out; lacking a diagnostic, they tie."
        )
    if settings.testbed == OWN and not any(each.runs for each in summary.noise_ceiling.values()):
        notes.append("A loss that can be negative has no meaningful zero, and so no gain, strength or readiness.")
    if summary.diverged:
        counts = ", ".join(f"{rows:,} at k = {k}" for k, rows in summary.diverged.items())
        notes.append(f"Rows in which a rollout diverged: {counts}. Their gain is −∞, below every other.")
    title = f"Pairwise ranking accuracy against the gain{_under(settings)}, with 95% intervals over runs"
    return Table(title, ["diagnostic", *_horizons(settings), "tasks averaged first"], rows, tuple(notes))


def outcome_table(summary: Summary, settings: Settings) -> Table:
    outcome, title = summary.outcome, f"Pairwise ranking accuracy against the outcome{_under(settings)}"
    if not outcome.measured:
        how = "To measure it on these checkpoints, give this folder as --from or from_dir, with outcome in measure."
        return _by_outcome(title, {"every diagnostic": outcome.noise_ceiling}, (how,))
    notes = [
        "The outcome is the mean online loss of learning a held-out task with the run's optimiser: over the whole "
        "task, and over its last half. The noise ceiling is the outcome in another order of the examples.",
        "A diagnostic keeps its sign, so below 0.5 it prefers the checkpoint that ends worse. A higher starting "
        "loss counts as better, as it does for the gain.",
    ]
    if outcome.diverged:
        notes.append(f"Rows in which learning diverged: {outcome.diverged:,}. Their outcome is +∞, the worst.")
    return _by_outcome(title, _with_ceiling(outcome.accuracy, outcome.noise_ceiling), tuple(notes))


def _more_outcome_tables(outcome: OutcomeScores, settings: Settings) -> dict[str, Table]:
    across = _with_ceiling(outcome.across_remedies, outcome.noise_ceiling_across_remedies)
    fewer = {f"{name} on {size:,}": row for size, each in outcome.subsampling.items() for name, row in each.items()}
    found = {
        "across_remedies": ("across remedies at equal age", across),
        "task_means": ("after averaging over tasks", outcome.accuracy_of_task_means),
        "without_ties": ("with tied pairs left out", outcome.accuracy_without_ties),
        "subsampling": ("from fewer examples", fewer),
        "across_runs": ("across runs and remedies at equal age", outcome.across_runs),
    }
    for remedy in settings.remedies[1:] if outcome.measured else ():
        scores = _with_ceiling(outcome.accuracy_by_remedy[remedy], outcome.noise_ceiling_by_remedy[remedy])
        found[f"under_{remedy}"] = f"under {remedy}", scores
    return {
        f"outcome_{key}": _by_outcome(f"Accuracy against the outcome {how}", scores)
        for key, (how, scores) in found.items()
    }


def _by_outcome(title: str, scores: Mapping[str, ByOutcome], notes: tuple[str, ...] = ()) -> Table:
    return Table(title, ["diagnostic", *OUTCOMES], [[name, *_cells(row)] for name, row in scores.items()], notes)


def _with_ceiling(
    scores: Mapping[str, dict[Key, Interval]], ceiling: dict[Key, Interval]
) -> dict[str, dict[Key, Interval]]:
    return {**scores, "(noise ceiling)": ceiling} if ceiling else dict(scores)


def _under(settings: Settings) -> str:
    return "" if settings.remedies == ("none",) else f" under the remedy {settings.remedies[0]}"


def _paper_table(summary: Summary, settings: Settings) -> Table:
    rows = []
    for name, reported in TABLE_2.get(settings.testbed, {}).items():
        for k, theirs in reported.items():
            if ours := summary.accuracy.get(name, {}).get(k):
                distance = "" if math.isnan(ours.mean) else f"{ours.mean - theirs:+.3f}"
                rows.append([name, str(k), f"{ours}", f"{theirs:.3f}", distance])
    header = ["diagnostic", "k", "ours", "paper", "ours − paper"]
    return Table("Beside the paper's Table 2, as far as it is reported", header, rows)


def _metrics_table(summary: Summary, settings: Settings, metrics: Mapping[str, MetricReport]) -> Table:
    rows = [
        [name, *_cells(summary.difference_from_readiness[name], "+.3f"), f"{1e3 * each.seconds_per_checkpoint:.2f} ms"]
        for name, each in metrics.items()
    ]
    notes = tuple(failure_note(name, each) for name, each in metrics.items() if each.failures)
    title = "Your metrics: accuracy less that of readiness, paired by run"
    return Table(title, ["metric", *_horizons(settings), "cost per checkpoint"], rows, notes)


def failure_note(name: str, report: MetricReport) -> str:
    return f"{name} failed in {report.failures:,} of {report.calls:,} calls, first with: {report.first_failure}"


def _subsampling_table(summary: Summary, settings: Settings) -> Table:
    names = next(iter(summary.subsampling.values()), {})
    rows = [[name, f"{size:,}", *_cells(each[name])] for name in names for size, each in summary.subsampling.items()]
    return Table("Accuracy from fewer examples", ["diagnostic", "examples", *_horizons(settings)], rows)


def _by_horizon(title: str, scores: Scores, settings: Settings, spec: str = "") -> Table:
    rows = [[name, *_cells(row, spec)] for name, row in scores.items()]
    return Table(title, ["diagnostic", *_horizons(settings)], rows)


def _horizons(settings: Settings) -> list[str]:
    return [f"k = {k}" for k in settings.steps]


def _cells(row: Mapping[Key, Interval], spec: str = "") -> list[str]:
    return [format(interval, spec) for interval in row.values()]


def _short(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.3f}"
