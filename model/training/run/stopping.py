"""The signals that end a run in good order."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# A closed terminal, and the warnings that batch systems give before a time limit.
UNLESS_SPOKEN_FOR = signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU


def stop_signals() -> list[int]:
    """Under nohup SIGHUP stays ignored, and a program that calls `train` keeps its own handlers."""
    if threading.current_thread() is not threading.main_thread():
        return []
    fatal = [number for number in UNLESS_SPOKEN_FOR if signal.getsignal(number) == signal.SIG_DFL]
    return [signal.SIGTERM, signal.SIGINT, *fatal]


@contextmanager
def catching_signals() -> Iterator[list[int]]:
    """Lets the current step finish, and a checkpoint be saved. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    previous = {number: signal.signal(number, note) for number in stop_signals()}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
