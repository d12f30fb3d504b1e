"""Stand-ins for the published models: every head and feature, charge and spin, and elements that a head never saw."""

import warnings

import numpy as np
import pytest
from cases import CASES, rows
from data_support import system_frames, tree_of, write_tree
from support import DEVICE, FRAMES, assert_close, case_folder, command, model_file, new_model, quietly, reference_frame

from dpaot.export import export
from dpaot.model import load
from dpaot.model.formats import save
from dpaot.runtime import Committee, Runtime
from dpaot.runtime.arguments import to_frames
from dpaot.runtime.compat import DeepPot
from dpaot.runtime.integrations.features import Features

STAND_INS = [case.name for case in CASES if case.name.startswith("published_")]
MULTITASK = ["published_dpa2_4", "published_dpa3_1", "published_dpa3_2", "published_dpa3_3"]
PROGRAMS = [pytest.param(kind, marks=pytest.mark.full) for kind in ("native", "torchscript")]


def stored(case, name):
    with np.load(case_folder(case) / f"{name}.npz") as file:
        return dict(file)


def test_each_case_eagerly_on_one_frame(runtime):
    """`make test-full` has all frames and programs."""
    for case in filter(lambda case: case.pretrained, CASES):
        inputs, expected = reference_frame(case.name, "cluster")
        found = quietly(runtime(case.name, "eager").evaluate, **inputs)
        assert_close(found.forces, expected["forces"], atol=1e-11, err_msg=case.name)
        assert_close(found.energy, expected["energy"], atol=1e-11, err_msg=case.name)


@pytest.mark.parametrize("backend", ["eager", *PROGRAMS])
@pytest.mark.parametrize(
    "case", [*(pytest.param(each, marks=pytest.mark.full) for each in MULTITASK[:3]), MULTITASK[3]]
)
def test_every_head(case, backend, tmp_path):
    expected = stored(case, "heads")
    heads = {key.partition(".")[0] for key in expected}
    assert len(heads) == 3
    for head in heads:
        model = load(model_file(case), head)
        source = model if backend == "eager" else export(model, tmp_path / head, programs=[backend], device="cpu")
        opened = Runtime(source, "cpu", threads=1)
        assert opened.backend == backend
        for frame in FRAMES:
            found = quietly(opened.evaluate, **reference_frame(case, frame)[0], atomic=True)
            for name in ("energy", "forces", "virial", "atom_energy"):
                assert_close(getattr(found, name), expected[f"{head}.{frame}.{name}"], atol=1e-11, err_msg=head)


@pytest.mark.full
@pytest.mark.parametrize("backend", ["native", "torchscript"])
@pytest.mark.parametrize("case", STAND_INS)
def test_features(artefact, case, backend):
    expected, (inputs, _) = stored(case, "features"), reference_frame(case, "cluster")
    model = DeepPot(artefact(case, backend))
    arguments = inputs.pop("coords"), None, inputs.pop("types")
    descriptor, last_layer = expected["cluster.descriptor"], expected["cluster.fitting_last_layer"]
    assert_close(model.eval_descriptor(*arguments, **inputs), descriptor.reshape(1, *descriptor.shape[-2:]), atol=1e-11)
    assert_close(model.eval_fitting_last_layer(*arguments, **inputs)[0], last_layer.squeeze(), atol=1e-11)
    vectors = model.eval_typeebd()
    assert len(vectors) == 119
    assert not vectors[-1].any()
    if "type_embedding" in expected:
        assert_close(vectors, expected["type_embedding"], atol=1e-11)


@pytest.mark.slow
def test_features_of_a_model_with_a_net_for_each_type(committee):
    """The last layer turns them into the atoms' energies. Padding has rows of zeros."""
    frame, model = system_frames(1)[0], DeepPot(committee[0])
    types = np.array([*frame["types"][:-1], -1])
    arguments = frame["coord"], frame["box"], types
    descriptor, last_layer, total = model.eval_embedding(*arguments, dtype="native")
    head = load(committee[0]).head.requires_grad_(False)
    last = head.net.stages()[-1]
    offsets = (last.bias + head.net_bias + head.out_bias).numpy()[types, 0]
    energies = (last_layer[0] * last.matrix.numpy()[types, :, 0]).sum(1) + offsets
    assert_close(energies[:-1], model.eval(*arguments, atomic=True)[3][0, :-1, 0], atol=1e-6)
    assert descriptor.shape == (1, 8, 32)
    assert not descriptor[0, -1].any()
    assert_close(total, last_layer.sum(1), atol=1e-14)
    assert model.eval_embedding(*arguments)[0].dtype == np.float32
    with pytest.raises(ValueError, match="se_e2_a has no type embedding"):
        model.eval_typeebd()
    with pytest.raises(ValueError, match="choose fp32"):
        model.eval_descriptor(*arguments, dtype="half")


def test_eval_desc_writes_a_file_for_each_system(here):
    model, frames = new_model(), system_frames(3)
    save("model.pt", model)
    write_tree(here / "all" / "water", tree_of(frames))
    assert command("dp", "eval-desc", "-m", "model.pt", "-s", "all") == 0
    found = np.load("desc/water.npy")
    runtime = Runtime(model)
    coords, boxes = ([frame[key] for frame in frames] for key in ("coord", "box"))
    checked, _ = to_frames(runtime._info, coords, frames[0]["types"], boxes, None, {})
    assert_close(found, Features(model, "cpu").of_atoms(checked)[0], atol=0)
    assert found[0].std() > 0

    write_tree(here / "all" / "cold" / "water", tree_of(frames[:1]))
    assert command("dp", "eval-desc", "-m", "model.pt", "-s", "all", "-o", "both", "--dtype", "fp32") == 0
    assert sorted(path.name for path in (here / "both").iterdir()) == ["all_water.npy", "cold_water.npy"]
    assert np.load("both/cold_water.npy").dtype == np.float32


@pytest.mark.parametrize(
    ("charge_spin", "message"),
    [
        (None, r"needs charge_spin \(2 per frame\) and has no default"),
        ([0.5, 1], r"charge_spin is \[0.5, 1\]; it must be whole numbers, from -100 to 99 and from 0 to 99"),
        ([100, 1], "must be whole numbers"),
        ([-101, 1], "must be whole numbers"),
        ([0, -1], "must be whole numbers"),
        ([0, np.nan], "not finite"),
        ([0], "charge_spin has shape"),
    ],
)
def test_bad_charge_spin(runtime, charge_spin, message):
    inputs, _ = reference_frame("dpa3_charge_spin", "cluster")
    with pytest.raises(ValueError, match=message):
        runtime("dpa3_charge_spin", "eager").evaluate(**inputs | {"charge_spin": charge_spin})


def test_charge_spin_for_a_model_that_takes_none(runtime):
    inputs, _ = reference_frame("published_dpa3_2", "cluster")
    with pytest.raises(ValueError, match="takes none; if its two fparam are the charge"):
        runtime("published_dpa3_2", "eager").evaluate(**inputs, charge_spin=[0, 1])
    inputs, _ = reference_frame("se_e2_a", "cluster")
    with pytest.raises(ValueError, match=r"charge_spin was given, but the model takes none$"):
        runtime("se_e2_a", "eager").evaluate(**inputs, charge_spin=[0, 1])


@pytest.mark.parametrize(
    ("case", "backend"), rows(lambda case: case.name.endswith("charge_spin"), ("eager", "native", "torchscript"))
)
def test_each_frame_of_a_batch_has_its_own_charge_and_spin(runtime, case, backend):
    inputs, _ = reference_frame(case.name, "cluster")
    states = [[-100, 0], [99, 99], [0, 1], [1, 2]]
    evaluate = runtime(case.name, backend).evaluate
    singly = [quietly(evaluate, **inputs | {"charge_spin": state}).forces for state in states]
    together = quietly(evaluate, **inputs | {"coords": [inputs["coords"]] * 4, "charge_spin": states})
    assert_close(together.forces, singly, atol=1e-12)
    assert np.abs(singly[2] - singly[3]).max() > 1e-6
    exact = quietly(runtime(case.name, "eager").evaluate, **inputs | {"charge_spin": states[0]})
    assert_close(singly[0], exact.forces, atol=1e-11)


@pytest.mark.full
def test_charge_spin_in_the_other_python_drivers(artefact):
    path = artefact("dpa4_charge_spin", "native")
    inputs, expected = reference_frame("dpa4_charge_spin", "cluster")
    model = DeepPot(path)
    assert model.has_chg_spin_ebd()
    assert model.has_default_chg_spin()
    _, forces, _ = model.eval(inputs["coords"], None, inputs["types"], charge_spin=inputs["charge_spin"][None])
    assert_close(forces[0], expected["forces"], atol=1e-11)
    assert_close(Committee([path, path]).evaluate(**inputs).forces, expected["forces"], atol=1e-11)


def warnings_for(runtime, *structures):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for names in structures:
            runtime.evaluate([[0, 0, 0], [2, 0, 0]], names, None)
    return [str(each.message).partition(", so")[0] for each in caught]


@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_an_element_that_a_head_never_saw_is_named_once(device):
    runtime = Runtime(load(model_file("published_dpa3_1")), device)
    assert warnings_for(runtime, ["H", "Sn"]) == []
    said = warnings_for(runtime, ["H", "Fe"], ["Fe", "Fe"], ["Fe", "O"], ["N", "C"])
    assert said == [f"the model was not trained on {names}" for names in ("Fe", "O", "C, N")]


def test_without_a_record_the_offsets_tell_what_was_seen():
    model = new_model(type_map=["O", "H", "C"])
    assert model.unseen_types == ()
    model.offsets[2] = 0
    assert warnings_for(Runtime(model), ["O", "C"]) == ["the model was not trained on C"]
    assert model.with_elements(["C"]).unseen_types == (0,)
    preset = model.config.model_copy(update={"preset_out_bias": {"energy": [None, None, 0.0]}})
    assert model.rebuilt(preset).unseen_types == ()
    model.offsets[:] = 0
    assert model.unseen_types == ()
