"""`dp label`."""

import hashlib
import os
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from data_support import labelled, system_frames, train, training_input, tree_of, write_tree, write_xyz
from lmdb_support import write_lmdb
from support import assert_close, command, model_file, new_model, shared

from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.data.survey import every_sample
from dpaot.model.formats import save
from dpaot.runtime import Runtime

pytestmark = pytest.mark.usefixtures("here")
MODEL = model_file("se_e2_a")


def label(*words, model=MODEL):
    return command("dp", "label", "-m", model, *words)


def read_back(path, model=MODEL):
    return list(every_sample(open_systems([path], Request.of(load(model).config, ("energy", "force", "virial")))))


@pytest.mark.parametrize("output", ["out.xyz", "out.extxyz.gz"])
def test_labels_read_back_as_the_models_results(runtime, capsys, output):
    frames = [labelled(k, 2 + k % 5, periodic=k % 3 > 0) for k in range(36)]
    frames[1]["types"] = np.array([0, -1, 1])
    assert label("-s", write_lmdb("a.lmdb", frames[:33]), write_xyz("b.xyz", frames[33:]), "-o", output) == 0
    for sample, frame in zip(read_back(output), frames, strict=True):
        real = frame["types"] >= 0
        assert np.array_equal(sample.frame.coords, frame["coord"][real])
        assert np.array_equal(sample.frame.types, frame["types"][real])
        assert np.array_equal(sample.frame.box, frame["box"])
        result = runtime("se_e2_a", "eager").evaluate(frame["coord"], frame["types"], frame["box"])
        expected = {"energy": result.energy, "force": result.forces[real], "virial": result.virial}
        assert sample.labels.keys() == expected.keys() - ({"virial"} if frame["box"] is None else set())
        for name, values in sample.labels.items():
            assert_close(values.ravel(), np.ravel(expected[name]), atol=1e-12)

    # To the last bit: the same frames in the same batches have no error at all.
    assert command("dp", "test", "-m", MODEL, "-s", output) == 0
    summary = capsys.readouterr().out.partition("# number of systems")[2].splitlines()[1:]
    assert {line.rpartition(": ")[2].split()[0] for line in summary} == {"0.000000e+00"}


def test_old_labels_are_gone_and_the_origin_is_told():
    source, model = 'a" energy=1 Ha\n.xyz', "modèle b.pt"
    shutil.copy(MODEL, model)
    Path(source).write_text(
        '1\nLattice="4 0 0 0 4 0 0 0 0" pbc="T T F" REF_energy=oops free_energy=7 stress="1 2 3 4 5 6" dipole="1 2 3" '
        "Properties=species:S:1:pos:R:3:dft_forces:R:3:energies:R:1\nO 0 0 0 1 2 3 4\n"
    )
    assert label("-s", source, "-o", "out.xyz", model=model) == 0
    atoms = ase.io.read("out.xyz")
    assert (set(atoms.calc.results), set(atoms.arrays)) == ({"energy", "forces"}, {"numbers", "positions"})
    assert atoms.pbc.tolist() == [True, True, False]
    assert atoms.get_potential_energy() == read_back("out.xyz")[0].labels["energy"][0]
    del atoms.info["virial"]
    assert atoms.info == {
        "labels": "model-labelled",
        "model": "mod%C3%A8le b.pt",
        "model_checksum": f"sha256:{hashlib.sha256(MODEL.read_bytes()).hexdigest()}",
        "source": "a%22 energy%3D1 Ha%0A.xyz, frame 0",
    }
    assert train(training_input("out.xyz", {"training.numb_steps": 1})) == 0


def test_inputs_are_kept_but_not_defaults(capsys):
    save(Path("model.pt"), new_model(fitting_net={"numb_fparam": 1, "numb_aparam": 2, "default_fparam": [5.0]}))
    frames = [frame | {"aparam": np.arange(8.0).reshape(4, 2) / 3} for frame in system_frames(2, 4)]
    frames[0]["fparam"] = [0.1]
    assert label("-s", write_lmdb("a.lmdb", frames), "-o", "out.xyz", model="model.pt") == 0
    assert Path("out.xyz").read_text().count("fparam=") == 1
    for sample, frame, fparam in zip(read_back("out.xyz", "model.pt"), frames, (0.1, 5.0), strict=True):
        assert sample.frame.inputs["fparam"].tolist() == [fparam]
        assert np.array_equal(sample.frame.inputs["aparam"], frame["aparam"])
        arguments = frame["coord"], frame["types"], frame["box"]
        result = Runtime(load("model.pt")).evaluate(*arguments, fparam=[fparam], aparam=frame["aparam"])
        assert_close(sample.labels["force"], result.forces, atol=1e-12)

    assert label("-s", "out.xyz", "-o", "plain.xyz") == 0
    assert "holds fparam, which the model does not take; it is left out" in capsys.readouterr().err


def test_folder_of_unlabelled_structures():
    os.mkdir("crystals")
    for name, length in (("a.cif", 4.0), ("POSCAR", 5.0), ("b.xyz", 6.0)):
        ase.io.write(f"crystals/{name}", ase.Atoms("OH", [[0, 0, 0], [1, 0, 0]], cell=[length] * 3, pbc=True))
    assert label("-s", "crystals", "-o", "out.xyz") == 0
    assert [round(sample.frame.volume) for sample in read_back("out.xyz")] == [125, 64, 216]


def test_head_of_a_multi_task_model():
    model, energies = shared("reference/containers/multitask.pt"), []
    frame = labelled(0)
    for head in ("aa", "zz"):
        assert label("-s", write_xyz("a.xyz", [frame]), "-o", "out.xyz", "--head", head, model=model) == 0
        atoms = ase.io.read("out.xyz")
        expected = Runtime(load(model, head)).evaluate(frame["coord"], frame["types"], frame["box"]).energy
        assert (atoms.info["model_head"], atoms.get_potential_energy()) == (head, expected)
        energies.append(expected)
    assert energies[0] != energies[1]
    assert label("-s", "a.xyz", "-o", "out.xyz", "--head", "aa") == 0  # a single model
    assert "model_head" not in ase.io.read("out.xyz").info


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-s", "old.xyz", "-o", "old.xyz"], "which is an input"),
        (["-s", "data", "-o", "out.txt"], "end its name in .xyz"),
        (["-s", "data", "-o", "nowhere/out.xyz"], "create it first"),
        (["-s", "data", "-o", "old.xyz"], "frame 34: atoms 0 and 1 are coincident"),
        (["-s", "data", "-o", "old.xyz", "-m", model_file("dipole")], "is a dipole model"),
    ],
)
def test_refusal_changes_no_file(capsys, words, message):
    frames = [labelled(0, 3)] * 34 + [labelled(0, 3) | {"coord": np.zeros((3, 3))}]
    write_tree("data", tree_of(frames))
    before = Path(write_xyz("old.xyz", frames[:1])).read_text()
    assert label(*words) == 1
    assert message in capsys.readouterr().err
    assert (sorted(os.listdir()), Path("old.xyz").read_text()) == (["data", "old.xyz"], before)


def test_partly_occupied_sites_are_refused(capsys):
    ase.Atoms("OH", [[0, 0, 0], [1, 0, 0]], cell=[4, 4, 4], pbc=True).write("whole.cif")
    Path("half.cif").write_text(Path("whole.cif").read_text().replace("1.0000\n", "0.5\n"))
    assert label("-s", "whole.cif", "-o", "whole.xyz") == 0
    assert label("-s", "half.cif", "-o", "half.xyz") == 1
    assert "half.cif, frame 0: it has partly occupied sites" in capsys.readouterr().err
