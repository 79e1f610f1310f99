"""The settings of a study on the user's own model: smaller defaults, since torch is slower than the engine."""

from collections.abc import Mapping
from typing import Any

from trainability.numerics.training.continual import TrainingSettings

from .flat import OWN, Settings
from .presets import DEFAULT_HELD_OUT_TASKS, changed_settings, to_be_measured

_WHOLE = 2**62
_DEFAULTS = {
    "testbed": OWN,
    "runs": 3,
    "train_tasks": 20,
    "train_lr": 0.001,
    "train_examples": None,
    "held_out_tasks": DEFAULT_HELD_OUT_TASKS,
    "rollouts": 8,
    "sampled_batches": 32,
    "subsample_sizes": (),
    "measure": ("gain", "ranks", "outcome", "probe"),
}
_OF_ANY_TRAINING = {"seed", "optimizer", "train_lr", "train_tasks", "checkpoint_every"}
_OF_OUR_NETWORKS = {*TrainingSettings.model_fields, "hessian_examples"} - _OF_ANY_TRAINING
_WITHOUT_EFFECT = {
    "ours": set(),
    "function": {"train_examples"},
    "saved": {"train_examples", "train_tasks", "checkpoint_every", "remedies", "tune"},
}
_TRAINING = {"function": "your function does the training", "saved": "the checkpoints are already trained"}


def own_settings(
    given: Mapping[str, Any], stored: Settings | None, training: str, saved: tuple[int, int] | None, *, measures: bool
) -> Settings:
    """`stored` stands in for the defaults. `saved` has the numbers of runs and of checkpoints that the user brings."""
    for name in given:
        if name in _OF_OUR_NETWORKS or name in _WITHOUT_EFFECT[training]:
            cause = "it is a setting of bench's networks" if name in _OF_OUR_NETWORKS else _TRAINING[training]
            raise ValueError(f"{name} would have no effect: {cause}")
    values = (to_be_measured(stored) if stored else _DEFAULTS) | {"held_out_examples": _WHOLE}
    if not stored:
        values |= {"checkpoint_every": 1} | ({"runs": saved[0], "train_tasks": saved[1] - 1} if saved else {})
    settings = changed_settings(values if measures else values | {"held_out_tasks": 0}, given)
    if settings.held_out_tasks and not measures:
        raise ValueError("held_out_tasks would have no effect: held_out is None")
    if saved and settings.runs > saved[0]:
        raise ValueError(
            f"runs is {settings.runs}, but the checkpoints are of {saved[0]}: give a list, one entry a run"
        )
    derived = {
        "checkpoint_every": 1 if saved else max(settings.train_tasks // 10, 1),
        "train_batch_size": settings.batch_size,
    }
    return settings if stored else settings.model_copy(update={name: derived[name] for name in derived.keys() - given})


def fitted_to_held_out(settings: Settings, given: Mapping[str, Any], sizes: list[int]) -> Settings:
    """Once the held-out tasks' sizes are known."""
    examples = min(settings.held_out_examples, max(sizes, default=1))
    if sizes and (too_many := [size for size in settings.subsample_sizes if size > min(sizes)]):
        if "subsample_sizes" in given:
            raise ValueError(f"subsample_sizes has {too_many[0]:,}, but a held-out task has {min(sizes):,} examples")
        settings = settings.model_copy(update={"subsample_sizes": settings.subsample_sizes[: -len(too_many)]})
    return settings.model_copy(update={"held_out_examples": examples})
