"""What the drivers add to the fused program: MPI, Python, and long runs."""

import re
import time

import numpy as np
from ase import Atoms, units
from ase.md.velocitydistribution import MaxwellBoltzmannDistribution
from harness import OURS, dynamics, water, water_dynamics, water_script

from dpaot.lammps_interface.headers import installed
from dpaot.runtime import Runtime

COPPER = """
units metal
lattice fcc 3.615
region box block 0 16 0 16 0 12
create_box 1 box
create_atoms 1 box
pair_style eam
pair_coeff 1 1 {}
velocity all create 330 1
fix 1 all nve
"""


def test_two_ranks(fused_water, tmp_path, rounds, report):
    """12,288 atoms. LAMMPS's own eam shows what the machine allows."""
    scripts = {
        "deepmd": (water_script(fused_water, (4, 4, 4)), 60),
        "eam": (COPPER.format(installed("lammps", "Cu_u3.eam")), 600),
    }
    runs = [(script, tmp_path, steps, True, ranks) for script, steps in scripts.values() for ranks in (1, 2)]
    times = rounds(3, *(lambda run=run: 1e-6 * dynamics(OURS, *run).microseconds for run in runs))
    one, two, eam_on_one, eam_on_two = times
    target = min(1.8, eam_on_one / eam_on_two)
    report(
        "12,288 atoms", "µs per atom on 2 ranks", 1e6 * two, ratio=(one / two, "times as fast as 1"), at_least=target
    )


def test_loop_in_python(fused_water, tmp_path, rounds, report):
    """Velocity Verlet in NumPy, on the same 1,536 atoms."""
    steps, dt, runtime = 300, 0.5 * units.fs, Runtime(fused_water, threads=1)
    coords, types, box = water((2, 2, 2))
    atoms = Atoms(positions=coords, masses=np.array([16.0, 2.0])[types])
    MaxwellBoltzmannDistribution(atoms, temperature_K=330, rng=np.random.default_rng(0))

    def python():
        x, v, kick = atoms.get_positions(), atoms.get_velocities(), dt / 2 / atoms.get_masses()[:, None]
        forces, start = runtime.evaluate(x, types, box).forces, time.perf_counter()
        for _ in range(steps):
            v += kick * forces
            x += dt * v
            forces = runtime.evaluate(x, types, box).forces
            v += kick * forces
        return (time.perf_counter() - start) / steps / len(x)

    ours, lammps = rounds(3, python, lambda: 1e-6 * water_dynamics(OURS, fused_water, tmp_path, steps).microseconds)
    ratio = ours / lammps, "times that of LAMMPS"
    report("1,536 atoms", "µs per atom in a Python loop", 1e6 * ours, ratio=ratio, at_most=1.2)


def test_memory_over_20000_steps(fused_water, tmp_path, rounds, report):
    """192 atoms, and two models with a deviation file."""
    watch = """run 20000 post no every 2000 'shell "grep VmRSS /proc/$PPID/status >> memory"'"""
    # The briefly trained model holds water together for a few ps. A collapse would rightly take more memory.
    script = water_script(f"{fused_water} {fused_water} out_freq 10 atomic", (1, 1, 1), timestep=0.0001) + watch
    rounds(1, lambda: 1e-6 * dynamics(OURS, script, tmp_path, 100, timed=False).microseconds)
    megabytes = np.array(re.findall(r"\d+", (tmp_path / "memory").read_text()), dtype=float) / 1024
    report("two models with a deviation file", "MB of growth in 20,000 steps", np.ptp(megabytes), at_most=1)
    assert len(megabytes) == 10
    assert np.ptp(megabytes) < 1
