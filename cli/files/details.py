"""The detail files of `dp test -d`, and the elements of their rows.

The files keep DeePMD-kit's columns, which scripts rely on. So the elements are in a file of their own.
"""

import glob
import hashlib
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from ...model import scoring
from ...runtime.frames import Floats
from ...runtime.host.files import atomic_path, check_writable, read_text

ELEMENTS_ENDING = ".elements.txt"
FRAMES_ENDING = ".frames.txt"  # lists the files of single frames, as those of an earlier test may lie among them
PER_ATOM_ENDINGS = (".f.out", ".fr.out", ".ae.out", ".out")
PADDING = "-"  # in place of the element of a virtual atom
_ELEMENTS, _FRAMES = "elements", "frames"  # their keys among the files


class Place(NamedTuple):
    """Of a frame in a test. All count from 0."""

    system: int
    turn: int  # among the tested frames of its system
    frame: int  # among all of them


class Details(ExitStack):
    """The files get their names only if the whole test succeeds."""

    def __init__(self, prefix: str, tensor_key: str, type_map: Sequence[str]) -> None:
        super().__init__()
        check_writable(f"{prefix}.out")
        self._names = {key: f"{prefix}.{key}.out" for key in scoring.ENERGY_LINES}
        self._names |= {
            tensor_key: f"{prefix}.out",
            _ELEMENTS: prefix + ELEMENTS_ENDING,
            _FRAMES: prefix + FRAMES_ENDING,
        }
        self._elements = [*type_map, PADDING]
        self._files: dict[str, TextIO] = {}
        self._systems: dict[str, str] = {}
        self._prefix = prefix

    def add(self, system: str, comparison: scoring.Comparison, place: Place) -> None:
        columns, types = comparison
        keys = columns.keys() & self._names.keys() - {_ELEMENTS, _FRAMES}
        for key in keys:
            header = f"{system}: {scoring.detail_header(key, columns[key][0].shape[1])}"
            np.savetxt(self._file(key), np.hstack(columns[key]), header=header * (self._systems.get(key) != system))
            self._systems[key] = system
        if keys & set(scoring.PER_ATOM_KEYS):
            self._file(_ELEMENTS).writelines(f"{self._elements[t]}\n" for t in types)
        for key in columns.keys() & scoring.FILE_PER_FRAME:
            self._write_frame(system, place, key, np.column_stack([each.ravel() for each in columns[key]]))

    def _write_frame(self, system: str, place: Place, key: str, table: Floats) -> None:
        number = f"{place.system}.{place.turn}" if place.system else place.turn
        ending = f".{key}.out.{number}"
        scratch = self.enter_context(atomic_path(self._prefix + ending))
        np.savetxt(scratch, table, header=f"{system} - {place.frame}: data_{key} pred_{key}", encoding="utf-8")
        self._file(_FRAMES).write(ending + "\n")

    def finish(self) -> None:
        """Ties the elements to these very files, as another program may later write files of the same names."""
        for key in filter(self._files.__contains__, scoring.PER_ATOM_KEYS):
            self._files[key].flush()
            self._file(_ELEMENTS).write(_mark_of(Path(self._files[key].name)) + "\n")

    def _file(self, key: str) -> TextIO:
        if key not in self._files:
            scratch = self.enter_context(atomic_path(self._names[key]))
            self._files[key] = self.enter_context(scratch.open("w", encoding="utf-8"))
        return self._files[key]


def detail_names(prefix: str, kind: str) -> list[str]:
    """What a test of a model of this kind may write."""
    if kind in scoring.INVARIANTS:
        keys = kind, f"a{kind}"
        earlier = [str(path) for key in keys for path in files_of_frames(Path(prefix), key)]
        return sorted({prefix + FRAMES_ENDING, *(f"{prefix}.{key}.out.0" for key in keys), *earlier})
    tables = [f"{prefix}.{key}.out" for key in scoring.ENERGY_LINES] if kind == "energy" else [f"{prefix}.out"]
    return [*tables, prefix + ELEMENTS_ENDING]


def files_of_frames(prefix: Path, key: str) -> list[Path]:
    """Those of the last test, or all if DeePMD-kit has written them."""
    found = sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}.{key}.out.*[0-9]"))
    listing = Path(f"{prefix}{FRAMES_ENDING}")
    if not listing.is_file():
        return found
    endings = set(read_text(listing).split())
    return [path for path in found if path.name.removeprefix(prefix.name) in endings]


def elements_file_of(path: Path) -> Path | None:
    """Where the elements of a detail file would be."""
    prefixes = [path.name.removesuffix(ending) for ending in PER_ATOM_ENDINGS if path.name.endswith(ending)]
    return next((file for prefix in prefixes if (file := path.with_name(prefix + ELEMENTS_ENDING)).is_file()), None)


def elements_of_rows(path: Path) -> list[str] | None:
    """None if the rows of the detail file are frames, or if nothing tells."""
    file = elements_file_of(path)
    if file is None:
        return None
    lines = read_text(file).splitlines()
    if _mark_of(path) in lines:
        return [line for line in lines if line and not line.startswith("#")]
    if path.name.endswith(PER_ATOM_ENDINGS[:-1]):
        message = f"{path} has changed since {file} was written, so it is drawn in one colour; run dp test -d again"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return None


def _mark_of(path: Path) -> str:
    with path.open("rb") as file:
        return f"# for the rows of the file with the SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
