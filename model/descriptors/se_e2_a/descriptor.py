"""The se_e2_a descriptor (Zhang et al., NeurIPS 2018)."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from ....runtime.declarations import NeighborList
from ...graph.graph import Graph
from ...graph.layout import take
from ...graph.prepare import Grouping, pair_table
from ...nn.activations import ActivationName
from ...nn.lookup import Lookup
from ...nn.mlp import MLP, random_source, storage_dtype
from ..base import (
    EXCLUDED_PAIR_JUMPS,
    AutoSel,
    Descriptor,
    DescriptorConfig,
    Jump,
    NeighborCounts,
    auto_sel,
    check_radii,
    renumber_pairs,
)
from ..parts.environment import Environment
from ..parts.tensorflow_rules import SlotRules
from ..parts.type_embedding import TypeNet, TypeNetConfig, pair_inputs

NO_LIMIT = 2**30 - 1


class EmbeddingConfig(DescriptorConfig):
    """The keys of descriptors that embed each edge and contract the moments."""

    ALIASES: ClassVar[Mapping[str, str]] = {"n_axis_neuron": "axis_neuron"}

    rcut: PositiveFloat = Field(6.0, description="Cutoff, in Angstrom")
    rcut_smth: float = Field(0.5, description="Where the switch starts to fall, in Angstrom")
    neuron: list[PositiveInt] = Field([10, 20, 40], min_length=1, description="Widths of the embedding net")
    axis_neuron: PositiveInt = 4
    activation_function: ActivationName = "tanh"
    resnet_dt: bool = False
    type_one_side: bool = Field(False, description="Whether the embedding ignores the centre's type")
    type_embedding: TypeNetConfig | None = Field(None, description="Also read from model.type_embedding")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_radii(self, "rcut_smth", "rcut")
        if self.axis_neuron > self.neuron[-1]:
            raise ValueError(f"axis_neuron ({self.axis_neuron}) must not exceed the last neuron ({self.neuron[-1]})")
        return self

    @property
    def cutoff(self) -> float:
        return self.rcut


class SeE2AConfig(EmbeddingConfig):
    sel: list[NonNegativeInt] | AutoSel = Field("auto", description="Slots for each type of neighbour")
    set_davg_zero: bool = False
    absent_sel: list[NonNegativeInt] = Field(
        [], description="Set by dpaot: the sel of types that were cut from the model, whose slots stay empty"
    )
    tensorflow: SlotRules | None = Field(None, description="Set by dpaot for a model from a TensorFlow graph")

    def check(self, n_types: int) -> None:
        super().check(n_types)
        if isinstance(self.sel, list) and (len(self.sel) != n_types or not sum(self.sel + self.absent_sel)):
            raise ValueError(f"descriptor.sel is {self.sel}; it needs {n_types} numbers, one per type, not all zero")
        if self.tensorflow:
            n_nets = (n_types + len(self.absent_sel)) * (1 if self.type_one_side else n_types)
            self.tensorflow.check_tables(0 if self.type_embedding else n_nets, self.neuron[-1])

    def with_sel(self, counts: NeighborCounts) -> Self:
        if isinstance(self.sel, list):
            return self
        return self.model_copy(update={"sel": [auto_sel(self.sel, n) for n in counts(self.rcut)[0]]})

    def jumps(self) -> list[Jump]:
        return [EXCLUDED_PAIR_JUMPS] if self.exclude_types and not self.set_davg_zero else []


def contract(moments: Tensor, axis_neuron: int) -> tuple[Tensor, Tensor]:
    """A [N, 4, M] -> D = A^T A[:, :M2] flattened, and B [N, M, 3]."""
    return (moments.mT @ moments[..., :axis_neuron]).flatten(1), moments[:, 1:].mT


class SeE2A(Descriptor):
    """A = (1/S) sum over slots of X (x) g(X[0]). Slots start empty, and each neighbour fills one.

    g is a net for each pair of types. With a type embedding Y it is one net of [X[0], Y_u, Y_t].
    """

    Config = SeE2AConfig
    NAME = "se_e2_a"
    HAS_PLAIN_INDICES = True
    keeps_type_in_vacuum = True  # its type embedding is always TensorFlow's

    sel: Tensor  # [U], the U >= T types that have slots
    net_of: Tensor  # [T, U], by the types of centre and neighbour
    silenced: Tensor  # [T, T]
    has_slots: Tensor  # [T, U]; in a TensorFlow graph, an excluded pair has none
    embedding: MLP | Lookup

    def __init__(self, config: SeE2AConfig, type_map: list[str]) -> None:
        super().__init__(config, type_map)
        assert isinstance(config.sel, list)
        self.config, self.n_types = config, len(type_map)
        self.slots = config.sel + config.absent_sel
        rules, typed = config.tensorflow, config.type_embedding
        self.divisor = (rules and rules.divisor) or sum(self.slots)
        self.net_per_type = typed is None
        self.n_type_features = typed.neuron[-1] if typed else 0
        self.n_axes = config.neuron[-1]
        self.n_features = self.n_axes * config.axis_neuron + self.n_type_features
        self.dtype, stored = getattr(torch, config.precision), storage_dtype(config.precision)

        t, u = torch.meshgrid(torch.arange(self.n_types), torch.arange(len(self.slots)), indexing="ij")
        net_of = 0 * u if typed else u.clone() if config.type_one_side else t + self.n_types * u
        self.register_buffer("net_of", net_of, persistent=False)
        self.register_buffer("sel", torch.tensor(self.slots), persistent=False)
        self.register_buffer("silenced", pair_table(config.exclude_types, self.n_types), persistent=False)
        if rules:
            self.register_buffer("has_slots", ~pair_table(config.exclude_types, len(self.slots))[: self.n_types])
        self.environment = Environment(self.n_types, config.rcut_smth, config.rcut, config.env_protection, stored)
        self.type_embedding = TypeNet(typed, type_map, len(self.slots), stored) if typed else None
        if rules and rules.table_rows:
            self.embedding = Lookup(rules.table_rows, self.n_axes)
        else:
            widths = [1 + self.n_type_features * (1 if config.type_one_side else 2), *config.neuron]
            options = config.activation_function, config.resnet_dt, stored, random_source(config.seed)
            self.embedding = MLP(int(net_of.max()) + 1, widths, *options)

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        t, u = graph.types[graph.center], graph.types[graph.neighbor]
        X = self.environment(graph.vec, t).to(self.dtype)
        A = self.edge_moments(X * ~self.silenced[t, u, None] if self.config.exclude_types else X, X[:, :1], graph)
        vacant = (self.sel - graph["neighbor_counts"]).to(self.dtype)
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
        """g [T, U, K, M] for every pair of types, at the points x [T, K] of each type of centre among `centers`."""
        nets = self.net_of[centers]
        x = x[:, None, :, None].expand(*nets.shape, -1, 1)
        if self.type_embedding:
            y = self.type_inputs()[centers, :, None].expand(-1, -1, x.shape[2], -1)
            return self.embedding(torch.cat([x, y], dim=-1))
        return self.embedding.through(x.flatten(0, 1), nets.flatten()).unflatten(0, nets.shape)

    def empty_slots(self) -> Tensor:
        """[T, U, M]: the first row of P, the term of one empty slot. Its other rows are zero."""
        z = self.environment.empty_slot().to(self.dtype)
        P = z[:, None] * self.of_pairs(z)[:, :, 0]
        return P * self.has_slots[..., None] if self.config.tensorflow else P

    def lists(self) -> list[NeighborList]:
        total = NO_LIMIT if self.config.tensorflow else sum(self.slots)
        return [
            NeighborList("edges", self.config.rcut, "slots", cap=self.slots, total_cap=total, n_counts=len(self.slots))
        ]

    def groupings(self) -> list[Grouping]:
        return [Grouping("embedding", self.net_of)]

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        def sample(graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
            t, u = graph.types[graph.center], graph.types[graph.neighbor]
            heard = ~self.silenced[t, u]
            return graph.vec[heard], t[heard], graph.center_types

        self.environment.fit(map(sample, graphs), sum(self.slots), self.config.set_davg_zero)

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        order = kept + [u for u in range(len(self.slots)) if u not in kept]
        sel = [self.slots[u] for u in order]
        changes: dict[str, Any] = {
            "sel": sel[: len(kept)],
            "absent_sel": sel[len(kept) :],
            "exclude_types": renumber_pairs(self.config.exclude_types, kept),
        }
        weights = {key: value[kept] if "environment." in key else value for key, value in self.state_dict().items()}
        nets = order if self.config.type_one_side else self.net_of[kept][:, order].T.flatten().tolist()
        if self.type_embedding:
            own_changes, own_weights = self.type_embedding.select_types(order)
            changes |= own_changes
            weights |= own_weights
        else:
            weights |= {f"embedding.{key}": value for key, value in self.embedding.select(nets).items()}
        if self.config.tensorflow:
            changes["tensorflow"] = self.config.tensorflow.for_nets(nets)
            weights["has_slots"] = self.has_slots[kept][:, order]
        return self.config.model_copy(update=changes), weights
