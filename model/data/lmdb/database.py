"""An LMDB file, and what its metadata say."""

import os
import re
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import lmdb
import numpy as np
from numpy.typing import NDArray

from .records import Record, array_at, text_of, unpacked

DATA_FILE = "data.mdb"
SMALLEST_FILE = 8192  # bytes: the two pages of LMDB's own header
MOST_MAPPED = 32 * 2**20  # bytes that are read before the pages are let go
MAPPED_BY_A_JUMP = 2**17  # bytes; the kernel maps the pages around one that is read

_COPY_AGAIN = "copy or convert the data again"


def is_lmdb(path: Path) -> bool:
    return path.suffix.lower() in (".lmdb", ".mdb") or (path / DATA_FILE).is_file()


def data_file_of(path: Path) -> Path:
    return path / DATA_FILE if path.is_dir() else path


class _Map:
    """A file in memory. Pages that were read count as the process's memory, so it is mapped anew now and then."""

    def __init__(self, file: Path) -> None:
        self.environment = lmdb.open(os.fsencode(file), subdir=False, readonly=True, lock=False, map_size=SMALLEST_FILE)
        self._mapped = 0

    def renew(self, size: int) -> None:
        self.environment.set_mapsize(size)
        self._mapped = 0

    def get(self, key: bytes, is_jump: bool) -> bytes | None:
        if self._mapped > MOST_MAPPED:
            self.renew(self.environment.info()["map_size"])
        with self.environment.begin() as transaction:
            value = transaction.get(key)
        self._mapped += len(value or b"") + MAPPED_BY_A_JUMP * is_jump
        return value


# LMDB refuses to open a file twice in one process, and training and validation may name the same one.
_MAPS: WeakValueDictionary[tuple[int, int], _Map] = WeakValueDictionary()


class Database:
    """Read-only, and without a lock, so that any number of jobs can share it. Its `str` names it in messages."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._map = _whole_map(data_file_of(path))
            self._metadata = self._read_metadata()
            self.n_frames = self._count_frames()
            self._key_format = self._read_key_format()
            self.type_map = self._read_type_map()
        except lmdb.Error as error:
            cause = str(error).rpartition(": ")[2]
            raise ValueError(f"{path} cannot be read as LMDB ({cause}); {_COPY_AGAIN}") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        self._last_read = 0

    def __str__(self) -> str:
        return str(self.path)

    def record(self, k: int) -> Record:
        """The message of a ValueError does not name the frame."""
        value = self._value(k)
        if value is None:
            raise ValueError(f"no record has the key '{k:{self._key_format}}'; check nframes and frame_idx_fmt")
        return unpacked(value)

    def has_uncounted_frames(self) -> bool:
        return self._map.environment.stat()["entries"] > self.n_frames + 1 and self._value(self.n_frames) is not None

    def system_ids(self) -> NDArray[np.int64] | None:
        """[frames]: the system that each frame came from, if the metadata tell."""
        if self._metadata.get(b"frame_system_ids") is None:
            return None
        try:
            ids = array_at(self._metadata, b"frame_system_ids")
        except ValueError as error:
            raise ValueError(f"{self}: {error}") from None
        if ids.shape != (self.n_frames,) or ids.dtype.kind not in "iu" or ids.min() < 0:
            raise ValueError(f"{self}: frame_system_ids needs an integer from 0 for each of {self.n_frames} frames")
        return ids.astype(np.int64)

    def _value(self, k: int) -> bytes | None:
        is_jump = k != self._last_read + 1
        self._last_read = k
        try:
            return self._map.get(format(k, self._key_format).encode(), is_jump)
        except lmdb.Error as error:
            raise ValueError(f"the file is damaged ({str(error).rpartition(': ')[2]}); {_COPY_AGAIN}") from None

    def _read_metadata(self) -> Record:
        value = self._map.get(b"__metadata__", is_jump=True)
        if value is None:
            raise ValueError(
                "it has no key __metadata__, so it is unfinished or not in DeePMD-kit's layout; convert it with dpdata"
            )
        return unpacked(value)

    def _count_frames(self) -> int:
        count: Any = self._metadata.get(b"nframes")
        if isinstance(count, dict):
            count = array_at(self._metadata, b"nframes").squeeze().tolist()
        if not isinstance(count, int) or count < 0:
            raise ValueError("its __metadata__ needs nframes, the number of frames")
        n_records = self._map.environment.stat()["entries"] - 1
        if count > n_records:
            raise ValueError(f"nframes is {count}, but it holds {n_records} frames; {_COPY_AGAIN}")
        return count

    def _read_key_format(self) -> str:
        given = text_of(self._metadata.get(b"frame_idx_fmt", "012d"))
        if not re.fullmatch(r"(.?[<>])?0?\d{0,2}[dxX]?", given):
            raise ValueError(f"frame_idx_fmt is '{given[:20]}', not a format of integers such as 012d")
        return given

    def _read_type_map(self) -> list[str] | None:
        names = self._metadata.get(b"type_map")
        if not names:
            return None
        if not isinstance(names, list) or not all(isinstance(name, bytes) for name in names):
            raise ValueError("its type_map must be a list of names")
        return list(map(text_of, names))


def _whole_map(file: Path) -> _Map:
    """Refuses a file that is cut short, as reading past its end would kill the process."""
    if not file.is_file():
        raise ValueError(f"it has no {DATA_FILE}; {_COPY_AGAIN}")
    with file.open("rb") as opened:  # a file that may not be read is not a damaged one
        status = os.fstat(opened.fileno())
    if status.st_size < SMALLEST_FILE:
        raise ValueError(f"it has only {status.st_size} bytes, too few for LMDB; {_COPY_AGAIN}")
    identity = status.st_dev, status.st_ino
    found = _MAPS[identity] = _MAPS.get(identity) or _Map(file)
    found.renew(status.st_size)
    needed = (found.environment.info()["last_pgno"] + 1) * found.environment.stat()["psize"]
    if status.st_size < needed:
        raise ValueError(f"it is cut short, with {status.st_size} of {needed} bytes; {_COPY_AGAIN}")
    return found
