"""The extrapolation grade of an artefact: fitting one to `--data`, and the program that serves it."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ..model.data import Request, open_systems
from ..model.extrapolation.fitting import check_gradable, fitted_grade
from ..model.extrapolation.sample import chosen_atoms
from ..model.potential import Potential
from ..runtime.backends.engine_backend import EngineBackend, GradeBackend
from ..runtime.backends.torch_programs import open_eager
from ..runtime.frames import Floats, Frame
from ..runtime.host.files import PathLike
from .lower import CannotBuild
from .packing import Built, write
from .targets.native.build import build_native
from .verify import probes

TOLERANCES = {"float64": 1e-6, "float32": 0.05}  # of the grade, or of 1 if it is lower
KEPT_FRAMES = 2  # of the model's own, on which the grade is near 1


def with_fitted_grade(model: Potential, data: PathLike) -> Potential:
    """A copy."""
    check_gradable(model)
    systems = open_systems([data], Request.of(model.config))
    choices = chosen_atoms(systems, [np.arange(each.n_frames) for each in systems], len(model.type_map))
    graded = model.rebuilt(model.config)
    graded.grade = fitted_grade(graded, choices)
    return graded


def build_grade(model: Potential) -> Built:
    """A native program without a gradient, held to the eager grade in float64."""
    entry, files = build_native(model.grader())
    names = {role: f"extrapolation/{Path(name).name}" for role, name in entry.members.items()}
    members = {names[role]: files[name] for role, name in entry.members.items()}
    program = Built(replace(entry, members=names), members)

    frames = _test_frames(model)
    expected = _grades(open_eager(model.in_precision("float64").grader(), "cpu", torch.get_num_threads()), frames)
    try:
        found = _grades(_reloaded(model, program), frames)
    except ValueError as error:
        raise CannotBuild.after(error, "running it", "The model may exceed the engine's limits") from error
    difference = float(np.max(abs(found - expected) / expected.clip(min=1)))
    if not difference <= TOLERANCES[entry.precision]:
        raise CannotBuild(f"it differs from the model's by {difference:.1e}. Try --precision float64")
    return Built(replace(program.entry, error={"extrapolation": difference}), members)


def _test_frames(model: Potential) -> list[Frame]:
    reach, random = probes.reach_of(model), np.random.default_rng(0)
    # Shaken, as rounding would decide which of two neighbours at one distance a cap keeps.
    kept = [replace(each, coords=random.normal(each.coords, 1e-3)) for each in model.frames[:KEPT_FRAMES]]
    generated = [probes.dense_frames(model, reach, 0)[0], *probes.small_frames(model, reach)]
    return [probes.with_parameters(model, frame, random) for frame in kept] + generated


def _grades(backend: EngineBackend, frames: list[Frame]) -> Floats:
    (results,) = backend.compute([backend], frames, False)
    return np.concatenate([result.extrapolation for result in results])


def _reloaded(model: Potential, program: Built) -> GradeBackend:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder) / "trial", model, [], program)
        return GradeBackend(model.info, Path(folder) / "trial", torch.get_num_threads())
