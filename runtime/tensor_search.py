"""A neighbour list in torch operations, for positions that stay on a GPU. It has no limit on neighbours per atom."""

import math

import numpy as np
import torch
from torch import Tensor

from .frames import Floats
from .neighbors import check_crowding, completed_cell

CENTERS_AT_ONCE = 8192
BINS = 2**20  # along each axis. Farther atoms share bins, which only adds pairs to try


class TensorSearch:
    """Periodic images are atoms of their own. The list is reused while the skin covers all moves and strain."""

    def __init__(self, cutoff: float, skin: float) -> None:
        self._cutoff, self._reach = cutoff, cutoff + skin
        self._key: tuple[object, ...] | None = None

    def __call__(self, x: Tensor, box: Floats | None, pbc: tuple[bool, bool, bool]) -> tuple[Tensor, Tensor, Tensor]:
        """Centres (sorted), neighbours and vectors of the pairs within the cutoff."""
        cell = completed_cell(box, pbc)
        if self._key != (len(x), pbc) or not self._still_valid(x, cell):
            self._key = None
            check_crowding(x, box, pbc, self._cutoff)
            self._reference, self._inverse = x.clone(), np.linalg.inv(cell)
            self._owner, self._shift = self._images(x, pbc)
            self._center, self._image = self._pairs(self._placed(x, cell), len(x))
            self._key = len(x), pbc
        images = self._placed(x, cell)
        vec = images.index_select(0, self._image) - images.index_select(0, self._center)
        kept = (torch.linalg.vector_norm(vec, dim=1) < self._cutoff).nonzero()[:, 0]
        return self._center[kept].long(), self._owner.index_select(0, self._image[kept]), vec.index_select(0, kept)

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
        def key_of(bins: Tensor) -> Tensor:
            x, y, z = (bins % BINS).unbind(-1)
            return (x * BINS + y) * BINS + z

        device, bins = images.device, (images / self._reach).floor().long()
        keys, order = key_of(bins).sort(stable=True)
        around = torch.cartesian_prod(*[torch.arange(-1, 2, device=device)] * 3)
        found = []
        for centers in torch.arange(n_centers, device=device).split(CENTERS_AT_ONCE):
            wanted = key_of(bins[centers, None] + around).flatten()
            first, end = (torch.searchsorted(keys, wanted, right=right) for right in (False, True))
            run = torch.repeat_interleave(end - first)
            i = centers[run // len(around)]
            j = order[(end - (end - first).cumsum(0))[run] + torch.arange(len(run), device=device)]
            near = (torch.linalg.vector_norm(images[j] - images[i], dim=1) < self._reach) & (i != j)
            found.append(torch.stack([i, j])[:, near].int())
        center, image = torch.cat(found, dim=1)
        return center, image
