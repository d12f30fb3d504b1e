"""The torch backends on a GPU: the neighbour list is built there, and tensors never leave it."""

import math
from typing import Any, Self

import torch
from torch import Tensor

from ..frames import Frame, is_tensor
from ..neighbors.crowding import COINCIDENT_BELOW, coincident
from ..neighbors.tensor_search import TensorSearch
from ..result import Result
from .torch_backend import SKIN, TorchBackend, naming_frame, result_of
from .torch_settings import own_settings


class ResidentBackend(TorchBackend):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._list = TensorSearch(self._info.cutoff, SKIN)

    @classmethod
    def compute(cls, backends: list[Self], frames: list[Frame], atomic: bool) -> list[list[Result]]:
        on_host = not any(is_tensor(each) for frame in frames for each in (frame.coords, frame.types, frame.aparam))
        if on_host and len(frames) > 1:  # small frames are better joined before they are sent
            return super().compute(backends, frames, atomic)
        results: list[list[Result]] = [[] for _ in backends]
        with own_settings(backends[0].device, backends[0]._threads):
            for k, frame in enumerate(frames):
                with naming_frame(k, frames):
                    real, edges = backends[0]._edges(frame)
                for own, backend in zip(results, backends, strict=True):
                    rows = backend._rows(edges, atomic)
                    if len(real) < (n := len(frame.types)):
                        rows = [row.new_zeros(n, *row.shape[1:]).index_copy_(0, real, row) for row in rows]
                    own.append(result_of(rows if is_tensor(frame.coords) else [r.cpu().numpy() for r in rows], atomic))
        return results

    def _edges(self, frame: Frame) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The atoms that are not padding, and for them the arguments of `prepare`."""
        coords, types, fparam, aparam = (
            torch.as_tensor(each if is_tensor(each) else each.copy(), device=self.device)  # arrays may be read-only
            for each in (frame.coords, frame.types, frame.fparam, frame.aparam)
        )
        real = (types >= 0).nonzero()[:, 0]
        center, neighbor, vec, closest = self._list(coords[real], frame.box, frame.pbc, real)
        shortest = float(closest.min()) if len(vec) else math.inf
        if shortest < COINCIDENT_BELOW:
            edge = torch.linalg.vector_norm(vec, dim=1).argmin()
            raise coincident(*(int(real[ends[edge]]) for ends in (center, neighbor)))
        self._check_units(shortest)
        parameters = torch.cat([fparam.expand(len(real), -1), aparam[real]], dim=1)
        return real, (types[real].long(), center, neighbor, vec, parameters)
