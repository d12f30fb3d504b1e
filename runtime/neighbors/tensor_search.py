"""A neighbour list for positions that stay on a GPU. Its rows may have any length."""

import math
import warnings
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..frames import Floats
from ..host.transfers import fetched, sent
from ..library import limits
from .binning import first_entries, near_in_torch, runs_around
from .cells import completed_cell
from .crowding import check_counts, check_crowding

Near = tuple[Tensor, Tensor, Tensor, Tensor]  # as from `near_in_torch`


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
    """Periodic images are atoms of their own. The list serves while the skin covers all moves and strain."""

    def __init__(
        self, x: Tensor, box: Floats | None, pbc: tuple[bool, bool, bool], cutoff: float, skin: float, names: Tensor
    ) -> None:
        """names [N]: the atoms' numbers in messages."""
        self._cutoff = cutoff + limits().rounding
        self._reach = self._cutoff + skin
        self._pbc, self._names = pbc, names
        check_crowding(x, box, pbc, self._cutoff, names)
        self._reference, self._inverse = x.clone(), np.linalg.inv(completed_cell(box, pbc))
        self.owner, self._shift = self._images(x, pbc)

        images = self.placed(x, box)
        rows = torch.arange(len(images), dtype=torch.int32, device=x.device)
        center, self.entries, *_ = fastest_near(x.device)(
            images, *runs_around(images, len(x), self._reach), rows, self._reach
        )
        self.first = first_entries(center, len(x))
        self.is_dense = len(x) > 0 and int(self.first.diff().max()) > limits().max_neighbors

    def serves(self, x: Tensor, box: Floats | None, pbc: tuple[bool, bool, bool], unless: Tensor | None = None) -> bool:
        """For as many atoms as before. It waits for the GPU once, also to see whether any of `unless` is true."""
        if pbc != self._pbc or not len(x):
            return False
        deformation = self._inverse @ completed_cell(box, pbc)
        allowed = (np.linalg.norm(deformation, -2) * self._reach - self._cutoff) / 2
        moves = torch.addmm(x, self._reference, sent(deformation, x.device), alpha=-1)
        findings = {"farthest": torch.linalg.vector_norm(moves, dim=1).max()}
        if unless is not None:
            findings["is_refused"] = unless.any()
        findings = fetched(findings)
        return bool(findings["farthest"] < allowed) and not findings.get("is_refused")

    def placed(self, x: Tensor, box: Floats | None) -> Tensor:
        """The positions that the entries name: those of the atoms, wrapped into the cell, and of their images."""
        return x.index_select(0, self.owner).addmm_(self._shift, sent(completed_cell(box, self._pbc), x.device))

    def near(self, placed: Tensor) -> Near:
        """The pairs within the cutoff or at it."""
        runs = self.first[:-1, None], self.first[1:, None]
        found = fastest_near(placed.device)(placed, *runs, self.entries, self.owner, self._cutoff)
        if self.is_dense:  # any other list is spared the wait for the GPU
            check_counts(found[0], self._names)
        return found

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
