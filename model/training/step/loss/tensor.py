"""The loss of dipoles and polarizabilities."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor

from .....runtime.declarations import Output, kind_of
from .base import LossConfig, Tensors, Term


class TensorLoss(LossConfig):
    KINDS: ClassVar[tuple[str, ...]] = ("dipole", "polar")
    ALIASES: ClassVar[Mapping[str, str]] = {"pref_weight": "pref", "pref_atomic_weight": "pref_atomic"}

    pref: NonNegativeFloat = Field(description="Of the global label")
    pref_atomic: NonNegativeFloat
    enable_atomic_weight: bool = False

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        if not self.pref and not self.pref_atomic:
            raise ValueError("pref and pref_atomic are both 0")
        return self

    def terms(self, outputs: Sequence[Output]) -> list[Term]:
        rows, total = outputs
        both = (
            Term(f"rmse_global_{kind_of(outputs)}", total, self.pref, self.pref),
            Term(f"rmse_local_{kind_of(outputs)}", rows, self.pref_atomic, self.pref_atomic),
        )
        return [term for term in both if term.start]

    @property
    def weight_labels(self) -> tuple[str, ...]:
        return ("atomic_weight",) * self.enable_atomic_weight

    def entries(self, term: Term, error: Tensor, targets: Tensors) -> tuple[Tensor, Tensor]:
        if not term.output.per_atom:
            return error.square(), (error / targets["n_unmasked"]).square()
        squares = (error * targets["atomic_weight"] if self.enable_atomic_weight else error).square()
        return squares, squares
