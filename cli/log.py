"""`--log-path`: a copy, in a file, of all that a command prints."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO, TextIO

# Files that a command may read under a prefix or a default name. A log never has these suffixes.
INPUT_SUFFIXES = (".json", ".yaml", ".yml", ".pbtxt", ".raw", ".xyz", ".extxyz")


class Tee:
    """A stream that also writes to the log."""

    def __init__(self, stream: TextIO, log: BinaryIO) -> None:
        self._stream = stream
        self._log = log

    def write(self, text: str) -> int:
        if not self._log.closed:
            try:
                self._log.write(text.encode(errors="replace"))
            except OSError as error:  # no reason to lose a long run
                self._log.close()
                print(f"warning: the log {self._log.name} ends here: {error.strerror}", file=sys.stderr)
        return self._stream.write(text)

    def isatty(self) -> bool:
        return False  # keeps progress bars out of the log

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def logged(arguments: Namespace) -> Iterator[None]:
    if not arguments.log_path:
        yield
        return
    path = Path(arguments.log_path)
    _refuse_inputs(path, arguments)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and os.environ.get("RANK", "0") != "0":
        yield
        return

    path.parent.mkdir(parents=True, exist_ok=True)
    if not getattr(arguments, "adds_to_log", False):
        path.write_bytes(b"")
    with (
        path.open("ab", buffering=0) as log,
        redirect_stdout(Tee(sys.stdout, log)),
        redirect_stderr(Tee(sys.stderr, log)),
    ):
        yield


def _refuse_inputs(log: Path, arguments: Namespace) -> None:
    from ..runtime.host.files import is_same_file  # late, so that `dp --help` does without numpy

    is_named = not log.is_char_device() and any(is_same_file(name, log) for name in _names_given(arguments))
    if is_named or (log.is_file() and (log.suffix in INPUT_SUFFIXES or _is_binary(log))):
        raise ValueError(f"the log would replace {log}, which is not a log; give another name with -l")


def _names_given(arguments: Namespace) -> Iterator[str]:
    for key, value in vars(arguments).items():
        if key not in ("log_path", "command_line", "backend_flag"):
            values = value if isinstance(value, list) else [value]
            yield from (each for each in values if isinstance(each, str))


def _is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" in file.read(1 << 16)
