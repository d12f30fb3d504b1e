"""The manual's recipes, and the README's ways in, as they are printed."""

import json
import re
import shutil

import ase.io
import numpy as np
import pytest
from ase.build import bulk
from lammps_support import setup_lines
from manual_support import OTHER_WAYS_IN, shown_in, shown_in_text
from support import ROOT, assert_close, model_file, reference_frame, spawn, succeeds


@pytest.fixture
def folder(demo, tmp_path):
    return shutil.copytree(demo[0], tmp_path / "alloy")


def follow(title, folder):
    """Writes the files of a recipe, and runs its commands. Returns the output."""
    text = (ROOT / "docs" / "recipes.md").read_text("utf-8").partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    for content, name in re.findall(r"(?ms)^```(?:lammps|bash)\n((?:#![^\n]*\n)?# (\S+)\n.*?)^```", text):
        (folder / name).write_text(content)
    return succeeds("bash", "-e", "-c", "\n".join(shown_in_text(text)), cwd=folder)


@pytest.mark.full
def test_phonons_and_elastic_constants(folder):
    """EMT, which labelled the data, gives copper 8.1 THz, and 173, 116 and 90 GPa."""
    output = follow("Phonons and elastic constants", folder)
    assert "unstable modes: 0" in output
    assert_close(float(re.search(r"phonon: (\S+)", output)[1]), 8.1, rtol=0.1)
    assert_close(np.array(re.search(r"C44: (.*) GPa", output)[1].split(), float), [173, 116, 90], rtol=0.25)


@pytest.mark.full
def test_cascade(folder):
    rows = re.findall(r"(?m)^ +\d+ +\S+ +(\S+) +(\S+) *$", follow("A cascade", folder))
    temperature, energy = np.array(rows, float).T
    assert temperature[-1] < 0.8 * temperature[0]  # the struck atom has collided
    assert np.ptp(energy) < 2  # eV, of 1,000


@pytest.mark.full
def test_active_learning(folder):
    before = len(ase.io.read(folder / "train.xyz", ":"))
    follow("Active learning", folder)
    frames = ase.io.read(folder / "train.xyz", ":")
    assert len(frames) > before
    assert frames[-1].get_forces().any()


@pytest.mark.full
def test_job_that_is_requeued(folder):
    follow("A batch job that is requeued", folder)
    job = 'scontrol() { echo "asked to $1"; }\n' + (folder / "job.sh").read_text()

    def turn(script):
        """Returns the steps of dynamics that it ran, and whether it wants another turn."""
        output = succeeds("bash", "-c", script, cwd=folder, SLURM_JOB_ID="1")
        return sum(map(int, re.findall(r"Loop time .* for (\d+) steps", output))), "asked to requeue" in output

    def train_further(steps):
        document = json.loads((folder / "input.json").read_text())
        document["training"]["numb_steps"] += steps
        (folder / "input.json").write_text(json.dumps(document))
        (folder / "finished").unlink()

    done, is_requeued = turn(job.replace("seconds $left", "seconds 2"))
    assert done > 0
    assert is_requeued
    exported = (folder / "long.dpaot").stat().st_mtime_ns
    assert turn(job.replace("1000000", str(done + 200))) == (200, False)
    assert (folder / "long.dpaot").stat().st_mtime_ns == exported

    train_further(10)
    assert turn(job.replace("1000000", str(done + 300))) == (100, False)
    assert (folder / "long.dpaot").stat().st_mtime_ns > exported

    train_further(10_000_000)
    assert turn(job.replace("$((23 * 3600))", "15")) == (0, True)


def way_in(word):
    (line,) = [each for each in shown_in("README.md") if re.match(OTHER_WAYS_IN, each) and word in each]
    return line


@pytest.mark.slow
def test_readme_runs_an_old_graph(here):
    shutil.copyfile(model_file("tf_v1"), "graph.pb")
    frame, expected = reference_frame("tf_v1", "cubic")
    lines, _ = setup_lines(frame["coords"], frame["types"], frame["box"], 2)
    lines += ["pair_style deepmd graph.pb", "pair_coeff * *", "run 0", 'print "energy $(pe:%.12g)"']
    (here / "in.water").write_text("\n".join(lines) + "\n")
    output = succeeds("bash", "-c", way_in("in.water"))
    assert_close(float(re.search(r"(?m)^energy (\S+)", output)[1]), expected["energy"], atol=1e-6 * len(frame["types"]))


@pytest.mark.full
def test_readme_distils(demo, here):
    shutil.copyfile(demo[0] / "model.ckpt.pt", "large.pt")
    bulk("Cu", cubic=True).write("crystal.cif")
    done = spawn("bash", "-c", way_in("distill").replace("--minutes 30", "--minutes 2"))
    assert done.returncode in (0, 3), done.stdout  # 3 says that so short a run has left a poor student
    assert "fused" in succeeds("dp", "show", "small.dpaot")
