"""Runs either program on one core, and reads its times and its memory."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import ase.io
import numpy as np
import pytest
from composite_support import write_table

from dpaot.runtime.host.machine import cpu_flags

ROOT = Path(__file__).parents[1]
WATER_MODEL = ROOT / "bench" / "models" / "water_trained.pt"
DATA = Path(os.environ.get("DPAOT_BENCH_DATA", ROOT.parent / "shared" / "data"))
ONE_THREAD = {
    **dict.fromkeys(("OMP_NUM_THREADS", "DP_INTRA_OP_PARALLELISM_THREADS", "DP_INTER_OP_PARALLELISM_THREADS"), "1"),
    "NUM_WORKERS": "0",
}
# For timings, on both sides: they spare DeePMD-kit up to half its time in page faults.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "2000000000", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
# A child starts with the peak memory of its parent, so a small process stands in between.
MEASURE = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]);"
    "print('\\npeak kB', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


def by_vectors(with_avx512, without):
    """A target for this machine."""
    return with_avx512 if "avx512f" in cpu_flags() else without


def data(relative):
    if not (DATA / relative).exists():
        pytest.skip(f"needs {DATA / relative}; set DPAOT_BENCH_DATA")
    return DATA / relative


@dataclass(frozen=True)
class Side:
    name: str
    bin: Path

    def start(self, words, folder, timed):
        environment = {key: value for key, value in os.environ.items() if key not in KEEP_MEMORY}
        environment |= ONE_THREAD | (KEEP_MEMORY if timed else {}) | {"PATH": f"{self.bin}:{os.environ['PATH']}"}
        with open(folder / "output.log", "w") as log:
            command = [sys.executable, "-S", "-c", MEASURE, *map(str, words)]
            return subprocess.Popen(
                command, cwd=folder, env=environment, stdout=log, stderr=log, stdin=subprocess.DEVNULL
            )

    def run(self, *words, folder, timed=False):
        """Returns the output."""
        return finished(self.start(words, folder, timed), folder)


def finished(process, folder):
    status = process.wait()
    output = (folder / "output.log").read_text()
    assert status == 0, output[-3000:]
    return output


OURS = Side("dpaot", Path(sys.executable).parent)


def installed_peer(variable, default):
    folder = Path(os.environ.get(variable, ROOT / default)) / "bin"
    return Side("DeePMD-kit", folder) if (folder / "dp").exists() else None


def _peer(variable, default):
    return installed_peer(variable, default) or pytest.skip("needs DeePMD-kit; `make bench` installs it")


def deepmd():
    return _peer("DEEPMD_VENV", ".venv-deepmd")


def deepmd_tensorflow():
    return _peer("DEEPMD_TF_VENV", ".venv-deepmd-tf")


def peak_megabytes(output):
    return int(re.findall(r"peak kB (\d+)", output)[-1]) / 1024


@dataclass(frozen=True)
class Dynamics:
    microseconds: float  # per atom and step
    megabytes: float
    atoms: int
    thermo: np.ndarray  # step, potential energy, total energy


def water(copies=(1, 1, 1)):
    """The arguments of `evaluate` for the structure of the LAMMPS runs."""
    atoms = ase.io.read(data("water/water.lmp"), format="lammps-data", atom_style="atomic").repeat(copies)
    return atoms.positions, atoms.arrays["type"] - 1, atoms.cell.array


def per_atom(runtime, frame, atoms=30_000):
    """Seconds, with the neighbour list kept as in a run."""
    calls = max(atoms // len(frame[0]), 1)
    runtime.evaluate(*frame)
    start = time.perf_counter()
    for _ in range(calls):
        runtime.evaluate(*frame)
    return (time.perf_counter() - start) / calls / len(frame[0])


def exported(source, name, program, folder):
    """DPAOT_TEST_KEEP spares exporting it again."""
    path = Path(os.environ.get("DPAOT_TEST_KEEP", folder)).absolute() / f"bench-{name}-{program}.dpaot"
    if not path.exists():
        OURS.run("dp-export", source, "-o", path, "--programs", program, folder=folder)
    return path


def lattice_water(side, seed=0):
    """side^3 molecules on a shaken lattice, turned at random, with the density of water. It needs no data."""
    random, spacing = np.random.default_rng(seed), 3.1
    oxygen = spacing * np.indices((side,) * 3).reshape(3, -1).T + random.normal(0, 0.1, (side**3, 3))
    turns = np.linalg.qr(random.normal(size=(side**3, 3, 3)))[0]
    coords = oxygen[:, None] + np.array([[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]]) @ turns
    return coords.reshape(-1, 3), np.tile([0, 1, 1], side**3), side * spacing * np.eye(3)


def lattice_script(pair, side, folder):
    coords, types, box = lattice_water(side)
    atoms = ase.Atoms(np.array([8, 1])[types], coords, cell=box, pbc=True)
    ase.io.write(folder / "water.lmp", atoms, format="lammps-data", specorder=["O", "H"])
    return water_script(pair, (1, 1, 1), 0.0001, folder / "water.lmp")


def water_script(pair, copies, timestep=0.0005, structure=None):
    """NVE at 330 K, up to the first run."""
    return f"""
units metal
atom_style atomic
atom_modify map yes
neighbor 2.0 bin
neigh_modify every 10 delay 0 check no
read_data {structure or data("water/water.lmp")}
replicate {" ".join(map(str, copies))}
mass 1 16
mass 2 2
pair_style deepmd {pair}
pair_coeff * * O H
velocity all create 330.0 23456789
fix 1 all nve
timestep {timestep}
thermo_style custom step pe etotal
thermo_modify format float %.10f
thermo 100
"""


def dynamics(side, script, folder, steps, timed=True, ranks=1, warm_up=4):
    """The time is LAMMPS's own, for the steps after a warm-up."""
    (folder / "in.lammps").write_text(script + f"\nrun {warm_up}" * bool(warm_up) + f"\nrun {steps}\n")
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    output = side.run(*launcher, "lmp", "-in", "in.lammps", "-log", "none", folder=folder, timed=timed)
    seconds, atoms = re.findall(r"Loop time of (\S+) on \d+ procs for \d+ steps with (\d+) atoms", output)[-1]
    thermo = np.array(re.findall(r"^ *(\d+) +(-?\d+\.\d+) +(-?\d+\.\d+) *$", output, re.MULTILINE), dtype=float)
    return Dynamics(1e6 * float(seconds) / steps / int(atoms), peak_megabytes(output), int(atoms), thermo)


def water_dynamics(side, model, folder, steps, copies=(2, 2, 2), timed=True, timestep=0.0005):
    return dynamics(side, water_script(model, copies, timestep), folder, steps, timed)


def example_input(name, folder, precision="float32", learning_rate=(), **training):
    """Writes one of DeePMD-kit's example inputs as input.json. `srtab` and `hybrid` are variants of `se_e2_a`."""
    source = data(f"inputs/{'se_e2_a' if name in ('srtab', 'hybrid') else name}.json")
    document = json.loads(source.read_text().replace('"../', f'"{DATA}/'))
    model = document["model"]
    for part in ("descriptor", "fitting_net"):
        model[part]["precision"] = precision
    if name == "srtab":  # most bonds of water are then within the switch
        model |= {"use_srtab": write_table(folder / "table.txt", 2), "smin_alpha": 0.1, "sw_rmin": 0.8, "sw_rmax": 1.0}
    if name == "hybrid":
        radial = {key: value for key, value in model["descriptor"].items() if key != "axis_neuron"}
        model["descriptor"] = {"type": "hybrid", "list": [model["descriptor"], radial | {"type": "se_e2_r"}]}
    document["training"].pop("stat_file", None)
    document["training"] |= training
    document["learning_rate"] |= dict(learning_rate)
    (folder / "input.json").write_text(json.dumps(document))
    return document


def training_rows(side, folder, timed=True, flags=(), backend="--pt"):
    """Trains input.json. Returns, for each row of the learning curve, the time it appeared; and the peak memory."""
    path = folder / "lcurve.out"
    path.unlink(missing_ok=True)
    start, times = time.monotonic(), {}
    process = side.start(["dp", backend, "train", "input.json", *flags], folder, timed)
    running = True
    while running:
        time.sleep(0.01)
        running = process.poll() is None
        for line in path.read_text().split("\n")[:-1] if path.exists() else ():
            if not line.startswith("#"):
                times.setdefault(int(line.split()[0]), time.monotonic() - start)
    return times, peak_megabytes(finished(process, folder))


def printed_error(label, output):
    """Of `dp test`, over all systems."""
    return float(re.findall(rf"{label} *: (\S+)", output)[-1])
