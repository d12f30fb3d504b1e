"""Any model file runs: it is converted once, and cached."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from cases import CASES
from graph_support import as_version_0_12
from lammps_support import lammps, lammps_succeeds, measure_lines, read_results, setup_lines, single_point
from support import FRAMES, assert_close, environment, model_file, new_model, quietly, reference_frame, shared

from dpaot.lammps_interface.plugin import build_plugin
from dpaot.model.formats import save
from dpaot.runtime import Committee, Runtime
from dpaot.runtime.ase import Calculator

pytestmark = pytest.mark.slow
INPUTS, EXPECTED = reference_frame("tf_v1", "triclinic")
FRAME = INPUTS["coords"], INPUTS["types"], INPUTS["box"]


@pytest.fixture
def graph(here):
    return shutil.copyfile(model_file("tf_v1"), "graph.pb")


@pytest.fixture
def cold(here, monkeypatch):
    """A cache without models, which shares the plugin of the other tests."""
    plugin = build_plugin()
    (here / "cache").mkdir()
    (here / "cache" / plugin.name).symlink_to(plugin)
    monkeypatch.setenv("DPAOT_CACHE", str(here / "cache"))
    return here / "cache"


def assert_forces(found, tolerance=1e-6):
    assert_close(found, EXPECTED["forces"], atol=tolerance)


def test_cache_goes_by_content(graph, cold, capsys):
    runtime = Runtime(graph)
    assert runtime.backend == "fused"
    assert_forces(runtime.evaluate(*FRAME).forces)
    assert capsys.readouterr().err == f"dpaot: converting graph.pb, once; the result is kept in {cold / 'models'}\n"

    shutil.copyfile(graph, "other name")
    assert_forces(Committee([graph, "other name"]).evaluate(*FRAME).forces)
    atoms = Atoms(np.array(["O", "H"])[FRAME[1]], FRAME[0], cell=FRAME[2], pbc=True, calculator=Calculator(graph))
    assert_forces(atoms.get_forces())
    assert capsys.readouterr().err == ""
    assert Path(graph).read_bytes() == model_file("tf_v1").read_bytes()

    (kept,) = cold.glob("models/*.dpaot")
    kept.write_bytes(kept.read_bytes()[:-100])
    assert_forces(Runtime(graph).evaluate(*FRAME).forces)
    assert "converting" in capsys.readouterr().err
    as_version_0_12(Path(graph))
    assert Runtime(graph).type_map == ["Type_0", "Type_1"]


def test_unedited_script_on_two_ranks_converts_once(cold, here):
    as_version_0_12(here / "graph.pb")
    lines = ["pair_style deepmd graph.pb", "pair_coeff * *"]
    for conversions in (1, 0):
        found = single_point(here, FRAME, lines, ranks=2)
        assert_forces(found["forces"])
        assert found["output"].count("converting") == conversions
        assert "graph.pb runs as fused" in found["output"]
    done = lammps(here, [*setup_lines(*FRAME, 2)[0], lines[0], "pair_coeff * * O H"])
    assert "Leave the names out, or name its types with dp-export --type-map" in done.stdout


def test_those_that_wait_share_a_failure(cold, here):
    """Or a thousand ranks would each find the same fault in turn. The worker here only counts its runs."""
    (here / "graph.pb").write_bytes(b"no model")
    (here / "counting.py").write_text(
        "import os, time\n"
        "open('runs', 'a').write('x')\n"
        "while len(os.listdir('ready')) < 3: time.sleep(0.05)\n"
        "time.sleep(1)\n"
        'print(\'["dpaot", "error", "the fault"]\')\n'
    )
    (here / "ready").mkdir()
    script = (
        "import os, dpaot.runtime.artefact.conversion as c; c.WORKER = 'counting'; c._version();"
        "open(f'ready/{os.getpid()}', 'w'); c.artefact_for('graph.pb')"
    )
    options = {"env": environment(PYTHONPATH=str(here)), "stderr": subprocess.PIPE, "text": True}
    waiting = [subprocess.Popen([sys.executable, "-c", script], **options) for _ in range(3)]
    assert all(each.communicate()[1].endswith("ValueError: the fault\n") for each in waiting)
    assert (here / "runs").read_text() == "x"
    subprocess.run([sys.executable, "-c", script], **options)
    assert (here / "runs").read_text() == "xx"  # a later start tries again


@pytest.mark.parametrize("obstacle", ["no Python", "no cache"])
def test_message_gives_the_export_line(cold, here, obstacle):
    shutil.copyfile(model_file("tf_v1"), "my graph.pb")
    (cold / "models").touch()  # permissions would not stop root
    variables = {"DPAOT_PYTHON": "absent-python"} if obstacle == "no Python" else {}
    done = lammps(here, ["units metal", 'pair_style deepmd "my graph.pb"'], 2, **variables)
    assert done.returncode != 0
    assert "dp-export 'my graph.pb' -o 'my graph.dpaot'" in done.stdout
    assert ("needs Python" if obstacle == "no Python" else "Set DPAOT_CACHE") in done.stdout


def test_python_says_the_same_without_a_cache(graph, cold):
    (cold / "models").touch()
    with pytest.raises(RuntimeError, match=r"Set DPAOT_CACHE.*dp-export graph\.pb -o graph\.dpaot"):
        Runtime(graph)


@pytest.mark.compiles
@pytest.mark.full
def test_backend_that_an_artefact_lacks(artefact, here):
    path = artefact("tf_v1", "fused")
    before = path.read_bytes()
    runtime = Runtime(path, "cpu", "torchscript")
    assert runtime.backend == "torchscript"
    assert_forces(runtime.evaluate(*FRAME).forces, 1e-10)
    found = single_point(here, FRAME, [f"pair_style deepmd {path} backend torchscript device cpu", "pair_coeff * *"])
    assert_forces(found["forces"], 1e-10)
    assert "converting" not in found["output"]
    assert path.read_bytes() == before
    with pytest.raises(ValueError, match="can have no fused program"):
        Runtime(model_file("dipole"), backend="fused")


@pytest.mark.compiles
@pytest.mark.full
def test_slow_program_is_pointed_out_at_every_start(here):
    save("kinked.pt", new_model({"activation_function": "relu"}))
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match=r"kinked\.pt: it runs as native, many times slower.*--tolerance"):
            assert Runtime("kinked.pt").backend == "native"


def parameter_lines(inputs):
    """Lines that give each atom its aparam, and the words for pair_style."""
    if "aparam" not in inputs:
        return [], ""
    names = [f"d_a{k}" for k in range(inputs["aparam"].shape[1])]
    lines = [f"fix a all property/atom {' '.join(names)} ghost yes", f"compute a all property/atom {' '.join(names)}"]
    for atom, row in enumerate(inputs["aparam"].tolist(), 1):
        lines += [f"set atom {atom} {name} {value!r}" for name, value in zip(names, row, strict=True)]
    return lines, f"fparam {' '.join(map(repr, inputs['fparam'].tolist()))} aparam_from_compute a"


def foreign_rows():
    for case in (case for case in CASES if case.is_foreign):
        # compute deeptensor/atom has no keyword to choose a backend.
        for backend in ("native",) if case.tensor else ("fused", "native", "torchscript"):
            in_ci = (case.name, backend) in (("tf_type_embedding", "fused"), ("tf_v1_polar", "native"))
            marks = [pytest.mark.compiles] + [pytest.mark.full] * (not in_ci)
            if backend in case.backends:
                yield pytest.param(case, backend, marks=marks, id=f"{case.name}-{backend}")


@pytest.mark.parametrize(("case", "backend"), list(foreign_rows()))
def test_files_as_they_are_in_lammps(runtime, here, case, backend):
    fastest = "fused" if "fused" in case.backends else "native"
    model = f"{shlex.quote(os.fspath(model_file(case.name)))} {'' if backend == fastest else f'backend {backend}'}"
    script, rotations = [], {}
    for frame in FRAMES:
        inputs, _ = reference_frame(case.name, frame)
        n_types = len(runtime(case.name, "eager").type_map)
        lines, rotations[frame] = setup_lines(inputs["coords"], inputs["types"], inputs.get("box"), n_types)
        if case.tensor:
            lines += ["pair_style zero 5", "pair_coeff * *", f"compute t all deeptensor/atom {model}"]
            lines += [f"dump d all custom 1 {frame}.dump c_t[*]", "dump_modify d sort id format float %.17g", "run 0"]
        else:
            extra, words = parameter_lines(inputs)
            lines += [*extra, f"pair_style deepmd {model} {words}", "pair_coeff * *", *measure_lines(frame)]
        script += ["clear", *lines]
    for ranks in (1, 2):
        output = lammps_succeeds(here, script, ranks)
        assert f"runs as {backend}" in output
        for frame in FRAMES:
            inputs, wanted = reference_frame(case.name, frame)
            if case.splits_virials_otherwise:
                del wanted["atom_virial"]  # their sum is `virial`
            found = (
                read_tensors(frame, rotations[frame]) if case.tensor else read_results(here, frame, rotations[frame])
            )
            for name, value in wanted.items():
                atoms = len(inputs["types"]) if backend == "fused" and name in ("energy", "virial") else 1
                tolerance = atoms * case.tolerance(backend, value)
                assert_close(found[name], value, atol=tolerance, err_msg=f"{frame} {name}")


def read_tensors(frame, rotation):
    rows = np.loadtxt(f"{frame}.dump", skiprows=9, ndmin=2)
    if rows.shape[1] == 3:
        return {"atom_tensor": rows @ rotation.T}
    return {"atom_tensor": (rotation @ rows.reshape(-1, 3, 3) @ rotation.T).reshape(-1, 9)}


@pytest.mark.full
def test_molybdenum_conserves_energy_from_a_cold_cache(cold, here):
    folder = shared("data/models/molybdenum")
    shutil.copyfile(folder / "model.pb", "model.pb")
    lines = [
        "units metal",
        "lattice bcc 3.16",
        "region all block 0 4 0 4 0 4",
        "create_box 1 all",
        "create_atoms 1 box",
    ]
    lines += ["mass 1 95.95", "pair_style deepmd model.pb", "pair_coeff * *", "velocity all create 600 1"]
    lines += ["fix 1 all nve", 'fix 2 all print 100 "$(pe:%.12g) $(etotal:%.12g)" file energies screen no', "run 10000"]
    output = lammps_succeeds(here, lines, 2)
    assert "model.pb runs as fused" in output
    potential, total = np.loadtxt("energies").T / 128
    assert np.ptp(potential) > 0.02
    assert np.ptp(total) < 1e-4  # eV per atom

    expected = np.load(folder / "expected.npz")
    for frame in ("cubic", "triclinic"):
        found = quietly(
            Runtime("model.pb").evaluate, *(expected[f"{frame}.{name}"] for name in ("coords", "types", "box"))
        )
        assert_close(found.forces, expected[f"{frame}.forces"], atol=1e-6)
        assert_close(found.energy, expected[f"{frame}.energy"], atol=1e-6)
