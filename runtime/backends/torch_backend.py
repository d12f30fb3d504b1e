"""The backends that run in torch: `prepare`, then a program from edges to energies and dU/dvec."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from .. import forces
from ..frames import Floats, Frame
from ..info import ModelInfo
from ..neighbors.edges import CLOSEST_PLAUSIBLE, Pairs, VesinSearch, join_frames, pairs_and_shortest
from ..result import Result
from . import blocks, memory
from .torch_settings import own_settings

SKIN = 1.0  # Angstrom
EDGES_PER_CALL = 30_000  # small frames are joined up to this size

Inputs = dict[str, Tensor]
Prepare = Callable[..., tuple[Inputs, str]]  # edges -> the program's inputs, and a line for each warning
Program = Callable[[Inputs], Sequence[Tensor]]  # -> ModelInfo.outputs; on a GPU, then forces and virials


class EagerModel(Protocol):
    """What the runtime asks of `dpaot.model.Model`, which it may not import."""

    @property
    def info(self) -> ModelInfo: ...

    @property
    def prepare(self) -> Prepare: ...

    def program(self, inputs: Inputs) -> Sequence[Tensor]: ...

    def to(self, device: torch.device) -> Any: ...


class TorchBackend:
    def __init__(
        self,
        info: ModelInfo,
        prepare: Prepare,
        program: Program,
        device: torch.device,
        threads: int,
        hasty: Prepare | None,
    ) -> None:
        """`fused` on a GPU has a `hasty` prepare, and its program's last output says if the whole one was needed."""
        self.prepare, self.program, self.device, self._hasty = prepare, program, device, hasty
        self._info, self._threads = info, threads
        self._search = VesinSearch(SKIN, threads)
        self._warned: set[str] = set()
        self._block_edges = None if info.halo_width or hasty else blocks.edges_at_once(device, threads)
        self._known_to_fit = memory.FEW_EDGES

    @classmethod
    def compute(cls, backends: list[Self], frames: list[Frame], atomic: bool) -> list[list[Result]]:
        first, done = backends[0], 0
        results: list[list[Result]] = [[] for _ in backends]
        waiting: list[Pairs] = []
        with own_settings(first.device, first._threads):
            for k, frame in enumerate(frames):
                with naming_frame(k, frames):
                    found, shortest = pairs_and_shortest(frame, first._info.cutoff, first._search)
                waiting.append(found)
                first._check_units(shortest)
                if k == len(frames) - 1 or sum(len(pairs[0]) for pairs in waiting) >= EDGES_PER_CALL:
                    batch = join_frames(frames[done : k + 1], waiting, first.device)
                    for own, backend in zip(results, backends, strict=True):
                        rows = backend._rows(batch.inputs, atomic)
                        parts = [np.split(each.cpu().numpy(), np.cumsum(batch.sizes)[:-1]) for each in rows]
                        for frame, *columns in zip(frames[done : k + 1], *parts, strict=True):
                            own.append(result_of([_with_virtual(frame, each) for each in columns], atomic))
                    waiting, done = [], k + 1
        return results

    def _warn_once(self, lines: str, stacklevel: int) -> None:
        """Gives the lines of a kind that is new. Two that differ only in their figures are of one kind."""
        by_kind = {re.sub(r"[\d.]", "", line): line for line in lines.splitlines()}
        if new := [line for kind, line in by_kind.items() if kind not in self._warned]:
            self._warned.update(by_kind)
            warnings.warn("\n".join(new), RuntimeWarning, stacklevel=stacklevel)

    def _check_units(self, shortest: float) -> None:
        if shortest < CLOSEST_PLAUSIBLE:
            self._warn_once(
                f"some atoms are implausibly close ({round(shortest, 3):g} A); check that they are in Angstrom", 7
            )

    def _rows(self, edges: Sequence[Tensor], atomic: bool) -> list[Tensor]:
        """For each atom, its tensor; or its energy, its force and a term of the virial, with `atomic` its own."""
        evaluate, n_edges = partial(self._at_once, atomic=atomic), len(edges[1])
        if self._block_edges:
            return blocks.in_blocks(evaluate, edges, self._block_edges)
        rows = memory.within_memory(evaluate, edges, self.device.type == "cpu" and n_edges > self._known_to_fit)
        self._known_to_fit = max(self._known_to_fit, n_edges * 21 // 20)
        return rows

    def _at_once(self, edges: Sequence[Tensor], atomic: bool) -> list[Tensor]:
        inputs, warning = (self._hasty or self.prepare)(*edges)
        outputs = self.program(inputs)
        if self._hasty and outputs[-1]:
            del outputs
            inputs, warning = self.prepare(*edges)
            outputs = self.program(inputs)
        self._warn_once(warning, 9)
        rows = [outputs[0]]
        if self._info.output == "energy":
            gradient, n_atoms = outputs[1], len(edges[0])
            assembled = list(outputs[2:4])  # by a program for a GPU
            rows += assembled or [forces.forces(gradient, inputs["center"], inputs["neighbor"], n_atoms)]
            if atomic or not assembled:
                rows[2:] = [forces.atom_virials(gradient, inputs["vec"], inputs["neighbor"], n_atoms)]
            if atomic and self._info.center_share:
                by_center = forces.atom_virials(gradient, inputs["vec"], inputs["center"], n_atoms)
                rows[2] = rows[2].lerp(by_center, self._info.center_share)
        if not torch.stack([each.isfinite().all() for each in rows]).all():
            raise ValueError("the model's result is not finite; look for atoms that are far too close")
        return rows


def result_of(rows: list[Any], atomic: bool) -> Result:
    """From arrays or from tensors."""
    if len(rows) == 1:
        return Result(tensor=rows[0].sum(0), atom_tensor=rows[0])
    e, f, w = rows
    return Result(e.sum(), f, w.sum(0), atom_energy=e if atomic else None, atom_virial=w if atomic else None)


@contextmanager
def naming_frame(k: int, frames: list[Frame]) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"frame {k}: " * (len(frames) > 1) + str(error)) from None


def _with_virtual(frame: Frame, values: Floats) -> Floats:
    full = np.zeros((len(frame.types), *values.shape[1:]))
    full[frame.types >= 0] = values
    return full
