"""The driver's steps for edges that stay on a GPU: finding them, cutting them into blocks, and assembling rows.

Python calls these functions, and the bridge to libtorch compiles their text as TorchScript. So they keep to what that
knows, and two things are plain lists:

    edges       types [A], center [E], neighbor [E], vec [E, 3], parameters [N, any]
    neighbors   a list with a skin. Its entries are rows of the positions [P, 3], of which several may be images of one
                atom. It has the types of the atoms [A], centres first; the atom of each row [P], or -1; the row of
                each centre [N]; where the entries of each centre start [N + 1]; and the entries, as int32.
"""

import torch
from torch import Tensor

from ..forces import atom_virials, forces
from ..neighbors.binning import first_entries, near_in_torch, runs_around


def searched_list(
    types: Tensor, atom: Tensor, center: Tensor, positions: Tensor, reach: float, most_tries: int
) -> list[Tensor]:
    """`neighbors`, or nothing if some centre would have to try more rows than `most_tries`."""
    others = (atom >= 0).index_fill(0, center, False).nonzero()[:, 0]
    rows = torch.cat([center, others])
    x = positions[rows]
    starts, ends, order = runs_around(x, center.size(0), reach)
    if bool(((ends - starts).sum(1) > most_tries).any()):
        nothing: list[Tensor] = []
        return nothing
    own, entries, _, _ = near_in_torch(x, starts, ends, order, rows.int(), reach)
    return [types, atom, center, first_entries(own, center.size(0)), entries]


def first_centers(neighbors: list[Tensor], count: int) -> list[Tensor]:
    types, atom, center, first, entries = neighbors
    return [types, atom, center[:count], first[: count + 1], entries[: int(first[count])]]


def list_of_edges(edges: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Positions and `neighbors` that give these edges: the centres at the origin, and an image for each edge."""
    types, center, neighbor, vec, parameters = edges
    n_centers = parameters.size(0)
    rows = torch.arange(n_centers + center.size(0), device=center.device)
    atom = torch.cat([rows[:n_centers], neighbor])
    positions = torch.cat([vec.new_zeros([n_centers, 3]), vec])
    return positions, [types, atom, rows[:n_centers], first_entries(center, n_centers), rows[n_centers:].int()]


def package_inputs(listed: list[Tensor], positions: Tensor, parameters: Tensor, atomic: bool) -> list[Tensor]:
    """For a fused package, from what its companion made of the list. The third has the length of `atom_virial`."""
    return [positions, parameters, listed[0] if atomic else listed[0][:0]] + listed  # noqa: RUF005 (TorchScript)


def edges_within(
    neighbors: list[Tensor], positions: Tensor, parameters: Tensor, cutoff: float, first_partner_type: int
) -> tuple[list[Tensor], float]:
    """`edges`, and the shortest distance between atoms. Without partners for spin, their first type is given as 0."""
    types, atom, center, first, entries = neighbors
    own = torch.repeat_interleave(first.diff(), output_size=entries.size(0))
    vec = positions.index_select(0, entries).sub_(positions[center].index_select(0, own))
    r = vec.square().sum(1).sqrt()
    kept = (r <= cutoff).nonzero()[:, 0]
    if first_partner_type > 0:
        has_partner = torch.maximum(types[own], types[atom[entries]]) >= first_partner_type
        r = r.masked_fill(has_partner, float("inf"))
    shortest = float(r.min()) if r.size(0) > 0 else float("inf")
    return [types, own[kept], atom[entries[kept]], vec[kept], parameters], shortest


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
