"""The deviation file has one row for each step, and it describes the frame that LAMMPS dumps at that step."""

import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from lammps_support import PROGRAM, lammps_succeeds, on_ranks, setup_lines
from support import assert_close, deviations_of, environment, new_model, quietly, random_frame

from dpaot.export import export
from dpaot.runtime import Runtime

pytestmark = pytest.mark.slow
FRAME = random_frame(0, n=30, side=8)[0] % 8, np.arange(30) % 2, 8.5 * np.eye(3)
SETUP = ["atom_modify map yes", *setup_lines(*FRAME, 2)[0], "velocity all create 300 1 loop geom", "timestep 0.001"]
NVE = "fix 1 all nve"
SHIFT = "displace_atoms all random 0.1 0.1 0.1 1"

# The commands after `dump`, and the steps that must have a row.
SCRIPTS = {
    "swap": ([NVE, "fix 2 all atom/swap 1 3 7 300 types 1 2", "run 6"], [0, 2, 4, 6]),
    "gcmc": (["fix 2 all gcmc 1 6 4 2 1 300 -2.5 0.1 overlap_cutoff 1.2", "run 4"], [0, 2, 4]),
    "widom": ([NVE, "fix 2 all widom 1 3 2 1 300 full_energy", "run 4"], [0, 2, 4]),
    "berendsen": ([NVE, "run 0", "fix 2 all press/berendsen iso 1e4 1e4 0.1 modulus 1e5", "run 4"], [0, 2, 4]),
    "deform": ([NVE, "fix 2 all deform 2 x scale 1.3", "run 4"], [0, 2, 4]),
    "numdiff": ([NVE, "group few id 1 2", "fix 2 few numdiff 2 0.01", "run 2"], [0, 2]),
    "respa": (["run_style respa 2 3 pair 1", NVE, "run 4"], [0, 2, 4]),
    "cg": (["minimize 0 0 5 100"], [0, 2, 4]),
    "reneighbouring": (["neighbor 0.01 bin", "minimize 0 0 6 100"], [0, 2, 4, 6]),
    "fire": (["min_style fire", "minimize 0 0 4 100"], [0, 2, 4]),
    "hftn": (["min_style hftn", "minimize 0 0 4 1000"], [0, 2, 4]),
    "box": (["fix 2 all box/relax aniso 0 vmax 0.01", "minimize 0 0 4 100"], [0, 2, 4]),
    "converged": (["run 1", "minimize 1 0 9 100"], [0, 2]),
    "runs": ([NVE, "run 0", "run 0", "run 2", "run 2 pre no", "minimize 0 0 2 100", "run 2"], [0, 2, 4, 6, 8]),
    "every": ([NVE, "run 4 every 1 NULL"], [0, 2, 4]),
    "moved_after_dump": ([NVE, "run 2", SHIFT, "run 2"], [0, 2, 4]),
    "moved_before_dump": (["undump d", NVE, "run 0", SHIFT, "{dump}", "run 2"], [0, 2]),
    "reset": (["minimize 0 0 6 100", "reset_timestep 0", NVE, "run 2"], [0, 2]),
    "reset_between_rows": ([NVE, "run 6", "reset_timestep 3", "run 0"], [0, 2]),
    "reset_forward": ([NVE, "run 2", "reset_timestep 10", "run 2"], [0, 2, 10, 12]),
    "rerun": ([NVE, "dump all all atom 1 rerun.all", "run 4", "undump all", "rerun rerun.all dump x y z"], [0, 2, 4]),
}


def style(committee, name):
    return [f"pair_style deepmd {' '.join(map(str, committee))} out_freq 2 out_file {name}", "pair_coeff * *"]


def dump(name):
    return f"dump d all custom 2 {name}.*.dump id type x y z\ndump_modify d sort id format float %.17g"


def run(lines, ranks):
    return lammps_succeeds(Path(), lines, ranks)


def assert_rows_match_frames(name, steps, runtimes, **parameters):
    table = np.loadtxt(name, ndmin=2)
    assert table[:, 0].tolist() == steps, name
    for step, row in zip(steps, table, strict=True):
        atoms = np.loadtxt(f"{name}.{step}.dump", skiprows=9)
        low, high = np.loadtxt(f"{name}.{step}.dump", skiprows=5, max_rows=3).T
        frame = atoms[:, 2:], atoms[:, 1].astype(int) - 1, np.diag(high - low)
        each = [quietly(runtime.evaluate, *frame, **parameters) for runtime in runtimes]
        assert_close(row[1:], deviations_of(each)[: len(row) - 1], rtol=1e-6, err_msg=f"{name}, step {step}")


def check_scripts(paths, ranks):
    lines = []
    for name, (commands, _) in SCRIPTS.items():
        lines += ["clear", *SETUP, *style(paths, name), dump(name)]
        lines += [command.format(dump=dump(name)) for command in commands]
    run(lines, ranks)
    runtimes = [Runtime(path) for path in paths]
    for name, (_, steps) in SCRIPTS.items():
        assert_rows_match_frames(name, steps, runtimes)


@on_ranks
def test_one_row_for_each_dumped_frame(committee, here, ranks):
    check_scripts(committee, ranks)
    assert sorted(path.stem for path in here.glob("*.replaced")) == [
        "moved_before_dump",
        "rerun",
        "reset",
        "reset_between_rows",
    ]
    assert np.loadtxt("reset.replaced")[:, 0].tolist() == [2, 4, 6, 0]


@pytest.mark.full
@pytest.mark.compiles
def test_one_row_for_each_frame_with_a_model_that_passes_messages(artefact, here):
    check_scripts([artefact("se_e2_a", "fused"), artefact("dpa4_mini", "torchscript")], 2)


@pytest.mark.full
def test_rows_use_the_parameters(here):
    models = [new_model({"seed": k}, {"seed": k, "numb_fparam": 1, "numb_aparam": 1}) for k in range(2)]
    paths = [export(model, f"{k}.dpaot", programs=["fused"]) for k, model in enumerate(models)]
    for name in ("swap", "deform", "cg"):
        commands, steps = SCRIPTS[name]
        run([*SETUP, *style([*paths, "atomic fparam 0.3 aparam 0.7"], name), dump(name), *commands], 2)
        assert_rows_match_frames(name, steps, [Runtime(path) for path in paths], fparam=[0.3], aparam=[0.7])


def test_the_other_models_change_no_bit_of_the_dynamics(committee, here):
    lines = []
    for name, paths in (("alone", [committee[2]]), ("three", committee[::-1])):
        lines += ["clear", *SETUP, *style(paths, name), dump(name), *SCRIPTS["berendsen"][0], "minimize 0 0 4 100"]
    run(lines, 1)
    assert (here / "alone.8.dump").read_text() == (here / "three.8.dump").read_text()


def test_each_committee_of_a_hybrid_style_has_its_rows(committee, here):
    first, second = (style(committee[k : k + 2], name)[0].partition(" ")[2] for k, name in enumerate("ab"))
    pair = [f"pair_style hybrid/overlay {first} {second}", "pair_coeff * * deepmd 1", "pair_coeff * * deepmd 2"]
    dumps = [dump("a"), dump("b").replace(" d ", " e ")]
    alone = [f"pair_style deepmd {committee[0]}", "pair_coeff * *"]
    run([*SETUP, *pair, *dumps, *SCRIPTS["swap"][0], "run 2", *alone, "run 2"], 1)
    for k, name in enumerate("ab"):
        assert_rows_match_frames(name, [0, 2, 4, 6, 8], [Runtime(path) for path in committee[k : k + 2]])


def test_a_killed_run_keeps_its_rows_and_a_restart_goes_on_from_them(committee, here):
    lines = [*style(committee, "devi"), dump("devi"), NVE, "fix 2 all langevin 300 300 0.1 1"]
    (here / "first").write_text(
        "\n".join([*SETUP, *lines, "restart 5 saved", "run 10", "label wait", "jump SELF wait", ""])
    )
    command = [*PROGRAM, "-in", "first", "-screen", "none", "-log", "none"]
    with subprocess.Popen(command, env=environment(), stdin=subprocess.DEVNULL) as process:
        while process.poll() is None and not (here / "saved.10").exists():
            time.sleep(0.02)
        process.kill()
    assert np.loadtxt("devi")[:, 0].tolist() == [0, 2, 4, 6, 8, 10]
    with open("devi", "a") as file:
        file.write("          12       1.2")  # as a full disk leaves it

    run(["read_restart saved.5", *lines, "run 8 upto"], 2)
    assert_rows_match_frames("devi", [0, 2, 4, 6, 8], [Runtime(path) for path in committee])
    assert np.loadtxt("devi.replaced")[:, 0].tolist() == [6, 8, 10]


def test_rows_may_go_to_a_pipe(committee, here):
    output = run([*SETUP, *style(committee, "/dev/stdout"), "run 2", "reset_timestep 0", "run 0"], 1)
    assert output.count("max_devi_f") == 1


@pytest.mark.full
@pytest.mark.parametrize("ranks", [2])
def test_warnings_that_begin_alike_are_all_given_from_any_rank(here, ranks):
    """The atoms are all on the last rank. The models differ only in a figure of their names."""
    for k in range(2):
        export(new_model({"sel": [1, 1], "seed": k}, capped=True), f"a_long_name_of_a_model.{k}", programs=["fused"])
    coords = [[14, 3, 3], [14.3, 3, 3], [15, 4, 3], [15, 3, 4.2]]
    lines = setup_lines(np.array(coords), [0] * 4, np.diag([20.0, 6, 6]), 2)[0]
    output = run([*lines, *style(sorted(here.glob("a_long*")), "devi"), "run 2", "run 2"], ranks)
    assert output.count("implausibly close") == 1
    assert output.count("more neighbours than sel") == 1
