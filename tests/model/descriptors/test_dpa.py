"""DPA-1 to DPA-4 beyond their reference cases: options, tensor heads, training and fine-tuning."""

import numpy as np
import pytest
import torch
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
from support import assert_close, model_file, new_model, quietly, random_frame, reference_frame

from dpaot.export import export
from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.data.graphs import GraphBuilder
from dpaot.model.data.survey import every_sample
from dpaot.model.descriptors.parts.type_embedding import electron_configuration
from dpaot.model.schema import by_type
from dpaot.model.training.step.loss import LOSSES
from dpaot.model.training.step.objective import Objective
from dpaot.runtime import Runtime
from dpaot.runtime.declarations import ENERGY_OUTPUTS

REPINIT = {"rcut": 4.0, "rcut_smth": 0.5, "nsel": "auto", "neuron": [4, 8], "axis_neuron": 2, "use_three_body": True}
REPINIT |= {"three_body_rcut": 2.8, "three_body_sel": "auto"}
REPFORMER = {"rcut": 3.0, "rcut_smth": 2.0, "nsel": "auto", "nlayers": 2, "g1_dim": 8, "g2_dim": 4, "axis_neuron": 2}
REPFORMER |= {"attn1_hidden": 3, "attn1_nhead": 2, "attn2_hidden": 3, "attn2_nhead": 2}
REPFLOW = {"e_rcut": 4.0, "e_rcut_smth": 2.0, "e_sel": "auto", "a_rcut": 3.0, "a_rcut_smth": 2.0, "a_sel": "auto"}
REPFLOW |= {"nlayers": 3, "n_dim": 8, "e_dim": 4, "a_dim": 4, "axis_neuron": 2, "smooth_edge_update": True}
NARROW = {
    "dpa1": {
        "type": "se_atten_v2",
        "rcut": 4.0,
        "sel": "auto",
        "neuron": [4, 8],
        "attn": 4,
        "attn_layer": 1,
        "seed": 1,
    },
    "dpa2": {"type": "dpa2", "repinit": REPINIT, "repformer": REPFORMER, "seed": 1},
    "dpa3": {"type": "dpa3", "repflow": REPFLOW, "seed": 1},
}
DPA4 = {"type": "dpa4", "rcut": 4.0, "channels": 4, "lmax": 2, "n_blocks": 2, "mixing_layers": 2, "ffn_neurons": 4}
NARROW["dpa4"] = DPA4 | {"n_radial": 4, "message_node_so3": True, "precision": "float64", "seed": 1}
each = pytest.mark.parametrize("name", NARROW)
before_dpa4 = pytest.mark.parametrize("name", ["dpa1", "dpa2", "dpa3"])


def fixed_sel(section):
    return {k: fixed_sel(v) if isinstance(v, dict) else 24 if v == "auto" else v for k, v in section.items()}


@pytest.mark.slow
@each
def test_training_learns_and_restarts(here, name):
    data = write_xyz("data.xyz", [labelled(k, n, periodic=k > 0) for k, n in enumerate((1, 2, 8, 9, 12))])
    changes = {"model.descriptor": NARROW[name], "training.numb_steps": 60, "training.disp_freq": 20}
    changes |= {"training.disp_avg": True, "training.save_freq": 50, "optimizer.type": "HybridMuon"}
    assert train(training_input(data, changes)) == 0
    assert curve()["rmse_f_trn"][-1] < 0.8 * curve()["rmse_f_trn"][1]
    unbroken = weights()
    assert train(training_input(data, changes), "--restart", "model.ckpt-50") == 0
    assert np.array_equal(weights(), unbroken)


@each
def test_bfloat16_steps_follow_float32_ones(tmp_path, name):
    """use_amp applies on GPUs; this runs the same code under the CPU's autocast."""
    data = write_xyz(tmp_path / "data.xyz", [labelled(0, 12)])
    samples = list(every_sample(open_systems([data], Request(["O", "H"], 4.0, ("energy", "force")))))
    model, loss = new_model(fixed_sel(NARROW[name])).in_precision("float32"), by_type({}, LOSSES, "ener")
    gradients = []
    for amp in (False, True):
        objective = Objective(model, loss, loss.terms(ENERGY_OUTPUTS), amp)
        example = objective.example(samples, GraphBuilder("vesin", 4.0, torch.device("cpu"))(samples))
        gradients.append(
            torch.cat([g.flatten() for g in objective.gradients(example, torch.ones(2))[1] if g is not None])
        )
    assert 1e-4 < (gradients[1] - gradients[0]).norm() / gradients[0].norm() < 0.1


@pytest.mark.full
@before_dpa4
def test_compiled_training_follows_eager(here, capsys, name):
    data = write_xyz("data.xyz", [labelled(k, n, periodic=k % 2 > 0) for k, n in enumerate((1, 2, 30, 9, 3))])
    changes = {"model.descriptor": NARROW[name], "training.numb_steps": 10, "training.training_data.batch_size": 1}
    assert train(training_input(data, changes)) == 0
    eager = weights()
    assert train(training_input(data, changes | {"model.use_compile": True})) == 0
    assert "eagerly" not in capsys.readouterr().err
    assert_close(weights(), eager, atol=1e-8)


@pytest.mark.slow
@before_dpa4
@pytest.mark.parametrize("head", ["dipole", "polar"])
def test_tensor_heads_train_and_rotate(here, name, head):
    frames = system_frames(4)
    for frame in frames:
        frame.update(atomic_dipole=frame["force"], polarizability=frame["virial"])
    changes = {"model.descriptor": NARROW[name], "model.fitting_net.type": head, "training.disp_avg": True}
    changes |= {
        "loss": {"type": "tensor", "pref": 1, "pref_atomic": 1},
        "training.numb_steps": 40,
        "training.disp_freq": 20,
    }
    assert train(training_input(write_tree("data", tree_of(frames)), changes)) == 0
    assert curve()["rmse_trn"][2] < curve()["rmse_trn"][1]

    coords, types, box = random_frame(0)
    R = np.array([[0.6, 0.8, 0], [0, 0, 1], [0.8, -0.6, 0]])
    before, after = (Runtime(load("model.ckpt.pt")).evaluate(coords @ M, types, box @ M).tensor for M in (np.eye(3), R))
    expected = before @ R if head == "dipole" else (R.T @ before.reshape(3, 3) @ R).ravel()
    assert np.abs(after - before).max() > 1e-8
    assert_close(after, expected, atol=1e-11)


def random_options(name, random):
    """Of the keys that change the equations."""

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    def switches(*keys):
        return {key: one_of(False, True) for key in keys}

    activation = {"activation_function": one_of("tanh", "gelu", "relu", "relu6", "softplus", "sigmoid", "silut:0.2")}
    excluded = {"exclude_types": one_of([], [[0, 1]], [[1, 1]])}
    style = {"update_style": one_of("res_avg", "res_incr", "res_residual"), "update_residual": 0.3}
    if name == "dpa1":
        keys = "attn_dotr", "normalize", "type_one_side", "smooth_type_embedding", "resnet_dt"
        modes = {"type": "se_atten", "tebd_input_mode": one_of("concat", "strip"), "attn": one_of(4, 9)}
        return NARROW[name] | switches(*keys) | activation | excluded | modes
    if name == "dpa2":
        keys = "update_g1_has_conv", "update_g1_has_drrd", "update_g1_has_attn", "update_g2_has_g1g1"
        keys += "update_g2_has_attn", "g1_out_mlp", "g1_out_conv", "attn2_has_gate"
        repinit = REPINIT | {"tebd_input_mode": one_of("concat", "strip"), "three_body_rcut": one_of(2.8, 3.0, 3.4)}
        repformer = REPFORMER | switches(*keys) | activation | style | {"nsel": one_of(5, 24)}
        return (
            NARROW[name] | excluded | {"repinit": repinit | {"three_body_sel": one_of(4, 24)}, "repformer": repformer}
        )
    if name == "dpa3":
        flow = switches("update_angle", "smooth_edge_update", "edge_init_use_dist", "use_exp_switch") | style
        flow |= {"nlayers": one_of(1, 2, 3), "a_compress_rate": one_of(0, 1), "n_multi_edge_message": one_of(1, 2)}
        return NARROW[name] | activation | excluded | {"repflow": REPFLOW | flow | {"a_sel": one_of(4, 24)}}
    options = switches("edge_norm", "message_node_so3", "ffn_so3_grid", "grid_mlp")
    options |= {"lmax": one_of(1, 2), "mmax": one_of(0, 1, None), "n_focus": one_of(1, 2), "n_atten_head": one_of(1, 2)}
    options |= {"so3_readout": one_of("none", "glu", "mlp"), "radial_so2_mode": one_of("none", "degree_channel")}
    return NARROW[name] | options | {"grid_branch": one_of(0, 2)}


@pytest.mark.full
@each
@pytest.mark.parametrize("seed", range(6))
def test_native_follows_eager_with_any_options_and_head(tmp_path, name, seed):
    head = "ener" if name == "dpa4" else ("ener", "dipole", "ener", "polar")[seed % 4]
    model = new_model(fixed_sel(random_options(name, np.random.default_rng(seed))), {"type": head}, capped=seed < 4)
    path = export(model, tmp_path / "model", programs=["native"])
    found, expected = (quietly(Runtime(each).evaluate, *random_frame(seed), atomic=True) for each in (path, model))
    for key in ("atom_energy", "forces") if head == "ener" else ("atom_tensor",):
        wanted = getattr(expected, key)
        # Random options can give forces of 1e7, whose last bit is worth more than 1e-10.
        assert_close(getattr(found, key), wanted, atol=max(1e-10, 1e-13 * np.abs(wanted).max()))


@pytest.mark.full
def test_tensor_head_of_a_message_passing_model_exports(tmp_path):
    model = new_model(fixed_sel(NARROW["dpa3"]), {"type": "polar"})
    found, expected = (Runtime(m).evaluate(*random_frame(0)) for m in (export(model, tmp_path / "model"), model))
    assert_close(found.atom_tensor, expected.atom_tensor, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["dpa1_v2_attention", "dpa2_attention", "dpa3_dynamic", "dpa4_mini"])
def test_finetune_on_reordered_elements(here, case):
    frames = system_frames(3)
    document = with_changes(training_input(write_tree("data", tree_of(frames))), {"model": {"type_map": ["H", "O"]}})
    assert train(document, "--finetune", model_file(case), "--use-pretrain-script") == 0
    frame = frames[0]["coord"], np.array(["O", "H"])[frames[0]["types"]], frames[0]["box"]
    source, start, end = (
        quietly(Runtime(load(path)).evaluate, *frame).forces
        for path in (model_file(case), "model.ckpt-0", "model.ckpt")
    )
    assert_close(start, source, atol=1e-12)
    assert np.abs(end - source).max() > 1e-4


@pytest.mark.parametrize(
    ("case", "names"), [("dpa1_v2_attention", ["H"]), ("dpa3_overflow", ["S", "Li"]), ("dpa4_default", ["U", "H"])]
)
def test_subset_of_elements(case, names):
    coords, types, box = random_frame(0, n_types=len(names))
    model = load(model_file(case))
    found, expected = (
        quietly(Runtime(m).evaluate, coords, np.array(names)[types], box) for m in (model.with_elements(names), model)
    )
    assert_close(found.forces, expected.forces, atol=1e-12)
    assert found.energy == pytest.approx(expected.energy, abs=1e-11)


@before_dpa4
def test_deleted_pairs_do_not_interact(name):
    model = new_model(fixed_sel(NARROW[name]), pair_exclude_types=[[0, 1]])
    coords, types, box = random_frame(0)
    runtime = Runtime(model)
    parts = [runtime.evaluate(coords[types == t], types[types == t], box).energy for t in (0, 1)]
    assert runtime.evaluate(coords, types, box).energy == pytest.approx(sum(parts), abs=1e-11)


def test_excluded_edges_compete_for_the_places_of_dpa2():
    inputs, expected = reference_frame("dpa2_exclusions", "triclinic")
    with pytest.warns(RuntimeWarning, match="more neighbours than"):
        found = Runtime(load(model_file("dpa2_exclusions"))).evaluate(**inputs, atomic=True)
    for name, value in expected.items():
        assert_close(getattr(found, name), value, atol=1e-10)


def test_dead_updates_of_dpa3_are_skipped():
    model = new_model(fixed_sel(NARROW["dpa3"]))
    runtime = Runtime(model)
    before = runtime.evaluate(*random_frame(0)).energy
    first, second, last = model.descriptor.layers
    for linear in (second.angle_self, last.angle_self, last.edge_self, last.edge_angle):
        linear.matrix.data.fill_(torch.nan)
    assert Runtime(model).evaluate(*random_frame(0)).energy == before
    first.angle_self.matrix.data += 0.1
    assert Runtime(model).evaluate(*random_frame(0)).energy != before


def test_electron_configurations():
    def occupied(element):
        return np.flatnonzero(np.array(electron_configuration(element)) > 0).tolist()

    assert occupied("H") == [1]
    assert occupied("O") == [0, 1, 2, 3, 4, 5, 7, 9]
    assert occupied("Cr")[18:] == [19, 21, 23, 25, 27, 29]  # 3d5 4s1
    assert len(occupied("Pd")) == 46
    assert len(occupied("Og")) == 118


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("dpa1", {"attn_mask": True}, "'attn_mask' changes the result"),
        ("dpa1", {"lmax": 2}, "'lmax' changes the result"),
        ("dpa1", {"type": "se_atten", "set_davg_zero": False}, "order of the atoms"),
        ("dpa1", {"tebd_input_mode": "concat"}, "always has tebd_input_mode strip"),
        ("dpa1", {"precision": "float16"}, "precision"),
        ("dpa2", {"smooth": False}, "'smooth' changes the result"),
        ("dpa2", {"repformer.update_h2": True}, "'update_h2' changes the result"),
        ("dpa2", {"repformer.direct_dist": True}, "'direct_dist' changes the result"),
        ("dpa2", {"repinit.set_davg_zero": False}, "order of the atoms"),
        ("dpa2", {"repinit.three_body_rcut": 5}, "three_body_rcut above rcut"),
        ("dpa3", {"repflow.sequential_update": True, "repflow.update_angle": False}, "needs update_angle"),
        ("dpa3", {"default_chg_spin": [0, 1]}, "no effect without add_chg_spin_ebd"),
        ("dpa3", {"add_chg_spin_ebd": True, "default_chg_spin": [0, 1.5]}, "default_chg_spin is .* whole numbers"),
        ("dpa3", {"repflow.a_compress_rate": 3}, "a_dim must be a multiple"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(name, changes, message):
    with pytest.raises(ValueError, match=message):
        new_model(with_changes(fixed_sel(NARROW[name]), changes))
