"""The examples, as their first lines say to run them."""

import json
import os
import re
import secrets
import subprocess
import time
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from data_support import system_frames, train, training_input, write_xyz
from support import ROOT, assert_close, environment, spawn, succeeds

from dpaot.export import export
from dpaot.runtime import Runtime

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"
MOLECULE = [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]], ["O", "H", "H"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Trained on a soft repulsion, so that atoms do not collapse."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("model"))
        changes = {"training.numb_steps": 150, "training.disp_freq": 150, "learning_rate.decay_steps": 50}
        assert train(training_input(write_xyz("data.xyz", system_frames(20)), changes)) == 0
    return export(folder / "model.ckpt.pt", programs=["fused"])


@pytest.fixture
def start(here):
    frame = system_frames(1)[0]
    atoms = Atoms(np.array(["O", "H"])[frame["types"]], frame["coord"], cell=[4.6, 4.7, 4.8], pbc=True)
    atoms.write("start.xyz")
    return ase.io.read("start.xyz")


def evaluated(model, atoms):
    return Runtime(model).evaluate(atoms.positions, atoms.get_chemical_symbols(), atoms.cell.array)


def test_relaxation_with_a_cell_filter(model, start):
    succeeds("python", EXAMPLES / "ase" / "relax.py", model, "start.xyz")
    before, after = evaluated(model, start), evaluated(model, ase.io.read("relaxed.xyz"))
    assert after.energy < before.energy
    assert np.abs(after.forces).max() < 0.02 < np.abs(before.forces).max()
    assert np.abs(after.virial).max() / len(start) < 0.02 < np.abs(before.virial).max() / len(start)


def test_dynamics_in_ase(model, start):
    succeeds("python", EXAMPLES / "ase" / "md.py", model, "start.xyz")
    frames = ase.io.read("md.traj", ":")
    total, potential = (
        [getattr(each, name)() for each in frames] for name in ("get_total_energy", "get_potential_energy")
    )
    assert np.ptp(total) < 0.01 * np.ptp(potential)


def test_ipi(model, start):
    name = f"dpaot-{secrets.token_hex(4)}"
    Path("input.xml").write_text((EXAMPLES / "ipi" / "input.xml").read_text().replace(">dpaot<", f">{name}<"))
    with open("server.log", "w") as log:
        server = subprocess.Popen(["i-pi", "input.xml"], env=environment(), stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not Path(f"/tmp/ipi_{name}").exists():
            assert server.poll() is None, Path("server.log").read_text()
            assert time.monotonic() < deadline
            time.sleep(0.1)
        succeeds("python", EXAMPLES / "ipi" / "client.py", model, "start.xyz", name)
        server.wait(60)
    finally:
        server.kill()
    steps, potential, conserved = np.loadtxt("pimd.out").T
    assert steps[-1] >= 19
    assert potential[0] == pytest.approx(evaluated(model, start).energy, abs=1e-4)
    assert np.ptp(conserved) < 0.05 * np.ptp(potential)


@pytest.fixture(scope="module")
def water_program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    strict = "-DCMAKE_C_FLAGS=-std=c99 -pedantic -Wall -Werror"
    succeeds("cmake", "-S", EXAMPLES / "c", "-B", folder, f"-Ddpaot_DIR={succeeds('dp', 'cmake-dir').strip()}", strict)
    succeeds("cmake", "--build", folder)
    return folder / "water"


@pytest.mark.parametrize(
    ("case", "backend", "n_rows"),
    [("se_e2_a", "fused", 2), pytest.param("dpa4_mini", "aoti", 1, marks=pytest.mark.compiles)],
)
def test_c_program(water_program, artefact, runtime, case, backend, n_rows):
    found = np.loadtxt(succeeds(water_program, artefact(case, backend)).splitlines(), comments="dpaot:", ndmin=2)
    expected = runtime(case, backend).evaluate(*MOLECULE)
    assert_close(found, [[expected.energy, *expected.forces.ravel()]] * n_rows, atol=1e-11)


def test_c_program_reports_a_fault(water_program):
    done = spawn(water_program, "absent")
    assert (done.returncode, done.stdout) == (1, "error 2: cannot read absent: No such file or directory\n")


@pytest.fixture
def dpgen(here):
    program = Path(os.environ.get("DPGEN_VENV", ROOT / ".venv-dpgen")) / "bin" / "dpgen"
    assert program.exists(), "`make test-full` installs DP-GEN"
    succeeds("python", EXAMPLES / "dpgen" / "prepare.py", here)
    return lambda: spawn(program, "run", "param.json", "machine.json", timeout=1500, HOME=str(here))


@pytest.mark.full
def test_dpgen(dpgen):
    done = dpgen()
    assert done.returncode == 0, done.stdout
    assert Runtime("iter.000000/00.train/graph.001.pth").backend == "fused"
    assert np.loadtxt("iter.000000/01.model_devi/task.000.000001/model_devi.out").shape == (21, 7)
    assert len(Path("iter.000000/02.fp/candidate.shuffled.000.out").read_text().splitlines()) >= 6
    assert len(np.load("iter.000000/02.fp/data.000/Cu32/set.000/energy.npy")) == 6
    assert Path("iter.000001/00.train/graph.000.pth").exists()


@pytest.mark.full
def test_dpgen_with_its_default_backend_is_told_what_to_change(dpgen):
    parameters = json.loads(Path("param.json").read_text())
    del parameters["train_backend"]
    Path("param.json").write_text(json.dumps(parameters))
    done = dpgen()
    assert done.returncode != 0
    assert 'Set "train_backend": "pytorch"' in done.stdout


@pytest.mark.full
def test_fine_tuning_with_a_new_element_beats_training_anew(here):
    output = succeeds("python", EXAMPLES / "finetune" / "finetune.py", "run", timeout=1500)
    tuned, scratch = np.array(re.findall(r": +(\S+) meV/atom, (\S+) meV/A", output), dtype=float)
    assert (tuned < scratch).all(), output
