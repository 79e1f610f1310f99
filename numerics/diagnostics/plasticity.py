"""`plasticity`: does a model still learn a new task as well as a reference does?

Copies of both train on the same batches, and are then scored on examples that were held out, or on random targets.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, optim

from ..arguments import Progress, non_negative, shown, whole_number
from ..problem.data import Batch, MissingLabels, unlabelled
from ..problem.inspection import open_problem
from ..problem.losses import Custom, Elementwise, LossLike, NamedLoss
from ..problem.problem import FAILURES, TRIAL_EXAMPLES, NotFinite, Problem
from ..problem.tensors import all_finite, concatenated, has_rows, identical, map_tensors, tensors
from ..result import fallback_remarks
from ..routes import Route
from ..seeds import Purpose, Rows, derived_seed, generator
from ..torch_compat import interruptible
from ..training.loop import Start, in_eval_mode, require_draws_fit, shuffled_batches, train, using
from ..training.optimizers import OptimizerLike, UpdateRule
from ..training.stacks import stack_size
from .references import Reference, References
from .verdict import (
    BLOCKS,
    DIVERGED,
    UNSCORED,
    Outcome,
    Plasticity,
    Score,
    amount_learned,
    joined,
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
    references = None
    for model, progress in models:
        with open_experiment(model, data, loss, eval_data, budget, random_targets) as experiment:
            if references is None:
                references, because = experiment.references(reference), experiment.random_because
                ours, theirs = experiment.outcomes([checkpoint], progress, references)
            else:
                (ours,) = experiment.outcomes([checkpoint], progress)
            experiment.random_because, random_targets = because, bool(because)
            found = experiment.compare(ours, theirs, references)
        yield found


def checkpoint(repeat: int) -> Start:
    """The model as it is, in every repeat."""
    return Start()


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
            problem = stack.enter_context(opened(all_outputs if loss is None else loss))
        except MissingLabels:
            if random_targets is False:
                raise
            problem, loss, because = stack.enter_context(opened(all_outputs)), None, "the data has no labels"
        if problem.signed and random_targets is None and not because:
            because = "the loss can be negative"
        if problem.size <= 2 * budget.repeats * budget.steps * (budget.batch_size or problem.size):
            _cache_unless_augmented(problem)
        yield Experiment(model, loss, problem, None if because else eval_data, budget, because)


class Experiment:
    """Trains copies from any starts. Those of one repeat see the same batches, and all are scored alike."""

    def __init__(
        self,
        model: nn.Module,
        loss: LossLike | None,
        problem: Problem,
        eval_data: Any,
        budget: Budget,
        because: str | None,
    ) -> None:
        self._model, self.loss, self.problem, self.budget = model, loss, problem, budget
        self.random_because = because
        """Why the copies fit random targets, if they do."""
        self.rule, self._routes = UpdateRule(problem.model, budget.optimizer, budget.lr), list[Route]()
        self.keep: Problem | None = None
        """Other data, on which each copy is scored too."""
        self._evaluation = None if eval_data is None else on_other_data(problem, eval_data, "eval_data")
        self._targets = RandomTargets(problem, budget.batch_size or problem.size, budget.seed) if because else None
        random = generator(budget.seed, Purpose.HELD_OUT)
        if self._targets:
            self._rows = self._held_out = self._targets.chosen
        elif self._evaluation:
            self._rows, self._held_out = np.arange(problem.size), random.permutation(self._evaluation.size)
        elif problem.size < 2:
            raise ValueError("the data has one example, so none can be held out: pass eval_data")
        else:
            count = min(math.ceil(HELD_OUT_SHARE * problem.size), MOST_HELD_OUT)
            self._held_out, self._rows = np.split(random.permutation(problem.size), [count])
        self._batch_size = min(budget.batch_size or problem.size, len(self._rows))
        require_draws_fit(budget.repeats * budget.steps * self._batch_size, "repeats")

    def references(self, given: Reference) -> References:
        return References(self._model, self.problem.model, self.rule.trained, given, self.budget.seed)

    def outcomes(
        self, series: list[Callable[[int], Start]], progress: Progress, references: References | None = None
    ) -> list[Outcome]:
        """Of each series, which gives a start for each repeat, and then of the references."""
        repeats, found = self.budget.repeats, list[Outcome]()
        total = (len(series) + bool(references)) * repeats

        def report(label: str, copies: float, _: float) -> None:
            progress(label, len(found) + copies, total)

        if references and references.shares_modules:
            series = [*series, references.start]
        found.extend(self._trained(((start(repeat), repeat) for start in series for repeat in range(repeats)), report))
        while references and (left := range(len(found) + repeats - total, repeats)):
            # Each module of another kind needs an experiment of its own, on the same examples.
            module = references.module(left[0])
            loss, optimizer = references.carried_over(module, self.loss, self.budget.optimizer)
            budget, random = replace(self.budget, optimizer=optimizer), bool(self.random_because)
            starts = [(Start(keeps_state=False), repeat) for repeat in (left[:1] if references.is_drawn else left)]
            try:
                with open_experiment(module, self.problem, loss, self._evaluation, budget, random) as own:
                    found.extend(own._trained(starts, report))
            except ValueError as error:
                raise ValueError(f"in the reference, {error}") from error
        return [joined(found[first : first + repeats]) for first in range(0, total, repeats)]

    def _trained(self, starts: Iterable[tuple[Start, int]], progress: Progress) -> Iterator[Outcome]:
        """For starts with the numbers of their repeats. They are read a stack at a time, since they may be large."""
        pending, worst = iter(starts), 0.0
        while group := list(islice(pending, stack_size(self.problem, self._batch_size))):
            for outcome in self._trained_together(group, progress):
                worst = max(worst, outcome.final.loss, outcome.kept_before.loss)
                yield outcome
        for problem in filter(None, (self.problem, self._evaluation, self.keep)):
            # A copy is said to have diverged only if the checkpoint and the data are finite.
            with suppress(NotFinite):
                problem.require_finite("the loss", worst)

    def _trained_together(self, group: list[tuple[Start, int]], progress: Progress) -> Iterator[Outcome]:
        seed, steps, targets = self.budget.seed, self.budget.steps, self._targets
        problem, size = targets or self.problem, 1 if targets and not targets.by_example else self._batch_size
        rows, held_out = [self._rows] * len(group), [self._held_out] * len(group)
        if targets:
            rows = held_out = targets.draw(group)
        # Random targets are scored on the very examples that they were drawn for, which stand for no others.
        scored = partial(score, self._evaluation or problem, seed=seed, blocks=1 if targets else BLOCKS)
        starts, batches, before = [], [], []
        for copy, (start, repeat) in enumerate(group):
            starts.append(start._replace(seed=derived_seed(seed, Purpose.ROLLOUTS, repeat)))
            batches.append(shuffled_batches(rows[copy], steps, size, generator(seed, Purpose.TRAINING, repeat)))
            with using(problem.model, start.tensors):
                before.append((UNSCORED if repeat else scored(held_out[copy], may_diverge=False), self._on_kept()))

        def scores(copy: int, _: Any) -> tuple[Score, Score]:
            return scored(held_out[copy]), self._on_kept()

        online, after, route = train(problem, starts, np.stack(batches), self.rule, [steps], scores, progress=progress)
        self._routes.append(route)
        for copy, losses in enumerate(online):
            yield Outcome(losses, *before[copy], *after.get((copy, steps), (DIVERGED, DIVERGED)))

    def _on_kept(self) -> Score:
        if self.keep is None:
            return UNSCORED
        return score(self.keep, self._sample(np.arange(self.keep.size), MOST_HELD_OUT), self.budget.seed)

    def training_rows(self, most: int) -> Rows:
        """A random sample of the user's data, with no example that is held out."""
        return self.problem.sample(most, self.budget.seed) if self._targets else self._sample(self._rows, most)

    def _sample(self, rows: Rows, most: int) -> Rows:
        return generator(self.budget.seed, Purpose.HELD_OUT, 1).permutation(rows)[:most]

    def compare(self, ours: Outcome, theirs: Outcome, references: References) -> Plasticity:
        because, budget, held_out = self.random_because, self.budget, len(self._held_out)
        gap = paired_gap(ours.final, theirs.final, drawn=references.is_drawn)
        optimizer = self.rule.description + ", with its state" * self.rule.has_state
        examples = f"{len(self._rows):,} examples" + ("" if because else f", {held_out:,} held out")
        note = because and f"{because}, so random targets were fitted and judged on the same examples"
        is_split = self._batch_size > self.problem.chunk_size()
        remarks = self.problem.notes() if is_split else [self.problem.objective.note]
        length = f"{budget.steps:,} steps of {self._batch_size:,}, {budget.repeats} repeats"
        return Plasticity(
            *verdict(ours, theirs, gap, bool(because)),
            loss=mean_loss(ours.final),
            reference_loss=mean_loss(theirs.final),
            gap=gap,
            accuracy=mean_accuracy(ours.final, held_out),
            reference_accuracy=mean_accuracy(theirs.final, held_out),
            curve=ours.online,
            reference_curve=theirs.online,
            reference=references.description,
            training=f"{optimizer}, {length}; {examples}",
            random_targets=bool(because),
            reference_learned=amount_learned(theirs) > 0,
            notes=tuple(filter(None, [note] if note else remarks)),
            route=max(self._routes, key=fallback_remarks),
        )


def on_other_data(problem: Problem, data: Any, name: str) -> Problem:
    """The same model and loss on other data, which an error calls by this `name`."""
    # Its own augmentations must not draw from the user's generators either.
    with problem.model.watching():
        other = problem.on(data)
        batch = other.trial()
    try:
        with torch.no_grad(), in_eval_mode(problem.model):
            other.loss(batch)
    except FAILURES as error:
        raise ValueError(f"the model or the loss failed on {name}: {error}") from error
    return other


def _cache_unless_augmented(problem: Problem) -> None:
    generators, read = problem.model.generators, partial(problem.examples.take, problem.trial_rows)
    draws = generators.draws
    if identical(read(), read()) and generators.draws == draws:
        problem.cache()


def all_outputs(outputs: Any, labels: Any) -> Tensor:
    """Stands in for a loss, so that opening a problem finds every output that depends on the weights."""
    found = [each.square().mean() for each in tensors(outputs) if each.ndim and each.is_floating_point()]
    if not found:
        raise ValueError("random targets need the model's outputs, but it gives only a single number")
    return torch.stack(found).mean()


class RandomTargets(Problem):
    """Lyle et al.'s test, for data without labels and for a loss without a zero: fitting a + sin φ on a few inputs.

    a is the network's mean output. Their φ is 10⁵ times a random network's output, which is as good as uniform and
    independent between inputs, so here it is drawn directly. Nothing carries over to other inputs, so a copy is scored
    on those that it trained on.
    """

    def __init__(self, problem: Problem, batch_size: int, seed: int) -> None:
        with torch.no_grad():
            outputs = problem.outputs(problem.trial().inputs)
        if not (heads := problem.read_outputs(outputs)):
            raise ValueError("random targets need the model's outputs, but it gives only its loss")
        self.by_example = problem.examples.stacked and has_rows(heads, TRIAL_EXAMPLES)
        """Whether the outputs can be cut into examples. If not, as with graphs, each row is one whole batch."""
        self._is_plain = self.by_example and isinstance(outputs, Tensor)
        objective = Elementwise(NamedLoss.MSE) if self._is_plain else Custom(self._squared_error)
        objective.reads = problem.objective.reads  # type: ignore[method-assign]
        traits = replace(problem.traits, loss_differentiates=False, loss_reads_weights=False, loss_coupling=None)
        traits = replace(traits, batch_first=traits.batch_first and self.by_example)
        super().__init__(problem.model, problem, objective, traits)
        self.examples, self._seed = SimpleNamespace(stacked=self.by_example), seed
        count = max(RANDOM_TARGETS, 0 if self.by_example else batch_size)
        self.chosen = np.random.default_rng(seed).permutation(problem.size)[:count]
        parts = np.array_split(self.chosen, math.ceil(len(self.chosen) / batch_size))
        self._inputs = [problem.take(part).inputs for part in parts]
        """Read once, so that no augmentation changes them. The model gets clones, since it may write to its inputs."""

    @torch.no_grad()
    def draw(self, starts: list[tuple[Start, int]]) -> list[Rows]:
        """From now on, hold a set of targets for each start, around its mean outputs. Returns each set's rows."""
        self._batches: Any = []
        for start, repeat in starts:
            with using(self.model, start.tensors), in_eval_mode(self.model), self.model.seeded(self._seed):
                parts = [
                    (each, self.read_outputs(self.outputs(map_tensors(torch.clone, each)))) for each in self._inputs
                ]
            random = generator(self._seed, Purpose.TEACHER, repeat)
            for inputs, heads in [concatenated(parts)] if self.by_example else parts:
                targets = [_targets_around(head, random) for head in heads]
                self._batches.append(Batch(inputs, targets[0] if self._is_plain else targets))
        self.size = len(self._batches) * (len(self.chosen) if self.by_example else 1)
        self._batches = concatenated(self._batches) if self.by_example else self._batches
        self.named_labels = self._batches.labels if self._is_plain else None
        self.trial_rows = np.arange(TRIAL_EXAMPLES) % self.size
        return np.split(np.arange(self.size), len(starts))

    def take(self, rows: Rows, *, lend: bool = False) -> Batch:
        if self.by_example:
            return map_tensors(lambda each: each[rows], self._batches)
        return map_tensors(torch.clone, self._batches[rows.item()])

    def chunks(self, size: int | None = None, rows: Rows | None = None) -> Iterator[Rows]:
        return super().chunks(size if self.by_example else 1, rows)

    def _squared_error(self, outputs: Any, targets: list[Tensor]) -> Tensor:
        return all_outputs([head - own for head, own in zip(self.read_outputs(outputs), targets, strict=True)], None)


def _targets_around(outputs: Tensor, random: np.random.Generator) -> Tensor:
    if not all_finite(outputs):
        raise ValueError("random targets lie around the model's mean outputs, but those hold NaN or infinity")
    mean = outputs.flatten(0, -2).mean(0) if outputs.ndim > 1 else outputs.mean()
    return mean + torch.from_numpy(np.sin(random.uniform(0, 2 * math.pi, outputs.shape))).to(outputs)
