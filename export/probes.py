"""The frames on which programs are tuned and checked."""

import math

import numpy as np

from ..model import Model
from ..model.data import Request, open_systems
from ..model.data.survey import shortest_distance
from ..runtime.files import PathLike
from ..runtime.frames import Floats, Frame

DENSEST = 0.12  # atoms per cubic Angstrom; water has 0.10 and copper 0.085
ATOMS = 96
ELEMENTS_PER_FRAME = 4
DATA_FRAMES = 24


def reach_of(model: Model) -> float:
    """The shortest distance that export prepares for: a little below any seen in training."""
    return min(0.9 * model.min_distance if model.min_distance else 0.7, model.cutoff / 2)


def dense_frames(model: Model, reach: float, seed: int) -> list[Frame]:
    """Random packings that fill most of `sel`, with contacts down to `reach`. Every element appears."""
    random = np.random.default_rng(seed)
    n_types, cap = len(model.type_map), model.descriptor.cap
    slots = np.maximum(cap, 1.0) if len(cap) == n_types else np.ones(n_types)
    density = min(0.75 * sum(cap) / (4 / 3 * math.pi * model.cutoff**3), DENSEST, 0.55 / reach**3)
    count = max(6, 2 * math.ceil(n_types / ELEMENTS_PER_FRAME))
    order = random.permutation(n_types)
    frames = []
    for k in range(count):
        present = np.unique(order[(ELEMENTS_PER_FRAME * k + np.arange(ELEMENTS_PER_FRAME)) % n_types])
        types = random.choice(present, ATOMS, p=slots[present] / slots[present].sum())
        types[: len(present)] = present
        side = (ATOMS / (density * (1.0, 1.0, 0.6)[k % 3])) ** (1 / 3)
        frames.append(_frame(model, _pack(random, side, reach), random.permutation(types), side * np.eye(3), random))
    return frames


def data_frames(model: Model, path: PathLike) -> tuple[list[Frame], float]:
    """Frames spread evenly over a data set, and the reach that they call for."""
    systems = open_systems([path], Request.of(model.config))
    every = [(system, k) for system in systems for k in range(system.n_frames)]
    chosen = [every[k] for k in np.unique(np.linspace(0, len(every) - 1, DATA_FRAMES).astype(int))]
    samples = [system.sample(k) for system, k in chosen]
    shortest = min(shortest_distance(samples, model.cutoff), model.min_distance or math.inf)
    return [sample.frame for sample in samples], min(0.9 * shortest, model.cutoff / 2)


def small_frames(model: Model, reach: float) -> list[Frame]:
    """No atom, one atom, no edge, one pair, and an atom among its own images."""
    random = np.random.default_rng(0)
    cutoff = model.cutoff
    layouts = [
        (np.zeros((0, 3)), None),
        (np.zeros((1, 3)), None),
        (np.outer(range(3), [1.5 * cutoff, 0, 0]), None),
        (np.outer(range(2), np.full(3, (reach + cutoff) / 4)), None),
        (np.zeros((1, 3)), cutoff * np.array([[0.9, 0, 0], [0.2, 0.8, 0], [0.1, 0.3, 0.85]])),
    ]
    return [_frame(model, x, random.integers(len(model.type_map), size=len(x)), box, random) for x, box in layouts]


def close_frame(model: Model, reach: float) -> Frame:
    """A pair that is closer than `reach`, and a third atom, of types that see each other if any do."""
    allowed = (~model.prepare.deleted).nonzero().tolist() or [[0, 0]]
    coords = reach * np.array([[0, 0, 0], [0.9, 0, 0], [0, 1.5, 0]])
    return _frame(model, coords, np.array([*allowed[0], allowed[0][1]]), None, np.random.default_rng(0))


def _pack(random: np.random.Generator, side: float, reach: float) -> Floats:
    """Every eighth atom is a close contact of the one before it; the others keep a typical distance."""
    spacing = max(0.8 * side / ATOMS ** (1 / 3), reach)
    coords = np.zeros((0, 3))
    failures = 0
    while len(coords) < ATOMS:
        trials, others = random.uniform(0, side, (64, 3)), coords
        if len(coords) % 8 == 7 and not failures:
            directions = random.normal(size=(64, 3))
            distance = 1.001 * reach + (spacing - reach) * (len(coords) // 8 / (ATOMS // 8)) ** 2
            trials = coords[-1] + distance * directions / np.linalg.norm(directions, axis=1, keepdims=True)
            others = coords[:-1]
        offsets = (trials[:, None] - others + side / 2) % side - side / 2
        gaps = np.linalg.norm(offsets, axis=2).min(axis=1, initial=np.inf)
        if gaps.max() >= spacing * 0.99 ** (failures // 20):
            coords, failures = np.vstack([coords, trials[np.argmax(gaps >= min(spacing, gaps.max()))]]), 0
        else:
            failures += 1
    return coords


def _frame(model: Model, coords: Floats, types: np.ndarray, box: Floats | None, random: np.random.Generator) -> Frame:
    info, head = model.info, model.head
    values = random.normal(size=(len(types) + 1, info.numb_fparam + info.numb_aparam))
    used = values[:, : len(head.parameter_mean)]
    used[:] = head.parameter_mean.numpy() + used / head.parameter_inverse_std.numpy()
    fparam, aparam = values[0, : info.numb_fparam], values[1:, info.numb_fparam :]
    return Frame(coords, types.astype(np.int32), box, (box is not None,) * 3, fparam, aparam)
