"""For the searches outside the engine: refuses atoms so close together that their pairs would fill the memory."""

import numpy as np
import torch
from torch import Tensor

from ..frames import Floats
from ..library import ask, limits
from .cells import completed_cell

FEW_ATOMS = 2000  # all their pairs are quick to list
SAMPLED = 16  # atoms whose neighbours are counted, of each of two kinds
OBLIQUE = (0.7853982, 0.3678794, 0.1414214)  # a direction at right angles to no row of a lattice


def coincident(first: int, second: int) -> ValueError:
    return ValueError(ask("coincident", first=first, second=second))


def crowded(atom: int) -> ValueError:
    return ValueError(ask("crowded", atom=atom))


def check_crowding(
    coords: Floats | Tensor,
    box: Floats | None,
    pbc: tuple[bool, bool, bool],
    cutoff: float,
    names: Tensor | None = None,
) -> None:
    """Finds the gross cases, in a time that is small beside that of a search.

    coords [N, 3]; names [N], the atoms' numbers in messages.
    """
    names = torch.arange(len(coords)) if names is None else names
    cell = box if box is not None and all(pbc) else completed_cell(box, pbc)
    lengths = np.linalg.norm(cell[list(pbc)], axis=1)
    copies = float(np.maximum(cutoff / lengths, 1).prod())  # of each atom, in a cell shorter than the cutoff
    if len(coords) * copies <= FEW_ATOMS:
        return
    x = coords if isinstance(coords, Tensor) else torch.tensor(coords)
    to_fractions = x.new_tensor(np.linalg.inv(cell))
    periods = x.new_tensor(cell * np.array(pbc)[:, None])
    x = x - (x @ to_fractions).floor() @ periods

    # Atoms at one place follow each other along any direction.
    order = torch.argsort(x @ x.new_tensor(OBLIQUE), stable=True)
    close = (torch.linalg.vector_norm(x[order].diff(dim=0), dim=1) < limits().coincident_below).nonzero()[:, 0]
    if len(close):
        first = int(close[0])
        raise coincident(*names[order[first : first + 2].tolist()].tolist())

    if len(x) * copies <= limits().max_neighbors:
        return
    suspects = _suspects(x, cutoff)
    counts = []
    for atom in x[suspects]:
        vec = x - atom
        vec -= (vec @ to_fractions).round() @ periods
        counts.append((torch.linalg.vector_norm(vec, dim=1) <= cutoff).sum())
    most, which = torch.stack(counts).max(0)
    if copies * int(most) - 1 > limits().max_neighbors:
        raise crowded(int(names[int(suspects[which])]))


def _suspects(x: Tensor, cutoff: float) -> Tensor:
    """The atom nearest the middle of each of the fullest cubes of space, and some atoms from all over."""
    cubes = (x / cutoff).floor()
    _, cube_of, filling = torch.unique((cubes * x.new_tensor(OBLIQUE)).sum(1), return_inverse=True, return_counts=True)
    found = [torch.arange(0, len(x), len(x) // SAMPLED + 1, device=x.device)]
    fullest = filling.argsort(descending=True)[:SAMPLED]
    for cube in fullest[filling[fullest] > limits().max_neighbors // 27]:  # an atom's neighbours lie in 27 cubes
        members = (cube_of == cube).nonzero()[:, 0]
        offsets = x[members] - x[members].mean(0)
        found.append(members[offsets.square().sum(1).argmin(0, keepdim=True)])
    return torch.cat(found)


def check_counts(center: Tensor, names: Tensor) -> None:
    """The limit itself, on the sorted centres [E] of the pairs that a search found."""
    most = limits().max_neighbors
    if len(center) > most:
        beyond = center[most:] == center[:-most]
        if beyond.any():
            raise crowded(int(names[center[beyond.nonzero()[0, 0]]]))
