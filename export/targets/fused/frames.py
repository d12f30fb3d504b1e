"""The frames on which a fused program is tuned, and the others on which it is then checked."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from ....model.data import Request, open_systems
from ....model.data.frame_choice import choose_frames
from ....model.descriptors.parts.environment import Environment, switch
from ....model.potential import Potential
from ....runtime.frames import Frame
from ....runtime.host.files import PathLike
from ....runtime.library import limits
from ....runtime.neighbors.cells import completed_cell
from ....runtime.neighbors.edges import find_pairs
from ...verify import probes

DATA_FRAMES = 500  # about so many of --data are read, to choose from
BEYOND = 2.0  # generated frames go up to this multiple of the density that the model is for
ABOVE_AVERAGE = 3.0  # how much denser than its average frame a training set is taken to get
JITTER = 1e-3  # Angstrom


class FusedFrames(NamedTuple):
    tuning: list[Frame]
    unseen: list[Frame]
    reach: float  # Angstrom
    density: float  # of the densest generated frames, in atoms per cubic Angstrom
    known: list[Frame]  # those of `tuning` that come from the model or from data
    real: list[Frame]  # the members of `tuning` and `unseen` that are not generated


def fused_frames(model: Potential, data: PathLike | None) -> FusedFrames:
    given, reach = ([], probes.reach_of(model)) if data is None else _data_frames(model, data)
    known = [*model.frames, *given]
    possible = min(probes.densest_lattice(reach), 0.9 * limits().max_neighbors / probes.sphere(model))
    density = min(BEYOND * _density_of_use(model, known), possible)

    real: list[Frame] = []

    def half(seed: int) -> list[Frame]:
        random = np.random.default_rng(seed)
        own = [probes.with_parameters(model, frame, random) for frame in known[seed::2]]
        varied = probes.varied_frames(model, reach, density, seed)
        untied = [_without_ties(model, each, random) for each in own + varied]
        real.extend(untied[: len(own)])
        return probes.dense_frames(model, reach, seed) + untied

    return FusedFrames(half(0) + probes.small_frames(model, reach), half(1), reach, density, known[::2], real)


def _data_frames(model: Potential, path: PathLike) -> tuple[list[Frame], float]:
    """Frames that stand for a data set, and the reach that it calls for."""
    systems = open_systems([path], Request.of(model.config))
    each = math.ceil(DATA_FRAMES / len(systems))
    samples = (
        system.sample(k)
        for system in systems
        for k in np.linspace(0, system.n_frames - 1, min(each, system.n_frames)).round().astype(int).tolist()
    )
    shortest, frames = choose_frames(samples, model.cutoff)
    return frames, probes.reach_for(model, min(shortest, model.min_distance or math.inf))


def _density_of_use(model: Potential, known: list[Frame]) -> float:
    """Atoms per cubic Angstrom, within the cutoff of the most crowded atom that the model is meant for."""
    centers = (find_pairs(frame, model.cutoff).center for frame in known)
    most_neighbors = max((int(np.bincount(center).max(initial=0)) for center in centers), default=0)
    # Without training frames, sel tells. It may be far too generous, which the statistics show.
    credible = probes.ORDINARY if model.frames else max(probes.ORDINARY, ABOVE_AVERAGE * _average_density(model))
    return max(most_neighbors / probes.sphere(model), min(probes.density_of_sel(model), credible))


def _average_density(model: Potential) -> float:
    """That of a uniform gas which would give the model's statistics: 3 S std^2 is the sum of (w / r)^2 over edges."""
    environment = next((each for each in model.modules() if isinstance(each, Environment)), None)
    if environment is None:
        return 0.0
    edge_sum = 3 * sum(model.sel) * float(environment.std[:, 1].max()) ** 2
    r = torch.linspace(probes.reach_of(model), model.cutoff, 100, dtype=torch.float64)
    w = switch(r, environment.rcut_smth, model.cutoff)
    return edge_sum / (4 * math.pi * float(torch.trapezoid(w**2, r)))


def _without_ties(model: Potential, frame: Frame, random: np.random.Generator) -> Frame:
    """Rounding would decide about a pair at the very cutoff, or two at one distance of which a cap keeps one."""
    if model.capped:
        frame = _beyond_own_images(frame, model.cutoff)
    stretch = 1 + JITTER / model.cutoff * random.uniform(0.5, 1)
    coords = stretch * frame.coords + random.uniform(-JITTER, JITTER, frame.coords.shape)
    return replace(frame, coords=coords, box=None if frame.box is None else stretch * frame.box)


def _beyond_own_images(frame: Frame, cutoff: float) -> Frame:
    """Repeats the cell until no atom is its own neighbour, as those come in pairs at one distance."""
    cell = completed_cell(frame.box, frame.pbc)
    widths = 1 / np.linalg.norm(np.linalg.inv(cell), axis=0)
    repeats = np.where(frame.pbc, np.ceil(cutoff / widths), 1).astype(int)
    shifts = np.array(list(itertools.product(*map(range, repeats)))) @ cell
    repeated = frame.of_atoms(np.tile(np.arange(len(frame.types)), len(shifts)))
    box = None if frame.box is None else repeats[:, None] * frame.box
    return replace(repeated, coords=(shifts[:, None] + frame.coords).reshape(-1, 3), box=box)
