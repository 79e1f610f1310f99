"""Batches that come ready-made can only be measured if their rows are the examples."""

import numpy as np
import torch

from ...random_numbers.batches import Rows
from ..data.stacked import Spooled
from ..task import Task
from .additivity import FAILURES


def require_rows_are_examples(task: Task) -> None:
    """Their order then means nothing. It does if they are time steps, sorted by length, or in pairs."""
    if not (isinstance(task.examples, Spooled) and task.examples.ready_made):
        return
    rows, module = task.examples.first_batch(), task.model.module
    training, draws = module.training, task.model.generators.draws
    module.eval()
    try:
        as_given = _loss(task, rows)
        # What fails as it was given is reported with its own cause, and random outputs cannot be compared.
        if as_given is None or task.model.generators.draws > draws:
            return
        shuffled = [_loss(task, order) for order in (rows[::-1].copy(), np.random.default_rng(0).permutation(rows))]
    finally:
        module.train(training)
    if any(each is None or abs(each - as_given) > task.tolerance / 10 * max(abs(as_given), 0.1) for each in shuffled):
        raise ValueError(
            "the loader gives ready-made batches whose rows are not separate examples, since their order matters: "
            "pass a DataLoader of the examples, with a collate_fn that makes the batch"
        )


@torch.no_grad()
def _loss(task: Task, rows: Rows) -> float | None:
    try:
        return task.loss(task.take(rows))[0].item()
    except FAILURES:
        return None
