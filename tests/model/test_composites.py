"""Models that are put together from parts, with the options that no reference case has."""

import json
from pathlib import Path

import numpy as np
import pytest
from composite_support import (
    ANGULAR,
    DPA1,
    NAMES,
    PAIRTAB,
    RADIAL,
    SE_E2_A,
    SECTIONS,
    SRTAB,
    TABULATED,
    composite_model,
    hybrid,
    standard,
    table_rows,
    weighted,
    write_table,
)
from data_support import curve, system_frames, train, training_input, weights, write_xyz
from lammps_support import single_point
from support import assert_close, caps_named_in, command, model_file, parameters_for, quietly, random_frame

from dpaot.export import export
from dpaot.model import load
from dpaot.model.formats import save
from dpaot.model.potentials import build, parse_model
from dpaot.runtime import Runtime

CROWDED = random_frame(0, n=20, n_types=3, side=5.5, closest=0.5)  # the caps bind, and some pairs are in the core
SPARSE = random_frame(1, n=7, n_types=3, side=7.5)
IN_CI = "hybrid with one net", "sum with a hybrid"


def outputs(model, frame=CROWDED, names=NAMES, **keywords):
    coords, types, box = frame
    runtime = Runtime(model, "cpu", **keywords)
    given = parameters_for(runtime, types)
    result = quietly(runtime.evaluate, coords, np.array(names)[types % len(names)], box, atomic=True, **given)
    return np.c_[result.atom_energy, result.forces, result.atom_virial.reshape(-1, 9)]


def programs():
    for name in SECTIONS:
        for kind in ("fused", "native")[name not in TABULATED :]:
            yield pytest.param(name, kind, marks=pytest.mark.slow if name in IN_CI else pytest.mark.full)
    for kind in ("torchscript", "onnx", "aoti"):
        yield pytest.param("sum with a hybrid", kind, marks=[pytest.mark.full, pytest.mark.compiles])


@pytest.mark.parametrize(("name", "kind"), list(programs()))
def test_programs_with_binding_caps_and_a_core(tmp_path, name, kind):
    model = composite_model(name, capped=True).with_core({"O-O": 1.4}, np.full((3, 3), 1.0))
    path = export(model, tmp_path / "model", programs=[kind], device="cpu")
    for frame in (CROWDED, SPARSE):
        found = outputs(path, frame, threads=1)
        assert_close(found, outputs(model, frame), atol=1e-5 if kind == "fused" else 1e-9, rtol=1e-12)
        if kind in ("fused", "native"):
            np.testing.assert_array_equal(outputs(path, frame, threads=2), found)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["se_e2_r", "srtab with exclusions"])
def test_fused_with_pairs_closer_than_its_tables(tmp_path, name):
    model = composite_model(name)
    path = export(model, tmp_path / "model", programs=["fused"], device="cpu")
    for frame in (random_frame(2, n=12, n_types=3, side=3.0, closest=0.3), SPARSE):
        assert_close(outputs(path, frame), outputs(model, frame), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fused", "native"])
def test_in_lammps_on_two_ranks(tmp_path, kind):
    model = composite_model("sum with other types", capped=True).with_core(1.0)
    pair = [f"pair_style deepmd {export(model, tmp_path / 'model', programs=[kind])}", "pair_coeff * * O H C"]
    found = single_point(tmp_path, CROWDED, pair, n_types=3, ranks=2)
    assert_close(np.c_[found["atom_energy"], found["forces"]], outputs(model)[:, :4], atol=1e-6)
    assert "models.0.sel" in caps_named_in(found["output"])


@pytest.mark.parametrize("name", SECTIONS)
def test_cut_to_some_elements(tmp_path, name):
    model = composite_model(name, capped=True).with_core(1.0)
    for names in (["H"], ["C", "O"]):
        save(tmp_path / "cut.pt", model.with_elements(names))
        assert_close(outputs(load(tmp_path / "cut.pt"), names=names), outputs(model, names=names), atol=1e-9)


def test_a_sum_is_that_of_its_models():
    model = composite_model("sum with other types")
    expected = sum(weight * outputs(each) for weight, each in zip(model.config.factors, model.models, strict=True))
    expected[:, 0] += model.out_bias.numpy()[CROWDED[1], 0]
    assert_close(outputs(model), expected, atol=1e-11)


def test_a_sum_has_no_one_descriptor():
    model = composite_model("sum with other types")
    assert model.has_features  # those of its parts, for the extrapolation grade
    with pytest.raises(ValueError, match="linear_ener has no one descriptor"):
        model.check_has_features()


def test_a_new_model_has_no_floor_under_its_soft_minimum():
    """With the floor, a far neighbour switches the net off."""
    section = {"type_map": NAMES} | standard(SE_E2_A | {"rcut": 6.0}, **SRTAB) | {"smin_alpha": 0.1}
    dimer = np.array([[0, 0, 0], [5.2, 0, 0]]), np.array([0, 1]), None
    plain = outputs(build(parse_model(section | {"use_srtab": None}, "test")), dimer)
    for has_floor in (False, True):
        model = build(parse_model(section | {"srtab_floor": has_floor}, "test"))
        model.handover.table.fill((0.0, 1.0, np.zeros((3, 3, 1, 4))))
        assert_close(outputs(model, dimer), 0 * plain if has_floor else plain, atol=1e-12)


def test_both_spellings_of_bridging():
    model = load(model_file("dpa4_zbl"))
    section = model.config.model_dump(mode="json")
    net = {key: section[key] for key in ("type", "descriptor", "fitting_net")}
    other = {"type": "linear_ener", "type_map": ["O", "H"], "weights": "sum", "info": section["info"]}
    assert parse_model(other | {"models": [net, {"type": "inner_potential"}]}, "test") == model.config
    with pytest.raises(ValueError, match="goes with one dpa4 model"):
        parse_model(other | {"models": [standard(DPA1), {"type": "inner_potential"}]}, "test")


@pytest.mark.parametrize("name", ["hybrid.pth", "linear.pth", "linear.dp", "srtab.dp"])
def test_other_files_of_the_same_model(name):
    expected = load(model_file(name.partition(".")[0]))
    assert_close(outputs(load(model_file(name)), names=["O", "H"]), outputs(expected, names=["O", "H"]), atol=1e-12)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (standard(hybrid()), "descriptor.list: list should have at least 1"),
        (standard(hybrid(RADIAL, {"type": "dpa4"})), "descriptor.list.1: the type 'dpa4' is not implemented"),
        (standard(hybrid(RADIAL | {"rcutt": 1})), "descriptor.list.0: unknown key 'rcutt'"),
        (standard(hybrid(RADIAL) | {"precision": "float32"}), "set it in the entries of its list"),
        (standard(hybrid(SE_E2_A, RADIAL), {"type": "dipole"}), "hybrid has no vectors"),
        (standard(SE_E2_A, {"type": "polar"}, **SRTAB), "use_srtab is for energy models"),
        (standard(SE_E2_A, **SRTAB) | {"sw_rmin": 2.0}, "must be less than sw_rmax"),
        (standard({"type": "se_e3", "sel": [2, 0, 2]}), "give each type at least 1"),
        (weighted(standard(DPA1), PAIRTAB) | {"weights": [1.0]}, "weights has 1 entries for 2 models"),
        (weighted(standard(DPA1, type_map=["O", "H"])), "models.0 lacks C"),
        (weighted(standard(DPA1, **SRTAB)), "models.0 has 'use_srtab'"),
        (weighted(standard(DPA1, {"type": "dipole"})), "only energies can be added"),
        (weighted(weighted(standard(DPA1))), "is a sum itself"),
        (weighted(standard(DPA1, {"numb_fparam": 1}), standard(DPA1, {"numb_fparam": 2})), "differ in the size"),
        (weighted(standard(DPA1), shared_dict={"a": {}}), "'shared_dict' changes the result"),
        (PAIRTAB, "the type 'pairtab' is not implemented"),
    ],
)
def test_what_makes_no_model_is_refused(section, message):
    with pytest.raises(ValueError, match=message):
        build(parse_model({"type_map": NAMES} | section, "test"))


def test_imported_hybrid_with_a_jump_inside_is_refused():
    config = parse_model({"type_map": NAMES} | standard(hybrid(SE_E2_A, RADIAL | {"exclude_types": [[0, 1]]})), "test")
    with pytest.raises(ValueError, match="part 1 of its hybrid has a shorter cutoff"):
        build(config, capped=True)


AUTO = {"sel": "auto"}
TRAINED = {
    "hybrid": standard(hybrid(SE_E2_A | AUTO, RADIAL | AUTO, ANGULAR | AUTO)),
    "se_e3_tebd": standard({"type": "se_e3_tebd", "rcut": 3.0, "neuron": [2, 4], "seed": 1}),
    "srtab": standard(SE_E2_A | AUTO, **SRTAB, zbl=True),
    "sum": weighted(standard(DPA1 | AUTO, type_map=["H", "N", "O"]), PAIRTAB) | {"weights": "sum"},
}


def input_of(section, steps=6):
    write_table("table.txt", 2)
    document = training_input(write_xyz("data.xyz", system_frames()), {"training.numb_steps": steps})
    return document | {"model": {"type_map": ["O", "H"]} | section}


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
def test_training_learns_and_restarts(here, name):
    document = input_of(TRAINED[name], 60)
    document["training"] |= {"save_freq": 30, "disp_freq": 10, "disp_avg": True}
    assert train(document) == 0
    assert curve()["rmse_trn"][-1] < curve()["rmse_trn"][0] / 2
    unbroken = weights()
    Path("table.txt").unlink()
    assert train(json.loads(Path("out.json").read_text()), "--restart", "model.ckpt-30.pt") == 0
    assert_close(weights(), unbroken, atol=1e-12)
    Path("model.ckpt-60.pt").rename("start.pt")
    for flags in ([], ["--use-pretrain-script"]):
        assert train(input_of(TRAINED[name]), "--finetune", "start.pt", *flags) == 0


@pytest.mark.slow
@pytest.mark.parametrize("case", ["srtab", "linear", "hybrid", "tf_srtab", "tf_hybrid"])
def test_training_goes_on_from_a_file_of_deepmd(here, case):
    source = model_file(case)
    section = json.loads(source.with_name("input.json").read_text())["model"]
    document = input_of(section, 1) | {"learning_rate": {"start_lr": 1e-12, "stop_lr": 1e-13}}
    Path("table.txt").unlink()
    assert quietly(train, document, "--init-model", source) == 0
    assert_close(outputs(load("model.ckpt.pt"), names=["O", "H"]), outputs(load(source), names=["O", "H"]), atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["srtab", "sum"])
def test_a_changed_table_is_noticed(here, capsys, name):
    document = input_of(TRAINED[name], 1)
    assert train(document) == 0
    np.savetxt("table.txt", table_rows(2) * [1, 1, 2, 1])
    assert train(document, "--init-model", "model.ckpt.pt") == 1
    assert "table.txt differs from the table in" in capsys.readouterr().err


@pytest.mark.slow
def test_a_frozen_model_is_corrected_and_stays_as_it_is(here):
    source = load(model_file("tf_v1"))
    save("frozen.pt", source)
    frozen = {"type": "frozen", "model_file": "frozen.pt"}
    document = input_of(weighted(frozen, standard(DPA1)) | {"weights": "sum"})
    assert train(document) == 0
    assert curve()["rmse_e_trn"][0] < 1  # the offsets make up for the frozen ones
    Path("frozen.pt").unlink()
    document["training"]["numb_steps"] = 8
    assert train(document, "--restart", "model.ckpt.pt") == 0
    kept = load("model.ckpt.pt").models[0]
    np.testing.assert_array_equal(outputs(kept, names=kept.type_map[:2]), outputs(source, names=source.type_map[:2]))


def test_frozen_models_are_averaged_without_data(here, capsys):
    files = [str(model_file(case)) for case in ("se_e2_a", "dpa4_zbl")]
    models = [{"type": "frozen", "model_file": file} for file in files]
    document = {"model": {"type": "linear_ener", "models": models, "weights": "mean"}}
    assert train(document) == 0
    expected = np.mean([outputs(load(file), names=["O", "H"]) for file in files], axis=0)
    assert_close(outputs(load("model.ckpt.pt"), names=["O", "H"])[:, :4], expected[:, :4], atol=1e-10)
    assert command("dp", "show", "model.ckpt.pt") == 0
    assert train(document) == 1
    assert "model.ckpt.pt exists" in capsys.readouterr().err
