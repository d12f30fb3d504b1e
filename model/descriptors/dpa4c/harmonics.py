"""DPA-4C's real spherical harmonics, and the couplings of three degrees."""

from functools import cache
from math import sqrt

import numpy as np
import torch
from torch import Tensor

# The degrees that the cubic invariants couple, each with its sign.
TRIPLES = {
    (1, 1, 2): -1,
    (1, 2, 3): 1,
    (1, 3, 4): 1,
    (2, 2, 2): -1,
    (2, 2, 4): 1,
    (2, 3, 3): -1,
    (2, 4, 4): -1,
    (3, 3, 4): 1,
    (4, 4, 4): 1,
}


def harmonics(d: Tensor, degree: int) -> list[Tensor]:
    """Y_l [E, 2 l + 1] for l from 1 to `degree`, of the directions d [E, 3]. Each has unit length."""
    x, y, z = d.unbind(1)
    zz = z * z
    s = x * x + y * y + zz
    c2, s2 = x * x - y * y, 2 * x * y  # c_m + i s_m = (x + i y)^m
    Y = [[sqrt(3) / 2 * s2, sqrt(3) * y * z, (3 * zz - s) / 2, sqrt(3) * x * z, sqrt(3) / 2 * c2]]
    if degree >= 3:
        c3, s3 = x * c2 - y * s2, x * s2 + y * c2
        order_1 = sqrt(6) / 4 * (5 * zz - s)
        order_2 = sqrt(15) / 2 * z
        order_3 = sqrt(10) / 4
        middle = z * (5 * zz - 3 * s) / 2
        Y.append([order_3 * s3, order_2 * s2, order_1 * y, middle, order_1 * x, order_2 * c2, order_3 * c3])
    if degree >= 4:
        c4, s4 = x * c3 - y * s3, x * s3 + y * c3
        factors: list[Tensor | float] = [
            sqrt(10) / 4 * z * (7 * zz - 3 * s),
            sqrt(5) / 4 * (7 * zz - s),
            sqrt(70) / 4 * z,
            sqrt(35) / 8,
        ]
        sines = [factor * sine for factor, sine in zip(factors, (y, s2, s3, s4), strict=True)]
        cosines = [factor * cosine for factor, cosine in zip(factors, (x, c2, c3, c4), strict=True)]
        middle = (35 * zz * zz - 30 * zz * s + 3 * s * s) / 8
        Y.append([*reversed(sines), middle, *cosines])
    return [d, *(torch.stack(components, dim=1) for components in Y)]


@cache
def coupling(triple: tuple[int, int, int]) -> np.ndarray:
    """G [2 l1 + 1, 2 l2 + 1, 2 l3 + 1]: the integrals of three harmonics over the sphere, scaled to unit length."""
    heights, weights = np.polynomial.legendre.leggauss(7)  # with 13 azimuths, exact up to degree 12
    z, azimuth = np.meshgrid(heights, np.arange(13) * 2 * np.pi / 13, indexing="ij")
    ring = np.sqrt(1 - z**2)
    points = np.stack([ring * np.cos(azimuth), ring * np.sin(azimuth), z], axis=-1).reshape(-1, 3)
    Y = harmonics(torch.from_numpy(points), 4)
    G = np.einsum("g,gi,gj,gk->ijk", weights.repeat(13), *(Y[ell - 1].numpy() for ell in triple))
    G[abs(G) < 1e-12] = 0
    return TRIPLES[triple] * G / np.linalg.norm(G)


def quadrupole_matrices() -> np.ndarray:
    """[5, 3, 3]: the symmetric, traceless matrix of unit length for each component of degree 2."""
    G = -coupling((1, 1, 2)).transpose(2, 0, 1)
    return G * sqrt(5)
