"""An ASE calculator."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ase import Atoms
from ase.calculators import calculator
from ase.stress import full_3x3_to_voigt_6_stress

from ..host.files import PathLike
from ..runtime import Runtime

if TYPE_CHECKING:
    from ..backends.torch_backend import EagerModel


class Calculator(calculator.Calculator):
    """Takes what `Runtime` takes, or a `Runtime`.

    It reads the inputs of a model by their names, as in `atoms.info["fparam"]` and `atoms.arrays["aparam"]`.
    """

    name = "dpaot"
    implemented_properties: tuple[str, ...] = ("energy", "free_energy", "forces", "stress", "energies")

    def __init__(
        self,
        model: "PathLike | EagerModel | Runtime",
        device: str = "auto",
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        super().__init__()
        self.runtime = model if isinstance(model, Runtime) else Runtime(model, device, backend, threads)
        if (kind := self.runtime._info.kind) != "energy":
            raise ValueError(f"the calculator needs an energy model, and this is a {kind} model; use Runtime")

    def _types(self, atoms: Atoms) -> Any:
        return atoms.get_chemical_symbols()

    def _model_parameters(self, atoms: Atoms) -> dict[str, Any]:
        values = {}
        for declared in self.runtime._info.inputs:
            is_column = declared.per_atom and declared.name in atoms.arrays
            values[declared.name] = atoms.arrays[declared.name] if is_column else atoms.info.get(declared.name)
        return values

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """ASE does not watch the parameters, and would serve stale results after they change."""
        changes = super().check_state(atoms, tol)
        if self.atoms is not None:
            before, now = self._model_parameters(self.atoms), self._model_parameters(atoms)
            changes = changes + [name for name in now if not calculator.equal(before[name], now[name])]
        return changes

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(calculator.all_changes),
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        self.results: dict[str, Any] = {}
        for name in self.atoms.info.keys() & self._model_parameters(self.atoms):  # Atoms.copy shares these entries
            self.atoms.info[name] = copy.deepcopy(self.atoms.info[name])
        out = self.runtime.evaluate(
            self.atoms.positions,
            self._types(self.atoms),
            self.atoms.cell.array,
            pbc=self.atoms.pbc,
            atomic="energies" in properties,
            **self._model_parameters(self.atoms),
        )
        self.results = {"energy": float(out.energy), "free_energy": float(out.energy), "forces": out.forces}
        if "virial" in self.implemented_properties:
            self.results["virial"] = out.virial
        if out.stress is not None:
            self.results["stress"] = full_3x3_to_voigt_6_stress(out.stress)
        if out.atom_energy is not None:
            self.results["energies"] = out.atom_energy
