"""A descriptor and a head, joined."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from ....runtime.torch_private import shallow_copy
from ...descriptors import DESCRIPTORS
from ...descriptors.base import Descriptor, exclusions_among, without_caps
from ...descriptors.tabulation import tabulated
from ...graph.graph import Graph
from ...graph.prepare import Grouping
from ...heads import HEADS
from ...heads.energy import EnergyHead
from ...nn.lookup import Lookup
from ...pair_terms.handover import Handover
from ...potential import Potential, Tabulated
from ...potential_config import PotentialConfig
from .config import FittedConfig


class Fitted(Potential):
    Config: ClassVar[type[PotentialConfig]] = FittedConfig
    config: FittedConfig

    def __init__(self, config: FittedConfig, capped: bool = False, min_distance: float | None = None) -> None:
        super().__init__(config, capped, min_distance)
        self.descriptor = DESCRIPTORS[config.descriptor.type](config.descriptor, config.type_map)
        self.head = HEADS[config.fitting_net.type](config.fitting_net, len(config.type_map), self.descriptor)
        self.descriptor.needs_axes = self.head.READS_AXES
        self.halo_width = self.descriptor.halo_width
        self.has_plain_indices = self.descriptor.HAS_PLAIN_INDICES and not config.use_srtab
        self.has_output[config.atom_exclude_types] = False
        self._deleted_pairs = config.pair_exclude_types
        self.handover = None
        if config.sw_rmin is not None and config.sw_rmax is not None:
            switching = config.sw_rmin, config.sw_rmax, config.smin_alpha, config.srtab_floor
            self.handover = Handover(len(config.type_map), config.cutoff, *switching)
        self._declare_lists_of_parts()

    def _declare_lists_of_parts(self) -> None:
        lists = self.descriptor.lists()
        edges, *further = lists if self.capped else without_caps(lists)
        edges = replace(edges, exclusions=(*edges.exclusions, *self._deleted_pairs))
        fitting = Grouping("fitting", torch.arange(self.head.net.n_nets))
        groupings = [fitting, *self.descriptor.groupings()]
        self.declare_lists([edges, *further], groupings, self.descriptor.parts(self.capped))

    def forward(self, graph: Graph) -> dict[str, Tensor]:
        features, axes = self.describe(graph)
        if self.handover is None:
            rows = self.head(features, axes, graph)
        else:
            assert isinstance(self.head, EnergyHead)
            of_net = self.head.without_offsets(features, graph)
            part = self.descriptor.part_for_srtab()
            edges = graph if part is None else graph.part(self.parts[part].name)
            rows = self.handover(of_net, edges) + self.offsets[graph.center_types]
        return {self.config.outputs[0].name: rows * self.has_output[graph.center_types, None]}

    def describe(self, graph: Graph) -> tuple[Tensor, Tensor]:
        return self.descriptor(graph)

    def features_of(self, graph: Graph) -> tuple[Tensor, Tensor]:
        features, _ = self.describe(graph)
        return features, self.head.last_hidden(features, graph)

    def type_vectors(self) -> Tensor:
        vectors = self.descriptor.type_vectors()
        if vectors is None:
            raise ValueError(f"the descriptor {self.family} has no type embedding")
        return vectors

    def check_new_types(self) -> None:
        for part in self.descriptor.modules():
            if isinstance(part, Descriptor) and part.type_vectors() is None:
                raise ValueError(f"{part.NAME} has no type embedding, which new elements need; train a new model")
            if isinstance(part, Lookup):
                raise ValueError("a compressed model cannot learn new elements; start from the uncompressed one")
        if self.handover:
            raise ValueError("the model's pair table has no columns for new elements; train a new model")

    @property
    def family(self) -> str:
        return self.descriptor.NAME

    @property
    def sel(self) -> list[int]:
        return self.descriptor.sel

    @property
    def offsets(self) -> Tensor:
        return self.head.out_bias

    @property
    def scales(self) -> Tensor | None:
        return self.head.scales

    @property
    def has_one_offset(self) -> bool:
        return self.head.has_one_offset

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        self.descriptor.fit_statistics(graphs)

    def fit_inputs(self, mean: Tensor, deviation: Tensor) -> None:
        n_used = self.config.fitting_net.n_inputs
        self.head.parameter_mean.copy_(mean[:n_used])
        self.head.parameter_inverse_std.copy_(1 / deviation[:n_used])

    def usual_inputs(self) -> tuple[Tensor, Tensor]:
        mean, deviation = super().usual_inputs()
        n_used = self.config.fitting_net.n_inputs
        mean[:n_used] = self.head.parameter_mean
        deviation[:n_used] = 1 / self.head.parameter_inverse_std
        if self.config.descriptor.inputs:
            mean[self.columns_of("charge_spin")] = torch.tensor(self.info.default_of("charge_spin") or [0, 1])
        return mean, deviation

    def select_types(self, kept: list[int]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        descriptor, descriptor_weights = self.descriptor.select_types(kept)
        changes = {
            "descriptor": descriptor,
            "fitting_net": self.head.config_for(kept),
            **exclusions_among(self.config, kept),
        }
        weights = {f"descriptor.{key}": value for key, value in descriptor_weights.items()}
        weights |= {f"head.{key}": value for key, value in self.head.select_types(kept).items()}
        if self.handover:
            weights |= {f"handover.{key}": value for key, value in self.handover.select_types(kept).items()}
        return changes, weights

    def tabulated(self, shortest_distance: float) -> Tabulated | None:
        descriptor = tabulated(self.descriptor, shortest_distance)
        if descriptor is None:
            return None
        view = shallow_copy(self)
        view.descriptor = descriptor
        view._declare_lists_of_parts()
        view.prepare.to(self.has_output.device)
        return Tabulated(view, descriptor)
