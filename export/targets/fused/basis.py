"""A small basis for the embedding curves of one centre type, and the products of it that matter."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .form import NORMAL, Form
from .restated import Restated
from .tables import with_slope

SAMPLES = 400
NEGLIGIBLE = 1e-12  # of the largest singular value


@dataclass(frozen=True)
class Basis:
    """G @ project are the R channels, and channels @ expand gives G back.

    The first channels span the M2 columns that the descriptor contracts with, and the others are what
    remains, largest first. So the descriptor needs only products (i, j) with i < M2 and j >= i, of
    which the net hardly feels most.
    """

    project: Tensor  # [M, R]
    expand: Tensor  # [R, M]
    n_axes: int  # M2
    pairs: Tensor  # [F, 2], sorted
    importance: Tensor  # [F], the largest being 1

    def features(self, pairs: Tensor) -> Tensor:
        """[len(pairs), M M2]: what each product adds to the descriptor."""
        i, j, n_axes = self.expand[pairs[:, 0]], self.expand[pairs[:, 1]], self.n_axes
        mirrored = (pairs[:, 0] != pairs[:, 1])[:, None, None] * i[:, :, None] * j[:, None, :n_axes]
        return (j[:, :, None] * i[:, None, :n_axes] + mirrored).flatten(1)


class Selection(NamedTuple):
    """The products of a basis that a program computes."""

    basis: Basis
    pairs: Tensor

    @property
    def n_channels(self) -> int:
        return int(self.pairs.max()) + 1

    @property
    def project(self) -> Tensor:
        return self.basis.project[:, : self.n_channels]

    @property
    def features(self) -> Tensor:
        return self.basis.features(self.pairs)


Chosen = list[list[Selection]]  # by the type of the centre, and by form


def _samples(form: Form, t: int, reach: float) -> Tensor:
    """[n, M]: what an edge adds to the moments, and its slope, over the range of the tables."""
    r = torch.linspace(reach, form.cutoff, SAMPLES, dtype=torch.float64)

    def terms(r: Tensor) -> Tensor:
        G, X = form.embed(t, r), form.rows(t, r)
        return torch.stack([X[:, :1] * G - form.slot[t, :, None], X[:, 1:] * G], dim=1)[form.rules[t] == NORMAL]

    values, slopes = with_slope(terms)(r)
    weight = r[:, None] / SAMPLES**0.5  # the number of neighbours grows as r^2
    return torch.cat(
        [(weight * values).flatten(0, 2), (weight * slopes).flatten(0, 2), form.slot[t], form.base[t, None]]
    )


def fit_bases(whole: Restated, t: int, reach: float) -> list[Basis]:
    """One for each form."""
    bases = [_fit_basis(form, t, form.reach(reach)) for form in whole.forms]
    features = [basis.features(basis.pairs) for basis in bases]
    sizes = [len(basis.pairs) for basis in bases]
    importance = whole.fitting(t, features)[0].matrix[: sum(sizes)].norm(dim=1)
    shares = (importance / importance.max().clamp(min=1e-300)).split(sizes)
    return [replace(basis, importance=share) for basis, share in zip(bases, shares, strict=True)]


def _fit_basis(form: Form, t: int, reach: float) -> Basis:
    samples = torch.linalg.qr(_samples(form, t, reach), mode="r").R
    floor = NEGLIGIBLE * torch.linalg.matrix_norm(samples, 2)

    def whiten(columns: Tensor) -> Tensor:
        """The combinations of the columns that are orthonormal over the samples."""
        _, sizes, directions = torch.linalg.svd(samples @ columns, full_matrices=False)
        return columns @ (directions[sizes > floor].T / sizes[sizes > floor])

    identity = torch.eye(form.width, dtype=torch.float64)
    axes, others = whiten(identity[:, : form.n_axes]), identity[:, form.n_axes :]
    if not axes.shape[1]:  # the descriptor is zero whatever the atoms do
        one_pair = torch.zeros(1, 2, dtype=torch.int64)
        return Basis(identity[:, :1] * 0, identity[:1] * 0, form.n_axes, one_pair, torch.ones(1))
    for _ in range(2):  # once leaves rounding errors that whitening would blow up
        others = others - axes @ ((samples @ axes).T @ (samples @ others))
    project = torch.cat([axes, whiten(others)], dim=1)
    expand = torch.linalg.lstsq(samples @ project, samples, driver="gels").solution

    pairs = torch.triu_indices(axes.shape[1], project.shape[1]).T
    return Basis(project, expand, form.n_axes, pairs, torch.ones(len(pairs)))
