"""The shortest distance of each pair of types in the training data, as an array [T, T] and in a file."""

import math
from collections.abc import Sequence

import numpy as np

from ..runtime.frames import Floats

Plain = Sequence[Sequence[float]]  # [t, u, distance] for each pair that was seen


def starting_from(known: Floats | None, n_types: int) -> Floats:
    return np.full((n_types, n_types), math.inf) if known is None else known.copy()


def to_plain(distances: Floats | None) -> Plain | None:
    if distances is None:
        return None
    return [[t, u, float(distances[t, u])] for t, u in np.argwhere(np.triu(np.isfinite(distances))).tolist()]


def from_plain(entries: Plain | None, n_types: int) -> Floats | None:
    if entries is None:
        return None
    distances = starting_from(None, n_types)
    for t, u, distance in entries:
        if not distance > 0:
            raise ValueError(f"it records a training distance of {distance}")
        distances[int(t), int(u)] = distances[int(u), int(t)] = distance
    return distances
