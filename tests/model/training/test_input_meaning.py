"""Training does what an input means by `sel` and `atom_ener`, and tells of a model that jumps."""

import json
import warnings
from pathlib import Path

import multitask_support
import numpy as np
import pytest
import torch
from data_support import system_frames, train, training_input, tree_of, weights, with_changes, write_tree
from multitask_support import evaluated
from support import assert_close, model_file, new_model, quietly, random_frame

from dpaot.export import export
from dpaot.model import load
from dpaot.model.descriptors.parts.environment import Environment
from dpaot.model.formats import checkpoint
from dpaot.model.potentials import build, parse_model
from dpaot.model.potentials.fitted.sel import sel_of, with_sel_values
from dpaot.model.training.distributed import World
from dpaot.model.training.inputs.records import resolved_input
from dpaot.model.training.setup import set_up
from dpaot.model.training.start import Start
from dpaot.runtime import Runtime

FRAMES = system_frames(4)
SE_E2_A = {"type": "se_e2_a", "rcut": 3.5, "neuron": [4, 8], "seed": 1}
DPA1 = SE_E2_A | {"type": "se_atten", "attn": 4, "attn_layer": 1}
DPA1_V2 = DPA1 | {"type": "se_atten_v2"}
REPINIT = {"rcut": 3.5, "rcut_smth": 0.5, "nsel": "auto", "neuron": [4, 8], "axis_neuron": 2}
REPINIT |= {"use_three_body": True, "three_body_rcut": 2.8, "three_body_sel": "auto"}
REPFORMER = {"rcut": 3.0, "rcut_smth": 2.0, "nsel": "auto", "nlayers": 2, "g1_dim": 4, "g2_dim": 4}
DPA2 = {"type": "dpa2", "repinit": REPINIT, "repformer": REPFORMER, "seed": 1}
REPFLOW = {"e_rcut": 3.5, "e_rcut_smth": 3.0, "e_sel": "auto", "a_rcut": 3.0, "a_rcut_smth": 2.5, "a_sel": "auto"}
REPFLOW |= {"nlayers": 2, "n_dim": 4, "e_dim": 4, "a_dim": 4, "smooth_edge_update": True}
DPA3 = {"type": "dpa3", "repflow": REPFLOW, "seed": 1}
TOO_FEW = {
    "se_e2_a": (SE_E2_A, {"sel": [1, 1]}),
    "dpa1": (DPA1_V2, {"sel": 2}),
    "dpa2": (DPA2, {"repinit.nsel": 3, "repinit.three_body_sel": 1, "repformer.nsel": 2}),
    "dpa3": (DPA3, {"repflow.e_sel": 3, "repflow.a_sel": 2}),
}


@pytest.fixture(autouse=True)
def data(here):
    write_tree("data", tree_of(FRAMES))


def input_for(descriptor, changes=()):
    return training_input("data", {"model.descriptor": descriptor, **dict(changes)})


def prepared(document, *start, **options):
    """The model at step 0, and everything that the user was told."""
    setup, told = multitask_support.prepared(document, *start, **options)
    return setup.tasks[0].model, told


def saved_with_cap(descriptor, sel):
    """As if it had been imported."""
    model, _ = prepared(input_for(descriptor))
    config = model.config.model_copy(update={"descriptor": with_sel_values(model.config.descriptor, sel)})
    capped = build(config, capped=True)
    capped.load_state_dict(model.state_dict())
    checkpoint.save("capped.pt", capped)
    return capped


@pytest.mark.parametrize(("descriptor", "sel"), TOO_FEW.values(), ids=TOO_FEW)
def test_a_small_sel_gives_the_model_of_auto(descriptor, sel):
    expected, told = prepared(input_for(descriptor))
    assert "raised" not in told
    found, told = prepared(input_for(with_changes(descriptor, sel)))
    for key in sel:
        assert f"descriptor.{key} is raised" in told
    assert np.array_equal(evaluated(found).forces, evaluated(expected).forces)


def test_a_sel_that_suffices_stays():
    model, _ = prepared(input_for(SE_E2_A | {"sel": [30, 2]}))
    assert model.config.descriptor.sel == [30, 2]


@pytest.mark.slow
def test_a_run_with_a_small_sel_restarts_and_equals_one_with_auto():
    assert train(input_for(SE_E2_A)) == 0
    expected = weights()
    small = input_for(SE_E2_A | {"sel": [1, 1]}, {"training.save_freq": 3})
    assert train(small) == 0
    assert train(small, "--restart", "model.ckpt-3.pt") == 0
    assert np.array_equal(weights(), expected)


def test_statistics_of_more_neighbours_than_slots():
    environment = Environment(1, 0.5, 4.0, 0.0, torch.float64)
    vec = torch.rand(50, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) + 0.5
    zeros = torch.zeros(50, dtype=torch.long)
    environment.fit([(vec, zeros, zeros[:1])], n_slots=5, zero_mean=False)
    s = environment.raw(vec)[:, 0]
    assert_close([environment.mean[0, 0], environment.std[0, 0]], [s.mean(), s.std(correction=0)], rtol=1e-12)


@pytest.mark.parametrize("mode", ["init", "finetune"])
@pytest.mark.parametrize(("descriptor", "sel"), TOO_FEW.values(), ids=TOO_FEW)
@pytest.mark.slow
def test_a_larger_sel_lifts_a_cap(descriptor, sel, mode):
    capped = saved_with_cap(descriptor, sel)
    kept, told = prepared(input_for(with_changes(descriptor, sel)), mode, "capped.pt")
    assert kept.capped
    assert "give a larger" in told

    larger = {key: (20 * np.array(value)).tolist() for key, value in sel.items()}
    for section in (with_changes(descriptor, larger), descriptor):  # the second has `auto`
        lifted, told = prepared(input_for(section), mode, "capped.pt")
        assert "cap is lifted" in told
        assert sel_of(lifted.config.descriptor) == sel
        assert np.abs(evaluated(lifted).forces - evaluated(capped).forces).max() > 1e-9
        dimer = {"coord": [[0, 0, 0], [1.5, 0, 0]], "types": [0, 1], "box": None}
        assert_close(evaluated(lifted, dimer).forces, evaluated(capped, dimer).forces, atol=1e-14)
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            Runtime(lifted).evaluate(FRAMES[0]["coord"], FRAMES[0]["types"], FRAMES[0]["box"])


def test_the_cap_is_lifted_under_use_pretrain_script():
    saved_with_cap(DPA3, {"repflow.e_sel": 3, "repflow.a_sel": 2})
    for section, capped in (({}, True), ({"repflow": {"a_sel": 40}}, False)):
        model, _ = prepared(input_for(section), "finetune", "capped.pt", use_pretrain_script=True)
        assert model.capped == capped


def test_the_recorded_input_lifts_the_cap_again():
    saved_with_cap(SE_E2_A, {"sel": [1, 1]})
    Path("input.json").write_text(json.dumps(input_for(SE_E2_A | {"sel": [20, 20]})))
    setup = quietly(set_up, "input.json", Start("finetune", "capped.pt"), World(), False, print)
    assert not prepared(resolved_input(setup), "finetune", "capped.pt")[0].capped


@pytest.mark.parametrize("case", ["se_e2_a_overflow", "tf_type_embedding", "tf_se_atten_v2_compressed"])
def test_lifting_the_cap_of_an_imported_model_keeps_its_function(case):
    source = load(model_file(case))
    sel = (3 * np.array(source.config.descriptor.sel)).tolist()
    head = source.config.fitting_net
    extra = {"fparam": np.zeros(head.numb_fparam), "aparam": np.zeros((8, head.numb_aparam))}
    extra = {name: value for name, value in extra.items() if value.size}
    tree = tree_of([frame | extra for frame in FRAMES])
    write_tree("named", tree | {"type_map.raw": source.type_map[:2]})
    document = training_input("named", {"model": {"descriptor": {"sel": sel}}})
    lifted, _ = prepared(document, "init", model_file(case), use_pretrain_script=True)
    assert not lifted.capped
    coords, types, _ = random_frame(0, n=8, side=12)
    found, expected = (Runtime(model).evaluate(coords, types, None, **extra) for model in (lifted, source))
    assert_close(found.energy, expected.energy, atol=1e-12)


def test_a_cap_is_not_tightened_and_auto_keeps_one_that_suffices():
    saved_with_cap(SE_E2_A, {"sel": [20, 20]})
    assert prepared(input_for(SE_E2_A), "finetune", "capped.pt")[0].capped
    with pytest.raises(ValueError, match=r"sel is \[19, 20\], not \[20, 20\]"):
        prepared(input_for(SE_E2_A | {"sel": [19, 20]}), "finetune", "capped.pt")


def test_any_sel_suits_a_model_without_a_cap():
    source, _ = prepared(input_for(SE_E2_A))
    checkpoint.save("own.pt", source)
    model, told = prepared(input_for(SE_E2_A | {"sel": [99, 99]}), "init", "own.pt")
    assert "descriptor.sel stays" in told
    assert evaluated(model).energy == evaluated(source).energy


def lone_atoms(model, **parameters):
    return [Runtime(model).evaluate([[0, 0, 0]], [t], None, **parameters).energy for t in (0, 1)]


PINNED = {
    "se_e2_a": SE_E2_A,
    "type embedding": SE_E2_A | {"type_embedding": {"neuron": [3]}},
    "se_atten": DPA1 | {"smooth_type_embedding": True},
    "se_atten_v2": DPA1_V2 | {"attn_layer": 0},
}


@pytest.mark.parametrize("descriptor", PINNED.values(), ids=PINNED)
def test_lone_atoms_have_atom_ener(descriptor):
    model, told = prepared(input_for(descriptor, {"model.fitting_net.atom_ener": [-2, -1]}))
    assert "does not fix" not in told
    assert_close(lone_atoms(model), [-2, -1], atol=1e-12)


@pytest.mark.slow
def test_atom_ener_holds_through_training_export_and_fine_tuning():
    write_tree("data", tree_of([frame | {"fparam": 0.1 * k} for k, frame in enumerate(FRAMES)]))
    head = {"model.fitting_net.atom_ener": [-2], "model.fitting_net.numb_fparam": 1}
    document = input_for(PINNED["se_atten_v2"], head)
    assert train(document) == 0
    model = load("model.ckpt.pt")
    for source in (model, export(model, "model.dpaot", programs=["fused"])):
        cold, hot = (lone_atoms(source, fparam=[value]) for value in (0.0, 1.0))
        assert_close([cold[0], hot[0]], [-2, -2], atol=1e-7)
        assert abs(cold[1] - hot[1]) > 1e-4  # it has no entry, and is free

    assert train(with_changes(document, {"model.fitting_net.atom_ener": [-5]}), "--finetune", "model.dpaot") == 0
    assert_close(lone_atoms(load("model.ckpt.pt"), fparam=[0.3])[0], -5, atol=1e-12)


@pytest.mark.parametrize(
    ("descriptor", "preset"),
    [(DPA2, None), (DPA3, None), (SE_E2_A | {"set_davg_zero": False}, None), (SE_E2_A, {"energy": [-7, None]})],
    ids=["dpa2", "dpa3", "a mean", "another preset"],
)
def test_atom_ener_that_cannot_hold_warns(descriptor, preset):
    changes = {"model.fitting_net.atom_ener": [-2, -1], "model.preset_out_bias": preset}
    model, told = prepared(input_for(descriptor, changes))
    assert f"O has {lone_atoms(model)[0]:.4f} eV, not -2" in told


def test_zeros_in_atom_ener_leave_the_numbers_to_the_presets():
    changes = {"model.fitting_net.atom_ener": [0, 0], "model.preset_out_bias": {"energy": [-2, -1]}}
    model, told = prepared(input_for(SE_E2_A, changes))
    assert "does not fix" not in told
    assert_close(lone_atoms(model), [-2, -1], atol=1e-12)


EXCLUDED = {"exclude_types": [[0, 1]]}
SMOOTH_OR_NOT = {
    "se_e2_a": (SE_E2_A, False),
    "se_e2_a, excluded": (SE_E2_A | EXCLUDED, True),
    "se_e2_a, excluded, no mean": (SE_E2_A | EXCLUDED | {"set_davg_zero": True}, False),
    "se_atten": (DPA1, True),
    "se_atten, smooth": (DPA1 | {"smooth_type_embedding": True}, False),
    "se_atten, no attention": (DPA1 | {"attn_layer": 0}, False),
    "se_atten_v2": (DPA1_V2, False),
    "se_atten_v2, excluded": (DPA1_V2 | EXCLUDED, True),
    "dpa2, excluded": (DPA2 | EXCLUDED, False),
    "dpa2, excluded, a mean": (
        with_changes(DPA2 | EXCLUDED, {"repinit.set_davg_zero": False, "repinit.tebd_input_mode": "strip"}),
        True,
    ),
    "dpa3": (DPA3, False),
    "dpa3, its default": (with_changes(DPA3, {"repflow.smooth_edge_update": False}), True),
    "dpa3, a late switch": (with_changes(DPA3, {"repflow.use_exp_switch": True, "repflow.e_rcut_smth": 3.4}), True),
}


@pytest.mark.parametrize(("descriptor", "jumps"), SMOOTH_OR_NOT.values(), ids=SMOOTH_OR_NOT)
def test_the_models_that_jump_warn(descriptor, jumps):
    model, told = prepared(input_for(descriptor))
    assert ("will jump" in told) == jumps

    runtime, steps = Runtime(model), []
    for cutoff in model.config.descriptor.sel_cutoffs().values():
        cluster = [[[0, 0, 0], [-1.1, 0.4, 0], [-0.9, -1.2, 0], [cutoff + gap, 0, 0]] for gap in (-1e-10, 1e-10)]
        steps.append(np.ptp(runtime.evaluate(np.array(cluster), [0, 0, 0, 1], None).energy))
    assert (max(steps) > 1e-8) == jumps


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"type_map": [f"X{k}" for k in range(3000)]}, "3000 types, above the limit of 1000"),
        ({"descriptor.neuron": [4] * 101}, "descriptor.neuron lists 101 layers"),
        ({"fitting_net.neuron": [4] * 101}, "fitting_net.neuron lists 101 layers"),
        ({"descriptor": DPA1 | {"attn_layer": 101}}, "attn_layer is 101"),
        ({"descriptor": {"type": "dpa4", "l_schedule": [1] * 101}}, "l_schedule lists 101 layers"),
    ],
    ids=["types", "embedding", "fitting", "attention", "blocks"],
)
def test_limits_of_a_model(changes, message):
    with pytest.raises(ValueError, match=message):
        parse_model(with_changes(input_for(SE_E2_A)["model"], changes), "input.json")


def test_a_net_for_each_of_too_many_pairs_is_refused():
    with pytest.raises(ValueError, match=r"250,000 net\(s\).*above the limit"):
        new_model({"neuron": [25, 50, 100]}, type_map=[f"X{k}" for k in range(500)])
