"""What the user asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

DEFAULT_SIZE = "wide"
SIZES = ("nano", "mini", DEFAULT_SIZE, "neo", "air", "plus")


@dataclass(frozen=True)
class Job:
    teacher: Path
    structures: Sequence[str]
    output: Path
    temperatures: Sequence[float]  # K
    pressures: Sequence[float]  # GPa. With none, every structure keeps its cell
    minutes: float
    size: str = DEFAULT_SIZE
    student_input: Path | None = None  # it replaces `size`
    teacher_head: str | None = None
    test: str | None = None  # labelled data
    type_names: Sequence[str] = ()  # for files that number their types

    @property
    def folder(self) -> Path:
        return self.output.with_suffix(".distill")
