"""Reading examples from a CSV file, as spreadsheets and people write them.

It is UTF-8, separated by commas, semicolons, tabs or bars, and is read into memory whole. Every column but the labels
is an input, in the file's order, except for an unnamed first column of row numbers.
"""

import csv
import io
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..problem.data import LABEL_KEYS

LABEL_NAMES = (*LABEL_KEYS, "class")
DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 50


class _Header(NamedTuple):
    line: int
    """How many lines lie above the data."""
    delimiter: str
    names: list[str]
    labels: list[int]


def read_table(path: Path, label_columns: Sequence[str], order: list[str]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Inputs and labels. Label columns go by name or, in a file with no header, by number from 1.

    `order` has the names of the inputs in an earlier file for the same model. If it is empty, it gets this file's.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
        header = _header(text.split("\n", MOST_TITLE_LINES)[:MOST_TITLE_LINES], label_columns)
        frame = _numbers(_cells(_with_decimal_points(text, header), header), header)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from error
    inputs = frame.drop(columns=header.labels)
    names = [header.names[column].casefold() for column in inputs]
    if names != order and sorted(names) == sorted(order):
        raise ValueError(f"{path} has the columns of the other file in another order: give both the same order")
    order[:] = order or names
    return inputs.to_numpy(), frame[header.labels].squeeze("columns").to_numpy()


def _header(lines: list[str], label_columns: Sequence[str]) -> _Header:
    wanted, count = [name.strip().casefold() for name in label_columns], len(label_columns) or 1
    for (number, line), delimiter in product(enumerate(lines), DELIMITERS):
        names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        if len(names) < 2 or (sum(map(bool, names)) < 2 and not _has_a_number(names)):
            continue
        if wanted and all(map(str.isdigit, wanted)) and _has_a_number(names):
            return _numbered_columns(number, delimiter, names, wanted)
        folded = [name.casefold().lstrip("# ") for name in names]
        found = [index for name in wanted or LABEL_NAMES for index, each in enumerate(folded) if each == name]
        if len(found) > count:
            both = " and ".join(names[each] for each in found)
            raise ValueError(f"{both} could each be the labels: pick with --label-column")
        if len(found) == count:
            return _Header(number + 1, delimiter, names, found)
    raise ValueError(
        f"no header with a column named {' and '.join(label_columns) or ' or '.join(LABEL_NAMES)}: "
        "give --label-column the labels' name or, if there is no header, their column's number"
    )


def _numbered_columns(line: int, delimiter: str, cells: list[str], labels: list[str]) -> _Header:
    names = [str(column + 1) for column in range(len(cells))]
    if cells == ["0", *names[:-1]]:
        raise ValueError(f"line {line + 1} could be an example or a header of column numbers: name the columns")
    if not set(labels) <= set(names):
        raise ValueError(f"its columns are numbered 1 to {len(cells)}")
    return _Header(line, delimiter, names, list(map(names.index, labels)))


def _has_a_number(cells: list[str]) -> bool:
    return pd.notna(pd.to_numeric([cell.replace(",", ".") for cell in cells], errors="coerce")).any()


def _with_decimal_points(text: str, header: _Header) -> str:
    """The text with points for its decimal commas. Commas that could also mark thousands are refused."""
    body = text.split("\n", header.line)[-1]
    if header.delimiter == "," or not (first := re.search(r"\d*,\d*", body)):
        return text
    could_be_thousands = header.delimiter != ";" and "," not in re.sub(r"(?<!\d)[1-9]\d{0,2},\d{3}\b", "", body)
    if "." in body or could_be_thousands:
        line = header.line + 1 + body.count("\n", 0, first.start())
        raise ValueError(
            f"line {line} holds {first[0]!r}, whose comma could mark decimals or thousands: "
            "write every number with a decimal point and no thousands mark"
        )
    return text.replace(",", ".")


def _cells(text: str, header: _Header) -> pd.DataFrame:
    """The rows that hold anything, under their line numbers, without a row index or empty margins."""
    frame = pd.read_csv(
        io.StringIO(text),
        sep=header.delimiter,
        skiprows=header.line,
        # One column more than the header, to catch a row with a cell too many.
        names=range(len(header.names) + 1),
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=[""],
        low_memory=False,
    )
    if not isinstance(frame.index, pd.RangeIndex):
        raise ValueError(f"line {header.line + 1} has more cells than the header")
    frame = frame.set_axis(frame.index + header.line + 1).dropna(how="all")
    if frame.empty:
        raise ValueError("it has no examples")
    unnamed = [column for column, name in enumerate([*header.names, ""]) if not name or name.startswith("Unnamed: ")]
    for column in unnamed:
        # pandas and R write the row numbers first, under no name.
        if column and frame[column].notna().any():
            raise ValueError(f"line {frame[column].first_valid_index()} has a cell under no heading")
    return frame.drop(columns=unnamed)


def _numbers(frame: pd.DataFrame, header: _Header) -> pd.DataFrame:
    numbers = frame.copy()
    for column, cells in frame.select_dtypes(exclude="number").astype("string").items():
        plain = cells.str.strip().str.replace("−", "-").str.casefold().replace({"true": "1", "false": "0"})
        numbers[column] = pd.to_numeric(plain, errors="coerce").astype(np.float64)
    rows, columns = np.nonzero(~np.isfinite(numbers.to_numpy(np.float64)))
    if len(rows):
        cell, name = frame.iat[rows[0], columns[0]], header.names[frame.columns[columns[0]]]
        found = "is empty" if pd.isna(cell) else f"holds {str(cell)!r}, not a finite number"
        raise ValueError(f"line {frame.index[rows[0]]}, column {name!r}, {found}")
    # Blank rows turn whole numbers into floats, which an embedding would refuse.
    whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
    return numbers.astype(dict.fromkeys(whole.index[whole], np.int64))
