"""TensorFlow graphs: their forms, what is refused, and the commands on them. test_reference.py has their numbers."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from cases import CASES
from data_support import system_frames, train, training_input, tree_of, write_tree
from google.protobuf import text_format
from graph_support import EditedGraph, as_version_0_12
from support import (
    FRAMES,
    assert_close,
    case_folder,
    command,
    model_file,
    parameters_for,
    quietly,
    random_frame,
    reference_frame,
    shared,
)

from dpaot.export import export
from dpaot.model import load
from dpaot.model.formats import save
from dpaot.runtime import Runtime

GRAPHS = [case.name for case in CASES if case.name.startswith("tf_")]


def outputs(model, coords, types, box):
    runtime = model if isinstance(model, Runtime) else Runtime(model, "cpu")
    names = np.array(runtime.type_map)[types] if np.asarray(types).dtype.kind == "i" else types
    parameters = parameters_for(runtime, [len(name) + ord(name[0]) for name in names])
    out = quietly(runtime.evaluate, coords, names, box, atomic=True, **parameters)
    return out.atom_tensor if out.forces is None else np.column_stack([out.atom_energy, out.forces])


def assert_gives(model, case, tolerance=1e-10):
    for frame in FRAMES:
        inputs, expected = reference_frame(case, frame)
        found = Runtime(model).evaluate(**inputs, atomic=True)
        for name, value in expected.items():
            assert_close(getattr(found, name), value, atol=tolerance)


def test_float32_graph_matches_to_its_rounding():
    assert_gives(load(model_file("tf_float32")), "tf_float32", 1e-6)


def test_molybdenum():
    folder = shared("data/models/molybdenum")
    runtime, expected = Runtime(load(folder / "model.pb")), np.load(folder / "expected.npz")
    for frame in ("cubic", "triclinic"):
        found = runtime.evaluate(*(expected[f"{frame}.{name}"] for name in ("coords", "types", "box")))
        for name in ("energy", "forces", "virial"):
            assert_close(getattr(found, name), expected[f"{frame}.{name}"], atol=1e-10)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_text_form(tmp_path, encoding, newline):
    text = "# a comment\n" + text_format.MessageToString(EditedGraph("tf_type_embedding").graph)
    (tmp_path / "graph.pbtxt").write_text(text, encoding, newline=newline)
    assert_gives(load(tmp_path / "graph.pbtxt"), "tf_type_embedding")


def test_order_of_the_nodes_does_not_matter(tmp_path):
    graph = EditedGraph("tf_v1_polar")
    nodes = list(graph.graph.node)
    random.Random(0).shuffle(nodes)
    graph.graph = type(graph.graph)(node=nodes)
    assert_gives(load(graph.save(tmp_path / "graph.pb")), "tf_v1_polar")


def test_graph_without_names(here, capsys):
    model = load(as_version_0_12(here / "old.pb"))
    assert model.type_map == ["Type_0", "Type_1"]
    assert_gives(model, "tf_v1")
    with pytest.raises(ValueError, match="--type-map"):
        Runtime(model).evaluate([[0, 0, 0]], ["O"])
    assert command("dp-export", "old.pb", "--type-map", "O") == 1
    assert "has 2 type(s)" in capsys.readouterr().err
    assert command("dp-export", model_file("tf_v1"), "-o", "new", "--type-map", "H,O") == 1
    assert "are O, H already" in capsys.readouterr().err


@pytest.mark.slow
def test_names_given_at_export(here):
    as_version_0_12(here / "old.pb")
    assert command("dp-export", "old.pb", "--type-map", "O,H", "--programs", "fused", "--tolerance", 0.01) == 0
    assert Runtime("old.dpaot").type_map == ["O", "H"]
    assert_gives(load("old.dpaot"), "tf_v1")


@pytest.mark.parametrize(
    ("listed", "names"), [("O H C N", ["O", "H"]), ("O", ["O", "Type_1"]), ("Fe Fe", ["Fe", "Fe_1"])]
)
def test_odd_lists_of_names(tmp_path, listed, names):
    graph = EditedGraph("tf_v1")
    graph.set_text("model_attr/tmap", listed)
    assert load(graph.save(tmp_path / "graph.pb")).type_map == names


def test_cap_goes_by_each_type_alone():
    """Fifty nearer atoms of one type do not push out the only one of the other, as they would in PyTorch."""
    model = load(model_file("tf_se_e2_a"))
    directions = np.random.default_rng(0).normal(size=(50, 3))
    shell = directions / np.linalg.norm(directions, axis=1)[:, None] * np.linspace(2, 3, 50)[:, None]
    coords, types = np.vstack([[0, 0, 0], [3.5, 0, 0], shell]), np.array([0, 1] + [0] * 50)
    kept = 2 + model.sel[0]
    expected = outputs(model, coords[:kept], types[:kept], None)[0, 0]
    assert outputs(model, coords, types, None)[0, 0] == pytest.approx(expected, abs=1e-12)
    assert abs(outputs(model, np.delete(coords, 1, 0), np.delete(types, 1), None)[0, 0] - expected) > 1e-6


def test_divisor_is_the_sel_of_training(tmp_path):
    graph = EditedGraph("tf_dipole")
    graph.set_values("descrpt_attr/original_sel", np.array([32, 34, 36], np.int32))
    plain, halved = load(model_file("tf_dipole")), load(graph.save(tmp_path / "graph.pb"))
    plain.head.net.layers[0].matrix.data /= 4  # D goes with the square of the moments, and B with the moments
    frame = random_frame(0, n_types=3)
    assert_close(outputs(halved, *frame), outputs(plain, *frame) / 2, atol=1e-13)


def test_tables_go_on_along_their_tangents():
    lookup = load(model_file("tf_compressed")).descriptor.embedding
    for end, outwards in ((lookup.start[0, 0], -1), (lookup.start[0, -1], 1)):
        x = end + outwards * torch.tensor([-1e-6, 0, 1, 7], dtype=torch.float64)
        inside, at_end, near, far = lookup.through(x[None, :, None], torch.tensor([0]))[0].numpy()
        assert np.abs(near - at_end).max() > 1e-3
        assert_close(near - at_end, (at_end - inside) / 1e-6, atol=1e-5)
        assert_close(far - at_end, 7 * (near - at_end), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["tf_compressed", "tf_se_atten_v2_compressed", "tf_type_embedding"])
@pytest.mark.parametrize("distance", [0.5, 0.05])
def test_engine_evaluates_close_pairs_exactly(runtime, case, distance):
    coords, types, box = random_frame(0)
    types[:2] = 0, 1
    coords[1] = coords[0] + [distance, 0, 0]
    found, expected = (outputs(runtime(case, backend), coords, types, box)[:2] for backend in ("fused", "eager"))
    assert_close(found[:, 0], expected[:, 0], atol=1e-9)
    assert_close(found, expected, atol=1e-6)


@pytest.mark.slow
def test_graph_without_a_switch(tmp_path):
    graph = EditedGraph("tf_v1")
    graph["DescrptSeA"].attr["rcut_r_smth"].f = 5.5
    model = load(graph.save(tmp_path / "graph.pb"))
    assert model.descriptor.environment.weight(torch.tensor([[4.3, 0, 0]], dtype=torch.float64)) == 1
    fused, frame = Runtime(export(model, tmp_path / "model", programs=["fused"])), random_frame(0)
    assert_close(outputs(fused, *frame), outputs(model, *frame), atol=1e-6)


@pytest.mark.slow
def test_noise_of_float32_tables_is_left_out(tmp_path):
    """DeePMD-kit's pieces join rounded values, which makes their slopes wiggle. The same is done here."""
    exact, noisy = (load(model_file("tf_compressed")).in_precision("float32") for _ in range(2))
    lookup = noisy.descriptor.embedding
    for k in range(3):
        fine = lookup.of_net(k)[:, 1 : int(lookup.first_row[k, 2])]
        errors = 2e-7 * torch.randn(fine.shape[1:], generator=torch.Generator().manual_seed(k), dtype=torch.float64)
        fine[0, 1:-1] += errors[1:-1]
        errors[[0, -1]] = 0
        for power, factor in ((3, 10), (4, -15), (5, 6)):
            fine[power, :-1] += factor * errors.diff(dim=0) / 0.01**power
    lookup.coefficients.copy_(lookup.coefficients.float())
    with pytest.warns(RuntimeWarning, match="compressed in float32"):
        fused = Runtime(export(noisy, tmp_path / "model", programs=["fused"]))
    frame = random_frame(0)
    assert np.abs(outputs(noisy, *frame) - outputs(exact, *frame)).max() > 2e-4
    assert_close(outputs(fused, *frame), outputs(exact, *frame), atol=1e-4)
    with pytest.raises(ValueError, match="noise"):
        export(noisy, tmp_path / "model", programs=["fused"], tolerance=1e-4)


def test_large_offset_survives_float32(tmp_path):
    """Before 2.2, the energy of an atom lies in the last bias."""
    graph = EditedGraph("tf_v1")
    graph.tensor("final_layer_type_0/bias").double_val[0] = -12345.678901
    model, frame = load(graph.save(tmp_path / "graph.pb")), random_frame(0)
    exact = outputs(model, *frame)
    assert exact[:, 0].min() < -12000
    assert_close(outputs(model.in_precision("float32"), *frame), exact, atol=1e-5)


@pytest.mark.parametrize("case", [name for name in GRAPHS if name != "tf_float32"])
def test_fewer_elements_and_a_checkpoint_give_the_same(tmp_path, case):
    model = load(model_file(case))
    coords, types, box = random_frame(0)
    for kept in (model.type_map[::-1][:2], model.type_map[:1]):
        names = np.array(kept)[types % len(kept)]
        save(tmp_path / "cut.pt", model.with_elements(kept))
        found, expected = (outputs(each, coords[:12], names[:12], box) for each in (load(tmp_path / "cut.pt"), model))
        assert_close(found, expected, atol=1e-12)


def labelled_data():
    frames, random = system_frames(4), np.random.default_rng(0)
    for frame in frames:
        frame.update(fparam=random.random(2), aparam=random.random(8), dipole=random.random(3))
        frame.update(polarizability=frame["virial"])
    return write_tree("data", tree_of(frames))


@pytest.mark.slow
@pytest.mark.parametrize("case", GRAPHS)
def test_training_goes_on_from_a_graph_with_its_own_input(here, case):
    section = json.loads((case_folder(case) / "input.json").read_text())["model"]
    document = training_input(labelled_data()) | {"model": section}
    if section["fitting_net"].get("type", "ener") != "ener":
        document["loss"] = {"type": "tensor", "pref": 1.0, "pref_atomic": 0.0}
    shutil.copy(model_file(case), "graph.pb")
    frame = random_frame(0)
    before = outputs(load("graph.pb"), *frame)

    document["training"] |= {"numb_steps": 2, "save_freq": 1}
    assert train(document, "--init-frz-model", "graph.pb") == 0
    np.testing.assert_array_equal(outputs(load("model.ckpt-0.pt"), *frame), before)
    assert np.abs(outputs(load("model.ckpt.pt"), *frame) - before).max() > 1e-5
    document["training"]["numb_steps"] = 3
    assert train(document, "--restart", "model.ckpt") == 0
    assert train(document | {"model": {}}, "--finetune", "graph.pb", "--use-pretrain-script") == 0


@pytest.mark.slow
def test_single_layers_of_a_graph_stay_fixed(here):
    section = json.loads((case_folder("tf_v1") / "input.json").read_text())["model"]
    section["descriptor"]["trainable"], section["fitting_net"]["trainable"] = False, [False, False, True, True]
    assert train(training_input(labelled_data()) | {"model": section}, "-f", model_file("tf_v1")) == 0
    before, after = (dict(load(path).named_parameters()) for path in (model_file("tf_v1"), "model.ckpt.pt"))
    changed = {name.rpartition(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"head.net.layers.2", "head.net.layers.3"}


@pytest.mark.slow
def test_another_model_in_the_input_is_named(here, capsys):
    section = json.loads((case_folder("tf_v1") / "input.json").read_text())["model"]
    section["descriptor"]["rcut"] = 4.4
    assert train(training_input(labelled_data()) | {"model": section}, "-t", model_file("tf_v1")) == 1
    assert "model.descriptor.rcut is 4.4, not 4.3" in capsys.readouterr().err


@pytest.mark.slow
def test_se_e2_a_with_a_type_embedding_trains(here):
    """Interpolating its net must give the same steps as running it."""
    data, found = write_tree("data", tree_of(system_frames(4))), []
    for tabulate in (True, False):
        changes = {"model.type_embedding": {"neuron": [2, 4], "seed": 1}, "training.tabulate_embedding": tabulate}
        assert train(training_input(data, changes)) == 0
        found.append(load("model.ckpt.pt").descriptor.type_embedding().detach().numpy())
    assert_close(found[0], found[1], atol=1e-6)
    assert found[0].shape == (2, 4)
    assert np.abs(found[0] - load("model.ckpt-0.pt").descriptor.type_embedding().detach().numpy()).max() > 1e-4


def test_commands_take_a_graph(here, capsys):
    shutil.copy(model_file("tf_v1"), "graph.pb")
    data = write_tree("data", tree_of(system_frames(2)))
    assert command("dp", "show", "graph.pb", "type-map") == 0
    assert "O H" in capsys.readouterr().out
    assert command("dp", "test", "-m", "graph.pb", "-s", data) == 0
    assert command("dp", "model-devi", "-m", "graph.pb", "graph.pb", "-s", data) == 0
    assert command("dp", "change-bias", "graph.pb", "-s", data) == 0
    frame = random_frame(0)
    before, after = (outputs(load(name), *frame) for name in ("graph.pb", "graph_updated.pb"))
    np.testing.assert_array_equal(after[:, 1:], before[:, 1:])
    assert (after[:, 0] != before[:, 0]).all()


MATRIX = "layer_0_type_0/matrix"


@pytest.mark.parametrize(
    ("case", "edit", "message"),
    [
        ("tf_v1", lambda g: g.set_op("DescrptSeA", "DescrptSeR"), "lacks its sel"),
        ("tf_v1", lambda g: g.add("filter_type_all/matrix_1_0_1", "Const"), "filter_type_all/matrix_1_0_1"),
        ("tf_hybrid", lambda g: g.set_op("ProdEnvMatR", "ProdEnvMatAMix"), "a hybrid with se_atten"),
        ("tf_srtab", lambda g: g.set_op("SoftMinSwitch", "Other"), "unknown variant of use_srtab"),
        ("tf_v1", lambda g: g.set_op("DescrptSeA", "Descrpt"), "loc_frame"),
        ("tf_v1", lambda g: g.set_op("DescrptSeA", "DescrptSeAMask"), "se_a_mask"),
        ("tf_v1", lambda g: g.add("second", "DescrptSeR"), "se_ar"),
        ("tf_v1", lambda g: g.add("modifier_attr/type", "Const"), "long-range"),
        ("tf_v1", lambda g: g.add("spin_attr/ntypes_spin", "Const"), "spin"),
        ("tf_v1", lambda g: g.add("map", "MapFltNvnmd"), "NVNMD"),
        ("tf_v1", lambda g: g.add("weight", "VariableV2"), "dp freeze"),
        ("tf_v1", lambda g: g.set_text("model_attr/model_type", "wfc"), "a wfc head"),
        ("tf_v1", lambda g: g.add("extra_layer/matrix", "Const"), "extra_layer/matrix"),
        ("tf_v1", lambda g: g.set_op("Tanh", "Elu"), "unknown activation"),
        ("tf_type_embedding", lambda g: g.set_op("Tanh", "Elu"), "unknown activation"),
        ("tf_type_embedding", lambda g: g.change_script("", type="linear_ener"), "linear_ener"),
        ("tf_type_embedding", lambda g: g.change_script("descriptor", type="se_a_ebd"), "se_a_ebd"),
        ("tf_type_embedding", lambda g: g.change_script("fitting_net", use_aparam_as_mask=True), "masked atoms"),
        ("tf_v1", lambda g: setattr(g.tensor(MATRIX), "dtype", 19), "half precision"),
        ("tf_v1", lambda g: g.set_values(MATRIX, np.full(24 * 8, np.nan)), "not finite"),
        ("tf_v1", lambda g: g.set_values("descrpt_attr/t_avg", np.arange(368.0)), "differs between slots"),
        ("tf_v1", lambda g: g.set_shape(MATRIX, 10**6, 10**6), r"shape \[1000000, 1000000\], but only 0"),
        ("tf_v1", lambda g: g.set_shape(MATRIX, 2**62, 0), "but only 0"),
        ("tf_v1", lambda g: g.set_shape(MATRIX, 24, -8), r"has the shape \[24, -8\]"),
        ("tf_v1", lambda g: g.tensor("descrpt_attr/ntypes").int_val.__setitem__(0, 10**9), "the limit is 1000"),
        ("tf_v1", lambda g: g.remove("filter_type_0/matrix_1_1"), "cut short, and lacks the node filter_type_0"),
        ("tf_v1", lambda g: g.rename("filter_type_0/matrix_1_1", "other"), "lacks the embedding net for types 0 and 1"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(tmp_path, case, edit, message):
    graph = EditedGraph(case)
    edit(graph)
    with pytest.raises(ValueError, match=rf"graph\.pb.*{message}"):
        load(graph.save(tmp_path / "graph.pb"))


def test_graph_that_ends_between_two_nodes(tmp_path):
    """That is valid protobuf, and must not pass for a smaller model."""
    graph = EditedGraph("tf_v1_polar")
    for count in range(len(graph.graph.node) - 1, 0, -37):
        del graph.graph.node[count:]
        if "o_polar" not in [node.name for node in graph.graph.node]:
            with pytest.raises(ValueError, match=r"cut short|not a model"):
                load(graph.save(tmp_path / "graph.pb"))


def test_graph_of_another_program(tmp_path):
    graph = EditedGraph("tf_v1")
    del graph.graph.node[:]
    graph.add("image", "Placeholder")
    with pytest.raises(ValueError, match="a TensorFlow graph, but not a model of DeePMD-kit"):
        load(graph.save(tmp_path / "graph.pb"))
