"""Passes over whole data sets: faults, the shortest distance, and neighbour counts."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from ...runtime.neighbors.edges import Pairs, PairSearch, VesinSearch, check_crowding, find_pairs
from .system import Sample, System


def every_sample(systems: Sequence[System]) -> Iterator[Sample]:
    """Reading a sample checks its labels and its cell."""
    return (system.sample(k) for system in systems for k in range(system.n_frames))


def pairs_of(sample: Sample, cutoff: float, search: PairSearch) -> Pairs:
    try:
        return find_pairs(sample.frame, cutoff, search)
    except ValueError as error:
        raise ValueError(f"{sample.where}: {error}") from None


def refuse_crowded(sample: Sample, cutoff: float) -> None:
    """As `pairs_of` does before its search."""
    real = sample.frame.without_virtual()
    names = torch.from_numpy(np.flatnonzero(sample.frame.types >= 0))
    try:
        check_crowding(real.coords, real.box, real.pbc, cutoff, names)
    except ValueError as error:
        raise ValueError(f"{sample.where}: {error}") from None


def shortest_distance(samples: Iterable[Sample], at_most: float) -> float:
    """Refuses coincident atoms. It is quick, as it looks no farther than the shortest distance so far."""
    search, shortest = VesinSearch(), at_most
    for sample in samples:
        _, _, vec = pairs_of(sample, max(shortest, 0.5), search)
        shortest = float(np.linalg.norm(vec, axis=1).min(initial=shortest))
    return shortest


def most_neighbors(samples: Iterable[Sample], cutoff: float, n_types: int) -> tuple[list[int], int]:
    """The largest number of neighbours that an atom has: of each type, and in total."""
    search, by_type, total = VesinSearch(), np.zeros(n_types, dtype=np.int64), 0
    for sample in samples:
        center, neighbor, _ = pairs_of(sample, cutoff, search)
        types = sample.frame.without_virtual().types
        counts = np.bincount(center * n_types + types[neighbor], minlength=len(types) * n_types).reshape(-1, n_types)
        by_type, total = np.maximum(by_type, counts.max(0, initial=0)), max(total, int(counts.sum(1).max(initial=0)))
    return by_type.tolist(), total
