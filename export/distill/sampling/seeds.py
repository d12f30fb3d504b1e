"""The user's structures, checked and made ready for MD."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from ase import Atoms
from ase.data import atomic_masses, atomic_numbers, covalent_radii
from numpy.typing import NDArray

from ....model import pair_distances
from ....model.data import Request, Sample
from ....model.data.as_atoms import read_atoms
from ....model.data.survey import shortest_distance
from ....model.pair_terms.core import FARTHEST
from ....runtime.frames import Floats, Frame
from ....runtime.host.warn import warn
from ....runtime.info import ModelInfo
from ....runtime.integrations.atoms_inputs import frame_of, watched_keys
from ....runtime.integrations.relaxation import free_strains, has_vacuum
from ....runtime.library import limits
from ....runtime.neighbors.cells import completed_cell
from ....runtime.neighbors.edges import Pairs, find_pairs

MOST_SEEDS = 24
NARROWEST_CELL = 7.0  # Angstrom. In a narrower one, an atom's near neighbours could only move as it does
VACUUM = 6.0  # Angstrom: an empty layer that is wider makes a slab, a wire or a molecule
LARGE = 1000  # atoms

Inputs = dict[str, list[float]]  # the teacher's, such as fparam, by name


@dataclass(frozen=True)
class Seed:
    where: str  # file and frame
    elements: Sequence[str]  # the student's type_map
    frame: Frame
    strainable: NDArray[np.bool_]  # [3, 3]: the components of strain that stretch matter, and not vacuum
    is_bulk: bool

    @property
    def n_atoms(self) -> int:
        return len(self.frame.types)

    @cached_property
    def formula(self) -> str:
        return Atoms(self.numbers[self.frame.types]).get_chemical_formula()

    @property
    def description(self) -> str:
        if self.is_bulk:
            return f"{self.formula} in bulk"
        return f"{self.formula} with vacuum" if any(self.frame.pbc) else f"{self.formula} as a cluster, with no cell"

    @cached_property
    def numbers(self) -> NDArray[np.int64]:
        """[T], atomic."""
        return np.array([atomic_numbers[name] for name in self.elements])

    @cached_property
    def masses(self) -> Floats:
        """[N, 1], in amu."""
        return atomic_masses[self.numbers[self.frame.types], None]

    @cached_property
    def distances(self) -> Floats:
        """[T, T]: the shortest of each pair of types; infinite if none is near."""
        found = pair_distances.starting_from(None, len(self.elements))
        shortest_distance([Sample(self.frame, {}, self.where)], FARTHEST, found)
        return found

    @cached_property
    def _bonds(self) -> Floats:
        radii = covalent_radii[self.numbers]
        return np.minimum(self.distances, radii[:, None] + radii)

    def pairs_closer_than(self, share: float, frame: Frame) -> Pairs:
        """Than this share of the length that a bond has in this structure, were it compressed as `frame` is."""
        compression = min(frame.volume / self.frame.volume, 1) if self.is_bulk else 1
        return pairs_within(share * self._bonds * compression ** (1 / 3), frame)


def pairs_within(distances: Floats, frame: Frame) -> Pairs:
    """`distances` is [T, T]."""
    center, neighbor, vec = find_pairs(frame, distances.max())
    is_close = np.linalg.norm(vec, axis=1) < distances[frame.types[center], frame.types[neighbor]]
    return Pairs(center[is_close], neighbor[is_close], vec[is_close])


def read_seeds(paths: Sequence[str], teacher: ModelInfo, type_names: Sequence[str]) -> tuple[list[Seed], Inputs]:
    """They have the elements of the structures alone, in the teacher's order."""
    if per_atom := [each.name for each in teacher.inputs if each.per_atom]:
        raise ValueError(f"the teacher takes {per_atom[0]} for each atom, which MD cannot supply; use another teacher")
    structures = _read(paths, teacher, type_names)
    inputs = _common_inputs(structures, teacher)
    elements = _elements(structures, teacher)
    may_repeat = inputs.get("charge_spin", [0, 1]) == [0, 1]  # a larger cell would need another charge
    seeds = [_seed(where, atoms, elements, may_repeat) for where, atoms in _at_most(MOST_SEEDS, structures)]

    if not any(np.isfinite(seed.distances).any() for seed in seeds):
        raise ValueError(f"no two atoms of the structures are within {FARTHEST:g} A; check that they are in Angstrom")
    if any(atoms.constraints for _, atoms in structures):
        warn("the constraints of the structures are not obeyed: all atoms move")
    largest = max(seeds, key=lambda seed: seed.n_atoms)
    if largest.n_atoms > LARGE:
        warn(f"{largest.where} has {largest.n_atoms:,} atoms; cells of 30 to 300 teach more in the same time")
    return seeds, inputs


def with_elements(seed: Seed, elements: Sequence[str]) -> Seed:
    """The same structure, for a student that lists the elements in this order."""
    new_types = np.array([elements.index(name) for name in seed.elements], dtype=np.int32)
    return replace(seed, elements=list(elements), frame=replace(seed.frame, types=new_types[seed.frame.types]))


def _read(paths: Sequence[str], teacher: ModelInfo, type_names: Sequence[str]) -> list[tuple[str, Atoms]]:
    request = Request(teacher.type_map, teacher.cutoff, inputs=teacher.inputs, type_names=type_names)
    structures = []
    for where, found in read_atoms(paths, request, watched_keys(teacher)):
        if isinstance(found, str):
            raise ValueError(f"{where}: {found}")
        if not len(found):
            raise ValueError(f"{where} has no atoms; remove it")
        structures.append((where, found))
    return structures


def _common_inputs(structures: list[tuple[str, Atoms]], teacher: ModelInfo) -> Inputs:
    """The student takes none, so it stands for one value of each."""
    given = []
    for where, atoms in structures:
        try:
            frame = frame_of(atoms, teacher)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        given.append({name: values.tolist() for name, values in frame.inputs.items()})
        if differing := [name for name in given[0] if given[-1][name] != given[0][name]]:
            raise ValueError(
                f"{where} has another {differing[0]} than {structures[0][0]}, and a student stands for one value; "
                "distil one for each"
            )
    return given[0]


def _elements(structures: list[tuple[str, Atoms]], teacher: ModelInfo) -> list[str]:
    present = {symbol for _, atoms in structures for symbol in atoms.get_chemical_symbols()}
    if unseen := [teacher.type_map[t] for t in teacher.unseen_types if teacher.type_map[t] in present]:
        raise ValueError(f"the teacher was not trained on {', '.join(unseen)}; choose a head or a model that was")
    return [name for name in teacher.type_map if name in present]


def _at_most(count: int, structures: list[tuple[str, Atoms]]) -> list[tuple[str, Atoms]]:
    """Evenly spaced ones, and any further that bring an element."""
    if len(structures) <= count:
        return structures
    kept = set(np.linspace(0, len(structures) - 1, count).round().astype(int).tolist())
    covered = {number for k in kept for number in structures[k][1].numbers}
    for k, (_, atoms) in enumerate(structures):
        if not covered.issuperset(atoms.numbers):
            kept.add(k)
            covered.update(atoms.numbers)
    warn(f"of the {len(structures):,} structures, {len(kept)} evenly spaced ones are used")
    return [structures[k] for k in sorted(kept)]


def _seed(where: str, atoms: Atoms, elements: list[str], may_repeat: bool) -> Seed:
    atoms = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
    is_solid, strainable = np.zeros(3, dtype=bool), np.zeros((3, 3), dtype=bool)
    if atoms.pbc.any():
        atoms.cell = completed_cell(atoms.cell.array, atoms.pbc)
        is_solid = atoms.pbc & ~has_vacuum(atoms, VACUUM)
        strainable = free_strains(atoms, is_solid)
        widths = 1 / np.linalg.norm(atoms.cell.reciprocal(), axis=1)
        repeats = np.where(is_solid & may_repeat, np.ceil(NARROWEST_CELL / widths), 1)
        atoms = atoms.repeat(repeats.astype(int))

    types = np.array([elements.index(symbol) for symbol in atoms.get_chemical_symbols()], dtype=np.int32)
    x, y, z = map(bool, atoms.pbc)
    frame = Frame(atoms.positions, types, atoms.cell.array if atoms.pbc.any() else None, (x, y, z))
    seed = Seed(where, elements, frame, strainable, bool(is_solid.all()))
    if (shortest := seed.distances.min()) < limits().closest_plausible:
        raise ValueError(f"{where}: two atoms are {shortest:.2f} A apart; check that the structure is in Angstrom")
    return seed
