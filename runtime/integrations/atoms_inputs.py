"""Turns an ASE `Atoms` into a frame, and finds the model's inputs in it by their names."""

import warnings
from typing import Any

import numpy as np
from ase import Atoms

from ..arguments import to_frames
from ..declarations import SPIN_KEYS
from ..frames import Frame
from ..info import ModelInfo

# Other programs give the two halves of `charge_spin` under these keys of `atoms.info`.
CHARGE_KEYS = ("charge", "Charge", "CHARGE", "total_charge")
MULTIPLICITY_KEYS = ("spin", "Spin", "SPIN", "total_spin", "multiplicity", "Multiplicity", "spin_multiplicity", "mult")
NEUTRAL_SINGLET = [0.0, 1.0]
SET_CHARGE_SPIN = "set charge_spin in its info to the total charge and the multiplicity 2S + 1"


def watched_keys(info: ModelInfo) -> list[str]:
    """The entries of `atoms.info` and `atoms.arrays` that may change what `frame_of` does."""
    keys = {"charge_spin", *(declared.name for declared in info.inputs)}
    if info.width_of("charge_spin") or _may_take_them_as_fparam(info):
        keys.update(CHARGE_KEYS, MULTIPLICITY_KEYS, ["fparam"])
    if info.width_of("spin"):
        keys.update(SPIN_KEYS)
    return sorted(keys)


def frame_of(atoms: Atoms, info: ModelInfo, types: Any = None) -> Frame:
    """By default the types go by the names of the elements."""
    types = atoms.get_chemical_symbols() if types is None else types
    (frame,), _ = to_frames(info, atoms.positions, types, atoms.cell.array, atoms.pbc, _inputs(atoms, info))
    return frame


def _inputs(atoms: Atoms, info: ModelInfo) -> dict[str, Any]:
    """They include a `charge_spin` that the model lacks, so that it is refused."""
    inputs = {"charge_spin": atoms.info.get("charge_spin")}
    for declared in info.inputs:
        is_column = declared.per_atom and declared.name in atoms.arrays
        inputs[declared.name] = atoms.arrays[declared.name] if is_column else atoms.info.get(declared.name)

    if info.width_of("spin"):
        inputs["spin"] = _spins(atoms)
    if info.width_of("charge_spin"):
        if not info.width_of("fparam") and atoms.info.get("fparam") is not None:
            raise ValueError(f"the structure has fparam, but the model takes none; remove it, and {SET_CHARGE_SPIN}")
        inputs["charge_spin"] = _charge_spin(atoms, info.default_of("charge_spin"))
    elif _may_take_them_as_fparam(info) and inputs["fparam"] is None:
        _warn_of_unread_keys(atoms)
    return inputs


def _spins(atoms: Atoms) -> Any:
    given = {key: atoms.arrays[key] for key in SPIN_KEYS if key in atoms.arrays}
    spins = next(iter(given.values()), np.empty(0))
    if not all(np.array_equal(spins, other) for other in given.values()):
        raise ValueError(f"the structure's arrays {' and '.join(given)} disagree; keep one")
    if spins.shape != (len(atoms), 3):
        raise ValueError(
            "the model needs a magnetic moment of three components for each atom; "
            "give them to set_initial_magnetic_moments, or as the array 'spin'"
        )
    return spins


def _charge_spin(atoms: Atoms, default: list[float] | None) -> Any:
    charge = _number_under(CHARGE_KEYS, atoms)
    if (given := atoms.info.get("charge_spin")) is not None:
        first = np.ravel(given)[:1]
        if charge is not None and first.dtype.kind in "fiu" and (first != charge).any():
            raise ValueError(f"the structure has the charge {charge:g}, but its charge_spin is {given}; correct one")
        return given

    multiplicity = _number_under(MULTIPLICITY_KEYS, atoms)
    if default is None and (charge is None or multiplicity is None):
        raise ValueError(f"the model needs the structure's charge and spin, and has no default; {SET_CHARGE_SPIN}")
    assumed = default or NEUTRAL_SINGLET
    if multiplicity is None and charge in (None, assumed[0]):
        _warn_of_unread_columns(atoms, assumed)
        return None
    charge = assumed[0] if charge is None else charge
    multiplicity = assumed[1] if multiplicity is None else multiplicity

    # Some programs mean 2S by `spin`. That always fails this test, as does an ion whose spin was forgotten.
    n_electrons = atoms.numbers.sum() - charge
    if multiplicity < 1 or (n_electrons + multiplicity) % 2 != 1:
        raise ValueError(
            f"with the charge {charge:g} the structure has {n_electrons:g} electrons, "
            f"which cannot have the multiplicity {multiplicity:g}; {SET_CHARGE_SPIN}"
        )
    return charge, multiplicity


def _number_under(keys: tuple[str, ...], atoms: Atoms) -> float | None:
    found = {}
    for key in keys:
        if (value := atoms.info.get(key)) is None:
            continue
        try:
            found[key] = float(np.asarray(value).item())
        except (TypeError, ValueError):
            raise ValueError(f"the structure's {key} is {value!r}, not one number; {SET_CHARGE_SPIN}") from None
    if len(set(found.values())) > 1:
        raise ValueError(f"the structure's {' and '.join(found)} disagree; keep one")
    return next(iter(found.values()), None)


def _warn_of_unread_columns(atoms: Atoms, assumed: list[float]) -> None:
    """They are first guesses for other programs. In a crystal, the moments say nothing of a multiplicity."""
    is_charged = abs(atoms.get_initial_charges().sum() - assumed[0]) > 0.5
    has_spin = not atoms.pbc.any() and abs(abs(atoms.get_initial_magnetic_moments().sum()) + 1 - assumed[1]) > 0.5
    if (is_charged and atoms.has("initial_charges")) or (has_spin and atoms.has("initial_magmoms")):
        message = (
            f"a structure's initial charges or magnetic moments are not read, so it gets the charge {assumed[0]:g} "
            f"and the multiplicity {assumed[1]:g}; {SET_CHARGE_SPIN}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _may_take_them_as_fparam(info: ModelInfo) -> bool:
    """As that is not certain, nothing is passed unasked."""
    return any(declared.may_be_charge_spin for declared in info.inputs)


def _warn_of_unread_keys(atoms: Atoms) -> None:
    usual = dict.fromkeys(CHARGE_KEYS, 0) | dict.fromkeys(MULTIPLICITY_KEYS, 1)
    if unread := [key for key, value in usual.items() if not np.array_equal(atoms.info.get(key, value), value)]:
        message = (
            f"a structure's {unread[0]} is not read, and the model takes its default fparam [0, 1]; "
            "if that is the charge and the multiplicity, set fparam in the structure's info"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
