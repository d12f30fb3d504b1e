"""The gated net of DPA-4's own energy head."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import ClassVar

from torch import Tensor, nn
from torch.nn.functional import silu

from ...graph.graph import Groups
from ...nn.layers import Linear, Maker


class GatedLayer(nn.Module):
    def __init__(self, n_in: int, n_out: int, make: Maker) -> None:
        super().__init__()
        self.linear = Linear(n_in, 2 * n_out, make)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.linear(x).chunk(2, dim=1)
        return value * silu(gate)


class GatedNet(nn.Module):
    FOREIGN: ClassVar[Mapping[str, str]] = {"hidden": "networks.0.hidden_layers", "last": "networks.0.output_layer"}

    n_nets = 1

    def __init__(self, widths: Sequence[int], make: Maker) -> None:
        super().__init__()
        self.hidden = nn.Sequential(*(GatedLayer(n_in, n_out, make) for n_in, n_out in pairwise(widths)))
        self.last = Linear(widths[-1], 1, make, bias=False)

    def forward(self, x: Tensor, groups: Groups | None = None) -> Tensor:
        return self.last(self.hidden(x))
