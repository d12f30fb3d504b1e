"""Losses, as sums over a batch.

A term's mean is its sum over its count. Counts depend on the labels alone, and both add up over ranks, so
the loss of a batch does not depend on how its frames are shared out. An absent label has no part in either.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator
from torch import Tensor

from ....runtime.declarations import ENERGY_OUTPUTS, Output, kind_of
from ...schema import Section

Tensors = Mapping[str, Tensor]
ENERGY_TERMS = {"ae": "atom_energy", "e": "energy", "f": "forces", "pf": "forces", "v": "virial"}  # key -> its output
ENERGY_UNITS = {"ae": "eV", "e": "eV/atom", "f": "eV/A", "pf": "eV/A", "v": "eV/atom"}  # key -> that of its figure


@dataclass(frozen=True)
class Term:
    column: str  # in the learning curve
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
        return present[targets["frame"]] * targets["unmasked"] if self.output.per_atom else present

    def count(self, targets: Tensors) -> Tensor:
        return self.mask(targets).sum() * (1 if self.by_norm else self.output.width)

    def figure(self, total: float, count: float) -> float:
        return total / count if self.column.startswith("mae") else math.sqrt(total / count)


class LossConfig(Section):
    KINDS: ClassVar[tuple[str, ...]]  # of the models that it trains

    type: str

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


class EnergyLoss(LossConfig):
    KINDS: ClassVar[tuple[str, ...]] = ("energy",)
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **dict.fromkeys(("start_pref_h", "limit_pref_h", "start_pref_gf", "limit_pref_gf"), (0,)),
        **dict.fromkeys(("enable_atom_ener_coeff", "use_default_pf", "numb_generalized_coord"), (False, None)),
    }

    start_pref_e: NonNegativeFloat = 0.02
    limit_pref_e: NonNegativeFloat = 1.0
    start_pref_f: NonNegativeFloat = 1000.0
    limit_pref_f: NonNegativeFloat = 1.0
    start_pref_v: NonNegativeFloat = 0.0
    limit_pref_v: NonNegativeFloat = 0.0
    start_pref_ae: NonNegativeFloat = Field(0.0, description="Atomic energies")
    limit_pref_ae: NonNegativeFloat = 0.0
    start_pref_pf: NonNegativeFloat = Field(0.0, description="Forces weighted by atom_pref")
    limit_pref_pf: NonNegativeFloat = 0.0
    loss_func: Literal["mse", "mae"] = "mse"
    use_huber: bool = False
    huber_delta: PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat] = Field(
        0.01, description="One number, or one each for energy, force and virial"
    )
    f_use_norm: bool = Field(False, description="With huber or mae, take the length of each atom's force error")
    relative_f: PositiveFloat | None = Field(None, description="Divide force errors by |label| + this")
    intensive_ener_virial: bool = Field(False, description="Divide the mse of energy and virial by n^2, not n")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.use_huber and (self.loss_func == "mae" or self.relative_f or self.start_pref_pf * self.limit_pref_pf):
            raise ValueError("use_huber cannot be combined with loss_func mae, relative_f or the pf term")
        if self.f_use_norm and not self.use_huber and self.loss_func != "mae":
            raise ValueError("f_use_norm needs use_huber or loss_func mae")
        if not self.terms(ENERGY_OUTPUTS):
            raise ValueError("every term is off: a term needs both its start_pref and its limit_pref above 0")
        return self

    def prefactors(self, key: str) -> tuple[float, float]:
        return getattr(self, f"start_pref_{key}"), getattr(self, f"limit_pref_{key}")

    def doubts(self) -> list[str]:
        half_set = [key for key in ENERGY_TERMS if any(self.prefactors(key)) and not all(self.prefactors(key))]
        return [
            f"the loss term {key} is off, because one of start_pref_{key} and limit_pref_{key} is 0" for key in half_set
        ]

    def terms(self, outputs: Sequence[Output]) -> list[Term]:
        measure = "mae" if self.loss_func == "mae" else "rmse"
        by_name = {output.name: output for output in outputs}
        terms = []
        for key, name in ENERGY_TERMS.items():
            start, limit = self.prefactors(key)
            needs = ("atom_pref",) if key == "pf" else ()
            by_norm = self.f_use_norm and key == "f"
            unit = "" if self.relative_f and name == "forces" else ENERGY_UNITS[key]
            if start and limit:
                terms.append(Term(f"{measure}_{key}", by_name[name], start, limit, needs, by_norm, unit))
        return terms

    def entries(self, term: Term, error: Tensor, targets: Tensors) -> tuple[Tensor, Tensor]:
        extensive = term.label in ("energy", "virial")
        if extensive:
            error = error / targets["n_unmasked"]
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
        return (squares * targets["n_unmasked"] if extensive and not self.intensive_ener_virial else squares), squares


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


LOSSES: dict[str, type[LossConfig]] = {"ener": EnergyLoss, "tensor": TensorLoss}
