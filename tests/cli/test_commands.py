"""`dp test`, `dp plot`, `dp neighbor-stat` and `dp change-bias`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from data_support import system_frames, train, training_input, tree_of, write_tree, write_xyz
from support import assert_close, command, model_file, spawn

from dpaot.cli.commands.plot import learning_curve, parity
from dpaot.model import load
from dpaot.runtime import Runtime


def figures(output):
    """The lines of the last block."""
    lines = [line.rpartition(": ") for line in output.rpartition("# number of systems")[2].splitlines()[1:]]
    return {name.strip(): float(value.split()[0]) for name, _, value in lines}


def offset_frames(runtime, n, count, offset, periodic=True):
    """Frames whose labels are the model's results plus a known offset."""
    frames = system_frames(count, n, periodic=periodic)
    for frame in frames:
        out = runtime.evaluate(frame["coord"], frame["types"], frame["box"], atomic=True)
        frame.update(energy=out.energy + offset, force=out.forces - offset, virial=out.virial + offset)
    return frames


@pytest.mark.parametrize("exported", [False, True])
def test_errors_are_pooled_by_entries(here, runtime, artefact, capsys, exported):
    eager = runtime("se_e2_a", "eager")
    write_tree("data/a", tree_of(offset_frames(eager, 4, 3, 1.0)))
    write_tree("data/b", tree_of(offset_frames(eager, 8, 1, 2.0, periodic=False)))
    model = artefact("se_e2_a", "fused") if exported else model_file("se_e2_a")
    assert command("dp", "test", "-m", model, "-s", "data", "-d", "detail") == 0
    output = capsys.readouterr().out
    assert "Force  RMSE        : 1.000000e+00 eV/Å" in output
    found = figures(output)
    expected = {"Energy MAE": 1.25, "Energy RMSE": 1.75**0.5, "Energy MAE/Natoms": 0.25, "Force  MAE": 1.4}
    expected |= {"Force  RMSE": 2.2**0.5, "Virial RMSE": 1.0, "Virial MAE/Natoms": 0.25, "Stress MAE": 4.5**-3}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)

    shapes = {"e": (4, 2), "e_peratom": (4, 2), "f": (20, 6), "v": (3, 18), "v_peratom": (3, 18), "s": (3, 18)}
    assert {name: np.loadtxt(f"detail.{name}.out").shape for name in shapes} == shapes
    assert Path("detail.e.out").read_text().startswith("# data/a: data_e pred_e\n")
    assert_close(np.subtract(*np.loadtxt("detail.e.out").T), [1, 1, 1, 2], atol=1e-5)

    assert command("dp", "test", "-m", model, "-s", "data", "-n", 1) == 0
    assert figures(capsys.readouterr().out)["Energy MAE"] == pytest.approx(1.5, rel=1e-5)


def test_absent_labels_are_not_scored(here, runtime, capsys):
    frames = offset_frames(runtime("se_e2_a", "eager"), 4, 3, 0.5)
    for frame in frames:
        del frame["virial"]
    del frames[1]["energy"], frames[2]["force"]
    assert command("dp", "test", "-m", model_file("se_e2_a"), "-s", write_xyz("data.xyz", frames)) == 0
    found = figures(capsys.readouterr().out)
    assert (found["Energy RMSE"], found["Force  RMSE"]) == pytest.approx((0.5, 0.5))
    assert not any(name.startswith(("Virial", "Stress")) for name in found)
    assert command("dp", "test", "-m", model_file("dipole"), "-s", "data.xyz") == 1
    assert "none of the labels dipole, atomic_dipole" in capsys.readouterr().err


def test_tensor_errors(here, runtime, capsys):
    frames = system_frames(2, 9)
    for frame in frames:
        out = runtime("polar", "eager").evaluate(frame["coord"], frame["types"], frame["box"])
        frame.update(polarizability=out.tensor + 0.9, atomic_polarizability=out.atom_tensor + 0.2)
    write_tree("data", tree_of(frames))
    assert command("dp", "test", "-m", model_file("polar"), "-s", "data", "-a", "-d", "detail") == 0
    expected = {"": 0.9, "/sqrtN": 0.3, "/N": 0.1, " (atomic)": 0.2}
    assert figures(capsys.readouterr().out) == pytest.approx(
        {f"Polarizability  RMSE{k}": v for k, v in expected.items()}
    )
    assert np.loadtxt("detail.out").shape == (18, 18)


def test_failed_test_leaves_no_detail_file(here, capsys):
    frames = system_frames(40)
    frames[35]["coord"][1] = frames[35]["coord"][0]
    assert command("dp", "test", "-m", model_file("se_e2_a"), "-s", write_xyz("data.xyz", frames), "-d", "detail") == 1
    assert "data.xyz, frame 35: atoms 0 and 1 are coincident" in capsys.readouterr().err
    assert os.listdir() == ["data.xyz"]


def test_plots(here, capsys):
    data = write_tree("data", tree_of(system_frames(4)))
    assert train(training_input(data, {"training.validation_data": {"systems": data}})) == 0
    assert command("dp", "test", "-m", "model.ckpt.pt", "-s", data, "-d", "detail") == 0
    assert [command("dp", "plot", *words) for words in ([], ["detail"], ["detail.f.out", "-o", "f.pdf"])] == [0] * 3
    assert [Path(name).read_bytes()[1:4] for name in ("lcurve.png", "detail.png", "f.pdf")] == [b"PNG", b"PNG", b"PDF"]

    force = next(axes for axes in learning_curve(Path("lcurve.out")).axes if "force" in axes.get_title())
    assert np.array_equal([line.get_ydata() for line in force.lines], np.loadtxt("lcurve.out").T[[6, 5]])
    points = parity({Path("detail.f.out"): "force"}).axes[0].collections[0].get_offsets()
    assert sorted(points[:, 1]) == sorted(np.loadtxt("detail.f.out")[:, 3:].ravel())
    assert command("dp", "plot", "input.json") == 1
    assert "neither a learning curve" in capsys.readouterr().err


def test_neighbor_stat(here, capsys):
    Path("salt.xyz").write_text('2\nLattice="3 0 0 0 3 0 0 0 3"\nCs 0 0 0\nCl 1.5 1.5 1.5\n2\n\nCl 0 0 0\nCl 2 0 0\n')
    assert command("dp", "neighbor-stat", "-s", "salt.xyz", "-r", 2.7, "-t", "Cl", "Na", "Cs") == 0
    assert capsys.readouterr().out.splitlines()[1:] == ["min_nbor_dist: 2.000000", "max_nbor_size: [8 0 8]"]
    assert command("dp", "neighbor-stat", "-s", "salt.xyz", "-r", 3.1, "--mixed-type") == 0
    assert capsys.readouterr().out.splitlines()[::2] == ["type_map: Cs Cl", "max_nbor_size: [14]"]


def test_change_bias(here, runtime, capsys):
    shutil.copy(model_file("se_e2_a"), "model.pt")
    frames = offset_frames(runtime("se_e2_a", "eager"), 3, 2, 0.0) + offset_frames(
        runtime("se_e2_a", "eager"), 8, 2, 0.0
    )
    for frame in frames:
        frame["energy"] += np.array([2.0, -5.0])[frame["types"]].sum()
    assert command("dp", "change-bias", "model.pt", "-s", write_xyz("data.xyz", frames)) == 0
    shift = load("model_updated.pt").head.out_bias - load("model.pt").head.out_bias
    assert_close(shift[:, 0], [2, -5], atol=1e-9)
    out = Runtime(load("model_updated.pt")).evaluate(frames[0]["coord"], frames[0]["types"], frames[0]["box"])
    assert out.energy == pytest.approx(frames[0]["energy"])

    assert command("dp", "change-bias", "model.pt", "-b", -1.5, 4, "-o", "set.pt") == 0
    assert load("set.pt").head.out_bias.tolist() == [[-1.5], [4]]
    assert command("dp", "change-bias", "model.pt", "-b", 1) == 1
    assert command("dp", "change-bias", "model.pt", "-b", 1, 2, "-o", "model.pt") == 1
    assert "would replace" in capsys.readouterr().err


def test_second_name():
    assert spawn("dpaot", "--version").stdout.startswith("dpaot 0.")
