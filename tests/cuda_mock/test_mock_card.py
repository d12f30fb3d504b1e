"""The CUDA paths on a stand-in for the card. docs/gpu.md says what that proves."""

import json
import shutil
import sys

import numpy as np
import pytest
from data_support import curve, system_frames, train, training_input, write_xyz
from filelock import FileLock
from lammps_support import lammps_succeeds, setup_lines, single_point
from mock_card import SOURCES, TOOLKIT, events_between_marks, export_unchecked, needs_mock_card, variables
from support import ROOT, assert_close, model_file, quietly, random_frame, spawn, succeeds

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime.artefact import Artefact

pytestmark = [pytest.mark.full, needs_mock_card]
FRAME = random_frame(0, n=300, side=16)
PROGRAMS = [("water", "fused"), ("dpa4c", "fused"), ("srtab", "fused"), ("se_e2_a", "aoti")]
MOST_LAUNCHES, MOST_WAITS = 20, 2


@pytest.fixture(scope="session")
def for_card(common):
    def exported(case, kind):
        path = common / f"{case}-{kind}-cuda.dpaot"
        with FileLock(f"{path}.lock"):
            source = ROOT / "bench" / "models" / "water_trained.pt" if case == "water" else model_file(case)
            return path if path.exists() else export_unchecked(source, path, kind)

    return exported


def on_card(**further):
    return variables() | {"MOCK_CARD_LOG": "log"} | further


def step_in_lammps(folder, model, frame=FRAME, ranks=1, **further):
    """The events of one step, on all ranks together, and the output."""
    lines = [*setup_lines(*frame, 2)[0], f"pair_style deepmd {model}", "pair_coeff * *", "fix 1 all nve", "run 1"]
    lines += ["print mark append log", "run 4 pre no post no", "print mark append log"]
    output = lammps_succeeds(folder, lines, ranks, **on_card(**further))
    (events,) = events_between_marks(folder / "log")
    return {name: amount / 4 for name, amount in events.items()}, output


@pytest.mark.parametrize(("case", "kind"), PROGRAMS)
def test_step_in_lammps(for_card, here, case, kind):
    events, output = step_in_lammps(here, for_card(case, kind))
    print(case, kind, events)
    assert f"runs as {kind} " in output
    assert "on cuda:0" in output
    assert events["triton"] >= 5
    assert events["to_card"] < 40 * 300 * 9  # the positions of atoms and ghosts, and no list
    if kind == "fused":
        assert events["launch"] <= MOST_LAUNCHES
        assert events["wait"] <= MOST_WAITS


@pytest.mark.parametrize(("case", "kind"), PROGRAMS)
def test_call_in_python(for_card, here, case, kind):
    words = sys.executable, SOURCES / "count_calls.py", for_card(case, kind)
    assert f"{kind} on cuda:0" in succeeds(*words, PYTHONPATH=str(ROOT / "tests" / "support"), **on_card())
    with_arrays, _, with_tensors = events_between_marks("log")
    print(case, kind, with_arrays, with_tensors)
    assert with_tensors["to_host"] < 200
    for events in (with_arrays, with_tensors):
        assert events["triton"] >= 5
        if kind == "fused":
            assert events["launch"] <= MOST_LAUNCHES
            assert events["wait"] <= MOST_WAITS


def test_each_rank_launches_on_its_own_card(for_card, here):
    events, _ = step_in_lammps(here, for_card("water", "fused"), ranks=2, MOCK_CARDS="2")
    assert events["triton"] >= 10


@pytest.mark.parametrize("ranks", [1, 2])
def test_torchscript_gives_the_right_forces(artefact, runtime, here, ranks):
    """It has no Triton kernel, so its values are real: those of the search, the halo and the transfers too."""
    frame = random_frame(0, n=30, side=8)
    pair = [f"pair_style deepmd {artefact('dpa4_mini', 'torchscript')}", "pair_coeff * *"]
    found = single_point(here, frame, pair, ranks=ranks, **on_card())
    assert "on cuda:0" in found.pop("output")
    expected = quietly(runtime("dpa4_mini", "eager").evaluate, *frame, atomic=True)
    for name in ("energy", "forces", "virial", "atom_energy"):
        assert_close(found[name], getattr(expected, name), atol=1e-9, err_msg=name)


def test_only_the_border_s_features_leave_the_card(artefact, here):
    """A chain along x, of which a few atoms lie near another rank."""
    n, model = 60, artefact("dpa4_mini", "torchscript", "float32")
    frame = np.array([[2.0 * k, 10, 10] for k in range(n)]), np.arange(n) % 2, np.diag([2.0 * n, 20, 20])
    row = 4 * load(model).halo_width  # bytes
    alone, _ = step_in_lammps(here, model, frame)
    (here / "log").unlink()
    shared, _ = step_in_lammps(here, model, frame, ranks=2)
    print(alone, shared, row)
    assert alone["to_host"] < 40 * n
    n_exchanges = (shared["wait"] - 2 * alone["wait"]) / 4  # on two ranks, each with a wait in both directions
    assert n_exchanges >= 2
    assert shared["to_host"] - alone["to_host"] < n_exchanges * row * n / 3


def test_programs_that_fail_on_the_card_leave_those_of_the_cpu(here):
    output = succeeds(
        "dp-export", model_file("se_e2_a"), "-o", "model.dpaot", "--programs", "fused", **on_card(MOCK_CAPABILITY="89")
    )
    assert "the fused program for the GPU is left out" in output
    assert "float64 is at least 32 times slower than float32 on this GPU (sm_89)" in output
    assert [each.device for each in Artefact("model.dpaot").programs] == ["cpu"]


def test_export_and_doctor_name_what_the_toolkit_lacks(here):
    shutil.copytree(TOOLKIT / "include", "toolkit/include", ignore=shutil.ignore_patterns("crt"))
    words = "dp-export", model_file("se_e2_a"), "-o", "model.dpaot", "--programs", "aoti", "--device", "cuda"
    for fault, message in (
        ({"CUDA_HOME": str(here / "toolkit")}, "lack the folder crt/"),
        ({"LIBRARY_PATH": ""}, "no libcuda.so"),
    ):
        done = spawn(*words, **on_card(**fault))
        assert done.returncode == 1
        assert message in done.stdout
    script = "from dpaot.cli.doctor import checks; print(*checks.gpus())"
    assert "no libcuda.so" in succeeds(sys.executable, "-c", script, **on_card(LIBRARY_PATH=""))
    assert "three lines of CUDA compile and link" in succeeds(sys.executable, "-c", script, **on_card())


def test_training_follows_the_cpu(here):
    document = training_input(write_xyz("data.xyz", system_frames()), {"training.disp_freq": 1})
    assert train(document) == 0
    on_cpu = curve()["rmse_f_trn"]
    (here / "card").mkdir()
    shutil.copy("data.xyz", "card")
    (here / "card" / "input.json").write_text(json.dumps(document))
    succeeds("dp", "train", "input.json", cwd="card", **on_card())
    assert (here / "card" / "log").read_text().count("launch") > 100
    assert_close(curve("card/lcurve.out")["rmse_f_trn"], on_cpu, rtol=0.01)
    export("card/model.ckpt.pt", programs=["fused"])

    done = spawn("dp", "train", "input.json", cwd="card", **on_card(MOCK_CAPABILITY="61"))
    assert done.returncode == 1
    assert "the GPU is sm_61" in done.stdout
    assert "DEVICE=cpu" in done.stdout
