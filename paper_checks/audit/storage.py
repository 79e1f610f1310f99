"""A witness on disk: a JSON record, and one safetensors file with the weights and data of both cases."""

from pathlib import Path

import safetensors.torch
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt
from safetensors import SafetensorError
from torch import Tensor, nn

from trainability.numerics.arguments import one_of
from trainability.numerics.backend.losses.named import NamedLoss
from trainability.numerics.engine.activations import ACTIVATIONS
from trainability.numerics.files.atomic import write_file
from trainability.numerics.files.documents import JsonFormat, file_checksum, parse, verify_files, with_checksums
from trainability.numerics.files.folders import require_empty
from trainability.numerics.instances.counterexample import network

from .pairs import LabelledInputs, Pair
from .recipes import SPACES

FORMAT = JsonFormat(version=2)
RECORD, TENSORS, SUMMARY = "witness.json", "witness.safetensors", "audit.json"
_SIDES = ("first", "second")
_MODEL_PREFIXES = {"gain": ("model.", "model."), "outcome": ("first.model.", "second.model.")}
"""A checkpoint that both cases share is stored once. Format 1 had only those."""


class WitnessRecord(BaseModel):
    format_version: int = FORMAT.version
    metric: str
    built_in: bool
    kind: str
    source: str
    activation: str
    loss: NamedLoss
    lr: FiniteFloat = Field(gt=0)
    batch_size: int | None = Field(ge=1, le=1000)
    steps: int = Field(ge=1, le=1000)
    seed: NonNegativeInt
    gains: tuple[float, float]
    gain_stderrs: tuple[float, float]
    scores: tuple[float, float]
    score_stderr: float


def write_witness(folder: Path, pair: Pair, record: WitnessRecord) -> None:
    require_empty(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tensors: dict[str, Tensor] = {}
    for side, prefix, (model, inputs, labels) in zip(_SIDES, _MODEL_PREFIXES[pair.target], pair.cases, strict=True):
        tensors |= {**model.state_dict(prefix=prefix), f"{side}.inputs": inputs, f"{side}.labels": labels}
    # Copies, because the two tasks may share their inputs, and safetensors refuses shared memory.
    copies = {name: each.clone().contiguous() for name, each in tensors.items()}
    write_file(folder / TENSORS, safetensors.torch.save(copies))
    # The record comes last, so a folder that has one is complete.
    checksums = {TENSORS: file_checksum(folder / TENSORS)}
    FORMAT.write(folder / RECORD, with_checksums(record.model_dump(mode="json"), checksums))


def witness_folders(folder: Path) -> list[Path]:
    """The folder itself if it is one witness, or else the witnesses beneath it."""
    found = sorted(path.parent for pattern in ("", "*/") for path in folder.glob(pattern + RECORD))
    if not found:
        raise ValueError(f"{folder} holds no saved witness: no {RECORD} was found")
    return found


def read_witness(folder: Path) -> tuple[Pair, WitnessRecord]:
    if not (folder / RECORD).is_file():
        raise ValueError(f"{folder} is not a witness's folder: {RECORD} is missing")
    document = FORMAT.read(folder / RECORD)
    record = parse(WitnessRecord, document, folder / RECORD)
    kind, activation = one_of("kind", record.kind, SPACES), one_of("activation", record.activation, ACTIVATIONS)
    try:
        tensors = safetensors.torch.load((folder / TENSORS).read_bytes())
        first, second = (
            LabelledInputs(tensors.pop(f"{side}.inputs"), tensors.pop(f"{side}.labels")) for side in _SIDES
        )
        prefixes = _MODEL_PREFIXES[SPACES[kind].target]
        stored = {prefix: _stored_model(tensors, prefix, activation) for prefix in prefixes}
        models, settings = (stored[prefixes[0]], stored[prefixes[1]]), (record.lr, record.batch_size, record.steps)
        pair = Pair(kind, record.source, activation, models, record.loss, (first, second), *settings)
        _ = pair.initial_losses  # Fails if the weights do not fit the data.
    except (SafetensorError, FileNotFoundError, KeyError, RuntimeError, ValueError) as error:
        raise ValueError(f"{folder / TENSORS} is missing or damaged: {error!r}") from None
    verify_files(document, folder / RECORD, TENSORS)
    return pair, record


def _stored_model(tensors: dict[str, Tensor], prefix: str, activation: str) -> nn.Sequential:
    layers = max(1, sum(name.startswith(prefix) and not name.endswith(".bias") for name in tensors))
    weights = [tensors[f"{prefix}{2 * layer}.weight"] for layer in range(layers)]
    return network(weights, activation, tensors.get(f"{prefix}{2 * layers - 2}.bias"))
