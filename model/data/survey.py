"""Passes over whole data sets: faults, the shortest distance, and neighbour counts."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...runtime.neighbors.edges import Pairs, find_pairs
from .system import Sample, System


def every_sample(systems: Sequence[System]) -> Iterator[Sample]:
    """Reading a sample checks its labels and its cell."""
    return (system.sample(k) for system in systems for k in range(system.n_frames))


def pairs_of(sample: Sample, cutoff: float) -> Pairs:
    with sample.naming_faults():
        return find_pairs(sample.frame, cutoff)


def shortest_distance(samples: Iterable[Sample], at_most: float) -> float:
    """Refuses coincident atoms. It is quick, as it looks no farther than the shortest distance so far."""
    shortest = at_most
    for sample in samples:
        _, _, vec = pairs_of(sample, max(shortest, 0.5))
        shortest = float(np.linalg.norm(vec, axis=1).min(initial=shortest))
    return shortest


def most_neighbors(samples: Iterable[Sample], cutoff: float, n_types: int) -> tuple[list[int], int]:
    """The largest number of neighbours that an atom has: of each type, and in total."""
    by_type, total = np.zeros(n_types, dtype=np.int64), 0
    for sample in samples:
        center, neighbor, _ = pairs_of(sample, cutoff)
        types = sample.frame.without_virtual().types
        counts = np.bincount(center * n_types + types[neighbor], minlength=len(types) * n_types).reshape(-1, n_types)
        by_type, total = np.maximum(by_type, counts.max(0, initial=0)), max(total, int(counts.sum(1).max(initial=0)))
    return by_type.tolist(), total
