"""The grade in an artefact: how it gets there, and how Python, ASE and C are served."""

import pickle
import shutil
import sys

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from cases import CASES
from composite_support import SECTIONS, composite_model
from data_support import system_frames, write_xyz
from grade_support import grades_of, squeezed, usual_frame, with_grade
from support import (
    assert_close,
    command,
    compile_c,
    model_file,
    new_model,
    quietly,
    spawn,
    succeeds,
    with_manifest,
)

from dpaot.export import export, grade, packing
from dpaot.model import load
from dpaot.runtime import Committee, Runtime
from dpaot.runtime.artefact import Artefact
from dpaot.runtime.ase import Calculator
from dpaot.runtime.backends.engine_backend import GradeBackend

TRAINING = [usual_frame(seed) for seed in range(20)]
FRAME = usual_frame(100)
FRAMES = FRAME, squeezed(FRAME, 0.8), (FRAME[0][:5], FRAME[1][:5], None)
NO_GRADE = "has no extrapolation grade; fit one with: dp-export MODEL --data"


@pytest.fixture(scope="module")
def model():
    return with_grade(new_model(), TRAINING)


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    return export(
        model, tmp_path_factory.mktemp("graded") / "model.dpaot", programs=["fused", "native"], tolerance=0.01
    )


@pytest.mark.parametrize("backend", ["fused", "native"])
def test_it_is_the_models_own_and_changes_no_force(model, path, backend):
    runtime = Runtime(path, "cpu", backend)
    assert_close(grades_of(runtime, *FRAMES), grades_of(model, *FRAMES), rtol=1e-8)
    plain = runtime.evaluate(*FRAME)
    assert plain.extrapolation is None
    assert_close(runtime.evaluate(*FRAME, extrapolation=True).forces, plain.forces, atol=0)


def test_frames_padding_tensors_and_copies(model, path):
    coords, types, box = FRAME
    padded = np.where(np.arange(24) < 20, types, -1)
    expected = [grades_of(model, FRAME), [*grades_of(model, (coords[:20], types[:20], box)), 0, 0, 0, 0]]
    for runtime in (Runtime(path), pickle.loads(pickle.dumps(Runtime(path))), Runtime(model, "cpu:0")):
        found = runtime.evaluate(torch.tensor(np.array([coords] * 2)), [types, padded], box, extrapolation=True)
        assert isinstance(found.extrapolation, torch.Tensor)
        assert_close(found.extrapolation.numpy(), expected, rtol=1e-8)
    assert Runtime(path).evaluate(np.zeros((0, 3)), [], extrapolation=True).extrapolation.shape == (0,)


@pytest.mark.compiles
@pytest.mark.full
def test_it_serves_beside_a_program_of_torch(model, tmp_path):
    runtime = Runtime(export(model, tmp_path / "model.dpaot", programs=["torchscript"], device="cpu"), "cpu:0")
    found = runtime.evaluate(*map(torch.tensor, FRAME), extrapolation=True)
    assert_close(found.extrapolation.numpy(), grades_of(model, FRAME), rtol=1e-8)


def test_an_open_runtime_outlasts_its_file(model, path, tmp_path):
    runtime = Runtime(shutil.copy(path, tmp_path))
    (tmp_path / path.name).write_bytes(b"")
    assert_close(grades_of(runtime, FRAME), grades_of(model, FRAME), rtol=1e-8)


def test_it_needs_no_torch(path):
    script = "import sys; from dpaot.runtime import Runtime\n"
    script += "out = Runtime(sys.argv[1]).evaluate([[0, 0, 0]], [0], extrapolation=True)\n"
    script += "print(out.extrapolation[0] > 0, 'torch' in sys.modules)"
    assert succeeds(sys.executable, "-c", script, path).split() == ["True", "False"]


@pytest.mark.slow
def test_ase_and_committees(model, path, committee, tmp_path):
    coords, types, box = FRAME
    atoms = Atoms(np.array(["O", "H"])[types], coords, cell=box, pbc=True, calculator=Calculator(path))
    atoms.get_forces()
    assert "extrapolation" not in atoms.calc.results
    assert_close(atoms.calc.get_property("extrapolation", atoms), grades_of(model, FRAME), rtol=1e-8)
    atoms.set_cell(0.8 * box, scale_atoms=True)
    assert_close(atoms.calc.get_property("extrapolation", atoms), grades_of(model, FRAMES[1]), rtol=1e-8)

    ase.io.write(tmp_path / "graded.xyz", atoms)
    ase.io.write(tmp_path / "graded.traj", atoms)
    assert "extrapolation" not in Calculator(committee[0]).implemented_properties

    found = Committee([path, committee[0]]).evaluate(*FRAME, extrapolation=True)
    assert_close(found.extrapolation, grades_of(model, FRAME), rtol=1e-8)
    with pytest.raises(ValueError, match=NO_GRADE):
        Calculator([committee[0], path]).get_property("extrapolation", atoms)


@pytest.mark.slow
def test_c(model, path, committee, here):
    compile_c("graded")
    outputs, numbers = succeeds("./graded", path, DPAOT_PYTHON="false").splitlines()
    assert outputs.split()[-2:] == ["atom_virial", "extrapolation"]
    expected = Runtime(path).evaluate([[0, 0, 0], [1.5, 0, 0], [0, 1.7, 0]], [0, 1, 1], extrapolation=True)
    assert_close(np.array(numbers.split(), float), [*expected.extrapolation] * 2 + [expected.energy], rtol=1e-12)

    outputs, refusal = spawn("./graded", committee[0]).stdout.splitlines()
    assert "extrapolation" not in outputs
    assert NO_GRADE in refusal


@pytest.mark.slow
def test_data_give_a_grade_and_replace_none_unasked(here, capsys):
    def shown(name):
        capsys.readouterr()
        assert command("dp", "show", name, "extrapolation") == 0
        return capsys.readouterr().out

    export(new_model(type_map=["O", "H", "C"]), "model.dpaot", programs=["native"])
    assert "no grade; dp-export --data fits one" in shown("model.dpaot")
    first, second = write_xyz("first.xyz", system_frames(6)), write_xyz("second.xyz", system_frames(3))
    native = "--programs", "native"
    assert command("dp-export", "model.dpaot", *native, "--data", first) == 0
    assert "a grade, fitted to 48 atoms, none of them C" in shown("model.dpaot")
    expected = grades_of("model.dpaot", FRAME)

    options = "--data", second, "--elements", "H,O", "--zbl", 1.0
    assert quietly(command, "dp-export", "model.dpaot", "-o", "cut.dpaot", *native, *options) == 0
    assert "keeps its extrapolation grade; --refit-grade" in capsys.readouterr().out
    assert_close(grades_of("cut.dpaot", (FRAME[0], 1 - FRAME[1], FRAME[2])), expected, rtol=1e-6)
    assert command("dp-export", "model.dpaot", *native, "--data", second, "--refit-grade") == 0
    assert "fitted to 24 atoms" in shown("model.dpaot")
    assert command("dp-export", "model.dpaot", "--refit-grade") == 1
    assert "name them with --data" in capsys.readouterr().err


def test_a_model_without_features_is_refused_by_name(here):
    table = composite_model("sum with a hybrid").models[0]
    with pytest.raises(ValueError, match="a model of the type pairtab has no features"):
        export(table, "model.dpaot", data=write_xyz("data.xyz", system_frames()), refit_grade=True)


@pytest.mark.slow
def test_a_wrong_program_is_left_out(model, here, monkeypatch, capsys):
    other = with_grade(new_model(), TRAINING[:10]).grader()
    monkeypatch.setattr(grade, "build_native", lambda _, build=grade.build_native: build(other))
    with pytest.warns(RuntimeWarning, match="the extrapolation grade is left out: it differs from the model's"):
        export(model, "model.dpaot", programs=["native"])
    with pytest.raises(ValueError, match=NO_GRADE):
        grades_of("model.dpaot", FRAME)
    assert command("dp", "show", "model.dpaot") == 0
    assert "export could not build its program" in capsys.readouterr().out


def test_the_program_of_the_forces_cannot_pass_for_the_grade(path, tmp_path):
    def swap(manifest):
        manifest["extrapolation"] = manifest["programs"][-1]

    runtime = Runtime(with_manifest(path, tmp_path / "swapped.dpaot", swap))
    with pytest.raises(ValueError, match=r"swapped\.dpaot is damaged"):
        grades_of(runtime, FRAME)


def check_program(model, folder):
    """`build_grade` holds it to the eager grade on its own frames. These are others."""
    n_types = min(len(model.type_map), 2)
    with_grade(model, [usual_frame(seed, n_types) for seed in range(4)])
    packing.write(folder / "model", model, [], grade.build_grade(model))
    runtime, frame = Runtime(model, "cpu"), usual_frame(100, n_types)
    frame[1][0] = len(model.type_map) - 1  # of more than two elements, one that the data lacked
    expected = grades_of(runtime, frame)
    runtime._grading._backend = GradeBackend(Artefact(folder / "model").info, folder / "model", 1)
    assert_close(grades_of(runtime, frame), expected, rtol=0.02 if "float32" in model.precisions else 1e-7)
    assert np.ptp(expected) > 0


def in_ci_if(holds):
    return pytest.mark.slow if holds else pytest.mark.full


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case.name, marks=in_ci_if(case.name in ("dpa3", "se_e2_a_fparam_aparam")))
        for case in CASES
        if not case.tensor
    ],
)
def test_every_case_has_one(case, tmp_path):
    check_program(quietly(load, model_file(case)), tmp_path)


@pytest.mark.parametrize("name", [pytest.param(name, marks=in_ci_if(name == "sum with a hybrid")) for name in SECTIONS])
def test_every_composite_has_one(name, tmp_path):
    check_program(composite_model(name, capped=True).with_core(1.2), tmp_path)
