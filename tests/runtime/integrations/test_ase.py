import pytest
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from support import assert_close, reference_frame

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
