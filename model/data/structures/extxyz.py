"""Extended XYZ as people write it.

ASE's reader stops without a word at a blank line, and takes a frame with `lattice=` in lower case
for an open one. Either would train on the wrong data.
"""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from ase.data import chemical_symbols

from ....runtime.frames import Floats
from .structure import Structure, numbers, open_text, uncompressed, words_of
from .xyz_comment import parse_comment

MAX_LINE = 10_000_000  # characters

_TRUTH = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}
# A word for a cell, and then three numbers: cell="4 0 0 ...", Lattice: 4 0 0 ..., or i-PI's CELL(abcABC): 4 4 4 ...
_CELL_IN_TEXT = re.compile(
    r"(?<![a-z])((?:unit|sim)?(?:lattice|cell|box)[a-z_]{0,20}+(?:\(\w{1,10}\))?)"
    r"(?:[\s=:,;\"'\\\[\]{}()]{1,40}+[-+.]*+\d[\d.e+-]{0,40}+){3}",
    re.IGNORECASE,
)
_NINE_NUMBERS = re.compile(r"[\s#]*+(?:[-+.]*+\d[\d.eE+-]{0,40}+(?:[\s,]++|$)){9}(?![-+.\d])")


def is_extxyz(path: Path) -> bool:
    return uncompressed(path).suffix.lower() in (".xyz", ".extxyz")


def read_extxyz(path: Path) -> Iterator[Structure]:
    """A ValueError concerns the frame after the last one yielded."""
    with open_text(path) as file:
        lines = _lines(file)
        for line in lines:
            count = line.strip().lstrip("\ufeff").rstrip("\x1a")  # a mark survives when files are concatenated
            if not count:
                continue
            if not count.isdecimal() or len(count) > 12 or not int(count):
                raise ValueError(f"expected the number of atoms, but the line is {count[:60]!r}")
            comment, *rows = list(islice(lines, int(count) + 1)) or [""]
            if len(rows) < int(count):
                raise ValueError(f"the file ends after {len(rows)} of {count} atoms")
            yield _structure(comment, rows)


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE + 1):
        if len(line) > MAX_LINE:
            raise ValueError(f"a line is longer than the limit of {MAX_LINE} characters")
        yield line


def _structure(comment: str, rows: list[str]) -> Structure:
    entries, spellings = parse_comment(comment)
    named_columns = _columns(entries.pop("properties", None), rows)
    columns = {name.lower(): column for name, column in named_columns.items()}
    spellings |= {name.lower(): name for name in named_columns}

    positions = numbers(columns.pop("pos", columns.get("positions", [])), "pos")
    if positions.shape != (len(rows), 3):
        raise ValueError("Properties needs the columns pos:R:3")
    cell, pbc = _cell(entries, comment)
    return Structure(_symbols(columns), positions, cell, pbc, entries, columns, spellings)


def _symbols(columns: dict[str, Any]) -> list[str]:
    """Names if there are any, else atomic numbers, and else the numbers of types."""
    given = [columns[name][:, 0].tolist() for name in ("species", "element", "type") if name in columns]
    for symbols in given:
        if not all(map(str.isdecimal, symbols)):
            return symbols
    if "z" in columns:
        atomic_numbers = numbers(columns["z"][:, 0], "Z")
        if not np.isin(atomic_numbers, range(len(chemical_symbols))).all():
            raise ValueError("Z holds something that is not an atomic number")
        return [chemical_symbols[int(z)] for z in atomic_numbers]
    if not given:
        raise ValueError("Properties has no species column")
    return given[0]


def _cell(entries: dict[str, str], comment: str) -> tuple[Floats, list[bool]]:
    cell = numbers(entries["lattice"], "Lattice") if "lattice" in entries else np.zeros(9)
    if cell.size != 9:
        raise ValueError(f"Lattice has {cell.size} numbers, not 9 in quotes")
    flags = words_of(entries.get("pbc", "t" if cell.any() else "f").lower())
    if len(flags) not in (1, 3) or any(flag not in _TRUTH for flag in flags):
        raise ValueError(f'pbc is "{entries["pbc"][:60]}"; expected three of T and F')
    pbc = [_TRUTH[flag] for flag in flags] * (3 // len(flags))

    said_to_be_open = "pbc" in entries and not any(pbc)
    if "lattice" not in entries and not said_to_be_open and (hint := _hint_of_cell(entries, comment)):
        raise ValueError(
            f"the comment line seems to give a cell {hint}, which is not read. "
            'Write it as Lattice="ax ay az bx by bz cx cy cz", or add pbc="F F F" for an open system'
        )
    return cell.reshape(3, 3), pbc


def _hint_of_cell(entries: dict[str, str], comment: str) -> str | None:
    if match := _CELL_IN_TEXT.search(comment):
        return f"under '{match[1]}'"
    of_nine = [key for key, value in entries.items() if len(words_of(value)) == 9]
    if misspelt := get_close_matches("lattice", of_nine, n=1):
        return f"under '{misspelt[0]}'"
    for lengths in (("a", "b", "c"), ("lx", "ly", "lz")):
        if all(entries.get(key, "")[:1].isdecimal() for key in lengths):
            return f"under {', '.join(lengths)}"
    return "as nine bare numbers" if _NINE_NUMBERS.match(comment) else None


def _columns(properties: str | None, rows: list[str]) -> dict[str, Any]:
    fields = (properties or "species:S:1:pos:R:3").replace(" ", "").split(":")
    names, widths = fields[::3], fields[2::3]
    if len(fields) % 3 or not all(re.fullmatch(r"[1-9]\d{0,6}", width) for width in widths):
        raise ValueError(f"Properties={':'.join(fields)[:200]} is not a list of name:type:width")
    if len({name.lower() for name in names}) < len(names):
        raise ValueError(f"Properties={':'.join(fields)[:200]} names a column twice; rename one")
    ends = list(accumulate(map(int, widths)))
    words = [row.split() for row in rows]
    for atom, row in enumerate(words):
        if len(row) != ends[-1]:
            source = "Properties declares" if properties else "a frame without Properties has"
            raise ValueError(f"the line of atom {atom} has {len(row)} columns, but {source} {ends[-1]}")
    table = np.array(words, dtype=object)  # an array of text would give every word the room of the longest
    return {name: table[:, start:end] for name, start, end in zip(names, [0, *ends], ends, strict=False)}
