"""The repulsive core that `zbl` adds to any energy model."""

import re
from pathlib import Path

import numpy as np
import pytest
from data_support import system_frames, train, training_input, write_xyz
from lammps_support import lammps_succeeds, single_point
from support import assert_close, command, model_file, new_model, quietly, random_frame

from dpaot.export import export
from dpaot.export.core import with_core
from dpaot.model import load
from dpaot.model.formats import save
from dpaot.runtime import Runtime
from dpaot.runtime.frames import Frame
from dpaot.runtime.neighbors.edges import find_pairs


def dimer(model, pair, distances):
    coords = np.outer(distances, [0, 0, 0, 0.6, 0, 0.8]).reshape(-1, 2, 3)
    return quietly(Runtime(model).evaluate, coords, list(pair), None)


def least_distances(frames):
    least = np.full((2, 2), np.inf)
    for each in frames:
        center, neighbor, vec = find_pairs(Frame(each["coord"], each["types"], each["box"], (True,) * 3), 4.0)
        np.minimum.at(least, (each["types"][center], each["types"][neighbor]), np.linalg.norm(vec, axis=1))
    return least


@pytest.mark.slow
def test_deep_inside_it_is_the_zbl_of_lammps(tmp_path):
    coords = np.array([[0, 0, 0], [0.3, 0, 0.4]])
    pair = ["pair_style zbl 4 5", "pair_coeff 1 1 8 8", "pair_coeff 1 2 8 1", "pair_coeff 2 2 1 1"]
    expected = single_point(tmp_path, (coords, [0, 1], None), pair)["forces"]
    found = dimer(new_model().with_core(1.0), "OH", [0.5]).forces[0]
    assert_close(found, expected, atol=1e-4 * np.abs(expected).max())  # its constants differ in the fifth digit


@pytest.mark.parametrize("case", ["se_e2_a", "dpa3", "dpa4_mini"])
def test_no_net_outweighs_it(case):
    """Inside the ramp the net sees one distance, so the forces are the same whatever it is."""
    found, other = (
        dimer(each.with_core(1.0), "OH", [0.79, 0.4, 0.1]) for each in (load(model_file(case)), new_model())
    )
    assert_close(found.forces, other.forces, atol=1e-9)
    assert (np.diff(found.energy) > 10).all()


def test_forces_are_the_gradient_through_the_ramp():
    model, distances = new_model().with_core(1.0), np.linspace(0.75, 1.05, 31)
    up, down = (dimer(model, "OH", distances + step).energy for step in (1e-6, -1e-6))
    assert_close(dimer(model, "OH", distances).forces[:, 0] @ [0.6, 0, 0.8], (up - down) / 2e-6, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["dpa3", "dpa4_mini"])
def test_native_with_messages(tmp_path, case):
    frame = random_frame(0, n=16, side=4.5, closest=0.3)
    path = export(model_file(case), tmp_path / "model", programs=["native"], zbl=1.1)
    found, expected = (quietly(Runtime(each).evaluate, *frame) for each in (path, load(path)))
    assert np.abs(expected.forces).max() > 50
    assert_close(found.forces, expected.forces, atol=1e-10)


@pytest.mark.slow
def test_by_default_it_leaves_every_training_frame_unchanged(here, capsys):
    frames = system_frames(12)
    document = training_input(write_xyz("data.xyz", frames), {"model.type_map": ["O", "H", "Cu"]})
    document["model"]["descriptor"]["sel"] = "auto"
    assert quietly(train, document) == 0
    assert command("dp-export", "model.ckpt.pt", "--programs", "fused", "--zbl") == 0
    assert "ZBL core below O-O 1." in capsys.readouterr().out
    assert command("dp", "show", "model.dpaot", "pair-terms") == 0
    assert '{"zbl": {"O-O": 1.' in capsys.readouterr().out
    with_core, plain = load("model.dpaot"), load("model.ckpt.pt")
    radius = with_core.core.radius.numpy()
    assert_close(radius[:2, :2], least_distances(frames) - 5e-5, atol=5e-5)
    assert radius[2, 2] == pytest.approx(0.8 * 2 * 1.32, abs=1e-3)  # it was never seen
    for each in frames:
        before, after = (Runtime(x).evaluate(each["coord"], each["types"], each["box"]) for x in (plain, with_core))
        assert before.energy == after.energy
        np.testing.assert_array_equal(before.forces, after.forces)

    document["model"]["zbl"] = {"H-O": 0.9}
    assert quietly(train, document) == 0
    assert load("model.ckpt.pt").config.zbl == with_core.config.zbl | {"O-H": 0.9}
    del document["model"]["zbl"]
    assert quietly(train, document, "--init-model", "model.ckpt.pt") == 0
    assert load("model.ckpt.pt").config.zbl["O-H"] == 0.9
    assert command("dp-export", "model.ckpt.pt", "--programs", "native", "--zbl", "off") == 0
    assert load("model.dpaot").core is None


@pytest.mark.slow
def test_an_imported_model_takes_its_radii_from_data(here):
    frames = system_frames()
    flags = "--programs", "native", "--zbl", "H-H=0.7", "--data", write_xyz("data.xyz", frames), "--elements", "H,O"
    assert command("dp-export", model_file("se_e2_a"), "-o", "model.dpaot", *flags) == 0
    least = least_distances(frames)
    assert load("model.dpaot").config.zbl == pytest.approx(
        {"O-O": least[0, 0], "O-H": least[0, 1], "H-H": 0.7}, abs=1e-4
    )


@pytest.mark.slow
def test_native_in_float32_is_not_refused_for_its_rounding(tmp_path):
    path = export(model_file("dpa3"), tmp_path / "model", programs=["native"], zbl=0.85, precision="float32")
    found, expected = (dimer(each, "OH", [0.8, 0.7, 0.3]).forces for each in (path, load(path)))
    assert_close(found, expected, rtol=1e-5, atol=1e-5)


def test_radii_that_are_not_named_stay_and_a_change_of_training_frames_is_noticed():
    model, lines = new_model().with_core(1.0), []
    model.pair_distances = np.array([[2.0, 0.9], [0.9, 1.5]])
    assert with_core(model, {"O-O": 1.9}, None, None, lines.append).config.zbl == {"O-O": 1.9, "O-H": 1.0, "H-H": 1.0}
    for wish in ({"H-H": 1.6}, {"H-O": 0.5}):
        with pytest.warns(RuntimeWarning, match="the core now changes the model's results"):
            with_core(model, wish, None, None, lines.append)
    with pytest.warns(RuntimeWarning, match=r"one shortest distance.*add --data"):
        with_core(load(model_file("tf_se_e2_a")), True, None, None, lines.append)


@pytest.mark.parametrize(
    ("model", "zbl", "message"),
    [
        (new_model, True, "name its training data with --data, or give a radius"),
        (new_model, 4.5, "beyond the cutoff of 4"),
        (new_model, -1.0, "must be a positive length"),
        (new_model, {"O-N": 1.0}, "join two names of type_map, as in 'O-O'"),
        (new_model, {"O-H": 1.0, "H-O": 1.1}, "both ways round"),
        (lambda: new_model(type_map=["Ow", "Hw"]), 1.0, "'Ow' is none; use symbols"),
        (lambda: new_model(type_map=["Type_0", "Type_1"]), 1.0, "--type-map"),
        (lambda: new_model({}, {"type": "dipole"}), 1.0, "is for energy models"),
        (lambda: load(model_file("dpa4_zbl")), 1.0, "a repulsive core already"),
        (lambda: load(model_file("dpa4_zbl")), False, "cannot be removed"),
    ],
)
def test_what_gives_no_core_is_refused(tmp_path, model, zbl, message):
    with pytest.raises(ValueError, match=message):
        export(model(), tmp_path / "model", zbl=zbl)


def test_an_artefact_is_not_replaced_by_one_with_a_core(artefact, here, capsys):
    save("model.pt", new_model())
    Path("model.dpaot").write_bytes(artefact("se_e2_a", "fused").read_bytes())
    assert command("dp-export", "model.dpaot", "--zbl", "1") == 1
    assert "give another name with -o" in capsys.readouterr().err
    assert command("dp-export", "--zbl", "model.pt") == 2
    assert "name the model before a bare --zbl" in capsys.readouterr().err


@pytest.fixture(scope="module")
def demo_with_core(demo, tmp_path_factory):
    folder, _ = demo
    return export(folder / "model.ckpt.pt", tmp_path_factory.mktemp("core") / "model", programs=["fused"], zbl=True)


@pytest.mark.full
@pytest.mark.parametrize("pair", [("Cu", "Cu"), ("Cu", "Ag"), ("Ag", "Ag")])
def test_dimers_of_the_demo_rise_without_a_dip(demo_with_core, pair):
    radius = load(demo_with_core).config.zbl["-".join(pair)]
    energies = dimer(demo_with_core, pair, np.arange(radius, 0.1, -0.002)).energy
    assert (np.diff(energies) > 0).all()
    assert energies[-1] > 10_000


CASCADE = """
units metal
atom_modify map yes
lattice fcc 3.62
region box block 0 12 0 12 0 12
create_box 1 box
create_atoms 1 box
mass 1 63.546
pair_style deepmd {model}
pair_coeff * * Cu
neighbor 1.0 bin
neigh_modify every 1 delay 0 check yes
velocity all create 300 1
group recoil id 1
velocity recoil set 208.3 624.8 1041.4 units box
fix 1 all nve
fix 2 all dt/reset 1 NULL 0.001 0.02 units box
thermo_style custom step time pe ke etotal
thermo_modify norm no
thermo 10
run 4000
"""


@pytest.mark.full
def test_a_cascade_in_the_demo_conserves_energy(demo_with_core, tmp_path):
    output = lammps_succeeds(tmp_path, CASCADE.format(model=demo_with_core).splitlines())
    rows = re.findall(r"(?m)^ *\d+ +(\S+) +(-?\d\S*) +(\d\S*) +(-?\d\S*) *$", output)
    time, potential, kinetic, total = np.array(rows, dtype=float).T
    print(f"{time[-1]:.2f} ps; the energy spans {np.ptp(total):.2f} eV of {kinetic[0]:.0f}")
    assert kinetic[0] > 5000
    assert potential[-1] - potential[0] > 1500  # the recoil has been stopped
    assert np.ptp(total) < 0.001 * 5000
