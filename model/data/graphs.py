"""The neighbour graph of a batch, by the method that `training.neighbor_graph_method` names."""

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from ...runtime.frames import ROUNDING, Frame
from ...runtime.neighbors.edges import COINCIDENT_BELOW, Batch, VesinSearch, full_cell, join_frames
from .survey import pairs_of, refuse_crowded
from .system import Sample

DENSE_PAIRS = 4_000_000  # tried at once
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
        message = (
            f"neighbour graphs are built on the CPU, and the GPU may wait for them. For the nv method, {NV_REMEDY}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return "nv" if device.type == "cuda" and has_nv else "vesin"


class GraphBuilder:
    def __init__(self, method: str, cutoff: float, device: torch.device) -> None:
        self.method, self.cutoff, self.device = resolve_method(method, device), cutoff, device
        self._vesin = VesinSearch()
        self._search = None if self.method == "vesin" else _dense if self.method == "dense" else _load_nv()

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        frames = [sample.frame for sample in samples]
        if self._search is None:
            return join_frames(frames, [pairs_of(sample, self.cutoff, self._vesin) for sample in samples], self.device)

        for sample in samples:
            refuse_crowded(sample, self.cutoff)
        no_pairs = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 3))
        batch = join_frames(frames, [no_pairs] * len(frames), self.device)
        real = [frame.without_virtual() for frame in frames if (frame.types >= 0).any()]
        if not real:
            return batch
        cells = [full_cell(frame, self.cutoff) for frame in real]
        arrays = np.concatenate(list(map(_inside, real, cells))), np.array(cells), np.array([f.pbc for f in real])
        coords, cell, pbc = (torch.from_numpy(array).to(self.device) for array in arrays)
        sizes = [len(frame.types) for frame in real]
        center, neighbor, vec = self._search(coords, cell, pbc, sizes, self.cutoff + ROUNDING)
        if len(vec) and vec.norm(dim=1).min() < COINCIDENT_BELOW:
            for sample in samples:
                pairs_of(sample, self.cutoff, self._vesin)  # raises, naming the frame and the atoms
        return Batch(batch.types, center, neighbor, vec, batch.parameters, batch.frame, batch.sizes)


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
