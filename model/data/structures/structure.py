"""What the readers of structure files share."""

import bz2
import gzip
import lzma
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ....runtime.frames import Floats
from ....runtime.host.warn import warn

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PER_ATOM_RESULTS = ("forces", "energies", "stresses", "charges", "magmoms")


@dataclass(frozen=True)
class Structure:
    """A frame of a structure file. Values are numbers, or text to be made into numbers."""

    symbols: list[str]  # elements, or digits where the file numbers its types
    positions: Floats
    cell: Floats
    pbc: list[bool]
    per_frame: dict[str, Any]  # by key, in lower case
    per_atom: dict[str, Any]
    spellings: Mapping[str, str] | None = None  # key -> as the file has it; None where the format fixes the keys
    preferred_key: str | None = None  # it wins over the usual keys of its label
    constraints: Sequence[Any] = ()  # ASE's

    def spelt(self, key: str) -> str:
        return (self.spellings or {}).get(key, key)[:60]

    def refuse_disorder(self) -> None:
        """ASE puts the commonest element on such a site of a CIF, and fills it."""
        sites = self.per_frame.get("occupancy")
        if isinstance(sites, dict) and any(abs(share - 1) > 1e-3 for site in sites.values() for share in site.values()):
            raise ValueError("it has partly occupied sites; give an ordered structure")


def from_atoms(atoms: Any) -> Structure:
    """From ASE's `Atoms`, with the energy whose gradient the forces are."""
    per_frame = {str(key): value for key, value in {**atoms.info.get("data", {}), **atoms.info}.items()}
    per_atom = dict(atoms.arrays)
    spellings = {key.lower(): key for key in (*per_frame, *per_atom)}

    # The results themselves: get_forces() would zero the forces on constrained atoms.
    results = {key: value for key, value in getattr(atoms.calc, "results", {}).items() if value is not None}
    for key, value in results.items():
        entries = per_atom if key in _PER_ATOM_RESULTS else per_frame
        if key in entries:
            entries[f"stored_{key}"] = entries[key]
        entries[key] = value

    return Structure(
        atoms.get_chemical_symbols(),
        atoms.positions,
        atoms.cell.array,
        list(atoms.pbc),
        {key.lower(): value for key, value in per_frame.items()},
        {key.lower(): value for key, value in per_atom.items()},
        spellings,
        "free_energy" if "free_energy" in results else None,
        atoms.constraints,
    )


def uncompressed(path: Path) -> Path:
    """The name without .gz or the like."""
    return path.with_suffix("") if path.suffix in OPENERS else path


def open_text(path: Path) -> TextIO:
    opener = OPENERS.get(path.suffix, open)
    with opener(path, "rb") as file:
        wide = file.read(2) in (b"\xff\xfe", b"\xfe\xff")
    return opener(path, "rt", encoding="utf-16" if wide else "utf-8-sig", errors="replace")


def words_of(text: str) -> list[str]:
    return re.sub(r"[\[\]{},;]", " ", text).split()


def numbers(value: Any, name: str) -> Floats:
    if isinstance(value, str):
        value = words_of(value.removeprefix("_JSON"))
    try:
        return np.asarray(value, dtype=np.float64)
    except (ValueError, TypeError):
        pass
    try:
        words = np.asarray(value, dtype=object)
        fortran = [float(str(word).lower().replace("d", "e")) for word in words.flat]
        return np.reshape(fortran, words.shape)
    except (ValueError, TypeError):
        raise ValueError(f"{name} holds something that is not a number") from None


def warn_of_steps(path: Path, steps: Sequence[int], reason: str) -> None:
    """Says which steps of a calculation, counted from 1, are no frames."""
    if not steps:
        return
    listed = ", ".join(map(str, steps[:8]))
    if len(steps) > 8:
        listed += f" and {len(steps) - 8} more"
    subject = f"step {listed} is" if len(steps) == 1 else f"steps {listed} are"
    warn(f"{path}: {subject} dropped: {reason}")
