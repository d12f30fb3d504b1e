"""Compiles, on first use, the C++ that must match the user's libtorch or LAMMPS."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from .files import atomic_path

_ERROR_LINE = re.compile(
    r"error:|undefined reference|multiple definition|cannot (find|open)|No such file", re.IGNORECASE
)


class CompileError(RuntimeError):
    """Its message is one line, which quotes the compiler."""


def cache_folder() -> Path:
    if chosen := os.environ.get("DPAOT_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dpaot"


def find_compiler(purpose: str) -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "g++")
    if not shutil.which(command[0]):
        raise RuntimeError(f"{purpose} needs a C++ compiler, and '{command[0]}' was not found. Install g++ or set CXX")
    return command


def build_library(
    purpose: str,
    name: str,
    sources: Sequence[Path],
    headers: Sequence[Path],
    flags: Sequence[str],
    version: str,
    notice: str = "",
) -> Path:
    """A shared library alone in its folder, keyed by all that went into it. Many processes may ask at once."""
    key = hashlib.sha256(os.fsencode("\0".join([version, platform.machine(), *flags])))
    for path in (*sources, *headers):
        key.update(path.read_bytes())
    library = cache_folder() / f"{Path(name).stem}-{key.hexdigest()[:16]}" / name
    if library.exists():
        return library
    compiler = find_compiler(purpose)
    try:
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_name("lock")):
            if not library.exists():
                if notice:
                    print(notice, file=sys.stderr)
                with atomic_path(library) as scratch:
                    command = [*compiler, "-shared", "-fPIC", *map(str, sources), *flags, "-o", str(scratch)]
                    _run(purpose, command, library.with_name("build.log"))
    except OSError as error:
        raise RuntimeError(f"{purpose} cannot be cached ({error}); set DPAOT_CACHE to a writable folder") from None
    return library


def _run(purpose: str, command: list[str], log: Path) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise compile_error(purpose, command, done.stdout + done.stderr, log)


def first_error(output: str) -> str:
    """Of the compiler or the linker."""
    lines = [line.strip() for line in output.splitlines() if line.strip()] or ["it printed nothing"]
    return next((line for line in lines if _ERROR_LINE.search(line)), lines[0])[:600]


def compile_error(purpose: str, command: Sequence[str], output: str, log: Path) -> CompileError:
    """Quotes the first error of the compiler or the linker, and keeps the command and all its output in `log`."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_text(f"{shlex.join(command)}\n{output}", errors="replace")
        where = f"the compiler's output is in {log}"
    except OSError as error:  # a full disk may be the very cause
        where = f"the compiler's output could not be kept ({error})"
    return CompileError(f"{purpose} did not compile with '{command[0]}': {first_error(output)}; {where}")
