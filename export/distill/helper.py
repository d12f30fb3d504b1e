"""Has the explorer work beside the training, in a process of its own. That keeps no file, so it may die at any time."""

import os
import socket
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

from ...model.training.launcher import end_with_launcher
from .sampling.explorer import Explorer, Territory

Errand = Callable[..., Any]  # it takes the explorer first


class Helper:
    """With one core there is no second process, and an errand is done before `send` returns."""

    is_parallel = False

    def __init__(self, explorer: Explorer) -> None:
        self._explorer = explorer

    def send(self, errand: Errand, *arguments: Any) -> None:
        with warnings.catch_warnings(action="ignore"):
            self._result = errand(self._explorer, *arguments)

    def is_done(self) -> bool:
        return True

    def result(self) -> Any:
        return self._result


class _Process(Helper):
    is_parallel = True

    def __init__(self, connection: Connection, process: "subprocess.Popen[bytes]", territory: Territory) -> None:
        self._connection, self._process = connection, process
        with self._noticing_its_end():
            connection.send(territory)

    def send(self, errand: Errand, *arguments: Any) -> None:
        with self._noticing_its_end():
            self._connection.send((errand, arguments))

    def is_done(self) -> bool:
        return self._connection.poll()

    def result(self) -> Any:
        with self._noticing_its_end():
            result, error = self._connection.recv()
        if error:
            raise error
        return result

    @contextmanager
    def _noticing_its_end(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            status = self._process.wait()
            cause = f"signal {-status}, as when memory runs out" if status < 0 else f"status {status}"
            raise RuntimeError(f"the process that explores has ended ({cause}); the same command goes on") from None


@contextmanager
def helping(explorer: Explorer, threads: int) -> Iterator[Helper]:
    """`threads` are those of a second process; with 0 there is none, and `explorer` itself does the work."""
    if not threads:
        yield Helper(explorer)
        return
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(threads)]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "DPAOT_LAUNCHER": str(os.getpid())}
    with theirs:  # in a group of its own, Ctrl-C reaches only us
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, env=environment, pass_fds=[theirs.fileno()], process_group=0
        )
    try:
        with Connection(ours.detach()) as connection:
            yield _Process(connection, process, explorer.territory)
    finally:
        process.kill()
        process.wait()


def _serve(connection: Connection, threads: int) -> None:
    try:
        end_with_launcher()
    except RuntimeError:  # it was killed while we started
        return
    warnings.simplefilter("ignore")  # exploring leaves the data on purpose
    territory: Territory = connection.recv()
    explorer = Explorer(territory, threads)
    while True:
        errand, arguments = connection.recv()
        try:
            connection.send((errand(explorer, *arguments), None))
        except (ValueError, OSError, RuntimeError, MemoryError) as error:
            connection.send((None, error))


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
    except (EOFError, ConnectionError):  # the run has ended
        sys.exit()
