"""Training on one core."""

import contextlib
import json
import re

import floor
import numpy as np
import pytest
from data_support import crystals_and_clusters, curve, reported_dpa4_input, train, with_changes
from harness import OURS, WATER_MODEL, data, deepmd, example_input, training_rows, water_dynamics
from peer import trained, write_input


def report_floor(report, seconds, document, folder):
    """The operations of a step are those by which a run of two steps exceeds a run of one."""
    counts = []
    for steps in (1, 2):
        changes = {"training.numb_steps": steps, "training.disp_training": False, "model.data_stat_nbatch": 1}
        with contextlib.chdir(folder), floor.counting_products() as counter:
            assert train(with_changes(document, changes), "--skip-neighbor-stat") == 0
        counts.append(counter.operations)
    report("GFLOP per step", (counts[1] - counts[0]) / 1e9)
    report("times the floor", seconds / floor.seconds(counts[1] - counts[0]))


def test_step_of_se_e2_a(tmp_path, rounds, report):
    sides = OURS, deepmd()
    document = example_input("se_e2_a", tmp_path, numb_steps=60, disp_freq=20)

    def step(side):
        times, _ = training_rows(side, tmp_path)
        return (times[60] - times[20]) / 40

    ours, theirs = rounds(2, *(lambda side=side: step(side) for side in sides))
    memory = [training_rows(side, tmp_path, timed=False)[1] for side in sides]
    report("ms per step, dpaot and DeePMD-kit", [round(1e3 * ours, 1), round(1e3 * theirs, 1)])
    report("times as fast (target 4)", theirs / ours)
    report("peak MB, dpaot and DeePMD-kit", [round(value) for value in memory])
    report("share of the memory (target 0.5)", memory[0] / memory[1])
    report_floor(report, ours, document, tmp_path)


def test_step_of_dpa4(tmp_path, rounds, report):
    """Both eager."""
    document = example_input("dpa4", tmp_path, numb_steps=15, disp_freq=5)

    def step(side):
        times, _ = training_rows(side, tmp_path)
        return (times[15] - times[5]) / 10

    ours, theirs = rounds(1, lambda: step(OURS), lambda: step(deepmd()))
    report("s per step, dpaot and DeePMD-kit", [round(ours, 3), round(theirs, 3)])
    report("times as fast (target 2)", theirs / ours)
    report_floor(report, ours, document, tmp_path)


def test_compiled_dpa4_on_crystals_and_clusters(tmp_path, rounds, report):
    """The full job that test_dpa4.py runs narrowly."""
    document = reported_dpa4_input(crystals_and_clusters(tmp_path / "data", 1000))
    curves = {}

    def run(compiled):
        (tmp_path / "input.json").write_text(json.dumps(with_changes(document, {"model.use_compile": compiled})))
        times, _ = training_rows(OURS, tmp_path, flags=["--skip-neighbor-stat"])
        output = (tmp_path / "output.log").read_text()
        assert output.count("compiling the training step") == compiled
        assert "eagerly" not in output, output
        curves[compiled] = curve(tmp_path / "lcurve.out")
        report(f"seconds to step 1, compiled {compiled}", times[1])
        return (times[30] - times[1]) / 29

    report("s per step, compiled and eager", rounds(1, lambda: run(True), lambda: run(False)))
    for name in ("mae_e_trn", "mae_f_trn"):
        difference = np.abs(curves[True][name] - curves[False][name]).max() / curves[False][name].max()
        report(f"largest difference of {name}, as a share of its largest value", float(difference))
        assert difference < 0.02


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
    report("seconds to the end of step 1 (target 15)", seconds)


def printed_error(label, output):
    """Of `dp test`, over all systems."""
    return float(re.findall(rf"{label} *: (\S+)", output)[-1])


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
    for label, allowed in (("Force  RMSE", 1.05), ("Energy RMSE/Natoms", 1.5)):
        errors = [printed_error(label, output) for output in (ours, theirs)]
        report(f"{label}, trained by dpaot and by DeePMD-kit", errors)
        assert errors[0] < allowed * errors[1]

    OURS.run("dp-export", "model.ckpt.pt", "--programs", "fused", folder=tmp_path)
    run = water_dynamics(OURS, "model.dpaot", tmp_path, 10_000, copies=(1, 1, 1))
    span = float(1e3 * np.ptp(run.thermo[:, 2]) / run.atoms)
    report("range of the total energy, meV/atom (target 0.1)", span)
    assert span < 0.1


@pytest.mark.parametrize("name", ["dpa1", "dpa1_attention", "dpa2", "dpa3_molecules", "dpa4"])
def test_loss_falls_as_in_deepmd(tmp_path, rounds, report, name):
    """This checks the initial weights, which reference outputs cannot."""
    write_input(name, tmp_path)
    frames = data("molecules" if "molecules" in name else "water/data_3")
    rounds(1, lambda: max(training_rows(OURS, tmp_path, timed=False)[0].values()))
    errors = {}
    for side, folder in (("dpaot", tmp_path), ("DeePMD-kit", trained(name))):
        output = OURS.run("dp", "test", "-m", folder / "model.ckpt.pt", "-s", frames, "-n", 10, folder=tmp_path)
        errors[side] = printed_error("Force  RMSE", output)
        report(f"force RMSE on 10 frames of each system, {side}", errors[side])
        columns = curve(folder / "lcurve.out")
        report(f"force error in lcurve.out, {side}", columns.get("rmse_f_val", columns.get("mae_f_val")).tolist())
    assert errors["dpaot"] < 1.05 * errors["DeePMD-kit"]
