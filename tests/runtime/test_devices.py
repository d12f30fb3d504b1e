"""The paths that keep positions and the neighbour list on a device, and whole runs on a GPU."""

import sys
from collections import Counter
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from cases import CASES
from data_support import curve, system_frames, train, training_input, write_xyz
from lammps_support import lammps, lammps_succeeds, measure_lines, needs_lammps, read_results, setup_lines, single_point
from support import (
    DEVICE,
    FRAMES,
    assert_close,
    compile_c,
    model_file,
    needs_gpu,
    new_model,
    quietly,
    random_frame,
    reference_frame,
    succeeds,
)
from torch import Tensor

from dpaot.export import export
from dpaot.export.lower import Lowered, with_constant_weights
from dpaot.export.packing import Built, write
from dpaot.export.programs import Builder
from dpaot.export.targets.aoti import build_package
from dpaot.model import load
from dpaot.model.data.graphs import vesin_pairs
from dpaot.model.potentials import build
from dpaot.runtime import Committee, Runtime, forces
from dpaot.runtime.frames import Frame
from dpaot.runtime.neighbors.tensor_search import TensorSearch
from dpaot.runtime.triton.gather import SUSPECT
from dpaot.runtime.triton.totals import FLAGGED, N_TOTALS

pytestmark = pytest.mark.gpu
FRAME = COORDS, TYPES, BOX = random_frame(0, n=30, side=8)
QUANTITIES = ("energy", "forces", "virial", "atom_energy", "atom_virial")


def multiset(center, neighbor, vec):
    return Counter(zip(center.tolist(), neighbor.tolist(), map(tuple, np.round(vec.tolist(), 7) + 0), strict=True))


@pytest.mark.parametrize("pbc", [(True,) * 3, (True, False, True), (False, True, False), (False,) * 3], ids=str)
@pytest.mark.parametrize(("n", "side"), [(1, 2.5), (3, 3), (40, 12)])
def test_list_through_moves_and_strain(n, side, pbc):
    coords, types, box = random_frame(n, n=n, side=side)
    random, search, n_lists = np.random.default_rng(0), None, 0
    coords, box = coords + (9 * random.normal(size=(n, 3)).round() * pbc) @ box[[1, 0, 2]], box[[1, 0, 2]]
    for step in range(25):
        strain = np.eye(3) + (step > 9) * (random.normal(0, 0.002, (3, 3)) - 0.015 * np.eye(3))
        coords, box = (coords + random.normal(0, 0.04, coords.shape)) @ strain, box @ strain
        x = torch.tensor(coords, device=DEVICE)
        if not search or not search.serves(x, box, pbc):
            search, n_lists = TensorSearch(x, box, pbc, 4.0, 1.0, torch.arange(n)), n_lists + 1
        found = search.near(search.placed(x, box))[:3]
        assert multiset(*found) == multiset(*vesin_pairs(Frame(coords, types, box, pbc), 4.0))
        assert (found[0].diff() >= 0).all()
    assert 1 < n_lists < 13


def test_list_has_no_limit_on_neighbours_or_on_extent():
    coords = np.vstack([np.random.default_rng(0).uniform(0, 2, (1200, 3)), [[5 * 2**20, 0, 0], [-1e8, 1e8, 0]]])
    x = torch.tensor(coords, device=DEVICE)
    search = TensorSearch(x, None, (False,) * 3, 4.0, 1.0, torch.arange(len(x)))
    assert len(search.near(search.placed(x, None))[0]) == 1200 * 1199


@pytest.mark.parametrize("case", ["se_e2_a_fparam_aparam", "se_e2_a_overflow", "dpa4_mini", "polar"])
def test_eager_model_on_the_device(case):
    runtime = Runtime(load(model_file(case)), DEVICE)
    assert runtime.device == DEVICE
    for frame in FRAMES:
        inputs, expected = reference_frame(case, frame)
        tensors = {name: torch.tensor(value, device=DEVICE) for name, value in inputs.items()}
        arrays, found = (quietly(runtime.evaluate, **each, atomic=True) for each in (inputs, tensors))
        for name, value in expected.items():
            assert_close(getattr(arrays, name), value, atol=1e-10, err_msg=name)
            assert_close(getattr(found, name).cpu(), value, atol=1e-10, err_msg=name)


def test_tensors_with_a_row_for_each_atom_stay_on_the_device(monkeypatch):
    model = load(model_file("se_e2_a_fparam_aparam"))
    types, aparam = np.concatenate([[-1], TYPES[1:]]), np.sin(COORDS)
    arrays = {"coords": np.stack([COORDS, COORDS + 0.01 * aparam]), "types": types, "box": BOX, "aparam": aparam}
    expected, runtime = Runtime(model, "cpu").evaluate(**arrays), Runtime(model, DEVICE)
    sizes = []
    with monkeypatch.context() as patch:
        for name in ("cpu", "numpy", "tolist", "__array__"):
            copy = getattr(torch.Tensor, name)
            patch.setattr(torch.Tensor, name, lambda t, *a, copy=copy: sizes.append(t.numel()) or copy(t, *a))
        found = runtime.evaluate(**{name: torch.tensor(value, device=DEVICE) for name, value in arrays.items()})
    assert max(sizes) == 9  # the cell
    for name in ("energy", "forces", "stress"):
        assert_close(getattr(found, name).cpu(), getattr(expected, name), atol=1e-10)


@pytest.mark.parametrize("case", ["se_e2_a", "dpa4_mini"])
def test_joined_frames_send_back_no_edges(case):
    model = load(model_file(case))
    frames = [random_frame(seed, n=10 + seed, side=5) for seed in range(3)]
    runtime = Runtime(model, DEVICE)
    serve, sizes = runtime._backend._run_for_engine, []

    def watched(edges):
        returned, warning = serve(edges)
        sizes.extend(map(len, returned.values()))
        return returned, warning

    runtime._backend._run_for_engine = watched
    found = quietly(runtime.evaluate_batch, frames, atomic=True)
    assert max(sizes) == 10 + 11 + 12
    expected = quietly(Runtime(model, "cpu").evaluate_batch, frames, atomic=True)
    for own, other in zip(found, expected, strict=True):
        for name in QUANTITIES:
            assert_close(getattr(own, name), getattr(other, name), atol=1e-10, err_msg=name)


def test_faults_in_tensors_and_no_atoms():
    runtime = Runtime(load(model_file("se_e2_a")), DEVICE)
    coords, types = torch.tensor(COORDS, device=DEVICE), torch.tensor(TYPES, device=DEVICE)
    for changed, message in ((torch.nan, "atom 7 are not finite"), (coords[2], "atoms 2 and 7 are coincident")):
        runtime.evaluate(coords, types, BOX)  # so that there is a list
        bad = coords.clone()
        bad[7] = changed
        with pytest.raises(ValueError, match=message):
            runtime.evaluate(bad, types, BOX)
    runtime.evaluate(coords, types, BOX)
    with pytest.raises(ValueError, match="unknown type 2"):
        runtime.evaluate(coords, types + 1, BOX)
    assert runtime.evaluate(coords[:0], types[:0], BOX).energy == 0


@pytest.mark.parametrize("device", ["cpu", DEVICE, "fused"])
def test_molecule_in_nm_gives_one_warning(artefact, device, recwarn):
    runtime = (
        Runtime(artefact("se_e2_a", "fused")) if device == "fused" else Runtime(load(model_file("se_e2_a")), device)
    )
    water = np.array([[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]])
    for scale, count in ((1, 0), (0.1, 1), (0.11, 1)):
        runtime.evaluate(scale * water, [0, 1, 1])
        assert sum("(0.096 A); check that they are in Angstrom" in str(each.message) for each in recwarn) == count


@needs_lammps
@pytest.mark.compiles
@pytest.mark.parametrize(("kind", "device"), [("fused", "cpu"), ("torchscript", "cpu"), ("torchscript", DEVICE)])
def test_lammps_warns_of_a_molecule_in_nm(artefact, here, kind, device):
    lines = setup_lines([[5, 5, 5], [6, 5, 5]], [0, 1], 20 * np.eye(3), 2)[0]
    lines += [f"pair_style deepmd {artefact('se_e2_a', kind)} device {device}", "pair_coeff * *", "run 0"]
    before, after = lammps(here, [*lines, "print moved", "set atom 2 x 5.1", "run 2"]).stdout.split("moved\n")
    assert (before.count("implausibly"), after.count("implausibly close (0.1 A)")) == (0, 1)


def test_callers_low_precision_is_suspended_and_restored():
    runtime = Runtime(new_model(fitting_net={"neuron": [256, 256]}).in_precision("float32"), DEVICE)
    expected, program, seen = runtime.evaluate(*FRAME), runtime._backend.program, []
    products = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    runtime._backend.program = lambda inputs: seen.extend(each.fp32_precision for each in products) or program(inputs)
    torch.set_float32_matmul_precision("medium")
    try:
        found = runtime.evaluate(*FRAME)
        assert (seen, [each.fp32_precision for each in products]) == (["ieee", "ieee"], ["tf32", "bf16"])
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_close(found.forces, expected.forces, atol=1e-5 * abs(expected.forces).max())


def test_committee_on_the_device(committee):
    found, expected = (Committee(map(load, committee), each).evaluate(*FRAME).deviation for each in (DEVICE, "cpu"))
    assert_close(found.atm_devi_f, expected.atm_devi_f, atol=1e-11)


@needs_lammps
@pytest.mark.compiles
@pytest.mark.parametrize(("ranks", "neighbors"), [(1, "auto"), (2, "auto"), (2, "lammps")])
@pytest.mark.parametrize("case", ["se_e2_a_fparam_aparam", "dpa4_mini"])
def test_lammps_keeps_its_list_on_the_device(artefact, runtime, here, case, ranks, neighbors):
    """Over rebuilds, a change of types between them, and steps of a committee."""
    path, parameters = artefact(case, "torchscript"), {"aparam": [1, 0, -1]} if "aparam" in case else {}
    style = (
        f"pair_style deepmd {path} {path} out_freq 5 neighbors {neighbors} device {DEVICE.replace('cuda:0', 'cuda')}"
    )
    lines = [
        *setup_lines(COORDS % 8, np.arange(30) % 3, 8 * np.eye(3), 3)[0],
        style + " aparam 1 0 -1" * bool(parameters),
    ]
    lines += ["pair_coeff * * O H NULL", "neighbor 0.5 bin", "velocity all create 900 1 loop geom", "fix 1 all nve"]
    lines += [
        "fix s all atom/swap 3 1 1 1e9 types 1 2",
        *measure_lines("start")[:3],
        "thermo_style custom step pe c_p[*]",
    ]
    lines += [
        "dump d all custom 23 end.dump id fx fy fz c_pe c_w[*]",
        "dump_modify d sort id format float %.17g delay 1",
    ]
    lines += ["timestep 0.002", "run 23", measure_lines("end")[-1]]
    output = lammps_succeeds(
        here, [*lines, "write_dump all custom atoms id type x y z modify sort id format float %.17g"], ranks
    )
    assert f"on {DEVICE}" in output
    table = np.loadtxt("atoms", skiprows=9)
    frame = table[:, 2:], np.array([0, 0, 1, -1])[table[:, 1].astype(int)], 8 * np.eye(3)
    expected = quietly(runtime(case, "eager").evaluate, *frame, atomic=True, **parameters)
    for name, value in read_results(here, "end", np.eye(3)).items():
        assert_close(value, getattr(expected, name), atol=1e-9, err_msg=name)
    assert np.loadtxt("model_devi.out")[:, 4].max() < 1e-10


@needs_lammps
@pytest.mark.compiles
def test_empty_rank_and_coincident_atoms_on_the_device(artefact, here):
    lines = setup_lines([[5, 5, 5], [6, 5, 5]], [0, 1], np.diag([40.0, 20, 20]), 2)[0]
    lines += [f"pair_style deepmd {artefact('dpa4_mini', 'torchscript')} device {DEVICE}", "pair_coeff * *", "run 1"]
    done = lammps(here, [*lines, "set atom 2 x 5", "run 0"], 2)
    assert "for 1 steps with 2 atoms" in done.stdout
    assert "ERROR: pair_style deepmd: atoms 1 and 2 are coincident" in done.stdout


class TwoPrepares(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.whole, self.hasty = model.prepare, build(model.config, capped=False).prepare

    def forward(self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor):
        return self.whole(types, center, neighbor, vec, parameters)


@needs_lammps
@pytest.mark.compiles
@pytest.mark.full
def test_lammps_runs_a_package_shaped_like_the_first_release_s_for_a_gpu(here):
    """It assembles its forces, and asks for the whole `prepare` where the cap binds. This one is built for the CPU."""
    model = with_constant_weights(load(model_file("se_e2_a_overflow")))
    cap = torch.tensor(model.sel)

    def program(inputs):
        (energy, g), center = model.program(inputs), inputs["center"]
        force = forces.forces(g, center, inputs["neighbor"], inputs["types"].shape[0])
        virial = forces.atom_virials(g, inputs["vec"], center, energy.shape[0])
        return energy, g, force, virial, (inputs["neighbor_counts"] > cap).sum()[None]

    lowered = Lowered(program, model.prepare(*Builder(model, None, None)._edges)[0])
    write(here / "model", model, [build_package("aoti", lowered, TwoPrepares(model), "float64", torch.device("cpu"))])
    for frame, overflows in ((random_frame(0, n=60, side=7), True), (random_frame(0, n=8, side=9), False)):
        found = single_point(here, frame, ["pair_style deepmd model device cpu:0", "pair_coeff * *"], ranks=2)
        assert ("more neighbours than sel" in found.pop("output")) == overflows
        expected = quietly(Runtime(model, "cpu").evaluate, *frame, atomic=True)
        for name, value in found.items():
            assert_close(value, getattr(expected, name), atol=1e-9, err_msg=name)


@needs_lammps
@pytest.mark.compiles
@pytest.mark.full
def test_lammps_runs_a_package_that_takes_the_list(here):
    """This one is built for the CPU. It leaves every centre to its companion."""
    model = load(model_file("se_e2_a_overflow"))
    lowered, companion = Builder(model, None, None).fused_with_kernels(90)

    def program(inputs):
        flags, sizes = (
            torch.full_like(inputs["center"], SUSPECT),
            (inputs[name].shape[0] for name in ("atom_types", "with_virial")),
        )
        zeros = [
            torch.zeros(shape, dtype=torch.float64) for shape in (flags.shape, (next(sizes), 3), (next(sizes), 3, 3))
        ]
        return *zeros, (torch.arange(N_TOTALS) == FLAGGED).double() * flags.sum(), flags

    example = dict(zip(lowered.names, lowered.example, strict=True))
    entry, members = build_package("fused", Lowered(program, example), companion, "float64", torch.device("cpu"))
    write(here / "model", model, [Built(replace(entry, kind="aoti"), members)])
    frame = random_frame(0, n=60, side=7)
    expected = quietly(Runtime(model, "cpu").evaluate, *frame, atomic=True)
    for neighbors in ("auto", "lammps"):
        pair = [f"pair_style deepmd model device cpu:0 neighbors {neighbors}", "pair_coeff * *"]
        found = single_point(here, frame, pair, ranks=2)
        assert "more neighbours than sel" in found.pop("output")
        for name, value in found.items():
            assert_close(value, getattr(expected, name), atol=1e-9, err_msg=name)
    assert_close(quietly(Runtime("model", "cpu:0").evaluate, *frame).forces, expected.forces, atol=1e-9)
    lines = setup_lines([[5, 5, 5], [5, 5, 5]], [0, 1], 20 * np.eye(3), 2)[0]
    assert "atoms 1 and 2 are coincident" in lammps(here, [*lines, *pair, "run 0"]).stdout


def through_c(path, frames):
    """What ran, and the energy, virial and forces of each frame, from a process that has no Python."""
    compile_c("frames")
    np.concatenate([np.ravel(each) for coords, types, box in frames for each in (box, types, coords)]).tofile("given")
    output = succeeds("./frames", path, DEVICE, len(frames[0][0]), DPAOT_PYTHON=sys.executable)
    rows = np.fromfile("results").reshape(len(frames), -1)
    return output.splitlines()[-1], [(row[0], row[1:10].reshape(3, 3), row[10:].reshape(-1, 3)) for row in rows]


def assert_serves_a_supercell(name, path, kind, side, tolerance):
    """Each of the side^3 copies of a cell has its forces, in Python and in C, while the list is kept and rebuilt."""
    runtime, exact = Runtime(path, DEVICE), Runtime(load(model_file(name)), "cpu")
    shifts, moves = np.indices((side,) * 3).reshape(3, -1).T @ BOX, np.sin(7 * COORDS)
    cells = [COORDS + step * moves for step in (0, 0.02, 0.7)]
    frames = [((shifts[:, None] + cell).reshape(-1, 3), np.tile(TYPES, side**3), side * BOX) for cell in cells]
    ran, in_c = through_c(path, frames)
    assert ran == f"{kind} on {DEVICE}"
    for cell, frame, of_c in zip(cells, frames, in_c, strict=True):
        expected, own = quietly(exact.evaluate, cell, TYPES, BOX), quietly(runtime.evaluate, *frame)
        for energy, virial, force in (of_c, (own.energy, own.virial, own.forces)):
            assert_close(force, np.tile(expected.forces, (side**3, 1)), atol=tolerance)
            assert_close(energy / side**3, expected.energy, atol=len(TYPES) * tolerance)
            assert_close(virial / side**3, expected.virial, atol=len(TYPES) * tolerance)


@pytest.mark.compiles
def test_supercell_in_python_and_c(artefact, here):
    assert_serves_a_supercell("se_e2_a", artefact("se_e2_a", "torchscript"), "torchscript", 3, 1e-10)


@needs_gpu
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("se_e2_a", "fused"),
        ("se_e2_a_overflow", "fused"),
        ("dpa4c", "fused"),
        ("srtab", "fused"),
        ("se_e2_a", "aoti"),
        ("dpa4_mini", "aoti"),
        ("dpa3", "torchscript"),
        ("dipole", "torchscript"),
    ],
)
def test_programs_on_a_gpu(here, name, kind):
    case = next(case for case in CASES if case.name == name)
    path = export(model_file(name), "model", programs=[kind], device="cuda")
    runtime = quietly(Runtime, path)
    assert (runtime.backend, runtime.device) == (kind, "cuda:0")
    for frame in FRAMES:
        inputs, expected = reference_frame(name, frame)
        found = quietly(runtime.evaluate, **inputs, atomic=True)
        for key in expected.keys() & {"atom_energy", "forces", "atom_tensor"}:
            assert_close(getattr(found, key), expected[key], atol=case.tolerance(kind, None))
    if not case.tensor:  # with 51,840 atoms there are several blocks
        assert_serves_a_supercell(name, path, kind, 3 if case.message_passing else 12, case.tolerance(kind, None))
    if find_spec("lammps") and not case.tensor:
        lines, rotation = setup_lines(*FRAME, 2)
        done = lammps(here, [*lines, "pair_style deepmd model", "pair_coeff * *", *measure_lines("end")], 2)
        assert "on cuda:0" in done.stdout, done.stdout
        for key, value in read_results(here, "end", rotation).items():
            assert_close(value, getattr(runtime.evaluate(*FRAME, atomic=True), key), atol=1e-8)


@needs_gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_training_on_a_gpu(here, monkeypatch, capsys, compiled):
    document = training_input(write_xyz("data.xyz", system_frames()), {"training.disp_freq": 1})
    assert train(document | {"model": document["model"] | {"use_compile": compiled}}) == 0
    assert "eagerly" not in capsys.readouterr().err
    on_gpu = curve()["rmse_f_trn"]
    monkeypatch.setenv("DEVICE", "cpu")
    assert train(document) == 0
    assert_close(on_gpu, curve()["rmse_f_trn"], rtol=0.01)
