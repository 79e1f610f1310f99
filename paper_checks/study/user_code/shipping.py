"""Sending the user's code to workers, which may be unable to import the script or notebook that it came from."""

import pickle
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from types import ModuleType
from typing import Any, TypeVar

import cloudpickle

Sent = TypeVar("Sent")


class NotPortable(Exception):
    """The code refers to something that a worker cannot import."""


def pack(value: Any, modules: Iterable[ModuleType]) -> bytes | None:
    """What comes from these modules travels as code, or failing that by name. None if it cannot travel at all."""
    known = cloudpickle.list_registry_pickle_by_value()
    for by_value in ([module for module in modules if module.__name__ not in known], []):
        # Pickling runs the user's own code, which may raise anything.
        with ExitStack() as registered, suppress(Exception):
            for module in by_value:
                cloudpickle.register_pickle_by_value(module)
                registered.callback(cloudpickle.unregister_pickle_by_value, module)
            return cloudpickle.dumps(value)
    return None


def unpacked(sent: Sent | bytes) -> Sent:
    """Any bytes were packed by the calling process a moment ago; they never come from a file."""
    if not isinstance(sent, bytes):
        return sent
    try:
        return pickle.loads(sent)
    except Exception as error:
        raise NotPortable(f"{type(error).__name__}: {error}") from error
