"""Keeps a second run from writing the files of one that is still going."""

import fcntl
import os
import socket
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


@contextmanager
def locked(outputs: Iterable[Path]) -> Iterator[None]:
    """Holds a lock for each of `outputs`. The kernel frees it when the process ends, however that happens."""
    by_lock = {os.path.realpath(_lock_of(output)): output for output in outputs}
    with ExitStack() as held:
        for lock in sorted(by_lock):  # in one order, so that of two runs that start together one gets them all
            try:
                held.enter_context(_holding(Path(lock), by_lock[lock]))
            except OSError as error:
                message = f"cannot lock {by_lock[lock]} ({error.strerror}), so a second run here would not be refused"
                warnings.warn(message, RuntimeWarning, stacklevel=3)
                break
        yield


def refuse_if_locked(outputs: Iterable[Path]) -> None:
    """A quick look that makes no file."""
    with warnings.catch_warnings(action="ignore"), locked(each for each in outputs if _lock_of(each).exists()):
        pass


def _lock_of(output: Path) -> Path:
    """A file, since NFS shows no other node the lock on a folder."""
    return output.with_name(f".{output.name}.lock")


@contextmanager
def _holding(lock: Path, output: Path) -> Iterator[None]:
    while True:
        with lock.open("a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise _in_use(lock, output) from None
            except OSError:  # a file system without locks
                lock.unlink(missing_ok=True)
                raise
            if not lock.exists() or not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                continue  # its last holder removed it just after we opened it
            try:
                file.truncate(0)
                print(f"process {os.getpid()} on {socket.gethostname()}", file=file, flush=True)
                yield
            finally:
                lock.unlink(missing_ok=True)
            return


def _in_use(lock: Path, output: Path) -> RuntimeError:
    holder = lock.read_text(errors="replace").strip() or "just starting"
    return RuntimeError(
        f"another run ({holder}) is writing {output}. Wait for it or stop it; "
        "or use another folder, or other names in save_ckpt, disp_file and tensorboard_log_dir"
    )
