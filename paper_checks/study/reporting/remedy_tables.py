"""The tables that compare remedies."""

import math
from collections.abc import Mapping

from trainability.numerics.intervals import Interval
from trainability.numerics.training.continual import last_tenth

from ..scoring.performance import Performance
from ..scoring.summary import Summary
from ..scoring.tuning import Trial
from ..settings.flat import Settings
from ..settings.remedy_choices import as_text
from ..storage.records import MetricReport
from .tables import Table, tables_of


def every_table(
    summary: Summary,
    performance: Mapping[str, Performance],
    tuning: Mapping[str, list[Trial]],
    metrics: Mapping[str, MetricReport],
    settings: Settings,
) -> dict[str, Table]:
    """Where there are remedies to compare, they come first."""
    remedies, rankings = _remedy_tables(performance, tuning, settings), tables_of(summary, settings, metrics)
    rankings = {f"under_{name}" if name in remedies else name: table for name, table in rankings.items()}
    return remedies | rankings if len(performance) > 1 else rankings | remedies


def _remedy_tables(
    performance: Mapping[str, Performance], tuning: Mapping[str, list[Trial]], settings: Settings
) -> dict[str, Table]:
    """Those that have anything to show, under a short name."""
    names = dict.fromkeys(["loss", *(name for each in performance.values() for name in each.others)])
    tables = {
        "performance" + f"_{name}" * (name != "loss"): _score_table(name, performance, settings)
        for name in names
        if any(each.score(name).runs or each.diverged for each in performance.values())
    }
    if any(each.seconds.runs for each in performance.values()):
        rows = [[label, shown(each.seconds), shown(each.relative_cost)] for label, each in performance.items()]
        note = "Times are of one core, and vary with the machine and its load."
        tables["cost"] = Table(
            "The cost of training", ["remedy", "seconds a task", "times that of none"], rows, (note,)
        )
    return tables | ({"tuning": _tuning_table(tuning, settings)} if tuning else {})


def _score_table(name: str, performance: Mapping[str, Performance], settings: Settings) -> Table:
    compared = len(performance) > 1 and "none" in performance
    rows = []
    for label, each in performance.items():
        score = each.score(name)
        level = f"diverged in {each.diverged} of {settings.runs} runs" if each.diverged else shown(score)
        difference = "" if label == "none" else shown(score.difference, "+")
        rows.append([label, level, *[difference] * compared, shown(score.gap, "+"), shown(score.change, "+")])
    late, tried = last_tenth(settings.train_tasks), max(each.gap_tasks for each in performance.values())
    notes = ["Each comparison is paired by run, with a 95% interval over runs."]
    if tried and tried[0] not in late:
        notes.append(f"No fresh network learnt any of these tasks, so the gap to one is on task {tried[0] + 1:,}.")
    idle = [label for label, each in performance.items() if label != "none" and _equals_none(each)]
    if idle and name == "loss":
        notes.append(
            f"Exactly as without a remedy: {', '.join(idle)}. A remedy may never act in so short a run, "
            "so check settings such as `every`."
        )
    tasks = f"tasks {late[0] + 1:,} to {late[-1] + 1:,}" if len(late) > 1 else f"task {late[0] + 1:,}"
    header = ["remedy", name, *["less none's"] * compared, "less a fresh network's", "less the first tenth's"]
    return Table(f"Online {name} over the last tenth of training, {tasks}", header, rows, tuple(notes))


def _equals_none(performance: Performance) -> bool:
    return performance.difference.mean == 0 and not performance.difference.high > 0


def _tuning_table(tuning: Mapping[str, list[Trial]], settings: Settings) -> Table:
    rows = []
    for label, trials in tuning.items():
        varied = [
            name for name, first in trials[0].settings.items() if any(each.settings[name] != first for each in trials)
        ]
        for trial in trials:
            tried = as_text({name: trial.settings[name] for name in varied})
            rows.append([label, tried, shown(trial.loss) if trial.loss.runs else "diverged", "chosen" * trial.chosen])
    note = (
        f"Each remedy tried up to {settings.tune} settings, each on {settings.tuning_runs} × {settings.trial_tasks:,} "
        "tasks with other seeds than the table's. The optimiser's step size is the same for all, and is not tuned."
    )
    return Table("Tuning: online loss over the last tenth", ["remedy", "settings", "loss", ""], rows, (note,))


def shown(interval: Interval, sign: str = "") -> str:
    """To the second digit of its margin, or without one to the third of its mean."""
    sizes = (size for size in (interval.high - interval.mean, abs(interval.mean) / 10) if 0 < size < math.inf)
    decimals = max(1 - math.floor(math.log10(next(sizes, 0.1))), 0)
    return format(interval, f"{sign}.{decimals}f" if decimals <= 6 and abs(interval.mean) < 1e6 else f"{sign}.3g")
