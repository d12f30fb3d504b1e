"""Runs that start from a multi-task file, and multi-task runs that start from any file."""

import numpy as np
import pytest
from data_support import training_input, tree_of, with_changes, write_tree
from multitask_support import HARD, NET, SOFT, differing, evaluated, prepared, two_heads
from support import FIXTURES, assert_close

from dpaot.model import load
from dpaot.model.formats import save

DPA1 = {"type": "se_atten_v2", "sel": 30, "rcut": 3.5, "neuron": [4, 8], "attn_layer": 0}  # it has no seed
BASE = {"model.shared_dict.features": DPA1, "model.shared_dict.types": ["O", "H", "C"]}
OWN_NETS = {f"model.model_dict.{name}.fitting_net": NET | {"seed": k} for k, name in enumerate(["soft", "Hard"])}


def pretrained(changes=()):
    """Its head `soft` has also seen carbon."""
    notes = {"model.model_dict.soft.info.observed_type": ["C"], "model.model_dict.Hard.model_branch_alias": ["stiff"]}
    models = prepared(two_heads(BASE | notes | dict(changes)))[0].models
    save("source.pt", models)
    return models


def heads_on_hard_data(heads, changes=()):
    """`heads` has the keys of each beyond the shared ones."""
    document = two_heads(BASE | dict(changes))
    shared, data = {"type_map": "types", "descriptor": "features"}, document["training"]["data_dict"]["Hard"]
    document["model"]["model_dict"] = {name: shared | {"fitting_net": NET} | keys for name, keys in heads.items()}
    document["loss_dict"] = {name: {} for name in heads}
    document["training"]["data_dict"] = dict.fromkeys(heads, data)
    return document


def mean_error(model, frames=HARD):
    return np.mean([evaluated(model, frame).energy - frame["energy"] for frame in frames])


def test_each_head_takes_what_it_names(here):
    source = pretrained(OWN_NETS)
    heads = {"a": {"finetune_head": "stiff"}, "soft": {}, "Hard": {"finetune_head": "RANDOM"}, "SOFT": {}}
    setup, told = prepared(heads_on_hard_data(heads), "finetune", "source.pt")
    models = setup.models
    assert differing(models["a"], source["Hard"]) == {"head.out_bias"}
    assert mean_error(models["a"]) == pytest.approx(0, abs=1e-9)
    assert differing(models["soft"], source["soft"]) == set()
    for name in ("Hard", "SOFT"):
        changed = differing(models[name], source["Hard"])
        assert "head.net.layers.0.matrix" in changed
        assert all(key.startswith("head.") for key in changed)
        assert not models[name].head.case_embedding.any()
        assert_close(models[name].offsets, source["Hard"].offsets, atol=1e-12)  # both are fitted to these labels
    assert [model.config.observed_elements for model in models.values()] == [
        ["O", "H"],
        ["O", "H", "C"],
        *[["O", "H"]] * 2,
    ]
    assert "head SOFT: it gets a new fitting net; for that of soft" in told
    assert "replace" not in told


def test_warnings_of_sharing_that_loses_something(here):
    def told(heads):
        document = heads_on_hard_data({name: keys | {"fitting_net": "net"} for name, keys in heads.items()})
        return prepared(document, "finetune", "source.pt")[1]

    source = pretrained()
    old, new = {"finetune_head": "soft"}, {"finetune_head": "RANDOM"}
    assert "a, b share all their weights and have the same case embedding" in told({"a": old, "b": old})
    assert "list it before a in model_dict" in told({"a": new, "b": old})
    quiet = told({"a": old, "b": new, "Hard": {}})
    assert "share" not in quiet

    document = heads_on_hard_data({"a": old | {"fitting_net": "net"}, "b": new | {"fitting_net": "net"}})
    changed = differing(prepared(document, "finetune", "source.pt")[0].models["b"], source["soft"])
    assert changed == {"head.case_embedding", "head.out_bias"}
    pretrained(OWN_NETS)
    assert "the head Hard shares the fitting_net of soft, whose weights replace" in told({"soft": {}, "Hard": {}})


def test_description_from_the_file_and_a_new_element(here):
    source = pretrained()
    heads = {"soft": {}, "a": {"finetune_head": "Hard"}, "b": {"finetune_head": "Hard"}, "c": {}}
    heads = {name: keys | {"fitting_net": "net"} for name, keys in heads.items()}
    changes = {"model.shared_dict": {"types": ["O", "H", "N", "C"], "features": {}, "net": {}}}
    document = heads_on_hard_data(heads, changes)
    write_tree("hard", tree_of(HARD) | {"type_map.raw": ["O", "N"]})
    setup, told = prepared(document, "finetune", "source.pt", use_pretrain_script=True)
    assert mean_error(setup.models["soft"], SOFT) == pytest.approx(mean_error(source["soft"], SOFT), abs=1e-12)
    with_nitrogen = [frame | {"types": 2 * frame["types"]} for frame in HARD]
    assert mean_error(setup.models["a"], with_nitrogen) == pytest.approx(0, abs=1e-9)
    assert setup.models["a"].config.model_branch_alias == []
    assert setup.models["a"].config.observed_elements == ["O", "H", "N"]
    assert setup.models["c"].config.observed_elements == ["O", "N"]
    assert "replace" not in told


def test_an_element_that_one_head_adds_suits_that_head(here):
    """The owner's data lack it. Carbon is nearest in size, but the labels are those of the model for hydrogen."""
    source = pretrained()["soft"]
    frames = [frame | {"force": evaluated(source, frame).forces} for frame in HARD]
    changes = {"model.shared_dict.types": ["O", "H", "C", "Si"], "model.model_dict.Hard.finetune_head": "soft"}
    document = two_heads(BASE | changes | {"model.model_dict.Hard.fitting_net": NET})
    write_tree("hard", tree_of(frames) | {"type_map.raw": ["O", "Si"]})
    setup, told = prepared(document, "finetune", "source.pt")
    with_silicon = frames[0] | {"types": 3 * frames[0]["types"]}
    assert_close(evaluated(setup.models["Hard"], with_silicon).forces, frames[0]["force"], atol=1e-12)
    assert "no training frame has" not in told


def test_a_head_that_keeps_its_offsets_warns_of_elements_without_one(here):
    pretrained()
    document = two_heads(BASE)
    write_tree("hard", tree_of(HARD) | {"type_map.raw": ["O", "C"]})
    assert (
        "head Hard: it keeps its offsets, which were never fitted for C"
        in prepared(document, "finetune", "source.pt")[1]
    )


def test_single_task_from_a_head(here):
    source = pretrained(OWN_NETS)
    document = with_changes(training_input("soft"), {"model": {"finetune_head": "stiff"}})
    for branch, name in ((None, "Hard"), ("soft", "soft")):
        model = prepared(document, "finetune", "source.pt", branch, True)[0].tasks[0].model
        assert differing(model, source[name]) == {"head.out_bias"}
        assert model.config.observed_elements == source[name].config.observed_elements


def test_a_new_net_goes_on_the_first_descriptor_of_the_file(here):
    source = pretrained(
        {"model.model_dict.Hard.descriptor": DPA1, "model.model_dict.Hard.model_branch_alias": ["Default"]}
    )
    setup, _ = prepared(training_input("soft", {"model": {}}), "finetune", "source.pt", None, True)
    changed = {name: differing(setup.tasks[0].model, model) for name, model in source.items()}
    assert [name for name in source if any(key.startswith("descriptor") for key in changed[name])] == ["Hard"]


def test_heads_from_files_of_deepmd(here):
    changes = {"model.shared_dict.features": {}, "model.shared_dict.types": ["O", "H"]}
    files = {FIXTURES / "containers" / "multitask.pt": ("zz", "aa"), FIXTURES / "se_e2_a" / "model.pt": ["Default"] * 2}
    for path, names in files.items():
        heads = {f"task{k}": {"finetune_head": name} for k, name in enumerate(names)}
        setup, _ = prepared(heads_on_hard_data(heads, changes), "finetune", path, use_pretrain_script=True)
        for model, name in zip(setup.models.values(), names, strict=True):
            assert differing(model, load(path, name).with_elements(["O", "H"])) == {"head.out_bias"}


@pytest.mark.parametrize(
    ("head", "start", "message"),
    [
        ({"finetune_head": "hard"}, ["finetune"], "head a: source.pt has no head 'hard' in this spelling; it has Hard"),
        ({"finetune_head": "x"}, ["finetune"], "has no head 'x'; it has Hard, soft"),
        ({}, ["finetune", "soft"], "--model-branch is for single-task inputs"),
        ({}, ["init"], "has no head 'a'.* use --finetune"),
    ],
)
def test_refusals(here, head, start, message):
    pretrained()
    with pytest.raises(ValueError, match=message):
        prepared(heads_on_hard_data({"a": head}), start[0], "source.pt", *start[1:])
