"""How the kernels are compiled, and kept on disk between processes.

Numba uses the first of `NUMBA_CACHE_DIR`, `__pycache__` and the user's cache folder that it may write to. Its files
(`*.nbi`, `*.nbc`) are safe to delete, and different machines can share a folder.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features

# Numba's private tools for writing LLVM code. No other module imports from `numba.core`.
declare_function, stack_slot = cgutils.get_or_insert_function, cgutils.alloca_once_value

# Kernels own no arrays, so they need no reference counts; and they never raise, not even on a division by zero.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def _fingerprint() -> str:
    """Changes with whatever the machine code depends on. Numba alone would watch only the kernel's own file."""
    digest = hashlib.sha256(f"{numba.__version__} {binding.get_host_cpu_name()} {get_host_cpu_features()}".encode())
    engine = Path(__file__).parent
    for source in sorted([*engine.glob("*.py"), engine.parent / "activations.py", engine.parent / "perceptrons.py"]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]


_FINGERPRINT = _fingerprint()


class _OptionalCache(FunctionCache):
    """A damaged file or a full disk costs a compile, and no more."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on the first call, release the GIL, and cache where there is a folder to write to.

    Numba replaces each cache file atomically, but two processes can give one file name to two different builds. So
    the name carries the fingerprint, and a kernel is only ever called with one signature.
    """
    function.__qualname__ += f"_{_FINGERPRINT}"
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


helper: Any = numba.njit(**_HELPER_OPTIONS)
"""Marks a function that only kernels call. It is cached as part of them."""
inlined: Any = numba.njit(forceinline=True, **_HELPER_OPTIONS)
"""Marks a helper that is too short to pay for a call."""
