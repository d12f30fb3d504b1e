"""How near `fused` comes to the machine's limit, and how time and memory go with threads and atoms."""

import sys
import time

import floor
import numpy as np
import pytest
from harness import OURS, WATER_MODEL, dynamics, exported, peak_megabytes, per_atom, water, water_script

from dpaot.runtime import Runtime


def test_fitting_net(fused_water, rounds, report):
    """Atoms without neighbours run little but the net. That little counts against it."""
    runtime, (coords, types, _) = Runtime(fused_water, threads=1), water((2, 2, 2))
    apart = np.outer(np.arange(len(coords)), [10.0, 0, 0]), types
    seconds, peak, bandwidth = rounds(
        5, lambda: per_atom(runtime, apart), *(lambda key=key: floor.machine()[key] for key in ("float32", "bandwidth"))
    )
    report("one core", "peak GFLOP/s in float32", peak / 1e9)
    report("one core", "GB/s from memory", bandwidth / 1e9)
    rate = floor.lone_atom_operations(fused_water) / seconds
    report("the fitting net of `fused`", "GFLOP/s", rate / 1e9, ratio=(rate / peak, "of the peak"), at_least=0.7)


def test_two_threads(fused_water, rounds, report):
    frame, runtimes = water((4, 4, 4)), [Runtime(fused_water, threads=n) for n in (1, 2)]
    one, two, ideal = rounds(
        7, *(lambda each=each: per_atom(each, frame) for each in runtimes), lambda: floor.machine()["two_threads"]
    )
    # A machine whose two cores share their units cannot reach 1.8.
    ratio = one / two, "times as fast as 1"
    report("12,288 atoms", "µs per atom on 2 threads", 1e6 * two, ratio=ratio, at_least=min(1.8, ideal))


def test_small_input(fused_water, rounds, report):
    runtime = Runtime(fused_water, threads=1)
    small, large = rounds(7, *(lambda frame=frame: per_atom(runtime, frame) for frame in (water(), water((4, 4, 4)))))
    ratio = small / large, "times that of 12,288"
    report("192 atoms", "µs per atom in `evaluate`", 1e6 * small, ratio=ratio, at_most=1.3)


def test_own_search(fused_water, tmp_path, rounds, report):
    def per_atom_with(neighbors):
        script = water_script(f"{fused_water} neighbors {neighbors}", (4, 4, 4))
        return 1e-6 * dynamics(OURS, script, tmp_path, 40).microseconds

    own, listed = rounds(5, lambda: per_atom_with("auto"), lambda: per_atom_with("lammps"))
    ratio = listed / own, "times as fast as with LAMMPS's list"
    report("12,288 atoms", "µs per atom with the engine's search", 1e6 * own, ratio=ratio, at_least=1)


def test_up_to_a_million_atoms(fused_water, tmp_path, rounds, report):
    """In LAMMPS. The short runs are repeated, before and after the long one, as the machine's speed drifts."""
    sizes, runs = {(2, 2, 2): 400, (4, 4, 4): 50, (8, 8, 8): 10, (19, 25, 11): 10}, {}

    def run(copies):
        if copies not in runs or runs[copies].atoms < 10**6:
            script = water_script(fused_water, copies)
            runs[copies] = dynamics(OURS, script, tmp_path, sizes[copies], timed=False, warm_up=0)
        return 1e-6 * runs[copies].microseconds

    times = rounds(3, *(lambda copies=copies: run(copies) for copies in sizes))
    for seconds, each in zip(times, runs.values(), strict=True):
        ratio = seconds / min(times), "times the fastest size"
        report(f"{each.atoms:,} atoms", "µs per atom in LAMMPS", 1e6 * seconds, ratio=ratio, at_most=1.15)
    report(f"{each.atoms:,} atoms", "peak MB in LAMMPS", each.megabytes, at_most=3000)
    assert max(each.megabytes for each in runs.values()) < 3000


@pytest.mark.parametrize("driver", ["LAMMPS", "Python"])
def test_aoti_on_100000_atoms(tmp_path, rounds, report, driver):
    model, copies = exported(WATER_MODEL, "water", "aoti", tmp_path), (9, 9, 7)
    np.savez(tmp_path / "frame.npz", *water(copies))
    script = f"import numpy, dpaot.runtime as r; r.Runtime('{model}').evaluate(*numpy.load('frame.npz').values())"
    (tmp_path / "in.lammps").write_text(f"{water_script(model, copies)}\nrun 0\n")
    words = {
        "LAMMPS": ["lmp", "-in", "in.lammps"],
        "Python": [sys.executable, "-c", script],
    }

    def run():
        start = time.monotonic()
        megabytes = peak_megabytes(OURS.run(*words[driver], folder=tmp_path))
        report("108,864 atoms through `aoti`", f"peak MB in {driver}", megabytes, at_most=4000)
        assert megabytes < 4000
        return time.monotonic() - start

    rounds(1, run)
