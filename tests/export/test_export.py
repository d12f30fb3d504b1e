"""`dp-export` and `dp show`."""

import shutil

import numpy as np
import pytest
from support import FIXTURES, command, model_file, new_model, random_frame, spawn

from dpaot.export import export
from dpaot.export.packing import Built
from dpaot.export.targets import aoti
from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact


def test_export_and_show(here, capsys):
    shutil.copy(model_file("se_e2_a"), "model.ckpt.pt")
    assert command("dp-export", "model.ckpt", "--programs", "fused", "--tolerance", "1e-8") == 0
    assert sorted(path.name for path in here.iterdir()) == ["model.ckpt.pt", "model.dpaot"]
    artefact = Artefact("model.dpaot")
    assert artefact.manifest["units"] == {"length": "Angstrom", "energy": "eV"}
    assert 0 < artefact.programs[0].error["forces"] <= 1e-8

    capsys.readouterr()
    shutil.move("model.dpaot", "graph.000.pth")  # recognised by content
    assert command("dp", "--pt", "show", "graph.000.pth") == 0
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("O H", "5 A", "float64", "the nearest [34, 38]", "fused: cpu"))


def test_artefact_holds_the_whole_model(artefact):
    frame = random_frame(0, n_types=3)
    case = "se_e2_a_one_side_excluded"
    original, restored = load(model_file(case)), load(artefact(case, "fused"))
    assert restored.description() == original.description()
    assert np.array_equal(Runtime(restored).evaluate(*frame).forces, Runtime(original).evaluate(*frame).forces)


@pytest.mark.compiles
def test_exporting_an_artefact_adds_programs(artefact, tmp_path):
    path = shutil.copy(artefact("se_e2_a", "aoti"), tmp_path / "model")
    assert export(path, programs=["fused"]) == path
    assert sorted(program.kind for program in Artefact(path).programs) == ["aoti", "fused"]
    assert [Runtime(path, backend=name).backend for name in ("auto", "aoti")] == ["fused", "aoti"]


@pytest.fixture
def compiled(artefact, monkeypatch):
    """Has export take the package of se_e2_a instead of compiling one."""
    source = Artefact(artefact("se_e2_a", "aoti"))
    (entry,) = source.programs
    members = {name: source.read(name) for name in entry.members.values()}
    monkeypatch.setattr(aoti, "build_package", lambda *arguments: Built(entry, members))


@pytest.mark.compiles
@pytest.mark.usefixtures("compiled")
def test_self_check_catches_a_wrong_program(here):
    model = load(model_file("se_e2_a"))
    model.head.net.layers[1].matrix.data[0, 0, 0] += 1e-7
    (here / "model.dpaot").write_text("the old file")
    with pytest.raises(RuntimeError, match="differs from the model"):
        export(model, "model.dpaot")
    assert [path.read_text() for path in here.iterdir()] == ["the old file"]


@pytest.mark.compiles
@pytest.mark.usefixtures("compiled")
def test_fused_is_left_out_if_it_misses_the_tolerance(here):
    with pytest.warns(RuntimeWarning, match="left out.*cannot meet the tolerance"):
        path = export(model_file("se_e2_a"), "model.dpaot", tolerance=1e-18)
    assert Runtime(path).backend == "native"


@pytest.mark.slow
def test_kinked_embedding_is_not_tabulated(here):
    with pytest.raises(ValueError, match="cannot meet the tolerance"):
        export(new_model({"activation_function": "relu"}), "model.dpaot", programs=["fused"])
    assert not list(here.iterdir())


@pytest.mark.slow
def test_half_precision_is_widened(here):
    model = new_model({"precision": "bfloat16"}, {"precision": "float16"})
    with pytest.warns(RuntimeWarning, match="exporting in float32"):
        fused = Runtime(export(model, "model.dpaot", programs=["fused"]))
    frame = random_frame(0)
    assert 1e-6 < abs(fused.evaluate(*frame).energy - Runtime(model).evaluate(*frame).energy) < 0.1


def test_tolerance_is_measured_on_data(here):
    (here / "frames.xyz").write_text("2\n\nO 0 0 0\nH 0 0 1.5\n3\n\nO 0 0 0\nH 0 0 2\nH 0 2 0\n")
    (program,) = Artefact(export(model_file("se_e2_a"), "model", programs=["fused"], data="frames.xyz")).programs
    assert program.details["measured_on"] == "data and generated frames"
    assert program.details["reach"] == pytest.approx(0.9 * 1.5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.pt"], "no such file"),
        (["model.pt", "-o", "model.pt"], "would replace"),
        (["model.pt", "-o", "absent/model.dpaot"], "does not exist"),
        (["model.pt", "-o", "."], "is a folder"),
        (["model.pt", "--programs", "fast"], "fused, native, aoti"),
        (["model.pt", "--elements", "O,Xe"], "unknown element Xe"),
        (["model.pt", "--tolerance", "-1"], "positive"),
        ([FIXTURES / "containers" / "multitask.pt", "-o", "out", "--head", "bb"], "no head 'bb'"),
        (["model.pt", "--data", "absent"], "does not exist"),
        ([model_file("polar"), "-o", "out", "--programs", "fused"], "energy models only"),
    ],
)
def test_bad_arguments_leave_nothing(here, capsys, words, message):
    shutil.copy(model_file("se_e2_a"), "model.pt")
    assert command("dp-export", *words) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in here.iterdir()] == ["model.pt"]
    assert (here / "model.pt").read_bytes() == model_file("se_e2_a").read_bytes()


@pytest.mark.compiles
def test_without_a_compiler_native_serves(tmp_path):
    words = "dp-export", model_file("dipole"), "-o", "model.dpaot"
    done = spawn(*words, "--programs", "aoti", cwd=tmp_path, CXX="no-such-compiler")
    assert done.returncode == 1
    assert "needs a C++ compiler, and 'no-such-compiler' was not found" in done.stdout
    assert "Traceback" not in done.stdout
    assert not list(tmp_path.iterdir())
    done = spawn(*words, cwd=tmp_path, CXX="no-such-compiler")
    assert "warning: the aoti program is left out: " in done.stdout
    assert Runtime(tmp_path / "model.dpaot", "cpu").backend == "native"


def test_export_for_a_gpu_that_is_absent(here, capsys):
    assert command("dp-export", model_file("se_e2_a"), "-o", "model", "--device", "cuda:99") == 1
    message = capsys.readouterr().err
    assert "the device cuda:99 cannot be used: " in message
    assert "run this on a node that has the card" in message or "there is no GPU 99" in message


@pytest.mark.slow
def test_a_model_without_fused_is_pointed_to_distill(here, capsys):
    for case, points in (("se_e3", True), ("se_e2_a", False), ("dipole", False)):
        assert command("dp-export", model_file(case), "-o", "model.dpaot", "--programs", "native") == 0
        assert ("`dp distill`" in capsys.readouterr().out) == points
    with pytest.raises(ValueError, match=r"no fused program: .*`dp distill`"):
        export(model_file("se_e3"), "model.dpaot", programs=["fused"])
