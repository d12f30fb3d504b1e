"""Full-sized models learn as they do in DeePMD-kit, and alike whether they are compiled or not."""

import json

import numpy as np
import pytest
from data_support import crystals_and_clusters, curve, reported_dpa4_input, with_changes
from harness import OURS, data, printed_error, training_rows
from peer import trained, write_input


def test_compiled_dpa4_on_crystals_and_clusters(tmp_path, rounds, note):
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
        note(f"seconds to step 1, compiled {compiled}", times[1])
        return (times[30] - times[1]) / 29

    note("s per step, compiled and eager", rounds(1, lambda: run(True), lambda: run(False)))
    for name in ("mae_e_trn", "mae_f_trn"):
        difference = np.abs(curves[True][name] - curves[False][name]).max() / curves[False][name].max()
        note(f"largest difference of {name}, as a share of its largest value", float(difference))
        assert difference < 0.02


@pytest.mark.parametrize("name", ["dpa1", "dpa1_attention", "dpa2", "dpa3_molecules", "dpa4"])
def test_loss_falls_as_in_deepmd(tmp_path, rounds, note, name):
    """This checks the initial weights, which reference outputs cannot."""
    write_input(name, tmp_path)
    frames = data("molecules" if "molecules" in name else "water/data_3")
    rounds(1, lambda: max(training_rows(OURS, tmp_path, timed=False)[0].values()))
    errors = {}
    for side, folder in (("dpaot", tmp_path), ("DeePMD-kit", trained(name))):
        output = OURS.run("dp", "test", "-m", folder / "model.ckpt.pt", "-s", frames, "-n", 10, folder=tmp_path)
        errors[side] = printed_error("Force  RMSE", output)
        note(f"force RMSE on 10 frames of each system, {side}", errors[side])
        columns = curve(folder / "lcurve.out")
        note(f"force error in lcurve.out, {side}", columns.get("rmse_f_val", columns.get("mae_f_val")).tolist())
    assert errors["dpaot"] < 1.05 * errors["DeePMD-kit"]
