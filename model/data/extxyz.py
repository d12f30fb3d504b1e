"""Extended XYZ as people write it.

ASE's reader stops without a word at a blank line, and takes a frame with `lattice=` in lower case
for an open one. Either would train on the wrong data.
"""

import bz2
import gzip
import lzma
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from ...runtime.frames import Floats

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENTRY = re.compile(
    r"""([^\s="]+|"[^"]*")\s*=\s*("(?:\\.|[^"\\])*"|'[^']*'|\{[^}]*\}|\[[^=]*\]|\S+)|"(?:\\.|[^"\\])*\""""
)
_TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


@dataclass(frozen=True)
class Structure:
    """A frame of a structure file. Keys are in lower case; values are numbers, or text to be made into numbers."""

    symbols: list[str]
    positions: Floats
    cell: Floats
    pbc: list[bool]
    per_frame: dict[str, Any]
    per_atom: dict[str, Any]


def is_extxyz(path: Path) -> bool:
    return (path.with_suffix("") if path.suffix in _OPENERS else path).suffix.lower() in (".xyz", ".extxyz")


def numbers(value: Any, name: str) -> Floats:
    if isinstance(value, str):
        value = _words(value.removeprefix("_JSON"))
    try:
        return np.asarray(value, dtype=np.float64)
    except (ValueError, TypeError):
        pass
    try:
        return np.char.replace(np.char.lower(np.asarray(value, dtype=str)), "d", "e").astype(np.float64)  # Fortran
    except (ValueError, TypeError):
        raise ValueError(f"{name} holds something that is not a number") from None


def _words(text: str) -> list[str]:
    return re.sub(r"[\[\]{},]", " ", text).split()


def read_extxyz(path: Path) -> Iterator[Structure]:
    """A ValueError concerns the frame after the last one yielded."""
    opener = _OPENERS.get(path.suffix, open)
    with opener(path, "rb") as file:
        wide = file.read(2) in (b"\xff\xfe", b"\xfe\xff")
    with opener(path, "rt", encoding="utf-16" if wide else "utf-8-sig", errors="replace") as lines:
        for line in lines:
            count = line.strip().lstrip("\ufeff").rstrip("\x1a")  # a mark survives when files are concatenated
            if not count:
                continue
            if not count.isdecimal() or not int(count):
                raise ValueError(f"expected the number of atoms, but the line is {count[:60]!r}")
            comment, *rows = list(islice(lines, int(count) + 1)) or [""]
            if len(rows) < int(count):
                raise ValueError(f"the file ends after {len(rows)} of {count} atoms")
            yield _structure(comment, rows)


def _structure(comment: str, rows: list[str]) -> Structure:
    entries: dict[str, str] = {}
    for key, value in _ENTRY.findall(comment):
        key, value = key.strip('"').lower(), value.strip("\"'")
        if key and entries.setdefault(key, value) != value:
            raise ValueError(f"the comment line gives {key} twice")
    columns = _columns(entries.pop("properties", None), rows)

    if "species" in columns:
        symbols = columns.pop("species")[:, 0].tolist()
    elif "z" in columns:
        symbols = [str(int(z)) for z in numbers(columns["z"][:, 0], "Z")]
    else:
        raise ValueError("Properties has no species column")
    symbols = [chemical_symbols[int(s)] if s.isdecimal() and int(s) < len(chemical_symbols) else s for s in symbols]
    positions = numbers(columns.pop("pos", columns.get("positions", [])), "pos")
    if positions.shape != (len(rows), 3):
        raise ValueError("Properties needs the columns pos:R:3")

    cell = numbers(entries["lattice"], "Lattice") if "lattice" in entries else np.zeros(9)
    if cell.size != 9:
        raise ValueError(f"Lattice has {cell.size} numbers, not 9 in quotes")
    flags = _words(entries.get("pbc", "t" if cell.any() else "f").lower())
    if len(flags) not in (1, 3) or any(flag not in _TRUTH for flag in flags):
        raise ValueError(f'pbc is "{entries["pbc"]}"; expected three of T and F')
    pbc = [_TRUTH[flag] for flag in flags] * (3 // len(flags))
    return Structure(symbols, positions, cell.reshape(3, 3), pbc, entries, columns)


def _columns(properties: str | None, rows: list[str]) -> dict[str, Any]:
    fields = (properties or "species:S:1:pos:R:3").lower().replace(" ", "").split(":")
    if len(fields) % 3 or not all(width.isdecimal() for width in fields[2::3]):
        raise ValueError(f"Properties={properties} is not a list of name:type:width")
    ends = np.cumsum([int(width) for width in fields[2::3]])
    table = [row.split() for row in rows]
    for atom, words in enumerate(table):
        if len(words) != ends[-1]:
            source = "Properties declares" if properties else "a frame without Properties has"
            raise ValueError(f"the line of atom {atom} has {len(words)} columns, but {source} {ends[-1]}")
    return dict(zip(fields[::3], np.split(np.array(table), ends[:-1], axis=1), strict=True))
