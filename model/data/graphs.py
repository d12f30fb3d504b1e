"""The neighbour graph of a batch, by the method that `training.neighbor_graph_method` names."""

import contextlib
import io
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import numpy as np
import torch
import vesin
from torch import Tensor

from ...runtime.frames import Frame
from ...runtime.host.warn import warn
from ...runtime.library import limits
from ...runtime.neighbors.cells import full_cell
from ...runtime.neighbors.crowding import check_crowding
from ...runtime.neighbors.edges import Batch, EdgeArrays, Pairs, join_frames
from .survey import pairs_of
from .system import Sample

DENSE_PAIRS = 4_000_000  # tried at once
NO_PAIRS = Pairs(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 3)))
NV_REMEDY = "install it with: pip install nvalchemi-toolkit-ops"

Edges = tuple[Tensor, Tensor, Tensor]  # centre (sorted), neighbour, vector
# (coords [N, 3], cells [F, 3, 3], pbc [F, 3], atoms per frame, cutoff), all on one device
BatchSearch = Callable[[Tensor, Tensor, Tensor, list[int], float], Edges]


def resolve_method(method: str, device: torch.device) -> str:
    has_nv = find_spec("nvalchemiops") is not None
    if method == "nv" and not has_nv:
        raise ValueError(f"training.neighbor_graph_method is nv, but nvalchemi-toolkit-ops is missing; {NV_REMEDY}")
    if method != "auto":
        return method
    if device.type == "cuda" and not has_nv:
        warn(f"neighbour graphs are built on the CPU, and the GPU may wait for them. For the nv method, {NV_REMEDY}")
    return "nv" if device.type == "cuda" and has_nv else "vesin"


class GraphBuilder:
    def __init__(self, method: str, cutoff: float, device: torch.device) -> None:
        self.method = resolve_method(method, device)
        self.cutoff = cutoff
        self.device = device
        self._search = None if self.method == "vesin" else _dense if self.method == "dense" else _load_nv()

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        return self.within(samples, self.cutoff)

    def within(self, samples: Sequence[Sample], cutoff: float) -> Batch:
        reach = cutoff + limits().rounding
        frames = [sample.frame.without_virtual() for sample in samples]
        for sample, frame in zip(samples, frames, strict=True):
            with sample.naming_faults():
                names = torch.from_numpy(np.flatnonzero(sample.frame.types >= 0))
                check_crowding(frame.coords, frame.box, frame.pbc, cutoff, names)
        if self._search is None:
            batch = join_frames(frames, [vesin_pairs(frame, reach) for frame in frames], self.device)
        else:
            batch = self._on_device(frames, self._search, reach)
        if _breaks_a_limit(batch.edges):
            for sample in samples:
                pairs_of(sample, cutoff)  # the engine raises, naming the frame and the atoms
        return batch

    def _on_device(self, frames: list[Frame], search: BatchSearch, reach: float) -> Batch:
        batch = join_frames(frames, [NO_PAIRS] * len(frames), self.device)
        frames = [frame for frame in frames if len(frame.types)]
        if not frames:
            return batch
        cells = [full_cell(frame, reach) for frame in frames]
        coords = np.concatenate(list(map(_inside, frames, cells)))
        arrays = coords, np.array(cells), np.array([frame.pbc for frame in frames])
        coords_there, cells_there, pbc_there = (torch.from_numpy(array).to(self.device) for array in arrays)
        sizes = [len(frame.types) for frame in frames]
        center, neighbor, vec = search(coords_there, cells_there, pbc_there, sizes, reach)
        return Batch(batch.edges._replace(center=center, neighbor=neighbor, vec=vec), batch.frame)


def _breaks_a_limit(edges: EdgeArrays) -> bool:
    if not len(edges.center):
        return False
    has_coincident = edges.vec.square().sum(1).min() < limits().coincident_below ** 2
    return bool(has_coincident | (torch.bincount(edges.center).max() > limits().max_neighbors))


def vesin_pairs(frame: Frame, reach: float) -> Pairs:
    """For a frame without virtual atoms."""
    if not len(frame.types):
        return NO_PAIRS
    cell = full_cell(frame, reach) if any(frame.pbc) else np.zeros((3, 3))
    search = vesin.NeighborList(cutoff=reach, full_list=True, sorted=True, n_threads=1)
    center, neighbor, vec = search.compute(frame.coords, cell, list(frame.pbc), "ijD")
    return Pairs(center.astype(np.int64), neighbor.astype(np.int64), vec)


def _inside(frame: Frame, cell: np.ndarray) -> np.ndarray:
    """The coordinates, wrapped into the cell along periodic vectors and shifted into it along the others."""
    fractions = frame.coords @ np.linalg.inv(cell)
    middle = (fractions.min(0) + fractions.max(0)) / 2
    return frame.coords - np.where(frame.pbc, np.floor(fractions), middle - 0.5) @ cell


def _dense(coords: Tensor, cells: Tensor, pbc: Tensor, sizes: list[int], cutoff: float) -> Edges:
    """Tries every pair of atoms under every shift that can bring them within the cutoff."""
    found: list[Edges] = []
    ranges = (torch.ceil(cutoff * torch.linalg.inv(cells).norm(dim=1)) * pbc).long().tolist()
    start = 0
    for cell, reach, size in zip(cells, ranges, sizes, strict=True):
        steps = torch.cartesian_prod(*(torch.arange(-n, n + 1, device=coords.device) for n in reach))
        x = coords[start : start + size]
        images = ((steps.double() @ cell)[:, None] + x).flatten(0, 1)
        for centers in torch.arange(size, device=coords.device).split(max(1, DENSE_PAIRS // len(images))):
            vec = images - x[centers, None]
            near = vec.square().sum(2) < cutoff**2
            near[centers - centers[0], len(steps) // 2 * size + centers] = False  # the atom itself, unshifted
            row, image = near.nonzero().T
            found.append((start + centers[row], start + image % size, vec[row, image]))
        start += size
    center, neighbor, vec = map(torch.cat, zip(*found, strict=True))
    return center, neighbor, vec


def _load_nv() -> BatchSearch:
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # warp prints a banner
            from nvalchemiops.torch.neighbors import neighbor_list
    except Exception as error:
        raise ValueError(f"the nv neighbour method cannot start ({error}); use vesin, or {NV_REMEDY}") from None

    def search(coords: Tensor, cells: Tensor, pbc: Tensor, sizes: list[int], cutoff: float) -> Edges:
        counts = torch.tensor([0, *sizes], device=coords.device)
        frame = torch.repeat_interleave(counts[1:])
        layout = {"batch_idx": frame.int(), "batch_ptr": counts.cumsum(0).int()}
        method = "batch_naive" if max(sizes) <= 1000 else "batch_cell_list"
        room = 128
        while True:  # it reports the true counts, and keeps only what fits
            table, found, shifts = neighbor_list(
                coords, cutoff, cells, pbc, method=method, max_neighbors=room, **layout
            )
            if (needed := int(found.max())) <= room:
                break
            room = needed
        center, column = (torch.arange(table.shape[1], device=coords.device) < found[:, None]).nonzero().T
        neighbor = table[center, column].long()
        shift = (shifts[center, column, :, None] * cells[frame[center]]).sum(1)
        return center, neighbor, coords[neighbor] - coords[center] + shift

    return search
