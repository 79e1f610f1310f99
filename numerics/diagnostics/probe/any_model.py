"""The probe of any torch model."""

import math

import numpy as np
import torch

from ...arguments import Progress, silent
from ...backend.descent.optimizers import UpdateRule
from ...backend.per_example.gram import Unmeasurable
from ...backend.task import Task
from ...random_numbers.batches import Rows
from ...training.copies.loop import train_copies
from ...training.copies.runs import Run, Start
from ..diagnosis import Diagnostic
from ..passes import Passes
from ..plasticity.scores import score
from .design import SHARE, ProbePlan, probe_plan, probe_value


def probe(passes: Passes) -> Diagnostic:
    """In train mode, whatever mode the other diagnostics are measured in."""
    given, options = passes.task, passes.options
    if options.batch_size is None or (plan := probe_plan(given.size, options.batch_size)) is None:
        raise Unmeasurable(f"the probe needs a batch_size, and {SHARE} times as many examples")
    optimizer = torch.optim.Adam if options.optimizer is None else options.optimizer
    order = np.random.default_rng(options.seed).permutation(given.size)
    with given.reopen(data=given, train=True) as task:
        rule = UpdateRule(task.model, optimizer, options.lr)
        value = probe_task(task, rule, plan, order, options.seed, passes.progress)
    convention = (
        f"minus the online loss of one pass with {rule.description} in batches of {options.batch_size}, predicted"
    )
    notes = ("learning diverges",) if value == -math.inf else ()
    return Diagnostic(value, convention, plan.batches.size, "estimate", notes=notes)


def probe_task(
    task: Task, rule: UpdateRule, plan: ProbePlan, order: Rows, seed: int, progress: Progress = silent
) -> float:
    """For a task whose examples would be learnt in this order."""
    batches = order[plan.batches]

    def final_loss(_: Run) -> float:
        return score(task, batches.ravel(), seed).loss

    paced = rule.paced(plan.pace.tolist(), plan.momentum)
    [(online, final)] = train_copies(task, paced, [Run(Start(), batches, seed)], final_loss, progress)
    return float(probe_value(online.mean(), math.inf if final is None else final))
