"""The tables of a compressed TensorFlow graph, which stand where its embedding nets stood."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from ..graph.graph import Groups
from ..graph.layout import take

TERMS = 6  # quintic pieces
STRETCHES = 4  # of x: below the table, fine pieces, coarse pieces, above the table
SIGNED_STRETCHES = 5  # se_e3 has coarse pieces before the fine ones too


class Lookup(nn.Module):
    """g(x) for several nets, as polynomials in the distance from the knot below x. It is called like an `MLP`."""

    coefficients: Tensor  # [TERMS, rows of all nets, M], in float64 whatever the model computes in
    start: Tensor  # [nets, stretches], the first knot of each stretch
    step: Tensor  # [nets, stretches], from knot to knot
    first_row: Tensor  # [nets, stretches], counted within the net
    rows: Tensor  # [nets]
    offset: Tensor  # [nets], where a net's rows begin

    def __init__(self, rows: Sequence[int], width: int, stretches: int = STRETCHES) -> None:
        super().__init__()
        self.n_nets = len(rows)
        self.register_buffer("coefficients", torch.empty(TERMS, sum(rows), width, dtype=torch.float64))
        self.register_buffer("start", torch.zeros(len(rows), stretches, dtype=torch.float64))
        self.register_buffer("step", torch.ones(len(rows), stretches, dtype=torch.float64))
        self.register_buffer("first_row", torch.zeros(len(rows), stretches, dtype=torch.int64))
        self.register_buffer("rows", torch.tensor(rows), persistent=False)
        self.register_buffer("offset", torch.tensor([0, *accumulate(rows[:-1])]), persistent=False)

    def forward(self, x: Tensor, groups: Groups | None = None) -> Tensor:
        """[..., 1] -> [..., M], each row through the table of its group."""
        if groups is None:
            return self.through(x, None)
        return groups.layout.collect(self.through(groups.layout.spread(x), groups.net))

    def through(self, x: Tensor, net: Tensor | None) -> Tensor:
        """[G, K, 1] through the tables `net` [G]; or [..., 1] through the only one."""
        at = x.detach()[..., 0].double()
        net = torch.zeros_like(at, dtype=torch.int64) if net is None else net[:, None].expand_as(at)
        stretch = self.start.shape[1] * net + (at[..., None] >= take(self.start, net)[..., 1:]).long().sum(-1)
        start, step = take(self.start.flatten(), stretch), take(self.step.flatten(), stretch)
        piece = ((at - start) / step).clamp(min=0).floor()
        row = take(self.first_row.flatten(), stretch) + piece.long()
        row = take(self.offset, net) + torch.minimum(row.clamp(min=0), take(self.rows, net) - 1)

        d = (x.double() - (start + piece * step)[..., None]).to(x.dtype)
        coefficients = self.coefficients.to(x.dtype)
        g = take(coefficients[-1], row)
        for power in reversed(range(TERMS - 1)):
            g = g * d + take(coefficients[power], row)
        return g

    def of_net(self, k: int) -> Tensor:
        """[TERMS, rows, M]"""
        return self.coefficients.narrow(1, int(self.offset[k]), int(self.rows[k]))

    def select(self, nets: list[int]) -> dict[str, Tensor]:
        """The state of a `Lookup` of these nets alone."""
        state = {name: value[nets] for name, value in self.state_dict().items() if name != "coefficients"}
        return state | {"coefficients": torch.cat([self.of_net(k) for k in nets], dim=1)}
