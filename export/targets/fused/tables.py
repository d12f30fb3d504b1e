"""Quintic pieces, uniform in 1/r, that match a curve's value, slope and curvature at every knot."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .form import Form

MAX_PIECES = 16_000  # the engine takes up to 2^14
MAX_ENTRIES = 120_000_000  # of all tables; 1 GB in float64
INWARDS = 1 - 1e-14  # moves the first knot inside the cutoff, where a graph without a switch jumps

# Row k: the coefficient of place^k, from value, slope and curvature at the start and then at the end.
HERMITE = torch.tensor(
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


def with_slope(curve: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    """It gives (value, slope), for a curve that takes each of its points alone."""
    return lambda x: torch.func.jvp(curve, (x,), (torch.ones_like(x),))


def _curve(form: Form, t: int, outer: float, inner: float, pieces: int) -> Callable[[Tensor], Tensor]:
    """G as a function of the position in a zone, counted in pieces."""
    return lambda position: form.embed(t, INWARDS / (1 / outer + position / pieces * (1 / inner - 1 / outer)))


def quintic_pieces(curve: Callable[[Tensor], Tensor], pieces: int) -> Tensor:
    """[n, pieces, 6, M] for curves that give [n, positions, M], with positions counted in pieces."""
    knots = torch.arange(pieces + 1, dtype=torch.float64)
    (value, slope), (_, curvature) = with_slope(with_slope(curve))(knots)
    at_knots = torch.stack([value, slope, curvature], dim=2)
    return HERMITE @ torch.cat([at_knots[:, :-1], at_knots[:, 1:]], dim=2)


def tabulate(form: Form, t: int, grid: Grid) -> Tensor:
    """[T, pieces, 6, M]"""
    zones = zip(grid.radii, grid.radii[1:], grid.pieces, strict=False)
    return torch.cat([quintic_pieces(_curve(form, t, *zone), zone[2]) for zone in zones], dim=1)


def _slope_error(form: Form, outer: float, inner: float, pieces: int) -> float:
    """The largest error of X dG/dr in a zone, a quarter into each piece, where it peaks."""
    position = torch.arange(pieces, dtype=torch.float64) + 0.25
    per_piece = (1 / inner - 1 / outer) / pieces
    r = 1 / (1 / outer + position * per_piece)
    powers = torch.tensor([k * 0.25 ** (k - 1) for k in range(6)], dtype=torch.float64)
    largest = 0.0
    for t in range(form.n_types):
        curve = _curve(form, t, outer, inner, pieces)
        error = powers @ quintic_pieces(curve, pieces) - with_slope(curve)(position)[1]
        weight = form.rows(t, r).norm(dim=1) / (per_piece * r**2)
        largest = max(largest, float((error.norm(dim=2) * weight).max()))
    return largest


class Grids:
    """Ever finer grids, each refined where the error is largest."""

    def __init__(self, form: Form, reach: float) -> None:
        self._form = form
        cutoff, kink = form.cutoff, form.environment.rcut_smth
        self._radii = cutoff, kink if 1.01 * reach < kink < 0.9999 * cutoff else (cutoff * reach) ** 0.5, reach
        self._pieces = [8, 8]
        self._errors = [self._error(zone) for zone in range(2)]
        self._most = min(MAX_PIECES, MAX_ENTRIES // (6 * form.width * form.n_types**2))

    @property
    def current(self) -> Grid:
        return Grid(self._radii, (self._pieces[0], self._pieces[1]))

    def _error(self, zone: int) -> float:
        return _slope_error(self._form, self._radii[zone], self._radii[zone + 1], self._pieces[zone])

    def refine(self, factor: float) -> bool:
        """Aims at an error that is smaller by `factor`. False if the tables may not grow any more."""
        target, grew = max(self._errors) / factor, False
        least_growth = 1.5 if factor >= 4 else 1.2  # near the aim, a small step keeps the tables small
        for zone, error in enumerate(self._errors):
            if not error > target:
                continue
            growth = min(max((error / target) ** (1 / 5), least_growth), 4)  # a slope's error goes with the fifth power
            pieces = min(int(growth * self._pieces[zone]), self._most - self._pieces[1 - zone])
            if pieces > self._pieces[zone]:
                self._pieces[zone], grew = pieces, True
                self._errors[zone] = self._error(zone)
        return grew
