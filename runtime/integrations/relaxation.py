"""Relaxes many structures in step. Each has an optimiser of ASE, and one call of the model serves them all."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import BaseCalculator
from ase.filters import UnitCellFilter
from ase.optimize import BFGS, FIRE, LBFGS
from numpy.typing import NDArray

from .. import library
from ..frames import Frame
from ..info import ModelInfo
from ..neighbors.edges import find_pairs
from ..result import Result
from ..runtime import Runtime
from .atoms_inputs import frame_of
from .calculator import as_ase_results

OPTIMIZERS = {"bfgs": BFGS, "lbfgs": LBFGS, "fire": FIRE}  # each needs one force call for a step
MOST_ATOMS_FOR_BFGS = 100  # its step takes a time of N^3
LEAST_VOLUME = 1.0  # A^3 per atom. A cell that shrinks below it would go on, with ever more neighbours

Status = Literal["waiting", "running", "converged", "unconverged", "failed"]


@dataclass(frozen=True)
class Settings:
    fmax: float  # eV/A
    steps: int
    cell: bool
    pressure: float  # GPa
    optimizer: str  # a key of OPTIMIZERS, or auto


class _Served(BaseCalculator):
    """Holds the results of the batched call. They are always those of the present positions when ASE asks."""

    implemented_properties = ("energy", "free_energy", "forces", "stress")

    def check_state(self, atoms: Atoms, tol: float = 0) -> list[str]:
        return []

    def calculate(self, *arguments: Any) -> None:
        raise RuntimeError("the optimiser asked for a result that the model has not given")


class Relaxation:
    """One structure. `atoms` is where it has got to, with the model's results there; or as given, if it failed."""

    def __init__(self, atoms: Atoms, settings: Settings) -> None:
        self.atoms = self._given = atoms
        self.status: Status = "waiting"
        self.fault = ""
        self.steps = 0
        self.largest_force = np.inf  # eV/A, as it is compared with fmax
        self._settings = settings
        self._optimizer: Any = None
        self._strained: NDArray[np.bool_] | None = None  # [3, 3]: the components of strain that relax

    def prepare(self, info: ModelInfo) -> Frame | None:
        """Takes a step, unless the first forces are still wanted. Returns what to evaluate; None after a fault."""
        try:
            if self.status == "waiting":
                self._start(info)
            else:
                self._step()
        except Exception as error:  # ASE's constraints and optimisers fail in many ways
            self.fail(error)
            return None
        return self._frame

    def _start(self, info: ModelInfo) -> None:
        if not len(self._given):
            raise ValueError("it has no atoms")
        self._frame = frame_of(self._given, info)
        self.atoms = self._given.copy()
        self.atoms.calc = _Served()

        settings, moved = self._settings, self.atoms
        is_solid = self.atoms.pbc & ~has_vacuum(self.atoms, info.cutoff)
        if settings.pressure and not is_solid.all():
            raise ValueError("a pressure needs a cell that is periodic in all directions, and has no vacuum")
        if settings.cell and is_solid.any():
            self._strained = free_strains(self.atoms, is_solid)
            # FrechetCellFilter takes longer for a step than the model does for a small crystal.
            moved = UnitCellFilter(self.atoms, mask=self._strained, scalar_pressure=settings.pressure * units.GPa)

        name = settings.optimizer
        if name == "auto":
            name = "bfgs" if len(self.atoms) <= MOST_ATOMS_FOR_BFGS else "lbfgs"
        self._optimizer = OPTIMIZERS[name](moved, logfile=None)
        self.status = "running"

    def _step(self) -> None:
        self._optimizer.step()
        self.steps += 1
        self._frame = replace(self._frame, coords=self.atoms.get_positions(), box=self.atoms.cell.array.copy())
        if self._strained is not None and self.atoms.get_volume() < LEAST_VOLUME * len(self.atoms):
            raise ValueError(f"the cell is below {LEAST_VOLUME:g} A^3 per atom, so it is collapsing")

    def accept(self, result: Result) -> None:
        """The model's result for the frame from `prepare`."""
        self.atoms.calc.results = as_ase_results(result, self._frame)
        try:
            self.largest_force = float(np.linalg.norm(self._forces(), axis=1).max())
            if self.largest_force < self._settings.fmax:
                _refuse_merged_atoms(self._frame)
                self._end("converged")
            elif self.steps >= self._settings.steps:
                self._end("unconverged")
        except Exception as error:
            self.fail(error)

    def _forces(self) -> NDArray[np.float64]:
        """With the constraints. As in ASE, the cell adds three rows: its virial per atom."""
        forces = self.atoms.get_forces()
        if self._strained is None:
            return forces
        stress = self.atoms.get_stress(voigt=False) + self._settings.pressure * units.GPa * np.eye(3)
        return np.vstack([forces, self._strained * stress * self.atoms.get_volume() / len(self.atoms)])

    def fail(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        self.fault = f"at step {self.steps}, {cause}" if self.steps else cause
        self.atoms = self._given
        self._end("failed")

    def _end(self, status: Status) -> None:
        self.status = status
        self._optimizer = None  # it holds a Hessian


def has_vacuum(atoms: Atoms, cutoff: float) -> NDArray[np.bool_]:
    """For each cell vector, whether it crosses an empty layer that no neighbour reaches over, as in a slab's POSCAR."""
    fractions = np.sort(atoms.get_scaled_positions(), axis=0)
    gaps = np.diff(fractions, axis=0, append=fractions[:1] + 1).max(axis=0)
    heights = 1 / np.linalg.norm(atoms.cell.complete().reciprocal(), axis=1)
    return gaps * heights > cutoff


def free_strains(atoms: Atoms, is_solid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """A slab or a wire keeps its vacuum."""
    if atoms.cell.rank < 3:
        raise ValueError("its cell cannot relax without three vectors; give the open directions one each")
    spanned = (abs(atoms.cell.array[is_solid]) > 1e-6).any(axis=0)
    return np.outer(spanned, spanned)


def _refuse_merged_atoms(frame: Frame) -> None:
    """A model's energy may have a deep hole there, which would pass for the best structure of all."""
    first, second, vectors = find_pairs(frame, library.limits().closest_plausible)
    distances = np.linalg.norm(vectors, axis=1)
    if len(distances):
        k = distances.argmin()
        raise ValueError(f"atoms {first[k]} and {second[k]} have ended {distances[k]:.2f} A apart, which is unphysical")


def relax(runtime: Runtime, relaxations: list[Relaxation], batch_atoms: int) -> Iterator[list[Relaxation]]:
    """Yields the batch after each call of the model. As structures finish, others take their places."""
    waiting = deque(relaxations)
    batch: list[Relaxation] = []
    while True:
        batch = [each for each in batch if each.status == "running"]
        n_atoms = sum(len(each.atoms) for each in batch)
        while waiting and (not batch or n_atoms + len(waiting[0].atoms) <= batch_atoms):
            n_atoms += len(waiting[0].atoms)
            batch.append(waiting.popleft())
        if not batch:
            return
        _evaluate(runtime, {each: frame for each in batch if (frame := each.prepare(runtime._info))})
        yield batch


def _evaluate(runtime: Runtime, frames: dict[Relaxation, Frame]) -> None:
    """One bad frame fails a whole call, so the call is then halved until that frame is alone."""
    try:
        results = runtime._compute(list(frames.values()), False)
    except (ValueError, RuntimeError, MemoryError) as error:
        items = list(frames.items())
        if len(items) == 1:
            items[0][0].fail(error)
            return
    else:
        for relaxation, result in zip(frames, results, strict=True):
            relaxation.accept(result)
        return
    middle = len(items) // 2
    _evaluate(runtime, dict(items[:middle]))
    _evaluate(runtime, dict(items[middle:]))
