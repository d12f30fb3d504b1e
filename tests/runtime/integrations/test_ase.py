import pickle

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.io import read
from support import assert_close, deviations_of, new_model, reference_frame

from dpaot.runtime import Committee, Runtime
from dpaot.runtime.ase import Calculator


def atoms_of(inputs, calculator):
    symbols = [["O", "H"][t] for t in inputs["types"]]
    return Atoms(symbols, inputs["coords"], cell=inputs.get("box"), pbc="box" in inputs, calculator=calculator)


def test_properties_follow_ase_conventions(artefact):
    inputs, expected = reference_frame("se_e2_a", "triclinic")
    atoms = atoms_of(inputs, Calculator(artefact("se_e2_a", "fused")))
    assert_close(atoms.get_potential_energies(), expected["atom_energy"], atol=1e-6)
    assert atoms.get_potential_energy(force_consistent=True) == pytest.approx(expected["energy"], abs=1e-5)
    assert_close(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-7)
    assert_close(atoms.get_stress(), calculate_numerical_stress(atoms), atol=1e-8)


def test_molecule_has_no_stress(runtime):
    inputs, expected = reference_frame("se_e2_a", "cluster")
    atoms = atoms_of(inputs, Calculator(runtime("se_e2_a", "eager")))
    assert_close(atoms.get_forces(), expected["forces"], atol=1e-10)
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_stress()


def test_changed_parameters_are_noticed(runtime):
    inputs, expected = reference_frame("se_e2_a_fparam_aparam", "cubic")
    atoms = atoms_of(inputs, Calculator(runtime("se_e2_a_fparam_aparam", "eager")))
    atoms.info["fparam"], atoms.arrays["aparam"] = inputs["fparam"], inputs["aparam"]
    energies = [atoms.get_potential_energy()]
    for array in (atoms.info["fparam"], atoms.arrays["aparam"]):
        array += 0.5
        energies.append(atoms.get_potential_energy())
    assert energies[0] == pytest.approx(expected["energy"], abs=1e-10)
    assert len(set(energies)) == 3


def test_failure_leaves_no_stale_result(runtime):
    atoms = atoms_of(reference_frame("se_e2_a", "cluster")[0], Calculator(runtime("se_e2_a", "fused")))
    atoms.get_forces()
    atoms[0].symbol = "Xe"
    for _ in range(2):
        with pytest.raises(ValueError, match="unknown element Xe"):
            atoms.get_forces()


def test_tensor_model_is_refused(runtime):
    with pytest.raises(ValueError, match="dipole model"):
        Calculator(runtime("dipole", "eager"))


def test_stresses_of_the_atoms_sum_to_the_stress(runtime):
    inputs, expected = reference_frame("se_e2_a", "triclinic")
    atoms = atoms_of(inputs, Calculator(runtime("se_e2_a", "eager")))
    stress = atoms.get_stress()
    assert_close(atoms.get_stresses().sum(0), stress, atol=1e-12)
    virials = expected["atom_virial"].reshape(-1, 3, 3)
    symmetric = (virials + virials.transpose(0, 2, 1)) / 2
    assert_close(atoms.get_stresses(voigt=False), -symmetric / atoms.get_volume(), atol=1e-12)


@pytest.mark.parametrize("form", [list, Committee])
def test_committee_gives_the_mean_and_the_deviations(committee, tmp_path, form):
    inputs, _ = reference_frame("se_e2_a", "triclinic")
    atoms = atoms_of(inputs, Calculator(form(committee)))
    for name in ("energy", "forces", "stress", "energies", "stresses"):
        each = [Calculator(path).get_property(name, atoms) for path in committee]
        assert_close(atoms.calc.get_property(name, atoms), np.mean(each, axis=0), atol=1e-12)

    columns = deviations_of([Runtime(path).evaluate(**inputs) for path in committee])
    results = atoms.calc.results
    assert_close([results["max_devi_v"], results["max_devi_f"]], columns[[0, 3]], atol=1e-12)
    assert_close(results["atm_devi_f"], columns[6:], atol=1e-12)

    assert atoms.get_properties(["energy"])["energy"] == results["energy"]
    for name in ("mean.xyz", "mean.traj"):
        atoms.write(tmp_path / name)
        assert read(tmp_path / name).get_potential_energy() == results["energy"]
    assert pickle.loads(pickle.dumps(atoms.calc)).committee.type_map == ["O", "H"]


def test_head_is_chosen_from_a_file_only(runtime):
    with pytest.raises(ValueError, match="give its path"):
        Calculator(runtime("se_e2_a", "eager"), head="water")


def charge_model(default):
    repflow = {"n_dim": 4, "e_dim": 4, "a_dim": 4, "nlayers": 1, "axis_neuron": 2}
    repflow |= {"e_rcut": 4.0, "e_rcut_smth": 3.0, "e_sel": 20, "a_rcut": 3.0, "a_rcut_smth": 2.0, "a_sel": 8}
    descriptor = {"type": "dpa3", "repflow": repflow, "add_chg_spin_ebd": True, "default_chg_spin": default}
    return Runtime(new_model(descriptor), "cpu", threads=1)


@pytest.fixture(scope="module")
def charged():
    return charge_model([0, 1])


def water(model, **info):
    atoms = Atoms("OH2", [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]], info=info)
    atoms.calc = Calculator(model)
    return atoms


def test_charge_and_spin_are_read_and_watched(charged):
    atoms, energies = water(charged), set()
    for info, meaning in [
        ({}, (0, 1)),
        ({"charge_spin": [1, 2]}, (1, 2)),
        ({"charge_spin": np.array([1, 1]), "spin": 7}, (1, 1)),
        ({"charge": -1, "spin": 2}, (-1, 2)),
        ({"charge": -1, "spin": 4}, (-1, 4)),
        ({"total_charge": 2.0}, (2, 1)),
        ({"multiplicity": 3}, (0, 3)),
    ]:
        atoms.info = info
        energies.add(atoms.get_potential_energy())
        expected = charged.evaluate(atoms.positions, ["O", "H", "H"], charge_spin=meaning).energy
        assert atoms.get_potential_energy() == expected
    assert len(energies) == 7

    atoms.info = {"charge_spin": [0, 1]}
    singlet = atoms.get_potential_energy()
    atoms.info["charge_spin"][1] = 3
    assert atoms.get_potential_energy() != singlet


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"charge": 1}, "9 electrons, which cannot have the multiplicity 1"),
        ({"charge": 0, "spin": 0}, "cannot have the multiplicity 0"),
        ({"charge": 0, "spin": 2}, "cannot have the multiplicity 2"),
        ({"charge": 1, "charge_spin": (0, 1)}, "correct one"),
        ({"spin": 3, "mult": 1}, "spin and mult disagree"),
        ({"fparam": [1, 2]}, "has fparam, but the model takes none"),
        ({"Charge": 1}, "cannot have the multiplicity 1"),
        ({"spin": "triplet"}, "not one number"),
        ({"charge_spin": (0.5, 1)}, "whole numbers"),
    ],
)
def test_doubtful_charge_or_spin_is_refused(charged, info, message):
    with pytest.raises(ValueError, match=message):
        water(charged, **info).get_forces()


@pytest.mark.parametrize("keywords", [{"charge": 1}, {"charge_spin": (1, 2)}, {"head": "other"}])
def test_a_calculator_is_not_set_to_a_state(charged, keywords):
    with pytest.raises(ValueError, match=r"atoms\.info|make a new one"):
        Calculator(charged).set(**keywords)


def test_charge_without_a_default_needs_the_spin():
    with pytest.raises(ValueError, match="has no default"):
        water(charge_model(None), charge=0).get_forces()


def test_charge_spin_is_refused_by_a_model_that_takes_none(runtime):
    atoms = water(runtime("se_e2_a", "eager"), charge=1)
    atoms.get_forces()
    atoms.info["charge_spin"] = (1, 2)
    with pytest.raises(ValueError, match="charge_spin was given, but the model takes none"):
        atoms.get_forces()


def test_unread_charge_or_spin_is_pointed_out(charged):
    atoms = water(charged)
    atoms.set_initial_magnetic_moments([2, 0, 0])
    with pytest.warns(RuntimeWarning, match="magnetic moments are not read"):
        atoms.get_forces()
    by_fparam = new_model(fitting_net={"numb_fparam": 2, "default_fparam": [0, 1]})
    with pytest.warns(RuntimeWarning, match="charge is not read.*set fparam"):
        water(by_fparam, charge=1, spin=2).get_forces()
