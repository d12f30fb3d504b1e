"""Molecular dynamics at constant energy: python md.py MODEL STRUCTURE"""

import sys

import ase.io
import numpy as np
from ase import units
from ase.md.velocitydistribution import MaxwellBoltzmannDistribution
from ase.md.verlet import VelocityVerlet

from dpaot.runtime.ase import Calculator

atoms = ase.io.read(sys.argv[2])
atoms.calc = Calculator(sys.argv[1])
MaxwellBoltzmannDistribution(atoms, temperature_K=300, rng=np.random.default_rng(0))
VelocityVerlet(atoms, timestep=0.25 * units.fs, trajectory="md.traj", logfile="-", loginterval=20).run(200)
