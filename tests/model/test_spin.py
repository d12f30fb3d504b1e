"""Spin models: their physics, their training, and their commands."""

import re

import numpy as np
import pytest
import torch
from ase import Atoms
from data_support import curve, train, training_input, tree_of, with_changes, write_tree
from spin_support import VIRTUAL, spin_frame, spin_model, spin_section
from support import assert_close, command, model_file, reference_frame

from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.data.graphs import GraphBuilder
from dpaot.model.data.partners import graphs_for
from dpaot.model.potentials import parse_model
from dpaot.model.training.step.loss import LOSSES
from dpaot.model.training.step.objective import Objective
from dpaot.runtime import Runtime
from dpaot.runtime.ase import Calculator
from dpaot.runtime.compat import DeepPot

schemes = pytest.mark.parametrize("scheme", ["se_e2_a", "dpa3", "native"])
LOSS = {"type": "ener_spin", "start_pref_v": 1, "limit_pref_v": 1}


@schemes
def test_outputs_are_derivatives_of_the_energy(scheme):
    runtime, frame = Runtime(spin_model(scheme)), spin_frame(0)
    out = runtime.evaluate(**frame, atomic=True)
    step = np.random.default_rng(1).normal(0, 1e-5, (8, 3))

    def work(change):
        down, up = (runtime.evaluate(**frame | change(sign)).energy for sign in (-1, 1))
        return (down - up) / 2

    def strained(sign):
        return {key: frame[key] @ (np.eye(3) + sign * step[:3]).T for key in ("coords", "box")}

    assert_close(np.vdot(out.forces, step), work(lambda sign: {"coords": frame["coords"] + sign * step}), rtol=1e-5)
    assert_close(np.vdot(out.force_mag, step), work(lambda sign: {"spin": frame["spin"] + sign * step}), rtol=1e-5)
    assert_close(np.vdot(out.virial, step[:3]), work(strained), rtol=1e-5)
    assert_close(out.atom_virial.sum(0), out.virial, atol=1e-12)
    assert not out.force_mag[frame["types"] == 1].any()


@schemes
def test_positions_and_spins_rotate_together(scheme):
    runtime, frame = Runtime(spin_model(scheme)), spin_frame(1)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    turn *= np.linalg.det(turn)
    out = runtime.evaluate(**frame)
    turned = runtime.evaluate(**frame | {key: frame[key] @ turn for key in ("coords", "box", "spin")})
    assert_close(turned.energy, out.energy, atol=1e-10)
    assert_close(turned.force_mag, out.force_mag @ turn, atol=1e-10)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("length", [0, 1e-7, 0.2])
@pytest.mark.parametrize(
    ("case", "backend"),
    [("spin_se_e2_a", "fused"), ("spin_se_e2_a", "native"), ("spin_dpa3", "native"), ("spin_dpa4_native", "native")],
)
def test_small_moments_are_no_fault(runtime, case, backend, length):
    frame, _ = reference_frame(case, "cubic")
    frame["spin"][::2] *= length
    found, expected = (runtime(case, each).evaluate(**frame) for each in (backend, "eager"))
    for name in ("forces", "force_mag"):
        assert_close(getattr(found, name), getattr(expected, name), atol=1e-6)


def test_coincident_atoms_and_bad_spins_are_refused():
    runtime, frame = Runtime(spin_model("se_e2_a")), spin_frame(0)
    with pytest.raises(ValueError, match="atoms 0 and 7 are coincident"):
        runtime.evaluate(**frame | {"coords": frame["coords"][[*range(7), 0]]})
    with pytest.raises(ValueError, match="needs spin"):
        runtime.evaluate(**frame | {"spin": None})
    with pytest.raises(ValueError, match="Bohr magnetons"):
        runtime.evaluate(**frame | {"spin": 1e6 * frame["spin"]})


@pytest.mark.slow
def test_deep_pot_and_ase(artefact):
    frame, expected = reference_frame("spin_se_e2_a", "cubic")
    path = artefact("spin_se_e2_a", "native")
    model = DeepPot(path)
    *_, force_mag, mask = model.eval(frame["coords"], frame["box"], frame["types"], spin=frame["spin"].reshape(1, -1))
    assert (model.has_spin, model.get_type_map(), model.get_ntypes_spin()) == (True, ["Ni", "O"], 0)
    assert_close(force_mag[0], expected["force_mag"], atol=1e-10)
    assert mask[0, :, 0].tolist() == (frame["types"] == 0).tolist()

    atoms = Atoms(np.array(["Ni", "O"])[frame["types"]], frame["coords"], cell=frame["box"], pbc=True)
    atoms.calc = Calculator(path)
    with pytest.raises(ValueError, match="three components"):
        atoms.get_forces()
    for sign in (-1, 1):
        atoms.set_initial_magnetic_moments(sign * frame["spin"])
        found = atoms.calc.get_property("force_mag", atoms)
    assert_close(found, expected["force_mag"], atol=1e-10)


def test_elements_can_be_cut():
    frame, _ = reference_frame("spin_dpa3", "cubic")
    whole = load(model_file("spin_dpa3"))
    names = np.array(["Ni", "O", "Ni"])[frame["types"]]
    found, expected = (
        Runtime(model).evaluate(**frame | {"types": names}) for model in (whole.with_elements(["O", "Ni"]), whole)
    )
    assert_close(found.force_mag, expected.force_mag, atol=1e-12)


def write_labelled(folder, model, count=4, strength=1):
    runtime, frames = Runtime(model), []
    for seed in range(count):
        frame = spin_frame(seed) | {"types": np.arange(8) % 2}
        out = runtime.evaluate(**frame)
        labels = {
            "energy": out.energy,
            "force": out.forces,
            "force_mag": strength * out.force_mag,
            "virial": out.virial,
        }
        frames.append(labels | {"coord": frame.pop("coords")} | frame)
    return write_tree(folder, tree_of(frames))


@schemes
def test_training_predicts_what_the_engine_does(here, scheme):
    model = spin_model(scheme)
    loss = LOSSES["ener_spin"](**LOSS)
    objective = Objective(model, loss, loss.terms(model.config.outputs))
    (system,) = open_systems([write_labelled("data", model)], Request.of(model.config, objective.labels))
    samples = [system.sample(k) for k in range(3)]
    graphs = graphs_for(model, GraphBuilder("vesin", model.cutoff, torch.device("cpu")))
    example = objective.example(samples, graphs(samples))
    assert example.counts.tolist() == [3, 72, 36, 27]  # e, fr, fm of the magnetic atoms, v
    assert float(objective(example.inputs, example.targets, for_training=False).max()) < 1e-20


@pytest.mark.slow
@schemes
def test_train_test_plot_and_label(here, capsys, scheme):
    data = write_labelled("data", spin_model("se_e2_a"), strength=100)
    changes = {"model": spin_section(scheme), "loss": LOSS, "training.numb_steps": 30, "training.disp_freq": 10}
    document = training_input(data, changes | {"training.training_data.batch_size": 4})
    assert train(document) == 0
    assert [name for name in curve() if name.endswith("trn")] == [
        f"rmse{x}_trn" for x in ("", "_e", "_fm", "_fr", "_v")
    ]
    assert curve()["rmse_fm_trn"][-1] < curve()["rmse_fm_trn"][0]
    for flag in ("--restart", "--finetune"):
        assert train(with_changes(document, {"training.numb_steps": 32}), flag, "model.ckpt.pt") == 0

    capsys.readouterr()
    assert command("dp", "test", "-m", "model.ckpt.pt", "-s", data, "-d", "d") == 0
    printed = capsys.readouterr().out
    details = np.loadtxt("d.fm.out")
    assert details.shape == (16, 6)
    assert np.loadtxt("d.fr.out").shape == (32, 6)
    error = float(re.findall(r"(?m)^Force spin RMSE     : (\S+) eV/uB$", printed)[-1])
    assert_close(error, np.sqrt(np.mean((details[:, :3] - details[:, 3:]) ** 2)), rtol=1e-6)
    assert "Force  RMSE" not in printed
    assert command("dp", "plot", "d") == 0

    assert command("dp", "label", "-m", "model.ckpt.pt", "-s", data, "-o", "own.xyz") == 0
    assert command("dp", "test", "-m", "model.ckpt.pt", "-s", "own.xyz") == 0
    assert float(re.findall(r"Force spin RMSE *: (\S+)", capsys.readouterr().out)[-1]) < 1e-12


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spin": {"use_spin": [True, False], "spin_norm": [1.2], "virtual_len": [0.4]}}, "TensorFlow's spin model"),
        ({"spin.scheme": "native"}, "set model.type to dpa4"),
        ({"spin.virtual_scale": 0}, "above 0"),
        ({"spin.virtual_scale": [1, 2, 3]}, "has 3 entries"),
        ({"spin.use_spin": ["Fe"]}, "names Fe"),
        ({"fitting_net.type": "dos"}, "a dos head with spin"),
        ({"descriptor": {"type": "dpa4c"}}, "with dpa4c"),
    ],
)
def test_what_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        parse_model(with_changes(spin_section("se_e2_a"), changes), "test")


def test_loss_must_suit_the_model(here, capsys):
    assert train(training_input("data", {"model.spin": VIRTUAL})) == 1
    assert "a spin model needs loss.type 'ener_spin'" in capsys.readouterr().err
    assert train(training_input("data", {"loss": LOSS})) == 1
    assert "needs loss.type 'ener'" in capsys.readouterr().err
