"""Teaches a model a new element from 20 frames: python finetune.py FOLDER

Trains a model on Cu-Ag, fine-tunes it on 20 frames that also have Au, and compares that with training on those frames
alone. ASE's EMT potential labels all frames.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT

LATTICE_CONSTANTS = {"Cu": 3.6, "Ag": 4.07, "Au": 4.06}


def write_alloys(path: Path, elements: list[str], count: int, seed: int) -> None:
    """Shaken fcc cells of 16 atoms, of any composition."""
    random = np.random.default_rng(seed)
    frames = []
    for _ in range(count):
        symbols = random.choice(elements, 16, p=random.dirichlet(np.ones(len(elements))))
        side = np.mean([LATTICE_CONSTANTS[symbol] for symbol in symbols]) * random.uniform(0.95, 1.06)
        atoms = bulk("Cu", "fcc", a=side, cubic=True).repeat((2, 2, 1))
        atoms.symbols = symbols
        atoms.rattle(random.uniform(0.03, 0.2), rng=random)
        atoms.calc = EMT()
        atoms.get_forces()
        frames.append(atoms)
    ase.io.write(path, frames)


def dp(folder: Path, *words: str) -> str:
    print(f"{folder}$ dp {' '.join(words)}", flush=True)
    command = [sys.executable, "-m", "dpaot.cli", *words]
    return subprocess.run(command, cwd=folder, check=True, text=True, stdout=subprocess.PIPE).stdout


def train(folder: Path, elements: list[str], data: str, steps: int, *flags: str) -> None:
    settings = json.loads(Path(__file__).with_name("input.json").read_text())
    settings["model"]["type_map"] = elements
    settings["training"]["training_data"]["systems"] = data
    settings["training"]["numb_steps"] = steps
    folder.mkdir()
    (folder / "input.json").write_text(json.dumps(settings, indent=2))
    dp(folder, "train", "input.json", *flags)


def errors(folder: Path) -> str:
    report = dp(folder, "test", "-m", "model.ckpt.pt", "-s", "../test.xyz")
    energy = float(re.findall(r"Energy RMSE/Natoms *: (\S+)", report)[-1])
    force = float(re.findall(r"Force  RMSE *: (\S+)", report)[-1])
    return f"{1e3 * energy:.1f} meV/atom, {1e3 * force:.1f} meV/A"


def main(folder: Path) -> None:
    two, three = ["Cu", "Ag"], ["Cu", "Ag", "Au"]
    folder.mkdir(parents=True)
    write_alloys(folder / "two.xyz", two, 300, seed=0)
    write_alloys(folder / "three.xyz", three, 20, seed=1)
    write_alloys(folder / "test.xyz", three, 40, seed=2)

    train(folder / "base", two, "../two.xyz", 2500)
    train(folder / "tuned", three, "../three.xyz", 1500, "--finetune", "../base/model.ckpt.pt")
    train(folder / "scratch", three, "../three.xyz", 4000)  # as many steps as the other two together

    tuned, scratch = errors(folder / "tuned"), errors(folder / "scratch")
    print("\nRMSE on 40 other Cu-Ag-Au frames")
    print(f"fine-tuned from Cu-Ag: {tuned}")
    print(f"from those 20 alone:   {scratch}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="finetune", type=Path, help="it must not exist yet")
    main(parser.parse_args().folder)
