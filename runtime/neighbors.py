"""Edges for the torch backends and for training."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import vesin
from numpy.typing import NDArray
from torch import Tensor

from .frames import MAX_NEIGHBORS, Floats, Frame

COINCIDENT_BELOW = 1e-4  # Angstrom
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


def check_crowding(coords: Floats | Tensor, box: Floats | None, pbc: tuple[bool, bool, bool], cutoff: float) -> None:
    """Refuses, by a sample of the atoms, what would exhaust memory in a search. The estimate errs on the low side."""
    lengths = np.linalg.norm(box[list(pbc)], axis=1) if box is not None else np.ones(0)
    copies = float(np.maximum(cutoff / lengths, 1).prod())  # of each atom, in a cell shorter than the cutoff
    if len(coords) * copies <= MAX_NEIGHBORS:
        return
    x, cell = coords if isinstance(coords, Tensor) else torch.tensor(coords), completed_cell(box, pbc)
    to_fractions, wrapped = x.new_tensor(np.linalg.inv(cell)), x.new_tensor(cell * np.array(pbc)[:, None])
    counts = []
    for atom in x[:: len(x) // 16 + 1]:
        vec = x - atom
        counts.append((torch.linalg.vector_norm(vec - (vec @ to_fractions).round() @ wrapped, dim=1) < cutoff).sum())
    if copies * float(torch.stack(counts).double().mean()) > MAX_NEIGHBORS:
        raise ValueError(f"atoms have over {MAX_NEIGHBORS} neighbours; check that positions and cell are in Angstrom")


class VesinSearch:
    """With a skin, the list is reused between calls while no atom has moved half of it."""

    def __init__(self, skin: float = 0.0, threads: int = 1) -> None:
        self._skin, self._threads = skin, threads
        self._list: vesin.NeighborList | None = None

    def __call__(self, frame: Frame, cutoff: float) -> Pairs:
        if self._list is None or self._list.cutoff != cutoff:
            self._list = vesin.NeighborList(
                cutoff=cutoff, full_list=True, sorted=True, skin=self._skin, n_threads=self._threads
            )
        cell = full_cell(frame, cutoff) if any(frame.pbc) else np.zeros((3, 3))
        center, neighbor, vec = self._list.compute(frame.coords, cell, list(frame.pbc), "ijD")
        return center.astype(np.int64), neighbor.astype(np.int64), vec


def find_pairs(frame: Frame, cutoff: float, search: PairSearch) -> Pairs:
    """Pairs within the cutoff, numbered among the frame's real atoms. Refuses coincident atoms."""
    return pairs_and_shortest(frame, cutoff, search)[0]


def pairs_and_shortest(frame: Frame, cutoff: float, search: PairSearch) -> tuple[Pairs, float]:
    """With the shortest distance, which is infinite if there is no pair."""
    real = frame.without_virtual()
    if not len(real.types):
        return (np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 3))), np.inf
    check_crowding(real.coords, real.box, real.pbc, cutoff)
    center, neighbor, vec = search(real, cutoff)
    squared = np.einsum("ex,ex->e", vec, vec)
    if (least := squared.min(initial=np.inf)) < COINCIDENT_BELOW**2:
        e = squared.argmin()
        raise coincident(*np.flatnonzero(frame.types >= 0)[[center[e], neighbor[e]]])
    return (center, neighbor, vec), float(least) ** 0.5


def coincident(*atoms: int) -> ValueError:
    i, j = sorted(atoms)
    return ValueError(
        f"atoms {i} and {j} are coincident (closer than {COINCIDENT_BELOW:g} A); remove or move one of them"
    )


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
