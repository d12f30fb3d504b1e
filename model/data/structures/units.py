"""The units that a frame of a structure file states, as in `energy_unit=Ha`."""

import re

from ase import units as constants

from .structure import Structure

_MOLAR_KCAL = constants.kcal / constants.mol
_MOLAR_KJ = constants.kJ / constants.mol
_ENERGIES = {  # in eV
    "ev": 1.0,
    "mev": 1e-3,
    **dict.fromkeys(("ha", "hartree", "hartrees", "eh"), constants.Hartree),
    **dict.fromkeys(("ry", "rydberg"), constants.Rydberg),
    "kcal/mol": _MOLAR_KCAL,
    "kj/mol": _MOLAR_KJ,
}
_LENGTHS = {  # in Angstrom
    **dict.fromkeys(("a", "aa", "å", "ang", "angst", "angstrom", "angstroms", "ångström"), 1.0),
    **dict.fromkeys(("bohr", "bohrs", "a0"), constants.Bohr),
    "nm": 10.0,
}
_FORCES = {f"{e}/{length}": _ENERGIES[e] / _LENGTHS[length] for e in _ENERGIES for length in _LENGTHS}
_ATOMIC = ("au", "a.u.", "atomic")
_FACTORS = {
    "energy": _ENERGIES | dict.fromkeys(_ATOMIC, constants.Hartree),
    "length": _LENGTHS | dict.fromkeys(_ATOMIC, constants.Bohr),
    "force": _FORCES | dict.fromkeys(_ATOMIC, constants.Hartree / constants.Bohr),
    # Codes that use other units for these two also differ in their sign and order, so a factor would not do.
    "stress": {f"ev/{length}3": 1.0 for length, factor in _LENGTHS.items() if factor == 1},
    "virial": {"ev": 1.0},
    "force_mag": {f"{e}/{moment}": _ENERGIES[e] for e in _ENERGIES for moment in ("ub", "mub", "μb", "µb")},
    "hessian": {f"{e}/{length}2": _ENERGIES[e] / _LENGTHS[length] ** 2 for e in _ENERGIES for length in _LENGTHS},
}
_FACTORS["pos"] = _FACTORS["cell"] = _FACTORS["length"]
_PRESSURES = ("pa", "mpa", "gpa", "bar", "kbar", "kb", "atm")
_FOREIGN = {*_PRESSURES, *(unit for table in _FACTORS.values() for unit in table if table[unit] != 1)}
_FOREIGN_SYSTEMS = ("real", "lj", "si", "cgs", "electron", "kcal", "kj")

_QUANTITIES = {
    **dict.fromkeys(("energy", "energies", "e"), "energy"),
    **dict.fromkeys(("force", "forces", "f"), "force"),
    **dict.fromkeys(("stress", "stresses"), "stress"),
    **dict.fromkeys(("virial", "virials"), "virial"),
    **dict.fromkeys(("length", "lengths", "distance", "distances"), "length"),
    **dict.fromkeys(("pos", "position", "positions", "coord", "coords", "coordinate", "coordinates"), "pos"),
    **dict.fromkeys(("lattice", "cell", "box"), "cell"),
}
_UNIT_KEY = re.compile(r"units?[-_. ]?(?P<after>.*)|(?P<before>.+?)[-_. ]?units?")
_OURS = {
    "energy": "eV",
    "force": "eV/Angstrom",
    "stress": "eV/Angstrom^3",
    "virial": "eV",
    "force_mag": "eV/uB",
    "hessian": "eV/Angstrom^2",
}
_CONVENTIONS = {
    "stress": ", positive under tension, with six numbers in the order xx yy zz yz xz xy (VASP differs in both)",
    "virial": ", as minus the volume times the stress",
}


class UnitError(ValueError):
    """Of a label whose numbers are sound."""


def _plain(unit: str) -> str:
    return re.sub(r"[\s^*()\[\]]", "", unit.lower().replace("³", "3").replace("²", "2").replace("_per_", "/"))


def is_unit(word: str) -> bool:
    """Whether a word of free text surely names a unit that is not ours. Au is gold, and Pa protactinium."""
    return _plain(word) in _FOREIGN and word not in ("Au", "Pa") and _plain(word) not in ("atomic", "a0")


def states_usual_unit(key: str) -> bool:
    """Whether a key in lower case gives the unit of a length, an energy, a force, a stress or a virial."""
    match = _UNIT_KEY.fullmatch(key)
    return match is not None and (match["before"] or match["after"]) in _QUANTITIES


class Units:
    """Factors to eV and Angstrom. A unit is looked at only when its quantity is asked for."""

    def __init__(self, structure: Structure) -> None:
        self._stated: dict[str, tuple[str, str]] = {}  # a quantity or a key -> the entry as written, and its unit
        for key, value in structure.per_frame.items():
            if "unit" not in key or key == "unit_cell" or not (match := _UNIT_KEY.fullmatch(key)):
                continue
            entry = f"{structure.spelt(key)}={str(value)[:60]}"
            if subject := match["before"] or match["after"]:
                self._stated[_QUANTITIES.get(subject, subject)] = entry, _plain(str(value))
            else:
                _refuse_foreign_system(entry, str(value))

    def of_length(self, quantity: str) -> float:
        """`quantity` is pos or cell."""
        for subject in (quantity, "length"):
            if subject in self._stated:
                return self._factor(subject, quantity)
        self._refuse_unstated(quantity, ("pos", "cell"))
        return 1.0

    def of_label(self, quantity: str, key: str) -> float:
        """`quantity` is one that has a unit of ours, and `key` is where its numbers are."""
        self._note_unit_in_name(key)
        for subject in (key, quantity, *["pressure"] * (quantity == "stress")):
            if subject in self._stated:
                return self._factor(subject, quantity)
        self._refuse_unstated(quantity, ("energy", "force", "length", "pos"))
        return 1.0

    def _note_unit_in_name(self, key: str) -> None:
        """As in stress_GPa, or forces(Ha/Bohr)."""
        words = [word for word in re.split(r"[_/()\[\]]", key) if word not in ("", "per")]
        first = next((k for k, word in enumerate(words) if k and (is_unit(word) or word in ("ev", "kcal", "kj"))), 0)
        unit = _plain("/".join(words[first:]))
        if first and any(is_unit(word) or word in ("kcal", "kj") for word in words[first:]):
            self._stated.setdefault(key, (f"the unit in the name '{key[:60]}'", unit))

    def _factor(self, subject: str, quantity: str) -> float:
        entry, unit = self._stated[subject]
        if unit not in _FACTORS[quantity]:
            wanted = _OURS.get(quantity, "Angstrom") + _CONVENTIONS.get(quantity, "")
            raise UnitError(f"{entry} is not a unit that is converted; give the {quantity} in {wanted}")
        return _FACTORS[quantity][unit]

    def _refuse_unstated(self, quantity: str, related: tuple[str, ...]) -> None:
        """Beside an energy in Hartree, a force could be in Hartree/Bohr, Hartree/Angstrom or eV/Angstrom."""
        for subject, (entry, unit) in self._stated.items():
            kind = _QUANTITIES.get(subject.rpartition("_")[2], subject)  # REF_energy is an energy
            if kind in related and _FACTORS[kind].get(unit) != 1:
                raise UnitError(f"{entry} leaves the unit of the {quantity} open; state it under {quantity}_unit")


def _refuse_foreign_system(entry: str, value: str) -> None:
    words = re.split(r"[^a-z0-9.å]+", value.lower())
    if any(word in _FOREIGN or word in _FOREIGN_SYSTEMS for word in words):
        raise ValueError(
            f"{entry} is not converted; state energy_unit, force_unit and length_unit instead, "
            "or give the data in eV and Angstrom"
        )
