"""Finds the cheapest fused program within a tolerance, by running candidates in the engine."""

import bisect
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from ...model import Model
from ...runtime.artefact import ProgramEntry, write_artefact
from ...runtime.fused import FusedBackend
from ..check import Reference
from ..lower import CannotBuild
from . import layout
from .basis import fit_basis
from .form import form_of
from .tables import Grid, finer_grids, tabulate

# Shares of the tolerance. The rest is left for rounding, and for frames that tuning did not see.
GRID_SHARE, WIDTH_SHARE, TOTAL_SHARE = 0.1, 0.35, 0.5
MAX_CURVES = 40_000  # about 200 MB of tables
THRESHOLDS = [10 ** (-k / 4) for k in range(52)]  # on the importance of a product, falling


class OutOfReach(CannotBuild):
    def __init__(self, reason: str) -> None:
        super().__init__(f"it cannot meet the tolerance: {reason}. Raise --tolerance to have it")


def why_too_large(model: Model) -> str | None:
    """Tables are keyed by pairs of types, so their size goes with the square of the number of elements."""
    n_types = len(model.type_map)
    if n_types**2 * model.descriptor.n_axes <= MAX_CURVES:
        return None
    return f"tables for all pairs of {n_types} elements would be too large; name those you use with --elements"


class FusedBuilder:
    def __init__(self, model: Model, reach: float, reference: Reference) -> None:
        self._form, self._reach, self._reference = form_of(model), reach, reference
        self._precision = model.info.precision
        self._bases = [fit_basis(self._form, t, reach) for t in range(self._form.n_types)]
        self._fixed = layout.fixed_arrays(self._form, getattr(torch, self._precision))
        self._tables: list[Tensor] = []
        self._grid: Grid

    def build(self, tolerance: float) -> tuple[ProgramEntry, dict[str, bytes]]:
        full = self._form.width
        self._choose_grid(GRID_SHARE * tolerance)
        widths = range(layout.WIDTH_STEP, full, layout.WIDTH_STEP)
        width = next((w for w in widths if self._error(self._select(w, 0)) <= WIDTH_SHARE * tolerance), full)
        first_good = bisect.bisect(
            THRESHOLDS, False, key=lambda least: self._error(self._select(width, least)) <= TOTAL_SHARE * tolerance
        )
        return self._program(self._select(width, [*THRESHOLDS, 0][first_good]), self._precision)

    def _choose_grid(self, allowed: float) -> None:
        errors: list[float] = []
        for grid in finer_grids(self._form, self._reach):
            self._grid = grid
            self._tables = [tabulate(self._form, t, self._grid) for t in range(self._form.n_types)]
            errors.append(self._error(self._select(self._form.width, 0)))
            if errors[-1] <= allowed:
                return
            if len(errors) > 6 and errors[-1] > errors[-4] / 4:  # a kinked activation, or the limit of float64
                break
        raise OutOfReach(f"its tables get no closer than {min(errors):.1e} eV/A")

    def _select(self, width: int, least: float) -> list[Tensor]:
        chosen = []
        for basis in self._bases:
            keep = (basis.pairs[:, 1] < width) & (basis.importance >= least)
            keep[0] = True
            chosen.append(basis.pairs[keep])
        return chosen

    def _program(self, chosen: list[Tensor], precision: str) -> tuple[ProgramEntry, dict[str, bytes]]:
        dtype = getattr(torch, precision)
        arrays = layout.reduced_arrays(self._form, self._grid, self._tables, self._bases, chosen, dtype)
        details = {
            "reach": self._reach,
            "pieces": sum(self._grid.pieces),
            "channels": [int(pairs.max()) + 1 for pairs in chosen],
            "net_inputs": [len(pairs) for pairs in chosen],
        }
        name = f"programs/fused-{precision}/tables.safetensors"
        entry = ProgramEntry("fused", "cpu", "any", precision, {"tables": name}, details=details)
        return entry, {name: layout.serialise(self._fixed | arrays)}

    def _error(self, chosen: list[Tensor]) -> float:
        """In float64, so that rounding does not hide what the approximation costs."""
        entry, members = self._program(chosen, "float64")
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "candidate"
            write_artefact(path, self._form.model.info, [entry], members, {})
            return max(self._reference.errors(FusedBackend(path, 1)).values())
