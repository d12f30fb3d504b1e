"""Molecular dynamics in LAMMPS, on one core, with the same weights on both sides."""

import pytest
import torch
from harness import OURS, WATER_MODEL, deepmd, example_input, water_dynamics


def in_precision(source, target, precision):
    """A DeePMD-kit checkpoint with the same weights in another precision."""
    contents = torch.load(source, weights_only=True)
    for part in ("descriptor", "fitting_net"):
        contents["model"]["_extra_state"]["model_params"][part]["precision"] = precision
    torch.save(contents, target)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_se_e2_a(tmp_path, rounds, report, precision):
    peer = deepmd()
    in_precision(WATER_MODEL, tmp_path / "model.pt", precision)
    example_input("se_e2_a", tmp_path, precision)
    peer.run("dp", "--pt", "freeze", "-c", "model.pt", "-o", "frozen", folder=tmp_path)
    peer.run("dp", "--pt", "compress", "-i", "frozen.pth", "-o", "small.pth", "-t", "input.json", folder=tmp_path)
    OURS.run("dp-export", "model.pt", "--programs", "fused", folder=tmp_path)

    runs = (OURS, "model.dpaot", tmp_path, 300), (peer, "small.pth", tmp_path, 10)
    ours, theirs = rounds(3, *(lambda run=run: 1e-6 * water_dynamics(*run).microseconds for run in runs))
    plain = [water_dynamics(*run, timed=False) for run in runs]
    assert plain[0].thermo[0, 1] == pytest.approx(plain[1].thermo[0, 1], abs=1e-5 * plain[0].atoms)
    report("us per atom and step, dpaot fused", 1e6 * ours)
    report("us per atom and step, DeePMD-kit compressed", 1e6 * theirs)
    report("times as fast (target 15)", theirs / ours)
    report("peak MB, dpaot and DeePMD-kit", [round(run.megabytes) for run in plain])
