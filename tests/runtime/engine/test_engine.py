"""The C++ tests in engine/, and the engine's reader on damaged artefacts: as installed, and under ASan and UBSan."""

import itertools
import os
import platform
import subprocess
from collections import Counter

import pytest
from compact_support import compact_model
from composite_support import composite_model
from filelock import FileLock
from grade_support import usual_frame, with_grade
from mutations import members_of, mutated_artefact, rounds
from shortcut_support import export_with_shortcuts
from support import DEVICE, ROOT, environment, instruction_sets, model_file, new_model, spawn

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime.library import HEADERS, LIBRARY, SOURCES

pytestmark = pytest.mark.slow
ISAS = {"portable": ""}
if platform.machine() == "x86_64":
    ISAS |= {"avx2": "-mavx2 -mfma", "avx512": "-mavx512f -mavx512dq -mavx512vl -mfma"}
KERNELS = SOURCES / "ops" / "kernels.cpp", SOURCES / "ops" / "lanes" / "lanes.cpp"
SANITIZE = "-g1 -O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"


def compile_(*words):
    done = spawn(os.environ.get("CXX", "g++"), "-std=c++17", "-pthread", f"-I{HEADERS}", *words)
    assert done.returncode == 0, done.stdout


@pytest.fixture(scope="module", params=["installed", pytest.param("sanitized", marks=pytest.mark.full)])
def check(request, tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    program = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / f"check-{request.param}"
    with FileLock(f"{program}.lock"):
        if program.exists():
            return program
        inputs = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]
        if request.param == "sanitized":
            inputs = [path for path in SOURCES.rglob("*.cpp") if path.stem not in ("kernels", "lanes", "bridge")]
            for source, (name, flags) in itertools.product(KERNELS, ISAS.items()):
                inputs.append(f"{program}-{source.stem}-{name}.o")
                # What this machine cannot run only has to link.
                checks = SANITIZE if name in instruction_sets() else "-O0"
                compile_(source, *f"{checks} {flags} -DDPAOT_ISA={name} -c -o {inputs[-1]}".split())
            inputs += [*SANITIZE.split(), "-O0", "-ldl"]
        compile_(ROOT / "tests" / "runtime" / "engine" / "check.cpp", *inputs, "-o", program)
    return program


@pytest.mark.parametrize("isa", ["", "portable"])
@pytest.mark.parametrize(
    "case",
    [
        "se_e2_a_overflow",
        "se_e2_a_one_side_excluded",
        "dpa1_v2_strip",
        "tf_se_atten_v2_compressed",
        "srtab",
        "dpa4c_modes",
    ],
)
def test_interface(check, artefact, case, isa):
    done = spawn(check, artefact(case, "fused"), DPAOT_ISA=isa)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("isa", ["", "portable"])
@pytest.mark.parametrize("case", ["dpa3_overflow", "dpa2_attention", "se_e2_a_fparam_aparam", "hybrid"])
def test_interface_of_native(check, artefact, case, isa):
    done = spawn(check, artefact(case, "native"), DPAOT_ISA=isa)
    assert done.returncode == 0, done.stdout


def test_calls_leave_no_trace(check, committee):
    done = spawn(check, committee[0], committee[2], "cpu")
    assert done.returncode == 0, done.stdout


@pytest.mark.full
@pytest.mark.parametrize("check", ["installed"], indirect=True)
@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_calls_leave_no_trace_in_libtorch(check, artefact, device):
    done = spawn(check, artefact("tf_se_e2_a", "torchscript"), artefact("se_e2_a", "torchscript"), device)
    assert done.returncode == 0, done.stdout


def to_damage(name):
    if name == "composite":
        return composite_model("sum with a hybrid", capped=True).with_core(1.2)
    if name == "handover":
        return composite_model("srtab with exclusions", capped=True)
    if name == "dpa4c":
        return compact_model({"radial_modes": 1, "precision": "float32"}, {"precision": "float32"}).with_core(1.2)
    if name == "compressed":
        return load(model_file("tf_se_atten_v2_compressed"))
    descriptor = {"type": "se_atten_v2", "attn_layer": 0, "sel": 6} if name == "dpa1" else {}
    return new_model(descriptor | {"precision": "float32"}, {"numb_fparam": 1, "precision": "float32"}, capped=True)


@pytest.mark.parametrize("name", ["se_e2_a", "dpa1", "compressed", "composite", "handover", "dpa4c"])
def test_damaged_artefacts_are_refused_or_run(check, tmp_path, name):
    path = export(to_damage(name), tmp_path / "model", programs=["fused"], tolerance=0.01)
    assert_refused_or_run(check, path, tmp_path, ("manifest.json", *["tables.safetensors"] * 2))


def test_damaged_shortcuts_are_refused_or_run(check, tmp_path):
    path = export_with_shortcuts(new_model({}, {"neuron": [24, 24]}), tmp_path / "model", 0.01)
    assert spawn(check, path).returncode == 0
    assert_refused_or_run(check, path, tmp_path, ["tables.safetensors"])


@pytest.mark.parametrize(
    ("case", "n_rounds"),
    [
        ("dpa3", 700),
        pytest.param("dpa2_attention", 1000, marks=pytest.mark.full),
        pytest.param("se_e2_a_fparam_aparam", 1000, marks=pytest.mark.full),
        pytest.param("hybrid", 1000, marks=pytest.mark.full),
    ],
)
def test_damaged_native_programs_are_refused_or_run(check, artefact, tmp_path, case, n_rounds):
    endings = "manifest.json", *["plan.json", "arrays.safetensors"] * 3
    assert_refused_or_run(check, artefact(case, "native"), tmp_path, endings, n_rounds)


@pytest.mark.full
def test_damaged_grades_are_refused_or_run(check, tmp_path):
    model = with_grade(new_model(type_map=["O", "H", "C"]), [usual_frame(0)])
    endings = "manifest.json", "extrapolation/plan.json", "extrapolation/arrays.safetensors"
    assert_refused_or_run(check, export(model, tmp_path / "model", programs=["native"]), tmp_path, endings, 700)


def assert_refused_or_run(check, path, tmp_path, endings, n_rounds=1000):
    members = members_of(path)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "errors": "replace"}
    statuses = Counter()
    with subprocess.Popen([check], env=environment(DPAOT_PYTHON="false"), **pipes) as child:
        for seed, rng in rounds(n_rounds):
            (tmp_path / "damaged").write_bytes(mutated_artefact(members, rng, endings))
            print(tmp_path / "damaged", file=child.stdin, flush=True)
            status, _, message = child.stdout.readline().partition(" ")
            assert status in ("0", "1", "2", "3"), f"seed {seed}: {message or 'it crashed'}"
            statuses[status] += 1
    assert child.returncode == 0  # no leak
    assert min(statuses["0"], statuses["2"]) > 100, statuses
