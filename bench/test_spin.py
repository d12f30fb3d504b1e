"""`pair_style deepspin`, on nickel oxide."""

import harness
from harness import OURS, data, deepmd, exported
from peer import forms, trained
from support import assert_close


def script(model):
    return f"""
units metal
atom_style spin
atom_modify map yes
neighbor 2.0 bin
neigh_modify every 10 delay 0 check no
read_data {data("spin/NiO.lmp")}
replicate 6 6 6
pair_style deepspin {model}
pair_coeff * * Ni O
velocity all create 300 23456789
fix 1 all nve
timestep 0.0005
thermo_style custom step pe etotal
thermo_modify format float %.10f
thermo 100
"""


def test_dynamics(tmp_path, rounds, report, note):
    model = exported(trained("spin") / "model.ckpt.pt", "spin", "fused", tmp_path)
    trials = {form: harness.dynamics(deepmd(), script(form), tmp_path, 3) for form in forms("spin")}
    note("µs per atom of DeePMD-kit's forms", {form.name: run.microseconds for form, run in trials.items()})
    fastest = min(trials, key=lambda form: trials[form].microseconds)
    own = harness.dynamics(OURS, script(model), tmp_path, 3)
    assert_close(own.thermo[0, 1] / own.atoms, trials[fastest].thermo[0, 1] / own.atoms, atol=1e-5)

    ours, theirs = rounds(
        3,
        lambda: 1e-6 * harness.dynamics(OURS, script(model), tmp_path, 200).microseconds,
        lambda: 1e-6 * harness.dynamics(deepmd(), script(fastest), tmp_path, 6).microseconds,
    )
    ratio, form = (theirs / ours, "times as fast"), f"`{fastest.name}`"
    report("`se_e2_a` with spin", "µs per atom in `deepspin`", 1e6 * ours, 1e6 * theirs, ratio, form, at_least=5)
