"""`dp train` from end to end, in this process."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from data_support import (
    curve,
    labelled,
    system_frames,
    train,
    training_input,
    tree_of,
    weights,
    with_changes,
    write_tree,
    write_xyz,
)
from support import FIXTURES, assert_close, command, example_input, model_file, quietly, shared
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dpaot.model import load
from dpaot.model.training import trainer
from dpaot.model.training.step import compiled, learner
from dpaot.runtime import Runtime

FRAMES = system_frames(7)


@pytest.fixture
def data(here):
    return write_tree(here / "data", tree_of(FRAMES))


def predictions(path, frames=FRAMES):
    runtime = Runtime(load(path))
    return [quietly(runtime.evaluate, f["coord"], np.array(["O", "H"])[f["types"]], f["box"]) for f in frames]


def test_training_learns_and_writes_its_files(data, here):
    changes = {"training.numb_steps": 600, "training.disp_freq": 200, "training.save_freq": 50}
    changes |= {"training.max_ckpt_keep": 2, "training.validation_data": {"systems": data, "numb_btch": 2}}
    assert train(training_input(data, changes | {"model.descriptor.sel": "auto:1.5"})) == 0
    files = [
        "checkpoint",
        "data",
        "input.json",
        "input_v2_compat.json",
        "lcurve.out",
        "model.ckpt-550.pt",
        "model.ckpt-600.pt",
        "model.ckpt.pt",
        "out.json",
    ]
    assert sorted(os.listdir()) == files
    assert os.readlink("model.ckpt.pt") == Path("checkpoint").read_text() == "model.ckpt-600.pt"
    names = [f"rmse{term}_{side}" for term in ("", "_e", "_f", "_v") for side in ("val", "trn")]
    assert list(curve()) == ["step", *names, "lr"]
    assert curve()["step"].tolist() == [1, 200, 400, 600]
    assert curve()["rmse_f_val"][-1] < 0.25 * curve()["rmse_f_val"][0]
    model = load("model.ckpt.pt")
    assert not model.capped
    assert model.config.descriptor.sel == [16, 12]
    assert model.min_distance == pytest.approx(1.2, abs=0.1)


def test_yaml_aliases_and_comments(data):
    document = training_input(data)
    assert train(document) == 0
    expected = weights()
    document["training"] |= {"stop_batch": "6e0", "opt_type": "Adam", "_comment": "hello", "stat_file": "unused"}
    del document["training"]["numb_steps"]
    document["model"]["fitting_net"]["n_neuron"] = document["model"]["fitting_net"].pop("neuron")
    Path("input.yaml").write_text(yaml.dump(document).replace("0.001", "1e-3").replace("'6e0'", "6e0"))
    assert command("dp", "train", "input.yaml") == 0
    assert np.array_equal(weights(), expected)


def test_epochs(data):
    assert train(training_input(data, {"training.numb_steps": None, "training.numb_epoch": 2.5})) == 0
    assert Path("checkpoint").read_text() == "model.ckpt-10.pt"  # 4 batches in each pass


@pytest.mark.parametrize("optimizer", ["Adam", "HybridMuon"])
def test_restart_gives_the_numbers_of_an_unbroken_run(data, optimizer):
    changes = {"training.numb_steps": 12, "training.save_freq": 5, "training.disp_freq": 3, "training.disp_avg": True}
    changes |= {"training.enable_ema": True, "training.seed": None, "optimizer.type": optimizer}
    document = training_input(data, changes | {"training.validation_data": {"systems": data, "batch_size": 1}})
    assert train(document) == 0
    unbroken = weights(), weights("model_ema.ckpt.pt"), Path("lcurve.out").read_text()
    assert not np.array_equal(*unbroken[:2])
    assert train(document, "--restart", "model.ckpt-5") == 0
    assert np.array_equal(weights(), unbroken[0])
    assert np.array_equal(weights("model_ema.ckpt.pt"), unbroken[1])
    assert Path("lcurve.out").read_text() == unbroken[2]


def test_moving_average_and_clipping(data):
    changes = {"training.numb_steps": 1, "training.enable_ema": True, "training.ema_decay": 0.75}
    assert train(training_input(data, changes)) == 0
    start = weights("model.ckpt-0.pt")
    assert_close(weights("model_ema.ckpt.pt"), 0.75 * start + 0.25 * weights(), atol=1e-14)

    assert train(training_input(data, {"training.numb_steps": 1, "training.gradient_max_norm": 0.01})) == 0
    (moments,) = torch.load("model.ckpt.pt", weights_only=True)["training"]["optimizer"]
    assert torch.cat([state["exp_avg"].flatten() for state in moments.values()]).norm() == pytest.approx(0.1 * 0.01)


def test_frozen_descriptor(data):
    assert train(training_input(data, {"model.descriptor.trainable": False})) == 0
    before, after = load("model.ckpt-0.pt").state_dict(), load("model.ckpt.pt").state_dict()
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == {"head"}


def test_parameters_are_normalised_by_their_statistics(here):
    frames = [frame | {"fparam": [k, 5.0], "aparam": np.arange(8.0)} for k, frame in enumerate(FRAMES)]
    changes = {"model.fitting_net.numb_fparam": 2, "model.fitting_net.numb_aparam": 1}
    assert train(training_input(write_tree("data", tree_of(frames)), changes)) == 0
    head = load("model.ckpt.pt").head
    assert_close(head.parameter_mean, [3, 5, 3.5], rtol=1e-7)
    assert_close(1 / head.parameter_inverse_std, [2, 0.01, np.std(range(8))], rtol=1e-7)


def test_tensorboard(data):
    assert train(training_input(data, {"training.tensorboard": True, "training.tensorboard_freq": 2})) == 0
    events = EventAccumulator("log").Reload().Scalars("train/rmse_f")
    assert [event.step for event in events] == [2, 4, 6]
    assert_close([event.value for event in events], curve()["rmse_f_trn"][1:], rtol=0.01)


def test_gpu_options_leave_a_cpu_run_and_the_process_alone(data):
    assert train(training_input(data)) == 0
    plain = weights()
    assert train(training_input(data, {"model.enable_tf32": True, "model.descriptor.use_amp": True})) == 0
    assert np.array_equal(weights(), plain)
    with trainer._tf32(True):
        assert torch.get_float32_matmul_precision() == "high"
    assert torch.get_float32_matmul_precision() == "highest"


def test_rare_label_is_in_every_row_and_an_absent_one_in_none(here, capsys):
    frames = [
        {name: value for name, value in frame.items() if name not in ("energy", "virial")} for frame in FRAMES * 5
    ]
    frames[9]["energy"] = FRAMES[2]["energy"]
    path = write_xyz("data.xyz", frames)
    assert train(training_input(path, {"training.validation_data": {"systems": path, "batch_size": 1}})) == 0
    assert "the loss uses virial, which no training frame has" in capsys.readouterr().err
    assert all(np.isnan(column).all() == ("_v_" in name) == np.isnan(column).any() for name, column in curve().items())


def test_init_model_keeps_weights_and_statistics(data):
    assert train(training_input(data)) == 0
    os.replace("model.ckpt-6.pt", "old.pt")
    other = write_tree("other", tree_of(system_frames(3, n=12, seed=50)))
    assert train(training_input(other, {"model.descriptor.sel": "auto"}), "--init-model", "old") == 0
    assert np.array_equal(weights("model.ckpt-0.pt"), weights("old.pt"))


def test_start_from_deepmd_files(data, capsys):
    document = training_input(data)
    assert train(document, "--init-frz-model", model_file("se_e2_a.pth")) == 1
    assert "model.descriptor.rcut is 3.5, not 5.0" in capsys.readouterr().err
    document["model"] |= {"descriptor": {}, "fitting_net": {}}
    assert train(document, "--init-frz-model", model_file("se_e2_a.pth"), "--use-pretrain-script") == 0
    assert np.array_equal(weights("model.ckpt-0.pt"), weights(model_file("se_e2_a")))
    assert train(document, "--restart", model_file("se_e2_a"), "--use-pretrain-script") == 0
    assert "its moments start anew" in capsys.readouterr().err
    assert train(document, "--restart", model_file("se_e2_a.pth"), "--use-pretrain-script") == 1
    assert "--init-model" in capsys.readouterr().err


def test_finetune_on_a_subset_of_elements_refits_only_the_offset(data):
    source = model_file("se_e2_a_one_side_excluded")
    document = with_changes(training_input(data), {"model": {"type_map": ["H", "O"]}})
    assert train(document, "--finetune", source, "--use-pretrain-script") == 0
    start = load("model.ckpt-0.pt")
    assert (start.type_map, start.capped) == (["H", "O"], True)
    before, after = predictions(source), predictions("model.ckpt-0.pt")
    assert_close([out.forces for out in after], [out.forces for out in before], atol=1e-12)
    labels = np.mean([frame["energy"] for frame in FRAMES])
    assert abs(np.mean([out.energy for out in before]) - labels) > 1
    assert np.mean([out.energy for out in after]) == pytest.approx(labels, abs=1e-9)


def test_finetune_a_head_of_a_multitask_file(data, capsys):
    source = FIXTURES / "containers" / "multitask.pt"
    document = with_changes(training_input(data), {"model": {"type_map": ["O", "H"]}})
    assert train(document, "--init-model", source, "--use-pretrain-script") == 1
    assert "--model-branch: aa, zz" in capsys.readouterr().err
    for branch in ("zz", "RANDOM", ""):
        assert train(document, "--finetune", source, "--use-pretrain-script", "--model-branch", branch) == 0
        start, head = load("model.ckpt-0.pt").state_dict(), load(source, "zz").with_elements(["O", "H"]).state_dict()
        changed = {name for name in start if not torch.equal(start[name], head[name])}
        assert all(name.startswith("head.") for name in changed)
        assert (changed == {"head.out_bias"}) == (branch == "zz")
        assert ("only its descriptor is used" in capsys.readouterr().err) == (branch == "")


def test_finetune_to_another_kind_of_head(here):
    data = write_tree("data", tree_of([frame | {"atomic_dipole": frame["force"]} for frame in FRAMES]))
    changes = {"model.fitting_net.type": "dipole", "loss": {"type": "tensor", "pref": 0, "pref_atomic": 1}}
    assert train(training_input(data, changes), "--finetune", model_file("se_e2_a"), "--use-pretrain-script") == 0
    assert predictions("model.ckpt.pt")[0].tensor.shape == (3,)


def test_doubtful_inputs_are_pointed_out(here, capsys):
    write_tree("data/whole", tree_of(FRAMES))
    write_tree("data/untyped", {name: value for name, value in tree_of(FRAMES).items() if name != "type.raw"})
    changes = {"model.type_map": ["O", "H", "C"], "model.descriptor.sel": [9, 9, 9], "learning_rate.warmup_steps": 999}
    assert train(training_input("data", changes)) == 0
    warned = capsys.readouterr().err
    for text in ("no training frame has C", "data/untyped has set.* folders but no type.raw", "covers the whole run"):
        assert text in warned


def test_change_bias_after_training(data):
    assert train(training_input(data, {"training.change_bias_after_training": True})) == 0
    errors = [out.energy - frame["energy"] for out, frame in zip(predictions("model.ckpt.pt"), FRAMES, strict=True)]
    assert np.mean(errors) == pytest.approx(0, abs=1e-9)


def spoiled(name, index, value):
    def change(tree):
        tree[name] = np.array(tree[name])
        tree[name][index] = value

    return change


@pytest.mark.parametrize("where", ["training_data", "validation_data"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoiled("set.001/force.npy", (2, 5), np.nan), "bad/set.001, frame 2: force is not finite"),
        (spoiled("set.000/energy.npy", 1, np.inf), "bad/set.000, frame 1: energy is not finite"),
        (spoiled("set.001/coord.npy", (1, 0), np.nan), "bad/set.001, frame 1: the coordinates of atom 0"),
        (spoiled("set.001/coord.npy", (2, slice(3, 9)), 1.0), "bad/set.001, frame 2: atoms 1 and 2 are coincident"),
        (spoiled("set.000/box.npy", 3, 0), "bad/set.000, frame 3: the cell is flat"),
        (spoiled("type_map.raw", 1, "C"), "bad/type_map.raw: the element C is not in"),
        (spoiled("type.raw", 0, 2), "bad/type.raw: type 2 is outside"),
        (lambda tree: tree.update({"set.000/force.npy": np.ones((24, 4))}), "force.npy has shape [24, 4], not [4, 24]"),
        (lambda tree: tree.update({"type.raw": [0] * 9}), "coord.npy has shape [4, 24], not [4, 27]"),
        (lambda tree: tree.pop("set.001/box.npy"), "bad/set.001 has no box file"),
        (lambda tree: tree.pop("type.raw"), "bad holds no data"),
        (
            lambda tree: [tree.pop(f"set.00{k}/{name}.npy") for k in (0, 1) for name in ("energy", "force", "virial")],
            "none of the labels that the loss uses (energy, force, virial): looked in bad",
        ),
    ],
)
def test_bad_data_stops_before_anything_is_written(data, capsys, where, change, message):
    tree = tree_of(FRAMES, sets=2)
    change(tree)
    write_tree("bad", tree)
    assert train(training_input(data, {f"training.{where}": {"systems": "bad"}}), "--skip-neighbor-stat") == 1
    assert message in capsys.readouterr().err
    assert sorted(os.listdir()) == ["bad", "data", "input.json"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"training.numb_stpes": 3}, "training: unknown key 'numb_stpes'; the nearest valid one is 'numb_steps'"),
        (
            {"model.descriptor.rcut_smooth": 1},
            "model.descriptor: unknown key 'rcut_smooth'; the nearest valid one is 'rcut_smth'",
        ),
        ({"optimizer.type": "LKF"}, "'LKF' is not implemented in dpaot; choose from Adam, AdamW, HybridMuon"),
        ({"model.use_srtab": "zbl"}, "use_srtab needs sw_rmin and sw_rmax"),
        ({"model.model_dict": {"a": {}}}, "'loss' is for single-task inputs"),
        ({"loss.start_pref_gf": 1}, "'start_pref_gf' changes the result"),
        ({"model.descriptor.rcut": "far"}, "model.descriptor.rcut: input should be a valid number"),
        ({"model.descriptor.rcut_smth": 9}, "must be less than rcut"),
        ({"model.descriptor.sel": [4]}, "needs 2 numbers"),
        ({"model.descriptor.sel": "automatic"}, "'automatic' is not a sel"),
        ({"model.fitting_net.activation_function": "swish"}, "unknown activation 'swish'"),
        ({"model.pair_exclude_types": [[0, 2]]}, "names type 2"),
        ({"model.fitting_net.type": "dipole"}, "needs loss.type 'tensor'"),
        ({"model.fitting_net.numb_fparam": 1}, "frame 0: fparam is missing"),
        ({"learning_rate.stop_lr": 0.5}, "stop_lr (0.5) must not exceed start_lr"),
        ({"training.stop_batch": 3}, "another name for 'numb_steps'"),
        ({"training.numb_steps": None}, "numb_steps or numb_epoch"),
        ({"training.training_data.systems": "absent"}, "absent does not exist"),
        ({"training.training_data.batch_size": "auto:0"}, "'auto:0' is not a rule"),
        ({"training.disp_file": "absent/lcurve.out"}, "does not exist"),
    ],
)
def test_bad_input(data, capsys, changes, message):
    assert train(training_input(data, changes)) == 1
    assert message in capsys.readouterr().err
    assert sorted(os.listdir()) == ["data", "input.json"]


@pytest.mark.parametrize("text", ['{"model": ', "[1]", '{"training": {"seed": 1, "seed": 2}}'])
def test_unreadable_input(here, capsys, text):
    Path("input.json").write_text(text)
    assert command("dp", "train", "input.json") == 1
    assert capsys.readouterr().err.startswith("dp train: error: input.json ")


@pytest.mark.parametrize("save_freq", [1, 100])
def test_divergence_stops_the_run_and_keeps_a_good_checkpoint(data, capsys, save_freq):
    changes = {"learning_rate.start_lr": 1e200, "learning_rate.stop_lr": 1e200, "learning_rate.warmup_steps": 2}
    assert train(training_input(data, changes | {"training.save_freq": save_freq, "training.max_ckpt_keep": 1})) == 1
    error = capsys.readouterr().err
    assert "not finite" in error
    assert "The last good checkpoint is model.ckpt.pt" in error
    assert abs(predictions("model.ckpt.pt")[0].energy) < 1e3


def test_failed_compilation_warns_once_and_goes_on(data, capsys, monkeypatch):
    assert train(training_input(data)) == 0
    eager = weights()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert train(training_input(data, {"training.enable_compile": True})) == 0
    assert capsys.readouterr().err.count("going on eagerly") == 1
    assert np.array_equal(weights(), eager)


@pytest.mark.compiles
def test_one_compilation_serves_1_to_100_atoms(here, monkeypatch, capsys):
    sizes = [1, 1, 2, 3, 100, *np.random.default_rng(0).integers(1, 100, 15)]
    path = write_xyz("data.xyz", [labelled(k, int(n), periodic=k % 3 > 0) for k, n in enumerate(sizes)])
    document = training_input(path, {"training.numb_steps": 40, "training.training_data.batch_size": 1})
    losses, compilations, calls = [], [], []
    figures_of, compile_package, gradients = (
        learner.figures_of,
        compiled.compile_package,
        compiled.CompiledStep.gradients,
    )
    monkeypatch.setattr(learner, "figures_of", lambda *a: losses.append(figures_of(*a)["rmse"]) or figures_of(*a))
    monkeypatch.setattr(compiled, "compile_package", lambda graph: compilations.append(1) or compile_package(graph))
    monkeypatch.setattr(compiled.CompiledStep, "gradients", lambda *a: calls.append(1) or gradients(*a))
    assert train(document) == 0
    eager = weights()
    settings = torch._inductor.config.get_config_copy()
    assert train(with_changes(document, {"model.use_compile": True})) == 0
    assert "eagerly" not in capsys.readouterr().err
    assert len(compilations) == 1
    assert len(calls) >= 40
    assert_close(losses[40:], losses[:40], rtol=1e-9)
    assert_close(weights(), eager, atol=1e-9)
    assert torch._inductor.config.get_config_copy() == settings


def train_example(name, steps):
    return train(with_changes(example_input(name), {"training.numb_steps": steps}))


@pytest.mark.parametrize(
    "name",
    [
        "se_e2_a",
        "molecules",
        "dpa1",
        "dpa2",
        "dpa4c",
        *(pytest.param(n, marks=pytest.mark.full) for n in ("dpa1_attention", "dpa3")),
    ],
)
@pytest.mark.slow
def test_energy_examples(here, name):
    assert train_example(name, 100 if name == "molecules" else 3) == 0
    assert all(np.isfinite(column).all() for key, column in curve().items() if "_v_" not in key)  # water has no virial


@pytest.mark.parametrize("name", ["dipole", pytest.param("polar", marks=pytest.mark.full)])
@pytest.mark.slow
def test_tensor_examples_have_finite_falling_errors(here, name):
    assert train_example(name, 200) == 0
    assert all(np.isfinite(column).all() for column in curve().values())
    for kind in ("local", "global"):
        errors = curve()[f"rmse_{kind}_{name}_val"]
        assert errors[-1] < errors[0]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "type_map"), [("PbTe", ["Pb", "Te"]), ("Cu2AgO4", ["O", "Cu", "Ag"])])
def test_extxyz_examples(here, name, type_map):
    changes = {"model.type_map": type_map, "model.descriptor.sel": "auto", "model.descriptor.rcut": 5.0}
    changes |= {"training.numb_steps": 60, "training.disp_freq": 30, "training.disp_avg": True}
    assert train(training_input(str(shared(f"data/extxyz/{name}.xyz")), changes)) == 0
    assert np.isfinite(curve()["rmse_e_trn"]).all()
    assert curve()["rmse_f_trn"][2] < curve()["rmse_f_trn"][1]
