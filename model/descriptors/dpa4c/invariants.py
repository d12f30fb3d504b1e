"""Polynomials of an atom's moments that no rotation or reflection changes."""

from itertools import combinations_with_replacement, pairwise, permutations, product
from math import sqrt

import torch
from torch import Tensor, nn

from ...nn.layers import Linear, Maker
from .config import DPA4CConfig
from .harmonics import TRIPLES, coupling, quadrupole_matrices


class Gram(nn.Module):
    """X [N, 2 l + 1, C] -> the upper triangle of X^T X, scaled so that it has the length of the whole."""

    entries: Tensor
    scale: Tensor

    def __init__(self, width: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.pairs = list(combinations_with_replacement(range(width), 2))
        scale = [1 if p == q else sqrt(2) for p, q in self.pairs]
        self.register_buffer("entries", torch.tensor([p * width + q for p, q in self.pairs]), persistent=False)
        self.register_buffer("scale", torch.tensor(scale, dtype=dtype), persistent=False)

    def forward(self, X: Tensor) -> Tensor:
        return (X.mT @ X).flatten(1).index_select(1, self.entries) * self.scale


class Cubic(nn.Module):
    """The sums of G[i, j, k] Z1[i, a] Z2[j, b] Z3[k, c]. One (a, b, c) stands for all that are equal to it."""

    G: Tensor
    entries: Tensor
    scale: Tensor

    def __init__(self, degrees: tuple[int, int, int], probes: list[int], dtype: torch.dtype) -> None:
        super().__init__()
        self.degrees = degrees
        A, B, C = (probes[ell] for ell in degrees)
        labelled = [tuple(zip(degrees, each, strict=True)) for each in product(range(A), range(B), range(C))]
        ordered = [each for each in labelled if all(first <= second for first, second in pairwise(each))]
        scale = [sqrt(len(set(permutations(each)) & set(labelled))) for each in ordered]
        self.triples = [(a, b, c) for (_, a), (_, b), (_, c) in ordered]
        entries = [(a * B + b) * C + c for a, b, c in self.triples]
        self.register_buffer("G", torch.tensor(coupling(degrees), dtype=dtype), persistent=False)
        self.register_buffer("entries", torch.tensor(entries), persistent=False)
        self.register_buffer("scale", torch.tensor(scale, dtype=dtype), persistent=False)

    def forward(self, Z: dict[int, Tensor]) -> Tensor:
        Z1, Z2, Z3 = (Z[ell] for ell in self.degrees)
        I, J, _ = self.G.shape  # noqa: E741
        with_third = Z3.mT @ self.G.flatten(0, 1).T  # [N, c, i j]
        with_second = with_third.unflatten(2, (I, J)).flatten(1, 2) @ Z2  # [N, c i, b]
        by_first = with_second.unflatten(1, (-1, I)).permute(0, 2, 3, 1).flatten(2)  # [N, i, b c]
        return (Z1.mT @ by_first).flatten(1).index_select(1, self.entries) * self.scale


class Invariants(nn.Module):
    """From the moments X_l [N, 2 l + 1, C_l] of degrees 1 and up: their Gram, cubic and quartic blocks."""

    to_matrix: Tensor  # [5, 9]

    def __init__(self, config: DPA4CConfig, make: Maker) -> None:
        super().__init__()
        widths, probes = config.widths, config.probes
        self.alignments = nn.ModuleList(Linear(widths[ell], widths[ell], make, bias=False) for ell in (1, 2))
        degrees = range(1, config.lmax + 1)
        self.projections = nn.ModuleList(_projection(widths[ell], probes[ell], make) for ell in degrees)
        self.grams = nn.ModuleList(Gram(width, make.dtype) for width in widths[1:])
        self.cubics = nn.ModuleList(Cubic(each, probes, make.dtype) for each in TRIPLES if each[2] <= config.lmax)
        matrices = torch.tensor(quadrupole_matrices(), dtype=make.dtype)
        self.register_buffer("to_matrix", matrices.flatten(1), persistent=False)
        n_products = sum(len(each.get_buffer("entries")) for each in (*self.grams, *self.cubics))
        self.width = n_products + probes[1] * probes[2]

    def forward(self, moments: list[Tensor]) -> Tensor:
        X = dict(enumerate(moments, start=1))
        for ell, align in enumerate(self.alignments, start=1):
            X[ell] = X[ell] + align(X[ell])
        Z = {ell: project(X[ell]) for ell, project in enumerate(self.projections, start=1)}
        grams = [gram(X[ell]) for ell, gram in enumerate(self.grams, start=1)]
        cubics = [cubic(Z) for cubic in self.cubics]
        Q = (Z[2].mT @ self.to_matrix).unflatten(2, (3, 3))  # [N, b, 3, 3]
        QV = (Q.flatten(1, 2) @ Z[1]).unflatten(1, (-1, 3))  # [N, b, 3, a]
        return torch.cat([*grams, *cubics, QV.square().sum(2).flatten(1)], dim=1)


def _projection(width: int, n_probes: int, make: Maker) -> nn.Module:
    if n_probes == width:
        return nn.Identity()
    projection = Linear(width, n_probes, make, bias=False)
    orthonormal, _ = torch.linalg.qr(projection.matrix.detach())
    projection.matrix.detach().copy_(orthonormal)
    return projection
