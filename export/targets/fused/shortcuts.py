"""Makes a fused program faster by a series for its far edges and by factors for its net.

Both are further arrays beside the tables and the whole layers. An engine that knows neither uses those, and a GPU
takes the factors alone.
"""

import bisect
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ....runtime.backends.engine_backend import FusedBackend
from ....runtime.frames import Frame
from . import layout
from .basis import Chosen
from .factors import Spectrum, cost, spectra
from .form import Dense
from .frames import FusedFrames
from .layout import Arrays
from .restated import Restated
from .samples import net_inputs
from .series import Series, SeriesChoice
from .tables import Grid
from .typical import straying_frames, typical_surroundings

SERIES_SHARE, FACTOR_SHARE = 0.05, 0.35  # of the tolerance
MOST_SERIES_COST = 0.7  # of that with tables alone
MOST_NET_COST = 0.85  # of the whole net's. Atoms that the factors do not fit pay for both
FEWEST_CHANNELS, FEWEST_WEIGHTS = 17, 20_000  # with fewer, the search would cost more than it could save
FEWEST_ATOMS = 100  # typical ones of a type
MISFIT_LENGTH = 0.01  # Angstrom. The misfit that is trusted starts at the tolerance times this
TRIALS = 5


class Shortcut(NamedTuple):
    arrays: Arrays  # in float64
    details: dict[str, Any]


NONE = Shortcut({}, {})


class Shortcuts:
    """For the program of these `chosen` pairs. `opened` gives it, in float64, with further arrays."""

    def __init__(
        self, whole: Restated, frames: FusedFrames, chosen: Chosen, opened: Callable[[Arrays], FusedBackend]
    ) -> None:
        self._whole, self._frames, self._chosen, self._opened = whole, frames, chosen, opened

    def series(self, grids: list[Grid], grid_error: float, tolerance: float) -> Shortcut:
        """Its details are those of the first form that gets one."""
        # Even an exact series differs from the tables, by their own error.
        allowed = max(SERIES_SHARE * tolerance, grid_error)
        found = NONE
        for k, grid in enumerate(grids):
            own = self._series_of(k, grid, found.arrays, allowed)
            found = Shortcut(found.arrays | own.arrays, own.details | found.details)
        return found

    def _series_of(self, k: int, grid: Grid, beside: Arrays, allowed: float) -> Shortcut:
        selections = [of_type[k] for of_type in self._chosen]
        n_channels = max(each.n_channels for each in selections)
        if n_channels < FEWEST_CHANNELS:
            return NONE
        choice = SeriesChoice(self._whole.forms[k], grid, n_channels)
        candidates = [each for each in choice.candidates if each.cost <= MOST_SERIES_COST]
        change = self._change_from(beside, self._frames.tuning)

        def arrays(series: Series) -> Arrays:
            of_types = zip(choice.coefficients(series), selections, strict=True)
            return layout.series_arrays(k, series, [G @ each.project for G, each in of_types])

        first = bisect.bisect(candidates, False, key=lambda each: change(beside | arrays(each)) <= allowed)
        if first == len(candidates):
            return NONE
        best = candidates[first]
        return Shortcut(arrays(best), {"series_from": best.radius, "series_terms": best.terms})

    def factors(self, beside: Arrays, tolerance: float) -> Shortcut:
        """The ranks follow from the misfit that is trusted, and that from the errors of the atoms within it."""
        misfit, change = MISFIT_LENGTH * tolerance, None
        for _ in range(TRIALS):
            found = self._factors_for(misfit)
            if found is NONE:
                break
            change = change or self._change_from(
                beside, self._frames.tuning + straying_frames(self._whole, self._frames)
            )
            excess = change(beside | found.arrays) / (FACTOR_SHARE * tolerance)
            if excess <= 1:
                return found
            misfit /= min(1.2 * excess, 10)
        return NONE

    def _factors_for(self, misfit: float) -> Shortcut:
        arrays: Arrays = {}
        all_ranks = []
        for t, of_layers in enumerate(self._spectra):
            ranks = [spectrum.rank_for(misfit / len(of_layers) ** 0.5) for spectrum in of_layers]
            layers = self._nets[t]
            if not sum(map(cost, layers, ranks)) <= MOST_NET_COST * sum(map(cost, layers)):
                ranks = []
            if factors := {k: of_layers[k].factors(rank) for k, rank in enumerate(ranks) if rank}:
                arrays |= layout.factor_arrays(t, factors, misfit)
            all_ranks.append(ranks)
        return Shortcut(arrays, {"net_ranks": all_ranks}) if arrays else NONE

    @cached_property
    def _nets(self) -> list[list[Dense]]:
        return [self._whole.fitting(t, [each.features for each in own]) for t, own in enumerate(self._chosen)]

    @cached_property
    def _spectra(self) -> list[list[Spectrum]]:
        """For each type, of each hidden layer or of none."""
        found: list[list[Spectrum]] = [[] for _ in self._nets]
        # At a kink, the least change of a sum would change a force by much.
        kinked = any(layer.activation in ("relu", "relu6") for layer in self._nets[0])
        if kinked or max(sum(map(cost, layers)) for layers in self._nets) < FEWEST_WEIGHTS:
            return found
        for t, atoms in enumerate(typical_surroundings(self._whole, self._frames)):
            if atoms and len(atoms.vec) >= FEWEST_ATOMS and atoms.held_out.any():
                inputs = net_inputs(self._whole, t, self._chosen[t], atoms, self._frames.reach)
                found[t] = spectra(self._nets[t], inputs, atoms.held_out)
        return found

    def _change_from(self, arrays: Arrays, frames: list[Frame]) -> Callable[[Arrays], float]:
        """The largest difference of a force or an atom's energy. No eager model runs, so the frames can be many."""

        def outputs(arrays: Arrays) -> np.ndarray:
            backend = self._opened(arrays)
            (results,) = backend.compute([backend], frames, True)
            return np.concatenate([np.append(each.forces, each.atom_energy) for each in results])

        before = outputs(arrays)
        return lambda arrays: float(np.nan_to_num(np.abs(outputs(arrays) - before), nan=np.inf).max(initial=0))
