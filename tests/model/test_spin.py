"""Spin models: their physics, their training, and their commands."""

import json
import re

import ase.io
import dpdata
import numpy as np
import pytest
import torch
from ase import Atoms
from data_support import curve, train, training_input, tree_of, weights, with_changes, write_tree
from spin_support import VIRTUAL, spin_frame, spin_model, spin_section
from support import assert_close, command, model_file, reference_frame

from dpaot.export import export
from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.data.as_atoms import _as_atoms
from dpaot.model.data.graphs import GraphBuilder
from dpaot.model.data.partners import graphs_for
from dpaot.model.data.structures.structure_files import read_structures
from dpaot.model.formats import save
from dpaot.model.formats.pytorch import from_frozen
from dpaot.model.potentials import build, parse_model
from dpaot.model.training.step.loss import LOSSES
from dpaot.model.training.step.objective import Objective
from dpaot.runtime import Committee, Runtime
from dpaot.runtime.artefact import Artefact
from dpaot.runtime.ase import Calculator
from dpaot.runtime.compat import DeepPot, calc_model_devi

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


@pytest.mark.parametrize("scheme", ["se_e2_a", "dpa1", "dpa3"])
def test_forces_with_moments_of_zero_are_derivatives(scheme):
    runtime, frame = Runtime(spin_model(scheme)), spin_frame(0)
    frame["spin"][:] = 0
    step = np.random.default_rng(1).normal(0, 1e-5, (8, 3))
    down, up = (runtime.evaluate(**frame | {"coords": frame["coords"] + sign * step}).energy for sign in (-1, 1))
    out = runtime.evaluate(**frame)
    assert_close(np.vdot(out.forces, step), (down - up) / 2, rtol=1e-5)
    assert abs(out.force_mag).max() < 1e6


def test_coincident_atoms_and_bad_spins_are_refused():
    runtime, frame = Runtime(spin_model("se_e2_a")), spin_frame(0)
    with pytest.raises(ValueError, match="atoms 0 and 7 are coincident"):
        runtime.evaluate(**frame | {"coords": frame["coords"][[*range(7), 0]]})
    with pytest.raises(ValueError, match="needs spin"):
        runtime.evaluate(**frame | {"spin": None})
    with pytest.raises(ValueError, match=r"spin must be \[N, 3\]"):
        runtime.evaluate(**frame | {"spin": [2, 0, -2]})
    with pytest.raises(ValueError, match="use a committee"):
        runtime.evaluate(**frame, extrapolation=True)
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
    atoms.arrays["spin"] = 2 * frame["spin"]
    with pytest.raises(ValueError, match="spin and initial_magmoms disagree"):
        atoms.get_forces()

    table = calc_model_devi(frame["coords"], frame["box"], frame["types"], [model, model], spin=frame["spin"])
    assert table.tolist() == [[0] * 8]
    assert Artefact(path).manifest["version"] == 2
    assert Artefact(artefact("se_e2_a", "fused")).manifest["version"] == 1


def test_a_committee_shares_its_virtual_atoms():
    other = build(parse_model(with_changes(spin_section("dpa3"), {"spin.virtual_scale": 0.2}), "test"))
    with pytest.raises(ValueError, match="must share their virtual_scale"):
        Committee([spin_model("se_e2_a"), other])


def test_elements_can_be_cut():
    frame, _ = reference_frame("spin_dpa3", "cubic")
    whole = load(model_file("spin_dpa3"))
    names = np.array(["Ni", "O", "Ni"])[frame["types"]]
    found, expected = (
        Runtime(model).evaluate(**frame | {"types": names}) for model in (whole.with_elements(["O", "Ni"]), whole)
    )
    assert_close(found.force_mag, expected.force_mag, atol=1e-12)


def test_a_frozen_file_has_the_config_of_its_inner_model():
    model = load(model_file("spin_se_e2_a"))
    state = torch.load(model_file("spin_se_e2_a"), weights_only=True)["model"]
    outer = state.pop("_extra_state")["model_params"]
    placeholders = [[3, t] for t in range(4)]
    inner = {
        "type_map": ["Ni", "O", "Ni_spin", "O_spin"],
        "pair_exclude_types": placeholders,
        "atom_exclude_types": [2, 3],
        "descriptor.sel": 2 * outer["descriptor"]["sel"],
        "descriptor.exclude_types": placeholders,
    }
    entries = {key.removeprefix("model.Default."): value for key, value in state.items()}
    found = from_frozen(entries | {"backbone_model.model_def_script": json.dumps(with_changes(outer, inner))})
    assert parse_model(found.section, "test").on_points() == model.config.on_points()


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


def spin_input(scheme, changes):
    data = write_labelled("data", spin_model("se_e2_a"), strength=100)
    return with_changes(training_input(data, {"model": spin_section(scheme), "loss": LOSS}), changes)


@pytest.mark.slow
def test_dpdata_labels_magnetic_forces(here):
    model = spin_model("se_e2_a")
    export(model, "model.dpaot", programs=["native"])
    system = dpdata.LabeledSystem(write_labelled("data", model), fmt="deepmd/npy")
    found = dpdata.System("data", fmt="deepmd/npy").predict("model.dpaot", driver="dpaot")
    assert_close(found["force_mags"], system["force_mags"], atol=1e-10)


def test_a_model_without_spins_says_that_it_leaves_them_out(here, capsys):
    data = write_labelled("data", spin_model("se_e2_a"))
    save("plain.pt", build(parse_model(spin_section("se_e2_a") | {"spin": None}, "test")))
    assert command("dp", "label", "-m", "plain.pt", "-s", data, "-o", "own.xyz") == 0
    assert "holds spin, which the model does not take" in capsys.readouterr().err
    assert train(spin_input("se_e2_a", {}), "--finetune", "plain.pt") == 1
    assert "in the input, model.spin is given" in capsys.readouterr().err


@pytest.mark.full
@pytest.mark.compiles
@pytest.mark.parametrize("scheme", ["se_e2_a", "native"])
def test_compiled_training_gives_the_same_weights(here, capsys, scheme):
    document = spin_input(scheme, {})
    assert train(document) == 0
    eager = weights()
    assert train(with_changes(document, {"training.enable_compile": True})) == 0
    assert "eagerly" not in capsys.readouterr().err
    assert_close(weights(), eager, atol=1e-8)


@pytest.mark.slow
def test_low_rank_fine_tuning_learns_new_spins(here):
    save("plain.pt", build(parse_model(spin_section("native") | {"spin": None}, "test")))
    assert train(spin_input("native", {"model.lora": {"rank": 2}}), "--finetune", "plain.pt") == 0
    assert Runtime(load("model.ckpt.pt")).evaluate(**spin_frame(0)).force_mag.any()


@pytest.mark.slow
def test_the_input_says_whether_an_added_element_is_magnetic(here):
    save("oxygen.pt", spin_model("native").with_elements(["O"]))
    assert train(spin_input("native", {}), "--finetune", "oxygen.pt") == 0
    assert load("model.ckpt.pt").info.magnetic_types == (0,)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["se_e2_a", "dpa3"])
def test_fine_tuning_with_the_types_in_another_order(here, scheme):
    save("old.pt", spin_model(scheme))
    changes = {"model.type_map": ["H", "O"], "model.spin.use_spin": ["O"]}
    assert train(spin_input(scheme, changes), "--finetune", "old.pt") == 0
    assert load("model.ckpt.pt").info.magnetic_types == (1,)


@pytest.mark.slow
def test_relax_and_show(here, capsys):
    save("model.pt", spin_model("se_e2_a"))
    frame = spin_frame(0)
    atoms = Atoms(np.array(["O", "H"])[frame["types"]], frame["coords"], cell=frame["box"], pbc=True)
    atoms.arrays |= {"spins": frame["spin"], "force_mag": np.full((8, 3), 7.0)}
    atoms.write("in.xyz")
    assert command("dp", "relax", "-m", "model.pt", "-s", "in.xyz", "-o", "out.xyz", "--steps", "2") == 0
    relaxed = ase.io.read("out.xyz")
    expected = Runtime(load("model.pt")).evaluate(**frame | {"coords": relaxed.positions})
    assert_close(relaxed.arrays["force_mag"], expected.force_mag, atol=1e-5)

    assert command("dp", "show", "model.pt", "output") == 0
    assert "energy, from the spins of O too, by virtual atoms" in capsys.readouterr().out
    assert command("dp", "eval-desc", "-m", "model.pt", "-s", "in.xyz") == 1
    assert not (here / "desc").exists()


@pytest.mark.parametrize("scheme", ["se_e2_a", "native"])
def test_moments_on_the_wrong_element_are_warned_of(here, capsys, scheme):
    frame = spin_frame(0) | {"types": np.arange(8) % 2}
    frame["spin"][::2] = 0
    with pytest.warns(RuntimeWarning, match="check the elements' names"):
        Runtime(spin_model(scheme)).evaluate(**frame)

    data = write_tree("data", tree_of([frame | {"coord": frame.pop("coords"), "energy": 1.0}]))
    assert train(training_input(data, {"model": spin_section(scheme), "loss": LOSS, "training.numb_steps": 1})) == 0
    assert "no atom of O has a moment" in capsys.readouterr().err


@pytest.mark.parametrize(("used", "other"), [("spin", "initial_magmoms"), ("initial_magmoms", "magmoms")])
def test_columns_of_moments_that_differ_are_warned_of(here, used, other):
    (here / "a.xyz").write_text(f"1\nProperties=species:S:1:pos:R:3:{used}:R:3:{other}:R:3\nO 0 0 0 0 0 1 0 0 2\n")
    message = f"read from '{used}', and '{other}' differs"
    with pytest.warns(RuntimeWarning, match=message):
        open_systems(["a.xyz"], Request.of(spin_model("se_e2_a").config))
    with pytest.warns(RuntimeWarning, match=message):
        _as_atoms(next(iter(read_structures(here / "a.xyz")))[1], {}, ["spin"])


def test_magnetic_forces_need_their_unit_beside_an_energy_in_hartree(here):
    def read(units):
        columns = "Properties=species:S:1:pos:R:3:spin:R:3:force_mag:R:3"
        (here / "a.xyz").write_text(f"1\n{columns} energy=1 energy_unit=Ha {units}\nO 0 0 0 0 0 1 0 0 2\n")
        (system,) = open_systems(["a.xyz"], Request.of(spin_model("se_e2_a").config, ["energy", "force_mag"]))
        return system.sample(0).labels["force_mag"]

    assert_close(read("force_mag_unit=Ha/uB"), [[0, 0, 2 * ase.units.Hartree]], rtol=1e-12)
    with pytest.raises(ValueError, match="state it under force_mag_unit"):
        read("")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spin": {"use_spin": [True, False], "spin_norm": [1.2], "virtual_len": [0.4]}}, "TensorFlow's spin model"),
        ({"spin.scheme": "native"}, "has no native scheme"),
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
