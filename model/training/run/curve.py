"""The learning curve: its figures, and the file lcurve.out."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ....runtime.host.files import write_text
from ...data.graphs import GraphBuilder
from ..sampler import Dataset, Draw, Sampler
from ..step.loss import Term
from ..step.objective import Objective
from ..task import Task

Figures = dict[str, float]  # by column; a label that the batch lacks has no entry


def figures_of(terms: list[Term], sums: list[list[float]], counts: list[float], progress: float) -> Figures:
    present = [(term, row[0], row[1], count) for term, row, count in zip(terms, sums, counts, strict=True) if count]
    found = {term.column: term.figure(shown, count) for term, _, shown, count in present}
    if present:
        found["rmse"] = math.sqrt(sum(term.prefactor(progress) * loss / count for term, loss, _, count in present))
    return found


class Mean:
    """Averages each figure over the batches that have it."""

    def __init__(self, totals: dict[str, tuple[float, float]] | None = None) -> None:
        self.totals = dict(totals or {})

    def add(self, figures: Figures, weight: float = 1.0) -> None:
        for column, value in figures.items():
            total, count = self.totals.get(column, (0.0, 0.0))
            self.totals[column] = total + weight * value, count + weight

    def figures(self) -> Figures:
        return {column: total / count for column, (total, count) in self.totals.items() if count}


class Evaluator:
    """Scores batches of a data set with the exact model. What it draws depends on the seed and step alone."""

    def __init__(self, objective: Objective, graphs: GraphBuilder, dataset: Dataset, seed: int) -> None:
        self._objective, self._graphs, self._dataset, self._seed = objective, graphs, dataset, seed
        self._labelled = {term.column: dataset.labelled(term.labels) for term in objective.terms}

    def __call__(self, step: int, progress: float, n_batches: int, known: Figures | None = None) -> Figures:
        """Scores `n_batches`, and then one more for each label that neither they nor `known` had."""
        mean, sampler = Mean(), Sampler(self._dataset, [self._seed, step, 2])
        for _ in range(n_batches):
            self._score(sampler.draw(), progress, mean)
        random = np.random.default_rng([self._seed, step, 3])
        for column, choices in self._labelled.items():
            if choices and column not in mean.totals and column not in (known or {}):
                s, frames = choices[random.integers(len(choices))]
                size = min(self._dataset.batch_sizes[s] * self._dataset.draws_per_batch, len(frames))
                self._score([(s, int(k)) for k in random.choice(frames, size, replace=False)], progress, mean)
        return mean.figures() | (known or {})

    def _score(self, draw: Draw, progress: float, mean: Mean) -> None:
        samples = self._dataset.samples(draw)
        example = self._objective.example(samples, self._graphs(samples))
        with torch.no_grad():
            sums = self._objective(example.inputs, example.targets, for_training=False)
        figures = figures_of(self._objective.terms, sums.tolist(), example.counts.tolist(), progress)
        mean.add(figures, len(example.inputs["types"]))


class Scores(NamedTuple):
    """The figures of one head in one row."""

    task: Task
    training: Figures
    validation: Figures


def _columns_of(task: Task) -> list[str]:
    return sorted(["rmse", *(term.column for term in task.terms)])


def _header(tasks: Sequence[Task]) -> list[str]:
    names = ""
    for task in tasks:
        sides = ("_val", "_trn") if task.validation_data else ("_trn",)
        head = "".join(f"_{word}" for word in task.name.split())  # a space would split the name of a column
        for column in _columns_of(task):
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
            for column in _columns_of(task):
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
