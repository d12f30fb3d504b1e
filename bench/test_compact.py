"""DPA-4C Mini: its training, and its fused program."""

import shutil
from functools import cache

import floor
import harness
import numpy as np
import pytest
from ase.data import chemical_symbols
from harness import OURS, by_vectors, data, deepmd, deepmd_tensorflow, example_input, exported, per_atom, water
from peer import CACHE
from peer_graphs import graphs

from dpaot.export import export
from dpaot.model import load
from dpaot.model.added_elements import with_added
from dpaot.runtime import Runtime

CASE = "DPA-4C Mini"
STEPS = 2000


@cache
def trained_by(side):
    """The checkpoint of the example input after STEPS. DeePMD-kit's is kept from run to run."""
    folder = CACHE / f"dpa4c-{STEPS}-{side.name}"
    if side == OURS or not (folder / "finished").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        example_input("dpa4c", folder, numb_steps=STEPS)
        side.run("dp", "--pt-expt", "train", "input.json", folder=folder, timed=True)
        (folder / "finished").touch()
    return folder / "model.ckpt.pt"


@pytest.fixture(scope="module")
def mini(tmp_path_factory):
    return exported(trained_by(OURS), "dpa4c", "fused", tmp_path_factory.mktemp("model"))


def test_dynamics(mini, tmp_path, rounds, report):
    """DeePMD-kit has no fast form of it for a CPU, so it runs the model that people use for speed."""
    graph = graphs("se_e2_a", "float32", trained_water=True) / "small.pb"
    ours, theirs, least = rounds(
        5,
        lambda: 1e-6 * harness.water_dynamics(OURS, mini, tmp_path, 300).microseconds,
        lambda: 1e-6 * harness.water_dynamics(deepmd_tensorflow(), graph, tmp_path, 10).microseconds,
        lambda: floor.seconds(floor.compact_operations(mini)),
    )
    ratio, form = (theirs / ours, "times as fast"), "`se_e2_a`, compressed `.pb`"
    report(CASE, "µs per atom in LAMMPS", 1e6 * ours, 1e6 * theirs, ratio, form, at_least=by_vectors(30, 18))
    ratio = ours / least, "times the floor"
    report(CASE, "MFLOP per atom", floor.compact_operations(mini) / 1e6, ratio=ratio, at_most=2)


def test_a_million_atoms(mini, tmp_path, rounds, report):
    def run():
        script = harness.water_script(mini, (19, 25, 11))
        found = harness.dynamics(OURS, script, tmp_path, 10, timed=False, warm_up=0)
        report(f"{CASE}, {found.atoms:,} atoms", "peak MB in LAMMPS", found.megabytes, at_most=1500)
        assert found.megabytes < 1500
        return 1e-6 * found.microseconds

    rounds(1, run)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_118_elements(mini, tmp_path, rounds, report):
    """Every other element is a copy of O or of H, and the atoms of water are dealt among the copies at random."""
    donors = {name: "OH"[k % 2] for k, name in enumerate(sorted(set(chemical_symbols[1:119]) - {"O", "H"}))}
    path = export(with_added(load(trained_by(OURS)), donors), tmp_path / "all", programs=["fused"])
    coords, types, box = water((2, 2, 2))
    mixed = types + 2 * np.random.default_rng(0).integers(59, size=len(types))
    runs = (Runtime(path, threads=1), (coords, mixed, box)), (Runtime(mini, threads=1), (coords, types, box))
    forces = [runtime.evaluate(*frame).forces for runtime, frame in runs]
    assert abs(forces[0] - forces[1]).max() < 2e-4
    many, two = rounds(15, *(lambda run=run: per_atom(*run) for run in runs))
    ratio = many / two, "times that with 2"
    report(f"{CASE}, 118 elements", "µs per atom in `evaluate`", 1e6 * many, ratio=ratio, at_most=1.2)


def test_step_of_training(tmp_path, rounds, report):
    example_input("dpa4c", tmp_path, numb_steps=60, disp_freq=20)

    def step(side):
        times, _ = harness.training_rows(side, tmp_path, backend="--pt-expt")
        return (times[60] - times[20]) / 40

    ours, theirs = rounds(3, lambda: step(OURS), lambda: step(deepmd()))
    report(f"training {CASE}", "ms per step", 1e3 * ours, 1e3 * theirs, (theirs / ours, "times as fast"), at_least=5)


def test_accuracy(tmp_path, rounds, report):
    def error(side):
        output = OURS.run("dp", "test", "-m", trained_by(side), "-s", data("water/data_3"), folder=tmp_path)
        return harness.printed_error("Force  RMSE", output)

    ours, theirs = rounds(1, lambda: error(OURS), lambda: error(deepmd()))
    case, ratio = f"{CASE} after {STEPS:,} steps", (ours / theirs, "of the error")
    report(case, "force RMSE, meV/Å", 1e3 * ours, 1e3 * theirs, ratio, at_most=1.05)
    assert ours < 1.05 * theirs
