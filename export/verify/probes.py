"""Generated frames, on which programs are tuned and checked."""

import math
from dataclasses import replace

import numpy as np

from ...model.kept_frames import bare_frame
from ...model.potential import Potential
from ...runtime.frames import Floats, Frame

ORDINARY = 0.12  # atoms per cubic Angstrom; water has 0.10 and copper 0.085
RANDOM_PACKING = 0.55  # atoms per cubed shortest distance, which placing them one by one still reaches
LATTICE_ROOM = 1.15  # the least spacing of a lattice, in units of the reach; the rest is room to rattle
USUAL_BOND = 0.7 / 0.9  # Angstrom, the shortest in a model that records none
ABOVE_TABLE = 1.12  # times its start, so that a close frame is still within it
ATOMS = 96
FEW_ATOMS = 32  # in a frame where each has very many neighbours
ELEMENTS_PER_FRAME = 4
FCC = np.array([[0, 0, 0], [0, 0.5, 0.5], [0.5, 0, 0.5], [0.5, 0.5, 0]])


def reach_of(model: Potential) -> float:
    """The shortest distance that export prepares for: a little below any seen in training."""
    return reach_for(model, model.min_distance or USUAL_BOND)


def reach_for(model: Potential, shortest_distance: float) -> float:
    if model.core:  # the net then sees nothing closer
        shortest_distance = min(shortest_distance, max(0.999 * float(model.core.radius.min()), shortest_distance / 2))
    return max(min(0.9 * shortest_distance, model.cutoff / 2), ABOVE_TABLE * model.least_distance)


def sphere(model: Potential) -> float:
    """The volume within the cutoff."""
    return 4 / 3 * math.pi * model.cutoff**3


def density_of_sel(model: Potential) -> float:
    """Atoms per cubic Angstrom that fill most of `sel`."""
    return 0.75 * sum(model.sel) / sphere(model) if model.sel else ORDINARY


def densest_lattice(reach: float) -> float:
    """Atoms per cubic Angstrom. Matter that is much denser has pairs closer than `reach`."""
    return math.sqrt(2) / (LATTICE_ROOM * reach) ** 3


def dense_frames(model: Potential, reach: float, seed: int) -> list[Frame]:
    """Random packings of ordinary density, with contacts down to `reach`. Every element appears."""
    random = np.random.default_rng(seed)
    n_types, cap = len(model.type_map), model.sel
    slots = np.maximum(cap, 1.0) if len(cap) == n_types else np.ones(n_types)
    density = min(density_of_sel(model), ORDINARY, RANDOM_PACKING / reach**3)
    frames = []
    for k, present in enumerate(_element_groups(model, 6, random)):
        types = random.choice(present, ATOMS, p=slots[present] / slots[present].sum())
        types[: len(present)] = present
        side = (ATOMS / (density * (1.0, 1.0, 0.6)[k % 3])) ** (1 / 3)
        coords = _pack(random, ATOMS, side, reach)
        frames.append(_frame(model, coords, random.permutation(types), side * np.eye(3), random))
    return frames


def varied_frames(model: Potential, reach: float, densest: float, seed: int) -> list[Frame]:
    """Packings and rattled crystals of any composition, from a gas up to `densest` atoms per cubic Angstrom."""
    random = np.random.default_rng([seed, 1])
    packed = min(densest, RANDOM_PACKING / reach**3)
    recipes = [(_pack, packed), (_crystal, densest), (_pack, 0.7 * packed), (_crystal, 0.6 * densest)]
    recipes.append((_pack, 0.1 * min(packed, ORDINARY)))
    frames = []
    for k, present in enumerate(_element_groups(model, len(recipes), random)):
        arrange, density = recipes[k % len(recipes)]
        n_atoms = ATOMS if arrange is _pack and density <= 2 * ORDINARY else FEW_ATOMS
        types = random.choice(present, n_atoms, p=random.dirichlet(np.ones(len(present))))
        side = (n_atoms / density) ** (1 / 3)
        frames.append(_frame(model, arrange(random, n_atoms, side, reach), types, side * np.eye(3), random))
    return frames


def matter_frame(model: Potential, reach: float, density: float, random: np.random.Generator) -> Frame:
    """A liquid of small molecules or of atoms, or a rattled crystal. Pairs may be closer than `reach`."""
    present = random.permutation(len(model.type_map))[:ELEMENTS_PER_FRAME]
    size = int(random.integers(5))  # of a molecule; 0 makes a crystal
    n_atoms = ATOMS if size else 108
    side = (n_atoms / density) ** (1 / 3)
    types = random.choice(present, n_atoms, p=random.dirichlet(np.ones(len(present))))
    if size < 2:
        coords = (_pack if size else _crystal)(random, n_atoms, side, reach)
    else:
        coords = _molecules(random, n_atoms // size, size, side, reach * random.uniform(1.15, 1.6))
        # One element at the centres, and mostly one other around them.
        types = np.where(random.uniform(size=n_atoms) < 0.8, present[-1], types)
        types[: n_atoms // size] = present[0]
    return _frame(model, coords, types, side * np.eye(3), random)


def small_frames(model: Potential, reach: float) -> list[Frame]:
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


def close_frame(model: Potential, reach: float) -> Frame:
    """A pair that is closer than `reach`, and a third atom, of types that see each other if any do."""
    allowed = (~model.prepare.deleted).nonzero().tolist() or [[0, 0]]
    coords = reach * np.array([[0, 0, 0], [0.9, 0, 0], [0, 1.5, 0]])
    return _frame(model, coords, np.array([*allowed[0], allowed[0][1]]), None, np.random.default_rng(0))


def with_parameters(model: Potential, frame: Frame, random: np.random.Generator) -> Frame:
    """With inputs that are spread as in training."""
    mean, deviation = (each.numpy() for each in model.usual_inputs())
    values = mean + deviation * random.normal(size=(len(frame.types) + 1, len(mean)))
    inputs = {}
    for declared in model.config.inputs:
        columns = values[:, model.columns_of(declared.name)]
        inputs[declared.name] = columns[1:] if declared.per_atom else declared.nearest_allowed(columns[0])
    return replace(frame, inputs=inputs)


def _element_groups(model: Potential, at_least: int, random: np.random.Generator) -> list[np.ndarray]:
    """The types of each frame. The first half of the groups has them all, and so has the second."""
    n_types = len(model.type_map)
    count = max(at_least, 2 * math.ceil(n_types / ELEMENTS_PER_FRAME))
    order = random.permutation(n_types)
    return [np.unique(order[(ELEMENTS_PER_FRAME * k + np.arange(ELEMENTS_PER_FRAME)) % n_types]) for k in range(count)]


def _pack(random: np.random.Generator, n_atoms: int, side: float, reach: float) -> Floats:
    """Every eighth atom is a close contact of the one before it; the others keep a typical distance."""
    spacing = max(0.8 * side / n_atoms ** (1 / 3), reach)
    coords = np.zeros((0, 3))
    failures = 0
    while len(coords) < n_atoms:
        trials, others = random.uniform(0, side, (64, 3)), coords
        if len(coords) % 8 == 7 and not failures:
            directions = random.normal(size=(64, 3))
            distance = 1.001 * reach + (spacing - reach) * (len(coords) // 8 / (n_atoms // 8)) ** 2
            trials = coords[-1] + distance * directions / np.linalg.norm(directions, axis=1, keepdims=True)
            others = coords[:-1]
        offsets = (trials[:, None] - others + side / 2) % side - side / 2
        gaps = np.linalg.norm(offsets, axis=2).min(axis=1, initial=np.inf)
        if gaps.max() >= spacing * 0.99 ** (failures // 20):
            coords, failures = np.vstack([coords, trials[np.argmax(gaps >= min(spacing, gaps.max()))]]), 0
        else:
            failures += 1
    return coords


def _molecules(random: np.random.Generator, count: int, size: int, side: float, bond: float) -> Floats:
    """The centres come first. Each further atom takes the roomiest of some places around its centre."""
    coords = centers = _pack(random, count, side, min(2 * bond, 0.75 * side / count ** (1 / 3)))
    for _ in range(size - 1):
        directions = random.normal(size=(count, 8, 3))
        lengths = bond * random.uniform(0.9, 1.1, (count, 1, 1))
        trials = centers[:, None] + lengths * directions / np.linalg.norm(directions, axis=2, keepdims=True)
        gaps = np.linalg.norm((trials[:, :, None] - coords + side / 2) % side - side / 2, axis=3)
        gaps[range(count), :, range(count)] = np.inf
        coords = np.vstack([coords, trials[range(count), gaps.min(axis=2).argmax(axis=1)]])
    return coords


def _crystal(random: np.random.Generator, n_atoms: int, side: float, reach: float) -> Floats:
    """Rattled fcc. In a shell of neighbours at one distance, the errors of the edges add up instead of cancelling."""
    cells = round((n_atoms / len(FCC)) ** (1 / 3))
    sites = (np.indices((cells,) * 3).reshape(3, -1).T[:, None] + FCC).reshape(-1, 3) * side / cells
    spacing = side / cells / math.sqrt(2)
    directions = random.normal(size=sites.shape)
    farthest = min(0.1 * spacing, (spacing - reach) / 2)
    return sites + farthest * directions / np.linalg.norm(directions, axis=1, keepdims=True)


def _frame(
    model: Potential, coords: Floats, types: np.ndarray, box: Floats | None, random: np.random.Generator
) -> Frame:
    return with_parameters(model, bare_frame(coords, types, box, (box is not None,) * 3), random)
