"""The launcher behind `dp train --nproc`."""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Sequence

import torch.distributed as dist

from .run.stopping import stop_signals

GRACE_SECONDS = 5


def launch(command: Sequence[str], size: int) -> int:
    """Runs `command` as `size` ranks on this machine, and returns the exit status. One failure ends them all."""
    # Holding the port from the start leaves no moment for another program to take it.
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    shared = {
        "OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // size)),
        **os.environ,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "WORLD_SIZE": str(size),
        "DPAOT_LAUNCHER": str(os.getpid()),
    }
    ranks = [subprocess.Popen(command, env={**shared, "RANK": str(k), "LOCAL_RANK": str(k)}) for k in range(size)]

    def forward(number: int, frame: object) -> None:
        for rank in ranks:
            rank.send_signal(signal.SIGTERM if number == signal.SIGINT else number)  # a second Ctrl-C saves nothing

    previous = {number: signal.signal(number, forward) for number in stop_signals()}
    try:
        while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
            time.sleep(0.05)
        failed = next((k for k, code in enumerate(codes) if code), None)
        deadline = time.monotonic() + GRACE_SECONDS
        while any(rank.poll() is None for rank in ranks) and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
        for number, handler in previous.items():
            signal.signal(number, handler)
    status = 0 if failed is None else ranks[failed].returncode
    if status < 0:
        raise RuntimeError(f"rank {failed} was ended by {signal.Signals(-status).name}, so the run was stopped")
    return status


def end_with_launcher() -> None:
    """Has the kernel kill this rank if `launch` is killed, so that no orphan goes on writing checkpoints."""
    if launcher := os.environ.get("DPAOT_LAUNCHER"):
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG
        if os.getppid() != int(launcher):
            raise RuntimeError("the process that launched this rank has ended")
