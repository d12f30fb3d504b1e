"""The figures of a batch, and their means."""

import math

import numpy as np
import torch

from ...data.graphs import GraphBuilder
from ..sampler import Dataset, Draw, Sampler
from ..step.loss import Term
from ..step.objective import Objective

Figures = dict[str, float]  # by column; a label that the batch lacks has no entry


def figures_of(terms: list[Term], sums: list[list[float]], counts: list[float], progress: float) -> Figures:
    present = [(term, row[0], row[1], count) for term, row, count in zip(terms, sums, counts, strict=True) if count]
    found = {term.column: term.figure(shown, count) for term, _, shown, count in present if term.column}
    if present:
        total = sum(term.prefactor(progress) * loss / count for term, loss, _, count in present)
        found.setdefault("rmse", math.sqrt(total))  # a metric may have that name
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
        self._labelled = {term.column: dataset.labelled(term.labels) for term in objective.terms if term.column}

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
        mean.add(figures, len(example.targets["frame"]))
