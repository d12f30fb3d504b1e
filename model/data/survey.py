"""Passes over whole data sets: faults, the shortest distance, and neighbour counts."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ...runtime.frames import Floats
from ...runtime.neighbors.edges import Pairs, find_pairs
from ..pair_terms.core import FARTHEST
from .system import Sample, System


def every_sample(systems: Sequence[System]) -> Iterator[Sample]:
    """Reading a sample checks its labels and its cell."""
    return (system.sample(k) for system in systems for k in range(system.n_frames))


def pairs_of(sample: Sample, cutoff: float) -> Pairs:
    with sample.naming_faults():
        return find_pairs(sample.frame, cutoff)


def shortest_distance(samples: Iterable[Sample], at_most: float, by_pair: Floats | None = None) -> float:
    """Refuses coincident atoms. It is quick, as it looks no farther than the shortest distances so far.

    It lowers `by_pair` [T, T] to the distances of each pair of types, where they are within `FARTHEST`.
    """
    shortest = at_most
    for sample in samples:
        types = sample.frame.types[sample.frame.types >= 0]
        present = np.unique(types)
        of_pairs = 0 if by_pair is None else min(by_pair[present][:, present].max(initial=0), FARTHEST)
        center, neighbor, vec = pairs_of(sample, max(shortest, of_pairs, 0.5))
        r = np.linalg.norm(vec, axis=1)
        shortest = float(r.min(initial=shortest))
        if by_pair is not None:
            np.minimum.at(by_pair, (types[center], types[neighbor]), r)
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
