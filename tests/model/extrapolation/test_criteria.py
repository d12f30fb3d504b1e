"""The grade of trained models: it passes what they know, flags what they do not, and follows their true errors."""

import json
import re

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.md.langevin import Langevin
from data_support import train, with_changes
from grade_support import grades_of, squeezed
from support import ROOT, quietly, shared

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Committee, Runtime

pytestmark = pytest.mark.full


def test_water(here):
    (here / "training").mkdir()
    for k in range(3):
        (here / "training" / str(k)).symlink_to(shared(f"data/water/data_{k}"))
    source = ROOT / "bench" / "models" / "water_trained.pt"
    runtime = Runtime(export(source, "water.dpaot", programs=["native"], data="training"))

    folder = shared("data/water/data_3")
    types = np.loadtxt(folder / "type.raw", dtype=int)
    coords, boxes = (np.load(folder / "set.000" / f"{name}.npy") for name in ("coord", "box"))
    frames = [(x.reshape(-1, 3), types, box.reshape(3, 3)) for x, box in zip(coords, boxes, strict=True)]
    held_out = (grades_of(runtime, *frames) > 1).mean()
    pressed = (grades_of(runtime, *(squeezed(frame, 0.85) for frame in frames[::8])) > 1).mean()
    print(f"flagged: {held_out:.2%} of held-out water, {pressed:.2%} of squeezed")
    assert 0.002 < held_out <= 0.03
    assert pressed >= 0.8


def alloy_at(scale, kelvin, n_steps):
    """Four frames of EMT's own dynamics."""
    random = np.random.default_rng(0)
    atoms = bulk("Cu", "fcc", a=3.85 * scale, cubic=True).repeat(3)
    atoms.symbols[random.random(108) < 0.5] = "Ag"
    atoms.set_momenta(random.normal(size=(108, 3)) * np.sqrt(2 * units.kB * kelvin * atoms.get_masses())[:, None])
    atoms.calc = EMT()
    dynamics = Langevin(atoms, 4 * units.fs, temperature_K=kelvin, friction=0.02, fixcm=False, rng=random)
    dynamics.run(n_steps)
    frames = []
    for _ in range(4):
        dynamics.run(25)
        frames.append(atoms.copy())
    return frames


def rank_correlation(a, b):
    return np.corrcoef(np.argsort(np.argsort(a)), np.argsort(np.argsort(b)))[0, 1]


def committee_around(folder):
    """The demo's model, and three that differ from it in their seeds."""
    document = json.loads((folder / "input.json").read_text())
    document["training"]["training_data"]["systems"] = str(folder / "train.xyz")
    del document["training"]["validation_data"]
    for k in (1, 2, 3):
        seeds = dict.fromkeys(("model.descriptor.seed", "model.fitting_net.seed", "training.seed"), 10 * k)
        names = {"training.save_ckpt": f"member{k}", "training.disp_file": f"curve{k}"}
        assert train(with_changes(document, seeds | names)) == 0
    return Committee([folder / "model.dpaot", *(load(f"member{k}.pt") for k in (1, 2, 3))])


def test_the_alloy_of_the_demo(demo, here, capsys):
    folder, _ = demo
    committee = committee_around(folder)
    sets = {
        "held out": ase.io.read(folder / "test.xyz", ":"),
        "300 K": alloy_at(1, 300, 60),
        "900 K": alloy_at(1.01, 900, 60),
        "100 GPa": alloy_at(0.88, 300, 60),
        "melt": alloy_at(1.06, 2000, 400),
    }
    columns = {}  # [grade, deviation or true error, atoms]
    for name, frames in sets.items():
        rows = []
        for atoms in frames:
            atoms.calc = EMT()
            out = quietly(committee.evaluate, atoms.positions, list(atoms.symbols), atoms.cell, extrapolation=True)
            error = np.linalg.norm(out.forces - atoms.get_forces(), axis=1)
            rows.append([out.extrapolation, out.deviation.atm_devi_f, error])
        columns[name] = np.hstack(rows)
    columns["all"] = np.hstack(list(columns.values()))

    capsys.readouterr()
    flagged = {name: (grades > 1).mean() for name, (grades, _, _) in columns.items()}
    ranks = {name: [rank_correlation(each, errors) for each in both] for name, (*both, errors) in columns.items()}
    with capsys.disabled():
        for name, (of_grade, of_committee) in ranks.items():
            print(f"{name}: {flagged[name]:.1%} flagged; rank correlation {of_grade:.2f}, committee {of_committee:.2f}")
    assert max(flagged["held out"], flagged["300 K"]) <= 0.03
    assert min(flagged["100 GPa"], flagged["melt"]) >= 0.8
    of_grade, of_committee = ranks["all"]
    assert of_grade > of_committee - 0.05 > 0.5
    assert ranks["held out"][0] > 0.6  # committees reach 0.67 to 0.71 there, depending on their seeds


def test_the_demo_shows_it(demo):
    _, output = demo
    assert re.search(r"extrapolation grade above 1 for .* That is normal", output)
    shares = [int(each) for each in re.findall(r"(\d+)% of the atoms are unlike", output)]
    assert shares[0] <= 3
    assert shares[-1] == 100
