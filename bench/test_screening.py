"""`dp relax` against DeePMD-kit's ASE calculator in a loop, with the same optimiser, steps, precision and thread.

The times are those of whole processes. Neither has the conversion or the freezing, which is done once for a model.
"""

import json
import os
import re
import shutil
import time

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.data import chemical_symbols
from harness import OURS, ROOT, deepmd, example_input
from peer import CACHE
from support import assert_close
from test_native import crystal

ELEMENTS = chemical_symbols[1:119]
N_CRYSTALS = int(os.environ.get("DPAOT_BENCH_CRYSTALS", 200))
STEPS = 10


def crystals():
    """2 to 20 atoms of three elements, at the 12 to 25 A^3 for each that inorganic crystals have."""
    random = np.random.default_rng(0)
    for _ in range(N_CRYSTALS):
        coords, _, box = crystal(random)
        atoms = Atoms(random.choice(random.choice(ELEMENTS, 3), len(coords)), coords, cell=box, pbc=True)
        scale = (random.uniform(12, 25) * len(atoms) / atoms.get_volume()) ** (1 / 3)
        atoms.set_cell(scale * box, scale_atoms=True)
        yield atoms


def mini(form):
    """DeePMD-kit's example input has the widths of DPA-4 Mini. One step of training gives a file to fill."""
    folder = CACHE / "dpa4-mini-118"
    if not (folder / "mini.pt").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        document = example_input("dpa4", folder, numb_steps=1, enable_ema=False, disp_training=False)
        document["model"]["type_map"] = ELEMENTS
        document["model"]["descriptor"]["sel"] = 416
        del document["training"]["validation_data"]
        (folder / "input.json").write_text(json.dumps(document))
        deepmd().run("dp", "--pt", "train", "input.json", "--skip-neighbor-stat", folder=folder)

        state, random = torch.load(folder / "model.ckpt.pt")["model"], torch.Generator().manual_seed(0)
        for name, weight in state.items():
            is_matrix = name.endswith(("weight", "matrix")) and weight.dim() > 1
            if is_matrix and weight.abs().max() < 1e-2:  # they start at zero, which would give no forces
                weight.normal_(0, 0.05, generator=random)
            if name.endswith("out_bias"):  # an element without one counts as unseen
                weight.uniform_(-5, -1, generator=random)
        state["_extra_state"]["model_params"].pop("info", None)  # it says that only O and H were seen
        torch.save({"model": state}, folder / "mini.pt")
    if not (folder / f"mini{form}").exists():
        deepmd().run("dp", "--pt", "freeze", "-c", "mini.pt", "-o", "mini", folder=folder)
    return folder / f"mini{form}"


@pytest.mark.parametrize("form", [".pt", ".pt2"], ids=["as_published", "frozen"])
def test_relaxing_crystals(tmp_path, rounds, report, note, form):
    model, their_model, calls = mini(".pt"), mini(form), set()
    ase.io.write(tmp_path / "in.xyz", list(crystals()))
    words = "dp", "relax", "-m", model, "-s", "in.xyz", "-o", "ours.xyz", "--cell", "--optimizer", "bfgs"
    OURS.run(*words, "--steps", 0, folder=tmp_path)  # this converts the model

    def seconds(side, *command):
        start = time.monotonic()
        output = side.run(*command, folder=tmp_path, timed=True)
        count, in_loop = re.findall(r"([\d,]+) force calls in (\S+) s", output)[-1]
        calls.add(int(count.replace(",", "")))
        note(f"seconds in the loop of {side.name}", float(in_loop))
        return time.monotonic() - start

    script = "python", ROOT / "bench" / "peer_relax.py", their_model, "in.xyz", "theirs.xyz", STEPS
    our_time, their_time = rounds(
        1, lambda: seconds(OURS, *words, "--fmax", 1e-12, "--steps", STEPS), lambda: seconds(deepmd(), *script)
    )
    assert calls == {N_CRYSTALS * (STEPS + 1)}

    # Both have gone the same way. BFGS magnifies the rounding of float32 in a few of them.
    start, end, their_end = (ase.io.read(tmp_path / f"{name}.xyz", ":") for name in ("in", "ours", "theirs"))
    moved = np.array([abs(a.positions - b.positions).max() for a, b in zip(start, end, strict=True)])
    apart = np.array([abs(a.positions - b.positions).max() for a, b in zip(their_end, end, strict=True)])
    note("median move in A", float(np.median(moved)))
    note("median difference in A", float(np.median(apart)))
    assert_close(np.median(apart / moved), 0, atol=0.01)

    case, ratio = f"DPA-4 Mini, {N_CRYSTALS} crystals", (their_time / our_time, "times faster than ASE's loop")
    quantity = f"seconds for {calls.pop():,} force calls in `dp relax`, against a `{form}`"
    report(case, quantity, our_time, their_time, ratio, at_least=5)
