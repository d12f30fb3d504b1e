"""Where the progress of a run goes, besides the learning curve."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from .curve import Scores
from .figures import Figures


class Observer:
    """Hears how a run goes. This one stays silent."""

    def note(self, line: str) -> None:
        pass

    @contextmanager
    def running(self, done: int, steps: int) -> Iterator[None]:
        yield

    def advance(self, done: int) -> None:
        pass

    def row(self, step: int, scores: Sequence[Scores], rate: float) -> None:
        pass


class Board:
    """TensorBoard's event files. On a restart, the events after step `done` are superseded."""

    def __init__(self, folder: str, done: int) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise RuntimeError(
                "training.tensorboard needs TensorBoard; install it with: pip install tensorboard"
            ) from None
        self._writer = SummaryWriter(folder, purge_step=done + 1 if done else None)

    def add(self, step: int, group: str, figures: Figures) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(f"{group}/{name}", value, step)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()
