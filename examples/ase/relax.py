"""Relaxes the atoms and the cell: python relax.py MODEL STRUCTURE"""

import sys

import ase.io
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS

from dpaot.runtime.ase import Calculator

atoms = ase.io.read(sys.argv[2])
atoms.calc = Calculator(sys.argv[1])
converged = BFGS(FrechetCellFilter(atoms)).run(fmax=0.005, steps=1000)
ase.io.write("relaxed.xyz", atoms)
print(f"{atoms.get_potential_energy():.4f} eV and {atoms.get_volume():.2f} A^3, in relaxed.xyz")
sys.exit(0 if converged else "the relaxation did not converge")
