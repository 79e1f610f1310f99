"""Loading a saved state dict into a model."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from .pickles import SKIPPED, read_pickled
from .state_keys import matched

STATE_KEYS = ("model_state_dict", "state_dict", "model_state", "model", "net", "network")
FOLDER_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""Where a Hugging Face folder keeps its weights, or the list of their shards."""
_EXTRA = "_extra_state"


def read_tensors(path: Path) -> Any:
    """A safetensors file, or the tensors and plain values of a torch file."""
    if not path.is_file():
        raise ValueError(f"no such file: {path}")
    if path.suffix.lower() != ".safetensors":
        return read_pickled(path)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file") from error


def load_checkpoint(model: nn.Module, path: Path, prefix: str | None = None) -> nn.Module:
    """The model with the weights of a file or a Hugging Face folder, in their precision if that is higher.

    `prefix` says which model to take from a file that holds several.
    """
    file = _weights_file(path) if path.is_dir() else path
    saved = _read_shards(file) if file.name.endswith(".index.json") else _state_dict(read_tensors(file), file, prefix)
    expected = model.state_dict(keep_vars=True)
    saved = {key: each for key, each in saved.items() if torch.is_tensor(each) or key in expected or _EXTRA in key}
    try:
        state = matched(saved, expected, prefix)
        if state.keys() != expected.keys() and file.name in FOLDER_FILES[:2] and hasattr(model, "from_pretrained"):
            state = _converted(model, file.parent) or state
        _require_values(state, model)
        if any(getattr(state.get(key), "dtype", None) == torch.float64 for key, _ in model.named_parameters()):
            model.double()
        model.load_state_dict(state)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except RuntimeError as error:
        raise ValueError(f"{path} does not fit the model: {str(error).partition(':')[2][:400]}") from error
    return model


def _weights_file(folder: Path) -> Path:
    for name in FOLDER_FILES:
        if (folder / name).is_file():
            return folder / name
    raise ValueError(f"{folder} is a folder with none of {', '.join(FOLDER_FILES)}: name the checkpoint's file")


def _read_shards(index: Path) -> dict[str, Any]:
    try:
        shards = sorted(set(map(Path, json.loads(index.read_bytes())["weight_map"].values())))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{index} cannot be read as a list of shards: {error}") from error
    if any(shard != Path(shard.name) for shard in shards):
        raise ValueError(f"{index} names a shard outside its folder")
    files = [index.parent / shard for shard in shards]
    return {key: value for file in files for key, value in _state_dict(read_tensors(file), file).items()}


def _state_dict(saved: Any, path: Path, prefix: str | None = None) -> dict[str, Any]:
    """What lies under a usual key, or else every entry, named by the keys that lead to it."""
    if isinstance(saved, tuple | list):
        saved = {f"item_{number}": each for number, each in enumerate(saved)}
    if not isinstance(saved, Mapping):
        raise ValueError(f"{path} holds a {type(saved).__name__}, not a state dict")
    nested = [key for key in STATE_KEYS if isinstance(saved.get(key), Mapping)]
    if nested:
        inner = _state_dict(saved[nested[0]], path, prefix)
        if not prefix or any(key.startswith(prefix.removesuffix(".") + ".") for key in inner):
            return inner
    state = dict(_entries(saved))
    if not any(isinstance(value, Tensor) for value in state.values()):
        raise ValueError(f"{path} has no state dict under any of {', '.join(STATE_KEYS)}; its keys are {list(saved)}")
    return state


def _entries(saved: Mapping[Any, Any], start: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in saved.items():
        if isinstance(value, Mapping) and not str(key).endswith(_EXTRA):
            yield from _entries(value, f"{start}{key}.")
        else:
            yield f"{start}{key}", value


def _converted(model: Any, folder: Path) -> dict[str, Any] | None:
    """Some Hugging Face models are saved under other keys than they use, and only their own class knows which."""
    loaded, report = type(model).from_pretrained(
        folder, config=model.config, use_safetensors=True, local_files_only=True, output_loading_info=True
    )
    return None if report["missing_keys"] or report["unexpected_keys"] else loaded.state_dict()


def _require_values(state: dict[str, Any], model: nn.Module) -> None:
    for key, value in state.items():
        if not isinstance(value, Tensor) and SKIPPED in repr(value):
            raise ValueError(f"{key} holds Python objects, which are never loaded: save tensors and plain values")
    for key, _ in model.named_parameters():
        if isinstance(state.get(key), Tensor) and not torch.isfinite(state[key]).all():
            raise ValueError(f"{key} holds NaN or infinity")
