"""Labels so large that their units are probably not eV and Angstrom."""

from contextlib import suppress

import numpy as np

from .system import System

FRAMES = 12  # of each system
USUAL_FORCE = 10.0  # eV/Angstrom, root mean square; water has 0.8, and fragments in a flame 3 to 20
USUAL_STRESS = 2.0  # eV/Angstrom^3, which is 320 GPa
OUTLIER = 30  # times the usual limit, for a single frame

_FORCE_DOUBT = (
    "forces this large are implausible; check their units, which must be eV/Angstrom (not kcal/mol/Angstrom or meV)"
)
_STRESS_DOUBT = (
    "a stress this large is implausible; check the units: a stress must be in eV/Angstrom^3 (not kbar, GPa or bar), "
    "and a virial in eV"
)


def implausible_labels(system: System) -> dict[str, str]:
    """Doubts with their places, from frames spread over the system."""
    if not system.labels & {"force", "virial"}:
        return {}
    forces, stresses = {}, {}
    for k in np.unique(np.linspace(0, system.n_frames - 1, FRAMES).astype(int)).tolist():
        with suppress(ValueError):  # a faulty frame is reported when it is used
            sample = system.sample(k)
            if "force" in sample.labels:
                forces[sample.where] = float(np.sqrt(np.mean(sample.labels["force"] ** 2)))
            if "virial" in sample.labels and all(sample.frame.pbc):
                stresses[sample.where] = float(np.abs(sample.labels["virial"]).max() / sample.frame.volume)

    doubts = {}
    if where := _worst(forces, USUAL_FORCE, share=0.75):
        doubts[_FORCE_DOUBT] = f"{where} has forces of {forces[where]:.3g} eV/Angstrom (root mean square)"
    if where := _worst(stresses, USUAL_STRESS, share=0.5):
        doubts[_STRESS_DOUBT] = f"{where} has a stress of {stresses[where]:.3g} eV/Angstrom^3"
    return doubts


def _worst(sizes: dict[str, float], usual: float, share: float) -> str | None:
    """The place of the largest, if that share of the frames is unusual. Some close contacts are no reason to doubt."""
    values = list(sizes.values())
    if values and (np.quantile(values, 1 - share) > usual or max(values) > OUTLIER * usual):
        return max(sizes, key=sizes.__getitem__)
    return None
