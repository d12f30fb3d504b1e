"""The Triton kernels, through the traced programs that a CUDA package is compiled from.

They run on the GPU if there is one, and else under Triton's interpreter.
"""

import functools
import sys

import numpy as np
import pytest
import torch
from support import DEVICE, ROOT, assert_close, model_file, new_model, quietly, random_frame, spawn

from dpaot.export.passes import place_on
from dpaot.export.programs import Builder
from dpaot.model import load
from dpaot.runtime import Runtime, forces
from dpaot.runtime.neighbors.tensor_search import near_in_torch
from dpaot.runtime.triton import convolution
from dpaot.runtime.triton.launch import first_edges
from dpaot.runtime.triton.search import near

pytestmark = [pytest.mark.gpu, pytest.mark.compiles]
DPA4 = {"type": "dpa4", "rcut": 4.0, "channels": 4, "lmax": 1, "n_blocks": 1, "mixing_layers": 2, "ffn_neurons": 4}
MODELS = {
    "se_e2_a": new_model,
    "float32": lambda: new_model().in_precision("float32"),
    "one element": lambda: new_model(type_map=["O"]),
    "vacuum": lambda: new_model(fitting_net={"numb_fparam": 1, "atom_ener": [0.0, None], "neuron": [4, 8]}),
    "widening": lambda: new_model(fitting_net={"neuron": [70, 140, 140], "activation_function": "gelu"}),
    "deleted": lambda: new_model({"sel": [3, 20]}, capped=True, pair_exclude_types=[(0, 1)]),
    "dpa4": lambda: new_model(DPA4 | {"precision": "float64"}),
}


@functools.cache
def built(name, kind):
    """The model, and a function from edges to the inputs and the outputs of the program."""
    model = MODELS[name]() if name in MODELS else load(model_file(name))
    builder = Builder(model, None, None)
    lowered, prepare = (
        builder.fused_with_kernels(90) if kind == "fused" else (builder.lowered_with_kernels(), model.prepare)
    )
    place_on(graph := lowered.graph(), torch.device(DEVICE))
    graph.to(DEVICE)

    def run(edges, unchecked=False):
        inputs, warning = (prepare.hasty if unchecked else prepare)(*edges)
        return inputs, warning, [each.cpu() for each in graph(*(value.to(DEVICE) for value in inputs.values()))]

    return model, run


def star(model, counts, closest=0.9):
    """Centres with these numbers of neighbours, among themselves and some ghosts."""
    random, n_atoms, n_edges = np.random.default_rng(0), len(counts) + 5, sum(counts)
    directions = random.normal(size=(n_edges, 3))
    lengths = random.permutation(np.linspace(closest, model.cutoff, n_edges, endpoint=False))
    arrays = (
        np.arange(n_atoms) % len(model.type_map),
        np.repeat(np.arange(len(counts)), counts),
        random.integers(n_atoms, size=n_edges),
        directions / np.linalg.norm(directions, axis=1, keepdims=True) * lengths[:, None],
        random.normal(size=(len(counts), sum(each.width for each in model.config.inputs))),
    )
    return tuple(map(torch.from_numpy, arrays))


def assert_matches_eager(model, run, edges, tolerance):
    inputs, warning, (energy, gradient, force, virial, *_) = run(edges)
    own = model.prepare(*edges)[0]
    assert torch.equal(own["vec"], inputs["vec"])
    own_force = forces.forces(gradient, own["center"], own["neighbor"], len(edges[0]))
    own_virial = forces.atom_virials(gradient, own["vec"], own["center"], len(energy))
    # torch's comparison, as some of the arrays are meant to be empty.
    torch.testing.assert_close((energy, gradient), model.program(own), rtol=0, atol=tolerance, check_dtype=False)
    torch.testing.assert_close((force, virial), (own_force, own_virial), rtol=0, atol=1e-10, check_dtype=False)
    return warning


@pytest.mark.parametrize("counts", [[], [0], [1], [3, 0, 1, 33], [1100, 2]], ids=str)
@pytest.mark.parametrize(
    ("name", "kind", "tolerance"), [("se_e2_a", "fused", 1e-6), ("float32", "fused", 1e-4), ("dpa4", "aoti", 1e-10)]
)
def test_any_number_of_neighbours(name, kind, tolerance, counts):
    model, run = built(name, kind)
    if name == "dpa4" and max(counts, default=0) > 1000 and DEVICE == "cpu:0":
        counts = [130, 2]  # the interpreter is slow; the next test gives the same kernels over 1,000
    assert not assert_matches_eager(model, run, star(model, counts), tolerance)


@pytest.mark.parametrize("own", [False, True], ids=["neighbours", "centres"])
@pytest.mark.parametrize(("counts", "sizes"), [([0, 1, 1010], (1, 3, 2)), ([2, 0, 3], (3, 130, 37))], ids=str)
def test_convolution_and_its_gradients(own, counts, sizes):
    types, center, neighbor = (array.to(DEVICE) for array in star(new_model(), counts)[:3])
    (R, P, C), atom, n_atoms = sizes, center if own else neighbor, len(counts) if own else len(types)
    random = torch.Generator().manual_seed(0)
    D, h, y = (
        torch.randn(shape, dtype=torch.float64, generator=random).to(DEVICE).requires_grad_()
        for shape in ((len(atom), R, P), (n_atoms, P, C), (len(atom), R, C))
    )
    edges = atom, first_edges(center, types[: len(counts)]), own
    form = (y * (D @ h[atom])).sum()
    through_kernels = (
        (h * convolution.rotate_sum(D, y, *edges, n_atoms)) if own else y * convolution.rotate(D, h, *edges)
    )
    found, expected = (torch.autograd.grad(each.sum(), (D, h, y)) for each in (through_kernels, form))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    "name",
    [
        "se_e2_a_one_side_excluded",
        "dpa1_v2_strip",
        *(pytest.param(name, marks=pytest.mark.full) for name in ("se_e2_a_overflow", "se_e2_a_fparam_aparam")),
        *(pytest.param(name, marks=pytest.mark.full) for name in ("one element", "vacuum", "widening")),
    ],
)
def test_options_and_pairs_closer_than_the_tables_reach(name):
    model, run = built(name, "fused")
    assert_matches_eager(model, run, star(model, [5, 0, 40, 9], closest=1.0), 1e-6)
    warning = assert_matches_eager(model, run, star(model, [3, 2, 4, 1, 2, 5], closest=0.2), 1e-6)
    assert "closer than anything in the training data" in warning


@pytest.mark.parametrize(
    ("types", "closest", "unusual"),
    [([0] * 3 + [1] * 20, 1.0, False), ([0] * 4, 1.0, True), ([1] * 21, 1.0, True), ([0, 1], 0.5, True)],
    ids=["full", "too many O", "too many H", "close"],
)
def test_unchecked_inputs_are_right_or_refused(types, closest, unusual):
    model, run = built("deleted", "fused")
    _, center, _, vec, parameters = star(model, [0, len(types)], closest)
    edges = torch.tensor([1, 0, *types]), center, 2 + torch.arange(len(types)), vec, parameters
    (energy, _, force, _, flag), whole = run(edges, unchecked=True)[2], run(edges)[2]
    assert bool(flag) == unusual
    if not unusual:
        torch.testing.assert_close((energy, force), (whole[0], whole[2]), rtol=0, atol=1e-12)
    assert_matches_eager(model, run, edges, 1e-6)


@pytest.mark.full
def test_centres_of_several_blocks():
    model, run = built("float32", "fused")
    assert not assert_matches_eager(model, run, star(model, [1, 0, 0, 0, 2] * 52), 1e-4)


@pytest.mark.parametrize("counts", [[[0]], [[1], [0], [1100]], [[3, 0, 40], [33, 1, 2]]], ids=str)
def test_search_kernel(counts):
    random, counts = torch.Generator().manual_seed(0), torch.tensor(counts)
    x, ends = 4 * torch.rand(50, 3, dtype=torch.float64, generator=random), counts.flatten().cumsum(0).view_as(counts)
    given = x, ends - counts, ends, torch.randint(50, [1200], generator=random).int(), torch.arange(50) + 7
    found = near(*(each.to(DEVICE) for each in given), 2.7)
    torch.testing.assert_close(found, near_in_torch(*given, 2.7), rtol=0, atol=1e-14, check_device=False)


@pytest.mark.parametrize("closest", [0.9, 0.3])
def test_runtime_takes_the_assembled_forces(closest):
    """With a close pair, after a second run."""
    (model, run), frame = built("se_e2_a", "fused"), random_frame(0, n=6, side=5)
    frame[0][1] = frame[0][0] + [closest, 0, 0]
    runtime = Runtime(model, "cpu:0")
    runtime._backend.unchecked_prepare, runtime._backend.prepare = (
        lambda *edges, unchecked=unchecked: ((found := run(edges, unchecked))[0] | {"outputs": found[2]}, found[1])
        for unchecked in (True, False)
    )
    runtime._backend.program = lambda inputs: inputs["outputs"]
    for atomic in (False, True):
        found, expected = (quietly(each.evaluate, *frame, atomic=atomic) for each in (runtime, Runtime(model, "cpu")))
        for name in ("energy", "forces", "virial", *["atom_virial"] * atomic):
            assert_close(getattr(found, name), getattr(expected, name), atol=1e-5)


@pytest.mark.full
def test_kernels_compile_for_sm_80_and_sm_90_and_survive_export(tmp_path):
    done = spawn(
        sys.executable,
        ROOT / "tests" / "export" / "compile_kernels.py",
        PYTHONPATH=str(ROOT / "tests" / "support"),
        TRITON_INTERPRET="0",
        TRITON_CACHE_DIR=str(tmp_path),
    )
    assert done.returncode == 0, done.stdout
    written = {"_assemble": "forces virials", "_moments": "out", "_gradient": "out"}
    written |= {"_survey": "census kinds ranks unusual", "_products": "out", "_spread": "out"}
    written |= {"_dense": "slope y", "_dense_gradient": "d_x", "_rotate": "y", "_rotate_sum": "h", "_overlap": "D"}
    expected = {f"{kernel} sm_{arch} writes {names}" for kernel, names in written.items() for arch in (80, 90)}
    assert set(done.stdout.splitlines()) >= expected
