"""What an evaluation returns."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeVar


@dataclass(frozen=True)
class Result:
    """Float64 arrays, or tensors if `coords` was one. What was not computed is None.

    The shapes are those of one frame; a call with a frame axis puts it first.
    """

    energy: Any = None  # eV
    forces: Any = None  # [N, 3] eV/A
    virial: Any = None  # [3, 3] eV, -dE/d(strain)
    stress: Any = None  # [3, 3] eV/A^3, -virial / volume; None without a full cell
    atom_energy: Any = None  # [N] eV
    atom_virial: Any = None  # [N, 3, 3] eV, force index first
    tensor: Any = None  # [3] dipole, or [9] polarizability
    atom_tensor: Any = None  # [N, 3] or [N, 9]
    deviation: Any = None  # a `Deviation`, from a `Committee`


@dataclass(frozen=True)
class Deviation:
    """How far the models of a `Committee` disagree, under the names of the columns of model_devi.out."""

    max_devi_v: Any  # eV per atom, over the nine components of the virial
    min_devi_v: Any
    avg_devi_v: Any  # their root mean square
    max_devi_f: Any  # eV/A, over the atoms
    min_devi_f: Any
    avg_devi_f: Any
    devi_e: Any  # eV per atom
    atm_devi_f: Any  # [N] eV/A


Record = TypeVar("Record", Result, Deviation)


def combine(records: list[Record], join: Callable[[list[Any]], Any]) -> Record:
    """Applies `join` to each quantity that all the records have."""
    joined = {}
    for field in fields(records[0]):
        values = [getattr(record, field.name) for record in records]
        if all(value is not None for value in values):
            joined[field.name] = combine(values, join) if field.name == "deviation" else join(values)
    return type(records[0])(**joined)
