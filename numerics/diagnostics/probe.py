"""The probe: a little training at a larger step, which predicts the online loss of learning the whole task.

Plain training on a tenth of a task mostly shows how badly a checkpoint starts. The probe gets further on the same
examples, with larger batches at a larger step, and then lets the step fall so that where it ends holds little noise.
Its constants were chosen on the two benchmarks, under Adam; under SGD it can rank worse than that plain training.

The engine follows the same plan without torch, so only the functions that need torch import it.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..arguments import Progress, silent
from ..quantities import Floats
from ..seeds import Rows

if TYPE_CHECKING:
    from ..problem.problem import Problem
    from ..training.optimizers import UpdateRule
    from .passes import Diagnostic, Passes

SHARE = 10
"""The probe sees one example in this many."""
_STEPS = 64
"""Batches grow until there are about this many steps."""
_MOST_ENLARGEMENT = 16
_SHORT_MOMENTUM = 0.5


class ProbePlan(NamedTuple):
    batches: Rows
    """Places in the task's order of examples, as (steps, batch size). The trained copy is scored on all of them."""
    enlargement: int
    """How many of the user's mini-batches make one of these."""

    @property
    def pace(self) -> Floats:
        """Each step's size over the user's: level for half of the steps, then falling in a line.

        The level is twice what keeps Adam's noise as it was, and at most what the merged steps add up to.
        """
        level = min(2 * math.sqrt(self.enlargement), self.enlargement)
        return level * np.minimum(1, 2 * (1 - np.arange(len(self.batches)) / len(self.batches)))

    def momentum(self, beta1: float) -> float:
        """Adam's β₁, shortened because each step stands for several."""
        return min(beta1, max(beta1**self.enlargement, _SHORT_MOMENTUM))


def probe_plan(examples: int, batch_size: int) -> ProbePlan | None:
    """None if a tenth of the examples does not fill one mini-batch.

    >>> probe_plan(10_000, 1).batches.shape
    (62, 16)
    """
    if not (whole_batches := examples // SHARE // batch_size):
        return None
    enlargement = min(math.ceil(whole_batches / _STEPS), _MOST_ENLARGEMENT)
    steps = whole_batches // enlargement
    return ProbePlan(np.arange(steps * enlargement * batch_size).reshape(steps, -1), enlargement)


def probe_value(online_loss: ArrayLike, final_loss: ArrayLike) -> Floats:
    """Minus the predicted online loss: the probe's own for its tenth, and where it ended for the rest of the task.

    It is −∞ where learning diverged.
    """
    predicted = (np.asarray(online_loss) + (SHARE - 1) * np.asarray(final_loss)) / SHARE
    return np.where(np.isfinite(predicted), -predicted, -np.inf)


def probe(passes: "Passes") -> "Diagnostic":
    """The probe as a diagnostic. It trains in train mode, whatever mode the others are measured in."""
    from ..training.optimizers import UpdateRule
    from .passes import Diagnostic, Unmeasurable

    given, options = passes.problem, passes.options
    if options.batch_size is None or (plan := probe_plan(given.size, options.batch_size)) is None:
        raise Unmeasurable(f"the probe needs a batch_size, and {SHARE} times as many examples")
    order = np.random.default_rng(options.seed).permutation(given.size)
    with given.reopen(data=given, train=True) as problem:
        rule = UpdateRule(problem.model, options.optimizer or "adam", options.lr)
        value = probe_task(problem, rule, plan, order, options.seed, passes.progress)
    learning = f"one pass with {rule.description} in batches of {options.batch_size}"
    notes = ("learning diverges",) if value == -math.inf else ()
    return Diagnostic(
        value, f"minus the online loss of {learning}, predicted", plan.batches.size, "estimate", notes=notes
    )


def probe_task(
    problem: "Problem", rule: "UpdateRule", plan: ProbePlan, order: Rows, seed: int, progress: Progress = silent
) -> float:
    """The probe of a problem that is open in train mode, and whose examples would be learnt in this order."""
    from ..training.loop import Start, train
    from .scores import score

    batches, pace = order[plan.batches], [*plan.pace.tolist(), 0]

    def schedule(group: dict[str, Any], taken: int) -> None:
        if "betas" in group and not taken:
            group["betas"] = plan.momentum(float(group["betas"][0])), *group["betas"][1:]
        if group.get("lr") is not None:
            group["lr"] = group.setdefault("lr_before_probe", group["lr"]) * pace[taken]

    def final_loss(*_: Any) -> float:
        return score(problem, batches.ravel(), seed).loss

    starts, end = [Start(seed=seed)], len(batches)
    online, finals, _ = train(
        problem, starts, batches[None], rule, [end], final_loss, schedule=schedule, progress=progress
    )
    return float(probe_value(online.mean(), finals.get((0, end), math.inf)))
