"""The se_e2_a descriptor (Zhang et al., NeurIPS 2018)."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from ...runtime.forces import sum_into
from ..activations import ActivationName
from ..environment import Environment
from ..foreign import ForeignState
from ..graph import Graph, pair_table
from ..indexing import count_neighbors, group_by_net, group_in_fixed_rows, slots_by_center
from ..layout import take
from ..mlp import MLP, random_source, storage_dtype
from .base import AutoSel, Descriptor, DescriptorConfig, NeighborCounts, auto_sel, check_radii, renumber_pairs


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

    def check(self, n_types: int) -> None:
        super().check(n_types)
        if isinstance(self.sel, list) and (len(self.sel) != n_types or not sum(self.sel + self.absent_sel)):
            raise ValueError(f"descriptor.sel is {self.sel}; it needs {n_types} numbers, one per type, not all zero")

    def with_sel(self, counts: NeighborCounts) -> Self:
        if isinstance(self.sel, list):
            return self
        return self.model_copy(update={"sel": [auto_sel(self.sel, n) for n in counts(self.rcut)[0]]})


def contract(moments: Tensor, axis_neuron: int) -> tuple[Tensor, Tensor]:
    """A [N, 4, M] -> D = A^T A[:, :M2] flattened, and B [N, M, 3]."""
    return (moments.mT @ moments[..., :axis_neuron]).flatten(1), moments[:, 1:].mT


class SeE2A(Descriptor):
    """A = (1/S) sum over slots of X (x) g(X[0]). Slots start empty, and each neighbour fills one."""

    Config = SeE2AConfig
    NAME = "se_e2_a"
    NET_PER_TYPE = HAS_PLAIN_INDICES = True
    FOREIGN: ClassVar[Mapping[str, str]] = {"environment": "sea", "embedding": "sea.filter_layers"}

    sel: Tensor  # [U], the U >= T types that have slots
    net_of: Tensor  # [T, U], by the types of centre and neighbour
    silenced: Tensor  # [T, T]

    def __init__(self, config: SeE2AConfig, type_map: list[str]) -> None:
        super().__init__(config, type_map)
        assert isinstance(config.sel, list)
        self.config, self.n_types = config, len(type_map)
        self.slots = config.sel + config.absent_sel
        self.n_axes, self.n_features = config.neuron[-1], config.neuron[-1] * config.axis_neuron
        self.dtype, stored = getattr(torch, config.precision), storage_dtype(config.precision)

        t, u = torch.meshgrid(torch.arange(self.n_types), torch.arange(len(self.slots)), indexing="ij")
        self.register_buffer("net_of", u.clone() if config.type_one_side else t + self.n_types * u, persistent=False)
        self.register_buffer("sel", torch.tensor(self.slots), persistent=False)
        self.register_buffer("silenced", pair_table(config.exclude_types, self.n_types), persistent=False)
        self.environment = Environment(self.n_types, config.rcut_smth, config.rcut, config.env_protection, stored)
        self.embedding = MLP(
            int(self.net_of.max()) + 1,
            [1, *config.neuron],
            config.activation_function,
            config.resnet_dt,
            stored,
            random_source(config.seed),
        )

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        t, u = graph.types[graph.center], graph.types[graph.neighbor]
        X = self.environment(graph.vec, t).to(self.dtype)
        A = self.edge_moments(X * ~self.silenced[t, u, None] if self.config.exclude_types else X, X[:, :1], graph)
        vacant = (self.sel - graph["neighbor_counts"]).to(self.dtype)
        empty = (vacant[:, :, None] * take(self.empty_slots(), graph.center_types)).sum(1, keepdim=True)
        A = torch.cat([A[:, :1] + empty, A[:, 1:]], dim=1)
        return contract(A / sum(self.slots), self.config.axis_neuron)

    def edge_moments(self, X: Tensor, x: Tensor, graph: Graph) -> Tensor:
        """[N, 4, M]: the sum of X (x) g(x) over the edges of each centre."""
        return graph.summed_products(X, self.embedding(x, graph.groups("embedding")))

    def empty_slots(self) -> Tensor:
        """[T, U, M]: the first row of P, the term of one empty slot. Its other rows are zero."""
        z = self.environment.empty_slot().to(self.dtype)[:, None].expand(*self.net_of.shape, 1)
        return z * self.embedding.through(z.reshape(-1, 1, 1), self.net_of.flatten()).view(*self.net_of.shape, -1)

    @property
    def cap(self) -> list[int]:
        return self.slots

    def indexer(self, capped: bool, deleted: Tensor) -> nn.Module:
        return _Indexer(self.net_of)

    def plain_indices(self, types: Tensor, center: Tensor, neighbor: Tensor, n_centers: int) -> dict[str, Tensor]:
        u, n_nets = types[neighbor], self.embedding.n_nets
        pools = (u[:, None] == torch.arange(len(self.slots))).long()
        groups = group_in_fixed_rows("embedding", self.net_of[types[center], u], n_nets) if n_nets > 1 else {}
        return {"neighbor_counts": sum_into(pools, center, n_centers), **groups}

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        def sample(graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
            t, u = graph.types[graph.center], graph.types[graph.neighbor]
            heard = ~self.silenced[t, u]
            return graph.vec[heard], t[heard], graph.center_types

        self.environment.fit(map(sample, graphs), sum(self.slots), self.config.set_davg_zero)

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        order = kept + [u for u in range(len(self.slots)) if u not in kept]
        sel = [self.slots[u] for u in order]
        changes = {"sel": sel[: len(kept)], "absent_sel": sel[len(kept) :]}
        config = self.config.model_copy(
            update={**changes, "exclude_types": renumber_pairs(self.config.exclude_types, kept)}
        )
        nets = order if config.type_one_side else self.net_of[kept][:, order].T.flatten().tolist()
        state = self.state_dict()
        return config, {key: value[nets if key.startswith("embedding") else kept] for key, value in state.items()}

    @classmethod
    def import_config(cls, section: dict[str, Any], state: ForeignState) -> dict[str, Any]:
        defaults = {"type_one_side": True, "neuron": [25, 50, 100], "axis_neuron": 16}  # of old frozen files
        return {**defaults, **section, **state.within("sea").settings(*defaults)}


class _Indexer(nn.Module):
    net_of: Tensor

    def __init__(self, net_of: Tensor) -> None:
        super().__init__()
        self.register_buffer("net_of", net_of, persistent=False)
        self.n_nets = int(net_of.max()) + 1

    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, n_centers: int
    ) -> tuple[dict[str, Tensor], str]:
        u, n_pools = types[neighbor], self.net_of.size(1)
        indices = slots_by_center("slots", center, n_centers)
        indices["neighbor_counts"] = count_neighbors(center, u, n_centers, n_pools)
        if self.n_nets > 1:
            indices.update(group_by_net("embedding", self.net_of[types[center], u], self.n_nets))
        return indices, ""
