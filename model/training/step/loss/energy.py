"""The losses of energy models, without spins and with them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from .....runtime.declarations import HESSIAN, Output
from .base import ScheduledLoss, Tensors, Term
from .hessian import HessianTerm

TERMS = {  # key -> its output, and the unit of its figure
    "ae": ("atom_energy", "eV"),
    "e": ("energy", "eV/atom"),
    "f": ("forces", "eV/A"),
    "pf": ("forces", "eV/A"),
    "v": ("virial", "eV/atom"),
    "fr": ("forces", "eV/A"),
    "fm": ("force_mag", "eV/uB"),
}
EXTENSIVE = ("energy", "virial")


def _column(key: str, loss_func: str) -> str:
    return f"{'mae' if loss_func == 'mae' else 'rmse'}_{key}"


def _has_spins(outputs: Sequence[Output]) -> bool:
    return any(output.name == "force_mag" for output in outputs)


class _OfEnergies(ScheduledLoss):
    KINDS: ClassVar[tuple[str, ...]] = ("energy",)

    start_pref_e: NonNegativeFloat = 0.02
    limit_pref_e: NonNegativeFloat = 1.0
    start_pref_v: NonNegativeFloat = 0.0
    limit_pref_v: NonNegativeFloat = 0.0
    start_pref_ae: NonNegativeFloat = Field(0.0, description="Atomic energies")
    limit_pref_ae: NonNegativeFloat = 0.0
    loss_func: Literal["mse", "mae"] = "mse"
    intensive_ener_virial: bool = Field(False, description="Divide the mse of energy and virial by n^2, not n")

    def _per_atom(self, term: Term, error: Tensor, targets: Tensors) -> Tensor:
        return error / targets["n_unmasked"] if term.label in EXTENSIVE else error

    def _mse(self, term: Term, squares: Tensor, targets: Tensors) -> Tensor:
        is_weighted = term.label in EXTENSIVE and not self.intensive_ener_virial
        return squares * targets["n_unmasked"] if is_weighted else squares


class EnergyLoss(_OfEnergies):
    KEYS: ClassVar[tuple[str, ...]] = ("ae", "e", "f", "pf", "v")
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **dict.fromkeys(("start_pref_gf", "limit_pref_gf"), (0,)),
        **dict.fromkeys(("enable_atom_ener_coeff", "use_default_pf", "numb_generalized_coord"), (False, None)),
    }

    start_pref_f: NonNegativeFloat = 1000.0
    limit_pref_f: NonNegativeFloat = 1.0
    start_pref_pf: NonNegativeFloat = Field(0.0, description="Forces weighted by atom_pref")
    limit_pref_pf: NonNegativeFloat = 0.0
    start_pref_h: NonNegativeFloat = Field(0.0, description="Hessians. This term is on if either is above 0")
    limit_pref_h: NonNegativeFloat = 0.0
    use_huber: bool = False
    huber_delta: PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat] = Field(
        0.01, description="One number, or one each for energy, force and virial"
    )
    f_use_norm: bool = Field(False, description="With huber or mae, take the length of each atom's force error")
    relative_f: PositiveFloat | None = Field(None, description="Divide force errors by |label| + this")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.use_huber and (self.loss_func == "mae" or self.relative_f or self.start_pref_pf * self.limit_pref_pf):
            raise ValueError("use_huber cannot be combined with loss_func mae, relative_f or the pf term")
        if self.f_use_norm and not self.use_huber and self.loss_func != "mae":
            raise ValueError("f_use_norm needs use_huber or loss_func mae")
        if not any(self.prefactors("h")):
            self.require_a_term()
        elif self.use_huber:
            raise ValueError("use_huber cannot be combined with the Hessian's term")
        return self

    @classmethod
    def suits(cls, outputs: Sequence[Output]) -> bool:
        return super().suits(outputs) and not _has_spins(outputs)

    def terms(self, outputs: Sequence[Output]) -> list[Term]:
        by_name = {output.name: output for output in outputs}
        terms = []
        for key in self.keys_on:
            name, unit = TERMS[key]
            needs = ("atom_pref",) if key == "pf" else ()
            by_norm = self.f_use_norm and key == "f"
            unit = "" if self.relative_f and name == "forces" else unit
            terms.append(Term(_column(key, self.loss_func), by_name[name], *self.prefactors(key), needs, by_norm, unit))
        if any(self.prefactors("h")):
            terms.append(HessianTerm(_column("h", self.loss_func), HESSIAN, *self.prefactors("h"), unit="eV/A^2"))
        return terms

    def entries(self, term: Term, error: Tensor, targets: Tensors) -> tuple[Tensor, Tensor]:
        if isinstance(term, HessianTerm):
            share = (error.abs() if self.loss_func == "mae" else error.square()) / term.entries_in_frame(targets)
            return share, share
        error = self._per_atom(term, error, targets)
        if term.label == "force" and self.relative_f:
            error = error / (targets["force"].square().sum(1, keepdim=True).sqrt() + self.relative_f)
        weight = targets["atom_pref"] if term.needs else 1.0
        squares = weight * error.square()
        if term.by_norm:
            squares = squares.mean(1, keepdim=True)
            size = (3 * squares + 1e-300).sqrt()  # a finite slope where the error is masked to 0
        else:
            size = error.abs()

        if self.loss_func == "mae":
            return weight * size, weight * size
        if self.use_huber:
            deltas = self.huber_delta if isinstance(self.huber_delta, tuple) else (self.huber_delta,) * 3
            delta = deltas[{"force": 1, "virial": 2}.get(term.label, 0)]
            return torch.where(size <= delta, size.square() / 2, delta * (size - delta / 2)), squares
        return self._mse(term, squares, targets), squares


class SpinLoss(_OfEnergies):
    KEYS: ClassVar[tuple[str, ...]] = ("ae", "e", "fr", "fm", "v")
    IGNORED: ClassVar[Collection[str]] = ("start_pref_pf", "limit_pref_pf", "relative_f")
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        "enable_atom_ener_coeff": (False, None),
        **dict.fromkeys(("start_pref_h", "limit_pref_h"), (0,)),
    }

    start_pref_fr: NonNegativeFloat = Field(1000.0, description="Forces")
    limit_pref_fr: NonNegativeFloat = 1.0
    start_pref_fm: NonNegativeFloat = Field(10000.0, description="Magnetic forces, of the magnetic atoms")
    limit_pref_fm: NonNegativeFloat = 10.0

    @model_validator(mode="after")
    def _has_a_term(self) -> Self:
        self.require_a_term()
        return self

    @classmethod
    def suits(cls, outputs: Sequence[Output]) -> bool:
        return _has_spins(outputs)

    def terms(self, outputs: Sequence[Output]) -> list[Term]:
        by_name = {output.name: output for output in outputs}
        return [
            Term(_column(key, self.loss_func), by_name[TERMS[key][0]], *self.prefactors(key), unit=TERMS[key][1])
            for key in self.keys_on
        ]

    def entries(self, term: Term, error: Tensor, targets: Tensors) -> tuple[Tensor, Tensor]:
        error = self._per_atom(term, error, targets)
        if self.loss_func == "mae":
            return error.abs(), error.abs()
        return self._mse(term, error.square(), targets), error.square()
