"""An ASE calculator."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ase import Atoms
from ase.calculators import calculator
from ase.outputs import Properties, all_outputs
from ase.stress import full_3x3_to_voigt_6_stress

from ..backends.grading import no_grade
from ..committee import Committee
from ..frames import Frame
from ..host.files import PathLike
from ..result import Result
from ..runtime import Runtime
from .atoms_inputs import frame_of, watched_keys
from .opening import open_energy_model

if TYPE_CHECKING:
    from ..backends.torch_backend import EagerModel

PER_ATOM = {"energies", "stresses"}  # they are computed only when asked for


class Calculator(calculator.Calculator):
    """Takes what `Runtime` takes, or a `Runtime`. `head` chooses from a multi-task file.

    Given a `Committee` or a list of models, it gives their mean, and `results` also has the fields of `Deviation`.
    It reads the inputs of a model by their names, as in `atoms.info["fparam"]` and `atoms.arrays["aparam"]`.
    `get_property("extrapolation", atoms)` gives the grade of each atom, which in a committee is the first model's.
    """

    name = "dpaot"
    implemented_properties: tuple[str, ...] = ("energy", "free_energy", "forces", "stress", "energies", "stresses")
    committee: Committee | None = None  # `runtime` is then its first model

    def __init__(
        self,
        model: "PathLike | EagerModel | Runtime | Committee | Sequence[PathLike | EagerModel | Runtime]",
        device: str = "auto",
        backend: str = "auto",
        threads: int | None = None,
        *,
        head: str | None = None,
    ) -> None:
        super().__init__()
        models: Any = model
        if isinstance(model, Committee):
            models = model._runtimes
        elif not isinstance(model, list | tuple):
            models = [model]
        runtimes = [open_energy_model(each, device, backend, threads, head) for each in models]
        if len(runtimes) != 1:
            self.committee = Committee(runtimes)
        self.runtime = runtimes[0]
        if self.runtime._has_grade:  # some programs ask for all that is listed
            self.implemented_properties = (*self.implemented_properties, "extrapolation")
        if self.runtime._info.width_of("force_mag"):
            self.implemented_properties = (*self.implemented_properties, "force_mag")

    def get_property(self, name: str, atoms: Atoms | None = None, allow_calculation: bool = True) -> Any:
        if name == "extrapolation" and name not in self.implemented_properties:
            raise ValueError(no_grade(self.runtime._info))  # ASE's own refusal would not say how to get one
        return super().get_property(name, atoms, allow_calculation)

    def get_hessian(self, atoms: Atoms) -> Any:
        """[3 N, 3 N] in eV/A^2, by automatic differentiation; that of a committee's mean."""
        frame = frame_of(atoms, self.runtime._info, self._types(atoms))
        runtimes = self.committee._runtimes if self.committee else [self.runtime]
        return sum(each._compute([frame], False, hessian=True)[0].hessian for each in runtimes) / len(runtimes)

    def set(self, **keywords: Any) -> Any:
        """Other calculators take these here. Ignoring them would give the results of another state."""
        if "head" in keywords:
            raise ValueError("a calculator cannot change its head; make a new one with head=")
        if misplaced := [key for key in keywords if key in watched_keys(self.runtime._info)]:
            raise ValueError(f"{misplaced[0]} belongs to a structure; set it in atoms.info")
        return super().set(**keywords)

    def _types(self, atoms: Atoms) -> Any:
        return atoms.get_chemical_symbols()

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """ASE does not watch the model's inputs, and would serve stale results after they change."""
        changes = list(super().check_state(atoms, tol))
        if self.atoms is None:
            return changes
        for key in watched_keys(self.runtime._info):
            same_entry = calculator.equal(self.atoms.info.get(key), atoms.info.get(key))
            same_column = calculator.equal(self.atoms.arrays.get(key), atoms.arrays.get(key))
            if not (same_entry and same_column):
                changes.append(key)
        return changes

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        self.results: dict[str, Any] = {}
        atoms, info = self.atoms, self.runtime._info
        for key in atoms.info.keys() & watched_keys(info):  # Atoms.copy shares these entries
            atoms.info[key] = copy.deepcopy(atoms.info[key])

        frame = frame_of(atoms, info, self._types(atoms))
        atomic = not PER_ATOM.isdisjoint(properties)
        if self.committee:
            out = self.committee._mean(frame, atomic)
        else:
            (out,) = self.runtime._compute([frame], atomic)
        if "extrapolation" in properties:
            (out,) = self.runtime._with_grades([out], [frame])
        self.results = as_ase_results(out, frame)
        if "virial" in self.implemented_properties:
            self.results["virial"] = out.virial

    def export_properties(self) -> Properties:
        """ASE's own fails on a result that it does not know, such as a deviation."""
        return Properties({name: value for name, value in self.results.items() if name in all_outputs})


def as_ase_results(out: Result, frame: Frame) -> dict[str, Any]:
    results = {"energy": float(out.energy), "free_energy": float(out.energy), "forces": out.forces}
    if out.stress is not None:
        results["stress"] = full_3x3_to_voigt_6_stress(out.stress)
    if out.atom_energy is not None:
        results["energies"] = out.atom_energy
    if out.atom_virial is not None and out.stress is not None:
        results["stresses"] = full_3x3_to_voigt_6_stress(-out.atom_virial / frame.volume)
    if out.extrapolation is not None:
        results["extrapolation"] = out.extrapolation
    if out.force_mag is not None:
        results["force_mag"] = out.force_mag
    if out.deviation is not None:
        results |= vars(out.deviation)
    return results
