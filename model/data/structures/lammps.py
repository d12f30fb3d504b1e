"""LAMMPS's dumps and data files, through ASE, which takes the types 1 and 2 for hydrogen and helium."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase.data import atomic_masses, atomic_numbers, chemical_symbols

from ....runtime.frames import Floats
from .structure import Structure, from_atoms, open_text

MASS_TOLERANCE = 0.1  # g/mol
_ATOM_STYLES = ("atomic", "charge", "full", "angle", "bond", "molecular")


def read_dump(path: Path) -> Iterator[Structure]:
    from ase.io.lammpsrun import read_lammps_dump_text  # slow to import

    units = "metal"
    for text in _snapshots(path):
        if stated := re.search(r"ITEM: UNITS\s+(\w+)", text):
            units = stated[1]
        if units not in ("metal", "real"):
            raise ValueError(f"the dump is in the units {units}; only metal and real are read")
        if not (header := re.search(r"ITEM: ATOMS(.*)", text)):
            raise ValueError("the dump ends before its atoms")
        if not re.search(r"ITEM: BOX BOUNDS.*( +[pfsm]{2}){3} *\n", text):  # ASE would take the box for an open one
            raise ValueError("the line ITEM: BOX BOUNDS must end in the boundaries, such as pp pp pp")
        columns = header[1].split()
        if len(text.rstrip().rpartition("\n")[2].split()) < len(columns):
            raise ValueError("the dump is cut short in a line of this frame; remove the frame")
        if "type" in columns:  # under this name ASE passes the masses on, and guesses nothing from them
            text = text.replace(header[0], re.sub(r"\bmass\b", "d_mass", header[0]))
        atoms = read_lammps_dump_text(io.StringIO(text), units=units)
        if int(text.partition("ITEM: NUMBER OF ATOMS")[2].split(maxsplit=1)[0]) != len(atoms):
            raise ValueError(f"the dump ends after {len(atoms)} atoms of this frame")

        structure = from_atoms(atoms)
        structure.per_frame.pop("energy", None)  # a dump has none, and ASE makes up a zero
        types = [str(number) for number in atoms.numbers]
        if "element" in columns or "type" not in columns:
            yield structure
        elif "mass" in columns:
            yield replace(structure, symbols=_by_masses(types, atoms.arrays["d_mass"]))
        else:
            yield replace(structure, symbols=types)


def _snapshots(path: Path) -> Iterator[str]:
    lines: list[str] = []
    has_atoms = False
    with open_text(path) as file:
        for line in filter(str.strip, file):
            if has_atoms and line.startswith("ITEM:"):
                yield "".join(lines)
                lines, has_atoms = [], False
            has_atoms = has_atoms or line.startswith("ITEM: ATOMS")
            lines.append(line)
    yield "".join(lines)


def read_data_file(path: Path) -> Iterator[Structure]:
    from ase.io.lammpsdata import read_lammps_data  # slow to import

    with open_text(path) as file:
        text = file.read()
    # ASE takes any comment after Atoms for the style.
    text = re.sub(rf"(?m)^Atoms[ \t]*#(?![ \t]*({'|'.join(_ATOM_STYLES)})\b).*", "Atoms", text)
    atoms = read_lammps_data(io.StringIO(text))
    structure = from_atoms(atoms)
    types = [str(number) for number in atoms.arrays["type"]]

    section = re.search(r"Atom Type Labels.*\n\s*((?:\d+[ \t]+\S+.*\n\s*)+)", text)
    labels = dict(line.split()[:2] for line in section[1].splitlines() if line.strip()) if section else {}
    if labels and set(labels.values()) <= set(atomic_numbers) and set(types) <= set(labels):
        yield replace(structure, symbols=[labels[number] for number in types])
    elif "0" in types:  # the atoms have labels for types, and ASE has looked them up
        yield structure
    elif "masses" in atoms.arrays:
        yield replace(structure, symbols=_by_masses(types, atoms.arrays["masses"]))
    else:
        yield replace(structure, symbols=types)


def _by_masses(types: list[str], masses: Floats) -> list[str]:
    """The elements that have these masses; or the types, if the masses are stand-ins, such as 1 for every type."""
    numbers = 1 + np.abs(masses[:, None] - atomic_masses[1:]).argmin(axis=1)
    are_close = np.abs(masses - atomic_masses[numbers]).max() < MASS_TOLERANCE
    if not are_close or np.allclose(masses, 1):
        return types
    return [chemical_symbols[number] for number in numbers]
