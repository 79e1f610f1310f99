"""`repairs`: which one-off repair gives this checkpoint its plasticity back, and at what cost?"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from torch import nn, optim

from ... import result as display
from ...arguments import Progress, shown
from ...backend.descent.optimizers import OptimizerLike
from ...backend.losses.recognition import LossLike
from ...backend.model.initialisation.fresh import NoInitialiser
from ...intervals import Interval
from ...runtime.thread_state import interruptible
from ...training.copies.runs import Start
from .comparison import mean_loss, paired_gap, share_closed
from .experiment import Budget, Outcome, beside, open_experiment
from .measure import compared, outcomes_beside
from .random_targets import AllOutputs
from .references import Reference, References
from .repaired import NEED_FRESH_WEIGHTS, REPAIRS, Impossible, NotNeeded, Repair, Repairs

if TYPE_CHECKING:
    from pandas import DataFrame

_UNKNOWN = Interval(math.nan, math.nan, math.nan, 0)


@interruptible
def repairs(
    model: nn.Module,
    data: Any,
    loss: LossLike | None = None,
    keep: Any = None,
    *,
    optimizer: OptimizerLike | None = optim.Adam,
    lr: float | None = None,
    batch_size: int | None = 32,
    steps: int = 300,
    reference: Reference = None,
    eval_data: Any = None,
    repeats: int = 4,
    seed: int = 0,
    random_targets: bool | None = None,
    progress: Progress | None = None,
) -> "DataFrame":
    """Make each repair on a copy of the model, and then measure its plasticity, on the same batches for all.

    The table has a row for each repair and one for `none`. Its columns, each with `_low` and `_high`, are `loss`,
    `gap_closed`, and with `keep` also `keep_cost` and `keep_cost_after_training`. The share of the gap closed is NaN
    unless the model's verdict is `lost`.

    Args:
        model: Any torch module. It is left as it was.
        data: The new task.
        loss: Its loss.
        keep: Data on which the model should stay good, under the same loss. At most 2,000 examples of it are used.
        optimizer: As for `plasticity`, like all that follow. Pass the live one to try resetting its state.
        lr: The step size.
        batch_size: The mini-batch of each step.
        steps: How many steps each copy takes.
        reference: What the gap is measured to. A function that builds the same architecture also gives the repairs
            their fresh weights.
        eval_data: The examples to judge on.
        repeats: How many times each repair is made and trained.
        seed: Of all that is random.
        random_targets: Whether to fit random targets in place of the loss.
        progress: Called with a stage, the work done and the work in all.
    """
    budget = Budget(optimizer, lr, batch_size, steps, repeats, seed)
    with shown(progress) as report, open_experiment(model, data, loss, eval_data, budget, random_targets) as experiment:
        if keep is not None:
            if isinstance(experiment.task.objective, AllOutputs):
                raise ValueError("the cost on `keep` is a rise of the loss, so it needs a loss and labelled data")
            experiment.keep = beside(experiment.task, keep, "keep")
        references = References(experiment, model, loss, reference)
        same = references.is_drawn and references.shares_modules
        made, notes, idle = _made(Repairs(experiment))
        try:
            draws = references if same else References(experiment, model, loss, None)
        except NoInitialiser as error:
            draws = None
            for name in NEED_FRESH_WEIGHTS & made.keys():
                del made[name]
                notes[name] = str(error)
        if same:
            del made["fresh"]

        def series(repair: Repair) -> Iterator[Start]:
            fresh = draws.starts() if draws else ((Start(), repeat) for repeat in range(repeats))
            return (repair(dict(start.tensors), repeat) for start, repeat in fresh)

        starts = [[Start()] * repeats, *map(series, made.values())]
        (unrepaired, *others), theirs = outcomes_beside(experiment, starts, len(starts), references, report)
        found = compared(experiment, references, unrepaired, theirs)
    outcomes = dict.fromkeys(["none", *idle], unrepaired) | dict(zip(made, others, strict=True))
    outcomes |= {"fresh": theirs} if same else {}
    notes["none"], rows = f"plasticity {found.verdict}: {found.reason}", {}
    goal = theirs if found.verdict == "lost" and math.isfinite(found.gap.mean) else None
    for name in ["none", *REPAIRS]:
        columns = _columns(outcomes.get(name, unrepaired), unrepaired, goal, sampled=not found.random_targets)
        rows[name] = {
            column + suffix: getattr(interval if name in outcomes else _UNKNOWN, end)
            for column, interval in columns.items()
            for suffix, end in (("", "mean"), ("_low", "low"), ("_high", "high"))
        } | {"note": notes[name]}
    return display.frame(rows, "repair")


def _made(maker: Repairs) -> tuple[dict[str, Repair], dict[str, str], list[str]]:
    """The repairs that can be made, a note on every one, and those that would change nothing."""
    made, notes, idle = {}, {}, []
    for name, make in REPAIRS.items():
        try:
            made[name], notes[name] = make(maker)
        except (NotNeeded, Impossible) as error:
            notes[name] = str(error)
            idle += [name] if isinstance(error, NotNeeded) else []
    return made, notes, idle


def _columns(
    repaired: list[Outcome], unrepaired: list[Outcome], goal: list[Outcome] | None, *, sampled: bool
) -> dict[str, Interval]:
    before, after, ends = ([each.final for each in outcomes or ()] for outcomes in (unrepaired, repaired, goal))
    columns = {
        "loss": mean_loss(after, sampled=sampled),
        "gap_closed": share_closed(before, after, ends, sampled=sampled) if goal else _UNKNOWN,
    }
    ours, theirs = ([each.on_kept for each in outcomes if each.on_kept] for outcomes in (repaired, unrepaired))
    for moment, name in enumerate(("keep_cost", "keep_cost_after_training") if ours else ()):
        columns[name] = paired_gap([each[moment] for each in ours], [each[moment] for each in theirs], sampled=True)
    return columns
