"""The driver's steps for edges that stay on a GPU: cutting them into blocks, and assembling the rows of atoms.

Python calls these functions, and the bridge to libtorch compiles their text as TorchScript. So they keep to what that
knows, and `edges` is a plain list: types, center, neighbor, vec and parameters.
"""

import torch
from torch import Tensor

from ..forces import atom_virials, forces


def block_bounds(edges: list[Tensor], most_edges: int) -> list[int]:
    """The first centre of each block, and then the number of centres. With `most_edges` 0 there is one block."""
    _, center, _, _, parameters = edges
    n_edges = center.size(0)
    n_blocks = (n_edges + most_edges - 1) // most_edges if most_edges > 0 else 1
    bounds = [0]
    for k in range(1, n_blocks):
        bounds.append(int(center[k * n_edges // n_blocks]))
    bounds.append(parameters.size(0))
    return bounds


def block(edges: list[Tensor], first: int, end: int) -> tuple[Tensor, list[Tensor]]:
    """The old numbers of its atoms, and the edges of the centres from `first` to `end`."""
    types, center, neighbor, vec, parameters = edges
    start = int(torch.searchsorted(center, first))
    stop = int(torch.searchsorted(center, end))
    old = neighbor[start:stop]
    is_center = (old >= first) & (old < end)
    ghosts, _, _ = torch.unique_consecutive(old[~is_center].sort()[0], True, True)
    atoms = torch.cat([torch.arange(first, end, device=old.device), ghosts])
    new = torch.where(is_center, old - first, torch.searchsorted(ghosts, old) + (end - first))
    return atoms, [types[atoms], center[start:stop] - first, new, vec[start:stop], parameters[first:end]]


def atom_rows(returned: dict[str, Tensor], n_atoms: int, atomic: bool, center_share: float) -> dict[str, Tensor]:
    """From what a program returns: its own rows, `forces`, the total `virial`, and with `atomic` also `atom_virial`."""
    rows: dict[str, Tensor] = {}
    for name, values in returned.items():
        if name not in ["gradient", "center", "neighbor", "vec", "virial_terms", "needs_checks"]:
            rows[name] = values
    if "gradient" not in returned:
        return rows

    gradient = returned["gradient"]
    vec = returned["vec"]
    if "forces" not in returned:  # a program for a GPU assembles them itself
        rows["forces"] = forces(gradient, returned["center"], returned["neighbor"], n_atoms)
    if "virial_terms" in returned:
        rows["virial"] = returned["virial_terms"].sum(0)
    else:
        rows["virial"] = -torch.mm(gradient.t(), vec)
    if atomic:
        rows["atom_virial"] = atom_virials(gradient, vec, returned["neighbor"], n_atoms)
    if atomic and center_share > 0:
        of_centers = atom_virials(gradient, vec, returned["center"], n_atoms)
        rows["atom_virial"] = rows["atom_virial"].lerp(of_centers, center_share)
    return rows


def add_rows(totals: dict[str, Tensor], rows: dict[str, Tensor], atoms: Tensor, n_atoms: int) -> None:
    """Adds the `atom_rows` of a block to those of the whole system."""
    for name, values in rows.items():
        if name == "virial":
            totals[name] = totals[name] + values if name in totals else values
            continue
        if name not in totals:
            shape = list(values.shape)
            shape[0] = n_atoms
            totals[name] = values.new_zeros(shape)
        totals[name].index_add_(0, atoms[: values.size(0)], values)
