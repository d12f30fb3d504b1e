"""The torch backends on a GPU: the neighbour list is built there, and tensors never leave it."""

from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor

from .. import library
from ..frames import Frame, is_tensor, naming_frame
from ..host.transfers import fetched
from ..result import Result, result_of
from .device_steps import add_rows, atom_rows, block, block_bounds
from .resident_frames import ListedAtoms, ListKeeper, ResidentFrame
from .torch_backend import TorchBackend
from .torch_settings import own_settings

Rows = dict[str, Tensor]


class ResidentBackend(TorchBackend):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._keeper = ListKeeper(self._info, self.device)
        self._known_atoms: ListedAtoms | None = None

    @classmethod
    def compute(cls, backends: list[Self], frames: list[Frame], atomic: bool) -> list[list[Result]]:
        if any(each._info.partners or any(output.is_mean for output in each._info.outputs) for each in backends):
            return super().compute(backends, [frame.on_host() for frame in frames], atomic)  # the engine makes those
        if len(frames) > 1 and not any(frame.has_tensors for frame in frames):
            return super().compute(backends, frames, atomic)  # small frames are better joined before they are sent
        results: list[list[Result]] = [[] for _ in backends]
        with own_settings(backends[0].device, backends[0]._threads):
            for k, frame in enumerate(frames):
                with naming_frame(k, frames):
                    resident = backends[0]._keeper.send(frame)
                    for own, backend in zip(results, backends, strict=True):
                        own.append(backend._result(frame, resident, atomic))
        return results

    def _run_for_engine(self, edges: list[Tensor]) -> tuple[Rows, str]:
        """Only rows of atoms go back to the host. The engine sums each frame's virial from those of its atoms."""
        returned, warning = self._run_within_memory(edges)
        types, *_ = edges
        return atom_rows(returned, len(types), atomic=True, center_share=self._info.center_share), warning

    def _result(self, frame: Frame, resident: ResidentFrame, atomic: bool) -> Result:
        atoms, n_atoms, to_host = resident.atoms, len(frame.types), not is_tensor(frame.coords)
        if atoms is not self._known_atoms:
            self._meet(atoms)
            self._known_atoms = atoms
        rows = self._finite_rows(resident, atomic, to_host)

        outputs = {}
        for output in self.wanted_outputs(atomic):
            values = rows[output.sum_of].sum(0) if output.sum_of and output.name not in rows else rows[output.name]
            if output.per_atom and atoms.has_padding:
                values = values.new_zeros(n_atoms, *values.shape[1:]).index_copy_(
                    0, atoms.real.to(values.device), values
                )
            values = values.reshape(output.shape(n_atoms))
            # A copy, or results that are kept would hold on to pinned memory.
            outputs[output.name] = values.cpu().numpy().copy()[()] if to_host else values
        return result_of(outputs)

    def _meet(self, atoms: ListedAtoms) -> None:
        """Once for each list."""
        if self._info.unseen_types:
            present = atoms.types.unique().int().cpu().numpy()
            engine = library.engine()
            library.check(engine.dpaot_private_warn_of_unseen(self._handle, library.address(present), len(present)))

    def _finite_rows(self, resident: ResidentFrame, atomic: bool, to_host: bool) -> Rows:
        edges, shortest = resident.edges_and_shortest
        self._check_shortest(shortest)
        rows = self._rows(edges, atomic)
        if not torch.stack([values.isfinite().all() for values in rows.values()]).all():
            raise ValueError(library.ask("not finite"))
        return fetched(rows) if to_host else rows

    def _rows(self, edges: list[Tensor], atomic: bool) -> Rows:
        bounds = block_bounds(edges, self._block_edges)
        if len(bounds) == 2:
            return self._rows_at_once(edges, atomic)
        totals: Rows = {}
        for first, end in pairwise(bounds):
            atoms, part = block(edges, first, end)
            add_rows(totals, self._rows_at_once(part, atomic), atoms, bounds[-1])
        return totals

    def _rows_at_once(self, edges: list[Tensor], atomic: bool) -> Rows:
        returned, warning = self._run_within_memory(edges)
        self._warn(warning)
        types, *_ = edges
        return atom_rows(returned, len(types), atomic, self._info.center_share)

    def _check_shortest(self, shortest: float) -> None:
        if shortest < max(library.limits().closest_plausible, self._info.least_distance):
            self._warn(library.ask("units", shortest=shortest, least=self._info.least_distance))

    def _warn(self, lines: str) -> None:
        if lines:
            library.check(library.engine().dpaot_private_warn(self._handle, lines.encode()))
