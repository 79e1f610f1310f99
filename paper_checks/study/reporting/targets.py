"""The scores against the gain and against the outcome, side by side."""

from typing import TYPE_CHECKING, NamedTuple

from trainability.numerics.intervals import Interval, t_interval

from ..scoring.summary import Summary

if TYPE_CHECKING:
    from pandas import DataFrame


class TargetScores(NamedTuple):
    accuracy: dict[str, Interval]
    """By diagnostic."""
    noise_ceiling: Interval


def by_target(summary: Summary, *, across_remedies: bool) -> dict[str, TargetScores]:
    """Under the target's column of results.csv. Against the outcome, a forecast or a gain is named by its column."""
    outcome = summary.outcome
    if across_remedies:
        gains, gain_ceilings = summary.across_remedies, summary.noise_ceiling_across_remedies
        outcomes, ceilings = outcome.across_remedies, outcome.noise_ceiling_across_remedies
    else:
        gains, gain_ceilings = summary.accuracy, summary.noise_ceiling
        outcomes, ceilings = outcome.accuracy, outcome.noise_ceiling
    found = {
        f"gain_{k}": TargetScores({name: row[k] for name, row in gains.items()}, gain_ceilings.get(k, t_interval([])))
        for k in summary.noise_ceiling
    }
    for target, ceiling in ceilings.items():
        found[target] = TargetScores({name: row[target] for name, row in outcomes.items()}, ceiling)
    return found


def as_frame(targets: dict[str, TargetScores]) -> "DataFrame":
    import pandas as pd

    rows = [
        {"target": target, "diagnostic": name, **vars(score), "noise_ceiling": each.noise_ceiling.mean}
        for target, each in targets.items()
        for name, score in each.accuracy.items()
    ]
    return pd.DataFrame(rows).set_index(["target", "diagnostic"])
