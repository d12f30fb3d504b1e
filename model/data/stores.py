"""The tree of a DeePMD-kit system, in a folder or in an HDF5 file.

Large arrays stay on disk, and few files are open at any time however many systems there are.
"""

import os
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

import h5py
import numpy as np
from numpy.typing import NDArray

from ...runtime.host.files import read_text
from ...runtime.host.warn import warn

IN_MEMORY_BYTES = 16_384  # smaller arrays cost less to hold than to open again
OPEN_FILES = 32  # of each kind
_MADE_BY_FILE_MANAGERS = ("__MACOSX", "$RECYCLE.BIN", "@eaDir")


def is_hidden(name: str) -> bool:
    """Whether a search passes over it. Editors and archivers keep stale copies of the data under such names."""
    return name.startswith(".") or name in _MADE_BY_FILE_MANAGERS


def visible_files(folder: Path) -> Iterator[Path]:
    """Those below `folder` that a search finds, in no order."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not is_hidden(name)]
        yield from (Path(parent, name) for name in names if not is_hidden(name))


def _map(path: str) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r"))


def _open_hdf5(path: str) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        raise ValueError(f"{path} is not a readable HDF5 file ({error})") from None


class OpenFiles:
    """The most recently used files of a data set. They close with the last system that refers to them."""

    def __init__(self) -> None:
        self.mapped = lru_cache(OPEN_FILES)(_map)
        self.hdf5 = lru_cache(OPEN_FILES)(_open_hdf5)


class StoredArray(Protocol):
    """An array that can be read a row at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


class _Reopened:
    """Holds no file open between reads."""

    def __init__(self, opener: Any) -> None:
        self._open = opener
        self.shape, self.dtype = opener().shape, opener().dtype

    def __getitem__(self, index: Any) -> Any:
        return self._open()[index]


class Store(Protocol):
    """A folder, or a group. Its `str` names it in messages."""

    def entries(self) -> set[str]: ...

    def child(self, name: str) -> "Store": ...

    def words(self, name: str) -> list[str]: ...

    def array(self, name: str) -> StoredArray: ...

    def systems(self) -> Iterator["Store"]: ...


class Folder:
    def __init__(self, path: Path, files: OpenFiles) -> None:
        self.path, self._files = path, files

    def __str__(self) -> str:
        return str(self.path)

    def entries(self) -> set[str]:
        return set(os.listdir(self.path)) if self.path.is_dir() else set()

    def child(self, name: str) -> "Folder":
        return Folder(self.path / name, self._files)

    def words(self, name: str) -> list[str]:
        return [word for line in read_text(self.path / name).splitlines() for word in line.partition("#")[0].split()]

    def array(self, name: str) -> StoredArray:
        path = os.path.abspath(self.path / name)
        try:
            if name.endswith(".raw"):
                if not (text := read_text(Path(path))).strip():
                    raise ValueError("it is empty")
                return np.loadtxt(text.splitlines(), ndmin=2)
            small = os.path.getsize(path) <= IN_MEMORY_BYTES
            return np.load(path) if small else _Reopened(partial(self._files.mapped, path))
        except (ValueError, EOFError) as error:
            cause = "it is not an array of numbers" if "pickle" in str(error) else error
            raise ValueError(f"{self.path / name} cannot be read: {cause}") from None

    def systems(self) -> Iterator["Folder"]:
        seen = set()
        for parent, folders, files in os.walk(self.path, followlinks=True):
            real = os.path.realpath(parent)
            folders[:] = [name for name in folders if not is_hidden(name)]
            if "type.raw" not in files and any(name.startswith("set.") for name in folders):
                warn(f"{parent} has set.* folders but no type.raw, and is left out")
            folders[:] = [] if real in seen else sorted(name for name in folders if not name.startswith("set."))
            if "type.raw" in files and real not in seen:
                yield Folder(Path(parent), self._files)
            seen.add(real)


class Group:
    def __init__(self, path: str, group: str, files: OpenFiles) -> None:
        self._shown, self._path, self._group = path, os.path.abspath(path), "/" + group.strip("/")
        self._files = files

    def __str__(self) -> str:
        return f"{self._shown}#{self._group}"

    def _node(self, name: str = "") -> Any:
        node = self._files.hdf5(self._path).get(f"{self._group.rstrip('/')}/{name}")
        if node is None:
            raise ValueError(f"{self._shown} has no group {self._group}")
        return node

    def entries(self) -> set[str]:
        node = self._node()
        return set(node) if isinstance(node, h5py.Group) else set()

    def child(self, name: str) -> "Group":
        return Group(self._shown, f"{self._group}/{name}", self._files)

    def words(self, name: str) -> list[str]:
        values = np.ravel(self._node(name)[()]).tolist()
        return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]

    def array(self, name: str) -> StoredArray:
        dataset = self._node(name)
        return np.asarray(dataset[()]) if dataset.nbytes <= IN_MEMORY_BYTES else _Reopened(lambda: self._node(name))

    def systems(self, depth: int = 0) -> Iterator["Group"]:
        entries = self.entries()
        if "type.raw" in entries:
            yield self
        for name in sorted(entries):
            if not (name.startswith("set.") or name.endswith(".raw") or is_hidden(name)) and depth < 32:
                yield from self.child(name).systems(depth + 1)
