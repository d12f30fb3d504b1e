"""Seeded awkward frames: the searches are held to a plain loop, and every backend to the eager model."""

import itertools

import numpy as np
import pytest
import torch
from cases import rows
from support import DEVICE, assert_close, parameters_for, quietly

from dpaot.model import load
from dpaot.model.data.graphs import vesin_pairs
from dpaot.runtime import Runtime
from dpaot.runtime.frames import Frame
from dpaot.runtime.neighbors.edges import find_pairs
from dpaot.runtime.neighbors.tensor_search import TensorSearch

SEEDS = range(32)


def awkward_frame(seed):
    """A skewed cell of either hand in any orientation, with clumps and voids, and atoms many cells away."""
    random = np.random.default_rng(seed)
    pbc = np.array([seed & 1, seed & 2, seed & 4]) == 0
    skew = np.eye(3) + np.tril(random.uniform(-1.2, 1.2, (3, 3)), -1) * random.random()
    turn = np.linalg.qr(random.normal(size=(3, 3)))[0]
    box = skew @ np.diag(random.choice([3.1, 6.0, 11.0, 30.0], 3) * random.uniform(1, 1.2, 3)) @ turn
    box[0] *= np.sign(np.linalg.det(box)) * (-1) ** (seed >> 3)
    images = np.array(list(itertools.product(*(range(-2 * on, 2 * on + 1) for on in pbc)))) @ box
    clumps, coords = random.random((random.integers(1, 4), 3)) @ box, np.zeros((0, 3))
    for _ in range(random.integers(2, 50)):
        trial = clumps[random.integers(len(clumps))] + random.normal(0, random.choice([1.0, 3.0]), 3)
        offsets = coords - trial
        offsets -= (np.round(offsets @ np.linalg.inv(box)) * pbc) @ box
        if (np.linalg.norm(offsets[:, None] + images, axis=2) > 0.9).all():
            coords = np.vstack([coords, trial])
    coords += (random.integers(-1, 2, coords.shape) * random.choice([0, 1, 40]) * pbc) @ box + random.normal(0, 30, 3)
    types = random.choice([0, 1, -1], len(coords), p=[0.45, 0.45, 0.1])
    return {"coords": coords, "types": types, "box": box, "pbc": tuple(pbc.tolist())}


def in_order(center, neighbor, vec):
    table = np.column_stack([center, neighbor, vec])
    return table[np.lexsort(np.round(table, 5).T)]


@pytest.mark.parametrize("seed", SEEDS)
def test_searches_find_every_pair(seed):
    x, _, box, pbc = awkward_frame(seed).values()
    reach = np.ceil(5 * np.linalg.norm(np.linalg.inv(box), axis=0) + 0.5).astype(int) * pbc
    vec = x[None] - x[:, None]
    vec -= (np.round(vec @ np.linalg.inv(box)) * pbc) @ box
    vec = vec[:, :, None] + np.array(list(itertools.product(*(range(-n, n + 1) for n in reach)))) @ box
    near = np.nonzero((np.linalg.norm(vec, axis=3) < 5) & vec.any(axis=3))
    expected = in_order(*near[:2], vec[near])
    frame = Frame(x, np.zeros(len(x), np.int32), box, pbc)
    listed = TensorSearch(torch.tensor(x), box, pbc, 5.0, 1.0, torch.arange(len(x)))
    for pairs in (
        find_pairs(frame, 5.0),
        vesin_pairs(frame, 5.0),
        listed.near(listed.placed(torch.tensor(x), box))[:3],
    ):
        assert len(pairs[0]) == len(expected)
        if len(expected):
            assert_close(in_order(*pairs), expected, atol=1e-10)


def assert_alike(found, expected, tolerance, note=""):
    compared = [
        name for name in ("atom_energy", "forces", "atom_virial", "atom_tensor") if getattr(expected, name) is not None
    ]
    assert compared
    for name in compared:
        scale = max(1, np.abs(getattr(expected, name)).max()) * (5 if name == "atom_virial" else 1)  # the cutoff
        assert_close(getattr(found, name), getattr(expected, name), atol=tolerance * scale, err_msg=f"{name} {note}")


def is_plain(case):
    return not (case.parameters or case.single_precision or "." in case.name)


@pytest.mark.parametrize(
    ("case", "backend"),
    rows(lambda case: case.compiled_in_ci, ("aoti", "torchscript", "onnx")) + rows(is_plain, ["native"]),
)
def test_programs_follow_the_eager_model(runtime, case, backend):
    for seed in SEEDS:
        inputs = awkward_frame(seed) | parameters_for(runtime(case.name, "eager"), [])
        found, expected = (
            quietly(runtime(case.name, each).evaluate, **inputs, atomic=True) for each in (backend, "eager")
        )
        assert_alike(found, expected, 1e-10, f"seed {seed}")


@pytest.mark.slow
@pytest.mark.parametrize("path", ["fused", "device"])
def test_paths_with_a_search_of_their_own_follow_the_eager_model(committee, path):
    """The model has no cap: which of two equally distant images a cap keeps is arbitrary."""
    model = load(committee[2])
    eager, other = Runtime(model, "cpu"), Runtime(committee[2], "cpu") if path == "fused" else Runtime(model, DEVICE)
    for seed in SEEDS:
        found, expected = (quietly(each.evaluate, **awkward_frame(seed), atomic=True) for each in (other, eager))
        assert_alike(found, expected, 1e-6 if path == "fused" else 1e-10, f"seed {seed}")
