"""The energy head."""

from typing import ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor

from ...runtime.declarations import ENERGY_OUTPUTS, Output
from ..descriptors.base import Descriptor
from ..graph.graph import Graph
from .base import Head, HeadConfig


class EnergyConfig(HeadConfig):
    atom_ener: list[float | None] = Field(
        [],
        description="The energy of a lone atom of each type, in eV, or null to leave it free",
    )
    pins_lone_atoms: bool = Field(
        False, description="Set by dpaot: atom_ener goes by type, and its vacuum keeps the centre's type embedding"
    )
    use_aparam_as_mask: bool = False

    @property
    def outputs(self) -> tuple[Output, ...]:
        return ENERGY_OUTPUTS

    @property
    def n_inputs(self) -> int:
        return self.numb_fparam if self.use_aparam_as_mask else super().n_inputs

    def check(self, n_types: int) -> None:
        if len(self.atom_ener) > n_types:
            raise ValueError(f"fitting_net.atom_ener has {len(self.atom_ener)} entries for {n_types} types")

    def select_types(self, kept: list[int]) -> Self:
        entries = dict(enumerate(self.atom_ener))
        # A type past the end of the list subtracts the vacuum if any type does.
        unlisted = 0.0 if any(value is not None for value in self.atom_ener) else None
        return self.model_copy(update={"atom_ener": [entries.get(t, unlisted) for t in kept] if entries else []})


class EnergyHead(Head):
    Config: ClassVar[type[HeadConfig]] = EnergyConfig

    subtracts_vacuum: Tensor  # [T]
    net_scale: Tensor  # [T]; only TensorFlow applies out_std
    in_vacuum: Tensor  # [n_features]: those that are not set to zero. TensorFlow keeps the centre's type embedding

    def __init__(self, config: EnergyConfig, n_types: int, descriptor: Descriptor) -> None:
        super().__init__(config, n_types, descriptor)
        self.has_vacuum = any(value is not None for value in config.atom_ener)
        by_type = descriptor.net_per_type or config.pins_lone_atoms
        exempt = [t for t, value in enumerate(config.atom_ener) if value is None and by_type]
        subtracts = [self.has_vacuum and t not in exempt for t in range(n_types)]
        self.register_buffer("subtracts_vacuum", torch.tensor(subtracts), persistent=False)
        self.register_buffer("net_scale", torch.ones(n_types, dtype=torch.float64), persistent=config.tensorflow)
        self.keeps_type = config.tensorflow or config.pins_lone_atoms or descriptor.keeps_type_in_vacuum
        n_zeroed = descriptor.n_features - (descriptor.n_type_features if self.keeps_type else 0)
        self.register_buffer("in_vacuum", torch.arange(descriptor.n_features) >= n_zeroed, persistent=False)

    def forward(self, features: Tensor, axes: Tensor, graph: Graph) -> Tensor:
        return self.without_offsets(features, graph) + self.out_bias[graph.center_types]

    def without_offsets(self, features: Tensor, graph: Graph) -> Tensor:
        t = graph.center_types
        energy = self.run_net(features, graph)
        if self.has_vacuum:
            vacuum = features * self.in_vacuum if self.keeps_type else torch.zeros_like(features)
            energy = energy - self.subtracts_vacuum[t, None] * self.run_net(vacuum, graph)
        if self.config.tensorflow:
            energy = energy * self.net_scale[t, None]
        return energy + self.net_bias[t]

    def config_for(self, kept: list[int]) -> HeadConfig:
        config = self.config.select_types(kept)
        # Where types share a net, one entry has them all subtract the vacuum, and that entry may be dropped.
        if self.subtracts_vacuum[kept].any() and all(value is None for value in config.atom_ener):
            return config.model_copy(update={"atom_ener": [0.0] * len(kept)})
        return config
