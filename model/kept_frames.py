"""The few training frames that a model keeps, so that export knows what matter it is for. They have no labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..runtime.frames import Floats, Frame

MAX_FRAMES = 16
MAX_ATOMS = 1000  # in one frame
DECIMALS = 6  # of a length in Angstrom


def bare_frame(coords: Any, types: Any, box: Any, pbc: Sequence[bool]) -> Frame:
    """Without inputs, which a new fitting net may not share."""
    n = len(types)
    cell = _lengths(box).reshape(3, 3) if any(pbc) else None
    x, y, z = map(bool, pbc)
    return Frame(_lengths(coords).reshape(n, 3), np.array(types, np.int32), cell, (x, y, z))


def _lengths(values: Any) -> Floats:
    return np.array(values, dtype=np.float64).round(DECIMALS)


def to_plain(frame: Frame) -> dict[str, Any]:
    return {
        "coords": frame.coords.ravel().tolist(),
        "types": frame.types.tolist(),
        "box": None if frame.box is None else frame.box.ravel().tolist(),
        "pbc": list(frame.pbc),
    }


def from_plain(entries: Sequence[dict[str, Any]], n_types: int, cutoff: float) -> list[Frame]:
    """The frames in a file, checked as any others are."""
    if len(entries) > MAX_FRAMES or any(len(entry["types"]) > MAX_ATOMS for entry in entries):
        raise ValueError(f"it keeps more than {MAX_FRAMES} training frames, or one of over {MAX_ATOMS} atoms")
    frames = [bare_frame(entry["coords"], entry["types"], entry["box"], entry["pbc"]) for entry in entries]
    for frame in frames:
        if not ((frame.types >= 0) & (frame.types < n_types)).all():
            raise ValueError("one of its training frames has a type that is not in type_map")
        frame.check(cutoff)
    return frames


def select_types(frames: Iterable[Frame], kept: list[int]) -> list[Frame]:
    """The atoms of these types alone, whose types then follow this order."""
    selected = []
    for frame in frames:
        atoms, types = np.nonzero(frame.types[:, None] == kept)
        if len(atoms):
            selected.append(replace(frame.of_atoms(atoms), types=types.astype(np.int32)))
    return selected


def merged(first: Sequence[Frame], second: Sequence[Frame]) -> list[Frame]:
    """Each frame once, and as many as may be kept."""
    distinct = {repr(to_plain(frame)): frame for frame in (*first, *second)}
    return list(distinct.values())[:MAX_FRAMES]
