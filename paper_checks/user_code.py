"""Loading what the user names as FILE.py:NAME."""

import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any


def function_or_name(reference: str) -> Callable[..., Any] | str:
    """The user's function if the text points to a file. Any other text is left to name a built-in."""
    return load_function(reference) if names_a_file(reference) else reference


def names_a_file(reference: str) -> bool:
    return ":" in reference or reference.endswith(".py")


def load_function(reference: str) -> Callable[..., Any]:
    if not callable(function := load_object(reference, "FUNCTION")):
        raise ValueError(f"{reference}: that file defines no function of that name")
    return function


def load_object(reference: str, kind: str) -> Any:
    """Run the file as a module, with its folder importable as it is for a script. None if it lacks the name."""
    file, _, name = reference.rpartition(":")
    path = Path(file).expanduser().resolve()
    if path.suffix.lower() != ".py" or not name.isidentifier():
        raise ValueError(f"expected FILE.py:{kind}, got {reference!r}")
    if not path.is_file():
        raise ValueError(f"no such file: {file}")
    loader = SourceFileLoader(f"trainability_user_{path.stem}", str(path))
    module = sys.modules[loader.name] = module_from_spec(spec_from_loader(loader.name, loader))  # type: ignore[arg-type]
    sys.path.insert(0, str(path.parent))
    result_of(lambda: loader.exec_module(module), file)
    return getattr(module, name, None)


def result_of(function: Callable[[], Any], name: str) -> Any:
    """Whatever the user's code raises is bad input."""
    try:
        return function()
    except (Exception, SystemExit) as error:
        raise ValueError(f"running {name} raised {type(error).__name__}: {error}") from error
