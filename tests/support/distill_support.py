"""A teacher that is a pair potential, and a clock that counts work, so that no run depends on the machine."""

import json
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.optimize import BFGS
from composite_support import pair_potential
from scipy.optimize import brentq

from dpaot.export.distill import clock, pipeline
from dpaot.export.distill.sampling import explorer
from dpaot.export.distill.sampling.seeds import read_seeds
from dpaot.export.distill.sampling.teacher import Teacher
from dpaot.model.training.step.learner import Learner
from dpaot.runtime.ase import Calculator
from dpaot.runtime.info import ModelInfo

METALS = ["Au", "Cu", "Ag"]  # the structures lack the first, so the student's types differ from the teacher's
RADII = np.array([1.5, 1.32, 1.42])
CUTOFF = 4.2


def morse_metal(hole=False):
    """With `hole`, atoms that come within 1.9 A fall into each other."""
    r = np.arange(0.02, CUTOFF + 0.01, 0.02)[:, None]
    lengths = (RADII[:, None] + RADII)[np.triu_indices(len(METALS))]
    decay = np.exp(-1.5 * (r - lengths))
    fading = np.clip((CUTOFF - r) / 1.0, 0, 1)
    energies = 0.35 * (decay**2 - 2 * decay) * fading**3 * (10 - 15 * fading + 6 * fading**2)
    if hole:
        energies /= 1 + np.exp((1.8 - r) / 0.1)
    return pair_potential(np.hstack([r, energies]), METALS, CUTOFF)


def alloy():
    """Cu3Ag, in a cell that is too small for MD."""
    atoms = bulk("Cu", "fcc", a=3.64, cubic=True)
    atoms.symbols[0] = "Ag"
    return atoms


def seed_of(atoms: Atoms, path="structure.xyz"):
    ase.io.write(path, atoms)
    info = ModelInfo(sorted(set(atoms.get_chemical_symbols())), 6.0, "", "float64", (), (), ())
    (seed,), _ = read_seeds([path], info, [])
    return seed


def cubic_constants(atoms, model):
    """The cell's edge at rest, in A, and C11, C12 and C44 in GPa. The atoms relax in each strained cell."""
    calculator = Calculator(model)

    def stress(strain):
        strained = atoms.copy()
        strained.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
        strained.calc = calculator
        assert BFGS(strained, logfile=None).run(fmax=1e-3, steps=200)
        return strained.get_stress() / units.GPa

    stretch = brentq(lambda each: stress(each * np.eye(3))[:3].mean(), -0.04, 0.04, xtol=1e-5)

    def slope(direction):
        up, down = (stress(stretch * np.eye(3) + (1 + stretch) * size * direction) for size in (0.005, -0.005))
        return (up - down) / 0.01

    c11, c12 = slope(np.diag([1.0, 0, 0]))[:2]
    c44 = slope(np.array([[0, 0, 0], [0, 0, 0.5], [0, 0.5, 0]]))[3]
    return atoms.cell[0, 0] * (1 + stretch), np.array([c11, c12, c44])


def write_small_student(path="student.json"):
    descriptor = {"type": "dpa4c", "rcut": CUTOFF, "channels": 8, "n_radial": 8, "seed": 1}
    net = {"neuron": [32, 32], "activation_function": "silu", "precision": "float32", "resnet_dt": False, "seed": 2}
    document = {
        "model": {"descriptor": descriptor, "fitting_net": net},
        "learning_rate": {"start_lr": 0.01},
        "training": {"training_data": {"batch_size": 1}},
    }
    Path(path).write_text(json.dumps(document))
    return path


class WorkClock:
    """Each kind of work takes a fixed time, and nothing else takes any."""

    def __init__(self, monkeypatch, step=0.1, label=0.2, md_step=0.002, export=15.0):
        self.seconds = 0.0
        monkeypatch.setenv("DP_INTRA_OP_PARALLELISM_THREADS", "1")  # a second process would have the true clock
        monkeypatch.setattr(clock, "now", lambda: self.seconds)
        monkeypatch.setattr(Learner, "advance", self._costing(step, Learner.advance))
        monkeypatch.setattr(Teacher, "_results", self._costing(label, Teacher._results))
        monkeypatch.setattr(explorer.Explorer, "run_student", self._costing(md_step, explorer.Explorer.run_student))
        for module in (pipeline, explorer):
            monkeypatch.setattr(module, "export_student", self._costing(export, module.export_student))

    def _costing(self, seconds, function):
        def counted(*arguments, **keywords):
            self.seconds += seconds
            return function(*arguments, **keywords)

        return counted
