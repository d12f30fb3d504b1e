"""The DPA-2 descriptor (Zhang et al., npj Comput. Mater. 2024)."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from ....runtime.declarations import NeighborList
from ...graph.graph import Graph
from ...graph.layout import take
from ...nn.activations import Activation, ActivationName
from ...nn.layers import Linear
from ...schema import Section
from ..base import EXCLUDED_PAIR_JUMPS, Jump, NeighborCounts, TotalSel, check_axis_neuron, check_radii, resolved
from ..parts.environment import Environment
from ..parts.slots import Slots
from ..parts.three_body import ThreeBody
from ..parts.two_body import ORDER_DEPENDENT, TwoBody
from ..parts.type_embedding import TypedConfig, TypedDescriptor
from ..se_e2_a.descriptor import contract
from .repformer import Repformer, RepformerConfig, first_moment


class RepinitConfig(Section):
    rcut: PositiveFloat = Field(description="The model's cutoff, in Angstrom")
    rcut_smth: float
    nsel: TotalSel
    neuron: list[PositiveInt] = Field([25, 50, 100], min_length=1)
    axis_neuron: PositiveInt = 16
    tebd_dim: PositiveInt = Field(8, description="Width of the type embedding")
    tebd_input_mode: Literal["concat", "strip"] = "concat"
    activation_function: ActivationName = "tanh"
    resnet_dt: bool = False
    type_one_side: bool = False
    set_davg_zero: bool = True
    use_three_body: bool = False
    three_body_rcut: PositiveFloat = 4.0
    three_body_rcut_smth: float = 0.5
    three_body_sel: TotalSel = 40
    three_body_neuron: list[PositiveInt] = Field([2, 4, 8], min_length=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_radii(self, "rcut_smth", "rcut")
        if self.use_three_body:
            check_radii(self, "three_body_rcut_smth", "three_body_rcut")
            if self.three_body_rcut > self.rcut:
                raise ValueError("a three_body_rcut above rcut is not implemented in dpaot")
        check_axis_neuron(self.axis_neuron, self.neuron)
        if not self.set_davg_zero and self.tebd_input_mode == "concat":
            raise ValueError(ORDER_DEPENDENT)
        return self


class DPA2Config(TypedConfig):
    ALIASES: ClassVar[Mapping[str, str]] = {"repformer_add_type_ebd_to_seq": "add_tebd_to_repinit_out"}
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {"smooth": (True,)}

    repinit: RepinitConfig
    repformer: RepformerConfig
    add_tebd_to_repinit_out: bool = False

    @model_validator(mode="after")
    def _nested(self) -> Self:
        if self.repformer.rcut > self.repinit.rcut:
            raise ValueError("repformer.rcut must not exceed repinit.rcut")
        return self

    @property
    def cutoff(self) -> float:
        return self.repinit.rcut

    def with_sel(self, counts: NeighborCounts) -> Self:
        config = self.model_copy(deep=True)
        for section in (config.repinit, config.repformer):
            section.nsel = resolved(section.nsel, counts, section.rcut)
        config.repinit.three_body_sel = resolved(self.repinit.three_body_sel, counts, self.repinit.three_body_rcut)
        return config

    def sel_cutoffs(self) -> dict[str, float]:
        cutoffs = {"repinit.nsel": self.repinit.rcut, "repformer.nsel": self.repformer.rcut}
        if self.repinit.use_three_body:
            cutoffs["repinit.three_body_sel"] = self.repinit.three_body_rcut
        return cutoffs

    def jumps(self) -> list[Jump]:
        return [EXCLUDED_PAIR_JUMPS] if self.exclude_types and not self.repinit.set_davg_zero else []


class DPA2(TypedDescriptor):
    """Two- and three-body sums give each atom a state, and repformer layers pass messages between atoms."""

    Config = DPA2Config
    NAME = "dpa2"
    UNSHARED_WEIGHTS = ("type_to_node.",)

    def __init__(self, config: DPA2Config, type_map: list[str]) -> None:
        init, former, make = config.repinit, config.repformer, config.maker()
        assert isinstance(init.nsel, int)
        super().__init__(config, type_map, init.tebd_dim, former.g1_dim, make)
        self.n_axes, self.halo_width = former.g2_dim, former.g1_dim
        self.act = Activation(former.activation_function)
        self.two_body = TwoBody(init, self.n_types, init.nsel, config.env_protection, True, make)
        self.three_body = None
        if init.use_three_body:
            radii = init.three_body_rcut_smth, init.three_body_rcut
            environment = Environment(self.n_types, *radii, config.env_protection, make.dtype)
            self.three_body = ThreeBody(init, environment, int(init.three_body_sel), init.three_body_neuron, make)
        shared = (init.three_body_rcut, init.three_body_sel) == (former.rcut, former.nsel)
        self.three_body_list = "messages" if shared else "triplets"

        D, width = former.g1_dim, init.neuron[-1] * init.axis_neuron + init.use_three_body * init.three_body_neuron[-1]
        self.to_node = Linear(width, D, make, bias=False) if width != D else None
        if self.to_node:
            bound = math.sqrt(6 / (width + D))
            self.to_node.matrix.data.uniform_(-bound, bound, generator=make.random)
        self.type_to_node = Linear(init.tebd_dim, D, make, bias=False) if config.add_tebd_to_repinit_out else None
        self.environment = Environment(self.n_types, former.rcut_smth, former.rcut, config.env_protection, make.dtype)
        self.to_edge = Linear(1, former.g2_dim, make)
        self.layers = nn.ModuleList(Repformer(former, k == former.nlayers - 1, make) for k in range(former.nlayers))

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        Y = self.type_embedding()
        own, slots = take(Y, graph.center_types), Slots(graph, "messages", self.environment)
        x = self.surroundings(graph, Y)
        x = self.to_node(x) if self.to_node else x
        n = self.act(x + self.type_to_node(own) if self.type_to_node else x)
        g = self.act(self.to_edge(slots.X[..., :1]))
        for layer in self.layers:
            n, g = layer(n, graph.halo(n), g, slots)
        return self.with_own_type(n, own), first_moment(g, slots, self.config.repformer).mT

    def surroundings(self, graph: Graph, Y: Tensor) -> Tensor:
        slots = self.two_body.slots(graph)
        G = self.two_body.embed(slots.X[..., :1], slots.w, slots.t, slots.u, Y)
        two, _ = contract(
            self.two_body.moments(graph, slots, G, self.two_body.empty_slot(Y)), self.config.repinit.axis_neuron
        )
        if self.three_body is None:
            return two
        return torch.cat(
            [two, self.three_body(Slots(graph, self.three_body_list, self.three_body.environment), Y)], dim=1
        )

    def lists(self) -> list[NeighborList]:
        init, former = self.config.repinit, self.config.repformer
        excluded = self.config.exclude_types
        lists = [
            NeighborList("edges", init.rcut, cap=[init.nsel], n_counts=1),
            NeighborList(TwoBody.LIST, init.rcut, "slots", excluded),
            NeighborList("messages", former.rcut, "slots", excluded, cap=[former.nsel], cap_key="repformer.nsel"),
        ]
        if self.three_body and self.three_body_list != "messages":
            cutoff, cap = init.three_body_rcut, [init.three_body_sel]
            lists.append(NeighborList(self.three_body_list, cutoff, "slots", excluded, cap, cap_key="three_body_sel"))
        return lists

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        def fit(environment: Environment, name: str, n_slots: int, zero_mean: bool) -> None:
            environment.fit((Slots(graph, name, environment).sample() for graph in graphs), n_slots, zero_mean)

        init, former = self.config.repinit, self.config.repformer
        self.two_body.fit_statistics(graphs)
        fit(self.environment, "messages", former.nsel, former.set_davg_zero)
        if self.three_body:
            fit(self.three_body.environment, self.three_body_list, init.three_body_sel, init.set_davg_zero)
