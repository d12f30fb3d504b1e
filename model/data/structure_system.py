"""A structure file as a system: extended XYZ, or anything else that ASE reads."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runtime.frames import Floats
from .extxyz import Structure, is_extxyz, numbers, read_extxyz
from .system import Request, Sample, System

# The names that each label goes by, the preferred one first.
_NAMES = {
    "energy": ("energy", "total_energy", "free_energy"),
    "force": ("forces", "force"),
    "virial": ("virial", "virials"),
    "stress": ("stress",),
    "atom_ener": ("energies", "atom_ener"),
    "polarizability": ("polarizability", "pol"),
    "atomic_dipole": ("atomic_dipole", "atom_dipole", "dipoles", "dipole"),
    "atomic_polarizability": ("atomic_polarizability", "atom_polarizability", "polarizabilities", "polarizability"),
}
_PREFIXES = ("", "ref_", "dft_")
_VOIGT = [0, 5, 4, 5, 1, 3, 4, 3, 2]  # from xx yy zz yz xz xy


class Spool:
    """Parsed frames wait in one nameless scratch file, not in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)

    def put(self, sample: Sample) -> tuple[int, int]:
        offset = self._file.tell()
        size = self._file.write(pickle.dumps(sample))
        self._file.flush()
        return size, offset

    def get(self, size: int, offset: int) -> Sample:
        return pickle.loads(os.pread(self._file.fileno(), size, offset))

    def __del__(self) -> None:
        with suppress(OSError):  # a full disk, which `put` has reported
            self._file.close()


class StructureSystem(System):
    def __init__(self, path: Path, request: Request, spool: Spool) -> None:
        self.name, self.request, self._spool = str(path), request, spool
        self._records: list[tuple[int, int]] = []
        sizes, labels = [], []
        for where, structure in read_structures(path):
            try:
                values = _values(structure, request)
            except ValueError as error:
                raise ValueError(f"{where}: {error}") from None
            symbols = [s if s in request.type_map else s.capitalize() for s in structure.symbols]
            types = request.type_indices(symbols, where)
            sample = self._checked(where, structure.positions, types, structure.cell, structure.pbc, values)
            self._records.append(spool.put(sample))
            sizes.append(len(types))
            labels.append(tuple(name in values for name in request.labels))
        if not sizes:
            raise ValueError(f"{path} holds no frames")
        self.sizes = np.array(sizes)
        self.has = dict(zip(request.labels, np.array(labels, dtype=bool).T, strict=True))

    def types(self, k: int) -> NDArray[np.int32]:
        return self.sample(k).frame.types

    def sample(self, k: int) -> Sample:
        return self._spool.get(*self._records[k])


def read_structures(path: Path) -> Iterator[tuple[str, Structure]]:
    k = 0
    try:
        for structure in read_extxyz(path) if is_extxyz(path) else _read_with_ase(path):
            yield f"{path}, frame {k}", structure
            k += 1
    except PermissionError:
        raise
    except Exception as error:  # ASE's many readers fail in many ways
        cause = error if isinstance(error, ValueError) else f"it cannot be read ({type(error).__name__}: {error})"
        raise ValueError(f"{path}, frame {k}: {cause}") from None


def _read_with_ase(path: Path) -> Iterator[Structure]:
    import ase.io  # slow to import
    from ase.io.formats import filetype

    if filetype(str(path)) == "extxyz":
        yield from read_extxyz(path)
        return
    for atoms in ase.io.iread(path, do_not_split_by_at_sign=True):
        per_frame = {str(key).lower(): value for key, value in {**atoms.info.get("data", {}), **atoms.info}.items()}
        per_atom = {key.lower(): value for key, value in atoms.arrays.items()}
        # The results themselves: get_forces() would zero the forces on constrained atoms.
        for key, value in getattr(atoms.calc, "results", {}).items():
            (per_atom if key in ("forces", "energies") else per_frame)[key] = value
        cell = atoms.cell.array
        yield Structure(atoms.get_chemical_symbols(), atoms.positions, cell, list(atoms.pbc), per_frame, per_atom)


def _find(entries: dict[str, Any], name: str) -> tuple[str, Floats] | None:
    keys = (prefix + spelling for spelling in _NAMES.get(name, (name,)) for prefix in _PREFIXES)
    key = next((key for key in keys if entries.get(key) is not None), None)
    return None if key is None else (key, numbers(entries[key], key).ravel())


def _values(structure: Structure, request: Request) -> dict[str, Floats]:
    values = {}
    for name, (per_atom, width) in request.layouts().items():
        found = _find(structure.per_atom if per_atom else structure.per_frame, name)
        volume = abs(np.linalg.det(structure.cell))
        if found is None and name == "virial" and volume and (stress := _find(structure.per_frame, "stress")):
            found = stress[0], -volume * stress[1]
        if found is None:
            continue
        key, value = found
        if width == 9 and value.size == 6 and not per_atom:
            if "stress" not in key:  # codes agree on the order of six stress components alone
                raise ValueError(f"{key} has 6 numbers, whose order is ambiguous; give all 9")
            value = value[_VOIGT]
        size = width * len(structure.symbols) if per_atom else width
        if value.size != size:
            raise ValueError(f"{key} has {value.size} numbers, not {size}")
        values[name] = value
    return values
