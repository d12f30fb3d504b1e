"""Labelled frames in memory, as training and export take them."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ....model.data import Sample, System

FEWEST_STANDING = 8  # frames


class InMemory(System):
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self.name = "the teacher's labels"
        self.sizes = np.array([len(sample.frame.types) for sample in samples])

    def types(self, k: int) -> NDArray[np.int32]:
        return self._samples[k].frame.types

    def sample(self, k: int) -> Sample:
        return self._samples[k]


def standing_for(samples: Sequence[Sample], n_atoms: int, is_allowed: Callable[[Sample], bool]) -> list[Sample]:
    """Random frames with about so many atoms, and further ones until each element is in a few."""
    chosen = []
    frames_with: dict[int, int] = {}  # by type
    for k in np.random.default_rng(0).permutation(len(samples)):
        types = samples[k].frame.types
        present = set(types.tolist())
        is_needed = n_atoms > 0 or any(frames_with.get(t, 0) < FEWEST_STANDING for t in present)
        if is_needed and is_allowed(samples[k]):
            chosen.append(samples[k])
            frames_with |= {t: frames_with.get(t, 0) + 1 for t in present}
            n_atoms -= len(types)
    return chosen
