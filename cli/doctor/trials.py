"""Small real computations for `dp doctor`: python -m dpaot.cli.doctor.trials NAME ARGUMENT..."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from ...export import export
from ...model import Model, load
from ...model.potentials import build, parse_model
from ...model.training.distributed import World
from ...model.training.launcher import launch
from ...runtime import Runtime

SIDE = 4.0
FRAME = np.array([[0.5, 0.5, 0.5], [1.7, 0.9, 0.5], [0.2, 1.9, 2.3]]), [0, 0, 0], SIDE * np.eye(3)


def _small_model() -> Model:
    descriptor = {"type": "se_e2_a", "sel": [8], "rcut": 3.0, "neuron": [4], "seed": 1}
    section = {"type_map": ["H"], "descriptor": descriptor, "fitting_net": {"neuron": [4], "seed": 1}}
    return build(parse_model(section, "the trial model"))


def _agree(found: np.ndarray, expected: np.ndarray, tolerance: float = 1e-6) -> str:
    if not (error := np.abs(found - expected).max()) <= tolerance:
        raise RuntimeError(f"the results differ by {error:.1e}")
    return f"they agree to {error:.0e}"


def model(device: str) -> str:
    small = _small_model()
    tried = Runtime(export(small, "model", programs=["fused"], device="cpu") if device == "cpu" else small, device)
    return _agree(tried.evaluate(*FRAME).forces, Runtime(small, "cpu").evaluate(*FRAME).forces)


def ranks(device: str) -> str:
    if "DPAOT_LAUNCHER" not in os.environ:
        os.environ["DEVICE"] = device
        sys.exit(launch([sys.executable, "-m", __spec__.name, "ranks", device], 2))
    with (world := World()).connected():
        world.sum([total := torch.tensor([world.rank + 1.0], device=world.device)])
    _agree(total.cpu().numpy(), np.array([3.0]))
    return "their sum is right" * (world.rank == 0)


def lammps(launcher: str, count: str) -> str:
    path = export(_small_model(), "model", programs=["fused"], device="cpu")
    lines = ["units metal", f"region all block {f'0 {SIDE} ' * 3}", "create_box 1 all", "mass 1 1"]
    lines += [f"create_atoms 1 single {x} {y} {z}" for x, y, z in FRAME[0]]
    lines += ["pair_style deepmd model", "pair_coeff * *", "run 0", 'print "energy $(pe:%.12g)"']
    Path("in").write_text("\n".join(lines) + "\n")
    command = [launcher, "-n", count] * (count != "1") + [sys.executable, "-m", "dpaot.cli", "lmp", "-in", "in"]
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    if not (energy := re.search(r"^energy (\S+)", output, re.MULTILINE)) or f"on {count} procs" not in output:
        raise RuntimeError(" ".join(output.split())[-300:])
    return "against Python, " + _agree(np.array(float(energy[1])), Runtime(path).evaluate(*FRAME).energy)


def artefact(path: str) -> str:
    runtime, source = Runtime(path), load(path)
    info, coords = source.info, FRAME[0] * runtime.cutoff / 5
    parameters = {each.name: np.zeros(each.width) for each in info.inputs}
    results = [each.evaluate(coords, [0, 0, 0], **parameters) for each in (runtime, Runtime(source, "cpu"))]  # type: ignore[arg-type]
    found, expected = (getattr(each, "forces" if info.kind == "energy" else info.returned[0]) for each in results)
    agreement = _agree(found, expected, 1e-2 * max(1.0, np.abs(expected).max()))
    return f"it ran as {runtime.backend} on {runtime.device}; against the eager model, {agreement}"


if __name__ == "__main__":
    trials: dict[str, Callable[..., str]] = {each.__name__: each for each in (model, ranks, lammps, artefact)}
    print(trials[sys.argv[1]](*sys.argv[2:]), end="")
