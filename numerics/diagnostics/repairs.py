"""`repairs`: which one-off repair gives this checkpoint its plasticity back, and at what cost?"""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn, optim

from ..arguments import Progress, shown
from ..intervals import Interval
from ..problem.initialisation import NoInitialiser
from ..problem.losses import LossLike
from ..problem.problem import Problem
from ..problem.tensors import Weights
from ..quantities import Floats, dormant_units
from ..result import frame
from ..seeds import Purpose, Rows, generator
from ..torch_compat import interruptible
from ..training.loop import Start, using
from ..training.optimizers import OptimizerLike
from ..units.operations import by_unit
from ..units.resetting import reset_units
from ..units.trace import Graph, head_weights, hidden_layers, trace
from ..units.wiring import find_wiring
from .plasticity import AllOutputs, Budget, Experiment, on_other_data, open_experiment
from .references import Reference
from .verdict import Outcome, mean_loss, paired_gap, share_closed

if TYPE_CHECKING:
    from pandas import DataFrame

SHRINK, PERTURB = 0.4, 0.1
ACTIVITY_EXAMPLES = 512
_NEED_FRESH_WEIGHTS = "shrink_perturb", "restore_norms", "reset_head", "fresh"
_UNKNOWN = Interval(math.nan, math.nan, math.nan, 0)


class Repair(NamedTuple):
    note: str
    start: Callable[[Weights, int], Start] | None = None
    """The repaired checkpoint, from a fresh draw of the weights and the number of the repeat. None if there is none."""
    needed: bool = True
    """If not, the repair would change nothing."""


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
        eval_data: The examples to score on.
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
            experiment.keep = on_other_data(experiment.task, keep, "keep")
        references, tried = experiment.references(reference), _repairs(experiment)
        is_fresh = references.is_drawn and references.shares_modules
        try:
            draw = (references if is_fresh else experiment.references(None)).tensors
        except NoInitialiser as error:
            tried |= {name: Repair(str(error)) for name in _NEED_FRESH_WEIGHTS if tried[name].start}
        made = {name: each.start for name, each in tried.items() if each.start and not (is_fresh and name == "fresh")}
        starts = (
            (start(draw(repeat) if name in _NEED_FRESH_WEIGHTS else {}, repeat), repeat)
            for name, start in made.items()
            for repeat in range(repeats)
        )
        ours, theirs = experiment.paired_outcomes(starts, len(made) * repeats, references, report)
        outcomes = {name: ours[place * repeats :][:repeats] for place, name in enumerate(made)}
        found = experiment.compare(unrepaired := outcomes["none"], theirs, references)
    outcomes |= {name: unrepaired for name, each in tried.items() if not each.needed}
    outcomes |= {"fresh": theirs} if is_fresh else {}
    tried["none"], rows = Repair(f"plasticity {found.verdict}: {found.reason}"), {}
    goal = theirs if found.verdict == "lost" and math.isfinite(found.gap.mean) else []
    for name, repair in tried.items():
        columns = _columns(outcomes.get(name, unrepaired), unrepaired, goal, sampled=not found.random_targets)
        rows[name] = {
            column + suffix: getattr(interval if name in outcomes else _UNKNOWN, end)
            for column, interval in columns.items()
            for suffix, end in (("", "mean"), ("_low", "low"), ("_high", "high"))
        } | {"note": repair.note}
    return frame(rows, "repair")


def _columns(
    repaired: list[Outcome], unrepaired: list[Outcome], goal: list[Outcome], *, sampled: bool
) -> dict[str, Interval]:
    before, after, ends = ([each.final for each in outcomes] for outcomes in (unrepaired, repaired, goal))
    columns = {
        "loss": mean_loss(after, sampled=sampled),
        "gap_closed": share_closed(before, after, ends, sampled=sampled) if goal else _UNKNOWN,
    }
    for moment, name in enumerate(("keep_cost", "keep_cost_after_training") if repaired[0].on_kept else ()):
        ours, theirs = ([each.on_kept[moment] for each in outcomes] for outcomes in (repaired, unrepaired))
        columns[name] = paired_gap(ours, theirs, sampled=True)
    return columns


def _repairs(experiment: Experiment) -> dict[str, Repair]:
    """The rows of the table. A repair that has a remedy is that remedy, applied once."""
    task, model = experiment.task, experiment.task.model
    weights = {name: model.weights[name].detach() for name in experiment.rule.trained}
    graph = _traced(task, task.trial_rows)
    head = [name for name in head_weights(graph) if name in weights]
    wiring, sizes = find_wiring(graph, model.as_written, weights), _unit_sizes(experiment)
    dormant = {name: np.flatnonzero(dormant_units(each)) for name, each in sizes.items()}
    chosen = {name: units for name, units in dormant.items() if len(units) and name in wiring.layers}
    count = sum(map(len, chosen.values()))
    skipped = [f"{name} is left alone: {why}" for name, why in wiring.left_alone.items() if len(dormant.get(name, ()))]

    def reset_dormant(fresh: Weights, repeat: int) -> Start:
        tensors = {name: each.detach().clone() for name, each in (model.parameters | model.buffers()).items()}
        masks = {}
        for name, places in reset_units(
            wiring, tensors, chosen, generator(experiment.budget.seed, Purpose.REMEDY, repeat)
        ).items():
            masks[name] = torch.zeros_like(tensors[name], dtype=torch.bool)
            for place in places:
                masks[name][place] = True
        return Start(tensors, cleared={name: mask for name, mask in masks.items() if name in weights})

    masks = {name: torch.ones_like(weights[name], dtype=torch.bool) for name in head}
    return {
        "none": Repair("", lambda *_: Start()),
        "reset_dormant": Repair("; ".join([f"{count:,} units", *skipped]), reset_dormant)
        if count
        else Repair("; ".join(skipped) or "no unit is dormant", needed=bool(skipped)),
        "shrink_perturb": Repair(
            f"{SHRINK} × the weights + {PERTURB} × fresh ones",
            lambda fresh, _: Start({name: SHRINK * each + PERTURB * fresh[name] for name, each in weights.items()}),
        ),
        "restore_norms": Repair(
            "", lambda fresh, _: Start({name: _rescaled(each, fresh[name]) for name, each in weights.items()})
        ),
        "reset_head": Repair(
            ", ".join(head), lambda fresh, _: Start({name: fresh[name] for name in head}, cleared=masks)
        )
        if head
        else Repair("the model has no head of its own that trains"),
        "reset_optimizer": Repair("", lambda *_: Start(keeps_state=False))
        if experiment.rule.has_state
        else Repair("the optimiser has no state", needed=False),
        "fresh": Repair("", lambda fresh, _: Start(fresh, keeps_state=False)),
    }


def _rescaled(weight: Tensor, fresh: Tensor) -> Tensor:
    return weight * (fresh.norm() / weight.norm()) if fresh.any() and weight.any() else weight


def _traced(task: Problem, rows: Rows) -> Graph:
    inputs = task.take(rows).inputs
    with using(task.model, {}, train=False):
        return trace(task.model.as_written, lambda: task.read_outputs(task.outputs(inputs)))


def _unit_sizes(experiment: Experiment) -> dict[str, Floats]:
    """For each hidden unit, Σ|h| over some of the new task's training examples."""
    task, totals = experiment.task, defaultdict[str, Any](float)
    most = max(2, int(task.chunk_bytes() // task.traits.example_bytes))
    for rows in task.chunks(most, experiment.training_rows(ACTIVITY_EXAMPLES)):
        for name, layer in hidden_layers(_traced(task, rows)).items():
            for unit in layer.calls:
                values = by_unit(unit.value.detach(), unit.unit_axes).abs()
                totals[name] += values.reshape(-1, values.shape[-1]).sum(0).cpu().double().numpy()
    return totals
