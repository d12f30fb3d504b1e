"""A message-passing layer of DPA-3, on flat lists of edges and of angles."""

import math
from collections.abc import Collection, Mapping
from typing import ClassVar, Literal, Self, cast

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from ....runtime.forces import sum_into
from ...graph.graph import Graph
from ...graph.layout import take
from ...nn.activations import Activation
from ...nn.layers import Linear, Maker, Residual, UpdateStyle, symmetrised
from ...schema import Section
from ..base import TotalSel, check_radii


class RepflowConfig(Section):
    ALIASES: ClassVar[Mapping[str, str]] = {"edge_use_dist": "edge_init_use_dist", "use_env_envelope": "use_exp_switch"}
    IGNORED: ClassVar[Collection[str]] = ("optim_update",)

    e_rcut: PositiveFloat = Field(description="The model's cutoff, in Angstrom")
    e_rcut_smth: float
    e_sel: TotalSel
    a_rcut: PositiveFloat = Field(description="Cutoff of the edges that form angles")
    a_rcut_smth: float
    a_sel: TotalSel
    nlayers: PositiveInt = 6
    n_dim: PositiveInt = Field(128, description="Width of the node state")
    e_dim: PositiveInt = Field(64, description="Width of the edge state")
    a_dim: PositiveInt = Field(64, description="Width of the angle state")
    axis_neuron: PositiveInt = 4
    n_multi_edge_message: PositiveInt = 1
    update_angle: bool = True
    a_compress_rate: NonNegativeInt = 0
    a_compress_e_rate: PositiveInt = 1
    a_compress_use_split: bool = False
    smooth_edge_update: bool = False
    edge_init_use_dist: bool = False
    use_exp_switch: bool = False
    use_dynamic_sel: bool = Field(False, description="Divide the normalising constants by sel_reduce_factor")
    sel_reduce_factor: PositiveFloat = 10.0
    fix_stat_std: NonNegativeFloat = Field(0.3, description="0 takes the deviation from the data")
    skip_stat: bool = False
    update_style: UpdateStyle = "res_residual"
    update_residual: NonNegativeFloat = 0.1
    update_residual_init: Literal["norm", "const"] = "const"
    sequential_update: bool = Field(False, description="Each stage of a layer reads the result of the one before")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_radii(self, "e_rcut_smth", "e_rcut")
        check_radii(self, "a_rcut_smth", "a_rcut")
        node_part, edge_part = self.compressed_widths
        if self.a_rcut > self.e_rcut:
            raise ValueError("a_rcut must not exceed e_rcut")
        if self.axis_neuron > min(self.n_dim, self.e_dim):
            raise ValueError("axis_neuron must not exceed n_dim or e_dim")
        if self.use_dynamic_sel and not self.smooth_edge_update:
            raise ValueError("use_dynamic_sel needs smooth_edge_update")
        if self.sequential_update and not (self.update_angle and self.update_style == "res_residual"):
            raise ValueError("sequential_update needs update_angle, and the update_style res_residual")
        if self.use_exp_switch and min(self.e_rcut_smth, self.a_rcut_smth) <= 0:
            raise ValueError("use_exp_switch needs both rcut_smth above 0")
        if self.a_compress_rate and self.a_dim % (2 * self.a_compress_rate):
            raise ValueError("a_dim must be a multiple of 2 a_compress_rate")
        if self.a_compress_use_split and (node_part > self.n_dim or edge_part > self.e_dim):
            raise ValueError("a_compress_use_split takes more channels than n_dim or e_dim has")
        return self

    @property
    def compressed_widths(self) -> tuple[int, int]:
        """Of the copies of the node and edge states that angles read."""
        c = self.a_compress_rate
        return (self.a_dim // c, self.a_dim // (2 * c) * self.a_compress_e_rate) if c else (self.n_dim, self.e_dim)

    def slots(self, sel: int | str) -> float:
        return cast(int, sel) / (self.sel_reduce_factor if self.use_dynamic_sel else 1)


class Geometry:
    """What stays fixed through the layers. Angles are the ordered pairs (e, f) of angular edges of one centre."""

    def __init__(self, graph: Graph, w: Tensor, h: Tensor, config: RepflowConfig) -> None:
        self.graph, self.slots = graph, graph.layout("slots")
        self.slot_neighbors = take(graph.neighbor, self.slots.item)  # [N, K]
        self.share = w / config.slots(config.e_sel)  # [E, 1]
        self._weighted_h = self.slots.spread(w * h / math.sqrt(config.slots(config.e_sel))).mT  # [N, 3, K]
        self.u: Tensor  # [angular edges, 1], their second switch

    def first_moment(self, rows: Tensor) -> Tensor:
        """Q [N, 3, Z]: the sum of w h (x) z over the edges of each centre, for z [N, K, Z] in their slots."""
        return self._weighted_h @ rows


class Repflow(nn.Module):
    """Updates the states of nodes n [N, D], edges g [E, G] and angles a [P, A]."""

    def __init__(self, config: RepflowConfig, act: Activation, make: Maker) -> None:
        super().__init__()
        self.config, self.act = config, act
        D, G, A, H = config.n_dim, config.e_dim, config.a_dim, config.n_multi_edge_message
        style = config.update_style, config.update_residual, config.update_residual_init, make
        self.node_self = Linear(D, D, make)
        self.node_sym = Linear(config.axis_neuron * (G + D), D, make)
        self.node_edge = Linear(2 * D + G, H * D, make)
        self.edge_self = Linear(2 * D + G, G, make)
        self.node_update = Residual(2 + H, D, *style)
        self.edge_update = Residual(1 + config.update_angle, G, *style)
        if config.update_angle:
            node_part, edge_part = config.compressed_widths
            learnt = config.a_compress_rate and not config.a_compress_use_split
            self.compress_n = Linear(D, node_part, make, bias=False) if learnt else None
            self.compress_e = Linear(G, edge_part, make, bias=False) if learnt else None
            self.edge_angle = Linear(A + node_part + 2 * edge_part, G, make)
            self.edge_from_angles = Linear(G, G, make)
            self.angle_self = Linear(A + node_part + 2 * edge_part, A, make)
            self.angle_update = Residual(1, A, *style)

    def on_edges(self, linear: Linear, n: Tensor, n_all: Tensor, g: Tensor, graph: Graph) -> Tensor:
        """act(linear([n_i, n_j, g_e])), where `n_all` [A, D] is n with the halo."""
        of_center, of_neighbor, of_edge = linear.of_parts(n, n_all, g)
        return self.act(take(of_center, graph.center) + take(of_neighbor, graph.neighbor) + of_edge)

    def on_angles(self, linear: Linear, n: Tensor, g: Tensor, a: Tensor, graph: Graph) -> Tensor:
        """act(linear([a_ef, n'_i, g'_f, g'_e]))"""
        node_part, edge_part = self.config.compressed_widths
        n = self.compress_n(n) if self.compress_n else n[:, :node_part]
        g = take(g, graph["angular.edge"])
        g = self.compress_e(g) if self.compress_e else g[:, :edge_part]
        of_angle, of_center, of_f, of_e = linear.of_parts(a, n, g, g)
        of_e = of_e + take(of_center, graph["angular.center"])
        return self.act(of_angle + take(of_e, graph["angular.first"]) + take(of_f, graph["angular.second"]))

    def nodes(self, n: Tensor, n_all: Tensor, g: Tensor, geometry: Geometry) -> Tensor:
        graph, K = geometry.graph, self.config.axis_neuron
        rows = geometry.slots.spread(g), take(n_all, geometry.slot_neighbors)
        invariants = torch.cat([symmetrised(geometry.first_moment(z), K) for z in rows], dim=1)
        messages = sum_into(
            geometry.share * self.on_edges(self.node_edge, n, n_all, g, graph), graph.center, n.shape[0]
        )
        terms = self.act(self.node_self(n)), self.act(self.node_sym(invariants)), *messages.split(n.shape[1], dim=1)
        return self.node_update(n, terms)

    def from_angles(self, n: Tensor, g: Tensor, a: Tensor, geometry: Geometry) -> Tensor:
        """[E, G]: the second term of the edges."""
        graph, u = geometry.graph, geometry.u
        messages = take(u, graph["angular.second"]) * self.on_angles(self.edge_angle, n, g, a, graph)
        z = u * sum_into(messages, graph["angular.first"], u.shape[0]) / math.sqrt(self.config.slots(self.config.a_sel))
        # Other edges have z = 0, and so share one value of the term; or without smoothing, z = g.
        others = self.act(self.edge_from_angles(z.new_zeros(1, g.shape[1]) if self.config.smooth_edge_update else g))
        own = self.act(self.edge_from_angles(z))
        return sum_into(own, graph["angular.edge"], g.shape[0]) + ~graph["angular.has"][:, None] * others

    def edges(self, n: Tensor, n_all: Tensor, g: Tensor, a: Tensor, geometry: Geometry) -> Tensor:
        terms = [self.on_edges(self.edge_self, n, n_all, g, geometry.graph)]
        if self.config.update_angle:
            terms.append(self.from_angles(n, g, a, geometry))
        return self.edge_update(g, terms)

    def angles(self, n: Tensor, g: Tensor, a: Tensor, geometry: Geometry) -> Tensor:
        return self.angle_update(a, [self.on_angles(self.angle_self, n, g, a, geometry.graph)])

    def in_sequence(
        self, n: Tensor, n_all: Tensor, g: Tensor, a: Tensor, geometry: Geometry
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The whole layer with `sequential_update`: each stage reads the result of the one before."""
        g = g + self.edge_update.scale(0) * self.on_edges(self.edge_self, n, n_all, g, geometry.graph)
        a = self.angles(n, g, a, geometry)
        g = g + self.edge_update.scale(1) * self.from_angles(n, g, a, geometry)
        return self.nodes(n, n_all, g, geometry), g, a
