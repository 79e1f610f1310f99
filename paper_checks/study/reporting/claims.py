"""The empirical claims, the paper's and ours, judged by paired intervals from the measurements in a results folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Literal

import numpy as np

from trainability.numerics.intervals import Interval, mean_of_known, t_interval
from trainability.numerics.quantities import Columns

from ..scoring.paper import BASELINES, READINESS, TABLE_2
from ..scoring.ranking import run_accuracies
from ..scoring.theorem_range import ALPHA, accuracy_between
from ..storage.arrays import StudyArrays, of_remedy
from .results import load_results

EmpiricalVerdict = Literal["reproduced", "not reproduced", "inconclusive"]
Margins = dict[str, Interval]
"""Labelled differences, each of which a claim says is positive."""

SIMPLE_BASELINES = ("strength", "reliability", "loss", "age")
_STAGES = 10
_MARGINS_SHOWN = 3


_MEANINGS = {
    "readiness-ranks-best": "readiness ranks checkpoints best",
    "readiness-best-on-little-data": "it stays best on few examples",
    "gains-rise-then-fall": "gains rise with training, then fall",
    "readiness-ranks-within-range": "it ranks better where the bound applies",
}


@dataclass(frozen=True)
class EmpiricalClaim:
    id: str
    origin: str
    statement: str
    verdict: EmpiricalVerdict
    evidence: str
    meaning: str = ""
    """The claim in a few words."""


def empirical_claims(folder: str | PathLike[str]) -> list[EmpiricalClaim]:
    """The claims about the folder's testbed, scored afresh from its CSV files."""
    results = load_results(folder)
    return judge(results.arrays, results.data.name)


def judge(study: StudyArrays, data_name: str) -> list[EmpiricalClaim]:
    settings, cells = study.settings, of_remedy(study.cells)
    if settings.testbed not in TABLE_2 or not settings.held_out_tasks:  # Nothing here bears on the paper's claims.
        return []
    little_data: Margins = {}
    for size, columns in study.subsampled.items():
        little_data |= _leads(of_remedy(columns), cells, settings.steps, BASELINES, f" on {size:,} examples")
    simple = _leads(cells, cells, settings.steps, SIMPLE_BASELINES)
    beyond = f" Against baselines that the paper does not try: {_evidence(simple)}"
    scale = (
        f"Runs: {settings.runs}, each of {settings.train_tasks:,} tasks of {data_name}, "
        f"{settings.optimizer} step {settings.train_lr:g}."
    )

    def claim(name: str, statement: str, margins: Margins, aside: str = "", origin: str = "paper") -> EmpiricalClaim:
        if settings.remedies[0] == "none":
            verdict, evidence = verdict_of(margins), f"{scale} {_evidence(margins)}{aside}"
        else:
            verdict, evidence = "inconclusive", "The paper trains without a remedy, and this folder has no such runs."
        statement = f"On {settings.title}, {statement}"
        return EmpiricalClaim(f"{settings.testbed}-{name}", origin, statement, verdict, evidence, _MEANINGS[name])

    claims = [
        claim(
            "readiness-ranks-best",
            "readiness ranks checkpoints by gain better than the rank metrics and the active fraction, at each k.",
            _leads(cells, cells, settings.steps, BASELINES),
            beyond,
        ),
        claim(
            "readiness-best-on-little-data",
            "readiness stays ahead of those diagnostics when all of them see the same few examples.",
            little_data,
        ),
        claim(
            "gains-rise-then-fall",
            "the gain at each k first rises with training and then declines.",
            _rise_and_fall(cells, settings.steps),
        ),
    ]
    if ALPHA in cells and 1 in settings.steps:
        statement = (
            "readiness ranks the one-step gain better than chance among checkpoints with ηβ/R < 1, "
            "and better than it does on the other pairs. β is the local estimate."
        )
        claims.append(claim("readiness-ranks-within-range", statement, *_within_range(cells), origin="ours"))
    return claims


def verdict_of(margins: Mapping[str, Interval]) -> EmpiricalVerdict:
    """Reproduced if every interval lies above zero, and not reproduced if any lies below it."""
    if any(margin.high < 0 for margin in margins.values()):
        return "not reproduced"
    return "reproduced" if margins and all(margin.low > 0 for margin in margins.values()) else "inconclusive"


def _leads(
    diagnostics: Columns, gains: Columns, steps: tuple[int, ...], rivals: tuple[str, ...], where: str = ""
) -> Margins:
    """The accuracy of readiness less that of each rival, run by run."""
    if READINESS not in diagnostics or not {f"gain_{k}" for k in steps} <= set(gains):
        raise ValueError(f"the results lack the column {READINESS} or a gain: run the same bench command again")
    present = [name for name in rivals if name in diagnostics and not np.isnan(diagnostics[name]).all()]
    accuracy = run_accuracies({name: diagnostics[name] for name in (READINESS, *present)}, gains, steps)
    return {
        f"lead over {name} at k = {k}{where}": t_interval(accuracy[READINESS][k] - accuracy[name][k])
        for name in present
        for k in steps
    }


def _within_range(cells: Columns) -> tuple[Margins, str]:
    (inside, pairs), (outside, others) = accuracy_between(cells, 1, 0, 1), accuracy_between(cells, 1, 1, np.inf)
    margins = {"lead over chance": t_interval(inside - 0.5), "lead over the other pairs": t_interval(inside - outside)}
    return margins, f" Pairs within the range: {pairs.sum():,.0f}; others: {others.sum():,.0f}."


def _rise_and_fall(cells: Columns, steps: tuple[int, ...]) -> Margins:
    """Cut the checkpoints after the first into stages. Some stage must lie above both the start and the last stage."""
    margins: Margins = {}
    for k in steps:
        curves = mean_of_known(cells[f"gain_{k}"], axis=1)
        start, later = curves[:, 0], curves[:, 1:]
        if later.shape[1] < 2:
            return {}
        stages = np.array_split(later, min(_STAGES, later.shape[1]), axis=1)
        *middle, last = (mean_of_known(stage, axis=1) for stage in stages)
        with np.errstate(invalid="ignore"):
            # The best of several stages would make a peak of mere noise, unless its intervals allow for the choice.
            candidates = [[t_interval(peak - end, among=len(middle)) for end in (start, last)] for peak in middle]
        best = max(candidates, key=lambda pair: min(map(_clearance, pair)))
        margins[f"rise at k = {k}"], margins[f"fall at k = {k}"] = best
    return margins


def _clearance(margin: Interval) -> float:
    """How far above zero a margin lies, in widths of its interval."""
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.divide(margin.mean, margin.high - margin.low)))


def _evidence(margins: Margins) -> str:
    if not margins:
        return "The folder holds no measurements that bear on this."
    above = sum(margin.low > 0 for margin in margins.values())
    below = sum(margin.high < 0 for margin in margins.values())
    weakest = sorted(margins.items(), key=lambda item: (not item[1].high < 0, item[1].low > 0, item[1].mean))
    shown = "; ".join(f"{label} {margin:+.3g}" for label, margin in weakest[:_MARGINS_SHOWN])
    return f"Of {len(margins)} paired 95% intervals, {above} lie above zero and {below} below. Weakest: {shown}."
