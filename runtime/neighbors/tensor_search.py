"""A neighbour list for positions that stay on a GPU. Its rows may have any length."""

import math
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..frames import Floats
from ..library import limits
from .cells import completed_cell
from .crowding import check_counts, check_crowding

CENTERS_AT_ONCE = 8192
BINS = 2**20  # along each axis. Farther atoms share bins, which only adds pairs to try

Near = tuple[Tensor, Tensor, Tensor, Tensor]  # centres [E] (sorted), neighbours, vectors; each centre's shortest [N]


def near_in_torch(x: Tensor, starts: Tensor, ends: Tensor, candidates: Tensor, names: Tensor, radius: float) -> Near:
    """Centre i tries the rows candidates[starts[i, k] : ends[i, k]] of x, for each k. Row j is reported as names[j]."""
    found, closest = [], x.new_full([len(starts)], radius)
    for centers in torch.arange(len(starts), device=x.device).split(CENTERS_AT_ONCE):
        end, counts = ends[centers].flatten(), (ends[centers] - starts[centers]).flatten()
        run = torch.repeat_interleave(counts)
        i = centers[run // starts.shape[1]]
        j = candidates[(end - counts.cumsum(0))[run] + torch.arange(len(run), device=x.device)]
        r = torch.linalg.vector_norm(vec := x[j] - x[i], dim=1)
        kept = ((r < radius) & (i != j)).nonzero()[:, 0]
        found.append((i[kept], names[j[kept]], vec[kept]))
        closest.scatter_reduce_(0, i[kept], r[kept], "amin")
    center, neighbor, vec = map(torch.cat, zip(*found, strict=True))
    return center, neighbor, vec, closest


@cache
def fastest_near(device: torch.device) -> Callable[..., Near]:
    if device.type != "cuda":
        return near_in_torch
    try:
        from ..triton.search import near

        index = torch.zeros(1, 1, dtype=torch.int64, device=device)
        near(index.new_zeros(1, 3).double(), index, index, index[0].int(), index[0], 1.0)
    except Exception as error:  # whatever Triton's own build raises
        cause = str(error).strip().partition("\n")[0][:200]
        message = f"the neighbour search is slower, as Triton cannot run here ({cause}); it needs gcc and Python.h"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return near_in_torch
    return near


class TensorSearch:
    """Periodic images are atoms of their own. The list is reused while the skin covers all moves and strain."""

    def __init__(self, cutoff: float, skin: float) -> None:
        self._cutoff = cutoff + limits().rounding
        self._reach = self._cutoff + skin
        self._key: tuple[object, ...] | None = None

    def __call__(
        self, x: Tensor, box: Floats | None, pbc: tuple[bool, bool, bool], names: Tensor | None = None
    ) -> Near:
        """The pairs within the cutoff or at it. names [N]: the atoms' numbers in messages."""
        cell = completed_cell(box, pbc)
        if self._key != (len(x), pbc) or not self._still_valid(x, cell):
            self._key = None
            check_crowding(x, box, pbc, self._cutoff, names)
            self._reference, self._inverse = x.clone(), np.linalg.inv(cell)
            self._owner, self._shift = self._images(x, pbc)
            self._first, self._image = self._pairs(self._placed(x, cell), len(x))
            self._key = len(x), pbc
            self._is_dense = len(x) > 0 and int(self._first.diff().max()) > limits().max_neighbors
        runs = self._first[:-1, None], self._first[1:, None]
        found = fastest_near(x.device)(self._placed(x, cell), *runs, self._image, self._owner, self._cutoff)
        if self._is_dense:  # any other list is spared the wait for the GPU
            check_counts(found[0], self._owner if names is None else names)
        return found

    def _placed(self, x: Tensor, cell: Floats) -> Tensor:
        return x[self._owner] + self._shift @ x.new_tensor(cell)

    def _still_valid(self, x: Tensor, cell: Floats) -> bool:
        deformation = self._inverse @ cell
        allowed = (np.linalg.norm(deformation, -2) * self._reach - self._cutoff) / 2
        moves = torch.linalg.vector_norm(x - self._reference @ x.new_tensor(deformation), dim=1)
        return bool((moves < allowed).all())

    def _images(self, x: Tensor, pbc: tuple[bool, bool, bool]) -> tuple[Tensor, Tensor]:
        """Owners and shifts: first the atoms, wrapped into the cell, and then the images within reach of it."""
        fractions = x @ x.new_tensor(self._inverse)
        owner, shift = torch.arange(len(x), device=x.device), -fractions.floor() * x.new_tensor(pbc)
        for axis in np.flatnonzero(pbc).tolist():
            margin = self._reach * float(np.linalg.norm(self._inverse[:, axis]))
            steps = x.new_tensor([step for size in range(1, math.ceil(margin) + 1) for step in (-size, size)])
            moved = (fractions[owner, axis] + shift[:, axis])[:, None] + steps
            source, step = ((moved - 0.5).abs() <= 0.5 + margin).nonzero().T
            added = shift[source]
            added[:, axis] += steps[step]
            owner, shift = torch.cat([owner, owner[source]]), torch.cat([shift, added])
        return owner, shift

    def _pairs(self, images: Tensor, n_centers: int) -> tuple[Tensor, Tensor]:
        """Where the entries of each centre start [N + 1], and the images that they name."""
        bins, steps = (images / self._reach).floor().long(), torch.arange(-1, 2, device=images.device)
        x, y, z = ((bins.T[:, :, None] + steps) % BINS).unbind()
        keys, order = ((x[:, 1] * BINS + y[:, 1]) * BINS + z[:, 1]).sort(stable=True)
        x, y, z = x[:n_centers, :, None, None], y[:n_centers, None, :, None], z[:n_centers, None, None, :]
        wanted = ((x * BINS + y) * BINS + z).flatten(1)
        runs = (torch.searchsorted(keys, wanted, right=right) for right in (False, True))
        rows = torch.arange(len(images) + 1, device=images.device)
        center, image, *_ = fastest_near(images.device)(images, *runs, order.int(), rows.int(), self._reach)
        return torch.searchsorted(center, rows[: n_centers + 1]), image
