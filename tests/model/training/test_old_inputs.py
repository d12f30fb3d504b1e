"""Inputs of DeePMD-kit 0.x to 3.1, TensorFlow's keys, and inputs without type_map."""

import json
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from data_support import (
    NAMES,
    system_frames,
    train,
    training_input,
    tree_of,
    weights,
    with_changes,
    write_tree,
    write_xyz,
)
from support import ROOT, command

from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.schema import parse
from dpaot.model.training import trainer
from dpaot.model.training.distributed import World
from dpaot.model.training.inputs.config import Input
from dpaot.model.training.inputs.reading import read_input
from dpaot.model.training.setup import set_up
from dpaot.model.training.start import Start

pytestmark = pytest.mark.usefixtures("here")

FIXTURES = ROOT / "tests" / "fixtures" / "old_inputs"
FRAMES = system_frames(count=2)
UNNAMED = ["Type_0", "Type_1"]
TODAY = training_input("data")
V1 = json.loads((FIXTURES / "v1_input.json").read_text())
V0 = {
    "_comment": "as DP-GEN wrote it",
    "use_smooth": True,
    "sel_a": [16, 12],
    "rcut_smth": 3.0,
    "rcut": 3.5,
    "filter_neuron": [4, 8],
    "filter_resnet_dt": True,
    "n_axis_neuron": 3,
    "n_neuron": [6, 6],
    "resnet_dt": False,
    "coord_norm": True,
    "type_fitting_net": False,
    "systems": ["data"],
    "set_prefix": "set",
    "stop_batch": 4,
    "batch_size": [2],
    "start_lr": 0.004,
    "decay_steps": 2,
    "decay_rate": 0.5,
    "start_pref_e": 0.5,
    "limit_pref_e": 2,
    "seed": 7,
    "disp_freq": 2,
    "numb_test": 4,
    "save_freq": 3,
    "load_ckpt": "model.ckpt",
    "time_training": True,
    "profiling": False,
}


def saved(document):
    Path("input.json").write_text(json.dumps(document))
    return "input.json"


def read(document):
    """The settings, and the warnings that reading gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        settings = parse(Input, read_input(saved(document)), "input.json")
    return settings, [str(warning.message) for warning in caught]


def prepared(document):
    """The model before step 1, and the notes."""
    notes = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        setup = set_up(saved(document), Start(), World(), False, notes.append)
    return setup.tasks[0].model, "\n".join(notes)


def system(folder, names=NAMES, frames=FRAMES):
    tree = tree_of(frames)
    del tree["type_map.raw"]
    if names:
        tree["type_map.raw"] = names
    return write_tree(folder, tree)


def without_type_map(systems, changes=()):
    document = training_input(systems, changes)
    del document["model"]["type_map"]
    return document


def test_v0_is_sorted_into_sections():
    expected = {
        "model": {
            "type_map": NAMES,
            "descriptor": {
                "type": "se_e2_a",
                "sel": [16, 12],
                "rcut": 3.5,
                "rcut_smth": 3.0,
                "neuron": [4, 8],
                "axis_neuron": 3,
                "resnet_dt": True,
                "seed": 7,
            },
            "fitting_net": {"neuron": [6, 6], "resnet_dt": False, "seed": 7},
        },
        "learning_rate": {"start_lr": 0.004, "stop_lr": 0.001, "decay_steps": 2},
        "loss": {"start_pref_e": 0.5, "limit_pref_e": 2},
        "training": {
            "training_data": {"systems": ["data"], "batch_size": [2]},
            "numb_steps": 4,
            "seed": 7,
            "disp_freq": 2,
            "save_freq": 3,
        },
    }
    settings, said = read(V0 | {"type_map": NAMES})
    assert settings.model_dump() == parse(Input, expected, "").model_dump()
    assert said == ["input.json: the layout is that of DeePMD-kit 0.x, and was translated"]


def test_v0_with_a_hard_cutoff_and_stray_keys():
    document = V0 | {"type_map": NAMES, "fitting_resnet_dt": True, "num_threads": 4}
    del document["rcut_smth"]
    settings, said = read(document)
    assert settings.model.descriptor.rcut_smth == pytest.approx(3.3)
    assert settings.model.fitting_net.resnet_dt
    assert said[1].endswith("3.3 instead")
    assert said[2].endswith(": num_threads")


def test_v1_moves_the_data_keys_and_replaces_decay_rate():
    changes = {
        "with_distrib": False,
        "model.seed": 1,
        "model.descriptor.type": "se_a",
        "model.fitting_net.coord_norm": True,
        "learning_rate.decay_rate": 0.95,
        "learning_rate.decay_steps": 5000,
        "loss.type": "std",
        "training.stop_batch": 1_000_000,
        "training.systems": "data",
        "training.sys_weights": [1.0],
        "training.auto_prob_style": "prob_uniform",
        "training.numb_test": "10%",
        "training.load_ckpt": "model.ckpt",
    }
    settings, said = read(with_changes(V1, changes))
    data, schedule = settings.training.training_data, settings.learning_rate
    assert (data.systems, data.batch_size, data.sys_probs, data.auto_prob) == (["data"], 1, [1.0], "prob_uniform")
    assert settings.model.descriptor.type == "se_e2_a"
    assert schedule.decay_rate is None
    assert schedule.stop_lr == pytest.approx(3.505e-8, rel=1e-3)
    assert schedule.rate(10_000, settings.training.numb_steps) == pytest.approx(1e-3 * 0.95**2)
    assert said == ["input.json: the layout is that of DeePMD-kit 1.x, and was translated"]


def test_v1_names_the_defaults_that_changed():
    document = with_changes(V1, {})
    del document["model"]["descriptor"]["rcut_smth"], document["learning_rate"]["stop_lr"]
    (said,) = read(document)[1]
    assert said.endswith("rcut_smth is 0.5, where 1.2 took 5.5; stop_lr is 1e-8, where 1.2 took 5e-8")


@pytest.mark.parametrize(
    ("head", "loss", "expected"),
    [
        ("dipole", None, ("dipole", 0, 1)),
        ("polar", {"start_pref_e": 1}, ("polar", 0, 1)),
        ("global_polar", None, ("polar", 1, 0)),
        ("polar", {"pref_weight": 2, "pref_atomic_weight": 3}, ("polar", 2, 3)),
    ],
)
def test_loss_of_a_v1_tensor(head, loss, expected):
    settings, _ = read(with_changes(V1, {"model.fitting_net.type": head, "loss": loss}))
    assert (settings.model.fitting_net.type, settings.loss.pref, settings.loss.pref_atomic) == expected


@pytest.mark.parametrize(
    ("selected", "scale", "expected"),
    [([1], [5], [1, 5]), ([1], [5, 7], [1, 5]), ([1, 0], [5, 7], [7, 5])],
)
def test_v1_scale_goes_by_position_in_sel_type(selected, scale, expected):
    rows = sum(t in selected for t in FRAMES[0]["types"])
    frames = [frame | {"polarizability": np.tile(np.eye(3).ravel(), rows)} for frame in FRAMES]
    fitting = {"type": "polar", "neuron": [4], "pol_type": selected, "scale": scale, "diag_shift": [0.5]}
    changes = {"model.fitting_net": fitting, "training.systems": system("data", frames=frames)}
    model, notes = prepared(with_changes(V1, changes))
    assert model.config.fitting_net.scale == expected
    assert "atomic_polarizability in 2" in notes


def test_keys_of_tensorflow_change_nothing():
    changes = {
        "nvnmd": {"enable": False, "net_size": 128},
        "model.compress": {"type": "se_e2_a", "model_file": "graph.pb"},
        "model.data_bias_nsample": 10,
        "model.fitting_net.rcond": 0.001,
        "model.fitting_net.layer_name": ["a", None, None],
        "model.fitting_net.tot_ener_zero": False,
        "learning_rate.scale_by_worker": "linear",
        "training.mixed_precision": {"output_prec": "float32", "compute_prec": "float16"},
        "training.training_data.set_prefix": "part",
        "training.acc_freq": 1,
        "training.ckpt_keep_ratio": None,
    }
    settings, said = read(with_changes(TODAY, changes))
    assert read(TODAY) == (settings, [])
    assert len(said) == 2
    assert "mixed_precision has no effect" in said[0]
    assert "set_prefix 'part' has no effect" in said[1]


def test_share_of_checkpoints_to_keep():
    settings, _ = read(with_changes(TODAY, {"training.ckpt_keep_ratio": 0.25, "training.ema_ckpt_keep": 1}))
    assert settings.training.checkpoints_kept(9500) == (3, 3)


def test_keys_that_left_training():
    changes = {
        "training.opt_type": "AdamW",
        "training.weight_decay": 0.25,
        "training.warmup_steps": 2,
        "optimizer": {"type": "Adam", "weight_decay": 0.5, "adam_beta1": 0.75},
    }
    settings, _ = read(with_changes(TODAY, changes))
    optimizer = settings.optimizer
    assert (optimizer.type, optimizer.weight_decay, optimizer.adam_beta1) == ("AdamW", 0.25, 0.75)
    assert settings.learning_rate.warmup_steps == 2


ATTENTION = with_changes(TODAY, {"model.descriptor.type": "se_atten", "model.descriptor.attn_layer": 0})


@pytest.mark.parametrize(
    ("document", "changes", "message"),
    [
        (V0, {"use_smooth": False}, "loc_frame, which is not implemented"),
        (V0, {"type_fitting_net": True}, "'type_fitting_net' changes the result"),
        ({"use_smooth": True}, {}, "'sel_a' is required"),
        (V1, {"training.training_data": {"systems": "a"}}, "both systems .* and training_data"),
        (V1, {"model.descriptor.type": "se_ar"}, "'se_ar' is not implemented"),
        (V1, {"learning_rate.decay_rate": 1.5}, "decay_rate: input should be less than or equal to 1"),
        (V1, {"training.stop_bach": 1}, "nearest valid one is 'stop_batch'"),
        (TODAY, {"nvnmd.enable": True}, "quantised training"),
        (TODAY, {"model.fitting_net_dict.water": {}}, "multi-task form of DeePMD-kit 2.2"),
        (TODAY, {"model.fitting_net.tot_ener_zero": True}, "'tot_ener_zero' changes the result"),
        (TODAY, {"model.modifier.type": "dipole_charge"}, "'modifier' changes the result"),
        (TODAY, {"training.warmup_steps": 1, "learning_rate.warmup_steps": 2}, "contradicts"),
        (TODAY, {"model.descriptor.tensorflow": {}}, "model.descriptor.tensorflow .* --finetune"),
        (TODAY, {"model.fitting_net.tensorflow": True}, "model.fitting_net.tensorflow .* --finetune"),
        (ATTENTION, {"model.type_embedding.neuron": [8]}, "activation tanh.* set descriptor.tebd_dim"),
        (ATTENTION, {"model.type_embedding": {"neuron": [2, 4], "activation_function": None}}, "one linear layer"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_input_that_is_refused(document, changes, message):
    with pytest.raises(ValueError, match=f"^input.json: .*{message}"):
        prepared(with_changes(document, changes))


def dotted_keys(section, prefix=""):
    for key, value in section.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from dotted_keys(value, f"{prefix}{key}.")


@pytest.mark.parametrize("wrong", [None, -1, "text", [[]], {"a": []}], ids=repr)
def test_values_of_the_wrong_kind_reach_the_parser(wrong):
    """The data do not exist, so an input that passes fails there."""
    rich = {
        "model.fitting_net": {"type": "polar", "sel_type": [0], "scale": [2], "atom_ener": [1]},
        "model.descriptor.type": "se_atten",
        "model.type_embedding": {"neuron": [4], "activation_function": "none"},
        "learning_rate.decay_rate": 0.9,
        "nvnmd.enable": False,
        "training.opt_type": "Adam",
        "training.warmup_steps": 1,
        "optimizer": {},
    }
    for document in (V0, with_changes(V1, rich), without_type_map("absent")):
        for key in dotted_keys(document):
            with pytest.raises((ValueError, FileNotFoundError), match=r"input\.json: |data path"):
                prepared(with_changes(document, {key: wrong}))


def test_linear_type_embedding_is_tebd_dim():
    system("data")
    embedding = {"neuron": [3], "activation_function": "none", "resnet_dt": False, "seed": 1}
    model, _ = prepared(with_changes(ATTENTION, {"model.type_embedding": embedding}))
    assert model.config.descriptor.tebd_dim == 3


@pytest.mark.parametrize(("preset", "expected"), [(None, -2.5), ({"energy": [-4.0, None]}, -4.0)])
def test_atom_ener_sets_the_offset(preset, expected):
    changes = {"model.fitting_net.atom_ener": [-2.5], "model.preset_out_bias": preset}
    model, _ = prepared(training_input(system("data"), changes))
    assert model.head.out_bias[0, 0] == expected


@pytest.mark.parametrize(
    ("names", "sel", "expected"),
    [
        ([["H", "O"]], [8, 8], ["H", "O"]),
        ([["O", "H"], None, ["O", "H", "C"]], "auto", ["O", "H", "C"]),
        ([["O", "H"]], [8, 8, 8], ["O", "H", "Type_2"]),
        ([None], "auto", UNNAMED),
        ([None], [8, 8, 8], [*UNNAMED, "Type_2"]),
    ],
)
def test_type_map_comes_from_the_data(names, sel, expected):
    systems = [system(f"system{k}", each) for k, each in enumerate(names)]
    model, notes = prepared(without_type_map(systems, {"model.descriptor.sel": sel}))
    assert model.type_map == expected
    assert " ".join(expected) in notes


def test_type_map_of_a_structure_file_is_alphabetical():
    model, notes = prepared(without_type_map(write_xyz("a.xyz", FRAMES), {"model.descriptor.sel": "auto"}))
    assert model.type_map == ["H", "O"]
    assert "alphabetical" in notes


@pytest.mark.parametrize(
    ("systems", "changes", "message"),
    [
        (["OH", "HO"], {}, "'O H' in OH, but 'H O' in HO; give model.type_map"),
        (["OH"], {"model.descriptor.sel": [8]}, "sel has 1 number.* the types O H"),
        (["a.xyz"], {}, "descriptor.sel goes by type.* give model.type_map"),
        (["a.xyz"], {"model.descriptor.sel": "auto", "model.atom_exclude_types": [0]}, "atom_exclude_types goes by"),
        (["plain", "a.xyz"], {}, "plain numbers its types, while a.xyz names them"),
        (["OH"], {"model.type_map": UNNAMED, "training.validation_data.systems": "HO"}, "'O H' in OH, but 'H O'"),
    ],
)
def test_type_map_that_the_data_cannot_settle(systems, changes, message):
    system("OH")
    system("HO", ["H", "O"])
    system("plain", None)
    write_xyz("a.xyz", FRAMES)
    with pytest.raises(ValueError, match=message):
        prepared(with_changes(without_type_map(systems), changes))


def test_model_without_names_takes_the_integers():
    request, types = Request(UNNAMED, 3.5), FRAMES[0]["types"]
    systems = [system("HO", ["H", "O", "C"]), system("plain", None), system("swapped", ["Type_1", "Type_0"])]
    found = [each.types(0).tolist() for each in open_systems(systems, request)]
    assert found == [types.tolist(), types.tolist(), (1 - types).tolist()]
    with pytest.raises(ValueError, match=r"'H O C' in HO, but 'O H' in OH; .*dp-export --type-map"):
        open_systems(["HO", system("OH")], request)
    with pytest.raises(ValueError, match=r"frame 0 has the element H, O, .*dp-export --type-map"):
        open_systems([write_xyz("a.xyz", FRAMES)], request)


@pytest.mark.slow
def test_v1_input_trains(capsys):
    shutil.copytree(FIXTURES / "tiny", "tiny")
    assert train(V1) == 0
    assert capsys.readouterr().err.count("DeePMD-kit 1.x") == 1
    found = weights()
    today = {"training_data": {"systems": "tiny", "batch_size": 1}, "numb_steps": 2, "seed": 1}
    assert train(V1 | {"training": today}) == 0
    assert np.array_equal(weights(), found)


@pytest.mark.slow
def test_v0_input_trains_on_data_without_names():
    system("data", None)
    assert train(V0) == 0
    assert load("model.ckpt.pt").type_map == UNNAMED
    assert command("dp", "test", "-m", "model.ckpt.pt", "-s", system("named"), "-d", "named") == 0
    assert command("dp", "test", "-m", "model.ckpt.pt", "-s", "data", "-d", "plain") == 0
    assert np.array_equal(np.loadtxt("named.f.out"), np.loadtxt("plain.f.out"))


@pytest.mark.slow
def test_restart_reads_the_input_as_the_first_run_did():
    system("data")
    changes = {
        "model.type_embedding": {"neuron": [3], "activation_function": None},
        "model.fitting_net.atom_ener": [-2.5],
        "training.numb_steps": 1,
    }
    document = with_changes(ATTENTION, changes)
    assert train(document) == 0
    first = load("model.ckpt.pt").config
    assert train(with_changes(document, {"training.numb_steps": 2}), "--restart", "model.ckpt.pt") == 0
    assert load("model.ckpt.pt").config == first


@pytest.mark.slow
def test_records_train_again_and_spare_the_input():
    system("data")
    with pytest.warns(RuntimeWarning, match="0.x"):
        trainer.train(saved(V0 | {"sel_a": "auto"}), output="out.json")
    expected = weights()
    resolved = json.loads(Path("out.json").read_text())
    assert resolved["model"]["type_map"] == NAMES
    assert resolved["model"]["descriptor"]["sel"] == load("model.ckpt.pt").config.descriptor.sel
    assert resolved["training"]["max_ckpt_keep"] == 5
    for name in ("input_v2_compat.json", "out.json"):
        before = os.stat(name)
        trainer.train(name, output="out.json")
        assert np.array_equal(weights(), expected)
        assert (os.stat(name).st_ino, os.stat(name).st_mtime_ns) == (before.st_ino, before.st_mtime_ns)
