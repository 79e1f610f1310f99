"""The scores as tables of text, ready for a terminal, a Markdown file or a page."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trainability.numerics.intervals import Interval
from trainability.numerics.quantities import SCOPE_OF_READINESS
from trainability.numerics.training.continual import last_tenth

from .claims import TABLE_2
from .scores import OUTCOMES, MetricReport, OutcomeScores, Performance, Summary, Trial
from .settings import OWN, Settings, as_text
from .store import Experiment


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


def title_of(experiment: Experiment) -> str:
    own = experiment.own
    what = f"{own.model} ({own.parameters:,} parameters)" if own else experiment.settings.title
    return f"{what} on {experiment.data.name}"


def describe(experiment: Experiment) -> str:
    """The experiment in one sentence."""
    settings, own = experiment.settings, experiment.own
    examples = f" of {settings.train_examples:,} examples" if settings.train_examples else ""
    work = f"{settings.train_tasks:,} training tasks{examples}, a checkpoint every {settings.checkpoint_every}"
    learning = f"{settings.optimizer} step {settings.train_lr:g}, {settings.init} weights"
    if own:
        learning = "your optimiser" if own.optimizer == "function" else f"{own.optimizer} step {settings.train_lr:g}"
        learning += f", batches of {settings.train_batch_size}"
        learning += f", {settings.epochs:,} epochs" if settings.epochs > 1 else ""
        if own.training != "ours":
            learning += " for the outcome"
            saved = f"{settings.checkpoint_count:,} saved checkpoints"
            work = saved if own.training == "saved" else f"{work}, trained by your function"
    if settings.held_out_tasks:
        work += f", {settings.held_out_tasks} × {settings.held_out_examples:,} held-out examples"
        work += f", {settings.rollouts} rollouts at step {settings.lr:g}"
    remedies = ", ".join(settings.remedies)
    return f"{title_of(experiment)}, seed {settings.seed}: {settings.runs} × {work}; {learning}, remedies: {remedies}."


def every_table(
    summary: Summary,
    performance: Mapping[str, Performance],
    tuning: Mapping[str, list[Trial]],
    metrics: Mapping[str, MetricReport],
    settings: Settings,
) -> dict[str, Table]:
    """Every table that has rows, under a short name. Where there are remedies to compare, they come first."""
    remedies = _remedy_tables(performance, tuning, settings)
    rankings = _ranking_tables(summary, metrics, settings) if settings.held_out_tasks else {}
    tables = remedies | rankings if len(performance) > 1 else rankings | remedies
    for label, scores in list(summary.accuracy_by_remedy.items())[1:]:
        table = Table(f"Accuracy under {label}", ["diagnostic", *_horizons(settings)], _rows(scores))
        tables[f"under_{label}" if label in tables else label] = table
    return {name: table for name, table in tables.items() if table.rows}


def failure_note(name: str, report: MetricReport) -> str:
    return f"{name} failed in {report.failures:,} of {report.calls:,} calls, first with: {report.first_failure}"


def shown(interval: Interval, sign: str = "") -> str:
    """To the second digit of its margin, or without one to the third of its mean."""
    sizes = (size for size in (interval.high - interval.mean, abs(interval.mean) / 10) if 0 < size < math.inf)
    decimals = max(1 - math.floor(math.log10(next(sizes, 0.1))), 0)
    return format(interval, f"{sign}.{decimals}f" if decimals <= 6 and abs(interval.mean) < 1e6 else f"{sign}.3g")


def _ranking_tables(summary: Summary, metrics: Mapping[str, MetricReport], settings: Settings) -> dict[str, Table]:
    horizons, outcome, differences = _horizons(settings), summary.outcome, summary.difference_from_readiness
    under = "" if settings.remedies == ("none",) else f" under the remedy {settings.remedies[0]}"
    beside_paper = [
        [name, str(k), f"{ours}", f"{theirs:.3f}", f"{ours.mean - theirs:+.3f}" if ours.runs else ""]
        for name, reported in TABLE_2.get(settings.testbed, {}).items()
        for k, theirs in reported.items()
        if (ours := summary.accuracy.get(name, {}).get(k))
    ]
    of_metrics = [
        [name, *_cells(differences[name], "+.3f"), f"{1e3 * report.seconds_per_checkpoint:.2f} ms"]
        for name, report in metrics.items()
    ]
    tables = {
        "ranking": _gain_table(summary, settings, under),
        "outcome": _outcome_table(outcome, under),
        "paper": Table(
            "Beside the paper's Table 2, as far as it is reported",
            ["diagnostic", "k", "ours", "paper", "ours − paper"],
            beside_paper,
        ),
        "metrics": Table(
            "Your metrics: accuracy less that of readiness, paired by run",
            ["metric", *horizons, "cost per checkpoint"],
            of_metrics,
            tuple(failure_note(name, report) for name, report in metrics.items() if report.failures),
        ),
        "difference": Table(
            "Accuracy less that of readiness, paired by run", ["diagnostic", *horizons], _rows(differences, spec="+.3f")
        ),
        **_tables_by_rule(summary, "", "Accuracy", horizons),
        **_tables_by_rule(outcome, "outcome_", "Accuracy against the outcome", [*OUTCOMES]),
    }
    for label, scores in list(outcome.accuracy_by_remedy.items())[1:]:
        title, rows = (
            f"Accuracy against the outcome under {label}",
            _rows(scores, outcome.noise_ceiling_by_remedy[label]),
        )
        tables[f"outcome_under_{label}"] = Table(title, ["diagnostic", *OUTCOMES], rows)
    return tables


def _tables_by_rule(scores: Summary | OutcomeScores, prefix: str, title: str, targets: list[str]) -> dict[str, Table]:
    header = ["diagnostic", *targets]
    by_size: dict[int, Any] = scores.subsampling
    across = _rows(scores.across_remedies, scores.noise_ceiling_across_remedies)
    fewer = [
        [name, f"{size:,}", *_cells(by_size[size][name])]
        for name in next(iter(by_size.values()), ())
        for size in by_size
    ]
    tables = {
        "task_means": Table(f"{title} after averaging over tasks", header, _rows(scores.accuracy_of_task_means)),
        "without_ties": Table(f"{title} with tied pairs left out", header, _rows(scores.accuracy_without_ties)),
        "subsampling": Table(f"{title} from fewer examples", ["diagnostic", "examples", *targets], fewer),
        "across_runs": Table(f"{title} across runs and remedies at equal age", header, _rows(scores.across_runs)),
        "across_remedies": Table(f"{title} across remedies at equal age", header, across),
    }
    return {prefix + name: table for name, table in tables.items()}


def _gain_table(summary: Summary, settings: Settings, under: str) -> Table:
    rows = _rows(summary.accuracy, summary.noise_ceiling)
    for row in rows:
        of_means = summary.accuracy_of_task_means.get(row[0], {}).values()
        row.append(" / ".join(f"{each.mean:.3f}" if each.runs else "–" for each in of_means))
    notes = ["Chance is 0.5. The noise ceiling is one half of the rollouts ranking the other, so it errs low."]
    notes.append(SCOPE_OF_READINESS)
    if gaps := ", ".join(f"{column} {count:,}" for column, count in summary.unmeasured.items()):
        notes.append(
            f"Rows without a value: {gaps}. Pairs lacking a gain are left out; lacking a diagnostic, they tie."
        )
    if settings.testbed == OWN and not any(each.runs for each in summary.noise_ceiling.values()):
        notes.append("A loss that can be negative has no meaningful zero, and so no gain, strength or readiness.")
    if counts := ", ".join(f"{count:,} at k = {k}" for k, count in summary.diverged.items()):
        notes.append(f"Rows in which a rollout diverged: {counts}. Their gain is −∞, below every other.")
    title = f"Pairwise ranking accuracy against the gain{under}, with 95% intervals over runs"
    return Table(title, ["diagnostic", *_horizons(settings), "tasks averaged first"], rows, tuple(notes))


def _outcome_table(outcome: OutcomeScores, under: str) -> Table:
    title, header = f"Pairwise ranking accuracy against the outcome{under}", ["diagnostic", *OUTCOMES]
    if not outcome.measured:
        how = "To measure it on these checkpoints, give this folder as --from or from_dir, with outcome in measure."
        return Table(title, header, _rows({"every diagnostic": outcome.noise_ceiling}), (how,))
    notes = [
        "The outcome is the mean online loss of learning a held-out task with the run's optimiser: over the whole "
        "task, and over its last half. The noise ceiling is the outcome in another order of the examples.",
        "A diagnostic keeps its sign, so below 0.5 it prefers the checkpoint that ends worse. A higher starting "
        "loss counts as better, as it does for the gain.",
    ]
    if outcome.diverged:
        notes.append(f"Rows in which learning diverged: {outcome.diverged:,}. Their outcome is +∞, the worst.")
    return Table(title, header, _rows(outcome.accuracy, outcome.noise_ceiling), tuple(notes))


def _rows(scores: Mapping[str, Any], ceiling: Any = None, spec: str = "") -> list[list[str]]:
    return [[name, *_cells(row, spec)] for name, row in {**scores, "(noise ceiling)": ceiling}.items() if row]


def _cells(row: Mapping[Any, Interval], spec: str = "") -> list[str]:
    return [format(interval, spec) for interval in row.values()]


def _horizons(settings: Settings) -> list[str]:
    return [f"k = {k}" for k in settings.steps]


def _remedy_tables(
    performance: Mapping[str, Performance], tuning: Mapping[str, list[Trial]], settings: Settings
) -> dict[str, Table]:
    tables = {
        "performance" if name == "loss" else f"performance_{name}": _online_table(name, performance, settings)
        for name in ("loss", *performance[settings.remedies[0]].others)
        if any(each.score(name).runs or each.diverged for each in performance.values())
    }
    if any(each.seconds.runs for each in performance.values()):
        tables["cost"] = Table(
            "The cost of training",
            ["remedy", "seconds a task", "times that of none"],
            [[label, shown(each.seconds), shown(each.relative_cost)] for label, each in performance.items()],
            ("Times are of one core, and vary with the machine and its load.",),
        )
    rows = []
    for label, trials in tuning.items():
        varied = [name for name in trials[0].settings if len({each.settings.get(name) for each in trials}) > 1]
        for trial in trials:
            loss = shown(trial.loss) if trial.loss.runs else "diverged"
            rows.append([label, as_text(trial.settings, varied), loss, "chosen" * trial.chosen])
    note = (
        f"Each remedy tried up to {settings.tune} settings, each on {settings.tuning_runs} × {settings.trial_tasks:,} "
        "tasks with other seeds than the table's. The optimiser's step size is the same for all, and is not tuned."
    )
    tables["tuning"] = Table(
        "Tuning: online loss over the last tenth", ["remedy", "settings", "loss", ""], rows, (note,)
    )
    return tables


def _online_table(name: str, performance: Mapping[str, Performance], settings: Settings) -> Table:
    compared = len(performance) > 1 and "none" in performance
    rows, idle = [], []
    for label, each in performance.items():
        score = each.score(name)
        level = f"diverged in {each.diverged} of {settings.runs} runs" if each.diverged else shown(score)
        difference = "" if label == "none" else shown(score.difference, "+")
        rows.append([label, level, *[difference] * compared, shown(score.gap, "+"), shown(score.change, "+")])
        if difference and name == "loss" and score.difference.mean == 0 and not score.difference.high > 0:
            idle.append(label)
    late, tried = last_tenth(settings.train_tasks), max(each.gap_tasks for each in performance.values())
    notes = ["Each comparison is paired by run, with a 95% interval over runs."]
    if tried and tried[0] not in late:
        notes.append(f"No fresh network learnt any of these tasks, so the gap to one is on task {tried[0] + 1:,}.")
    if idle:
        notes.append(
            f"Exactly as without a remedy: {', '.join(idle)}. A remedy may never act in so short a run, "
            "so check settings such as `every`."
        )
    tasks = f"tasks {late[0] + 1:,} to {late.stop:,}" if len(late) > 1 else f"task {late.stop:,}"
    header = ["remedy", name, *["less none's"] * compared, "less a fresh network's", "less the first tenth's"]
    return Table(f"Online {name} over the last tenth of training, {tasks}", header, rows, tuple(notes))
