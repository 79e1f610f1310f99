"""Loading a saved state dict into a model, also when either was inside a wrapper that changed its keys."""

import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ..generators import globally_seeded
from ..torch_compat import WRAPPER_KEYS
from .pickles import SKIPPED, read_pickled

STATE_KEYS = ("model_state_dict", "state_dict", "model_state", "model", "net", "network")
_WITHOUT_PICKLES = ("model.safetensors", "model.safetensors.index.json")
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
FOLDER_FILES = (*_WITHOUT_PICKLES, "pytorch_model.bin", "pytorch_model.bin.index.json", *ADAPTER_FILES)
"""Where a Hugging Face or PEFT folder keeps its weights, or the list of their shards."""
_ADAPTER_SCALES = ("lora_alpha", "alpha_pattern", "use_rslora")
"""These change what an adapter computes, but not the shapes of its weights."""
_USUAL_PREFIXES = ("model.", "net.", "network.")
_EXTRA = "_extra_state"


def read_tensors(path: Path) -> Any:
    """A safetensors file, the tensors and plain values of a torch file, or the policy of stable-baselines3's zip."""
    if not path.is_file():
        raise ValueError(f"no such file: {path}")
    if path.suffix.lower() == ".zip":
        with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive, TemporaryDirectory() as folder:
            return read_pickled(Path(archive.extract("policy.pth", folder)))
    if path.suffix.lower() != ".safetensors":
        return read_pickled(path)
    try:
        return load_file(path)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file") from error


class Loader(NamedTuple):
    """Loads checkpoints of one architecture, each into a model of its own."""

    make_model: Callable[[], nn.Module]
    prefix: str | None
    seed: int

    def build(self) -> nn.Module:
        with globally_seeded(self.seed):
            built = self.make_model()
        if not isinstance(built, nn.Module):
            raise TypeError(f"the model's function must return a torch.nn.Module, got {type(built).__name__}")
        return built

    def load(self, path: Path) -> nn.Module:
        return load_checkpoint(self.build(), path, self.prefix)

    def reference(self, path: Path) -> Callable[[], nn.Module] | None:
        """What builds a fresh model to compare this checkpoint with, or None if its weights must be drawn afresh.

        Lazy modules have no weights of their own, and an adapter must keep the very base that it was loaded on.
        """
        is_adapter = _weights_file(path).name in ADAPTER_FILES
        return None if is_adapter or any(map(nn.parameter.is_lazy, self.build().parameters())) else self.make_model


def load_checkpoint(model: nn.Module, path: Path, prefix: str | None = None) -> nn.Module:
    """The model with the weights of a file or a Hugging Face folder, in their precision if that is higher.

    `prefix` says which model to take from a file that holds several; without it, `model.` or the like is preferred.
    A PEFT adapter is put on a model that has none, and the result is then another module.
    """
    file, start = _weights_file(path), prefix.removesuffix(".") + "." if prefix else ""
    shards = _shards(file) if file.name.endswith(".index.json") else [file]
    saved = {key: each for shard in shards for key, each in _state_dict(read_tensors(shard), shard, start).items()}
    expected = model.state_dict(keep_vars=True)
    saved = {key: each for key, each in saved.items() if torch.is_tensor(each) or key in expected or _EXTRA in key}
    try:
        if not (saved := _under(saved, start)):
            raise ValueError(f"no key starts with {start!r}")
        if file.name in ADAPTER_FILES:
            return _with_adapter(model, file.parent, saved)
        state = saved if saved.keys() == expected.keys() else _matched(saved, expected)
        if state.keys() != expected.keys() and file.name in _WITHOUT_PICKLES and hasattr(model, "from_pretrained"):
            state = _converted(model, file.parent) or state
        _load(model, state)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except RuntimeError as error:
        raise ValueError(f"{path} does not fit the model: {str(error).partition(':')[2][:400]}") from error
    return model


def _weights_file(path: Path) -> Path:
    files = [path / name for name in FOLDER_FILES if (path / name).is_file()] if path.is_dir() else [path]
    if not files:
        raise ValueError(f"{path} is a folder with none of {', '.join(FOLDER_FILES)}: name the checkpoint's file")
    return files[0]


def _shards(index: Path) -> list[Path]:
    try:
        # `with_name` refuses a shard outside the folder.
        return sorted(set(map(index.with_name, json.loads(index.read_bytes())["weight_map"].values())))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{index} cannot be read as a list of shards in its folder: {error}") from error


def _state_dict(saved: Any, path: Path, start: str) -> dict[str, Any]:
    """What lies under a usual key, if some of its keys have this start. Or else every entry, by its path of keys."""
    if isinstance(saved, tuple | list):
        saved = {f"item_{number}": each for number, each in enumerate(saved)}
    if not isinstance(saved, Mapping):
        raise ValueError(f"{path} holds a {type(saved).__name__}, not a state dict")
    nested = [saved[key] for key in STATE_KEYS if isinstance(saved.get(key), Mapping)]
    if nested and _under(inner := _state_dict(nested[0], path, start), start):
        return inner
    state = dict(_entries(saved))
    if not any(map(torch.is_tensor, state.values())):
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


def _with_adapter(model: Any, folder: Path, saved: dict[str, Any]) -> nn.Module:
    if not (find_spec("peft") and (folder / "adapter_config.json").is_file()):
        raise ValueError("a PEFT adapter needs the peft package, and its adapter_config.json")
    import peft

    _require_finite(saved)
    config = peft.PeftConfig.from_pretrained(str(folder))
    if not hasattr(model, "peft_config"):
        config.inference_mode, config.base_model_name_or_path = False, None
        model = peft.get_peft_model(model, config)
    name, own = next(iter(model.peft_config.items()))
    for setting in _ADAPTER_SCALES:
        if (theirs := getattr(config, setting, None)) != (ours := getattr(own, setting, None)):
            raise ValueError(f"the adapter was saved with {setting}={theirs}, but the model's has {ours}")
    missing = peft.get_peft_model_state_dict(model, None, name, save_embedding_layers=False).keys() - saved.keys()
    report: Any = None if missing else peft.set_peft_model_state_dict(model, saved, name)
    if misfits := missing or report.unexpected_keys:
        raise ValueError(f"the adapter does not fit the model: only one of them has {min(misfits)}")
    return model


def _load(model: nn.Module, state: dict[str, Any]) -> None:
    for key, value in state.items():
        if not isinstance(value, Tensor) and SKIPPED in repr(value):
            raise ValueError(f"{key} holds Python objects, which are never loaded: save tensors and plain values")
    weights = {key: state[key] for key, _ in model.named_parameters() if torch.is_tensor(state.get(key))}
    _require_finite(weights)
    if any(weight.dtype == torch.float64 for weight in weights.values()):
        model.double()
    model.load_state_dict(state)


def _require_finite(weights: Mapping[str, Tensor]) -> None:
    for key, weight in weights.items():
        if not weight.isfinite().all():
            raise ValueError(f"{key} holds NaN or infinity")


def _matched(saved: Mapping[str, Any], expected: Mapping[str, Any]) -> dict[str, Any]:
    """The saved values under the model's keys. What lies outside the model's prefix in the file is left out."""
    names, state = {_plain(key): key for key in expected}, {_plain(key): value for key, value in saved.items()}
    if len(names) < len(expected) or len(state) < len(saved):
        names, state = {key: key for key in expected}, dict(saved)
    if "n_averaged" not in names:
        state.pop("n_averaged", None)
    wanted = {name: expected[key] for name, key in names.items()}
    return _with_tied({names.get(key, key): value for key, value in _aligned(state, wanted).items()}, expected)


def _aligned(state: dict[str, Any], expected: Mapping[str, Any]) -> dict[str, Any]:
    if state.keys() & expected.keys():
        return state
    options = {prefix: _under(state, prefix) for prefix in _prefixes(state, expected)}
    # The model may be the one with the wrapper.
    options |= {start: {start + key: state[key] for key in state} for start in _prefixes(expected, state)}
    fitting = [prefix for prefix, part in options.items() if _fits(part, expected)]
    fitting = [prefix for prefix in fitting if prefix in _USUAL_PREFIXES] or fitting
    if len(fitting) > 1:
        raise ValueError(f"the model fits under each of {', '.join(fitting)}: choose one with --prefix")
    if fitting:
        return options[fitting[0]]
    # The nearest gives the most useful message.
    return max(options.values(), key=lambda part: len(part.keys() & expected.keys()), default=state)


def _prefixes(keys: Iterable[str], endings: Mapping[str, Any]) -> list[str]:
    """Those that turn one of the endings into one of the keys. A number names a layer, and not a model."""
    splits = ((key[: at + 1], key[at + 1 :]) for key in keys for at, letter in enumerate(key) if letter == ".")
    return sorted({start for start, end in splits if end in endings and not start.split(".")[-2].isdecimal()})


def _fits(state: dict[str, Any], expected: Mapping[str, Any]) -> bool:
    state = _with_tied(state, expected)
    shapes = [{key: getattr(value, "shape", None) for key, value in each.items()} for each in (state, expected)]
    return shapes[0] == shapes[1]


def _with_tied(state: dict[str, Any], expected: Mapping[str, Any]) -> dict[str, Any]:
    """safetensors keeps one name for each tied tensor."""
    by_identity = {id(expected[key]): value for key, value in state.items() if key in expected}
    return {key: by_identity[id(each)] for key, each in expected.items() if id(each) in by_identity} | state


def _under(state: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def _plain(key: str) -> str:
    """The key without what DataParallel, AveragedModel and torch.compile put into it, at any depth."""
    *path, name = key.split(".")
    return ".".join([*(part for part in path if part not in WRAPPER_KEYS), name])
