"""Which keys of a structure file hold the labels."""

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ....runtime.declarations import SPIN_KEYS
from ....runtime.frames import Floats
from ..system import Layout, Request
from .structure import Structure, numbers
from .units import UnitError, Units

# The names that each quantity goes by, the preferred one first.
_NAMES = {
    "energy": ("energy", "total_energy", "free_energy"),
    "force": ("forces", "force"),
    "virial": ("virial", "virials"),
    "stress": ("stress", "stresses"),
    "atom_ener": ("energies", "atom_ener"),
    "spin": SPIN_KEYS,
    "force_mag": ("force_mag", "forces_mag", "magnetic_forces"),
    "polarizability": ("polarizability", "pol"),
    "atomic_dipole": ("atomic_dipole", "atom_dipole", "dipoles", "dipole"),
    "atomic_polarizability": ("atomic_polarizability", "atom_polarizability", "polarizabilities", "polarizability"),
}
# Short names, which could also mean something else. They are pointed out, but not read.
_SHORT_NAMES = {
    "energy": ("e", "etot", "e_tot", "epot", "e_pot", "toten", "pe", "ener", "e0", "e_dft"),
    "force": ("f", "frc", "f_dft"),
}
_NOT_FORCES = ("fx", "grad", "gradient", "gradients")  # columns that no choice of a key would read rightly
_LIKE_CHARGE_SPIN = re.compile("charge|chg|spin|multiplicity")  # as other programs name it, or either half
_PREFIXES = ("", "ref_", "dft_")
_VOIGT = [0, 5, 4, 5, 1, 3, 4, 3, 2]  # from xx yy zz yz xz xy
_ROUNDING = 1e-4  # in eV, eV/Angstrom or eV/Angstrom^3: two keys that are this close say the same

# label -> the quantities that give it. The user may choose the key of each.
CHOOSABLE = {"energy": ("energy",), "force": ("force",), "virial": ("virial", "stress")}

Source = tuple[str, str]  # a quantity, and a key that holds it


def _usual_keys(quantity: str) -> list[str]:
    return [prefix + name for name in _NAMES.get(quantity, (quantity.lower(),)) for prefix in _PREFIXES]


def holds(structure: Structure, quantity: str) -> bool:
    return any(key in structure.per_frame or key in structure.per_atom for key in _usual_keys(quantity))


def doubts_about_spins(structure: Structure) -> list[str]:
    """A DFT code's `magmoms` are not read, as they may be collinear, but may be those that the user means."""
    columns = structure.per_atom
    used, *rivals = [key for key in _usual_keys("spin") if key in columns] or [""]
    if used == "initial_magmoms" and "magmoms" in columns:
        rivals.append("magmoms")
    return [
        f"the spins are read from '{structure.spelt(used)}', and '{structure.spelt(key)}' differs; "
        "name the right column spin, and remove the other"
        for key in rivals
        if not np.array_equal(numbers(columns[used], used), numbers(columns[key], key))
    ]


def _how_to_choose(*sources: Source) -> str:
    quantities = dict.fromkeys(quantity for quantity, _ in sources)
    keys = " or ".join(f"{quantity}_key" for quantity in quantities)
    flags = " or ".join(f"--{quantity}-key" for quantity in quantities)
    return f"{keys} beside `systems` in the input, or {flags}"


class FrameLabels:
    """The labels of one frame, in eV and Angstrom, and what is doubtful about them."""

    def __init__(self, structure: Structure, units: Units, volume: float, request: Request) -> None:
        self._structure, self._units, self._volume = structure, units, volume
        self._chosen = {} if structure.spellings is None else request.label_keys
        self._stress = None if "stress" in request.layouts else "stress"  # a property may have that name
        self.values: dict[str, Floats] = {}
        self.doubts: list[str] = []
        self.near_misses: dict[str, str] = {}  # an absent label -> a doubt, should no other frame have it either
        for label, layout in request.layouts.items():
            self._read(label, layout.sized(len(structure.symbols)))
        for declared in request.inputs:
            if (declared.name == "charge_spin" or declared.may_be_charge_spin) and declared.name not in self.values:
                self._note_keys_like_charge_spin(declared.name)

    def _note_keys_like_charge_spin(self, name: str) -> None:
        for key in filter(_LIKE_CHARGE_SPIN.search, self._structure.per_frame):
            self.doubts.append(
                f"the key '{self._structure.spelt(key)}' is not read, and the model's default is used. "
                f'Give the charge and the multiplicity together, as in {name}="-1 2"'
            )

    def _read(self, label: str, layout: Layout) -> None:
        entries = self._structure.per_atom if layout.per_atom else self._structure.per_frame
        quantities = CHOOSABLE.get(label, (label,))
        usual = [(quantity, key) for quantity in quantities for key in _usual_keys(quantity)]
        usual.sort(key=lambda source: source[1] != self._structure.preferred_key)
        chosen = [(quantity, self._chosen[quantity].lower()) for quantity in quantities if quantity in self._chosen]
        present = [source for source in chosen or usual if entries.get(source[1]) is not None]
        if not self._volume:
            present = [source for source in present if source[0] != self._stress]

        if present:
            self.values[label] = self._value(present[0], layout)
        if label == "spin":
            self.doubts += doubts_about_spins(self._structure)
        if label not in CHOOSABLE or self._structure.spellings is None:
            return
        others = [(q, key) for q in quantities for key in entries if q in key and "unit" not in key]
        if present and not chosen:
            self._compare(present[0], present[1:], others, label, layout)
        elif not present:
            short = [(label, key) for key in _SHORT_NAMES.get(label, ()) if key in entries]
            self._note_absence(label, chosen, others + short, layout)

    def _value(self, source: Source, layout: Layout) -> Floats:
        quantity, key = source
        structure, name = self._structure, self._structure.spelt(key)
        value = numbers((structure.per_atom if layout.per_atom else structure.per_frame)[key], name).ravel()
        if quantity in (self._stress, "virial", "polarizability") and not layout.per_atom and value.size == 6:
            if quantity != "stress":  # codes agree on the order of six stress components alone
                raise ValueError(f"{name} has 6 numbers, whose order is ambiguous; give all 9")
            value = value[_VOIGT]
        size = layout.width * len(structure.symbols) if layout.per_atom else layout.width
        if value.size != size:
            of_each = f"; the model needs {layout.width} for each atom" if layout.per_atom else ""
            raise ValueError(f"{name} has {value.size} numbers, not {size}{of_each}")

        if quantity == self._stress:
            return -self._volume * value * self._units.of_label("stress", key)
        if quantity == "atom_ener":
            return value * self._units.of_label("energy", key)
        return (
            value * self._units.of_label(quantity, key) if quantity in (*CHOOSABLE, "force_mag", "hessian") else value
        )

    def _readable(self, sources: list[Source], layout: Layout) -> Iterator[tuple[Source, Floats]]:
        for source in sources:
            with suppress(ValueError):  # a key that is not used may hold anything
                yield source, self._value(source, layout)

    def _compare(self, used: Source, usual: list[Source], others: list[Source], label: str, layout: Layout) -> None:
        """Notes keys that give another value for the label."""
        value = self.values[label]
        tolerance = _ROUNDING * max(self._volume, 1) if label == "virial" else _ROUNDING
        for rival, other in self._readable([source for source in others if source != used], layout):
            # A key of an unusual name, such as kinetic_energy, is a rival only if its value is of the same order.
            is_rival = rival in usual or np.linalg.norm(other - value) < np.linalg.norm(value) / 2
            if is_rival and np.abs(other - value).max() > tolerance:
                first, second = self._structure.spelt(used[1]), self._structure.spelt(rival[1])
                hint = " (forces are the gradient of the free energy)" * ("free_energy" in used[1] + rival[1])
                self.doubts.append(
                    f"the keys '{first}' and '{second}' differ, and '{first}' is used{hint}. "
                    f"Choose with {_how_to_choose(used, rival)}"
                )

    def _note_absence(self, label: str, chosen: list[Source], others: list[Source], layout: Layout) -> None:
        if label == "virial" and not self._volume:
            return
        for source in others:
            name = self._structure.spelt(source[1])
            try:
                self._value(source, layout)
            except UnitError as error:
                self.near_misses[label] = f"no {label} is read from the key '{name}': {error}"
                continue
            except ValueError:  # a key that is not used may hold anything
                continue
            if chosen and source[1] in _usual_keys(source[0]):
                wanted = self._chosen[chosen[0][0]]
                self.doubts.append(f"there is '{name}' but not the chosen key '{wanted}', so no {label} is read")
            elif not chosen and "weight" not in source[1]:
                self.near_misses[label] = (
                    f"no {label} is read, though there is the key '{name}'. To use it, give {_how_to_choose(source)}"
                )
        if label == "force" and not chosen:
            for key in filter(self._structure.per_atom.__contains__, _NOT_FORCES):
                name = self._structure.spelt(key)
                self.near_misses[label] = f"no force is read from '{name}'; give the forces in one column, forces:R:3"
        if label == "virial" and not chosen:
            for key in self._structure.per_atom.keys() & {*_usual_keys("virial"), *_usual_keys("stress")}:
                name = self._structure.spelt(key)
                self.near_misses[label] = f"no virial is read, as '{name}' is per atom; give the total for the frame"
