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
