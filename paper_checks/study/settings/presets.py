"""An experiment's settings: a preset, then a TOML file, then single settings."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from trainability.numerics.arguments import one_of
from trainability.numerics.testbeds.settings import Remedy, Settings

MOST_ROWS = 10_000_000
"""Of results.csv, and of training.csv. The paper's protocol for SCR has 120,600."""

# The paper leaves train_lr and init open. benchmarks/sweep.py chose them.
_SCR: dict[str, Any] = {"testbed": "scr", "train_lr": 0.01, "init": "kaiming"}
_PMNIST: dict[str, Any] = {
    "testbed": "pmnist",
    "widths": (100, 100, 100),
    "train_lr": 0.001,
    "init": "kaiming",
    "train_tasks": 800,
    "train_examples": 10_000,
    "held_out_tasks": 10,
    "subsample_sizes": (100, 1000),
}
PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "scr": {
        "quick": _SCR | {"runs": 4, "train_tasks": 200, "held_out_tasks": 5, "rollouts": 32},
        "standard": _SCR | {"runs": 8, "held_out_tasks": 10},
        "paper": _SCR,
    },
    "pmnist": {
        "quick": _PMNIST
        | {"runs": 2, "train_tasks": 40, "train_examples": 2000}
        | {"held_out_tasks": 2, "held_out_examples": 1000, "rollouts": 16},
        "standard": _PMNIST | {"runs": 5, "checkpoint_every": 20, "held_out_tasks": 5, "rollouts": 64},
        "paper": _PMNIST,
    },
}
_REMEDY_OF = {"weight_decay": "weight_decay", "shrink": "shrink_perturb", "perturb": "shrink_perturb"}
_SCR_ONLY = ("slow_bits", "random_bits", "teacher_units")


def read_config(path: Path) -> dict[str, Any]:
    """The settings in a TOML file. Keys may be spelt as options are, with hyphens."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
    chosen = {key.replace("-", "_"): value for key, value in table.items()}
    if len(chosen) < len(table):
        raise ValueError(f"{path} gives a setting twice, once with hyphens and once with underscores")
    return chosen


def settings_of(testbed: str, preset: str, chosen: Mapping[str, Any]) -> Settings:
    """The preset with the chosen settings changed. Equal experiments get equal settings, however they are spelt."""
    presets = PRESETS[one_of("testbed", testbed, PRESETS)]
    values = presets[one_of("preset", preset, presets)] | {name: _read(name, value) for name, value in chosen.items()}
    if values["testbed"] != testbed:
        raise ValueError(f"the settings are for the testbed {values['testbed']!r}, not {testbed!r}")
    settings = _validated(values)
    sizes = sorted(size for size in set(settings.subsample_sizes) if size <= settings.held_out_examples)
    if "subsample_sizes" in chosen and set(settings.subsample_sizes) - set(sizes):
        raise ValueError(f"subsample_sizes must not exceed held_out_examples, which is {settings.held_out_examples}")
    remedies = [remedy for remedy in get_args(Remedy) if remedy in settings.remedies]
    tidy = {"steps": sorted(set(settings.steps)), "subsample_sizes": sizes, "remedies": remedies}
    settings = _validated(settings.model_dump() | tidy)
    _check_together(settings)
    return settings


def _read(name: str, value: Any) -> Any:
    """A list may also come as a single value, or as text with commas."""
    field = Settings.model_fields[one_of("setting", name, Settings.model_fields)]
    is_list = get_origin(field.annotation) is tuple
    if is_list and isinstance(value, str):
        value = value.replace(",", " ").split()
    elif is_list:
        value = list(value) if isinstance(value, Iterable) else [value]
    if any(isinstance(item, bool) for item in (value if is_list else [value])):
        raise TypeError(f"{name} cannot be true or false")
    return value


def _validated(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        where = f"{fault['loc'][0]} cannot be {fault['input']!r}: " if fault["loc"] else ""
        raise ValueError(where + fault["msg"][0].lower() + fault["msg"][1:]) from None


def _check_together(settings: Settings) -> None:
    if settings.checkpoint_every > settings.train_tasks:
        raise ValueError(
            f"checkpoint_every ({settings.checkpoint_every}) exceeds train_tasks ({settings.train_tasks}), "
            "which leaves no checkpoints to rank"
        )
    for name in settings.model_dump(exclude_defaults=True):
        if name in _REMEDY_OF and _REMEDY_OF[name] not in settings.remedies:
            raise ValueError(f"{name} would have no effect: add {_REMEDY_OF[name]} to remedies")
        if name in _SCR_ONLY and settings.testbed != "scr":
            raise ValueError(f"{name} would have no effect: it is a setting of scr")
    cells = settings.checkpoint_count * settings.held_out_tasks
    rows = len(settings.remedies) * settings.runs * max(cells, settings.train_tasks)
    if rows > MOST_ROWS:
        raise ValueError(f"these settings make {rows:,} rows, and the limit is {MOST_ROWS:,}: use fewer runs or tasks")
