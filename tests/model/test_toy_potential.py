"""A potential that is defined in the tests trains, exports and runs, with no change to the source."""

import re

import numpy as np
import pytest
import torch
from ase import Atoms
from data_support import NAMES, curve, train, training_input, tree_of, weights, with_changes, write_tree
from lammps_support import needs_lammps, single_point
from support import DEVICE, assert_close, command, compile_c, random_frame, succeeds
from toy_potential import BOND, Toy, ToyLoss

from dpaot.export import export
from dpaot.model import load
from dpaot.model.data.graphs import vesin_pairs
from dpaot.model.potentials import POTENTIALS, build, parse_model
from dpaot.model.training.step.loss import LOSSES
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact
from dpaot.runtime.ase import Calculator
from dpaot.runtime.declarations import NeighborList, Output
from dpaot.runtime.frames import Frame

FRAME = COORDS, TYPES, BOX = random_frame(0, n=14, side=5.5, closest=1.1)
MOMENTS = np.cos(3 * COORDS)
OUTPUTS = ("energy", "forces", "virial", "atom_energy", "atom_virial", "atom_charge", "charge", "torque")


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(POTENTIALS, "toy", Toy)
    monkeypatch.setitem(LOSSES, "toy", ToyLoss)


def teacher(**keys):
    model = build(parse_model({"type": "toy", "type_map": NAMES, **keys}, "test"))
    values = {"repulsion": [0.05, 0.02], "bending": [0.1, 0.04], "affinity": [-0.1, 0.1], "bias": [[-3], [-1]]}
    model.load_state_dict({name: torch.tensor(value) for name, value in values.items()})
    return model


def toy_input():
    runtime, frames = Runtime(teacher()), []
    for seed in range(12):
        coords, _, box = random_frame(seed, n=9, side=4.8, closest=1.1)
        types, voltage = (np.arange(9) % 3 > 0).astype(int), seed / 12
        out = runtime.evaluate(coords, types, box, voltage=voltage)
        labels = {"energy": out.energy, "force": out.forces, "virial": out.virial, "charges": out.atom_charge}
        frames.append({"coord": coords, "types": types, "box": box, "voltage": voltage, **labels})
    document = training_input(write_tree("data", tree_of(frames)), {"loss.type": "toy"})
    return document | {"model": {"type": "toy", "type_map": NAMES}}


def test_its_list_holds_what_it_declares():
    center, neighbor, vec = vesin_pairs(Frame(COORDS, TYPES, BOX, (True,) * 3), BOND)
    flow = 0.2 * (TYPES[center] - TYPES[neighbor]) * (BOND - np.linalg.norm(vec, axis=1)) ** 3
    assert_close(Runtime(teacher()).evaluate(*FRAME).atom_charge, np.bincount(center, flow), atol=1e-7)


def test_derivatives_match_finite_differences():
    runtime, step = Runtime(teacher(has_moments=True)), np.zeros_like(COORDS)
    step[3, 1] = 1e-5
    found = runtime.evaluate(*FRAME, voltage=0.7, moment=MOMENTS)
    for derivative, moved, turned in ((found.forces, step, 0), (found.torque, 0, step)):
        up, down = (
            runtime.evaluate(COORDS + sign * moved, TYPES, BOX, voltage=0.7, moment=MOMENTS + sign * turned).energy
            for sign in (1, -1)
        )
        assert abs(derivative[3, 1]) > 1e-3
        assert_close(derivative[3, 1], (down - up) / 2e-5, atol=1e-7)


def test_inputs_and_outputs_go_by_name():
    runtime = Runtime(teacher(has_moments=True))
    single = runtime.evaluate(*FRAME, voltage=2, moment=MOMENTS)
    stacked = runtime.evaluate([COORDS] * 2, TYPES, BOX, voltage=[0, 2], moment=MOMENTS)
    (batched,) = runtime.evaluate_batch([FRAME], voltage=[2], moment=[MOMENTS])
    assert (stacked.torque.shape, stacked.charge.shape) == ((2, 14, 3), (2,))
    assert_close([stacked.energy[1], batched.energy], single.energy, atol=1e-12)
    assert stacked.energy[0] < single.energy - 1e-3

    atoms = Atoms([NAMES[t] for t in TYPES], COORDS, cell=BOX, pbc=True, info={"voltage": 2})
    atoms.arrays["moment"], atoms.calc = MOMENTS, Calculator(runtime)
    assert_close(atoms.get_potential_energy(), single.energy, atol=1e-12)
    with pytest.raises(ValueError, match=r"the model needs moment \(3 per atom\)"):
        runtime.evaluate(*FRAME)
    with pytest.raises(TypeError, match="unexpected keyword argument 'moments'"):
        runtime.evaluate(*FRAME, moments=MOMENTS)


@pytest.mark.slow
def test_trains_restarts_and_is_scored(here, capsys):
    document = with_changes(toy_input(), {"training.numb_steps": 200, "training.save_freq": 100})
    assert train(document) == 0
    for column in ("rmse_f_trn", "rmse_q_trn"):
        assert curve()[column][-1] < curve()[column][0] / 10
    unbroken = weights()
    assert train(document, "--restart", "model.ckpt-100.pt") == 0
    assert np.array_equal(weights(), unbroken)

    capsys.readouterr()
    assert command("dp", "test", "-m", "model.ckpt.pt", "-s", "data") == 0
    assert float(re.search(r"atom_charge RMSE *: (\S+)", capsys.readouterr().out)[1]) < 0.01
    assert command("dp-export", "model.ckpt.pt", "--programs", "torchscript") == 0
    found, expected = (Runtime(each).evaluate(*FRAME) for each in ("model.dpaot", load("model.ckpt.pt")))
    assert_close(found.atom_charge, expected.atom_charge, atol=1e-12)

    assert train(with_changes(document, {"model.rcut": 3.0}), "--init-model", "model.dpaot") != 0
    assert "model.rcut is 3.0, not 3.5" in capsys.readouterr().err


@pytest.mark.compiles
@pytest.mark.parametrize(
    "kind", ["native", *(pytest.param(k, marks=pytest.mark.full) for k in ("torchscript", "aoti", "onnx"))]
)
def test_exports_and_runs(here, monkeypatch, kind):
    model = teacher(has_moments=True)
    path = export(model, "toy.dpaot", programs=[kind], device="cpu")
    monkeypatch.delitem(POTENTIALS, "toy")  # an artefact runs without the code that made it
    assert [each.name for each in Artefact(path).info.lists] == ["edges", "bonds"]

    large = random_frame(1, n=1500, side=23, closest=1.1)  # in several blocks
    for frame in (FRAME, large):
        given = {"voltage": 0.7, "moment": np.cos(3 * frame[0]), "atomic": True}
        expected = Runtime(model, "cpu").evaluate(*frame, **given)
        for device in ("cpu", "cpu:0" if kind in ("aoti", "native") else DEVICE):
            found = Runtime(path, device, threads=1).evaluate(*frame, **given)
            for name in OUTPUTS:
                assert_close(getattr(found, name), getattr(expected, name), atol=1e-9, err_msg=name)


@pytest.mark.compiles
def test_runs_from_c(here):
    model = teacher(has_moments=True)
    path = export(model, "toy.dpaot", programs=["torchscript"], device="cpu")
    compile_c("named")
    coords = np.array([[0, 0, 0], [1.1, 0, 0], [0, 1.3, 0]])
    expected = Runtime(model).evaluate(coords, [0, 1, 1], voltage=0.7, moment=coords + 1)
    for device in ("cpu", "cpu:0"):
        *declared, refusal, numbers = succeeds("./named", path, device).splitlines()[-12:]
        assert {"input moment 3 1", "output charge 1 0", "output torque 3 1 energy"} <= set(declared)
        assert refusal.startswith("the model has no output 'spin'; it has atom_energy, energy")
        assert_close(np.array(numbers.split(), float), [*expected.atom_charge, *expected.torque.ravel()], atol=1e-12)


@needs_lammps
@pytest.mark.compiles
def test_runs_in_lammps(here):
    path = export(teacher(), "toy.dpaot", programs=["torchscript"], device="cpu")
    found = single_point(here, FRAME, [f"pair_style deepmd {path}", "pair_coeff * *"], ranks=2)
    expected = Runtime(teacher()).evaluate(*FRAME, atomic=True)
    for name in ("energy", "forces", "atom_energy"):
        assert_close(found[name], getattr(expected, name), atol=1e-10)


def test_what_it_cannot_do_is_refused(here):
    with pytest.raises(ValueError, match="no fused program: it serves one descriptor with one fitting net"):
        export(teacher(), "toy.dpaot", programs=["fused"])
    with pytest.raises(ValueError, match="toy cannot be changed to float32"):
        export(teacher(), "toy.dpaot", precision="float32")
    with pytest.raises(ValueError, match="toy cannot be cut"):
        export(teacher(), "toy.dpaot", elements=["H"])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda rows, graph: rows | {"atom_charge": graph.halo(rows["atom_charge"])}, "must set halo_width to 1"),
        (
            lambda rows, graph: rows | {"atom_charge": rows["atom_charge"].repeat(1, 2)},
            r"\[centres, 1\].*not \[14, 2\]",
        ),
        (lambda rows, graph: rows | {"atom_energy": rows["atom_energy"][:, 0]}, r"atom_energy as .*not \[14\]"),
        (lambda rows, graph: rows | {"atom_charge": graph.vec[:, :1]}, r"atom_charge as \[centres, 1\]"),
        (lambda rows, graph: rows | {"atom_charge": rows["atom_charge"].float()}, "in float64, not .*float32"),
        (lambda rows, graph: {"atom_energy": rows["atom_energy"]}, "atom_charge as .* not none"),
        (lambda rows, graph: graph.layout("slots"), "no list of the model gives slots.item"),
    ],
)
def test_forward_that_breaks_its_declarations(monkeypatch, fault, message):
    forward = Toy.forward
    monkeypatch.setattr(Toy, "forward", lambda model, graph: fault(forward(model, graph), graph))
    with pytest.raises(ValueError, match=message):
        Runtime(teacher()).evaluate(*FRAME)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Output("vec", 3), "cannot be called vec"),
        (lambda: Output("gap", 1, per_atom=False), "must be the sum_of"),
        (lambda: NeighborList("edges", 3.5, "slot"), "choose edges, slots or pairs"),
        (lambda: NeighborList("edges", 3.5, total_cap=6), "needs a cap"),
        (lambda: teacher().declare_lists([NeighborList("edges", 3.0)]), "the model's cutoff"),
        (lambda: teacher().declare_lists([NeighborList("a", 3.5), NeighborList("b", 2, cap=[1, 2])]), "one number"),
    ],
)
def test_declarations_that_make_no_sense(declare, message):
    with pytest.raises(ValueError, match=message):
        declare()


@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_cap_keeps_the_nearest(device):
    model = teacher()
    model.declare_lists([NeighborList("edges", 3.5, cap=[1]), *model.lists[1:]])
    coords = [[0, 0, 0], [2.5, 0, 0], [0, 3, 0]]  # atom 0 has two neighbours, and no bond
    with pytest.warns(RuntimeWarning, match=r"more neighbours than sel \[1\]"):
        found = Runtime(model, device).evaluate(coords, [0, 0, 0], atomic=True)
    assert_close(found.atom_energy, [0.1 - 3, 0.1 - 3, 0.1 / 8 - 3], atol=1e-7)
