"""The charge and the spin multiplicity of a frame, as a vector that is added to every type embedding."""

from collections.abc import Callable
from typing import Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor, nn

from ....runtime.declarations import CHARGES, MULTIPLICITIES, Input, charge_spin_input
from ...graph.graph import Graph
from ...graph.layout import take
from ...nn.layers import Linear, Maker
from ..base import DescriptorConfig


class ChargeSpinKeys(DescriptorConfig):
    add_chg_spin_ebd: bool = Field(False, description="Take `charge_spin`, the charge and multiplicity of each frame")
    default_chg_spin: tuple[float, float] | None = Field(None, description="For frames that give none")

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (charge_spin_input(self.default_chg_spin),) if self.add_chg_spin_ebd else ()

    @model_validator(mode="after")
    def _default_can_be_used(self) -> Self:
        if self.default_chg_spin is None:
            return self
        if not self.add_chg_spin_ebd:
            raise ValueError("default_chg_spin has no effect without add_chg_spin_ebd; set that, or leave this out")
        charge_spin_input().check(np.array(self.default_chg_spin), "default_chg_spin")
        return self


class ChargeSpin(nn.Module):
    """c = act(mix([Q[charge], M[multiplicity]])). A subclass has the tables."""

    def __init__(self, width: int, act: Callable[[Tensor], Tensor], make: Maker) -> None:
        super().__init__()
        self.act = act
        self.mix = Linear(2 * width, width, make)

    def tables(self) -> tuple[Tensor, Tensor]:
        """Q and M, with a row for each of CHARGES and of MULTIPLICITIES."""
        raise NotImplementedError

    def forward(self, graph: Graph) -> Tensor:
        """[N, width]"""
        charge, multiplicity = graph.parameters[:, -2], graph.parameters[:, -1]
        by_charge, by_multiplicity = self.mix.of_parts(*self.tables())
        of_charge = take(by_charge, (charge - CHARGES[0]).long())
        of_multiplicity = take(by_multiplicity, (multiplicity - MULTIPLICITIES[0]).long())
        return self.act(of_charge + of_multiplicity)
