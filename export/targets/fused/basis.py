"""A small basis for the embedding curves of one centre type, and the products of it that matter."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .form import NORMAL, Form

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
    pairs: Tensor  # [F, 2], sorted
    importance: Tensor  # [F], the largest being 1

    def features(self, pairs: Tensor, n_axes: int) -> Tensor:
        """[len(pairs), M M2]: what each product adds to the descriptor."""
        i, j = self.expand[pairs[:, 0]], self.expand[pairs[:, 1]]
        mirrored = (pairs[:, 0] != pairs[:, 1])[:, None, None] * i[:, :, None] * j[:, None, :n_axes]
        return (j[:, :, None] * i[:, None, :n_axes] + mirrored).flatten(1)


def _samples(form: Form, t: int, reach: float) -> Tensor:
    """[n, M]: what an edge adds to the moments, and its slope, over the range of the tables."""
    r = torch.linspace(reach, form.model.cutoff, SAMPLES, dtype=torch.float64)

    def terms(r: Tensor) -> Tensor:
        G, X = form.embed(t, r), form.rows(t, r)
        return torch.stack([X[:, :1] * G - form.slot[t, :, None], X[:, 1:] * G], dim=1)[form.rules[t] == NORMAL]

    values, slopes = torch.func.jvp(terms, (r,), (torch.ones_like(r),))[:2]
    weight = r[:, None] / SAMPLES**0.5  # the number of neighbours grows as r^2
    return torch.cat(
        [(weight * values).flatten(0, 2), (weight * slopes).flatten(0, 2), form.slot[t], form.base[t, None]]
    )


def fit_basis(form: Form, t: int, reach: float) -> Basis:
    samples = torch.linalg.qr(_samples(form, t, reach), mode="r").R
    floor = NEGLIGIBLE * torch.linalg.matrix_norm(samples, 2)

    def whiten(columns: Tensor) -> Tensor:
        """The combinations of the columns that are orthonormal over the samples."""
        _, sizes, directions = torch.linalg.svd(samples @ columns, full_matrices=False)
        return columns @ (directions[sizes > floor].T / sizes[sizes > floor])

    identity = torch.eye(form.width, dtype=torch.float64)
    axes, others = whiten(identity[:, : form.n_axes]), identity[:, form.n_axes :]
    if not axes.shape[1]:  # the descriptor is zero whatever the atoms do
        return Basis(identity[:, :1] * 0, identity[:1] * 0, torch.zeros(1, 2, dtype=torch.int64), torch.ones(1))
    for _ in range(2):  # once leaves rounding errors that whitening would blow up
        others = others - axes @ ((samples @ axes).T @ (samples @ others))
    project = torch.cat([axes, whiten(others)], dim=1)
    expand = torch.linalg.lstsq(samples @ project, samples, driver="gels").solution

    pairs = torch.triu_indices(axes.shape[1], project.shape[1]).T
    draft = Basis(project, expand, pairs, torch.ones(len(pairs)))
    importance = form.fitting(t, draft.features(pairs, form.n_axes))[0].matrix[: len(pairs)].norm(dim=1)
    return Basis(project, expand, pairs, importance / importance.max().clamp(min=1e-300))
