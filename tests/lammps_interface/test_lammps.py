"""`pair_style deepmd` in real LAMMPS, under real MPI."""

import numpy as np
import pytest
from cases import rows
from lammps_support import (
    lammps,
    lammps_succeeds,
    measure_lines,
    needs_wheel,
    on_ranks,
    read_results,
    setup_lines,
    single_point,
)
from support import (
    CLOSE_FRAMES,
    FRAMES,
    assert_close,
    caps_named_in,
    quietly,
    random_frame,
    reference_frame,
    with_manifest,
)

pytestmark = pytest.mark.slow
FRAME = random_frame(0, n=30, side=8)
FRAME_INPUTS = ("fparam", "charge_spin")


@pytest.fixture
def fused(artefact):
    return artefact("se_e2_a", "fused")


@pytest.fixture
def expected(runtime):
    return runtime("se_e2_a", "fused").evaluate(*FRAME, atomic=True)


@pytest.mark.parametrize("ranks", [1, 2, pytest.param(4, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("case", "backend"),
    rows(lambda case: not case.parameters and not case.tensor, ("fused", "native", "aoti", "torchscript")),
)
def test_matches_deepmd(artefact, runtime, tmp_path, case, backend, ranks):
    elements = runtime(case.name, backend).type_map
    script, rotations = [], {}
    for frame in FRAMES + CLOSE_FRAMES * case.close_frames:
        inputs, _ = reference_frame(case.name, frame)
        lines, rotations[frame] = setup_lines(inputs["coords"], inputs["types"], inputs.get("box"), len(elements))
        given = [f"{key} {' '.join(map(repr, inputs[key].tolist()))}" for key in FRAME_INPUTS if key in inputs]
        style = f"pair_style deepmd {artefact(case.name, backend)} {' '.join(given)}"
        pair = [style, f"pair_coeff * * {' '.join(elements)}"]
        script += ["clear", *lines, *pair, *measure_lines(frame)]
    output = lammps_succeeds(tmp_path, script, ranks)
    assert f"runs as {backend}" in output
    for output_of_one_style in output.split(" runs as "):
        caps = caps_named_in(output_of_one_style)
        assert len(caps) == len(set(caps))  # DPA-3 has two caps, and each warns once
        assert not (caps and case.smooth)
    for frame, rotation in rotations.items():
        inputs, wanted = reference_frame(case.name, frame)
        if case.message_passing or case.splits_virials_otherwise:
            del wanted["atom_virial"]
        found = read_results(tmp_path, frame, rotation)
        for name, value in wanted.items():
            atoms = len(inputs["types"]) if backend == "fused" and name in ("energy", "virial") else 1
            tolerance = atoms * case.tolerance(backend, value)
            assert_close(found[name], value, atol=tolerance, err_msg=f"{frame} {name}")


@needs_wheel
@on_ranks
def test_plain_lmp_finds_the_plugin_from_a_cold_cache(fused, expected, tmp_path, ranks):
    pair = [f"pair_style deepmd {fused}", "pair_coeff * *"]
    found = single_point(tmp_path, FRAME, pair, ranks=ranks, program=["lmp"], DPAOT_CACHE=str(tmp_path / "cache"))
    assert_close(found["forces"], expected.forces, atol=1e-11)


@pytest.mark.parametrize("backend", ["fused", "native", pytest.param("aoti", marks=pytest.mark.compiles)])
def test_no_python_in_the_process(artefact, tmp_path, backend):
    pair = [f"pair_style deepmd {artefact('se_e2_a', backend)}", "pair_coeff * *"]
    single_point(tmp_path, FRAME, [*pair, 'shell "cat /proc/$PPID/maps > maps"'])
    libraries = {line.rpartition("/")[2] for line in (tmp_path / "maps").read_text().splitlines()}
    assert "libdpaot.so" in libraries
    assert not any("python" in name for name in libraries)
    assert ("libtorch_cpu.so" in libraries) == (backend == "aoti")


@pytest.mark.parametrize("backend", ["fused", pytest.param("aoti", marks=pytest.mark.compiles)])
@on_ranks
def test_names_may_repeat_reorder_and_hide(artefact, runtime, tmp_path, backend, ranks):
    coords, _, box = FRAME
    types = np.arange(30) % 4
    pair = [f"pair_style deepmd {artefact('se_e2_a', backend)}", "pair_coeff * * H NULL O H"]
    found = single_point(tmp_path, (coords, types, box), pair, n_types=4, ranks=ranks)
    wanted = runtime("se_e2_a", backend).evaluate(coords, np.array([1, -1, 0, 1])[types], box, atomic=True)
    for name in ("energy", "forces", "atom_energy", "virial"):
        assert_close(found[name], getattr(wanted, name), atol=1e-10)


@pytest.mark.compiles
@on_ranks
def test_message_passing_through_a_run(artefact, runtime, tmp_path, ranks):
    """With a hidden type, a hybrid style, atoms that change ranks, and a rank that starts empty."""
    coords, box = FRAME[0] * 0.8 + [5, 9, 9], np.diag([26.0, 25, 25])
    types = np.arange(30) % 3
    lines = [
        *setup_lines(coords, types, box, 3)[0],
        f"pair_style hybrid/overlay deepmd {artefact('dpa3', 'aoti')} zero 3",
    ]
    lines += ["pair_coeff * * deepmd O H NULL", "pair_coeff * * zero", "fix m all move linear 500 0 0", "run 10"]
    output = lammps_succeeds(tmp_path, [*lines, "unfix m", *measure_lines("end")], ranks)
    assert "Nlocal:             15 ave          30 max           0 min" not in output
    wanted = quietly(runtime("dpa3", "eager").evaluate, coords, np.array([0, 1, -1])[types], box)
    found = read_results(tmp_path, "end", np.eye(3))
    assert_close(found["forces"], wanted.forces, atol=1e-10)


@pytest.mark.compiles
def test_fault_on_one_rank_does_not_leave_the_others_in_an_exchange(artefact, tmp_path):
    lines = setup_lines([[5, 5, 5], [5, 5, 5], [25, 5, 5]], [0, 1, 0], np.diag([40.0, 20, 20]), 2)[0]
    done = lammps(tmp_path, [*lines, f"pair_style deepmd {artefact('dpa3', 'aoti')}", "pair_coeff * *", "run 0"], 2)
    assert done.returncode != 0
    assert "ERROR: pair_style deepmd: atoms 1 and 2 are coincident" in done.stdout


def test_real_units(fused, expected, tmp_path):
    found = single_point(tmp_path, FRAME, [f"pair_style deepmd {fused}", "pair_coeff * * O H"], units="real")
    for name in ("energy", "forces", "virial"):
        assert_close(found[name], 23.06055 * getattr(expected, name), rtol=1e-6, atol=1e-9)


def test_constant_parameters(artefact, runtime, tmp_path):
    case = "se_e2_a_fparam_aparam"
    pair = [f"pair_style deepmd {artefact(case, 'fused')} aparam 1 0 -1 fparam 0.5 2", "pair_coeff * *"]
    wanted = runtime(case, "fused").evaluate(*FRAME, fparam=[0.5, 2], aparam=[1, 0, -1])
    assert_close(single_point(tmp_path, FRAME, pair, ranks=2)["forces"], wanted.forces, atol=1e-11)


def test_dynamics_conserve_energy_on_any_number_of_ranks(fused, tmp_path):
    lines = [*setup_lines(*FRAME, 2)[0], f"pair_style hybrid/overlay deepmd {fused} soft 1.8"]
    lines += ["pair_coeff * * deepmd O H", "pair_coeff * * soft 4"]  # this model alone lets atoms collapse
    lines += ["velocity all create 300 1 loop geom", "fix 1 all nve", "timestep 0.0002"]
    lines += ['fix 2 all print 50 "$(pe:%.14g) $(etotal:%.14g)" file energies screen no', "run 500"]
    tables = []
    for ranks in (1, 2):
        assert lammps(tmp_path, lines, ranks, OMP_NUM_THREADS=str(3 - ranks)).returncode == 0
        tables.append(np.loadtxt(tmp_path / "energies"))
    potential, total = tables[0].T
    assert np.ptp(total) < 1e-3 * np.ptp(potential)
    assert_close(tables[1], tables[0], atol=1e-8)


@on_ranks
@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["pair_style deepmd {fused}", "pair_coeff * * O Xe"], "unknown element Xe"),
        (["pair_style deepmd {fused}", "pair_coeff 1 1 O H"], "must start with * *"),
        (["pair_style deepmd {fused}", "pair_coeff * *", "pair_style deepmd {fused}"], "needs pair_coeff"),
        (["pair_style deepmd"], "needs a model file"),
        (["pair_style deepmd absent.dpaot"], "cannot read absent.dpaot"),
        (["pair_style deepmd damaged"], "damaged is damaged"),
        (["pair_style deepmd in.lmp"], "cannot load in.lmp: it is not a model file"),
        (["pair_style deepmd {fused} fparam 1"], "takes 0 fparam values"),
        (["pair_style deepmd {fused} charge_spin 0 1"], "charge_spin was given, but the model takes none"),
        (["create_atoms 1 single 1 1 1", "create_atoms 2 single 1 1 1", "{pair}", "{coeff}"], "are coincident"),
        (
            ["{pair}", "{coeff}", "fix n all nve", "run 1", "variable v atom 1e300*(id==3)*1e300", "set atom 3 vx v_v"],
            "not finite",
        ),
    ],
)
def test_faults_stop_all_ranks_with_a_message(fused, tmp_path, ranks, lines, message):
    (tmp_path / "damaged").write_bytes(fused.read_bytes()[:-200])
    words = {"fused": fused}
    words |= {"pair": f"pair_style deepmd {fused}", "coeff": "pair_coeff * *"}
    script = [*setup_lines(*FRAME, 2)[0], "neigh_modify every 100", *(line.format(**words) for line in lines), "run 3"]
    done = lammps(tmp_path, script, ranks)
    assert done.returncode != 0
    assert message in next(line for line in done.stdout.splitlines() if line.startswith("ERROR: ")), done.stdout
    assert "MPI_Abort" not in done.stdout


def test_units_without_a_size_are_refused(fused, tmp_path):
    lines = setup_lines(*FRAME, 2, "lj")[0]
    done = lammps(tmp_path, [*lines, f"pair_style deepmd {fused}", "pair_coeff * *", "run 0"])
    assert done.returncode != 0
    assert "lj units" in done.stdout


@on_ranks
@pytest.mark.parametrize(("case", "backend"), [("se_e2_a", "fused"), ("dpa4_mini", "native")])
def test_newton_off_changes_nothing(artefact, committee, tmp_path, ranks, case, backend):
    """Beside a pair style that heeds the setting, with a deviation file, and with bonds set apart."""
    units, *lines = setup_lines(*FRAME, 2)[0]
    models = f"{artefact(case, backend)} {committee[1]}"
    settings = {"on": "on", "off": "off", "mixed": "off on"}
    script = []
    for name, words in settings.items():
        style = f"pair_style hybrid/overlay deepmd {models} atomic out_freq 5 out_file {name}.devi soft 1.8"
        script += ["clear", units, f"newton {words}", *lines, style, "pair_coeff * * deepmd O H"]
        script += ["pair_coeff * * soft 4", "velocity all create 300 1 loop geom", "fix 1 all nve", "run 5"]
        script += measure_lines(name)
    lammps_succeeds(tmp_path, script, ranks)
    wanted = read_results(tmp_path, "on", np.eye(3))
    for name in ("off", "mixed"):
        for quantity, found in read_results(tmp_path, name, np.eye(3)).items():
            assert_close(found, wanted[quantity], atol=1e-9, err_msg=f"{name} {quantity}")
        assert_close(np.loadtxt(tmp_path / f"{name}.devi"), np.loadtxt(tmp_path / "on.devi"), rtol=1e-6)


@pytest.mark.compiles
def test_program_for_another_processor_is_refused(artefact, tmp_path):
    with_manifest(
        artefact("se_e2_a", "aoti"),
        tmp_path / "foreign",
        lambda m: m["programs"][0]["requires"]["cpu_flags"].append("x9"),
    )
    done = lammps(tmp_path, ["units metal", "pair_style deepmd foreign"], 2)
    assert done.returncode != 0
    assert "this processor lacks x9" in done.stdout


@needs_wheel
def test_missing_compiler(tmp_path):
    cold = {"CXX": "no-such-compiler", "DPAOT_CACHE": str(tmp_path / "cache")}
    done = lammps(tmp_path, ["units metal"], **cold)
    assert done.returncode == 1
    assert done.stdout.startswith("dp lmp: error: the LAMMPS plugin needs a C++ compiler")
    # LAMMPS itself stays usable.
    done = lammps(tmp_path, ["units metal"], program=["lmp"], **cold)
    assert done.returncode == 0
    assert "needs a C++ compiler" in done.stdout


@pytest.mark.full
@on_ranks
def test_charge_spin_in_a_committee_and_its_faults(artefact, runtime, tmp_path, ranks):
    model = artefact("dpa4_charge_spin", "native")
    pair = [f"pair_style deepmd {model} {model} charge_spin -1 2 out_freq 1", "pair_coeff * *"]
    found = single_point(tmp_path, FRAME, pair, ranks=ranks)
    wanted = quietly(runtime("dpa4_charge_spin", "eager").evaluate, *FRAME, charge_spin=(-1, 2))
    assert_close(found["forces"], wanted.forces, atol=1e-11)
    assert_close(np.loadtxt(tmp_path / "model_devi.out"), 0, atol=1e-12)
    faults = {
        f"{model} charge_spin 0.5 1": "charge_spin is [0.5, 1]; it must be whole numbers, from -100 to 99 and from 0",
        f"{model} charge_spin 0 100": "it must be whole numbers",
        f"{model} charge_spin 0": "charge_spin needs two values",
        f"{artefact('dpa3_charge_spin', 'native')} fparam 1": "needs charge_spin (2 per frame) and has no default",
    }
    for words, message in faults.items():
        script = [*setup_lines(*FRAME, 2)[0], f"pair_style deepmd {words}", "pair_coeff * *", "run 0"]
        assert message in lammps(tmp_path, script, ranks).stdout


@pytest.mark.full
@on_ranks
def test_an_element_that_the_model_never_saw(artefact, tmp_path, ranks):
    pair = [f"pair_style deepmd {artefact('published_dpa4_nano', 'native')}", "pair_coeff * * H Fe"]
    output = single_point(tmp_path, FRAME, pair, ranks=ranks)["output"]
    assert output.count("was not trained on") == output.count("was not trained on Fe") == 1
