"""Gains and diagnostics of checkpoints on one held-out task, through the engine."""

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.arguments import horizons
from trainability.numerics.batches import draw_batches
from trainability.numerics.engine.network import Architecture, ExampleTable, Layers, RolloutPlan
from trainability.numerics.engine.passes import with_bias_input
from trainability.numerics.engine.reductions import fold_constant_inputs
from trainability.numerics.engine.routes import rollout_losses
from trainability.numerics.measuring.forecasting import forecast_columns, forecast_seed, plain_rollouts
from trainability.numerics.measuring.stacked_diagnostics import Diagnosis, Sample
from trainability.numerics.quantities import relative_gain
from trainability.numerics.randomness import Stream, derived_seed
from trainability.numerics.testbeds.interface import Checkpoints, Columns, Measurements
from trainability.numerics.testbeds.settings import Settings
from trainability.numerics.testbeds.tasks import Task

# Checkpoints are diagnosed together while their largest array has about this many values.
_STACK_VALUES = 2**19


def ablation_sizes(settings: Settings) -> list[int]:
    return [size for size in dict.fromkeys(settings.subsample_sizes) if size <= settings.held_out_examples]


def rollout_batches(settings: Settings, run: int, task: int) -> NDArray[np.int64]:
    """The examples in each batch, as (rollouts, steps, batch size)."""
    seed = derived_seed(settings.seed, Stream.ROLLOUTS, run, task)
    return draw_batches(settings.held_out_examples, settings.rollouts, max(settings.steps), settings.batch_size, seed)


def sampling(settings: Settings, run: int, task: int, size: int | None) -> tuple[int, int, int]:
    """The sampled estimator's seed, batches and batch size, on the whole task or on its first `size` examples."""
    seed = derived_seed(settings.seed, Stream.SAMPLED_READINESS, run, task, size or 0)
    return (seed, settings.subsample_batches, 1) if size else (seed, settings.sampled_batches, settings.batch_size)


def sampled_batches(settings: Settings, run: int, task: int, size: int | None) -> NDArray[np.int64]:
    seed, *shape = sampling(settings, run, task, size)
    return np.random.default_rng(seed).integers(size or settings.held_out_examples, size=shape)


def gain_columns(k: int, gains: NDArray[np.float64]) -> Columns:
    """Summarise gains of shape (checkpoints, rollouts), which are −∞ where a rollout diverged."""
    gains, half = np.ascontiguousarray(gains), gains.shape[1] // 2
    return {
        f"gain_{k}": gains.mean(axis=1),
        f"gain_{k}_stderr": gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1]),
        f"gain_{k}_half_a": gains[:, :half].mean(axis=1),
        f"gain_{k}_half_b": gains[:, half:].mean(axis=1),
        f"gain_{k}_diverged": (~np.isfinite(gains)).sum(axis=1).astype(np.float64),
    }


def stack_columns(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def measure_with_engine(
    settings: Settings,
    network: Architecture,
    held_out: Task,
    indices: tuple[int, int],
    checkpoints: Checkpoints,
    exact: bool,
) -> Measurements:
    """`indices` are the run and the task, and `exact` asks for the exact Hessian."""
    # Regression is diagnosed in float64, where its few distinct rows make that cheap.
    vectors = checkpoints.astype(np.float64 if network.loss == "mse" else np.float32)
    # A ReLU could hide an infinite weight.
    vectors[~np.isfinite(vectors).all(axis=1)] = np.nan
    layers = network.split(vectors)
    forecasts = forecast_columns(settings, network, layers, held_out, forecast_seed(settings, *indices))
    network, layers, table = fold_constant_inputs(network, layers, held_out.table)
    batches = held_out.picks[rollout_batches(settings, *indices)]
    plan = RolloutPlan(batches, horizons(settings.steps), settings.lr, held_out.shares(), settings.checkpoint_count)
    count, seed = plain_rollouts(settings, checkpoints.shape[1], *indices)
    batches = held_out.picks[draw_batches(len(held_out.picks), count, plan.steps[-1], settings.batch_size, seed)]
    rival = _gains(network, layers, table, plan._replace(batches=batches))
    forecasts |= {f"plain_rollouts_{k}": rival[f"gain_{k}"] for k in plan.steps}
    sizes = ablation_sizes(settings)
    samples = [
        Sample(
            held_out.shares(size),
            held_out.picks[sampled_batches(settings, *indices, size)],
            held_out.picks[:size][: settings.hessian_examples],
        )
        for size in (None, *sizes)
    ]
    norms = np.array([np.sqrt(np.square(row, dtype=np.float64).sum()) for row in vectors])
    whole, *ablation = (
        columns | {"weight_norm": norms}
        for columns in _diagnostics(network, layers, table, samples, settings.batch_size, exact)
    )
    return Measurements(
        _gains(network, layers, table, plan) | whole | forecasts, dict(zip(sizes, ablation, strict=True))
    )


def _gains(network: Architecture, layers: Layers, table: ExampleTable, plan: RolloutPlan) -> Columns:
    losses = rollout_losses(network, layers, table, plan)
    initial = losses[:, :, 0]
    columns: Columns = {}
    for horizon, k in enumerate(plan.steps, start=1):
        final = losses[:, :, horizon]
        gains = np.where(np.isfinite(final), relative_gain(initial, final), -np.inf)
        columns |= gain_columns(k, np.where(np.isfinite(initial), gains, np.nan))
    return columns


def _diagnostics(
    network: Architecture, layers: Layers, table: ExampleTable, samples: list[Sample], batch_size: int, exact: bool
) -> list[Columns]:
    inputs = with_bias_input(table.inputs.astype(layers[0].dtype, copy=False), network.bias_inputs[0])[None]
    rows, widest = len(table.inputs), max(network.sizes[1:])
    values = rows * max(rows, widest * (network.parameter_count if exact else 1))
    stack = max(1, _STACK_VALUES // values) if network.is_narrow else 1
    parts = []
    for start in range(0, len(layers[0]), stack):
        diagnosis = Diagnosis(network, [layer[start : start + stack] for layer in layers], inputs, table.targets, exact)
        parts.append([diagnosis.of(sample, batch_size) for sample in samples])
    return [stack_columns(list(columns)) for columns in zip(*parts, strict=True)]
