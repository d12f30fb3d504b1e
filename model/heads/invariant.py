"""The `property` and `dos` heads: some numbers for each atom, which no rotation changes."""

from dataclasses import replace
from typing import ClassVar

import torch
from pydantic import Field, PositiveInt, field_validator
from torch import Tensor

from ...runtime.declarations import Output, summed_output
from ..descriptors.base import Descriptor
from ..graph.graph import Graph
from .base import Head, HeadConfig

# What data sets hold besides labels.
TAKEN_LABELS = ("coord", "box", "types", "real_atom_types", "fparam", "aparam", "charge_spin", "spin", "hessian")
RESERVED = ("frame", "unmasked", "n_unmasked", "out_std", "pref", "atom_pref", "atomic_weight")  # by the losses


class DosConfig(HeadConfig):
    OUTPUT_KEYS: ClassVar[tuple[str, ...]] = ("numb_dos",)

    numb_dos: PositiveInt = Field(300, description="Energy bins")

    @property
    def outputs(self) -> tuple[Output, ...]:
        return summed_output("dos", self.numb_dos, "dos", "atom_dos")


class DosHead(Head):
    Config = DosConfig

    def __init__(self, config: DosConfig, n_types: int, descriptor: Descriptor) -> None:
        super().__init__(config, n_types, descriptor, config.numb_dos)

    def forward(self, features: Tensor, axes: Tensor, graph: Graph) -> Tensor:
        t = graph.center_types
        return self.run_net(features, graph) + self.net_bias[t] + self.out_bias[t]


class PropertyConfig(HeadConfig):
    OUTPUT_KEYS: ClassVar[tuple[str, ...]] = ("property_name", "task_dim", "intensive")

    property_name: str = Field(min_length=1, description="The name of its label in the data")
    task_dim: PositiveInt = Field(1, description="How many numbers it has")
    intensive: bool = Field(False, description="The mean over the atoms, in place of their sum")
    distinguish_types: bool = Field(True, description="An offset for each type, and not one for all")

    @field_validator("property_name")
    @classmethod
    def _is_free(cls, name: str) -> str:
        if name in TAKEN_LABELS:
            raise ValueError(f"'{name}' means something else in data sets; rename the label")
        if name in RESERVED:
            raise ValueError(f"the name '{name}' is reserved; rename the label")
        return name

    @property
    def outputs(self) -> tuple[Output, ...]:
        rows, total = summed_output("property", self.task_dim, self.property_name, f"atom_{self.property_name}")
        return rows, replace(total, is_mean=self.intensive)


class PropertyHead(Head):
    Config = PropertyConfig

    out_std: Tensor  # [T, task_dim]

    def __init__(self, config: PropertyConfig, n_types: int, descriptor: Descriptor) -> None:
        super().__init__(config, n_types, descriptor, config.task_dim)
        self.register_buffer("out_std", torch.ones(n_types, config.task_dim, dtype=torch.float64))
        self.has_one_offset = not config.distinguish_types

    @property
    def scales(self) -> Tensor:
        return self.out_std

    def forward(self, features: Tensor, axes: Tensor, graph: Graph) -> Tensor:
        t = graph.center_types
        return (self.run_net(features, graph) + self.net_bias[t]) * self.out_std[t] + self.out_bias[t]
