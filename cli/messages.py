"""Warnings and errors, as one line each."""

import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def short_warnings(program: str) -> Iterator[None]:
    def show(message: Any, *origin: Any) -> None:
        print(f"{program}: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show  # type: ignore[assignment]
        warnings.filterwarnings("ignore", category=FutureWarning, module="torch")  # about torch's own calls
        yield


def describe(error: Exception) -> str:
    from ..runtime.host.files import MAKE_ROOM, NO_ROOM  # late, so that `dp --help` does without numpy

    if isinstance(error, OSError) and error.errno in NO_ROOM and not error.filename:
        return f"{error.strerror}, while writing here or in {tempfile.gettempdir()} (TMPDIR). {MAKE_ROOM}"
    if re.search("can't allocate memory|CUDA out of memory|Unable to allocate", str(error)):
        return "out of memory; use smaller batches, frames or layers, and check that the data are in Angstrom"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if str(error):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"{type(error).__name__}, with no message; DPAOT_DEBUG=1 shows where it arose"
