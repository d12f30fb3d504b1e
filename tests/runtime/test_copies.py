"""Pickles, copies and child processes give the numbers of the original, or an error."""

import copy
import multiprocessing
import pickle
import shutil
import sys
from operator import methodcaller

import dpdata
import numpy as np
import pytest
from ase import Atoms
from support import DEVICE, ROOT, assert_close, model_file, new_model, quietly, random_frame, spawn

from dpaot.model import load
from dpaot.runtime import Committee, Runtime
from dpaot.runtime.ase import Calculator
from dpaot.runtime.compat import DP, DeepEval, DeepPot, calc_model_devi
from dpaot.runtime.integrations.dpdata import DPDriver

FRAME = COORDS, TYPES, BOX = random_frame(0)
BACKENDS = [
    "eager",
    "fused",
    pytest.param("native", marks=pytest.mark.slow),
    pytest.param("torchscript", marks=pytest.mark.slow),
    pytest.param("onnx", marks=pytest.mark.slow),
    pytest.param("aoti", marks=pytest.mark.compiles),
]


def pickled(original):
    return pickle.loads(pickle.dumps(original))


copiers = pytest.mark.parametrize("copied", [pickled, copy.deepcopy])


def atoms_with(calculator):
    return Atoms(np.array(["O", "H"])[TYPES], COORDS, cell=BOX, pbc=True, calculator=calculator)


@copiers
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_runtime(runtime, backend, copied):
    original = runtime("se_e2_a", backend)
    expected = copied(original.evaluate(*FRAME))
    other = copied(copied(original))
    assert (other.backend, other.device) == (backend, "cpu")
    assert_close(other.evaluate(*FRAME).forces, expected.forces, atol=1e-13)
    assert Committee([original, other]).evaluate(*FRAME).deviation.max_devi_f < 1e-13


@pytest.mark.slow
@pytest.mark.parametrize("case", ["dpa1_attention", "dpa2_small", "dpa3", "dpa4_mini", "tf_se_atten_v2_compressed"])
def test_every_kind_of_model_in_memory(case):
    original = Runtime(load(model_file(case)), DEVICE)
    expected = quietly(original.evaluate, *FRAME)
    assert_close(quietly(pickled(original).evaluate, *FRAME).forces, expected.forces, atol=1e-12)


@copiers
def test_later_changes_to_a_model_in_memory_do_not_reach_a_copy(copied):
    model = new_model()
    original = Runtime(model, "cpu")
    model.head.out_bias += 1
    assert copied(original).evaluate(*FRAME).energy == original.evaluate(*FRAME).energy


@copiers
def test_the_classes_around_a_runtime(committee, copied):
    expected = Committee(committee).evaluate(*FRAME)
    found = copied(copied(Committee(committee)).evaluate(*FRAME))
    assert_close(found.deviation.atm_devi_f, expected.deviation.atm_devi_f)
    assert_close(copied(DeepEval(committee[0])).eval(COORDS, BOX, TYPES)[1][0], expected.forces, atol=1e-13)
    for calculator in (Calculator(committee[0]), DP(committee[0])):
        atoms = atoms_with(calculator)
        atoms.rattle()
        rattled = atoms.get_forces()
        other = copied(atoms)
        other.positions = COORDS
        assert_close(other.get_forces(), expected.forces, atol=1e-13)
        assert_close(atoms.get_forces(), rattled)
    labelled = dpdata.System(atoms_with(None), fmt="ase/structure").predict(driver=copied(DPDriver(committee[0])))
    assert_close(labelled["energies"], [expected.energy], atol=1e-11)


@pytest.mark.full
@copiers
def test_a_tensor_model_that_has_given_derivatives(artefact, copied):
    original = DeepEval(artefact("dipole", "torchscript"))
    expected = original.eval_full(COORDS, BOX, TYPES)
    other = copied(original)
    assert type(other).__name__ == "DeepDipole"
    assert_close(other.eval_full(COORDS, BOX, TYPES)[1], expected[1], atol=1e-13)


@copiers
def test_a_name_that_has_come_to_mean_another_file(committee, here, monkeypatch, copied):
    for folder, path in zip((here, here / "elsewhere"), committee, strict=False):
        folder.mkdir(exist_ok=True)
        (folder / "model").symlink_to(path)
    original = Runtime("model")
    monkeypatch.chdir("elsewhere")
    (here / "elsewhere" / "model").replace(here / "model")
    assert copied(original).evaluate(*FRAME).energy == original.evaluate(*FRAME).energy


@copiers
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path, other: shutil.copy(other, path), "has been replaced since"),
        (lambda path, other: path.write_bytes(b""), "replaced or damaged"),
        (lambda path, other: path.unlink(), "has been removed"),
    ],
    ids=["replaced", "emptied", "removed"],
)
def test_a_copy_is_never_another_model(committee, here, copied, change, message):
    path = shutil.copy(committee[0], here / "model")
    original = DeepPot(path)
    expected, early = original.eval(COORDS, BOX, TYPES)[0], copied(original)
    change(path, committee[1])
    late = copied(original)
    for call in (
        lambda: late.eval(COORDS, BOX, TYPES),
        lambda: calc_model_devi(COORDS, BOX, TYPES, [original, original]),
        original.get_model_def_script,
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert original.eval(COORDS, BOX, TYPES)[0] == early.eval(COORDS, BOX, TYPES)[0] == expected
    shutil.copy(committee[0], path)
    assert late.eval(COORDS, BOX, TYPES)[0] == expected


@pytest.mark.full
def test_a_converted_file_may_be_replaced(here):
    original = Runtime(shutil.copy(model_file("se_e2_a"), "model.pt"))
    shutil.copy(model_file("dpa3"), "model.pt")
    assert pickled(original).evaluate(*FRAME).energy == original.evaluate(*FRAME).energy


@pytest.mark.slow
def test_a_pool_of_spawned_workers(committee, runtime, here):
    calculators = [Calculator(runtime("se_e2_a", "eager")), DP(committee[0])]
    lost = Calculator(shutil.copy(committee[0], "lost"))
    (here / "lost").unlink()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.map_async(methodcaller("get_forces"), map(atoms_with, calculators)).get(300)
        with pytest.raises(ValueError, match="has been removed"):
            pool.apply_async(methodcaller("get_forces"), [atoms_with(lost)]).get(300)
    assert_close(found, [atoms_with(each).get_forces() for each in calculators], atol=1e-13)


# A child that hangs is ended by its alarm.
FORKING = """
import gc, os, pickle, signal, sys, tempfile, threading, warnings
import numpy as np, torch
warnings.simplefilter("ignore")
torch.set_num_threads(2)
torch.ones(10**6).exp()
coords = 2.3 * np.indices((7, 7, 7)).reshape(3, -1).T + np.random.default_rng(0).random((343, 3))
frame = coords, np.arange(343) % 2, 16.1 * np.eye(3)

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(120)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0, work.__name__

def opened(source):
    from dpaot.model import load
    from dpaot.runtime import Runtime
    return Runtime(source if source.endswith(".dpaot") else load(source), "cpu", threads=2)

def imported_after_the_fork():
    opened(sys.argv[-1]).evaluate(*frame)

def loaded_in_the_child():
    opened(sys.argv[1])

def exported_in_the_child():
    from dpaot.export import export
    with tempfile.TemporaryDirectory() as folder:
        export(sys.argv[1], f"{folder}/child.dpaot", programs=["torchscript"])

def check(runtime):
    assert abs(runtime.evaluate(*frame).forces - expected).max() < 1e-12

def inherited():
    check(runtime)

def unpickled():
    check(pickle.loads(pickle.dumps(runtime)))

def freed():
    global runtime
    del runtime
    gc.collect()

def with_large_tensors():
    padded = np.pad(coords, ((0, 20000), (0, 0))).astype(np.float32)
    runtime.evaluate(torch.from_numpy(padded), np.pad(frame[1], (0, 20000), constant_values=-1), frame[2])

def fork_in_a_call_of_another_thread():
    kind, inside, forked = type(runtime._backend), threading.Event(), threading.Event()
    compute = kind.compute
    def held_up(*arguments):
        kind.compute = compute
        inside.set()
        forked.wait()
        return compute(*arguments)
    kind.compute = held_up
    threading.Thread(target=inherited, daemon=True).start()
    inside.wait()
    in_child(inherited)
    forked.set()

in_child(imported_after_the_fork)
in_child(loaded_in_the_child)
in_child(exported_in_the_child)
for source in sys.argv[2:]:
    runtime = opened(source)
    expected = runtime.evaluate(*frame).forces
    for work in (inherited, unpickled, freed, with_large_tensors):
        in_child(work)
    fork_in_a_call_of_another_thread()
    inherited()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "kinds",
    [("fused", "onnx", "torchscript"), pytest.param(("aoti",), marks=pytest.mark.compiles)],
    ids=["portable", "compiled"],
)
@pytest.mark.full
def test_a_child_forked_after_calls_on_several_threads(artefact, kinds):
    paths = [artefact("se_e2_a", kind) for kind in kinds]
    models = ROOT / "bench/models/water_trained.pt", model_file("se_e2_a")  # a narrow one loads on one thread
    done = spawn(sys.executable, "-c", FORKING, *models, *paths, OMP_NUM_THREADS="2")
    assert done.returncode == 0, done.stdout
