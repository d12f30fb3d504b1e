"""Gets Inductor's calls of the C++ compiler past awkward paths, and says why one failed."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from unittest import mock

from ...runtime.host.compiler import CompileError, cache_folder, compile_error


@contextmanager
def running_the_compiler() -> Iterator[None]:
    """A failure of the compiler or the linker leaves it as a `CompileError`."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    try:
        with mock.patch.dict(os.environ):  # torch also notes its folder there
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = _plain_name(cache_dir())
            yield
    except Exception as error:
        if failure := _failure_behind(error):
            raise failure from error
        raise


def _plain_name(folder: str) -> str:
    """Inductor (torch 2.13) joins paths into a command without quotes, so a space or a quote in one breaks it."""
    if re.fullmatch(r"[A-Za-z0-9_./+-]+", folder):
        return folder
    return f"/proc/{os.getpid()}/fd/{_opened(folder, os.stat(folder).st_ino)}"


@cache
def _opened(folder: str, inode: int) -> int:
    """It stays open, since torch remembers paths. The inode tells a folder from one that has taken its place."""
    return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)


def _failure_behind(error: BaseException | None) -> CompileError | None:
    from torch._inductor.exc import CppCompileError

    while error is not None and not isinstance(error, CppCompileError):
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__
    if error is None:
        return None
    key = hashlib.sha256(os.fsencode(shlex.join(error.cmd))).hexdigest()[:16]
    return compile_error("the model", error.cmd, error.output, cache_folder() / f"failed-{key}.log")
