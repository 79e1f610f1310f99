"""The settings of measuring, and the batches that they give every checkpoint of a run on a held-out task."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from ..generators import Purpose, derived_seed
from ..settings import Rate, SeededSettings

Quantity = Literal["gain", "ranks", "forecast", "outcome", "probe", "smoothness"]


class MeasuringSettings(SeededSettings):
    """None of these affects training, so stored checkpoints can be measured under any of them."""

    measure: tuple[Quantity, ...] = Field(
        ("gain", "ranks", "forecast", "outcome", "probe"),
        description="What to measure; by default all but smoothness. The gain and readiness are always measured.",
    )
    steps: tuple[PositiveInt, ...] = Field((1, 10, 100), min_length=1, description="Horizons k of the gain.")
    lr: Rate = Field(0.001, description="SGD step size of the gain.")
    batch_size: PositiveInt = Field(4, description="SGD mini-batch of the gain and of readiness.")
    rollouts: int = Field(128, ge=2, description="Rollouts behind each gain.")
    sampled_batches: int = Field(128, ge=2, description="Mini-batches behind readiness_sampled.")
    hessian_examples: PositiveInt = Field(
        128, le=4096, description="Per-example gradients behind hessian_rank, where the exact Hessian is too large."
    )
    subsample_sizes: tuple[PositiveInt, ...] = Field((10, 100, 1000), description="Examples in the ablation.")
    subsample_batches: int = Field(16, ge=2, description="Batches of one behind the ablation's readiness_sampled.")
    repeated_tasks: PositiveInt = Field(
        1, description="Held-out tasks of each run that are learnt again in another order, for the outcome's ceiling."
    )


def ablation_sizes(settings: MeasuringSettings, examples: int) -> list[int]:
    return [size for size in dict.fromkeys(settings.subsample_sizes) if size <= examples]


def rollout_seed(settings: MeasuringSettings, run: int, task: int) -> int:
    return derived_seed(settings.seed, Purpose.ROLLOUTS, run, task)


def sampling(settings: MeasuringSettings, run: int, task: int, size: int | None) -> tuple[int, int, int]:
    """The sampled estimator's seed, batches and batch size, on the whole task or on its first `size` examples."""
    seed = derived_seed(settings.seed, Purpose.SAMPLED_READINESS, run, task, size or 0)
    return (seed, settings.subsample_batches, 1) if size else (seed, settings.sampled_batches, settings.batch_size)


def sampled_batches(
    settings: MeasuringSettings, examples: int, run: int, task: int, size: int | None
) -> NDArray[np.int64]:
    seed, *shape = sampling(settings, run, task, size)
    return np.random.default_rng(seed).integers(size or examples, size=shape)
