"""A forked child has its parent's memory, with its locks and pools of threads, but none of the threads."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

USE_SPAWN = 'start the workers with multiprocessing.get_context("spawn")'
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/PID/stat

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


@cache
def _is_forked(process: int) -> bool:
    """Linux is asked, since the fork may have come before dpaot was imported."""
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)


def fork_safe(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Wraps whatever computes in torch. Only in a forked child does it change anything.

    OpenMP keeps a pool for each thread that has used it, and the child's main thread would wait for that pool
    forever. A new thread starts a new pool.
    """

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        process = os.getpid()
        if threading.get_native_id() != process or not _is_forked(process):
            return function(*arguments, **keywords)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *arguments, **keywords).result()

    return call


@contextmanager
def start_method_left_open() -> Iterator[None]:
    """For libraries that call tqdm, as torch does even with no bar to show.

    Its lock settles how multiprocessing starts workers, and the program's own `set_start_method` would then fail.
    """
    import multiprocessing  # the runtime starts faster without it

    was_open = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        if was_open:
            multiprocessing.set_start_method(None, force=True)


def abandon(inherited: object) -> None:
    """It is never freed, not even at exit: its destructor might wait for threads that this process lacks."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
