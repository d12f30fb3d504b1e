"""The edges of frames as arrays, from the engine's search."""

from collections.abc import Sequence
from ctypes import POINTER, byref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import library
from ..frames import Floats, Frame

Indices = NDArray[np.int64]


class Pairs(NamedTuple):
    """Sorted by centre, and numbered among the frame's real atoms."""

    center: Indices  # [E]
    neighbor: Indices  # [E]
    vec: Floats  # [E, 3], neighbour minus centre


class EdgeArrays(NamedTuple):
    """The arguments of `prepare`: A atoms, of which the first N are centres, and E edges sorted by centre."""

    types: Tensor  # [A]
    center: Tensor  # [E]
    neighbor: Tensor  # [E]
    vec: Tensor  # [E, 3] float64
    parameters: Tensor  # [N, any] float64: the model's inputs, side by side


def find_pairs(frame: Frame, cutoff: float) -> Pairs:
    """Those within the cutoff or at it. Refuses coincident atoms."""
    engine = library.engine()
    found = POINTER(library.Edges)()
    library.check(engine.dpaot_private_find_edges(byref(frame.for_engine()), cutoff, byref(found)))
    try:
        edges = found.contents
        number_among_real = np.cumsum(frame.types >= 0) - 1
        return Pairs(
            number_among_real[library.view(edges.center, np.int64, edges.n_edges)],
            number_among_real[library.view(edges.neighbor, np.int64, edges.n_edges)],
            library.view(edges.vec, np.float64, edges.n_edges, 3).copy(),
        )
    finally:
        engine.dpaot_private_free_edges(found)


@dataclass(frozen=True)
class Batch:
    """The real atoms of several frames, laid end to end."""

    edges: EdgeArrays
    frame: Tensor  # [N], of each atom


def join_frames(frames: Sequence[Frame], pairs: Sequence[Pairs], device: torch.device | str = "cpu") -> Batch:
    def joined(parts: list[NDArray[np.generic]]) -> Tensor:
        return torch.from_numpy(np.concatenate(parts)).to(device)

    real = [frame.without_virtual() for frame in frames]
    sizes = [len(frame.types) for frame in real]
    starts = np.cumsum([0, *sizes[:-1]])
    edges = EdgeArrays(
        types=joined([frame.types.astype(np.int64) for frame in real]),
        center=joined([own.center + start for own, start in zip(pairs, starts, strict=True)]),
        neighbor=joined([own.neighbor + start for own, start in zip(pairs, starts, strict=True)]),
        vec=joined([own.vec for own in pairs]),
        parameters=joined([frame.parameters() for frame in real]),
    )
    return Batch(edges, joined([np.full(size, k, dtype=np.int64) for k, size in enumerate(sizes)]))


def edges_of(frames: Sequence[Frame], cutoff: float, device: torch.device | str = "cpu") -> EdgeArrays:
    return join_frames(frames, [find_pairs(frame, cutoff) for frame in frames], device).edges
