"""The learning curve: the file lcurve.out."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....runtime.host.files import write_text
from ..task import Task
from .figures import Figures


class Scores(NamedTuple):
    """The figures of one head in one row."""

    task: Task
    training: Figures
    validation: Figures


def columns_of(task: Task) -> list[str]:
    total = ["rmse"] if task.settings.loss.SHOWS_TOTAL else []
    return sorted([*total, *(term.column for term in task.terms if term.column)])


def _header(tasks: Sequence[Task]) -> list[str]:
    names = ""
    for task in tasks:
        sides = ("_val", "_trn") if task.validation_data else ("_trn",)
        head = "".join(f"_{word}" for word in task.name.split())  # a space would split the name of a column
        for column in columns_of(task):
            names += "   " + " ".join(f"{column + side + head:>11}" for side in sides)
    units = sorted({f"{term.column} in {term.unit}" for task in tasks for term in task.terms if term.unit})
    remark = "# A figure is nan only where the data have no such label."
    return [f"# {'step':>5}{names}   {'lr':>8}", f"{remark} Units: {', '.join(units)}." if units else remark]


class CurveFile:
    def __init__(self, path: str, tasks: Sequence[Task], resume_after: int | None) -> None:
        """On a restart it keeps the rows up to `resume_after`; later ones belong to steps that will be done again."""
        self._path = Path(path)
        header = _header(tasks)
        lines = []
        if resume_after is not None and self._path.is_file():
            whole = self._path.read_text(errors="replace").split("\n")[:-1]
            steps = [(line.split() or [""])[0] for line in whole]
            lines = [line for line, n in zip(whole, steps, strict=True) if not n.isdecimal() or int(n) <= resume_after]
        current = next((line for line in reversed(lines) if line.split()[:2] == ["#", "step"]), "")
        write_text(self._path, "\n".join([*lines, *(header if current.split() != header[0].split() else []), ""]))

    def add(self, step: int, scores: Sequence[Scores], rate: float) -> None:
        cells = ""
        for task, training, validation in scores:
            sides = (validation, training) if task.validation_data else (training,)
            for column in columns_of(task):
                cells += "   " + " ".join(f"{side.get(column, math.nan):11.2e}" for side in sides)
        with self._path.open("a") as file:
            file.write(f"{step:7d}{cells}   {rate:8.1e}\n")


def parts_of_column(name: str) -> tuple[str, str, str] | None:
    """rmse_e_val_water -> (rmse_e, val, water). The head is empty in a single-task run."""
    match = re.fullmatch(r"(.+?)_(trn|val)(?:_(.+))?", name)
    return (match[1], match[2], match[3] or "") if match else None


def read_curve(path: Path) -> dict[str, np.ndarray]:
    """Each column by name, with nan in rows written under a header that lacked it."""
    names: list[str] = []
    rows = []
    for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
        words = line.lstrip("#").split()
        if line.startswith("#"):
            names = words if words[:1] == ["step"] else names
        elif words:
            try:
                rows.append(dict(zip(names, map(float, words), strict=True)))
            except ValueError:
                raise ValueError(f"{path}, line {number}: not a row of a learning curve") from None
    if not rows:
        raise ValueError(f"{path} has no rows yet")
    return {name: np.array([row.get(name, math.nan) for row in rows]) for name in {k: 0 for row in rows for k in row}}
