"""Radial distributions."""

import itertools
from collections.abc import Sequence

import numpy as np

from ....runtime.frames import Floats, Frame
from ....runtime.neighbors.edges import find_pairs
from ..sampling.seeds import Seed

REACH = 6.0  # Angstrom
N_BINS = 120
MOST_PAIRS = 6
RADII = (np.arange(N_BINS) + 0.5) * REACH / N_BINS  # the middle of each bin

Curves = dict[str, Floats]  # [N_BINS], by pair, as in "O-H"


def radial_distributions(frames: Sequence[Frame], seed: Seed) -> Curves:
    """Of the commonest pairs. In bulk they are g(r); where there is vacuum, neighbours for each Angstrom."""
    counts = np.bincount(seed.frame.types)
    pairs = list(itertools.combinations_with_replacement(np.flatnonzero(counts).tolist(), 2))
    pairs = sorted(sorted(pairs, key=lambda pair: -counts[pair[0]] * counts[pair[1]])[:MOST_PAIRS])
    edges = np.linspace(0, REACH, N_BINS + 1)
    shells = 4 / 3 * np.pi * np.diff(edges**3)

    sums = {pair: np.zeros(N_BINS) for pair in pairs}
    for frame in frames:
        center, neighbor, vec = find_pairs(frame, REACH)
        distances = np.linalg.norm(vec, axis=1)
        for t, u in pairs:
            of_pair = (frame.types[center] == t) & (frame.types[neighbor] == u)
            uniform = shells * counts[u] / frame.volume if seed.is_bulk else np.diff(edges)
            sums[t, u] += np.histogram(distances[of_pair], edges)[0] / counts[t] / uniform
    return {f"{seed.elements[t]}-{seed.elements[u]}": sums[t, u] / len(frames) for t, u in pairs}
