"""The losses of the `property` and `dos` heads."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from .....runtime.declarations import Output
from .base import LossConfig, ScheduledLoss, Tensors, Term

Measure = Literal["smooth_mae", "mae", "mse", "rmse", "mape"]
MAPE_FLOOR = 1e-3  # added to the label that an error is divided by


class _Whole(Term):
    """Its entries add up to the loss of the batch, and nothing divides them."""

    def count(self, targets: Tensors) -> Tensor:
        return self.mask(targets).max()


class PropertyLoss(LossConfig):
    KINDS: ClassVar[tuple[str, ...]] = ("property",)
    SHOWS_TOTAL: ClassVar[bool] = False

    loss_func: Measure = Field("smooth_mae", description="Of the errors over the spread of the labels")
    beta: PositiveFloat = Field(1.0, description="Below it, `smooth_mae` is quadratic")
    metric: list[Measure] = Field(["mae"], min_length=1, description="The columns of the learning curve")

    def terms(self, outputs: Sequence[Output]) -> list[Term]:
        _, total = outputs
        return [_Whole("", total, 1.0, 1.0), *(Term(name, total, 0.0, 0.0) for name in sorted(set(self.metric)))]

    def entries(self, term: Term, error: Tensor, targets: Tensors) -> tuple[Tensor, Tensor]:
        label = targets[term.label]
        if not term.output.is_mean:
            error, label = error / targets["n_unmasked"], label / targets["n_unmasked"]
        if term.column:
            shown = self._measured(term.column, error.detach(), label)
            return shown, shown

        name = self.loss_func
        loss = self._measured(name, error if name == "mape" else error / targets["out_std"], label).sum()
        if name in ("rmse", "mape"):
            loss = loss / (term.mask(targets).sum() * term.output.width).clamp(min=1)
        if name == "rmse":
            loss = (loss + 1e-300).sqrt()  # a finite slope where there is no error
        return loss, loss

    def _measured(self, name: str, error: Tensor, label: Tensor) -> Tensor:
        if name == "smooth_mae":
            return torch.where(error.abs() < self.beta, error.square() / (2 * self.beta), error.abs() - self.beta / 2)
        if name == "mape":
            return (error / (label + MAPE_FLOOR)).abs()
        return error.abs() if name == "mae" else error.square()


class DosLoss(ScheduledLoss):
    KINDS: ClassVar[tuple[str, ...]] = ("dos",)
    KEYS: ClassVar[tuple[str, ...]] = ("dos", "cdf", "ados", "acdf")
    SHOWS_TOTAL: ClassVar[bool] = False

    start_pref_dos: NonNegativeFloat = Field(0.0, description="The DOS of a frame")
    limit_pref_dos: NonNegativeFloat = 0.0
    start_pref_cdf: NonNegativeFloat = Field(0.0, description="Its running sum over the bins")
    limit_pref_cdf: NonNegativeFloat = 0.0
    start_pref_ados: NonNegativeFloat = Field(1.0, description="The DOS of each atom")
    limit_pref_ados: NonNegativeFloat = 1.0
    start_pref_acdf: NonNegativeFloat = Field(0.0, description="Its running sum")
    limit_pref_acdf: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        self.require_a_term()
        return self

    def terms(self, outputs: Sequence[Output]) -> list[Term]:
        rows, total = outputs
        columns = {"dos": "global_dos", "cdf": "global_cdf", "ados": "local_dos", "acdf": "local_cdf"}
        return [
            Term(f"rmse_{columns[key]}", rows if key.startswith("a") else total, *self.prefactors(key))
            for key in self.keys_on
        ]

    def entries(self, term: Term, error: Tensor, targets: Tensors) -> tuple[Tensor, Tensor]:
        squares = (error.cumsum(1) if term.column.endswith("cdf") else error).square()
        return squares, squares if term.output.per_atom else squares / targets["n_unmasked"].mean().square()
