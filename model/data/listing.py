"""The files that data paths stand for, so that no output replaces one."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from .lmdb import Database
from .lmdb.database import data_file_of
from .sources import find_sources
from .stores import Folder, OpenFiles


def files_of_data(paths: Iterable[str]) -> Iterator[Path]:
    """A faulty path adds nothing: whoever opens the data reports it."""
    for path in map(os.path.expanduser, paths):
        if os.path.isdir(path):
            yield from _files_below(path)
        elif os.path.exists(path):
            yield Path(path)
        else:
            yield Path(path.rpartition("#")[0])  # FILE#/group


def _files_below(folder: str) -> Iterator[Path]:
    try:
        with warnings.catch_warnings(action="ignore"):
            sources = list(find_sources(folder, OpenFiles()))
    except (ValueError, OSError):
        return
    for source in sources:
        if isinstance(source, Folder):
            for pattern in ("*.raw", "nopbc", "set.*/*.npy"):
                yield from source.path.glob(pattern)
        elif isinstance(source, Database):
            yield data_file_of(source.path)
        elif isinstance(source, Path):
            yield from source.rglob("*") if source.is_dir() else [source]
