"""Options that no reference graph has: DeePMD-kit's TensorFlow backend trains each model for a few steps, and dpaot
must give its outputs. DEEPMD_TF_VENV may name the environment of an older release, from 2.0 on.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from composite_support import write_table
from data_support import train, with_changes
from harness import deepmd_tensorflow
from peer import write_small_data
from support import assert_close, quietly, random_frame

from dpaot.export import export
from dpaot.export.targets.fused.restated import why_not_fused
from dpaot.model import load
from dpaot.runtime import Runtime

EMBEDDING = {"rcut": 4.1, "rcut_smth": 0.9, "neuron": [4, 8], "axis_neuron": 3, "seed": 1}
SE_E2_A = {"type": "se_e2_a", "sel": [14, 12, 15], **EMBEDDING}  # the frames have more neighbours
ATTENTION = {"type": "se_atten", "sel": 30, "attn": 5, "attn_layer": 2, **EMBEDDING}
STRIP = ATTENTION | {"stripped_type_embedding": True}
V2 = ATTENTION | {"type": "se_atten_v2"}
RADIAL = {"type": "se_e2_r", "sel": [9, 12, 8], "rcut": 3.7, "rcut_smth": 0.9, "neuron": [3, 6], "seed": 1}
ANGULAR = RADIAL | {"type": "se_e3", "sel": [4, 5, 3], "rcut": 3.0}
SRTAB = {"use_srtab": "table.txt", "smin_alpha": 0.2, "sw_rmin": 0.9, "sw_rmax": 1.6}
EXCLUDED = {"descriptor.exclude_types": [[0, 2], [1, 1]]}
ONE_SIDE = {"descriptor.type_one_side": True}
MEAN = {"descriptor.set_davg_zero": False}
NO_MEAN = {"descriptor.set_davg_zero": True}
NO_LAYERS = {"descriptor.attn_layer": 0}
FLOAT32 = {"descriptor.precision": "float32", "fitting_net.precision": "float32"}
PINNED = {"fitting_net.atom_ener": [-1.0, None, -3.0], "fitting_net.numb_fparam": 2, "fitting_net.numb_aparam": 1}
TYPED = {"type_embedding": {"neuron": [3, 6], "resnet_dt": True, "seed": 3}}


def activations(descriptor, fitting):
    return {"descriptor.activation_function": descriptor, "fitting_net.activation_function": fitting}


# name -> the first release that has it, the descriptor, and changes. Those that start with `small` are compressed too.
MODELS = {
    "small two-sided": ("2.0", SE_E2_A, EXCLUDED),
    "small one-sided": ("2.1", SE_E2_A, EXCLUDED | ONE_SIDE),
    "small float32": ("2.1", SE_E2_A, FLOAT32),
    "small empty sel": ("3.2", SE_E2_A, {"descriptor.sel": [14, 0, 15]}),
    "pinned": ("2.0", SE_E2_A, PINNED | activations("gelu", "softplus") | {"descriptor.resnet_dt": True}),
    "no switch": ("2.0", SE_E2_A, {"descriptor.rcut_smth": 4.1} | activations("sigmoid", "relu6")),
    "typed": ("2.0", SE_E2_A, TYPED | ONE_SIDE | {"descriptor.neuron": [7, 14]}),
    "typed excluded": ("2.2", SE_E2_A, TYPED | EXCLUDED | PINNED),
    "typed dipole": ("2.2", SE_E2_A, TYPED | {"fitting_net.type": "dipole", "fitting_net.sel_type": [0, 2]}),
    "shared layer": ("2.2", SE_E2_A, {"fitting_net.layer_name": ["first", "second", "last"]}),
    "silu": ("3.1", SE_E2_A, activations("silu", "silut:0.5")),
    "small polar": ("2.2", SE_E2_A, {"fitting_net.type": "polar", "fitting_net.sel_type": [0, 2]}),
    "polar scaled": (
        "2.1",
        SE_E2_A,
        {"fitting_net.type": "polar", "fitting_net.fit_diag": False, "fitting_net.scale": [0.5, 2.0, 3.0]},
    ),
    "small radial": ("2.1", RADIAL, EXCLUDED),
    "small radial one-sided": ("2.2", RADIAL, EXCLUDED | ONE_SIDE),
    "small angular": ("2.1", ANGULAR, {}),
    "small hybrid": ("2.2", {"type": "hybrid", "list": [SE_E2_A | {"exclude_types": [[0, 2]]}, RADIAL]}, SRTAB),
    "srtab without bias": ("2.2", SE_E2_A, SRTAB | {"srtab_add_bias": False} | EXCLUDED),
    "attention": ("2.1", ATTENTION, {"descriptor.attn_mask": True, "descriptor.attn_dotr": False}),
    "attention mean": ("2.2", ATTENTION, MEAN | ONE_SIDE | TYPED | PINNED),
    "attention excluded": ("2.2", ATTENTION, MEAN | EXCLUDED),
    "attention dipole": ("3.0", ATTENTION, {"fitting_net.type": "dipole", "fitting_net.sel_type": [1]}),
    "concat": ("2.2", ATTENTION, NO_LAYERS | MEAN | PINNED | EXCLUDED),
    "small strip": ("2.2", STRIP, NO_LAYERS | MEAN | ONE_SIDE),
    "v2": ("2.2", V2, {}),
    "v2 excluded": ("3.0", V2, NO_MEAN | EXCLUDED),
    "small v2 float32": ("2.2", V2, NO_LAYERS | FLOAT32),
}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    output = deepmd_tensorflow().run("dp", "--version", folder=tmp_path_factory.mktemp("version"))
    return re.search(r"DeePMD-kit v(\d\.\d)", output)[1]


def training_input(name, data):
    _, descriptor, changes = MODELS[name]
    model = {"type_map": ["O", "H", "Cr"], "descriptor": descriptor, "fitting_net": {"neuron": [7, 7], "seed": 2}}
    tensor = "fitting_net.type" in changes
    systems = {"systems": str(data), "batch_size": 1}
    return {
        "model": with_changes(model, changes),
        "learning_rate": {"type": "exp", "start_lr": 0.03, "stop_lr": 0.01, "decay_steps": 1},
        "loss": {"type": "tensor", "pref": 1.0, "pref_atomic": 0.0} if tensor else {"type": "ener"},
        "training": {
            "training_data": systems,
            "validation_data": systems,
            "numb_steps": 4,
            "disp_freq": 1,
            "save_freq": 1,
        },
    }


def frames_for(name, random):
    """The second has a pair that is far closer than any in training, beyond the end of the tables."""
    coords, types, box = random_frame(0, n=24, n_types=3, side=5.9)
    types = np.sort(types)  # before 2.2, DeePMD-kit sorts the atoms by type but not their aparam
    close = coords.copy()
    close[1] = close[0] + [0.09, 0.02, 0.03]
    frames = {"coords": np.array([coords, close]), "types": types, "box": np.array([box, box])}
    if "fitting_net.numb_fparam" in MODELS[name][2]:
        frames |= {"fparam": random.random((2, 2)), "aparam": random.random((2, 24, 1))}
    return frames


def first_frame(arrays):
    return {key: value if key == "types" else value[:1] for key, value in arrays.items()}


def exact_tolerance(model):
    """Attention without smoothing divides by the switch, whose last digits DeePMD-kit loses just inside the cutoff."""
    config = model.config.descriptor
    return 1e-9 if getattr(config, "attn_layer", 0) and not config.smooth_type_embedding else 1e-10


def assert_agrees(runtime, frames, expected, tolerance):
    found = quietly(runtime.evaluate, **frames, atomic=True)
    for key, values in expected.items():
        for own, theirs in zip(getattr(found, key), values, strict=True):
            allowed = tolerance * max(1.0, np.abs(theirs).max()) * (24 if key in ("energy", "virial") else 1)
            assert_close(own.ravel(), theirs.ravel(), atol=allowed, err_msg=key)


@pytest.mark.parametrize("name", MODELS)
def test_graph(release, tmp_path, monkeypatch, name):
    if release < MODELS[name][0]:
        pytest.skip(f"DeePMD-kit {release} has no such model")
    monkeypatch.chdir(tmp_path)
    peer, random = deepmd_tensorflow(), np.random.default_rng(0)
    write_small_data(tmp_path / "data", random)
    document, frames = training_input(name, tmp_path / "data"), frames_for(name, random)
    Path("input.json").write_text(json.dumps(document))
    np.savez("frames.npz", **frames)
    write_table("table.txt", 3)
    peer.run("dp", "train", "input.json", folder=tmp_path)
    peer.run("dp", "freeze", "-o", "graph.pb", folder=tmp_path)
    files = ["graph.pb"]
    if name.startswith("small"):
        peer.run("dp", "compress", "-i", "graph.pb", "-o", "small.pb", folder=tmp_path)
        files.append("small.pb")
    peer.run("python", Path(__file__).with_name("peer_graph_outputs.py"), *files, folder=tmp_path)

    for file in files:
        model, expected = load(file), dict(np.load(f"{file}.npz"))
        if file == "small.pb" and release < "3.2":  # beyond its tables, such a release jumps to a constant
            frames, expected = first_frame(frames), first_frame(expected)
        single = "float32" in name
        assert_agrees(Runtime(model), frames, expected, 1e-5 if single else exact_tolerance(model))
        if not why_not_fused(model):
            fused = Runtime(export(model, "fused.dpaot", programs=["fused"]))
            noisy = single and file == "small.pb"  # fused follows the nets that the tables were made from
            wanted = first_frame(np.load("graph.pb.npz")) if noisy else expected
            assert_agrees(fused, first_frame(frames) if noisy else frames, wanted, 1e-4 if single else 1e-6)
        assert train(document, "--finetune", file) == 0
