"""Surroundings like those that a model will meet, to which its factors are fitted, and frames that stray from them.

A wrong guess here costs speed and never accuracy: the engine gives the whole net to atoms that the factors do not fit.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ....model.descriptors.parts.environment import switch
from ....model.graph.prepare import Prepare
from ....runtime.frames import Frame
from ....runtime.neighbors.edges import edges_of, find_pairs
from ...verify import probes
from .form import Form
from .frames import FusedFrames
from .restated import Restated

POOL_ATOMS = 8000  # from which the typical ones are taken
TYPICAL_ATOMS = 1000  # of each type, at most
LIKELY_SHARE = 0.25  # of generated atoms, those nearest to the model's statistics
STRAYING_ATOMS = 6000
WARM, HOT = 0.06, 0.25  # Angstrom, the most that atoms are shaken


class Surroundings(NamedTuple):
    """Of n atoms of one type. Empty slots have the type -1, and lie at the cutoff."""

    vec: Tensor  # [n, slots, 3]
    types: Tensor  # [n, slots]
    parameters: Tensor  # [n, any]
    held_out: Tensor  # [n]. All the shaken copies of an atom are, or none


class _Atom(NamedTuple):
    vec: Tensor
    types: Tensor
    parameters: Tensor
    held_out: bool
    strangeness: float


def typical_surroundings(whole: Restated, frames: FusedFrames) -> list[Surroundings | None]:
    """For each type: in the known frames if there are any, and else in generated ones with the model's statistics."""
    random = np.random.default_rng(2)
    prune = Prepare([replace(whole.net.lists[0], form="edges", n_counts=0)], [], whole.n_types)
    atoms: list[list[_Atom]] = [[] for _ in range(whole.n_types)]
    for frame in _up_to(POOL_ATOMS, _sources(whole, frames, random)):
        if frames.known:
            frame = _distorted(frame, random.uniform(0, WARM), frames.reach, random)
        edges = edges_of([frame], whole.net.cutoff)
        kept = prune(edges.types, edges.center, edges.neighbor, edges.vec, edges.parameters)[0]
        center, vec = kept["center"], kept["vec"]
        counts = torch.bincount(center, minlength=len(edges.types)).tolist()
        strangeness = _strangeness(whole.forms[0], edges.types, center, vec).tolist()
        of_atoms = zip(vec.split(counts), edges.types[kept["neighbor"]].split(counts), edges.parameters, strict=True)
        for i, own in enumerate(of_atoms):
            atoms[frame.types[i]].append(_Atom(*own, i % 4 == 3, strangeness[i]))

    chosen = []
    for of_type in atoms:
        if frames.known:
            chosen.append([of_type[k] for k in random.permutation(len(of_type))])
        else:
            chosen.append(sorted(of_type, key=lambda atom: atom.strangeness)[: int(LIKELY_SHARE * len(of_type))])
    return [_stacked(each[:TYPICAL_ATOMS], whole.net.cutoff) if each else None for each in chosen]


def straying_frames(whole: Restated, frames: FusedFrames) -> list[Frame]:
    """From typical to far from it. The factors err most in between, on the last atoms that they are trusted with."""
    random = np.random.default_rng(3)
    sources = _up_to(STRAYING_ATOMS, _sources(whole, frames, random))
    return [_distorted(frame, HOT * random.uniform() ** 2, frames.reach, random) for frame in sources]


def _sources(whole: Restated, frames: FusedFrames, random: np.random.Generator) -> Iterator[Frame]:
    for frame in cycle(frames.known):
        yield probes.with_parameters(whole.model, frame, random)
    usual = min(max(_density_of_statistics(whole.forms[0], frames.reach), 0.1 * frames.density), 0.7 * frames.density)
    while True:
        frame = probes.matter_frame(whole.model, frames.reach, usual * random.uniform(0.7, 1.4), random)
        yield _without_close_pairs(frame, frames.reach)


def _up_to(n_atoms: int, frames: Iterator[Frame]) -> Iterator[Frame]:
    for frame in islice(frames, n_atoms // 8):  # tiny frames cost more than their atoms
        yield frame
        n_atoms -= len(frame.types)
        if n_atoms <= 0:
            return


def _distorted(frame: Frame, shake: float, reach: float, random: np.random.Generator) -> Frame:
    stretch = 1 + shake * random.uniform(-0.5, 1)
    coords = stretch * frame.coords + random.normal(0, shake, frame.coords.shape)
    box = None if frame.box is None else stretch * frame.box
    return _without_close_pairs(replace(frame, coords=coords, box=box), reach)


def _without_close_pairs(frame: Frame, reach: float) -> Frame:
    """The engine evaluates those exactly, so they would tell nothing."""
    center, neighbor, _ = find_pairs(frame, reach)
    return frame.of_atoms(np.setdiff1d(np.arange(len(frame.types)), center[center >= neighbor]))


def _sums_of_statistics(form: Form) -> Tensor:
    """[T, 2]: the sums of s and of s^2 over the edges of an average training atom."""
    std = form.statistics.std
    squares = 3 * std[:, 1] ** 2
    mean = (squares - std[:, 0] ** 2).clamp(min=1e-12).sqrt()  # the stored mean is zero with set_davg_zero
    return torch.stack([mean, squares], dim=1) * form.n_slots


def _density_of_statistics(form: Form, reach: float) -> float:
    r = torch.linspace(reach, form.cutoff, 100, dtype=torch.float64)
    w = switch(r, form.statistics.rcut_smth, form.cutoff)
    return float(_sums_of_statistics(form)[:, 0].median() / (4 * math.pi * torch.trapezoid(w * r, r)))


def _strangeness(form: Form, types: Tensor, center: Tensor, vec: Tensor) -> Tensor:
    """[N]: how far an atom's sums are from the statistics. They tell the density, and the bonds of each type."""
    s = form.statistics.raw(vec)[:, :1]
    sums = s.new_zeros(len(types), 2).index_add(0, center, torch.cat([s, s**2], dim=1))
    return (sums / _sums_of_statistics(form)[types]).log().norm(dim=1)


def _stacked(atoms: list[_Atom], cutoff: float) -> Surroundings:
    vec = pad_sequence([atom.vec for atom in atoms], batch_first=True)
    types = pad_sequence([atom.types for atom in atoms], batch_first=True, padding_value=-1)
    vec[..., 0][types < 0] = cutoff
    parameters = torch.stack([atom.parameters for atom in atoms])
    return Surroundings(vec, types, parameters, torch.tensor([atom.held_out for atom in atoms]))
