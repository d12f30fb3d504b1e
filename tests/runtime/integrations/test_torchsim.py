"""`make test-torchsim` runs these."""

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import molecule
from composite_support import DPA3
from relax_support import crystals, morse_model
from support import assert_close, new_model, reference_frame

from dpaot.export import export
from dpaot.runtime import Runtime
from dpaot.runtime.ase import Calculator

ts = pytest.importorskip("torch_sim", reason="needs the extra torchsim")
from torch_sim.models.interface import validate_model_outputs  # noqa: E402

from dpaot.runtime.torchsim import TorchSimModel  # noqa: E402

CPU = torch.device("cpu")


def atoms_of(frame):
    inputs, _ = reference_frame("se_e2_a", frame)
    return Atoms(
        [["O", "H"][t] for t in inputs["types"]], inputs["coords"], cell=inputs.get("box"), pbc="box" in inputs
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_torchsims_own_check(tmp_path, dtype):
    model = new_model({"rcut": 5.0}, type_map=["H", "C", "N", "O", "Mg", "Si", "Fe"])
    path = export(model, tmp_path / "model.dpaot", programs=["native"], device="cpu")
    validate_model_outputs(TorchSimModel(path, CPU, dtype=dtype), CPU, dtype)


def test_batch_has_deepmd_kits_numbers(runtime):
    frames = "triclinic", "cluster", "unwrapped", "isolated"
    structures = list(map(atoms_of, frames))
    expected = [reference_frame("se_e2_a", frame)[1] for frame in frames]
    found = TorchSimModel(runtime("se_e2_a", "native"))(ts.io.atoms_to_state(structures, CPU, torch.float64))
    assert_close(found["energy"], [each["energy"] for each in expected], atol=1e-10)
    assert_close(found["forces"], np.vstack([each["forces"] for each in expected]), atol=1e-10)
    assert_close(found["stress"][0], -expected[0]["virial"].reshape(3, 3) / structures[0].get_volume(), atol=1e-12)
    assert not found["stress"][1].any()


def test_relaxation_of_positions_and_cells(common):
    morse, structures = morse_model(common), crystals()
    final = ts.optimize(
        structures,
        TorchSimModel(morse, CPU),
        optimizer=ts.Optimizer.fire,
        cell_filter=ts.CellFilter.frechet,
        convergence_fn=ts.generate_force_convergence_fn(1e-3, include_cell_forces=True),
        max_steps=1000,
    )
    for before, after in zip(structures, final.to_atoms(), strict=True):
        before.calc, after.calc = Calculator(morse), Calculator(morse)
        assert abs(before.get_stress()).max() > 1e-2
        assert abs(after.get_stress()).max() < 2e-4
        assert abs(after.get_forces()).max() < 2e-3


def test_charge_and_spin_are_extras_of_the_state(runtime):
    charged = Runtime(new_model(DPA3 | {"add_chg_spin_ebd": True, "default_chg_spin": [0, 1]}), "cpu")
    model, meanings = TorchSimModel(charged), [(1, 2), (0, 3)]
    waters = [molecule("H2O") for _ in meanings]
    expected = []
    for atoms, (charge, spin) in zip(waters, meanings, strict=True):
        atoms.info = {"charge_spin": (charge, spin), "charge": charge, "spin": spin}
        expected.append(charged.evaluate(atoms.positions, ["O", "H", "H"], charge_spin=(charge, spin)).energy)

    def state_with(*keys):
        return ts.io.atoms_to_state(waters, CPU, torch.float64, system_extras_map={key: key for key in keys})

    assert_close(model(state_with("charge_spin"))["energy"], expected, atol=1e-12)
    assert_close(model(state_with("charge", "spin"))["energy"], expected, atol=1e-12)
    with pytest.warns(RuntimeWarning, match="TorchSim drops atoms.info"):
        model(state_with())
    with pytest.raises(ValueError, match="system 0: charge_spin was given, but the model takes none"):
        TorchSimModel(runtime("se_e2_a", "native"))(state_with("charge_spin"))
