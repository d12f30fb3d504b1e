"""Fine-tuning that adds elements, and fine-tuning by low-rank corrections."""

import numpy as np
import pytest
import torch
from data_support import labelled, system_frames, train, training_input, tree_of, weights, with_changes, write_tree
from support import assert_close, example_input, model_file, new_model, quietly, random_frame

from dpaot.model import load
from dpaot.model.added_elements import donors_for, with_added
from dpaot.model.formats import save
from dpaot.runtime import Runtime

WITH_EMBEDDING = [
    "dpa1_v2_attention",
    "dpa1_default",
    "dpa2_small",
    "dpa3",
    "dpa4_mini",
    "dpa4_zbl",
    "dpa4c_modes",
    "se_e3_tebd",
    "tf_se_atten",
    "tf_type_embedding",
]
ATTENTION = {"type": "se_atten_v2", "attn_layer": 0, "sel": 20, "rcut": 3.5}


def results(model, names, frame=None):
    coords, types, box = frame or random_frame(0, n=8, n_types=len(names), side=5.5)
    inputs = {each.name: np.ones(each.width) for each in model.config.inputs}
    found = quietly(Runtime(model, "cpu").evaluate, coords, np.array(names)[types], box, atomic=True, **inputs)
    return np.c_[found.atom_energy, found.forces]


@pytest.mark.parametrize("case", WITH_EMBEDDING)
def test_an_added_element_changes_nothing_and_can_learn_by_itself(case, tmp_path):
    model = load(model_file(case)).in_precision("float64")
    old = model.type_map
    save(tmp_path / "larger.pt", with_added(model, {"Xe": old[0]}).with_elements(["Xe", *old[::-1]]))
    larger = load(tmp_path / "larger.pt")
    assert_close(results(larger, old), results(model, old), atol=1e-12)
    assert larger.unseen_types == (0,)
    assert np.abs(results(larger, ["Xe"])[:, 1:]).max() > 1e-5  # no cap hides it

    vectors = larger.type_vectors()
    assert_close(vectors[0].detach(), vectors[-1].detach(), atol=1e-15)
    trained = [each for each in larger.parameters() if each.requires_grad]
    slopes = torch.autograd.grad((vectors[0] - vectors[-1]).sum(), trained, allow_unused=True)
    assert any(slope is not None and slope.abs().max() > 0.5 for slope in slopes)


def test_a_hybrid_and_a_core_get_new_elements():
    parts = [
        ATTENTION | {"neuron": [4, 8], "tebd_dim": 2},
        {"type": "se_e3_tebd", "sel": 20, "rcut": 3.0, "neuron": [2]},
    ]
    model = new_model(ATTENTION, zbl=0.8)
    hybrid = model.config.model_dump() | {"descriptor": {"type": "hybrid", "list": parts}}
    model = type(model)(type(model.config).model_validate(hybrid)).with_core(0.8)
    larger = with_added(model, {"C": "O"})
    assert_close(results(larger, ["O", "H"]), results(model, ["O", "H"]), atol=1e-12)
    assert larger.config.zbl["O-H"] == 0.8
    assert larger.config.zbl["C-C"] == pytest.approx(0.8 * 2 * 0.76, abs=2e-4)


def test_the_donor_is_near_in_size_and_was_trained():
    model = new_model(ATTENTION, type_map=["H", "O", "Cu", "Au"], info={"observed_type": ["H", "O", "Cu"]})
    assert donors_for(model, ["O", "N", "Pt"]) == {"N": "O", "Pt": "Cu"}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("se_e2_a", "se_e2_a has no type embedding"),
        ("hybrid", "has no type embedding"),
        ("tf_se_atten_v2_compressed", "a compressed model cannot"),
        ("linear", "cannot be given new elements"),
    ],
)
def test_models_that_cannot_learn_new_elements(case, message):
    model = load(model_file(case))
    with pytest.raises(ValueError, match=message):
        with_added(model, {"Xe": model.type_map[0]})


@pytest.fixture
def with_carbon(here):
    """An input for data with a third element, in which the model of old.pt is right but for that one's offset."""
    old = new_model(ATTENTION)
    save("old.pt", old)
    teacher = Runtime(with_added(old, {"C": "H"}))  # though O is nearer in size
    for k in range(4):
        frame = labelled(k, types=[0] * (k + 1) + [1] * (k % 2 + 1) + [2] * (6 - k - k % 2))
        result = quietly(teacher.evaluate, frame["coord"], frame["types"], frame["box"])
        frame["force"] = result.forces
        frame["energy"] = result.energy + 7 * np.sum(frame["types"] == 2) + 0.01 * (-1) ** (k // 2 + k)
        write_tree(here / "data" / str(k), tree_of([frame]) | {"type_map.raw": ["O", "H", "C"]})
    document = training_input("data", {"training.numb_steps": 0, "training.training_data.batch_size": 1})
    return document | {"model": {"type_map": ["C", "H", "O"]}}


def test_fine_tuning_starts_with_the_old_results(with_carbon, capsys):
    assert train(with_carbon, "--finetune", "old.pt", "--use-pretrain-script") == 0
    assert "C is new, and starts as a copy of H" in "".join(capsys.readouterr())
    old, new = load("old.pt"), load("model.ckpt.pt")
    assert_close(results(new, ["O", "H"]), results(old, ["O", "H"]), atol=1e-12)
    assert_close(new.offsets[0], old.offsets[1] + 7, atol=0.01)
    assert new.unseen_types == ()


def test_old_offsets_move_if_the_data_have_another_zero(with_carbon):
    old = load("old.pt")
    offsets = old.offsets.clone()
    old.offsets[:] += 100
    save("old.pt", old)
    assert train(with_carbon, "--finetune", "old.pt", "--use-pretrain-script") == 0
    assert_close(load("model.ckpt.pt").offsets[[2, 1]], offsets, atol=0.05)


def test_only_fine_tuning_adds_elements(with_carbon, capsys):
    assert train(with_carbon, "--init-model", "old.pt", "--use-pretrain-script") == 1
    assert "it lacks C, and only --finetune adds elements" in capsys.readouterr().err


@pytest.fixture
def lora_input(here):
    save("base.pt", load(model_file("dpa4_lora")))
    document = training_input(write_tree(here / "data", tree_of(system_frames(2))), {"training.numb_steps": 2})
    changes = {"training.save_freq": 1, "training.training_data.batch_size": 1, "optimizer.type": "HybridMuon"}
    return with_changes(document | {"model": {"type": "dpa4", "lora": {"rank": 2, "alpha": 3}}}, changes)


@pytest.mark.slow
def test_lora_trains_corrections_and_restarts_exactly(lora_input):
    assert train(lora_input, "--finetune", "base.pt", "--use-pretrain-script") == 0
    base, tuned, at_the_end = load("base.pt"), load("model.ckpt.pt"), weights()
    before = base.state_dict()
    changed = {name for name, value in tuned.state_dict().items() if name in before and not value.equal(before[name])}
    kinds = {name.rpartition(".")[2] for name in changed}
    assert kinds >= {"gain", "bias", "Wq", "Wk", "Wa", "We", "w_logit", "zeta", "log_scale", "matrix"}
    assert not kinds & {"embedding", "omega", "weight", "W_1", "W_2", "W0", "W_mix", "basis", "W_gate", "W_expand", "0"}

    merged = tuned.merged()
    assert merged.config.lora is None
    assert not merged.descriptor.read_out.W_1.equal(base.descriptor.read_out.W_1)
    assert_close(results(merged, ["O", "H"]), results(tuned, ["O", "H"]), atol=1e-12)
    assert_close(results(tuned.with_elements(["H"]), ["H"]), results(tuned, ["H"]), atol=1e-12)

    assert train(lora_input, "--restart", "model.ckpt-1.pt", "--use-pretrain-script") == 0
    assert_close(weights(), at_the_end, atol=0)


def test_lora_starts_from_the_same_function():
    model = load(model_file("dpa4_lora"))
    adapted = model.with_lora(type(model.config).model_validate(model.config.model_dump() | {"lora": {"rank": 3}}).lora)
    assert_close(results(adapted, ["O", "H"]), results(model, ["O", "H"]), atol=0)


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--finetune", "base.pt"]])
def test_the_example_input_with_lora(here, flags):
    document = example_input("dpa4_lora")
    document["training"]["numb_steps"] = 2
    section = document["model"]
    save("base.pt", new_model(section["descriptor"] | {"type": "dpa4"}, section["fitting_net"], type="dpa4"))
    assert train(document, *flags) == 0
    assert any(factors.up.any() for factors in load("model.ckpt.pt").lora.factors)


def test_lora_cannot_add_elements(lora_input, capsys):
    document = with_changes(lora_input, {"model.type_map": ["O", "H", "C"]})
    assert train(document, "--finetune", "base.pt", "--use-pretrain-script") == 1
    assert "could not learn C" in capsys.readouterr().err
