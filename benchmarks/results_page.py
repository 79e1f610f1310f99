"""Fill the tables and figures of docs/results.md from the results folders that its commands write.

    python benchmarks/results_page.py FOLDER

Each block of the page between `<!-- NAME -->` and `<!-- end -->` is replaced.
"""

import math
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure

import trainability as tr
from trainability.numerics.intervals import t_interval
from trainability.paper_checks.study.claims import READINESS, TABLE_2, accuracy_between

DOCS = Path(__file__).parent.parent / "docs"
HORIZONS = (1, 10, 100)
ALPHA_RANGES = {"below 1": (0, 1), "1 to 2": (1, 2), "2 to 8": (2, 8), "above 8": (8, math.inf)}
PAPERS_STEP = 1e-3


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(header)
    return "\n".join(f"| {' | '.join(row)} |" for row in [names, ["---"] * len(names), *rows])


def with_margin(interval: tr.Interval) -> str:
    margin = max(interval.high - interval.mean, interval.mean - interval.low)
    return "" if math.isnan(interval.mean) else f"{interval.mean:.2f} ± {margin:.2f}"


def against_the_gain(testbeds: list[tr.Results]) -> str:
    names = (READINESS, "strength", "effective_rank", "hessian_rank", "active_fraction", "forecast")
    scores = {f"`{name}`": [each.accuracy[name] for each in testbeds] for name in names}
    scores["noise ceiling"] = [each.noise_ceiling for each in testbeds]
    rows = [[name, *(with_margin(each[k]) for each in row for k in HORIZONS)] for name, row in scores.items()]
    paper = (f"{TABLE_2[each.settings.testbed][READINESS][k]:.2f}" for each in testbeds for k in HORIZONS)
    rows.insert(1, ["the paper's figure for it", *paper])
    return table(["", "SCR, k = 1", "10", "100", "P-MNIST, k = 1", "10", "100"], rows)


def against_the_outcome(testbeds: list[tr.Results]) -> str:
    names = ("readiness", "gain_100", "effective_rank", "weight_norm", "truncated_training", "probe")
    scores = {f"`{name}`": [each.outcome.accuracy[name] for each in testbeds] for name in names}
    scores["noise ceiling"] = [each.outcome.noise_ceiling for each in testbeds]
    outcomes = ("outcome_loss", "outcome_late_loss")
    rows = [[name, *(with_margin(each[one]) for each in row for one in outcomes)] for name, row in scores.items()]
    return table(["", "SCR, whole task", "last half", "P-MNIST, whole task", "last half"], rows)


def draw_steps(by_step: dict[float, tr.Results]) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    cells = by_step[PAPERS_STEP].arrays.cells
    for k in HORIZONS:
        by_alpha = [t_interval(accuracy_between(cells, k, *ends)[0]).within(0, 1) for ends in ALPHA_RANGES.values()]
        by_lr = [each.accuracy[READINESS][k] for each in by_step.values()]
        for axes, places, found in (left, list(by_step), by_lr), (right, list(ALPHA_RANGES), by_alpha):
            axes.plot(places, [each.mean for each in found], "o-", label=f"k = {k}")
            axes.fill_between(places, [each.low for each in found], [each.high for each in found], alpha=0.15)
    for axes in left, right:
        axes.axhline(0.5, color="grey", linestyle=":")
    left.set(xscale="log", xlabel="rollout step η (the paper's is 0.001)", ylabel="accuracy of readiness")
    right.set(xlabel="the pair's larger ηβ/R, at the paper's step")
    left.legend(frameon=False)
    figure.savefig(DOCS / "figures" / "rollout-step.png", dpi=110)


def main(root: Path) -> None:
    testbeds = [tr.load_results(root / name) for name in ("scr-paper", "pmnist")]
    steps = (tr.load_results(summary.parent) for summary in root.glob("step-*/summary.json"))
    draw_steps({each.settings.lr: each for each in sorted(steps, key=lambda each: each.settings.lr)})
    blocks = {"gain": against_the_gain(testbeds), "outcome": against_the_outcome(testbeds)}
    page = DOCS / "results.md"
    text = re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{blocks[found[1]]}\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
