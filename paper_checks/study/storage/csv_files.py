"""A study as three CSV files, and back."""

import csv
import hashlib
import io
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trainability.numerics.files.storage import file_checksum, replacing
from trainability.numerics.quantities import Columns

from ..settings.flat import Settings
from .arrays import StudyArrays

if TYPE_CHECKING:
    import pandas as pd

CELLS, SUBSAMPLING, TRAINING = "results.csv", "subsampling.csv", "training.csv"
CELL_KEYS = ("remedy", "run", "task", "checkpoint")
SUBSAMPLING_KEYS = ("examples", *CELL_KEYS)
_ROWS_AT_ONCE = 20_000
_NOT_FINITE = {"nan": "", "inf": "Infinity", "-inf": "-Infinity"}


def write_csv_files(folder: Path, study: StudyArrays) -> dict[str, str]:
    """Returns each file's checksum."""
    ablation = list(study.subsampled.values())
    by_size = {name: np.stack([columns[name] for columns in ablation]) for name in (ablation[0] if ablation else ())}
    files = {CELLS: study.cells, SUBSAMPLING: by_size, TRAINING: study.online}
    for name, columns in files.items():
        with replacing(folder / name) as scratch, scratch.open("wb") as file:
            file.writelines(_encoded(_keys(name, study.settings), columns))
    return {name: file_checksum(folder / name) for name in files}


@dataclass(frozen=True)
class CsvFiles:
    """A file may have been sorted or saved again since we wrote it, as long as every number is the same."""

    folder: Path
    settings: Settings
    checksums: Mapping[str, str]
    """Empty for format 1, in which only missing rows and a damaged end show."""

    def check(self) -> None:
        for name in (CELLS, SUBSAMPLING, TRAINING):
            if (self.folder / name).is_file() and not self._is_as_written(name):
                self.frame(name)

    def frame(self, name: str) -> "pd.DataFrame":
        path = self.folder / name
        try:
            frame = _read(path)
            if not self._is_as_written(name):
                # A checksum needs each float's last bit, whichever parser pandas has.
                numbers = [column for column in frame if column not in SUBSAMPLING_KEYS]
                exact = _read(path, converters=dict.fromkeys(numbers, lambda text: float(text or "nan")))
                self._check_contents(name, self._columns(name, exact))
        except ValueError as fault:
            raise ValueError(
                f"{path} was altered or cut short: {fault}. Run the same command again to write it afresh"
            ) from None
        return frame

    def arrays(self) -> StudyArrays:
        cells, by_size, online = (self._columns(name, self.frame(name)) for name in (CELLS, SUBSAMPLING, TRAINING))
        sizes = enumerate(self.settings.subsample_sizes)
        subsampled = {size: {name: values[index] for name, values in by_size.items()} for index, size in sizes}
        return StudyArrays(self.settings, cells, subsampled, online)

    def _is_as_written(self, name: str) -> bool:
        return self.checksums.get(name) == file_checksum(self.folder / name)

    def _columns(self, name: str, frame: "pd.DataFrame") -> Columns:
        import pandas as pd

        keys = _keys(name, self.settings)
        if not set(keys) <= set(frame):
            raise ValueError(f"its first line does not name {', '.join(keys)}")
        expected, frame = pd.MultiIndex.from_product(keys.values()), frame.set_index(list(keys))
        if len(frame) != len(expected) or not expected.isin(frame.index).all():
            raise ValueError(f"it has {len(frame):,} rows, not one for each of {len(expected):,} {', '.join(keys)}")
        frame, shape = frame.reindex(expected), [len(labels) for labels in keys.values()]
        return {column: frame[column].to_numpy(np.float64).reshape(shape) for column in frame}

    def _check_contents(self, name: str, columns: Columns) -> None:
        if name in self.checksums:
            as_we_write_it = b"".join(_encoded(_keys(name, self.settings), columns))
            if hashlib.sha256(as_we_write_it).hexdigest() != self.checksums[name]:
                raise ValueError("its values do not match their checksum")
        elif b"\0" in (content := (self.folder / name).read_bytes()) or not content.endswith((b"\n", b"\r")):
            raise ValueError("it ends within a line, or holds zero bytes")


def _read(path: Path, **options: Any) -> "pd.DataFrame":
    import pandas as pd

    if int(pd.__version__.partition(".")[0]) < 3:
        options["float_precision"] = "round_trip"  # Its default parser can miss a float's last digits.
    # By default a remedy called "NA" would be a missing value.
    return pd.read_csv(path, dtype={"remedy": str}, keep_default_na=False, na_values=[""], **options).dropna(how="all")


def _keys(name: str, settings: Settings) -> dict[str, Sequence[Any]]:
    """The values of each key. A file has a row for each combination, with the last key changing fastest."""
    runs = {"remedy": settings.remedies, "run": range(settings.runs)}
    cells = runs | {"task": range(settings.held_out_tasks), "checkpoint": range(settings.checkpoint_count)}
    training = runs | {"task": range(settings.train_tasks)}
    return {CELLS: cells, SUBSAMPLING: {"examples": settings.subsample_sizes, **cells}, TRAINING: training}[name]


def _encoded(keys: Mapping[str, Sequence[Any]], columns: Columns) -> Iterator[bytes]:
    def lines(rows: Any) -> bytes:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()

    yield lines([[*keys, *columns]])
    quoted = ([lines([[label]]).decode()[:-1] for label in labels] for labels in keys.values())
    labels = map(",".join, product(*quoted))
    flat = {name: values.ravel() for name, values in columns.items()}
    for start in range(0, math.prod(map(len, keys.values())), _ROWS_AT_ONCE):
        fields = [_as_text(values[start : start + _ROWS_AT_ONCE], name == "age") for name, values in flat.items()]
        # Numbers need no quoting, and joining them is several times faster than the csv module.
        rows = zip(islice(labels, _ROWS_AT_ONCE), *fields, strict=True)
        yield "".join(",".join(row) + "\n" for row in rows).encode()


def _as_text(values: np.ndarray, whole: bool) -> list[str]:
    """Printing a float is the slow step, and most columns repeat a few values."""
    distinct, positions = np.unique(values, return_inverse=True)
    texts = [_NOT_FINITE.get(text, text) for text in map("{:.17g}".format if whole else repr, distinct.tolist())]
    return np.array(texts, dtype=object)[positions].tolist()
