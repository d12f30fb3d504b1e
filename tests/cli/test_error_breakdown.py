"""The errors by element and the worst frames of `dp test`, and the plots of `dp plot`."""

from pathlib import Path

import numpy as np
import pytest
from data_support import labelled, system_frames, tree_of, write_tree
from lmdb_support import write_lmdb
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from support import command, model_file

from dpaot.cli.commands.plot import learning_curve, parity
from dpaot.cli.parity import MAX_POINTS, Points, draw_parity

pytestmark = pytest.mark.usefixtures("here")


def table(output, heading):
    """The words of each row under that line."""
    rows = output.split(f"{heading}\n")[1].partition("\n\n")[0].splitlines()
    return [row.split() for row in rows if not row.startswith("#")]


def legend_of(axes):
    """Colour -> text."""
    legend = axes.get_legend()
    return {
        to_rgb(mark.get_color()): text.get_text() for mark, text in zip(legend.get_lines(), legend.texts, strict=True)
    }


@pytest.fixture
def output(runtime, capsys):
    """Frame k is wrong by k eV, and by 0.1 eV/A on O and k eV/A on H. Frame 2 has no forces, and frame 1 padding."""
    frames = [labelled(k, 4, types=[0, 1, 1, -1 if k == 1 else 0]) for k in range(7)]
    for k, frame in enumerate(frames):
        result = runtime("se_e2_a", "eager").evaluate(frame["coord"], frame["types"], frame["box"])
        frame.update(energy=result.energy + k, force=result.forces + np.where(frame["types"] == 0, 0.1, k)[:, None])
    del frames[2]["force"]
    data = write_lmdb("a.lmdb", frames)
    assert command("dp", "test", "-m", model_file("se_e2_a"), "-s", data, "-d", "d", "--shuffle-test", "-r", 1) == 0
    return capsys.readouterr().out


def test_errors_by_element_and_worst_frames(output):
    oxygen, hydrogen = table(output, "# force errors by element, in eV/Å")
    assert oxygen == ["O", "11", "1.000000e-01", "1.000000e-01"]
    assert hydrogen == ["H", "12", f"{19 / 6:e}", f"{(87 / 6) ** 0.5:e}"]
    energies = table(output, "# worst frames by energy error, in eV/atom")
    assert energies == [[f"{k / 4:e}", "a.lmdb,", "frame", str(k)] for k in (6, 5, 4, 3, 2)]
    forces = table(output, "# worst frames by force error, in eV/Å")
    assert [row[-1] for row in forces] == ["6", "5", "4", "3", "1"]
    assert float(forces[-1][0]) == pytest.approx((2.01 / 3) ** 0.5)


def test_scripts_find_only_the_usual_lines(output):
    assert [output.count(name) for name in ("Energy RMSE/Natoms", "Force  RMSE", "Force  MAE", "Virial MAE ")] == [
        2
    ] * 4
    assert output.splitlines()[-1].startswith("Stress RMSE")


def test_points_have_the_colour_of_their_element(output):
    energy, force = parity({Path("d.e_peratom.out"): "energy", Path("d.f.out"): "force"}).axes
    assert energy.get_legend() is None
    legend, (points,) = legend_of(force), force.collections
    assert sorted(legend.values()) == ["H  3.81", "O  0.1"]
    is_oxygen = [legend[tuple(colour[:3])].startswith("O") for colour in points.get_facecolors()]
    assert len(is_oxygen) == 3 * 23
    assert is_oxygen == np.isclose(np.subtract(*points.get_offsets().T), 0.1).tolist()


def test_elements_of_an_earlier_test_are_not_used(output):
    np.savetxt("d.f.out", np.loadtxt("d.f.out")[::-1])
    with pytest.warns(RuntimeWarning, match="drawn in one colour"):
        assert parity({Path("d.f.out"): "force"}).axes[0].get_legend() is None


def test_tensors_by_element(runtime, capsys):
    frames = system_frames(2, 9)
    for frame in frames:
        result = runtime("polar", "eager").evaluate(frame["coord"], frame["types"], frame["box"])
        frame["atomic_polarizability"] = result.atom_tensor + 1 + frame["types"][:, None]
    assert command("dp", "test", "-m", model_file("polar"), "-s", write_tree("data", tree_of(frames)), "-d", "d") == 0
    output = capsys.readouterr().out
    rows = table(output, "# atomic tensor errors by element, in the labels' unit")
    assert [row[:3] for row in rows] == [["O", "12", "1.000000e+00"], ["H", "6", "2.000000e+00"]]
    assert "are in the unit of their labels" in output
    assert sorted(legend_of(parity({Path("d.out"): "tensor"}).axes[0]).values()) == ["H  2", "O  1"]


def test_many_elements_and_points():
    """Element t is wrong by t. The last is rare, and one point of the first is far off."""
    element = np.append(np.arange(300_000) % 39, [39] * 3)
    label = np.linspace(0, 1, len(element))
    prediction = label + element
    prediction[0] = 100
    axes = Figure().add_subplot()
    draw_parity(axes, "force", Points(label, prediction, element, tuple(f"E{t}" for t in range(40))))
    *named, rest = legend_of(axes).values()
    assert named == [f"E{t}  {t}" for t in range(39, 30, -1)]
    assert rest.startswith("31 more")
    drawn = axes.collections[0].get_offsets()
    assert len(drawn) < 1.1 * MAX_POINTS
    assert (drawn[:, 1] > 39.5).sum() == 4


def test_learning_curve_of_several_heads():
    Path("lcurve.out").write_text(
        "# step rmse_val_A rmse_trn_A rmse_e_val_A rmse_e_trn_A rmse_trn_b_val lr\n1 1 2 3 4 5 6\n2 1 2 3 4 5 6\n"
    )
    panels = {
        axes.get_title(): [line.get_ydata()[0] for line in axes.lines]
        for axes in learning_curve(Path("lcurve.out")).axes
    }
    assert panels == {
        "A: square root of the loss": [2, 1],
        "A: RMSE of energy (eV/atom)": [4, 3],
        "b_val: RMSE": [5],  # without terms, it is the metric of a property
        "learning rate": [6],
    }
