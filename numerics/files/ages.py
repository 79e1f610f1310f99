"""Finding the checkpoints of one run, and their ages.

A run is one series of names that differ only in their numbers, and the age is the whole number that differs. Where
several do, it is the one beside a word that counts training, as in `step_1000` or `1000_steps`. Those before it
must rise with it, or the files are of several runs; those after it, such as a score, are ignored.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from os import PathLike
from os.path import commonpath
from pathlib import Path
from typing import Any, NamedTuple

from ..arguments import whole_number
from .checkpoints import FOLDER_FILES

SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".tar", ".zip")
DEEPEST_FOLDER = 4
_COUNTS = "step|iteration|iter|update|frame|sample|token|episode|epoch|round|task|checkpoint|ckpt"
_WORD_BESIDE = re.compile(rf"({_COUNTS})s?[_= .-]?\*|\*[_ -]?({_COUNTS})s")
_NUMBER = re.compile(r"-?(\d+(?:\.\d+)?(?:e[+-]?\d\d?(?!\d))?)([kmb](?![a-z]))?", re.IGNORECASE)
"""A dash before it goes with it, so that a score's sign does not split a series."""
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_NOT_A_MODEL = re.compile(r"^\.|\d+-of-\d+|(^|\d[_.-])(optim|optimi[sz]er|scheduler|scaler|rng)(?![a-z=])")
"""Hidden files, shards, and the other state that training saves beside the weights."""
_CHOOSE = "pick one series by a pattern such as 'run/model_*.pt', or in Python give a dict from ages to paths"


class Run(NamedTuple):
    """The checkpoints of one run."""

    paths: dict[int, Path]
    """By age, the youngest first."""
    unit: str = "age"
    """What the ages count, such as "step", if the names say so."""
    left_out: tuple[str, ...] = ()
    """The names of the files that are not of its series, with a star for each number."""


def by_age(given: Any) -> Run:
    """The checkpoints in a folder and its subfolders, of a glob pattern, in a list, or in a dict from ages to paths."""
    if isinstance(given, Mapping) and given:
        paths = {whole_number("a checkpoint's age", age, least=0): _existing(path) for age, path in given.items()}
        return Run(dict(sorted(paths.items())))
    found = found_at(given) if isinstance(given, str | PathLike) else [*dict.fromkeys(map(_existing, given))]
    if not found:
        raise ValueError(f"found no checkpoints at {given}: expected files that end in {', '.join(SUFFIXES)}")
    root, series = commonpath([each.absolute().parent for each in found]), defaultdict[str, dict[str, Path]](dict)
    for path in found:
        name = path.absolute().relative_to(root).as_posix()
        series[_NUMBER.sub("*", name)][name] = path
    # A name of its own, such as best_epoch5.pt, gives way to a series.
    patterns = [each for each in series if len(series[each]) > 1] or [each for each in series if "*" in each]
    if not patterns:
        raise ValueError(f"no number in names such as {min(series)} gives an age: name them like step_1000.pt")
    if len(patterns) > 1:
        raise ValueError(f"{patterns[0]} and {patterns[1]} are two series: {_CHOOSE}")
    files = series.pop(patterns[0])
    unit, names = _ages(patterns[0], [*files])
    return Run({age: files[name] for age, name in names.items()}, unit, tuple(series))


def found_at(place: str | PathLike[str]) -> list[Path]:
    """Whatever looks like a checkpoint in a folder, or matches a glob pattern."""
    path = Path(place).expanduser()
    matches = path.iterdir() if path.is_dir() else [path] if path.exists() else map(Path, glob.glob(str(path)))  # noqa: PTH207
    return sorted(_checkpoints_among(matches, DEEPEST_FOLDER))


def is_run(path: Path) -> bool:
    """Whether it is a pattern or a folder of checkpoints. A Trainer's folder holds the final model beside them."""
    return any(path.glob("checkpoint-*")) if is_checkpoint(path) else bool(found_at(path))


def is_checkpoint(path: Path) -> bool:
    """Whether it is a file, or a folder that holds one model."""
    return path.is_file() or any((path / name).is_file() for name in FOLDER_FILES)


def _checkpoints_among(paths: Iterable[Path], depth: int) -> Iterator[Path]:
    for path in paths:
        if is_checkpoint(path):
            if path.is_dir() or (path.name.lower().endswith(SUFFIXES) and not _NOT_A_MODEL.search(path.name)):
                yield path
        elif path.is_dir() and depth and not path.name.startswith("."):
            yield from _checkpoints_among(path.iterdir(), depth - 1)


def _existing(given: Any) -> Path:
    if not isinstance(given, str | PathLike):
        raise TypeError(f"a checkpoint must be the path of a file, got {type(given).__name__}: use torch.save")
    if not is_checkpoint(path := Path(given).expanduser()):
        raise ValueError(f"no such checkpoint: {given}")
    return path


def _ages(pattern: str, names: list[str]) -> tuple[str, dict[int, str]]:
    """What the ages count, and the names by age. The pattern has a star for each of their numbers."""
    rows = [[Decimal(digits) * _SCALES[scale.lower()] for digits, scale in _NUMBER.findall(each)] for each in names]
    texts, columns = pattern.lower().split("*"), list[tuple[str | None, tuple[int, ...]]]()
    for before, after, column in zip(texts, texts[1:], zip(*rows, strict=True), strict=False):
        word = _WORD_BESIDE.search(f"{before}*{after}")
        if (whole := tuple(map(int, column))) == column and (word or len(set(whole)) > 1):
            columns.append((word and (word[1] or word[2]), whole))
    counts = [place for place, (unit, _) in enumerate(columns) if unit]
    columns = columns[: max(counts) + 1] if counts else columns * (len(columns) == 1)
    in_order = sorted(zip(*(column for _, column in columns), strict=True))
    rise_together = all([*column] == sorted(column) for column in zip(*in_order, strict=True))
    for unit, numbers in reversed(columns):
        ages = dict(sorted(zip(numbers, names, strict=True)))
        # The age of step_20_000.pt may be 20 or 20,000.
        has_thousands = any(age and re.search(rf"(?<!\d){age}[_,]000(?!\d)", name) for age, name in ages.items())
        if (unit or not counts) and len(ages) == len(names) and rise_together and not has_thousands:
            return unit or "age", ages
    raise ValueError(f"no one whole number is clearly the age in names such as {', '.join(names[:3])}: {_CHOOSE}")
