"""The torch backends on a GPU: the neighbour list is built there, and tensors never leave it."""

import math
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor

from .. import library
from ..frames import Frame, is_tensor, naming_frame
from ..neighbors.crowding import coincident
from ..neighbors.tensor_search import TensorSearch
from ..result import Result, result_of
from .device_steps import add_rows, atom_rows, block, block_bounds
from .torch_backend import TorchBackend
from .torch_settings import own_settings

SKIN = 1.0  # Angstrom


class ResidentBackend(TorchBackend):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._list = TensorSearch(self._info.cutoff, SKIN)

    @classmethod
    def compute(cls, backends: list[Self], frames: list[Frame], atomic: bool) -> list[list[Result]]:
        if len(frames) > 1 and not any(map(_has_tensors, frames)):
            return super().compute(backends, frames, atomic)  # small frames are better joined before they are sent
        results: list[list[Result]] = [[] for _ in backends]
        with own_settings(backends[0].device, backends[0]._threads):
            for k, frame in enumerate(frames):
                with naming_frame(k, frames):
                    real, edges = backends[0]._edges(frame)
                    for own, backend in zip(results, backends, strict=True):
                        backend._warn_of_unseen(edges[0])
                        own.append(backend._result(backend._rows(edges, atomic), frame, real, atomic))
        return results

    def _run_for_engine(self, edges: list[Tensor]) -> tuple[dict[str, Tensor], str]:
        """Only rows of atoms go back to the host. The engine sums each frame's virial from those of its atoms."""
        returned, warning = self._run_within_memory(edges)
        types, *_ = edges
        return atom_rows(returned, len(types), atomic=True, center_share=self._info.center_share), warning

    def _edges(self, frame: Frame) -> tuple[Tensor, list[Tensor]]:
        """The atoms that are not padding, and their edges."""
        coords, types = self._sent(frame.coords), self._sent(frame.types)
        real = (types >= 0).nonzero()[:, 0]
        center, neighbor, vec, closest = self._list(coords[real], frame.box, frame.pbc, real)

        shortest = float(closest.min()) if len(vec) else math.inf
        if shortest < library.limits().coincident_below:
            edge = torch.linalg.vector_norm(vec, dim=1).argmin()
            raise coincident(int(real[center[edge]]), int(real[neighbor[edge]]))
        if shortest < max(library.limits().closest_plausible, self._info.least_distance):
            self._warn(library.ask("units", shortest=shortest, least=self._info.least_distance))

        columns = [vec.new_zeros(len(real), 0)]
        for values in map(self._sent, frame.inputs.values()):
            columns.append(values[real] if values.ndim == 2 else values.expand(len(real), -1))
        return real, [types[real].long(), center, neighbor, vec, torch.cat(columns, dim=1)]

    def _sent(self, values: Any) -> Tensor:
        writable = values if is_tensor(values) else values.copy()
        return torch.as_tensor(writable, device=self.device)

    def _rows(self, edges: list[Tensor], atomic: bool) -> dict[str, Tensor]:
        bounds = block_bounds(edges, self._block_edges)
        if len(bounds) == 2:
            return self._rows_at_once(edges, atomic)
        totals: dict[str, Tensor] = {}
        for first, end in pairwise(bounds):
            atoms, part = block(edges, first, end)
            add_rows(totals, self._rows_at_once(part, atomic), atoms, bounds[-1])
        return totals

    def _rows_at_once(self, edges: list[Tensor], atomic: bool) -> dict[str, Tensor]:
        returned, warning = self._run_within_memory(edges)
        self._warn(warning)
        types, *_ = edges
        return atom_rows(returned, len(types), atomic, self._info.center_share)

    def _result(self, rows: dict[str, Tensor], frame: Frame, real: Tensor, atomic: bool) -> Result:
        if not torch.stack([values.isfinite().all() for values in rows.values()]).all():
            raise ValueError(library.ask("not finite"))
        n_atoms = len(frame.types)
        outputs = {}
        for output in self.wanted_outputs(atomic):
            values = rows[output.sum_of].sum(0) if output.sum_of else rows[output.name]
            if output.per_atom and len(real) < n_atoms:
                values = values.new_zeros(n_atoms, *values.shape[1:]).index_copy_(0, real, values)
            values = values.reshape(output.shape(n_atoms))
            outputs[output.name] = values if is_tensor(frame.coords) else values.cpu().numpy()[()]
        return result_of(outputs)

    def _warn_of_unseen(self, types: Tensor) -> None:
        if self._info.unseen_types:
            present = types.unique().int().cpu().numpy()
            engine = library.engine()
            library.check(engine.dpaot_private_warn_of_unseen(self._handle, library.address(present), len(present)))

    def _warn(self, lines: str) -> None:
        if lines:
            library.check(library.engine().dpaot_private_warn(self._handle, lines.encode()))


def _has_tensors(frame: Frame) -> bool:
    return any(map(is_tensor, [frame.coords, frame.types, *frame.inputs.values()]))
