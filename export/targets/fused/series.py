"""One Chebyshev series for all the far edges of a pair of types, where G varies slowly."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ....model.descriptors.parts.environment import switch
from .form import NORMAL, Form
from .tables import INWARDS, Grid, with_slope

TERMS = range(4, 33)  # the engine takes up to 32
SAMPLES = 96
NEAR_SHARES = (0.02, 0.04, 0.07, 0.1, 0.15, 0.22, 0.33, 0.5)  # of the sphere, left to the tables
# Multiply-adds for an edge: for each channel of a table, and for each term, with its share of the way to the channels.
TABLE_COST, TERM_COST = 26, 20


@dataclass(frozen=True)
class Series:
    radius: float  # it serves the edges from here to the cutoff
    variable: Tensor  # [3]: y = variable . [s, r, 1] runs from -1 to 1
    terms: int
    error: float  # the largest of X dG/dr
    cost: float  # for an average edge, as a share of that with tables alone


class _Zone:
    """G from a radius to the cutoff, on points that crowd at both ends."""

    def __init__(self, form: Form, radius: float) -> None:
        self._form, cutoff = form, form.cutoff
        along = (1 - torch.linspace(0, math.pi, SAMPLES, dtype=torch.float64).cos()) / 2
        self._r = r = radius + (INWARDS * cutoff - radius) * along
        self._length = cutoff - radius
        curves = [self._curves(t) for t in range(form.n_types)]
        self._values, self._slopes = (torch.stack(each) for each in zip(*curves, strict=True))
        self._weights = torch.stack([form.rows(t, r).norm(dim=1) for t in range(form.n_types)])[:, None]

    def _curves(self, t: int) -> tuple[Tensor, Tensor]:
        value, slope = with_slope(lambda r: self._form.embed(t, r))(self._r)
        used = (self._form.rules[t] == NORMAL)[:, None, None]
        return used * value, used * slope

    def _arguments(self, r: Tensor) -> Tensor:
        environment = self._form.environment
        s = switch(r, environment.rcut_smth, environment.rcut) / (r + environment.protection)
        return torch.stack([s, r, torch.ones_like(r)], dim=1)

    def variables(self) -> list[Tensor]:
        """Linear in s, which is all that most embeddings see, or in r."""
        first, last = self._arguments(self._r[[0, -1]])
        unit = torch.eye(3, dtype=torch.float64)
        return [(2 * unit[k] - (first[k] + last[k]) * unit[2]) / (last[k] - first[k]) for k in range(2)]

    def polynomials(self, variable: Tensor) -> tuple[Tensor, Tensor]:
        """T_k(y) and their slopes in r, [samples, terms]."""
        y, d_y = with_slope(lambda r: self._arguments(r) @ variable)(self._r)
        values, slopes = [torch.ones_like(y), y], [torch.zeros_like(y), d_y]
        while len(values) < TERMS[-1]:
            slopes.append(2 * (d_y * values[-1] + y * slopes[-1]) - slopes[-2])
            values.append(2 * y * values[-1] - values[-2])
        return torch.stack(values, dim=1), torch.stack(slopes, dim=1)

    def fit(self, values: Tensor, slopes: Tensor) -> Tensor:
        """[T, T, terms, M]. It has G's own value and slope at both ends, so it joins the tables without a kink."""
        ends = [0, -1]
        conditions = torch.cat([values[ends], slopes[ends]])
        at_ends = torch.cat([self._values[:, :, ends], self._slopes[:, :, ends]], dim=2)
        # In s, the slope at the cutoff is zero whatever the coefficients, which leaves three conditions.
        left, sizes, right = torch.linalg.svd(conditions)
        count = int((sizes > 1e-10 * sizes[0]).sum())
        joining = right[:count].T / sizes[:count] @ left[:, :count].T @ at_ends
        free = right[count:].T
        both = torch.cat([values, self._length * slopes])
        wanted = torch.cat([self._values, self._length * self._slopes], dim=2)
        return joining + free @ torch.linalg.pinv(both @ free) @ (wanted - both @ joining)

    def error(self, values: Tensor, slopes: Tensor) -> float:
        return float(((slopes @ self.fit(values, slopes) - self._slopes).norm(dim=3) * self._weights).max())


class SeriesChoice:
    """The series that are worth trying, for tables of so many `channels`."""

    def __init__(self, form: Form, grid: Grid, channels: int) -> None:
        self._zones: dict[float, _Zone] = {}
        found = []
        for radius in _knots(grid, [grid.radii[0] * share ** (1 / 3) for share in NEAR_SHARES]):
            self._zones[radius] = zone = _Zone(form, radius)
            near = (radius / grid.radii[0]) ** 3
            for variable in zone.variables():
                values, slopes = zone.polynomials(variable)
                for terms in TERMS[::2]:
                    cost = near + (1 - near) * TERM_COST * terms / (TABLE_COST * channels)
                    error = zone.error(values[:, :terms], slopes[:, :terms])
                    found.append(Series(radius, variable, terms, error, cost))

        self.candidates: list[Series] = []  # ever dearer, and ever closer
        for series in sorted(found, key=lambda each: each.cost):
            if series.error < (self.candidates[-1].error if self.candidates else math.inf):
                self.candidates.append(series)

    def coefficients(self, series: Series) -> Tensor:
        """[T, T, terms, M]"""
        zone = self._zones[series.radius]
        return zone.fit(*(each[:, : series.terms] for each in zone.polynomials(series.variable)))


def _knots(grid: Grid, radii: list[float]) -> list[float]:
    """The knots nearest to these radii. The tables are exact there."""
    zones = zip(grid.radii, grid.radii[1:], grid.pieces, strict=False)
    knots = torch.cat([1 / torch.linspace(1 / a, 1 / b, n + 1, dtype=torch.float64)[1:] for a, b, n in zones])
    return sorted({float(knots[(knots - radius).abs().argmin()]) for radius in radii})
