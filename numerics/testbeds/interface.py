"""What an experiment needs of a testbed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from trainability.numerics.progress import Progress, silent
from trainability.numerics.testbeds.settings import Remedy, Settings

if TYPE_CHECKING:
    import torch

Checkpoints = NDArray[np.float32]
"""One row for each checkpoint: the weights as `torch.nn.utils.parameters_to_vector` lays them out."""
Columns = dict[str, NDArray[np.float64]]
"""One value for each checkpoint under each name; NaN where it cannot be measured."""


class Images(NamedTuple):
    """Flattened uint8 images and their classes."""

    train_pixels: NDArray[np.uint8]
    train_labels: NDArray[np.uint8]
    test_pixels: NDArray[np.uint8]
    test_labels: NDArray[np.uint8]


@dataclass(frozen=True)
class TrainedRun:
    checkpoints: Checkpoints
    ages: NDArray[np.int64]
    """Tasks trained on before each checkpoint, from 0."""
    online: Columns
    """For each training task `loss` and `fresh_loss`, and for a classifier `accuracy` and `fresh_accuracy`.
    The fresh network's are NaN except on the first task after each checkpoint."""


@dataclass(frozen=True)
class Measurements:
    cells: Columns
    """Each diagnostic but `age`, and for each k `forecast_k`, `plain_rollouts_k`,
    `gain_k`, `gain_k_stderr`, `gain_k_half_a`, `gain_k_half_b` and
    `gain_k_diverged`. The last counts rollouts; one that diverged has a gain of −∞, and so then has the mean."""
    subsampled: dict[int, Columns]
    """The diagnostics again, for each of the ablation's sizes that a held-out task can supply."""


class Testbed(Protocol):
    """Picklable. Each result depends on the settings and the indices alone, however the work is split."""

    settings: Settings
    loss: str
    hessian_method: Literal["exact", "gram"]
    """How `hessian_rank` is found: "exact", or "gram" from per-example gradients."""
    runs_per_job: int
    """How many runs `train` should be given at once."""

    def train(self, runs: Sequence[int], remedy: Remedy, progress: Progress = silent) -> list[TrainedRun]: ...

    def measure(self, run: int, task: int, checkpoints: Checkpoints, device: str = "cpu") -> Measurements: ...

    def held_out(self, run: int, task: int) -> tuple[NDArray[np.float32], NDArray[np.generic]]:
        """The inputs and labels of a held-out task, one row for each example."""

    def module(self, checkpoint: NDArray[np.float32]) -> "torch.nn.Module": ...

    def estimate_seconds(self) -> tuple[float, float]:
        """From a short trial on one core: one `train` job, and one `measure` of all of a run's checkpoints."""
