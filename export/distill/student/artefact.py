"""Makes the student ready for MD: its core, its grade, and its fastest program."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ....model.data import Sample
from ....model.data.frame_choice import choose_frames
from ....model.extrapolation.fitting import fitted_grade
from ....model.extrapolation.sample import chosen_atoms
from ....model.potential import Potential
from ....runtime.frames import Floats
from ...pipeline import export
from ...targets.fused.restated import why_not_fused, why_too_large
from .samples import InMemory


def export_student(model: Potential, samples: Sequence[Sample], target: Path, radii: Floats | None = None) -> None:
    """`samples` stand for the training data. The core begins at their shortest distances, or at `radii` [T, T]."""
    model = model.with_core(True, model.pair_distances if radii is None else radii)
    model.keep_frames(choose_frames(samples, model.cutoff).frames, None)
    model.grade = fitted_grade(model, chosen_atoms([InMemory(samples)], [np.arange(len(samples))], len(model.type_map)))
    if not (why_not_fused(model) or why_too_large(model)):
        try:
            export(model, target, programs=["fused"], device="cpu")
            return
        except ValueError as reason:
            message = f"the student runs as native, many times slower than it could: {reason}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    export(model, target, programs=["native"], device="cpu")
