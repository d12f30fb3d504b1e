"""Throughput on a GPU, beside what the card can do at most. It needs nothing outside the repository."""

import time

import numpy as np
import pytest
import torch
from harness import WATER_MODEL
from support import DEVICE, needs_gpu, quietly
from table import verdict

from dpaot.export import export
from dpaot.runtime import Runtime

pytestmark = [pytest.mark.gpu, needs_gpu]
SPACING = 3.1  # Angstrom between molecules: the density of water
SIDES = {"fused": (8, 32, 56), "aoti": (8, 24)}  # in molecules


def water(side):
    """Molecules on a shaken lattice, turned at random."""
    random = np.random.default_rng(0)
    oxygen = SPACING * np.indices((side,) * 3).reshape(3, -1).T + random.normal(0, 0.1, (side**3, 3))
    turns = np.linalg.qr(random.normal(size=(side**3, 3, 3)))[0]
    coords = oxygen[:, None] + np.array([[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]) @ turns
    types = np.tile([0, 1, 1], side**3)
    return (
        torch.tensor(coords.reshape(-1, 3), device=DEVICE),
        torch.tensor(types, device=DEVICE),
        side * SPACING * np.eye(3),
    )


def seconds(function, repeats):
    function()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def test_ceilings(rounds, note):
    matrix, block = torch.randn(8192, 8192, device=DEVICE), torch.empty(2**28, device=DEVICE)
    product, copy = rounds(3, lambda: seconds(lambda: matrix @ matrix, 5), lambda: seconds(block.clone, 20))
    note("card", torch.cuda.get_device_name())
    note("TFLOP/s in float32, without TF32", 2e-12 * len(matrix) ** 3 / product)
    note("TB/s, read and written", 2e-12 * block.nbytes / copy)


@pytest.mark.parametrize("kind", SIDES)
def test_water(tmp_path, rounds, note, kind):
    """The atoms drift so that the neighbour list is rebuilt every 20 steps."""
    path = export(WATER_MODEL, tmp_path / "model", programs=[kind], device=DEVICE, precision="float32")
    runtime = Runtime(path, DEVICE, kind)

    def per_atom(side):
        coords, types, box = water(side)
        return seconds(lambda: quietly(runtime.evaluate, coords.add_(0.015), types, box), 40) / len(coords)

    for side, found in zip(
        SIDES[kind], rounds(2, *(lambda side=side: per_atom(side) for side in SIDES[kind])), strict=True
    ):
        note(f"atom-steps/s with {3 * side**3:,} atoms", 1 / found)
        if kind == "fused":
            note(f"the aim on an H100, with {3 * side**3:,} atoms", verdict(1 / found, at_least=2e7))
