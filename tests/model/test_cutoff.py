"""A pair exactly at a cutoff. test_physics.py holds every backend to the same rule."""

import numpy as np
import pytest
import torch
from lammps_support import needs_lammps, single_point
from support import DEVICE, assert_close, command, model_file, quietly

from dpaot.model import load
from dpaot.model.data.graphs import GraphBuilder
from dpaot.model.data.system import Sample
from dpaot.runtime import Committee, Runtime
from dpaot.runtime.frames import Frame
from dpaot.runtime.neighbors import tensor_search
from dpaot.runtime.neighbors.edges import find_pairs

JUMPS = "se_e2_a_one_side_excluded"  # its cutoff is 5 A
WITHIN_TWO_SPACINGS = 6 + 12 + 8 + 6  # neighbours in a simple cubic lattice


def lattice(cutoff, seed=None):
    """(coords, types, box) of a simple cubic lattice of half the cutoff. A seed turns, moves and unwraps it."""
    coords, box = np.indices((3, 2, 1)).reshape(3, -1).T * cutoff / 2, np.diag([3, 2, 1]) * cutoff / 2
    if seed is not None:
        random = np.random.default_rng(seed)
        turn = np.linalg.qr(random.normal(size=(3, 3)))[0]
        coords = (coords + random.integers(-20, 20, (6, 3)) @ box + random.normal(0, 50, 3)) @ turn
        box = box @ turn
    return coords, np.array([0, 1, 2, 2, 1, 1], np.int32), box


def centers_found_by(search, coords, types, box, cutoff):
    frame = Frame(coords, types, box, (True, True, True))
    if search == "engine":
        return find_pairs(frame, cutoff).center
    if search in ("tensors", "triton"):
        x = torch.tensor(coords, device=DEVICE)
        listed = tensor_search.TensorSearch(x, box, frame.pbc, cutoff, 1.0, torch.arange(len(x)))
        return listed.near(listed.placed(x, box))[0].cpu()
    return GraphBuilder(search, cutoff, torch.device("cpu"))([Sample(frame, {}, "")]).edges.center


@pytest.mark.parametrize(
    "search",
    ["vesin", "engine", "dense", "tensors", *(pytest.param(name, marks=pytest.mark.full) for name in ("nv", "triton"))],
)
def test_searches_keep_pairs_at_the_cutoff_and_none_beyond(search, monkeypatch):
    if search == "nv":
        pytest.importorskip("nvalchemiops")
    if search == "triton":
        near = pytest.importorskip("dpaot.runtime.triton.search").near
        monkeypatch.setattr(tensor_search, "fastest_near", lambda device: near)
    for cutoff, seed in ((6.0, None), (5.3, 0)):
        for shorter_by, count in ((0, WITHIN_TWO_SPACINGS), (1e-10, WITHIN_TWO_SPACINGS - 6)):
            centers = centers_found_by(search, *lattice(cutoff, seed), cutoff - shorter_by)
            assert np.bincount(centers).tolist() == [count] * 6


def test_neighbor_stat_counts_them(here, capsys):
    (here / "cubic.xyz").write_text('1\nLattice="2.65 0 0 0 2.65 0 0 0 2.65" pbc="T T T"\nPo 0.3 7.1 -4.9\n')
    assert not command("dp", "neighbor-stat", "-s", "cubic.xyz", "-r", 5.3)
    assert f"max_nbor_size: [{WITHIN_TWO_SPACINGS}]" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("case", "radius", "array", "is_kept"),
    [("dpa2_small", 4.0, "messages.filled", True), ("dpa3_overflow", 3.7, "angular.has", False)],
)
def test_inner_cutoffs(case, radius, array, is_kept):
    """As in DeePMD-kit, a block of DPA-2 takes an edge at its cutoff, and the angles of DPA-3 do not."""
    prepare = load(model_file(case)).prepare
    for gap, expected in ((-1e-9, True), (-1e-14, is_kept), (0, is_kept), (1e-14, is_kept), (1e-9, False)):
        vec = torch.tensor([[radius + gap, 0, 0], [-radius - gap, 0, 0]], dtype=torch.float64)
        pair = torch.tensor([0, 1])
        inputs, _ = prepare(pair, pair, pair.flip(0), vec, torch.zeros(2, 0))
        assert int(inputs[array].sum()) == 2 * expected, gap


@pytest.fixture(scope="module")
def inside(runtime):
    """The energy of the lattice with its pairs at the cutoff counted, from one that is a little smaller."""
    coords, types, box = lattice(5.0)
    smaller, larger = (
        quietly(runtime(JUMPS, "eager").evaluate, scale * coords, types, scale * box).energy
        for scale in (1 - 1e-10, 1 + 1e-10)
    )
    assert abs(smaller - larger) > 1e-3
    return smaller


@pytest.mark.parametrize("path", ["eager", "device", "fused", "committee"])
def test_model_that_jumps_there(artefact, inside, path):
    if path == "committee":  # which prunes the engine's list
        driver = Committee([artefact(JUMPS, "fused")] * 2, "cpu")
    elif path == "fused":
        driver = Runtime(artefact(JUMPS, "fused"), "cpu")
    else:
        driver = Runtime(load(model_file(JUMPS)), DEVICE if path == "device" else "cpu")
    for seed in (None, 0, 1, 2):
        assert_close(quietly(driver.evaluate, *lattice(5.0, seed)).energy, inside, atol=1e-5)


@needs_lammps
@pytest.mark.compiles
@pytest.mark.parametrize(
    ("kind", "device"),
    [("fused", "cpu"), *(pytest.param("torchscript", d, marks=pytest.mark.full) for d in ("cpu", DEVICE))],
)
def test_model_that_jumps_there_in_lammps(artefact, inside, tmp_path, kind, device):
    coords, types, box = lattice(5.0)
    lines = [f"pair_style deepmd {artefact(JUMPS, kind)} device {device}", "pair_coeff * *"]
    found = single_point(tmp_path, (coords + np.array([0.1, 0.7, 1.3]) / 3, types, box), lines, n_types=3)
    assert_close(found["energy"], inside, atol=1e-5)
