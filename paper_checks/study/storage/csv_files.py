"""A study as three CSV files, and back."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import TypeAdapter

from trainability.numerics.files.atomic import replacing
from trainability.numerics.testbeds.interface import Columns
from trainability.numerics.testbeds.settings import Settings
from trainability.paper_checks.study.storage.arrays import Study

if TYPE_CHECKING:
    import pandas as pd

CELLS, SUBSAMPLING, TRAINING = "results.csv", "subsampling.csv", "training.csv"
CELL_KEYS = ("remedy", "run", "task", "checkpoint")
SUBSAMPLING_KEYS = ("examples", *CELL_KEYS)
TRAINING_KEYS = ("remedy", "run", "task")
_ROWS_AT_ONCE = 20_000


def write_sheets(folder: Path, study: Study) -> None:
    ablation = list(study.subsampled.values())
    by_size = {name: np.stack([columns[name] for columns in ablation]) for name in (ablation[0] if ablation else ())}
    labels = {"remedy": np.array(study.settings.remedies), "examples": np.array(list(study.subsampled))}
    for name, keys, columns in (
        (CELLS, CELL_KEYS, study.cells | {"age": study.cells["age"].astype(int)}),
        (SUBSAMPLING, SUBSAMPLING_KEYS, by_size),
        (TRAINING, TRAINING_KEYS, study.online),
    ):
        with replacing(folder / name) as scratch, scratch.open("wb") as file:
            file.write(",".join([*keys, *columns]).encode() + b"\n")
            file.writelines(_lines(keys, labels, columns) if columns else ())


def _lines(keys: tuple[str, ...], labels: Mapping[str, np.ndarray], columns: Columns) -> Iterator[bytes]:
    """One line for each entry of the arrays. Its keys are the entry's indices, or their labels."""
    first = next(iter(columns.values()))
    # A row of numbers in JSON is a CSV line in brackets, and this writer is many times faster than csv or pandas.
    as_json = TypeAdapter(list, config={"ser_json_inf_nan": "constants"}).dump_json
    flat = [values.ravel() for values in columns.values()]
    for start in range(0, first.size, _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, first.size))
        indices = zip(keys, np.unravel_index(rows, first.shape), strict=True)
        fields = [labels[key][index] if key in labels else index for key, index in indices]
        fields += [values[rows] for values in flat]
        text = as_json(list(zip(*(field.tolist() for field in fields), strict=True)))
        yield text[2:-2].replace(b"],[", b"\n").replace(b'"', b"").replace(b"NaN", b"") + b"\n"


def read_sheet(path: Path) -> "pd.DataFrame":
    import pandas as pd

    return pd.read_csv(path)


def read_study(folder: Path, settings: Settings) -> Study:
    """The arrays again, in whatever order the files' rows now stand."""
    ablation = _read_sheet_with(folder / SUBSAMPLING, SUBSAMPLING_KEYS)
    return Study(
        settings,
        _arrays(_read_sheet_with(folder / CELLS, CELL_KEYS), CELL_KEYS, settings, folder / CELLS),
        {
            int(size): _arrays(rows.drop(columns="examples"), CELL_KEYS, settings, folder / SUBSAMPLING)
            for size, rows in ablation.groupby("examples")
        },
        _arrays(_read_sheet_with(folder / TRAINING, TRAINING_KEYS), TRAINING_KEYS, settings, folder / TRAINING),
    )


def _read_sheet_with(path: Path, keys: tuple[str, ...]) -> "pd.DataFrame":
    sheet = read_sheet(path).dropna(how="all")
    if not set(keys) <= set(sheet):
        raise _altered(path, f"its first line does not name {', '.join(keys)}")
    return sheet


def _arrays(sheet: "pd.DataFrame", keys: tuple[str, ...], settings: Settings, path: Path) -> Columns:
    sheet = sheet.assign(remedy=sheet["remedy"].map({name: index for index, name in enumerate(settings.remedies)}))
    tasks = settings.held_out_tasks if "checkpoint" in keys else settings.train_tasks
    shape = [len(settings.remedies), settings.runs, tasks, *(sheet[key].nunique() for key in keys[3:])]
    sheet = sheet.sort_values(list(keys))
    if not np.array_equal(sheet[list(keys)].to_numpy().T, np.indices(shape).reshape(len(shape), -1)):
        raise _altered(path, f"it does not hold one row for each {', '.join(keys)}")
    try:
        return {name: sheet[name].to_numpy(np.float64).reshape(shape) for name in sheet if name not in keys}
    except ValueError as error:
        raise _altered(path, str(error)) from None


def _altered(path: Path, fault: str) -> ValueError:
    return ValueError(f"{path} was altered: {fault}. Run the same bench command again to write it afresh")
