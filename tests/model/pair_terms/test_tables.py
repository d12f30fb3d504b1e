"""Table files, and what happens below their first row."""

import codecs
from pathlib import Path

import numpy as np
import pytest
from composite_support import SE_E2_A, SRTAB, composite_model, standard, table_rows, write_table
from data_support import system_frames, train, training_input, write_xyz
from support import DEVICE, assert_close, case_folder, model_file, quietly

from dpaot.export import export
from dpaot.model import load
from dpaot.model.pair_terms.table import PairTable
from dpaot.model.pair_terms.table_file import read_splines
from dpaot.runtime import Runtime

LINES = [" ".join(f"{value:.12e}" for value in row) for row in table_rows(2, step=0.25)]


def read(content, cutoff=4.0, needed_to=0.0):
    Path("table.txt").write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
    return read_splines("table.txt", ["O", "H"], cutoff, needed_to)


@pytest.mark.parametrize(("case", "file", "cutoff"), [("srtab", "short.txt", 5.0), ("linear", "dispersion.txt", 7.0)])
def test_splines_are_those_of_deepmd(case, file, cutoff):
    model = load(model_file(case))
    (table,) = (each for each in model.modules() if isinstance(each, PairTable))
    found = read_splines(str(case_folder(case) / file), model.type_map, cutoff)
    pieces = min(found.coefficients.shape[2], table.coefficients.shape[2])
    assert_close(found[:2], [table.start, table.step], atol=1e-15)
    assert_close(found.coefficients[:, :, :pieces], table.coefficients[:, :, :pieces], atol=1e-11)


def test_a_table_that_ends_early_falls_to_zero(here):
    with pytest.warns(RuntimeWarning, match="which is drawn out to the cutoff of 4 A"):
        splines = read(LINES[:6])
    ends = splines.coefficients.sum(-1)
    assert ends[0, 0, 4] == pytest.approx(float(LINES[5].split()[1]))
    assert_close(ends[:, :, -1], np.zeros((2, 2)), atol=1e-15)


def test_a_jump_at_the_cutoff_gets_a_warning(here):
    with pytest.warns(RuntimeWarning, match="at the cutoff of 2 A, so the energy jumps"):
        read(LINES, cutoff=2.0)


@pytest.mark.parametrize(
    "content",
    [
        ["# r O-O O-H H-H", "", *(f"  {line}  # a note" for line in LINES), "", ""],
        [line.replace(" ", "\t") for line in LINES],
        [line.replace("e", "D") for line in LINES],
        codecs.BOM_UTF8 + "\r\n".join(LINES).encode(),
        "\r\n".join(LINES).encode("utf-16"),
        "\n".join(["# r in \xc5", *LINES]).encode("latin-1"),
    ],
)
def test_files_as_people_save_them(here, content):
    np.testing.assert_array_equal(read(content).coefficients, read(LINES).coefficients)


def test_rounded_distances_keep_their_step(here):
    r = np.linspace(0.1, 3, 1000)
    splines = read([f"{each:.5f} 0 0 0" for each in r])
    assert splines.step == pytest.approx(r[1] - r[0], rel=1e-9)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], r"table.txt: the table ends after 0 row"),
        (["# r", *LINES[:2]], r"line 3: the table ends after 2 row\(s\); give at least 4"),
        (LINES[:5], r"line 5: the table ends at 1.25 A, where it is not yet zero"),
        ([*LINES[:3], LINES[4], LINES[3], *LINES[5:]], "line 5: the distance 1 follows 1.25; sort"),
        (LINES[::-1], "line 2: the distance 2.75 follows 3"),
        ([*LINES[:3], *LINES[2:]], "line 4: the distance 0.75 follows 0.75"),
        ([*LINES[:3], *LINES[4:]], "line 4: the distance 1.25 breaks the step of 0.25"),
        (["# r", LINES[0], LINES[1] + " 1.0"], r"line 3: it has 5 column\(s\), not 4; .* O-O, O-H, H-H"),
        ([line.rpartition(" ")[0] for line in LINES], r"line 1: it has 3 column"),
        (["r O-O O-H H-H", *LINES], "line 1: 'r' is not a number"),
        ([line.replace(" ", ",") for line in LINES], "line 1: .* is not a number; put spaces"),
        (["0 inf 1 1", *LINES], "line 1: 'inf' is not finite"),
        ([f"{k} 0 0 0" for k in range(10, 20)], "line 1: the table starts at 10, beyond the cutoff"),
        ([f"{k}e-9 0 0 0" for k in range(10)], "use a longer step"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(here, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, needed_to=1.5)


def test_training_names_what_is_wrong_with_its_table(here, capsys):
    document = training_input(write_xyz("data.xyz", system_frames(2)))
    document["model"] |= standard(SE_E2_A | {"sel": "auto"}, **SRTAB)
    assert train(document) == 1
    assert "cannot read the table table.txt: no such file" in capsys.readouterr().err
    write_table("table.txt", 3)
    assert train(document) == 1
    assert "table.txt, line 1: it has 7 column(s), not 4" in capsys.readouterr().err
    np.savetxt("table.txt", table_rows(2)[80:])
    assert train(document) == 1
    assert "but the pair table starts at 1.62" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["eager", "resident", "fused", "native"])
def test_a_pair_below_the_table_is_refused(tmp_path, kind):
    model = composite_model("srtab with exclusions")
    source = model if kind in ("eager", "resident") else export(model, tmp_path / "model", programs=[kind])
    runtime = Runtime(source, DEVICE if kind == "resident" else "cpu")
    with pytest.raises(ValueError, match=r"0.01 A apart, and the model's pair table starts at 0.02"):
        runtime.evaluate([[0, 0, 0], [0.01001, 0, 0]], [0, 0], None)
    assert np.isfinite(quietly(runtime.evaluate, [[0, 0, 0], [0.021, 0, 0]], [0, 0], None).energy)


@pytest.mark.compiles
@pytest.mark.full
def test_compiled_program_on_the_knots(runtime):
    """There, rounding decides between two pieces. The directions are skew, so that the lengths are rounded."""
    directions = np.random.default_rng(0).normal(size=(600, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    table = load(model_file("srtab")).handover.table
    distances = table.start + table.step * np.resize(np.arange(20, 50), len(directions))
    dimers = np.stack([np.zeros_like(directions), distances[:, None] * directions], axis=1)
    found, expected = (quietly(runtime("srtab", kind).evaluate, dimers, [0, 1], None) for kind in ("aoti", "eager"))
    assert_close(found.forces, expected.forces, atol=1e-9)
