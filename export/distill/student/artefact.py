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
from ...pipeline import export
from ...targets.fused.restated import why_not_fused, why_too_large
from .samples import InMemory


def export_student(model: Potential, samples: Sequence[Sample], target: Path, core_share: float = 1.0) -> None:
    """`samples` stand for the training data. The core begins at this share of their shortest distances."""
    assert model.pair_distances is not None
    model = model.with_core(True, core_share * model.pair_distances)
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
