"""A pair table as one of the models of a sum."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from ....runtime.declarations import NeighborList
from ...descriptors.base import TotalSel
from ...descriptors.parts.environment import length
from ...graph.graph import Graph
from ...pair_terms.table import PairTable
from ...potential import Potential
from ...potential_config import PotentialConfig
from ..fitted.config import FittedConfig


class PairTabConfig(PotentialConfig):
    IGNORED: ClassVar[Collection[str]] = (
        *FittedConfig.IGNORED,
        *("smin_alpha", "sw_rmin", "sw_rmax", "pair_exclude_types", "atom_exclude_types"),
    )
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {**FittedConfig.UNSUPPORTED, "use_srtab": (None,)}

    tab_file: str = Field(description="The table, from the current folder")
    rcut: PositiveFloat = Field(description="Cutoff, in Angstrom")
    sel: TotalSel = Field("auto", description="A cap on neighbours, in an imported model alone")

    @property
    def cutoff(self) -> float:
        return self.rcut


class PairTab(Potential):
    Config = PairTabConfig
    config: PairTabConfig

    out_bias: Tensor  # [T, 1]

    def __init__(self, config: PairTabConfig, capped: bool = False, min_distance: float | None = None) -> None:
        super().__init__(config, capped, min_distance)
        self.table = PairTable(len(config.type_map))
        self.register_buffer("out_bias", torch.zeros(len(config.type_map), 1, dtype=torch.float64))
        cap = [config.sel] if capped and isinstance(config.sel, int) else []
        self.declare_lists([NeighborList("edges", config.rcut, cap=cap)])

    def forward(self, graph: Graph) -> dict[str, Tensor]:
        return {"atom_energy": self.table(length(graph.vec), graph) + self.out_bias[graph.center_types]}

    def select_types(self, kept: list[int]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        weights = {f"table.{key}": value for key, value in self.table.select_types(kept).items()}
        return {}, weights | {"out_bias": self.out_bias[kept]}
