"""`plasticity`: does a model still learn a new task as well as a reference does?"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from torch import nn, optim

from ...arguments import Progress, shown
from ...backend.descent.optimizers import OptimizerLike
from ...backend.losses.recognition import LossLike
from ...runtime.thread_state import interruptible
from ...training.copies.runs import Start
from .comparison import amount_learned, judged, mean_accuracy, mean_loss, paired_gap
from .experiment import Budget, Outcome, PairedTraining, open_experiment
from .references import Reference, References
from .result import Plasticity


@interruptible
def plasticity(
    model: nn.Module,
    data: Any,
    loss: LossLike | None = None,
    optimizer: OptimizerLike | None = optim.Adam,
    lr: float | None = None,
    batch_size: int | None = 32,
    steps: int = 300,
    reference: Reference = None,
    eval_data: Any = None,
    repeats: int = 4,
    seed: int = 0,
    *,
    random_targets: bool | None = None,
    progress: Progress | None = None,
) -> Plasticity:
    """Train copies of the model and of a reference on the same batches, and compare their losses on other examples.

    Args:
        model: Any torch module. It is left as it was. Its copies train in train mode and are judged in eval mode.
        data: The new task: a pair (inputs, labels), a dict, a Dataset, a DataLoader, or inputs alone.
        loss: "mse", "logistic", "cross_entropy", "model" for the model's own, or a function of outputs and labels.
        optimizer: A class, a function from parameters to an optimiser, or a live one. The model's copies start with a
            live one's state, and the reference's with none. Both get its settings and hooks.
        lr: The step size. By default the optimiser's own, which is 0.001 for Adam.
        batch_size: The mini-batch of each step. None is all the training examples.
        steps: How many steps each copy takes.
        reference: A model, such as the pretrained base, or a function that builds one. By default it is the model
            with its trainable weights initialised afresh.
        eval_data: The examples to judge on. By default a fifth of `data`, at most 2,000, is held out for that.
        repeats: How many times both train, each time on other batches and from another fresh initialisation.
        seed: Of the split, the batches, the initialisations, and any randomness in the model and the data.
        random_targets: Whether to fit random targets in place of the loss. By default that is done if there is no
            loss, if it needs labels that the data lacks, or if it can be negative.
        progress: Called with a stage, the work done and the work in all. By default a terminal or a notebook shows a
            line once the work has taken two seconds.
    """
    budget = Budget(optimizer, lr, batch_size, steps, repeats, seed)
    with shown(progress) as report, open_experiment(model, data, loss, eval_data, budget, random_targets) as experiment:
        references = References(experiment, model, loss, reference)
        (ours,), theirs = outcomes_beside(experiment, [[Start()] * repeats], 1, references, report)
        return compared(experiment, references, ours, theirs)


def plasticity_of_each(
    models: Iterable[tuple[nn.Module, Progress]],
    data: Any,
    loss: LossLike,
    eval_data: Any,
    budget: Budget,
    reference: Reference,
) -> Iterator[Plasticity]:
    """For checkpoints of one architecture. The reference trains once, and the first settles what all are judged on."""
    references, random_targets = None, None
    for model, progress in models:
        with open_experiment(model, data, loss, eval_data, budget, random_targets) as experiment:
            if references is None:
                references, because = References(experiment, model, loss, reference), experiment.random_because
                (ours,), theirs = outcomes_beside(experiment, [[Start()] * budget.repeats], 1, references, progress)
            else:
                ours = experiment.outcomes(
                    [(Start(), each) for each in range(budget.repeats)], budget.repeats, progress
                )
            experiment.random_because, random_targets = because, bool(because)
            found = compared(experiment, references, ours, theirs)
        yield found


def outcomes_beside(
    experiment: PairedTraining,
    starts: Iterable[Iterable[Start]],
    count: int,
    references: References,
    progress: Progress,
) -> tuple[list[list[Outcome]], list[Outcome]]:
    """Of `count` series of starts, each with one for every repeat, and of the references."""
    repeats = experiment.budget.repeats
    ours, total = count * repeats, (count + 1) * repeats
    numbered = ((start, repeat) for series in starts for repeat, start in enumerate(series))
    if references.shares_modules:
        found = experiment.outcomes(chain(numbered, references.starts()), total, progress)
    else:
        found = experiment.outcomes(numbered, total, progress)
        found += references.train_apart(lambda label, done, _: progress(label, ours + done, total))
    return [found[first : first + repeats] for first in range(0, ours, repeats)], found[ours:]


def compared(
    experiment: PairedTraining, references: References, ours: list[Outcome], theirs: list[Outcome]
) -> Plasticity:
    scores, others = [each.final for each in ours], [each.final for each in theirs]
    because, budget = experiment.random_because, experiment.budget
    gap = paired_gap(scores, others, sampled=not because, drawn=references.is_drawn)
    state = ", with its state" if experiment.rule.has_state else ""
    examples = f"{experiment.examples:,} examples" + ("" if because else f", {experiment.held_out:,} held out")
    note = f"{because}, so random targets were fitted and judged on the same examples" if because else None
    return Plasticity(
        *judged(ours, theirs, gap, sampled=not because),
        loss=mean_loss(scores, sampled=not because),
        reference_loss=mean_loss(others, sampled=not because),
        gap=gap,
        accuracy=mean_accuracy(scores, experiment.held_out),
        reference_accuracy=mean_accuracy(others, experiment.held_out),
        curve=np.array([each.online for each in ours]),
        reference_curve=np.array([each.online for each in theirs]),
        reference=references.description,
        training=(
            f"{experiment.rule.description}{state}, {budget.steps:,} steps of {experiment.batch_size:,}, "
            f"{budget.repeats} repeats; {examples}"
        ),
        random_targets=bool(because),
        reference_learned=amount_learned(theirs, sampled=not because) > 0,
        notes=tuple(filter(None, [note or experiment.task.objective.note])),
    )
