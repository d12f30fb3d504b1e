"""A model's errors on labelled frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from ase import units

from ....model.data import Sample
from ....model.scoring import Errors
from ....runtime import Result
from ....runtime.frames import Floats


class Compared(NamedTuple):
    sample: Sample
    result: Result

    def columns(self) -> dict[str, tuple[Floats, Floats]]:
        """The label and the prediction, flat, of each quantity that has a label: in eV/atom, eV/A and GPa."""
        frame, labels = self.sample.frame, self.sample.labels
        found = {}
        if "energy" in labels:
            found["energy"] = labels["energy"] / len(frame.types), np.ravel(self.result.energy) / len(frame.types)
        if "force" in labels:
            found["force"] = labels["force"].ravel(), self.result.forces.ravel()
        if "virial" in labels and all(frame.pbc):
            to_stress = -1 / (frame.volume * units.GPa)
            found["stress"] = to_stress * labels["virial"], to_stress * self.result.virial.ravel()
        return found


@dataclass(frozen=True)
class Accuracy:
    """Root mean squares. None where there is no label."""

    frames: int
    energy: float | None  # eV/atom
    force: float | None  # eV/A, of the components
    stress: float | None  # GPa
    force_size: float | None  # eV/A, of the labels themselves
    stress_size: float | None  # GPa, the same

    @classmethod
    def of(cls, compared: Sequence[Compared]) -> "Accuracy":
        errors = {name: Errors() for name in ("energy", "force", "stress", "force_size", "stress_size")}
        for each in compared:
            for name, (label, prediction) in each.columns().items():
                errors[name].add(label, prediction)
                if name != "energy":
                    errors[f"{name}_size"].add(label, 0 * label)
        return cls(len(compared), **{name: sums.rmse if sums.count else None for name, sums in errors.items()})


def energy_error_without_offsets(compared: Sequence[Compared], n_types: int) -> float | None:
    """eV/atom, after the best shift for each element, as labels may have another zero. None with too few frames."""
    labelled = [each for each in compared if "energy" in each.sample.labels]
    if not labelled:
        return None
    errors = np.concatenate([np.subtract(*each.columns()["energy"]) for each in labelled])
    types = [each.sample.frame.types for each in labelled]
    shares = np.array([np.bincount(own, minlength=n_types) / len(own) for own in types])
    offsets, _, rank, _ = np.linalg.lstsq(shares, errors, rcond=None)
    if len(errors) <= rank:
        return None
    return float(np.sqrt(np.square(errors - shares @ offsets).sum() / (len(errors) - rank)))
