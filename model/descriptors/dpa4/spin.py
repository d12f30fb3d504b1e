"""DPA-4's native spin: magnetic moments enter the type embedding and the features that an atom starts with."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ...graph.graph import Graph
from ...graph.layout import take
from .layers import Init


class SpinTerms(NamedTuple):
    of_neighbor: Tensor  # [E, 3], its spin
    gamma: Tensor  # [1], the weight of the neighbours' spins among the invariants of the seed
    own_length: Tensor  # [N, C], added to the centre's embedding
    lengths: Tensor  # [E, C], added to the sum of the embeddings of an edge's ends
    own_vector: Tensor  # [N, 3, C], added to the features of degree 1...
    neighbor_rows: Tensor  # [E, 3], ...as is the sum over edges of these...
    neighbor_weights: Tensor  # [E, C] ...times these


class NativeSpin(nn.Module):
    is_magnetic: Tensor  # [T, 1]

    def __init__(self, is_magnetic: Sequence[bool], columns: slice, channels: int, init: Init) -> None:
        """`columns` of `Graph.parameters` hold the spins."""
        super().__init__()
        self.columns = columns
        self.W_m1, self.W_m2 = init.normal(1, channels), init.constant(0, channels, channels)
        self.W_own, self.W_nbr = (init.constant(0, len(is_magnetic), channels) for _ in range(2))
        self.gamma = init.constant(0, 1)
        self.register_buffer("is_magnetic", torch.tensor(is_magnetic, dtype=init.dtype)[:, None], persistent=False)

    def forward(self, graph: Graph) -> SpinTerms:
        t, u = graph.center_types, graph.types[graph.neighbor]
        own = graph.parameters[:, self.columns].to(self.gamma.dtype) * take(self.is_magnetic, t)
        other = take(graph.halo(own), graph.neighbor)
        own_length = silu(own.square().sum(1, keepdim=True) * self.W_m1) @ self.W_m2
        return SpinTerms(
            of_neighbor=other,
            gamma=self.gamma,
            own_length=own_length,
            lengths=take(own_length, graph.center) + take(graph.halo(own_length), graph.neighbor),
            own_vector=_as_degree_one(own)[:, :, None] * take(self.W_own, t)[:, None],
            neighbor_rows=_as_degree_one(other),
            neighbor_weights=take(self.W_nbr, u),
        )


def _as_degree_one(s: Tensor) -> Tensor:
    """[n, 3] -> [n, 3], for m = -1, 0, 1."""
    return math.sqrt(2) * torch.cat([-s[:, 1:], s[:, :1]], dim=1)
