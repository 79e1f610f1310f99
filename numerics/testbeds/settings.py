"""Every setting that changes an experiment's numbers. The defaults are the paper's protocol for SCR."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from trainability.numerics.engine.activations import Activation

Remedy = Literal["none", "weight_decay", "shrink_perturb"]
Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    testbed: Literal["scr", "pmnist"] = Field("scr", description="The testbed.")
    seed: NonNegativeInt = Field(0, description="Seed of everything random.")

    slow_bits: PositiveInt = Field(15, le=1000, description="SCR: input bits of which one flips between tasks.")
    random_bits: PositiveInt = Field(5, le=10, description="SCR: input bits drawn afresh for each example.")
    teacher_units: PositiveInt = Field(100, le=10_000, description="SCR: linear threshold units of the teacher.")

    widths: tuple[PositiveInt, ...] = Field((5, 5), min_length=1, description="Width of each hidden layer.")
    activation: Activation = Field("relu", description="The hidden layers' activation.")
    init: Literal["kaiming", "torch"] = Field(
        "kaiming", description="Initial weights: Kaiming-uniform with zero biases, or torch's default."
    )

    optimizer: Literal["adam", "sgd"] = Field("adam", description="Optimiser of the continual training.")
    train_lr: Rate = Field(0.01, description="Step size of the continual training.")
    runs: PositiveInt = Field(20, description="Independent runs for each remedy.")
    train_tasks: PositiveInt = Field(1000, description="Training tasks in a run.")
    train_examples: PositiveInt = Field(1000, description="Examples in a training task, seen one at a time.")
    checkpoint_every: PositiveInt = Field(5, description="Training tasks between checkpoints.")

    remedies: tuple[Remedy, ...] = Field(("none",), min_length=1, description="Remedies to train under.")
    weight_decay: Rate = Field(0.01, description="Decoupled weight decay of the weight_decay remedy.")
    shrink: Rate = Field(0.8, le=1, description="shrink_perturb multiplies the weights by this between tasks.")
    perturb: Rate = Field(0.1, description="shrink_perturb then adds this multiple of fresh initial weights.")

    held_out_tasks: PositiveInt = Field(30, description="Held-out tasks for each run.")
    held_out_examples: PositiveInt = Field(10_000, description="Examples in a held-out task.")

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

    @property
    def checkpoint_count(self) -> int:
        """Checkpoints in a run, with the one before training."""
        return self.train_tasks // self.checkpoint_every + 1
