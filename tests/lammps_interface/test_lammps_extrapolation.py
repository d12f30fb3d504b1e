"""The extrapolation grade in real LAMMPS: the compute, the sampling, and the warnings around Monte Carlo trials."""

import re
from pathlib import Path

import numpy as np
import pytest
from composite_support import DPA3
from filelock import FileLock
from grade_support import grades_of, usual_frame, with_grade
from lammps_support import lammps, lammps_succeeds, on_ranks, setup_lines
from support import assert_close, new_model, random_frame

from dpaot.export import export
from dpaot.runtime import Runtime

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("here")]
FRAME = random_frame(100, n=24, side=7.5, closest=1.6)[0] % 7.5, np.arange(24) % 2, 7.5 * np.eye(3)
USUAL = usual_frame(100)
NVE = ["velocity all create 300 1 loop geom", "timestep 0.0005", "fix 1 all nve"]
GRADE = "compute g all deepmd/extrapolation"
UNLIKE = "are unlike the training data"
CLOSE = "closer than anything in the training data"


@pytest.fixture(scope="module")
def graded(common):
    """graded(name): `fused`, `messages` or `parameters`."""

    def exported(name):
        path = common / f"graded-{name}.dpaot"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                inputs = {"numb_fparam": 1, "numb_aparam": 1} if name == "parameters" else {}
                model = new_model(DPA3 if name == "messages" else {}, inputs)
                with_grade(model, [usual_frame(seed) for seed in range(60 if name == "fused" else 8)])
                export(model, path, programs=["fused" if name == "fused" else "native"], tolerance=0.01)
        return path

    return exported


def start(path, frame=FRAME, options="", units="metal"):
    return ["clear", *setup_lines(*frame, 2, units)[0], f"pair_style deepmd {path} {options}", "pair_coeff * *"]


def run(lines, ranks=1):
    return lammps_succeeds(Path(), lines, ranks)


def dump(name, every=2):
    return f"dump d all custom {every} {name}.*.dump id type x y z c_g\ndump_modify d sort id format float %.17g"


def dumped(name, step):
    """The frame, and the grades."""
    atoms = np.loadtxt(f"{name}.{step}.dump", skiprows=9)
    low, high = np.loadtxt(f"{name}.{step}.dump", skiprows=5, max_rows=3).T
    return (atoms[:, 2:5], atoms[:, 1].astype(int) - 1, np.diag(high - low)), atoms[:, 5]


BETWEEN_RUNS = "write_dump all custom between.*.dump id type x y z c_g modify sort id format float %.17g"
SCRIPTS = {  # the commands after `dump`; each is checked at step 4
    "nve": [*NVE, "run 4"],
    "berendsen": [*NVE, "fix 2 all press/berendsen iso 1e4 1e4 0.1 modulus 1e5", "run 4"],
    "swap": [*NVE, "fix 2 all atom/swap 1 3 7 300 types 1 2", "run 4"],
    "minimize": ["minimize 0 0 4 100"],
    "respa": ["run_style respa 2 3 pair 1", *NVE, "run 4"],
    "between": ["undump d", *NVE, "run 4", "displace_atoms all random 1 1 1 1 units box", BETWEEN_RUNS],
}


@on_ranks
@pytest.mark.parametrize("name", ["fused", "messages"])
def test_compute_gives_the_grades_of_the_dumped_frame(graded, name, ranks):
    lines = [line for key, commands in SCRIPTS.items() for line in (*start(graded(name)), GRADE, dump(key), *commands)]
    run(lines, ranks)
    runtime = Runtime(graded(name))
    for key in SCRIPTS:
        frame, grades = dumped(key, 4)
        assert_close(grades, grades_of(runtime, frame), rtol=1e-7, err_msg=key)


def test_groups_hidden_types_hybrids_and_parameters(graded):
    path, other = graded("fused"), graded("messages")
    overlay = [
        f"pair_style hybrid/overlay deepmd {path} deepmd {other}",
        "pair_coeff * * deepmd 1",
        "pair_coeff * * deepmd 2",
    ]
    lines = [*start(path), "group few id 1:5", "compute g few deepmd/extrapolation", dump("group"), "run 0"]
    lines += [*start(path), "pair_coeff * * NULL H", GRADE, dump("hidden"), "run 0"]
    lines += [*start(path), *overlay, GRADE, dump("hybrid"), "run 0"]
    lines += [
        *start(graded("parameters"), options="fparam 0.3 aparam 0.6"),
        GRADE,
        dump("given"),
        "run 0",
        BETWEEN_RUNS,
    ]
    output = run(lines, 2)
    assert output.count("dpaot: extrapolation grade above 1") == 5

    whole = grades_of(path, FRAME)
    assert_close(dumped("group", 0)[1], np.where(np.arange(24) < 5, whole, 0), rtol=1e-7)
    assert_close(dumped("hidden", 0)[1], grades_of(path, (FRAME[0], 2 * FRAME[1] - 1, FRAME[2])), rtol=1e-7)
    assert_close(dumped("hybrid", 0)[1], np.maximum(whole, grades_of(other, FRAME)), rtol=1e-7)
    expected = Runtime(graded("parameters")).evaluate(*FRAME, fparam=[0.3], aparam=[0.6], extrapolation=True)
    for name in ("given", "between"):
        assert_close(dumped(name, 0)[1], expected.extrapolation, rtol=1e-7)


SQUEEZE = ["timestep 0.001", "fix 2 all deform 1 x scale 0.55 y scale 0.55 z scale 0.55"]


@on_ranks
def test_fix_halt_and_the_warnings_of_a_squeeze(graded, ranks):
    path = graded("fused")
    halt = [GRADE, "compute top all reduce max c_g", "variable top equal c_top", "fix 3 all halt 1 v_top > 3"]
    halted = run([*start(path, options="extrapolation off"), *SQUEEZE, *halt, dump("halt", 1), "run 50"], ranks)
    last = int(re.search(r"Fix halt condition .* met on step (\d+)", halted)[1])
    assert dumped("halt", last - 1)[1].max() < 3 < dumped("halt", last)[1].max()
    assert UNLIKE not in halted
    assert "extrapolation grade" not in halted

    far = [line.replace("> 3", "> 10") for line in halt]
    halted = run([*start(path), *SQUEEZE, *far, "run 50"], ranks)  # its own samples would end at step 0
    step, value = re.search(r"Fix halt condition .* met on step (\d+) with value (\S+)", halted).groups()
    assert re.search(
        rf"at most {float(value):.1f} for atom \d+ at step {step}\. The run left the training data", halted
    )

    output = run([*start(path, options="extrapolation 2"), *SQUEEZE, "run 50"], ranks)
    warnings = re.findall(
        rf"at step (\d+), the surroundings of (\d+) of 24 sampled atoms {UNLIKE}.*grades: (.*)", output
    )
    assert 1 <= len(warnings) <= 5  # of 26 samples
    step, count, named = warnings[0]
    coords, types, box = FRAME
    scale = 1 - 0.45 * (int(step) - 1) / 50  # `deform` acts after the forces
    grades = grades_of(path, (scale * coords, types, scale * box))
    assert int(count) == (grades > 1).sum()
    ids = [int(each) for each in re.findall(r"for atom (\d+)", named)]
    assert ids == (1 + np.argsort(-grades)[: min(5, int(count))]).tolist()
    table, after = output.split("Loop time")
    assert "dpaot: extrapolation" not in table  # scripts parse that part
    assert re.search(r"above 1 for \S+% of 624 sampled atoms, .* at step 50\. The run left the training data", after)


@on_ranks
@pytest.mark.parametrize("name", ["fused", "messages"])
def test_default_sampling_changes_no_bit_of_a_run(graded, name, ranks):
    lines = []
    for options in ("", "extrapolation off"):
        noise = "fix 2 all langevin 300 300 1 5"
        save = f"write_dump all custom end{len(options)} id x y z vx vy vz modify format float %.17g"
        lines += [*start(graded(name), USUAL, options), "replicate 2 2 2", *NVE, noise, "run 101", save]
    output = run(lines, ranks)
    assert Path("end0").read_text() == Path("end17").read_text()
    (count,) = re.findall(r"of (\d+) sampled atoms, and", output)
    per_sample = 64 * ranks if name == "fused" else 192
    assert int(count) % per_sample == 0
    assert 2 <= int(count) // per_sample <= 3  # at the start and after 100 force calls


def test_usual_atoms_give_no_warning_and_each_run_a_summary(graded):
    lines = [line for seed in range(100, 130) for line in (*start(graded("fused"), usual_frame(seed)), "run 0 post no")]
    output = run([*lines, "run 1", "timer off", "run 200"])
    summaries = re.findall(r"above 1 for (\S+)% of 24 sampled atoms.*\d\. (.*)", output)
    assert len(summaries) == 31
    assert max(float(share) for share, _ in summaries) > 0
    for share, verdict in summaries:
        assert verdict.startswith("The samples are too few" if float(share) > 5 else "That is normal")
    assert UNLIKE not in output
    assert output.count("no sample of the extrapolation grade fell into this run") == 1


LATTICE = 1.5 * np.indices((4, 4, 4)).reshape(3, -1).T, np.arange(64) % 2, 6 * np.eye(3)
TRIALS = {
    "widom": "fix mc all widom 1 100 2 1 300 full_energy",
    "insertion": "fix mc all gcmc 1 150 0 2 1 300 -1000 0.1 min 64 full_energy",
    "move": "fix mc all gcmc 1 0 150 2 1 1 0 3 full_energy",
    "numdiff": "group few id 1\nfix mc few numdiff 2 1.3",  # after the step's forces, as fix sgcmc
}


@on_ranks
def test_a_rejected_trial_uses_up_no_warning(graded, ranks):
    wall = [f"pair_style hybrid/overlay lj/cut 1.4 deepmd {graded('fused')}", "pair_coeff * * lj/cut 10 1.3"]
    approach = ["group one id 1", "timestep 0.001", "fix 1 one move linear 0 0 100 units box", "run 12"]
    lines = []
    for name, fix in TRIALS.items():
        lines += ["clear", "atom_modify map yes", *setup_lines(*LATTICE, 2)[0], *wall, "pair_coeff * * deepmd"]
        lines += [fix, "run 2", "unfix mc", f"print AFTER_{name}", *approach]
        lines.append("print END")
    for name, output in zip(TRIALS, run(lines, ranks).split("END"), strict=False):
        trials, real = output.split(f"AFTER_{name}")
        for words in (CLOSE, "implausibly close"):
            assert (trials.count(words), real.count(words)) == (0, 1), name


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ([GRADE, "run 0"], "has no extrapolation grade; fit one with: dp-export MODEL --data"),
        (["pair_style deepmd {path} extrapolation 10"], "has no extrapolation grade; fit one with: dp-export"),
        (["pair_style deepmd {path} extrapolation often"], "takes auto, off or a number of steps, not 'often'"),
        (["pair_style zero 3", "pair_coeff * *", GRADE, "run 0"], "needs pair_style deepmd"),
        ([f"{GRADE} model.dpaot"], "takes no arguments"),
    ],
)
def test_refusals(artefact, lines, words):
    path = artefact("se_e2_a", "fused")
    done = lammps(Path(), start(path) + [line.format(path=path) for line in lines])
    assert done.returncode != 0
    assert words in done.stdout
