"""A part: one safetensors file with groups of named arrays, notes in text, and a checksum of them all."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from trainability.numerics.files.storage import write_file

Arrays = Mapping[str, np.ndarray]


class DamagedPart(ValueError):
    """The part is missing, cut short or changed."""


class Part(NamedTuple):
    groups: dict[str, dict[str, np.ndarray]]
    notes: dict[str, str]


def write_part(path: Path, groups: Mapping[str, Arrays], notes: Mapping[str, str] | None = None) -> None:
    """The arrays are named GROUP/NAME. Safetensors sorts its keys, so their order goes in a note."""
    arrays = {f"{group}/{name}": np.ascontiguousarray(each) for group in groups for name, each in groups[group].items()}
    notes = {"order": json.dumps(list(arrays)), **(notes or {})}
    path.parent.mkdir(parents=True, exist_ok=True)
    write_file(path, save(arrays, notes | {"sha256": _checksum(arrays, notes)}))


def read_part(path: Path) -> Part:
    arrays, notes = read_unchecked(path)
    if notes.pop("sha256", None) != _checksum(arrays, notes):
        raise DamagedPart(f"{path} does not match its checksum: run the same bench command to compute it again")
    return Part(grouped(arrays, json.loads(notes.pop("order"))), notes)


def is_whole(path: Path) -> bool:
    try:
        read_part(path)
    except DamagedPart:
        return False
    return True


def read_unchecked(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    try:
        with safe_open(path, "numpy") as part:
            return {key: part.get_tensor(key) for key in part.keys()}, part.metadata() or {}  # noqa: SIM118
    except (FileNotFoundError, SafetensorError) as error:
        raise DamagedPart(f"{path} is missing or damaged: {error}") from None


def grouped(arrays: Arrays, order: list[str]) -> dict[str, dict[str, np.ndarray]]:
    groups: dict[str, dict[str, np.ndarray]] = {}
    for key in order:
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = arrays[key]
    return groups


def _checksum(arrays: Arrays, notes: Mapping[str, str]) -> str:
    layout = {key: [array.dtype.str, array.shape] for key, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([layout, notes], sort_keys=True).encode())
    for key in sorted(arrays):
        digest.update(arrays[key].data)
    return digest.hexdigest()
