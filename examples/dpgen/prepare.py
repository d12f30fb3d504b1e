"""Sets up active learning for copper, with ASE's EMT in place of DFT: python prepare.py FOLDER

Then, in that folder and with dpaot's commands on the path: dpgen run param.json machine.json
"""

import sys
from pathlib import Path

import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT

folder = Path(sys.argv[1])
for name in ("start/set.000", "jobs"):
    (folder / name).mkdir(parents=True, exist_ok=True)
for name in ("param.json", "machine.json"):
    (folder / name).write_bytes(Path(__file__).with_name(name).read_bytes())
crystal = bulk("Cu", "fcc", a=3.6, cubic=True).repeat(2)
crystal.write(folder / "POSCAR")

frames = []
for seed in range(20):
    atoms = crystal.copy()
    atoms.set_cell(atoms.cell * (0.98 + 0.003 * seed), scale_atoms=True)
    atoms.rattle(0.08, seed=seed)
    atoms.calc = EMT()
    frames.append((atoms.positions, atoms.cell, atoms.get_potential_energy(), atoms.get_forces()))
for name, column in zip(("coord", "box", "energy", "force"), zip(*frames, strict=True), strict=True):
    np.save(folder / "start" / "set.000" / name, np.reshape(column, (len(frames), -1)))
(folder / "start" / "type.raw").write_text("0\n" * len(crystal))
(folder / "start" / "type_map.raw").write_text("Cu\n")
