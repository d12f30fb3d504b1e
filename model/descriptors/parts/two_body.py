"""Embeds each edge by its length and types, and sums the moments: DPA-1, and the first stage of DPA-2."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ...graph.graph import Graph
from ...graph.layout import masked, take
from ...nn.layers import Maker
from ...nn.lookup import Lookup
from ...nn.mlp import MLP
from .environment import Environment, length
from .slots import Slots
from .tensorflow_rules import AttentionRules
from .type_embedding import pair_inputs

ORDER_DEPENDENT = (
    "set_davg_zero false needs tebd_input_mode strip with smoothing (as in se_atten_v2); otherwise DeePMD-kit's "
    "energy depends on the order of the atoms, which is not implemented in dpaot"
)


class TwoBody(nn.Module):
    """concat: G = g([x, y]).  strip: G = g(x) (1 + s h(y)).  y holds type embeddings, and s is a switch or 1."""

    LIST = "two_body"

    net: MLP | Lookup
    type_table: Tensor  # [T, T + 1, M]: h of a compressed graph. The last column is for empty slots

    def __init__(
        self,
        config: Any,
        n_types: int,
        n_slots: int,
        protection: float,
        smooth: bool,
        make: Maker,
        rules: AttentionRules | None = None,
    ) -> None:
        super().__init__()
        self.config, self.n_slots, self.smooth = config, n_slots, smooth
        self.smoothing_radius = rules.smoothing_radius if rules else None
        self.environment = Environment(n_types, config.rcut_smth, config.rcut, protection, make.dtype)
        self.strip = config.tebd_input_mode == "strip"
        width, M = config.tebd_dim * (1 if config.type_one_side else 2), config.neuron[-1]
        options = config.activation_function, config.resnet_dt, *make
        if rules and rules.table_rows:
            self.net, self.type_net = Lookup(rules.table_rows, M), None
            self.register_buffer("type_table", torch.zeros(n_types, n_types + 1, M, dtype=make.dtype))
        else:
            self.net = MLP(1, [1 if self.strip else 1 + width, *config.neuron], *options)
            self.type_net = MLP(1, [width, *config.neuron], *options) if self.strip else None

    def slots(self, graph: Graph) -> Slots:
        slots = Slots(graph, self.LIST, self.environment)
        if self.smoothing_radius is not None:
            slots.w = masked(self.switch(slots.vec), slots.filled)
        return slots

    def switch(self, vec: Tensor) -> Tensor:
        """s [..., 1]: w, but for a smooth TensorFlow graph."""
        w = self.environment.weight(vec)
        if self.smoothing_radius is None:
            return w
        return (1 - (1 - self.smoothing_radius * w / length(vec.to(w.dtype))) ** 3).clamp(0, 1)

    def type_terms(self, Y: Tensor, of_empty_slot: bool = False) -> Tensor:
        """y in concat mode, and h(y) in strip mode: [T, T, width] by the types of centre and neighbour.

        For an empty slot it is [T, 1, width]. Only TensorFlow graphs need that, and give the slot zeros for Y_u.
        """
        if isinstance(self.net, Lookup):
            return self.type_table[:, -1:] if of_empty_slot else self.type_table[:, :-1]
        y = pair_inputs(Y, torch.zeros_like(Y[:1]) if of_empty_slot else Y, self.config.type_one_side)
        return self.type_net(y) if self.type_net else y

    def embed(self, x: Tensor, s: Tensor, t: Tensor, u: Tensor, Y: Tensor) -> Tensor:
        """G [..., M] from x and s [..., 1] and the types [...]."""
        return self._joined(x, s, take(self.type_terms(Y).flatten(0, 1), t * len(Y) + u))

    def empty_slot(self, Y: Tensor) -> Tensor | None:
        """P [T, M], the embedding of a slot without a neighbour; None where such slots add nothing."""
        if self.config.set_davg_zero:
            return None
        z = self.environment.empty_slot()
        if self.strip and self.smooth:
            return self.net(z)
        return self._joined(z, torch.zeros_like(z), self.type_terms(Y, of_empty_slot=True)[:, 0])

    def _joined(self, x: Tensor, s: Tensor, type_term: Tensor) -> Tensor:
        if not self.strip:
            return self.net(torch.cat([x, type_term], dim=-1))
        return self.net(x) * (1 + (s * type_term if self.smooth else type_term))

    def moments(self, graph: Graph, slots: Slots, G: Tensor, P: Tensor | None) -> Tensor:
        """A [N, 4, M]. An excluded neighbour uses up a slot and adds nothing."""
        A = slots.X.mT @ G
        if P is not None:
            vacant = (self.n_slots - graph["neighbor_counts"])[:, :, None]
            empty = vacant * take(self.environment.empty_slot() * P, slots.t)
            A = torch.cat([A[:, :1] + empty, A[:, 1:]], dim=1)
        return A / self.n_slots

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        self.environment.fit((self.slots(graph).sample() for graph in graphs), self.n_slots, self.config.set_davg_zero)
