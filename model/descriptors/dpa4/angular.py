"""Real spherical harmonics, rows of Wigner matrices, and quadrature grids.

Row l^2 + l + m of a feature has degree l and order m. Y[1] is (y, z, -x), and each degree has unit length.
"""

import math
from functools import cache

import numpy as np
import torch
from numpy.polynomial import Legendre
from torch import Tensor, nn

LEBEDEV_DEGREES = range(3, 32, 2)
_LEVI_CIVITA = [[(i - j) * (j - k) * (k - i) // 2 for j in range(3) for k in range(3)] for i in range(3)]


def degrees_of_rows(degree: int) -> Tensor:
    return torch.tensor([ell for ell in range(degree + 1) for _ in range(2 * ell + 1)])


def harmonics(ell: int, points: Tensor) -> Tensor:
    """Unit vectors [..., 3] -> [..., 2 l + 1]. For tables only: it has no gradient."""
    x, y, z = np.moveaxis(points.numpy(), -1, 0)
    columns = []
    for m in range(-ell, ell + 1):
        scale = math.sqrt((2 if m else 1) * math.factorial(ell - abs(m)) / math.factorial(ell + abs(m)))
        phase = (-x + 1j * y) ** abs(m)
        columns.append(scale * Legendre.basis(ell).deriv(abs(m))(z) * (phase.imag if m < 0 else phase.real))
    return torch.from_numpy(np.stack(columns, axis=-1))


def sphere_rule(degree: int) -> tuple[Tensor, Tensor]:
    """Points [G, 3], and weights that sum to 1, exact for polynomials of this degree."""
    from scipy.integrate import lebedev_rule

    points, weights = lebedev_rule(next(known for known in LEBEDEV_DEGREES if known >= degree))
    return torch.from_numpy(points.T.copy()), torch.from_numpy(weights / weights.sum())


def edge_frames(u: Tensor) -> Tensor:
    """[3, 3, E]: proper rotations that take the unit vectors u [3, E] to z. Nothing depends on their roll about u."""

    def cross(v: Tensor, w: Tensor) -> Tensor:
        return v.new_tensor(_LEVI_CIVITA) @ (v[:, None] * w).flatten(0, 1)

    far_from_x = u[:1].detach().abs() < 0.6
    b = cross(u, torch.where(far_from_x, u.new_tensor([[1], [0], [0]]), u.new_tensor([[0], [1], [0]])))
    b = b * b.square().sum(0).rsqrt()
    return torch.stack([cross(b, u), b, u])


@cache
def _coupling(ell: int) -> Tensor:
    """[2 l - 1, 3, 2 l + 1]: the part of degree l of the product of Y[l - 1] and a coordinate."""
    p, w = sphere_rule(2 * ell)
    return (2 * ell + 1) * torch.einsum("g,gm,ga,gn->man", w, harmonics(ell - 1, p), p, harmonics(ell, p))


class _NextDegree(nn.Module):
    """The rows |m| <= order of D^l, which are linear in the products of those of D^(l-1) with the rotation."""

    matrix: Tensor
    placement: Tensor  # puts them among the rows of all degrees

    def __init__(self, ell: int, degree: int, order: int, dtype: torch.dtype) -> None:
        super().__init__()
        coupling, kept = _coupling(ell), min(ell, order)
        self.is_whole = ell <= order
        if self.is_whole:
            left = coupling.flatten(0, 1).pinverse().unflatten(1, (-1, 3))
        else:  # multiplying by z keeps the order, so the last row of the rotation is enough
            left = torch.diag(1 / coupling[:, 2, 1:-1].diagonal()[ell - 1 - order : ell + order])[..., None]
        matrix = torch.einsum("rma,nbs->rsmnab", left, coupling).flatten(2).flatten(0, 1)
        places = torch.eye((2 * order + 1) * (degree + 1) ** 2).unflatten(1, (2 * order + 1, -1))
        placement = places[:, order - kept : order + kept + 1, ell**2 : (ell + 1) ** 2].flatten(1)
        self.register_buffer("matrix", matrix.to(dtype), persistent=False)
        self.register_buffer("placement", placement.to(dtype).contiguous(), persistent=False)

    def forward(self, D: Tensor, R: Tensor) -> Tensor:
        return self.matrix @ (D[:, None] * (R.flatten(0, 1) if self.is_whole else R[2])).flatten(0, 1)


class Wigner(nn.Module):
    """Rotations [3, 3, E] -> [2 order + 1, (degree + 1)^2, E]: the rows m = -order .. order of D^l for each l,
    side by side, with zeros where |m| > l. The middle row is Y(u), u being the vector that is taken to z.
    """

    scalar: Tensor

    def __init__(self, degree: int, order: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.steps = nn.ModuleList(_NextDegree(ell, degree, order, dtype) for ell in range(1, degree + 1))
        scalar = torch.zeros(2 * order + 1, (degree + 1) ** 2, 1, dtype=dtype)
        scalar[order, 0] = 1
        self.register_buffer("scalar", scalar, persistent=False)

    def forward(self, R: Tensor) -> Tensor:
        block = R.new_ones(1, R.shape[2])
        D = self.scalar * block
        for step in self.steps:
            block = step(block, R)
            D = D + (step.get_buffer("placement") @ block).view_as(D)
        return D


@cache
def grid_tables(degree: int, frames: int | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For the SO(3) grid with frames |k| <= `frames`, or with None for the sphere:
    the matrices T [G, R] to the grid and P [R, G] back, and for each of the R coefficients its row (l, m) and its
    place in the order k = 0, -1, 1, ... Only coefficients with |k| <= l exist, and the first is the scalar.
    """
    K, rolls = frames or 0, 3 * (frames or 0) + 1
    points, weights = sphere_rule(3 * degree)
    turns = [(math.cos(2 * math.pi * s / rolls), math.sin(2 * math.pi * s / rolls)) for s in range(rolls)]
    about_z = torch.tensor([[[c, -s, 0], [s, c, 0], [0, 0, 1]] for c, s in turns], dtype=torch.float64)
    R = torch.einsum("sab,bcg->acgs", about_z, edge_frames(points.T)).flatten(2)
    D = Wigner(degree, K, torch.float64)(R)
    ell = degrees_of_rows(degree)
    orders = torch.tensor(sorted(range(-K, K + 1), key=abs))
    row, place = (orders.abs() <= ell[:, None]).nonzero().T.contiguous()
    T = D[K + orders[place], row].T
    P = (2 * ell[row, None] + 1) * (weights.repeat_interleave(rolls) / rolls) * T.T
    scale = math.sqrt(degree + 1) if frames is None else 1.0
    return T / scale, P * scale, row, place
