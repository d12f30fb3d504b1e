"""The blocks of DPA-4, and the descriptor that they make."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ....runtime.declarations import CHARGES, MULTIPLICITIES, NeighborList
from ...graph.graph import Graph
from ..base import Descriptor, DescriptorConfig
from ..parts.charge_spin import ChargeSpin
from .config import DEFAULT_SEL, DPA4Config
from .convolution import Convolution
from .edges import EdgeFeatures, Edges
from .grid import FeedForward, ScalarFeedForward
from .layers import EquivariantNorm, Init
from .seed import Seed
from .spin import NativeSpin


class Block(nn.Module):
    def __init__(self, config: DPA4Config, L: int, M: int, init: Init) -> None:
        super().__init__()
        C, units = config.channels, range(config.ffn_blocks)
        self.n_rows = (L + 1) ** 2
        self.conv = Convolution(config, L, M, init)
        self.post_norm = EquivariantNorm(L, C, 1e-5 if config.edge_norm else 1.0, init)
        self.norms = nn.ModuleList(EquivariantNorm(L, C, 1e-5, init) for _ in units)
        frames = min(config.kmax, L) if config.ffn_so3_grid else None
        operation = config.grid_branch[2], config.grid_mlp[2]
        self.ffns = nn.ModuleList(FeedForward(L, frames, C, config.hidden_width, *operation, init) for _ in units)

    def forward(self, x: Tensor, edges: Edges, only_scalar: bool) -> Tensor:
        x = x[: self.n_rows]
        x = x + self.post_norm(self.conv(x, edges))
        for norm, ffn in zip(self.norms, self.ffns, strict=True):
            update = ffn(norm(x), only_scalar and ffn is self.ffns[-1])
            x = x[: len(update)] + update
        return x


class TabledChargeSpin(ChargeSpin):
    def __init__(self, width: int, init: Init) -> None:
        super().__init__(width, silu, init.make)
        self.charge = init.normal(len(CHARGES), width)
        self.multiplicity = init.normal(len(MULTIPLICITIES), width)

    def tables(self) -> tuple[Tensor, Tensor]:
        return self.charge, self.multiplicity


class DPA4(Descriptor):
    Config = DPA4Config
    NAME = "dpa4"
    TYPE_WEIGHTS = ("edges.embedding", "charge_spin.")
    CAN_BE_A_PART = False

    def __init__(self, config: DPA4Config, type_map: list[str]) -> None:
        super().__init__(config, type_map)
        self.config, self.n_features, self.n_axes = config, config.channels, 0
        self.halo_width = (config.degrees[0] + 1) ** 2 * config.n_focus * config.stream_width
        init = Init(config.maker())
        self.edges = EdgeFeatures(config, len(type_map), init)
        self.seed = Seed(config, len(type_map), init)
        self.blocks = nn.ModuleList(
            Block(config, *each, init) for each in zip(config.degrees, config.orders, strict=True)
        )
        L, widths = config.degrees[-1], (config.channels, config.hidden_width)
        self.read_out = (
            ScalarFeedForward(*widths, init)
            if config.so3_readout == "none"
            else FeedForward(L, min(config.kmax, L), *widths, 0, config.so3_readout == "mlp", init)
        )
        self.charge_spin = TabledChargeSpin(config.channels, init) if config.add_chg_spin_ebd else None
        self.spin: NativeSpin | None = None

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        exact = torch.autocast(graph.vec.device.type, enabled=False)  # only the blocks may run in bfloat16
        with exact:
            of_frame = self.charge_spin(graph) if self.charge_spin else None
            edges = self.edges(graph, of_frame, self.spin(graph) if self.spin else None)
            x = self.seed(edges)
        for block in self.blocks:
            x = block(x, edges, only_scalar=block is self.blocks[-1] and self.config.so3_readout == "none")
        with exact:
            features = x[0] + self.read_out(x, only_scalar=True)[0]
        return features, features[:, :0, None]

    def lists(self) -> list[NeighborList]:
        sel = self.config.sel if isinstance(self.config.sel, int) else DEFAULT_SEL
        return [NeighborList("edges", self.config.rcut, "slots", cap=[sel])]

    def type_vectors(self) -> Tensor:
        return self.edges.embedding[:-1]

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        weights = self.state_dict()
        weights |= {key: weights[key][[*kept, -1]] for key in ("edges.embedding", "seed.embedding")}
        weights |= {key: weights[key][kept] for key in ("spin.W_own", "spin.W_nbr") if self.spin}
        return self.config, weights
