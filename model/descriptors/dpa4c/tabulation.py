"""Faster training steps for DPA-4C: its radial net runs on a few knots, and edges are interpolated.

Each edge gets the tangent of the curves at its distance. That is exact for energies and forces, which are all that
a loss reads, and keeps the wide arrays out of the first of training's two backward passes.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from ...graph.graph import Graph
from ...graph.layout import take
from ..parts.stencil import STENCIL, interpolates_well, lagrange_matrix, powers_of, reaches
from .descriptor import DPA4C

PIECES = 507
KNOTS = PIECES + STENCIL - 1


class _Interpolation(torch.autograd.Function):
    """Row i is the sum over s of weights[i, s] table[piece[i] + s]."""

    @staticmethod
    def forward(context: Any, table: Tensor, piece: Tensor, weights: Tensor, order: Tensor) -> Tensor:
        """`order` sorts `piece`."""
        context.save_for_backward(piece, weights, order)
        knots = piece[:, None] + torch.arange(STENCIL, device=piece.device)
        return embedding_bag(knots, table.detach(), per_sample_weights=weights, mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        # With the rows sorted, this is a sum of the same kind, and far faster than a scatter.
        piece, weights, order = context.saved_tensors
        starts = torch.searchsorted(take(piece, order), torch.arange(PIECES, device=piece.device))
        rows = gradients[0].contiguous()
        total = rows.new_zeros(KNOTS, rows.shape[1])
        for s, column in enumerate(take(weights, order).T.contiguous()):
            of_pieces = embedding_bag(order, rows, starts, per_sample_weights=column, mode="sum")
            total = total + pad(of_pieces, (0, 0, s, STENCIL - 1 - s))
        return total, None, None, None


class TabulatedDPA4C(DPA4C):
    """Knots are uniform in r, from the distance `reach` to the cutoff."""

    def __init__(self, exact: DPA4C, reach: float) -> None:
        self.__dict__.update(exact.__dict__)  # the same parameters, not copies
        self.reach = min(reach, exact.config.rcut / 2)
        self.spacing = (exact.config.rcut - self.reach) / PIECES
        self.lagrange = lagrange_matrix().to(exact.mean)
        self.lagrange_slope = torch.arange(1, STENCIL).to(exact.mean)[:, None] * self.lagrange[1:] / self.spacing

    def at(self, positions: Tensor) -> Tensor:
        """[len(positions), C + R]: the curves at positions counted in pieces."""
        return self.radial(self.reach + self.spacing * positions.to(self.mean)[:, None])

    def knots(self) -> Tensor:
        return self.at(torch.arange(KNOTS) - (STENCIL // 2 - 1))

    def curves(self, r: Tensor) -> tuple[Tensor, Tensor]:
        """Their values and slopes [n, C + R] at the distances r [n], for which there is no gradient."""
        position = (r - self.reach) / self.spacing
        piece = position.floor().clamp(0, PIECES - 1)
        terms = powers_of(position - piece - 0.5).T
        table, order = self.knots(), piece.to(torch.int16).argsort(stable=True)
        values = _Interpolation.apply(table, piece.long(), terms @ self.lagrange, order)
        slopes = _Interpolation.apply(table, piece.long(), terms[:, :-1] @ self.lagrange_slope, order)
        return values, slopes

    def edge_sums(self, weights: list[Tensor], r: Tensor, shift: Tensor | None, graph: Graph) -> list[Tensor]:
        # The wide arrays are made in slots. A spare slot repeats some edge, with a weight of zero.
        slots = graph.layout("slots")
        edge = slots.item.flatten()
        center, neighbor = take(graph.center, edge), take(graph.neighbor, edge)
        film = self.film(graph.types[center], graph.types[neighbor], None if shift is None else take(shift, center))
        values, slopes = self.curves(take(r.detach()[:, 0], edge))
        a = (film.linear_part(values) + film.beta).unflatten(0, slots.item.shape)
        a_slope = film.linear_part(slopes).unflatten(0, slots.item.shape)

        W = slots.spread(torch.cat(weights, dim=1))
        step = slots.spread(r - r.detach())  # zero, but with the gradient of r
        sums = W.mT @ a + (W.detach() * step).mT @ a_slope
        by_degree = sums.split([w.shape[1] for w in weights], dim=1)
        return [each[..., :width] for each, width in zip(by_degree, self.config.widths, strict=True)]

    @torch.no_grad()
    def is_accurate(self) -> bool:
        return interpolates_well(self.knots(), self.at(torch.arange(PIECES) + 0.5), self.lagrange)

    def reaches(self, vec: Tensor) -> bool:
        return reaches(self.reach, vec)
