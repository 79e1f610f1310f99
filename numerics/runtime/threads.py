"""Keeping torch to one thread for a while, for the calling thread alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController


@contextmanager
def one_thread() -> Iterator[None]:
    """On tiny tensors threads only wait for one another, and for many times longer on a busy machine.

    OpenMP keeps a count for each thread. `torch.set_num_threads` and the limits of BLAS would apply to all of them.
    """
    torch.get_num_threads()  # On a thread's first call, torch overwrites that count.
    with _openmp().limit(limits=1):
        yield


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
