"""Quintic pieces, uniform in 1/r, that match a curve's value, slope and curvature at every knot."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from .form import Form

MAX_PIECES = 2048  # in each zone
INWARDS = 1 - 1e-14  # moves the first knot inside the cutoff, where a graph without a switch jumps

# Row k: the coefficient of place^k, from value, slope and curvature at the start and then at the end.
_HERMITE = torch.tensor(
    [
        [1, 0, 0, 0, 0, 0],
        [0, 1, 0, 0, 0, 0],
        [0, 0, 0.5, 0, 0, 0],
        [-10, -6, -1.5, 10, -4, 0.5],
        [15, 8, 1.5, -15, 7, -1],
        [-6, -3, -0.5, 6, -3, 0.5],
    ],
    dtype=torch.float64,
)


@dataclass(frozen=True)
class Grid:
    """Two zones, so that the kink of the switch at rcut_smth lies on a knot."""

    radii: tuple[float, float, float]  # cutoff, break, reach
    pieces: tuple[int, int]


def _derivative(curve: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: torch.func.jvp(curve, (x,), (torch.ones_like(x),))[1]


def _curve(form: Form, t: int, outer: float, inner: float, pieces: int) -> Callable[[Tensor], Tensor]:
    """G as a function of the position in a zone, counted in pieces."""
    return lambda position: form.embed(t, INWARDS / (1 / outer + position / pieces * (1 / inner - 1 / outer)))


def _coefficients(curve: Callable[[Tensor], Tensor], pieces: int) -> Tensor:
    knots = torch.arange(pieces + 1, dtype=torch.float64)
    at_knots = torch.stack([curve(knots), _derivative(curve)(knots), _derivative(_derivative(curve))(knots)], dim=2)
    return _HERMITE @ torch.cat([at_knots[:, :-1], at_knots[:, 1:]], dim=2)


def tabulate(form: Form, t: int, grid: Grid) -> Tensor:
    """[T, pieces, 6, M]"""
    zones = zip(grid.radii, grid.radii[1:], grid.pieces, strict=False)
    return torch.cat([_coefficients(_curve(form, t, *zone), zone[2]) for zone in zones], dim=1)


def _slope_error(form: Form, outer: float, inner: float, pieces: int) -> float:
    """The largest error of X dG/dr in a zone, a quarter into each piece, where it peaks."""
    position = torch.arange(pieces, dtype=torch.float64) + 0.25
    per_piece = (1 / inner - 1 / outer) / pieces
    r = 1 / (1 / outer + position * per_piece)
    powers = torch.tensor([k * 0.25 ** (k - 1) for k in range(6)], dtype=torch.float64)
    largest = 0.0
    for t in range(form.n_types):
        curve = _curve(form, t, outer, inner, pieces)
        error = powers @ _coefficients(curve, pieces) - _derivative(curve)(position)
        weight = form.rows(t, r).norm(dim=1) / (per_piece * r**2)
        largest = max(largest, float((error.norm(dim=2) * weight).max()))
    return largest


def finer_grids(form: Form, reach: float) -> Iterator[Grid]:
    """Ever finer grids, each refined where the error is largest."""
    cutoff, kink = form.model.cutoff, form.environment.rcut_smth
    radii = cutoff, kink if 1.01 * reach < kink < 0.9999 * cutoff else (cutoff * reach) ** 0.5, reach
    pieces = [8, 8]
    errors = [_slope_error(form, radii[z], radii[z + 1], pieces[z]) for z in range(2)]
    while max(pieces) <= MAX_PIECES:
        yield Grid(radii, (pieces[0], pieces[1]))
        target = max(errors) / 4
        for z in range(2):
            if errors[z] >= target:
                pieces[z] = pieces[z] * 3 // 2
                errors[z] = _slope_error(form, radii[z], radii[z + 1], pieces[z])
