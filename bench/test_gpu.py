"""Speed on a GPU, beside what the card can do at most, and beside DeePMD-kit where that is installed.

It needs no network, and nothing outside the repository.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import harness
import pytest
import torch
from data_support import tree_of, write_tree
from harness import OURS, WATER_MODEL, lattice_script, lattice_water, training_rows
from support import DEVICE, needs_gpu, quietly

from dpaot.runtime import Runtime

pytestmark = [pytest.mark.gpu, needs_gpu]
AIM = 2e7  # atom-steps/s on an H100
PEER = harness.installed_peer("DEEPMD_VENV", ".venv-deepmd")
SE_E2_A = {
    "descriptor": {"type": "se_e2_a", "sel": [46, 92], "rcut": 6.0, "rcut_smth": 0.5, "neuron": [25, 50, 100]},
    "fitting_net": {"neuron": [240, 240, 240], "resnet_dt": True, "precision": "float32"},
}
SE_E2_A["descriptor"] |= {"axis_neuron": 16, "precision": "float32"}
MINI = {"preset": "dpa4c-mini-v20260901"}


def write_input(model, folder, steps):
    """With frames that the trained model of water has labelled."""
    teacher, frames = Runtime(WATER_MODEL, "cpu"), []
    for seed in range(10):
        coords, types, box = lattice_water(4, seed)
        found = quietly(teacher.evaluate, coords, types, box)
        frames.append({"coord": coords, "types": types, "box": box, "energy": found.energy, "force": found.forces})
    write_tree(folder / "data", tree_of(frames))
    training = {"training_data": {"systems": ["data"], "batch_size": 1}, "numb_steps": steps, "disp_freq": 50}
    rate = {"type": "exp", "start_lr": 1e-3, "stop_lr": 1e-5, "decay_steps": 10}
    document = {"model": model | {"type_map": ["O", "H"]}, "learning_rate": rate, "training": training}
    (folder / "input.json").write_text(json.dumps(document))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """By case and kind. They compile side by side, before anything is timed."""

    def exported(case, kind):
        folder, source = tmp_path_factory.mktemp(kind), WATER_MODEL
        if case == "DPA-4C Mini":
            write_input(MINI, folder, 50)
            OURS.run("dp", "train", "input.json", folder=folder)
            source = "model.ckpt.pt"
        OURS.run("dp-export", source, "-o", "model.dpaot", "--programs", kind, "--device", "cuda", folder=folder)
        return folder / "model.dpaot"

    keys = ("`se_e2_a`", "fused"), ("`se_e2_a`", "aoti"), ("DPA-4C Mini", "fused")
    with ThreadPoolExecutor() as pool:
        return dict(zip(keys, pool.map(lambda key: exported(*key), keys), strict=True))


def seconds(function, repeats):
    function()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def test_ceilings(rounds, report):
    matrix, block = torch.randn(8192, 8192, device=DEVICE), torch.empty(2**28, device=DEVICE)
    product, copy = rounds(3, lambda: seconds(lambda: matrix @ matrix, 5), lambda: seconds(block.clone, 20))
    report("the card", "TFLOP/s in float32, without TF32", 2e-12 * len(matrix) ** 3 / product)
    report("the card", "TB/s, read and written", 2e-12 * block.nbytes / copy)


@pytest.mark.parametrize(
    ("case", "kind", "side"),
    [("`se_e2_a`", "fused", 8), ("`se_e2_a`", "fused", 48), ("`se_e2_a`", "aoti", 24), ("DPA-4C Mini", "fused", 48)],
)
def test_python(programs, rounds, report, case, kind, side):
    """The atoms drift so that the neighbour list is rebuilt every 20 steps."""
    runtime, (coords, types, box) = Runtime(programs[case, kind], DEVICE, kind), lattice_water(side)
    coords, types = (torch.tensor(each, device=DEVICE) for each in (coords, types))
    (step,) = rounds(2, lambda: seconds(lambda: quietly(runtime.evaluate, coords.add_(0.015), types, box), 40))
    report(f"{case}, `{kind}`, {len(types):,} atoms", "atom-steps/s on a GPU, in Python", len(types) / step)


@pytest.fixture(scope="module")
def peer_model(tmp_path_factory):
    """DeePMD-kit's compressed `se_e2_a`, whose speed hardly depends on its weights."""
    if not PEER:
        return None
    folder = tmp_path_factory.mktemp("peer")
    write_input(SE_E2_A, folder, 2)
    for words in ("train input.json", "freeze -o frozen", "compress -i frozen.pth -o small.pth -t input.json"):
        PEER.run("dp", "--pt", *words.split(), folder=folder)
    return folder / "small.pth"


@pytest.mark.skipif(not find_spec("lammps"), reason="needs the lammps extra")
@pytest.mark.parametrize("case", ["`se_e2_a`", "DPA-4C Mini"])
def test_lammps(programs, peer_model, tmp_path, rounds, report, case):
    def per_atom(side, model, steps):
        return 1e-6 * harness.dynamics(side, lattice_script(model, 32, tmp_path), tmp_path, steps).microseconds

    runs = [lambda: per_atom(OURS, programs[case, "fused"], 300)] + [lambda: per_atom(PEER, peer_model, 30)] * bool(
        PEER
    )
    ours, *theirs = rounds(1, *runs)
    case = f"{case}, {3 * 32**3:,} atoms"
    report(case, "atom-steps/s on a GPU, in LAMMPS", 1 / ours, at_least=AIM)
    for other in theirs:
        ratio, form = (other / ours, "times as fast"), "`se_e2_a`, compressed `.pth`"
        report(case, "ns per atom on a GPU, in LAMMPS", 1e9 * ours, 1e9 * other, ratio, form)


def test_training(tmp_path, rounds, report):
    write_input(SE_E2_A, tmp_path, 200)

    def step(side):
        times, _ = training_rows(side, tmp_path)
        return (times[200] - times[50]) / 150

    ours, *theirs = rounds(1, *(lambda side=side: step(side) for side in filter(None, (OURS, PEER))))
    comparison = [1e3 * theirs[0], (theirs[0] / ours, "times as fast")] if theirs else []
    report("training `se_e2_a`", "ms per step on a GPU", 1e3 * ours, *comparison)
