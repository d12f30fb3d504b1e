"""What se_e2_a, se_e2_r and se_e3 share: slots for each type of neighbour, and nets that go by types."""

from collections.abc import Iterable
from typing import Any, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from ....runtime.declarations import NeighborList
from ...graph.graph import Graph
from ...graph.prepare import pair_table
from ...nn.activations import ActivationName
from ...nn.lookup import STRETCHES, Lookup
from ...nn.mlp import MLP, storage_dtype
from ..base import AutoSel, Descriptor, DescriptorConfig, NeighborCounts, auto_sel, check_radii, renumber_pairs
from .environment import Environment
from .tensorflow_rules import SlotRules

NO_LIMIT = 2**30 - 1


class NetConfig(DescriptorConfig):
    """The keys of a descriptor with one cutoff and one kind of embedding net."""

    rcut: PositiveFloat = Field(6.0, description="Cutoff, in Angstrom")
    rcut_smth: float = Field(0.5, description="Where the switch starts to fall, in Angstrom")
    neuron: list[PositiveInt] = Field([10, 20, 40], min_length=1, description="Widths of the embedding net")
    activation_function: ActivationName = "tanh"
    resnet_dt: bool = False

    @model_validator(mode="after")
    def _radii_are_in_order(self) -> Self:
        check_radii(self, "rcut_smth", "rcut")
        return self

    @property
    def cutoff(self) -> float:
        return self.rcut


class TypedSlotsConfig(NetConfig):
    sel: list[NonNegativeInt] | AutoSel = Field("auto", description="Slots for each type of neighbour")
    set_davg_zero: bool = False
    absent_sel: list[NonNegativeInt] = Field(
        [], description="Set by dpaot: the sel of types that were cut from the model, whose slots stay empty"
    )
    tensorflow: SlotRules | None = Field(None, description="Set by dpaot for a model from a TensorFlow graph")

    def count_nets(self, n_types: int) -> int:
        """Of those that a compressed graph has tables for."""
        raise NotImplementedError

    def check(self, n_types: int) -> None:
        super().check(n_types)
        if isinstance(self.sel, list) and (len(self.sel) != n_types or not sum(self.sel + self.absent_sel)):
            raise ValueError(f"descriptor.sel is {self.sel}; it needs {n_types} numbers, one per type, not all zero")
        if self.tensorflow:
            self.tensorflow.check_tables(self.count_nets(n_types), self.neuron[-1])

    def with_sel(self, counts: NeighborCounts) -> Self:
        if isinstance(self.sel, list):
            return self
        return self.model_copy(update={"sel": [auto_sel(self.sel, n) for n in counts(self.rcut)[0]]})


class TypedSlots(Descriptor):
    """A subclass calls `make_nets` in its constructor."""

    net_per_type = True

    n_slots: Tensor  # [U], for the U >= T types that have slots
    net_of: Tensor  # by two types
    silenced: Tensor  # [T, T]
    embedding: MLP | Lookup

    def __init__(self, config: Any, type_map: list[str]) -> None:
        super().__init__(config, type_map)
        self.config, self.n_types = config, len(type_map)
        self.slots: list[int] = config.sel + config.absent_sel
        self.divisor = (config.tensorflow and config.tensorflow.divisor) or sum(self.slots)
        self.dtype, stored = getattr(torch, config.precision), storage_dtype(config.precision)
        self.register_buffer("n_slots", torch.tensor(self.slots), persistent=False)
        self.register_buffer("silenced", pair_table(config.exclude_types, self.n_types), persistent=False)
        self.environment = Environment(self.n_types, config.rcut_smth, config.rcut, config.env_protection, stored)

    def make_nets(self, net_of: Tensor, n_inputs: int = 1, stretches: int = STRETCHES) -> None:
        config = self.config
        self.register_buffer("net_of", net_of, persistent=False)
        if config.tensorflow and config.tensorflow.table_rows:
            self.embedding = Lookup(config.tensorflow.table_rows, config.neuron[-1], stretches)
        else:
            options = config.activation_function, config.resnet_dt, *config.maker()
            self.embedding = MLP(int(net_of.max()) + 1, [n_inputs, *config.neuron], *options)

    def nets_by_pair(self, one_side: bool) -> Tensor:
        """[T, U], by the types of centre and neighbour."""
        t, u = torch.meshgrid(torch.arange(self.n_types), torch.arange(len(self.slots)), indexing="ij")
        return u.clone() if one_side else t + self.n_types * u

    def of_pairs(self, x: Tensor, centers: slice = slice(None)) -> Tensor:
        """g [T, U, K, M] for every pair of types, at the points x [T, K] of each type of centre among `centers`.

        Only for nets that go by `nets_by_pair`.
        """
        nets = self.net_of[centers]
        x = x[:, None, :, None].expand(*nets.shape, -1, 1)
        return self.embedding.through(x.flatten(0, 1), nets.flatten()).unflatten(0, nets.shape)

    def lists(self) -> list[NeighborList]:
        total = NO_LIMIT if self.config.tensorflow else sum(self.slots)
        return [NeighborList("edges", self.config.rcut, cap=self.slots, total_cap=total, n_counts=len(self.slots))]

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        def sample(graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
            t, u = graph.types[graph.center], graph.types[graph.neighbor]
            heard = ~self.silenced[t, u]
            return graph.vec[heard], t[heard], graph.center_types

        self.environment.fit(map(sample, graphs), sum(self.slots), self.config.set_davg_zero)

    def slot_order(self, kept: list[int]) -> list[int]:
        """The types that have slots, once only these are kept."""
        return kept + [u for u in range(len(self.slots)) if u not in kept]

    def nets_for(self, kept: list[int]) -> list[int]:
        """The nets that are then needed, in their new order."""
        raise NotImplementedError

    def pair_nets_for(self, kept: list[int], one_side: bool) -> list[int]:
        """`nets_for`, where the nets go by `nets_by_pair`."""
        order = self.slot_order(kept)
        return order if one_side else self.net_of[kept][:, order].T.flatten().tolist()

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        sel, nets = [self.slots[u] for u in self.slot_order(kept)], self.nets_for(kept)
        changes: dict[str, Any] = {
            "sel": sel[: len(kept)],
            "absent_sel": sel[len(kept) :],
            "exclude_types": renumber_pairs(self.config.exclude_types, kept),
        }
        weights = {key: value[kept] if "environment." in key else value for key, value in self.state_dict().items()}
        weights |= {f"embedding.{key}": value for key, value in self.embedding.select(nets).items()}
        if self.config.tensorflow:
            changes["tensorflow"] = self.config.tensorflow.for_nets(nets)
        if "has_slots" in weights:
            weights["has_slots"] = weights["has_slots"][kept][:, self.slot_order(kept)]
        return self.config.model_copy(update=changes), weights
