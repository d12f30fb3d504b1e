"""Makes a fused program faster by a series for its far edges and by factors for its net.

Both are further arrays beside the tables and the whole layers. The GPU, and an engine that knows neither, use those.
"""

import bisect
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ....runtime.backends.engine_backend import FusedBackend
from ....runtime.frames import Frame
from . import layout
from .basis import Basis
from .factors import Spectrum, cost, spectra
from .form import Dense, Form
from .frames import FusedFrames
from .layout import Arrays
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
        self,
        form: Form,
        frames: FusedFrames,
        bases: list[Basis],
        chosen: list[Tensor],
        opened: Callable[[Arrays], FusedBackend],
    ) -> None:
        self._form, self._frames, self._opened = form, frames, opened
        self._bases, self._chosen = bases, chosen
        self._channels = [int(pairs.max()) + 1 for pairs in chosen]

    def series(self, grid: Grid, grid_error: float, tolerance: float) -> Shortcut:
        if max(self._channels) < FEWEST_CHANNELS:
            return NONE
        choice = SeriesChoice(self._form, grid, max(self._channels))
        candidates = [each for each in choice.candidates if each.cost <= MOST_SERIES_COST]
        change = self._change_from({}, self._frames.tuning)

        def arrays(series: Series) -> Arrays:
            of_types = zip(choice.coefficients(series), self._bases, self._channels, strict=True)
            return layout.series_arrays(series, [G @ basis.project[:, :width] for G, basis, width in of_types])

        # Even an exact series differs from the tables, by their own error.
        allowed = max(SERIES_SHARE * tolerance, grid_error)
        first = bisect.bisect(candidates, False, key=lambda each: change(arrays(each)) <= allowed)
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
                beside, self._frames.tuning + straying_frames(self._form, self._frames)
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
        features = (
            basis.features(pairs, self._form.n_axes) for basis, pairs in zip(self._bases, self._chosen, strict=True)
        )
        return [self._form.fitting(t, each) for t, each in enumerate(features)]

    @cached_property
    def _spectra(self) -> list[list[Spectrum]]:
        """For each type, of each hidden layer or of none."""
        found: list[list[Spectrum]] = [[] for _ in self._nets]
        # At a kink, the least change of a sum would change a force by much.
        kinked = any(layer.activation in ("relu", "relu6") for layer in self._nets[0])
        if kinked or max(sum(map(cost, layers)) for layers in self._nets) < FEWEST_WEIGHTS:
            return found
        for t, atoms in enumerate(typical_surroundings(self._form, self._frames)):
            if atoms and len(atoms.vec) >= FEWEST_ATOMS and atoms.held_out.any():
                inputs = net_inputs(self._form, t, self._bases[t], self._chosen[t], atoms, self._frames.reach)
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
