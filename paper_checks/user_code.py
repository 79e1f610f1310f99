"""Loading what the user names as FILE.py:NAME."""

import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any


def function_or_name(reference: str) -> Callable[..., Any] | str:
    """The user's function if the text points to a file. Any other text is left to name a built-in."""
    return load_function(reference) if names_a_file(reference) else reference


def names_a_file(reference: str) -> bool:
    return ":" in reference or reference.endswith(".py")


def load_function(reference: str) -> Callable[..., Any]:
    function = load_object(reference, "FUNCTION")
    if not callable(function):
        file, _, name = reference.rpartition(":")
        raise ValueError(f"{file} defines no function named {name!r}")
    return function


def load_object(reference: str, kind: str) -> Any:
    """Run the file as a module, with its folder importable as it is for a script. None if it lacks the name."""
    file, _, name = reference.rpartition(":")
    path = Path(file).expanduser().resolve()
    if path.suffix.lower() != ".py" or not name.isidentifier():
        raise ValueError(f"expected FILE.py:{kind}, got {reference!r}")
    if not path.is_file():
        raise ValueError(f"no such file: {file}")
    module_name = f"trainability_user_{path.stem}"
    spec = spec_from_file_location(module_name, path, loader=SourceFileLoader(module_name, str(path)))
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise ValueError(f"running {file} raised {type(error).__name__}: {error}") from error
    return getattr(module, name, None)


def result_of(function: Callable[[], Any], name: str) -> Any:
    try:
        return function()
    except (Exception, SystemExit) as error:
        raise ValueError(f"calling {name} raised {type(error).__name__}: {error}") from error
