"""`plasticity`: does a model still learn a new task as well as a reference does?

Copies of both train on the same batches, and are then scored on examples that were held out, or on random targets.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from textwrap import shorten
from typing import Any

import numpy as np
import torch
from torch import nn, optim

from ..arguments import Progress, non_negative, shown, whole_number
from ..problem.data import MissingLabels, allowing_bare_inputs
from ..problem.inspection import open_problem
from ..problem.losses import LossLike, all_outputs
from ..problem.problem import FAILURES, NotFinite, Problem
from ..problem.tensors import identical
from ..result import fallback_remarks
from ..routes import Route
from ..seeds import Purpose, Rows, derived_seed, generator
from ..torch_compat import interruptible
from ..training.loop import Start, in_eval_mode, require_draws_fit, shuffled_batches, train
from ..training.optimizers import OptimizerLike, UpdateRule
from ..training.stacks import stack_size
from .random_targets import RandomTargets
from .references import Reference, References, Series
from .scores import (
    DIVERGED,
    UNSCORED,
    Outcome,
    Score,
    amount_learned,
    joined,
    mean_accuracy,
    mean_loss,
    paired_gap,
    score,
)
from .speed import scored_steps
from .splitting import MOST_HELD_OUT, split
from .verdict import RANDOM_TARGET_STEPS, STEPS, Judgement, Plasticity, agreed, judge_random_targets, judge_task

_CURVE_BLOCKS = 5
_LARGE_BYTES = 2**22


@interruptible
def plasticity(
    model: nn.Module,
    data: Any,
    loss: LossLike | None = None,
    optimizer: OptimizerLike | None = optim.Adam,
    lr: float | None = None,
    batch_size: int | None = 32,
    steps: int | None = None,
    reference: Reference = None,
    eval_data: Any = None,
    repeats: int | None = None,
    seed: int = 0,
    *,
    random_targets: bool | None = None,
    progress: Progress | None = None,
) -> Plasticity:
    """Train copies of the model and of a reference on the same batches, and compare how fast they learn.

    The speed compares the steps that the two need to reach one loss: the slower one's best so far on held-out examples,
    averaged over the last quarter of the steps. If the reference levels off or overfits, the timing ends there. The
    interval covers the batches, the held-out examples and the luck of an initialisation.

    Args:
        model: Any torch module. It is left as it was. Its copies train in train mode and are scored in eval mode.
        data: The new task: a pair (inputs, labels), a dict, a Dataset, a DataLoader, or inputs alone.
        loss: "mse", "logistic", "cross_entropy", "model" for the model's own, or a function of outputs and labels.
        optimizer: "adam", "adamw", "sgd", "rmsprop", a class, a function from parameters to an optimiser, or a live
            one. The model's copies start with a live one's state, and the reference's with none. Both get its settings,
            its hooks and any remedy attached to it. No scheduler is stepped.
        lr: The step size. By default the optimiser's own, which is 0.001 for Adam.
        batch_size: The mini-batch of each step. None is all the training examples.
        steps: How many steps each copy takes. By default 300, or 2,000 on random targets.
        reference: A model, such as the pretrained base, or a function that builds one. By default it is the model
            with its trainable weights initialised afresh: as it or its library states, or else in three ways that must
            agree, which are torch's, Kaiming's and N(0, 0.02²). A parameter that no such rule covers, such as
            `log_std`, keeps its value and is named. If over a quarter of the weights do, the verdict is never `kept`.
        eval_data: The examples to score on. By default a fifth of the distinct inputs, at most 2,000, is held out,
            with all their copies. To test memorising, give the training data here too.
        repeats: How many times both train, each time on other batches and from another fresh initialisation. By
            default 4, or 3 for a model whose step takes over 4 MB, which gains nothing by training copies at once.
        seed: Of the split, the batches, the initialisations, and any randomness in the model and the data.
        random_targets: Whether to fit random targets in place of the loss. By default that is done if there is no
            loss, if it needs labels that the data lacks, or if it can be negative.
        progress: Called with a stage, the work done and the work in all. By default a terminal or a notebook shows a
            line once the work has taken two seconds.
    """
    procedure = Procedure(
        data, loss, optimizer, lr, batch_size, steps, reference, eval_data, repeats, seed, random_targets
    )
    with shown(progress) as report, procedure.open(model) as experiment:
        return experiment.plasticity(experiment.unchanged, report)


@dataclass
class Procedure:
    """The arguments of `plasticity`, for any number of checkpoints of one architecture.

    The first experiment that succeeds settles the references, which train once, and what all are scored on.
    """

    data: Any
    loss: LossLike | None
    optimizer: OptimizerLike | None
    lr: float | None
    batch_size: int | None = 32
    steps: int | None = None
    reference: Reference = None
    eval_data: Any = None
    repeats: int | None = None
    seed: int = 0
    random_targets: bool | None = None
    references: References | None = None
    split: tuple[Rows, Rows] | None = None
    outcomes: dict[Series, Outcome] = field(default_factory=dict)
    """Of all that has been trained."""

    def __post_init__(self) -> None:
        if self.lr is not None:
            non_negative("lr", self.lr)
        for name, most in ("batch_size", None), ("steps", None), ("repeats", 1000):
            if (value := getattr(self, name)) is not None:
                whole_number(name, value, most=most)
        if self.loss is None and self.random_targets is False:
            raise ValueError("without random targets, a loss is needed")

    @contextmanager
    def open(self, model: nn.Module) -> Iterator["Experiment"]:
        opened = partial(open_problem, model, allowing_bare_inputs(self.data), train=True, seed=self.seed)
        with ExitStack() as stack:
            try:
                problem = stack.enter_context(opened(all_outputs if self.loss is None else self.loss))
            except MissingLabels:
                if self.random_targets is False:
                    raise
                problem, self.loss = stack.enter_context(opened(all_outputs)), None
            is_random = problem.signed if self.random_targets is None else self.random_targets
            yield (experiment := Experiment(self, model, problem, is_random=bool(is_random or self.loss is None)))
        self.references, self.random_targets = experiment.references, bool(experiment.targets)


class Experiment:
    """Trains copies of one model from any starts. Those of a repeat see the same batches, and all are scored alike."""

    def __init__(self, procedure: Procedure, model: nn.Module, problem: Problem, *, is_random: bool) -> None:
        self.procedure, self.problem, self.seed = procedure, problem, procedure.seed
        self.rule = UpdateRule(problem.model, procedure.optimizer, procedure.lr, lean=True)
        self.steps = procedure.steps or (RANDOM_TARGET_STEPS if is_random else STEPS)
        batch_size = min(procedure.batch_size or problem.size, problem.size)
        is_large = problem.model.nbytes + batch_size * problem.traits.example_bytes > _LARGE_BYTES
        self.repeats = procedure.repeats = procedure.repeats or (3 if is_large else 4)
        if not is_random and problem.size <= 2 * self.repeats * self.steps * batch_size:
            _cache_unless_augmented(problem)
        self.targets = RandomTargets(problem, batch_size, self.seed) if is_random else None
        random, self._evaluation = generator(self.seed, Purpose.HELD_OUT), None
        if self.targets:
            self.rows = self._held_out = self.targets.chosen
        elif procedure.eval_data is None:
            procedure.split = procedure.split or split(problem, self.steps * batch_size, random)
            self._held_out, self.rows = procedure.split
        else:
            self._evaluation = on_other_data(problem, procedure.eval_data, "eval_data")
            self.rows, self._held_out = np.arange(problem.size), random.permutation(self._evaluation.size)
        self._batch_size = min(batch_size, len(self.rows))
        require_draws_fit(self.repeats * self.steps * self._batch_size, "repeats")
        self.references_from = partial(References, model, problem.model, self.rule.trained, self.seed)
        self.references = procedure.references or self.references_from(procedure.reference)
        self.unchanged: Series = lambda _: Start()
        """The model as it is, in every repeat."""
        self.keep: Problem | None = None
        """Other data, on which each copy is scored too."""
        self._route = Route("loop")

    def outcomes(self, wanted: list[Series], progress: Progress) -> list[Outcome]:
        """Of each series, which gives a start for each repeat. Those that have not been trained yet train together."""
        known, repeats, found = self.procedure.outcomes, self.repeats, list[Outcome]()
        new = [each for each in dict.fromkeys(wanted) if each not in known]
        apart = [each for each in new if each == self.references.start and not self.references.shares_modules]
        together = [each for each in new if each not in apart]

        def report(label: str, copies: float, _: float) -> None:
            progress(label, len(found) + copies, len(new) * repeats)

        found.extend(self._trained(((each(repeat), repeat) for each in together for repeat in range(repeats)), report))
        if apart:
            found.extend(self._trained_apart(report))
        for place, each in enumerate(together + apart):
            known[each] = joined(found[place * repeats :][:repeats])
        return [known[each] for each in wanted]

    def _trained_apart(self, progress: Progress) -> Iterator[Outcome]:
        """A reference of another kind needs an experiment of its own, on the same examples; a factory's, one each."""
        references, procedure = self.references, self.procedure
        same: Any = {"data": self.problem, "eval_data": self._evaluation, "random_targets": bool(self.targets)}
        for repeats in np.arange(self.repeats).reshape(self.repeats if references.is_drawn else 1, -1).tolist():
            module = references.module(repeats[0])
            loss, optimizer = references.carried_over(module, procedure.loss, procedure.optimizer)
            own = replace(procedure, loss=loss, optimizer=optimizer, references=references, **same)
            try:
                with own.open(module) as experiment:
                    found = list(experiment._trained([(Start(keeps_state=False), each) for each in repeats], progress))
            except ValueError as error:
                raise ValueError(f"in the reference, {error}") from error
            yield from found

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
        seed, steps, targets, repeats = self.seed, self.steps, self.targets, self.repeats
        problem, size = targets or self.problem, 1 if targets and not targets.by_example else self._batch_size
        rows = targets.draw([start for start, _ in group]) if targets else [self.rows] * len(group)
        starts, batches = [], []
        for own, (start, repeat) in zip(rows, group, strict=True):
            starts.append(start._replace(seed=derived_seed(seed, Purpose.ROLLOUTS, repeat)))
            batches.append(shuffled_batches(own, steps, size, generator(seed, Purpose.TRAINING, repeat)))
        # Each repeat's curve is scored on a share of the held-out examples, so that curves cost little.
        shares = np.resize(self._held_out, (repeats, math.ceil(len(self._held_out) / repeats)))
        scored, times = partial(score, self._evaluation or problem, seed=seed), scored_steps(steps)

        def scores(copy: int, taken: int, _: Any) -> tuple[Score, Score, Score]:
            """The point of the curve, and at either end of it the score on the data to keep and the final score."""
            if targets:
                point = final = targets.score(copy)
            else:
                point = scored(shares[group[copy][1]], blocks=_CURVE_BLOCKS, may_diverge=taken > 0, only_loss=True)
                final = scored(self._held_out) if taken == steps else UNSCORED
            return point, self._on_kept() if taken in (0, steps) else UNSCORED, final

        online, seen, route = train(problem, starts, np.stack(batches), self.rule, times, scores, progress=progress)
        self._route = max(route, self._route, key=fallback_remarks)  # A slow fallback is never hidden by a later stack.
        for copy, losses in enumerate(online):
            points, kept, finals = zip(*(seen.get((copy, each), [DIVERGED] * 3) for each in times), strict=True)
            # A fit to random targets counts wherever it was reached, since Adam is unstable near a loss of 0.
            final = min(finals, key=lambda each: each.loss) if targets else finals[-1]
            yield Outcome(losses, joined(points), kept[0], final, kept[-1])

    def _on_kept(self) -> Score:
        if self.keep is None:
            return UNSCORED
        rows = generator(self.seed, Purpose.HELD_OUT, 1).permutation(self.keep.size)[:MOST_HELD_OUT]
        return score(self.keep, rows, self.seed)

    def plasticity(self, series: Series, progress: Progress) -> Plasticity:
        """Judge a series against the reference, under each initialisation that the model may have had."""
        references, held_out = self.references, len(self._held_out)
        # Random targets take long, so other initialisations are tried only if they could overturn a verdict.
        ours, theirs, *_ = self.outcomes([series, *references.series[: 1 if self.targets else None]], progress)
        found = self._judgement(ours, theirs)
        if not self.targets or found.verdict != "unclear":
            judgements = [self._judgement(ours, each) for each in self.outcomes(references.series, progress)]
            found = agreed(judgements, is_mostly_fresh=references.is_mostly_fresh)
        lead = found.on_speed("a fresh network" if references.is_drawn else "the reference")
        optimizer = self.rule.description + ", with its state" * self.rule.has_state
        examples = f"{len(self.rows):,} examples" + ("" if self.targets else f", {held_out:,} held out")
        return Plasticity(
            verdict=found.verdict,
            reason="; ".join(filter(None, [lead, found.remark])),
            speed=found.speed,
            loss=mean_loss(ours.final),
            reference_loss=mean_loss(theirs.final),
            gap=paired_gap(ours.final, theirs.final, drawn=references.is_drawn),
            accuracy=mean_accuracy(ours.final, held_out),
            reference_accuracy=mean_accuracy(theirs.final, held_out),
            curve=ours.online,
            reference_curve=theirs.online,
            reference=references.description,
            training=f"{optimizer}, {self.steps:,} steps of {self._batch_size:,}, {self.repeats} repeats; {examples}",
            random_targets=bool(self.targets),
            reference_learned=amount_learned(theirs) > 0,
            notes=tuple(filter(None, self._notes())),
            route=self._route,
        )

    def _judgement(self, ours: Outcome, theirs: Outcome) -> Judgement:
        drawn, weights = self.references.is_drawn, self.problem.model.weights
        if not self.targets:
            return judge_task(ours, theirs, len(self._held_out), drawn=drawn)
        layers = [name for name in self.rule.trained if weights[name].ndim > 1 and name not in self.references.bare]
        return judge_random_targets(ours, theirs, self.targets.feeding, layers, drawn=drawn)

    def _notes(self) -> Iterator[str | None]:
        if self.procedure.loss is None:
            yield "there is no loss, or the data has no labels for it, so random targets were fitted"
        elif self.targets:
            yield self.problem.signed and "the loss can be negative, so random targets were fitted"
        elif self._batch_size > self.problem.chunk_size():
            yield from self.problem.notes()
        else:
            yield self.problem.objective.note
        if bare := shorten(", ".join(self.references.bare), 300):
            yield f"nothing initialises {bare}, so the reference keeps its value"
        if self.rule.foreign:
            yield f"{self.rule.foreign} of the optimiser's parameters are not the model's, and were not trained"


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
