"""`plasticity`: does a model still learn a new task as well as a reference does?

Copies of both train on the same batches, and are then scored on examples that were held out, or on random targets.
"""

import copy
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from ..arguments import Progress, non_negative, shown, whole_number
from ..generators import seeded
from ..problem.data import Batch, MissingLabels, cached, unlabelled
from ..problem.inspection import open_problem
from ..problem.losses import Elementwise, LossLike, NamedLoss, Objective, one_for_each_row
from ..problem.problem import FAILURES, TRIAL_EXAMPLES, Problem
from ..problem.tensors import all_finite, concatenated, has_rows, identical, map_tensors, tensors
from ..routes import Route
from ..seeds import Purpose, Rows, derived_seed, generator
from ..torch_compat import interruptible
from ..training.loop import Start, require_draws_fit, shuffled_batches, train, using
from ..training.optimizers import OptimizerLike, UpdateRule
from ..training.stacks import stack_size
from .references import Reference, References
from .verdict import (
    DIVERGED,
    Outcome,
    Plasticity,
    Score,
    amount_learned,
    mean_accuracy,
    mean_loss,
    paired_gap,
    score,
    verdict,
)

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 2000
RANDOM_TARGETS = 128
"""Few enough for a small network to memorise a good part of them in some hundred steps."""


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
        model: Any torch module. It is left as it was. Its copies train in train mode and are scored in eval mode.
        data: The new task: a pair (inputs, labels), a dict, a Dataset, a DataLoader, or inputs alone.
        loss: "mse", "logistic", "cross_entropy", "model" for the model's own, or a function of outputs and labels.
        optimizer: "adam", "adamw", "sgd", "rmsprop", a class, a function from parameters to an optimiser, or a live
            one. The model's copies start with a live one's state, and the reference's with none. Both get its settings
            and hooks.
        lr: The step size. By default the optimiser's own, which is 0.001 for Adam.
        batch_size: The mini-batch of each step. None is all the training examples.
        steps: How many steps each copy takes.
        reference: A model, such as the pretrained base, or a function that builds one. By default it is the model
            with its trainable weights initialised afresh.
        eval_data: The examples to score on. By default a fifth of `data`, at most 2,000, is held out for that.
        repeats: How many times both train, each time on other batches and from another fresh initialisation.
        seed: Of the split, the batches, the initialisations, and any randomness in the model and the data.
        random_targets: Whether to fit random targets in place of the loss. By default that is done if there is no
            loss, if it needs labels that the data lacks, or if it can be negative.
        progress: Called with a stage, the work done and the work in all. By default a terminal or a notebook shows a
            line once the work has taken two seconds.
    """
    budget = Budget(optimizer, lr, batch_size, steps, repeats, seed)
    with shown(progress) as report:
        (found,) = plasticity_of_each([(model, report)], data, loss, eval_data, budget, reference, random_targets)
    return found


@dataclass(frozen=True)
class Budget:
    """How every copy trains."""

    optimizer: OptimizerLike | None
    lr: float | None
    batch_size: int | None
    steps: int
    repeats: int
    seed: int

    def __post_init__(self) -> None:
        if self.lr is not None:
            non_negative("lr", self.lr)
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size)
        whole_number("steps", self.steps)
        whole_number("repeats", self.repeats, most=1000)


def plasticity_of_each(
    models: Iterable[tuple[nn.Module, Progress]],
    data: Any,
    loss: LossLike | None,
    eval_data: Any,
    budget: Budget,
    reference: Reference,
    random_targets: bool | None = None,
) -> Iterator[Plasticity]:
    """For checkpoints of one architecture. The reference trains once, and the first settles what all are scored on."""
    references, unchanged = None, [(Start(), repeat) for repeat in range(budget.repeats)]
    for model, progress in models:
        with open_experiment(model, data, loss, eval_data, budget, random_targets) as experiment:
            if references is None:
                references, because = experiment.references(reference), experiment.random_because
                ours, theirs = experiment.paired_outcomes(unchanged, budget.repeats, references, progress)
            else:
                ours = experiment.outcomes(unchanged, budget.repeats, progress)
            experiment.random_because, random_targets = because, bool(because)
            found = experiment.compare(ours, theirs, references)
        yield found


@contextmanager
def open_experiment(
    model: nn.Module, data: Any, loss: LossLike | None, eval_data: Any, budget: Budget, random_targets: bool | None
) -> Iterator["Experiment"]:
    """Settle whether the copies learn the loss or random targets. The data may be another experiment's problems."""
    inputs = data[0] if isinstance(data, tuple | list) and len(data) == 1 else data
    data = unlabelled(inputs) if isinstance(inputs, Tensor | np.ndarray) else data
    if loss is None and random_targets is False:
        raise ValueError("without random targets, a loss is needed")
    because = "the call asked for it" if random_targets else "no loss was given" if loss is None else None
    opened = partial(open_problem, model, data, train=True, seed=budget.seed)
    with ExitStack() as stack:
        try:
            task = stack.enter_context(opened(AllOutputs() if loss is None else loss))
        except MissingLabels:
            if random_targets is False:
                raise
            task, because = stack.enter_context(opened(AllOutputs())), "the data has no labels"
        if task.signed and random_targets is None and not because:
            because = "the loss can be negative"
        if task.size <= 2 * budget.repeats * budget.steps * (budget.batch_size or task.size) and _is_fixed(task):
            task.examples = cached(task.examples)
        yield Experiment(model, loss, task, None if because else eval_data, budget, because)


class Experiment:
    """Trains copies from any starts. Those of one repeat see the same batches, and all are scored alike."""

    def __init__(
        self,
        model: nn.Module,
        loss: LossLike | None,
        task: Problem,
        eval_data: Any,
        budget: Budget,
        because: str | None,
    ) -> None:
        self._model, self._loss, self.task, self.budget = model, loss, task, budget
        self.random_because = because
        """Why the copies fit random targets, if they do."""
        self.rule, self.route = UpdateRule(task.model, budget.optimizer, budget.lr), Route("loop")
        self.keep: Problem | None = None
        """Other data, on which each copy is scored too."""
        self._evaluation = None if eval_data is None else on_other_data(task, eval_data, "eval_data")
        self._targets = RandomTargets(task, budget.batch_size or task.size, budget.seed) if because else None
        random = generator(budget.seed, Purpose.HELD_OUT)
        if self._targets:
            self._rows = self._held_out = self._targets.chosen
        elif self._evaluation:
            self._rows, self._held_out = np.arange(task.size), random.permutation(self._evaluation.size)
        elif task.size < 2:
            raise ValueError("the data has one example, so none can be held out: pass eval_data")
        else:
            count = min(math.ceil(HELD_OUT_SHARE * task.size), MOST_HELD_OUT)
            self._held_out, self._rows = np.split(random.permutation(task.size), [count])
        self._batch_size = min(budget.batch_size or task.size, len(self._rows))
        require_draws_fit(budget.repeats * budget.steps * self._batch_size, "repeats")

    def references(self, given: Reference) -> References:
        return References(self._model, self.task.model, self.rule.trained, given, self.budget.seed)

    def paired_outcomes(
        self, starts: Iterable[tuple[Start, int]], count: int, references: References, progress: Progress
    ) -> tuple[list[Outcome], list[Outcome]]:
        """The `outcomes` of these starts, and the references'. An optimiser's state belongs to the model's weights."""
        repeats = range(self.budget.repeats)
        total = count + len(repeats)
        if references.shares_modules:
            theirs = ((Start(references.tensors(repeat), keeps_state=False), repeat) for repeat in repeats)
            starts = chain(starts, theirs)
        found = self.outcomes(starts, total, progress)
        while len(found) < total:
            # Each module of another kind needs an experiment of its own, on the same examples.
            left = repeats[len(found) - count :]
            module = references.module(left[0])
            loss, optimizer = references.carried_over(module, self._loss, self.budget.optimizer)
            budget, random = replace(self.budget, optimizer=optimizer), bool(self.random_because)
            starts = [(Start(keeps_state=False), repeat) for repeat in (left[:1] if references.is_drawn else left)]
            try:
                with open_experiment(module, self.task, loss, self._evaluation, budget, random) as own:
                    found += own.outcomes(starts, total, progress, len(found))
            except ValueError as error:
                raise ValueError(f"in the reference, {error}") from error
        return found[:count], found[count:]

    def outcomes(
        self, starts: Iterable[tuple[Start, int]], total: int, progress: Progress, done: int = 0
    ) -> list[Outcome]:
        """For starts with the numbers of their repeats. They are read a stack at a time, since they may be large."""
        found, pending = list[Outcome](), iter(starts)
        while group := list(islice(pending, stack_size(self.task, self._batch_size))):
            found += self._train(group, lambda label, part, _: progress(label, done + len(found) + part, total))
        if any(math.isinf(each.loss) for outcome in found for each in (outcome.final, *outcome.on_kept)):
            for task in filter(None, (self.task, self._evaluation, self.keep)):
                _require_finite_data(task)
        return found

    def _train(self, group: list[tuple[Start, int]], progress: Progress) -> list[Outcome]:
        seed, steps, size = self.budget.seed, self.budget.steps, self._batch_size
        learnt, scored = self.task, self._evaluation or self.task
        rows, held_out = [self._rows] * len(group), [self._held_out] * len(group)
        if self._targets:
            drawn = [self._targets.draw(start, generator(seed, Purpose.TEACHER, repeat)) for start, repeat in group]
            learnt = scored = self._targets.problem(drawn)
            rows = held_out = np.split(np.arange(learnt.size), len(group))
            size = size if self._targets.by_example else 1
        starts, batches, before = [], [], []
        for number, (start, repeat) in enumerate(group):
            starts.append(start._replace(seed=derived_seed(seed, Purpose.ROLLOUTS, repeat)))
            batches.append(shuffled_batches(rows[number], steps, size, generator(seed, Purpose.TRAINING, repeat)))
            with using(self.task.model, start.tensors):
                before.append(
                    (None if repeat else score(scored, held_out[number], seed, may_diverge=False), self._on_kept())
                )

        def scores(number: int, _: Any) -> tuple[Score, tuple[Score, ...]]:
            return score(scored, held_out[number], seed), self._on_kept()

        online, after, self.route = train(
            learnt, starts, np.stack(batches), self.rule, [steps], scores, share_draws=True, progress=progress
        )
        outcomes = []
        for number, (initial, kept) in enumerate(before):
            final, kept_after = after.get((number, steps), (DIVERGED, (DIVERGED,) * len(kept)))
            outcomes.append(Outcome(online[number], final, initial, kept + kept_after))
        return outcomes

    def _on_kept(self) -> tuple[Score, ...]:
        return (
            (score(self.keep, self._sample(np.arange(self.keep.size), MOST_HELD_OUT), self.budget.seed),)
            if self.keep
            else ()
        )

    def training_rows(self, most: int) -> Rows:
        """A random sample of the user's data, with no example that is held out."""
        return self.task.sample(most, self.budget.seed) if self._targets else self._sample(self._rows, most)

    def _sample(self, rows: Rows, most: int) -> Rows:
        return generator(self.budget.seed, Purpose.HELD_OUT, 1).permutation(rows)[:most]

    def compare(self, ours: list[Outcome], theirs: list[Outcome], references: References) -> Plasticity:
        scores, others = [each.final for each in ours], [each.final for each in theirs]
        because, budget, held_out = self.random_because, self.budget, len(self._held_out)
        gap = paired_gap(scores, others, sampled=not because, drawn=references.is_drawn)
        optimizer = self.rule.description + ", with its state" * self.rule.has_state
        examples = f"{len(self._rows):,} examples" + ("" if because else f", {held_out:,} held out")
        note = because and f"{because}, so random targets were fitted and judged on the same examples"
        return Plasticity(
            *verdict(ours, theirs, gap, sampled=not because),
            loss=mean_loss(scores, sampled=not because),
            reference_loss=mean_loss(others, sampled=not because),
            gap=gap,
            accuracy=mean_accuracy(scores, held_out),
            reference_accuracy=mean_accuracy(others, held_out),
            curve=np.array([each.online for each in ours]),
            reference_curve=np.array([each.online for each in theirs]),
            reference=references.description,
            training=f"{optimizer}, {budget.steps:,} steps of {self._batch_size:,}, {budget.repeats} repeats; {examples}",
            random_targets=bool(because),
            reference_learned=amount_learned(theirs, sampled=not because) > 0,
            notes=tuple(filter(None, [note or self.task.objective.note])),
            route=self.route,
        )


def on_other_data(task: Problem, data: Any, name: str) -> Problem:
    """The same model and loss on other data, which an error calls by this `name`."""
    # Its own augmentations must not draw from the user's generators either.
    with seeded(0) as generators:
        other = Problem(task.model, data if isinstance(data, Problem) else task.model.follow(data), task.objective)
        other.traits, other.arguments.offers_labels = task.traits, task.arguments.offers_labels
        generators.intercepted = 0
        batch = other.take(other.trial_rows)
    if generators.intercepted:
        task.model.keep_intercepting()
    try:
        with torch.no_grad(), using(task.model, {}, train=False):
            other.loss(batch)
    except FAILURES as error:
        raise ValueError(f"the model or the loss failed on {name}: {error}") from error
    return other


def _require_finite_data(task: Problem) -> None:
    """Before a copy is said to have diverged."""
    task.model.require_finite()
    if not all(all_finite(task.take(rows).inputs) for rows in task.chunks(256)):
        raise ValueError("the inputs hold NaN or infinity")


def _is_fixed(task: Problem) -> bool:
    """Whether the examples are the same each time that they are read, as they are not under augmentation."""
    draws, first = task.model.generators.draws, task.examples.take(task.trial_rows)
    return identical(first, task.examples.take(task.trial_rows)) and task.model.generators.draws == draws


class RandomTargets:
    """Lyle et al.'s test, for data without labels and for a loss without a zero: fitting a + sin φ on a few inputs.

    a is the network's mean output. Their φ is 10⁵ times a random network's output, which is as good as uniform and
    independent between inputs, so here it is drawn directly. Nothing carries over to other inputs, so a copy is scored
    on those that it trained on.
    """

    def __init__(self, task: Problem, batch_size: int, seed: int) -> None:
        self._task, self._seed = task, seed
        with torch.no_grad():
            outputs = task.outputs(task.take(task.trial_rows).inputs)
        if not (heads := task.read_outputs(outputs)):
            raise ValueError("random targets need the model's outputs, but it gives only its loss")
        self.by_example = task.examples.stacked and has_rows(heads, TRIAL_EXAMPLES)
        """Whether the outputs can be cut into examples. If not, as with graphs, each row of a problem is a whole batch."""
        self._plain = self.by_example and isinstance(outputs, Tensor)
        count = max(RANDOM_TARGETS, 0 if self.by_example else batch_size)
        self.chosen = np.random.default_rng(seed).permutation(task.size)[:count]
        # Read once, so that no augmentation changes an input.
        self._inputs = [
            task.take(part).inputs for part in np.array_split(self.chosen, math.ceil(len(self.chosen) / batch_size))
        ]

    @torch.no_grad()
    def draw(self, start: Start, random: np.random.Generator) -> list[Batch]:
        """The inputs, with new targets around the mean outputs of the model at this start."""
        task, inputs = self._task, self._inputs
        with using(task.model, start.tensors, train=False), task.model.seeded(self._seed):
            outputs = [task.read_outputs(task.outputs(map_tensors(_fresh, each))) for each in inputs]
        if not all_finite(outputs):
            raise ValueError("random targets lie around the model's mean outputs, but those hold NaN or infinity")
        if self.by_example:
            inputs, outputs = [concatenated(inputs)], [concatenated(outputs)]
        targets = [[_targets_around(head, random) for head in heads] for heads in outputs]
        return [Batch(own, heads[0] if self._plain else heads) for own, heads in zip(inputs, targets, strict=True)]

    def problem(self, drawn: list[list[Batch]]) -> Problem:
        """The squared error on these draws, which lie one after another."""
        task, batches = copy.copy(self._task), list(chain(*drawn))
        task.objective = Elementwise(NamedLoss.MSE) if self._plain else _SquaredErrors(self._task)
        task.traits, task.signed = (
            replace(task.traits, loss_differentiates=False, loss_reads_weights=False, loss_coupling=None),
            None,
        )
        vars(task).pop("_output", None)
        if self.by_example:
            whole = concatenated(batches)
            task.size = len(drawn) * len(self.chosen)
            task.take = lambda rows: map_tensors(lambda each: _fresh(each[rows]), whole)
        else:
            task.size, task.examples = len(batches), copy.copy(task.examples)
            task.examples.stacked = task.traits.batch_first = False
            task.take = lambda rows: map_tensors(_fresh, batches[rows.item()])
            task.chunk_size = lambda: 1
        task.trial_rows = np.arange(TRIAL_EXAMPLES) % task.size
        return task


def _fresh(tensor: Tensor) -> Tensor:
    """A model may write to its inputs, or differentiate by them."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _targets_around(outputs: Tensor, random: np.random.Generator) -> Tensor:
    mean = outputs.flatten(0, -2).mean(0) if outputs.ndim > 1 else outputs.mean()
    return mean + torch.from_numpy(np.sin(random.uniform(0, 2 * math.pi, outputs.shape))).to(outputs)


class AllOutputs(Objective):
    """Stands in for a loss, so that opening a problem finds every output that depends on the weights."""

    needs_labels = False
    opaque = True

    def reads(self, outputs: Any) -> Any:
        return outputs

    def checked(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        return outputs, labels

    def masses(self, labels: Any) -> Tensor:
        return one_for_each_row(labels)

    def value(self, outputs: Any, labels: Any) -> Tensor:
        found = [each.square().mean() for each in tensors(outputs) if each.ndim and each.is_floating_point()]
        if not found:
            raise ValueError("random targets need the model's outputs, but it gives only a single number")
        return torch.stack(found).mean()


class _SquaredErrors(AllOutputs):
    """The mean, over the outputs that a problem's loss reads, of their mean squared errors."""

    def __init__(self, task: Problem) -> None:
        self.reads, self._heads = task.objective.reads, task.read_outputs  # type: ignore[method-assign]

    def value(self, outputs: Any, labels: Any) -> Tensor:
        pairs = zip(self._heads(outputs), labels, strict=True)
        return torch.stack([(head - target).square().mean() for head, target in pairs]).mean()
