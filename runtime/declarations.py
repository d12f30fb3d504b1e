"""What a model takes, gives and needs, as data. Labels, losses, results, manifests and the C interface go by these."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Form = Literal["edges", "slots", "pairs"]
# What programs and results have besides the outputs.
TAKEN_NAMES = ("center", "neighbor", "vec", "gradient", "virial_terms", "needs_checks", "stress", "deviation")


@dataclass(frozen=True)
class Input:
    """Numbers that come with the atoms, such as a temperature. Data files and `evaluate` know them by `name`."""

    name: str
    width: int
    per_atom: bool = False
    default: Sequence[float] | None = None  # of an input per frame
    # Of an input per frame that picks rows of tables: the least and the greatest whole number in each column.
    ranges: Sequence[tuple[int, int]] = ()
    zero_if_absent: bool = False  # from data files

    def __post_init__(self) -> None:
        # A manifest gives lists, which would not equal the model's own declaration.
        object.__setattr__(self, "ranges", tuple((least, greatest) for least, greatest in self.ranges))

    def shape(self, n_atoms: int) -> tuple[int, ...]:
        return (n_atoms, self.width) if self.per_atom else (self.width,)

    @property
    def may_be_charge_spin(self) -> bool:
        """Some published models take those as fparam. Their files do not say so, but have this default."""
        return self.name == "fparam" and list(self.default or ()) == [0, 1]

    def nearest_allowed(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """values: [..., width]"""
        return np.round(values).clip(*np.transpose(self.ranges)) if self.ranges else values

    def check(self, values: NDArray[np.float64], name: str | None = None) -> None:
        """Raises if a row of `values` [..., width] is not allowed. `name` is what the message calls them."""
        if not self.ranges:
            return
        rows = values.reshape(-1, self.width)
        wrong = rows[(rows != self.nearest_allowed(rows)).any(1)]
        if len(wrong):
            given = ", ".join(f"{value:.10g}" for value in wrong[0])
            allowed = " and ".join(f"from {least} to {greatest}" for least, greatest in self.ranges)
            raise ValueError(f"{name or self.name} is [{given}]; it must be whole numbers, {allowed}")


CHARGES = range(-100, 100)
MULTIPLICITIES = range(100)


def charge_spin_input(default: Sequence[float] | None = None) -> Input:
    """The total charge of a frame, and its multiplicity 2S + 1."""
    ranges = tuple((each[0], each[-1]) for each in (CHARGES, MULTIPLICITIES))
    return Input("charge_spin", 2, default=default, ranges=ranges)


@dataclass(frozen=True)
class Output:
    """A model computes rows for its atoms. Sums and derivatives are declared, and follow from those."""

    name: str
    width: int
    per_atom: bool = True
    label: str | None = None  # its name in data files
    sum_of: str | None = None  # it is the sum of that output over the atoms
    derivative_of: str | None = None  # it is minus the derivative of that output, which must be the energy...
    by: str | None = None  # ...by "positions", by "strain", by the spins that place "partners", or by an input per atom
    types: Sequence[int] | None = None  # of the atoms that count in it, if not all do
    is_mean: bool = False  # the sum is divided by the number of those atoms

    def __post_init__(self) -> None:
        object.__setattr__(self, "types", None if self.types is None else tuple(self.types))
        if self.name in TAKEN_NAMES:
            raise ValueError(f"an output cannot be called {self.name}; choose another name")
        if self.is_returned and not self.per_atom:
            raise ValueError(f"the output {self.name} is per frame, so it must be the sum_of one that is per atom")

    @property
    def is_returned(self) -> bool:
        """Whether a program returns it. The driver makes sums, forces and virials."""
        return self.sum_of is None and self.by not in ("positions", "strain", "partners")

    def shape(self, n_atoms: int) -> tuple[int, ...]:
        """In a `Result`."""
        rows = (n_atoms,) if self.per_atom else ()
        if self.by == "strain":
            return (*rows, 3, 3)
        return rows if self.width == 1 else (*rows, self.width)


@dataclass(frozen=True)
class NeighborList:
    """A model's first list holds its edges. Each further one holds some of those.

    A cap comes before the exclusions, so an excluded neighbour still takes a place. The form says which index arrays
    the model gets; model/graph/prepare.py names them.
    """

    name: str
    cutoff: float  # Angstrom
    form: Form = "edges"
    exclusions: Sequence[tuple[int, int]] = ()  # pairs of types, either way round
    cap: Sequence[int] = ()  # the nearest so many stay: one number, or in the first list one for each type
    total_cap: int = 0  # only so many nearest neighbours compete for the places of the cap; by default, their number
    cap_key: str = "sel"  # the cap's name in the input, for warnings
    keeps_cutoff: bool = True  # whether an edge at the very cutoff is in a further list
    n_counts: int = 0  # of the first list's neighbours, for each centre: none, their total, or one for each type

    def __post_init__(self) -> None:
        if self.form not in get_args(Form):
            raise ValueError(f"the list {self.name} has the form '{self.form}'; choose edges, slots or pairs")
        if self.total_cap and not 0 < sum(self.cap) <= self.total_cap:
            raise ValueError(f"the list {self.name} needs a cap whose places are no more than its total_cap")
        object.__setattr__(self, "total_cap", self.total_cap or sum(self.cap))


@dataclass(frozen=True)
class Partners:
    """How a spin model of T types shows spins to an ordinary model of 2 T types.

    An atom of type t has a partner of type T + t, which lies at scales[t] times its spin from it. Programs and lists
    are those of the ordinary model. They know only the points, which are atoms and partners, and get no spins.
    """

    scales: Sequence[float]  # [T], Angstrom per Bohr magneton; 0 for a type that is not magnetic
    has_placeholders: bool = False  # such a type has partners too, as they take places in a cap

    def __post_init__(self) -> None:
        object.__setattr__(self, "scales", tuple(self.scales))


SPIN = Input("spin", 3, per_atom=True)  # Bohr magnetons
SPIN_KEYS = ("spin", "spins", "initial_magmoms")  # the columns of a structure that may hold it


def magnetic_force(magnetic_types: Sequence[int], by: str) -> Output:
    return Output("force_mag", 3, label="force_mag", derivative_of="energy", by=by, types=magnetic_types)


def summed_output(name: str, width: int, label: str, atomic_label: str) -> tuple[Output, Output]:
    """A row `atom_NAME` for each atom, and their sum."""
    rows = Output(f"atom_{name}", width, label=atomic_label)
    total = Output(name, width, per_atom=False, label=label, sum_of=rows.name)
    return rows, total


ENERGY_OUTPUTS = (
    *summed_output("energy", 1, "energy", "atom_ener"),
    Output("forces", 3, label="force", derivative_of="energy", by="positions"),
    Output("virial", 9, per_atom=False, label="virial", derivative_of="energy", by="strain"),
    Output("atom_virial", 9, derivative_of="energy", by="strain"),
)
DIPOLE_OUTPUTS = summed_output("tensor", 3, "dipole", "atomic_dipole")
POLAR_OUTPUTS = summed_output("tensor", 9, "polarizability", "atomic_polarizability")

EXTRAPOLATION = Output("extrapolation", 1)  # no output of a model's own programs: its grade has one apart
# Nor this, which comes from the weights. It has 9 numbers for each pair of atoms.
HESSIAN = Output("hessian", 9, label="hessian")

USUAL_OUTPUTS = {"energy": ENERGY_OUTPUTS, "dipole": DIPOLE_OUTPUTS, "polar": POLAR_OUTPUTS}  # by a model's kind


def kind_of(outputs: Sequence[Output]) -> str:
    """What messages call a model: "energy", "dipole", "polar", or the name of an output of its own."""
    for kind, usual in USUAL_OUTPUTS.items():
        if set(usual) <= set(outputs):
            return kind
    return total_of(outputs, outputs[0]).name


def returned_names(outputs: Sequence[Output]) -> list[str]:
    """What each program returns, in order. `gradient` is dU/dvec."""
    names = [output.name for output in outputs if output.is_returned]
    return [*names, "gradient"] if kind_of(outputs) == "energy" else names


def total_of(outputs: Sequence[Output], rows: Output) -> Output:
    """The sum of `rows` over the atoms; or `rows` itself, if no sum is declared."""
    return next((each for each in outputs if each.sum_of == rows.name), rows)
