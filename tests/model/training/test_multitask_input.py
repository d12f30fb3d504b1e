"""What a multi-task input means, before step 1."""

import numpy as np
import pytest
import torch
from data_support import system_frames, training_input, tree_of, with_changes, write_tree
from multitask_support import HARD, NET, SE_E2_A, SOFT, differing, prepared, two_heads
from support import assert_close

from dpaot.model.training.inputs.records import resolved_input

pytestmark = pytest.mark.usefixtures("here")

DPA1 = {"type": "se_atten_v2", "sel": 30, "rcut": 3.5, "neuron": [4, 8], "attn_layer": 0}
REPINIT = {"rcut": 3.5, "rcut_smth": 0.5, "nsel": 30, "neuron": [4, 8], "axis_neuron": 2}
REPFORMER = {"rcut": 3.0, "rcut_smth": 2.0, "nsel": 20, "nlayers": 1, "g1_dim": 4, "g2_dim": 4}
DPA2 = {"type": "dpa2", "repinit": REPINIT, "repformer": REPFORMER, "add_tebd_to_repinit_out": True}
CHARGED = {"add_chg_spin_ebd": True, "default_chg_spin": [0, 1]}
REPFLOW = {"e_rcut": 3.5, "e_rcut_smth": 3.0, "e_sel": 30, "a_rcut": 3.0, "a_rcut_smth": 2.5, "a_sel": 20}
DPA3 = {"type": "dpa3", "repflow": REPFLOW | {"nlayers": 1, "n_dim": 4, "e_dim": 4, "a_dim": 4}, **CHARGED}
DPA4 = {"type": "dpa4", "rcut": 3.5, "channels": 4, "lmax": 1, "n_blocks": 1, "ffn_neurons": 4, **CHARGED}
DPA4C = {"type": "dpa4c", "rcut": 3.5, "channels": 8, **CHARGED}
FEATURES, HARD_HEAD = "model.shared_dict.features", "model.model_dict.Hard"


def shared_and_own(setup):
    """The names of the tensors that are one in both heads, and of the others."""
    first, second = (model.state_dict(keep_vars=True) for model in setup.models.values())
    shared = {name for name in first if first[name] is second[name]}
    return shared, set(first) - shared


def within(names, *starts):
    return {name for name in names if name.startswith(starts)}


@pytest.mark.parametrize(
    ("descriptor", "at_level_1", "never"),
    [
        (DPA1, ["type_embedding."], []),
        (DPA2, ["type_embedding."], ["type_to_node."]),
        (DPA3, ["type_embedding."], ["charge_spin."]),
        (DPA4, ["edges.embedding", "charge_spin."], []),
        (DPA4C, ["embedding", "charge_state."], []),
    ],
    ids=["dpa1", "dpa2", "dpa3", "dpa4", "dpa4c"],
)
def test_what_each_level_shares(descriptor, at_level_1, never):
    document = two_heads({FEATURES: descriptor, "model.type": "dpa4" if descriptor is DPA4 else "standard"})
    document["model"]["shared_dict"]["net"] = {"neuron": [4]}
    shared, own = shared_and_own(prepared(document)[0])
    names = shared | own
    assert all(within(names, f"descriptor.{start}") for start in [*at_level_1, *never])
    assert within(own, "descriptor.") == within(names, *(f"descriptor.{start}" for start in never))
    assert within(own, "head.") == {"head.case_embedding", "head.net_bias", "head.out_bias"}

    changes = {"model.model_dict.soft.descriptor": "features:1", f"{HARD_HEAD}.fitting_net": {"neuron": [4]}}
    setup, _ = prepared(with_changes(document, changes))
    assert shared_and_own(setup)[0] == within(names, *(f"descriptor.{start}" for start in at_level_1))
    assert [link.owner for link in setup.sharing.links] == ["Hard"]  # of the lowest level, though it comes second


def test_sections_written_out_twice_share_nothing():
    changes = {f"{HARD_HEAD}.descriptor": SE_E2_A, f"{HARD_HEAD}.fitting_net": NET}
    assert shared_and_own(prepared(two_heads(changes))[0])[0] == set()


def test_case_embedding_goes_by_the_rank_of_the_name():
    setup, told = prepared(two_heads())
    assert {name: model.head.case_embedding.tolist() for name, model in setup.models.items()} == {
        "soft": [0, 1, 0],
        "Hard": [1, 0, 0],
    }
    assert "offsets alone" not in told
    assert "soft, Hard share all their weights" in prepared(two_heads({"model.shared_dict.net.dim_case_embd": 0}))[1]


def test_statistics_are_merged_and_offsets_are_not():
    sel = {"sel": "auto:1.0"}
    models = prepared(two_heads({FEATURES: SE_E2_A | sel}))[0].models
    alone = {
        name: prepared(training_input(systems, {"model.descriptor": SE_E2_A | sel}))[0].tasks[0].model
        for name, systems in {"soft": "soft", "Hard": "hard", "both": ["soft", "hard"]}.items()
    }
    assert alone["soft"].sel != alone["Hard"].sel
    for name, model in models.items():
        assert model.sel == alone["both"].sel
        assert_close(model.offsets, alone[name].offsets, rtol=1e-12)
        for key in ("mean", "std"):
            found, expected = (getattr(each.descriptor.environment, key) for each in (model, alone["both"]))
            assert_close(found, expected, rtol=1e-12)


def test_fparam_counts_with_the_probability_of_its_head():
    changes = {"model.shared_dict.net": NET | {"numb_fparam": 1, "default_fparam": [5.0]}}
    document = two_heads(changes | {"training.model_prob": {"soft": 3, "Hard": 1}})
    write_tree("soft", tree_of([frame | {"fparam": [float(k)]} for k, frame in enumerate(SOFT)]))
    values = np.array([0, 1, 2, 3] * 3 + [5] * len(HARD))
    for model in prepared(document)[0].models.values():
        assert_close(torch.cat(model.usual_inputs()), [values.mean(), values.std()], rtol=1e-12)


def test_probabilities_and_epochs():
    def lengths(changes):
        setup, _ = prepared(two_heads(changes))
        return setup.steps, [task.probability for task in setup.tasks]

    assert lengths({"training.data_dict.Hard.training_data.systems": ["hard", "soft", "hard"]})[1][1] > 0.6
    assert lengths({"training.model_prob": {"Hard": 3, "soft": 1}}) == (8, [0.25, 0.75])
    epochs = {"training.numb_steps": None, "training.num_epoch_dict": {"soft": 1.25, "Hard": 2.5}}
    assert lengths(epochs) == (10, [0.25, 0.75])  # of 2 and of 3 batches


@pytest.mark.parametrize("key", ["numb_epoch", "num_epoch", "num_epochs", "numb_epochs"])
def test_epochs_of_a_single_task(key):
    document = training_input(write_tree("hard", tree_of(HARD)), {"training.numb_steps": None, f"training.{key}": 2.5})
    assert prepared(document)[0].steps == 8


def test_keys_of_model_are_defaults_and_comments_are_no_heads():
    changes = {"model.type_map": ["H", "O"], "model.fitting_net": {"neuron": [5]}, "model.descriptor": "features"}
    changes |= {"model.model_dict": {"_comment": "two", "soft": {}, "Hard": {"fitting_net": {"seed": 1}}}}
    setup, _ = prepared(two_heads(changes | {"loss_dict._comment": "", "training.data_dict._comment": ""}))
    assert [model.config.fitting_net.neuron for model in setup.models.values()] == [[5], [120, 120, 120]]
    assert [model.type_map for model in setup.models.values()] == [["H", "O"]] * 2
    assert within(shared_and_own(setup)[1], "descriptor.") == set()


def test_the_recorded_inputs_give_the_same_models():
    setup, _ = prepared(two_heads({f"{FEATURES}.sel": "auto"}))
    for document in (resolved_input(setup), setup.translated):
        again, _ = prepared(document)
        assert shared_and_own(again) == shared_and_own(setup)
        assert not any(differing(model, again.models[name]) for name, model in setup.models.items())


def test_every_frame_counts_for_the_observed_elements():
    document = two_heads({"model.shared_dict.types": ["O", "H", "C", "N"], f"{FEATURES}.sel": "auto"})
    frames = system_frames(1) * 30
    tree = tree_of(frames) | {"type_map.raw": ["O", "H", "N"], "type.raw": [0] * 8}
    types = np.array([frame["types"] for frame in frames])
    types[17, 0] = 2
    write_tree("soft", tree | {"set.000/real_atom_types.npy": types})
    setup, told = prepared(with_changes(document, {f"{HARD_HEAD}.info": {"source": "made up"}}))
    assert setup.models["soft"].config.info == {"observed_type": ["O", "H", "N"]}
    assert setup.models["Hard"].config.info == {"source": "made up", "observed_type": ["O", "H"]}
    assert "head Hard: no training frame has C N" in told


EPOCHS = {"training.num_epoch_dict": {"soft": 1, "Hard": 1}}
REFUSALS = [
    ({f"{HARD_HEAD}.descriptor": "feature"}, "Hard.descriptor refers to 'feature', which .* lacks.*'features'"),
    ({f"{HARD_HEAD}.descriptor": "types"}, "refers to 'types', but that entry .* is no descriptor"),
    ({f"{HARD_HEAD}.descriptor": "features:1"}, "se_e2_a can be shared only at level 0"),
    ({f"{HARD_HEAD}.descriptor": "features:2"}, "level '2', but a descriptor is shared at level 0 or 1"),
    ({f"{HARD_HEAD}.fitting_net": "net:1"}, "level '1', but a fitting_net is shared at level 0"),
    ({f"{HARD_HEAD}.descriptor": {"type": "hybrid", "list": ["features"]}}, "reference inside a hybrid"),
    ({f"{HARD_HEAD}.descriptor": SE_E2_A | {"neuron": [4]}}, "Hard cannot share the fitting_net of soft: its weight"),
    ({f"{HARD_HEAD}.fitting_net": {}}, "dim_case_embd is 3 in the head soft and 0 in Hard"),
    ({f"{HARD_HEAD}.data_stat_protect": 0.5}, "data_stat_protect is 0.01 in the head soft and 0.5 in Hard"),
    ({f"{HARD_HEAD}.type_map": ["H", "O"]}, "share a descriptor but differ in type_map"),
    ({"model.shared_dict.net.dim_case_embd": 1}, "dim_case_embd is 1, .* raise it to 2"),
    ({"model.shared_dict.net.case_film_embd": True}, "case_film_embd"),
    ({"model.shared_dict.net.type": "dipole"}, "needs loss_dict.soft.type 'tensor'"),
    ({f"{FEATURES}.rcut": -1}, "model.model_dict.soft.descriptor.rcut"),
    ({f"{HARD_HEAD}.model_branch_alias": ["soft"]}, "has 'soft', which is the name of the head soft"),
    ({"model.model_branch_alias": ["x"]}, "has 'x', which is an alias of the head soft"),
    ({"model.lora": {"rank": 2}}, "lora: LoRA is for single-task inputs"),
    ({"model.model_dict": {}}, "model_dict must map the name of each head"),
    ({HARD_HEAD: "soft"}, "model_dict.Hard must be a section"),
    ({"loss": {}}, "'loss' is for single-task inputs"),
    ({"loss_dict": {"soft": {}}}, "loss_dict must name every head, and lacks Hard"),
    ({"training.training_data": {"systems": "soft"}}, "'training_data' is for single-task inputs"),
    ({"training.data_dict.Hard.training_data.batch_size": "filter:1"}, "head Hard: .*leaves no frame"),
    ({"training.model_prob": {"soft": 1}}, "model_prob must name every head, and lacks Hard"),
    ({"training.model_prob": {"soft": 1, "hard": 1}}, "model_prob names 'hard', which is no head"),
    ({"training.model_prob": {"soft": 1, "Hard": -1}}, "model_prob.Hard: input should be greater"),
    ({"training.model_prob": {"soft": 0, "Hard": 0}}, "every head a weight of 0"),
    ({"training.num_epochs": 1}, "'num_epochs' is for single-task inputs; .* num_epoch_dict"),
    (EPOCHS, "either numb_steps or num_epoch_dict"),
    (EPOCHS | {"training.numb_steps": None, "training.model_prob": {"soft": 1, "Hard": 1}}, "leave model_prob out"),
    ({"training.numb_steps": None, "training.num_epoch_dict": {"soft": 1, "Hard": 0}}, "num_epoch_dict.Hard"),
]


@pytest.mark.parametrize(("changes", "message"), REFUSALS, ids=[message[:40] for _, message in REFUSALS])
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        prepared(two_heads(changes))
