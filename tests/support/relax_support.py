"""A Morse potential for copper and silver, and crystals to relax with it."""

import numpy as np
from ase.build import bulk
from composite_support import pair_potential
from filelock import FileLock

from dpaot.export import export

CUTOFF = 5.0


def morse_model(common):
    """The path of its artefact, which is made once in that folder."""
    path = common / "morse.dpaot"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            r = np.arange(0.1, CUTOFF + 0.01, 0.02)[:, None]
            decay = np.exp(-1.4 * (r - np.array([2.6, 2.75, 2.9])))
            energies = 0.4 * (decay**2 - 2 * decay) * (1 - (r / CUTOFF) ** 8) ** 3
            model = pair_potential(np.hstack([r, energies]), ["Cu", "Ag"], CUTOFF)
            export(model, path, programs=["native"], device="cpu")
    return path


def crystals():
    found = [bulk("Cu", a=3.5, cubic=True), bulk("Ag", "hcp", a=3.0), bulk("CuAg", "cesiumchloride", a=3.2) * (2, 1, 1)]
    for seed, atoms in enumerate(found):
        atoms.rattle(0.05, seed=seed)
    return found
