"""An experiment's settings: a preset, then a TOML file, then single settings."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError

from trainability.numerics.arguments import one_of
from trainability.numerics.measuring.settings import Quantity
from trainability.numerics.testbeds.table import TESTBEDS
from trainability.numerics.testbeds.tasks import Location
from trainability.numerics.training.remedies.table import REMEDIES
from trainability.paper_checks.study.settings.flat import Settings

MOST_ROWS = 10_000_000
"""Of results.csv, and of training.csv. The paper's protocol for SCR has 120,600."""
DEFAULT_PRESET = "quick"


def choose_settings(
    testbed: str,
    preset: str | None,
    config: Location | None,
    changes: Mapping[str, Any],
    stored: tuple[str, Settings] | None = None,
) -> tuple[str, Settings]:
    """The preset's name, and its settings as the file and then the single settings change them.

    The `stored` preset's name and settings, of checkpoints that exist already, stand in unless another is named.
    """
    chosen = read_config(Path(config).expanduser()) if config is not None else {}
    in_file = chosen.pop("preset", stored[0] if stored else DEFAULT_PRESET)
    preset = in_file if preset is None else preset
    base = stored[1] if stored and stored[0] == preset else None
    return preset, settings_of(testbed, preset, chosen | dict(changes), base)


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
    changes = {name: _read(name, value) for name, value in chosen.items()}
    if base:
        dropped = [REMEDIES[name] for name in REMEDIES if name not in changes.get("remedies", base.remedies)]
        values = base.model_dump(exclude={name for remedy in dropped for name in remedy.options()})
    values |= changes
    if values["testbed"] != testbed:
        raise ValueError(f"the settings are for the testbed {values['testbed']!r}, not {testbed!r}")
    settings = _validated(values)
    sizes = sorted(size for size in set(settings.subsample_sizes) if size <= settings.held_out_examples)
    if "subsample_sizes" in chosen and set(settings.subsample_sizes) - set(sizes):
        raise ValueError(f"subsample_sizes must not exceed held_out_examples, which is {settings.held_out_examples}")
    remedies = sorted({one_of("remedy", name, REMEDIES) for name in settings.remedies}, key=list(REMEDIES).index)
    tidy: dict[str, Any] = {"steps": sorted(set(settings.steps)), "subsample_sizes": sizes, "remedies": remedies}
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
    if settings.checkpoint_every > settings.train_tasks:
        raise ValueError(
            f"checkpoint_every ({settings.checkpoint_every}) exceeds train_tasks ({settings.train_tasks}), "
            "which leaves no checkpoints to rank"
        )
    for name in settings.model_dump(exclude_defaults=True):
        remedies = [key for key, remedy in REMEDIES.items() if name in remedy.options()]
        if remedies and not set(remedies) & set(settings.remedies):
            raise ValueError(f"{name} would have no effect: add {' or '.join(remedies)} to remedies")
        testbeds = [key for key, testbed in TESTBEDS.items() if name in testbed.settings.model_fields]
        if testbeds and settings.testbed not in testbeds:
            raise ValueError(f"{name} would have no effect: it is a setting of {' and '.join(testbeds)}")
    cells = settings.checkpoint_count * settings.held_out_tasks
    rows = len(settings.remedies) * settings.runs * max(cells, settings.train_tasks)
    if rows > MOST_ROWS:
        raise ValueError(f"these settings make {rows:,} rows, and the limit is {MOST_ROWS:,}: use fewer runs or tasks")
