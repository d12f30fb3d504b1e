"""Finds the cheapest fused program within a tolerance, by running candidates in the engine."""

import bisect
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ....model.potential import Potential
from ....runtime.artefact import ProgramEntry, write_artefact
from ....runtime.backends.engine_backend import FusedBackend
from ...lower import CannotBuild
from ...packing import Built
from ...verify.reference import Reference
from . import layout
from .basis import Basis, Chosen, Selection, fit_bases
from .frames import FusedFrames
from .restated import Restated
from .shortcuts import Shortcut, Shortcuts
from .tables import Grids, tabulate

# Shares of the tolerance. The rest is left for rounding, and for frames that tuning did not see.
GRID_SHARE, WIDTH_SHARE, TOTAL_SHARE = 0.1, 0.35, 0.5
FINE_GRID = 1500  # pieces
THRESHOLDS = [10 ** (-k / 4) for k in range(52)]  # on the importance of a product, falling


class OutOfReach(CannotBuild):
    def __init__(self, reason: str) -> None:
        super().__init__(f"it cannot meet the tolerance: {reason}. Raise --tolerance to have it")


def packed(arrays: layout.Arrays, precision: str, details: dict[str, Any]) -> Built:
    name = f"programs/fused-{precision}/tables.safetensors"
    entry = ProgramEntry("fused", "cpu", "any", precision, {"tables": name}, details=details)
    return Built(entry, {name: layout.serialise(arrays)})


def opened(model: Potential, program: Built) -> FusedBackend:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "candidate"
        write_artefact(path, model.info, [program.entry], program.members, {})
        return FusedBackend(model.info, path, 1)


class FusedBuilder:
    def __init__(self, model: Potential, frames: FusedFrames, reference: Reference) -> None:
        self._whole, self._frames, self._reference = Restated(model), frames, reference
        self._precision = model.info.precision
        self._bases = [fit_bases(self._whole, t, frames.reach) for t in range(self._whole.n_types)]
        self._fixed = layout.fixed_arrays(self._whole, getattr(torch, self._precision))
        self._refiners = [Grids(form, form.reach(frames.reach)) for form in self._whole.forms]
        self._full_width = max(form.width for form in self._whole.forms)
        self._try_grid()

    def build(self, tolerance: float) -> Built:
        full = self._full_width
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

        shortcuts = Shortcuts(self._whole, self._frames, chosen, partial(self._opened, chosen))
        series = shortcuts.series(self._grids, self._grid_error, tolerance)
        factors = shortcuts.factors(series.arrays, tolerance)
        both = Shortcut(series.arrays | factors.arrays, series.details | factors.details)
        return self._program(chosen, self._precision, both)

    def _choose_grid(self, tolerance: float) -> None:
        """It goes on from the grid of the last call."""
        allowed = GRID_SHARE * tolerance
        while not self._grid_error <= allowed:
            before = self._grid_error
            # Short of the aim, so that the last step is a small one and the tables no larger than they must be.
            factor = max(before / allowed / 8, min(2 * before / allowed, 4))
            grew = sum(each.refine(factor) for each in self._refiners) > 0
            if grew:
                self._try_grid()
            # A kinked activation, or the limit of float64. Coarse tables of a sharp net gain as little, for a while.
            stalled = self._pieces > FINE_GRID and not self._grid_error < before / 2
            if (stalled or not grew) and self._grid_error <= WIDTH_SHARE * tolerance:
                return
            if stalled or not grew:
                raise OutOfReach(f"its tables get no closer than {min(before, self._grid_error):.1e} eV/A")

    def _try_grid(self) -> None:
        self._grids = [each.current for each in self._refiners]
        self._pieces = max(sum(grid.pieces) for grid in self._grids)
        self._tables = [
            [tabulate(form, t, grid) for t in range(form.n_types)]
            for form, grid in zip(self._whole.forms, self._grids, strict=True)
        ]
        self._grid_error = self._error(self._select(self._full_width, 0))

    def _select(self, width: int, least: float) -> Chosen:
        def selection(basis: Basis) -> Selection:
            keep = (basis.pairs[:, 1] < width) & (basis.importance >= least)
            keep[0] = True
            return Selection(basis, basis.pairs[keep])

        return [list(map(selection, of_type)) for of_type in self._bases]

    def _program(self, chosen: Chosen, precision: str, shortcut: Shortcut) -> Built:
        dtype = getattr(torch, precision)
        arrays = layout.reduced_arrays(self._whole, self._grids, self._tables, chosen, dtype)
        details = {
            "reach": self._frames.reach,
            "pieces": self._pieces,
            "channels": [sum(each.n_channels for each in of_type) for of_type in chosen],
            "net_inputs": [sum(len(each.pairs) for each in of_type) for of_type in chosen],
        }
        return packed(self._fixed | arrays | shortcut.arrays, precision, details | shortcut.details)

    def _error(self, chosen: Chosen) -> float:
        return max(self._reference.errors(self._opened(chosen, {})).values())

    def _opened(self, chosen: Chosen, further: layout.Arrays) -> FusedBackend:
        """In float64, so that rounding does not hide what the approximation costs."""
        return opened(self._whole.model, self._program(chosen, "float64", Shortcut(further, {})))
