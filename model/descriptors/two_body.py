"""Embeds each edge by its length and types, and sums the moments: DPA-1, and the first stage of DPA-2."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..environment import Environment
from ..graph import Graph
from ..layout import take
from ..mlp import MLP
from ..neighbor_lists import Rows
from .parts import Maker

ORDER_DEPENDENT = (
    "set_davg_zero false needs tebd_input_mode strip with smoothing (as in se_atten_v2); otherwise DeePMD-kit's "
    "energy depends on the order of the atoms, which is not implemented in dpaot"
)


class TwoBody(nn.Module):
    """concat: G = g([x, y]).  strip: G = g(x) (1 + s h(y)).  y holds type embeddings, and s is w or 1."""

    FOREIGN: ClassVar[Mapping[str, str]] = {"net": "filter_layers", "type_net": "filter_layers_strip"}
    LIST = "edges"

    def __init__(self, config: Any, n_types: int, n_slots: int, protection: float, smooth: bool, make: Maker) -> None:
        super().__init__()
        self.config, self.n_slots, self.smooth = config, n_slots, smooth
        self.environment = Environment(n_types, config.rcut_smth, config.rcut, protection, make.dtype)
        width = config.tebd_dim * (1 if config.type_one_side else 2)
        strip = config.tebd_input_mode == "strip"
        options = config.activation_function, config.resnet_dt, *make
        self.net = MLP(1, [1 if strip else 1 + width, *config.neuron], *options)
        self.type_net = MLP(1, [width, *config.neuron], *options) if strip else None

    def rows(self, graph: Graph) -> Rows:
        return Rows(graph, self.LIST, self.environment)

    def type_inputs(self, Y: Tensor) -> Tensor:
        """y [T, T, width], by the types of centre and neighbour."""
        neighbor = Y.expand(len(Y), -1, -1)
        return neighbor if self.config.type_one_side else torch.cat([neighbor, neighbor.transpose(0, 1)], dim=-1)

    def embed(self, x: Tensor, w: Tensor, t: Tensor, u: Tensor, Y: Tensor) -> Tensor:
        """G [..., M] from x and w [..., 1] and the types [...]."""
        y, pair = self.type_inputs(Y).flatten(0, 1), t * len(Y) + u
        if self.type_net is None:
            return self.net(torch.cat([x, take(y, pair)], dim=-1))
        h = take(self.type_net(y), pair)
        return self.net(x) * (1 + (w * h if self.smooth else h))

    def empty_slot(self) -> Tensor | None:
        """P [T, M], the embedding of a slot without a neighbour; None where such slots add nothing."""
        return None if self.config.set_davg_zero else self.net(self.environment.empty_slot())

    def moments(self, graph: Graph, rows: Rows, G: Tensor, P: Tensor | None) -> Tensor:
        """A [N, 4, M]. An excluded neighbour uses up a slot and adds nothing."""
        A = rows.X.mT @ G
        if P is not None:
            vacant = (self.n_slots - graph["neighbor_count"])[:, None, None]
            empty = vacant * take(self.environment.empty_slot() * P, rows.t)
            A = torch.cat([A[:, :1] + empty, A[:, 1:]], dim=1)
        return A / self.n_slots

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        self.environment.fit((self.rows(graph).sample() for graph in graphs), self.n_slots, self.config.set_davg_zero)
