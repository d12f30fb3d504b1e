"""The inputs of a fitting net on typical atoms, and on the same atoms with their surroundings slightly moved."""

import torch
from torch import Tensor

from .basis import Basis
from .form import DELETED, NORMAL, Form
from .typical import Surroundings

MOVES = 6  # random directions
STEP = 1e-5  # Angstrom
POINTS = 4000  # G is taken on its tangent at the nearest of these
ATOMS_AT_ONCE = 64


def net_inputs(form: Form, t: int, basis: Basis, pairs: Tensor, atoms: Surroundings, reach: float) -> Tensor:
    """[1 + MOVES, n, inputs]"""
    project = basis.project[:, : int(pairs.max()) + 1]
    points = torch.linspace(reach, form.model.cutoff, POINTS, dtype=torch.float64)
    values, slopes = torch.func.jvp(lambda r: form.embed(t, r) @ project, (points,), (torch.ones_like(points),))[:2]
    random = torch.Generator().manual_seed(t)

    def products(vec: Tensor, types: Tensor) -> Tensor:
        r = vec.norm(dim=2)
        nearest = ((r - reach) / (points[1] - points[0])).round().long().clamp(0, POINTS - 1)
        rules = torch.where(types < 0, DELETED, form.rules[t][types])
        empty_slots = (form.base[t] - _counts(types, rules != DELETED, form.n_types) @ form.slot[t]) @ project

        moves = torch.randn((1 + MOVES, len(vec), 1 + vec.shape[1], 3), generator=random, dtype=torch.float64)
        moves[0] = 0
        moved = vec + STEP * (moves[:, :, 1:] - moves[:, :, :1])
        X = form.environment(moved, torch.tensor(t)) * (rules == NORMAL)[..., None]
        beyond = (moved.norm(dim=3) - points[nearest])[..., None]
        A = torch.einsum("knea,nec->knac", X, values[types, nearest])
        A += torch.einsum("knea,nec->knac", X * beyond, slopes[types, nearest])
        A[:, :, 0] += empty_slots
        return (A[..., pairs[:, 0]] * A[..., pairs[:, 1]]).sum(2)

    parts = zip(atoms.vec.split(ATOMS_AT_ONCE), atoms.types.split(ATOMS_AT_ONCE), strict=True)
    parameters = (atoms.parameters - form.parameter_shift) * form.parameter_scale
    return torch.cat(
        [torch.cat([products(*part) for part in parts], dim=1), parameters.expand(1 + MOVES, -1, -1)], dim=2
    )


def _counts(types: Tensor, counted: Tensor, n_types: int) -> Tensor:
    """[n, T]"""
    counts = torch.zeros(len(types), n_types, dtype=torch.float64)
    return counts.scatter_add(1, types.clamp(min=0), counted.double())
