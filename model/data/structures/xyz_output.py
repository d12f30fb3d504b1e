"""Writes frames as extended XYZ, with numbers that read back to the last bit."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

import numpy as np

from ....runtime.frames import Floats, Frame
from ....runtime.host.files import atomic_path, check_writable
from .extxyz import is_extxyz
from .structure import OPENERS


def check_xyz_output(path: Path) -> None:
    if not is_extxyz(path):
        raise ValueError(
            f"{path} would not be read as extended XYZ; end its name in .xyz or .extxyz, or add .gz to that"
        )
    check_writable(path)


@contextmanager
def writing_xyz(path: Path) -> Iterator[TextIO]:
    """The file gets its name only if the block succeeds. It is compressed if its name says so."""
    opener = OPENERS.get(path.suffix, open)
    with atomic_path(path) as scratch, opener(scratch, "wt", encoding="utf-8", errors="replace") as file:
        yield file


def checksum_of(model_file: Path) -> str:
    with model_file.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"


def origin_notes(checksum: str, head: str | None) -> dict[str, str]:
    """The keys that say which model made the labels."""
    notes = {"labels": "model-labelled", "model_checksum": checksum}
    return notes | {"model_head": head} if head else notes


def frame_text(frame: Frame, type_map: Sequence[str], values: Mapping[str, Floats], notes: Mapping[str, str]) -> str:
    """For a frame without virtual atoms. `values` are [width] for the frame, or [N, width] for its atoms."""
    columns = {"pos": frame.coords} | {name: rows for name, rows in values.items() if rows.ndim == 2}
    properties = "".join(f":{name}:R:{rows.shape[1]}" for name, rows in columns.items())
    entries = [] if frame.box is None else [f'Lattice="{_words(frame.box)}"']
    entries.append(f"Properties=species:S:1{properties}")
    for name, numbers in values.items():
        if numbers.ndim < 2:
            entries.append(f"{name}={_words(numbers)}" if numbers.size == 1 else f'{name}="{_words(numbers)}"')
    flags = " ".join("T" if is_periodic else "F" for is_periodic in frame.pbc)
    entries.append(f'pbc="{flags}"')
    entries += [f'{name}="{_escaped(text)}"' for name, text in notes.items()]

    table = np.hstack(list(columns.values()))
    atoms = [f"{type_map[t]} {_words(row)}" for t, row in zip(frame.types.tolist(), table, strict=True)]
    return "\n".join([str(len(atoms)), " ".join(entries), *atoms, ""])


def _words(numbers: Any) -> str:
    return " ".join(map(repr, np.ravel(numbers).tolist()))


def _escaped(text: str) -> str:
    """As in a URL, so that no quote or line break in a file's name can pass for a key in any reader."""
    return quote(os.fsencode(text), safe=" /#,:+@()")
