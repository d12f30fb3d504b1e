"""`fused` on a GPU. Its package takes the neighbour list itself, so a step waits for the card only at its end."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import library
from ..host.transfers import fetched
from ..info import ModelInfo
from .device_steps import list_of_edges, package_inputs
from .memory import speaks_of_memory
from .resident_backend import ResidentBackend, Rows
from .resident_frames import ListedAtoms, ResidentFrame
from .torch_settings import without_optimizer

Package = Callable[[list[Tensor]], Sequence[Tensor]]


class ListBackend(ResidentBackend):
    def __init__(self, info: ModelInfo, companion: Any, package: Package, device: torch.device, threads: int) -> None:
        """`companion` is the scripted module of export/targets/fused/gpu/companion.py."""
        super().__init__(info, None, None, device, threads, None)
        self._package = package
        self._of_list, self._named, self._complete = (
            without_optimizer(getattr(companion, name)) for name in ("of_list", "rows", "complete")
        )
        self._listed: list[Tensor] = []

    def _runs_in_blocks(self) -> bool:
        return False

    def run(self, edges: list[Tensor]) -> tuple[Rows, str]:
        """For frames that the engine has joined and checked."""
        (positions, neighbors), parameters = list_of_edges(edges), edges[-1]
        outputs = list(self._package(package_inputs(self._of_list(neighbors), positions, parameters, True)))
        rows, warning = self._named(outputs, True), ""
        if rows["n_flagged"]:
            rows, _, warning = self._complete(outputs, True, neighbors, positions, parameters)
        return rows, warning

    def _meet(self, atoms: ListedAtoms) -> None:
        super()._meet(atoms)
        self._listed = self._of_list(atoms.neighbors)

    def _finite_rows(self, resident: ResidentFrame, atomic: bool, to_host: bool) -> Rows:
        if resident.atoms.search.is_dense:  # the edges tell whether it is beyond the limit
            return super()._finite_rows(resident, atomic, to_host)
        try:
            outputs = list(self._package(package_inputs(self._listed, resident.positions, resident.parameters, atomic)))
        except RuntimeError as error:
            if not speaks_of_memory(str(error)):
                raise
            outputs = []
        if not outputs:  # the edges take less, or tell how many atoms would fit
            return super()._finite_rows(resident, atomic, to_host)

        rows = self._named(outputs, atomic)
        on_host = self._fetched(rows, to_host)
        if on_host["n_flagged"]:
            step = resident.atoms.neighbors, resident.positions, resident.parameters
            rows, shortest, warning = self._complete(outputs, atomic, *step)
            if shortest < library.limits().coincident_below:
                _, shortest = resident.edges_and_shortest  # which names the atoms
            self._check_shortest(shortest)
            self._warn(warning)
            on_host = self._fetched(rows, to_host)
        if not (on_host["energy"] + on_host["virial"].sum()).isfinite():  # every row has a share in these
            raise ValueError(library.ask("not finite"))
        return on_host if to_host else rows

    def _fetched(self, rows: Rows, everything: bool) -> Rows:
        return fetched(rows if everything else {name: rows[name] for name in ("energy", "virial", "n_flagged")})
