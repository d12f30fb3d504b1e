"""The DPA-3 descriptor (Zhang et al., 2025)."""

import math
from collections.abc import Collection, Iterable
from typing import ClassVar, Self

from torch import Tensor, nn

from ....runtime.declarations import CHARGES, MULTIPLICITIES, NeighborList
from ...graph.graph import Graph
from ...graph.layout import take
from ...nn.activations import Activation, ActivationName
from ...nn.layers import Linear, Maker
from ..base import Jump, NeighborCounts, resolved
from ..parts.charge_spin import ChargeSpin, ChargeSpinKeys
from ..parts.environment import Environment, exponential_switch, length, switch
from ..parts.type_embedding import TypedConfig, TypedDescriptor, TypeEmbedding
from .repflow import Geometry, Repflow, RepflowConfig


class DPA3Config(TypedConfig, ChargeSpinKeys):
    IGNORED: ClassVar[Collection[str]] = ("use_loc_mapping",)

    repflow: RepflowConfig
    activation_function: ActivationName = "silu"
    concat_output_tebd: bool = False

    @property
    def cutoff(self) -> float:
        return self.repflow.e_rcut

    def with_sel(self, counts: NeighborCounts) -> Self:
        flow = self.repflow
        sels = {"e_sel": resolved(flow.e_sel, counts, flow.e_rcut), "a_sel": resolved(flow.a_sel, counts, flow.a_rcut)}
        return self.model_copy(update={"repflow": flow.model_copy(update=sels)})

    def sel_cutoffs(self) -> dict[str, float]:
        cutoffs = {"repflow.e_sel": self.repflow.e_rcut}
        if self.repflow.update_angle:
            cutoffs["repflow.a_sel"] = self.repflow.a_rcut
        return cutoffs

    def jumps(self) -> list[Jump]:
        flow, found = self.repflow, []
        if flow.update_angle and not flow.smooth_edge_update:
            found.append(Jump("a neighbour crosses a_rcut", "set descriptor.repflow.smooth_edge_update to true"))
        # From this ratio on, the exponential switch is above 1e-4 at its cutoff.
        for kind in ("e", "a") if flow.update_angle else ("e",):
            inner, outer = getattr(flow, f"{kind}_rcut_smth"), getattr(flow, f"{kind}_rcut")
            if flow.use_exp_switch and inner > 0.9 * outer:
                remedy = f"lower descriptor.repflow.{kind}_rcut_smth to {0.88 * outer:.2f}"
                found.append(Jump(f"a neighbour crosses {kind}_rcut", remedy))
        return found


class OneHotChargeSpin(ChargeSpin):
    def __init__(self, width: int, act: Activation, make: Maker) -> None:
        super().__init__(width, act, make)
        self.charge = TypeEmbedding(list(map(str, CHARGES)), width, False, False, make)
        self.multiplicity = TypeEmbedding(list(map(str, MULTIPLICITIES)), width, False, False, make)

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.charge(), self.multiplicity()


class DPA3(TypedDescriptor):
    Config = DPA3Config
    NAME = "dpa3"
    UNSHARED_WEIGHTS = ("charge_spin.",)

    def __init__(self, config: DPA3Config, type_map: list[str]) -> None:
        flow, make = config.repflow, config.maker()
        super().__init__(config, type_map, flow.n_dim, flow.n_dim, make)
        self.n_axes = flow.e_dim
        self.halo_width = flow.n_dim if flow.nlayers > 1 or config.add_chg_spin_ebd else 0
        self.act = Activation(config.activation_function)
        self.switch = exponential_switch if flow.use_exp_switch else switch
        radii = flow.e_rcut_smth, flow.e_rcut
        self.environment = Environment(self.n_types, *radii, config.env_protection, make.dtype, self.switch)
        self.to_edge = Linear(1, flow.e_dim, make)
        self.to_angle = Linear(1, flow.a_dim, make, bias=False)
        self.layers = nn.ModuleList(Repflow(flow, self.act, make) for _ in range(flow.nlayers))
        self.charge_spin = OneHotChargeSpin(flow.n_dim, self.act, make) if config.add_chg_spin_ebd else None

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        flow, Y = self.config.repflow, self.type_embedding()
        vec = graph.vec.to(Y.dtype)
        X, r = self.environment(vec, graph.types[graph.center]), length(vec)
        geometry = Geometry(graph, self.environment.weight(vec), X[:, 1:], flow)
        own = take(Y, graph.center_types)
        if self.charge_spin is None:
            n, n_all = take(self.act(Y), graph.center_types), take(self.act(Y), graph.types)
        else:
            own = own + self.charge_spin(graph)
            n = self.act(own)
            n_all = graph.halo(n)
        g = self.to_edge(r) if flow.edge_init_use_dist else self.act(self.to_edge(X[:, :1]))
        a = r
        if flow.update_angle:
            geometry.u = self.switch(take(r, graph["angular.edge"]), flow.a_rcut_smth, flow.a_rcut)
            d = take(vec / (r + 1e-6), graph["angular.edge"])
            cosine = (take(d, graph["angular.first"]) * take(d, graph["angular.second"])).sum(1, keepdim=True)
            a = self.to_angle((1 - 1e-6) / math.sqrt(math.pi) * cosine)

        # An update is made only if a later one, or the output, reads it.
        edge_layers = len(self.layers) - (not self.needs_axes)
        for k, layer in enumerate(self.layers):
            assert isinstance(layer, Repflow)
            n_all = graph.halo(n) if k else n_all
            if flow.sequential_update:
                n, g, a = layer.in_sequence(n, n_all, g, a, geometry)
                continue
            n, g, a = (
                layer.nodes(n, n_all, g, geometry),
                layer.edges(n, n_all, g, a, geometry) if k < edge_layers else g,
                layer.angles(n, g, a, geometry) if k + 1 < edge_layers and flow.update_angle else a,
            )
        axes = geometry.first_moment(geometry.slots.spread(g)).mT if self.needs_axes else n[:, :0, None]
        return self.with_own_type(n, own), axes

    def lists(self) -> list[NeighborList]:
        flow = self.config.repflow
        excluded = self.config.exclude_types
        lists = [NeighborList("edges", flow.e_rcut, "slots", excluded, cap=[flow.e_sel])]
        if flow.update_angle:
            angular = NeighborList(
                "angular", flow.a_rcut, "pairs", cap=[flow.a_sel], cap_key="a_sel", keeps_cutoff=False
            )
            lists.append(angular)
        return lists

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        flow = self.config.repflow
        if flow.skip_stat or flow.fix_stat_std:
            self.environment.std.fill_(0.3 if flow.skip_stat else flow.fix_stat_std)
        else:
            samples = ((graph.vec, graph.types[graph.center], graph.center_types) for graph in graphs)
            self.environment.fit(samples, flow.e_sel, zero_mean=True)
