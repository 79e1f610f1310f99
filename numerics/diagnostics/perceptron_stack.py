"""All the checkpoints of a benchmark's run, measured together on one held-out task, on the engine and in numpy."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..activations import activation_derivative
from ..engine.jobs import EngineDescent, online_losses, rollout_losses
from ..engine.learners import BETA1, OptimizerSettings, RolloutPlan
from ..perceptrons import Architecture, Array, Pass, as_layers, fold_constant_inputs, in_stacks, weighted_sum
from ..quantities import (
    FROZEN_SLOPE,
    Columns,
    Floats,
    active_fraction,
    batch_second_moment,
    dormant_units,
    effective_rank_of_spectrum,
    energy_rank_of_spectrum,
    readiness_factors,
    relative_gain,
)
from ..seeds import Rows, draw_batches
from ..testbeds.tasks import TaskData
from ..training.continual import Checkpoints
from .forecast_estimator import design, forecast_gains, sorted_examples, usual_budget
from .probe import probe_plan, probe_value

EXACT_HESSIAN_PARAMETERS = 600
_STACK_VALUES = 2**19
"""Narrow networks are diagnosed together while their largest array has about this many values."""
_STACK_ROWS = 2**15
"""They are forecast together until their passes have this many rows."""
_ROUNDING = 1e-14
"""Eigenvalues of ΦᵀΦ this far below the largest are rounding. Left in, they would break ties between equal ranks."""

Sample = tuple[int | None, int, int, int]
"""How many of a task's first examples to diagnose, or None for all; then the seed, the number and the size of the
mini-batches that `readiness_sampled` draws from them."""


def has_exact_hessian(network: Architecture, varying_inputs: int) -> bool:
    """Regression has, up to 600 parameters, not counting those of constant inputs."""
    folded = replace(network, sizes=(varying_inputs, *network.sizes[1:]))
    return network.loss == "mse" and folded.parameter_count <= EXACT_HESSIAN_PARAMETERS


class PerceptronStack:
    """Checkpoints on a held-out task. Each result's first axis is the checkpoints.

    One with a weight that is not finite gets NaN, and counts as diverged where it has to learn. `optimizer` is the
    run's own. `checkpoint_count` is that of a whole run: it chooses the kernels, so that a checkpoint's numbers are
    the same alone as among others.
    """

    def __init__(
        self,
        network: Architecture,
        checkpoints: Checkpoints,
        held_out: TaskData,
        optimizer: OptimizerSettings,
        checkpoint_count: int,
        exact_hessian: bool,
    ) -> None:
        self._task, self._optimizer, self._count, self._exact = held_out, optimizer, checkpoint_count, exact_hessian
        # Regression is diagnosed in float64, where its few distinct rows make that cheap.
        layers = as_layers(checkpoints.model, np.float64 if network.loss == "mse" else np.float32)
        self._norms = np.sqrt(sum(np.einsum("nij,nij->n", layer, layer, dtype=np.float64) for layer in layers))
        for values in *layers, self._norms:
            values[~np.isfinite(self._norms)] = np.nan  # A ReLU could hide an infinite weight.
        self._given = network, layers, held_out.table
        self._folded = folded, _, table = fold_constant_inputs(*self._given)
        self._inputs = folded.with_bias_input(table.inputs, layers[0].dtype)

    def gains(self, steps: tuple[int, ...], lr: float, batch_size: int, rollouts: int, seed: int) -> dict[int, Floats]:
        """For each horizon, the gain of each rollout as (checkpoints, rollouts): −∞ where it diverged."""
        batches = self._task.picks[draw_batches(len(self._task.picks), rollouts, steps[-1], batch_size, seed)]
        plan = RolloutPlan(batches, steps, lr, self._task.shares(), self._count)
        initial, *finals = rollout_losses(*self._folded, plan).transpose(2, 0, 1)
        gains = np.where(np.isfinite(finals), relative_gain(initial, finals), -np.inf)
        return dict(zip(steps, np.where(np.isfinite(initial), gains, np.nan), strict=True))

    def forecast(self, steps: tuple[int, ...], lr: float, batch_size: int, seed: int) -> dict[int, Floats]:
        """For each horizon, the forecast from one round of rollouts."""
        (network, *_), (folded, layers, table) = self._given, self._folded
        budget = usual_budget(network.parameter_count, compiled=True)
        plan, parts = design(sorted_examples(network.loss, *self._task), steps, batch_size, budget, seed), []
        for _, _, stack in in_stacks(folded, layers, self._stack_size(_STACK_ROWS // len(table.inputs))):
            descent = EngineDescent(folded, stack, table, lr)
            parts.append(np.where(descent.is_finite, list(forecast_gains(descent, plan, lr).values()), np.nan))
        return dict(zip(steps, np.hstack(parts), strict=True))

    def online_losses(self, batches: Rows, summarise: Callable[[Floats], Floats]) -> Floats:
        """Learn the examples `batches` from a new optimiser state, and summarise the examples' losses."""
        return online_losses(*self._given, self._task.picks[batches], self._optimizer, summarise)

    def probe(self) -> Floats:
        """NaN if the task has too few examples."""
        if (plan := probe_plan(len(self._task.picks), 1)) is None:
            return np.nan * self._norms
        # A second pass, at a step size of 0, gives the loss of the trained network.
        optimizer = self._optimizer._replace(pace=(*plan.pace, *0 * plan.pace), beta1=plan.momentum(BETA1))
        twice = self._task.picks[np.vstack([plan.batches] * 2)]
        means = online_losses(*self._given, twice, optimizer, lambda each: each.reshape(len(each), 2, -1).mean(axis=2))
        return probe_value(*means.T)

    def diagnostics(self, samples: Sequence[Sample], batch_size: int, gram_examples: int, ranks: bool) -> list[Columns]:
        """For each sample: the loss, readiness and the weights' norm, and with `ranks` the ranks and shares of units.

        Without the exact Hessian, its rank comes from the gradients of the first `gram_examples`.
        """
        (network, layers, table), picks, parts = self._folded, self._task.picks, []
        drawn = [
            (self._task.shares(size), picks[np.random.default_rng(seed).integers(size or len(picks), size=shape)])
            for size, seed, *shape in samples
        ]
        rows = len(table.inputs)
        values = rows * max(rows, max(network.sizes[1:]) * (network.parameter_count if self._exact else 1))
        for members, _, stack in in_stacks(network, layers, self._stack_size(_STACK_VALUES // values)):
            passed = Pass(network, stack, self._inputs[None], table.targets, drop_dead=not network.is_narrow)
            found = _Diagnostics(network, passed, ranks, self._exact)
            parts.append(
                [
                    found.columns(shares, batches, batch_size, picks[:size][:gram_examples])
                    | {"weight_norm": self._norms[members]}
                    for (shares, batches), (size, *_) in zip(drawn, samples, strict=True)
                ]
            )
        return [{name: np.hstack([each[name] for each in own]) for name in own[0]} for own in zip(*parts, strict=True)]

    def _stack_size(self, most: int) -> int:
        return max(1, most * self._folded[0].is_narrow)


class _Diagnostics:
    """The diagnostics of a stack of networks, on any weighting of the first rows, from one pass over all the rows."""

    def __init__(self, network: Architecture, passed: Pass, ranks: bool, exact_hessian: bool) -> None:
        self._widths, self._passed, self._ranks = network.sizes[1:-1], passed, ranks
        pairs = zip(passed.inputs, passed.deltas, strict=True)
        self._squared_examples: Any = sum(_squared_rows(inputs) * _squared_rows(deltas) for inputs, deltas in pairs)
        self._kernel, self._hessians = None, _Hessians(passed) if ranks and exact_hessian else None
        if ranks and network.loss == "mse":  # These networks have one output.
            output_deltas = passed.backward(np.ones_like(passed.output_gradients))
            self._kernel = self._gram(output_deltas, np.arange(passed.losses.shape[1]))

    def columns(self, shares: Floats, batches: Rows, batch_size: int, gram_rows: Rows) -> Columns:
        """On the first len(shares) rows, from which `batches` and `gram_rows` pick. NaN if the loss is not finite."""
        loss, gradient = self._passed.mean(slice(len(shares)), shares)
        squared = np.square(gradient, dtype=np.float64).sum(axis=1)
        mean_square = weighted_sum(self._squared_examples[:, : len(shares)], shares)
        sampled = self._sampled_second_moment(batches, len(shares))
        columns = {
            "loss": loss,
            **readiness_factors(loss, squared, batch_second_moment(squared, mean_square, batch_size))._asdict(),
            "readiness_sampled": readiness_factors(loss, squared, sampled).readiness,
        }
        if self._ranks:
            columns |= self._units(shares) | self._curvature(shares, gram_rows)
        return {name: np.where(np.isfinite(loss), values, np.nan) for name, values in columns.items()}

    def _sampled_second_moment(self, batches: Rows, rows: int) -> Floats:
        """The mean of ‖ĝ‖² over the batches, each the mean of its block of the gradients' Gram matrix."""
        if rows**2 > batches.size * batches.shape[1]:
            return np.ascontiguousarray(self._gram(self._passed.deltas, batches)).mean(axis=(1, 2, 3))
        counts = np.array([np.bincount(batch, minlength=rows) for batch in batches]) / batches.shape[1]
        return (self._gram(self._passed.deltas, np.arange(rows)) * (counts.T @ counts / len(batches))).sum(axis=(1, 2))

    def _units(self, shares: Floats) -> Columns:
        """The ranks of the last hidden layer, and the shares of units. Those that the pass left out are dead."""
        passed, rows, activities, moving = self._passed, len(shares), [], 0
        for width, z, inputs in zip(self._widths, passed.pre_activations, passed.inputs[1:], strict=True):
            hidden, slopes = inputs[:, :rows, :-1], activation_derivative(passed.activation, z[:, :rows], 1)
            activities.append(np.zeros((len(z), width)))
            activities[-1][:, : z.shape[2]] = shares.astype(z.dtype) @ np.abs(hidden)
            moving += (np.abs(slopes).max(axis=1) >= FROZEN_SLOPE).sum(axis=1)
        features = hidden * np.sqrt(shares)[:, None]
        squares = _eigenvalues(_inner_products(features.swapaxes(1, 2) if rows > hidden.shape[2] else features))
        spectrum = np.sqrt(np.where(squares < _ROUNDING * squares.max(axis=1, keepdims=True), 0, squares))
        return {
            "effective_rank": effective_rank_of_spectrum(spectrum),
            "energy_rank": energy_rank_of_spectrum(spectrum),
            "active_fraction": active_fraction(np.hstack(activities)),
            "dormant_fraction": np.hstack(list(map(dormant_units, activities))).mean(axis=1),
            "frozen_fraction": (sum(self._widths) - moving) / sum(self._widths),
        }

    def _curvature(self, shares: Floats, gram_rows: Rows) -> Columns:
        hessians = self._hessians(shares) if self._hessians else self._gram(self._passed.deltas, gram_rows)
        rows, matrices = len(shares), {"hessian_rank": hessians}
        if self._kernel is not None:
            # Weighting a row has the effect on the spectrum that repeating it has.
            matrices["entk_rank"] = self._kernel[:, :rows, :rows] * np.sqrt(np.outer(shares, shares))
        return {name: energy_rank_of_spectrum(_eigenvalues(matrix)) for name, matrix in matrices.items()}

    def _gram(self, deltas: Iterable[Array], rows: Rows) -> Any:
        """Inner products between the gradients of the rows on the last axis of `rows`."""
        pairs = zip(self._passed.inputs, deltas, strict=True)
        return sum(
            _inner_products(below.take(rows, 1)) * _inner_products(above.take(rows, 1)) for below, above in pairs
        )


class _Hessians:
    """Hessians of the mse loss of a stack of networks with one output f, for any weighting of the first rows.

    With residuals r, the Hessian of r² is 2∇f∇fᵀ + 2r∇²f. In ∇²f, each layer's weights pair with the earlier
    parameters that move the layer's inputs, and each unit of a smooth activation adds its own curvature.
    """

    def __init__(self, passed: Pass) -> None:
        self._crossings: list[tuple[Array, Array]] = []
        """For each later layer, its deltas and the derivative of its inputs by the parameters beneath it."""
        self._squares: list[tuple[Array, Any]] = []
        """Derivatives J of pre-activations by the parameters, each with the factors c of its term Σ c·JJᵀ."""
        # The derivative of a layer's pre-activations by the parameters up to it: (networks, rows, units, parameters).
        moved = np.zeros((*passed.deltas[0].shape, 0))
        for depth, z in enumerate(passed.pre_activations):
            above, deltas = passed.layers[depth + 1][:, :-1].swapaxes(1, 2), passed.deltas[depth + 1]
            own = np.kron(passed.inputs[depth][:, :, None], np.eye(z.shape[2]))
            moved = np.concatenate([moved, np.broadcast_to(own, (*z.shape, own.shape[3]))], axis=3)
            if (curvature := activation_derivative(passed.activation, z, 2)).any():
                self._squares.append((moved, deltas @ above * curvature))
            moved = moved * activation_derivative(passed.activation, z, 1)[..., None]
            self._crossings.append((deltas, moved))
            moved = above[:, None] @ moved
        self._squares.append((np.concatenate([moved, passed.inputs[-1][:, :, None]], axis=3), 2))

    def __call__(self, shares: Floats) -> Floats:
        count, rows, _, size = self._squares[-1][0].shape
        hessians, weights = np.zeros((count, size, size)), np.pad(shares, (0, rows - len(shares)))[:, None]
        for moved, factors in self._squares:
            reach = moved.shape[3]
            weighted = (moved * (factors * weights)[..., None]).reshape(count, -1, reach)
            hessians[:, :reach, :reach] += moved.reshape(weighted.shape).swapaxes(1, 2) @ weighted
        for deltas, moved in self._crossings:
            reach = moved.shape[3]
            block = ((deltas * weights).swapaxes(1, 2)[:, None] @ moved.swapaxes(1, 2)).reshape(count, -1, reach)
            own = slice(reach, reach + block.shape[1])
            hessians[:, own, :reach] += block
            hessians[:, :reach, own] += block.swapaxes(1, 2)
        return hessians


def _eigenvalues(matrices: Array) -> Floats:
    """Of each symmetric matrix of a stack, in no order. Zero rows are left out of the work; NaN where not finite."""
    values, finite = np.zeros(matrices.shape[:2]), np.asarray(np.isfinite(matrices).all(axis=(1, 2)))
    values[~finite] = np.nan
    for own, matrix, used in zip(values, matrices, matrices.any(axis=2) & finite[:, None], strict=True):
        found = np.linalg.eigvalsh(matrix.compress(used, 0).compress(used, 1))
        own[: len(found)] = found
    return values


def _inner_products(vectors: Array) -> Floats:
    vectors = np.asarray(vectors, np.float64)
    return vectors @ vectors.swapaxes(-1, -2)


def _squared_rows(values: Array) -> Floats:
    return np.einsum("...i,...i->...", values, values).astype(np.float64)
