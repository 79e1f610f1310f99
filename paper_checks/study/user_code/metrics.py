"""A user's metrics as code: their names, and a fingerprint that an edit changes."""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType

from trainability.numerics.diagnostics.table import DIAGNOSTICS
from trainability.numerics.measuring.outcome import OUTCOME_COLUMNS

from ...user_metric import PLACE, Metric, declared_settings, metric_name
from ..storage.csv_files import SUBSAMPLING_KEYS
from .shipping import pack

_TAKEN = {*DIAGNOSTICS, *SUBSAMPLING_KEYS, *OUTCOME_COLUMNS, "plain_rollouts", "gain"}


@dataclass(frozen=True)
class UserMetric:
    name: str
    function: Metric
    horizons: dict[str, int]
    """The `steps` to give the function for each of its columns."""
    fingerprint: str | None
    """None if its code cannot be told from an edited version."""


def user_metrics(given: Metric | Iterable[Metric] | Mapping[str, Metric], steps: tuple[int, ...]) -> list[UserMetric]:
    """From one function, several, or a mapping of names to functions."""
    if isinstance(given, Mapping):
        named = list(given.items())
    else:
        functions = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        named = [(metric_name(function).strip("<>"), function) for function in functions]
    metrics = [_prepared(name, function, steps) for name, function in named]
    # Names become folders, and some file systems ignore case.
    if len({metric.name.casefold() for metric in metrics}) < len(metrics):
        raise ValueError(f"two metrics share a name: {', '.join(metric.name for metric in metrics)}")
    return metrics


def _prepared(name: str, function: Metric, steps: tuple[int, ...]) -> UserMetric:
    by_horizon = "steps" in declared_settings(function, PLACE)
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f"a metric's name must be a Python identifier, got {name!r}")
    if name in _TAKEN or re.fullmatch(r"gain_({0})_.*|.*_({0})".format("|".join(map(str, steps))), name):
        raise ValueError(f"the name {name!r} would clash with a built-in column or a horizon: rename the metric")
    horizons = {f"{name}_{k}": k for k in steps} if by_horizon else {name: steps[0]}
    home = _home(function)
    packed = pack(function, [home] if home else [])
    return UserMetric(name, function, horizons, _fingerprint(packed, home) if packed else None)


def _home(function: Metric) -> ModuleType | None:
    inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return sys.modules.get(inner.__module__)


def _fingerprint(packed: bytes, home: ModuleType | None) -> str:
    """Of the code with the values that it refers to, of its file, and of the modules loaded from beside that."""
    own = getattr(home, "__file__", None)
    folder = Path(own).parent if own else Path.cwd()
    digest = hashlib.sha256(packed)
    for name, module in sorted(sys.modules.copy().items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if not file or name.partition(".")[0] == "trainability" or "site-packages" in file:
            continue
        if Path(file).is_relative_to(folder) and Path(file).is_file():
            digest.update(Path(file).read_bytes())
    return digest.hexdigest()
