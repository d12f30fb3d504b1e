"""Structures as ASE's `Atoms`, with their constraints and their user's keys, for a command that will move them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian
from ase.data import atomic_numbers
from ase.outputs import all_outputs

from ...runtime.host.warn import warn
from .sources import find_sources, open_systems
from .stores import OpenFiles, visible_files
from .structures.label_keys import doubts_about_spins
from .structures.numbered_types import is_number, name_types
from .structures.structure import Structure, numbers, uncompressed, words_of
from .structures.structure_files import format_of, read_structures
from .structures.units import Units, states_usual_unit
from .system import Request

SUFFIXES = (".xyz", ".extxyz", ".cif", ".vasp", ".poscar", ".traj")  # of the files that a folder stands for
# Results belong to the old positions.
_RESULTS = {
    *all_outputs,
    "force",
    "virial",
    "virials",
    "total_energy",
    "atom_ener",
    "force_mag",
    "forces_mag",
    "magnetic_forces",
    "hessian",
}
_GEOMETRY = {"species", "element", "z", "numbers", "pos", "positions", "lattice", "pbc", "move_mask"}
_KEPT_OF_ANY_FORMAT = ("initial_charges", "initial_magmoms", "tags")
_TRUTH = {"t": True, "true": True, "f": False, "false": False}

Found = tuple[str, Atoms | str]  # a file and frame, and the structure or what is wrong with it


def structure_files(path: str) -> list[Path]:
    """Those that `path` stands for. Empty if it holds data in one of DeePMD-kit's formats."""
    folder = Path(path).expanduser()
    listed = [file for file in visible_files(folder) if _is_structure_name(file.name)]
    if listed and not any(folder.rglob("type.raw")):
        return sorted(listed)
    return [source for source in find_sources(path, OpenFiles()) if isinstance(source, Path)]


def _is_structure_name(name: str) -> bool:
    has_suffix = uncompressed(Path(name)).suffix.lower() in SUFFIXES
    return has_suffix or name.startswith(("POSCAR", "CONTCAR"))


def read_atoms(paths: Sequence[str], request: Request, input_keys: Sequence[str]) -> Iterator[Found]:
    """The entries under `input_keys` become numbers. Other text stays as it was typed."""
    for path, files in [(path, structure_files(path)) for path in paths]:
        for file in files:
            yield from _from_file(file, request, input_keys)
        if not files:
            yield from _from_systems(path, request)


def _from_systems(path: str, request: Request) -> Iterator[Found]:
    for system in open_systems([path], request):
        for k in range(system.n_frames):
            try:
                frame = system.sample(k).frame.without_virtual()
                symbols = _elements([request.type_map[t] for t in frame.types])
            except ValueError as error:
                yield f"{system.name}, frame {k}", str(error).removeprefix(f"{system.name}, frame {k}: ")
                continue
            atoms = Atoms(symbols, frame.coords, cell=frame.box, pbc=frame.pbc)
            for name, values in frame.inputs.items():
                (atoms.arrays if values.ndim == 2 else atoms.info)[name] = values
            yield f"{system.name}, frame {k}", atoms


def _from_file(path: Path, request: Request, input_keys: Sequence[str]) -> Iterator[Found]:
    structures, fault = [], ""
    try:
        for entry in read_structures(path):
            structures.append(entry)
    except (ValueError, OSError) as error:
        fault = str(error).removeprefix(f"{path}, frame {len(structures)}: ")

    try:
        type_numbers = {symbol for _, each in structures for symbol in each.symbols if is_number(symbol)}
        names = name_types(path, type_numbers, request, format_of(path) == "extxyz")[0] if type_numbers else {}
    except ValueError as error:
        yield str(path), str(error).removeprefix(f"{path} ")
        return

    for where, structure in structures:
        try:
            yield where, _as_atoms(structure, names, input_keys)
        except ValueError as error:
            yield where, str(error)
    if fault:
        yield f"{path}, from frame {len(structures)} on", fault
    elif not structures:
        yield str(path), "it holds no structure"


def _as_atoms(structure: Structure, names: dict[str, str], input_keys: Sequence[str]) -> Atoms:
    structure.refuse_disorder()
    for doubt in doubts_about_spins(structure) if "spin" in input_keys else ():
        warn(doubt)
    units = Units(structure)
    atoms = Atoms(
        _elements([names.get(symbol, symbol) for symbol in structure.symbols]),
        structure.positions * units.of_length("pos"),
        cell=structure.cell * units.of_length("cell") if structure.cell.any() else None,
        pbc=structure.pbc,
        constraint=[*structure.constraints, *_constraints_of_mask(structure.per_atom.get("move_mask"))],
    )

    def name_of(key: str) -> str | None:
        """None for what is not kept."""
        if key in input_keys:
            return key
        if structure.spellings is None:  # the keys are the format's, and not the user's
            return key if key in _KEPT_OF_ANY_FORMAT else None
        is_dropped = key in _RESULTS or key in _GEOMETRY or states_usual_unit(key)
        return None if is_dropped else structure.spellings.get(key, key)

    for key, value in structure.per_frame.items():
        if (name := name_of(key)) and not (isinstance(value, str) and not value):
            is_numbers = key in input_keys and isinstance(value, str)
            atoms.info[name] = _typed(words_of(value.removeprefix("_JSON"))) if is_numbers else _text(value)
    for key, column in structure.per_atom.items():
        if (name := name_of(key)) and column.ndim <= 2 and column.dtype.kind in "fibUO":  # as XYZ can hold
            atoms.arrays[name] = _typed(column) if column.dtype == object else column
    return atoms


def _elements(symbols: list[str]) -> list[str]:
    elements = [symbol.capitalize() for symbol in symbols]
    if strangers := sorted({symbol[:20] for symbol in symbols if symbol.capitalize() not in atomic_numbers}):
        raise ValueError(f"{', '.join(strangers[:8])} is no chemical element")
    return elements


def _constraints_of_mask(column: Any) -> list[Any]:
    if column is None:
        return []
    free = _typed(column)
    if free.dtype.kind not in "bi" or free.shape[1:] not in ((), (3,)):
        raise ValueError("move_mask must be one or three columns of T and F")
    fixed = ~free.astype(bool)
    if fixed.ndim == 1:
        return [FixAtoms(mask=fixed)]
    return [FixCartesian(atom, mask=axes) for atom, axes in enumerate(fixed) if axes.any()]


def _typed(words: Any) -> Any:
    """Words as integers, numbers, truth values or else text. A single column loses its axis."""
    text = np.array(words, dtype=str)
    text = text[..., 0] if text.shape[-1] == 1 else text
    if all(re.fullmatch(r"[-+]?\d{1,18}", word) for word in text.flat):
        return text.astype(np.int64)[()]
    with suppress(ValueError):
        return numbers(text, "")[()]
    if all(word.lower() in _TRUTH for word in text.flat):
        return np.reshape([_TRUTH[word.lower()] for word in text.flat], text.shape)[()]
    return text[()]


def _text(value: Any) -> Any:
    """Without the escapes and brackets of extended XYZ, which ASE's writer would make part of the text."""
    if not isinstance(value, str):
        return value
    if bracketed := re.fullmatch(r"[\[{]([-+.,\deE\s\[\]]+)[\]}]", value):
        return " ".join(words_of(bracketed[1]))
    return value.replace('\\"', '"')
