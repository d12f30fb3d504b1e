"""The host's share of a step on a GPU, measured on the stand-in for the card. `make bench-gpu-host` runs it."""

import re

from harness import OURS, WATER_MODEL, lattice_script
from mock_card import events_between_marks, export_unchecked, needs_mock_card, variables

pytestmark = needs_mock_card
SIDE, STEPS = 33, 40


def test_share_of_the_host(tmp_path, rounds, report):
    """LAMMPS's loop time, less the time in which the stand-in does what a card would. The copies count."""
    model = export_unchecked(WATER_MODEL, tmp_path / "model.dpaot", "fused")
    # The atoms feel no force there, so they are slowed down.
    lines = [lattice_script(model, SIDE, tmp_path), "timestep 1e-5", "run 10"]
    lines += ["print mark append log", f"run {STEPS} pre no", "print mark append log", ""]
    (tmp_path / "in.lammps").write_text("\n".join(lines))
    settings = [f"{name}={value}" for name, value in variables().items()]

    def per_atom():
        (tmp_path / "log").unlink(missing_ok=True)
        output = OURS.run("env", *settings, "MOCK_CARD_LOG=log", "lmp", "-in", "in.lammps", folder=tmp_path)
        assert "runs as fused" in output
        assert "on cuda:0" in output
        loop = float(re.findall(r"Loop time of (\S+)", output)[-1])
        return (loop - events_between_marks(tmp_path / "log")[-1]["emulated"]) / STEPS / (3 * SIDE**3)

    (seconds,) = rounds(3, per_atom)
    report(
        f"a stand-in for a GPU, {3 * SIDE**3:,} atoms", "the host's µs per atom in LAMMPS", 1e6 * seconds, at_most=0.1
    )
