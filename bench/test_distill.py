"""`dp distill` from one frame, on two cores, with a DPA-4 for its teacher. Run it on a machine that does nothing else.

DPAOT_BENCH_MINUTES shortens everything, for a trial of this file. The targets are then not held, and no row is written.
"""

import json
import os
import runpy
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import ase.io
import harness
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.md.langevin import Langevin
from ase.neighborlist import neighbor_list
from distill_support import cubic_constants
from harness import OURS, ROOT, data, deepmd, example_input, printed_error
from peer import CACHE, forms

MINUTES = float(os.environ.get("DPAOT_BENCH_MINUTES", 30))
IS_TRIAL = MINUTES != 30
TEMPERATURES = 300, 600
PICOSECONDS = 0.2 if IS_TRIAL else 100
WATER_TEACHER = os.environ.get("DPAOT_BENCH_TEACHER", ROOT / "bench" / "models" / "water_dpa4.pt")
ALLOY_TEACHER_STEPS = 30 if IS_TRIAL else 3000


@pytest.fixture
def target(report, note):
    """As `report`. A trial only notes its figures."""
    return (lambda case, quantity, *figures, **_: note(f"{case}: {quantity}", str(figures))) if IS_TRIAL else report


def distilled(teacher, atoms, test, folder, rounds, *words):
    """Returns the minutes that it took, with the teacher's conversion, and the figures of its report."""
    ase.io.write(folder / "frame.xyz", atoms)
    command = "dp", "distill", teacher, "-s", "frame.xyz", "-o", "student.dpaot", "--test", test, "--minutes", MINUTES
    settings = "env", "OMP_NUM_THREADS=2", "DP_INTRA_OP_PARALLELISM_THREADS=2", f"DPAOT_CACHE={folder / 'cache'}"
    temperatures = "--temperatures", ",".join(map(str, TEMPERATURES))

    def seconds():
        start = time.monotonic()
        status = OURS.start([*settings, *command, *temperatures, *words], folder, timed=False).wait()
        output = shutil.copy(folder / "output.log", folder / "distill.log").read_text()
        assert status in (0, 3), output[-3000:]
        return time.monotonic() - start

    (taken,) = rounds(1, seconds)
    return taken / 60, json.loads((folder / "student.distill" / "report.json").read_text())


def script(elements, model, temperature, timestep, names=None):
    """For a cell that is written as frame.lmp. `names` are the model's for the `elements`."""
    masses = "\n".join(f"mass {k} {Atoms(name).get_masses()[0]}" for k, name in enumerate(elements, 1))
    return f"""
units metal
atom_style atomic
atom_modify map yes
read_data frame.lmp
{masses}
pair_style deepmd {model}
pair_coeff * * {" ".join(names or elements)}
neighbor 1.0 bin
neigh_modify every 1 delay 0 check yes
velocity all create {temperature} 23456789
timestep {timestep}
fix 1 all nvt temp {temperature} {temperature} 0.1
thermo_style custom step pe etotal
thermo_modify format float %.10f
thermo 100
"""


def write_cell(atoms, elements, folder):
    ase.io.write(folder / "frame.lmp", atoms, format="lammps-data", specorder=elements)


def survived(atoms, elements, timestep, temperature, is_intact, folder):
    """The picoseconds in LAMMPS up to the first of 100 looks at which the structure is no longer intact."""
    student, folder = folder / "student.dpaot", folder / f"{temperature}K"
    folder.mkdir()
    write_cell(atoms, elements, folder)
    steps = round(PICOSECONDS / timestep)
    text = script(elements, student, temperature, timestep)
    text += f"dump 1 all custom {steps // 100} run.dump id type xu yu zu\ndump_modify 1 sort id\n"
    with suppress(AssertionError):  # lost atoms end the run, and the dump tells when
        harness.dynamics(OURS, text, folder, steps, warm_up=0)
    frames = ase.io.read(folder / "run.dump", ":", format="lammps-dump-text", specorder=elements)
    assert len(frames) == 101 or "Lost atoms" in (folder / "output.log").read_text()
    faults = [k for k, frame in enumerate(frames) if not is_intact(frame)]
    return PICOSECONDS * min(faults, default=len(frames) - 1) / 100


def report_survival(target, case, atoms, elements, timestep, is_intact, folder):
    with ThreadPoolExecutor() as pool:
        lengths = pool.map(lambda each: survived(atoms, elements, timestep, each, is_intact, folder), TEMPERATURES)
    for temperature, length in zip(TEMPERATURES, lengths, strict=True):
        target(case, f"ps survived at {temperature} K", length, at_least=100)


def report_common(target, note, case, teacher, test, minutes, figures, folder):
    note("problems in the report", figures["problems"])
    note("frames and steps", (figures["frames"], figures["steps"]))
    note("force error against the teacher in meV/A", 1000 * figures["errors"]["force"])
    target(case, "minutes for `dp distill`", minutes, at_most=30)

    student, its_teacher = (
        1000 * printed_error("Force  RMSE", OURS.run("dp", "test", "-m", model, "-s", test, folder=folder))
        for model in ("student.dpaot", teacher)
    )
    note("the teacher's force error in meV/A", its_teacher)
    ratio = student / its_teacher, "times the teacher's"
    target(case, "the student's force error, meV/Å", student, None, ratio, at_most=1.3)


def report_speed(target, case, atoms, elements, folder):
    """DeePMD-kit runs a DPA-4 of the teacher's size. Its speed depends neither on its weights nor on its names."""
    (frozen,) = forms("dpa4")
    write_cell(atoms, elements, folder)
    ours = harness.dynamics(OURS, script(elements, "student.dpaot", 300, 1e-4), folder, 1000).microseconds
    their_script = script(elements, frozen, 300, 1e-4, names=["O", "H"])
    theirs = harness.dynamics(deepmd(), their_script, folder, 6).microseconds
    ratio = theirs / ours, "times as fast"
    target(case, "µs per atom in LAMMPS", ours, theirs, ratio, form="the teacher's `.pt2`", at_least=300)


def test_water(tmp_path, rounds, target, note):
    source, test, elements, case = data("water/data_0"), data("water/data_3"), ["O", "H"], "water, distilled"
    symbols = np.array(elements)[np.loadtxt(source / "type.raw", dtype=int)]
    coords, box = (np.load(source / "set.000" / f"{name}.npy")[0].reshape(-1, 3) for name in ("coord", "box"))
    atoms = Atoms(symbols, coords, cell=box, pbc=True)
    minutes, figures = distilled(WATER_TEACHER, atoms, test, tmp_path, rounds)
    report_common(target, note, case, WATER_TEACHER, test, minutes, figures, tmp_path)

    def is_water(frame):
        """Each H has an O, no O has fewer than one H or more than three, and nothing else is bonded."""
        first, second = neighbor_list("ij", frame, {("O", "H"): 1.35, ("H", "H"): 0.9, ("O", "O"): 1.9})
        bonds = np.bincount(first, minlength=len(frame))
        return (frame.numbers[first] != frame.numbers[second]).all() and 1 <= bonds.min() <= bonds.max() <= 3

    report_survival(target, case, atoms, elements, 0.0005, is_water, tmp_path)
    report_speed(target, case, atoms, elements, tmp_path)


def alloy_teacher():
    """A DPA-4 as in DeePMD-kit's example input, trained on the demo's Cu-Ag alloys."""
    folder = CACHE / f"alloy-teacher-{ALLOY_TEACHER_STEPS}"
    if not (folder / "finished").exists():
        folder.mkdir(parents=True, exist_ok=True)
        demo = runpy.run_path(str(ROOT / "examples" / "demo" / "demo.py"))
        ase.io.write(folder / "train.xyz", list(demo["alloys"](ALLOY_TEACHER_STEPS // 3, seed=0)))
        rate = {"start_lr": 1e-3, "warmup_ratio": 0.02}
        document = example_input("dpa4", folder, learning_rate=rate, numb_steps=ALLOY_TEACHER_STEPS, enable_ema=False)
        document["model"] |= {"type_map": ["Cu", "Ag"], "use_compile": False}
        document["training"]["training_data"]["systems"] = "train.xyz"
        del document["training"]["validation_data"]
        (folder / "input.json").write_text(json.dumps(document))
        OURS.run("dp", "train", "input.json", "--resume", folder=folder)
        (folder / "finished").touch()
    return folder / "model.ckpt.pt"


def write_emt_frames(crystal, path):
    """From EMT's own MD."""
    frames, random = [], np.random.default_rng(0)
    for temperature in TEMPERATURES:
        atoms = crystal.copy()
        atoms.calc = EMT()
        run = Langevin(atoms, 5 * units.fs, temperature_K=temperature, friction=0.01 / units.fs, rng=random)
        run.run(100)
        for _ in range(2 if IS_TRIAL else 40):
            run.run(20)
            frames.append(atoms.copy())
            frames[-1].info["energy"], frames[-1].arrays["forces"] = atoms.get_potential_energy(), atoms.get_forces()
    ase.io.write(path, frames)
    return path


def test_alloy(tmp_path, rounds, target, note):
    cell, elements, case = bulk("Cu", "fcc", a=3.72, cubic=True), ["Cu", "Ag"], "Cu3Ag, distilled"
    cell.symbols[0] = "Ag"
    teacher, test = alloy_teacher(), write_emt_frames(cell.repeat(2), tmp_path / "emt.xyz")
    minutes, figures = distilled(teacher, cell, test, tmp_path, rounds, "--pressures", 0)
    report_common(target, note, case, teacher, test, minutes, figures, tmp_path)

    crystal = cell.repeat(4)

    def is_crystal(frame):
        moves = frame.positions - crystal.positions
        return np.linalg.norm(moves - moves.mean(0), axis=1).max() < 1.2  # A: half the way to the next site

    report_survival(target, case, crystal, elements, 0.002, is_crystal, tmp_path)
    report_speed(target, case, crystal, elements, tmp_path)

    if not IS_TRIAL:  # a teacher of a few steps has no lattice constant
        ours, theirs = (np.hstack(cubic_constants(cell, model)) for model in (tmp_path / "student.dpaot", teacher))
        for name, own, its in zip(("a, Å", "C11, GPa", "C12, GPa", "C44, GPa"), ours, theirs, strict=True):
            note(f"the teacher's {name}", float(its))
            target(case, name, own, None, (100 * abs(own / its - 1), "% from the teacher's"), at_most=5)
