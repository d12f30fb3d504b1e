"""Hands a structure file to the reader of its format."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from .dpdata_outputs import read_abacus, read_cp2k
from .espresso import read_espresso
from .extxyz import is_extxyz, read_extxyz
from .lammps import read_data_file, read_dump
from .structure import Structure, from_atoms, open_text
from .vasp import read_outcar, read_vasprun

HEAD = 20_000  # characters in which a format must show itself

# Formats that ASE does not know, or knows only by the file's name.
_MARKS = {
    "vasp-out": r"^ *vasp\.\d",
    "vasp-xml": r"^ *<modeling>",
    "lammps-dump-text": r"^ITEM: TIMESTEP",
    "lammps-data": r"^[ \t]*\d+[ \t]+atom types",
    "espresso-out": r"^ *Program PWSCF",
    "cp2k": r"^ *(CP2K|DBCSR)\| ",
    "abacus": r"^ *(WELCOME TO )?ABACUS\b|Atomic-orbital Based Ab-initio",
}
_WITH_USERS_KEYS = ("extxyz", "traj", "db", "json", "bundletrajectory")


def _read_gpaw(path: Path) -> Iterator[Structure]:
    """ASE gives the energy at zero smearing, and keeps the free energy among the contributions."""
    import ase.io  # slow to import

    for atoms in ase.io.iread(path, format="gpaw-out", do_not_split_by_at_sign=True):
        if terms := getattr(atoms.calc, "energy_contributions", None):
            extrapolated = terms.get("extrapolated", terms.get("zero kelvin"))
            atoms.calc.results["free_energy"] = atoms.calc.results["energy"] + terms["free energy"] - extrapolated
        yield from_atoms(atoms)


def _read_with_ase(path: Path) -> Iterator[Structure]:
    import ase.io  # slow to import

    return map(from_atoms, ase.io.iread(path, do_not_split_by_at_sign=True))


# The formats that ASE's reader alone would get wrong.
_READERS: dict[str, Callable[[Path], Iterator[Structure]]] = {
    "extxyz": read_extxyz,
    "vasp-out": read_outcar,
    "vasp-xml": read_vasprun,
    "lammps-dump-text": read_dump,
    "lammps-data": read_data_file,
    "espresso-out": read_espresso,
    "gpaw-out": _read_gpaw,
    "cp2k": read_cp2k,
    "abacus": read_abacus,
}


def format_of(path: Path) -> str:
    """ASE's name for the format, or cp2k or abacus."""
    if is_extxyz(path):
        return "extxyz"
    with open_text(path) as file:
        head = file.read(HEAD)
    if "\0" not in head:
        for name, mark in _MARKS.items():
            if re.search(mark, head, re.MULTILINE):
                return name

    from ase.io.formats import filetype  # slow to import

    return filetype(str(path))


def _read(path: Path) -> Iterator[Structure]:
    name = format_of(path)
    for structure in _READERS.get(name, _read_with_ase)(path):
        yield structure if name in _WITH_USERS_KEYS else replace(structure, spellings=None)


def read_structures(path: Path) -> Iterator[tuple[str, Structure]]:
    """Each frame, with its place for messages."""
    k = 0
    try:
        for structure in _read(path):
            yield f"{path}, frame {k}", structure
            k += 1
    except PermissionError:
        raise
    except Exception as error:  # ASE's many readers fail in many ways
        cause = error if isinstance(error, ValueError) else f"it cannot be read ({type(error).__name__}: {error})"
        raise ValueError(f"{path}, frame {k}: {cause}") from None


def symbols_in(path: Path) -> list[str]:
    """In the order of their first mention."""
    return list({symbol: None for _, structure in read_structures(path) for symbol in structure.symbols})
