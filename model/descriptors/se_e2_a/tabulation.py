"""Faster training steps for se_e2_a: its embedding nets run on a few knots, and edges are interpolated.

With g(x) = sum_k phi_k(x) g_k, the moments are sum_k (sum_e X_e phi_k(x_e)) g_k. The inner sum holds no
weights, and no array has a row of channels for each edge.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ....runtime.declarations import NeighborList
from ....runtime.forces import sum_into
from ...graph.graph import Graph
from ...graph.layout import take
from ...graph.prepare import Grouping
from ...nn.activations import Activation
from ..parts.stencil import STENCIL, TOLERANCE, interpolates_well, lagrange_matrix, powers_of, reaches
from .descriptor import SeE2A

PIECES = 123
KNOTS = PIECES + STENCIL - 1
MAX_TYPES = 12  # the work per atom grows with the number of types, and that of the nets does not


class TabulatedSeE2A(SeE2A):
    """Knots are uniform in log(1 + x - z), from the cutoff, where x = z, to the distance `reach`."""

    def __init__(self, exact: SeE2A, reach: float) -> None:
        self.__dict__.update(exact.__dict__)  # the same parameters, not copies
        self.reach = reach
        environment = exact.environment
        nearest = environment.raw(environment.mean.new_tensor([[reach, 0, 0]]).double())[0, 0]
        self.spacing = math.log1p(max(float(nearest / environment.std[:, 0].min()), 1e-3)) / PIECES
        self.lagrange = lagrange_matrix().to(environment.mean)
        self.stencil = torch.arange(STENCIL, device=environment.mean.device)

    def lists(self) -> list[NeighborList]:
        return [replace(edges, form="edges") for edges in super().lists()]

    def groupings(self) -> list[Grouping]:
        """Centres by type, unless the fitting nets group them so already."""
        return [] if self.net_per_type else [Grouping("centers", torch.arange(self.n_types))]

    def at(self, positions: Tensor) -> Tensor:
        """[T, T, len(positions), M]: g at positions counted in pieces, by the types of centre and neighbour."""
        x = self.environment.empty_slot() + torch.expm1(positions.to(self.lagrange) * self.spacing)
        return self.of_pairs(x)[:, : self.n_types]

    def knots(self) -> Tensor:
        return self.at(torch.arange(KNOTS) - (STENCIL // 2 - 1))

    def edge_moments(self, X: Tensor, x: Tensor, graph: Graph) -> Tensor:
        t, u = graph.types[graph.center], graph.types[graph.neighbor]
        # Edges lie along the last axis here, where they fill vector registers.
        position = torch.log1p(x - self.environment.empty_slot()[t]).T / self.spacing
        piece = position.detach().floor().clamp(0, PIECES - 1)
        weights = self.lagrange.T @ powers_of((position - piece - 0.5)[0])  # [STENCIL, E]

        n_centers, columns = graph.center_types.shape[0], self.n_types * KNOTS
        first = graph.center * 4 * columns + u * KNOTS + piece.long()
        index = first + (self.stencil[:4, None] * columns + self.stencil)[:, :, None]
        C = sum_into((X.T.contiguous()[:, None] * weights).flatten(), index.flatten(), n_centers * 4 * columns)
        C, table = C.view(n_centers, 4, columns), self.knots().flatten(1, 2)
        if (groups := graph.groups("fitting" if self.net_per_type else "centers")) is None:
            return C @ table[0]
        A = groups.layout.spread(C).flatten(1, 2) @ take(table, groups.net)
        return groups.layout.collect(A.view(*groups.layout.item.shape, 4, self.n_axes))

    @torch.no_grad()
    def is_accurate(self) -> bool:
        return interpolates_well(self.knots(), self.at(torch.arange(PIECES) + 0.5), self.lagrange)

    def reaches(self, vec: Tensor) -> bool:
        return reaches(self.reach, vec)


def can_be_tabulated(exact: SeE2A) -> bool:
    is_smooth = Activation(exact.config.activation_function).is_smooth
    return is_smooth and exact.dtype in TOLERANCE and exact.n_types <= MAX_TYPES
