"""Scripts that were written for DeePMD-kit: its Python interface, its import names, and dpdata's driver."""

import sys
from importlib import metadata
from pathlib import Path

import dpdata
import numpy as np
import pytest
from ase import Atoms
from support import (
    FIXTURES,
    ROOT,
    assert_close,
    model_file,
    new_model,
    quietly,
    random_frame,
    reference_frame,
    succeeds,
)

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.compat import DP, DeepDipole, DeepEval, DeepGlobalPolar, DeepPolar, DeepPot, calc_model_devi
from dpaot.runtime.integrations import model_devi
from dpaot.runtime.integrations.dpdata import DPDriver

FRAME = random_frame(0)
PYTHON_PATH = ROOT / "cli" / "python_path"


def test_deep_pot(artefact):
    case = "se_e2_a_fparam_aparam"
    inputs, expected = reference_frame(case, "triclinic")
    n = len(inputs["types"])
    coords, cells, aparam = (np.tile(inputs[name].ravel(), (2, 1)) for name in ("coords", "box", "aparam"))
    model = DeepPot(artefact(case, "fused"), auto_batch_size=False)

    found = model.eval(coords, cells, list(inputs["types"]), True, inputs["fparam"], aparam, efield=None)
    assert [value.shape for value in found] == [(2, 1), (2, n, 3), (2, 9), (2, n, 1), (2, n, 9)]
    for value, name in zip(found, ("energy", "forces", "virial", "atom_energy", "atom_virial"), strict=True):
        assert_close(value[1].ravel(), expected[name].ravel(), atol=1e-5)
    assert (model.get_type_map(), model.get_dim_fparam(), model.get_dim_aparam()) == (["O", "H"], 2, 3)
    with pytest.raises(ValueError, match="give the parameters by name"):
        model.eval(coords, cells, inputs["types"], inputs["fparam"], aparam)  # the order of DeePMD-kit 1.x


def test_one_frame_keeps_its_axis_and_types_may_be_mixed(committee):
    coords, types, _ = FRAME
    model = DeepPot(committee[0])
    assert model.eval(coords, None, types)[1].shape == (1, 20, 3)
    mixed = model.eval([coords, coords], None, [types, 1 - types], mixed_type=True)[0]
    assert mixed[1] == model.eval(coords, None, 1 - types)[0][0] != mixed[0]


def test_deep_eval_takes_the_arguments_of_every_release(committee):
    coords, types, box = FRAME
    expected = Runtime(committee[0]).evaluate(*FRAME).energy
    for model in (
        DeepEval(str(committee[0]), "load", False),
        DeepEval(model_file=committee[0], load_prefix="load", default_tf_graph=True, input_map=None),
    ):
        assert type(model) is DeepPot
        assert model.eval(coords=coords, cells=box, atom_types=types)[0] == expected
    assert (model.get_ntypes(), model.get_rcut(), model.get_sel_type()) == (2, 4.0, [])
    assert model.get_model_def_script()["descriptor"]["neuron"] == [4, 8]


def test_what_is_lacking_says_so(committee):
    coords, types, box = FRAME
    model = DeepPot(committee[0])
    with pytest.raises(ValueError, match="efield is not implemented"):
        model.eval(coords, box, types, efield=np.zeros(3))
    with pytest.raises(NotImplementedError, match=r"dpaot stands in .* no serialize"):
        model.serialize()
    with pytest.raises(ValueError, match="use DeepPot"):
        DeepDipole(committee[0])
    with pytest.raises(ValueError, match="head"):
        DeepPot(committee[0], head="water")


@pytest.mark.parametrize(("case", "kind", "selected"), [("dipole", DeepDipole, [0]), ("polar", DeepPolar, [0, 1])])
def test_tensors(artefact, case, kind, selected):
    inputs, expected = reference_frame(case, "triclinic")
    arguments = inputs["coords"], inputs["box"], inputs["types"]
    path = artefact(case, "torchscript")
    model = DeepEval(path)
    assert type(model) is kind
    assert model.get_sel_type() == selected
    assert_close(model.eval(*arguments), [expected["atom_tensor"]], atol=1e-9)
    assert_close(model.eval(*arguments, atomic=False), [expected["atom_tensor"].sum(0)], atol=1e-9)
    if kind is DeepPolar:
        assert_close(DeepGlobalPolar(path).eval(*arguments), [expected["atom_tensor"].sum(0)], atol=1e-9)


@pytest.mark.parametrize(("case", "size"), [("dipole", 3), ("polar", 9)])
def test_eval_full_gives_the_derivatives(artefact, case, size):
    coords, types, box = FRAME
    coords = np.vstack([np.zeros(3), coords])
    types = [-1, *types]
    model = DeepEval(artefact(case, "torchscript"))
    found = model.eval_full([coords, coords], [box, box], types, atomic=True)
    shapes = [(2, size), (2, size, 21, 3), (2, size, 9), (2, 21, size), (2, size, 21, 9)]
    assert [value.shape for value in found] == shapes
    assert len(model.eval_full(coords, box, types)) == 3
    tensor, forces, virial, atom_tensor, atom_virial = (value[1] for value in found)
    assert_close(atom_tensor, model.eval(coords, box, types)[0], atol=1e-12)
    assert_close(tensor, atom_tensor.sum(0), atol=1e-12)
    assert_close(virial, atom_virial.sum(1), atol=1e-12)

    def slope(of_coords, of_box):
        step = 1e-5
        after = model.eval(coords + step * of_coords, box + step * of_box, types, atomic=False)
        before = model.eval(coords - step * of_coords, box - step * of_box, types, atomic=False)
        return (after[0] - before[0]) / (2 * step)

    random = np.random.default_rng(0)
    move = random.normal(size=(21, 3))
    strain = random.normal(size=(3, 3))
    assert abs(forces).max() > 1e-3
    assert_close((forces * move).sum((1, 2)), -slope(move, 0), atol=1e-6)
    assert_close(virial @ strain.ravel(), -slope(coords @ strain.T, box @ strain.T), atol=1e-6)


def test_dp_calculator(committee):
    coords, types, box = FRAME
    atoms = Atoms(np.array(["S", "H"])[types], coords, cell=box, pbc=True)
    DP(model=committee[0], type_dict={"S": 0, "H": 1}, atoms=atoms)
    expected = Runtime(committee[0]).evaluate(*FRAME)
    assert atoms.get_potential_energy() == expected.energy
    np.testing.assert_array_equal(atoms.calc.results["virial"], expected.virial)


@pytest.mark.parametrize("labelled", [False, True], ids=["mean", "labels"])
def test_deviations_from_arrays_and_from_models_agree(committee, labelled):
    coords, types, box = FRAME
    arguments = np.array([coords, coords * 1.01]), np.array([box, box * 1.01]), types
    models = [DeepPot(path) for path in committee]
    energies, forces, virials = map(np.array, zip(*(model.eval(*arguments) for model in models), strict=True))
    labels = {"energy": energies[0] / 20, "force": forces[0], "virial": virials[0] / 20} if labelled else {}
    relative = None if labelled else 0.1

    table = calc_model_devi(*arguments, models, real_data=labels, atomic=True, relative=relative, relative_v=relative)
    of_virials = model_devi.calc_model_devi_v(virials / 20, labels.get("virial"), relative)
    *of_forces, by_atom = model_devi.calc_model_devi_f(forces, labels.get("force"), relative, atomic=True)
    of_energies = model_devi.calc_model_devi_e(energies / 20, labels.get("energy"))
    assert_close(table, np.column_stack([[0, 1], *of_virials, *of_forces, of_energies, by_atom]), atol=1e-12)


def test_deviation_of_one_model_from_labels(committee):
    coords, types, box = FRAME
    model = DeepPot(committee[0])
    energy, forces, virial = model.eval(coords, box, types)
    labels = {"energy": energy / 20 + 0.5, "force": forces + np.array([0, 3, 4]), "virial": virial / 20 - 2}
    assert_close(
        calc_model_devi(coords, box, types, [model], real_data=labels), [[0, 2, 2, 2, 5, 5, 5, 0.5]], atol=1e-12
    )


def system_of(names, types, periodic=True):
    """Two frames."""
    coords, _, box = FRAME
    data = {
        "atom_names": names,
        "atom_numbs": np.bincount(types, minlength=len(names)).tolist(),
        "atom_types": np.array(types),
        "coords": np.array([coords * 1.01, coords]),
        "cells": np.array([box * 1.01, box]),
        "orig": np.zeros(3),
        "nopbc": not periodic,
    }
    return dpdata.System(data=data)


@pytest.mark.parametrize("periodic", [True, False], ids=["periodic", "open"])
@pytest.mark.parametrize(
    ("names", "types"),
    [(["O", "H"], FRAME[1]), (["H", "O"], FRAME[1]), (["H"], [0] * 20), (["C", "H", "O"], FRAME[1] + 1)],
    ids=["same", "reordered", "subset", "unused"],
)
def test_dpdata_labels_a_system(committee, names, types, periodic):
    coords, _, box = FRAME
    system = system_of(names, types, periodic)
    labelled = system.predict(str(committee[0]), driver="dp")
    expected = Runtime(committee[0]).evaluate(coords, np.array(names)[types], box if periodic else None)
    assert_close(labelled["energies"][1], expected.energy, atol=1e-12)
    assert_close(labelled["forces"][1], expected.forces, atol=1e-12)
    assert_close(labelled["virials"][1], expected.virial, atol=1e-12)
    assert labelled["atom_names"] == names
    assert "energies" not in system.data


def test_dpdata_labels_several_systems(committee):
    systems = dpdata.MultiSystems(system_of(["H", "O"], FRAME[1]), system_of(["H"], [0] * 20))
    labelled = systems.predict(DeepPot(committee[0]), driver="dpaot")
    assert len(labelled) == 2
    for system in labelled:
        symbols = np.array(system["atom_names"])[system["atom_types"]]
        expected = Runtime(committee[0]).evaluate(system["coords"][0], symbols, system["cells"][0])
        assert_close(system["forces"][0], expected.forces, atol=1e-12)
    with pytest.raises(ValueError, match="unknown element C"):
        system_of(["C", "H"], FRAME[1]).predict(committee[0])


def test_dpdata_minimizes(committee):
    system = system_of(["H", "O"], FRAME[1])[1]
    driver = dpdata.driver.Driver.get_driver("deepmd-kit")(committee[0])
    relaxed = system.minimize(driver=driver, minimizer="ase", fmax=1e-9, max_steps=3)
    assert relaxed["energies"][0] < system.predict(driver=driver)["energies"][0]
    assert_close(relaxed["forces"], relaxed.predict(driver=driver)["forces"], atol=1e-9)


@pytest.mark.slow
def test_model_without_element_names(tmp_path):
    coords, types, box = FRAME
    path = export(new_model(type_map=["Type_0", "Type_1"]), tmp_path / "model.dpaot", programs=["fused"])
    expected = Runtime(path).evaluate(*FRAME).energy
    assert (DeepPot(path).get_type_map(), DeepPot(path).get_ntypes()) == ([], 2)
    assert_close(system_of(["H", "O"], types).predict(path)["energies"][1], expected, atol=1e-12)

    with pytest.raises(ValueError, match=r"names no elements.*type_dict"):
        DP(path)
    atoms = Atoms(np.array(["O", "H"])[types], coords, cell=box, pbc=True)
    atoms.calc = DP(path, type_dict={"O": 0, "H": 1})
    assert_close(atoms.get_potential_energy(), expected, atol=1e-12)


@pytest.mark.full
def test_head_of_a_multitask_file():
    path = FIXTURES / "containers" / "multitask.pt"
    coords, types, box = FRAME
    expected = Runtime(load(path, "zz")).evaluate(*FRAME)
    _, forces, _ = quietly(DeepEval(path, head="zz").eval, coords, box, types)
    assert_close(forces, [expected.forces], atol=1e-5)


SCRIPT = """
import sys
import numpy as np

import deepmd.DeepPot as OldDeepPot
import deepmd.tf.infer.deep_pot
from deepmd import DeepEval, DeepPotential
from deepmd.calculator import DP
from deepmd.DeepPolar import DeepGlobalPolar
from deepmd.infer import DeepDipole, DeepPolar, DeepPot, calc_model_devi
from deepmd.infer.deep_tensor import DeepTensor
from deepmd.infer.model_devi import calc_model_devi_f
from deepmd.tf.infer import DeepPot as TensorFlowDeepPot

assert OldDeepPot is TensorFlowDeepPot is DeepPot is deepmd.tf.infer.deep_pot.DeepPot
assert deepmd.__version__ == "3.2.0"
for line in ("from deepmd.infer import DeepWFC", "import deepmd.pt.utils", "from deepmd.tf.env import tf"):
    try:
        exec(line)
    except ImportError as error:
        print(error)

frame = np.load("frame.npz")
np.save("forces.npy", DeepPotential(sys.argv[1]).eval(frame["coords"], frame["box"], frame["types"])[1])
assert "torch" not in sys.modules
"""


@pytest.mark.slow
def test_script_runs_as_typed(here):
    inputs, expected = reference_frame("se_e2_a", "triclinic")
    np.savez("frame.npz", **inputs)
    output = succeeds(sys.executable, "-c", SCRIPT, model_file("se_e2_a"), PYTHONPATH=str(PYTHON_PATH))
    assert_close(np.load("forces.npy"), [expected["forces"]], atol=1e-5)
    for name in ("deepmd.infer.DeepWFC", "deepmd.pt", "deepmd.tf.env"):
        assert f"dpaot stands in for DeePMD-kit here, and has no {name}." in output


def test_nothing_is_installed_as_deepmd():
    assert "deepmd" not in metadata.distribution("dpaot").read_text("top_level.txt").split()
    assert dpdata.driver.Driver.get_driver("dp") is DPDriver


WHICH_DRIVER = """
from importlib import metadata
import dpdata

for entry in metadata.distribution("deepmd-kit").entry_points.select(group="lammps.plugins"):
    entry.load()()
print(*(dpdata.driver.Driver.get_driver(name).__module__ for name in ("dp", "dpaot")))
"""


@pytest.mark.slow
def test_beside_deepmd_kit_the_python_path_decides(here):
    """With a mock of its installation."""
    files = {
        "deepmd_kit-3.2.0.dist-info/METADATA": "Name: deepmd-kit\nVersion: 3.2.0\n",
        "deepmd_kit-3.2.0.dist-info/entry_points.txt": (
            "[dpdata.plugins]\ndeepmd_driver = deepmd.driver:DPDriver\n"
            "[lammps.plugins]\ndeepmd = deepmd.lmp_check_build:get_op_dir\n"
        ),
        "deepmd/__init__.py": "",
        "deepmd/lmp_check_build.py": "get_op_dir = str\n",
        "deepmd/driver.py": "from dpdata.driver import Driver\n@Driver.register('dp')\nclass DPDriver: ...\n",
    }
    for name, text in files.items():
        path = Path("site", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    ours = DPDriver.__module__
    assert succeeds(sys.executable, "-c", WHICH_DRIVER, PYTHONPATH="site").split() == ["deepmd.driver", ours]
    assert succeeds(sys.executable, "-c", WHICH_DRIVER, PYTHONPATH=f"{PYTHON_PATH}:site").split() == [ours, ours]
