"""How `native` goes with atoms, threads, ranks and batches, and what it takes to export."""

import time

import floor
import numpy as np
import pytest
from harness import OURS, dynamics, exported, per_atom, water, water_script
from peer import for_timing

from dpaot.runtime import Runtime
from dpaot.runtime.frames import Frame
from dpaot.runtime.neighbors.edges import find_pairs

NAMES = {"dpa2": "DPA-2", "dpa3": "DPA-3", "dpa4": "DPA-4"}
# The models are barely trained: in longer steps, atoms would fall into their holes.
TIMESTEP = 0.0001
pytestmark = pytest.mark.filterwarnings("ignore:.*more neighbours than")


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    return lambda name: exported(for_timing(name) / "model.ckpt.pt", name, "native", folder)


def test_export_with_no_compiler(tmp_path, rounds, report):
    def seconds():
        words = "dp-export", for_timing("dpa4") / "model.ckpt.pt", "-o", "model.dpaot", "--programs", "native"
        start = time.monotonic()
        OURS.run("env", f"PATH={OURS.bin}", "CXX=false", *words, folder=tmp_path)
        return time.monotonic() - start

    report("DPA-4", "seconds to export `native` alone", *rounds(1, seconds), at_most=30)


def test_dpa4_up_to_100000_atoms(native, tmp_path, rounds, report):
    """In LAMMPS. The short run is repeated, before and after the long one, as the machine's speed drifts."""
    sizes, runs = {(2, 2, 2): 4, (9, 9, 7): 1}, {}

    def run(copies):
        if copies not in runs or runs[copies].atoms < 10**5:
            script = water_script(native("dpa4"), copies, TIMESTEP)
            runs[copies] = dynamics(OURS, script, tmp_path, sizes[copies], timed=False, warm_up=0)
        return 1e-6 * runs[copies].microseconds

    small_time, large_time = rounds(3, *(lambda copies=copies: run(copies) for copies in sizes))
    small, large = runs.values()
    assert large.thermo[0, 1] / large.atoms == pytest.approx(small.thermo[0, 1] / small.atoms, abs=1e-6)
    case, ratio = f"DPA-4, {large.atoms:,} atoms", (large_time / small_time, f"times that of {small.atoms:,}")
    report(case, "µs per atom in LAMMPS", 1e6 * large_time, ratio=ratio, at_most=1.15)
    report(case, "peak MB in LAMMPS", large.megabytes, at_most=6000)


@pytest.mark.parametrize("name", NAMES)
def test_threads_and_ranks(native, tmp_path, rounds, report, name):
    """1,536 atoms. The floor's own test shows what the machine allows."""
    frame, script = water((2, 2, 2)), water_script(native(name), (2, 2, 2), TIMESTEP)
    steps = 12 if name == "dpa2" else 2
    runtimes = [Runtime(native(name), threads=n) for n in (1, 2)]
    one_thread, two_threads, one_rank, two_ranks, ideal = rounds(
        3,
        *(lambda each=each: per_atom(each, frame, steps * len(frame[0])) for each in runtimes),
        *(lambda n=n: 1e-6 * dynamics(OURS, script, tmp_path, steps, ranks=n, warm_up=0).microseconds for n in (1, 2)),
        lambda: floor.machine()["two_threads"],
    )
    for kind, one, two in (("threads", one_thread, two_threads), ("ranks", one_rank, two_ranks)):
        ratio = one / two, "times as fast as 1"
        quantity = f"µs per atom on 2 {kind}"
        report(f"{NAMES[name]}, 1,536 atoms", quantity, 1e6 * two, ratio=ratio, at_least=min(1.8, ideal))


def crystal(random):
    """2 to 20 atoms, rattled on some sites of a grid in a skewed cell, about as dense as water."""
    n_atoms = random.integers(2, 21)
    sites = random.permutation(list(np.ndindex(3, 3, 3)))[:n_atoms]
    box = np.eye(3) + np.tril(random.uniform(-0.2, 0.2, (3, 3)), -1)
    box *= (n_atoms / random.uniform(0.08, 0.12)) ** (1 / 3)
    return (sites + random.uniform(-0.1, 0.1, sites.shape)) / 3 @ box, random.integers(2, size=n_atoms), box


@pytest.mark.parametrize("name", NAMES)
def test_batch_of_crystals(native, rounds, report, name):
    random, runtime = np.random.default_rng(0), Runtime(native(name), threads=1)
    crystals = [crystal(random) for _ in range(200)]

    def per_edge(frames):
        periodic = (Frame(coords, types.astype(np.int32), box, (True,) * 3) for coords, types, box in frames)
        n_edges = sum(len(find_pairs(frame, runtime.cutoff).center) for frame in periodic)
        start = time.perf_counter()
        runtime.evaluate_batch(frames)
        return (time.perf_counter() - start) / n_edges

    batch, box = rounds(3, lambda: per_edge(crystals), lambda: per_edge([water((2, 2, 3))]))
    ratio = batch / box, "times that of 2,304 atoms of water"
    report(f"{NAMES[name]}, 200 crystals", "µs per edge", 1e6 * batch, ratio=ratio, at_most=1.3)
