"""Full disks, kills, and many processes at once."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from data_support import system_frames, train, training_input, tree_of, write_tree, write_xyz
from lammps_support import single_point
from support import command, new_model, random_frame, spawn

from dpaot.model.formats import checkpoint
from dpaot.runtime import Runtime
from dpaot.runtime.host import files

OLD = b"what was there before"
EXPORT = "dp-export", "model.pt", "-o", "old", "--programs", "fused", "--tolerance", "0.01"


@pytest.fixture
def old(here):
    checkpoint.save("model.pt", new_model())
    Path("old").write_bytes(OLD)
    return Path("old")


def fill_the_disk_for(name, monkeypatch):
    monkeypatch.setattr(files.secrets, "token_hex", lambda _: "x")
    Path(f".{name}.x.tmp").symlink_to("/dev/full")


@pytest.mark.parametrize(
    "words", [EXPORT, ("dp", "change-bias", "model.pt", "-b", 1, 2, "-o", "old.pt")], ids=["export", "save"]
)
def test_full_disk_leaves_the_old_file(old, monkeypatch, capsys, words):
    target = old.rename(words[words.index("-o") + 1])
    fill_the_disk_for(target, monkeypatch)
    assert command(*words) == 1
    assert f"{target}: No space left on device; that file is as it was" in capsys.readouterr().err
    assert target.read_bytes() == OLD
    assert sorted(os.listdir()) == ["model.pt", target.name]


def test_full_disk_in_training_leaves_a_checkpoint_that_restarts(here, monkeypatch, capsys):
    data = str(write_tree(here / "data", tree_of(system_frames())))
    document, save = training_input(data, {"training.save_freq": 2}), checkpoint.atomic_path

    def filling(path):
        if path.name == "model.ckpt-4.pt":
            fill_the_disk_for(path.name, patch)
        return save(path)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "atomic_path", filling)
        assert train(document) == 1
    assert "model.ckpt-4.pt: No space left on device" in capsys.readouterr().err
    assert Path("model.ckpt.pt").resolve().name == "model.ckpt-2.pt"
    assert train(document, "--restart", "model.ckpt") == 0


def test_new_run_keeps_a_checkpoint_that_has_no_other_name(here, capsys):
    Path("model.ckpt.pt").write_bytes(OLD)
    assert train(training_input(str(write_tree(here / "data", tree_of(system_frames()))))) == 0
    assert Path("old-run-1/model.ckpt.pt").read_bytes() == OLD
    assert command("dp-export", "model.ckpt-0.pt", *EXPORT[2:]) == 0
    assert "from step 0 of its run" in capsys.readouterr().err


@pytest.mark.slow
def test_no_room_for_scratch_files(here):
    write_xyz(here / "data.xyz", system_frames(20))
    done = spawn("bash", "-c", "ulimit -f 4; dp neighbor-stat -s data.xyz -r 3 -t O H", TMPDIR=str(here))
    assert done.stdout.count("\n") == 1, done.stdout
    assert f"File too large, while writing here or in {here}" in done.stdout


@pytest.mark.slow
def test_kill_in_the_middle_of_writing_leaves_the_old_artefact(old):
    script = f"""
import os, signal, zipfile
from dpaot.cli.main import dp_export
write = zipfile.ZipFile.writestr
def fatal(archive, *arguments):
    write(archive, *arguments)
    if os.path.dirname(os.path.abspath(archive.filename)) == os.getcwd():
        archive.fp.flush()
        os.kill(os.getpid(), signal.SIGKILL)
zipfile.ZipFile.writestr = fatal
dp_export({list(EXPORT[1:])})
"""
    assert spawn(sys.executable, "-c", script).returncode == -signal.SIGKILL
    assert old.read_bytes() == OLD
    assert command(*EXPORT) == 0
    assert Runtime(old).backend == "fused"


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["fused", pytest.param("aoti", marks=pytest.mark.full)])
def test_many_processes_start_on_a_cold_cache(artefact, runtime, here, backend):
    Path("compiler").write_text(f'#!/bin/sh\necho >> {here}/compilations\nexec {os.environ.get("CXX", "g++")} "$@"\n')
    Path("compiler").chmod(0o755)
    frame, pair = random_frame(0), [f"pair_style deepmd {artefact('se_e2_a', backend)}", "pair_coeff * *"]

    def energy(k):
        (here / str(k)).mkdir()
        return single_point(here / str(k), frame, pair, CXX=str(here / "compiler"), DPAOT_CACHE=str(here / "cache"))[
            "energy"
        ]

    with ThreadPoolExecutor(8) as pool:
        energies = list(pool.map(energy, range(8)))
    assert energies == pytest.approx([runtime("se_e2_a", backend).evaluate(*frame).energy] * 8, abs=1e-10)
    n_libraries = 2 if backend == "fused" else 3  # the plugin's gate and its styles, and the bridge to libtorch
    assert len(Path("compilations").read_text()) == n_libraries
