"""Every setting that changes a study's numbers, and the remedies that it compares.

A preset is changed by a TOML file, and that by single settings. All three use one flat set of names.
"""

import ast
import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError, create_model

from trainability.numerics.arguments import one_of
from trainability.numerics.remedies.remedy import Remedy
from trainability.numerics.remedies.rules import REMEDIES
from trainability.numerics.settings import FrozenSettings, Rate
from trainability.numerics.testbeds.pmnist import TESTBED as PMNIST
from trainability.numerics.testbeds.scr import TESTBED as SCR
from trainability.numerics.testbeds.tasks import Location, TaskSettings
from trainability.numerics.training.continual import TrainingSettings

from ..user_code import load_object

TESTBEDS = {"scr": SCR, "pmnist": PMNIST}
"""To add one, write a module with its stream and its `Testbed`, and name it here."""
OWN = "own"
"""The testbed of a study on the user's own model and tasks."""
OWN_ONLY = {"epochs"}
"""The settings that only such a study has."""
MOST_ROWS = 10_000_000
"""Of results.csv, and of training.csv. The paper's protocol for SCR has 120,600."""

Quantity = Literal["gain", "ranks", "forecast", "outcome", "probe", "smoothness"]
Candidates = dict[str, list[Remedy]]
"""Under each label, the remedy with each of the settings that it tries: one, unless it is tuned."""
_OF_TUNING = {"tuning_runs", "tuning_tasks", "tuning_lrs", "tune_by"}
_LR_FACTORS = (0.1, 0.3, 1, 3, 10)
_INFINITE = (math.inf, -math.inf)
_Model = TypeVar("_Model", bound=BaseModel)


class MeasuringSettings(FrozenSettings):
    """None of these affects training, so stored checkpoints can be measured under any of them."""

    measure: tuple[Quantity, ...] = Field(
        ("gain", "ranks", "forecast", "outcome", "probe"),
        description="What to measure; by default all but smoothness, which is slow. Gain and readiness always are.",
    )
    steps: tuple[PositiveInt, ...] = Field((1, 10, 100), min_length=1, description="The k of each k-step gain.")
    lr: Rate = Field(0.001, description="Step size of the SGD whose gain is measured.")
    batch_size: PositiveInt = Field(4, description="Mini-batch size for the gain and for readiness.")
    rollouts: int = Field(128, ge=2, description="How many short runs of SGD each gain is the mean of.")
    sampled_batches: int = Field(128, ge=2, description="How many mini-batches readiness_sampled draws.")
    hessian_examples: PositiveInt = Field(128, le=4096, description="Sample size for an estimated hessian_rank.")
    subsample_sizes: tuple[PositiveInt, ...] = Field((10, 100, 1000), description="Smaller samples to diagnose too.")
    subsample_batches: int = Field(16, ge=2, description="Batches of one for readiness_sampled on those samples.")
    repeated_tasks: PositiveInt = Field(1, description="Held-out tasks that are learnt twice, for the noise ceiling.")


# The testbeds and the remedies declare their own settings.
OPTIONS = {option: (kind, name) for kind in REMEDIES.values() for option, name in kind.options().items()}
"""For each option of a remedy, its class and its field there."""
_OF_TESTBEDS = {name: field for testbed in TESTBEDS.values() for name, field in testbed.settings.model_fields.items()}
_FIELDS = _OF_TESTBEDS | {option: kind.model_fields[name] for option, (kind, name) in OPTIONS.items()}
_DECLARED: Any = {name: (field.annotation, field) for name, field in _FIELDS.items()}
_OfTestbedsAndRemedies: Any = create_model("_OfTestbedsAndRemedies", __base__=TaskSettings, **_DECLARED)


class Settings(MeasuringSettings, TrainingSettings, _OfTestbedsAndRemedies):
    """The settings of the tasks, the training, the remedies and the measuring, and how much of each to do.

    The defaults here are those of "scr" with the preset "paper". Other presets, and `study`, replace some of them.
    """

    testbed: str = Field("scr", description="The testbed.")
    runs: PositiveInt = Field(20, description="Independent runs for each remedy.")
    held_out_tasks: NonNegativeInt = Field(30, description="Held-out tasks of a run; with 0, nothing is measured.")
    # A label is text, so that a folder opens without its remedies' code. No spreadsheet takes one for a formula.
    remedies: tuple[Annotated[str, Field(pattern=r"^\w")], ...] = Field(
        ("none",),
        min_length=1,
        description=f"Remedies to train under: {', '.join(REMEDIES)}, or your own FILE.py:CLASS. "
        "Each may have its settings, as in redo(threshold=0.025).",
    )
    tune: NonNegativeInt = Field(0, description="How many settings each remedy first tries, on other seeds.")
    tuning_lrs: tuple[Annotated[Rate, Field(gt=0)], ...] = Field(
        (), description="Step sizes that each of those is tried with; by default five, from train_lr/10 to 10 train_lr."
    )
    tune_by: Literal["loss", "accuracy", "test_loss", "test_accuracy"] = Field(
        "loss", description="The score over the last tenth by which trials are judged."
    )
    tuning_runs: PositiveInt = Field(2, description="Runs behind each setting that is tried.")
    tuning_tasks: NonNegativeInt = Field(0, description="Training tasks in each of those runs, if not train_tasks.")

    @property
    def title(self) -> str:
        return TESTBEDS[self.testbed].title if self.testbed in TESTBEDS else self.testbed

    @property
    def trial_tasks(self) -> int:
        return self.tuning_tasks or self.train_tasks


class RemedyChoice(NamedTuple):
    """A remedy as the user named it."""

    kind: type[Remedy]
    fixed: Mapping[str, Any] = {}
    grid: Mapping[str, Sequence[Any]] = {}
    """Values to try, in place of the class's own grid."""


def given_settings(config: Location | None, changes: Mapping[str, Any]) -> dict[str, Any]:
    """What the file says, as the single settings change it. `remedies` becomes the `RemedyChoice` of each label."""
    given, folder = dict(changes), Path()
    if config is not None:
        path = Path(config).expanduser()
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None
        in_file = {key.replace("-", "_"): value for key, value in table.items()}
        if len(in_file) < len(table):
            raise ValueError(f"{path} gives a setting twice, once with hyphens and once with underscores")
        given, folder = in_file | given, folder if "remedies" in changes else path.parent
    if "remedies" in given:
        given["remedies"] = _remedy_choices(given["remedies"], folder)
    return given


def settings_of(testbed: str, preset: str, given: Mapping[str, Any], stored: Settings | None = None) -> Settings:
    """A testbed's preset, or else the `stored` settings, with the given changes."""
    presets = TESTBEDS[one_of("testbed", testbed, TESTBEDS)].presets
    refuse_unused(OWN_ONLY & given.keys(), "it is for tr.study, and a testbed learns each example once")
    settings = changed_settings(presets[one_of("preset", preset, presets)] | {"testbed": testbed}, given, stored)
    if settings.train_examples is None:
        raise ValueError("train_examples cannot be None: a testbed's task has no size of its own")
    if settings.train_batch_size > settings.train_examples:
        raise ValueError("train_batch_size exceeds train_examples, so a task would have no step")
    return settings


def changed_settings(defaults: dict[str, Any], given: Mapping[str, Any], stored: Settings | None) -> Settings:
    """The defaults, or else the `stored` settings, with the given changes. Equal experiments get equal settings."""
    # Checkpoints are taken from a folder in order to be measured, even if that folder measured none.
    values: Any = stored.model_dump() | {"held_out_tasks": stored.held_out_tasks or 2} if stored else defaults
    settings = _validated(Settings, values | {name: _read(name, value) for name, value in given.items()})
    if settings.testbed != values["testbed"]:
        raise ValueError(f"the settings are for the testbed {settings.testbed!r}, not {values['testbed']!r}")

    changed = settings.model_dump(exclude_defaults=True).keys() & given.keys()
    names = [label.partition("(")[0] for label in settings.remedies]
    if "remedies" in given:
        names = [remedy_name(choice.kind) for choice in given["remedies"].values()]
    for name, kind in REMEDIES.items():
        if name not in names:
            refuse_unused(changed & kind.options().keys(), f"add {name} to remedies")
    if not settings.tune:
        refuse_unused(changed & _OF_TUNING, "give tune, the number of settings to try")
    of_tasks = TESTBEDS[settings.testbed].settings if settings.testbed in TESTBEDS else TaskSettings
    refuse_unused(changed & _OF_TESTBEDS.keys() - of_tasks.model_fields.keys(), "it is a setting of another testbed")
    if settings.checkpoint_every > settings.train_tasks and settings.held_out_tasks:
        raise ValueError("checkpoint_every exceeds train_tasks, which leaves no checkpoints to rank")
    rows = len(settings.remedies) * max(
        settings.runs * max(settings.checkpoint_count * settings.held_out_tasks, settings.train_tasks),
        bool(settings.tune) * settings.tuning_runs * settings.trial_tasks,
    )
    if rows > MOST_ROWS:
        raise ValueError(f"these settings make {rows:,} rows, and the limit is {MOST_ROWS:,}: use fewer runs or tasks")

    measure = tuple(each for each in get_args(Quantity) if each in ("gain", *settings.measure))
    settings = settings.model_copy(update={"steps": tuple(sorted(set(settings.steps))), "measure": measure})
    return with_subsamples_up_to(settings, settings.held_out_examples, given)


def with_subsamples_up_to(settings: Settings, examples: int, given: Mapping[str, Any]) -> Settings:
    """The ablation without the sizes that a held-out task cannot supply. If the user asked for one, it is refused."""
    largest = max(settings.subsample_sizes, default=0)
    if largest > examples and "subsample_sizes" in given:
        raise ValueError(f"subsample_sizes has {largest:,}, but a task has {examples:,} examples (held_out_examples)")
    sizes = {size for size in settings.subsample_sizes if size <= examples and settings.held_out_tasks}
    return settings.model_copy(update={"subsample_sizes": tuple(sorted(sizes))})


def refuse_unused(names: set[str], reason: str) -> None:
    if names:
        raise ValueError(f"{min(names)} would have no effect: {reason}")


def candidates(settings: Settings, choices: Mapping[str, RemedyChoice] | None = None) -> Candidates:
    """Each remedy with up to `tune` settings: its authors', and then some from its grid.

    Without `choices`, each label must name one of ours.
    """
    changed, found = settings.model_dump(exclude_defaults=True), {}
    for label in settings.remedies:
        kind, fixed, grid = choices[label] if choices else RemedyChoice(REMEDIES[one_of("remedy", label, REMEDIES)])
        # Options such as redo_every hold wherever the label is silent.
        options = {name: changed[option] for option, (of, name) in OPTIONS.items() if of is kind and option in changed}
        fixed = {**options, **fixed}
        if grid and not settings.tune:
            raise ValueError(f"{label} has a list of values for {min(grid)}: give tune, to choose among them")
        make = partial(_validated, kind, where=f"in {remedy_name(kind)}, ")
        tried = [make({**point, **fixed}) for point in kind.published[: settings.tune] if not grid]
        grid = grid or _own_grid(kind, fixed, settings.tune)
        points = [make(fixed | dict(zip(grid, point, strict=True))) for point in product(*grid.values())]
        points = [each for each in points if dict(each) not in map(dict, tried)]
        # Evenly through the grid, so that no seed decides what is tried.
        count = min(len(points), (settings.tune or 1) - len(tried))
        found[label] = tried + [points[int((number + 0.5) * len(points) / count)] for number in range(count)]
    return found


def _own_grid(kind: type[Remedy], fixed: Mapping[str, Any], tune: int) -> dict[str, Sequence[Any]]:
    """The class's grid. A budget that its first setting would use up goes to the values around that one's default."""
    grid = {name: values for name, values in kind.grid.items() if tune and name not in fixed}
    for name, values in [*grid.items()][:1]:
        if len(values) >= tune and (default := kind.model_fields[name].default) in values:
            return {name: values[max(min(values.index(default) - tune // 2, len(values) - tune), 0) :][:tune]}
    return grid


def step_sizes(settings: Settings, remedies: Candidates) -> dict[str, list[float]]:
    """Those that each remedy is tuned over, with each of its settings.

    One with fewer settings than another, such as `none`, gets more step sizes in the same range, and so as many trials.
    """
    given = sorted({*settings.tuning_lrs} or {settings.train_lr * factor for factor in _LR_FACTORS})
    trials, found = len(given) * max(map(len, remedies.values()), default=0), {}
    for label, tried in remedies.items() if settings.tune and given[0] else ():
        places = np.linspace(0, len(given) - 1, trials // len(tried))
        spread = np.exp(np.interp(places, range(len(given)), np.log(given)))
        found[label] = sorted({float(f"{lr:.4g}") for lr in spread})
    return found


def remedy_name(kind: type[Remedy]) -> str:
    return next((name for name, each in REMEDIES.items() if each is kind), kind.__name__)


def plain_settings(remedy: Remedy) -> dict[str, Any]:
    """Those of its settings that JSON can hold."""
    return {name: each for name, each in remedy if isinstance(each, int | float | str | None) and each not in _INFINITE}


def as_text(settings: Mapping[str, Any], names: Iterable[str]) -> str:
    """The named settings as the keywords of a call."""
    return ", ".join(f"{name}={value!r}" for name, value in settings.items() if name in names)


def _read(name: str, value: Any) -> Any:
    """A list may also come as a single value, or as text with commas."""
    field = Settings.model_fields[one_of("setting", name, Settings.model_fields)]
    is_list = get_origin(field.annotation) is tuple
    if is_list and isinstance(value, str):
        value = value.replace(",", " ").split()
    items = list(value) if is_list and isinstance(value, Iterable) else [value]
    if any(isinstance(item, bool) for item in items):
        raise TypeError(f"{name} cannot be true or false")
    return items if is_list else value


def _validated(kind: type[_Model], values: Mapping[str, Any], where: str = "") -> _Model:
    try:
        return kind(**values)
    except ValidationError as error:
        fault = error.errors()[0]
        wrong = "must be given" if fault["type"] == "missing" else f"cannot be {fault['input']!r}"
        setting = f"{fault['loc'][0]} {wrong}: " if fault["loc"] else ""
        raise ValueError(where + setting + fault["msg"].lower()) from None


def _remedy_choices(given: Any, folder: Path) -> dict[str, RemedyChoice]:
    """By label, in the order of `REMEDIES`, and then the user's own. A file is looked for in `folder`."""
    if isinstance(given, str):
        # The commas that are not within brackets, which nest at most twice, as in Mine(sizes=(1, 2)).
        given = re.findall(r"(?:\((?:[^()]|\([^()]*\))*\)|[^,])+", given)
    if isinstance(given, Mapping):
        labelled = [(label, _choice(each, folder)[1]) for label, each in given.items()]
    else:
        is_one = isinstance(given, Remedy) or not isinstance(given, Iterable)
        labelled = [_choice(each, folder) for each in ([given] if is_one else given)]
    choices: dict[str, RemedyChoice] = {}
    for label, choice in labelled:
        if not isinstance(label, str) or not re.match(r"\w", label):
            raise ValueError(f"a remedy's label must be text that starts with a letter or a digit, got {label!r}")
        if label == "none" and choice.kind is not Remedy:
            raise ValueError("the label 'none' is for training without a remedy, which the others are compared with")
        # Labels become file names, and some file systems ignore case.
        if choices.get(label) != choice and label.casefold() in map(str.casefold, choices):
            raise ValueError(f"two remedies have the label {label}: give a dict of remedies under labels of your own")
        choices[label] = choice
    places = {kind: place for place, kind in enumerate(REMEDIES.values())}
    return dict(sorted(choices.items(), key=lambda item: (item[0] != "none", places.get(item[1].kind, math.inf))))


def _choice(given: Any, folder: Path) -> tuple[str, RemedyChoice]:
    """A remedy's label and choice, from an object, a class, or text such as `redo(every=5)` or `mine.py:Mine`."""
    if isinstance(given, Remedy):
        name, shown = remedy_name(type(given)), as_text(plain_settings(given), given.model_fields_set)
        fixed = {setting: value for setting, value in given if setting in given.model_fields_set}
        return f"{name}({shown})" if shown else name, RemedyChoice(type(given), fixed)
    if not isinstance(given, str):
        return remedy_name(_remedy_class(given, repr(given))), RemedyChoice(given)
    file, _, label = given.strip().rpartition(".py:")
    name, settings = _name_and_settings(label)
    if file:
        kind = _remedy_class(load_object(f"{folder / Path(file).expanduser()}.py:{name}", "CLASS"), given)
    else:
        kind = REMEDIES[one_of("remedy", name, REMEDIES)]
    choice: Any = RemedyChoice(kind, {}, {})
    for setting, value in settings.items():
        one_of(f"setting of {name}", setting, kind.model_fields)
        (choice.grid if isinstance(value, list) else choice.fixed)[setting] = value
    return label, choice


def _remedy_class(kind: Any, shown: str) -> type[Remedy]:
    if not (isinstance(kind, type) and issubclass(kind, Remedy)):
        raise TypeError(f"{shown} is not a remedy: give a name, or a subclass of tr.remedies.Remedy or its instance")
    return kind


def _name_and_settings(label: str) -> tuple[str, dict[Any, Any]]:
    """Nothing is run. A bare word is text, since shells take quotes away."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.List):
            return [*map(value, node.elts)]
        return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)

    with suppress(SyntaxError, ValueError):
        match ast.parse(label, mode="eval").body:
            case ast.Name(name):
                return name, {}
            case ast.Call(ast.Name(name), [], keywords):
                settings = {each.arg: value(each.value) for each in keywords}
                if len(settings) == len(keywords) and [] not in settings.values():
                    return name, settings
    raise ValueError(f"cannot read the remedy {label!r}: write NAME or FILE.py:CLASS, and any (SETTING=VALUE, ...)")
