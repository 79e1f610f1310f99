"""An experiment's settings: a preset, then a TOML file, then single settings."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from trainability.numerics.arguments import one_of
from trainability.numerics.measuring.settings import Quantity
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.testbeds.table import TESTBEDS
from trainability.numerics.testbeds.tasks import Location, TaskSettings

from .flat import OWN, OwnSettings, Settings
from .remedy_choices import built_in_choices, remedy_choices

MOST_ROWS = 10_000_000
"""Of results.csv, and of training.csv. The paper's protocol for SCR has 120,600."""
DEFAULT_PRESET = "quick"
DEFAULT_HELD_OUT_TASKS = 2


def given_settings(config: Location | None, changes: Mapping[str, Any]) -> dict[str, Any]:
    """What the file says, as the single settings change it. `remedies` becomes the choice behind each label."""
    path = None if config is None else Path(config).expanduser()
    given = (read_config(path) if path else {}) | dict(changes)
    if "remedies" in given:
        folder = path.parent if path and "remedies" not in changes else Path()
        given["remedies"] = remedy_choices(given["remedies"], folder)
    return given


def choose_settings(
    testbed: str, preset: str | None, given: Mapping[str, Any], stored: tuple[str, Settings] | None = None
) -> tuple[str, Settings]:
    """The preset's name, and its settings as the given ones change them.

    The `stored` preset's name and settings, of checkpoints that exist already, stand in unless another is named.
    """
    chosen = dict(given)
    in_file = chosen.pop("preset", stored[0] if stored else DEFAULT_PRESET)
    preset = in_file if preset is None else preset
    base = stored[1] if stored and stored[0] == preset else None
    return preset, settings_of(testbed, preset, chosen, base)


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


def settings_of(testbed: str, preset: str, chosen: Mapping[str, Any], base: Settings | None = None) -> Settings:
    """The preset, or else `base`, with the chosen changes. Equal experiments get equal settings, however spelt."""
    presets = TESTBEDS[one_of("testbed", testbed, TESTBEDS)].presets
    values = {"testbed": testbed} | presets[one_of("preset", preset, presets)]
    for name in chosen.keys() & OwnSettings.model_fields:
        raise ValueError(f"{name} is a setting of tr.study: the testbeds learn one example at a time, in one pass")
    return changed_settings(to_be_measured(base) if base else values, chosen)


def to_be_measured(stored: Settings) -> dict[str, Any]:
    """Checkpoints are taken from a folder in order to be measured, even if that folder measured none."""
    return stored.model_dump() | {"held_out_tasks": stored.held_out_tasks or DEFAULT_HELD_OUT_TASKS}


def changed_settings(values: Mapping[str, Any], chosen: Mapping[str, Any]) -> Settings:
    given = "remedies" in chosen
    choices = remedy_choices(chosen["remedies"]) if given else built_in_choices(values.get("remedies", ["none"]))
    changes = {name: _read(name, list(choices) if name == "remedies" else value) for name, value in chosen.items()}
    if changes.get("testbed", values["testbed"]) != values["testbed"]:
        raise ValueError(f"the settings are for the testbed {changes['testbed']!r}, not {values['testbed']!r}")
    kinds = {choice.kind for choice in choices.values()}
    unused = {option: name for name, kind in REMEDIES.items() if kind not in kinds for option in kind.options()}
    settings = _validated({name: each for name, each in values.items() if not (given and name in unused)} | changes)
    for option in sorted(changes.keys() & unused.keys() & settings.changed().keys()):
        raise ValueError(f"{option} would have no effect: add {unused[option]} to remedies")
    sizes = sorted(size for size in set(settings.subsample_sizes) if size <= settings.held_out_examples)
    if "subsample_sizes" in chosen and set(settings.subsample_sizes) - set(sizes):
        raise ValueError(f"subsample_sizes must not exceed held_out_examples, which is {settings.held_out_examples}")
    tidy: dict[str, Any] = {
        "steps": sorted(set(settings.steps)),
        "subsample_sizes": sizes * bool(settings.held_out_tasks),
    }
    tidy["measure"] = [each for each in get_args(Quantity) if each == "gain" or each in settings.measure]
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
    if settings.checkpoint_every > settings.train_tasks and settings.held_out_tasks:
        raise ValueError(
            f"checkpoint_every ({settings.checkpoint_every}) exceeds train_tasks ({settings.train_tasks}), "
            "which leaves no checkpoints to rank"
        )
    if settings.train_examples is None and settings.testbed != OWN:
        raise ValueError("train_examples cannot be None: a testbed's task has no size of its own")
    for name in sorted(settings.changed().keys() - TaskSettings.model_fields):
        if name in ("tuning_runs", "tuning_tasks") and not settings.tune:
            raise ValueError(f"{name} would have no effect: give tune, the number of settings that each remedy tries")
        testbeds = [key for key, testbed in TESTBEDS.items() if name in testbed.settings.model_fields]
        if testbeds and settings.testbed not in testbeds:
            raise ValueError(f"{name} would have no effect: it is a setting of {' and '.join(testbeds)}")
    cells = settings.checkpoint_count * settings.held_out_tasks
    rows = len(settings.remedies) * settings.runs * max(cells, settings.train_tasks)
    rows = max(rows, len(settings.remedies) * bool(settings.tune) * settings.tuning_runs * settings.trial_tasks)
    if rows > MOST_ROWS:
        raise ValueError(f"these settings make {rows:,} rows, and the limit is {MOST_ROWS:,}: use fewer runs or tasks")
