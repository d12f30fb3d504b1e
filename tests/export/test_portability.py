"""One artefact on other machines: the choice of its program, its members without dpaot, and `dp doctor`."""

import os
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from graph_support import EditedGraph
from lammps_support import single_point
from onnx import load_model_from_string
from support import (
    assert_close,
    model_file,
    new_model,
    random_frame,
    spawn,
    with_manifest,
)

from dpaot.export import export
from dpaot.export.lower import CannotBuild
from dpaot.export.packing import Built
from dpaot.export.programs import Builder
from dpaot.export.targets import aoti, onnx
from dpaot.export.verify.reference import WrongProgram
from dpaot.runtime import Runtime, forces
from dpaot.runtime.artefact import Artefact
from dpaot.runtime.frames import Frame
from dpaot.runtime.host import gpu
from dpaot.runtime.neighbors.edges import EdgeArrays, edges_of

pytestmark = pytest.mark.compiles
FRAME = random_frame(0, n=30, side=8)
PAIR = ["pair_style deepmd model", "pair_coeff * *"]
DRIVER = """
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int* version) { *version = 1000; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) { *value = attribute == 75 ? 12 : device; return 0; }
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """Variables under which the machine seems to have two GPUs, sm_120 and sm_121, that torch cannot use."""
    folder = tmp_path_factory.mktemp("driver")
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libcuda.so.1"], input=DRIVER, text=True, check=True
    )
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture(scope="module")
def both(artefact, tmp_path_factory):
    """With an aoti and a torchscript program."""
    path = shutil.copy(artefact("se_e2_a", "aoti"), tmp_path_factory.mktemp("both") / "model")
    return export(path, programs=["torchscript"], device="cpu")


def for_elsewhere(source, device="cpu", keep=False, **needs):
    """Writes `model`, in which the aoti program, or a copy of it, claims other needs."""

    def edit(manifest):
        own = manifest["programs"].pop(0)
        other = own | {"device": device, "target": "other", "requires": own["requires"] | needs}
        manifest["programs"] += [other, *[own] * keep]

    return with_manifest(source, Path("model"), edit)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"cpu_flags": ["avx1024"]}, "this processor lacks avx1024"),
        ({"machine": "vax"}, "it was compiled for vax"),
        ({"torch": "2.5.0"}, "it was compiled with torch 2.5.0"),
        ({"device": "cuda", "capability": 35}, "no GPU is visible"),
    ],
    ids=["instructions", "machine", "torch", "gpu"],
)
def test_program_for_elsewhere_gives_one_warning_and_right_results(both, runtime, here, changes, reason):
    expected = runtime("se_e2_a", "eager").evaluate(*FRAME).forces
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        opened = Runtime(for_elsewhere(both, **changes))
        assert_close(opened.evaluate(*FRAME).forces, expected, atol=1e-10)
    (message,) = [str(warning.message) for warning in caught]
    assert opened.backend == "torchscript"
    assert reason in message
    found = single_point(here, FRAME, PAIR, ranks=2)
    assert_close(found["forces"], expected, atol=1e-10)
    (line,) = [line for line in found["output"].splitlines() if "WARNING: pair_style" in line]
    assert message.replace("+cpu", "") in line


def test_a_program_for_elsewhere_beside_its_like_is_no_loss(both, here):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert Runtime(for_elsewhere(both, keep=True, machine="vax")).backend == "aoti"
    assert "WARNING: pair_style" not in single_point(here, FRAME, PAIR)["output"]


def test_a_gpu_that_is_absent_is_named(both, here):
    message = "the device cuda:0 cannot be used: no GPU is visible; use the device cpu"
    with pytest.raises(ValueError, match=message):
        Runtime(both, "cuda")
    with pytest.raises(AssertionError, match=message):
        single_point(here, FRAME, [f"pair_style deepmd {both} device cuda", PAIR[1]])


def test_another_card(both, runtime, here, driver):
    expected = runtime("se_e2_a", "eager").evaluate(*FRAME)
    for_elsewhere(both, "cuda", keep=True, capability=90)
    np.savez("frame", *FRAME)
    script = (
        "import numpy, dpaot.runtime as r; print(r.Runtime('model').evaluate(*numpy.load('frame.npz').values()).energy)"
    )
    output = spawn(sys.executable, "-c", script, **driver).stdout
    assert output.count("RuntimeWarning") == output.count("compiled for sm_90, and the GPU is sm_120") == 1
    assert float(output.split()[-1]) == pytest.approx(expected.energy, abs=1e-10)

    found = single_point(here, FRAME, PAIR, **driver)
    assert found["output"].count("WARNING: pair_style") == found["output"].count("the GPU is sm_120") == 1
    assert "cannot compute on cuda:0" in found["output"]
    assert_close(found["forces"], expected.forces, atol=1e-10)


def test_a_file_for_cpus_tells_of_the_idle_gpu(artefact, here, driver):
    path, notice = artefact("se_e2_a", "fused"), "no program compiled for this GPU, and runs on the CPU"
    script = "import sys, dpaot.runtime as r; r.Runtime(*sys.argv[1:])"
    for device, count in (("auto", 1), ("cpu", 0)):
        assert spawn(sys.executable, "-c", script, path, device, **driver).stdout.count(notice) == count
        pair = [f"pair_style deepmd {path} device {device}", PAIR[1]]
        assert single_point(here, FRAME, pair, **driver)["output"].count(notice) == count


def test_training_tells_of_a_gpu_that_torch_cannot_use(driver):
    script = "from dpaot.model.training.distributed import World; print(World().device)"
    assert re.search(
        "training on the CPU: torch|GPU 0 cannot be used", spawn(sys.executable, "-c", script, **driver).stdout
    )
    assert spawn(sys.executable, "-c", script, DEVICE="cpu", **driver).stdout == "cpu\n"


@pytest.mark.parametrize(
    "failure", [CannotBuild("no toolkit"), WrongProgram("aoti", 1, "forces"), RuntimeError("CUDA error")]
)
def test_a_failure_on_the_gpu_leaves_the_programs_of_the_cpu(both, here, monkeypatch, failure):
    source, build = Artefact(both), Builder.build
    members = {name: source.read(name) for name in source.programs[0].members.values()}

    def build_or_fail(builder, kind, device):
        if device != "cpu":
            raise failure
        return Built(source.programs[0], members) if kind == "aoti" else build(builder, kind, device)

    monkeypatch.setattr(Builder, "build", build_or_fail)
    monkeypatch.setattr(gpu, "usable_device", lambda *_: "cuda:0")
    monkeypatch.setattr(gpu, "capabilities", lambda: [90])
    with pytest.warns(RuntimeWarning, match="the aoti program for the GPU is left out"):
        export(model_file("se_e2_a"), "model", programs=["aoti"])
    assert [(each.kind, each.device) for each in Artefact("model").programs] == [("aoti", "cpu")]
    with pytest.raises((ValueError, RuntimeError)):
        export(model_file("se_e2_a"), "other", programs=["aoti"], device="cuda")


def test_ranks_take_the_gpus_in_turn(both, here, driver):
    """Only the second rank's GPU is not the one that the program was compiled for."""
    for_elsewhere(both, "cuda", keep=True, capability=120)
    output = single_point(here, FRAME, PAIR, ranks=2, **driver)["output"]
    assert "cannot compute on cuda:0" in output
    with pytest.raises(AssertionError, match="compiled for sm_120, and the GPU is sm_121"):
        single_point(here, FRAME, [f"{PAIR[0]} device cuda:1", PAIR[1]], **driver)


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        (89, "sm_80 sm_90", True),
        (120, "sm_80 sm_90", False),
        (120, "sm_90 compute_90", True),
        (103, "sm_100a compute_90a", False),
        (70, "sm_75 compute_75", False),
    ],
)
def test_cards_that_a_build_of_torch_serves(capability, architectures, expected):
    assert gpu.has_code_for(capability, architectures.split()) == expected


def test_exporting_an_artefact_again_builds_only_what_is_missing(both, here, monkeypatch):
    source = Artefact(both)
    members = {name: source.read(name) for name in source.programs[0].members.values()}
    monkeypatch.setattr(aoti, "build_package", lambda *arguments: Built(source.programs[0], members))
    path, lines = for_elsewhere(both, machine="vax"), []
    for _ in range(2):
        export(path, device="cpu", report=lines.append)
    assert lines == ["building the fused program", "building the native program", "building the aoti program"]
    assert len(Artefact(path).programs) == 5


STOCK = {
    "torchscript": """
import torch
load = getattr(torch.jit, "load", None) or torch.jit._serialization.load
found = load("module.pt")(**{name: torch.from_numpy(value) for name, value in edges.items()})
outputs = [found[name] for name in ("atom_energy", "gradient", "center", "neighbor")]
""",
    "onnx": """
import onnxruntime
outputs = onnxruntime.InferenceSession("model.onnx").run(["atom_energy", "gradient"], edges)
outputs += edges["center"], edges["neighbor"]
""",
}


@pytest.mark.parametrize("kind", STOCK)
def test_unzipped_member_runs_without_dpaot(here, kind):
    model = new_model(fitting_net={"numb_fparam": 1, "default_fparam": [0.5]})
    with zipfile.ZipFile(export(model, "artefact", programs=[kind], device="cpu")) as archive:
        (name,) = [name for name in archive.namelist() if name.startswith("programs/")]
        Path(Path(name).name).write_bytes(archive.read(name))
    frame = Frame(*FRAME, (True,) * 3, {"fparam": np.array([0.5])})
    edges = edges_of([frame], model.cutoff)
    order = torch.randperm(len(edges.vec), generator=torch.Generator().manual_seed(0))
    shuffled = edges.types, edges.center[order], edges.neighbor[order], edges.vec[order], edges.parameters
    np.savez("edges", **EdgeArrays(*shuffled)._asdict())
    start = "import sys, numpy; sys.modules['dpaot'] = None; edges = dict(numpy.load('edges.npz'))"
    done = spawn(sys.executable, "-c", f"{start}{STOCK[kind]}numpy.savez('outputs', *outputs)")
    assert done.returncode == 0, done.stdout
    energy, *arrays = np.load("outputs.npz").values()
    expected = Runtime(model).evaluate(*FRAME, atomic=True)
    assert_close(energy, expected.atom_energy, atol=1e-10)
    found = forces.forces(*map(torch.from_numpy, arrays), 30)
    assert_close(found, expected.forces, atol=1e-10)


def test_operator_that_onnx_runtime_lacks_in_float64(here, monkeypatch):
    """Its newest release has all that the models need, so one is swapped for another."""
    build = onnx.build_onnx

    def with_atanh(*arguments):
        entry, members = build(*arguments)
        graph = load_model_from_string(members[entry.members["graph"]])
        next(node for node in graph.graph.node if node.op_type == "Tanh").op_type = "Atanh"
        return Built(entry, members | {entry.members["graph"]: graph.SerializeToString()})

    monkeypatch.setattr(onnx, "build_onnx", with_atanh)
    with pytest.raises(ValueError, match="lacks the operator Atanh in this precision; export with --precision float32"):
        export(new_model(type_map=["O"]), "model", programs=["onnx"])


@pytest.mark.full
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-10), ("float32", 1e-4)])
def test_activations_in_onnx(here, precision, tolerance):
    model = new_model({"activation_function": "gelu"}, {"activation_function": "softplus"})
    runtime = Runtime(export(model, "model", programs=["onnx"], precision=precision), "cpu")
    assert_close(runtime.evaluate(*FRAME).forces, Runtime(model).evaluate(*FRAME).forces, atol=tolerance)


@pytest.mark.full
def test_doctor_on_a_sound_machine(both, here):
    (here / "lmp").touch(0o755)
    done = spawn("dp", "doctor", for_elsewhere(both, cpu_flags=["avx1024"]), PATH=f"{here}:{os.environ['PATH']}")
    assert done.returncode == 0, done.stdout
    assert f"lmp on the path is {here / 'lmp'}, which was not checked" in done.stdout
    passed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("ok")]
    assert set(passed) >= {"versions", "compiler", "processor", "cpu", "collective", "lammps", "model"}
    for text in ("lacks avx1024", "-> Add programs for this machine", "it ran as torchscript", "on 2 rank(s)"):
        assert text in done.stdout


@pytest.mark.full
def test_doctor_gives_remedies(here, driver):
    faults = {"CXX": "no-such-compiler", "DPAOT_ISA": "vax", "GLOO_SOCKET_IFNAME": "absent0", **driver}
    graph = EditedGraph("tf_v1")
    graph.add("spin_attr/ntypes_spin", "Const")
    done = spawn("dp", "doctor", graph.save(here / "spin.pb"), DPAOT_CACHE=os.getcwd(), **faults)
    assert done.returncode == 1
    assert "Traceback" not in done.stdout
    failed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAIL")]
    assert set(failed) >= {"compiler", "gpu", "cpu", "collective", "lammps", "model"}
    for remedy in ("Install g++", "DPAOT_ISA=portable", "GLOO_SOCKET_IFNAME=lo", "run this model with DeePMD-kit"):
        assert remedy in done.stdout
