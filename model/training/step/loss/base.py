"""Losses, as sums over a batch.

A term's mean is its sum over its count. Counts depend on the labels alone, and both add up over ranks, so
the loss of a batch does not depend on how its frames are shared out. An absent label has no part in either.
Only the loss of a property is a sum with no count, of which the ranks take the mean.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from .....runtime.declarations import Output, kind_of
from ....schema import Section

Tensors = Mapping[str, Tensor]
MEANS = ("mae", "mape", "mse", "smooth_mae")  # columns that begin so show a mean, and all others its root


@dataclass(frozen=True)
class Term:
    column: str  # in the learning curve; none if it is empty
    output: Output
    start: float
    limit: float
    needs: tuple[str, ...] = ()  # labels that must come with it
    by_norm: bool = False  # one entry for each atom, not each component
    unit: str = ""  # of its figure; none if that is relative, or in whatever unit the labels have

    @property
    def label(self) -> str:
        assert self.output.label is not None
        return self.output.label

    @property
    def labels(self) -> tuple[str, ...]:
        return self.label, *self.needs

    def prefactor(self, progress: float) -> float:
        """`progress` is lr / start_lr."""
        return self.limit + (self.start - self.limit) * progress

    def mask(self, targets: Tensors) -> Tensor:
        """[F, 1] or [N, 1]: 1 where the term applies."""
        present = math.prod(targets[f"has_{label}"] for label in self.labels)
        assert isinstance(present, Tensor)
        if not self.output.per_atom:
            return present
        return present[targets["frame"]] * targets["unmasked" if self.output.types is None else f"in_{self.label}"]

    def count(self, targets: Tensors) -> Tensor:
        return self.mask(targets).sum() * (1 if self.by_norm else self.output.width)

    def figure(self, total: float, count: float) -> float:
        return total / count if self.column.startswith(MEANS) else math.sqrt(total / count)


class LossConfig(Section):
    KINDS: ClassVar[tuple[str, ...]]  # of the models that it trains
    SHOWS_TOTAL: ClassVar[bool] = True  # as the column `rmse`

    type: str

    @classmethod
    def suits(cls, outputs: Sequence[Output]) -> bool:
        return kind_of(outputs) in cls.KINDS

    def terms(self, outputs: Sequence[Output]) -> list[Term]:
        """Those that are on, for a model with these outputs."""
        raise NotImplementedError

    @property
    def weight_labels(self) -> tuple[str, ...]:
        """Labels that are 1 where absent."""
        return ()

    def doubts(self) -> list[str]:
        """What its author may not have meant, for warnings."""
        return []

    def entries(self, term: Term, error: Tensor, targets: Tensors) -> tuple[Tensor, Tensor]:
        """What each entry of `error` adds to the loss, and to the figure in the learning curve."""
        return error.square(), error.square()

    def sums(self, terms: list[Term], predictions: Tensors, targets: Tensors) -> Tensor:
        """[terms, 2]: the sums for the loss and for the figure."""
        rows = []
        for term in terms:
            error = (predictions[term.label] - targets[term.label]) * term.mask(targets)
            rows.append(torch.stack([entry.sum() for entry in self.entries(term, error, targets)]))
        return torch.stack(rows)


class ScheduledLoss(LossConfig):
    """For each of its KEYS it has start_pref_KEY and limit_pref_KEY. That term is on if both are above 0."""

    KEYS: ClassVar[tuple[str, ...]]

    def prefactors(self, key: str) -> tuple[float, float]:
        return getattr(self, f"start_pref_{key}"), getattr(self, f"limit_pref_{key}")

    @property
    def keys_on(self) -> list[str]:
        return [key for key in self.KEYS if all(self.prefactors(key))]

    def require_a_term(self) -> None:
        if not self.keys_on:
            raise ValueError("every term is off: a term needs both its start_pref and its limit_pref above 0")

    def doubts(self) -> list[str]:
        half_set = [key for key in self.KEYS if any(self.prefactors(key)) and not all(self.prefactors(key))]
        return [
            f"the loss term {key} is off, because one of start_pref_{key} and limit_pref_{key} is 0" for key in half_set
        ]
