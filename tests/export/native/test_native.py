"""The native program as a whole: what it refuses, its threads, its precision and its memory."""

import json
import re
import sys

import numpy as np
import pytest
import torch
from formulas import Edges, formula
from mutations import members_of
from support import assert_close, model_file, new_model, quietly, random_frame, spawn

from dpaot.export import export
from dpaot.export import programs as builder
from dpaot.export.targets.native.build import build_native
from dpaot.model import load
from dpaot.model.graph.layout import take
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact

pytestmark = pytest.mark.slow
FRAME = random_frame(0, n=90, side=11)


def of_edges(term):
    def energy(graph, _, dtype):
        edges = Edges(graph, dtype)
        return edges.total(term(edges))

    return formula(energy)


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        (lambda edges: torch.erf(edges.r), "it uses torch's operator erf"),
        (lambda edges: edges.r - edges.r[:1], "it picks edges or slots by their position"),
        (lambda edges: edges.r * torch.arange(edges.r.shape[0])[:, None], "a constant that differs from slot to slot"),
        (lambda edges: edges.r * take(edges.total(edges.r), edges.graph.neighbor), "without passing them through"),
        (lambda edges: edges.r * edges.graph.center[:, None], "it computes with the number of a centre"),
        (lambda edges: edges.r * edges.r.mean(), "it takes a mean over slots"),
        (lambda edges: edges.r * float(edges.r.sum()), "tracing the model failed"),
    ],
)
def test_what_it_cannot_express_is_named(here, term, reason):
    with pytest.raises(ValueError, match=f"the native program cannot be built: .*{reason}"):
        export(of_edges(term), "model", programs=["native"])
    assert not list(here.iterdir())


def test_self_check_refuses_a_model_that_the_trace_misreads(here):
    """The trace has two edges, whatever the frame has."""
    with pytest.raises(ValueError, match=r"native program cannot be built: it differs from the model by .* in atom_en"):
        export(of_edges(lambda edges: edges.r * edges.r.shape[0]), "model", programs=["native"])


def test_self_check_notices_a_small_error(here, monkeypatch):
    model, other = new_model(), new_model()
    other.head.net.layers[1].matrix.data[0, 0, 0] += 1e-7
    monkeypatch.setattr(builder, "build_native", lambda _: build_native(other))
    with pytest.raises(ValueError, match="differs from the model"):
        export(model, "model", programs=["native"])


@pytest.mark.parametrize("case", ["dpa3", "dpa2_small", "dpa4_mini", "se_e2_a"])
def test_threads_change_no_bit(artefact, case):
    one, *others = (
        quietly(Runtime(artefact(case, "native"), "cpu", threads=n).evaluate, *FRAME, atomic=True) for n in (1, 2, 5)
    )
    for other in others:
        for name in ("atom_energy", "forces", "virial", "atom_virial"):
            assert np.array_equal(getattr(one, name), getattr(other, name)), name


@pytest.mark.parametrize("case", ["dpa3", "dpa2_attention", "dpa1_v2_attention"])
def test_spare_slots_carry_nothing_over(artefact, case):
    """A dense frame fills places that the sparse ones leave empty."""
    used, new = (Runtime(artefact(case, "native"), "cpu", threads=1) for _ in range(2))
    coords, types, box = FRAME
    quietly(used.evaluate, coords / 2, types, box / 2)
    for frame in (random_frame(1, n=11, side=9), ([[0, 0, 0]], [1], None)):
        assert np.array_equal(*(quietly(each.evaluate, *frame).forces for each in (used, new)))


def test_denormal_numbers_work_after_a_call(runtime):
    quietly(runtime("dpa3", "native").evaluate, *FRAME)
    assert (np.array([1e-300]) * 1e-20).view(np.int64)[0] > 0


def test_offsets_keep_their_digits_in_float32(here):
    model = new_model({"precision": "float32"}, {"precision": "float32"})
    model.head.out_bias[:, 0] = torch.tensor([-2041.123456789, -13.6056931], dtype=torch.float64)
    model.head.net_bias[:, 0] = torch.tensor([-987.654321, 55.5555555], dtype=torch.float64)
    found = Runtime(export(model, "model", programs=["native"])).evaluate(*FRAME, atomic=True)
    expected = Runtime(model.in_precision("float64")).evaluate(*FRAME, atomic=True)
    assert_close(found.atom_energy, expected.atom_energy, atol=2e-6)


def test_it_is_in_a_quick_export_in_place_of_aoti(here):
    path = export(model_file("dipole"), "model", device="cpu", thorough=False)
    assert [program.kind for program in Artefact(path).programs] == ["native", "torchscript"]
    assert Runtime(path, "cpu").backend == "native"


def test_dpa4_keeps_nothing_for_each_edge(artefact):
    members = members_of(artefact("dpa4_mini", "native"))
    (plan,) = (json.loads(data) for name, data in members.items() if name.endswith("plan.json"))
    assert [store["domain"] for store in plan["stores"] if store["kept"]] == [0]


def test_large_system_is_cut_into_blocks(runtime):
    frame = random_frame(2, n=2500, side=27)
    found, expected = (quietly(runtime("se_e2_a", each).evaluate, *frame) for each in ("native", "eager"))
    assert_close(found.forces, expected.forces, atol=1e-10)


def test_it_tells_how_many_atoms_would_fit(artefact):
    script = f"""
import resource, warnings, numpy as np
from dpaot.runtime import Runtime
warnings.simplefilter("ignore")
rt = Runtime({str(artefact("dpa3", "native"))!r}, "cpu", threads=1)
def run(side):
    coords = 1.7 * np.indices((side,) * 3).reshape(3, -1).T
    return rt.evaluate(coords, [0] * side**3, 1.7 * side * np.eye(3)).energy / side**3
before = run(8)
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 200_000_000, resource.RLIM_INFINITY))
try:
    run(60)  # even its edges do not fit
except MemoryError as error:
    print(error)
rt = Runtime({str(artefact("dpa3", "native"))!r}, "cpu", threads=1)
try:
    run(20)
except MemoryError as error:
    print(error)
    assert abs(run(int(np.cbrt(int(str(error).split("About ")[1].split()[0])))) - before) < 1e-9
"""
    done = spawn(sys.executable, "-c", script)
    assert done.returncode == 0, done.stdout
    assert re.search(
        r"out of memory; use fewer atoms.*\n.*out of memory with 8000 atoms.* About \d+ would fit", done.stdout
    )


@pytest.mark.full
def test_float32_follows_float64(artefact):
    for case in ("dpa2_attention", "dpa3_dynamic", "dpa4_mini", "tf_se_atten_v2_compressed"):
        found = quietly(Runtime(artefact(case, "native", "float32")).evaluate, *FRAME)
        expected = quietly(Runtime(load(model_file(case))).evaluate, *FRAME)
        assert_close(found.forces, expected.forces, atol=1e-4 * abs(expected.forces).max(), err_msg=case)
