"""The outputs of electronic-structure codes give converged steps, with the energy whose gradient the forces are."""

import gzip
import shutil
import sys

import numpy as np
import pytest
from structure_support import FILES, energies, read_and_warn, read_quietly, saved
from support import assert_close

from dpaot.model.data import Request, open_systems

KBAR, RYDBERG, HARTREE, BOHR = 1 / 1602.1766, 13.605693, 27.211386, 0.5291772
SMEARING = (FILES / "OUTCAR_smearing").read_text()
HEADER, STEP = SMEARING[: SMEARING.index("------")], SMEARING[SMEARING.index("------") :]
STRESS = "  FORCE on cell =-STRESS in cart. coord.  units (eV):\n  in kB  10.0 20.0 30.0 4.0-5.0 6.0\n"
VIRIAL = 64 * KBAR * np.array([10, 4, 6, 4, 20, -5, 6, -5, 30])


@pytest.fixture(autouse=True)
def _without_dpdata_unless_asked(request, monkeypatch):
    if "dpdata" not in request.fixturenames:
        monkeypatch.setitem(sys.modules, "dpdata", None)


@pytest.fixture
def dpdata():
    return pytest.importorskip("dpdata")


def with_stress(text):
    return text.replace("      direct lattice", STRESS + "      direct lattice")


def test_outcar_gives_the_free_energy():
    (sample,) = read_quietly(FILES / "OUTCAR_smearing")
    assert energies([sample]) == [-7.2]
    assert sample.labels["force"].tolist() == [[0.1, 0, 0], [-0.1, 0, 0]]
    assert sample.frame.coords.tolist() == [[0, 0, 0], [2, 2, 0.1]]


def test_steps_of_an_outcar_that_are_dropped():
    samples, (message,) = read_and_warn(FILES / "OUTCAR_unconverged")
    assert energies(samples) == [-7.0]
    assert "step 1 is dropped: unconverged" in message
    samples, (message,) = read_and_warn(FILES / "OUTCAR_nwrite0")
    assert energies(samples) == [-7.0, -7.2]
    assert [sample.frame.coords[1, 2] for sample in samples] == [0.1, 0.3]
    assert "step 2 is dropped: no forces" in message


@pytest.mark.parametrize("handedness", [1, -1])
def test_the_virial_of_an_outcar(here, handedness):
    text = with_stress(SMEARING).replace("0.0 0.0 4.0 ", f"0.0 0.0 {4.0 * handedness} ")
    assert_close(read_quietly(saved("run.txt", text))[0].labels["virial"], VIRIAL, rtol=1e-6)


FORCE_FIELD = (
    with_stress(STEP[STEP.index("      direct") :])
    .replace("  FORCE on", "  ML FORCE on")
    .replace("(eV/Angst)", "(eV/Angst) (ML)")
    .replace("FREE ENERGIE", "ML FREE ENERGIE")
    .replace("   TOTEN", " ML TOTEN")
    .replace("0.100000", "9.0")
    .replace("-7.2", "-9.0")
)
ENERGY_FIRST = STEP[: STEP.index("      direct")] + STEP[STEP.index("  FREE") :]
ENERGY_FIRST += STEP[STEP.index("      direct") : STEP.index("  FREE")]


@pytest.mark.parametrize(
    ("text", "n_frames", "reason"),
    [
        (SMEARING + SMEARING.replace("Al", "Cu_pv"), 2, None),
        ((SMEARING + STEP).replace("\n", "\r\n"), 2, None),
        (HEADER + FORCE_FIELD + STEP + FORCE_FIELD + FORCE_FIELD + STEP, 2, None),
        (HEADER + ENERGY_FIRST * 3, 3, None),
        (SMEARING + STEP[: STEP.index("      2.00000")], 1, "cut short"),
        (SMEARING + STEP[: STEP.index("0000000 eV")], 1, "cut short"),
        (SMEARING + STEP.replace("-0.100000", "*********") + STEP, 2, "overflow"),
        (SMEARING + STEP.replace("      direct", "--- aborting loop EDIFF was not reached\n direct"), 1, "unconverged"),
    ],
    ids=["joined", "CRLF", "force field", "energy first", "cut table", "cut energy", "overflow", "EDIFF"],
)
def test_forms_of_an_outcar(here, text, n_frames, reason):
    samples, messages = read_and_warn(saved("OUTCAR", text))
    assert energies(samples) == [-7.2] * n_frames
    assert all(list(sample.labels) == ["energy", "force"] and sample.labels["force"][0, 0] == 0.1 for sample in samples)
    assert [sample.frame.types[0] for sample in samples[1:]] == [3 if "Cu" in text else 2] * (n_frames - 1)
    assert [reason in message for message in messages] == ([True] if reason else [])


def test_a_folder_of_outcars_beside_a_chosen_key(here):
    for name in ("a/OUTCAR", "b/OUTCAR", ".old/OUTCAR"):
        saved(name, SMEARING)
    assert energies(read_quietly(here, label_keys={"energy": "REF_energy"})) == [-7.2, -7.2]


def vasprun(iterations, pressure=0.0):
    def rows(name, *values):
        return f'<varray name="{name}">' + "".join(f"<v>{row}</v>" for row in values) + "</varray>"

    def energy(free):
        return f'<energy><i name="e_fr_energy">{free}</i><i name="e_0_energy">{free + 0.1}</i></energy>'

    crystal = f"<crystal>{rows('basis', '4 0 0', '0 4 0', '0 0 4')}</crystal>{rows('positions', '0 0 0', '.5 .5 0')}"
    lines = [
        "<modeling>",
        f"<kpoints>{rows('kpointlist', '0 0 0')}{rows('weights', 1)}</kpoints>",
        f'<parameters><i type="int" name="NELM">4</i><i name="PSTRESS">{pressure}</i>',
        '<separator name="response functions"><i type="int" name="NELM">1</i></separator></parameters>',
        f'<atominfo><array name="atoms"><set>{"<rc><c>Al</c></rc>" * 2}</set></array></atominfo>',
        f'<structure name="initialpos">{crystal}</structure>',
    ]
    for step, count in enumerate(iterations):
        lines += [
            f"<calculation>{f'<scstep>{energy(-7.0 - step)}</scstep>' * count}<structure>{crystal}</structure>",
            rows("forces", "0.1 0 0", "-0.1 0 0") + rows("stress", "10 4 6", "4 20 -5", "6 -5 30"),
            energy(-7.0 - step + pressure * KBAR * 64) + "</calculation>",
        ]
    return "\n".join([*lines, "</modeling>"])


@pytest.mark.parametrize("pressure", [0.0, 50.0])
def test_vasprun_gives_the_free_energy_of_converged_steps(here, pressure):
    samples, (message,) = read_and_warn(saved("vasprun.xml", vasprun([3, 4, 2], pressure)))
    assert_close(energies(samples), [-7, -9], atol=1e-5)
    assert_close(samples[1].labels["virial"], VIRIAL, rtol=1e-6)
    assert "step 2 is dropped: unconverged" in message


def test_a_vasprun_that_is_cut_short(here):
    text = vasprun([3, 3])
    samples, (message,) = read_and_warn(saved("killed.xml", text[: text.rindex("<v>-0.1")]))
    assert energies(samples) == [-7]
    assert "step 2 is dropped: the output is cut short" in message


def test_gpaw_gives_the_free_energy(here):
    lines = [
        "  ___ ___ ___ _ _ _",
        "Positions:\n   0 Al 0.0 0.0 0.0\n",
        "Unit cell:\n periodic x y z points spacing",
        *(f"  {k + 1}. axis: yes {' '.join(map(str, row))} 16 0.25" for k, row in enumerate(4.0 * np.eye(3))),
        "\nEnergy contributions relative to reference atoms: (reference = -1.0)\n",
        "Kinetic: +1.0\n------\nFree energy: -7.2\nExtrapolated: -7.1\n",
    ]
    assert energies(read_quietly(saved("al.txt", "\n" + "\n".join(lines)))) == pytest.approx([-7.2], abs=1e-12)


def test_espresso(here):
    (hybrid,) = read_quietly(FILES / "pw_hybrid.out.gz")
    assert_close(energies([hybrid]), [-14.39235939 * RYDBERG], atol=1e-4)  # the first of its five is -14.40017390

    relaxation = read_quietly(FILES / "pw_relax.out.gz")
    assert_close(energies(relaxation), np.array([-14.35714257, -14.37936139, -14.37972143]) * RYDBERG, atol=1e-4)
    first, second = relaxation[:2]
    mean_force = (first.labels["force"] + second.labels["force"]) / 2
    work = (mean_force * (second.frame.coords - first.frame.coords)).sum()
    assert work == pytest.approx(energies(relaxation)[0] - energies(relaxation)[1], rel=0.05)

    joined = (FILES / "pw_unconverged.out.gz").read_bytes() + (FILES / "pw_hybrid.out.gz").read_bytes()
    (here / "joined.gz").write_bytes(joined)
    samples, (message,) = read_and_warn("joined.gz")
    assert energies(samples) == energies([hybrid])
    assert "step 1 is dropped: unconverged" in message
    with pytest.raises(ValueError, match="format is not recognised"):
        read_quietly(saved("slurm.out", "some other program\n"))


def test_cp2k(here, dpdata):
    (sample,) = read_quietly(FILES / "cp2k.out.gz")
    assert sample.frame.types.tolist() == [0, 1, 1]
    assert_close(sample.frame.box, [[4, 0, 0], [0.5, 4, 0], [0, 0.3, 4]], atol=1e-6)
    assert_close(energies([sample]), [-16.9162967564 * HARTREE], rtol=1e-7)
    assert_close(sample.labels["force"][2], np.array([0.10536087, 0.2397021, -0.00919553]) * HARTREE / BOHR, rtol=1e-6)
    assert_close(sample.labels["virial"][:2], 640 * KBAR * np.array([-20.340572259, 0.62843288971]), rtol=1e-6)

    text = gzip.decompress((FILES / "cp2k.out.gz").read_bytes()).decode()
    assert read_quietly(saved("open.out", text.replace(" XYZ\n", "NONE\n")))[0].frame.box is None
    with pytest.raises(ValueError, match="only RUN_TYPE ENERGY_FORCE is read, not MD"):
        read_quietly(saved("md.out", text.replace("ENERGY_FORCE", "MD")))


def test_an_output_that_is_all_unconverged_or_needs_dpdata(here):
    shutil.unpack_archive(FILES / "abacus.tar.xz")
    text = gzip.decompress((FILES / "cp2k.out.gz").read_bytes()).decode()
    saved("cp2k.out", text.replace("SCF run converged", "SCF run NOT converged"))
    for path in ("unconverged", "cp2k.out"):
        with pytest.warns(RuntimeWarning, match="unconverged"), pytest.raises(ValueError, match="holds no frames"):
            open_systems([path], Request(["Si"], 3.0))
    for path in ("scf", FILES / "cp2k.out.gz"):
        with pytest.raises(ValueError, match="needs dpdata, from the extra `dft`"):
            read_quietly(path)


def test_abacus(here, dpdata):
    shutil.unpack_archive(FILES / "abacus.tar.xz")
    expected = {
        "scf/OUT.ABACUS/running_scf.log": [-196.38679306],
        "md": [-196.38679315, -196.40942649, -196.43819146],
        "cell-relax": [-196.38679306, -201.53793709092, -202.24471439165],
    }
    for path, values in expected.items():
        samples = read_quietly(path)
        assert energies(samples) == values
        assert_close(samples[0].frame.coords[1], [1.45, 1.3, 1.25], atol=1e-5)
        assert_close(samples[0].labels["force"][1], [-2.41165, 0.92413, 2.41164], atol=2e-4)
        assert_close(samples[0].labels["virial"][0], 433.8212 * KBAR * 2 * 2.7**3, atol=2e-4)

    for log in (here / "md/OUT.ABACUS/running_md.log", here / "cell-relax/OUT.ABACUS/running_cell-relax.log"):
        first, second, third = energies(read_quietly(log))
        failed = "charge density convergence is achieved\n final etot is " + str(second) + " eV"
        log.write_text(log.read_text().replace(failed, "!! convergence has not been achieved @_@"))
        samples, (message,) = read_and_warn(log)
        assert energies(samples) == [first, third]
        assert "step 2 is dropped: unconverged" in message

    shutil.copy("md/INPUT", "scf/INPUT")
    with pytest.raises(ValueError, match=r"INPUT belongs to OUT\.ABACUS/running_md\.log"):
        read_quietly("scf")
