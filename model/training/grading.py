"""Fits the extrapolation grade at the end of a run."""

from ...runtime.host.warn import warn
from ..extrapolation.fitting import fitted_grade, is_gradable
from ..extrapolation.sample import MOST_ATOMS, chosen_atoms
from ..potential import Potential
from .sampler import Dataset
from .task import Say

# The sample grows with the run, so that it takes a small share of a short one's time.
ATOMS_PER_STEP = 5
FEWEST_ATOMS = 2000


def fit_grade(model: Potential, data: Dataset, n_steps: int, say: Say) -> None:
    """A model that can have no grade is left without one. No fault here may cost the run its last checkpoint."""
    if not is_gradable(model):
        return
    budget = min(max(ATOMS_PER_STEP * n_steps, FEWEST_ATOMS), MOST_ATOMS)
    if budget > FEWEST_ATOMS:  # it may take a while
        say("fitting the extrapolation grade")
    drawn = [
        frames if chance else frames[:0]
        for frames, chance in zip(data.surveyed_frames, data.probabilities, strict=True)
    ]
    try:
        model.grade = fitted_grade(model, chosen_atoms(data.systems, drawn, len(model.type_map), budget))
    except (ValueError, RuntimeError, MemoryError) as error:
        warn(f"the model gets no extrapolation grade: {error}")
