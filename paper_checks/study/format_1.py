"""Reading the parts of a results folder of format 1, which had no checksums and held each checkpoint as one vector.

Damage shows only as a cut file, a zeroed end, or a zero or a norm of weights that the folder's CSV files contradict.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from trainability.numerics.perceptrons import as_states
from trainability.numerics.training.engine_trainer import EngineTrainer

from .results import CsvFiles
from .settings import Settings
from .store import EXPERIMENT, FORMAT, Part, grouped, read_unchecked, whole_part

_LAST = {"weights/checkpoints", "cells/weight_norm"}
"""These come last in their files, and their final byte is all but never zero unless a crash zeroed it."""
_TINY = np.finfo(np.float64).tiny


def format_1_reader(root: Path, settings: Settings, engine: EngineTrainer | None) -> Callable[..., Part | None] | None:
    """For such a folder, what gives a part in today's form, or None for one that looks damaged."""
    if not engine or FORMAT.read(root / EXPERIMENT)["format_version"] > 1:
        return None
    reported = {}
    with suppress(ValueError, FileNotFoundError):
        study = CsvFiles(root, settings, {}).arrays()
        reported = grouped({"cells": study.cells, "online": study.online, **study.subsampled})

    def read(path: Path) -> Part | None:
        arrays, notes = read_unchecked(path)
        if not arrays or "sha256" in notes:  # An upgrade may have been interrupted.
            return whole_part(path)
        order, implied = notes.pop("order", "").split(), {}
        if set(order) != set(arrays) or not all(arrays[key].tobytes()[-1] for key in arrays.keys() & _LAST):
            return None
        arrays = {key: arrays[key] for key in order}
        if (vectors := arrays.pop("weights/checkpoints", None)) is not None:
            arrays |= grouped({"model": as_states(engine.network, vectors)})
            norms = np.linalg.norm(vectors.astype(float), axis=1)
            implied = {"cells/weight_norm": norms, "cells/age": arrays["tasks/age"]}
        # Format 1 had no tuning, and its labels were plain names.
        label, *indices = path.stem.split("-")
        at, stored = (settings.remedies.index(label), *map(int, indices)), arrays | implied
        for name in stored.keys() & reported.keys():
            now, then = stored[name], reported[name][at]
            zeroed = (abs(now) < _TINY) & ~(abs(then) < _TINY)
            if zeroed.any() or (name in implied and (abs(now - then) > 1e-6 * then).any()):
                return None
        return Part(arrays, notes)

    return read
