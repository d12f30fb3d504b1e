"""What an evaluation returns."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .frames import is_tensor


@dataclass(frozen=True)
class Result:
    """Float64 arrays, or tensors if `coords` was one. What was not computed is None.

    The shapes are those of one frame; a call with a frame axis puts it first.
    Any other output that the model declares is an attribute too, under its name.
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
    extrapolation: Any = None  # [N]; above 1, an atom's surroundings are unlike the training data
    force_mag: Any = None  # [N, 3] eV per Bohr magneton, -dE/d(spin)
    hessian: Any = None  # [3 N, 3 N] eV/A^2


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


def result_of(outputs: Mapping[str, Any]) -> Result:
    result = Result()
    vars(result).update(outputs)
    return result


def extended(result: Result, **outputs: Any) -> Result:
    return result_of(vars(result) | outputs)


def combine(results: list[Result], join: Callable[[list[Any]], Any]) -> Result:
    """Applies `join` to each quantity that all the results have."""

    def joined(records: list[Any]) -> dict[str, Any]:
        found = {}
        for name in vars(records[0]):
            values = [getattr(record, name) for record in records]
            if all(value is not None for value in values):
                found[name] = Deviation(**joined(values)) if name == "deviation" else join(values)
        return found

    return result_of(joined(results))


def stacked(results: list[Result]) -> Result:
    return combine(results, lambda values: (sys.modules["torch"] if is_tensor(values[0]) else np).stack(values))


def as_given(coords: Any, results: list[Result], has_axis: bool) -> Result:
    """The results of a call's frames, with a frame axis and as tensors if `coords` came so."""
    if not results:
        raise ValueError("coords holds no frames")
    return like(coords, stacked(results) if has_axis else results[0])


def like(coords: Any, result: Result) -> Result:
    if not is_tensor(coords):
        return result
    return combine([result], lambda values: sys.modules["torch"].as_tensor(values[0], device=coords.device))
