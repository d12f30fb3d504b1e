"""Runs in the environment of any DeePMD-kit from 2.0 on that has TensorFlow: python peer_graph_outputs.py MODEL...

Evaluates each model on the frames in frames.npz, and writes MODEL.npz.
"""

import sys

import numpy as np
from deepmd.infer import DeepPotential

frames = dict(np.load("frames.npz"))
coords, box, types = (frames.pop(name) for name in ("coords", "box", "types"))
for path in sys.argv[1:]:
    outputs = DeepPotential(path).eval(coords, box.reshape(-1, 9), types, atomic=True, **frames)
    if isinstance(outputs, tuple):
        energy, forces, virial, atom_energy, _ = outputs
        np.savez(f"{path}.npz", energy=energy, forces=forces, virial=virial, atom_energy=atom_energy)
    else:
        np.savez(f"{path}.npz", tensor=outputs.sum(1))  # before 3.0, only the selected atoms have rows
