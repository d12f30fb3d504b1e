"""Options that no reference case has: DeePMD-kit trains each model for a few steps, and dpaot must give its
outputs, from the checkpoint, the frozen file and the .dp, and must find its statistics in the same data.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from composite_support import write_table
from data_support import train, with_changes
from harness import deepmd
from peer import write_small_data
from support import assert_close, quietly, random_frame

from dpaot.model import load
from dpaot.model.descriptors.parts.environment import Environment
from dpaot.runtime import Runtime

EMBEDDING = {"rcut": 4.0, "rcut_smth": 1.0, "neuron": [4, 8], "axis_neuron": 3}
SE_E2_A = {"type": "se_e2_a", "sel": [14, 14, 14], **EMBEDDING}
DPA1 = {"type": "se_atten", "sel": 28, "attn": 5, "attn_layer": 1, **EMBEDDING}
DPA2 = {
    "type": "dpa2",
    "repinit": {"nsel": 28, "use_three_body": True, "three_body_rcut": 2.6, "three_body_sel": 10, **EMBEDDING},
    "repformer": {"rcut": 3.2, "rcut_smth": 2.0, "nsel": 16, "nlayers": 2, "g1_dim": 6, "g2_dim": 4, "axis_neuron": 2}
    | {"attn1_hidden": 3, "attn1_nhead": 2, "attn2_hidden": 3, "attn2_nhead": 2},
}
DPA3 = {
    "type": "dpa3",
    "repflow": {"e_rcut": 4.0, "e_rcut_smth": 2.0, "e_sel": 28, "a_rcut": 3.0, "a_rcut_smth": 2.0, "a_sel": 14}
    | {"nlayers": 3, "n_dim": 6, "e_dim": 5, "a_dim": 4, "axis_neuron": 2},
}
DPA4C = {"type": "dpa4c", "rcut": 4.0, "n_radial": 6, "precision": "float64"}
RADIAL = {"type": "se_e2_r", "sel": [14, 14, 14], "rcut": 3.8, "rcut_smth": 1.0, "neuron": [3, 6]}
ANGULAR = {"type": "se_e3", "sel": [9, 10, 8], "rcut": 3.0, "rcut_smth": 1.0, "neuron": [2, 4]}
TYPED_ANGULAR = ANGULAR | {"type": "se_e3_tebd", "sel": 14, "tebd_dim": 3}
SRTAB = {"use_srtab": "table.txt", "smin_alpha": 0.1, "sw_rmin": 0.9, "sw_rmax": 1.6}
PAIRTAB = {"type": "pairtab", "tab_file": "table.txt", "rcut": 4.5, "sel": 30}
EXCLUSIONS = {"descriptor.exclude_types": [[0, 2]], "pair_exclude_types": [[1, 1]], "descriptor.env_protection": 0.1}
PARAMETERS = {"fitting_net.numb_fparam": 2, "fitting_net.numb_aparam": 1}
SPIN = {"spin": {"use_spin": [True, False, True], "virtual_scale": [0.2, 0.3]}}
PROPERTY = {"fitting_net.type": "property", "fitting_net.property_name": "gap", "fitting_net.task_dim": 2}
TENSOR_LOSS = {"type": "tensor", "pref": 1.0, "pref_atomic": 0.0}
LOSSES = {
    "dipole": TENSOR_LOSS,
    "polar": TENSOR_LOSS,
    "property": {"type": "property"},
    "dos": {"type": "dos", "start_pref_dos": 1, "limit_pref_dos": 1, "start_pref_ados": 0, "limit_pref_ados": 0},
}

MODELS = {
    "se_e2_a vacuum": (SE_E2_A, {"fitting_net.atom_ener": [0.0, None, 0.0], "descriptor.resnet_dt": True} | PARAMETERS),
    "se_e2_a presets": (SE_E2_A, {"preset_out_bias": {"energy": [None, -1.5, None]}} | EXCLUSIONS),
    "se_e2_a activations": (
        SE_E2_A,
        {
            "descriptor.activation_function": "gelu",
            "fitting_net.activation_function": "softplus",
            "atom_exclude_types": [1],
        },
    ),
    "se_e2_a polar": (SE_E2_A, {"fitting_net.type": "polar", "fitting_net.scale": [1.0, 2.0, 0.5]}),
    "dpa1 strip, not smooth": (
        DPA1,
        {"descriptor.tebd_input_mode": "strip", "descriptor.normalize": False, "descriptor.attn_dotr": False}
        | {"descriptor.use_econf_tebd": True, "descriptor.use_tebd_bias": True, "descriptor.scaling_factor": 2.0}
        | EXCLUSIONS,
    ),
    "dpa1 v2": (
        DPA1,
        {"descriptor.type": "se_atten_v2", "descriptor.type_one_side": True, "descriptor.tebd_dim": 3}
        | {"descriptor.temperature": 0.7, "fitting_net.atom_ener": [0.0, None, None]}
        | EXCLUSIONS
        | PARAMETERS,
    ),
    "dpa1 dipole": (DPA1, {"fitting_net.type": "dipole", "descriptor.concat_output_tebd": False}),
    "dpa2 defaults": (DPA2, {"descriptor.add_tebd_to_repinit_out": True} | EXCLUSIONS),
    "dpa2 old style": (
        DPA2,
        {
            f"descriptor.repformer.{key}": False
            for key in ("g1_out_mlp", "g1_out_conv", "use_sqrt_nnei", "set_davg_zero")
        }
        | {"descriptor.repformer.update_style": "res_incr", "descriptor.repinit.type_one_side": True}
        | {"descriptor.repinit.tebd_input_mode": "strip", "descriptor.repinit.set_davg_zero": False}
        | EXCLUSIONS,
    ),
    "dpa2 polar": (
        DPA2,
        {"fitting_net.type": "polar", "descriptor.repinit.tebd_dim": 2, "descriptor.repinit.three_body_neuron": [5, 5]},
    ),
    "dpa3 compressed angles": (
        DPA3,
        {"descriptor.repflow.a_compress_rate": 2, "descriptor.repflow.n_multi_edge_message": 2}
        | {"descriptor.repflow.fix_stat_std": 0.0, "descriptor.repflow.use_exp_switch": True}
        | {"descriptor.concat_output_tebd": True}
        | EXCLUSIONS,
    ),
    "dpa3 without angles": (
        DPA3,
        {"descriptor.repflow.update_angle": False, "descriptor.repflow.update_style": "res_avg"},
    ),
    "se_e2_r": (RADIAL, {"descriptor.set_davg_zero": True} | EXCLUSIONS | PARAMETERS),
    "se_e3": (ANGULAR, {"descriptor.resnet_dt": True} | EXCLUSIONS),
    "se_e3_tebd concat": (TYPED_ANGULAR, {"descriptor.set_davg_zero": False} | EXCLUSIONS),
    "se_e3_tebd not smooth": (
        TYPED_ANGULAR,
        {"descriptor.tebd_input_mode": "strip", "descriptor.smooth": False, "descriptor.concat_output_tebd": False},
    ),
    "hybrid with binding caps": (
        {
            "type": "hybrid",
            "list": [SE_E2_A | {"sel": [4, 9, 3]}, RADIAL | {"sel": [7, 5, 6]}, ANGULAR | {"sel": [2, 3, 2]}],
        },
        {"pair_exclude_types": [[1, 1]]},
    ),
    "hybrid with one fitting net": (
        {"type": "hybrid", "list": [RADIAL, DPA1 | {"type": "se_atten_v2"}, TYPED_ANGULAR]},
        {"fitting_net.atom_ener": [0.0, None, None]},
    ),
    "hybrid with messages": ({"type": "hybrid", "list": [SE_E2_A | {"rcut": 3.5}, DPA2]}, {}),
    "hybrid dipole": ({"type": "hybrid", "list": [SE_E2_A, SE_E2_A | {"rcut": 3.0}]}, {"fitting_net.type": "dipole"}),
    "srtab with exclusions": (DPA1, SRTAB | EXCLUSIONS | PARAMETERS),
    "srtab with messages": (DPA2, SRTAB),
    "sum": (DPA1, {"models": [{"descriptor": DPA2, "fitting_net": {"neuron": [5]}}, PAIRTAB], "weights": "mean"}),
    "sum with exclusions": (DPA1, {"models": [PAIRTAB], "weights": "sum", "pair_exclude_types": [[0, 2]]}),
    "dpa3 dipole": (DPA3, {"fitting_net.type": "dipole", "descriptor.repflow.smooth_edge_update": True}),
    "dpa4c 16": (DPA4C | {"channels": 16, "lmax": 3}, {"pair_exclude_types": [[1, 1]]}),
    "dpa4c 64": (DPA4C | {"channels": 64, "radial_modes": 4}, {"atom_exclude_types": [1]}),
    "dpa4c 128": (DPA4C | {"channels": 128, "lmax": 4}, {"fitting_net.atom_ener": [0.0, None, None]}),
    "dpa4c charged": (DPA4C | {"channels": 8, "add_chg_spin_ebd": True, "default_chg_spin": [-1, 2]}, {}),
    "spin se_e2_a": (SE_E2_A, SPIN | {"pair_exclude_types": [[1, 1]]} | PARAMETERS),
    "spin dpa1": (DPA1 | {"sel": 100, "attn_layer": 0}, SPIN),
    "spin dpa3": (DPA3, SPIN | {"descriptor.repflow.e_sel": 100, "descriptor.repflow.a_sel": 50}),
    "property intensive": (SE_E2_A, PROPERTY | {"fitting_net.intensive": True}),
    "property alike": (DPA1, PROPERTY | {"fitting_net.distinguish_types": False}),
    "dos": (SE_E2_A, {"fitting_net.type": "dos", "fitting_net.numb_dos": 4}),
}


def as_sum(model):
    """With `models`, the descriptor and the fitting net become the first of them."""
    if "models" not in model:
        return model
    first = {key: model.pop(key) for key in ("descriptor", "fitting_net")}
    return model | {"type": "linear_ener", "models": [first, *model["models"]]}


@pytest.fixture(scope="module")
def folders(tmp_path_factory, request):
    root, random = tmp_path_factory.mktemp("agreement"), np.random.default_rng(0)
    write_small_data(root / "data", random)
    found = {}
    wanted = {item.callspec.params["name"] for item in request.session.items if item.module is request.module}
    for k, (name, (descriptor, changes)) in enumerate(MODELS.items()):
        if name not in wanted:
            continue
        model = {"type_map": ["O", "H", "Cr"], "descriptor": descriptor, "fitting_net": {"neuron": [7, 7]}}
        loss = LOSSES.get(changes.get("fitting_net.type"), {"type": "ener_spin" if "spin" in changes else "ener"})
        document = {
            "model": as_sum(with_changes(model, changes)),
            "learning_rate": {"type": "exp", "start_lr": 0.03, "stop_lr": 0.01},
            "loss": loss,
            "training": {"training_data": {"systems": str(root / "data"), "batch_size": 1}, "numb_steps": 4},
        }
        (folder := found.setdefault(name, root / str(k))).mkdir()
        (folder / "input.json").write_text(json.dumps(document))
        write_table(folder / "table.txt", 3)
        frame = dict(
            zip(("coords", "types", "box"), random_frame(k, n=24, n_types=3, side=5.9), strict=True)
        )  # over sel
        extra = (
            {"fparam": random.random(2), "aparam": random.random((24, 1))}
            if PARAMETERS.keys() <= changes.keys()
            else {}
        )
        if "spin" in changes:
            extra["spin"] = random.normal(size=(24, 3))
        np.savez(folder / "frame.npz", **frame, **extra)
    deepmd().run("python", Path(__file__).with_name("peer_outputs.py"), *found.values(), folder=root)
    return found


@pytest.mark.parametrize("file", ["model.ckpt.pt", "frozen.pth", "frozen.dp"])
@pytest.mark.parametrize("name", MODELS)
def test_outputs(folders, name, file):
    folder = folders[name]
    if name.startswith("dpa4c") and file == "frozen.pth":
        pytest.skip("only the pt-expt backend has it")
    if name == "sum" and file == "frozen.pth":
        with pytest.raises(ValueError, match="use the checkpoint"):
            load(folder / file)
        return
    found = quietly(Runtime(load(folder / file)).evaluate, **np.load(folder / "frame.npz"), atomic=True)
    for key, expected in np.load(folder / "outputs.npz").items():
        assert_close(np.ravel(getattr(found, key)), expected.ravel(), atol=1e-10, err_msg=key)


def statistics_of(model):
    """Those that it uses."""
    found = {key: x for key, x in model.named_buffers() if key.endswith(("mean", "std", "out_bias")) and x.numel()}
    for name, module in model.named_modules():
        if isinstance(module, Environment):
            found[f"{name}.std"] = module.std[:, : module.n_columns]
    if model.partners:  # without messages, a partner is no centre
        found = {key: x[: len(model.type_map)] if "environment" in key else x for key, x in found.items()}
    return found


# A new model raises a sel that binds, leaves excluded pairs out of the statistics of its parts too, and takes the
# offsets of lone atoms from atom_ener.
OTHER_STATISTICS = ["hybrid with binding caps", "srtab with exclusions", "sum with exclusions"]
OTHER_STATISTICS += [name for name, (_, changes) in MODELS.items() if "fitting_net.atom_ener" in changes]
OTHER_STATISTICS += [name for name in MODELS if name.startswith("dpa4c")]  # they depend on the random first weights


@pytest.mark.parametrize("name", [name for name in MODELS if name not in OTHER_STATISTICS])
def test_statistics(folders, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("table.txt", 3)
    assert train(json.loads((folders[name] / "input.json").read_text())) == 0
    ours, theirs = (statistics_of(load(path)) for path in ("model.ckpt.pt", folders[name] / "model.ckpt.pt"))
    for key, expected in theirs.items():
        assert_close(ours[key], expected, atol=1e-9, err_msg=key)
