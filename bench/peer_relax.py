"""Run by DeePMD-kit's Python with MODEL STRUCTURES OUTPUT STEPS: the loop that `dp relax --cell` replaces."""

import sys
import time

from ase.filters import UnitCellFilter
from ase.io import read, write
from ase.optimize import BFGS
from deepmd.calculator import DP


class Counting(DP):
    calls = 0

    def calculate(self, *arguments, **keywords):
        self.calls += 1
        super().calculate(*arguments, **keywords)


model, source, output, steps = sys.argv[1:]
structures, calculator = read(source, ":"), Counting(model)

start = time.monotonic()
for atoms in structures:
    atoms.calc = calculator
    BFGS(UnitCellFilter(atoms), logfile=None).run(fmax=1e-12, steps=int(steps))
    atoms.calc = None
print(f"{calculator.calls:,} force calls in {time.monotonic() - start:.3f} s")
write(output, structures)
