"""Fits extrapolation grades to random frames, and reads them."""

import numpy as np
from support import quietly, random_frame

from dpaot.model.extrapolation.fitting import fitted_grade
from dpaot.model.extrapolation.sample import Choice
from dpaot.runtime import Runtime
from dpaot.runtime.arguments import to_frames


def usual_frame(seed, n_types=2):
    return random_frame(seed, n=24, n_types=n_types, side=7.5, closest=1.4)


def squeezed(frame, factor):
    coords, types, box = frame
    return factor * coords, types, factor * box


def inputs_for(info, coords):
    """Those that the model needs. They go by an atom's place in the frame, so no change of types moves them."""
    given = {}
    for declared in info.inputs:
        if declared.per_atom:
            given[declared.name] = np.sin(np.arange(len(coords))[:, None] + np.arange(declared.width))
        elif declared.default is None:
            given[declared.name] = declared.nearest_allowed(np.cos(np.arange(declared.width)))
    return given


def with_grade(model, frames):
    """The same model, with a grade for these (coords, types, box)."""
    choices = []
    for coords, types, box in frames:
        (frame,), _ = to_frames(model.info, coords, types, box, None, inputs_for(model.info, coords))
        choices.append(Choice(frame, np.arange(len(types))))
    model.grade = fitted_grade(model, choices)
    return model


def grades_of(source, *frames):
    """Of all atoms of the frames, from a runtime or from what opens as one."""
    runtime = source if isinstance(source, Runtime) else quietly(Runtime, source, "cpu")
    given = [inputs_for(runtime._info, coords) for coords, _, _ in frames]
    inputs = {name: [own[name] for own in given] for name in given[0]}
    results = quietly(runtime.evaluate_batch, frames, extrapolation=True, **inputs)
    return np.concatenate([result.extrapolation for result in results])
