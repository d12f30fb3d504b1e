"""A model that is cut to some of its elements is the same function of those, and export sees to that."""

import itertools

import numpy as np
import pytest
import torch
from cases import CASES
from support import assert_close, model_file, new_model, parameters_for, quietly, random_frame

from dpaot.export import export
from dpaot.model import Model, load
from dpaot.model.formats import save
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact

NAMES = ["O", "H", "C"]
ATTENTION = {"type": "se_atten_v2", "attn_layer": 0, "sel": 12}
DESCRIPTORS = {
    "se_e2_a": {"sel": [3, 6, 4], "exclude_types": [[0, 2]]},
    "one side": {"sel": [3, 0, 4], "type_one_side": True},
    "type net": {"sel": [3, 6, 4], "type_embedding": {"neuron": [3, 6]}, "exclude_types": [[1, 2]]},
    "attention": {"type": "se_atten", "attn_layer": 1, "attn": 4, "sel": 12, "tebd_dim": 3, "use_tebd_bias": True},
    "strip": {**ATTENTION, "tebd_dim": 2, "exclude_types": [[2, 2]]},
    "electrons": {**ATTENTION, "use_econf_tebd": True},
}
HEADS = {
    "no atom_ener": {"atom_ener": [None]},
    "first atom_ener": {"atom_ener": [-1.0]},
    "middle atom_ener": {"atom_ener": [None, -1.0], "numb_aparam": 1},
    "last atom_ener": {"atom_ener": [None, None, 0.0], "numb_fparam": 1},
    "dipole": {"type": "dipole", "sel_type": [0, 2]},
    "polar": {"type": "polar", "scale": [1.0, 2.0, 3.0], "sel_type": 1},
}
SUBSETS = [["O"], ["H"], ["C"], ["C", "O"], ["H", "C", "O"]]


def outputs(model, names):
    """Of each atom, in a frame that is crowded enough for caps to bind."""
    coords, types, box = random_frame(0, n=12, n_types=len(names), side=5.0)
    runtime = Runtime(model, "cpu")
    parameters = parameters_for(runtime, types)
    result = quietly(runtime.evaluate, coords, np.array(names)[types], box, atomic=True, **parameters)
    return result.atom_tensor if result.forces is None else np.c_[result.atom_energy, result.forces]


def assert_cuts_agree(model, subsets, path):
    for names in subsets:
        save(path, model.with_elements(names))
        assert_close(outputs(load(path), names), outputs(model, names), atol=1e-11, err_msg=str(names))


@pytest.mark.slow
@pytest.mark.parametrize(("descriptor", "head"), list(itertools.product(DESCRIPTORS, HEADS)))
def test_options_that_go_by_type(descriptor, head, tmp_path):
    exclusions = {"pair_exclude_types": [[0, 1]], "atom_exclude_types": [0]} if "middle" in head else {}
    model = new_model(DESCRIPTORS[descriptor], HEADS[head], capped=True, type_map=NAMES, **exclusions)
    model.head.net_bias.normal_(generator=torch.Generator().manual_seed(0))
    assert_cuts_agree(model, SUBSETS, tmp_path / "cut.pt")


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [pytest.param(each.name, marks=[pytest.mark.full] * each.pretrained) for each in CASES if "." not in each.name],
)
def test_reference_models(case, tmp_path):
    model = load(model_file(case)).in_precision("float64")
    first, last = model.type_map[0], model.type_map[-1]
    assert_cuts_agree(model, [[last], [last, first]], tmp_path / "cut.pt")


def test_a_cut_can_be_cut_again():
    model = new_model(DESCRIPTORS["type net"], HEADS["last atom_ener"], capped=True, type_map=NAMES)
    twice = model.with_elements(["H", "O"]).with_elements(["O"])
    assert_close(outputs(twice, ["O"]), outputs(model, ["O"]), atol=1e-11)


def test_selected_types_follow_their_elements():
    model = new_model(fitting_net=HEADS["dipole"], type_map=NAMES)
    assert model.with_elements(["H", "C"]).config.fitting_net.selected == [1]


@pytest.mark.slow
def test_export_without_the_only_atom_ener(tmp_path):
    model = new_model(ATTENTION, {"atom_ener": [0.0, None]})
    path = export(model, tmp_path / "cut", programs=["fused"], elements=["H"])
    assert_close(outputs(path, ["H"]), outputs(model, ["H"]), atol=1e-6)


def shifted(method, shift):
    """The method of `Model`, but for a fault in the offsets of what it returns in float32 or with one element."""

    def faulty(self, argument):
        model = method(self, argument)
        if argument in ("float32", ["H"]):
            model.head.out_bias += shift
        return model

    return faulty


@pytest.mark.parametrize("program", ["fused", "torchscript"])
def test_a_faulty_cut_is_caught(here, monkeypatch, program):
    monkeypatch.setattr(Model, "with_elements", shifted(Model.with_elements, 1e-8))
    with pytest.raises(RuntimeError, match=r"differs from its source by 1\.0e-08 in atom_energy.*without --elements"):
        export(new_model(), "cut", programs=[program], elements=["H"])
    assert not list(here.iterdir())


def test_a_faulty_cast_is_caught(here, monkeypatch):
    monkeypatch.setattr(Model, "in_precision", shifted(Model.in_precision, 0.1))
    with pytest.raises(RuntimeError, match=r"in float32, the model differs from its source by 1\.0e-01"):
        export(new_model(), "cast", programs=["fused"], precision="float32")
    assert not list(here.iterdir())


@pytest.mark.compiles
def test_errors_are_measured_against_the_source(here, monkeypatch):
    monkeypatch.setattr(Model, "in_precision", shifted(Model.in_precision, 1e-3))
    path = export(new_model(), "cast", programs=["torchscript"], precision="float32", elements=["H", "O"])
    assert Artefact(path).programs[0].error["atom_energy"] == pytest.approx(1e-3, abs=1e-5)
