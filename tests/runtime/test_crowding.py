"""Atoms that would fill the memory with their pairs are refused before a search lists those."""

import numpy as np
import pytest
import torch
import vesin
from support import DEVICE, ROOT, new_model

from dpaot.model.data.graphs import GraphBuilder
from dpaot.model.data.system import Sample
from dpaot.runtime import Runtime
from dpaot.runtime.frames import Frame
from dpaot.runtime.library import limits
from dpaot.runtime.neighbors import crowding, tensor_search

MAX_NEIGHBORS = 20_000
BOX = 400.0 * np.eye(3)


@pytest.fixture
def no_search(monkeypatch):
    def refuse(*arguments, **keywords):
        pytest.fail("a search began")

    monkeypatch.setattr(vesin, "NeighborList", refuse)
    monkeypatch.setattr(tensor_search, "runs_around", refuse)


@pytest.fixture(params=["cpu", DEVICE, "fused"])
def opened(request, artefact):
    if request.param == "fused":
        return Runtime(artefact("se_e2_a", "fused"), "cpu")
    return Runtime(new_model({"rcut": 5.0}), request.param)


def grid(n, spacing):
    return spacing * np.indices((30, 30, 30)).reshape(3, -1).T[:n]


def heap(kind):
    """15,000 atoms at one place, after 10 of padding and perhaps others."""
    random = np.random.default_rng(0)
    coords = np.full((15_000, 3), 1.7)
    if kind == "blurred":
        coords += random.normal(0, 1e-3, coords.shape)
    if kind == "in other cells":
        coords += random.integers(-30, 30, coords.shape) @ BOX
    if kind == "among others":
        coords = np.vstack([grid(3000, 7.0) + 20, coords])
    coords = np.vstack([np.zeros((10, 3)), coords])
    return coords, np.where(np.arange(len(coords)) < 10, -1, 0).astype(np.int32), None if kind == "open" else BOX


@pytest.mark.parametrize("kind", ["open", "blurred", "in other cells", "among others"])
def test_heap_of_coincident_atoms(opened, no_search, kind):
    coords, types, box = heap(kind)
    with pytest.raises(ValueError, match=r"atoms \d+ and \d+ are coincident") as caught:
        opened.evaluate(coords, types, box)
    i, j = (int(word) for word in str(caught.value).split()[1:4:2])
    assert i != j
    assert min(i, j) >= len(coords) - 15_000
    assert np.linalg.norm((coords[i] - coords[j] + 200) % 400 - 200) < 1e-4


@pytest.mark.parametrize("method", ["vesin", "dense"])
def test_heap_in_training_data(no_search, method):
    coords, types, box = heap("periodic")
    frame = Frame(coords, types, box, (True, True, True))
    with pytest.raises(ValueError, match="frame 7: atoms 10 and 11 are coincident"):
        GraphBuilder(method, 5.0, torch.device("cpu"))([Sample(frame, {}, "frame 7")])


@pytest.mark.parametrize("others", [0, 27_000])
def test_one_neighbour_too_many(opened, no_search, others):
    coords = np.vstack([grid(others, 7.0) + 20, grid(MAX_NEIGHBORS + 2, 0.05)])
    with pytest.raises(ValueError, match=r"atom \d+ has over 20000 neighbours"):
        opened.evaluate(coords, np.zeros(len(coords), dtype=int))


def test_limit_itself_passes():
    """engine/check.cpp does so for the engine."""
    crowding.check_crowding(grid(MAX_NEIGHBORS + 1, 0.05), None, (False, False, False), 5.0)
    names = torch.tensor([4, 7, 9])
    crowding.check_counts(torch.repeat_interleave(torch.tensor([3, MAX_NEIGHBORS, 5])), names)
    with pytest.raises(ValueError, match="atom 7 has over"):
        crowding.check_counts(torch.repeat_interleave(torch.tensor([3, MAX_NEIGHBORS + 1, 5])), names)


def test_manual_states_the_limit():
    assert limits().max_neighbors == MAX_NEIGHBORS
    assert f"| neighbours of an atom | {MAX_NEIGHBORS:,} " in (ROOT / "docs" / "conventions.md").read_text()
