"""Training on one core."""

import contextlib
import re

import floor
import numpy as np
from data_support import train, with_changes
from harness import OURS, WATER_MODEL, data, deepmd, example_input, printed_error, training_rows, water_dynamics


def report_floor(report, case, seconds, document, folder):
    """The operations of a step are those by which a run of two steps exceeds a run of one."""
    counts = []
    for steps in (1, 2):
        changes = {"training.numb_steps": steps, "training.disp_training": False, "model.data_stat_nbatch": 1}
        with contextlib.chdir(folder), floor.counting_products() as counter:
            assert train(with_changes(document, changes), "--skip-neighbor-stat") == 0
        counts.append(counter.operations)
    operations = counts[1] - counts[0]
    report(case, "GFLOP per step", operations / 1e9, ratio=(seconds / floor.seconds(operations), "times the floor"))


def test_step_of_se_e2_a(tmp_path, rounds, report):
    sides = OURS, deepmd()
    document = example_input("se_e2_a", tmp_path, numb_steps=60, disp_freq=20)

    def step(side):
        times, _ = training_rows(side, tmp_path)
        return (times[60] - times[20]) / 40

    ours, theirs = rounds(2, *(lambda side=side: step(side) for side in sides))
    memory = [training_rows(side, tmp_path, timed=False)[1] for side in sides]
    case = "training `se_e2_a`"
    report(case, "ms per step", 1e3 * ours, 1e3 * theirs, (theirs / ours, "times as fast"), at_least=4)
    report(case, "peak MB", *memory, (memory[0] / memory[1], "of the memory"), at_most=0.5)
    report_floor(report, case, ours, document, tmp_path)


def test_step_of_dpa4(tmp_path, rounds, report):
    """Both eager."""
    document = example_input("dpa4", tmp_path, numb_steps=15, disp_freq=5)

    def step(side):
        times, _ = training_rows(side, tmp_path)
        return (times[15] - times[5]) / 10

    ours, theirs = rounds(1, lambda: step(OURS), lambda: step(deepmd()))
    report("training DPA-4", "ms per step", 1e3 * ours, 1e3 * theirs, (theirs / ours, "times as fast"), at_least=2)
    report_floor(report, "training DPA-4", ours, document, tmp_path)


def test_start_with_5000_systems(tmp_path, rounds, report):
    """Each system is one frame of water, 192 atoms. The process may open 256 files."""
    source = data("water/data_0")
    arrays = {name: np.load(source / "set.000" / name) for name in ("coord.npy", "box.npy", "energy.npy", "force.npy")}
    for k in range(5000):
        (folder := tmp_path / "systems" / str(k) / "set.000").mkdir(parents=True)
        for name in ("type.raw", "type_map.raw"):
            (folder.parent / name).write_bytes((source / name).read_bytes())
        for name, array in arrays.items():
            np.save(folder / name, array[[k % len(array)]])
    example_input("se_e2_a", tmp_path, numb_steps=1, training_data={"systems": "systems", "batch_size": 1})
    limited = "ulimit -n 256 && TIMEFORMAT='took %R' && time dp train input.json"
    (seconds,) = rounds(
        2, lambda: float(re.findall(r"took (\S+)", OURS.run("bash", "-c", limited, folder=tmp_path))[0])
    )
    report("training on 5,000 systems", "seconds to the end of step 1", seconds, at_most=15)


def test_accuracy_and_energy_conservation(tmp_path, rounds, report):
    """The run that gave models/water_trained.pt in DeePMD-kit, and then 10,000 NVE steps."""
    schedule = {"start_lr": 2e-3, "stop_lr": 1e-5, "decay_steps": 100}
    example_input("se_e2_a", tmp_path, learning_rate=schedule, numb_steps=10_000)
    rounds(1, lambda: training_rows(OURS, tmp_path, timed=False)[0][10_000])
    ours, theirs = (
        OURS.run("dp", "test", "-m", model, "-s", data("water/data_3"), folder=tmp_path)
        for model in ("model.ckpt.pt", WATER_MODEL)
    )
    # The error of the energy is mostly an offset, which wanders from step to step.
    case = "`se_e2_a` after 10,000 steps"
    for label, quantity, allowed in (
        ("Force  RMSE", "force RMSE, meV/Å", 1.05),
        ("Energy RMSE/Natoms", "energy RMSE, meV per atom", 1.5),
    ):
        errors = [1000 * printed_error(label, output) for output in (ours, theirs)]
        report(case, quantity, *errors, (errors[0] / errors[1], "of the error"), at_most=allowed)
        assert errors[0] < allowed * errors[1]

    OURS.run("dp-export", "model.ckpt.pt", "--programs", "fused", folder=tmp_path)
    run = water_dynamics(OURS, "model.dpaot", tmp_path, 10_000, copies=(1, 1, 1))
    span = float(1e3 * np.ptp(run.thermo[:, 2]) / run.atoms)
    report(case, "meV per atom that the energy spans in 10,000 steps", span, at_most=0.1)
    assert span < 0.1
