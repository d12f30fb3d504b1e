"""TensorFlow graphs as people have them: full-sized, and given to LAMMPS and Python with no conversion step."""

import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from harness import OURS, data, deepmd_tensorflow, dynamics
from peer import CACHE
from peer_graphs import graphs
from support import assert_close

from dpaot.model import load
from dpaot.runtime import Runtime


@pytest.mark.parametrize("name", ["se_e2_a", "dpa1"])
def test_forces_on_water(tmp_path, monkeypatch, name):
    """The example inputs as they are, in float64, after a short run."""
    monkeypatch.setenv("DPAOT_CACHE", str(tmp_path / "cache"))
    system = data("water/data_3")
    frames = {
        "coords": np.load(system / "set.000" / "coord.npy")[:4].reshape(4, -1, 3).astype(float),
        "box": np.load(system / "set.000" / "box.npy")[:4].reshape(4, 3, 3).astype(float),
        "types": np.loadtxt(system / "type.raw", dtype=int),
    }
    np.savez(tmp_path / "frames.npz", **frames)
    files = [shutil.copy(graphs(name, "float64") / file, tmp_path) for file in ("graph.pb", "small.pb")]
    deepmd_tensorflow().run("python", Path(__file__).with_name("peer_graph_outputs.py"), *files, folder=tmp_path)
    for file in files:
        expected = np.load(f"{file}.npz")
        for runtime, backend, tolerance in ((Runtime(load(file)), "eager", 1e-10), (Runtime(file), "fused", 1e-6)):
            assert runtime.backend == backend
            found = runtime.evaluate(**frames)
            assert_close(found.forces, expected["forces"], atol=tolerance)
            assert_close(found.energy, expected["energy"][:, 0], atol=192 * tolerance)


def molybdenum_script(model, cells):
    return f"""
units metal
lattice bcc 3.16
region all block 0 {cells} 0 {cells} 0 {cells}
create_box 1 all
create_atoms 1 box
mass 1 95.95
neigh_modify every 10 delay 0 check no
pair_style deepmd {model}
pair_coeff * *
velocity all create 600 1
fix 1 all nve
thermo_style custom step pe etotal
thermo_modify format float %.10f
thermo 100
"""


def compressed_molybdenum():
    folder, peer = CACHE / "molybdenum", deepmd_tensorflow()
    if not (folder / "small.pb").exists():
        folder.mkdir(parents=True, exist_ok=True)
        peer.run("dp", "convert-from", "-i", data("models/molybdenum/model.pb"), "-o", "new.pb", folder=folder)
        peer.run("dp", "compress", "-i", "new.pb", "-o", "small.pb", folder=folder)
    return folder / "small.pb"


def test_molybdenum(tmp_path, monkeypatch, rounds, report):
    """A published graph of 2.0. The first start also builds the plugin."""
    monkeypatch.setenv("DPAOT_CACHE", str(tmp_path / "cache"))
    shutil.copyfile(data("models/molybdenum/model.pb"), tmp_path / "model.pb")

    def start():
        (tmp_path / "in.start").write_text(molybdenum_script("model.pb", 4) + "run 0\n")
        begun = time.monotonic()
        OURS.run("mpirun", "-n", 2, "lmp", "-in", "in.start", "-log", "none", folder=tmp_path)
        return time.monotonic() - begun

    report("molybdenum", "seconds for the first start on 2 ranks", start(), at_most=60)
    report("molybdenum", "seconds for a later start", np.median([start() for _ in range(3)]), at_most=2)
    long_run = dynamics(OURS, molybdenum_script("model.pb", 5), tmp_path, 10_000, ranks=2, warm_up=0)
    drift = np.ptp(long_run.thermo[:, 2]) / long_run.atoms
    report("molybdenum", "meV per atom that the energy spans in 10,000 steps", 1000 * drift, at_most=0.1)
    assert drift < 1e-4

    peer = deepmd_tensorflow()
    runs = (OURS, "model.pb", 100), (peer, "model.pb", 4), (peer, compressed_molybdenum(), 10)
    energies = []

    def seconds(side, model, steps):
        run = dynamics(side, molybdenum_script(model, 8), tmp_path, steps)
        energies.append(run.thermo[0, 1] / run.atoms)
        return 1e-6 * run.microseconds

    ours, plain, compressed = rounds(3, *(lambda run=run: seconds(*run) for run in runs))
    assert np.ptp(energies) < 1e-6
    for form, theirs in (("the same file", plain), ("its compressed form", compressed)):
        report("molybdenum", f"µs per atom, against {form}", 1e6 * ours, 1e6 * theirs, (theirs / ours, "times as fast"))
