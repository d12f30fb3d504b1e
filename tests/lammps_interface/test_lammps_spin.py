"""`pair_style deepspin` in real LAMMPS."""

import re

import numpy as np
import pytest
from cases import SPIN_CASES, rows
from lammps_support import NKTV2P, lammps, lammps_succeeds, measure_lines, read_results, setup_lines
from spin_support import spin_frame, spin_model
from support import FRAMES, assert_close, deviations_of, reference_frame

from dpaot.export import export
from dpaot.runtime import Runtime

pytestmark = pytest.mark.slow
HBAR = 6.5821191e-4  # eV ps


def spin_lines(frame, n_types):
    """Commands that create the frame, and the rotation into LAMMPS's axes."""
    lines, rotation = setup_lines(frame["coords"], frame["types"], frame.get("box"), n_types)
    lines[1:1] = ["atom_style spin", "atom_modify map array"]
    for i, spin in enumerate((frame["spin"] @ rotation).tolist(), 1):
        lines.append(f"set atom {i} spin/atom {float(np.linalg.norm(spin))!r} {' '.join(map(repr, spin))}")
    return lines, rotation


def precession_lines(name):
    return [
        "compute fm all property/atom fmx fmy fmz",
        f"dump m all custom 1 {name}.fm id c_fm[*]",
        "dump_modify m sort id format float %.17g",
    ]


def check_frames(folder, path, runtime, frames, ranks, tolerance, before=(), words=""):
    names, script, rotations = runtime.type_map, [], []
    for k, frame in enumerate(frames):
        lines, rotation = spin_lines(frame, len(names))
        rotations.append(rotation)
        pair = [f"pair_style deepspin {path} {words}", f"pair_coeff * * {' '.join(names)}"]
        script += ["clear", *before, *lines, "neighbor 0 bin", *pair, *precession_lines(k), *measure_lines(k)]
    output = lammps_succeeds(folder, script, ranks)
    assert "WARNING: pair_style" not in output

    for k, (frame, rotation) in enumerate(zip(frames, rotations, strict=True)):
        expected, found = runtime.evaluate(**frame, atomic=True), read_results(folder, k, rotation)
        n_atoms, lengths = len(frame["types"]), np.linalg.norm(frame["spin"], axis=1, keepdims=True)
        force_mag = np.loadtxt(folder / f"{k}.fm", skiprows=9, ndmin=2)[:, 1:] @ rotation.T * HBAR / lengths
        virial = np.loadtxt(folder / f"{k}.total")[1:] / NKTV2P["metal"]
        turned = rotation.T @ expected.virial @ rotation
        assert_close(found["atom_energy"], expected.atom_energy, atol=tolerance)
        assert_close(found["forces"], expected.forces, atol=tolerance)
        assert_close(force_mag, expected.force_mag, atol=tolerance)
        assert_close(virial, turned[[0, 1, 2, 1, 2, 2], [0, 1, 2, 0, 0, 1]], atol=n_atoms * tolerance)


def frames_of(case):
    """LAMMPS gets one aparam for all atoms."""
    frames = [reference_frame(case, name)[0] for name in FRAMES]
    return [each | {"aparam": 0 * each["aparam"] + 0.3} if "aparam" in each else each for each in frames]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(("case", "backend"), rows(backends=("fused", "native", "torchscript"), among=SPIN_CASES))
def test_matches_the_eager_model(artefact, runtime, tmp_path, case, backend, ranks):
    """With no skin, so that only the style's own reach brings the ghosts."""
    eager, words = runtime(case.name, "eager"), "aparam 0.3" * case.parameters
    tolerance = case.tolerance(backend, None)
    check_frames(tmp_path, artefact(case.name, backend), eager, frames_of(case.name), ranks, tolerance, words=words)


@pytest.mark.parametrize(("case", "words"), [("spin_se_e2_a", ""), ("spin_dpa3", "aparam 0.3")])
def test_with_the_list_of_lammps_and_newton_off(artefact, runtime, tmp_path, case, words):
    path, eager = artefact(case, "native"), runtime(case, "eager")
    check_frames(tmp_path, path, eager, frames_of(case), 2, 1e-10, ["newton off"], f"{words} neighbors lammps")


def test_deviations(tmp_path):
    models, frame = [spin_model("se_e2_a"), spin_model("dpa3")], spin_frame(0)
    frame["box"] = np.diag(np.diag(frame["box"])) + np.eye(3)  # so that LAMMPS's axes are the frame's
    paths = [export(model, tmp_path / f"{k}.dpaot", programs=["native"]) for k, model in enumerate(models)]
    pair = [f"pair_style deepspin {paths[0]} {paths[1]} out_freq 1 atomic", "pair_coeff * * O H", "run 0"]
    lammps_succeeds(tmp_path, spin_lines(frame, 2)[0] + pair, 2)

    results = [Runtime(model).evaluate(**frame) for model in models]
    usual = deviations_of(results)
    fm = np.linalg.norm(np.std([each.force_mag for each in results], axis=0), axis=1)
    header, row = (tmp_path / "model_devi.out").read_text().splitlines()
    assert header.split()[5:11] == [
        f"{figure}_devi_{name}" for name in ("fr", "fm") for figure in ("max", "min", "avg")
    ]
    assert_close(np.array(row.split(), float), [0, *usual[:6], fm.max(), 0, fm.mean(), *usual[6:]], rtol=1e-6)


def test_spins_relax_and_nve_spin_is_warned_of(artefact, tmp_path):
    lines, _ = spin_lines(reference_frame("spin_se_e2_a", "cubic")[0], 2)
    lines += [f"pair_style deepspin {artefact('spin_se_e2_a', 'fused')}", "pair_coeff * * Ni O", "run 0"]
    lines += ["variable start equal $(pe)", "min_style spin", "minimize 0 0 20 100", 'print "gain $(v_start-pe)"']
    output = lammps_succeeds(tmp_path, [*lines, "fix 1 all nve/spin lattice moving", "run 1"])
    assert float(output.partition("\ngain ")[2].split()[0]) > 0
    assert "never turns their spins" in output


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("case", ["spin_se_e2_a", "spin_dpa4_native"])
def test_zero_moment_without_a_direction(artefact, runtime, tmp_path, case, ranks):
    coords, types = np.array([[3.5, 1, 1], [5.5, 1, 1], [4.5, 2.5, 1]]), [0, 0, 1]
    atoms = ["1 1 3.5 1 1 0 0 0 0", "2 1 5.5 1 1 0 1 0 1.2", "3 2 4.5 2.5 1 0 0 0 0"]
    header = ["", "3 atoms", "2 atom types", *(f"0 9 {axis}lo {axis}hi" for axis in "xyz")]
    (tmp_path / "data").write_text("\n".join([*header, "", "Atoms", "", *atoms, ""]))
    lines = ["units metal", "atom_style spin", "atom_modify map array", "read_data data", "mass * 1"]
    lines += [f"pair_style deepspin {artefact(case, 'native')}", "pair_coeff * *"]
    lammps_succeeds(tmp_path, [*lines, *measure_lines(0)], ranks)

    spin = [[0, 0, 0], [0, 1.2, 0], [0, 0, 0]]
    expected = runtime(case, "eager").evaluate(coords, types, 9 * np.eye(3), spin=spin)
    assert_close(read_results(tmp_path, 0, np.eye(3))["forces"], expected.forces, atol=1e-9)
    relaxed = lammps_succeeds(tmp_path, [*lines, "min_style spin", "minimize 0 0 3 3"], ranks)
    assert not re.search(r"\bnan\b", relaxed)


def test_moments_that_were_never_set_are_warned_of(artefact, tmp_path):
    lines, _ = setup_lines(2 * np.eye(3), [0, 1, 1], 9 * np.eye(3), 2)
    pair = [f"pair_style deepspin {artefact('spin_se_e2_a', 'native')}", "pair_coeff * *", "run 0"]
    assert "all magnetic moments are zero" in lammps(tmp_path, ["atom_style spin", *lines, *pair]).stdout


@pytest.mark.parametrize(
    ("style", "case", "atom_style", "message"),
    [
        ("deepmd", "spin_se_e2_a", "spin", "is a spin model; use pair_style deepspin"),
        ("deepspin", "se_e2_a", "spin", "is no spin model; use pair_style deepmd"),
        ("deepmd", "se_e2_a", "spin", "need pair_style deepspin"),
        ("deepspin", "spin_se_e2_a", "atomic", "use atom_style spin"),
        ("deepmd", "property", "atomic", "gives no energy"),
    ],
)
def test_styles_and_models_must_agree(artefact, tmp_path, style, case, atom_style, message):
    lines, _ = setup_lines(np.eye(3), [0, 1, 1], 9 * np.eye(3), 2)
    pair = [f"pair_style {style} {artefact(case, 'native')}", "pair_coeff * *", "run 0"]
    done = lammps(tmp_path, [f"atom_style {atom_style}", *lines, *pair])
    assert done.returncode != 0
    assert message in done.stdout


@pytest.mark.compiles
def test_on_the_path_of_a_gpu(artefact, runtime, tmp_path):
    """A small moment is no close pair there either."""
    frames = [each | {"spin": 0.05 * each["spin"]} for each in frames_of("spin_se_e2_a")]
    path, eager = artefact("spin_se_e2_a", "torchscript"), runtime("spin_se_e2_a", "eager")
    check_frames(tmp_path, path, eager, frames, 2, 1e-9, words="device cpu:0")
