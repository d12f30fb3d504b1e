"""The Triton kernels of `aoti` and of the search, and the cubins of all kernels.

They run on the GPU if there is one, and else under Triton's interpreter.
"""

import functools
import json
import sys
from itertools import product

import pytest
import torch
from kernel_support import model_named, star
from mock_card import needs_mock_card
from support import DEVICE, ROOT, new_model, spawn

from dpaot.export.passes import place_on
from dpaot.export.programs import Builder
from dpaot.runtime import forces
from dpaot.runtime.neighbors.binning import first_entries, near_in_torch
from dpaot.runtime.triton import convolution
from dpaot.runtime.triton.search import near

pytestmark = [pytest.mark.gpu, pytest.mark.compiles]
SHARED_MEMORY = {
    75: 65536,
    80: 166912,
    86: 101376,
    89: 101376,
    90: 232448,
    100: 232448,
    120: 101376,
}  # bytes for a block


@functools.cache
def traced_dpa4():
    model = model_named("dpa4")
    place_on(graph := Builder(model, None, None).lowered_with_kernels().graph(), torch.device(DEVICE))
    return model, graph.to(DEVICE)


@pytest.mark.parametrize("counts", [[], [0], [1], [3, 0, 1, 33], [1100, 2]], ids=str)
def test_any_number_of_neighbours(counts):
    model, graph = traced_dpa4()
    if max(counts, default=0) > 1000 and DEVICE == "cpu:0":
        counts = [130, 2]  # the interpreter is slow; the next test gives the same kernels over 1,000
    own, _ = model.prepare(*star(model, counts))
    energy, gradient, force, virial = (each.cpu() for each in graph(*(value.to(DEVICE) for value in own.values())))
    own_force = forces.forces(gradient, own["center"], own["neighbor"], len(own["types"]))
    own_virial = forces.atom_virials(gradient, own["vec"], own["center"], len(energy))
    # torch's comparison, as some of the arrays are meant to be empty.
    torch.testing.assert_close((energy, gradient), model.program(own), rtol=0, atol=1e-10, check_dtype=False)
    torch.testing.assert_close((force, virial), (own_force, own_virial), rtol=0, atol=1e-10, check_dtype=False)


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
    edges = atom, first_entries(center, len(counts)), own
    form = (y * (D @ h[atom])).sum()
    through_kernels = (
        (h * convolution.rotate_sum(D, y, *edges, n_atoms)) if own else y * convolution.rotate(D, h, *edges)
    )
    found, expected = (torch.autograd.grad(each.sum(), (D, h, y)) for each in (through_kernels, form))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("counts", [[[0]], [[1], [0], [1100]], [[3, 0, 40], [33, 1, 2]]], ids=str)
def test_search_kernel(counts):
    random, counts = torch.Generator().manual_seed(0), torch.tensor(counts)
    x, ends = 4 * torch.rand(50, 3, dtype=torch.float64, generator=random), counts.flatten().cumsum(0).view_as(counts)
    given = x, ends - counts, ends, torch.randint(50, [1200], generator=random).int(), torch.arange(50) + 7
    found = near(*(each.to(DEVICE) for each in given), 2.7)
    torch.testing.assert_close(found, near_in_torch(*given, 2.7), rtol=0, atol=1e-14, check_device=False)


@pytest.mark.full
@pytest.mark.parametrize(
    "capabilities",
    [[86], *(pytest.param(each, marks=needs_mock_card) for each in ([75, 89, 120], [80, 90, 100]))],
    ids=str,
)
def test_kernels_survive_export_and_fit_the_card(tmp_path, capabilities):
    """With half of the shared memory, two blocks run on each multiprocessor."""
    variables = {
        "PYTHONPATH": str(ROOT / "tests" / "support"),
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
    }
    done = spawn(
        sys.executable, ROOT / "tests" / "export" / "compile_kernels.py", *capabilities, timeout=1800, **variables
    )
    assert done.returncode == 0, done.stdout
    cubins = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    assert not [each for each in cubins if each["STACK"] or each["LOCAL"]], "registers were spilled"
    assert not [each for each in cubins if each["shared"] > SHARED_MEMORY[each["capability"]] // 2]

    # Inductor must know every array that a kernel writes.
    written = {"_gather": "ends flags kinds neighbors vec", "_totals": "atom_energy atom_virial forces totals"}
    written |= {"_net": "energy gradient scratch", "_polynomials": "numbers out", "_assemble": "forces virials"}
    written |= {"_rotate": "y", "_rotate_sum": "h", "_overlap": "D"}
    written |= dict.fromkeys(
        ("_moments", "_gradient", "_products", "_spread", "_compact_sums", "_compact_gradient"), "out"
    )
    assert {(each["kernel"], each["capability"]) for each in cubins} == set(product(written, capabilities))
    for each in cubins:
        assert set(each["writes"].split()) >= set(written[each["kernel"]].split()), each
    assert any("queue queue_ends" in each["writes"] for each in cubins)
