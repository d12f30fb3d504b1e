"""A model that passes no messages runs on a block of centres at a time, so its memory does not grow with the system."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

Evaluate = Callable[[Sequence[Tensor]], list[Tensor]]  # the arguments of `prepare` -> arrays with a row for each atom


def edges_at_once(device: torch.device, threads: int) -> int:
    return 2**18 if device.type == "cuda" else 2**14 * min(threads, 4)


def block(edges: Sequence[Tensor], first: int, end: int) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The old numbers of its atoms, and the arguments of `prepare` for the centres from `first` to `end`."""
    types, center, neighbor, vec, parameters = edges
    own = slice(*torch.searchsorted(center, center.new_tensor([first, end])).tolist())
    j = neighbor[own]
    inside = (j >= first) & (j < end)
    ghosts = j[~inside].unique()
    atoms = torch.cat([torch.arange(first, end, device=j.device), ghosts])
    j = torch.where(inside, j - first, torch.searchsorted(ghosts, j) + end - first)
    return atoms, (types[atoms], center[own] - first, j, vec[own], parameters[first:end])


def in_blocks(evaluate: Evaluate, edges: Sequence[Tensor], most_edges: int) -> list[Tensor]:
    n_atoms, center = len(edges[0]), edges[1]
    count = -(-len(center) // most_edges)
    if count < 2:
        return evaluate(edges)
    cuts = center[[k * len(center) // count for k in range(1, count)]].tolist()
    totals: list[Tensor] = []
    for first, end in pairwise([0, *cuts, n_atoms]):
        atoms, part = block(edges, first, end)
        rows = evaluate(part)
        totals = totals or [each.new_zeros(n_atoms, *each.shape[1:]) for each in rows]
        for total, each in zip(totals, rows, strict=True):
            total.index_add_(0, atoms[: len(each)], each)
    return totals
