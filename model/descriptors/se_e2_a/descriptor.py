"""The se_e2_a descriptor (Zhang et al., NeurIPS 2018)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from ....runtime.declarations import NeighborList
from ...graph.graph import Graph
from ...graph.layout import take
from ...graph.prepare import Grouping, pair_table
from ...nn.mlp import storage_dtype
from ..base import EXCLUDED_PAIR_JUMPS, DescriptorConfig, Jump, check_axis_neuron
from ..parts.type_embedding import TypeNet, TypeNetConfig, pair_inputs
from ..parts.typed_slots import NetConfig, TypedSlots, TypedSlotsConfig


class EmbeddingConfig(NetConfig):
    """The keys of descriptors that embed each edge and contract the moments."""

    ALIASES: ClassVar[Mapping[str, str]] = {"n_axis_neuron": "axis_neuron"}

    axis_neuron: PositiveInt = 4
    type_one_side: bool = Field(False, description="Whether the embedding ignores the centre's type")
    type_embedding: TypeNetConfig | None = Field(None, description="Also read from model.type_embedding")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_axis_neuron(self.axis_neuron, self.neuron)
        return self


class SeE2AConfig(TypedSlotsConfig, EmbeddingConfig):
    def count_nets(self, n_types: int) -> int:
        return 0 if self.type_embedding else (n_types + len(self.absent_sel)) * (1 if self.type_one_side else n_types)

    def jumps(self) -> list[Jump]:
        return [EXCLUDED_PAIR_JUMPS] if self.exclude_types and not self.set_davg_zero else []


def contract(moments: Tensor, axis_neuron: int) -> tuple[Tensor, Tensor]:
    """A [N, 4, M] -> D = A^T A[:, :M2] flattened, and B [N, M, 3]."""
    return (moments.mT @ moments[..., :axis_neuron]).flatten(1), moments[:, 1:].mT


class SeE2A(TypedSlots):
    """A = (1/S) sum over slots of X (x) g(X[0]). Slots start empty, and each neighbour fills one.

    g is a net for each pair of types. With a type embedding Y it is one net of [X[0], Y_u, Y_t].
    """

    Config = SeE2AConfig
    NAME = "se_e2_a"
    HAS_PLAIN_INDICES = True
    keeps_type_in_vacuum = True  # its type embedding is always TensorFlow's

    config: SeE2AConfig
    has_slots: Tensor  # [T, U]; in a TensorFlow graph, an excluded pair has none

    def __init__(self, config: SeE2AConfig, type_map: list[str]) -> None:
        super().__init__(config, type_map)
        typed, stored = config.type_embedding, storage_dtype(config.precision)
        self.net_per_type = typed is None
        self.n_type_features = typed.neuron[-1] if typed else 0
        self.n_axes = config.neuron[-1]
        self.n_features = self.n_axes * config.axis_neuron + self.n_type_features
        if config.tensorflow:
            self.register_buffer("has_slots", ~pair_table(config.exclude_types, len(self.slots))[: self.n_types])
        self.type_embedding = TypeNet(typed, type_map, len(self.slots), stored) if typed else None
        net_of = self.nets_by_pair(config.type_one_side)
        self.make_nets(0 * net_of if typed else net_of, 1 + self.n_type_features * (1 if config.type_one_side else 2))

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        t, u = graph.types[graph.center], graph.types[graph.neighbor]
        X = self.environment(graph.vec, t).to(self.dtype)
        A = self.edge_moments(X * ~self.silenced[t, u, None] if self.config.exclude_types else X, X[:, :1], graph)
        vacant = (self.n_slots - graph["neighbor_counts"]).to(self.dtype)
        empty = (vacant[:, :, None] * take(self.empty_slots(), graph.center_types)).sum(1, keepdim=True)
        A = torch.cat([A[:, :1] + empty, A[:, 1:]], dim=1)
        D, B = contract(A / self.divisor, self.config.axis_neuron)
        if self.type_embedding:
            D = torch.cat([D, take(self.type_embedding(), graph.center_types).to(self.dtype)], dim=1)
        return D, B

    def edge_moments(self, X: Tensor, x: Tensor, graph: Graph) -> Tensor:
        """[N, 4, M]: the sum of X (x) g(x) over the edges of each centre."""
        if self.type_embedding:
            pair = graph.types[graph.center] * len(self.slots) + graph.types[graph.neighbor]
            x = torch.cat([x, take(self.type_inputs().flatten(0, 1), pair)], dim=1)
        return graph.summed_products(X, self.embedding(x, graph.groups("embedding")))

    def type_inputs(self) -> Tensor:
        """y [T, U, width], by the types of centre and neighbour."""
        assert self.type_embedding
        Y = self.type_embedding().to(self.dtype)
        return pair_inputs(Y[: self.n_types], Y, self.config.type_one_side)

    def of_pairs(self, x: Tensor, centers: slice = slice(None)) -> Tensor:
        if not self.type_embedding:
            return super().of_pairs(x, centers)
        x = x[:, None, :, None].expand(*self.net_of[centers].shape, -1, 1)
        y = self.type_inputs()[centers, :, None].expand(-1, -1, x.shape[2], -1)
        return self.embedding(torch.cat([x, y], dim=-1))

    def empty_slots(self) -> Tensor:
        """[T, U, M]: the first row of P, the term of one empty slot. Its other rows are zero."""
        z = self.environment.empty_slot().to(self.dtype)
        P = z[:, None] * self.of_pairs(z)[:, :, 0]
        return P * self.has_slots[..., None] if self.config.tensorflow else P

    def lists(self) -> list[NeighborList]:
        return [replace(edges, form="slots") for edges in super().lists()]

    def groupings(self) -> list[Grouping]:
        return [Grouping("embedding", self.net_of)]

    def type_vectors(self) -> Tensor | None:
        return self.type_embedding()[: self.n_types] if self.type_embedding else None

    def nets_for(self, kept: list[int]) -> list[int]:
        return [0] if self.type_embedding else self.pair_nets_for(kept, self.config.type_one_side)

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        config, weights = super().select_types(kept)
        if not self.type_embedding:
            return config, weights
        changes, own_weights = self.type_embedding.select_types(self.slot_order(kept))
        # Copies of types get no slots, as every slot counts in the results of the other types.
        n_distinct = len(set(kept))
        changes["sel"] = [self.slots[u] if k < n_distinct else 0 for k, u in enumerate(kept)]
        if "has_slots" in weights:
            weights["has_slots"][n_distinct:] = weights["has_slots"][:, n_distinct : len(kept)] = True
        return config.model_copy(update=changes), weights | own_weights
