"""Edges for the torch backends and for training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import vesin
from numpy.typing import NDArray
from torch import Tensor

from ..frames import ROUNDING, Floats, Frame
from .crowding import COINCIDENT_BELOW, check_before_search, check_counts, coincident

CLOSEST_PLAUSIBLE = 0.4  # Angstrom; below it, lengths are probably in nm
EDGE_ARRAYS = ("types", "center", "neighbor", "vec", "parameters")  # the arguments of `prepare`

Indices = NDArray[np.int64]
Pairs = tuple[Indices, Indices, Floats]  # centre [E] (sorted), neighbour [E], vector [E, 3]
PairSearch = Callable[[Frame, float], Pairs]  # for a frame without virtual atoms, and a cutoff


def completed_cell(box: Floats | None, pbc: tuple[bool, bool, bool]) -> Floats:
    """The periodic vectors, with unit vectors at right angles to them in place of the others."""
    cell, periodic = np.eye(3), np.array(pbc)
    if box is not None and periodic.any():
        cell[periodic] = box[periodic]
        cell[~periodic] = np.linalg.svd(cell[periodic])[2][periodic.sum() :]
    return cell


def full_cell(frame: Frame, cutoff: float) -> Floats:
    """The same, with those made so long that no image comes within the cutoff."""
    periodic = np.array(frame.pbc)
    if frame.box is not None and periodic.all():
        return frame.box
    cell = completed_cell(frame.box, frame.pbc)
    if len(frame.coords):
        cell[~periodic] *= np.ptp(frame.coords @ cell[~periodic].T, axis=0)[:, None] + 2 * cutoff
    return cell


def check_crowding(
    coords: Floats | Tensor,
    box: Floats | None,
    pbc: tuple[bool, bool, bool],
    cutoff: float,
    names: Tensor | None = None,
) -> None:
    """Refuses what would exhaust memory in a search. names [N]: the atoms' numbers in messages."""
    names = torch.arange(len(coords)) if names is None else names
    check_before_search(coords, names, box if box is not None and all(pbc) else completed_cell(box, pbc), pbc, cutoff)


class VesinSearch:
    """With a skin, the list is reused between calls while the cell stays and no atom has moved half of the skin.

    vesin would keep it in a changed cell too, but its check misses pairs that are more than one cell apart.
    """

    def __init__(self, skin: float = 0.0, threads: int = 1) -> None:
        self._skin, self._threads = skin, threads
        self._list: vesin.NeighborList | None = None
        self._key: tuple[object, ...] | None = None  # of the last call

    def __call__(self, frame: Frame, cutoff: float) -> Pairs:
        cell = full_cell(frame, cutoff) if any(frame.pbc) else np.zeros((3, 3))
        key = cutoff, tuple(frame.pbc), cell[list(frame.pbc)].tobytes()
        skin = self._skin if key == self._key else 0.0  # it pays only once a cell has come twice
        self._key = None  # in case this call fails
        reach = cutoff + ROUNDING
        if self._list is None or (self._list.cutoff, self._list.skin) != (reach, skin):
            self._list = vesin.NeighborList(
                cutoff=reach, full_list=True, sorted=True, skin=skin, n_threads=self._threads
            )
        center, neighbor, vec = self._list.compute(frame.coords, cell, list(frame.pbc), "ijD")
        self._key = key
        return center.astype(np.int64), neighbor.astype(np.int64), vec


def find_pairs(frame: Frame, cutoff: float, search: PairSearch) -> Pairs:
    """Pairs within the cutoff or at it, numbered among the frame's real atoms. Refuses coincident atoms."""
    return pairs_and_shortest(frame, cutoff, search)[0]


def pairs_and_shortest(frame: Frame, cutoff: float, search: PairSearch) -> tuple[Pairs, float]:
    """With the shortest distance, which is infinite if there is no pair."""
    real = frame.without_virtual()
    if not len(real.types):
        return (np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 3))), np.inf
    names = torch.from_numpy(np.flatnonzero(frame.types >= 0))
    check_crowding(real.coords, real.box, real.pbc, cutoff, names)
    center, neighbor, vec = search(real, cutoff)
    squared = np.einsum("ex,ex->e", vec, vec)
    if (least := squared.min(initial=np.inf)) < COINCIDENT_BELOW**2:
        e = squared.argmin()
        raise coincident(int(names[center[e]]), int(names[neighbor[e]]))
    check_counts(torch.from_numpy(center), names)
    return (center, neighbor, vec), float(least) ** 0.5


@dataclass(frozen=True)
class Batch:
    """The real atoms of several frames, laid end to end."""

    types: Tensor  # [N]
    center: Tensor  # [E]
    neighbor: Tensor  # [E]
    vec: Tensor  # [E, 3] float64
    parameters: Tensor  # [N, numb_fparam + numb_aparam] float64
    frame: Tensor  # [N] the frame of each atom
    sizes: list[int]

    @property
    def inputs(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The arguments of `prepare`."""
        return self.types, self.center, self.neighbor, self.vec, self.parameters


def join_frames(frames: Sequence[Frame], pairs: Sequence[Pairs], device: torch.device | str = "cpu") -> Batch:
    real = [frame.without_virtual() for frame in frames]
    sizes = [len(frame.types) for frame in real]
    starts = np.cumsum([0, *sizes[:-1]])
    columns = (
        [frame.types.astype(np.int64) for frame in real],
        [center + start for (center, _, _), start in zip(pairs, starts, strict=True)],
        [neighbor + start for (_, neighbor, _), start in zip(pairs, starts, strict=True)],
        [vec for _, _, vec in pairs],
        [np.hstack([np.tile(frame.fparam, (len(frame.types), 1)), frame.aparam]) for frame in real],
        [np.full(size, k, dtype=np.int64) for k, size in enumerate(sizes)],
    )
    types, center, neighbor, vec, parameters, index = (torch.from_numpy(np.concatenate(c)).to(device) for c in columns)
    return Batch(types, center, neighbor, vec, parameters, index, sizes)
