"""The inputs of a fitting net on typical atoms, and on the same atoms with their surroundings slightly moved."""

import torch
from torch import Tensor

from .basis import Selection
from .form import DELETED, NORMAL, Form
from .restated import Restated
from .tables import with_slope
from .typical import Surroundings

MOVES = 6  # random directions
STEP = 1e-5  # Angstrom
POINTS = 4000  # G is taken on its tangent at the nearest of these
ATOMS_AT_ONCE = 64


def net_inputs(whole: Restated, t: int, selections: list[Selection], atoms: Surroundings, reach: float) -> Tensor:
    """[1 + MOVES, n, inputs]"""
    of_forms = zip(whole.forms, selections, strict=True)
    products = [_products(form, t, selection, atoms, form.reach(reach)) for form, selection in of_forms]
    parameters = (atoms.parameters - whole.parameter_shift) * whole.parameter_scale
    return torch.cat([*products, parameters.expand(1 + MOVES, -1, -1)], dim=2)


def _products(form: Form, t: int, selection: Selection, atoms: Surroundings, reach: float) -> Tensor:
    """The moves are the same for every form."""
    project, pairs = selection.project, selection.pairs
    points = torch.linspace(reach, form.cutoff, POINTS, dtype=torch.float64)
    values, slopes = with_slope(lambda r: form.embed(t, r) @ project)(points)
    random = torch.Generator().manual_seed(t)

    def products(vec: Tensor, types: Tensor) -> Tensor:
        r = vec.norm(dim=2)
        nearest = ((r - reach) / (points[1] - points[0])).round().long().clamp(0, POINTS - 1)
        rules = torch.where((types < 0) | (r > form.cutoff), DELETED, form.rules[t][types])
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
    return torch.cat([products(*part) for part in parts], dim=1)


def _counts(types: Tensor, counted: Tensor, n_types: int) -> Tensor:
    """[n, T]"""
    counts = torch.zeros(len(types), n_types, dtype=torch.float64)
    return counts.scatter_add(1, types.clamp(min=0), counted.double())
