"""The folder that stores networks with their tasks: safetensors files, and a JSON record with their checksums."""

import hashlib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from ..activations import ACTIVATIONS, activation_module
from ..arguments import one_of
from ..files.storage import Document, JsonFormat, parse, require_empty, verify_files, with_checksums, write_file

FORMAT = JsonFormat(version=2)
"""Version 1 had no checksums."""
Tensors = dict[str, Tensor]


def save_folder(folder: str | PathLike[str], record_name: str, record: Document, held: Mapping[str, Tensors]) -> None:
    """Write the record, and the files that are to hold these tensors. A folder with anything else in it is refused."""
    target = Path(folder).expanduser()
    files = {name: safetensors.torch.save(tensors) for name, tensors in held.items()}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    # The record comes last, so a folder that has one is complete.
    files[record_name] = FORMAT.encode(with_checksums(record, checksums))
    require_empty(
        target,
        but_for=lambda entry: entry.is_file() and entry.name in files and entry.read_bytes() == files[entry.name],
    )
    target.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_file(target / name, content)


def load_folder(folder: str | PathLike[str], kind: Any, record_name: str, *names: str) -> tuple[Any, Tensors]:
    """The record, read as a `kind`, and the tensors of the files named. What was damaged or edited is refused."""
    path, tensors = Path(folder, record_name).expanduser(), Tensors()
    if not path.is_file():
        raise ValueError(f"{path} is missing")
    record = parse(kind, document := FORMAT.read(path), path)
    for file in map(path.with_name, names):
        try:
            tensors |= safetensors.torch.load(file.read_bytes())
        except (SafetensorError, FileNotFoundError) as error:
            raise ValueError(f"{file} is missing or damaged: {error}") from None
    verify_files(document, path, *names)
    return record, tensors


def stored_case(
    tensors: Tensors, activation: str, model: str = "", data: str = ""
) -> tuple[nn.Sequential, Tensor, Tensor]:
    """The network, the inputs and the labels that are stored under these prefixes."""
    layers = sum(name.startswith(model) and name.endswith("weight") for name in tensors)
    try:
        weights = [tensors[f"{model}{2 * layer}.weight"] for layer in range(layers or 1)]
        built = network(weights, activation, tensors.get(f"{model}{2 * layers - 2}.bias"))
        built((inputs := tensors[f"{data}inputs"])[:1])  # Without checksums, only this shows a file from elsewhere.
        return built, inputs, tensors[f"{data}labels"]
    except (KeyError, RuntimeError) as error:
        raise ValueError(f"the stored tensors are incomplete, or do not fit each other: {error!r}") from None


def network(weights: Sequence[Tensor], activation: str, output_bias: Tensor | None = None) -> nn.Sequential:
    """Linear layers with these weights, the activation between each two. Only the last may have a bias."""
    one_of("activation", activation, ACTIVATIONS)
    layers: list[nn.Module] = []
    for weight in weights:
        # On the meta device, the layer draws no random start.
        linear = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
        linear.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
        layers += [linear, activation_module(activation)]
    if output_bias is not None:
        linear.bias = nn.Parameter(output_bias.clone())
    return nn.Sequential(*layers[:-1])
