"""Chooses the frames that stand for a data set: its extremes, every element, and a few from all over it."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...runtime.frames import Floats, Frame
from ...runtime.neighbors.cells import completed_cell
from ...runtime.neighbors.edges import Indices, find_pairs
from ..kept_frames import MAX_ATOMS, bare_frame, merged
from . import Sample
from .survey import shortest_distance

USUAL_FRAMES = 8
MOST_FRAMES = 12  # with those that bring further elements
USUAL_ATOMS = 256  # a larger frame is cut down
SPREAD_FRAMES = 64  # at most so many, from all over the data, have their neighbours counted
SPREAD_ATOMS = 20_000  # in those frames together


class Choice(NamedTuple):
    shortest_distance: float  # in any frame; the cutoff if there is no pair
    frames: list[Frame]


class _Counted(NamedTuple):
    frame: Frame
    neighbors: Indices  # [N], how many each atom has
    closest_atom: int  # one of the closest pair


def choose_frames(samples: Iterable[Sample], cutoff: float, pair_distances: Floats | None = None) -> Choice:
    """Walks the samples once, and refuses coincident atoms. `pair_distances` [T, T] is lowered in place."""
    candidates = _Candidates(cutoff, pair_distances)
    for sample in samples:
        candidates.consider(sample)
    if candidates.closest is None:
        return Choice(cutoff, [])
    closest = _counted(candidates.closest, cutoff)
    spread = [_counted(frame, cutoff) for frame in candidates.spread]
    every = [closest, *spread, *(_counted(frame, cutoff) for frame in candidates.extreme_cells.values())]
    densest = max(every, key=lambda each: each.neighbors.max())
    sparsest = min(every, key=lambda each: each.neighbors.mean() or np.inf)  # lone atoms would test nothing

    chosen = merged([_around_crowd(densest), _around(closest, closest.closest_atom)], [_around_crowd(sparsest)])
    for t, frame in candidates.first_of_type.items():
        if len(chosen) < MOST_FRAMES and not any(t in each.types for each in chosen):
            chosen.append(_around(_counted(frame, cutoff), int(np.argmax(frame.types == t))))
    for k in np.linspace(0, len(spread) - 1, max(USUAL_FRAMES - len(chosen), 0)).astype(int):
        chosen = merged(chosen, [_around_crowd(spread[k])])
    return Choice(candidates.shortest, chosen)


class _Candidates:
    """The frames that are worth a full neighbour search, found without one."""

    def __init__(self, cutoff: float, pair_distances: Floats | None) -> None:
        self._pair_distances = pair_distances
        self.shortest = cutoff
        self.closest: Frame | None = None
        self.first_of_type: dict[int, Frame] = {}
        self.extreme_cells: dict[str, Frame] = {}
        self.spread: list[Frame] = []
        self._count, self._stride = 0, 1

    def consider(self, sample: Sample) -> None:
        frame = sample.frame.without_virtual()
        if not len(frame.types):
            return
        distance = shortest_distance([sample], self.shortest, self._pair_distances)
        if distance < self.shortest or self.closest is None:
            self.shortest, self.closest = distance, frame
        for t in set(frame.types.tolist()):
            self.first_of_type.setdefault(t, frame)
        if all(frame.pbc):
            for name, extreme in (("densest", max), ("sparsest", min)):
                self.extreme_cells[name] = extreme(self.extreme_cells.get(name, frame), frame, key=_density)
        if self._count % self._stride == 0:
            self._add_to_spread(frame)
        self._count += 1

    def _add_to_spread(self, frame: Frame) -> None:
        self.spread.append(frame)
        n_atoms = sum(len(each.types) for each in self.spread)
        if len(self.spread) > SPREAD_FRAMES or (n_atoms > SPREAD_ATOMS and len(self.spread) > USUAL_FRAMES):
            self.spread, self._stride = self.spread[::2], 2 * self._stride


def _density(frame: Frame) -> float:
    return len(frame.types) / frame.volume


def _counted(frame: Frame, cutoff: float) -> _Counted:
    center, _, vec = find_pairs(frame, cutoff)
    closest_atom = int(center[np.linalg.norm(vec, axis=1).argmin()]) if len(center) else 0
    return _Counted(frame, np.bincount(center, minlength=len(frame.types)), closest_atom)


def _around_crowd(counted: _Counted) -> Frame:
    return _around(counted, int(counted.neighbors.argmax()))


def _around(counted: _Counted, atom: int) -> Frame:
    """The whole frame if it is small. Otherwise the part, in the same cell, that is nearest to `atom`."""
    frame = counted.frame
    size = min(max(USUAL_ATOMS, counted.neighbors[atom] + 1), MAX_ATOMS)
    cell = completed_cell(frame.box, frame.pbc)
    fractions = (frame.coords - frame.coords[atom]) @ np.linalg.inv(cell)
    distances = np.linalg.norm((fractions - fractions.round() * frame.pbc) @ cell, axis=1)
    nearest = np.sort(np.argsort(distances, kind="stable")[:size])
    return bare_frame(frame.coords[nearest], frame.types[nearest], frame.box, frame.pbc)
