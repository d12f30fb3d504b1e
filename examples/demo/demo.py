"""From nothing to molecular dynamics: python demo.py FOLDER [--inputs-only]

Labels Cu-Ag alloys with ASE's EMT potential, trains a model on them, exports it, and runs it in LAMMPS.
Then it squeezes the alloy beyond the training data, to show how the model tells of that.
"""

import argparse
import re
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.units import GPa

from dpaot.runtime.ase import Calculator


def alloys(count: int, seed: int) -> Iterator[Atoms]:
    """Strained and shaken fcc cells of 32 atoms, of any composition."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        silver = random.random(32) < random.random()
        atoms = bulk("Cu", "fcc", a=3.6 + 0.47 * silver.mean(), cubic=True).repeat(2)
        atoms.symbols[silver] = "Ag"
        strain = np.eye(3) * random.uniform(0.97, 1.04) + random.normal(0, 0.01, (3, 3))
        atoms.set_cell(atoms.cell @ strain, scale_atoms=True)
        atoms.positions += random.normal(0, random.uniform(0.03, 0.12), (32, 3))
        atoms.calc = EMT()
        labels = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces(), "stress": atoms.get_stress()}
        atoms.calc = SinglePointCalculator(atoms, **labels)
        yield atoms


def run(command: str, folder: Path, capture: bool = False) -> str:
    print(f"\n$ {command}", flush=True)
    program, *arguments = command.split()
    beside_python = shutil.which(program, path=Path(sys.executable).parent)
    stdout = subprocess.PIPE if capture else None
    done = subprocess.run([beside_python or program, *arguments], cwd=folder, text=True, stdout=stdout)
    if done.returncode:
        sys.exit(f"{done.stdout or ''}the demo stopped at: {command}")
    return done.stdout


def write_inputs(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("input.json", "in.lammps"):
        (folder / name).write_bytes(Path(__file__).with_name(name).read_bytes())
    print(f"labelling 340 Cu-Ag frames with EMT, in {folder}", flush=True)
    ase.io.write(folder / "train.xyz", list(alloys(300, seed=0)))
    ase.io.write(folder / "test.xyz", list(alloys(40, seed=1)))


def squeeze(model: Path) -> None:
    """The training data reach down to 0.97 of the usual length."""
    atoms = bulk("Cu", "fcc", a=3.85, cubic=True).repeat(3)
    atoms.symbols[np.random.default_rng(0).random(len(atoms)) < 0.5] = "Ag"
    atoms.rattle(0.05)
    cell, calculator = atoms.cell.copy(), Calculator(model)
    for scale in (1.0, 0.96, 0.92, 0.88):
        atoms.set_cell(scale * cell, scale_atoms=True)
        with warnings.catch_warnings(action="ignore"):  # of close pairs, of which the grade tells too
            found, true = (-each.get_stress(atoms)[:3].mean() / GPa for each in (calculator, EMT()))
            grades = calculator.get_property("extrapolation", atoms)
        print(
            f"at {scale:.2f} of its length: {found:3.0f} GPa for EMT's {true:3.0f}; highest extrapolation grade "
            f"{grades.max():4.1f}, and {(grades > 1).mean():.0%} of the atoms are unlike the training data"
        )


def main(folder: Path) -> None:
    start = time.monotonic()
    write_inputs(folder)
    run("dp train input.json", folder)
    run("dp-export model.ckpt.pt", folder)
    errors = run("dp test -m model.dpaot -s test.xyz", folder, capture=True)
    log = run("dp lmp -in in.lammps", folder, capture=True)

    energy, force = (
        float(re.findall(rf"{name} *: (\S+)", errors)[-1]) for name in ("Energy RMSE/Natoms", "Force  RMSE")
    )
    seconds, steps, atoms = map(float, re.findall(r"Loop time of (\S+) .* for (\d+) steps with (\d+) atoms", log)[-1])
    totals = np.array(re.findall(r"^ +\d+ +\S+ +-?\d\S* +(-?\d\S*) *$", log, re.MULTILINE), dtype=float)
    print(f"\nerrors on held-out frames: {1e3 * energy:.1f} meV/atom, {1e3 * force:.0f} meV/A (RMSE)")
    print(f"LAMMPS: {atoms:.0f} atoms, {steps:.0f} steps, {1e6 * seconds / steps / atoms:.2f} us per atom and step")
    print(f"total energy steady to {1e3 * np.ptp(totals) / atoms:.3f} meV/atom")
    print(*re.findall(r"dpaot: (extrapolation .*)", log))
    print("\nthe alloy, squeezed:")
    squeeze(folder / "model.dpaot")
    print(f"\nthe demo took {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="demo", type=Path)
    parser.add_argument("--inputs-only", action="store_true", help="write the data and the two input files, and stop")
    arguments = parser.parse_args()
    (write_inputs if arguments.inputs_only else main)(arguments.folder)
