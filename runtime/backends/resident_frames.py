"""Frames on a GPU, and the neighbour list that is kept there from one to the next."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..arguments import check_types
from ..frames import Frame, is_tensor
from ..host.transfers import sent
from ..info import ModelInfo
from ..library import limits
from ..neighbors.crowding import coincident
from ..neighbors.tensor_search import TensorSearch

SKIN = 1.0  # Angstrom


class ListedAtoms:
    """The atoms of a frame that are no padding, and their list."""

    def __init__(self, frame: Frame, coords: Tensor, info: ModelInfo) -> None:
        # Looking at tensors makes the host wait, so it is done only here: a fault makes any earlier list stale.
        if frame.has_tensors:
            check_types(frame.types, info.type_map)
            frame.check(info.cutoff)
        types = sent(frame.types, coords.device)
        self._given_types = types.clone() if is_tensor(frame.types) else frame.types.copy()
        self.real = (types >= 0).nonzero()[:, 0]
        self.has_padding = len(self.real) < len(types)
        self.types = self.of_real(types).long().clone()
        self.search = TensorSearch(self.of_real(coords), frame.box, frame.pbc, info.cutoff, SKIN, self.real)

    def of_real(self, rows: Tensor) -> Tensor:
        return rows[self.real] if self.has_padding else rows

    def serves(self, frame: Frame, coords: Tensor) -> bool:
        types, known = frame.types, self._given_types
        if len(types) != len(known) or is_tensor(types) != is_tensor(known):
            return False
        if not is_tensor(types) and not np.array_equal(types, known):
            return False
        changed = sent(types, coords.device) != sent(known, coords.device) if is_tensor(types) else None
        return self.search.serves(self.of_real(coords), frame.box, frame.pbc, unless=changed)

    @cached_property
    def neighbors(self) -> list[Tensor]:
        """As device_steps.py describes them."""
        centers = torch.arange(len(self.types), device=self.types.device)
        return [self.types, self.search.owner, centers, self.search.first, self.search.entries]


@dataclass(frozen=True)
class ResidentFrame:
    atoms: ListedAtoms
    positions: Tensor  # [P, 3], with the periodic images
    parameters: Tensor  # [N, any]

    @cached_property
    def edges_and_shortest(self) -> tuple[list[Tensor], float]:
        """It refuses coincident and crowded atoms."""
        center, neighbor, vec, closest = self.atoms.search.near(self.positions)
        shortest = float(closest.min()) if len(vec) else np.inf
        if shortest < limits().coincident_below:
            edge, names = torch.linalg.vector_norm(vec, dim=1).argmin(), self.atoms.real
            raise coincident(int(names[center[edge]]), int(names[neighbor[edge]]))
        return [self.atoms.types, center, neighbor, vec, self.parameters], shortest


class ListKeeper:
    def __init__(self, info: ModelInfo, device: torch.device) -> None:
        self._info, self._device = info, device
        self._atoms: ListedAtoms | None = None

    def send(self, frame: Frame) -> ResidentFrame:
        coords = sent(frame.coords, self._device)
        if self._atoms is None or not self._atoms.serves(frame, coords):
            self._atoms = None  # first, to free its memory
            self._atoms = ListedAtoms(frame, coords, self._info)
        atoms = self._atoms

        columns = [coords.new_empty(len(atoms.types), 0)]
        for values in (sent(each, self._device) for each in frame.inputs.values()):
            columns.append(atoms.of_real(values) if values.ndim == 2 else values.expand(len(atoms.types), -1))
        return ResidentFrame(atoms, atoms.search.placed(atoms.of_real(coords), frame.box), torch.cat(columns, dim=1))
