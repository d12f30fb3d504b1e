"""`dp distill`, with a pair potential for its teacher."""

import html
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from distill_support import WorkClock, alloy, cubic_constants, morse_metal, write_small_student
from support import assert_close, command, environment, new_model, quietly

from dpaot.cli.commands.distill import Terminal
from dpaot.export import export
from dpaot.export.distill.folder import Folder
from dpaot.export.distill.job import Job
from dpaot.export.distill.preparation import prepare
from dpaot.export.distill.sampling.teacher import Teacher
from dpaot.model import load
from dpaot.model.formats import ModelFile, save
from dpaot.runtime import Runtime
from dpaot.runtime.ase import Calculator

pytestmark = pytest.mark.usefixtures("here")
STRUCTURE = "<b>$alloy_{$.xyz"  # neither HTML nor a formula
WORDS = "teacher.dpaot", "-s", STRUCTURE, "-o", "small.dpaot", "--input", "student.json"
FOLDER = Path("small.distill")


@pytest.fixture(scope="module")
def exported_teacher(tmp_path_factory):
    return export(morse_metal(), tmp_path_factory.mktemp("teacher") / "morse.dpaot", programs=["native"], device="cpu")


@pytest.fixture
def inputs(here, exported_teacher):
    shutil.copy(exported_teacher, "teacher.dpaot")
    ase.io.write(STRUCTURE, alloy())
    write_small_student()


def distill(*words):
    return command("dp", "distill", *words)


def labelled(atoms, model):
    atoms = atoms.copy()
    atoms.calc = Calculator(model)
    return atoms


def frames_in(*paths):
    return [atoms for path in paths for atoms in ase.io.read(path, ":")]


def kept_files():
    return {path: path.read_bytes() for path in FOLDER.rglob("[!.]*.xyz") if ".scratch" not in path.parts}


@pytest.mark.slow
@pytest.mark.usefixtures("inputs")
def test_whole_run_with_an_interruption(monkeypatch, capsys):
    test_frames = [alloy().repeat(2) for _ in range(5)]
    for k, atoms in enumerate(test_frames):
        atoms.rattle(0.07, seed=k)
    ase.io.write("shaken.xyz", test_frames)
    assert command("dp", "label", "-m", "teacher.dpaot", "-s", "shaken.xyz", "-o", "test.xyz") == 0
    words = [*WORDS, "--temperatures", "250,100", "100", "--pressures", "0", "--minutes", 6, "--test", "test.xyz"]
    work = WorkClock(monkeypatch)

    def interrupt(self, done, seconds_left):
        if done.errors:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Terminal, "round", interrupt)
        assert distill(*words) == 130
    before, steps = kept_files(), ModelFile(FOLDER / "student.pt").training["step"]
    assert not Path("small.dpaot").exists()

    assert distill(*words, "--temperatures", "900") == 1
    assert "differs in its temperatures (100, 250)" in capsys.readouterr().err
    status, output = distill(*words), capsys.readouterr().out
    assert status == 0, output
    assert before.items() < kept_files().items()
    assert 0.9 * 360 < work.seconds <= 360

    figures = json.loads((FOLDER / "report.json").read_text())
    assert figures["steps"] > steps
    assert [(each["temperature"], each["fault"]) for each in figures["conditions"]] == [(100, None), (250, None)]
    assert_close([each["mean_pressure"] for each in figures["conditions"]], 0, atol=0.3)
    assert figures["teacher_on_test"]["force"] < 1e-9
    check_data()
    check_student(figures)
    check_report(output)

    Path("small.dpaot").unlink()
    seconds = work.seconds
    assert distill(*words) == 0
    assert "is finished" in capsys.readouterr().out
    assert (work.seconds, Runtime("small.dpaot").backend) == (seconds, "fused")


def check_data():
    """The labels are the teacher's, each frame serves one purpose, and `dp train` reads them."""
    frames = frames_in(*kept_files())
    assert len({atoms.positions.tobytes() for atoms in frames}) == len(frames)
    assert {atoms.info["labels"] for atoms in frames} == {"model-labelled"}
    assert sum("MD of the student" in atoms.info["source"] for atoms in frames_in(*FOLDER.glob("train/*"))) > 50
    for atoms in frames[::40]:
        expected = labelled(atoms, "teacher.dpaot")
        assert_close(atoms.get_forces(), expected.get_forces(), atol=1e-9)
        assert_close(atoms.info["virial"], -atoms.get_volume() * expected.get_stress(voigt=False), atol=1e-8)

    shutil.copytree(FOLDER, "further")
    os.chdir("further")
    document = json.loads(Path("input.json").read_text())
    document["training"]["numb_steps"] = 1
    Path("input.json").write_text(json.dumps(document))
    assert command("dp", "train", "input.json", "--init-model", "student.pt") == 0
    os.chdir("..")


def check_student(figures):
    student = Runtime("small.dpaot")
    assert (student.type_map, student.backend) == (["Cu", "Ag"], "fused")
    for path, reported in ((FOLDER / "check.xyz", "errors"), ("test.xyz", "student_on_test")):
        frames = [atoms for atoms in frames_in(path) if "shaken copy" not in atoms.info["source"]]
        errors = [quietly(labelled(atoms, student).get_forces) - atoms.get_forces() for atoms in frames]
        assert_close(figures[reported]["force"], np.sqrt(np.mean(np.square(errors))), rtol=1e-3)
        assert figures[reported]["force"] < 0.08 * figures[reported]["force_size"]

    lattice, stiffness = quietly(cubic_constants, alloy(), student)
    their_lattice, theirs = cubic_constants(alloy(), "teacher.dpaot")
    assert_close(lattice, their_lattice, rtol=0.002)
    assert_close(stiffness, theirs, rtol=0.15)

    assert set(load("small.dpaot").config.zbl) == {"Cu-Cu", "Cu-Ag", "Ag-Ag"}
    assert quietly(student.evaluate, [[0, 0, 0], [0.8, 0, 0]], ["Cu", "Ag"]).forces[1, 0] > 500
    crystal = alloy()
    for scale, is_flagged in ((1, False), (0.85, True)):
        arguments = scale * crystal.positions, list(crystal.symbols), scale * crystal.cell.array
        assert (quietly(student.evaluate, *arguments, extrapolation=True).extrapolation > 1).all() == is_flagged


def check_report(output):
    page = (FOLDER / "report.html").read_text(encoding="utf-8")
    assert html.escape(STRUCTURE) in page
    assert "<b>" not in page
    assert page.count("data:image/png") == 4
    for text in (output, page):
        assert text.index("The student was stable") < text.index("RMSE against the teacher") < text.index("Speed in")


@pytest.mark.slow
@pytest.mark.usefixtures("inputs")
def test_poor_student_of_a_cluster_says_so_first(monkeypatch, capsys):
    ase.io.write(STRUCTURE, Atoms(alloy().symbols, alloy().positions))
    WorkClock(monkeypatch, step=5, md_step=0.02, export=40)
    assert distill(*WORDS, "--minutes", 1) == 3
    start, first, *_ = capsys.readouterr().out.split("\n\n")
    assert "AgCu3 as a cluster, with no cell" in start
    assert re.match("(POOR|UNSTABLE): AgCu3 at 300 K", first)
    page = (FOLDER / "report.html").read_text(encoding="utf-8")
    assert page.partition("</style>")[2].startswith(f'\n<div class="bad">\n<p>{html.escape(first.splitlines()[0])}')

    assert distill(*WORDS, "--minutes", 1) == 3
    assert capsys.readouterr().out.startswith(first.splitlines()[0])


def water(**info):
    atoms = molecule("H2O")
    atoms.info |= info
    return atoms


def student_with(**model):
    document = json.loads(Path(write_small_student()).read_text())
    Path("student.json").write_text(json.dumps({"model": document["model"] | model}))


@pytest.mark.parametrize(
    ("model", "structures", "words", "message"),
    [
        ({}, [water()], ["-o", "small.pb"], "end its name in .dpaot"),
        ({}, [water()], ["-o", "nowhere/small.dpaot"], "does not exist"),
        ({}, [water()], ["-s", "."], "would hold the run's own frames"),
        ({}, [molecule("CH4")], [], "in.xyz, frame 0: .*C"),
        ({}, [Atoms("O")], [], "no two atoms"),
        ({}, [Atoms("OH", [[0, 0, 0], [0, 0, 0.1]])], [], "0.10 A apart; check that the structure is in Angstrom"),
        ({}, [water()], ["--pressures", "1"], "needs a periodic structure without vacuum"),
        ({}, [water()], ["--pressures", "10000"], "up to 1000 GPa, not 10000; 10,000 bar"),
        ({}, [water()], ["--test", "in.xyz"], "--test: no frame of in.xyz has forces"),
        ({"info": {"observed_type": ["O"]}}, [water()], [], "the teacher was not trained on H"),
        ({"type_map": ["Type_0", "Type_1"]}, [water()], [], "names no elements"),
        ({"fitting_net": {"type": "dipole"}}, [water()], [], "is a dipole model"),
        ({"fitting_net": {"numb_aparam": 1}}, [water()], [], "takes aparam for each atom"),
        ({"fitting_net": {"numb_fparam": 1}}, [water()], [], "frame 0: .*fparam"),
        ({"fitting_net": {"numb_fparam": 1}}, [water(fparam=1.0), water(fparam=2.0)], [], "frame 1 has another fparam"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(capsys, model, structures, words, message):
    save("teacher.pt", new_model(**model))
    ase.io.write("in.xyz", structures)
    assert distill("teacher.pt", "-s", "in.xyz", "-o", "small.dpaot", *words) == 1
    assert re.search(f"dp distill: error: .*{message}", capsys.readouterr().err)
    assert sorted(os.listdir()) == ["in.xyz", "teacher.pt"]


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"zbl": False}, "remove model.zbl"),
        ({"type_map": ["Cu"]}, "model.type_map must list Cu, Ag"),
        ({"fitting_net": {"neurons": [8]}}, "neurons"),
        ({"fitting_net": {"numb_fparam": 1, "default_fparam": [0]}}, "takes no fparam"),
    ],
)
def test_bad_student_is_refused_by_the_name_of_its_file(capsys, model, message):
    student_with(**model)
    assert distill(*WORDS) == 1
    assert re.search(f"error: student.json: .*{message}", capsys.readouterr().err)
    assert not FOLDER.exists()


@pytest.mark.usefixtures("inputs")
def test_other_refusals(monkeypatch, capsys):
    def refusal(*words, status=1):
        assert distill(*WORDS, *words) == status
        return capsys.readouterr().err

    assert "must be above 0" in refusal("--temperatures", "300,-1", status=2)
    assert "not allowed with" in refusal("--size", "nano", status=2)
    assert "would replace teacher.dpaot" in refusal("-o", "teacher.dpaot")
    shutil.copy("teacher.dpaot", "earlier.dpaot")
    assert "earlier.dpaot exists, and no run in earlier.distill has written it" in refusal("-o", "earlier.dpaot")
    assert not Path("earlier.distill").exists()

    WorkClock(monkeypatch, label=10)
    assert "5 minutes are too few. The teacher takes 10 s for a frame" in refusal("--minutes", 5)
    with Folder(FOLDER).claimed({}):
        assert f"another run (process {os.getpid()}" in refusal()

    (FOLDER / "run.json").rename(FOLDER / "notes.txt")
    assert "holds no run of dp distill" in refusal()
    assert os.listdir(FOLDER) == ["notes.txt"]


def test_teacher_gets_its_head_and_the_inputs_of_the_structure():
    ase.io.write("in.xyz", water(fparam=0.7))
    model = new_model(fitting_net={"numb_fparam": 1}, type_map=["C", "H", "O"])
    save("teacher.pt", {"first": new_model(), "second": model})
    plan = prepare(Job(Path("teacher.pt"), ["in.xyz"], Path("small.dpaot"), [300], [], 1, "nano", None, "SECOND"))
    assert (plan.teacher_head, plan.elements) == ("second", ["H", "O"])
    found = Teacher(model, plan.elements, plan.inputs, 1)(plan.seeds[0].frame)
    expected = Runtime(model).evaluate(water().positions, ["O", "H", "H"], fparam=[0.7])
    assert_close(found.forces, expected.forces, atol=1e-7)


@pytest.mark.full
@pytest.mark.usefixtures("inputs")
def test_two_processes_survive_kills():
    """The first kill falls in the cold start or just after it, and the second while the student explores."""
    words = ["dp", "distill", *WORDS, "--minutes", "3"]

    def children_of(process):
        return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()

    def is_running(pid):
        stat = Path(f"/proc/{pid}/stat")
        return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"

    kept = {}
    for sign in (FOLDER / "train", FOLDER / ".scratch" / "exploring.dpaot"):
        with subprocess.Popen(words, env=environment(OMP_NUM_THREADS="2")) as process:
            while not sign.exists() and process.poll() is None:
                time.sleep(0.05)
            (helper,) = children_of(process)
            process.send_signal(signal.SIGKILL)
        for _ in range(300):
            time.sleep(0.1 * is_running(helper))
        assert not is_running(helper)
        assert kept.items() <= kept_files().items()
        kept = kept_files()

    done = subprocess.run(words, env=environment(OMP_NUM_THREADS="2"), capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stderr  # how good it gets depends on the machine
    assert "going on after" in done.stdout
    assert kept.items() < kept_files().items()
    assert Runtime("small.dpaot").type_map == ["Cu", "Ag"]
    assert sorted(each.name for each in Path().glob(".*")) == []
