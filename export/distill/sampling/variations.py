"""Changes to a frame that MD would be slow to make, or would never make: strains, and swaps in an alloy."""

from dataclasses import replace

import numpy as np
from ase.data import atomic_numbers, covalent_radii

from ....runtime.frames import Floats, Frame
from .seeds import Seed

LARGEST_STRETCH = 0.04  # of all lengths together
LARGEST_SHEAR = 0.05  # of each component
LARGEST_SHARE_SWAPPED = 0.5
SIMILAR_SIZE = 1.25  # the largest ratio of the radii of two metals that may change places
NON_METALS = "H He B C N O F Ne Si P S Cl Ar Ge As Se Br Kr Sb Te I Xe At Rn"


def deformed(frame: Frame, strain: Floats) -> Frame:
    """`strain` is [3, 3]. The atoms move with the cell."""
    assert frame.box is not None
    change = np.eye(3) + strain
    return Frame(frame.coords @ change, frame.types, frame.box @ change, frame.pbc)


def rattled(frame: Frame, seed: Seed, largest: float, random: np.random.Generator) -> Frame:
    """The atoms' moves have a standard deviation of up to `largest` times the shortest distance."""
    spread = random.uniform(0.05, 1) * largest * min(seed.distances.min(), 3.0)
    return replace(frame, coords=frame.coords + random.normal(0, spread, frame.coords.shape))


def varied(frame: Frame, seed: Seed, random: np.random.Generator) -> Frame:
    """Small strains are as common as large ones, since the elastic constants depend on them."""
    if random.random() < 0.5 and _is_alloy(seed):
        frame = _swapped(frame, random)
    if not seed.strainable.any():
        return frame
    shear = random.uniform(0, LARGEST_SHEAR) * random.uniform(-1, 1, (3, 3))
    stretch = random.triangular(-LARGEST_STRETCH, 0, LARGEST_STRETCH)
    return deformed(frame, seed.strainable * ((shear + shear.T) / 2 + stretch * np.eye(3)))


def _is_alloy(seed: Seed) -> bool:
    """Whether any of its atoms could take the site of any other."""
    numbers = seed.numbers[np.unique(seed.frame.types)]
    has_non_metal = any(atomic_numbers[name] in numbers for name in NON_METALS.split())
    radii = covalent_radii[numbers]
    return len(numbers) > 1 and not has_non_metal and radii.max() <= SIMILAR_SIZE * radii.min()


def _swapped(frame: Frame, random: np.random.Generator) -> Frame:
    types = frame.types.copy()
    count = 2 + int(random.uniform(0, LARGEST_SHARE_SWAPPED) * (len(types) - 2))
    sites = random.choice(len(types), count, replace=False)
    types[sites] = types[random.permutation(sites)]
    return replace(frame, types=types)
