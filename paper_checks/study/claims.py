"""The empirical claims, the paper's and ours, each decided by paired intervals from a study's measurements."""

from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np

from trainability.numerics.intervals import Interval, mean_of_known, t_interval
from trainability.numerics.quantities import Columns, Floats

from .scores import PairCounts, StudyArrays, count_pairs, lead_over, signed

READINESS = "readiness_sampled"
"""Optimization readiness as the paper estimates it."""
BASELINES = ("effective_rank", "energy_rank", "entk_rank", "hessian_rank", "active_fraction")
"""The diagnostics that the paper compares it with."""
SIMPLE_BASELINES = ("strength", "reliability", "loss", "age")
TABLE_2: dict[str, dict[str, dict[int, float]]] = {
    "scr": {
        READINESS: {1: 0.987, 10: 0.988, 100: 0.977},
        "effective_rank": {1: 0.698},
        "energy_rank": {1: 0.689},
        "entk_rank": {1: 0.765, 10: 0.768, 100: 0.779},
        "hessian_rank": {1: 0.734},
        "active_fraction": {1: 0.671},
    },
    "pmnist": {
        READINESS: {1: 0.906, 10: 0.905, 100: 0.899},
        "effective_rank": {1: 0.858, 10: 0.864, 100: 0.873},
        "energy_rank": {1: 0.828},
        "hessian_rank": {1: 0.821},
        "active_fraction": {1: 0.346},
    },
}
"""The paper's accuracies by testbed, diagnostic and horizon, as far as readers of the full text have quoted them.

They are shown next to ours. No verdict is drawn from them."""
_STAGES = 10
_MARGINS_SHOWN = 3

Verdict = Literal["reproduced", "not reproduced", "inconclusive"]
Margins = dict[str, Interval]
"""Labelled differences, each of which a claim says is positive."""


@dataclass(frozen=True)
class EmpiricalClaim:
    id: str
    origin: str
    statement: str
    verdict: Verdict
    """Reproduced if every margin's interval lies above zero, and not reproduced if any lies below it."""
    evidence: str
    meaning: str = ""
    """The claim in a few words."""


def claims_about(study: StudyArrays, preface: str = "") -> list[EmpiricalClaim]:
    """The claims about the study's testbed, with their verdicts. The evidence for each starts with `preface`."""
    settings, cells = study.settings, study.cells
    if settings.testbed not in TABLE_2 or not settings.held_out_tasks:
        return []
    gains = {k: cells[f"gain_{k}"][0] for k in settings.steps}

    def claim(name: str, meaning: str, says: str, margins: Margins, aside: str = "", origin: str = "paper") -> Any:
        verdict, evidence = _verdict(margins), preface + _evidence(margins) + aside
        if settings.remedies[0] != "none":
            verdict, evidence = "inconclusive", "The paper trains without a remedy, and this folder has no such runs."
        statement = f"On {settings.title}, {says}"
        return EmpiricalClaim(f"{settings.testbed}-{name}", origin, statement, verdict, evidence, meaning)

    claims = [
        claim(
            "readiness-ranks-best",
            "readiness ranks checkpoints best",
            "readiness ranks checkpoints by gain better than the rank metrics and the active fraction, at each k.",
            _leads({0: cells}, gains, BASELINES),
            f" Against baselines that the paper does not try: {_evidence(_leads({0: cells}, gains, SIMPLE_BASELINES))}",
        ),
        claim(
            "readiness-best-on-little-data",
            "it stays best on few examples",
            "readiness stays ahead of those diagnostics when all of them see the same few examples.",
            _leads(study.subsampled, gains, BASELINES),
        ),
        claim(
            "gains-rise-then-fall",
            "gains rise with training, then fall",
            "the gain at each k first rises with training and then declines.",
            _rise_and_fall(gains) if settings.checkpoint_count > 2 else {},
        ),
    ]
    if "relative_lr" not in cells or 1 not in gains:
        return claims
    (inside, pairs), (outside, others) = accuracy_between(cells, 1, 0, 1), accuracy_between(cells, 1, 1, np.inf)
    within_range = claim(
        "readiness-ranks-within-range",
        "it ranks better where the bound applies",
        "readiness ranks the one-step gain better than chance among checkpoints with ηβ/R < 1, "
        "and better than it does on the other pairs. β is the local estimate.",
        {"lead over chance": t_interval(inside - 0.5), "lead over the other pairs": t_interval(inside - outside)},
        f" Pairs within the range: {pairs.sum():,.0f}; others: {others.sum():,.0f}.",
        origin="ours",
    )
    return [*claims, within_range]


def accuracy_between(cells: Columns, k: int, low: float, high: float) -> tuple[Floats, Floats]:
    """Readiness's accuracy on the pairs whose larger α lies in [low, high), and their number, in each run.

    α = ηβ/R is the rollout's step over the largest that the paper's bound allows. Only the first remedy's runs
    count, and a checkpoint whose α is unknown is in no pair.
    """
    below_high, below_low = (
        count_pairs(cells[READINESS][0], np.where(cells["relative_lr"] < limit, cells[f"gain_{k}"], np.nan)[0])
        for limit in (high, low)
    )
    counts = PairCounts(*np.subtract(below_high, below_low))
    return mean_of_known(counts.accuracy(), axis=1), counts.pairs.sum(axis=1)


def _leads(samples: dict[int, Columns], gains: dict[int, Floats], rivals: tuple[str, ...]) -> Margins:
    """The accuracy of readiness less that of each rival, on each number of examples, where 0 stands for all."""
    margins = {}
    for (size, columns), name, k in product(samples.items(), rivals, gains):
        if not np.isnan(columns.get(name, [np.nan])[0]).all():
            label = f"lead over {name} at k = {k}" + (f" on {size:,} examples" if size else "")
            margins[label] = lead_over(signed(columns, name)[0], columns[READINESS][0], gains[k])
    return margins


@np.errstate(all="ignore")
def _rise_and_fall(gains: dict[int, Floats]) -> Margins:
    """Cut the checkpoints after the first into stages. Some stage must lie above both the start and the last stage."""

    def clearance(pair: list[Interval]) -> float:
        """How far above zero the weaker margin lies, in widths of its interval."""
        return min(np.nan_to_num(np.divide(margin.mean, margin.high - margin.low)) for margin in pair)

    margins: Margins = {}
    for k, gain in gains.items():
        curves = mean_of_known(gain, axis=1)
        stages = np.array_split(curves[:, 1:], min(_STAGES, curves.shape[1] - 1), axis=1)
        *middle, last = (mean_of_known(stage, axis=1) for stage in stages)
        # The best of several stages would make a peak of mere noise, unless its intervals allow for the choice.
        peaks = [[t_interval(peak - end, among=len(middle)) for end in (curves[:, 0], last)] for peak in middle]
        margins[f"rise at k = {k}"], margins[f"fall at k = {k}"] = max(peaks, key=clearance)
    return margins


def _verdict(margins: Margins) -> Verdict:
    if any(margin.high < 0 for margin in margins.values()):
        return "not reproduced"
    return "reproduced" if margins and all(margin.low > 0 for margin in margins.values()) else "inconclusive"


def _evidence(margins: Margins) -> str:
    if not margins:
        return "The folder holds no measurements that bear on this."
    weakest = sorted(margins, key=lambda label: (not margins[label].high < 0, margins[label].low))
    shown = "; ".join(f"{label}: {margins[label]:+.3g}" for label in weakest[:_MARGINS_SHOWN])
    return f"Of {len(margins)} paired 95% intervals, the weakest are {shown}."
