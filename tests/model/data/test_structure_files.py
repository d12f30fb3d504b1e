"""Keys, units and types of structure files give the right numbers, or a message."""

import gzip
import json
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from data_support import NAMES, system_frames, train, training_input, tree_of, write_hdf5, write_tree, write_xyz
from structure_support import FILES, energies, read_and_warn, read_quietly, saved
from support import assert_close, command, model_file

from dpaot.model import load
from dpaot.model.schema import parse
from dpaot.model.training.inputs.config import DataConfig

LATTICE = 'Lattice="4 0 0 0 4 0 0 0 4"'
HARTREE, BOHR = 27.211386, 0.5291772
FRAMES = system_frames(2)


def dimer(header, columns="forces:R:3", values=("0.5 0 0", "-0.5 0 0"), name="a.xyz"):
    properties = f"Properties=species:S:1:pos:R:3:{columns}"
    return saved(name, f"2\n{header} {properties}\nO 0 0 0 {values[0]}\nH 2 0 0 {values[1]}\n")


@pytest.mark.parametrize("name", ["empty_value.xyz", "empty_comment.xyz"])
def test_an_empty_value_swallows_nothing(name):
    (sample,) = read_quietly(FILES / name)
    assert energies([sample]) == [-1]
    assert np.array_equal(sample.frame.box, 4 * np.eye(3))


@pytest.mark.parametrize(
    "before",
    [
        *("#", "# ", "## step 3 #", "!", "\\", "a= b= ", "a = ", 'a="" ', "a='' ", "a=1,", "a=1;", "it's ", "= "),
        *("a\\b=1 ", "a\\=1 ", 'a\\"b=1 ', "dir=C:\\runs\\ ", 'dir="C:\\runs\\" ', 'a="x \\" y" ', 'a= "b c"=1 '),
        *("url=http://a/b?c=1 ", 'id="YWJj==" ', "a={1 2} ", "a=[[1, 2], [3]] ", "a={ ", 'a="energy=5 pbc=F" '),
    ],
)
@pytest.mark.parametrize("entries", [f"{LATTICE} energy=-1", f"energy=-1 {LATTICE}"])
def test_what_comes_before_a_key_does_not_hide_it(here, before, entries):
    (sample,) = read_quietly(dimer(before + entries))
    assert energies([sample]) == [-1]
    assert np.array_equal(sample.frame.box, 4 * np.eye(3))


def test_pbc_without_quotes(here):
    assert read_quietly(dimer(f"{LATTICE} pbc=T T F energy=-1"))[0].frame.pbc == (True, True, False)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ('cell="4 0 0 0 4 0 0 0 4"', "cell under 'cell'.*Lattice="),
        ("box=[4, 4, 4]", "cell under 'box'"),
        ('lattice_vectors="4 0 0 0 4 0 0 0 4"', "cell under 'lattice_vectors'"),
        ('Latice="4 0 0 0 4 0 0 0 4"', "cell under 'latice'"),
        ("a=4 b=4 c=4 alpha=90", "cell under a, b, c"),
        ("4 0 0 0 4.5 0 0 -1e-3 4 energy=-1", "cell as nine bare numbers"),
        ("energy=-1 Eh", "leaves the unit of the force open"),
        ("energy=-1 e_unit=Ha", "leaves the unit of the force open"),
        ("Lattice: 4 0 0 0 4 0 0 0 4", "cell under 'Lattice'"),
        ("# CELL(abcABC):  4.0 4.0 4.0 90 90 90 Step: 0", "cell under 'CELL"),
        (f'note="open energy=-1 {LATTICE}', "note has no closing quote"),
        ("energy= step=1", "energy has 0 numbers"),
        (f'{LATTICE} stress="1 1 1 0 0 0" stress_units=GPa', "stress_units=GPa is not"),
        (f'{LATTICE} stress="1 1 1 0 0 0" kbar', "stress_unit=kbar is not"),
        (f'{LATTICE} virial="1 0 0 0 1 0 0 0 1" unit_virial=kbar', "unit_virial=kbar is not"),
        ("energy=-1 energy_unit=eV/atom", "energy_unit=eV/atom is not"),
        ("energy=-1 energy_unit=Ha", "energy_unit=Ha leaves the unit of the force open"),
        ("energy=-1 force_unit=Ha/Bohr", "leaves the unit of the energy open"),
        (f"{LATTICE} pos_unit=bohr", "leaves the unit of the cell open"),
        ("energy=-1 units=real", "units=real is not converted"),
        ('energy=-1 units="Hartree/Bohr"', "units=Hartree/Bohr is not converted"),
        ("w" * 200_000, "a word of 200000 characters; the limit is 100000"),
        ("w " * 5_000_001, "longer than the limit"),
    ],
    ids=lambda value: value[-24:],
)
def test_headers_that_are_refused(here, header, message):
    with pytest.raises(ValueError, match=f"a.xyz, frame 0: .*{message}"):
        read_quietly(dimer(header))


def test_a_cell_under_another_key_and_a_stress_in_kbar(here):
    for name, message in {"cell_key.xyz": "cell under 'cell'", "kbar.xyz": "stress_unit=kbar"}.items():
        with pytest.raises(ValueError, match=message):
            read_quietly(FILES / name)
    assert read_quietly(dimer('cell="4 4 4" pbc="F F F"'))[0].frame.box is None
    assert read_quietly(dimer('cell_volume=3 1 unit_cell=primitive supercell="2 2 2"'))[0].frame.box is None
    with pytest.raises(ValueError, match="names a column twice"):
        read_quietly(dimer("", "forces:R:3:Forces:R:3", ["0 0 0 1 1 1"] * 2))


@pytest.mark.parametrize("piece", ["w", "a=", "a={ ", "a=[ ", '\\"', '"', "a=' ", "cell ", "1,", "unit"])
def test_long_headers_are_read(here, piece):
    """A pattern that backtracks would not finish."""
    filler = piece * (90_000 // len(piece))
    assert energies(read_quietly(saved("a.xyz", f"1\nenergy=-1 {filler}\nH 0 0 0\n"))) == [-1]


@pytest.mark.parametrize(
    ("units", "energy", "force", "length"),
    [
        ("energy_unit=eV forces_unit=eV/Å length_unit=Angstrom units=metal time_unit=fs", 1, 1, 1),
        ("energy_unit=Ha force_unit=Ha/Bohr", HARTREE, HARTREE / BOHR, 1),
        ("Energy_Units=Ry force_unit=eV/Ang length_unit=bohr", HARTREE / 2, 1, BOHR),
        ('unit_energy="kcal/mol" unit_forces="kcal/mol/A"', 0.04336410, 0.04336410, 1),
        ("(kJ/mol) force_unit=kJ/mol/nm distance_unit=nm", 0.01036427, 0.001036427, 10),
    ],
)
def test_stated_units_are_converted(here, units, energy, force, length):
    (sample,), _ = read_and_warn(dimer(f"{LATTICE} energy=-2 {units}"))
    assert_close(sample.labels["energy"], [-2 * energy], rtol=1e-6)
    assert_close(sample.labels["force"][0], [0.5 * force, 0, 0], rtol=1e-6)
    assert_close(sample.frame.coords[1], [2 * length, 0, 0], rtol=1e-6)
    assert_close(sample.frame.box, 4 * length * np.eye(3), rtol=1e-6)


def test_stresses():
    (sample,) = read_quietly(FILES / "stresses.xyz")
    assert_close(sample.labels["virial"].reshape(3, 3), np.diag([-0.64, -1.28, -1.92]), atol=1e-12)


def test_two_energies():
    samples, (message,) = read_and_warn(FILES / "two_energies.xyz")
    assert energies(samples) == [-6.1]
    assert all(part in message for part in ("'energy' and 'REF_energy'", "energy_key", "--energy-key"))
    for key, value in {"REF_energy": -7.5, "energy": -6.1}.items():
        assert energies(read_quietly(FILES / "two_energies.xyz", label_keys={"energy": key})) == [value]
    with pytest.raises(ValueError, match="under the key 'REF_enrgy'"):
        read_and_warn(FILES / "two_energies.xyz", label_keys={"energy": "REF_enrgy"})


def test_two_forces_and_a_virial_beside_a_stress(here):
    header = f'{LATTICE} virial="1 0 0 0 1 0 0 0 1" stress="0.5 0.5 0.5 0 0 0"'
    path = dimer(header, "forces:R:3:pbe_forces:R:3", ["1 0 0 1.1 0 0", "-1 0 0 -1.1 0 0"])
    _, (about_forces, about_virial) = read_and_warn(path)
    assert "'forces' and 'pbe_forces'" in about_forces
    assert "'virial' and 'stress'" in about_virial
    (sample,) = read_quietly(path, label_keys={"force": "pbe_forces", "stress": "stress"})
    assert (sample.labels["force"][0, 0], sample.labels["virial"][0]) == pytest.approx((1.1, -32))


def test_keys_that_agree_or_mean_something_else_are_no_rivals(here):
    header = f'{LATTICE} energy=-6 free_energy=-6 kinetic_energy=0.3 energy_source=vasp virial="64 0 0 0 0 0 0 0 0"'
    assert energies(read_quietly(dimer(header + ' stress="-1 0 0 0 0 0"'))) == [-6]


def test_a_label_under_an_unknown_key_is_pointed_out_once(here):
    for name in "abc":
        dimer("TotEnergy=-3", name=f"{name}.xyz")
    _, (message,) = read_and_warn(here)
    assert "likewise 2 more system(s): no energy is read, though there is the key 'TotEnergy'" in message
    assert energies(read_quietly(here, label_keys={"energy": "TotEnergy"})) == [-3] * 3


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("E=-3", "forces:R:3", "no energy is read, though there is the key 'E'"),
        ("energy=-3", "F:R:3", "no force is read, though there is the key 'F'"),
        ("energy=-3", "fx:R:1:fy:R:1:fz:R:1", "no force is read from 'fx'"),
        ("energy=-3", "gradient:R:3", "no force is read from 'gradient'"),
        (f'{LATTICE} stress_GPa="1 1 1 0 0 0"', "forces:R:3", "no virial is read from the key 'stress_GPa'"),
    ],
)
def test_labels_in_other_forms_are_pointed_out(here, header, columns, message):
    (found,) = read_and_warn(dimer(header, columns))[1]
    assert message in found


def test_a_unit_in_the_name_of_a_key(here):
    path = dimer(f'{LATTICE} energy_Ha=-2 stress_GPa="1 1 1 0 0 0"', "forces_kcal_mol_A:R:3")
    (sample,), _ = read_and_warn(path, label_keys={"energy": "energy_Ha", "force": "forces_kcal_mol_A"})
    assert_close(sample.labels["energy"], [-2 * HARTREE], rtol=1e-6)
    assert_close(sample.labels["force"][0, 0], 0.5 * 0.0433641, rtol=1e-6)
    with pytest.raises(ValueError, match="'stress_gpa' is not a unit that is converted"):
        read_and_warn(path, label_keys={"stress": "stress_GPa"})


def test_a_search_reads_compressed_outputs_and_tells_what_it_leaves(here):
    text = (FILES / "OUTCAR_smearing").read_text()
    for run in ("1", "2"):
        saved(f"{run}/OUTCAR", text)
        Path(run, "OUTCAR.gz").write_bytes(gzip.compress(text.encode()))
    Path("2/OUTCAR").unlink()
    assert energies(read_quietly(here)) == [-7.2] * 2
    saved("1/OUTCAR.1", text)
    assert "1 output(s) are passed over" in read_and_warn(here)[1][0]
    dimer("energy=-1")
    samples, (message,) = read_and_warn(here)
    assert energies(samples) == [-1]
    assert "output(s) are passed over" in message


@pytest.mark.parametrize("name", ["a.traj", "a.db"])
def test_a_calculator_gives_its_free_energy(here, name):
    atoms = Atoms("Al", cell=[3, 3, 3], pbc=True)
    atoms.calc = SinglePointCalculator(atoms, energy=-7.1, free_energy=-7.2)
    ase.io.write(name, atoms)
    samples, (message,) = read_and_warn(name)
    assert energies(samples) == [-7.2]
    assert "'free_energy' is used" in message
    assert energies(read_quietly(name, label_keys={"energy": "energy"})) == [-7.1]


def test_a_calculator_does_not_hide_another_energy(here):
    atoms = Atoms("Al", info={"energy": -7.5})
    atoms.calc = SinglePointCalculator(atoms, energy=-7.1)
    ase.io.write("a.traj", atoms)
    assert "'energy' and 'stored_energy' differ" in read_and_warn("a.traj")[1][0]
    assert energies(read_quietly("a.traj", label_keys={"energy": "stored_energy"})) == [-7.5]


def data_file(masses=""):
    box = "".join(f"0 4 {axis}lo {axis}hi\n" for axis in "xyz")
    return f"title\n\n2 atoms\n2 atom types\n{box}\n{masses}Atoms # metal\n\n1 1 0 0 0\n2 2 2 2 0\n"


def dump(columns="", values=("", "")):
    text = (FILES / "numeric.dump").read_text().replace("x y z", f"x y z {columns}")
    return text.replace("1 1 0 0 0", f"1 1 0 0 0 {values[0]}").replace("2 1 2 2 0", f"2 2 2 2 0 {values[1]}")


NUMBERED = {
    "a.xyz": (FILES / "numeric_species.xyz").read_text(),
    "plain.xyz": "2\n\n1 0 0 0\n2 2 2 0\n",
    "type.xyz": "2\nProperties=type:I:1:pos:R:3\n1 0 0 0\n2 2 2 0\n",
    "a.dump": dump(),
    "crlf.lammpstrj": dump().replace("\n", "\r\n"),
    "masses.dump": dump("mass", ["1.0", "2.0"]),
    "conf.lmp": data_file(),
    "masses.data": data_file("Masses\n\n1 1.0\n2 1.0\n\n"),
}


@pytest.mark.parametrize("name", NUMBERED)
def test_numbered_types_need_names(here, name):
    path = saved(name, NUMBERED[name])
    assert read_quietly(path, type_names=["Cu", "O"])[0].frame.types.tolist() == [3, 0]
    with pytest.raises(ValueError, match=r"has numbers \(1, 2\).*--type-map"):
        read_quietly(path, ["H", "He"], type_names=[])
    with pytest.raises(ValueError, match=r"has the type 2, but the type map \(Cu\)"):
        read_quietly(path, type_names=["Cu"])
    (sample,), (message,) = read_and_warn(path)
    assert sample.frame.types.tolist() == [0, 1]
    assert "1 = O, 2 = H" in message


NAMED = {
    "atomic_numbers.xyz": "2\n\n1 0 0 0\n8 2 2 0\n",
    "both.xyz": "2\nProperties=species:S:1:Z:I:1:pos:R:3\n1 1 0 0 0\n2 8 2 2 0\n",
    "element.dump": dump("element", ["H", "O"]),
    "masses.dump": dump("mass", ["1.008", "15.999"]),
    "masses.data": data_file("Masses\n\n1 1.0\n2 16.0\n\n"),
    "labels.data": data_file("Atom Type Labels\n\n1 H\n2 O\n\nMasses\n\n1 2.014\n2 18\n\n"),
}


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("names", [[], NAMES])
def test_files_that_tell_their_elements(here, name, names):
    assert read_quietly(saved(name, NAMED[name]), NAMES, type_names=names)[0].frame.types.tolist() == [1, 0]


def test_types_from_zero_are_refused(here):
    with pytest.raises(ValueError, match=r"has the type 0.*number them from 1"):
        read_quietly(saved("a.xyz", "1\n\n1 0 0 0\n1\n\n0 0 0 0\n"), type_names=NAMES)


def test_a_dump_has_forces_in_its_units_and_no_energy(here):
    text = dump("fx fy fz", ["2 0 0", "-2 0 0"])
    for start, factor in {"": 1, "ITEM: UNITS\nreal\n": 0.0433641}.items():
        samples = read_quietly(saved("a.dump", start + text + text), type_names=NAMES)
        assert [list(sample.labels) for sample in samples] == [["force"]] * 2
        assert_close(samples[1].labels["force"][0], [2 * factor, 0, 0], rtol=1e-5)
    with pytest.raises(ValueError, match="must end in the boundaries"):
        read_quietly(saved("a.dump", text.replace(" pp pp pp", "")), type_names=NAMES)
    with pytest.raises(ValueError, match="frame 1: the dump is cut short"):
        read_quietly(saved("a.dump", text + text.rstrip()[:-3]), type_names=NAMES)
    with pytest.raises(ValueError, match="frame 1: the dump ends after 1 atoms"):
        read_quietly(saved("a.dump", text + text[: text.rindex("2 2 2 2")]), type_names=NAMES)


@pytest.mark.slow
def test_commands_name_numbered_types(here, capsys):
    numbered = saved("a.xyz", NUMBERED["a.xyz"])
    named = saved("b.xyz", NUMBERED["a.xyz"].replace("1 1 0", "1 H 0").replace("2 2 2 2", "2 O 2 2"))
    test = ("dp", "test", "-m", model_file("se_e2_a"), "-s")
    assert command(*test, named, "-d", "named") == 0
    for k, names in enumerate((["H", "O"], ["H,O"])):
        assert command(*test, numbered, "-d", k, "--type-map", *names) == 0
        assert np.array_equal(np.loadtxt(f"{k}.f.out"), np.loadtxt("named.f.out"), equal_nan=True)
    assert command("dp", "neighbor-stat", "-s", FILES / "numeric.dump", "-r", 3, "-t", "Cu", "Al") == 0
    assert "max_nbor_size: [4 0]" in capsys.readouterr().out

    without_names = training_input(numbered, {"model.type_map": None, "model.descriptor.sel": "auto"})
    for run in (
        lambda: command(*test, numbered),
        lambda: command("dp", "neighbor-stat", "-s", numbered, "-r", 3),
        lambda: train(without_names),
    ):
        assert run() == 1
        assert "--type-map" in capsys.readouterr().err


def test_dp_test_takes_a_key_from_its_options_or_the_input(here, capsys):
    dimer("energy=-6.1 REF_energy=-7.5")
    Path("input.json").write_text(
        json.dumps(training_input("a.xyz", {"training.training_data.energy_key": "REF_energy"}))
    )
    for words, label in (
        ("-s a.xyz --energy-key REF_energy", -7.5),
        ("--train-data input.json", -7.5),
        ("--train-data input.json --energy-key energy", -6.1),
    ):
        assert command("dp", "test", "-m", model_file("se_e2_a"), "-d", "out", *words.split()) == 0
        assert np.loadtxt("out.e.out")[0] == label
        assert "warning" not in capsys.readouterr().err


@pytest.mark.slow
def test_training_names_types_by_its_type_map(here):
    text = Path(write_xyz("named.xyz", FRAMES)).read_text()
    saved("numbered.xyz", text.replace("\nO ", "\n1 ").replace("\nH ", "\n2 "))
    biases = []
    for name in ("named.xyz", "numbered.xyz"):
        assert train(training_input(name, {"training.numb_steps": 0})) == 0
        biases.append(load("model.ckpt.pt").head.out_bias.numpy())
    assert np.array_equal(*biases)


@pytest.mark.parametrize("hidden", [".ipynb_checkpoints", "__MACOSX", "deep/.trash"])
def test_hidden_files_and_folders_are_no_data(here, hidden):
    write_xyz(saved("xyz/a.xyz", ""), FRAMES)
    write_xyz(saved(f"xyz/{hidden}/a.xyz", ""), FRAMES[:1])
    saved("xyz/._a.xyz", "\0\5\26\7")
    write_tree("npy/a", tree_of(FRAMES))
    write_tree(f"npy/{hidden}/a", tree_of(FRAMES[:1]))
    write_hdf5("data.hdf5", "a", tree_of(FRAMES))
    write_hdf5("data.hdf5", f"{hidden}/a", tree_of(FRAMES[:1]))
    for place in ("xyz", "npy", "data.hdf5#"):
        assert len(read_quietly(place)) == 2
        assert len(read_quietly(f"{place}/{hidden}")) == 1


@pytest.mark.parametrize(
    ("label", "factor", "message"),
    [("force", 1000, "units, which must be eV/Angstrom"), ("virial", 1602, "not kbar"), ("force", 1, None)],
)
def test_labels_of_an_implausible_size(here, label, factor, message):
    frames = [frame | {label: factor * frame[label]} for frame in FRAMES]
    for path in (write_xyz("a.xyz", frames), write_tree("npy", tree_of(frames))):
        _, messages = read_and_warn(path)
        assert [message in each for each in messages] == ([True] if message else [])


def test_a_few_hard_collisions_are_plausible(here):
    sizes = [4, 5, 15, 20, 45]
    assert len(read_quietly(write_xyz("a.xyz", [FRAMES[0] | {"force": np.full((8, 3), size)} for size in sizes]))) == 5


def test_dp_test_speaks_of_unlabelled_frames(here, capsys):
    bare = {key: FRAMES[0][key] for key in ("coord", "types", "box")}
    write_xyz("bare.xyz", [bare])
    write_xyz("some.xyz", [bare, FRAMES[1], bare | {"energy": 1.0}])
    for words, status, messages in (
        ("-s bare.xyz", 1, ["the data are unlabelled"]),
        ("-s bare.xyz -d out", 0, ["bare.xyz: the 1 frame(s) tested are unlabelled"]),
        ("-s some.xyz -n 1", 1, ["nothing was scored"]),
        ("-s .", 0, ["bare.xyz: the 1", "1 of 3 frames are unlabelled", "only 1 of 3 frames have the label force"]),
    ):
        assert command("dp", "test", "-m", model_file("se_e2_a"), *words.split()) == status
        errors = capsys.readouterr().err
        assert all(message in errors for message in messages)


@pytest.mark.parametrize(
    "size",
    [*(f"{rule}:1000000000" for rule in ("mixed", "auto", "max", "filter")), 10**9, 1e9, "1000000000", [1, 10**30]],
)
def test_batches_past_the_limit(size):
    with pytest.raises(ValueError, match=r"batch_size: .* past the limit of 1"):
        parse(DataConfig, {"systems": "a", "batch_size": size}, "input.json")


def test_batches_at_the_limit_and_far_beyond():
    for size in ("mixed:100000", "max:10000000", 100_000):
        assert DataConfig(systems="a", batch_size=size).batch_size == size
    for change in ({"batch_size": "auto:" + "9" * 5000}, {"numb_btch": 10**9}):
        with pytest.raises(ValueError, match="100000"):
            parse(DataConfig, {"systems": "a", **change}, "input.json")


def test_training_takes_a_key_from_the_input(here):
    dimer("energy=-6.1 REF_energy=-7.5")
    assert (
        train(training_input("a.xyz", {"training.training_data.energy_key": "REF_energy", "training.numb_steps": 0}))
        == 0
    )
    (sample,), _ = read_and_warn("a.xyz", NAMES)
    offsets = load("model.ckpt.pt").offsets.numpy()[sample.frame.types]
    assert float(offsets.sum()) == pytest.approx(-7.5)
