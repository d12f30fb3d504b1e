"""`dp train` as real processes: signals, kills, and several ranks."""

import json
import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from data_support import curve, labelled, train, training_input, weights, with_changes, write_xyz
from support import assert_close, environment, spawn

pytestmark = pytest.mark.slow
ENDLESS = {"training.numb_steps": 10**6, "training.disp_freq": 5, "learning_rate.decay_steps": 10**5}


@pytest.fixture
def document(here):
    frames = [labelled(k, n, periodic=k % 2 > 0) for k, n in enumerate((3, 11, 1, 7, 20, 2, 5, 9))]
    del frames[1]["energy"], frames[4]["virial"], frames[6]["force"]
    return training_input(write_xyz(here / "data.xyz", frames), {"training.numb_steps": 8})


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write(document, changes=()):
    Path("input.json").write_text(json.dumps(with_changes(document, changes)))


@contextmanager
def running(*words, **variables):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        list(map(str, words)), env=environment(**variables), start_new_session=True, **streams
    ) as child:
        try:
            yield child
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)


def wait_for_row(child):
    assert any(line.startswith("step ") and int(line.split()[1]) > 1 for line in child.stdout)


def ranks_of(child):
    return [int(pid) for pid in Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text().split()]


def saved_step():
    return int(os.readlink("model.ckpt.pt").removeprefix("model.ckpt-").removesuffix(".pt"))


@pytest.mark.parametrize("nproc", [1, 2])
def test_sigterm_saves_a_checkpoint(document, nproc):
    write(document, ENDLESS)
    with running("dp", "train", "input.json", "--nproc", nproc) as child:
        wait_for_row(child)
        child.terminate()
        output, _ = child.communicate(timeout=60)
    assert child.returncode == 128 + signal.SIGTERM
    assert saved_step() >= 5
    assert f"stopped at step {saved_step()}" in output


def test_kill_at_any_moment_leaves_a_checkpoint_that_restarts(document):
    changes = {**ENDLESS, "training.save_freq": 1, "training.max_ckpt_keep": 1}
    constant = {"learning_rate.stop_lr": 0.01}  # so that a shorter run follows the same schedule
    write(document, changes | constant)
    for attempt, delay in enumerate((0.0, 0.013, 0.029, 0.047)):
        with running("dp", "train", "input.json", *["--restart", "model.ckpt"] * (attempt > 0)) as child:
            wait_for_row(child)
            time.sleep(delay)
            child.kill()
    final = with_changes(document, changes | constant | {"training.numb_steps": saved_step() + 7})
    assert train(final, "--restart", "model.ckpt") == 0
    assert not list(Path().glob(".model*"))
    broken = weights(), Path("lcurve.out").read_text()
    assert train(final) == 0
    assert np.array_equal(weights(), broken[0])
    assert Path("lcurve.out").read_text() == broken[1]


@pytest.mark.parametrize(
    ("launcher", "rule", "use_compile"),
    [
        ("nproc", "{}", False),
        ("torchrun", "mixed:{}", False),
        pytest.param("nproc", "{}", True, marks=pytest.mark.full),
    ],
)
def test_two_ranks_give_the_weights_of_one_process(document, launcher, rule, use_compile):
    document = with_changes(document, {"training.gradient_max_norm": 5.0})
    assert train(with_changes(document, {"training.training_data.batch_size": rule.format(2)})) == 0
    single, rows = weights(), curve()
    assert np.abs(single - weights("model.ckpt-0.pt")).max() > 0.01
    os.remove("model.ckpt-8.pt")
    write(document, {"training.training_data.batch_size": rule.format(1), "model.use_compile": use_compile})
    if launcher == "torchrun":
        done = spawn("torchrun", "--nproc_per_node=2", "--no-python", "dp", "--pt", "train", "input.json")
    else:
        done = spawn("dp", "train", "input.json", "--nproc", 2)
    assert done.returncode == 0, done.stdout
    assert "2 rank(s)" in done.stdout
    assert "eagerly" not in done.stdout
    assert_close(weights(), single, atol=1e-10)
    assert np.array_equal(curve()["rmse_trn"], rows["rmse_trn"])


@pytest.mark.full
def test_two_nodes_without_seeds(document):
    write(document, {"training.seed": None, "model.descriptor.seed": None, "model.fitting_net.seed": None})
    common = "torchrun", "--nnodes=2", "--nproc_per_node=1", "--master_addr=127.0.0.1", f"--master_port={free_port()}"
    job = "--no-python", "dp", "--pt", "train", "input.json"
    with running(*common, "--node_rank=1", *job) as second:
        first = spawn(*common, "--node_rank=0", *job, timeout=120)
        assert (first.returncode, second.wait(60)) == (0, 0), first.stdout
    assert saved_step() == 8


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.full
def test_absent_peer_becomes_a_message(document, rank):
    write(document)
    variables = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    done = spawn("dp", "train", "input.json", timeout=60, DPAOT_CONNECT_TIMEOUT="2", **variables)
    assert done.returncode == 1
    assert f"rank {rank} did not reach all 2 ranks" in done.stdout
    assert "Traceback" not in done.stdout


@pytest.mark.full
def test_busy_port_is_named_and_nproc_avoids_it(document):
    write(document)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(busy.getsockname()[1])}
        assert "is busy" in spawn("dp", "train", "input.json", RANK="0", WORLD_SIZE="2", **address).stdout
        assert spawn("dp", "train", "input.json", "--nproc", 2, **address).returncode == 0


@pytest.mark.parametrize(
    ("number", "message"), [(signal.SIGKILL, "lost contact|SIGKILL"), (signal.SIGSTOP, "lost contact")]
)
@pytest.mark.full
def test_rank_that_dies_or_hangs_ends_the_run(document, number, message):
    write(document, ENDLESS)
    with running("dp", "train", "input.json", "--nproc", 2, DPAOT_STEP_TIMEOUT="8") as child:
        wait_for_row(child)
        os.kill(ranks_of(child)[1], number)
        output, _ = child.communicate(timeout=60)
    assert child.returncode == 1
    assert any(text in output for text in message.split("|"))
    assert "Traceback" not in output


@pytest.mark.full
def test_ranks_end_with_their_launcher(document):
    write(document, ENDLESS)
    with running("dp", "train", "input.json", "--nproc", 2) as child:
        wait_for_row(child)
        child.kill()
        child.communicate(timeout=20)  # returns once no rank holds the pipe
    assert child.returncode == -signal.SIGKILL
