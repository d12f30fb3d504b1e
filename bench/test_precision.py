"""What float32 does to finite differences, and that exporting in float64 mends it."""

import time

import numpy as np
from harness import WATER_MODEL, data

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime

# The step in Angstrom -> the error that is allowed, in float32 and in float64.
ALLOWED = {1e-2: (1e-3, 1e-3), 1e-3: (1e-3, 1e-5), 1e-4: (1e-2, 1e-7), 1e-6: (1.0, 1e-8)}


def test_force_constants(tmp_path, rounds, note):
    """Central differences of the forces on a frame of water, for every twelfth coordinate."""
    folder = data("water/data_3")
    coords = np.load(folder / "set.000" / "coord.npy")[0].reshape(-1, 3).astype(np.float64)
    box = np.load(folder / "set.000" / "box.npy")[0].reshape(3, 3).astype(np.float64)
    types = np.loadtxt(folder / "type.raw", dtype=int)
    moves = np.eye(coords.size)[::12].reshape(-1, *coords.shape)
    runtimes = {}
    for precision in ("float32", "float64"):
        file = export(load(WATER_MODEL), tmp_path / f"{precision}.dpaot", programs=["fused"], precision=precision)
        runtimes[precision] = Runtime(file)

    def force_constants(precision, step):
        behind, ahead = (runtimes[precision].evaluate(coords + h * moves, types, box).forces for h in (-step, step))
        return (behind - ahead) / (2 * step)

    def seconds():
        start = time.perf_counter()
        force_constants("float32", 1e-2)
        return time.perf_counter() - start

    rounds(1, seconds)
    exact = force_constants("float64", 1e-5)
    for step, limits in ALLOWED.items():
        for precision, limit in zip(runtimes, limits, strict=True):
            error = np.linalg.norm(force_constants(precision, step) - exact) / np.linalg.norm(exact)
            note(f"relative error with a step of {step:g} A in {precision}", float(error))
            assert error < limit
