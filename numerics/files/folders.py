"""Keeping our output out of folders that hold something else."""

from collections.abc import Callable
from pathlib import Path


def require_empty(folder: Path, *, but_for: Callable[[Path], bool] = lambda entry: False) -> None:
    """A folder that does not exist yet is empty. Hidden files, such as a lock or a half-written file, do not count."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file: name a new or empty folder")
    for entry in sorted(folder.glob("[!.]*")):
        if not but_for(entry):
            raise ValueError(f"{folder} already holds something else ({entry.name}): name a new or empty folder")
