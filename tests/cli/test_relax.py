"""`dp relax`, with a Morse potential in a pair table."""

import gzip
import signal
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc100
from ase.constraints import FixAtoms, FixCartesian, FixScaled
from ase.filters import UnitCellFilter
from ase.io import read, write
from ase.optimize import BFGS, FIRE, LBFGS
from composite_support import DPA3
from data_support import system_frames, tree_of, write_tree
from relax_support import crystals, morse_model
from support import assert_close, command, new_model

from dpaot.model.data import Request
from dpaot.model.data.as_atoms import read_atoms
from dpaot.model.formats import save
from dpaot.runtime import Runtime
from dpaot.runtime.ase import Calculator

DIMER = "2\n{}\nCu 0 0 0\nCu 2.2 0 0\n"


@pytest.fixture(scope="module")
def morse(common):
    return morse_model(common)


@pytest.fixture
def relax(here, morse):
    def run(*words, status=0, source="in.xyz", model=morse):
        assert command("dp", "relax", "-m", model, "-s", *source.split(), "-o", "out.xyz", *words) == status
        return read("out.xyz", ":")

    return run


def statuses(structures):
    return [atoms.info["relax_status"] for atoms in structures]


@pytest.mark.parametrize("optimizer", [BFGS, LBFGS, FIRE])
def test_steps_are_those_of_ase_alone(relax, morse, optimizer):
    write("in.xyz", crystals())
    found = relax("--cell", "--pressure", 2, "--steps", 8, "--fmax", 1e-9, "--optimizer", optimizer.__name__)
    for relaxed, atoms in zip(found, read("in.xyz", ":"), strict=True):
        atoms.calc = Calculator(morse)
        optimizer(UnitCellFilter(atoms, scalar_pressure=2 * units.GPa), logfile=None).run(1e-9, 8)
        assert_close(relaxed.positions, atoms.positions, atol=1e-8)
        assert_close(relaxed.cell, atoms.cell, atol=1e-10)
        assert_close(relaxed.get_potential_energy(), atoms.get_potential_energy(), atol=1e-10)
        assert_close(relaxed.get_forces(), atoms.get_forces(), atol=1e-8)
        assert_close(relaxed.get_stress(), atoms.get_stress(), atol=1e-10)


def test_crystals_reach_the_pressure_in_any_batches(relax, capsys):
    write("in.xyz", crystals())
    found = relax("--cell", "--pressure", 5, "--fmax", 1e-4)
    assert statuses(found) == ["converged"] * 3
    for atoms in found:
        assert abs(atoms.get_forces()).max() < 1e-4
        assert_close(atoms.get_stress() / units.GPa, [-5, -5, -5, 0, 0, 0], atol=2e-3)
    assert "fmax (eV/A)" in capsys.readouterr().out
    alone = relax("--cell", "--pressure", 5, "--fmax", 1e-4, "--batch-atoms", 1)
    for atoms, other in zip(found, alone, strict=True):  # a batch sums in another order
        assert_close(atoms.positions, other.positions, atol=1e-7)


def test_one_call_serves_all_structures(relax, monkeypatch):
    sizes, compute = [], Runtime._compute
    monkeypatch.setattr(Runtime, "_compute", lambda *given: sizes.append(len(given[1])) or compute(*given))
    write("in.xyz", crystals())
    found = relax("--fmax", 1e-3)
    calls = np.array([atoms.info["relax_steps"] + 1 for atoms in found])
    assert sizes == [(calls > k).sum() for k in range(calls.max())]
    assert_close([atoms.cell for atoms in found], [atoms.cell for atoms in crystals()])


@pytest.mark.parametrize("is_periodic", [False, True])
def test_slab_keeps_its_vacuum_and_constraints_hold(relax, is_periodic):
    slab, cluster = fcc100("Cu", (1, 1, 3), a=3.7, vacuum=6), Atoms("Cu2", [[0, 0, 0], [2.0, 1.0, 0]])
    slab.info.clear()
    slab.pbc[2] = is_periodic
    slab.set_constraint(FixAtoms([0]))
    cluster.set_constraint([FixCartesian(0), FixCartesian(1, (False, True, True))])
    write("in.xyz", [slab, cluster])
    new_slab, new_cluster = found = relax("--cell", "--fmax", 1e-3)
    assert statuses(found) == ["converged"] * 2
    assert_close(new_slab.cell[2], slab.cell[2])
    assert abs(new_slab.cell[0, 0] - slab.cell[0, 0]) > 0.01
    assert_close(new_slab.get_scaled_positions(wrap=False)[0], slab.get_scaled_positions()[0], atol=1e-8)
    assert new_slab.constraints[0].index.tolist() == [0]
    assert new_slab.get_tags().tolist() == slab.get_tags().tolist()
    assert (new_cluster.positions != cluster.positions).tolist() == [[False] * 3, [True, False, False]]
    assert new_cluster.constraints[1].mask.tolist() == [False, True, True]


def test_file_as_typed_keeps_its_keys_and_loses_its_old_results(relax):
    keys = r'ID=007 note="a \"good\" one, é" hkl=[1,1,0] energy=3 energy_unit=Ha virial="1 0 0 0 1 0 0 0 1"'
    columns = "Properties=species:S:1:pos:R:3:Site:S:1:force:R:3"
    frame = f'2\nlattice="2 0 0 0 2 0 0 0 2" length_unit=nm {columns} {keys}\nCU 0 0 0 a 1 1 1\ncu 0.22 0 0 b 1 1 1\n'
    Path("in.xyz").write_text(f"\ufeff{frame}\n{frame}".replace("\n", "\r\n"), encoding="utf-8")
    _, atoms = relax()
    assert " ID=007 " in Path("out.xyz").read_text()
    assert atoms.info["note"] == 'a "good" one, é'
    assert atoms.info["hkl"].tolist() == [1, 1, 0]
    assert atoms.arrays["Site"].tolist() == ["a", "b"]
    assert not {"virial", "energy_unit", "length_unit", "force"} & {*atoms.info, *atoms.arrays}
    assert atoms.pbc.all()
    assert_close(atoms.cell, 20 * np.eye(3))
    assert atoms.get_distance(0, 1) == pytest.approx(2.6, abs=0.05)


def test_bad_structures_lose_no_others(relax, capsys):
    good = DIMER.format("")
    bad = [good.replace("Cu 2", "Xe 2"), good.replace("2.2", "0"), good.replace("2.2", "nan")]
    Path("in.xyz").write_text("".join([good, *bad, good.replace("Cu 2", "Qq 2"), good, "5\n\nCu 0 0 0\n"]))
    found = relax(status=1)
    assert statuses(found) == ["converged", "failed", "failed", "failed", "converged"]
    assert found[4].info["relax_source"] == "in.xyz, frame 5"
    errors = capsys.readouterr().err
    for k, cause in enumerate(["unknown element Xe", "coincident", "not finite"], 1):
        assert cause in found[k].info["relax_error"]
        assert found[k].calc is None
        assert f"failed: number {k} (in.xyz, frame {k})" in errors
    assert "left out: in.xyz, frame 4: Qq is no chemical element" in errors
    assert "left out: in.xyz, from frame 6 on: the file ends" in errors


def test_unconverged_structure_is_named_and_can_go_on(relax, capsys):
    write("in.xyz", crystals()[:1])
    assert statuses(relax("--steps", 1, "--fmax", 1e-3)) == ["unconverged"]
    assert "unconverged: number 0 (in.xyz, frame 0)" in capsys.readouterr().err
    Path("out.xyz").rename("more.xyz")
    (atoms,) = relax("--fmax", 1e-3, source="more.xyz")
    assert (atoms.info["relax_status"], atoms.info["relax_source"]) == ("converged", "in.xyz, frame 0")
    assert (atoms.info["labels"], atoms.info["relax_model"]) == ("model-labelled", "morse.dpaot")


def test_collapse_and_merged_atoms_are_failures(relax):
    write("in.xyz", bulk("Cu", a=2.0))
    (atoms,) = relax("--cell", "--pressure", 1e6, status=1)
    assert "collapsing" in atoms.info["relax_error"]
    assert atoms.get_volume() == pytest.approx(2.0)

    Path("in.xyz").write_text(DIMER.format("").replace("2.2", "0.3"))
    (atoms,) = relax("--fmax", 1e6, status=1)
    assert "0.30 A apart" in atoms.info["relax_error"]


def test_signal_keeps_what_is_done(relax, monkeypatch):
    compute = Runtime._compute
    monkeypatch.setattr(Runtime, "_compute", lambda *given: signal.raise_signal(signal.SIGTERM) or compute(*given))
    write("in.xyz", [bulk("Cu"), *crystals()])
    found = relax("--batch-atoms", 5, status=128 + signal.SIGTERM)
    assert statuses(found) == ["converged", "stopped", "stopped", "stopped"]
    assert [atoms.calc is not None for atoms in found] == [True, True, False, False]


def test_folder_of_files(relax, capsys):
    Path("all/deeper").mkdir(parents=True)
    copper, silver, _ = crystals()
    copper.set_constraint([FixAtoms([0]), FixScaled([1], (True, False, False))])
    write("all/deeper/POSCAR", copper)
    write("all/silver.cif", silver)
    Path("all/mixed.cif").write_text(Path("all/silver.cif").read_text().replace("1.0000\n", "0.5\n"))
    Path("all/notes.txt").write_text("no structure")
    found = relax("--fmax", 1e-3, source="all", status=1)
    assert [atoms.info["relax_source"] for atoms in found] == ["all/deeper/POSCAR, frame 0", "all/silver.cif, frame 0"]
    moved = abs(found[0].positions - copper.positions) > 1e-7
    assert moved[:2].tolist() == [[False] * 3, [False, True, True]]
    errors = capsys.readouterr().err
    assert "FixScaled is obeyed, but" in errors
    assert "all/mixed.cif, frame 0: it has partly occupied sites" in errors


def test_numbered_types_need_names(relax, capsys):
    write("in.data", crystals()[2], format="lammps-data", specorder=["Cu", "Ag"])
    (atoms,) = relax("--type-map", "Cu,Ag", source="in.data")
    assert atoms.get_chemical_symbols() == crystals()[2].get_chemical_symbols()
    relax(source="in.data", status=1)
    assert "--type-map" in capsys.readouterr().err


def test_system_of_deepmd_kit_and_compressed_output(here, artefact):
    write_tree(here / "system", tree_of(system_frames()))
    model = artefact("se_e2_a", "fused")
    assert command("dp", "relax", "-m", model, "-s", "system", "-o", "out.xyz.gz", "--steps", 0) == 0
    assert gzip.decompress(Path("out.xyz.gz").read_bytes())
    for atoms, frame in zip(read("out.xyz.gz", ":"), system_frames(), strict=True):
        expected = Runtime(model).evaluate(frame["coord"], frame["types"], frame["box"])
        assert_close(atoms.get_potential_energy(), expected.energy, atol=1e-10)


def test_charge_spin_is_refused_by_a_model_that_takes_none(relax):
    Path("in.xyz").write_text(DIMER.format('charge_spin="1 2"'))
    assert "the model takes none" in relax(status=1)[0].info["relax_error"]


@pytest.mark.full
@pytest.mark.slow
def test_inputs_of_each_structure_reach_the_model(relax, here):
    descriptor = DPA3 | {"add_chg_spin_ebd": True, "default_chg_spin": [0, 1]}
    model = new_model(descriptor, {"numb_fparam": 1}, type_map=["Cu"])
    save(here / "model.pt", model)
    comments = ["fparam=0.5", 'fparam=1 charge_spin="1 2"', "FPARAM=1 Charge=-1 spin=2"]
    Path("in.xyz").write_text("".join(map(DIMER.format, comments)))
    found = relax("--steps", 2, "--fmax", 1e-9, model="model.pt")
    for atoms, fparam, charge_spin in zip(found, (0.5, 1, 1), ((0, 1), (1, 2), (-1, 2)), strict=True):
        expected = Runtime(model).evaluate(atoms.positions, [0, 0], fparam=fparam, charge_spin=charge_spin)
        assert_close(atoms.get_potential_energy(), expected.energy, atol=1e-8)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("-s in.xyz -o in.xyz", 1, "would replace in.xyz"),
        ("-s . -o in.xyz", 1, "would replace in.xyz"),
        ("-s in.xyz -o out.cif", 1, "end its name in .xyz"),
        ("-s in.xyz -o absent/out.xyz", 1, "does not exist"),
        ("-s in.xyz absent.xyz -o out.xyz", 1, "absent.xyz does not exist"),
        ("-s in.xyz -o out.xyz --pressure 1", 1, "add --cell"),
        ("-s in.xyz -o out.xyz --fmax 0", 2, "must be above 0"),
        ("-s in.xyz -o out.xyz --fmax nan", 2, "not a number"),
    ],
)
def test_refusals_write_nothing(here, morse, capsys, words, status, message):
    Path("in.xyz").write_text(DIMER.format(""))
    assert command("dp", "relax", "-m", morse, *words.split()) == status
    assert message in capsys.readouterr().err
    assert [path.name for path in here.iterdir()] == ["in.xyz"]
    assert Path("in.xyz").read_text() == DIMER.format("")


def test_inputs_as_ase_writes_them_from_a_list(here):
    write("in.xyz", Atoms("Cu", info={"charge_spin": [1, 2]}))
    ((_, atoms),) = read_atoms(["in.xyz"], Request(["Cu"], 4.0), ["charge_spin"])
    assert atoms.info["charge_spin"].tolist() == [1, 2]
