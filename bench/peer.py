"""Models that DeePMD-kit trains and converts. That takes long and involves no dpaot, so they are kept."""

import json
import shutil

import numpy as np
from data_support import labelled, tree_of, write_tree
from harness import ROOT, data, deepmd, example_input

CACHE = ROOT / "build" / "bench"
STEPS = 200


def write_small_data(folder, random):
    """Three systems of O, H and Cr, with every kind of label."""
    for s, types in enumerate(([0, 1, 1, 2, 0, 1], [0, 0, 0, 1, 2, 2, 2, 1], [2, 1, 1, 1, 0])):
        frames = [labelled(10 * s + k, len(types), types=np.minimum(types, 1)) | {"types": types} for k in range(3)]
        for frame in frames:
            frame.update(fparam=random.random(2), aparam=random.random(len(types)))
            frame.update(dipole=random.random(3), polarizability=frame["virial"])
            frame.update(spin=random.normal(size=3 * len(types)), force_mag=random.normal(size=3 * len(types)))
            frame.update(gap=random.random(2), dos=random.random(4))
        write_tree(folder / str(s), tree_of(frames) | {"type_map.raw": ["O", "H", "Cr"]})


def write_input(name, folder, steps=STEPS):
    """DeePMD-kit needs over 10 s for a step of DPA-3 on water, so `dpa3_molecules` stands in where it must learn."""
    document = example_input(name.removesuffix("_molecules"), folder, numb_steps=steps)
    if name.endswith("_molecules"):
        document["model"]["type_map"] = ["C", "H", "O"]
        for part in ("training_data", "validation_data"):
            document["training"][part]["systems"] = str(data("molecules"))
        (folder / "input.json").write_text(json.dumps(document))
    return document


def trained(name, steps=STEPS):
    """The folder of a short run of one of the example inputs, in float32."""
    folder = CACHE / f"{name}-{steps}"
    if not (folder / "finished").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write_input(name, folder, steps)
        deepmd().run("dp", "--pt", "train", "input.json", "--skip-neighbor-stat", folder=folder, timed=True)
        (folder / "finished").touch()
    return folder


def for_timing(name):
    """Only the speed of tables depends on the weights. But with fresh ones, DeePMD-kit's attention in float32 gives
    forces of 1e5 eV/A, where the gradient is 2.
    """
    return trained(name, STEPS if name.startswith(("dpa1", "hybrid", "spin")) else 3)


def forms(name):
    """The files that DeePMD-kit can run this model from. A conversion that fails leaves a .failed note instead."""
    folder = for_timing(name)
    steps = {
        "frozen.pth": "--pt freeze -c model.ckpt.pt -o frozen",
        "frozen.pt2": "convert-backend frozen.pth frozen.pt2",
    }
    if name == "dpa4":
        steps = {"frozen.pt2": steps["frozen.pth"]}
    if name == "hybrid":  # a .pt2 of se_e2_a takes several times as long as its other forms
        del steps["frozen.pt2"]
    if name in ("dpa1", "hybrid", "spin"):
        steps["small.pth"] = "--pt compress -i frozen.pth -o small.pth -t input.json"
    for file, arguments in steps.items():
        note = folder / f"{file}.failed"
        tried = (folder / file).exists() or note.exists()
        if not tried and deepmd().start(["dp", *arguments.split()], folder, timed=True).wait():
            shutil.copy(folder / "output.log", note)
    return [folder / file for file in steps if not (folder / f"{file}.failed").exists()]
