"""Finds the cheapest fused program within a tolerance, by running candidates in the engine."""

import bisect
import tempfile
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from ....model.potential import Potential
from ....model.potentials.fitted.potential import Fitted
from ....runtime.artefact import ProgramEntry, write_artefact
from ....runtime.backends.engine_backend import FusedBackend
from ...lower import CannotBuild
from ...packing import Built
from ...verify.reference import Reference
from . import layout
from .basis import fit_basis
from .form import form_of
from .frames import FusedFrames
from .shortcuts import Shortcut, Shortcuts
from .tables import Grids, tabulate

# Shares of the tolerance. The rest is left for rounding, and for frames that tuning did not see.
GRID_SHARE, WIDTH_SHARE, TOTAL_SHARE = 0.1, 0.35, 0.5
MAX_CURVES = 40_000  # about 200 MB of tables
FINE_GRID = 1500  # pieces
THRESHOLDS = [10 ** (-k / 4) for k in range(52)]  # on the importance of a product, falling


class OutOfReach(CannotBuild):
    def __init__(self, reason: str) -> None:
        super().__init__(f"it cannot meet the tolerance: {reason}. Raise --tolerance to have it")


def why_too_large(model: Potential) -> str | None:
    """Tables are keyed by pairs of types, so their size goes with the square of the number of elements."""
    assert isinstance(model, Fitted)
    n_types = len(model.type_map)
    if n_types**2 * model.descriptor.n_axes <= MAX_CURVES:
        return None
    return f"tables for all pairs of {n_types} elements would be too large; name those you use with --elements"


class FusedBuilder:
    def __init__(self, model: Potential, frames: FusedFrames, reference: Reference) -> None:
        self._form, self._frames, self._reference = form_of(model), frames, reference
        self._precision = model.info.precision
        self._bases = [fit_basis(self._form, t, frames.reach) for t in range(self._form.n_types)]
        self._fixed = layout.fixed_arrays(self._form, getattr(torch, self._precision))
        self._grids = Grids(self._form, frames.reach)
        self._try_grid()

    def build(self, tolerance: float) -> Built:
        full = self._form.width
        self._choose_grid(tolerance)
        widths = range(layout.WIDTH_STEP, full, layout.WIDTH_STEP)
        narrowest = bisect.bisect(
            widths, False, key=lambda w: self._error(self._select(w, 0)) <= WIDTH_SHARE * tolerance
        )
        width = [*widths, full][narrowest]
        first_good = bisect.bisect(
            THRESHOLDS, False, key=lambda least: self._error(self._select(width, least)) <= TOTAL_SHARE * tolerance
        )
        chosen = self._select(width, [*THRESHOLDS, 0][first_good])

        shortcuts = Shortcuts(self._form, self._frames, self._bases, chosen, partial(self._opened, chosen))
        series = shortcuts.series(self._grid, self._grid_error, tolerance)
        factors = shortcuts.factors(series.arrays, tolerance)
        both = Shortcut(series.arrays | factors.arrays, series.details | factors.details)
        return self._program(chosen, self._precision, both)

    def _choose_grid(self, tolerance: float) -> None:
        """It goes on from the grid of the last call."""
        allowed = GRID_SHARE * tolerance
        while not self._grid_error <= allowed:
            before = self._grid_error
            # Short of the aim, so that the last step is a small one and the tables no larger than they must be.
            grew = self._grids.refine(max(before / allowed / 8, min(2 * before / allowed, 4)))
            if grew:
                self._try_grid()
            # A kinked activation, or the limit of float64. Coarse tables of a sharp net gain as little, for a while.
            stalled = sum(self._grid.pieces) > FINE_GRID and not self._grid_error < before / 2
            if (stalled or not grew) and self._grid_error <= WIDTH_SHARE * tolerance:
                return
            if stalled or not grew:
                raise OutOfReach(f"its tables get no closer than {min(before, self._grid_error):.1e} eV/A")

    def _try_grid(self) -> None:
        self._grid = self._grids.current
        self._tables = [tabulate(self._form, t, self._grid) for t in range(self._form.n_types)]
        self._grid_error = self._error(self._select(self._form.width, 0))

    def _select(self, width: int, least: float) -> list[Tensor]:
        chosen = []
        for basis in self._bases:
            keep = (basis.pairs[:, 1] < width) & (basis.importance >= least)
            keep[0] = True
            chosen.append(basis.pairs[keep])
        return chosen

    def _program(self, chosen: list[Tensor], precision: str, shortcut: Shortcut) -> Built:
        dtype = getattr(torch, precision)
        arrays = layout.reduced_arrays(self._form, self._grid, self._tables, self._bases, chosen, dtype)
        details = {
            "reach": self._frames.reach,
            "pieces": sum(self._grid.pieces),
            "channels": [int(pairs.max()) + 1 for pairs in chosen],
            "net_inputs": [len(pairs) for pairs in chosen],
        }
        name = f"programs/fused-{precision}/tables.safetensors"
        entry = ProgramEntry("fused", "cpu", "any", precision, {"tables": name}, details=details | shortcut.details)
        return Built(entry, {name: layout.serialise(self._fixed | arrays | shortcut.arrays)})

    def _error(self, chosen: list[Tensor]) -> float:
        return max(self._reference.errors(self._opened(chosen, {})).values())

    def _opened(self, chosen: list[Tensor], further: layout.Arrays) -> FusedBackend:
        """In float64, so that rounding does not hide what the approximation costs."""
        entry, members = self._program(chosen, "float64", Shortcut(further, {}))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "candidate"
            info = self._form.model.info
            write_artefact(path, info, [entry], members, {})
            return FusedBackend(info, path, 1)
