"""The scores as tables of text, ready for a terminal, a Markdown file or a page."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainability.numerics.quantities import SCOPE_OF_READINESS

from .claims import TABLE_2
from .scores import (
    OUTCOMES,
    ByTarget,
    MetricReport,
    OutcomeScores,
    Performance,
    Rankings,
    Scores,
    Summary,
    online_scores,
)
from .settings import Settings, as_text
from .store import Experiment

MAIN_TABLES = "ranking|outcome|performance.*"
"""The pattern of the names of those that a printed result shows."""
_COMPARISONS = {
    "difference": "less none's",
    "gap": "less a fresh network's",
    "from_best": "less the best other's",
    "change": "less the first tenth's",
}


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
    """The experiment in a few words."""
    settings, own = experiment.settings, experiment.own
    optimizer = own.optimizer if own else settings.optimizer
    learning = "your optimiser" if optimizer == "function" else f"{optimizer} step {settings.train_lr:g}"
    run = {
        "ours": f"{settings.train_tasks:,} tasks, learnt by {learning}" + " before tuning" * bool(settings.tune),
        "function": f"{settings.train_tasks:,} tasks, learnt by your function",
        "saved": f"{settings.checkpoint_count:,} saved checkpoints",
    }[own.training if own else "ours"]
    return (
        f"{title_of(experiment)}, seed {settings.seed}: {settings.runs} × {run}. "
        f"Held-out tasks in each run: {settings.held_out_tasks}. Remedies: {', '.join(settings.remedies)}."
    )


def every_table(summary: Summary, settings: Settings) -> dict[str, Table]:
    """Every table that has rows, under a short name. Where there are remedies to compare, they come first."""
    remedies = _remedy_tables(summary, settings)
    rankings = _ranking_tables(summary, settings) if settings.held_out_tasks else {}
    tables = remedies | rankings if settings.remedies[1:] else rankings | remedies
    return {name: table for name, table in tables.items() if table.rows}


def failure_note(name: str, report: MetricReport) -> str:
    return f"{name} failed in {report.failures:,} of {report.calls:,} calls, first with: {report.first_failure}"


def _ranking_tables(summary: Summary, settings: Settings) -> dict[str, Table]:
    horizons, metrics = [f"k = {k}" for k in settings.steps], summary.metrics
    of_paper = [
        [name, str(k), f"{summary.accuracy[name][k]}", f"{theirs:.3f}"]
        for name, reported in TABLE_2.get(settings.testbed, {}).items()
        for k, theirs in reported.items()
        if k in summary.accuracy.get(name, ())
    ]
    leads = _rows(summary.difference_from_readiness, spec="+.3f")
    timed = [[*row, f"{1e3 * metrics[row[0]].seconds_per_checkpoint:.2f} ms"] for row in leads if row[0] in metrics]
    failures = tuple(failure_note(name, report) for name, report in metrics.items() if report.failures)
    paper, lead = "Beside the paper's Table 2, as far as it is reported", "less that of readiness, paired by run"
    gain = _accuracy_tables(summary, "the gain", horizons, tuple(_gain_notes(summary)))
    outcome = _accuracy_tables(summary.outcome, "the outcome", OUTCOMES, tuple(_outcome_notes(summary.outcome)))
    return {
        "ranking": gain.pop("main"),
        "outcome": outcome.pop("main"),
        "paper": Table(paper, ["diagnostic", "k", "ours", "paper"], of_paper),
        "metrics": Table(f"Your metrics: accuracy {lead}", ["metric", *horizons, "each checkpoint"], timed, failures),
        "difference": Table(f"Accuracy {lead}", ["diagnostic", *horizons], leads),
        **gain,
        **{f"outcome_{name}": table for name, table in outcome.items()},
    }


def _accuracy_tables(scores: Rankings, target: str, columns: Sequence[str], notes: tuple[str, ...]) -> dict[str, Table]:
    """The main table, with the notes; one for each other way to count the pairs; and one for each further remedy."""
    fewer = {f"{name} on {size:,}": row for size, rows in scores.subsampling.items() for name, row in rows.items()}
    across = _rows(scores.across_remedies, scores.noise_ceiling_across_remedies)
    views = {
        "task_means": ("after averaging over tasks", _rows(scores.accuracy_of_task_means)),
        "without_ties": ("with tied pairs left out", _rows(scores.accuracy_without_ties)),
        "subsampling": ("on fewer examples", _rows(fewer)),
        "across_runs": ("across runs and remedies at equal age", _rows(scores.across_runs)),
        "across_remedies": ("across remedies at equal age", across),
    }
    first, *others = scores.accuracy_by_remedy or ["none"]
    for label in others:
        rows = _rows(scores.accuracy_by_remedy[label], scores.noise_ceiling_by_remedy.get(label))
        views[f"under_{label}"] = f"under {label}", rows
    title, header = f"Pairwise ranking accuracy against {target}", ["diagnostic", *columns]
    rows = _rows(scores.accuracy_by_remedy.get(first, {}), scores.noise_ceiling)
    main = Table(title + f" under {first}" * (first != "none"), header, rows, notes)
    return {"main": main} | {name: Table(f"{title} {how}", header, rows) for name, (how, rows) in views.items()}


def _gain_notes(summary: Summary) -> Iterator[str]:
    yield (
        "Chance is 0.5, and each bracket is a 95% interval over runs. The noise ceiling is one half of the rollouts "
        "ranking the other, so it errs low."
    )
    yield SCOPE_OF_READINESS
    if gaps := ", ".join(f"{column} {count:,}" for column, count in summary.unmeasured.items()):
        yield (
            f"Rows without a value: {gaps}. Pairs lacking a gain are left out; lacking a diagnostic, they tie. "
            "A loss that can be negative has no gain, strength or readiness."
        )
    if counts := ", ".join(f"{count:,} at k = {k}" for k, count in summary.diverged.items()):
        yield f"Rows in which a rollout diverged: {counts}. Their gain is −∞, below every other."


def _outcome_notes(outcome: OutcomeScores) -> Iterator[str]:
    yield (
        "The outcome is the mean online loss of learning a held-out task with the run's optimiser: over the whole "
        "task, and over its last half. The noise ceiling is the outcome in another order of the examples. Below 0.5, "
        "a diagnostic prefers the checkpoint that ends worse. A higher starting loss counts as better, as for the gain."
    )
    if not outcome.measured:
        yield "The outcome was not measured. To measure it, give this folder as from_dir, with outcome in measure."
    if outcome.diverged:
        yield f"Rows in which learning diverged: {outcome.diverged:,}. Their outcome is +∞, the worst."


def _rows(scores: Scores, ceiling: ByTarget | None = None, spec: str = "") -> list[list[str]]:
    rows = scores | {"(noise ceiling)": ceiling}
    return [[name, *(format(each, spec) for each in row.values())] for name, row in rows.items() if row]


def _remedy_tables(summary: Summary, settings: Settings) -> dict[str, Table]:
    performance, trials, edges = summary.performance, [], []
    for label, tried in (summary.tuning | {"(a fresh network)": summary.fresh_tuning}).items():
        for trial in tried:
            varied = [name for name in trial.settings if len({each.settings.get(name) for each in tried}) > 1]
            score = trial.score if trial.score.runs else trial.loss  # Format 2 has only the loss.
            shown = f"{score:#.4g}" if score.runs else "diverged"
            trials.append([label, as_text(trial.settings, varied), shown, "chosen" * trial.chosen])
            edges += [f"{label} ({', '.join(trial.edges)})"] * bool(trial.edges)
    notes = tuple(_remedy_notes(performance, settings.runs))
    if edges:
        notes += (f"Tuned to the edge of what was tried, so they may do better beyond it: {'; '.join(edges)}.",)
    tables = {
        "performance" if name == "loss" else f"performance_{name}": _online_table(name, performance, notes)
        for name in online_scores(performance)
    }
    costs = [[label, f"{each.seconds:.3g}", f"{each.relative_cost:.2f}"] for label, each in performance.items()]
    note = "Times are of one core, and vary with the machine and its load."
    tables["cost"] = Table("The cost of training", ["remedy", "seconds a task", "times that of none"], costs, (note,))
    note = (
        f"Each trial is {settings.tuning_runs} × {settings.trial_tasks:,} tasks, on seeds of its own. The step size "
        "was tuned only where train_lr is listed; for that, a function that makes the optimiser must take lr."
    )
    title, header = f"Tuning: {settings.tune_by} over the last tenth", ["remedy", "settings", settings.tune_by, ""]
    return tables | {"tuning": Table(title, header, trials, (note,))}


def _remedy_notes(performance: dict[str, Performance], runs: int) -> Iterator[str]:
    yield "Each comparison is paired by run, with a 95% interval over runs."
    if tasks := max(each.gap_tasks for each in performance.values()):
        yield f"A fresh network is compared on {len(tasks):,} of the tasks, up to task {tasks[-1] + 1:,}."
    for label, each in performance.items():
        if each.diverged:
            yield f"{label} diverged in {each.diverged} of {runs} runs, so it has no scores."
        if label != "none" and each.difference.mean == 0:
            yield f"{label} did exactly as none. It may never act in so short a run, so check settings such as `every`."


def _online_table(name: str, performance: dict[str, Performance], notes: tuple[str, ...]) -> Table:
    """It has a column for each comparison that shows something."""
    scores = {label: each.score(name) for label, each in performance.items()}
    known = [key for key in _COMPARISONS if any(abs(getattr(each, key).mean) > 0 for each in scores.values())]
    rows = [[label, f"{of:#.4g}", *(f"{getattr(of, key):+z.3g}" for key in known)] for label, of in scores.items()]
    if "difference" in known:
        rows[0][2] = ""  # That of none from itself.
    header = ["remedy", name, *(_COMPARISONS[key] for key in known)]
    return Table(f"{score_title(name).capitalize()} over the last tenth of training", header, rows, notes)


def score_title(name: str) -> str:
    return name.replace("_", " ") if name.startswith("test_") else f"online {name}"
