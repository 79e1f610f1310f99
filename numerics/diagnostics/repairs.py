"""`repairs`: which one-off repair gives this checkpoint its plasticity back, and at what cost?"""

import math
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import nn, optim

from ..arguments import Progress, shown
from ..problem.initialisation import NoInitialiser
from ..problem.losses import LossLike
from ..problem.tensors import map_tensors
from ..quantities import DORMANT_THRESHOLD, Floats
from ..remedies.remedy import Learner, Remedy, RemedyState
from ..remedies.snapshot import Snapshot
from ..remedies.unit_rules import ReDo
from ..remedies.weight_rules import ResetHead, ShrinkPerturb
from ..result import frame
from ..seeds import Purpose, generator
from ..torch_compat import interruptible
from ..training.loop import Start, in_eval_mode, using
from ..training.optimizers import OptimizerLike
from ..units.trace import head_weights, trace
from ..units.wiring import find_wiring
from .layers import collectors
from .passes import DiagnoseOptions, Passes, Unmeasurable
from .plasticity import Experiment, Procedure, on_other_data
from .references import Reference, Series
from .scores import paired_gap, share_closed
from .table import Need
from .verdict import NOT_MEASURED

if TYPE_CHECKING:
    from pandas import DataFrame

SHRINK, PERTURB = 0.4, 0.1
ACTIVITY_EXAMPLES = 512
_REDO = ReDo(threshold=DORMANT_THRESHOLD, every=1)

RepairRows = dict[str, dict[str, Any]]


class _RestoreNorms(Remedy):
    """Between tasks, scale each weight to the norm of a fresh one, unless either is zero."""

    def between_tasks(self, learner: Learner, state: RemedyState) -> None:
        fresh = learner.fresh_weights(learner.weights)
        for name, weight in learner.weights.items():
            if fresh[name].any() and weight.any():
                weight *= fresh[name].norm() / weight.norm()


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
    steps: int | None = None,
    reference: Reference = None,
    eval_data: Any = None,
    repeats: int | None = None,
    seed: int = 0,
    random_targets: bool | None = None,
    progress: Progress | None = None,
) -> "DataFrame":
    """Make each repair on a copy of the model, and then measure its plasticity, on the same batches for all.

    The table's row `none` is the model as it is, and `fresh` is a new network. `reset_dormant` applies ReDo once, to
    the units that are dormant on the new task. `shrink_perturb` takes 0.4 times the weights plus 0.1 times fresh ones,
    and `restore_norms` scales each weight to the norm of a fresh one. `reset_head` draws a new last layer, and
    `reset_optimizer` clears a live optimiser's state. A repair that cannot be made has NaN, and its `note` says why.

    Each column comes with `_low` and `_high`. `speed` and `loss` are as for `plasticity`, and `loss_change` is against
    `none`. `gap_closed` is that fall as a share of the gap to the reference, or NaN unless the verdict is `lost`.
    `keep_cost` is the rise of the loss on `keep` that the repair causes at once, and `keep_cost_after_training` the
    same after the new task.

    Args:
        model: Any torch module. It is left as it was.
        data: The new task.
        loss: Its loss.
        keep: Data on which the model should stay good, under the same loss. At most 2,000 examples of it are used.
        optimizer: As for `plasticity`, like all that follow. Pass the one you train with to try resetting its state.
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
    procedure = Procedure(
        data, loss, optimizer, lr, batch_size, steps, reference, eval_data, repeats, seed, random_targets
    )
    with shown(progress) as report, procedure.open(model) as experiment:
        if keep is not None:
            if procedure.loss is None:
                raise ValueError("the cost on `keep` is a rise of the loss, so it needs a loss and labelled data")
            experiment.keep = on_other_data(experiment.problem, keep, "keep")
        return frame(try_repairs(experiment, report), "repair")


def try_repairs(experiment: Experiment, progress: Progress) -> RepairRows:
    """The rows of the table. That of a repair which cannot be made has only its note."""
    found = experiment.plasticity(experiment.unchanged, progress)
    tried = {"none": (f"plasticity {found.verdict}: {found.reason}", experiment.unchanged), **_repairs(experiment)}
    made = {name: series for name, (_, series) in tried.items() if series}
    *outcomes, goal = experiment.outcomes([*made.values(), experiment.references.start], progress)
    before, has_gap, rows = outcomes[0], found.verdict == "lost" and math.isfinite(found.gap.mean), RepairRows()
    for (name, series), after in zip(made.items(), outcomes, strict=True):
        repaired = experiment.plasticity(series, progress)
        columns = {
            "speed": repaired.speed,
            "loss": repaired.loss,
            "loss_change": paired_gap(after.final, before.final),
            "gap_closed": share_closed(before.final, after.final, goal.final) if has_gap else NOT_MEASURED,
        }
        if experiment.keep is not None:
            columns["keep_cost"] = paired_gap(after.kept_before, before.kept_before)
            columns["keep_cost_after_training"] = paired_gap(after.kept_after, before.kept_after)
        rows[name] = {}
        for column, each in columns.items():
            rows[name] |= {column: each.mean, f"{column}_low": each.low, f"{column}_high": each.high}
    return {name: rows.get(name, {}) | {"note": note} for name, (note, _) in tried.items()}


def _repairs(experiment: Experiment) -> dict[str, tuple[str, Series | None]]:
    """For each row after `none`, its note, and the repaired checkpoint if the repair can be made."""
    problem, model, trained = experiment.problem, experiment.problem.model, experiment.rule.trained
    inputs = problem.trial().inputs
    # The wiring knows batch norm's statistics by identity, so the pass must use the model's own buffers.
    with using(model, {}), in_eval_mode(model):
        graph = trace(model.module, lambda: problem.read_outputs(problem.outputs(inputs, keep_state=True)))
        wiring = find_wiring(graph, model.module, trained)
    head, all_sizes = [name for name in head_weights(graph) if name in trained], _unit_sizes(experiment)
    sizes = {name: each for name, each in all_sizes.items() if name in wiring.layers}
    dormant = Counter({name: len(_REDO.dormant(each)) for name, each in all_sizes.items()})
    skipped = [f"{name} is left alone: {why}" for name, why in wiring.left_alone.items() if dormant[name]]
    not_training = [name for name, module in model.module.named_modules() if not module.training]

    def applied(remedy: Remedy, repeat: int) -> Start:
        tensors = model.parameters | map_tensors(lambda each: each.detach().clone(), model.weights | model.buffers())
        random = generator(experiment.seed, Purpose.REMEDY, repeat)
        fresh = draws.start(repeat).tensors if draws else {}
        # What has no fresh value, as a bare parameter has none, is neither shrunk nor scaled.
        names = [name for name in trained if name in fresh or remedy.reads]
        snapshot = Snapshot(tensors, names, random, fresh, head, wiring, sizes, not_training)
        return Start(tensors, cleared=snapshot.apply(remedy))

    def repair(note: str, remedy: Remedy) -> tuple[str, Series | None]:
        return (note, partial(applied, remedy)) if draws or remedy.reads else (failure, None)

    references, draws, failure = experiment.references, None, ""
    try:
        draws = references if references.is_drawn and references.shares_modules else experiment.references_from(None)
    except NoInitialiser as error:
        failure = str(error)
    count, shrunk = sum(dormant[name] for name in sizes), f"{SHRINK} × the weights + {PERTURB} × fresh ones"
    found = {
        "reset_dormant": repair("; ".join([f"{count:,} units", *skipped]), _REDO),
        "shrink_perturb": repair(shrunk, ShrinkPerturb(shrink=SHRINK, perturb=PERTURB, every=0)),
        "restore_norms": repair("each weight scaled to the norm of a fresh one", _RestoreNorms()),
        "reset_head": repair(", ".join(head), ResetHead(to="fresh")),
        "reset_optimizer": ("", lambda _: Start(keeps_state=False)),
        "fresh": (failure, draws.start if draws else None),
    }
    if not count:
        found["reset_dormant"] = ("; ".join(skipped), None) if skipped else ("no unit is dormant", experiment.unchanged)
    if not head:
        found["reset_head"] = "the model has no head of its own that trains", None
    if not experiment.rule.has_state:
        found["reset_optimizer"] = "the optimiser has no state", experiment.unchanged
    return found


def _unit_sizes(experiment: Experiment) -> dict[str, Floats]:
    """Each hidden unit's mean |h| on some training examples. As for ReDo, that is in train mode."""
    passes = Passes(experiment.problem, DiagnoseOptions(), Need.UNITS)
    sample = generator(experiment.seed, Purpose.HELD_OUT, 1).permutation(experiment.rows)[:ACTIVITY_EXAMPLES]
    for rows in experiment.problem.chunks(rows=sample):
        collectors(passes).add_units(passes.traced(rows))
    with suppress(Unmeasurable):
        return {name: layer.activity for name, layer in collectors(passes).layers.items()}
    return {}
