"""The channels of an edge: curves in r that all pairs of types share, which each pair scales and shifts."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from ....runtime.declarations import CHARGES, MULTIPLICITIES
from ...graph.graph import Graph
from ...graph.layout import take
from ...nn.layers import Linear, Maker
from ...nn.mlp import normal
from .config import DPA4CConfig

# On the usual first weights of the radial net. Without them its curves start a hundred times smaller than the shifts
# by type, so that a new model hardly sees distances, and spends its first few hundred steps on growing them.
RADIAL_GAINS = 4, 2


def swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, dim=-1)
    return silu(gate) * value


def gated_net(n_in: int, width: int, n_out: int, make: Maker) -> nn.ModuleList:
    """Two maps, for a swiglu to stand between."""
    return nn.ModuleList([Linear(n_in, 2 * width, make, bias=False), Linear(width, n_out, make, bias=False)])


class Radial(nn.Module):
    """r [..., 1] -> [g, q] [..., C + R]"""

    def __init__(self, config: DPA4CConfig, make: Maker) -> None:
        super().__init__()
        self.is_bessel = config.basis_type == "bessel"
        self.delta = config.rcut / max(config.n_radial - 1, 1)
        steps = torch.arange(config.n_radial, dtype=torch.float64)
        omega = (steps + 1) * math.pi / config.rcut if self.is_bessel else steps * self.delta
        self.omega = nn.Parameter(omega[None].to(make.dtype), not config.basis_type.endswith("/fix"))
        self.layers = gated_net(config.n_radial, config.radial_width, config.channels, make)
        for layer, gain in zip(self.layers, RADIAL_GAINS, strict=True):
            layer.get_parameter("matrix").detach().mul_(gain)
        self.modes = Linear(config.radial_width, config.radial_modes, make, False) if config.radial_modes else None

    def forward(self, r: Tensor) -> Tensor:
        if self.is_bessel:
            basis = torch.sin(self.omega * r) / r
        else:
            basis = torch.exp((r - self.omega).square() * (-0.5 / self.delta**2))
        first, last = self.layers
        h = swiglu(first(basis))
        return last(h) if self.modes is None else torch.cat([last(h), self.modes(h)], dim=-1)


class Film(NamedTuple):
    """What a pair of types makes of the curves: a = gamma * g + beta + U q."""

    gamma: Tensor  # [..., C]
    beta: Tensor  # [..., C]
    U: Tensor | None  # [..., C, R]

    def linear_part(self, curves: Tensor) -> Tensor:
        """[..., C + R] -> [..., C]"""
        if self.U is None:
            return self.gamma * curves
        g, q = curves.split(list(self.U.shape[-2:]), dim=-1)
        return self.gamma * g + (self.U * q[..., None, :]).sum(-1)

    def at(self, pair: Tensor) -> "Film":
        """From a row for each pair of types, to one for each entry of `pair`."""
        return Film(take(self.gamma, pair), take(self.beta, pair), None if self.U is None else take(self.U, pair))


class PairNet(nn.Module):
    def __init__(self, config: DPA4CConfig, make: Maker) -> None:
        super().__init__()
        self.channels, self.n_modes = config.channels, config.radial_modes
        self.layers = gated_net(2 * self.channels, config.pair_width, self.channels * (2 + self.n_modes), make)

    def of_all_pairs(self, embedding: Tensor) -> Film:
        """Row t T + u is for a centre of type t and a neighbour of type u."""
        of_center, of_neighbor = self._first.of_parts(embedding, embedding)
        x = of_center[:, None] + of_neighbor
        return self._film(x.flatten(0, 1), (embedding[:, None] + embedding).flatten(0, 1))

    def of_edges(self, embedding: Tensor, shift: Tensor, t: Tensor, u: Tensor) -> Film:
        """Where the charge state adds a `shift` to the first layer, so that the types alone do not settle it."""
        of_center, of_neighbor = self._first.of_parts(embedding, embedding)
        x = take(of_center, t) + take(of_neighbor, u) + shift
        return self._film(x, take(embedding, t) + take(embedding, u))

    @property
    def _first(self) -> Linear:
        assert isinstance(self.layers[0], Linear)
        return self.layers[0]

    def _film(self, x: Tensor, embeddings: Tensor) -> Film:
        C = self.channels
        o = torch.tanh(0.1 * self.layers[1](swiglu(x)))
        U = o[..., 2 * C :].unflatten(-1, (C, self.n_modes)) if self.n_modes else None
        return Film(1 + o[..., :C], embeddings + o[..., C : 2 * C], U)


class ChargeState(nn.Module):
    """What a frame's charge and multiplicity add to the type features [N, C], and to the pair net [N, 2 Hp]."""

    def __init__(self, config: DPA4CConfig, make: Maker) -> None:
        super().__init__()
        C = config.channels
        self.widths = [C, 2 * config.pair_width]
        self.charge = normal((len(CHARGES), C), 0, (len(CHARGES) + C) ** -0.5, *make)
        self.multiplicity = normal((len(MULTIPLICITIES), C), 0, (len(MULTIPLICITIES) + C) ** -0.5, *make)
        self.layers = gated_net(2 * C, config.radial_width, sum(self.widths), make)
        self.layers[1].get_parameter("matrix").detach().zero_()

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        charge = take(self.charge, (graph.parameters[:, -2] - CHARGES[0]).long())
        multiplicity = take(self.multiplicity, (graph.parameters[:, -1] - MULTIPLICITIES[0]).long())
        first, last = self.layers
        w, y = last(swiglu(first(torch.cat([charge, multiplicity], dim=1)))).split(self.widths, dim=1)
        return w, y
