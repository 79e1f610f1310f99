"""Matching the keys of a saved state dict to a model's, when either was inside a wrapper."""

from collections.abc import Iterable, Mapping
from typing import Any

_TRANSPARENT = ("module", "_orig_mod")
"""What DataParallel, AveragedModel and torch.compile put into the keys, at any depth."""
_USUAL_PREFIXES = ("model.", "net.", "network.")


def matched(saved: Mapping[str, Any], expected: Mapping[str, Any], prefix: str | None) -> dict[str, Any]:
    """The saved values under the model's keys. What lies outside the model's prefix in the file is left out."""
    if prefix:
        start = prefix.removesuffix(".") + "."
        if not (inside := _under(saved, start)):
            raise ValueError(f"no key starts with {start!r}")
        saved = inside
    if saved.keys() == expected.keys():
        return dict(saved)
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
    usual = [prefix for prefix in fitting if prefix in _USUAL_PREFIXES]
    if len(usual or fitting) > 1:
        raise ValueError(f"the model fits under each of {', '.join(usual or fitting)}: choose one with --prefix")
    # Where none fits, the nearest gives the most useful message.
    nearest = sorted(options, key=lambda prefix: -len(options[prefix].keys() & expected.keys()))
    return options[(usual or fitting or nearest)[0]] if options else state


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
    *path, name = key.split(".")
    return ".".join([*(part for part in path if part not in _TRANSPARENT), name])
