"""Keeps the outputs and the log of a command from replacing its inputs, or each other.

A command lists its files in the function that it sets as `files`. They are checked before anything is written.
"""

import os
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ...runtime.host.files import PathLike, is_same_file, refuse_overwriting

T = TypeVar("T")
Names = Sequence[PathLike | None]  # None for an option that was left out, or a file that was not found


@dataclass(frozen=True)
class Files:
    inputs: Names = ()
    data: Sequence[str | None] = ()  # data paths: files, folders or HDF5 groups
    outputs: Names = ()
    others: Names = ()  # only the log is compared with these: the command has rules of its own for them

    def read(self) -> Iterator[PathLike]:
        from ...model.data.listing import files_of_data  # late, as it imports torch

        yield from filter(None, self.inputs)
        yield from files_of_data(filter(None, self.data))


def check_files(arguments: Namespace) -> None:
    files: Files = arguments.files(arguments)
    refuse_overwriting(files.read(), filter(None, files.outputs))
    log = arguments.log_path
    if not log or Path(log).is_char_device():
        return
    for path in filter(None, [*files.inputs, *files.outputs, *files.others]):
        if is_same_file(log, path):
            raise ValueError(f"the log would replace {os.fspath(path)}, which is not a log; give another name with -l")
    refuse_overwriting(files.read(), [log], "log")


def attempt(find: Callable[..., T], *arguments: Any) -> T | None:
    """Faults and warnings are left for the command itself, so that they reach its log."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return find(*arguments)
    except (ValueError, OSError):
        return None


def data_listed(find: Callable[[Namespace], list[str]], arguments: Namespace, listing: str | None) -> list[str]:
    """The data paths that `find` gives. If they are in the file `listing`, a pipe is left unread for the command."""
    if listing and not os.path.isfile(listing):
        return []
    return attempt(find, arguments) or []
