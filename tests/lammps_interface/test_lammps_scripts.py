"""What existing LAMMPS scripts rely on, against the Python runtime."""

import re

import numpy as np
import pytest
from lammps_support import NKTV2P, PROGRAM, lammps, lammps_succeeds, measure_lines, on_ranks, read_results, setup_lines
from support import assert_close, deviations_of, model_file, new_model, quietly, random_frame

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime

pytestmark = pytest.mark.slow
FRAME = COORDS, TYPES, BOX = random_frame(0, n=30, side=8)[0] % 8, np.arange(30) % 2, 8.5 * np.eye(3)
SETUP = setup_lines(*FRAME, 2)[0]
MOVING = ["velocity all create 300 1 loop geom", "timestep 0.0002"]
SNAPSHOT = ["write_dump all custom atoms id type x y z vx vy vz modify sort id format float %.17g"]


@pytest.fixture
def fused(artefact):
    return artefact("se_e2_a", "fused")


@pytest.fixture
def pair(fused):
    return [f"pair_style deepmd {fused}", "pair_coeff * * O H"]


@pytest.fixture
def run(here, ranks):
    def script(*lines, **keywords):
        return lammps_succeeds(here, list(lines), ranks, **keywords)

    return script


@pytest.fixture
def error_of(here, ranks):
    def script(*lines):
        done = lammps(here, list(lines), ranks)
        assert done.returncode != 0
        return next(line for line in done.stdout.splitlines() if line.startswith("ERROR: "))

    return script


def snapshot():
    """The frame that SNAPSHOT wrote, and the velocities."""
    table, bounds = np.loadtxt("atoms", skiprows=9, ndmin=2), np.loadtxt("atoms", skiprows=5, max_rows=3)
    return (table[:, 2:5], table[:, 1].astype(int) - 1, np.diag(bounds[:, 1] - bounds[:, 0])), table[:, 5:]


def results(here, name="end"):
    return read_results(here, name, np.eye(3))


def assert_matches(found, expected, factor=1):
    for name in ("energy", "forces", "virial", "atom_energy", "atom_virial"):
        assert_close(found[name], factor * getattr(expected, name), atol=1e-9, err_msg=name)


@on_ranks
@pytest.mark.parametrize("floors", [{}, {"relative": 0.1, "relative_v": 0.02}], ids=["absolute", "relative"])
def test_deviation_file(committee, run, here, floors):
    options = " ".join(f"{key} {value}" for key, value in floors.items())
    style = f"pair_style deepmd {' '.join(map(str, committee))} atomic out_freq 4 {options} out_file devi"
    gaps = ["group gone id 3 7", "delete_atoms group gone compress no"]
    run(*SETUP, *gaps, style, "pair_coeff * *", *MOVING, "fix 1 all nve", "run 8", *SNAPSHOT, *measure_lines("end"))
    header, *rows = (here / "devi").read_text().splitlines()
    assert header.split() == [
        "#",
        "step",
        *(f"{a}_devi_{b}" for b in "vf" for a in ("max", "min", "avg")),
        "atm_devi_f(N)",
    ]
    assert all(re.fullmatch(r" {11}\d( {7}\d\.\d{6}e[-+]\d\d){34}", row) for row in rows)
    each = [Runtime(path).evaluate(*snapshot()[0], atomic=True) for path in committee]
    assert np.loadtxt("devi")[:, 0].tolist() == [0, 4, 8]
    assert_close(np.loadtxt("devi")[2, 1:], deviations_of(each, **floors), rtol=1e-6)
    assert_matches(results(here), each[0])


@pytest.mark.compiles
@on_ranks
def test_deviations_of_unlike_models_in_real_units(artefact, run):
    paths = [artefact("se_e2_a", "fused"), artefact("dpa4_mini", "aoti"), artefact("se_e2_a", "aoti")]
    lines = setup_lines(COORDS, np.arange(30) % 3, BOX, 3, "real")[0]
    run(*lines, f"pair_style deepmd {' '.join(map(str, paths))}", "pair_coeff * * H NULL O", "run 0")
    each = [Runtime(path).evaluate(COORDS, np.array([1, -1, 0])[np.arange(30) % 3], BOX) for path in paths]
    assert_close(np.loadtxt("model_devi.out")[1:], 23.06055 * deviations_of(each)[:6], rtol=2e-6)


@on_ranks
@pytest.mark.parametrize("hybrid", ["", "hybrid/overlay"])
def test_restart_appends_to_the_deviation_file(committee, run, here, hybrid):
    pair = [
        f"pair_style {hybrid} deepmd {committee[0]} {committee[1]} out_freq 2",
        f"pair_coeff * * {'deepmd' * bool(hybrid)}",
    ]
    (here / "model_devi.out").write_text("an older run\n")
    run(*SETUP, *pair, *MOVING, "fix 1 all nve", "restart 4 saved", "run 6")
    before = np.loadtxt("model_devi.out")
    run("read_restart saved.4", *pair, "fix 1 all nve", "run 8 upto")
    table = np.loadtxt("model_devi.out")
    assert table[:, 0].tolist() == [0, 2, 4, 6, 8]
    assert_close(table[:4], before, rtol=1e-5)
    assert (here / "model_devi.out").read_text().count("#") == 1


@pytest.mark.parametrize("ranks", [2])
def test_partitions_have_models_and_files_of_their_own(committee, run):
    choice = [f"variable first world {committee[0]} {committee[1]}", "variable k world 0 1"]
    style = f"pair_style deepmd ${{first}} {committee[2]} out_file devi${{k}}"
    run(*choice, *SETUP, style, "pair_coeff * *", "run 0", program=[*PROGRAM, "-partition", "2x1"])
    for k in range(2):
        each = [Runtime(path).evaluate(*FRAME) for path in (committee[k], committee[2])]
        assert_close(np.loadtxt(f"devi{k}")[1:], deviations_of(each)[:6], rtol=1e-6)


@pytest.fixture(scope="module")
def with_parameter(tmp_path_factory):
    """Models that take one fparam, and one aparam, of the size of a temperature."""
    paths = {}
    for kind in ("fparam", "aparam"):
        model = new_model(fitting_net={f"numb_{kind}": 1})
        model.head.parameter_inverse_std.fill_(0.003)
        paths[kind] = export(model, tmp_path_factory.mktemp(kind) / "model", programs=["fused"])
    return paths


@on_ranks
def test_temperature_as_a_parameter_from_the_first_step_on(with_parameter, run, here):
    style = f"pair_style deepmd {with_parameter['fparam']} fparam_from_compute T"
    lines = [style, "pair_coeff * *", "compute T all temp", *MOVING, *measure_lines("first")]
    run(*SETUP, *lines, "undump d", "velocity all scale 500", "run 2", 'print "$(pe:%.17g)" file later')
    first, later = (Runtime(with_parameter["fparam"]).evaluate(*FRAME, atomic=True, fparam=t) for t in (300, 500))
    assert_matches(results(here, "first"), first)
    assert np.loadtxt("later") == pytest.approx(later.energy, abs=1e-9)


@on_ranks
@pytest.mark.parametrize(
    ("keyword", "lines", "fparam"),
    [
        ("fparam_from_compute F", ["compute F all com"], COORDS.mean(0)[:2]),
        ("fparam_from_fix F", ["variable s equal 0.25", "fix F all ave/time 1 1 1 v_s"], [0.25, 0.25]),
        ("fparam_from_fix F 2", ["compute c all com", "fix F all ave/time 1 1 1 c_c[*]"], COORDS.mean(0)[1:]),
    ],
)
def test_parameters_from_computes_and_fixes(artefact, runtime, run, keyword, lines, fparam):
    case = "se_e2_a_fparam_aparam"
    style = f"pair_style deepmd {artefact(case, 'fused')} {keyword} aparam_from_compute A"
    run(
        *SETUP,
        style,
        "pair_coeff * *",
        *lines,
        "compute A all property/atom x type z y",
        "run 2",
        'print "$(pe:%.17g)" file e',
    )
    expected = runtime(case, "fused").evaluate(
        *FRAME, fparam=fparam, aparam=np.c_[COORDS[:, 0], TYPES + 1, COORDS[:, 2]]
    )
    assert np.loadtxt("e") == pytest.approx(expected.energy, abs=1e-9)


@on_ranks
@pytest.mark.parametrize("kind", ["fparam", "aparam"])
def test_electron_temperature(with_parameter, run, here, kind):
    grid = 50.0 * np.arange(24).reshape(2, 3, 4)
    (here / "grid").write_text("".join(f"{x + 1} {y + 1} {z + 1} {t}\n" for (x, y, z), t in np.ndenumerate(grid)))
    ttm = "fix E all ttm 1 1e-3 1 1e-3 1e-9 0 0 2 3 4 infile grid"
    run(*SETUP, f"pair_style deepmd {with_parameter[kind]} ttm E", "pair_coeff * *", ttm, *measure_lines("end"))
    cells = (COORDS / 8.5 * grid.shape).astype(int)
    value = grid[grid > 0].mean() if kind == "fparam" else grid[tuple(cells.T)][:, None]
    assert_matches(results(here), Runtime(with_parameter[kind]).evaluate(*FRAME, atomic=True, **{kind: value}))


@on_ranks
def test_every_unit_style(fused, run):
    """(Angstrom, eV) in each; LAMMPS's constants have some six digits."""
    sizes = {"real": (1, 23.060549), "si": (1e-10, 1.602177e-19), "cgs": (1e-8, 1.602177e-12)}
    sizes |= {"electron": (1.88972612, 0.0367493), "micro": (1e-4, 1.602177e-4), "nano": (0.1, 160.2177)}
    script = []
    for units, (length, _) in sizes.items():
        script += ["clear", *setup_lines(COORDS * length, TYPES, BOX * length, 2, units)[0], f"neighbor {length} bin"]
        script += [f"pair_style deepmd {fused}", "pair_coeff * *", *measure_lines(units)]
    run(*script)
    expected = Runtime(fused).evaluate(*FRAME)
    for units, (length, energy) in sizes.items():
        table = np.loadtxt(f"{units}.dump", skiprows=9)
        assert_close(table[:, 1:4] * length / energy, expected.forces, rtol=1e-5, atol=1e-9, err_msg=units)
        assert table[:, 4].sum() / energy == pytest.approx(expected.energy, rel=1e-5)


@on_ranks
@pytest.mark.parametrize(
    ("lines", "factor"),
    [
        (["{style}", "pair_coeff * *", "variable s equal 0.3", "fix a all adapt 1 pair deepmd scale * * v_s"], 0.3),
        (
            [
                "pair_style hybrid/scaled 0.25 {deepmd} 0.5 {deepmd}",
                "pair_coeff * * deepmd 1",
                "pair_coeff * * deepmd 2 O H",
            ],
            0.75,
        ),
        (["pair_style hybrid {deepmd}", "pair_coeff * * deepmd O H H"], 1),
        (["pair_style deepmd {other}", "{style}", "pair_coeff * *"], 1),
    ],
    ids=["adapt", "scaled", "hybrid", "replaced"],
)
def test_scaling_and_hybrids(fused, committee, run, here, lines, factor):
    words = {"deepmd": f"deepmd {fused}", "style": f"pair_style deepmd {fused}", "other": committee[0]}
    output = run(*SETUP, *(line.format(**words) for line in lines), *measure_lines("end"))
    assert "failed" not in output
    assert "WARNING: pair_style" not in output
    assert_matches(results(here), Runtime(fused).evaluate(*FRAME, atomic=True), factor)


@on_ranks
def test_types_without_a_name_are_hidden(fused, run, here):
    assert "above 1 have no element" in run(
        *SETUP, f"pair_style deepmd {fused}", "pair_coeff * * H", *measure_lines("end")
    )
    assert_matches(results(here), Runtime(fused).evaluate(COORDS, 1 - 2 * TYPES, BOX, atomic=True))


def bonded(pair):
    lines = [
        line.replace("2 box", "2 box bond/types 1 extra/bond/per/atom 2 extra/special/per/atom 4") for line in SETUP
    ]
    nearest = np.linalg.norm(COORDS[1:] - COORDS[0], axis=1).argmin() + 2
    return [
        "atom_style full",
        *lines,
        *pair,
        "bond_style zero",
        "bond_coeff *",
        f"create_bonds single/bond 1 1 {nearest}",
    ]


@on_ranks
def test_bonds(fused, pair, run, here):
    assert "set special_bonds lj/coul 1 1 1" in run(*bonded(pair), "run 0")
    assert "WARNING: pair_style" not in run(*bonded(pair), "special_bonds lj/coul 0.5 1 1", *measure_lines("end"))
    assert_matches(results(here), Runtime(fused).evaluate(*FRAME, atomic=True))


@on_ranks
def test_kspace(fused, pair, run):
    charges = ["set type 1 charge -0.5", "set type 2 charge 0.5", "kspace_style pppm 1e-4"]
    thermo = ["thermo_style custom step evdwl elong", "run 0", 'print "$(evdwl:%.17g) $(elong)" file e']
    assert "WARNING: pair_style" not in run(*bonded(pair), *charges, *thermo)
    assert np.loadtxt("e")[0] == pytest.approx(Runtime(fused).evaluate(*FRAME).energy, abs=1e-9)
    assert np.loadtxt("e")[1] != 0


@on_ranks
@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        (["{style}", "pair_coeff * *", "neigh_modify exclude type 1 2"], "neigh_modify exclude"),
        (["{style}", "pair_coeff * *", "neigh_modify exclude group all all"], "neigh_modify exclude"),
        (
            ["{style}", "pair_coeff * *", "variable s equal 2", "fix a all adapt 1 pair deepmd scale 2 2 v_s"],
            "only the",
        ),
        (["pair_style hybrid {deepmd} zero 3", "pair_coeff * * deepmd", "pair_coeff 1 2 zero"], "types 1 and 2"),
    ],
)
def test_settings_that_mislead_give_one_warning(fused, run, lines, warning):
    words = {"deepmd": f"deepmd {fused}", "style": f"pair_style deepmd {fused}"}
    assert run(*SETUP, *(line.format(**words) for line in lines), "run 1", "run 1").count(warning) == 1


@on_ranks
@pytest.mark.parametrize(
    "lines",
    [
        ["minimize 0 1e-9 10 50"],
        ["fix g all gcmc 1 10 0 2 1 300 -2.5 0.1 overlap_cutoff 1.2", "run 3", "unfix g"],
        [*MOVING, "fix 1 all npt temp 300 300 0.02 aniso 0 0 0.05", "run 40", "unfix 1"],
        [
            "fix d all deposit 5 1 2 1 region box near 1.2",
            "fix e all evaporate 3 1 box 1",
            "run 12",
            "unfix d",
            "unfix e",
        ],
    ],
    ids=["minimize", "gcmc", "npt", "atoms come and go"],
)
def test_runs_that_change_the_system(fused, pair, run, here, lines):
    assert "hides pairs" not in run(*SETUP, *pair, *lines, *measure_lines("end"), *SNAPSHOT)
    expected = quietly(Runtime(fused).evaluate, *snapshot()[0], atomic=True)
    assert abs(expected.energy - Runtime(fused).evaluate(*FRAME).energy) > 1e-4
    assert_matches(results(here), expected)


def flux_lines(stress):
    return [
        f"compute s all {stress} NULL virial",
        "compute k all ke/atom",
        "compute e all pe/atom",
        "compute J all heat/flux k e s",
    ]


@on_ranks
def test_heat_flux(fused, pair, run):
    printed = " ".join(f"$(c_J[{k}]-c_J[{k + 3}]:%.17g)" for k in (1, 2, 3))
    lines = [*flux_lines("centroid/stress/atom"), "thermo_style custom c_J[*]", "run 0", f'print "{printed}" file J']
    assert "WARNING: pair_style" not in run(*SETUP, *pair, *MOVING, *lines, *SNAPSHOT)
    frame, velocities = snapshot()
    virials = Runtime(fused).evaluate(*frame, atomic=True).atom_virial
    assert_close(np.loadtxt("J"), np.einsum("jba,jb->a", virials, velocities), atol=1e-9)


@on_ranks
def test_symmetric_stress_of_each_atom(fused, pair, run):
    dump = ["dump d all custom 1 s c_s[*]", "dump_modify d sort id format float %.17g", "run 0"]
    assert "needs centroid/stress/atom" in run(*SETUP, *pair, *flux_lines("stress/atom"), *dump)
    W = Runtime(fused).evaluate(*FRAME, atomic=True).atom_virial
    expected = (W + W.transpose(0, 2, 1))[:, [0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]] / 2
    assert_close(-np.loadtxt("s", skiprows=9) / NKTV2P["metal"], expected, atol=1e-10)


@pytest.mark.compiles
@on_ranks
def test_heat_flux_of_a_message_passing_model_warns(artefact, run):
    pair = [f"pair_style deepmd {artefact('dpa4_mini', 'aoti')}", "pair_coeff * *"]
    assert "not the true heat flux" in run(*SETUP, *pair, *flux_lines("centroid/stress/atom"), "run 0")


@pytest.mark.compiles
@on_ranks
@pytest.mark.parametrize("case", ["dipole", pytest.param("polar", marks=pytest.mark.full)])
def test_tensors(artefact, run, error_of, case):
    path = artefact(case, "aoti")
    lines = ["group some id 1:20", f"compute t some deeptensor/atom {path}", "dump d all custom 3 t c_t[*]"]
    lines += ["dump_modify d sort id format float %.17g", *MOVING, "fix 1 all nve", "run 3"]
    run(*SETUP, "pair_style zero 6", "pair_coeff * *", *lines, *SNAPSHOT)
    expected = quietly(Runtime(load(model_file(case))).evaluate, *snapshot()[0]).atom_tensor
    expected[20:] = 0
    assert_close(np.loadtxt("t", skiprows=48), expected, atol=1e-10)
    assert "does not reach the model's cutoff" in error_of(*SETUP, "pair_style zero 2", "pair_coeff * *", *lines)
    assert "is a tensor model" in error_of(*SETUP, f"pair_style deepmd {path}")


@pytest.mark.parametrize("ranks", [2])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("{a} {b} out_freq -1", "must not be negative"),
        ("{a} {b} atomic {c}", "is no keyword; model files come first"),
        ("{a} outfreq 10", "'outfreq' is neither a model file nor a keyword"),
        ("{a} {b} out_file", "out_file needs a value"),
        ("{a} {b} out_file absent/devi", "cannot write absent/devi"),
        ("{a} {b} out_file /dev/full", "No space left"),
        ("{a} {fparam}", "differ in their elements or their parameters"),
        ("{a} spin_norm 1", "spin_norm is for TensorFlow's spin model"),
        ("{a} aparam_from_compute A", "the model takes no aparam"),
        ("{a} ttm E", "ttm gives one fparam, and the model takes 0"),
        ("{fparam} fparam 1 atomc", "'atomc' after fparam is neither a number nor a keyword"),
        ("{fparam} fparam 1 fparam_from_fix F", "fparam has two sources"),
        ("{fparam} fparam_from_fix F", "there is no fix F"),
        ("{fparam} fparam_from_compute thermo_press", "needs this step's forces"),
        ("{aparam} aparam_from_compute thermo_temp", "must give 1 value(s) for each atom"),
        ("graph.pb", "graph.pb is damaged: it begins as a TensorFlow graph, but is cut short"),
    ],
)
def test_faulty_lines(committee, with_parameter, error_of, here, words, message):
    (here / "graph.pb").write_bytes(model_file("tf_v1").read_bytes()[:50_000])
    names = dict(zip("abc", committee, strict=True)) | with_parameter
    assert message in error_of(*SETUP, f"pair_style deepmd {words.format(**names)}", "pair_coeff * *", "run 0")
