"""Several descriptors side by side."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, SerializeAsAny, field_validator, model_validator
from torch import Tensor, nn

from ...runtime.declarations import Input, NeighborList
from ..graph.graph import Graph, Views
from ..graph.prepare import Part
from ..schema import each_by_type
from .base import DESCRIPTORS, Descriptor, DescriptorConfig, Jump, NeighborCounts, without_caps
from .parts.typed_slots import NO_LIMIT

MAX_PARTS = 16
PartConfigs = list[SerializeAsAny[DescriptorConfig]]
Jumps = list[Jump]


class HybridConfig(DescriptorConfig):
    TAKES_PARTNERS: ClassVar[bool] = False

    list: PartConfigs = Field(min_length=1, max_length=MAX_PARTS, description="A whole section for each part")

    @field_validator("list", mode="before")
    @classmethod
    def _parts(cls, sections: Any) -> Any:
        kinds = {name: kind.Config for name, kind in DESCRIPTORS.items() if kind.CAN_BE_A_PART}
        return each_by_type(sections, kinds)

    @model_validator(mode="after")
    def _leaves_all_to_its_parts(self) -> Self:
        for key, field in DescriptorConfig.model_fields.items():
            if key != "type" and getattr(self, key) != field.default:
                raise ValueError(f"a hybrid has no '{key}' of its own; set it in the entries of its list")
        if len(self.inputs) > 1:
            raise ValueError("the parts of a hybrid differ in their default_chg_spin; give them the same")
        return self

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(dict.fromkeys(declared for part in self.list for declared in part.inputs))

    @property
    def cutoff(self) -> float:
        return max(part.cutoff for part in self.list)

    @property
    def precisions(self) -> set[str]:
        return {part.precision for part in self.list}

    def in_precision(self, precision: str) -> Self:
        return self.model_copy(update={"list": [part.in_precision(precision) for part in self.list]})

    def check(self, n_types: int) -> None:
        for part in self.list:
            part.check(n_types)
            if getattr(part, "type_embedding", None):
                raise ValueError("a part of a hybrid with a type_embedding section is not implemented in dpaot")

    def check_model(self, model: Any) -> None:
        for part in self.list:
            part.check_model(model)

    def with_sel(self, counts: NeighborCounts) -> Self:
        return self.model_copy(update={"list": [part.with_sel(counts) for part in self.list]})

    def sel_cutoffs(self) -> dict[str, float]:
        of_parts = enumerate(part.sel_cutoffs() for part in self.list)
        return {f"list.{k}.{key}": cutoff for k, cutoffs in of_parts for key, cutoff in cutoffs.items()}

    def jumps(self) -> Jumps:
        return [*dict.fromkeys(jump for part in self.list for jump in part.jumps())]


class Hybrid(Descriptor):
    """Each part sees the edges within its own cutoff. Their features are joined, and so are their axes."""

    Config = HybridConfig
    NAME = "hybrid"
    CAN_BE_A_PART = False

    def __init__(self, config: HybridConfig, type_map: list[str]) -> None:
        super().__init__(config, type_map)
        self.config = config
        members = [DESCRIPTORS[part.type](part, type_map) for part in config.list]
        self.members: Any = nn.ModuleList(members)
        self.n_features = sum(part.n_features for part in members)
        n_axes = [part.n_axes for part in members]
        self.n_axes = sum(n_axes) if all(n_axes) else 0
        self.halo_width = max(part.halo_width for part in members)
        self.net_per_type = all(part.net_per_type for part in members)

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        features, axes = [], []
        for k, part in enumerate(self.members):
            part.needs_axes = self.needs_axes
            D, B = part(graph.part(f"part{k}"))
            features.append(D.double())
            axes.append(B.double())
        return torch.cat(features, dim=1), torch.cat(axes, dim=1) if self.needs_axes else axes[0]

    def lists(self) -> list[NeighborList]:
        """DeePMD-kit's PyTorch backend first keeps as many of the nearest neighbours as any part could need."""
        if self._is_from_a_graph():
            return [NeighborList("edges", self.config.cutoff)]
        caps = [part.sel for part in self.members]
        total = sum(map(max, zip(*caps, strict=False))) if self.net_per_type else max(map(sum, caps))
        return [NeighborList("edges", self.config.cutoff, cap=[total])]

    def parts(self, capped: bool) -> list[Part]:
        if capped and not self._is_from_a_graph():
            self._refuse_jumps_within()
        found = []
        for k, part in enumerate(self.members):
            edges, *further = part.lists()
            edges = replace(edges, total_cap=NO_LIMIT, cap_key=f"list.{k}.{edges.cap_key}")
            lists = [edges, *further]
            found.append(Part(f"part{k}", lists if capped else without_caps(lists), part.groupings()))
        return found

    def _is_from_a_graph(self) -> bool:
        return any(getattr(part, "tensorflow", None) for part in self.config.list)

    def _refuse_jumps_within(self) -> None:
        """DeePMD-kit fills the spare slots of a part from beyond its cutoff. Only a smooth part does not notice."""
        for k, part in enumerate(self.config.list):
            if part.cutoff < self.config.cutoff and part.jumps():
                raise ValueError(
                    f"part {k} of its hybrid has a shorter cutoff than the model, and is not smooth there. "
                    "DeePMD-kit then counts atoms beyond that cutoff, which is not implemented in dpaot"
                )

    @property
    def sel(self) -> list[int]:
        return self.members[self._longest()].sel

    def part_for_srtab(self) -> int | None:
        return self._longest() if self._is_from_a_graph() else None

    def _longest(self) -> int:
        """The first part that has the model's cutoff."""
        return [part.cutoff for part in self.config.list].index(self.config.cutoff)

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        for k, part in enumerate(self.members):
            part.fit_statistics(Views(graphs, partial(Graph.part, name=f"part{k}")))

    def type_vectors(self) -> Tensor | None:
        of_parts = [vectors.double() for part in self.members if (vectors := part.type_vectors()) is not None]
        return torch.cat(of_parts, dim=1) if of_parts else None

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        configs = []
        weights: dict[str, Tensor] = {}
        for k, part in enumerate(self.members):
            config, own = part.select_types(kept)
            configs.append(config)
            weights |= {f"members.{k}.{key}": value for key, value in own.items()}
        return self.config.model_copy(update={"list": configs}), weights
