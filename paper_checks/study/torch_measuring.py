"""Measuring checkpoints through torch, one at a time: any model on any device, and the user's own metrics."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import nn

from trainability.numerics.arguments import Progress
from trainability.numerics.diagnostics.diagnose import diagnose_problem
from trainability.numerics.diagnostics.forecast import forecast_problem
from trainability.numerics.diagnostics.k_step_gain import measure_gains
from trainability.numerics.diagnostics.passes import DiagnoseOptions
from trainability.numerics.diagnostics.perceptron_stack import Sample
from trainability.numerics.diagnostics.probe import probe_plan, probe_task
from trainability.numerics.diagnostics.ranks import entk
from trainability.numerics.diagnostics.scores import DIVERGED, score
from trainability.numerics.diagnostics.table import DIAGNOSTICS
from trainability.numerics.generators import globally_seeded
from trainability.numerics.problem.data import OpenData
from trainability.numerics.problem.inspection import open_problem
from trainability.numerics.problem.losses import NamedLoss, make_objective
from trainability.numerics.problem.problem import NotFinite, Problem
from trainability.numerics.problem.tensors import all_finite, map_tensors
from trainability.numerics.quantities import Columns, Floats, energy_rank
from trainability.numerics.seeds import Purpose, Rows, derived_seed
from trainability.numerics.torch_compat import one_thread, usable_device
from trainability.numerics.training.continual import Checkpoints, State, Test
from trainability.numerics.training.continual_torch import TorchTrainer, in_state
from trainability.numerics.training.loop import Start, train
from trainability.numerics.training.optimizers import UpdateRule

from ..user_metric import PLACE, Metric, MetricFailure, declared_settings, evaluate_metric
from .setup import Setup, columns_of
from .store import Arrays, Part

_EXPLODED = 1e6


def measure_in_torch(setup: Setup, wanted: list[str], run: int, task: int, checkpoints: Checkpoints) -> Arrays:
    """The wanted columns. A checkpoint whose weights or loss are not finite has no values."""
    settings, trainer = setup.settings, setup.in_torch
    data, seed = trainer.held_out(run, task), derived_seed(settings.seed, Purpose.ROLLOUTS, run, task)
    diverged = dict.fromkeys(wanted, np.nan)

    def measure(model: nn.Module) -> Any:
        weights = dict(model.named_parameters())
        if not all_finite(weights):
            return diverged
        try:
            with ExitStack() as opened:
                problem = opened.enter_context(open_problem(model, data, trainer.loss))
                one = _OpenCheckpoint(setup, problem, data, opened, wanted, seed)
                size = sum(map(torch.numel, weights.values()))
                return setup.measure_stack(one, len(data), size, wanted, run, task)
        except (ValueError, RuntimeError) as error:
            # A loss or a distribution may refuse what exploded weights give it.
            if isinstance(error, NotFinite) or any((each.abs() > _EXPLODED).any() for each in weights.values()):
                return diverged
            raise

    with one_thread(), globally_seeded(seed) if setup.own else ExitStack():
        models = (trainer.module(run, checkpoints[row].model) for row in range(len(checkpoints)))
        parts = [measure(model.to(usable_device(setup.device))) for model in models]
    return {name: np.hstack([part[name] for part in parts], dtype=np.float64) for name in wanted}


@dataclass
class _OpenCheckpoint:
    """One checkpoint, with the methods that a `PerceptronStack` has for many.

    It is copied and inspected once in eval mode, and once more in train mode if it is to learn.
    """

    setup: Setup
    problem: Problem
    data: OpenData
    opened: ExitStack
    wanted: list[str]
    seed: int

    def gains(self, steps: tuple[int, ...], lr: float, batch_size: int, rollouts: int, seed: int) -> dict[int, Floats]:
        rule = UpdateRule(self.problem.model, None, lr, zero_unused=True)
        gains = measure_gains(self.problem, rule, steps, batch_size, rollouts, seed)
        return {k: gains[k].values[None] for k in steps}

    def forecast(self, steps: tuple[int, ...], lr: float, batch_size: int, seed: int) -> Any:
        return forecast_problem(self.problem, steps, lr, batch_size, seed, most_rounds=1)

    def diagnostics(self, samples: Sequence[Sample], *_: Any) -> list[Columns]:
        return [self._diagnostics(*sample) for sample in samples]

    def online_losses(self, batches: Rows, summarise: Callable[[Floats], Floats]) -> Floats:
        steps = self._in_epochs(batches.ravel()).reshape(1, -1, batches.shape[1])
        problem, rule = self._learner
        return summarise(train(problem, [Start(seed=self.seed)], steps, rule).losses)

    def probe(self) -> float:
        """On the first tenth, since a held-out task comes in random order."""
        order = self._in_epochs(np.arange(len(self.data)))
        plan = probe_plan(len(order), self.setup.settings.train_batch_size)
        return probe_task(*self._learner, plan, order, self.seed) if plan else np.nan

    @cached_property
    def _learner(self) -> tuple[Problem, UpdateRule]:
        problem = self.opened.enter_context(self.problem.reopen(data=self.problem, train=True, seed=self.seed))
        return problem, self.setup.in_torch.rule(problem)

    def _in_epochs(self, first: Rows) -> Rows:
        random = np.random.default_rng(self.seed)
        return np.concatenate([first, *(random.permutation(first) for _ in range(self.setup.settings.epochs - 1))])

    def _diagnostics(self, size: int | None, seed: int, batches: int, batch_size: int) -> dict[str, Any]:
        """On the whole task or its first `size` examples. The rest of the arguments are for `readiness_sampled`."""
        settings, method, found = self.setup.settings, self.setup.hessian_method, {}
        count, is_testbed = size or len(self.data), not self.setup.own
        usual = DiagnoseOptions(settings.batch_size, lr=settings.lr, hessian=method)
        special = {"readiness_sampled": usual._replace(batch_size=batch_size, seed=seed, batches=batches)}
        # The user's model takes the samples that `diagnose` chooses, and a testbed those of the paper.
        if is_testbed:
            usual = usual._replace(rank_examples=count)
            kernel = count if method == "exact" else min(count, settings.hessian_examples)
            special["hessian_rank"] = usual._replace(kernel_examples=kernel)
        together: dict[DiagnoseOptions, dict[str, Any]] = {}
        for name, row in DIAGNOSTICS.items():
            for column, k in columns_of(row, settings.steps).items():
                if f"{size or 'cells'}/{column}" not in self.wanted or name in ("forecast", "probe"):
                    continue
                if is_testbed and name == "entk_rank":
                    found[name] = self._entk_rank(count)
                else:
                    together.setdefault(special.get(name, usual)._replace(steps=k), {})[column] = row
        for options, rows in together.items():
            first = options.kernel_examples or size
            problem = self.problem.on(self.data.part(np.arange(first))) if first else self.problem
            values = diagnose_problem(problem, list(rows.values()), options)
            found |= {column: values[row.name].value for column, row in rows.items()}
        return found

    def _entk_rank(self, count: int) -> float:
        """On all of a testbed's first `count` examples, from their few distinct rows."""
        inputs = self.problem.take(np.arange(count)).inputs.cpu().numpy()
        _, rows, counts = np.unique(inputs, axis=0, return_index=True, return_counts=True)
        return energy_rank(entk(self.problem, rows).cpu().numpy() * np.sqrt(np.outer(counts, counts)))


def tests_of_run(trainer: TorchTrainer, run: int) -> Iterator[Test]:
    """For each training task, what gives a state dict's loss and any accuracy on its test data, in eval mode."""

    def test(data: OpenData, state: State) -> dict[str, float]:
        model, found = trainer.module(run, state), DIVERGED
        if all_finite(model.state_dict()):
            opened = open_problem(model, data, trainer.loss, train=True)
            with one_thread(), globally_seeded(0), suppress(NotFinite), opened as problem:
                found = score(problem, np.arange(len(data)), seed=0, blocks=1)
        return {"loss": found.loss} | ({} if np.isnan(found.accuracy) else {"accuracy": found.accuracy})

    return (partial(test, data) for data in trainer.test_data(run))


def measure_metric(
    shared: tuple[Setup, str, Metric, str], progress: Progress, *, run: int, task: int, checkpoints: Checkpoints
) -> Part:
    """A user's metric on each checkpoint, with its time. A call that fails leaves NaN, and its message."""
    setup, name, metric, fingerprint = shared
    settings, trainer, failures, seconds = setup.settings, setup.in_torch, [], 0.0

    @wraps(metric)
    def timed(*arguments: Any, **keywords: Any) -> Any:
        nonlocal seconds
        started = perf_counter()
        try:
            return metric(*arguments, **keywords)
        finally:
            seconds += perf_counter() - started

    timed.__name__ = name
    model, data = trainer.module(run, checkpoints[0].model).cpu(), trainer.held_out(run, task)
    with globally_seeded(derived_seed(settings.seed, Purpose.ROLLOUTS, run, task)):
        inputs, labels = map_tensors(torch.Tensor.cpu, data.examples.take(np.arange(len(data))))
    dtype, loss = next(model.parameters()).dtype, _as_function(trainer.loss)
    inputs = map_tensors(lambda each: each.to(dtype) if each.is_floating_point() else each, inputs)
    # Every checkpoint gets the same seed, so that the metric's own noise cancels in comparisons.
    seed = int(np.random.SeedSequence([settings.seed, run, task]).generate_state(1)[0])
    offered: Any = {"batch_size": settings.batch_size, "lr": settings.lr, "seed": seed, "run": run, "index": task}
    horizons = {f"cells/{name}": settings.steps[0]}
    if "steps" in declared_settings(metric, PLACE):
        horizons = {f"cells/{name}_{k}": k for k in settings.steps}
    columns = {column: np.full(len(checkpoints), np.nan) for column in horizons}
    for row in range(len(checkpoints)):
        case = in_state(model, checkpoints[row].model), inputs, labels, loss
        for column, steps in horizons.items():
            try:
                columns[column][row] = evaluate_metric(timed, *case, steps=steps, private_generators=False, **offered)
            except MetricFailure as failure:
                failures.append(str(failure))
        progress(name, row + 1, len(checkpoints))
    return Part(columns, {"fingerprint": fingerprint, "seconds": repr(seconds), "failure": next(iter(failures), "")})


def _as_function(loss: Any) -> Callable[[Any, Any], torch.Tensor]:
    if loss == "model":
        objective = make_objective(loss)
        return lambda outputs, labels: objective(objective.reads(outputs), labels)[0]
    return NamedLoss(loss) if isinstance(loss, str) else loss
