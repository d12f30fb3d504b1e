"""Lagrange interpolation between uniform knots, with which training spares a net most of its work."""

import torch
from torch import Tensor

STENCIL = 6  # knots around each piece, for a polynomial of degree 5
TOLERANCE = {torch.float64: 1e-6, torch.float32: 1e-5}  # of the net's largest output; checked as the net changes


def lagrange_matrix() -> Tensor:
    """[powers, knots]: the weight of each knot, as a polynomial in the distance from the middle of the piece."""
    offsets = torch.arange(STENCIL, dtype=torch.float64) - (STENCIL - 1) / 2
    return torch.linalg.inv(torch.vander(offsets, increasing=True))


def powers_of(place: Tensor) -> Tensor:
    """[n] -> [STENCIL, n]"""
    powers = [torch.ones_like(place), place]
    while len(powers) < STENCIL:
        powers.append(powers[-1] * place)
    return torch.stack(powers)


def interpolates_well(knots: Tensor, middles: Tensor, lagrange: Tensor) -> bool:
    """From a net's outputs [..., n, width] at the knots, and in the middle of every piece."""
    interpolated = knots.unfold(-2, STENCIL, 1) @ lagrange[0]
    return bool((interpolated - middles).abs().max() <= TOLERANCE[knots.dtype] * middles.abs().max())


def reaches(shortest: float, vec: Tensor) -> bool:
    return not len(vec) or bool(vec.square().sum(1).min() >= shortest**2)
