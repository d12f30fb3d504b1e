"""No run is lost: to a later one in its folder, to a restart, to a kill, or to one that runs beside it."""

import errno
import fcntl
import json
import os
import pty
import shutil
import signal
import subprocess
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pytest
from data_support import curve, system_frames, train, training_input, tree_of, weights, with_changes, write_tree
from support import FIXTURES, command, environment

from dpaot.cli.files.inputs import newest_checkpoint
from dpaot.model.training import trainer
from dpaot.model.training.run.reporting import Observer
from dpaot.model.training.run.saving import Series

pytestmark = pytest.mark.slow
FRAMES = system_frames(4)
OTHER = {"learning_rate.start_lr": 0.02, "training.numb_steps": 2}
LONGER = {"training.numb_steps": 8}


@pytest.fixture
def document(here):
    return training_input(write_tree("data", tree_of(FRAMES)), {"training.save_freq": 2})


def contents(folder="."):
    """Every file of a run, by its name in `folder`."""
    found = {str(path.relative_to(folder)): path for path in Path(folder).rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in found.items() if not name.startswith(("data", "old-run", "in"))}


def old_runs():
    return sorted(map(str, Path().glob("*old-run*")))


class AtStep(Observer):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def advance(self, done):
        if done == self.step:
            self.action()


def run_with(document, step, action, **keywords):
    Path("input.json").write_text(json.dumps(document))
    trainer.train("input.json", observer=AtStep(step, action), output="out.json", **keywords)


def stop_after(step, document, number=signal.SIGTERM, **keywords):
    with pytest.raises(trainer.Stopped) as stopped:
        run_with(document, step - 1, lambda: signal.raise_signal(number), **keywords)
    assert stopped.value.number == number
    assert os.readlink("model.ckpt.pt") == f"model.ckpt-{step}.pt"


class Killed(BaseException):
    pass


def kill(*arguments, **keywords):
    raise Killed


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ((), {"training.save_ckpt": "out/m.ckpt", "training.save_dir": "steps", "training.tensorboard": True}),
        (("--finetune", "model.ckpt.pt"), {}),
        (("--init-model", "model.ckpt-4"), {}),
    ],
)
def test_new_run_moves_the_old_one_whole(document, capsys, flags, names):
    first = with_changes(document, names | {"training.enable_ema": True})
    assert train(first) == 0
    Path("lcurve.png").write_text("a plot")
    before = contents()
    assert train(with_changes(document, names | OTHER), *flags) == 0
    assert "moved the earlier run to old-run-1" in capsys.readouterr().out
    assert contents("old-run-1") == before
    assert not before.items() & {item for item in contents().items() if item[0] != "checkpoint"}
    assert curve()["step"].tolist() == [1, 2]

    now = contents()
    with chdir("old-run-1"):
        assert newest_checkpoint(".").name.endswith(".ckpt-6.pt")
        assert train(with_changes(json.loads(Path("input.json").read_text()), LONGER), "--resume") == 0
        assert curve()["step"].tolist() == [1, 2, 4, 6, 8]
    assert "other data" not in capsys.readouterr().err
    assert contents() == now


def test_old_run_is_found_under_its_own_names(document):
    names = {"training.save_dir": "steps", "training.disp_file": "first.out"}
    assert train(with_changes(document, names), "-o", "first.json") == 0
    before = contents()
    stop_after(3, document)
    stopped = contents()
    assert train(with_changes(document, OTHER)) == 0
    assert (contents("old-run-1"), contents("old-run-2")) == (before, stopped)


def test_checkpoints_outside_the_folder_and_without_links(document, here, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "symlink_to", unsupported)
    monkeypatch.setattr(Path, "hardlink_to", unsupported)
    (here / "run").mkdir()
    monkeypatch.chdir("run")
    document = training_input("../data", {"training.save_ckpt": "../saved/m.ckpt", "training.numb_steps": 2})
    assert train(document) == 0
    assert train(with_changes(document, {"training.numb_steps": 3}), "--resume") == 0
    assert old_runs() == []
    before = contents("../saved")
    assert train(with_changes(document, OTHER)) == 0
    assert contents("old-run-1/saved") == before


def test_bad_input_moves_nothing(document, capsys):
    assert train(document) == 0
    before = contents()
    faults = [
        {"training.training_data.systems": "absent"},
        {"training.disp_file": "absent/lcurve.out"},
        {"training.disp_file": "out.json"},
        {"training.tensorboard": True, "training.tensorboard_log_dir": "data/type.raw"},
        {"training.save_dir": "checkpoint"},
    ]
    for fault in faults:
        assert train(with_changes(document, fault)) == 1
        assert (contents(), old_runs()) == (before, [])


@pytest.mark.parametrize(
    "moment", ["shutil.copy2", "pathlib.Path.rename", "dpaot.model.training.run.saving.save", None]
)
def test_kill_during_the_move(document, monkeypatch, moment):
    assert train(document) == 0
    before, start = contents(), weights()
    second, flags = with_changes(document, OTHER), ("--init-model", "model.ckpt.pt", "--resume")
    with monkeypatch.context() as patch:
        patch.setattr(moment or "dpaot.model.training.run.earlier_run.EarlierRun.remove", kill)
        patch.setattr(shutil, "rmtree", lambda *arguments, **keywords: None)  # a kill cleans nothing up
        with pytest.raises(Killed):
            train(second, *flags)
    assert before in (contents("old-run-1"), {k: v for k, v in contents().items() if not k.startswith(".")})
    assert train(second, *flags) == 0
    assert contents("old-run-1") == before
    assert np.array_equal(weights("model.ckpt-0.pt"), start)
    assert sorted(map(str, Path().glob("*.ckpt*"))) == ["model.ckpt-0.pt", "model.ckpt-2.pt", "model.ckpt.pt"]
    assert curve()["step"].tolist() == [1, 2]


def test_restart_from_an_earlier_checkpoint_keeps_what_followed(document, capsys):
    assert train(document) == 0
    before = contents()
    assert train(with_changes(document, OTHER | {"training.numb_steps": 4}), "--restart", "model.ckpt-2") == 0
    assert "copied the earlier run to old-run-1" in capsys.readouterr().out
    assert contents("old-run-1") == before
    assert not Path("model.ckpt-6.pt").exists()
    assert Path("model.ckpt-2.pt").read_bytes() == before["model.ckpt-2.pt"]
    assert curve()["step"].tolist() == [1, 2, 4]

    before = contents()  # and from another run: the folder's curve is then not its own
    assert train(with_changes(document, LONGER), "--restart", "old-run-1/model.ckpt.pt") == 0
    assert contents("old-run-2") == before
    assert curve()["step"].tolist() == [8]


def test_resume_starts_goes_on_and_ends(document, capsys):
    os.mkdir("unbroken")
    with chdir("unbroken"):
        assert train(with_changes(document, {"training.training_data.systems": "../data"})) == 0
    stop_after(3, document, resume=True)
    assert train(document, "--resume") == 0
    assert np.array_equal(weights(), weights("unbroken/model.ckpt.pt"))
    assert Path("lcurve.out").read_text() == Path("unbroken/lcurve.out").read_text()
    before = contents()
    assert train(document, "--resume") == 0
    assert "the run is finished, at step 6 of 6" in capsys.readouterr().out
    assert (contents(), old_runs()) == (before, [])


def test_resume_applies_finetune_once(document, capsys):
    assert train(document) == 0
    tuning = with_changes(document, {"model": {}, "training.numb_steps": 2})
    flags = "--finetune", "model.ckpt.pt", "--use-pretrain-script", "--model-branch", "RANDOM", "--resume"
    assert train(tuning, *flags) == 0  # the folder holds a finished run, but not this one
    first = Path("model.ckpt-2.pt").read_bytes()
    assert train(with_changes(tuning, {"training.numb_steps": 4}), *flags) == 0
    assert train(with_changes(tuning, {"training.numb_steps": 6}), "--resume") == 0
    assert Path("model.ckpt-2.pt").read_bytes() == first
    assert curve()["step"].tolist() == [1, 2, 4, 6]
    assert old_runs() == ["old-run-1"]


def test_resume_knows_its_start_file_by_name_or_content(document):
    assert train(with_changes(document, OTHER)) == 0
    shutil.copy("model.ckpt.pt", "base.pt")
    assert train(document, "--init-model", "base.pt", "--resume") == 0
    os.rename("base.pt", "moved.pt")
    before = contents()
    for name in ("base", "moved.pt"):
        assert train(document, "--init-model", name, "--resume") == 0
        assert contents() == before


def test_resume_starts_anew_from_another_model_of_the_same_name(document):
    for seed in (1, 2):
        apart = {"model.descriptor.seed": seed, "training.save_ckpt": "base", "training.disp_file": "base.out"}
        assert train(with_changes(document, apart | OTHER)) == 0
        assert train(with_changes(document, OTHER), "--init-model", "base.pt", "--resume") == 0
        assert np.array_equal(weights("model.ckpt-0.pt"), weights("base.pt"))


def test_resume_does_not_take_another_stage_for_its_own(document, capsys):
    other_data = {"training.training_data.systems": write_tree("data2", tree_of(system_frames(4, seed=9)))}
    tune = "--finetune", "model.ckpt.pt", "--resume"
    assert train(document) == 0
    assert train(with_changes(document, other_data), "--resume") == 1
    assert "a run with other training data" in capsys.readouterr().err

    assert train(with_changes(document, OTHER), *tune) == 0
    before = contents()
    for changes, flags, message in (
        ({}, ["--resume"], "learning_rate.start_lr 0.02"),
        (OTHER | {"loss.start_pref_f": 3}, tune, "loss.start_pref_f"),
        (OTHER | other_data | LONGER, tune, "other training data"),
    ):
        assert train(with_changes(document, changes), *flags) == 1
        assert message in capsys.readouterr().err
        assert contents() == before


def test_resume_passes_over_a_damaged_checkpoint(document, capsys):
    assert train(document) == 0
    expected = weights()
    os.truncate("model.ckpt-6.pt", 1000)
    assert train(document, "--resume") == 0
    output, warned = capsys.readouterr()
    assert "passing over a checkpoint: model.ckpt.pt is damaged" in warned
    assert "resuming from model.ckpt-4.pt" in output
    assert np.array_equal(weights(), expected)

    for path in Path().glob("model.ckpt-*"):
        path.write_bytes(b"")
    assert train(document, "--resume") == 1
    assert "leave --resume out to start anew" in capsys.readouterr().err


@pytest.mark.parametrize("step", [4, 6])
def test_resume_after_a_kill_between_a_checkpoint_and_its_link(document, monkeypatch, step):
    point_to = Series.point_to
    with monkeypatch.context() as patch:
        patch.setattr(Series, "point_to", lambda self, at, **rest: kill() if at == step else point_to(self, at, **rest))
        with pytest.raises(Killed):
            train(document)
    assert train(document, "--resume") == 0
    assert os.readlink("model.ckpt.pt") == Path("checkpoint").read_text() == "model.ckpt-6.pt"
    assert old_runs() == []


def test_resume_of_a_released_checkpoint(here):
    shutil.copytree(FIXTURES / "released" / "run", here, dirs_exist_ok=True)
    shutil.copy("step-3.pt", "model.ckpt.pt")
    assert command("dp", "train", "input.json", "--resume") == 0
    assert curve()["step"].min() > 3
    assert Path("old-run-1/model.ckpt.pt").read_bytes() == Path("step-3.pt").read_bytes()


def test_second_run_is_refused_unless_its_names_differ(document, capsys):
    def others():
        before = contents()
        apart = {"training.save_ckpt": "model.ckpt2", "training.disp_file": "b.out"}
        for changes in ({}, *({key: name} for key, name in apart.items())):
            assert train(with_changes(document, changes), "--resume") == 1
            assert f"another run (process {os.getpid()} on" in capsys.readouterr().err
        assert contents() == before
        assert train(with_changes(document, apart | OTHER)) == 0
        assert contents("old-run-1") == {"out.json": before["out.json"]}

    run_with(document, 3, others)
    assert curve()["step"].tolist() == [1, 2, 4, 6]
    assert curve("b.out")["step"].tolist() == [1, 2]
    assert not list(Path().glob(".*"))


def test_file_system_without_locks(document, capsys, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    assert train(document) == 0
    assert capsys.readouterr().err.count("No locks available") == 1
    assert not list(Path().glob(".*"))


@contextmanager
def disposition(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
        assert signal.getsignal(number) == handler
    finally:
        signal.signal(number, previous)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1, signal.SIGXCPU])
def test_signal_saves(document, number):
    with disposition(number, signal.SIG_DFL):
        stop_after(3, document, number)


def test_sighup_stays_ignored_under_nohup(document):
    with disposition(signal.SIGHUP, signal.SIG_IGN):
        run_with(document, 2, lambda: signal.raise_signal(signal.SIGHUP))
    assert Path("checkpoint").read_text() == "model.ckpt-6.pt"


@pytest.mark.parametrize("nproc", [1, pytest.param(2, marks=pytest.mark.full)])
def test_closed_terminal_saves_and_frees_the_folder(document, capsys, nproc):
    assert train(with_changes(document, OTHER)) == 0
    before = contents()
    endless = {"training.numb_steps": 10**6, "training.disp_freq": 1, "training.save_freq": 10**6}
    document = with_changes(document, endless | {"learning_rate.decay_steps": 10**5})
    Path("input.json").write_text(json.dumps(document))
    words = ["dp", "train", "input.json", "--resume", "--init-model", "model.ckpt", "--nproc", str(nproc)]
    master, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    with disposition(signal.SIGHUP, signal.SIG_DFL):
        child = subprocess.Popen(["setsid", "--ctty", *words], env=environment(), **streams)
    try:
        os.close(terminal)
        with open(master, "rb", buffering=0) as screen:
            shown = b""
            while shown.count(b"ms/step") < 3:
                shown += screen.read(4096)
            assert command(*words[:3]) == 1
            assert "another run" in capsys.readouterr().err
        assert child.wait(60) == 128 + signal.SIGHUP
    finally:
        child.kill()
    step = int(curve()["step"][-1])
    assert os.readlink("model.ckpt.pt") == f"model.ckpt-{step}.pt"
    assert train(with_changes(document, {"training.numb_steps": step + 1}), *words[3:6]) == 0
    assert (old_runs(), contents("old-run-1")) == (["old-run-1"], before)


def test_log_of_an_earlier_run_stays(document):
    assert train(with_changes(document, {"training.numb_steps": 2}), "-l", "train.log") == 0
    first = Path("train.log").read_text()
    assert train(document, "--resume", "-l", "train.log") == 0
    assert Path("train.log").read_text().startswith(first + "resuming from model.ckpt.pt, at step 2")


def test_restart_on_other_data_warns(document, capsys):
    assert train(with_changes(document, {"training.numb_steps": 1})) == 0
    relabelled = [*FRAMES[:3], FRAMES[3] | {"energy": FRAMES[3]["energy"] + 1e-3}]
    cases = [(FRAMES, None), (relabelled, "energy"), (system_frames(4, seed=9), "structures")]
    for steps, (frames, change) in enumerate(cases, 2):
        changes = {"training.training_data.systems": write_tree(f"data{steps}", tree_of(frames))}
        changes |= {"training.numb_steps": steps, "loss": {}}  # without the virial
        assert train(with_changes(document, changes), "--restart", "model.ckpt") == 0
        warned = capsys.readouterr().err
        assert f"training.training_data has changed ({change})" in warned if change else "other data" not in warned


def test_run_that_ends_far_worse_warns(document, capsys):
    assert train(document) == 0
    assert "far worse" not in capsys.readouterr().err
    reckless = with_changes(document, {"learning_rate.start_lr": 30.0, "learning_rate.stop_lr": 1e-6})
    stop_after(5, reckless)  # the damage is done before the restart
    assert train(reckless, "--resume") == 0
    assert "the run ended far worse than it began" in capsys.readouterr().err
