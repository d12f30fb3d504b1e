"""Models that DeePMD-kit trains and converts. That takes long and involves no dpaot, so they are kept."""

import shutil

from harness import ROOT, deepmd, example_input

CACHE = ROOT / "build" / "bench"
STEPS = 200


def trained(name):
    """The folder of a short run of one of the example inputs, in float32."""
    folder = CACHE / name
    if not any(folder.rglob(f"model.ckpt-{STEPS}.pt")):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        example_input(name, folder, numb_steps=STEPS)
        deepmd().run("dp", "--pt", "train", "input.json", "--skip-neighbor-stat", folder=folder, timed=True)
    return folder


def forms(name):
    """The files that DeePMD-kit can run this model from. A conversion that fails leaves a .failed note instead."""
    folder = trained(name)
    steps = {
        "frozen.pth": "--pt freeze -c model.ckpt.pt -o frozen",
        "frozen.pt2": "convert-backend frozen.pth frozen.pt2",
    }
    if name == "dpa4":
        steps = {"frozen.pt2": steps["frozen.pth"]}
    if name == "dpa1":
        steps["small.pth"] = "--pt compress -i frozen.pth -o small.pth -t input.json"
    for file, arguments in steps.items():
        note = folder / f"{file}.failed"
        tried = (folder / file).exists() or note.exists()
        if not tried and deepmd().start(["dp", *arguments.split()], folder, timed=True).wait():
            shutil.copy(folder / "output.log", note)
    return [folder / file for file in steps if not (folder / f"{file}.failed").exists()]
