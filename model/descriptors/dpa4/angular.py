"""Real spherical harmonics, rows of Wigner matrices, and quadrature grids.

Row l^2 + l + m of a feature has degree l and order m. Y[1] is (y, z, -x), and each degree has unit length.
"""

import math
from functools import cache

import numpy as np
import torch
from numpy.polynomial import Legendre
from torch import Tensor, nn
from torch.nn.functional import pad

LEBEDEV_DEGREES = range(3, 32, 2)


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
    """[E, 3, 3]: proper rotations that take the unit vectors u to z. Nothing depends on their roll about u."""
    x, y, z = u.unbind(1)
    zero, far_from_x = torch.zeros_like(x), x.abs() < 0.6
    # b is u x e_x or u x e_y, whichever is far from vanishing.
    bx, by, bz = (torch.where(far_from_x, *pair) for pair in ((zero, -z), (z, zero), (-y, x)))
    scale = (bx * bx + by * by + bz * bz).rsqrt()
    bx, by, bz = bx * scale, by * scale, bz * scale
    return torch.stack([by * z - bz * y, bz * x - bx * z, bx * y - by * x, bx, by, bz, x, y, z], 1).view(-1, 3, 3)


@cache
def _coupling(ell: int) -> Tensor:
    """[2 l - 1, 3, 2 l + 1]: the part of degree l of the product of Y[l - 1] and a coordinate."""
    p, w = sphere_rule(2 * ell)
    return (2 * ell + 1) * torch.einsum("g,gm,ga,gn->man", w, harmonics(ell - 1, p), p, harmonics(ell, p))


class _NextDegree(nn.Module):
    """The rows |m| <= order of D^l, from those of D^(l-1) and the rotation itself."""

    left: Tensor
    right: Tensor

    def __init__(self, ell: int, order: int, dtype: torch.dtype) -> None:
        super().__init__()
        coupling = _coupling(ell)
        self.is_whole = ell <= order
        # Multiplying by z keeps the order, so a row needs only its own predecessor.
        left = coupling.flatten(0, 1).pinverse() if self.is_whole else 1 / coupling[:, 2, 1:-1].diagonal()[:, None]
        left = left if self.is_whole else left[ell - 1 - order : ell + order]
        self.register_buffer("left", left.to(dtype), persistent=False)
        self.register_buffer("right", coupling.flatten(0, 1).to(dtype), persistent=False)
        if self.is_whole:
            both = torch.einsum("rma,nbs->mnabrs", left.view(len(left), -1, 3), coupling)
            self.right = both.flatten(0, 3).flatten(1).to(dtype)

    def forward(self, D: Tensor, R: Tensor) -> Tensor:
        if self.is_whole:
            products = (D.flatten(1)[:, :, None] * R.flatten(1)[:, None]).flatten(1)
            return (products @ self.right).unflatten(1, (len(self.left), -1))
        return self.left * ((D[..., None] * R[:, None, None, 2]).flatten(2) @ self.right)


class Wigner(nn.Module):
    """Rotations [E, 3, 3] -> [E, 2 order + 1, (degree + 1)^2]: the rows m = -order .. order of D^l for each l,
    side by side, with zeros where |m| > l. The middle row is Y(u), u being the vector that is taken to z.
    """

    def __init__(self, degree: int, order: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.order = order
        self.steps = nn.ModuleList(_NextDegree(ell, order, dtype) for ell in range(1, degree + 1))

    def forward(self, R: Tensor) -> Tensor:
        blocks = [torch.ones_like(R[:, :1, :1])]
        for step in self.steps:
            blocks.append(step(blocks[-1], R))
        margins = [self.order - D.shape[1] // 2 for D in blocks]
        return torch.cat([pad(D, (0, 0, n, n)) if n else D for D, n in zip(blocks, margins, strict=True)], dim=2)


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
    D = Wigner(degree, K, torch.float64)((about_z @ edge_frames(points)[:, None]).flatten(0, 1))
    ell = degrees_of_rows(degree)
    orders = torch.tensor(sorted(range(-K, K + 1), key=abs))
    row, place = (orders.abs() <= ell[:, None]).nonzero().T.contiguous()
    T = D[:, K + orders[place], row]
    P = (2 * ell[row, None] + 1) * (weights.repeat_interleave(rolls) / rolls) * T.T
    scale = math.sqrt(degree + 1) if frames is None else 1.0
    return T / scale, P * scale, row, place
